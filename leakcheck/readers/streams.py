"""Byte and text streams over a file, which may be compressed."""

import io
import lzma
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, cast

import pyarrow as pa

from leakcheck.core.errors import InputError
from leakcheck.core.inputs import format_path
from leakcheck.readers.object_paths import DataPath, get_readable
from leakcheck.spec.read_options import ReadOptions

_CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
COMPRESSED_SUFFIXES = (*_CODECS, ".xz", ".zip")
# The minimum size of a read from an object store. A decompressor would otherwise send a request for each 64 kB.
_REQUEST_BYTES = 2**20


class RowTooLongError(InputError):
    """A row exceeds `ExecutionLimits.max_row_bytes`."""


def open_bytes(path: DataPath) -> IO[bytes]:
    """Open `path` for binary reading, decompressing it according to its suffix."""
    suffix = path.suffix.lower()
    if suffix == ".xz":
        return cast(IO[bytes], lzma.open(get_readable(path)))
    if suffix == ".zip":
        with zipfile.ZipFile(get_readable(path)) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
            if len(names) != 1:
                raise InputError(
                    f"{format_path(path)}: the archive contains {len(names)} files. Extract it, and name one."
                )
            try:
                return archive.open(names[0])
            except RuntimeError:
                raise InputError(
                    f"{format_path(path)}: the archive is encrypted, or uses an unsupported compression method. "
                    "Extract it, or save it again."
                ) from None
    buffer_size = None if isinstance(path, Path) else _REQUEST_BYTES
    return cast(IO[bytes], pa.input_stream(get_readable(path), _CODECS.get(suffix), buffer_size))


def verify_checksum(path: DataPath) -> None:
    """Read a compressed file to its trailing checksum, since corruption may first appear as an invalid row."""
    if path.suffix.lower() in COMPRESSED_SUFFIXES:
        with open_bytes(path) as stream:
            while stream.read(io.DEFAULT_BUFFER_SIZE):
                pass


def open_utf8(path: DataPath, read_options: ReadOptions) -> IO[bytes]:
    """Open `path` as bytes, transcoded from `read_options.encoding` to UTF-8."""
    return cast(IO[bytes], pa.transcoding_input_stream(open_bytes(path), read_options.encoding or "utf8", "utf8"))


def open_text(path: DataPath, read_options: ReadOptions) -> IO[str]:
    """Open `path` as text, without a byte-order mark and without newline translation."""
    return io.TextIOWrapper(open_utf8(path, read_options), encoding="utf-8-sig", newline="")


def find_last_line_end(block: bytes) -> int:
    """Return the offset after the last line terminator in `block`, or 0 if it has none."""
    return (block.rfind(b"\n") + 1) or (block.rfind(b"\r") + 1)


def iter_blocks(
    path: DataPath, read_options: ReadOptions, block_size: int, max_row_bytes: int, find_end: Callable[[bytes], int]
) -> Iterator[bytes]:
    """Yield the file as UTF-8, in blocks of about `block_size` bytes that start at a row.

    `find_end` returns the offset after a block's last complete row, or 0. At most `max_row_bytes` + 1 bytes
    are buffered, so a longer row raises `RowTooLongError` before the rest of it is read.
    """
    with open_utf8(path, read_options) as stream:
        pending = stream.read(min(block_size, max_row_bytes))
        while True:
            end = find_end(pending)
            partial_row_size = len(pending) - end
            if partial_row_size > max_row_bytes:
                raise RowTooLongError(
                    f"{format_path(path)}: a row is over {max_row_bytes >> 20} MB, or a quote in it is never "
                    "closed. Correct or delete that row, or save the table as Parquet."
                )
            next_bytes = stream.read(min(max(block_size, partial_row_size), max_row_bytes + 1 - partial_row_size))
            if not next_bytes:
                break
            if end:
                yield pending[:end]
            pending = pending[end:] + next_bytes
    yield pending
