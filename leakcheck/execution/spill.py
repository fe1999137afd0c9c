"""Stores values in memory up to a limit, and spills the arrays of further values to temporary files.

Only values that this process created are unpickled, and no other process can open the files.
"""

import mmap
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from tempfile import TemporaryFile, gettempdir
from threading import Lock
from typing import IO, Any
from weakref import finalize

import pyarrow as pa
from msgspec import Struct

from leakcheck.core.errors import InputError

# Arrow and SIMD instructions need buffers aligned to this many bytes.
_ALIGNMENT = 64
# On a page fault, Linux also maps the neighboring pages, within an aligned block of at most this size.
_FAULT_AROUND_BYTES = 2 * 2**20


class SpillFile:
    """An unlinked temporary file that one thread writes, and then any thread may read. It closes when unreferenced."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None

    def append_buffer(self, data: memoryview) -> _Span:
        """Write `data` at the next aligned offset, and return its byte range."""
        try:
            if self._file is None:
                self._file = TemporaryFile(prefix="leakcheck-")  # noqa: SIM115
                finalize(self, self._file.close)
            self._file.write(bytes(-self._file.tell() % _ALIGNMENT or _ALIGNMENT))
            start = self._file.tell()
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"{gettempdir()}: the data exceeds `memory_bytes`, and cannot be spilled here ({error.strerror}). "
                "Set TMPDIR to a directory with more free space."
            ) from None
        return _Span(self, start, start + len(data))

    @cached_property
    def mapped_view(self) -> memoryview:
        """A read-only memory map of the file. Nothing may be appended after the first access."""
        assert self._file
        return memoryview(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))

    def release_pages(self, start: int, end: int) -> None:
        """Evict the byte range and its neighbors from this process's resident memory, if the platform supports it."""
        if isinstance(mapping := self.mapped_view.obj, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED") and end > start:
            start -= start % _FAULT_AROUND_BYTES
            mapping.madvise(mmap.MADV_DONTNEED, start, end - start + -end % _FAULT_AROUND_BYTES)


class _Span(Struct, frozen=True):
    spill_file: SpillFile
    start: int
    end: int

    def get_view(self) -> memoryview:
        return self.spill_file.mapped_view[self.start : self.end]


@dataclass(frozen=True, eq=False)
class StoredValue:
    """A value or, if it has `spans`, its pickle with the arrays out of band. Arrays are paged in on access."""

    value: Any
    spans: tuple[_Span, ...] = ()

    def load_value(self) -> Any:
        """Return the value. If it was spilled, its arrays are read-only views of the spill files."""
        return pickle.loads(self.value, buffers=map(_Span.get_view, self.spans)) if self.spans else self.value

    def release_pages(self) -> None:
        """Release the memory that reading the arrays paged in. The arrays stay valid."""
        # Within a spill file, the arrays of one value are contiguous.
        for spill_file in {span.spill_file for span in self.spans}:
            file_spans = [span for span in self.spans if span.spill_file is spill_file]
            spill_file.release_pages(min(span.start for span in file_spans), max(span.end for span in file_spans))


class ValueStore:
    """A thread-safe store that keeps at most `memory_bytes` of arrays in memory."""

    def __init__(self, memory_bytes: int) -> None:
        self._free_bytes = memory_bytes
        # Finalizers may run while the lock is held, so they only append the freed size here.
        self._freed_sizes: list[int] = []
        self._lock = Lock()

    def store_value(self, value: object, spill_file: SpillFile, inputs: Sequence[StoredValue] = ()) -> StoredValue:
        """Store `value`, in `spill_file` if it does not fit. Arrays shared with its `inputs` are not written again."""
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        arrays = [buffer.raw() for buffer in buffers]
        spans_by_buffer = {_get_buffer_key(span.get_view()): span for stored in inputs for span in stored.spans}
        shared_spans = [spans_by_buffer.get(_get_buffer_key(data)) if spans_by_buffer else None for data in arrays]
        size = sum(map(len, arrays))
        if size and (any(shared_spans) or not self._try_reserve(size)):
            spans = (span or spill_file.append_buffer(data) for span, data in zip(shared_spans, arrays, strict=True))
            return StoredValue(pickled, tuple(spans))
        stored = StoredValue(value)
        finalize(stored, self._freed_sizes.append, size)
        return stored

    def _try_reserve(self, size: int) -> bool:
        with self._lock:
            while self._freed_sizes:
                self._free_bytes += self._freed_sizes.pop()
            has_capacity = size <= self._free_bytes
            self._free_bytes -= size * has_capacity
            return has_capacity


def _get_buffer_key(data: memoryview) -> tuple[int, int]:
    return pa.py_buffer(data).address, len(data)
