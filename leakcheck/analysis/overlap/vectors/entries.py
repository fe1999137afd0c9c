"""Vectors with the rows that they belong to, and the conversion of matching vectors to pairs of rows."""

from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from leakcheck.analysis.overlap.value_matches import MatchKind, ValueMatches
from leakcheck.stats.arrays import (
    Bools,
    Floats,
    Ints,
    Matrix,
    concatenate_ranges,
    find_first_occurrences,
    find_run_starts,
)
from leakcheck.stats.hashing import hash_vectors
from leakcheck.stats.neighbors import NeighborIndex, iter_batches
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.hash_join import KeyedRows
from leakcheck.tables.rows import Rows

# With fewer distinct vectors, there are too few neighbors to estimate a density from.
MIN_VECTOR_COUNT = 20


class SearchScope(Struct, frozen=True):
    """The segments whose rows are searched, and those among them whose rows are queries."""

    segments: tuple[int, ...]
    query_segments: tuple[int, ...]
    # The query segments that no comparison trains on.
    evaluation_segments: tuple[int, ...]
    grouping: Grouping

    @staticmethod
    def from_dataset(dataset: Dataset, grouping: Grouping) -> SearchScope:
        """Query the held-out rows. Without a comparison, the rows are yet to be split, so query them all."""
        comparisons = dataset.layout.comparisons
        held_out = {segment_id for comparison in comparisons for segment_id in comparison.held_out_segments}
        train = {segment_id for comparison in comparisons for segment_id in comparison.train_segments}
        segments = tuple(sorted(held_out | train or range(len(dataset.layout.segments))))
        return SearchScope(segments, tuple(sorted(held_out or segments)), tuple(sorted(held_out - train)), grouping)

    def describe_rows(self, rows: Rows) -> KeyedRows:
        """Return one entry per row, with its `is_query` and `group_keys`, for `attach_vectors`."""
        payload = {
            "is_query": rows.is_in_segments(self.query_segments),
            "group_keys": self.grouping.compute_keys(rows).T,
        }
        return KeyedRows(np.zeros(len(rows), np.uint64), rows.positions, rows.segment_ids, payload)


def attach_vectors(entries: KeyedRows, vectors: Matrix, column_ids: Ints) -> KeyedRows:
    """Return `entries` keyed by the hashes of `vectors`, which has one row per entry."""
    payload = {**entries.payload, "vectors": vectors, "column_ids": column_ids}
    return KeyedRows(hash_vectors(vectors), entries.positions, entries.segment_ids, payload)


class VectorPairs(Struct, frozen=True):
    """Matches between the distinct vectors of a `Cell`, by their ids."""

    queries: Ints
    partners: Ints
    significance_bits: Floats
    is_certain: Bools


class Cell:
    """The entries at `indices`, which are searched together. Equal vectors count once, and are no match."""

    def __init__(self, entries: KeyedRows, indices: Ints) -> None:
        sort_keys = (entries.payload["column_ids"], entries.positions, entries.segment_ids, entries.keys)
        selected_keys = [keys[indices] for keys in sort_keys]
        order = np.lexsort(selected_keys)
        self.entries = entries.take(indices[order])
        # The first entry of each distinct vector, and each entry's vector id.
        self._starts = self.entries.find_block_starts()
        self._vector_ids = np.repeat(np.arange(len(self._starts)), self.entries.compute_block_sizes())
        self.queries = np.unique(self._vector_ids[self.entries.payload["is_query"]])

    @property
    def vector_count(self) -> int:
        return len(self._starts)

    @property
    def first_positions(self) -> Ints:
        """The position of the first row of each distinct vector."""
        return self.entries.positions[self._starts]

    def get_first_payload(self, key: str) -> NDArray[Any]:
        """Return the payload `key` of the first row of each distinct vector."""
        values: NDArray[Any] = self.entries.payload[key][self._starts]
        return values

    @cached_property
    def index(self) -> NeighborIndex:
        return NeighborIndex(self.get_first_payload("vectors"))

    def is_in_segments(self, segment_ids: tuple[int, ...]) -> Bools:
        """Return whether each distinct vector has an entry in one of `segment_ids`."""
        return np.logical_or.reduceat(np.isin(self.entries.segment_ids, segment_ids), self._starts)

    def build_matches(self, pairs: VectorPairs, kind: MatchKind) -> ValueMatches:
        """Return pairs of rows, with the query on the left. List each query's `pairs` best first.

        A query row keeps, in each segment, its best partner and its earliest one. The latter connects all versions of
        a record with a linear number of pairs. Rows that share a declared group are no pair.
        """
        entries = self.entries
        pair_indices, right = self._join_entries(pairs.partners, find_run_starts(entries.encode_block_and_segment()))
        repeats, left = self._join_entries(pairs.queries[pair_indices], np.flatnonzero(entries.payload["is_query"]))
        pair_indices, right = pair_indices[repeats], right[repeats]
        group_keys = entries.payload["group_keys"]
        is_related = (group_keys[left] == group_keys[right]).any(axis=1)
        is_pair = ~is_related & (entries.positions[left] != entries.positions[right])
        pair_indices, left, right = pair_indices[is_pair], left[is_pair], right[is_pair]
        keys = left << np.iinfo(entries.segment_ids.dtype).bits | entries.segment_ids[right]
        by_position = np.argsort(entries.positions[right], kind="stable")
        kept = np.union1d(find_first_occurrences(keys), by_position[find_first_occurrences(keys[by_position])])
        pair_indices, left, right = pair_indices[kept], left[kept], right[kept]
        return ValueMatches(
            entries.positions[left],
            entries.positions[right],
            entries.segment_ids[left],
            entries.segment_ids[right],
            entries.payload["column_ids"][left],
            entries.payload["column_ids"][right],
            np.full(len(left), kind.value),
            self._compute_cosines(left, right),
            pairs.significance_bits[pair_indices],
            pairs.is_certain[pair_indices],
        )

    def _join_entries(self, vector_ids: Ints, entry_indices: Ints) -> tuple[Ints, Ints]:
        """Join `vector_ids` with the sorted `entry_indices`. Return an index into the former, and the entry index."""
        entry_vector_ids = self._vector_ids[entry_indices]
        starts = np.searchsorted(entry_vector_ids, vector_ids)
        counts = np.searchsorted(entry_vector_ids, vector_ids, "right") - starts
        return np.repeat(np.arange(len(vector_ids)), counts), entry_indices[concatenate_ranges(starts, counts)]

    def _compute_cosines(self, left: Ints, right: Ints) -> Floats:
        vectors, cosines = self.entries.payload["vectors"], np.empty(len(left))
        for batch in iter_batches(len(left), vectors.shape[1]):
            first, second = vectors[left[batch]].astype(np.float64), vectors[right[batch]].astype(np.float64)
            cosines[batch] = np.vecdot(first, second) / np.sqrt(np.vecdot(first, first) * np.vecdot(second, second))
        return cosines.clip(0, 1)
