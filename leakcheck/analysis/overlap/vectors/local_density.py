"""Tests whether a vector's nearest neighbors are versions of it, against the density of the neighbors beyond them.

Locally, unrelated vectors approximate a Poisson process of some intrinsic dimension. The log ratios of successive
neighbor distances, times their ranks, are then independent exponential variables, whose mean is the inverse of that
dimension (Hill's estimator). Versions show as a gap: one log ratio that is too large for those that follow it.
"""

import math

import numpy as np

from leakcheck.analysis.overlap.significance import FALSE_DISCOVERY_RATE
from leakcheck.analysis.overlap.vectors.close_sets import MAX_DISTANCE_RATIO, CloseSets
from leakcheck.analysis.overlap.vectors.entries import Cell, VectorPairs
from leakcheck.stats.arrays import Bools, Floats, Hashes, Ints
from leakcheck.stats.neighbors import NeighborIndex, iter_batches

# The most versions of one record that can be found, and the neighbors that are searched to find them.
MAX_VERSIONS = 150
NEIGHBOR_COUNT = 220
# The background is this many consecutive neighbors, then evenly spaced later ones, then random vectors. The latter two
# supply distinct records when each has many versions.
CONSECUTIVE_COUNT, SPACED_COUNT, RANDOM_COUNT = 34, 20, 16
# The dimension is estimated from each of these numbers of records, since the larger may reach beyond a small cluster.
WINDOW_SIZES = (4, 8, 32)


def find_versions(cell: Cell) -> VectorPairs:
    """Return each query's versions, nearest first, with the significance of the gap that follows them."""
    index, targets = cell.index, cell.get_first_payload("targets")
    partials = [
        _find_batch_versions(index, targets, cell.queries[batch])
        for batch in iter_batches(len(cell.queries), NEIGHBOR_COUNT)
    ]
    return VectorPairs(*map(np.concatenate, zip(*partials, strict=True)))


def _find_batch_versions(index: NeighborIndex, targets: Hashes, queries: Ints) -> tuple[Ints, Ints, Floats, Bools]:
    neighbors, distances = index.find_neighbors(queries, NEIGHBOR_COUNT)
    all_ratios = (distances[:, :-1] / distances[:, 1:])[:, : min(MAX_VERSIONS, len(index) // 2)]
    # One candidate per gap, with the rank of the last neighbor before it.
    rows, ranks = np.nonzero(all_ratios < MAX_DISTANCE_RATIO)
    ratios, bits = all_ratios[rows, ranks], np.empty(len(rows))
    # Several vectors before a query's first gap are stronger evidence than one. They are not independent, so they
    # count as two. Before a later gap they may all be versions of one other record.
    is_first_gap = np.diff(rows, prepend=-1) > 0
    gaps = -np.log(ratios) * np.where(is_first_gap & (ranks > 0), 2, 1)
    background_size = CONSECUTIVE_COUNT + SPACED_COUNT + RANDOM_COUNT
    for batch in iter_batches(len(rows), background_size * max(index.vectors.shape[1], background_size)):
        background = _select_background(index, neighbors[rows[batch]], ranks[batch])
        gap_ends = distances[rows[batch], ranks[batch] + 1]
        record_distances = _measure_distinct_records(index, queries[rows[batch]], background, gap_ends)
        bits[batch] = _compute_gap_bits(gaps[batch], record_distances, index.vectors.shape[1])
    kept = np.flatnonzero(bits >= -math.log2(FALSE_DISCOVERY_RATE))
    close_sets = CloseSets.from_neighbors(index, neighbors[rows[kept]], distances[rows[kept]], ranks[kept])
    is_certain = np.zeros(len(rows), bool)
    is_certain[kept] = close_sets.is_certain(queries[rows[kept]], targets)
    kept = kept[~close_sets.is_cluster()]
    # A version that precedes several gaps takes a certain one, and then the most significant.
    kept = kept[np.lexsort((-bits[kept], ~is_certain[kept]))]
    candidates, version_ranks = np.nonzero(np.arange(all_ratios.shape[1]) <= ranks[kept, None])
    order = np.argsort(version_ranks, kind="stable")
    candidates, version_ranks = kept[candidates[order]], version_ranks[order]
    rows = rows[candidates]
    return queries[rows], neighbors[rows, version_ranks], bits[candidates], is_certain[candidates]


def _select_background(index: NeighborIndex, neighbors: Ints, ranks: Ints) -> Ints:
    """Return vector ids to estimate the dimension from, for the gap after each of `ranks`. Ids may repeat."""
    last_rank = neighbors.shape[1] - 1
    consecutive = np.minimum(ranks[:, None] + 1 + np.arange(CONSECUTIVE_COUNT), last_rank)
    spaced = np.linspace(consecutive[:, -1], last_rank, SPACED_COUNT, axis=1).astype(np.int64)
    random_ids = index.sample_ids(RANDOM_COUNT)
    return np.hstack(
        [np.take_along_axis(neighbors, np.hstack([consecutive, spaced]), 1), np.tile(random_ids, (len(ranks), 1))]
    )


def _measure_distinct_records(index: NeighborIndex, queries: Ints, background: Ints, gap_ends: Floats) -> Floats:
    """Return the sorted distances to the `background` vectors, with NaN last for each version of an earlier one."""
    offsets = index.compute_offsets(queries[:, None], background)
    products = offsets @ offsets.mT
    squares = np.diagonal(products, axis1=1, axis2=2)
    radii = MAX_DISTANCE_RATIO * gap_ends[:, None]
    is_close = squares[:, :, None] + squares[:, None, :] - 2 * products < radii[:, :, None] ** 2
    is_close |= background[:, :, None] == background[:, None, :]
    distances = np.sqrt(squares, dtype=np.float64)
    # A random vector may be one of the query's own versions, which lie within `radii`.
    is_version = np.tril(is_close, -1).any(axis=2) | (distances <= radii)
    sorted_distances: Floats = np.sort(np.where(is_version, np.nan, distances))
    return sorted_distances


def _compute_gap_bits(gaps: Floats, record_distances: Floats, dimension: int) -> Floats:
    """Return minus log2 of the probability of each of `gaps`, by an F-test against the spacings that follow it."""
    # The versions count as one record, of rank 1.
    spacings = np.diff(np.log(record_distances)) * np.arange(2, record_distances.shape[1] + 1)
    # An intrinsic dimension is at least 1, and at most `dimension`.
    bits = gaps / math.log(2)
    for window_size in WINDOW_SIZES:
        counts = np.isfinite(spacings[:, :window_size]).sum(axis=1)
        sums: Floats = np.nansum(spacings[:, :window_size], axis=1)
        min_sums: Floats = counts.clip(1) / dimension
        totals = np.maximum(sums, min_sums)
        bits = np.maximum(bits, counts * np.log2(1 + gaps / totals) - math.log2(len(WINDOW_SIZES)))
    return bits
