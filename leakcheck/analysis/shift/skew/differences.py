"""Classifies how a column's deployment values differ from the development values of the same rows."""

from typing import Literal

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.skew.equality import Tolerance
from leakcheck.stats.arrays import MAX_MAGNITUDE, Floats, compute_dense_ranks
from leakcheck.stats.ordering import count_mapping_errors
from leakcheck.stats.precision import infer_precision, round_significant
from leakcheck.tables.column_values import CategoryColumn, ColumnValues, NumberColumn, TimestampColumn

# The values of `evidence.kind`.
type DifferenceKind = Literal[
    "missing", "filled", "constant", "factor", "offset", "linear", "rounded", "recoded", "noise", "other values"
]

# A kind must explain this fraction of the differing pairs.
MIN_EXPLAINED_FRACTION = 0.9
# Any linear map or recoding fits fewer pairs than this.
MIN_FITTED_PAIRS = 6
# A recoding is evident only if each value recurs, with this many pairs on average.
MIN_PAIRS_PER_CODE = 3
# Numbers with more distinct values are measurements, not codes.
MAX_NUMERIC_CODES = 12
MAX_COEFFICIENT_DIGITS = 8


class Difference(Struct, frozen=True):
    """For a linear kind, `deploy = factor * development + offset`. For "rounded", `factor` is the step."""

    kind: DifferenceKind
    factor: float = 1.0
    offset: float = 0.0

    @property
    def is_invertible(self) -> bool:
        """Whether the deployment value still identifies the development value, or its range."""
        return self.kind in ("factor", "offset", "linear", "rounded", "recoded")


def classify_difference(development: ColumnValues, deploy: ColumnValues, tolerance: Tolerance) -> Difference:
    """Return the simplest description of these pairs of values, which all differ."""
    if deploy.is_missing().mean() >= MIN_EXPLAINED_FRACTION:
        return Difference("missing")
    if development.is_missing().mean() >= MIN_EXPLAINED_FRACTION:
        return Difference("filled")
    present = np.flatnonzero(~(development.is_missing() | deploy.is_missing()))
    development, deploy = development.take(present), deploy.take(present)
    is_number = isinstance(development, NumberColumn)
    if len(present) < MIN_FITTED_PAIRS:
        return Difference("noise" if is_number else "other values")
    old_codes, new_codes = (compute_dense_ranks(column.compute_hashes()) for column in (development, deploy))
    if np.bincount(new_codes).max() >= MIN_EXPLAINED_FRACTION * len(present) and old_codes.any():
        return Difference("constant")
    if isinstance(development, NumberColumn) and isinstance(deploy, NumberColumn):
        is_finite = (np.abs(development.values) < MAX_MAGNITUDE) & (np.abs(deploy.values) < MAX_MAGNITUDE)
        old, new = development.values[is_finite], deploy.values[is_finite]
        if len(old) >= MIN_FITTED_PAIRS and (
            difference := _fit_numeric_map(old, new, tolerance, isinstance(deploy, TimestampColumn))
        ):
            return difference
    max_codes = len(present) / MIN_PAIRS_PER_CODE
    max_codes = max_codes if isinstance(development, CategoryColumn) else min(max_codes, MAX_NUMERIC_CODES)
    error_fraction = count_mapping_errors(old_codes, new_codes) / len(present)
    if old_codes.max() < max_codes and error_fraction <= 1 - MIN_EXPLAINED_FRACTION:
        return Difference("recoded")
    return Difference("noise" if is_number else "other values")


def _fit_numeric_map(old: Floats, new: Floats, tolerance: Tolerance, is_timestamp: bool) -> Difference | None:
    """Return an offset, a factor, both, or a coarse rounding that maps `old` to `new`, with the fewest digits."""
    old_error, new_error = (infer_precision(values).compute_error_bound(values) for values in (old, new))
    if not (np.ptp(old) and np.ptp(new)):
        return None

    def count_matches(factor: float, offset: float) -> int:
        # Integers are exact, but would have a rounding error of 0.5 each, which fits any small noise.
        max_error = min(abs(factor) * tolerance.max_rounding, 0.5 * float(np.std(new)))
        bounds = np.minimum(abs(factor) * (old_error + tolerance.absolute / 100) + new_error, max_error)
        return int((np.abs(factor * old + offset - new) <= bounds * (1 - 1e-4)).sum())

    def shorten_coefficients(factor: float, offset: float) -> tuple[float, float]:
        candidates = [
            (round_significant(factor, digit_count), round_significant(offset, digit_count))
            for digit_count in range(1, MAX_COEFFICIENT_DIGITS + 1)
        ]
        return max([*candidates, (factor, offset)], key=lambda candidate: count_matches(*candidate))

    min_count, offset = MIN_EXPLAINED_FRACTION * len(old), float(np.median(new - old))
    if is_timestamp:
        return Difference("offset", offset=offset) if (np.abs(new - old - offset) < 1).sum() >= min_count else None
    slope = float(np.cov(old, new)[0, 1] / np.var(old, ddof=1))
    fits: dict[DifferenceKind, tuple[float, float]] = {
        "offset": (1.0, offset),
        "factor": (float(np.median(new[old != 0] / old[old != 0])), 0.0),
        "linear": (slope, float(np.median(new - slope * old))),
    }
    step = 2 * infer_precision(new).half_step
    if step > 2 * infer_precision(old).half_step and (np.abs(new - old) < step).sum() >= min_count:
        return Difference("rounded", step)
    kinds = (kind for kind, coefficients in fits.items() if count_matches(*coefficients) >= min_count)
    return next((Difference(kind, *shorten_coefficients(*fits[kind])) for kind in kinds), None)
