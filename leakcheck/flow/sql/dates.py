"""Evaluates the date arithmetic of every dialect as terms."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace
from sqlglot import exp

from leakcheck.flow.point_in_time.terms import (
    EPOCH,
    NOW,
    SECONDS_BY_UNIT,
    SECONDS_PER_DAY,
    OffsetPrecision,
    Term,
    Variable,
    add_terms,
    create_duration,
    multiply_terms,
    negate_term,
)
from leakcheck.flow.sql.text import UNKNOWN_IDENTIFIER

type TermGetter = Callable[[exp.Expr], Term]

# The parser is given this prefix on each of DATE_FUNCTION_NAMES, so that it treats them as unknown functions.
DATE_FUNCTION_PREFIX = "__date__"
_TYPES = ("date", "datetime", "timestamp", "time")
_DIFFERENCES = {f"{name}{separator}diff" for name in _TYPES for separator in ("", "_")} | {"datediff_big", "age"}
_ADDITIONS = {f"{name}{separator}add" for name in _TYPES for separator in ("", "_")} | {"adddate", "add_months"}
_SUBTRACTIONS = {f"{name}{separator}sub" for name in _TYPES for separator in ("", "_")} | {"subdate"}
_TRUNCATIONS = {f"{name}_trunc" for name in _TYPES} | {"datetrunc", "trunc"}
# Functions that keep the order of times. The value is the unit of a numeric result, in seconds.
_CONVERSIONS: dict[str, float | None] = {
    **dict.fromkeys(["date", "datetime", "timestamp", "to_date", "to_timestamp", "try_to_date", "from_unixtime"]),
    **dict.fromkeys(["julianday", "to_days", "unix_date"], SECONDS_PER_DAY),
    **dict.fromkeys(["epoch", "unixepoch", "unix_timestamp", "unix_seconds", "to_unixtime"], 1),
}
_CLOCKS = {"now", "getdate", "getutcdate", "sysdatetime", "today", "curdate"}
DATE_FUNCTION_NAMES = {*_DIFFERENCES, *_ADDITIONS, *_SUBTRACTIONS, *_TRUNCATIONS, *_CONVERSIONS, *_CLOCKS}
DATE_FUNCTION_NAMES |= {"months_between", "date_part"}

_UNIT_ALIASES = {"d": "day", "dd": "day", "w": "week", "wk": "week", "ww": "week", "mm": "month", "mon": "month"}
_UNIT_ALIASES |= {"h": "hour", "hh": "hour", "hr": "hour", "mi": "minute", "min": "minute", "sec": "second"}
_UNIT_ALIASES |= {"ss": "second", "ms": "millisecond", "qq": "quarter", "yy": "year", "yyyy": "year", "yr": "year"}
_AMOUNT = re.compile(rf"\s*([-+]?)\s*(\d{{1,15}}(?:\.\d{{1,15}})?|{UNKNOWN_IDENTIFIER}\w*+)\s*([a-zA-Z]*+)")


def parse_literal(node: exp.Literal) -> Term | None:
    """Return the term of a number, a date, or an interval that is written as a string."""
    text = node.name.strip()
    if re.fullmatch(rf"{UNKNOWN_IDENTIFIER}\w+", text):
        return Term(Variable(text.lower()))
    if re.fullmatch(r"-?\d{1,15}(\.\d*)?", text):
        return Term(offset=float(text))
    if text.lower() == "now":
        return Term(NOW)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return _parse_interval(text)
    return Term(EPOCH, offset=moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def compute_term(node: exp.Expr, get_term: TermGetter) -> Term | None:
    """Return the term of an operator or a function from those of its operands, or None if it is not linear."""
    match node:
        case exp.CurrentDate() | exp.CurrentTimestamp() | exp.CurrentDatetime():
            return Term(NOW)
        case exp.Neg():
            return negate_term(get_term(node.this))
        case exp.Add():
            return add_terms(get_term(node.this), get_term(node.expression))
        case exp.Sub():
            return add_terms(get_term(node.this), negate_term(get_term(node.expression)))
        case exp.Mul():
            return multiply_terms(get_term(node.this), get_term(node.expression))
        case exp.Div() if (divisor := get_term(node.expression)).is_number and divisor.offset:
            return multiply_terms(get_term(node.this), replace(divisor, offset=1 / divisor.offset))
        case exp.Interval():
            unit_seconds = _get_unit_seconds(node.args["unit"]) if node.args.get("unit") else None
            amount = get_term(node.this) if node.this else None
            return amount and _convert_to_duration(amount, unit_seconds)
        case exp.Extract():
            return _extract_part(node.this, get_term(node.expression))
        case exp.Anonymous() if node.name.startswith(DATE_FUNCTION_PREFIX):
            return _compute_call_term(node.name.removeprefix(DATE_FUNCTION_PREFIX), node.expressions, get_term)
    return None


def split_unit(name: str, arguments: Sequence[exp.Expr]) -> tuple[int | None, list[exp.Expr]]:
    """Return the index of the unit among the `arguments` of the date function `name`, and the other arguments."""
    indices = [index for index in (0, len(arguments) - 1) if arguments and _get_unit_seconds(arguments[index])]
    if not indices or not (len(arguments) == 3 or name in _TRUNCATIONS) or name in _CONVERSIONS:
        return None, list(arguments)
    # A column may be called `day` or `month`, but a string is always a unit.
    unit_index = max(indices, key=lambda index: arguments[index].is_string)
    return unit_index, [argument for index, argument in enumerate(arguments) if index != unit_index]


def _compute_call_term(name: str, arguments: Sequence[exp.Expr], get_term: TermGetter) -> Term | None:
    unit_index, operands = split_unit(name, arguments)
    unit_seconds = None if unit_index is None else _get_unit_seconds(arguments[unit_index])
    unit_seconds = SECONDS_BY_UNIT["month"] if "months" in name else unit_seconds
    terms = [get_term(operand) for operand in operands]
    if name in _CLOCKS:
        return Term(NOW)
    if name in _CONVERSIONS and terms:
        return _convert_time(terms[0], operands[1:], terms[1:], _CONVERSIONS[name])
    if name in _TRUNCATIONS and unit_seconds and terms:
        return replace(terms[0], granularity=unit_seconds)
    if len(terms) != 2:
        return None
    if name == "date_part":
        return _extract_part(operands[0], terms[1])
    # With the unit first, the arguments are (start, end) or (amount, time). Otherwise they are in reverse order.
    first, second = reversed(terms) if unit_index == 0 else terms
    if name in _ADDITIONS or (name in _SUBTRACTIONS and (second.is_constant or unit_index is None)):
        duration = _convert_to_duration(second, unit_seconds or SECONDS_PER_DAY)
        return duration and add_terms(first, duration if name in _ADDITIONS else negate_term(duration))
    difference = add_terms(first, negate_term(second))
    return difference and replace(difference, unit=unit_seconds or SECONDS_PER_DAY)


def _convert_time(time: Term, options: Sequence[exp.Expr], terms: Sequence[Term], unit: float | None) -> Term | None:
    """Interpret a conversion, whose `options` are a format, a time zone, or SQLite's modifiers such as '-7 days'."""
    result: Term | None = time
    for option, term in zip(options, terms, strict=True):
        if result is None or not option.is_string:
            return None
        if term.is_constant and term.unit:
            result = add_terms(result, term)
        elif option.name.lower().startswith("start of "):
            result = replace(result, granularity=SECONDS_BY_UNIT.get(option.name.lower().split()[-1], 0))
    return result and replace(result, unit=unit)


def _extract_part(part: exp.Expr, term: Term) -> Term | None:
    """Return the term of `EXTRACT(part FROM term)`, which keeps the order only of epochs and of whole intervals."""
    if part.name.lower() == "epoch":
        return replace(term, unit=1)
    is_days_of_interval = term.plus and term.minus and _get_unit_seconds(part) == SECONDS_PER_DAY
    return replace(term, unit=SECONDS_PER_DAY) if is_days_of_interval else None


def _convert_to_duration(amount: Term, unit_seconds: float | None) -> Term | None:
    if amount.is_constant and amount.unit:
        return amount
    return multiply_terms(create_duration(unit_seconds or 1), amount)


def _get_unit_seconds(node: exp.Expr) -> float | None:
    if not isinstance(node, exp.Var | exp.Literal | exp.Column) or node.args.get("table"):
        return None
    return _parse_unit(node.name)


def _parse_unit(text: str) -> float | None:
    name = text.lower()
    name = name if name in _UNIT_ALIASES else name.removesuffix("s")
    return SECONDS_BY_UNIT.get(_UNIT_ALIASES.get(name, name))


def _parse_interval(text: str) -> Term | None:
    """Return the duration of a string such as '1 day 2 hours'."""
    seconds, precision, position = 0.0, OffsetPrecision.EXACT, 0
    while match := _AMOUNT.match(text, position):
        sign, amount, unit = match.groups()
        if (unit_seconds := _parse_unit(unit)) is None:
            return None
        if amount.startswith(UNKNOWN_IDENTIFIER):
            amount, precision = "1", OffsetPrecision.GUESSED
        seconds, position = seconds + float(sign + amount) * unit_seconds, match.end()
    return create_duration(seconds, precision) if position == len(text) > 0 else None
