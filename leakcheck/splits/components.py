"""Connected components of the rows that must share a split: those of one group, and duplicates of one record."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import Floats, Hashes, Ints
from leakcheck.stats.graphs import label_components
from leakcheck.stats.hashing import MISSING_HASH, mix_hash
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import GroupKeyFunction
from leakcheck.tables.hash_join import KeyedRows
from leakcheck.tables.rows import Rows


class DuplicateClusters(Struct, frozen=True):
    """A `GroupKeyFunction` whose groups are the connected components of row pairs. Other rows get `MISSING_HASH`."""

    positions: Ints
    cluster_ids: Ints

    @staticmethod
    def from_pairs(left: Ints, right: Ints) -> DuplicateClusters:
        """Cluster the pairs of positions in `left` and `right`."""
        positions, inverse = np.unique([left, right], return_inverse=True)
        return DuplicateClusters(positions, label_components(len(positions), *inverse.reshape(2, -1)))

    def __call__(self, rows: Rows) -> Hashes:
        indices, keys = rows.find_indices(self.positions), np.full(len(rows), MISSING_HASH)
        keys[indices] = self.cluster_ids[np.searchsorted(self.positions, rows.positions[indices])] + 1
        return keys


def compute_component_ids(dataset: Dataset, key_functions: Sequence[GroupKeyFunction]) -> Ints:
    """Return a component id for each position. Two rows are connected if any of `key_functions` gives them one key."""
    if not key_functions:
        return np.arange(dataset.table.row_count)
    edges = dataset.join(partial(_emit_keys, key_functions, None), link_equal_keys, keys_per_row=len(key_functions))
    return label_components(dataset.table.row_count, *np.concatenate(edges, axis=1))


def find_previously_seen_rows(
    dataset: Dataset, key_functions: Sequence[GroupKeyFunction], read_times: Callable[[Rows], Floats], starts: Floats
) -> Ints:
    """Return the sorted positions of the rows that share a key with a row of an earlier period.

    The times in `starts` divide the periods.
    """
    if not key_functions or not len(starts):
        return np.empty(0, np.int64)
    emit_keys = partial(_emit_keys, key_functions, read_times)
    positions = dataset.join(emit_keys, partial(_select_previously_seen, np.sort(starts)), None, len(key_functions))
    return np.unique(np.concatenate(positions))


def link_equal_keys(keyed_rows: KeyedRows) -> Ints:
    """Return the positions of the adjacent entries that have equal keys, with shape (2, pairs)."""
    indices = np.flatnonzero(keyed_rows.keys[1:] == keyed_rows.keys[:-1])
    return np.array([keyed_rows.positions[indices], keyed_rows.positions[indices + 1]])


def _emit_keys(
    key_functions: Sequence[GroupKeyFunction], read_times: Callable[[Rows], Floats] | None, rows: Rows
) -> KeyedRows:
    hashes = np.array([key_function(rows) for key_function in key_functions])
    function_indices, row_indices = np.nonzero(hashes != MISSING_HASH)
    keys = mix_hash(hashes[function_indices, row_indices]) + function_indices.astype(np.uint64)
    payload = {"time": read_times(rows)[row_indices]} if read_times else {}
    return KeyedRows(keys, rows.positions[row_indices], rows.segment_ids[row_indices], payload)


def _select_previously_seen(starts: Floats, keyed_rows: KeyedRows) -> Ints:
    times, block_starts = keyed_rows.payload["time"], keyed_rows.find_block_starts()
    first_times = np.repeat(np.fmin.reduceat(times, block_starts), keyed_rows.compute_block_sizes())
    periods, first_periods = np.searchsorted(starts, [times, first_times], side="right")
    return np.compress((first_periods < periods) & ~np.isnan(times), keyed_rows.positions)
