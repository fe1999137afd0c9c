"""Detects target encoding that was fitted with held-out rows."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.analysis.preprocessing.fit_scopes import NumericFeatures
from leakcheck.analysis.preprocessing.indicators import ClassIndex, compute_indicator, select_classes
from leakcheck.stats.arrays import (
    Bools,
    Floats,
    Ints,
    Matrix,
    find_run_starts,
    search_sorted,
    select_finite,
    sum_elementwise,
)
from leakcheck.stats.hashing import hash_numbers
from leakcheck.tables.rows import Rows
from leakcheck.tables.target import Target
lazy from leakcheck.analysis.preprocessing.artifacts import EncodingEvidence, FitArtifact
lazy from leakcheck.analysis.preprocessing.encoder_matching import LevelSums, match_encoder
lazy from leakcheck.stats.uniformity import are_evenly_spaced

# This many of a column's distinct values are checked against the targets of all rows that have them.
MAX_CHECKED_VALUES = 40
# A column must correlate with the target by this many standard errors, or be within the target's range.
MIN_CORRELATION_Z_SCORE = 4
# An encoding repeats its values, so a column with a larger fraction of distinct values needs excess ties.
MAX_DISTINCT_FRACTION = 0.9
# Maximum distinct values of a rescaled encoding. Without it, every predictive feature would cost a full pass.
MAX_RESCALED_VALUES = 300
# In a rounded measurement, two rows are equal about as often as they differ by one rounding step.
MIN_TIE_RATIO = 3


class _Candidate(Struct, frozen=True):
    values: Floats
    classes: list[ClassIndex]


def detect_target_encoding(features: NumericFeatures, target: Target) -> Iterator[FitArtifact]:
    """Yield the strongest artifact of each column. Values come from the sample, and are verified on all rows."""
    sample_rows = features.sample.rows
    is_held_out = features.mask_held_out_rows()
    target_values, candidates = target.read_values(sample_rows), {}
    compute_indicators = lru_cache(maxsize=1)(partial(_compute_indicators, target_values))
    for name in features.bounds:
        if target.task == "numeric" or not features.is_integer(name):
            classes = select_classes(target, target_values, sample_rows.get_numbers(name))
            indicators = compute_indicators(tuple(classes))
            if len(values := _select_values_to_check(sample_rows.get_numbers(name), indicators, is_held_out)):
                candidates[name] = _Candidate(values, classes)
    if not candidates:
        return
    sum_partition = partial(_sum_targets_by_value, candidates, target, len(features.dataset.layout.segments))
    sums = features.dataset.fold(sum_partition, sum_elementwise, [*candidates, target.name])
    for name, candidate in candidates.items():
        if artifacts := list(_iter_artifacts(name, candidate.values, sums[name], features, target)):
            yield min(artifacts, key=lambda artifact: artifact.log_p_value)


def _compute_indicators(target_values: Floats, classes: Sequence[ClassIndex]) -> Floats:
    return np.array([compute_indicator(target_values, class_index) for class_index in classes])


def _select_values_to_check(values: Floats, indicators: Floats, is_held_out: Bools) -> Floats:
    """Return some repeated values that occur in held-out rows, or none if the column cannot be an encoding."""
    if not (is_usable := np.isfinite(values + indicators[0])).all():
        values, indicators, is_held_out = values[is_usable], indicators[:, is_usable], is_held_out[is_usable]
    if len(values) < 2:
        return values[:0]
    centered, centered_indicators = values - values.mean(), indicators - indicators.mean(axis=1, keepdims=True)
    norm, indicator_norms = np.sqrt(centered @ centered), np.sqrt(np.vecdot(centered_indicators, centered_indicators))
    correlations = centered_indicators @ centered / np.maximum(norm * indicator_norms, 1e-300)
    margin = MIN_CORRELATION_Z_SCORE / len(values) ** 0.5
    # The target regresses on its means with a slope of at least 1, and they are within its range.
    is_unscaled = any(
        indicator.min() <= values.min() and values.max() <= indicator.max()
        for indicator in indicators[(correlations + margin) * indicator_norms >= norm]
    )
    if not is_unscaled and (np.abs(correlations) < margin).all():
        return values[:0]
    ordered = np.sort(values)
    starts = find_run_starts(_to_level_keys(ordered))
    distinct, counts = ordered[starts], np.diff(starts, append=len(ordered))
    max_distinct = min(MAX_DISTINCT_FRACTION * len(values), np.inf if is_unscaled else MAX_RESCALED_VALUES)
    if len(distinct) > max_distinct and not _has_excess_ties(distinct, counts):
        return values[:0]
    repeated = distinct[counts > 1]
    held_out_keys = _to_level_keys(np.append(np.sort(values[is_held_out]), np.nan))
    repeated = repeated[search_sorted(_to_level_keys(repeated), held_out_keys)[1]]
    selected: Floats = np.sort(repeated[np.argsort(hash_numbers(repeated))[:MAX_CHECKED_VALUES]])
    return selected


def _to_level_keys(values: Floats) -> Matrix:
    """Return `values` in float32, since files in different formats keep different digits of one level."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _has_excess_ties(distinct: Floats, counts: Ints) -> bool:
    """Return whether the sorted `distinct` values repeat more than rounding explains, as categories do."""
    steps = np.diff(distinct)
    adjacent_pairs = (counts[:-1] * counts[1:])[steps < 1.5 * steps.min(initial=np.inf)].sum()
    return bool(counts @ (counts - 1) > MIN_TIE_RATIO * adjacent_pairs)


def _sum_targets_by_value(
    candidates: Mapping[str, _Candidate], target: Target, segment_count: int, rows: Rows
) -> dict[str, Floats]:
    """Return, per column, sums of shape (classes, powers 0-2, segments, values + 1). The last entry covers all rows."""
    target_values = compute_indicator(target.read_values(rows), None)
    has_target = ~np.isnan(target_values)

    all_classes = {class_index for candidate in candidates.values() for class_index in candidate.classes}
    indicators = {class_index: compute_indicator(target_values, class_index) for class_index in all_classes}

    def sum_powers(class_index: ClassIndex, indices: Ints, bin_ids: Ints, value_count: int) -> Floats:
        indicator = indicators[class_index][indices]
        sums = [np.bincount(bin_ids, power, segment_count * value_count) for power in (None, indicator, indicator**2)]
        return np.array(sums, float).reshape(3, segment_count, value_count)

    labeled, segment_ids = np.flatnonzero(has_target), rows.segment_ids.astype(np.int64)
    totals = {class_index: sum_powers(class_index, labeled, segment_ids[labeled], 1) for class_index in all_classes}
    sums = {}
    for name, candidate in candidates.items():
        values, classes = candidate.values, candidate.classes
        keys, checked_keys = _to_level_keys(rows.get_numbers(name)), pa.array(_to_level_keys(values))
        value_indices = pc.index_in(keys, checked_keys).to_numpy(zero_copy_only=False)
        indices = np.flatnonzero(has_target & (value_indices >= 0))
        bin_ids = segment_ids[indices] * len(values) + value_indices[indices].astype(np.int64)
        class_sums = [np.dstack([sum_powers(index, indices, bin_ids, len(values)), totals[index]]) for index in classes]
        sums[name] = np.array(class_sums)
    return sums


def _iter_artifacts(
    name: str, values: Floats, sums: Floats, features: NumericFeatures, target: Target
) -> Iterator[FitArtifact]:
    ordered = np.sort(features.sample.rows.get_numbers(name))
    keys, checked_keys = _to_level_keys(ordered), _to_level_keys(values)
    spreads = ordered[np.searchsorted(keys, checked_keys, "right") - 1] - ordered[np.searchsorted(keys, checked_keys)]
    errors = features.compute_mean_error(name, values) + spreads
    for scope in features.scopes:
        train_ids = [segment_id for segment_id in scope.segment_ids if segment_id in scope.train_segments]
        for power_sums in sums:
            scope_sums = power_sums[:, list(scope.segment_ids)].sum(axis=1)
            train_sums = power_sums[:, train_ids].sum(axis=1)
            if not scope_sums[0, -1]:
                continue
            overall = LevelSums(*scope_sums[:, -1:])
            level_sums = LevelSums(*scope_sums[:, :-1]), LevelSums(*train_sums[:, :-1])
            if match := match_encoder(values, errors, *level_sums, overall.means[0], overall.variances[0]):
                # The mean of a target that rises along a year or a counter is linear in it without any encoder.
                if match.method == "rescaled mean" and are_evenly_spaced(select_finite(ordered), 0):
                    continue
                evidence = EncodingEvidence(match.method, target.name, match.matched_count, len(values))
                yield FitArtifact(name, scope, "target-encoded", evidence, match.log_p_value)
