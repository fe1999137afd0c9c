"""Vectorized parsing of date and time strings in common formats."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
lazy import pandas as pd

from leakcheck.core.grids import SECONDS_PER_DAY
from leakcheck.readers.lists import get_string_offsets
from leakcheck.readers.numbers import is_numeric_code, match_regex, parse_numbers
from leakcheck.spec.read_options import SERIAL_DATE_FORMAT
from leakcheck.stats.arrays import Bools, Floats
lazy from leakcheck.stats.warning_filters import WARNING_FILTERS_LOCK

# The convention of strptime: 69 is 1969, and 68 is 2068.
CENTURY_PIVOT = 69
# Excel counts days from 1899-12-30, so this serial is 1970-01-01.
UNIX_EPOCH_SERIAL = 25_569
# The serials of 1927 to 2173. Smaller numbers are more often counts or years.
SERIAL_RANGE = (10_000, 100_000)

_MONTHS = pa.array(["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"])
_MONTH_NAME = (
    "(?P<month_name>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME_SEPARATOR = "(?P<separator>t|,? +)?"
_TIME_OF_DAY = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?(?: ?(?P<meridiem>[ap])\.?m\.?)?"
    r" ?(?P<utc>z|utc|gmt)?(?:(?P<offset_hour>[-+]\d\d):?(?P<offset_minute>\d\d)?)?"
)
_DATE_LIKE = (
    rf"(?i)^\d{{1,4}}[-/.]\d|^\d{{4}}[- ]?q|^[\w.,/ -]{{0,16}}({'|'.join(_MONTHS.to_pylist())})[a-z.]*[-/ ,]*\d"
)
_DATE_PATTERNS = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<year>[12]\d{3})-(?P<month>\d\d)",
    r"(?P<year>[12]\d{3})[- ]?q(?P<quarter>[1-4])",
    # pandas writes a week as its first and last days.
    r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)/\d{4}-\d\d-\d\d",
    rf"(?P<first>\d\d?)[-/.](?P<next>\d\d?)[-/.]{_YEAR}",
    rf"{_WEEKDAY}{_DAY}[-/ ]?{_MONTH_NAME}[-/ ,]*{_YEAR}",
    rf"{_WEEKDAY}{_MONTH_NAME}[-/ ]{_DAY}[-/ ,]+{_YEAR}",
    rf"(?P<year>\d{{4}})[-/ ]{_MONTH_NAME}[-/ ]{_DAY}",
    rf"{_MONTH_NAME}[-/ ](?P<year>\d{{4}})",
)


class ParsedDates(Struct, frozen=True):
    """Unix seconds under each order of day and month, or NaN if unparsed. They are UTC where `has_timezone`."""

    day_first: Floats
    month_first: Floats
    has_timezone: Bools


def parse_dates(strings: pa.Array, date_format: str | None) -> ParsedDates:
    """Parse `strings` with the strptime `date_format`, if given, and the remainder with the built-in formats."""
    dates = ParsedDates(np.full(len(strings), np.nan), np.full(len(strings), np.nan), np.zeros(len(strings), bool))
    if date_format == SERIAL_DATE_FORMAT:
        point_seconds, comma_seconds = map(convert_serials, (parse_numbers(strings, "."), parse_numbers(strings, ",")))
        dates.day_first[:] = dates.month_first[:] = np.where(
            is_numeric_code(strings), np.nan, np.fmin(point_seconds, comma_seconds)
        )
    elif date_format:
        dates.day_first[:] = dates.month_first[:] = _parse_with_format(strings, date_format)
        dates.has_timezone[:] = ("%z" in date_format.lower()) & ~np.isnan(dates.day_first)
    # A cheap prefilter, since most strings are not dates.
    if len(indices := np.flatnonzero(np.isnan(dates.day_first) & match_regex(strings, _DATE_LIKE))):
        # A regex with groups is slow, and days and times of day have far fewer distinct values than their pairs.
        days, times = _split_at_hour(strings.take(indices))
        day_codes, time_codes = np.asarray(days.indices), np.asarray(times.indices)
        midnights, has_separator = _parse_days(days.dictionary)
        seconds, offsets, has_timezone = _parse_times(times.dictionary)
        is_valid = has_separator[day_codes] == match_regex(times.dictionary, ":")[time_codes]
        timestamps = np.where(is_valid, midnights[:, day_codes] + seconds[time_codes] - offsets[time_codes], np.nan)
        dates.day_first[indices], dates.month_first[indices] = np.round(timestamps * 1e6) / 1e6
        dates.has_timezone[indices] = has_timezone[time_codes]
    return dates


def convert_serials(serials: Floats) -> Floats:
    """Return the Unix seconds of Excel's date serials, to the millisecond, or NaN outside `SERIAL_RANGE`."""
    is_valid = (serials >= SERIAL_RANGE[0]) & (serials < SERIAL_RANGE[1])
    seconds: Floats = np.round((np.where(is_valid, serials, np.nan) - UNIX_EPOCH_SERIAL) * SECONDS_PER_DAY, 3)
    return seconds


def to_epoch_seconds(timestamps: pa.Array) -> Floats:
    """Return Unix seconds. Every unit is cast to microseconds first, so that equal timestamps give equal floats."""
    microseconds = pc.cast(timestamps, pa.timestamp("us", getattr(timestamps.type, "tz", None)), safe=False).cast(
        pa.int64()
    )
    seconds: Floats = microseconds.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / 1e6
    return seconds


def convert_local_to_utc(seconds: Floats, timezone: str) -> Floats:
    """Convert local times in `timezone` to UTC. A time that daylight saving repeats maps to its first occurrence."""
    whole_seconds = np.floor(seconds)
    timestamps = pa.array(whole_seconds, from_pandas=True).cast(pa.int64()).cast(pa.timestamp("s"))
    utc_timestamps = pc.assume_timezone(timestamps, timezone, ambiguous="earliest", nonexistent="latest")
    return to_epoch_seconds(utc_timestamps) + (seconds - whole_seconds)


def _parse_with_format(strings: pa.Array, date_format: str) -> Floats:
    with WARNING_FILTERS_LOCK:
        timestamps = pa.array(pd.to_datetime(strings.to_pandas(), format=date_format, errors="coerce", utc=True))
    return to_epoch_seconds(timestamps)


def _split_at_hour(strings: pa.Array) -> tuple[pa.DictionaryArray, pa.DictionaryArray]:
    """Split `strings` before the one or two digits that precede the first colon, or else at their end.

    Each must have at least two characters before its first colon.
    """
    strings = strings.cast(pa.large_string())
    offsets, data = get_string_offsets(strings), strings.buffers()[2]
    colon_indices = np.asarray(pc.find_substring(strings, ":"))
    characters, hour_starts = np.frombuffer(data, np.uint8), offsets[:-1] + np.maximum(colon_indices, 2)
    has_digit = np.ones(len(strings), bool)
    for _ in range(2):
        has_digit &= characters[hour_starts - 1] - np.uint8(ord("0")) < 10
        hour_starts -= has_digit
    boundaries = np.append(
        np.column_stack([offsets[:-1], np.where(colon_indices < 0, offsets[1:], hour_starts)]), offsets[-1]
    )
    parts = pa.LargeStringArray.from_buffers(2 * len(strings), pa.py_buffer(boundaries), data)
    day_indices = np.arange(0, len(parts), 2)
    return parts.take(day_indices).dictionary_encode(), parts.take(day_indices + 1).dictionary_encode()


def _parse_days(strings: pa.Array) -> tuple[Floats, Bools]:
    """Return the midnights, day first and month first, and whether each string ends in the separator of a time."""
    midnights, has_separator = np.full((2, len(strings)), np.nan), np.zeros(len(strings), bool)
    unparsed_indices = np.arange(len(strings))
    for pattern in _DATE_PATTERNS:
        if not len(unparsed_indices):
            break
        groups = pc.extract_regex(strings.take(unparsed_indices), f"(?i)^{pattern}{_TIME_SEPARATOR}$")
        if (is_matched := np.asarray(groups.is_valid())).any():
            groups, indices = groups.filter(is_matched), unparsed_indices[is_matched]
            midnights[:, indices] = _compute_midnights(groups)
            has_separator[indices] = match_regex(groups.field("separator"), ".")
        unparsed_indices = unparsed_indices[~is_matched]
    return midnights, has_separator


def _compute_midnights(groups: pa.StructArray) -> tuple[Floats, Floats]:
    """Return the midnights that the regex `groups` describe, day first and month first."""
    year, names = _parse_group(groups, "year"), groups.type.names
    is_two_digit_year = np.asarray(pc.utf8_length(groups.field("year"))) == 2
    year = year + is_two_digit_year * np.where(year < CENTURY_PIVOT, 2000, 1900)
    if "first" in names:
        first, second = _parse_group(groups, "first"), _parse_group(groups, "next")
        return _compute_midnight(year, second, first), _compute_midnight(year, first, second)
    if "quarter" in names:
        month = 3 * _parse_group(groups, "quarter") - 2
    else:
        month = (
            _parse_month_names(groups.field("month_name")) if "month_name" in names else _parse_group(groups, "month")
        )
    midnight = _compute_midnight(year, month, _parse_group(groups, "day") if "day" in names else np.ones(len(groups)))
    return midnight, midnight


def _parse_times(strings: pa.Array) -> tuple[Floats, Floats, Bools]:
    """Return the seconds since midnight or NaN, the UTC offset, and whether it is given. An empty time is midnight."""
    groups = pc.extract_regex(strings, f"(?i)^(?:{_TIME_OF_DAY})?$")
    hour, minute, second = (_parse_group(groups, name) for name in ("hour", "minute", "second"))
    meridiem = groups.field("meridiem")
    hour = np.where(match_regex(meridiem, "."), hour % 12 + 12 * match_regex(meridiem, "[pP]"), hour)
    offset_hour = _parse_group(groups, "offset_hour")
    offset = offset_hour * 3600 + np.copysign(_parse_group(groups, "offset_minute"), offset_hour) * 60
    is_valid = np.asarray(groups.is_valid()) & (hour <= 24) & (minute < 60) & (second < 61)
    has_timezone = match_regex(groups.field("utc"), ".") | match_regex(groups.field("offset_hour"), ".")
    return np.where(is_valid, hour * 3600 + minute * 60 + second, np.nan), offset, has_timezone


def _parse_group(groups: pa.StructArray, name: str) -> Floats:
    """Return the numbers in the regex group `name`, with 0 where it is empty."""
    text = pc.replace_substring(groups.field(name), ",", ".")
    return np.asarray(pc.if_else(pc.equal(text, ""), "0", text).cast(pa.float64()))


def _parse_month_names(names: pa.Array) -> Floats:
    index = pc.index_in(pc.utf8_lower(pc.utf8_slice_codeunits(names, 0, 3)), _MONTHS)
    return np.array(pc.add(index, 1), float)


def _compute_midnight(year: Floats, month: Floats, day: Floats) -> Floats:
    """Return the Unix seconds at the start of each day, or NaN for an invalid date."""
    months = ((year - 1970) * 12 + month - 1).astype(np.int64)
    month_start, next_month_start = np.array([months, months + 1]).astype("M8[M]").astype("M8[D]").astype(np.int64)
    is_valid = (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= next_month_start - month_start)
    seconds: Floats = np.where(is_valid, (month_start + day - 1) * SECONDS_PER_DAY, np.nan)
    return seconds
