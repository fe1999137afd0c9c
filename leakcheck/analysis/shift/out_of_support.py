"""Finds the current rows outside the reference support, and tests whether their count or distance is significant."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import chain
from math import factorial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.alignment import LevelAlignment
from leakcheck.analysis.shift.marginal_regions import MAX_DISTANCE, OutOfRange, Region
from leakcheck.analysis.shift.marginals import Marginal
from leakcheck.analysis.shift.sample_pairs import SamplePair
from leakcheck.analysis.shift.tails import compute_normal_tail_p_value, compute_power_tail_p_value
from leakcheck.stats.arrays import Floats, Ints
from leakcheck.stats.bins import BinnedColumn
from leakcheck.stats.two_sample import MIN_P_VALUE, compute_excess_p_value
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows

# A region must contain this many times its expected fraction of the rows.
MIN_EXCESS_RATIO = 1.5
# If a region contains this fraction of the current rows, they are typical inputs and not outliers.
MIN_TYPICAL_FRACTION = 0.2
# The sample represents the tail if the unsampled reference rows extend its range by at most this fraction.
MAX_UNSAMPLED_RANGE_FRACTION = 0.2
# The farthest row is tested, and so are the farthest two, four and eight together. Each test has this part of alpha.
OUTLIER_COUNT_WEIGHTS = {1: 0.7, 2: 0.1, 4: 0.1, 8: 0.1}
MAX_KEPT_DISTANCES = 64


class RegionCount(Struct, frozen=True):
    """The count of the current rows in `region`, and their largest distinct distances, in descending order."""

    region: Region
    row_count: int
    top_distances: tuple[float, ...]

    @property
    def max_distance(self) -> float:
        return max(self.top_distances, default=0.0)


class OutOfSupportRows(Struct, frozen=True):
    """Each out-of-support row once, with the region in which its distance is greatest.

    `region_indices` index `region_counts`, which counts a row in every region that contains it.
    """

    positions: Ints
    region_indices: Ints
    distances: Floats
    region_counts: tuple[RegionCount, ...]


def find_out_of_support_rows(
    regions: Sequence[Region], segments: tuple[int, ...], dataset: Dataset, alignment: LevelAlignment
) -> OutOfSupportRows:
    """Scan every row of `segments` for membership in `regions`.

    Multivariate regions must come last. They count only the rows that are in no univariate region.
    """
    columns = dict.fromkeys(name for region in regions for name in region.columns)
    positions, region_indices, distances, all_members = zip(
        *dataset.scan(partial(_scan_partition, regions, segments, alignment), columns), strict=True
    )
    counts, top_distances = [0] * len(regions), [list[float]() for _ in regions]
    for index, count, partition_distances in chain.from_iterable(all_members):
        counts[index] += count
        top_distances[index] += partition_distances
    merged_distances = (tuple(sorted(set(values), reverse=True)[:MAX_KEPT_DISTANCES]) for values in top_distances)
    region_counts = map(RegionCount, regions, counts, merged_distances, strict=True)
    return OutOfSupportRows(
        np.concatenate(positions), np.concatenate(region_indices), np.concatenate(distances), tuple(region_counts)
    )


def _scan_partition(
    regions: Sequence[Region], segments: tuple[int, ...], alignment: LevelAlignment, rows: Rows
) -> tuple[Ints, Ints, Floats, list[tuple[int, int, list[float]]]]:
    """Return each flagged row's position, region and distance, and each nonempty region's count and top distances."""
    is_current = rows.is_in_segments(segments)
    current_rows = alignment.align_rows((rows if is_current.any() else rows.select_columns(())).take(is_current))
    region_indices, row_distances = np.full(len(current_rows), -1), np.zeros(len(current_rows))
    univariate_count, occupied = sum(len(region.columns) == 1 for region in regions), []
    for index, region in enumerate(regions if len(current_rows) else ()):
        members, distances = region.find_members(current_rows)
        if index >= univariate_count:
            is_counted = (region_indices[members] < 0) | (region_indices[members] >= univariate_count)
            members, distances = members[is_counted], distances[is_counted]
        if len(members):
            occupied.append((index, len(members), np.unique(distances)[-MAX_KEPT_DISTANCES:].tolist()))
            is_farthest = distances > row_distances[members]
            region_indices[members[is_farthest]], row_distances[members[is_farthest]] = index, distances[is_farthest]
    flagged = np.flatnonzero(region_indices >= 0)
    return current_rows.positions[flagged], region_indices[flagged], row_distances[flagged], occupied


class RegionTest(Struct, frozen=True, dict=True):
    """Tests a region's row count and its maximum distance, each at `alpha`."""

    sample_pair: SamplePair
    marginals: Sequence[Marginal]
    current_row_count: int
    alpha: float
    min_fraction: float
    min_overshoot: float

    @cached_property
    def _binned_columns(self) -> dict[str, BinnedColumn]:
        return {marginal.name: marginal.binned for marginal in self.marginals if not marginal.is_flag}

    def find_significant_p_value(self, count: RegionCount) -> float | None:
        """Return the p-value if it is below `alpha`, or else None."""
        # A design effect can only raise the p-value, so it is estimated only when it could matter.
        if not self.is_significant_if_independent(count):
            return None
        p_value = self._compute_p_value(count, self.estimate_design_effect(count.region))
        return p_value if p_value < self.alpha else None

    def is_significant_if_independent(self, count: RegionCount) -> bool:
        """Return whether `count` would be significant without a design effect."""
        return self._compute_p_value(count, 1) < self.alpha

    def is_far(self, count: RegionCount) -> bool:
        """Return whether a row lies at least `min_overshoot` beyond the range of a column."""
        return isinstance(count.region, OutOfRange) and count.max_distance >= self.min_overshoot

    def _compute_p_value(self, count: RegionCount, design_effect: float) -> float:
        count_p_value = self._compute_count_p_value(count, design_effect)
        return max(min(count_p_value, self._compute_distance_p_value(count, design_effect)), MIN_P_VALUE)

    def _compute_count_p_value(self, count: RegionCount, design_effect: float) -> float:
        """Test the fraction of rows at the sample's sizes, since `design_effect` is estimated on the sample."""
        region, fraction = count.region, count.row_count / self.current_row_count
        if fraction < max(region.expected_fraction + self.min_fraction, region.expected_fraction * MIN_EXCESS_RATIO):
            return 1.0
        reference_size, current_size = self.sample_pair.design.sample_sizes
        variance_factor = design_effect * region.dispersion
        effective_reference = min(reference_size, region.calibration_row_count) / variance_factor
        effective_current = current_size / variance_factor
        expected, observed = region.expected_fraction * effective_reference, fraction * effective_current
        return compute_excess_p_value(expected, effective_reference, observed, effective_current)

    def _compute_distance_p_value(self, count: RegionCount, design_effect: float) -> float:
        region, sample_pair = count.region, self.sample_pair
        is_typical = count.row_count >= MIN_TYPICAL_FRACTION * self.current_row_count
        if not isinstance(region, OutOfRange) or count.max_distance < self.min_overshoot:
            return 1.0
        # A few held-out outliers are not reported, since the held-out score already includes the errors on them.
        if not (sample_pair.split_pair.is_deploy or is_typical):
            return 1.0
        # The sign makes the tail the upper one, and the division by 4 keeps differences from overflowing.
        reference = sample_pair.split_and_sort(region.direction * sample_pair.get_numbers(region.columns[0]))[0] / 4
        if not len(reference):
            return 1.0
        bound = region.direction * region.bound / 4
        distances = [distance for distance in count.top_distances if distance >= self.min_overshoot]
        values = [min(bound + distance * region.half_width / 2, max(MAX_DISTANCE, bound)) for distance in distances]
        is_tail_sampled = bound - reference[-1] <= MAX_UNSAMPLED_RANGE_FRACTION * (reference[-1] - reference[0])
        p_value, row_count = 1.0, self.current_row_count
        for outlier_count, weight in OUTLIER_COUNT_WEIGHTS.items():
            # Each independent outlier after the first takes `design_effect` rows.
            if (index := round((outlier_count - 1) * design_effect)) >= len(values):
                break
            tail_p_value = compute_power_tail_p_value(
                reference, bound, values[index], design_effect, row_count, outlier_count
            )
            if is_tail_sampled:
                assume_normal = is_typical and outlier_count == 1
                rate = compute_normal_tail_p_value(reference, values[index], design_effect, assume_normal)
                tail_p_value = min(tail_p_value, (row_count * rate) ** outlier_count / factorial(outlier_count))
            p_value = min(p_value, tail_p_value / weight)
        return p_value

    def estimate_design_effect(self, region: Region) -> float:
        """Return the design effect plus two standard errors, which is conservative with few groups or periods."""
        columns = [self._binned_columns[name] for name in region.columns if name in self._binned_columns]
        ranks = [binned.compute_row_ranks() for binned in columns]
        membership = region.contains_rows(self.sample_pair).astype(float)
        estimate = self.sample_pair.design.estimate_design_effect(membership, *ranks)
        factor = max([estimate.factor, *(binned.get_min_factor(self.sample_pair.design) for binned in columns)])
        return float(factor * (1 + 2 * np.sqrt(2 / estimate.degrees_of_freedom)))
