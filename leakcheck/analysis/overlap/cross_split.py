"""Held-out rows that share a key with a training row."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.overlap.group_keys import GroupKey
from leakcheck.stats.arrays import Hashes, Ints
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.hash_join import KeyedRows
from leakcheck.tables.layout import Comparison
from leakcheck.tables.rows import Rows, SegmentIds


class SplitOverlap(Struct, frozen=True):
    """Held-out rows sorted by position, each with a training row and the key that the two share."""

    positions: Ints
    partner_positions: Ints
    keys: Hashes

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def group_count(self) -> int:
        return len(np.unique(self.keys))


def orient_cross_split_pairs(comparison: Comparison, left_ids: SegmentIds, right_ids: SegmentIds) -> tuple[Ints, Ints]:
    """Return the indices of the segment pairs that are (train, held-out), and of those that are the reverse.

    A pair in two folds is both.
    """
    is_forward, is_backward = (
        comparison.is_cross_split(left_ids, right_ids),
        comparison.is_cross_split(right_ids, left_ids),
    )
    return np.flatnonzero(is_forward), np.flatnonzero(is_backward)


def find_cross_split_partners(keyed_rows: KeyedRows, comparison: Comparison) -> tuple[Ints, Ints]:
    """Return the indices of the held-out entries whose key occurs in training, and of a training entry for each.

    Equal keys must be adjacent in `keyed_rows`.
    """
    # One entry represents each (block, segment), so the search does not grow with the block size.
    _, representatives, inverse = np.unique(
        keyed_rows.encode_block_and_segment(), return_index=True, return_inverse=True
    )
    segment_ids = keyed_rows.segment_ids[representatives]
    block_ids = np.searchsorted(keyed_rows.find_block_starts(), representatives, "right")
    partners = np.full(len(representatives), -1)
    pending = np.flatnonzero(np.isin(segment_ids, comparison.held_out_segments))
    cursors = np.searchsorted(block_ids, block_ids[pending])
    while len(pending):
        is_match = comparison.is_cross_split(segment_ids[cursors], segment_ids[pending])
        partners[pending[is_match]] = representatives[cursors[is_match]]
        should_advance = ~is_match & (np.append(block_ids, -1)[cursors + 1] == block_ids[pending])
        pending, cursors = pending[should_advance], cursors[should_advance] + 1
    held_out_indices = np.flatnonzero(partners[inverse] >= 0)
    return held_out_indices, partners[inverse[held_out_indices]]


def find_group_overlaps(dataset: Dataset, key: GroupKey) -> list[SplitOverlap]:
    """Return, for each comparison, the held-out rows whose group under `key` also occurs in training."""
    comparisons = dataset.require_comparisons()
    buckets = dataset.join(partial(_emit_group_keys, key), partial(_find_bucket_overlaps, comparisons), key.columns)
    return [_merge_overlaps(overlaps) for overlaps in zip(*buckets, strict=True)]


def _emit_group_keys(key: GroupKey, rows: Rows) -> KeyedRows:
    return KeyedRows(key(rows), rows.positions, rows.segment_ids)


def _find_bucket_overlaps(comparisons: Sequence[Comparison], keyed_rows: KeyedRows) -> list[SplitOverlap]:
    index_pairs = [find_cross_split_partners(keyed_rows, comparison) for comparison in comparisons]
    return [
        SplitOverlap(keyed_rows.positions[held_out], keyed_rows.positions[train], keyed_rows.keys[held_out])
        for held_out, train in index_pairs
    ]


def _merge_overlaps(overlaps: Sequence[SplitOverlap]) -> SplitOverlap:
    positions = np.concatenate([overlap.positions for overlap in overlaps])
    order = np.argsort(positions)
    return SplitOverlap(
        positions[order],
        np.concatenate([overlap.partner_positions for overlap in overlaps])[order],
        np.concatenate([overlap.keys for overlap in overlaps])[order],
    )
