"""Decides whether a vector and its neighbors before a gap are versions of one record, or a cluster of distinct ones."""

from typing import Self

import numpy as np
from msgspec import Struct

from leakcheck.analysis.overlap.duplicate_crossing import MIN_TARGET_KAPPA
from leakcheck.stats.arrays import Bools, Floats, Hashes, Ints
from leakcheck.stats.hashing import MISSING_HASH
from leakcheck.stats.information import compute_match_probability
from leakcheck.stats.neighbors import NeighborIndex

# A version is closer than this fraction of the distance to the next neighbor. In real embeddings, distinct records on
# one narrow topic often reach 0.6, so a pair near the limit is not certain.
MAX_DISTANCE_RATIO = 0.5
MAX_CERTAIN_RATIO = 0.45
# Below this ratio the vectors differ by rounding or numerical noise, whatever lies around them.
MAX_NOISE_RATIO = 0.01
# More close vectors than this are a cluster of distinct records, unless they lie among other vectors.
MAX_SMALL_SET_SIZE = 16
# A set is isolated if it is this many times as far from other vectors as those are from their own neighbors.
MIN_ISOLATION_RATIO = 1.1
# The neighbors beyond the gap whose own density is measured.
DENSITY_PROBE_COUNT = 5
# The random vectors that give the global scale and the spread of the data's clusters.
SAMPLE_SIZE = 100
# The fraction of the rows that must lie in large clusters, or in those of three or more, for their spread to be known.
LARGE_SPREAD_QUANTILE, SMALL_SPREAD_QUANTILE = 1 / 3, 0.05
# A set lies inside a cluster if its next neighbor is within this fraction of the global scale.
MAX_CLUSTER_SCALE_RATIO = 0.5
# Three or more vectors are certain only within this fraction of the global scale, a cosine of about 0.98, and only if
# most such sets, and at least this many, lie inside clusters. A few may be narrow topics.
MAX_GLOBAL_SCALE_RATIO = 0.15
MIN_SET_COUNT = 5


class CloseSets(Struct, frozen=True):
    """Parallel arrays, with one entry per query and gap."""

    # The vectors before the gap, without the query, and the lowest id among them.
    neighbor_counts: Ints
    lowest_ids: Ints
    # The distances from the query to the last vector before the gap, and to the first after it.
    widths: Floats
    gap_ends: Floats
    # From each vector beyond the gap to its nearest neighbors, in the shape (sets, probes, neighbors).
    probe_distances: Floats
    # From each random vector to its nearest neighbors.
    sample_distances: Floats
    # The median distance between two random vectors.
    global_scale: float

    @classmethod
    def from_neighbors(cls, index: NeighborIndex, neighbors: Ints, distances: Floats, ranks: Ints) -> Self:
        """Describe the `neighbors` up to each of `ranks`, and the vectors around them."""
        rows, sample_ids = np.arange(len(ranks)), index.sample_ids(SAMPLE_SIZE)
        probe_ranks = np.minimum(ranks[:, None] + 1 + np.arange(DENSITY_PROBE_COUNT), neighbors.shape[1] - 1)
        probes, inverse = np.unique(np.take_along_axis(neighbors, probe_ranks, 1), return_inverse=True)
        random_offsets = index.compute_offsets(sample_ids[1:], sample_ids[:-1])
        return cls(
            ranks + 1,
            np.minimum.accumulate(neighbors, axis=1)[rows, ranks],
            distances[rows, ranks],
            distances[rows, ranks + 1],
            index.find_neighbors(probes, MAX_SMALL_SET_SIZE + 1)[1][inverse],
            index.find_neighbors(sample_ids, MAX_SMALL_SET_SIZE + 1)[1],
            float(np.median(np.linalg.norm(random_offsets, axis=1))),
        )

    def is_cluster(self) -> Bools:
        """Return whether each set resembles a cluster of distinct records, which is no match."""
        is_large = self.neighbor_counts > MAX_SMALL_SET_SIZE
        # A set as wide as the data's large clusters is one too, unless it is small and no probe has a close neighbor.
        probe_gaps = np.where(is_large, 0, self.probe_distances[:, :, 0].min(axis=1))
        spreads = np.maximum(probe_gaps, np.quantile(self.sample_distances[:, -1], LARGE_SPREAD_QUANTILE))
        is_wide = self.widths >= MAX_DISTANCE_RATIO * np.minimum(self._compute_spacings(), spreads)
        return (is_wide | (is_large & self._is_isolated())) & ~self._is_noise()

    def is_certain(self, queries: Ints, targets: Hashes) -> Bools:
        """Return whether each set, with its entry of `queries`, cannot be a rare class or a narrow topic.

        `targets` has the hash of each vector's target.
        """
        is_candidate = (self.widths < MAX_CERTAIN_RATIO * self.gap_ends) & ~self._is_isolated() & ~self.is_cluster()
        is_inside_cluster = self.gap_ends < MAX_CLUSTER_SCALE_RATIO * self.global_scale
        # A pair may be a cluster of two, unless it is much closer than any three vectors in the data or in its cluster.
        local_spreads = np.where(is_inside_cluster, self.probe_distances[:, :, 1].min(axis=1), 0)
        spreads = np.maximum(local_spreads, np.quantile(self.sample_distances[:, 1], SMALL_SPREAD_QUANTILE))
        is_close_pair = (self.neighbor_counts == 1) & (self.widths < MAX_DISTANCE_RATIO * spreads)
        is_tight_set = is_candidate & (self.widths < MAX_GLOBAL_SCALE_RATIO * self.global_scale)
        set_ids = np.minimum(queries, self.lowest_ids)
        inside_count, outside_count = (
            len(np.unique(set_ids[is_tight_set & mask])) for mask in (is_inside_cluster, ~is_inside_cluster)
        )
        is_tight_set &= inside_count >= max(MIN_SET_COUNT, outside_count)
        is_tight_set &= not _are_targets_unrelated(targets, queries[is_tight_set], self.lowest_ids[is_tight_set])
        is_certain: Bools = self._is_noise() | (is_candidate & is_close_pair) | is_tight_set
        return is_certain

    def _compute_spacings(self) -> Floats:
        """Return the distance between distinct records around each set, measured beyond a small set of versions."""
        return np.asarray(np.median(self.probe_distances[:, :, -1], axis=1))

    def _is_isolated(self) -> Bools:
        return self.gap_ends > MIN_ISOLATION_RATIO * self._compute_spacings()

    def _is_noise(self) -> Bools:
        return self.widths < MAX_NOISE_RATIO * self.gap_ends


def _are_targets_unrelated(targets: Hashes, left: Ints, right: Ints) -> bool:
    """Return whether the pairs differ in `targets` too often to be versions. Missing targets are left out."""
    is_labeled = (targets[left] != MISSING_HASH) & (targets[right] != MISSING_HASH)
    chance_rate = 1 - compute_match_probability(targets[targets != MISSING_HASH])
    differing_count = np.count_nonzero(is_labeled & (targets[left] != targets[right]))
    return bool(differing_count > (1 - MIN_TARGET_KAPPA) * chance_rate * is_labeled.sum())
