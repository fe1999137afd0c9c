"""Heuristics for whether a column's values identify a person or a record, from its name and its values.

They decide only what is displayed, never what is analyzed, so an ambiguous column counts as an identifier.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leakcheck.core.patterns import compile_lazily
from leakcheck.stats.arrays import Floats, select_finite
from leakcheck.tables.columns import is_id_name
lazy from leakcheck.stats.uniformity import has_uniform_counts

# With at most this many distinct values, short values are category codes, whatever the column's name.
MAX_CATEGORY_CODES = 12
# The fraction of distinct values that must have a property. The rest may be sentinels or imputed values.
MIN_MATCHING_FRACTION = 0.8
# Integers of at least this value are too long to be category codes, years or typical counts.
MIN_LONG_INTEGER = 10_000
# At or above this value, uniformly distributed integers are identifiers even if unique and sparse.
MIN_UNIFORM_IDENTIFIER = 100_000
# At or above this value, fixed-width integers are identifiers whatever their distribution, as phone numbers are.
MIN_FIXED_WIDTH_IDENTIFIER = 1_000_000
# Larger floats are all integral, and fit no integer type.
MAX_IDENTIFIER = 2.0**64
# Multiples of this are rounded measurements.
ROUNDING_UNIT = 100
# A balanced design with more levels than a month has days enumerates its subjects.
MAX_DESIGN_LEVELS = 31
# A gap of this fraction of the range separates two blocks of identifiers, or a sentinel from the rest.
BLOCK_GAP_FRACTION = 0.2
# Kolmogorov-Smirnov critical value at about the 0.1% level, and the distance that any sample size may have.
KS_CRITICAL_VALUE = 2.0
KS_TOLERANCE = 0.03

_ENTITY = "patient|subject|participant|person|customer|client|user|member|employee|student|account|acct"
_IDENTIFIER_NAME = compile_lazily(
    rf"(^|_)({_ENTITY}|(tele)?phone|tel|mobile|fax|msisdn|imei|e_?mail|address|mrn|ssn|nhs|npi|iban|passport"
    rf"|licen[cs]e|card|serial|zip|(zip|post|postal)_?code|number|num|nbr|nr|no|ref"
    rf"|({_ENTITY})_?(id|code)|({_ENTITY}|first|last|full|sur)_?name)_?\d?$|^(name$|id_)"
)
_MEASUREMENT_NAME = compile_lazily(
    r"(^|_)(price|cost|amount|income|salary|wage|revenue|sales|profit|balance|budget|spend|value|total|count"
    r"|population|area|volume|size|byte|distance|mileage|pressure|duration|second|minute|hour|day|week|month"
    r"|year|date|time|timestamp|age|usd|eur|gbp)s?(_|$)"
)
# An email address, a run of six digits, or a phone or social security number with separators.
_IDENTIFIER_PATTERN = r"\S@\S|\d{6}|\d{3}\D{1,2}\d{2,4}\D\d{4}"
# A numbered code such as P0042, or a hexadecimal digest.
_CODE_PATTERN = r"\d{4}|(?i:[0-9a-f]{8})"


def has_identifier_name(name: str) -> bool:
    """Return whether the column name `name` suggests an identifier."""
    return is_id_name(name) or bool(_IDENTIFIER_NAME.search(_to_snake_case(name)))


def are_identifier_strings(name: str, strings: pa.Array) -> bool:
    """Return whether the distinct `strings` of the column `name` are identifiers."""
    has_many_values = len(strings) > MAX_CATEGORY_CODES
    if has_identifier_name(name):
        return has_many_values or _is_majority_match(strings, f"{_IDENTIFIER_PATTERN}|{_CODE_PATTERN}")
    if _has_measurement_name(name):
        return False
    return _is_majority_match(strings, _IDENTIFIER_PATTERN) or (
        has_many_values and _is_majority_match(strings, _CODE_PATTERN)
    )


def are_identifier_numbers(name: str, values: Floats) -> bool:
    """Return whether `values`, one per row of the column `name`, are identifiers."""
    integers = values[np.floor(values) == values]
    integers = integers[np.abs(integers) <= MAX_IDENTIFIER]
    # An imputed mean is one non-integer value in many rows, so the distinct values decide.
    if len(integers) <= np.count_nonzero(np.isfinite(values)) / 2:
        return False
    values, is_named = select_finite(values), has_identifier_name(name)
    if not is_named and _has_measurement_name(name):
        return False
    distinct = np.unique(np.abs(integers))
    if len(distinct) < MIN_MATCHING_FRACTION * (len(distinct) + len(np.unique(values[values % 1 != 0]))):
        return False
    is_long = bool(distinct[len(distinct) // 2] >= MIN_LONG_INTEGER)
    if is_named:
        # A name such as `education_num` or `week_no` is weaker evidence than one that ends in `id`.
        return is_long or len(distinct) > (MAX_CATEGORY_CODES if is_id_name(name) else MAX_DESIGN_LEVELS)
    if np.mean(distinct % ROUNDING_UNIT == 0) >= MIN_MATCHING_FRACTION:
        return False
    if is_long and _are_long_identifiers(distinct, len(integers)):
        return True
    return len(distinct) > MAX_DESIGN_LEVELS and has_uniform_counts(integers)


def _are_long_identifiers(distinct: Floats, row_count: int) -> bool:
    median = distinct[len(distinct) // 2]
    decade = 10 ** np.floor(np.log10(median))
    is_fixed_width = np.mean((decade <= distinct) & (distinct / 10 < decade)) >= MIN_MATCHING_FRACTION
    if is_fixed_width and median >= MIN_FIXED_WIDTH_IDENTIFIER:
        return True
    block = _select_largest_block(distinct)
    is_consecutive = block[-1] - block[0] < 2 * len(block)
    is_repeated = row_count >= 2 * len(distinct)
    return bool(median >= MIN_UNIFORM_IDENTIFIER or is_consecutive or is_repeated) and _is_uniform(block)


def _select_largest_block(distinct: Floats) -> Floats:
    """Split the sorted values at the widest gap, keeping the larger subset, until no gap is wide."""
    while len(distinct) > MAX_CATEGORY_CODES:
        gaps = np.diff(distinct)
        if gaps.max() < BLOCK_GAP_FRACTION * (distinct[-1] - distinct[0]):
            break
        distinct = max(np.split(distinct, [gaps.argmax() + 1]), key=len)
    return distinct


def _is_uniform(distinct: Floats) -> bool:
    """Return whether the sorted values pass a Kolmogorov-Smirnov test of uniformity on their range."""
    deviation = np.abs(distinct - np.linspace(distinct[0], distinct[-1], len(distinct))).max()
    max_distance = KS_TOLERANCE + KS_CRITICAL_VALUE / np.sqrt(len(distinct))
    return bool(deviation <= max_distance * (distinct[-1] - distinct[0]))


def _is_majority_match(strings: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(strings, pattern).true_count > len(strings) / 2)


def _has_measurement_name(name: str) -> bool:
    return bool(_MEASUREMENT_NAME.search(_to_snake_case(name)))


def _to_snake_case(name: str) -> str:
    return re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", "_", name).lower().strip("_")
