"""Finds the held-out windows that overlap training windows, with a hash join of every row's head and tail."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.temporal.series.sliding_windows import (
    MIN_LINK_COUNT,
    Component,
    WindowLayout,
    find_unique_pairs,
)
from leakcheck.stats.arrays import Hashes, Ints, find_first_occurrences
from leakcheck.stats.graphs import label_components
from leakcheck.stats.hashing import combine_hashes, hash_numbers, hash_uniform, mix_hash
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import GroupKeyFunction
from leakcheck.tables.hash_join import KeyedRows
from leakcheck.tables.layout import Comparison
from leakcheck.tables.rows import Rows

# Windows up to this many strides apart are joined. After a shuffle, nearly every row has a training row that near.
MAX_SHIFT = 6
# The mean length of a block. Few of its windows then overlap another block's, and each fold still has many blocks.
BLOCK_LENGTH_IN_WINDOWS = 10
MIN_BLOCK_COUNT = 30

type Links = Sequence[tuple[Component, Component]]


class WindowOverlap(Struct, frozen=True):
    """The held-out rows of one comparison that overlap a training row, sorted by position."""

    positions: Ints
    # The nearest such training row, and its distance in strides, which is negative along the chains.
    partners: Ints
    shifts: Ints
    # The held-out rows with a training window on each side. A chronological split has none.
    interleaved_count: int


def find_window_overlaps(dataset: Dataset, layout: WindowLayout, target: str | None) -> list[WindowOverlap]:
    """Return the overlap of each of the dataset's comparisons."""
    find_pairs = partial(_find_cross_split_pairs, dataset.layout.comparisons)
    buckets = _join_windows(dataset, layout, target, MAX_SHIFT, find_pairs)
    return [_build_overlap(np.hstack(pairs)) for pairs in zip(*buckets, strict=True)]


def build_block_keys(dataset: Dataset, layout: WindowLayout, target: str | None) -> GroupKeyFunction:
    """Return a key that is equal within each block of consecutive windows. It holds one integer per row."""
    left, right = np.hstack(_join_windows(dataset, layout, target, 1, _find_neighbors))
    row_count = dataset.table.row_count
    block_length = min(BLOCK_LENGTH_IN_WINDOWS * max(map(len, layout.chains)), row_count / MIN_BLOCK_COUNT)
    is_kept = hash_uniform(left * row_count + right, 0) > 1 / block_length
    return partial(_get_block_keys, label_components(row_count, left[is_kept], right[is_kept]))


def _get_block_keys(block_ids: Ints, rows: Rows) -> Hashes:
    return mix_hash(block_ids[rows.positions])


def _join_windows[T](
    dataset: Dataset, layout: WindowLayout, target: str | None, max_shift: int, compare: Callable[[KeyedRows], T]
) -> list[T]:
    links_by_shift: dict[int, Links] = {1: layout.list_links(1)}
    for shift in range(1, max_shift + 1):
        # The target may be missing in held-out rows, so it is used only where too few other values overlap.
        links = [link for link in layout.list_links(shift) if target not in (link[0].column, link[1].column)]
        if len(links) >= MIN_LINK_COUNT:
            links_by_shift[shift] = links
    emit = partial(_emit_heads_and_tails, links_by_shift)
    return dataset.join(emit, compare, layout.columns, keys_per_row=2 * len(links_by_shift))


def _emit_heads_and_tails(links_by_shift: dict[int, Links], rows: Rows) -> KeyedRows:
    components = {component for links in links_by_shift.values() for link in links for component in link}
    hashes = {component: hash_numbers(component.read_values(rows)) for component in components}
    keys = [
        mix_hash(combine_hashes((hashes[link[side]] for link in links), len(rows)), shift)
        for shift, links in links_by_shift.items()
        for side in range(2)
    ]
    shifts = np.array([sign * shift for shift in links_by_shift for sign in (1, -1)], np.int8)
    positions, segment_ids = np.tile(rows.positions, len(keys)), np.tile(rows.segment_ids, len(keys))
    return KeyedRows(np.concatenate(keys), positions, segment_ids, {"shift": np.repeat(shifts, len(rows))})


def _match_entries(entries: KeyedRows) -> tuple[KeyedRows, KeyedRows]:
    """Pair heads with tails. A key with more entries, as in a flat part of a series, identifies no neighbor."""
    first, second = find_unique_pairs(entries.keys)
    shifts = entries.payload["shift"]
    is_link = (shifts[first] == -shifts[second]) & (entries.positions[first] != entries.positions[second])
    return entries.take(first[is_link]), entries.take(second[is_link])


def _find_neighbors(entries: KeyedRows) -> Ints:
    return np.array([side.positions for side in _match_entries(entries)])


def _find_cross_split_pairs(comparisons: Sequence[Comparison], entries: KeyedRows) -> list[Ints]:
    """Return for each comparison the rows (held-out position, training position, shift)."""
    first, second = _match_entries(entries)
    held_out, train = KeyedRows.concatenate([first, second]), KeyedRows.concatenate([second, first])
    pairs = np.array([held_out.positions, train.positions, held_out.payload["shift"]], np.int64)
    return [pairs[:, comparison.is_cross_split(train.segment_ids, held_out.segment_ids)] for comparison in comparisons]


def _build_overlap(pairs: Ints) -> WindowOverlap:
    positions, partners, shifts = pairs[:, np.lexsort((pairs[2], np.abs(pairs[2])))]
    nearest = find_first_occurrences(positions)
    interleaved_count = len(np.intersect1d(positions[shifts > 0], positions[shifts < 0]))
    return WindowOverlap(positions[nearest], partners[nearest], shifts[nearest], interleaved_count)
