"""Divides vectors into cells that are searched separately: one cell if that is affordable, or else an inverted file.

In the inverted file, each vector is stored in the cells of its nearest k-means centroids, and is a query only in the
nearest. The cell count grows with the square root of the vector count, so the time grows with its power 1.5.
"""

import math
from collections.abc import Callable, Sequence
from copy import replace
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.execution.workers import Handle, Workers, identity, map_reduce
from leakcheck.stats.arrays import Ints, Matrix, find_first_occurrences, sort_by_bucket, sum_elementwise
from leakcheck.stats.neighbors import NeighborIndex, VectorScaler, find_nearest
from leakcheck.tables.hash_join import KeyedRows
lazy from leakcheck.analysis.overlap.vectors.entries import MIN_VECTOR_COUNT, Cell

# A task of the exact search holds all vectors, which take 256 MB at this many components.
MAX_EXACT_VALUES = 2**26
# The components in one task of the inverted file.
VALUES_PER_BUCKET = 2**24
# Each vector is stored in this many cells, so that a close pair is seldom separated by a cell's boundary.
CELLS_PER_VECTOR = 4
SAMPLE_SIZE_PER_CELL = 24
# The centroid of fewer vectors is mostly noise, and its cell would be too small to search.
MIN_SAMPLE_SIZE_PER_CELL = 8
KMEANS_ITERATIONS = 3
# The recall is estimated from this many simulated pairs, to within about 0.02.
PROBE_COUNT = 500


class SearchCoverage(Struct, frozen=True):
    """How completely a set of vectors was searched."""

    query_count: int
    # The query entries in cells with too few distinct vectors to search.
    unsearched_count: int
    # The estimated fraction of the least similar matches that share a cell. It is 1 for an exact search.
    recall: float


class _Quantizer(Struct, frozen=True):
    scaler: VectorScaler
    centroids: Matrix

    def assign_cells(self, scaled_vectors: Matrix) -> Ints:
        """Return the cell ids of each vector, nearest first."""
        cell_ids, squares = find_nearest(scaled_vectors, self.centroids, min(CELLS_PER_VECTOR, len(self.centroids)))
        return np.take_along_axis(cell_ids, np.lexsort((cell_ids, squares)), 1)


def search_cells[T](
    workers: Workers,
    handles: Sequence[Handle],
    search: Callable[[Cell], T],
    max_exact_products: float,
    max_distance_ratio: float,
) -> tuple[list[T], SearchCoverage]:
    """Return `search` of each cell of the entries in `handles`, in an order that is independent of the partitioning.

    The search is exact if it takes at most `max_exact_products` multiplications. Otherwise the recall is estimated for
    pairs whose distance is `max_distance_ratio` times that to the next neighbor.
    """
    entry_count, query_count, value_count = map_reduce(workers, _count_entries, sum_elementwise, handles).tolist()
    quantizer, bucket_count, recall = None, 1, 1.0
    if query_count and (query_count * value_count > max_exact_products or value_count > MAX_EXACT_VALUES):
        cell_count = math.isqrt(entry_count) + 1
        take_sample = partial(_take_sample, cell_count * SAMPLE_SIZE_PER_CELL + PROBE_COUNT)
        sample = map_reduce(workers, take_sample, partial(_merge_samples, take_sample), handles).payload["vectors"]
        # A smaller sample holds every distinct vector, and those few are searched exactly.
        if len(sample) == cell_count * SAMPLE_SIZE_PER_CELL + PROBE_COUNT:
            quantizer = _fit_quantizer(sample[PROBE_COUNT:], cell_count)
            bucket_count = min(-(-CELLS_PER_VECTOR * value_count // VALUES_PER_BUCKET), cell_count)
            recall = _estimate_recall(quantizer, sample, max_distance_ratio)
    buckets = workers.shuffle_to_buckets(
        partial(_partition_by_cell, quantizer, bucket_count), partial(_search_bucket, search), handles, bucket_count
    )
    cells = [cell for bucket in workers.gather_results(identity, buckets) for cell in bucket]
    coverage = SearchCoverage(query_count, sum(unsearched_count for _, unsearched_count in cells), recall)
    return [result for result, _ in cells if result is not None], coverage


def _count_entries(entries: KeyedRows) -> Ints:
    return np.array([len(entries.keys), entries.payload["is_query"].sum(), entries.payload["vectors"].size])


def _take_sample(count: int, entries: KeyedRows) -> KeyedRows:
    """Return a bottom-k sample of the distinct vectors, by their hashes."""
    return entries.take(find_first_occurrences(entries.keys)[:count])


def _merge_samples(take_sample: Callable[[KeyedRows], KeyedRows], samples: list[KeyedRows]) -> KeyedRows:
    return take_sample(KeyedRows.concatenate(samples))


def _fit_quantizer(sample: Matrix, cell_count: int) -> _Quantizer:
    """Run Lloyd's algorithm from the first vectors of `sample`, which is in random order."""
    scaler = VectorScaler.from_vectors(sample)
    vectors = scaler.scale_vectors(sample)
    centroids = vectors[:cell_count]
    for _ in range(KMEANS_ITERATIONS):
        order, slices = sort_by_bucket(find_nearest(vectors, centroids, 1)[0][:, 0], len(centroids))
        members = [order[cell] for cell in slices if cell.stop - cell.start >= MIN_SAMPLE_SIZE_PER_CELL]
        centroids = np.array([vectors[indices].mean(axis=0) for indices in members])
    return _Quantizer(scaler, centroids)


def _estimate_recall(quantizer: _Quantizer, sample: Matrix, distance_ratio: float) -> float:
    """Displace vectors that `quantizer` was not fitted to, and return the fraction that stay in one of their cells."""
    vectors = quantizer.scaler.scale_vectors(sample)
    neighbors = NeighborIndex(sample).find_neighbors(np.arange(PROBE_COUNT), 2)[0]
    # Two neighbors differ in a direction in which the data varies locally, and by about the distance to each.
    offsets = np.float32(distance_ratio) * (vectors[neighbors[:, 0]] - vectors[neighbors[:, 1]])
    query_cells = quantizer.assign_cells(vectors[:PROBE_COUNT] + offsets)[:, :1]
    return float((quantizer.assign_cells(vectors[:PROBE_COUNT]) == query_cells).any(axis=1).mean())


def _partition_by_cell(quantizer: _Quantizer | None, bucket_count: int, entries: KeyedRows) -> list[KeyedRows]:
    if quantizer is None:
        return [replace(entries, payload={**entries.payload, "cell_ids": np.zeros(len(entries.keys), np.int64)})]
    cell_ids = quantizer.assign_cells(quantizer.scaler.scale_vectors(entries.payload["vectors"]))
    order, slices = sort_by_bucket(cell_ids.ravel() % bucket_count, bucket_count)
    indices, ranks = np.divmod(order, cell_ids.shape[1])
    copies = entries.take(indices)
    payload = {"is_query": copies.payload["is_query"] & (ranks == 0), "cell_ids": cell_ids[indices, ranks]}
    return list(map(replace(copies, payload={**copies.payload, **payload}).take, slices))


def _search_bucket[T](search: Callable[[Cell], T], partials: list[KeyedRows]) -> list[tuple[T | None, int]]:
    """Return, for each cell with a query, the result of `search` or else the number of its queries."""
    entries = KeyedRows.concatenate(partials)
    cell_ids, is_query = entries.payload["cell_ids"], entries.payload["is_query"]
    results: list[tuple[T | None, int]] = []
    for cell_id in np.unique(cell_ids[is_query]):
        cell = Cell(entries, np.flatnonzero(cell_ids == cell_id))
        is_searchable = cell.vector_count >= MIN_VECTOR_COUNT
        results.append((search(cell), 0) if is_searchable else (None, int(cell.entries.payload["is_query"].sum())))
    return results
