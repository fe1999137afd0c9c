"""Streams of Arrow record batches: reading one repeatedly, and regrouping its batches into chunks."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from tempfile import SpooledTemporaryFile
from typing import IO
from weakref import finalize

import pyarrow as pa

from leakcheck.readers.chunks import Chunk, compute_chunk_rows, iter_chunks
from leakcheck.readers.lists import is_list_type

# A stream up to this size is kept in memory, and a longer one in a temporary file.
MAX_SPOOLED_BYTES = 64 * 2**20
# Batches are buffered up to this size, even if their rows do not fill a chunk.
MAX_BUFFERED_BYTES = 64 * 2**20

_VIEW_REPLACEMENTS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class BatchSpool:
    """A copy of the stream that `open_reader` returns, made on first use, which can be iterated repeatedly.

    A reader can be consumed only once, and a query that is run again may return other rows or another order.
    Iterations must not be interleaved.
    """

    def __init__(self, open_reader: Callable[[], pa.RecordBatchReader]) -> None:
        self._open_reader = open_reader

    def __call__(self) -> pa.RecordBatchReader:
        """Return a reader from the first batch."""
        self._file.seek(0)
        return pa.ipc.open_stream(self._file)

    @cached_property
    def _file(self) -> IO[bytes]:
        file = SpooledTemporaryFile(MAX_SPOOLED_BYTES, prefix="leakcheck-")  # noqa: SIM115
        finalize(self, file.close)
        with self._open_reader() as reader, pa.ipc.new_stream(file, _replace_schema_views(reader.schema)) as writer:
            # A view's buffers may be shared by all batches, and would be written once for each.
            for batch in reader:
                writer.write_table(replace_views(pa.Table.from_batches([batch])))
        return file


def iter_reader_tables(reader: pa.RecordBatchReader) -> Iterator[pa.Table]:
    """Yield each batch of `reader` as a table, after an empty table that has its schema."""
    yield pa.Table.from_batches([], reader.schema)
    for batch in reader:
        yield pa.Table.from_batches([batch])


def iter_table_chunks(tables: Iterable[pa.Table], chunk_rows: int | None) -> Iterator[Chunk]:
    """Regroup `tables`, which have one schema and any sizes, into chunks of `chunk_rows` rows or the default."""
    buffered: list[pa.Table] = []
    row_count = byte_count = 0
    for table in filter(len, tables):
        buffered.append(table := replace_views(table))
        row_count, byte_count = row_count + len(table), byte_count + table.nbytes
        step = compute_chunk_rows(table.num_columns, chunk_rows)
        if row_count >= step or byte_count >= MAX_BUFFERED_BYTES:
            merged = pa.concat_tables(buffered)
            end = row_count // step * step or row_count
            yield from iter_chunks(merged.slice(0, end), chunk_rows)
            buffered = [merged.slice(end)]
            row_count, byte_count = row_count - end, buffered[0].nbytes
    if row_count:
        yield from iter_chunks(pa.concat_tables(buffered), chunk_rows)


def replace_views(table: pa.Table) -> pa.Table:
    """Return `table` without string and binary views, from which Arrow cannot take rows."""
    schema = _replace_schema_views(table.schema)
    return table if schema == table.schema else table.cast(schema)


def _replace_schema_views(schema: pa.Schema) -> pa.Schema:
    return pa.schema(map(_replace_field_views, schema), schema.metadata)


def _replace_field_views(field: pa.Field) -> pa.Field:
    arrow_type = field.type
    if pa.types.is_dictionary(arrow_type):
        value_type = _VIEW_REPLACEMENTS.get(arrow_type.value_type, arrow_type.value_type)
        return field.with_type(pa.dictionary(arrow_type.index_type, value_type, arrow_type.ordered))
    if pa.types.is_struct(arrow_type):
        return field.with_type(pa.struct(map(_replace_field_views, arrow_type)))
    if pa.types.is_map(arrow_type):
        return field.with_type(pa.map_(*map(_replace_field_views, (arrow_type.key_field, arrow_type.item_field))))
    if is_list_type(arrow_type):
        if (element := _replace_field_views(arrow_type.value_field)) == arrow_type.value_field:
            return field
        is_fixed_size = pa.types.is_fixed_size_list(arrow_type)
        return field.with_type(pa.list_(element, arrow_type.list_size) if is_fixed_size else pa.large_list(element))
    is_view = pa.types.is_string_view(arrow_type) or pa.types.is_binary_view(arrow_type)
    return field.with_type(_VIEW_REPLACEMENTS[arrow_type]) if is_view else field
