"""Opens a file of any supported format, or a frame, as a stream of chunks."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from copy import replace
from functools import partial
from pathlib import PurePath
from typing import Any

import pyarrow as pa
from msgspec import Struct
lazy from python_calamine import CalamineError

from leakcheck.core.errors import InputError
from leakcheck.core.inputs import format_path
from leakcheck.core.limits import DEFAULT_LIMITS, ExecutionLimits
from leakcheck.readers.arrow_ipc import STREAM_MAGIC, read_ipc
from leakcheck.readers.chunks import Chunk, iter_chunks
from leakcheck.readers.columnar import read_parquet
from leakcheck.readers.data_files import (
    FEATHER_SUFFIXES,
    JSON_LINES_SUFFIXES,
    PARQUET_SUFFIXES,
    WORKBOOK_SUFFIXES,
    DataFile,
    reject_pointer_file,
)
from leakcheck.readers.frames import Frame
from leakcheck.readers.object_paths import DataPath, describe_request_error, is_request_error
from leakcheck.readers.streams import COMPRESSED_SUFFIXES, RowTooLongError, open_bytes, verify_checksum
from leakcheck.spec.read_options import ReadOptions
lazy from leakcheck.readers.batches import iter_table_chunks
lazy from leakcheck.readers.delimited import detect_separator, read_delimited
lazy from leakcheck.readers.json_lines import read_json_columns, read_json_lines
lazy from leakcheck.readers.parquet_errors import describe_unsupported_parquet
lazy from leakcheck.readers.partition_columns import iter_partitioned_batches, iter_partitioned_chunks
lazy from leakcheck.readers.workbooks import read_excel

# The argument, `by_reference`, requests chunks that hold a file location instead of rows, if the format allows.
ChunkFactory = Callable[[bool], Iterator[Chunk]]
_ErrorBoundary = Callable[[], AbstractContextManager[None]]

# Loading some of these would execute code. A file with any unlisted suffix is read as delimited text.
UNSUPPORTED_SUFFIXES = (
    *(".pkl", ".pickle", ".joblib", ".npy", ".npz", ".h5", ".hdf5", ".rds", ".rdata", ".sav", ".dta"),
    *(".tar", ".tgz", ".orc", ".avro", ".sas7bdat"),
)
_SQLITE_MAGIC = b"SQLite format 3\0"
# The leading bytes of the binary formats that are recognized under any suffix. A control byte follows Parquet's magic
# number, unlike a CSV column that is named PAR1.
_MAGIC_PATTERNS = {".parquet": rb"(?s)PAR[1E].{0,3}[\0-\x08\x15]", ".arrow": rb"ARROW1\0|" + STREAM_MAGIC}
_BINARY_SUFFIXES = (*PARQUET_SUFFIXES, *FEATHER_SUFFIXES, *WORKBOOK_SUFFIXES)
# The exceptions that Arrow and the decompressors raise for corrupt input.
_CORRUPTION_ERRORS = (
    OSError,
    EOFError,
    UnicodeError,
    RuntimeError,  # From zipfile, for an unsupported flag or version.
    pa.ArrowException,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)


class ChunkStream(Struct, frozen=True):
    """An opened file or frame, which can be iterated repeatedly. A frame has no `path`."""

    source: str
    path: str | None
    iter_chunks: ChunkFactory
    separator: str | None = None
    # For JSON, the batches before their conversion to Arrow.
    iter_json_columns: Callable[[], Iterator[dict[str, list[Any]]]] | None = None

    @property
    def has_uniform_schema(self) -> bool:
        """Whether every chunk has the columns and the types of the first."""
        return self.iter_json_columns is None

    def iter_tables(self) -> Iterator[pa.Table]:
        """Yield the rows in order, before type inference."""
        return (chunk.read() for chunk in self.iter_chunks(False))


def open_file(
    file: DataFile, read_options: ReadOptions, verbatim: bool = False, limits: ExecutionLimits = DEFAULT_LIMITS
) -> ChunkStream:
    """Open `file` with the reader for its suffix. Decoding errors, now or during iteration, raise `InputError`.

    `verbatim` keeps what an audit ignores: unnamed index columns, string types, and null versus empty string.
    """
    path, file_name, separator, json_columns = file.path, format_path(file.path), None, None
    with _convert_errors(path.absolute(), file_name, _get_format_suffix(path), read_options):
        # Python decodes non-UTF-8 bytes in a path to lone surrogates, which Arrow cannot open.
        if re.search("[\udc80-\udcff]", str(path)):
            raise InputError(f"{file_name}: its name is not UTF-8. Rename it.")
        reject_pointer_file(path)
        format_suffix = _detect_format_suffix(path)
    error_boundary = partial(_convert_errors, path.absolute(), file_name, format_suffix, read_options)
    with error_boundary():
        chunk_factory: ChunkFactory
        match format_suffix:
            case suffix if suffix in PARQUET_SUFFIXES:
                chunk_factory = partial(read_parquet, path, limits, verbatim=verbatim)
            case suffix if suffix in FEATHER_SUFFIXES:
                chunk_factory = _make_chunk_factory(partial(read_ipc, path, limits.chunk_rows, verbatim), limits)
            case suffix if suffix in WORKBOOK_SUFFIXES:
                chunk_factory = lambda _: read_excel(path, read_options, limits)  # noqa: E731
            case suffix if suffix in (*JSON_LINES_SUFFIXES, ".json"):
                chunk_factory = _make_chunk_factory(partial(read_json_lines, path, read_options, limits), limits)
                iter_batches = partial(read_json_columns, path, read_options, limits)
                partitioned_batches = partial(iter_partitioned_batches, iter_batches, file.partition_keys)
                json_columns = partial(_iter_guarded, error_boundary, partitioned_batches)
            case suffix if suffix in UNSUPPORTED_SUFFIXES:
                raise InputError(f"{file_name}: {suffix} files are not supported. Save the table as Parquet or CSV.")
            case _:
                separator = detect_separator(path, read_options)
                chunk_factory = partial(read_delimited, path, read_options, limits, separator, verbatim=verbatim)
    if file.partition_keys:
        chunk_factory = partial(iter_partitioned_chunks, chunk_factory, file.partition_keys, separator is None)
    guarded_factory = partial(_iter_guarded_chunks, error_boundary, chunk_factory)
    return ChunkStream(file.source, file_name, guarded_factory, separator, json_columns)


def open_frame(source: str, frame: Frame, declared_columns: Collection[str], limits: ExecutionLimits) -> ChunkStream:
    """Open `frame`. Its index levels are dropped, except those named in `declared_columns`."""
    return ChunkStream(
        source, None, lambda _: iter_table_chunks(frame.iter_tables(declared_columns), limits.chunk_rows)
    )


def _get_format_suffix(path: DataPath) -> str:
    """Return the lowercase suffix of `path`, ignoring a compression suffix."""
    return (PurePath(path.stem) if path.suffix.lower() in COMPRESSED_SUFFIXES else path).suffix.lower()


def _detect_format_suffix(path: DataPath) -> str:
    """Return the suffix of the format of `path`. The leading bytes decide for a file that would be parsed as CSV."""
    suffix = _get_format_suffix(path)
    if suffix in (*_BINARY_SUFFIXES, *JSON_LINES_SUFFIXES, ".json", *UNSUPPORTED_SUFFIXES):
        return suffix
    with open_bytes(path) as stream:
        head = stream.read(len(_SQLITE_MAGIC))
    if head.startswith(b'{"'):
        if suffix:
            raise InputError(f"{format_path(path)}: not CSV, but JSON Lines (.jsonl). Give its name that suffix.")
        return ".jsonl"
    if head == _SQLITE_MAGIC:
        raise InputError(
            f"{format_path(path)}: a SQLite database. Name a table in a spec: {{database: {path.name}, table: NAME}}"
        )
    if path.suffix.lower() in COMPRESSED_SUFFIXES and re.match(rb"PAR1\x15", head):
        raise InputError(f"{format_path(path)}: a compressed Parquet file. Extract it.")
    return next((name for name, pattern in _MAGIC_PATTERNS.items() if re.match(pattern, head)), suffix)


def _make_chunk_factory(iter_tables: Callable[[], Iterator[pa.Table]], limits: ExecutionLimits) -> ChunkFactory:
    return lambda _: (chunk for table in iter_tables() for chunk in iter_chunks(table, limits.chunk_rows))


def _iter_guarded_chunks(
    error_boundary: _ErrorBoundary, chunk_factory: ChunkFactory, by_reference: bool
) -> Iterator[Chunk]:
    """Yield the chunks, with both their iteration and their deferred `read` inside `error_boundary`."""
    with error_boundary():
        for chunk in chunk_factory(by_reference):
            yield replace(chunk, read=partial(_read_guarded, error_boundary, chunk.read))


def _iter_guarded[T](error_boundary: _ErrorBoundary, iterate: Callable[[], Iterator[T]]) -> Iterator[T]:
    with error_boundary():
        yield from iterate()


def _read_guarded(error_boundary: _ErrorBoundary, read_table: Callable[[], pa.Table]) -> pa.Table:
    with error_boundary():
        return read_table()


@contextmanager
def _convert_errors(path: DataPath, file_name: str, suffix: str, read_options: ReadOptions) -> Iterator[None]:
    """Convert any reader's exception to an `InputError`, without the original text, which may quote a row."""
    try:
        try:
            yield
        except RowTooLongError:
            raise  # Verifying the checksum would decompress the rest of the row.
        except InputError, UnicodeError:
            verify_checksum(path)
            raise
    except Exception as error:
        if (message := _describe_error(error, path, suffix, read_options)) is None:
            raise
        raise InputError(f"{file_name}: {message}") from None


def _describe_error(error: Exception, path: DataPath, suffix: str, read_options: ReadOptions) -> str | None:
    """Return the cause of `error` and its fix, or None if the file is not the cause."""
    if is_request_error(error):
        return describe_request_error(error)
    if isinstance(error, PermissionError):
        return "cannot be read (permission denied). Check its permissions."
    if isinstance(error, FileNotFoundError):
        return "not found. On a cluster, each worker needs it at the same path."
    if suffix in WORKBOOK_SUFFIXES and isinstance(error, CalamineError):
        return "not a readable workbook. Save it again, with no password and no cell far outside the table."
    if isinstance(error, UnicodeError) and suffix not in _BINARY_SUFFIXES:
        return (
            f"not {read_options.encoding or 'UTF-8'} text. Set `read.encoding`: a file saved by Excel on Windows is "
            "often cp1252 or utf-16. If it is a workbook or an archive, give its name that format's suffix."
        )
    if isinstance(error, _CORRUPTION_ERRORS):
        if suffix in PARQUET_SUFFIXES and (message := describe_unsupported_parquet(error, path)):
            return message
        cause = getattr(error, "strerror", None) or type(error).__name__
        return f"corrupt, truncated, or not in the format of its suffix ({cause}). Save or copy it again."
    return None
