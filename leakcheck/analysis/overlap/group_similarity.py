"""Measure how similar the rows that share a key are in the other columns."""

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import Floats, Ints, Matrix, find_run_starts
from leakcheck.stats.hashing import argsort_numbers

# Keeps a large group from dominating the estimate.
MAX_PAIRS_PER_GROUP = 8
# Enough to estimate a similarity to within about 0.05.
MAX_PAIRS = 800
# Many columns are tested, so an excess of equal values needs a high z-score.
MIN_Z_SCORE = 4


class RowTriplets(Struct, frozen=True):
    """Row indices: each anchor has one row of its own group, and one of the next group in key order."""

    anchors: Ints
    same_group_rows: Ints
    next_group_rows: Ints
    # The number of groups among the anchors.
    group_count: int
    # The fraction of all rows that are in a group of two or more.
    grouped_row_fraction: float


def sample_triplets(keys: Floats | Ints) -> RowTriplets:
    """Sample triplets from the group `keys` of rows in random order. A row whose key is NaN is in no group."""
    present = np.flatnonzero(~np.isnan(keys))
    order = present[argsort_numbers(keys[present].astype(np.float64))]
    starts = find_run_starts(keys[order])
    sizes = np.diff(starts, append=len(order))
    group_ids = np.repeat(np.arange(len(starts)), sizes)
    ranks = np.arange(len(order)) - starts[group_ids]
    anchors = np.flatnonzero((ranks < sizes[group_ids] - 1) & (ranks < MAX_PAIRS_PER_GROUP))
    anchors = anchors[:: max(-(-len(anchors) // MAX_PAIRS), 1)]
    anchor_groups = group_ids[anchors]
    next_groups = np.where(anchor_groups + 1 < len(starts), anchor_groups + 1, anchor_groups - 1)
    neighbors = starts[next_groups] + ranks[anchors] % sizes[next_groups]
    grouped_fraction = float(sizes[sizes > 1].sum() / max(len(keys), 1))
    group_count = len(find_run_starts(anchor_groups))
    return RowTriplets(order[anchors], order[anchors + 1], order[neighbors], group_count, grouped_fraction)


class AttributeMatrix(Struct, frozen=True):
    """Columns encoded for distances: a number as its rank from 0 to 1, a category as its code, and missing as NaN."""

    # Shape (rows, columns).
    values: Matrix
    # For each column, the mean distance between two random rows.
    mean_distances: Floats

    @staticmethod
    def from_values(values: Matrix) -> AttributeMatrix:
        """Estimate the mean distances from `values`, whose rows must be in random order."""
        indices = np.arange(min(len(values), 4 * MAX_PAIRS))
        unscaled = AttributeMatrix(values, np.ones(values.shape[1]))
        mean_distances = _compute_column_means(unscaled.compute_distances(indices, np.roll(indices, 1)))
        return AttributeMatrix(values, mean_distances.clip(1e-9))

    def compute_distances(self, left: Ints, right: Ints) -> Matrix:
        """Return distances relative to `mean_distances`, with shape (pairs, columns). NaN where a value is missing."""
        distances: Matrix = self.values.take(left, axis=0) - self.values.take(right, axis=0)
        distances *= distances
        # Ranks differ by less than 1, and unequal codes by at least 1.
        np.minimum(distances, 1, out=distances)
        distances /= self.mean_distances.astype(np.float32)
        return distances


class GroupSimilarity(Struct, frozen=True):
    """For each column, how much closer an anchor is to its same-group row than to its next-group row.

    A column that is merely monotonic in the key is close to both, and scores 0.
    """

    # Shape (triplets, columns).
    distance_gains: Matrix
    # From 0 to 1, like an intraclass correlation.
    similarity: Floats
    # The same, relative to random rows only.
    unadjusted_similarity: Floats
    # The fraction of same-group pairs that are equal, and its excess over next-group pairs if that is significant.
    equal_fraction: Floats
    excess_equal_fraction: Floats

    @staticmethod
    def from_triplets(attributes: AttributeMatrix, triplets: RowTriplets) -> GroupSimilarity:
        """Compare the within-group and between-group distances of `triplets`."""
        within = attributes.compute_distances(triplets.anchors, triplets.same_group_rows)
        between = attributes.compute_distances(triplets.anchors, triplets.next_group_rows)
        gains = between - within
        unadjusted = (1 - _compute_column_means(within)).clip(0, 1)
        # Adjacent groups that are further apart than random rows would otherwise inflate the similarity.
        similarity = _compute_column_means(gains).clip(0, unadjusted)
        observed = 1 - _compute_column_means(np.sign(within), 1)
        expected = 1 - _compute_column_means(np.sign(between), 1)
        is_significant = observed - expected > MIN_Z_SCORE * np.sqrt((observed + expected) / len(within))
        excess = is_significant * (observed - expected) / (1 - expected).clip(1e-9)
        return GroupSimilarity(
            np.where(np.isnan(gains), np.float32(0), gains), similarity, unadjusted, observed, excess
        )


def _compute_column_means(values: Matrix, default: float = 0) -> Floats:
    """Return each column's mean without NaN, or `default` if all of its values are NaN."""
    # A product with a vector sums columns several times faster than `sum(axis=0)`.
    ones = np.ones(len(values), np.float32)
    means: Floats = (ones @ values).astype(np.float64) / len(values)
    if (is_incomplete := np.isnan(means)).any():
        is_present = ~np.isnan(incomplete := values[:, is_incomplete])
        counts, sums = ones @ is_present, ones @ np.where(is_present, incomplete, np.float32(0))
        means[is_incomplete] = np.where(counts > 0, sums / counts.clip(1), default)
    return means
