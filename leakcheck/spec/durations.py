"""Durations, written in ISO 8601 (P3M) or in words (30 days)."""

import re
from datetime import timedelta
from typing import Any, cast

from msgspec import Struct

from leakcheck.core.text import format_count

_SECONDS_PER_DAY = 86_400
# (months, days, seconds) per unit. They are separate because months and days vary in length.
_UNITS = {
    "year": (12, 0, 0),
    "month": (1, 0, 0),
    "week": (0, 7, 0),
    "day": (0, 1, 0),
    "hour": (0, 0, 3600),
    "minute": (0, 0, 60),
    "second": (0, 0, 1),
}
_UNIT_ABBREVIATIONS = {"y": "year", "w": "week", "d": "day", "h": "hour", "min": "minute", "s": "second"}
_INTEGER_PATTERN = r"([0-9]{1,9})"
_ISO_PATTERN = "p(?:#y)?(?:#m)?(?:#w)?(?:#d)?(?:t(?:#h)?(?:#m)?(?:#s)?)?".replace("#", _INTEGER_PATTERN)
_TERM_PATTERN = rf"{_INTEGER_PATTERN} ?({'|'.join([*_UNITS, *_UNIT_ABBREVIATIONS])})s?\b"
# Longer than any study, and short enough that date arithmetic cannot overflow.
MAX_YEARS = 1000


class Duration(Struct, frozen=True):
    """A calendar duration. `parse_duration` accepts its `str`."""

    months: int = 0
    days: int = 0
    seconds: int = 0

    def __bool__(self) -> bool:
        return bool(self.months or self.days or self.seconds)

    def __str__(self) -> str:
        hours, rest = divmod(self.seconds, 3600)
        amounts = {"month": self.months, "day": self.days, "hour": hours, "minute": rest // 60, "second": rest % 60}
        return " ".join(format_count(amount, unit) for unit, amount in amounts.items() if amount) or "0 days"


def parse_duration(value: object) -> Duration:
    """Convert a string, a non-negative `timedelta` or a pandas `DateOffset` to a `Duration`. Raises `ValueError`."""
    if isinstance(value, Duration):
        return value
    if getattr(getattr(value, "dtype", None), "kind", None) == "m" and "nanoseconds" in str(value):
        value = cast(Any, value).astype("timedelta64[s]")
    if hasattr(value, "kwds"):
        value = _format_offset(value)
    if isinstance(value, timedelta) and value >= timedelta(0):
        value = f"P{value.days}DT{value.seconds}S"
    terms = _parse_terms(" ".join(str(value).lower().split()))
    if not terms:
        raise ValueError(f"{value!r:.60} is not a duration. Write whole units, as in P30D, PT12H or '3 months'.")
    months, days, seconds = (sum(amount * _UNITS[unit][index] for amount, unit in terms) for index in range(3))
    if months / 12 + (days + seconds / _SECONDS_PER_DAY) / 365 > MAX_YEARS:
        raise ValueError(f"{value!r:.60} is longer than {MAX_YEARS:,} years. Check its unit.")
    return Duration(months, days, seconds)


def _format_offset(offset: Any) -> str:
    """Return a pandas offset in words. An anchored one, such as `MonthEnd`, has no fixed length and does not parse."""
    if type(offset).__name__ == "DateOffset":
        amounts = offset.kwds or {"days": 1}
    else:
        amounts = {f"{type(offset).__name__}s": 1} if offset.kwds.get("weekday") is None else {}
    # A singular keyword, as in `month=3`, replaces a field of the date instead of adding to it.
    is_relative = amounts and all(unit.lower().removesuffix("s") in _UNITS and unit.endswith("s") for unit in amounts)
    return " ".join(f"{offset.n * amount} {unit}" for unit, amount in amounts.items()) if is_relative else repr(offset)


def _parse_terms(text: str) -> list[tuple[int, str]]:
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    if text == "0":
        return [(0, "day")]
    if iso_match := re.fullmatch(_ISO_PATTERN, text):
        return [(int(amount), unit) for amount, unit in zip(iso_match.groups(), _UNITS, strict=True) if amount]
    if re.fullmatch(rf"(?:{_TERM_PATTERN},? ?)+", text):
        return [(int(amount), _UNIT_ABBREVIATIONS.get(unit, unit)) for amount, unit in re.findall(_TERM_PATTERN, text)]
    return []
