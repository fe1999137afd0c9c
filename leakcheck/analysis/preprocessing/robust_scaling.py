"""Detects scaling by a median and an interquartile range that were computed with held-out rows."""

from collections.abc import Iterator, Sequence
from itertools import compress
from math import log

import numpy as np

from leakcheck.analysis.preprocessing.column_moments import count_below_at_above
from leakcheck.analysis.preprocessing.fit_scopes import STATISTIC_ERROR_FACTOR, FitScope, NumericFeatures
from leakcheck.analysis.preprocessing.quantiles import SegmentSet, compute_exact_quantiles
from leakcheck.stats.arrays import Bools, Floats, Ints, select_finite
from leakcheck.stats.information import compute_match_probability
lazy from leakcheck.analysis.preprocessing.artifacts import FitArtifact, ScalingEvidence, compute_hit_probability

QUARTILES = np.array([0.25, 0.5, 0.75])
# This many rows of the scope that a scaler was fitted on have a median near 0 and an interquartile range near 1.
# That avoids a full pass over most columns: a standardized normal one has a range of 1.35.
SCREENING_ROWS = 1000
SCREENING_TOLERANCE = 0.2


def find_robust_scaling_candidates(features: NumericFeatures) -> list[str]:
    """Return the non-integer columns that have a median near 0 and an interquartile range near 1 in some scope."""
    signed_names = [
        name for name, (low, high) in features.bounds.items() if low < 0 < high and not features.is_integer(name)
    ]
    candidates = {name for scope in features.scopes for name in _screen_scope(features, signed_names, scope)}
    return [name for name in signed_names if name in candidates]


def _screen_scope(features: NumericFeatures, names: Sequence[str], scope: FitScope) -> Iterator[str]:
    dataset, indices = features.dataset, np.empty(0, np.int64)
    # Each split is sampled at its own rate, so each gives rows in proportion to its size in the table.
    for segment_ids in map(dataset.layout.parts_of, scope.splits):
        sampled = np.flatnonzero(features.sample.rows.is_in_segments(segment_ids))
        count = SCREENING_ROWS * dataset.size(segment_ids) // max(dataset.size(scope.segment_ids), 1)
        indices = np.union1d(indices, sampled[np.arange(count if len(sampled) else 0) * len(sampled) // max(count, 1)])
    for block_names, block in features.iter_blocks(names if len(indices) else [], indices):
        block[np.isinf(block)] = np.nan
        values = np.sort(block)
        ranks = np.maximum(np.count_nonzero(~np.isnan(values), axis=1, keepdims=True) - 1, 0) * QUARTILES
        low, high = (np.take_along_axis(values, bound(ranks).astype(int), axis=1) for bound in (np.floor, np.ceil))
        quartiles = low + ranks % 1 * (high - low)
        yield from compress(block_names, _is_scaled(quartiles.T, SCREENING_TOLERANCE, SCREENING_TOLERANCE))


def detect_robust_scaling(features: NumericFeatures, names: list[str]) -> list[FitArtifact]:
    """Return at most one artifact for each of the columns `names`, from exact quartiles over all rows."""
    sign_counts = dict(zip(names, count_below_at_above(features.dataset, [(name, 0) for name in names]), strict=True))
    centered_fits = []
    for name in names:
        for scope in features.scopes:
            below, at, above = sign_counts[name][list(scope.segment_ids)].sum(axis=0)
            if below and abs(below - above) <= at:
                centered_fits.append((name, scope))
    segment_sets = {
        segment_ids for _, scope in centered_fits for segment_ids in (scope.segment_ids, scope.train_segments)
    }
    quartiles = compute_exact_quantiles(
        features, list(dict.fromkeys(name for name, _ in centered_fits)), segment_sets, QUARTILES
    )
    artifacts_by_column: dict[str, FitArtifact] = {}
    for name, scope in centered_fits:
        if artifact := _test_quartiles(name, scope, quartiles, sign_counts[name].sum(axis=1), features):
            artifacts_by_column.setdefault(name, artifact)
    return list(artifacts_by_column.values())


def _test_quartiles(
    name: str,
    scope: FitScope,
    quartiles: dict[tuple[str, SegmentSet], Floats],
    row_counts: Ints,
    features: NumericFeatures,
) -> FitArtifact | None:
    """`row_counts` holds the number of non-missing values of column `name` in each segment."""
    scope_quartiles, train_quartiles = quartiles[name, scope.segment_ids], quartiles.get((name, scope.train_segments))
    row_count, held_out_count = (
        int(row_counts[list(ids)].sum()) for ids in (scope.segment_ids, scope.held_out_segments)
    )
    precision = features.precisions[name]
    float_error = STATISTIC_ERROR_FACTOR * precision.relative_tolerance
    error = float(precision.compute_error_bound(scope_quartiles).max()) + float_error
    if train_quartiles is None or not held_out_count or not _is_scaled(scope_quartiles, error, 2 * error):
        return None
    if scope.is_held_out_only and features.has_train_range(name, scope):
        return None
    if not scope.is_held_out_only and _is_scaled(train_quartiles, error, 2 * error):
        return None
    # With tied values, a quartile stays on one of them, as if the column had been rounded that coarsely.
    tolerance = max(error, compute_match_probability(select_finite(features.sample.rows.get_numbers(name))))
    drift = held_out_count**0.5 / row_count  # Roughly the standard deviation that held-out rows add to a quartile.
    p_value = compute_hit_probability(tolerance, drift) * compute_hit_probability(2 * tolerance, drift)
    evidence = ScalingEvidence(train_quartiles[1], train_quartiles[2] - train_quartiles[0])
    return FitArtifact(name, scope, "scaled by quartiles", evidence, log(p_value))


def _is_scaled(quartiles: Floats, median_tolerance: float, range_tolerance: float) -> Bools:
    """The first axis of `quartiles` has length 3."""
    low, median, high = quartiles
    return np.asarray((abs(median) <= median_tolerance) & (abs(high - low - 1) <= range_tolerance))
