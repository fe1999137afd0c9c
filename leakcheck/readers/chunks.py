"""The chunk: the unit in which every format is read."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
from msgspec import Struct

from leakcheck.readers.lists import get_storage, is_list_type, split_maps

# About 16 MB of float64 values: enough for NumPy to be efficient, and few enough to distribute over threads.
PARTITION_VALUE_COUNT = 2_000_000
# Each column of each partition has a fixed cost, which would dominate on a wide table.
MIN_PARTITION_ROWS = 16_000
# 320 MB of float64 values. This bounds the memory of each thread on a very wide table.
MAX_PARTITION_VALUE_COUNT = 40_000_000
# The size of the long strings and lists in a partition: about 30 ms of tokenizing, so that threads share it evenly.
PARTITION_BYTES = 4 * 2**20
# Values up to this size are bounded by their count alone.
MAX_SHORT_VALUE_BYTES = 64
# Readers only estimate sizes, so a chunk may exceed `PARTITION_BYTES` by this factor before it is bisected.
MAX_PARTITION_FILL = 1.5


class Chunk(Struct, frozen=True):
    """Consecutive rows that may not be decoded yet. `read` is picklable, and may run on a remote worker."""

    column_names: tuple[str, ...]
    # The approximate size of the chunk, as a fraction of a full partition.
    partition_fraction: float
    read: Callable[[], pa.Table]
    # False if `column_names` may be the values of a data row, which no message may quote.
    is_header_confirmed: bool = True


def compute_chunk_rows(column_count: int, chunk_rows: int | None) -> int:
    """Return `chunk_rows`, or if it is None the default row count for a table of `column_count` columns."""
    column_count = max(column_count, 1)
    min_rows = min(MIN_PARTITION_ROWS, MAX_PARTITION_VALUE_COUNT // column_count + 1)
    return chunk_rows or max(PARTITION_VALUE_COUNT // column_count, min_rows)


def iter_chunks(table: pa.Table, chunk_rows: int | None) -> Iterator[Chunk]:
    """Slice `table` into chunks of at most `chunk_rows` rows, or the default, and of about `PARTITION_BYTES`."""
    step = compute_chunk_rows(table.num_columns, chunk_rows)
    for start in range(0, len(table), step):
        for table_slice, byte_count in _slice_by_bytes(table.slice(start, step)):
            fraction = max(len(table_slice) / step, byte_count / PARTITION_BYTES)
            yield Chunk(tuple(table.column_names), fraction, _InMemoryReader(table_slice))


def _slice_by_bytes(table: pa.Table) -> Iterator[tuple[pa.Table, int]]:
    """Bisect `table` until its long values fit in a partition, and yield each slice with their size."""
    sizes = (_measure_column(column) for column in table.columns if not pa.types.is_primitive(column.type))
    byte_count = sum(size for size in sizes if size > MAX_SHORT_VALUE_BYTES * len(table))
    if byte_count <= MAX_PARTITION_FILL * PARTITION_BYTES or len(table) == 1:
        yield table, byte_count
    else:
        for half in (table.slice(0, len(table) // 2), table.slice(len(table) // 2)):
            yield from _slice_by_bytes(half)


def _measure_column(column: pa.ChunkedArray) -> int:
    try:
        return sum(map(_measure_array, column.chunks))
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:  # `ChunkFlattener` refuses a type that Arrow cannot flatten.
        return int(column.nbytes)


def _measure_array(array: pa.Array) -> int:
    """Return the size of the values once decoded. `nbytes` would count all of a buffer that slices share."""
    array = get_storage(array)
    arrow_type = array.type
    if is_list_type(arrow_type):
        return _measure_array(array.flatten())
    if pa.types.is_struct(arrow_type):
        return sum(map(_measure_array, array.flatten()))
    if pa.types.is_map(arrow_type):
        return sum(map(_measure_array, split_maps(array)[1:]))
    if pa.types.is_dictionary(arrow_type):
        return len(array) * _measure_array(array.dictionary) // max(len(array.dictionary), 1)
    if arrow_type in (pa.string_view(), pa.binary_view()):
        # Each view is four 32-bit integers, of which the first is the length.
        return int(np.frombuffer(array.buffers()[1], np.int32, 4 * len(array), 16 * array.offset)[::4].sum())
    # Bits and bytes in a list become float32 components.
    return int(max(array.nbytes, np.float32().itemsize * len(array)))


class _InMemoryReader(Struct, frozen=True):
    table: pa.Table

    def __call__(self) -> pa.Table:
        return self.table

    def __reduce__(self) -> tuple[type[_InMemoryReader], tuple[pa.Table]]:
        # Pickling a slice would serialize the buffers of the whole table.
        return _InMemoryReader, (self.table.take(pa.array(range(len(self.table)))),)
