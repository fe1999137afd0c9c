"""Keeps threads from slowing each other down on a partition of many short columns."""

from contextlib import AbstractContextManager, nullcontext
from threading import Lock

# A NumPy or Arrow call on fewer rows returns sooner than the GIL can pass to another thread and back.
MIN_CONCURRENT_ROWS = 4_000
# With fewer columns, the calls are too few to matter, and may be long ones on text or vectors.
MIN_SERIALIZED_COLUMNS = 200

_LOCK = Lock()


def limit_contention(row_count: int, column_count: int) -> AbstractContextManager[object]:
    """Return a context for work on each column of a partition. Only one thread at a time has a short, wide one."""
    return _LOCK if row_count < MIN_CONCURRENT_ROWS and column_count >= MIN_SERIALIZED_COLUMNS else nullcontext()
