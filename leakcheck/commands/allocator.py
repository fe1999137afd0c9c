"""Makes glibc reuse the memory of temporary arrays. By default, faulting it in again takes a tenth of an audit.

This changes process-wide state, so only the CLI may call it, before it starts a thread.
"""

import ctypes
import sys

# The parameters of `mallopt`.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
# Freed memory is kept up to about the temporary arrays of a few partitions.
RETAINED_BYTES = 256 * 2**20
# glibc's limit. A larger array has a mapping of its own.
MAX_HEAP_ARRAY_BYTES = 32 * 2**20


def retain_freed_memory() -> None:
    """Configure `malloc`, if it is glibc's."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(M_TRIM_THRESHOLD, RETAINED_BYTES)
        mallopt(M_MMAP_THRESHOLD, MAX_HEAP_ARRAY_BYTES)
        # NumPy allocates while it holds the GIL, so an arena per thread would only retain more memory.
        mallopt(M_ARENA_MAX, 1)
