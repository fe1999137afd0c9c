"""Vectorized parsing of number strings, with thousands separators, currency symbols and percent signs."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leakcheck.stats.arrays import Bools, Floats

DecimalSeparator = Literal[".", ","]

# Above this, float64 cannot represent every integer.
MAX_EXACT_INTEGER = 2**53
# These are missing values in a number or date column, and ordinary values in a string column.
PLACEHOLDER_PATTERN = r"^(?i:\?+|-+|\.|\x{2013}|\x{2014}|n\.?a\.?|none|null|nil|missing|unknown|#[A-Z/0]+[!?])$"

_CURRENCY = "[$€£¥₹]"
_MINUS = r"\-\x{2212}"
# Thousands separators: three kinds of space, and the two apostrophes of Swiss numbers.
_GROUP_SEPARATORS = r" \x{a0}\x{202f}'\x{2019}"


def match_regex(strings: pa.Array, pattern: str) -> Bools:
    """Return whether each of `strings`, which must have no nulls, contains a match of the RE2 `pattern`."""
    return np.asarray(pc.match_substring_regex(strings, pattern))


def parse_numbers(strings: pa.Array, decimal: DecimalSeparator) -> Floats:
    """Return the value of each string with the decimal separator `decimal`, or NaN. Booleans parse as 1 and 0."""
    values = np.full(len(strings), np.nan)
    is_plain = match_regex(strings, rf"^-?\d+([{decimal}]\d+)?$")
    values[is_plain] = pc.replace_substring(strings.filter(is_plain), decimal, ".").cast(pa.float64())
    if not is_plain.all():
        values[~is_plain] = _parse_formatted_numbers(strings.filter(~is_plain), decimal)
    return values


def _parse_formatted_numbers(strings: pa.Array, decimal: DecimalSeparator) -> Floats:
    values = np.full(len(strings), np.nan)
    # The full pattern is costly to compile, and most string columns contain nothing like a number.
    is_number = np.array(match_regex(strings, "^[^A-Za-z]|^(?i:inf)"))
    if is_number.any():
        is_number[is_number] = match_regex(strings.filter(is_number), _build_number_pattern(decimal))
        values[is_number] = _convert_to_floats(strings.filter(is_number), decimal)
    boolean_mask = is_boolean(strings)
    values[boolean_mask] = match_regex(strings.filter(boolean_mask), "^[tT]")
    return values


def is_boolean(strings: pa.Array) -> Bools:
    """Return whether each string is "true" or "false", in any case."""
    return match_regex(strings, "^(?i:true|false)$")


def is_numeric_code(strings: pa.Array) -> Bools:
    """Return whether each string is digits that a float would not preserve, such as 007 or a very long id."""
    return match_regex(strings, r"^(0\d+|-?9\d{15}|-?\d{17,})$")


def _build_number_pattern(decimal: DecimalSeparator) -> str:
    grouping = f"[{',' if decimal == '.' else '.'}{_GROUP_SEPARATORS}]"
    # Digits are grouped in threes, or in India in twos before the last three.
    lakh_grouping = r"|[1-9]\d?(,\d\d)+,\d{3}" if decimal == "." else ""
    integer_part = rf"(\d+|[1-9]\d{{0,2}}({grouping}\d{{3}})+{lakh_grouping})"
    digits = rf"({integer_part}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d{{1,3}})?"
    amount = rf"({_CURRENCY} ?[{_MINUS}]?)?{digits}([ \x{{a0}}]?(%|{_CURRENCY}))?"
    # Accounting notation puts a negative amount in parentheses.
    return rf"^([+{_MINUS}]?{amount}|\({amount}\)|[-+]?(?i:inf|infinity))$"


def _convert_to_floats(strings: pa.Array, decimal: DecimalSeparator) -> Floats:
    formatting_pattern = rf"^[^0-9iI{decimal}]+|[{',' if decimal == '.' else '.'}{_GROUP_SEPARATORS}%)]|{_CURRENCY}"
    stripped = pc.replace_substring(pc.replace_substring_regex(strings, formatting_pattern, ""), decimal, ".")
    values = np.asarray(pc.cast(stripped, pa.float64()))
    values = np.where(match_regex(strings, rf"^[^0-9]*[({_MINUS}]"), -values, values)
    return np.where(np.asarray(pc.match_substring(strings, "%")), values / 100, values)
