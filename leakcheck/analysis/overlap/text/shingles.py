"""Find the occurrences of the shingles that a held-out text shares with any other text: a Bloom filter semi-join.

The held-out shingles fill a filter, and the other rows stream past it. The shingles that pass, and those that repeat
among the held-out rows, fill a second filter for the held-out rows. So most shingles never leave their partition.
"""

from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from leakcheck.analysis.overlap.text.corpus import CorpusStats, compute_order_bits
from leakcheck.analysis.overlap.text.text_columns import TextColumn
from leakcheck.analysis.overlap.text.tokens import SHINGLE_LENGTH, HashedTokens
from leakcheck.execution.workers import Handle, map_reduce
from leakcheck.stats.arrays import Bools, Hashes, Ints, sort_distinct
from leakcheck.stats.bloom_filter import BloomFilter, build_filter_slice, choose_word_count
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.hash_join import KeyedRows
from leakcheck.tables.rows import Rows

# A unit id packs the row position, the part index and the column index, from the high bits to the low ones.
COLUMN_BITS, PART_BITS = 8, 20


def encode_unit_ids(positions: Ints, part_indices: Ints, column_id: int) -> Ints:
    """Return the id of each unit. Ids are ordered by row position."""
    return (positions << PART_BITS | part_indices.clip(max=2**PART_BITS - 1)) << COLUMN_BITS | column_id


def decode_unit_ids(unit_ids: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the row positions, part indices and column indices of `unit_ids`."""
    return (
        unit_ids >> PART_BITS + COLUMN_BITS,
        unit_ids >> COLUMN_BITS & 2**PART_BITS - 1,
        unit_ids & 2**COLUMN_BITS - 1,
    )


def select_values(rows: Rows, name: str, is_selected: Bools) -> tuple[Ints, pa.Array]:
    """Return the indices of the selected rows that have a value in the column `name`, and those values."""
    column = rows.get_categories(name)
    indices = np.flatnonzero(is_selected & (column.codes >= 0))
    return indices, column.dictionary.take(column.codes[indices])


class SharedShingles(Struct, frozen=True):
    """Every occurrence of each repeated shingle that a held-out row has."""

    # Handles to `KeyedRows`.
    entries: list[Handle]
    # Handles to the positions of the held-out rows with no unit that has a usable shingle and `min_unit_bits`.
    short_positions: list[Handle]


class _PartitionKeys(Struct, frozen=True):
    sorted_keys: Hashes
    short_positions: Ints


class ShingleScanner(Struct, frozen=True):
    """Reads the shingles of the rows in `segment_ids`."""

    columns: tuple[TextColumn, ...]
    corpus: CorpusStats
    segment_ids: tuple[int, ...]

    def count_bytes(self, rows: Rows) -> int:
        """Return the size of the text."""
        is_selected = rows.is_in_segments(self.segment_ids)
        columns = [rows.get_categories(column.name) for column in self.columns]
        return sum(
            int(column.map_to_rows(np.asarray(pc.binary_length(column.dictionary)), 0)[is_selected].sum())
            for column in columns
        )

    def collect_keys(self, min_unit_bits: float, rows: Rows) -> _PartitionKeys:
        """Return the hash of each shingle occurrence."""
        blocks, is_matchable = [], np.zeros(len(rows), bool)
        for _, row_indices, text in self._iter_blocks(rows):
            shingles, is_usable = self.corpus.hash_shingles(text)
            blocks.append(shingles[is_usable])
            is_searched = np.logical_or.reduceat(np.append(is_usable, False), text.unit_offsets[:-1])
            token_bits = np.append(self.corpus.get_token_bits(text.tokens), 0)
            unit_bits = np.add.reduceat(token_bits, text.unit_offsets[:-1]) + compute_order_bits(text.unit_lengths)
            is_searched &= unit_bits >= min_unit_bits
            is_matchable[row_indices[text.value_indices[is_searched & (text.unit_lengths > 0)]]] = True
        keys = np.concatenate(blocks)
        keys.sort()
        return _PartitionKeys(keys, rows.positions[rows.is_in_segments(self.segment_ids) & ~is_matchable])

    def emit_entries(self, key_filter: BloomFilter, rows: Rows) -> KeyedRows:
        """Return the shingle occurrences that pass `key_filter`. Their `positions` are unit ids."""
        blocks = []
        for column_id, row_indices, text in self._iter_blocks(rows):
            shingles, is_usable = self.corpus.hash_shingles(text)
            starts = key_filter.find_members(shingles)
            starts = starts[is_usable[starts]]
            units = np.searchsorted(text.unit_offsets, starts, "right") - 1
            unit_rows = row_indices[text.value_indices[units]]
            unit_ids = encode_unit_ids(rows.positions[unit_rows], text.part_indices[units], column_id)
            payload = _describe_occurrences(text, shingles, is_usable, starts, units)
            blocks.append(KeyedRows(shingles[starts], unit_ids, rows.segment_ids[unit_rows], payload))
        return KeyedRows.concatenate(blocks)

    def _iter_blocks(self, rows: Rows) -> Iterator[tuple[int, Ints, HashedTokens]]:
        """Yield each block with its column index, and the row index of each value of that column."""
        is_selected = rows.is_in_segments(self.segment_ids)
        for column_id, column in enumerate(self.columns):
            row_indices, texts = select_values(rows, column.name, is_selected)
            for text in column.tokenizer.iter_blocks(texts):
                yield column_id, row_indices, text


def _describe_occurrences(
    text: HashedTokens, shingles: Hashes, is_usable: Bools, starts: Ints, units: Ints
) -> dict[str, NDArray[Any]]:
    """Return the payload of the shingles at the token indices `starts`, which lie in `units`."""
    unit_starts, unit_ends = text.unit_offsets[units], text.unit_offsets[units + 1]

    def hash_context(first: int, second: int) -> NDArray[np.uint16]:
        near, far = (
            np.where((index >= unit_starts) & (index < unit_ends), text.tokens.take(index, mode="clip"), 0)
            for index in (starts + first, starts + second)
        )
        return np.asarray(near ^ far >> np.uint64(16)).astype(np.uint16)

    cumulative = np.cumsum(shingles)
    unit_hashes = cumulative[unit_ends - SHINGLE_LENGTH] - cumulative[unit_starts] + shingles[unit_starts]
    unusable_counts = np.diff(np.searchsorted(np.flatnonzero(~is_usable), text.unit_offsets))
    return {
        "offset": (starts - unit_starts).astype(np.int32),
        "shingle_count": (unit_ends - unit_starts - unusable_counts[units]).astype(np.int32),
        "unit_hash": (unit_hashes >> np.uint64(32)).astype(np.uint32),
        "before": hash_context(-1, -2),
        "after": hash_context(SHINGLE_LENGTH, SHINGLE_LENGTH + 1),
    }


def find_shared_shingles(
    dataset: Dataset, held_out: ShingleScanner, others: ShingleScanner, min_unit_bits: float
) -> SharedShingles:
    """Read the rows of `others` once, and those of `held_out` twice."""
    workers, names = dataset.workers, [column.name for column in held_out.columns]
    handles = dataset.held_scan(partial(held_out.collect_keys, min_unit_bits), names)
    short_positions = workers.map_handles(attrgetter("short_positions"), list(handles))
    key_count = sum(workers.gather_results(_count_keys, handles))
    bucket_count = 1 << (key_count // workers.limits.keys_per_bucket).bit_length()
    handles = workers.shuffle_to_buckets(partial(_split_keys, bucket_count), _merge_keys, handles, bucket_count)
    shared_keys, entries = workers.gather_results(_get_repeated_keys, handles), []
    if others.segment_ids:
        build_slice = partial(build_filter_slice, choose_word_count(key_count, bucket_count), bucket_count)
        key_filter = BloomFilter(np.concatenate(workers.gather_results(build_slice, handles)))
        entries = dataset.held_scan(partial(others.emit_entries, key_filter), names)
        shared_keys.append(map_reduce(workers, _get_distinct_keys, _merge_distinct_keys, entries))
    key_filter = BloomFilter.from_sorted_keys(_merge_keys(shared_keys))
    entries += dataset.held_scan(partial(held_out.emit_entries, key_filter), names)
    return SharedShingles(entries, short_positions)


def _count_keys(keys: _PartitionKeys) -> int:
    return len(keys.sorted_keys)


def _split_keys(bucket_count: int, keys: _PartitionKeys) -> list[Hashes]:
    """Split the keys by their high bits."""
    bounds = np.array([2**64 // bucket_count * index for index in range(1, bucket_count)], np.uint64)
    return np.split(keys.sorted_keys, np.searchsorted(keys.sorted_keys, bounds))


def _merge_keys(partials: list[Hashes]) -> Hashes:
    keys = np.concatenate(partials)
    keys.sort()
    return keys


def _merge_distinct_keys(partials: list[Hashes]) -> Hashes:
    return sort_distinct(np.concatenate(partials))


def _get_repeated_keys(sorted_keys: Hashes) -> Hashes:
    return sort_distinct(sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]])


def _get_distinct_keys(entries: KeyedRows) -> Hashes:
    return sort_distinct(entries.keys)
