"""The reader for Arrow's IPC formats: the file format, which is Feather version 2, and the stream format."""

import mmap
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from leakcheck.core.errors import InputError
from leakcheck.core.inputs import format_path
from leakcheck.readers.columnar import PANDAS_INDEX_PREFIX, validate_table
from leakcheck.readers.object_paths import DataPath, get_readable
from leakcheck.readers.pandas_types import find_named_range_index
lazy from leakcheck.readers.batches import iter_table_chunks

# Each message of a stream starts with this continuation marker, and then its size in 4 bytes.
STREAM_MAGIC = b"\xff" * 4
_END_OF_STREAM = STREAM_MAGIC + bytes(4)


def read_ipc(path: DataPath, chunk_rows: int | None, verbatim: bool) -> Iterator[pa.Table]:
    """Yield the rows as tables. `verbatim` keeps pandas' unnamed index columns."""
    with pa.input_stream(get_readable(path), compression=None) as file:
        is_stream = file.read(len(STREAM_MAGIC)) == STREAM_MAGIC
        iter_tables = _open_stream(path, file, chunk_rows) if is_stream else _open_file(path, file)
        first_table = next(iter_tables(), None)
        range_index = None if first_table is None else find_named_range_index(first_table.schema)
        if range_index and sum(map(len, iter_tables())) != len(range_index.labels):
            range_index = None  # It is the index of a frame that was saved in several files.
        offset = 0
        for table in iter_tables():
            index_columns = [name for name in table.column_names if name.startswith(PANDAS_INDEX_PREFIX)]
            selected = table if verbatim else table.drop_columns(index_columns)
            yield range_index.append_column(selected, offset) if range_index else selected
            offset += len(table)


def _open_file(path: DataPath, file: pa.NativeFile) -> Callable[[], Iterator[pa.Table]]:
    try:
        reader = pa.ipc.open_file(file)
        # A categorical of periods opens with the wrong type, which only its data reveals.
        if reader.num_record_batches and any(isinstance(field.type, pa.ExtensionType) for field in reader.schema):
            reader.get_batch(0).validate()
    except TypeError, pa.ArrowInvalid:
        if not file.size():
            raise
        content = _map_file(path)
        # The file ends with the footer, its size in 4 bytes, and the 6 magic bytes.
        footer = slice(-10 - int.from_bytes(content[-10:-6], "little"), None)
        reader = pa.ipc.open_file(_hide_pandas_extension_types(content, footer))
    return lambda: (_to_table(reader.get_batch(index)) for index in range(reader.num_record_batches))


def _open_stream(path: DataPath, file: pa.NativeFile, chunk_rows: int | None) -> Callable[[], Iterator[pa.Table]]:
    def iter_batches() -> Iterator[pa.Table]:
        file.seek(0)
        source = file
        schema_size = int.from_bytes(file.read(8)[4:], "little") + 8
        if re.search(rb"pandas\.(interval|period)", file.read(min(schema_size, file.size()))):
            source = pa.BufferReader(_hide_pandas_extension_types(_map_file(path), slice(schema_size)))
        source.seek(0)
        yield from map(_to_table, pa.ipc.open_stream(source))
        # Arrow stops silently at the first end-of-stream marker, and at the end of any message.
        if source.tell() != file.size() or file.read_at(8, file.size() - 8) != _END_OF_STREAM:
            raise InputError(
                f"{format_path(path)}: the Arrow stream does not end with its only end-of-stream marker, so it may be "
                "truncated or concatenated. Save it again as one stream, and close the writer."
            )

    # Hugging Face writes batches of 1,000 rows, which are too small to be chunks.
    return lambda: (chunk.read() for chunk in iter_table_chunks(iter_batches(), chunk_rows))


def _to_table(batch: pa.RecordBatch) -> pa.Table:
    return validate_table(pa.Table.from_batches([batch]))


def _map_file(path: DataPath) -> mmap.mmap | bytearray:
    """Return the file's bytes, in a buffer whose changes are not written back."""
    with path.open("rb") as file:
        is_local = isinstance(path, Path)
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) if is_local else bytearray(file.read())


def _hide_pandas_extension_types(content: mmap.mmap | bytearray, schema_range: slice) -> pa.Buffer:
    """Return `content` with pandas' extension types renamed within `schema_range`.

    Once pandas has registered these types, Arrow cannot deserialize a categorical of intervals (`pd.cut`) or of
    periods. Under an unregistered name, a column is read as its storage type.
    """
    content[schema_range] = re.sub(rb"pandas(\.interval|\.period)", rb"hidden\1", content[schema_range])
    return pa.py_buffer(content)
