"""Detects held-out rows that SMOTE generated, or interpolated other rows from."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec import Struct
lazy from scipy.special import bdtrc

from leakcheck.analysis.preprocessing.collinearity import MAX_COLLINEAR_P_VALUE, find_collinear_pair
from leakcheck.analysis.preprocessing.feature_space import (
    MAX_TESTED_COLUMNS,
    FeatureSpace,
    fetch_neighbor_rows,
    find_neighbor_indices,
)
from leakcheck.analysis.preprocessing.fit_scopes import NumericFeatures
from leakcheck.stats.arrays import Floats, Ints, argsort_descending, select_finite
from leakcheck.stats.hashing import SeedOffset, shuffle_indices
from leakcheck.tables.layout import Comparison
from leakcheck.tables.rows import Rows
from leakcheck.tables.target import Target

# This many held-out rows (probes) of each class are tested first, and the second number if one is collinear. If
# significantly many are, more are tested for the finding.
INITIAL_PROBES = 16
EXTENDED_PROBES = 128
MAX_PROBES = 1_000
MAX_DISTANCE_COMPUTATIONS = 40_000_000
# A numeric target with more values is continuous, which oversamplers do not accept. Each class costs one pass.
MAX_DISTINCT_TARGET_VALUES = 30
# Classes are balanced if the largest has less than this many times the rows of the second largest.
MAX_BALANCED_RATIO = 1.5
# Oversampling leaves one class unchanged. If every class has more than this fraction of the collinearity rate,
# the cause is something else.
MAX_CONTROL_RATE_RATIO = 0.25


class CollinearRows(Struct, frozen=True):
    """The held-out rows of one class that are collinear with two other rows of that class."""

    target_value: float
    probe_count: int
    # Whether every held-out row of the class was tested.
    is_exhaustive: bool
    positions: Ints
    # One of the two other rows, and a training row if either is.
    partner_positions: Ints
    cross_split_count: int
    columns: tuple[str, ...]

    @property
    def collinear_fraction(self) -> float:
        return len(self.positions) / max(self.probe_count, 1)

    @property
    def p_value(self) -> float:
        """The binomial probability of at least this many collinear probes without oversampling."""
        return float(bdtrc(len(self.positions) - 1, self.probe_count, MAX_COLLINEAR_P_VALUE))


def count_sampled_classes(features: NumericFeatures, target: Target) -> tuple[Floats, Ints]:
    """Return the distinct target values in the sample, and the row count of each."""
    return np.unique(select_finite(target.read_values(features.sample.rows)), return_counts=True)


def detect_interpolated_rows(
    features: NumericFeatures, space: FeatureSpace, comparison: Comparison, alpha: float, seed: int
) -> Iterator[CollinearRows]:
    """Yield the collinear rows of each oversampled class. The sample must contain at least two classes."""
    sample_rows, target = features.sample.rows, space.target
    classes, counts = count_sampled_classes(features, target)
    held_out_rows = sample_rows.select_columns([*space.names, target.name]).take(
        sample_rows.is_in_segments(comparison.held_out_segments)
    )
    search = partial(_find_collinear_rows, features, space, comparison, held_out_rows, seed)
    largest, *smaller = classes[argsort_descending(counts)].tolist()
    # Bonferroni correction for the classes, and for the two sample sizes.
    class_alpha = alpha / (2 * len(classes))

    def probe_class(target_value: float) -> CollinearRows:
        result = search(target_value, INITIAL_PROBES)
        is_inconclusive = len(result.positions) and result.p_value > class_alpha and not result.is_exhaustive
        return search(target_value, EXTENDED_PROBES) if is_inconclusive else result

    results = list(map(probe_class, smaller))
    # With balanced classes, an oversampled class may be the largest by a few rows.
    if counts.max() < MAX_BALANCED_RATIO * np.sort(counts)[-2] or any(result.p_value <= alpha for result in results):
        results.append(probe_class(largest))
    control_fraction = min(
        (result.collinear_fraction for result in results if result.probe_count >= INITIAL_PROBES / 2), default=1
    )
    max_probes = min(MAX_DISTANCE_COMPUTATIONS // int(features.dataset.segment_sizes.sum()), MAX_PROBES)
    for result in results:
        if result.p_value <= class_alpha and control_fraction <= MAX_CONTROL_RATE_RATIO * result.collinear_fraction:
            yield search(result.target_value, max_probes) if max_probes > result.probe_count else result


def _find_collinear_rows(
    features: NumericFeatures,
    space: FeatureSpace,
    comparison: Comparison,
    held_out_rows: Rows,
    seed: int,
    target_value: float,
    max_probes: int,
) -> CollinearRows:
    class_rows = space.select_class_rows(held_out_rows, target_value)
    probes = class_rows.take(np.sort(shuffle_indices(class_rows.positions, seed + SeedOffset.PROBES)[:max_probes]))
    points = space.compute_points(probes)
    segment_ids = (*comparison.train_segments, *comparison.held_out_segments)
    neighbor_rows = fetch_neighbor_rows(
        features.dataset, features.sample.rows, space, target_value, segment_ids, points
    )
    neighbor_points, matches = space.compute_points(neighbor_rows), []
    errors = space.compute_errors(features, np.array([probes.get_numbers(name) for name in space.names]).T)
    tested, origin = slice(MAX_TESTED_COLUMNS), -space.centers / space.scales
    for probe, indices in enumerate(find_neighbor_indices(space, neighbor_points, points)):
        indices = np.unique(indices)
        if pair := find_collinear_pair(
            points[probe, tested], neighbor_points[indices, tested], errors[probe, tested], origin[tested]
        ):
            pair_indices = indices[list(pair)]
            is_cross_split = comparison.is_cross_split(
                neighbor_rows.segment_ids[pair_indices], probes.segment_ids[[probe, probe]]
            )
            partner_position = neighbor_rows.positions[pair_indices[is_cross_split.argmax()]]
            matches.append((probes.positions[probe], partner_position, is_cross_split.any()))
    positions, partner_positions, cross_split_flags = np.array(matches, np.int64).reshape(-1, 3).T
    is_exhaustive = len(probes) == len(class_rows) and len(held_out_rows) == features.dataset.size(
        comparison.held_out_segments
    )
    cross_split_count = int(cross_split_flags.sum())
    return CollinearRows(
        target_value, len(probes), is_exhaustive, positions, partner_positions, cross_split_count, space.names[tested]
    )
