"""Detects standardization and centering that were fitted with held-out rows."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from math import log

import numpy as np

from leakcheck.analysis.preprocessing.column_moments import ColumnMoments, ColumnSums
from leakcheck.analysis.preprocessing.fit_scopes import FitScope, NumericFeatures
from leakcheck.stats.arrays import Floats, Hashes, select_finite, sum_elementwise
from leakcheck.stats.information import compute_match_probability
from leakcheck.tables.columns import Columns
from leakcheck.tables.rows import Rows
lazy from leakcheck.analysis.preprocessing.artifacts import (
    FitArtifact,
    FitStep,
    ScalingEvidence,
    compute_hit_probability,
)

# Rounding errors mostly cancel in a mean of scaled values. This many of their standard errors are allowed.
ROUNDING_STANDARD_ERRORS = 4
# A scaler that computes in float32 loses one or two more digits than a stored value does.
SCALER_ERROR_FACTOR = 40
# A sum over many rows accumulates up to this much floating-point error.
MIN_RELATIVE_ERROR = 1e-9
# With fewer distinct values, a balanced design or a stratified split can give a mean of exactly 0 in each split.
MIN_SEPARATE_FIT_VALUES = 12
# A range is symmetric about 0 if the magnitudes of its bounds differ only by floating-point error.
SYMMETRY_TOLERANCE = 1e-9
MAX_GROUP_KEYS = 30
# A group with a larger fraction of a scope's rows is indistinguishable from the scope.
MAX_GROUP_FRACTION = 2 / 3


def find_centering_candidates(features: NumericFeatures) -> list[str]:
    """Return the non-integer columns that have both negative and positive values."""
    return [name for name, (low, high) in features.bounds.items() if low < 0 < high and not features.is_integer(name)]


def detect_standardization(
    columns: Columns, features: NumericFeatures, sums: ColumnSums, names: Sequence[str]
) -> list[FitArtifact]:
    """Return at most one artifact for each of the columns `names`, preferring a scope of held-out rows only."""
    artifacts = []
    for name in _select_nearly_centered(names, features, sums):
        column_artifacts = filter(None, (_test_moments(name, scope, features, sums) for scope in features.scopes))
        artifacts += sorted(
            column_artifacts, key=lambda artifact: (not artifact.scope.is_held_out_only, artifact.log_p_value)
        )[:1]
    separate_fits = [artifact for artifact in artifacts if artifact.scope.is_held_out_only]
    exempt_names = _find_group_centered_columns(columns, features, separate_fits) if separate_fits else set()
    return [artifact for artifact in artifacts if artifact.column not in exempt_names]


def _select_nearly_centered(names: Sequence[str], features: NumericFeatures, sums: ColumnSums) -> list[str]:
    """Return the columns whose mean in some scope is 0, within an upper bound on `_compute_error_bounds`."""
    if not names:
        return []
    magnitudes = np.abs([features.bounds[name] for name in names]).max(axis=1)
    precisions = [features.precisions[name] for name in names]
    half_steps, half_digits, tolerances = np.array(
        [(item.half_step, item.half_digit, item.relative_tolerance) for item in precisions]
    ).T
    max_errors = half_steps + (half_digits + (SCALER_ERROR_FACTOR + 1) * tolerances + MIN_RELATIVE_ERROR) * magnitudes
    means = np.abs([sums.compute_means(names, scope.segment_ids) for scope in features.scopes])
    return list(compress(names, (means <= max_errors).any(axis=0)))


def _test_moments(name: str, scope: FitScope, features: NumericFeatures, sums: ColumnSums) -> FitArtifact | None:
    scope_moments, train_moments, held_out_moments = (
        sums.compute_moments(name, segment_ids)
        for segment_ids in (scope.segment_ids, scope.train_segments, scope.held_out_segments)
    )
    max_error = sum(_compute_error_bounds(name, scope_moments.std, features))
    if held_out_moments.row_count < 2 or abs(scope_moments.mean) > max_error:
        return None
    if scope.is_held_out_only and (
        len(features.find_distinct_values(name)) < MIN_SEPARATE_FIT_VALUES or features.has_train_range(name, scope)
    ):
        return None
    # Years, design levels and signed scores can have a symmetric range and mean 0. Only their scale is evidence.
    low, high = features.bounds[name]
    is_symmetric = abs(low + high) <= SYMMETRY_TOLERANCE * high
    # After a valid fit, only the held-out rows move the scope's mean and standard deviation away from 0 and 1.
    drift = scope_moments.std * held_out_moments.row_count**0.5 / scope_moments.row_count
    step: FitStep
    if _is_standard(scope_moments, tolerance := _compute_scaled_tolerance(name, scope_moments, features)):
        is_train_fit = _is_standard(train_moments, _compute_scaled_tolerance(name, train_moments, features))
        mean_probability = 1 if is_symmetric else compute_hit_probability(tolerance, drift)
        step, p_value = "standardised", mean_probability * compute_hit_probability(3 * tolerance, drift)
    elif is_symmetric:
        return None
    else:
        # Values that were only shifted may all have the same rounding error.
        is_train_fit = abs(train_moments.mean) <= max_error
        step, p_value = "centred", compute_hit_probability(max_error, drift)
    if is_train_fit and not scope.is_held_out_only:
        return None
    return FitArtifact(name, scope, step, ScalingEvidence(train_moments.mean, train_moments.std), log(p_value))


def _is_standard(moments: ColumnMoments, tolerance: float) -> bool:
    """Accept a standard deviation of 1 with either ddof=0 or ddof=1, since libraries differ."""
    expected_stds = (1, (1 - 1 / max(moments.row_count, 1)) ** 0.5)
    return abs(moments.mean) <= tolerance and any(abs(moments.std - std) <= tolerance for std in expected_stds)


def _compute_error_bounds(name: str, magnitude: float, features: NumericFeatures) -> tuple[float, float]:
    """Return the rounding error and the floating-point error of a value of `magnitude` in column `name`."""
    precision = features.precisions[name]
    float_error = max(SCALER_ERROR_FACTOR * precision.relative_tolerance, MIN_RELATIVE_ERROR) * magnitude
    return float(precision.compute_error_bound(np.array(magnitude))), float_error


def _compute_scaled_tolerance(name: str, moments: ColumnMoments, features: NumericFeatures) -> float:
    """Equal values have equal rounding errors, so only the errors of distinct values cancel."""
    values = features.sample.rows.get_numbers(name)
    error_correlation = compute_match_probability(select_finite(values)) + 1 / max(moments.row_count, 1)
    rounding_error, float_error = _compute_error_bounds(name, moments.std, features)
    return float(rounding_error * min(ROUNDING_STANDARD_ERRORS * (error_correlation / 3) ** 0.5, 1) + float_error)


def _find_group_centered_columns(columns: Columns, features: NumericFeatures, artifacts: list[FitArtifact]) -> set[str]:
    """Values centered within each person or day have mean 0 in any split of whole groups, without leakage."""
    segment_ids, sample_rows = artifacts[0].scope.segment_ids, features.sample.rows
    names = [artifact.column for artifact in artifacts]
    discrete_columns = [
        column for column in columns if column.name not in features.bounds or features.is_integer(column.name)
    ]
    declared_first = sorted(discrete_columns, key=lambda column: column.role == "feature")
    keys = [column.name for column in declared_first[:MAX_GROUP_KEYS] if column.role != "target"]
    first_row = sample_rows.select_columns(keys).take(np.flatnonzero(sample_rows.is_in_segments(segment_ids))[:1])
    sum_partition = partial(_sum_groups, {key: first_row.hash_column(key) for key in keys}, names, segment_ids)
    counts, totals = features.dataset.fold(sum_partition, sum_elementwise, {*keys, *names})
    tolerances = [sum(_compute_error_bounds(name, 1, features)) for name in names]
    are_groups = (counts > 1) & (counts <= features.dataset.size(segment_ids) * MAX_GROUP_FRACTION)
    is_centered = are_groups & (np.abs(totals) <= counts * tolerances)
    return set(compress(names, is_centered.any(axis=0)))


def _sum_groups(key_hashes: dict[str, Hashes], names: Sequence[str], segment_ids: Sequence[int], rows: Rows) -> Floats:
    """Return the count and sum of each column in one group per key, with shape (2, keys, columns)."""
    sums = np.zeros((2, len(key_hashes), len(names)))
    for index, (key, key_hash) in enumerate(key_hashes.items()):
        is_in_group = np.isin(rows.hash_column(key), key_hash) & rows.is_in_segments(segment_ids)
        group_rows = rows.select_columns(names).take(is_in_group)
        values = np.array([group_rows.get_numbers(name) for name in names])
        sums[:, index] = np.isfinite(values).sum(axis=1), np.where(np.isfinite(values), values, 0).sum(axis=1)
    return sums
