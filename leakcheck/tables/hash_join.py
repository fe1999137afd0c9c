"""Rows keyed by hash, and the two phases of a partitioned hash join: partitioning and matching."""

from collections.abc import Mapping, Sequence
from copy import replace
from typing import Any

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from leakcheck.stats.arrays import Hashes, Ints, find_run_starts, sort_by_bucket
from leakcheck.stats.hashing import argsort_hashes
from leakcheck.tables.rows import SegmentIds

# A bitmap indexed by this many bits of a key fits in the CPU cache.
FILTER_BITS = 20
# In a full bucket, about one key in a thousand shares this many high bits with another by chance.
PREFIX_BITS = 32


class KeyedRows(Struct, frozen=True):
    """Entries of a key, a row's position and segment, and its `payload` values. A row may have several entries."""

    keys: Hashes
    positions: Ints
    segment_ids: SegmentIds
    payload: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @staticmethod
    def concatenate(partials: Sequence[KeyedRows]) -> KeyedRows:
        """Return the entries of all `partials`, in order."""
        return KeyedRows(
            np.concatenate([partial.keys for partial in partials]),
            np.concatenate([partial.positions for partial in partials]),
            np.concatenate([partial.segment_ids for partial in partials]),
            {name: np.concatenate([partial.payload[name] for partial in partials]) for name in partials[0].payload},
        )

    def take(self, indices: Ints | slice) -> KeyedRows:
        """Return the entries at `indices`."""
        payload = {name: values[indices] for name, values in self.payload.items()}
        return KeyedRows(self.keys[indices], self.positions[indices], self.segment_ids[indices], payload)

    def sort_by_key(self) -> KeyedRows:
        """Return the entries stably sorted by key."""
        return self.take(argsort_hashes(self.keys))

    def split_by_bucket(self, bucket_ids: NDArray[np.integer], bucket_count: int) -> list[KeyedRows]:
        """Return the entries of each bucket, in their original order. `bucket_ids` has one id per entry."""
        if bucket_count == 1:
            return [self]
        order, slices = sort_by_bucket(bucket_ids, bucket_count)
        return list(map(self.take(order).take, slices))

    def find_block_starts(self) -> Ints:
        """Return the start index of each block, which is a run of equal keys."""
        return find_run_starts(self.keys)

    def compute_block_sizes(self) -> Ints:
        """Return the entry count of each block."""
        return np.diff(self.find_block_starts(), append=len(self.keys))

    def encode_block_and_segment(self) -> Ints:
        """Return one integer per entry, which orders the entries by block and then by segment."""
        block_ids = np.repeat(np.arange(len(sizes := self.compute_block_sizes())), sizes)
        return block_ids << np.iinfo(self.segment_ids.dtype).bits | self.segment_ids


def partition_by_key(keyed_rows: KeyedRows, bucket_count: int) -> list[KeyedRows]:
    """Split `keyed_rows` into `bucket_count` buckets, so that equal keys share a bucket."""
    # Keys are uniform, so a multiply-shift of their low bits can replace the much slower modulo.
    low_bits = keyed_rows.keys & np.uint64(2**32 - 1)
    # On a large table the entries are spilled to disk, so positions use the narrowest integer type.
    narrow_positions = keyed_rows.positions.astype(np.min_scalar_type(keyed_rows.positions.max(initial=0)))
    return replace(keyed_rows, positions=narrow_positions).split_by_bucket(
        low_bits * np.uint64(bucket_count) >> np.uint64(32), bucket_count
    )


def select_duplicate_keys(partials: Sequence[KeyedRows]) -> KeyedRows:
    """Return the entries whose key occurs more than once, sorted by key and then by position."""
    # Most keys are unique. Sorting only their high bits, to filter those out, is much faster than sorting the entries.
    prefixes = [(partial.keys >> np.uint64(64 - PREFIX_BITS)).astype(np.uint32) for partial in partials]
    sorted_prefixes = np.concatenate(prefixes)
    sorted_prefixes.sort()
    bitmap, shift = np.zeros(2**FILTER_BITS, bool), np.uint32(PREFIX_BITS - FILTER_BITS)
    bitmap[sorted_prefixes[1:][sorted_prefixes[1:] == sorted_prefixes[:-1]] >> shift] = True
    keyed_rows = KeyedRows.concatenate(
        [
            partial.take(np.flatnonzero(bitmap.take(partial_prefixes >> shift)))
            for partial, partial_prefixes in zip(partials, prefixes, strict=True)
        ]
    )
    keyed_rows = replace(keyed_rows, positions=keyed_rows.positions.astype(np.int64))
    order = argsort_hashes(keyed_rows.keys)
    sizes = np.diff(find_run_starts(keyed_rows.keys[order]), append=len(order))
    order, sizes = order[np.repeat(sizes > 1, sizes)], sizes[sizes > 1]
    # The entries of a key are nearly in position order, so this is several times faster than `np.lexsort`.
    positions, block_ids = keyed_rows.positions[order], np.repeat(np.arange(len(sizes)), sizes)
    return keyed_rows.take(order[np.argsort(block_ids * (positions.max(initial=0) + 1) + positions, kind="stable")])
