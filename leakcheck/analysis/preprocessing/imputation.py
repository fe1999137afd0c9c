"""Detects missing values that were imputed with a mean or median computed with held-out rows."""

from collections.abc import Iterator
from math import log
from typing import Literal

import numpy as np
from msgspec import Struct

from leakcheck.analysis.preprocessing.column_moments import ColumnSums, count_below_at_above
from leakcheck.analysis.preprocessing.fit_scopes import STATISTIC_ERROR_FACTOR, FitScope, NumericFeatures
from leakcheck.analysis.preprocessing.repeated_values import RepeatedValue, find_repeated_values
from leakcheck.stats.arrays import MAX_MAGNITUDE, Floats, Ints
from leakcheck.stats.precision import Precision, infer_precisions, round_significant
lazy from leakcheck.analysis.preprocessing.artifacts import (
    FitArtifact,
    FitStep,
    ImputationEvidence,
    compute_hit_probability,
)

# Manual entries and instruments heap on numbers with this few significant digits.
ROUND_NUMBER_DIGITS = 2
# The rounding error of a value that is not a spike must be below this fraction of the spacing of its neighbors.
MAX_ROUNDING_ERROR_FRACTION = 1 / 100
# A resolution this many times finer than the neighbors' means one extra digit, or two.
# A median of measured values can have one extra digit.
ONE_EXTRA_DIGIT_RATIO = 5
TWO_EXTRA_DIGITS_RATIO = 50
# Rounding errors mostly cancel in a mean. This many of their standard errors are allowed.
ROUNDING_STANDARD_ERRORS = 3
# The artifact is uncertain if a fit on a subset of the training rows matches the scope's statistic more often.
MAX_CERTAIN_P_VALUE = 0.3
# A value that could be the training median is reported only if it matches the scope's statistic at this level.
MAX_AMBIGUOUS_MEDIAN_P_VALUE = 1e-4


class _FillCandidate(Struct, frozen=True):
    """A value that may have replaced a column's missing values."""

    column: str
    value: float
    # The error bound of `value`.
    error: float
    # The mean distance between the neighboring distinct values.
    spacing: float
    # The maximum number of rows that were measured at this value, estimated from its neighbors.
    tie_count: float
    # The log probability that a measured value is as anomalous, in its count or its digits.
    log_p_value: float
    # A median is a measured value, or the midpoint of two.
    could_be_median: bool


def detect_imputation(features: NumericFeatures, sums: ColumnSums) -> Iterator[FitArtifact]:
    """Yield at most one artifact per column. Candidates come from the sample, and are verified on all rows."""
    sample_rows = features.sample.rows
    pooled_scopes = [scope for scope in features.scopes if not scope.is_held_out_only]
    candidates = []
    # A split that was imputed separately has its own spike, which the training rows' spike would hide.
    for scopes in (pooled_scopes, *([scope] for scope in features.scopes if scope.is_held_out_only)):
        is_in_scope = sample_rows.is_in_segments(scopes[-1].segment_ids)
        sampling_rate = is_in_scope.sum() / max(features.dataset.size(scopes[-1].segment_ids), 1)
        for names, block in features.iter_blocks(
            list(features.bounds) if is_in_scope.any() else [], np.flatnonzero(is_in_scope)
        ):
            means = np.array([sums.compute_means(names, scope.segment_ids) for scope in scopes]).T
            for repeated in find_repeated_values(block, means):
                name, column_means = names[repeated.column_index], means[repeated.column_index].tolist()
                if candidate := _build_fill_candidate(name, repeated, column_means, sampling_rate, features):
                    candidates.append((candidate, scopes))
    all_counts = count_below_at_above(
        features.dataset, [(candidate.column, candidate.value) for candidate, _ in candidates]
    )
    artifacts_by_column: dict[str, FitArtifact] = {}
    for (candidate, scopes), counts in zip(candidates, all_counts, strict=True):
        for artifact in filter(None, (_test_candidate(candidate, counts, scope, sums) for scope in scopes)):
            artifacts_by_column.setdefault(artifact.column, artifact)
    yield from artifacts_by_column.values()


def _build_fill_candidate(
    name: str, repeated: RepeatedValue, means: list[float], sampling_rate: float, features: NumericFeatures
) -> _FillCandidate | None:
    """Return None unless the value is anomalous in its count or its digits, or equals one of `means`."""
    value, count, neighbors, spacing = repeated.value, repeated.row_count, repeated.neighbors, repeated.spacing
    if round_significant(value, ROUND_NUMBER_DIGITS) == value:
        return None
    own_precision, neighbor_precision = infer_precisions(np.array([np.full(len(neighbors), value), neighbors]))
    error = _compute_error_bound(value, own_precision, features.precisions[name])
    # A value with more digits than all its neighbors was computed, not measured.
    resolution_ratio = neighbor_precision.half_step / max(own_precision.half_step, 1 / MAX_MAGNITUDE)
    log_p_value = min(
        count - repeated.runner_up_count - count * log(count / repeated.runner_up_count) if repeated.is_spike else 0,
        -len(neighbors) * log(10) if resolution_ratio > TWO_EXTRA_DIGITS_RATIO else 0,
    )
    is_mean = any(abs(value - mean) <= 2 * error < MAX_ROUNDING_ERROR_FRACTION * spacing for mean in means)
    if not log_p_value and (not is_mean or _is_on_neighbor_grid(value, neighbors, error)):
        return None
    has_extra_digit = resolution_ratio > ONE_EXTRA_DIGIT_RATIO
    tie_count = 0 if has_extra_digit else 1 + (repeated.max_neighbor_count - 1) / sampling_rate
    return _FillCandidate(
        name, value, error, spacing, tie_count, log_p_value, resolution_ratio < TWO_EXTRA_DIGITS_RATIO
    )


def _is_on_neighbor_grid(value: float, neighbors: Floats, error: float) -> bool:
    """Return whether `value` is on the regular grid of `neighbors`.

    The mean of n integers is an integer with probability 1/n, and scaling gives it extra digits.
    """
    step = np.diff(neighbors).min()
    step_count = np.abs(neighbors - value).min() / step
    return bool(step_count > 0.5 and abs(step_count - np.rint(step_count)) * step <= 2 * error * (step_count + 1))


def _compute_error_bound(value: float, *precisions: Precision) -> float:
    """Use the tighter of the value's own precision and its column's: a fill value may have been saved unrounded."""
    values = np.array([value])
    float_error = max(precision.relative_tolerance for precision in precisions) * abs(value)
    return (
        min(float(precision.compute_error_bound(values)[0]) for precision in precisions)
        + STATISTIC_ERROR_FACTOR * float_error
    )


def _test_candidate(candidate: _FillCandidate, counts: Ints, scope: FitScope, sums: ColumnSums) -> FitArtifact | None:
    """`counts` has shape (segments, 3): the rows below, at and above the candidate value."""
    name = candidate.column

    def count_other_rows(segment_ids: tuple[int, ...]) -> int:
        return int(counts[list(segment_ids), ::2].sum())

    def compute_mean_offset(segment_ids: tuple[int, ...]) -> float:
        moments = sums.compute_moments(name, segment_ids)
        return abs(moments.mean - candidate.value) * moments.row_count / max(count_other_rows(segment_ids), 1)

    def compute_rank_imbalance(segment_ids: tuple[int, ...]) -> int:
        below, _, above = counts[list(segment_ids)].sum(axis=0)
        return abs(int(below - above))

    # If the column was rounded after imputation, the other values changed too, though their errors mostly cancel.
    tie_ratio = candidate.tie_count / max(count_other_rows(scope.segment_ids), 1)
    tolerance = candidate.error * (1 + min(ROUNDING_STANDARD_ERRORS * tie_ratio**0.5, 1))
    if count_other_rows(scope.held_out_segments) < 2 or compute_mean_offset(scope.train_segments) <= tolerance:
        return None
    filled_count = int(counts[list(scope.segment_ids), 1].sum())
    if scope.is_held_out_only and counts[list(scope.train_segments), 1].sum() >= filled_count:
        return None
    # `drift` is the standard deviation of a sum of one unit-variance term per held-out row that was not imputed.
    drift, log_p_value = count_other_rows(scope.held_out_segments) ** 0.5, candidate.log_p_value
    statistic: Literal["mean", "median"]
    if compute_mean_offset(scope.segment_ids) <= tolerance:
        statistic, log_p_value = "mean", min(log_p_value, log(min(2 * tolerance / candidate.spacing, 1)))
        hit_probability = compute_hit_probability(
            tolerance, sums.compute_moments(name, scope.segment_ids).std * drift / count_other_rows(scope.segment_ids)
        )
    elif log_p_value and candidate.could_be_median and compute_rank_imbalance(scope.segment_ids) <= candidate.tie_count:
        statistic, hit_probability = "median", compute_hit_probability(candidate.tie_count + 0.5, drift)
    else:
        return None
    # Some rows at a median are measured values, which may rank on either side of the midpoint.
    max_imbalance = candidate.tie_count + 1 + 2 * max(candidate.tie_count - 1, 0) ** 0.5
    could_be_train_median = candidate.could_be_median and compute_rank_imbalance(scope.train_segments) <= max_imbalance
    if hit_probability >= 1 or (could_be_train_median and hit_probability > MAX_AMBIGUOUS_MEDIAN_P_VALUE):
        return None
    evidence = ImputationEvidence(statistic, candidate.value, filled_count)
    step: FitStep = "filled in with the mean" if statistic == "mean" else "filled in with the median"
    return FitArtifact(
        name, scope, step, evidence, log_p_value + log(hit_probability), hit_probability <= MAX_CERTAIN_P_VALUE
    )
