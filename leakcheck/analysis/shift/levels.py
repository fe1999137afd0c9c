"""Finds numeric levels that are one value stored at two precisions, such as 0.1 and its float32 rounding."""

from decimal import Decimal
from functools import cache
from math import isclose

import numpy as np
from numpy.typing import NDArray

from leakcheck.analysis.shift.identifiers import are_integers
from leakcheck.stats.arrays import Floats, argsort_descending, find_run_starts, subsample_evenly
from leakcheck.stats.bins import MIN_LEVEL_ROWS
from leakcheck.stats.precision import FLOAT32_TOLERANCE, FLOAT64_TOLERANCE, PRECISION_SAMPLE_SIZE

# Only this many levels are aligned. Any rarer one has under 0.2% of the rows, too few for a warning.
MAX_LEVELS = 500
# Two versions of a level differ by at most this fraction of their distance to any other level, and to zero.
# It admits 1/3 and 2/3 rounded to one decimal place.
MAX_RELATIVE_GAP = 0.15
# An export that keeps this many decimal places, or drops this many, is rounding even if one level changed.
MIN_DECIMAL_PLACES = 2
# The significant digits that an export keeps at least. Integers need more, as 2020 is not a rounding of 2019.
MIN_SIGNIFICANT_DIGITS = 3
MIN_INTEGER_SIGNIFICANT_DIGITS = 6
# Every format, float16 too, stores the integers up to this exactly.
MAX_EXACT_INTEGER = 2048
FLOAT32_MAX = float(np.finfo(np.float32).max)
FLOAT16_EPSILON, MIN_NORMAL_FLOAT16 = 2.0**-10, 2.0**-14


def find_level_aliases(values: Floats, segment_ids: NDArray[np.integer]) -> dict[float, float]:
    """Map each level that is stored at several precisions to the version that occurs in the lowest segment.

    `segment_ids` gives the split, fold or window of each of `values`.
    """
    levels, aliases = _select_levels(values), dict[float, float]()
    if len(levels) < 2 or (np.abs(levels).max() <= MAX_EXACT_INTEGER and are_integers(levels)):
        return aliases
    find_segments = cache(lambda level: set(np.flatnonzero(np.bincount(segment_ids[values == level])).tolist()))
    # A level may have three versions, so each merge can expose another pair.
    while merged := {
        alias: level
        for pair in _find_close_pairs(levels)
        for alias, level in _match_pair({level: find_segments(level) for level in pair}, values, segment_ids).items()
    }:
        aliases = {alias: merged.get(level, level) for alias, level in aliases.items()} | merged
        levels = levels[~np.isin(levels, list(merged))]
    return aliases


def replace_aliases(values: Floats, aliases: dict[float, float]) -> Floats:
    """Return `values` with each key of `aliases` replaced by its level."""
    keys, replacements = np.array(sorted(aliases.items())).T
    indices, aligned = np.flatnonzero(np.isin(values, keys)), values.copy()
    aligned[indices] = replacements[np.searchsorted(keys, values[indices])]
    return aligned


def _select_levels(values: Floats) -> Floats:
    """Return the sorted distinct values of a discrete column, or the frequent values of a continuous one."""
    values = np.sort(values)
    values = values[values.searchsorted(-FLOAT32_MAX, "right") : values.searchsorted(FLOAT32_MAX)]
    if np.count_nonzero(values[1:] != values[:-1]) + 1 <= min(MAX_LEVELS, len(values) / 2):
        return values[find_run_starts(values)]
    # A value occurs here once for each row beyond `MIN_LEVEL_ROWS - 1`.
    repeats = values[MIN_LEVEL_ROWS - 1 :][values[MIN_LEVEL_ROWS - 1 :] == values[: 1 - MIN_LEVEL_ROWS]]
    if not len(repeats):
        return repeats
    starts = find_run_starts(repeats)
    return np.sort(repeats[starts[argsort_descending(np.diff(starts, append=len(repeats)))[:MAX_LEVELS]]])


def _find_close_pairs(levels: Floats) -> list[tuple[float, float]]:
    padded: Floats = np.concatenate([[-np.inf], levels, [np.inf]])
    gaps: Floats = padded[1:] - padded[:-1]
    adjacent_gaps: Floats = np.minimum(gaps[:-2], gaps[2:])
    magnitudes: Floats = np.abs(levels[1:])
    neighbor_gaps = np.minimum(adjacent_gaps, magnitudes)
    (close_indices,) = (gaps[1:-1] <= MAX_RELATIVE_GAP * neighbor_gaps).nonzero()
    return list(zip(levels[close_indices].tolist(), levels[close_indices + 1].tolist(), strict=True))


def _match_pair(
    segments: dict[float, set[int]], values: Floats, segment_ids: NDArray[np.integer]
) -> dict[float, float]:
    """Return `{alias: level}` if one of the two levels in `segments` is the other at a lower precision, or `{}`."""
    level, alias = sorted(segments, key=lambda value: min(segments[value]))
    if isclose(level, alias, rel_tol=FLOAT64_TOLERANCE) and level % 1:
        return {alias: level}
    if _is_narrowed(level, alias) or _is_narrowed(alias, level):
        return {alias: level}
    # An export rounds all of a segment, except the one window in which the format changed.
    level_only, alias_only = segments[level] - segments[alias], segments[alias] - segments[level]
    if not (level_only and alias_only) or len(segments[level] & segments[alias]) > 1:
        return {}
    if not (_is_within_last_digit(level, alias) or _is_within_last_digit(alias, level)):
        return {}
    level_values, alias_values = (
        np.unique(values[np.isin(segment_ids, list(ids)) & np.isfinite(values)]) for ids in (level_only, alias_only)
    )
    is_alias = _is_rounded(level, alias, level_values, alias_values) or _is_rounded(
        alias, level, alias_values, level_values
    )
    return {alias: level} if is_alias else {}


def _is_narrowed(original: float, rounded: float) -> bool:
    """Return whether `rounded` is `original` as float32 or float16, widened again or printed as text."""
    if abs(original - rounded) > FLOAT16_EPSILON * max(abs(original), MIN_NORMAL_FLOAT16) * 2:
        return False
    with np.errstate(over="ignore"):
        half, single = np.float16(original), np.float32(original)
    return any(rounded in (float(narrow), float(str(narrow))) for narrow in (single, half, np.float32(half)))


def _is_within_last_digit(original: float, rounded: float) -> bool:
    """Return whether `original` is within one unit of the last digit of `rounded`, which any rounding needs."""
    unit = 10.0 ** int(_to_decimal(rounded).as_tuple().exponent)
    return abs(original - rounded) <= unit + FLOAT32_TOLERANCE * abs(original)


def _is_rounded(original: float, rounded: float, original_values: Floats, rounded_values: Floats) -> bool:
    """Return whether `rounded` is `original` at the decimal precision that all of `rounded_values` have."""
    decimals = [_to_decimal(value) for value in subsample_evenly(rounded_values, PRECISION_SAMPLE_SIZE).tolist()]
    decimal_places = max(map(_count_decimal_places, decimals))
    digit_count = max(len(decimal.as_tuple().digits) for decimal in decimals)
    original_decimal_places = _count_decimal_places(_to_decimal(original))
    # The float32 tolerance applies only to fractions: a large integer may really change by less.
    error = abs(original - rounded) - (FLOAT32_TOLERANCE * abs(original) if original_decimal_places else 0)
    min_digits = MIN_SIGNIFICANT_DIGITS if original_decimal_places else MIN_INTEGER_SIGNIFICANT_DIGITS
    digit_step = 10.0 ** (_to_decimal(rounded).adjusted() + 1 - digit_count)
    if min_digits <= digit_count < len(_to_decimal(original).as_tuple().digits) and error <= digit_step / 2:
        return True
    if original_decimal_places <= decimal_places or error > 10.0**-decimal_places / 2:
        return False
    # One level that goes from 0.7 to 0.72, while the others stay, has really changed.
    changed_count = np.count_nonzero(~np.isin(rounded_values, original_values))
    return bool(
        max(decimal_places, original_decimal_places - decimal_places) >= MIN_DECIMAL_PLACES
        or changed_count > max(len(rounded_values) / 2, 1)
    )


def _to_decimal(value: float) -> Decimal:
    """Return the shortest decimal for `value`, at float32 precision if it is exactly a float32."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    return Decimal(str(single) if float(single) == value else repr(value)).normalize()


def _count_decimal_places(decimal: Decimal) -> int:
    return max(-int(decimal.as_tuple().exponent), 0)
