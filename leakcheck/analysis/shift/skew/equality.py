"""Whether two stored values of a column are equal, allowing for the precision at which each side saved them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.analysis.shift.skew.pairing import are_equal_timestamps
from leakcheck.stats.arrays import MAX_MAGNITUDE, Bools, Floats, make_finite
from leakcheck.stats.precision import FLOAT32_TOLERANCE, infer_precision
from leakcheck.tables.column_values import CategoryColumn, ColumnValues, NumberColumn, TimestampColumn, VectorColumn

# Both are fractions of a column's spread. A smaller difference than the first is the noise of another
# implementation. A larger one than the second loses information, even if rounding caused it.
NEGLIGIBLE_DIFFERENCE = 0.001
MAX_ROUNDING_DIFFERENCE = 0.15
# The shortest number format that is recognized, as in %.3g.
MIN_SIGNIFICANT_DIGITS = 3
# Relative to the norm. It covers bfloat16, and unit vectors that were rounded to three decimals.
VECTOR_TOLERANCE = 0.02
# The interquartile range of a normal distribution, in standard deviations.
NORMAL_INTERQUARTILE_RANGE = 1.35


class Tolerance(Struct, frozen=True):
    """The absolute differences that precision explains in one numeric column."""

    # Any difference below this.
    absolute: float = 0.0
    # A difference below this, if one value is the other in a shorter format.
    max_rounding: float = 0.0


def infer_tolerance(development: Floats, deploy: Floats) -> Tolerance:
    """Infer the tolerance from a sample of each side's values."""
    values = development[np.abs(development) < MAX_MAGNITUDE]
    if not len(values):
        return Tolerance()
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
    spread = float((high - low) / NORMAL_INTERQUARTILE_RANGE or np.abs(values - median).mean())
    # A whole step allows for truncation. Two values of equal precision differ by at least that.
    step = 2 * max(infer_precision(side).half_step for side in (development, deploy)) * (1 - 1e-4)
    max_rounding = MAX_ROUNDING_DIFFERENCE * spread
    return Tolerance(max(NEGLIGIBLE_DIFFERENCE * spread, min(step, max_rounding)), max_rounding)


def are_equal_values(development: ColumnValues, deploy: ColumnValues, tolerance: Tolerance) -> Bools:
    """Return which rows have equal values. A missing value equals only a missing value."""
    is_equal: Bools = development.compute_hashes() == deploy.compute_hashes()
    indices = np.flatnonzero(~(is_equal | development.is_missing() | deploy.is_missing()))
    with np.errstate(all="ignore"):  # An infinity has no finite difference, so it equals only itself.
        match development.take(indices), deploy.take(indices):
            case TimestampColumn(first), TimestampColumn(second):
                is_equal[indices] = are_equal_timestamps(first, second)
            case NumberColumn(first), NumberColumn(second):
                is_equal[indices] = _are_equal_numbers(first, second, tolerance)
            case CategoryColumn() as strings, CategoryColumn() as other_strings:
                is_equal[indices] = np.asarray(pc.equal(_normalize_strings(strings), _normalize_strings(other_strings)))
            case VectorColumn(vectors), VectorColumn(other_vectors):
                distances = np.linalg.norm(make_finite(vectors) - make_finite(other_vectors), axis=1)
                is_equal[indices] = distances <= VECTOR_TOLERANCE * np.linalg.norm(make_finite(vectors), axis=1)
    return is_equal


def _are_equal_numbers(first: Floats, second: Floats, tolerance: Tolerance) -> Bools:
    differences, magnitudes = np.abs(first - second), np.minimum(np.abs(first), np.abs(second))
    is_shortened = _is_shortened(first, second) | _is_shortened(second, first)
    is_close: Bools = differences <= tolerance.absolute + FLOAT32_TOLERANCE * magnitudes
    return is_close | (is_shortened & (differences <= tolerance.max_rounding))


def _is_shortened(short: Floats, full: Floats) -> Bools:
    """Return where `short` is `full` as a float16, or rounded to a few significant digits."""
    is_shortened: Bools = short == full.astype(np.float16)
    decades = 10.0 ** np.floor(np.log10(np.abs(full)))
    for digit_count in range(MIN_SIGNIFICANT_DIGITS, 7):
        steps = decades / 10 ** (digit_count - 1)
        is_shortened |= np.abs(np.rint(full / steps) * steps - short) <= FLOAT32_TOLERANCE * np.abs(short)
    return is_shortened


def _normalize_strings(column: CategoryColumn) -> pa.Array:
    """Return each row's string in Unicode form C, with single spaces, and an integer without ".0"."""
    strings = pc.replace_substring_regex(pc.utf8_normalize(column.dictionary, "NFC"), r"\s+", " ")
    return pc.replace_substring_regex(strings, r"^(-?\d+)\.0+$", r"\1").take(column.codes)
