"""The `Workers` protocol, which stores partitions and runs functions on them, and its thread implementation."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import get_ident
from typing import Any, Protocol

from leakcheck.core.limits import ExecutionLimits
from leakcheck.execution.spill import SpillFile, StoredValue, ValueStore

# An opaque reference to a value stored on the workers. A list of handles refers to the list of their values.
Handle = Any

# Each thread processes its own partition, so this also bounds their memory.
MAX_THREADS = 8


class Workers(Protocol):
    """An executor over stored values. Functions must be picklable, and must not rely on side effects."""

    # Whether data must be serialized to reach the workers.
    is_remote: bool
    limits: ExecutionLimits

    def count_threads(self) -> int:
        """Return how many functions can run concurrently."""

    def persist_results[T](self, function: Callable[[T], object], items: Iterable[T]) -> list[Handle]:
        """Apply `function` to each item, and return handles to the results."""

    def map_handles(self, function: Callable[[Any], object], handles: list[Handle]) -> list[Handle]:
        """Apply `function` to each stored value, and return handles to the results. Empties `handles`."""

    def gather_results[T](self, function: Callable[[Any], T], handles: Sequence[Handle]) -> list[T]:
        """Apply `function` to each stored value, and return the results in order."""

    def shuffle_to_buckets[T](
        self,
        partition: Callable[[Any], Sequence[T]],
        combine: Callable[[list[T]], object],
        handles: Sequence[Handle],
        bucket_count: int,
    ) -> list[Handle]:
        """Split each stored value into `bucket_count` slices with `partition`, and `combine` each bucket's slices."""


def zip_handles(first: Sequence[Handle], second: Sequence[Handle]) -> list[Handle]:
    """Return handles to the pairs of corresponding values."""
    return [list(pair) for pair in zip(first, second, strict=True)]


def identity[T](value: T) -> T:
    """Return `value`. Unlike a lambda, this function is picklable."""
    return value


def map_reduce[T](
    workers: Workers, function: Callable[[Any], T], merge: Callable[[list[T]], T], handles: Sequence[Handle]
) -> T:
    """Apply `function` to the stored values, and tree-reduce the results in order with the associative `merge`."""
    fan_in = workers.limits.merge_fan_in
    if len(handles) <= fan_in:
        return merge(workers.gather_results(function, handles))
    results = workers.map_handles(function, list(handles))
    batches = [results[start : start + fan_in] for start in range(0, len(results), fan_in)]
    return map_reduce(workers, merge, merge, batches)


class ThreadWorkers:
    """The `Workers` implementation for local threads. NumPy and Arrow release the GIL while they compute."""

    is_remote = False

    def __init__(self, limits: ExecutionLimits) -> None:
        self.limits = limits
        self._store = ValueStore(limits.memory_bytes)

    def count_threads(self) -> int:
        return get_thread_count()

    def persist_results[T](self, function: Callable[[T], object], items: Iterable[T]) -> list[Handle]:
        get_spill_file = _make_spill_file_getter()
        return map_in_threads(lambda item: self._store.store_value(function(item), get_spill_file()), items)

    def map_handles(self, function: Callable[[Any], object], handles: list[Handle]) -> list[Handle]:
        get_spill_file = _make_spill_file_getter()

        def map_handle(handle: Handle) -> StoredValue:
            inputs = _flatten_handle(handle)
            return _apply_to_handle(
                handle, lambda value: self._store.store_value(function(value), get_spill_file(), inputs)
            )

        return map_in_threads(map_handle, _consume_items(handles))

    def gather_results[T](self, function: Callable[[Any], T], handles: Sequence[Handle]) -> list[T]:
        return map_in_threads(lambda handle: _apply_to_handle(handle, function), handles)

    def shuffle_to_buckets[T](
        self,
        partition: Callable[[Any], Sequence[T]],
        combine: Callable[[list[T]], object],
        handles: Sequence[Handle],
        bucket_count: int,
    ) -> list[Handle]:
        get_spill_file = _make_spill_file_getter()

        def store_slices(value: Any) -> list[StoredValue]:
            return [self._store.store_value(bucket_slice, get_spill_file()) for bucket_slice in partition(value)]

        slices_by_value = self.gather_results(store_slices, handles)
        slices_by_bucket = [[slices[bucket] for slices in slices_by_value] for bucket in range(bucket_count)]
        slices_by_value.clear()
        return self.map_handles(combine, slices_by_bucket)


def _make_spill_file_getter() -> Callable[[], SpillFile]:
    """Return a getter of the calling thread's own spill file. Writes to a shared file would be serialized."""
    spill_files: defaultdict[int, SpillFile] = defaultdict(SpillFile)
    return lambda: spill_files[get_ident()]


def _apply_to_handle[T](handle: Handle, function: Callable[[Any], T]) -> T:
    """Return `function` of the value of `handle`, and release the pages that it read."""
    result = function(_load_handle(handle))
    for stored in _flatten_handle(handle):
        stored.release_pages()
    return result


def _load_handle(handle: Handle) -> Any:
    return [_load_handle(child) for child in handle] if isinstance(handle, list) else handle.load_value()


def _flatten_handle(handle: Handle) -> list[StoredValue]:
    return [stored for child in handle for stored in _flatten_handle(child)] if isinstance(handle, list) else [handle]


def get_thread_count() -> int:
    """Return the number of CPUs available to this process, at most `MAX_THREADS`."""
    return min(os.process_cpu_count() or 1, MAX_THREADS)


def map_in_threads[T, U](function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """Return `function` of each item, in order. `items` is consumed only slightly ahead of the threads."""
    results: list[U] = []
    pending: deque[Future[U]] = deque()
    with ThreadPoolExecutor(get_thread_count()) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > get_thread_count():
                results.append(pending.popleft().result())
        return results + [future.result() for future in pending]


def _consume_items[T](items: list[T]) -> Iterator[T]:
    """Yield and remove each item, so that it can be freed once it is processed."""
    while items:
        yield items.pop(0)
