"""The reader for Parquet."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, batched
from typing import Any

import numpy as np
import pyarrow as pa
lazy from pyarrow.parquet import ParquetFile

from leakcheck.core.limits import ExecutionLimits
from leakcheck.readers.chunks import MAX_SHORT_VALUE_BYTES, PARTITION_BYTES, Chunk, compute_chunk_rows, iter_chunks
from leakcheck.readers.object_paths import DataPath, get_readable
from leakcheck.readers.pandas_types import NamedRangeIndex, find_named_range_index
from leakcheck.readers.raw import ARROW_INTERVAL
lazy from leakcheck.readers.parquet_errors import MissingRowsError

# pandas stores an unnamed index as a column with this prefix.
PANDAS_INDEX_PREFIX = "__index_level_"
# A dictionary code takes fewer bytes than this, and a plain-encoded string takes more.
MAX_DICTIONARY_CODE_BYTES = 3
# The default size of a Parquet page.
_READ_BUFFER_BYTES = 2**20
# Arrow holds about 40 KB for each column that it is decoding, so this many fit in the CPU cache.
_MAX_DECODED_COLUMNS = 100
# The size of a vector's component. Parquet may store one in as little as a bit.
_COMPONENT_BYTES = 4
_PARQUET_INTERVAL = np.dtype([("months", "<u4"), ("days", "<u4"), ("milliseconds", "<u4")])


def read_parquet(path: DataPath, limits: ExecutionLimits, by_reference: bool, verbatim: bool) -> Iterator[Chunk]:
    """Yield the chunks of a Parquet file.

    With `by_reference`, each chunk is a row group that is decoded on demand. `verbatim` keeps pandas' unnamed index
    columns and the stored string types.
    """
    with _open_parquet(path) as parquet:
        (dictionary_columns, max_rows), metadata = _inspect_parquet(parquet), parquet.metadata
    with _open_parquet(path, () if verbatim else dictionary_columns, metadata) as parquet:
        schema = parquet.schema_arrow
        names = [name for name in schema.names if verbatim or not name.startswith(PANDAS_INDEX_PREFIX)]
        group_sizes = [parquet.metadata.row_group(index).num_rows for index in range(parquet.num_row_groups)]
        # Old versions of parquet-rs leave the file's row count at 0.
        row_count = parquet.metadata.num_rows or sum(group_sizes)
        _require_row_count(sum(group_sizes), row_count)
        range_index = find_named_range_index(schema)
        if range_index and len(range_index.labels) != row_count:
            range_index = None  # It is the index of a frame that was saved in several files.
        chunk_rows = min(compute_chunk_rows(len(names), limits.chunk_rows), max_rows)
        intervals = [] if verbatim else _list_interval_columns(parquet)
        if by_reference:
            column_names = (*names, range_index.name) if range_index else tuple(names)
            for index, (size, end) in enumerate(zip(group_sizes, accumulate(group_sizes), strict=True)):
                read_group = partial(_read_row_group, path.absolute(), index, names, intervals, range_index, end - size)
                yield Chunk(column_names, size / chunk_rows, read_group)
        else:
            # One row group may be the whole file, so it is streamed in batches.
            offset = 0
            for batch in _iter_batches(parquet, path, chunk_rows, names):
                table = _decode_intervals(validate_table(batch), intervals)
                table = range_index.append_column(table, offset) if range_index else table
                yield from iter_chunks(table, limits.chunk_rows)
                offset += len(batch)
            _require_row_count(offset, row_count)


def _iter_batches(parquet: Any, path: DataPath, batch_rows: int, names: Sequence[str]) -> Iterator[pa.Table]:
    """Yield the batches of `parquet`. From the first delta-encoded page on, they are read without dictionaries.

    Arrow cannot decode such a page to a dictionary, and each row group has its own encodings.
    """
    row_count = 0
    try:
        for batch in _decode_batches(parquet, batch_rows, names):
            row_count += len(batch)
            yield batch
    except OSError as error:
        if "DictAccumulator" not in str(error):
            raise
        with _open_parquet(path) as plain_parquet:
            for batch in _decode_batches(plain_parquet, batch_rows, names):
                yield batch.slice(min(row_count, len(batch)))
                row_count = max(row_count - len(batch), 0)


def _decode_batches(parquet: Any, batch_rows: int, names: Sequence[str]) -> Iterator[pa.Table]:
    """Yield tables of at most `batch_rows` rows. A wide file that fits in one is decoded by blocks of columns."""
    is_wide = len(set(names)) == len(names) > _MAX_DECODED_COLUMNS
    if not (is_wide and 0 < parquet.metadata.num_rows <= batch_rows):
        yield from (pa.Table.from_batches([batch]) for batch in parquet.iter_batches(batch_rows, columns=names))
        return
    blocks = [parquet.read(block) for block in batched(names, _MAX_DECODED_COLUMNS, strict=False)]
    schema = pa.schema([field for block in blocks for field in block.schema], blocks[0].schema.metadata)
    yield pa.Table.from_arrays([column for block in blocks for column in block.columns], schema=schema)


def _open_parquet(path: DataPath, dictionary_columns: Sequence[str] = (), metadata: Any = None) -> Any:
    return ParquetFile(
        get_readable(path),
        metadata=metadata,
        read_dictionary=dictionary_columns,
        # Pre-buffering would keep all of the file's bytes in memory until its last row.
        pre_buffer=False,
        # Without a buffer, a whole column of a row group is read at once.
        buffer_size=_READ_BUFFER_BYTES,
        # In nanoseconds, Spark's 9999-12-31 would overflow to 1816.
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
    )


def validate_table(table: pa.Table) -> pa.Table:
    """Return `table` once validated. Arrow trusts stored offsets and codes, and crashes on a corrupt one."""
    table.validate(full=True)
    return table


def _read_row_group(
    path: DataPath,
    group_index: int,
    names: Sequence[str],
    intervals: Sequence[str],
    range_index: NamedRangeIndex | None,
    offset: int,
) -> pa.Table:
    with _open_parquet(path) as parquet:
        table = _decode_intervals(validate_table(parquet.read_row_group(group_index, names)), intervals)
        _require_row_count(len(table), parquet.metadata.row_group(group_index).num_rows)
        return range_index.append_column(table, offset) if range_index else table


def _list_interval_columns(parquet: Any) -> list[str]:
    """Return the top-level columns of Parquet's INTERVAL type, which Arrow reads as bytes."""
    return [leaf.name for leaf in parquet.schema if leaf.converted_type == "INTERVAL" and leaf.path == leaf.name]


def _decode_intervals(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """Return `table` with the columns `names` as Arrow's intervals."""
    for index, field in enumerate(table.schema) if names else ():
        if field.name in names and field.type == pa.binary(_PARQUET_INTERVAL.itemsize):
            stored = table.column(index).combine_chunks()
            parts = np.frombuffer(stored.buffers()[1] or b"", _PARQUET_INTERVAL, stored.offset + len(stored))
            converted = parts.astype(ARROW_INTERVAL)
            converted["nanoseconds"] *= 10**6
            buffers = [stored.buffers()[0], pa.py_buffer(converted.tobytes())]
            column = pa.Array.from_buffers(pa.month_day_nano_interval(), len(stored), buffers, offset=stored.offset)
            table = table.set_column(index, field.name, column)
    return table


def _require_row_count(row_count: int, expected_count: int) -> None:
    """Raise if rows are missing, since Arrow stops silently where a corrupt column claims to end."""
    if row_count != expected_count:
        raise MissingRowsError(f"decoded {row_count:,} of {expected_count:,} rows")


def _inspect_parquet(parquet: Any) -> tuple[list[str], int]:
    """Return the string columns that are fastest to read as a dictionary, and the rows that fill `PARTITION_BYTES`."""
    leaves = {
        index: column
        for index, column in enumerate(parquet.schema)
        if column.physical_type == "BYTE_ARRAY" or column.max_repetition_level
    }
    if not (leaves and parquet.num_row_groups):
        return [], sys.maxsize
    # Accessing the metadata of a corrupt column crashes the process, whereas reading from it raises an error.
    next(parquet.reader.iter_batches(1, [0], list(leaves), use_threads=False), None)
    row_group, names = parquet.metadata.row_group(0), set(parquet.schema_arrow.names)
    columns = [(leaf, row_group.column(index)) for index, leaf in leaves.items()]
    dictionary_columns = [
        leaf.path
        for leaf, column in columns
        if leaf.path in names and column.total_uncompressed_size < column.num_values * MAX_DICTIONARY_CODE_BYTES
    ]
    row_count = max(row_group.num_rows, 1)
    sizes = (max(column.total_uncompressed_size, _COMPONENT_BYTES * column.num_values) for _, column in columns)
    byte_count = sum(size for size in sizes if size > MAX_SHORT_VALUE_BYTES * row_count)
    return dictionary_columns, max(PARTITION_BYTES * row_count // byte_count, 1) if byte_count else sys.maxsize
