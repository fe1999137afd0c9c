"""The effect handler for the constructors of durations, such as `pandas.Timedelta`."""

import re

from leakcheck.flow.point_in_time.terms import SECONDS_BY_UNIT, OffsetPrecision, create_duration
from leakcheck.flow.python.call import CallContext, register_effect
from leakcheck.flow.python.constants import get_equality_key, get_string
from leakcheck.flow.python.time_terms import TermTaint, with_term
from leakcheck.flow.python.values import AbstractValue, create_aggregate, has_data_kind

# pandas' and NumPy's abbreviations, in which "M" is a month and "m" a minute.
_UNIT_BY_ABBREVIATION = {"Y": "year", "M": "month", "w": "week", "d": "day", "h": "hour", "m": "minute", "s": "second"}
_UNIT_BY_ABBREVIATION |= {"min": "minute", "ms": "millisecond", "us": "microsecond"}


@register_effect("duration")
def _apply_duration(call: CallContext) -> AbstractValue:
    """Return a duration. An unknown amount is guessed to be 1, and a column of amounts keeps its rows."""
    is_column = has_data_kind(call.first_argument, "column", "item", "table", "unknown") and "to_" in call.name
    result = call.data.detach_view() if is_column else create_aggregate()
    if not call.interpreter.spec.time:
        return result
    amounts: list[tuple[object, str]] = [
        (get_equality_key(value), name) for name, value in call.kwargs.items() if name != "unit"
    ]
    if text := get_string(call.get_argument("value", 0)):
        amounts = [(float(amount), unit) for amount, unit in re.findall(r"(-?\d{1,15}(?:\.\d+)?) ?([a-zA-Z]+)", text)]
    elif call.args:
        amounts.append((get_equality_key(call.args[0]), get_string(call.get_argument("unit", 1)) or "day"))
    seconds, precision = 0.0, OffsetPrecision.EXACT
    for amount, unit in amounts or [(None, "")]:
        unit_seconds = _parse_unit(unit)
        if not isinstance(amount, int | float) or unit_seconds is None:
            amount, precision = -1 if has_data_kind(amount, "negative") else 1, OffsetPrecision.GUESSED  # type: ignore[arg-type]
        seconds += amount * (unit_seconds or SECONDS_BY_UNIT["day"])
    return with_term(result, TermTaint(create_duration(seconds, precision)))


def _parse_unit(text: str) -> float | None:
    name = _UNIT_BY_ABBREVIATION.get(text) or _UNIT_BY_ABBREVIATION.get(text.lower()) or text.lower().removesuffix("s")
    return SECONDS_BY_UNIT.get(name)
