"""Detects min-max and max-abs scaling that was fitted with held-out rows."""

from collections.abc import Sequence
from copy import replace
from math import log

import numpy as np
from msgspec import Struct

from leakcheck.analysis.preprocessing.column_moments import count_below_at_above
from leakcheck.analysis.preprocessing.fit_scopes import FitScope, NumericFeatures
from leakcheck.stats.arrays import Floats, Ints
from leakcheck.stats.precision import FLOAT32_TOLERANCE
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.profile import Profile
lazy from leakcheck.analysis.preprocessing.artifacts import EndpointEvidence, FitArtifact, SameRangeEvidence

# An endpoint of a scaled range has one row, or a few ties. A natural bound such as 100% has more.
MAX_ENDPOINT_ROWS = 3
MAX_ENDPOINT_FRACTION = 0.001
# The probability that an unscaled column ends at exactly 0 or 1 in a single row, for ratios of counts and others.
RATIO_ENDPOINT_PROBABILITY = 0.1
CONTINUOUS_ENDPOINT_PROBABILITY = 0.001
SIMPLE_FRACTIONS = (1 / 4, 1 / 3, 1 / 2, 2 / 3, 3 / 4)
MIN_CONTINUOUS_VALUES = 30
# Other columns show that a scaler was used, but not that it was applied to this one. So their evidence is capped.
MIN_SUPPORT_LOG_P_VALUE = log(0.001)
# If this many columns have a rare minimum of 0, a scaler shifted them. Fewer may each contain a natural 0.
MIN_SHIFTED_COLUMNS = 3
# A sine or cosine has 14% of its values in the outer 5% at each end of its range.
MIN_SINUSOID_TAIL_FRACTION = 0.09
# A lower bound on the probability that clipping puts a held-out row on an endpoint.
MIN_CLIPPING_PROBABILITY = 0.2


class _ScaledColumn(Struct, frozen=True):
    """A column in one scope, with those of its bounds that are exactly -1, 0 or 1, as after scaling."""

    name: str
    scope: FitScope
    # For each such endpoint, its row count in each segment.
    endpoint_counts: dict[float, Ints]

    def find_rare_endpoints(self, dataset: Dataset) -> list[float]:
        segment_ids = list(self.scope.segment_ids)
        max_count = max(MAX_ENDPOINT_ROWS, MAX_ENDPOINT_FRACTION * dataset.size(segment_ids))
        return [endpoint for endpoint, counts in self.endpoint_counts.items() if counts[segment_ids].sum() <= max_count]


def find_range_scaling_candidates(features: NumericFeatures) -> list[str]:
    """Return the non-integer columns whose training values are within [-1, 1]."""
    train_segments = features.scopes[-1].train_segments
    return [
        name
        for name in features.bounds
        if (bounds := features.profile.get_bounds(name, train_segments))
        and max(map(abs, bounds)) <= 1 + FLOAT32_TOLERANCE
        and not features.is_integer(name)
    ]


def detect_range_scaling(features: NumericFeatures, names: Sequence[str]) -> list[FitArtifact]:
    """Return at most one artifact for each of the columns `names`."""
    profile = features.profile
    endpoints_by_fit = {
        (name, scope): _find_exact_endpoints(name, scope.segment_ids, profile)
        for name in names
        for scope in features.scopes
    }
    thresholds = list(
        dict.fromkeys((name, endpoint) for (name, _), endpoints in endpoints_by_fit.items() for endpoint in endpoints)
    )
    endpoint_counts = dict(zip(thresholds, count_below_at_above(features.dataset, thresholds)[:, :, 1], strict=True))
    artifacts_by_column: dict[str, FitArtifact] = {}
    for scope in features.scopes:
        columns = [
            _ScaledColumn(name, scope, {value: endpoint_counts[name, value] for value in endpoints_by_fit[name, scope]})
            for name in names
        ]
        if scope.is_held_out_only:
            artifacts = list(
                filter(None, (_test_separate_fit(column, features.dataset, profile) for column in columns))
            )
        else:
            artifacts = _test_pooled_fit(columns, features)
        # A larger scope repeats the artifacts of a smaller one, so each column keeps its smallest scope.
        artifacts_by_column = {artifact.column: artifact for artifact in artifacts} | artifacts_by_column
    return [artifacts_by_column[name] for name in names if name in artifacts_by_column]


def _find_exact_endpoints(name: str, segment_ids: Sequence[int], profile: Profile) -> tuple[float, ...]:
    bounds = profile.get_bounds(name, segment_ids)
    if not bounds or bounds[0] == bounds[1] or max(map(abs, bounds)) > 1 + FLOAT32_TOLERANCE:
        return ()
    low, high = bounds
    upper = (high,) if high >= 1 - FLOAT32_TOLERANCE else ()
    return (low, *upper) if low <= FLOAT32_TOLERANCE - 1 or (upper and abs(low) <= 1e-12) else upper


def _test_separate_fit(column: _ScaledColumn, dataset: Dataset, profile: Profile) -> FitArtifact | None:
    """Two separately fitted scalers put one training row and one held-out row on each endpoint."""
    name, scope = column.name, column.scope
    segment_ids = [*scope.segment_ids, *scope.train_segments]
    paired_count = sum(int(counts[segment_ids].sum() == 2) for counts in column.endpoint_counts.values())
    if (
        not paired_count
        or len(column.endpoint_counts) < 2
        or len(_find_exact_endpoints(name, scope.train_segments, profile)) < 2
    ):
        return None
    # A valid scaler that clips puts a held-out row on an endpoint about as often as the extreme row is held out.
    clipping_probability = max(dataset.size(scope.segment_ids) / dataset.size(segment_ids), MIN_CLIPPING_PROBABILITY)
    return FitArtifact(name, scope, "scaled to a range", SameRangeEvidence(), paired_count * log(clipping_probability))


def _test_pooled_fit(columns: list[_ScaledColumn], features: NumericFeatures) -> list[FitArtifact]:
    """A valid scaler puts a training row on each endpoint, so one that only held-out rows reach is an artifact."""
    profile, artifacts, support_log_p_value = features.profile, [], 0.0
    for column in columns:
        log_p_value = _compute_log_p_value(column, features)
        if log_p_value and (evidence := _find_held_out_endpoint(column, profile)):
            artifacts.append(FitArtifact(column.name, column.scope, "scaled to a range", evidence, log_p_value))
        else:
            support_log_p_value += log_p_value
    exceeding_columns = [
        column
        for column in columns
        if not column.endpoint_counts and _find_exact_endpoints(column.name, column.scope.train_segments, profile)
    ]
    # Dividing by the training maximum is valid, and leaves a natural 0 in whichever split contains it.
    zero_only_names = {artifact.column for artifact in artifacts if _is_only_zero_held_out(artifact, profile)}
    is_max_scaled = any(
        list(column.endpoint_counts) == [1] and _compute_log_p_value(column, features) for column in columns
    )
    if exceeding_columns or is_max_scaled:
        artifacts = [artifact for artifact in artifacts if artifact.column not in zero_only_names]
    elif sum(0 in map(round, column.find_rare_endpoints(features.dataset)) for column in columns) < MIN_SHIFTED_COLUMNS:
        artifacts = [replace(artifact, is_certain=artifact.column not in zero_only_names) for artifact in artifacts]
    if artifacts and not exceeding_columns:
        artifacts[0] = replace(
            artifacts[0], log_p_value=artifacts[0].log_p_value + max(support_log_p_value, MIN_SUPPORT_LOG_P_VALUE)
        )
    return artifacts


def _is_only_zero_held_out(artifact: FitArtifact, profile: Profile) -> bool:
    scope_endpoints = _find_exact_endpoints(artifact.column, artifact.scope.segment_ids, profile)
    train_endpoints = (
        _find_exact_endpoints(artifact.column, fold.train_segments, profile) for fold in artifact.scope.comparison.folds
    )
    return round(scope_endpoints[0]) == 0 and all(endpoints and endpoints[-1] > 0 for endpoints in train_endpoints)


def _find_held_out_endpoint(column: _ScaledColumn, profile: Profile) -> EndpointEvidence | None:
    for fold in column.scope.comparison.folds:
        for endpoint, counts in column.endpoint_counts.items():
            is_held_out = counts[list(fold.held_out_segments)].any()
            bounds = profile.get_bounds(column.name, fold.train_segments) if is_held_out else None
            if bounds and min(abs(endpoint - bound) for bound in bounds) > FLOAT32_TOLERANCE:
                return EndpointEvidence(fold.name, endpoint, bounds)
    return None


def _compute_log_p_value(column: _ScaledColumn, features: NumericFeatures) -> float:
    """Return the log probability that an unscaled column has the same rare endpoints."""
    if not (rare_endpoints := column.find_rare_endpoints(features.dataset)):
        return 0
    distinct = features.find_distinct_values(column.name)
    if len(distinct) < 2 or min((distinct < -0.9).mean(), (distinct > 0.9).mean()) > MIN_SINUSOID_TAIL_FRACTION:
        return 0
    half_step = features.precisions[column.name].half_step
    return sum(log(_compute_endpoint_probability(endpoint, distinct, half_step)) for endpoint in rare_endpoints)


def _compute_endpoint_probability(endpoint: float, distinct: Floats, half_step: float) -> float:
    """Rounding alone puts a row on `endpoint` if the outermost values are only a few rounding steps apart."""
    nearest_distances = np.sort(np.abs(distinct - endpoint))[1:6]
    rounding_probability = 2 * half_step * len(nearest_distances) / nearest_distances[-1]
    simple_fraction_count = (np.abs(distinct[:, None] - SIMPLE_FRACTIONS) <= FLOAT32_TOLERANCE).any(axis=0).sum()
    is_ratio = len(distinct) < MIN_CONTINUOUS_VALUES or (simple_fraction_count >= 3 and not half_step)
    min_probability = RATIO_ENDPOINT_PROBABILITY if is_ratio else CONTINUOUS_ENDPOINT_PROBABILITY
    return min(max(float(rounding_probability), min_probability), 1)
