"""The `Workers` implementation for a Dask cluster.

Every handle is a task that can be recomputed from the input files, so the loss of a worker is recoverable.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from operator import call, getitem, itemgetter
from typing import Any

lazy from distributed import CancelledError, KilledWorker

from leakcheck.core.errors import InputError
from leakcheck.core.limits import ExecutionLimits
from leakcheck.core.version import VERSION
from leakcheck.execution.workers import Handle, identity

# Long enough for a cluster that is still starting.
FIRST_WORKER_TIMEOUT_SECONDS = 120
# A shuffle has one task per partition and batch of buckets. Batching bounds the task count.
BUCKET_BATCHES_PER_THREAD = 4


class DaskWorkers:
    """A client of the Dask scheduler at `address`. Raises `InputError` if the cluster is unusable."""

    is_remote = True

    def __init__(self, address: str, limits: ExecutionLimits) -> None:
        self.limits = limits
        try:
            from dask import config
            from distributed import Client
        except ImportError:
            raise InputError('--scheduler needs Dask. Install the `dask` extra: pip install ".[dask]"') from None
        with ExitStack() as cleanup:
            # This warning advises loading the data with Dask, which a leakcheck user cannot do.
            cleanup.enter_context(config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}))
            try:
                self._client = Client(address, timeout=limits.connect_timeout_seconds, set_as_default=False)
                cleanup.callback(self._client.close)
                # An adaptive cluster starts a worker only for a task, and keeps it only while it holds a result.
                self._keepalive_future = self._client.submit(int, pure=False)
                self._client.wait_for_workers(1, FIRST_WORKER_TIMEOUT_SECONDS)
            except (OSError, ValueError) as error:
                raise InputError(
                    f"{address}: cannot connect to a Dask cluster ({error}). Check the address and its workers."
                ) from None
            if any(version != VERSION for version in self._client.run(_make_version_getter()).values()):
                raise InputError(f"{address}: a worker does not have leakcheck {VERSION}. Install it on every worker.")
            self._resources = cleanup.pop_all()

    def close(self) -> None:
        self._resources.close()

    def count_threads(self) -> int:
        return max(sum(self._client.nthreads().values()), 1)

    def persist_results[T](self, function: Callable[[T], object], items: Iterable[T]) -> list[Handle]:
        return [self._client.submit(partial(function, item), pure=False) for item in items]

    def map_handles(self, function: Callable[[Any], object], handles: list[Handle]) -> list[Handle]:
        results = self._submit_map(function, handles)
        handles.clear()
        return results

    def gather_results[T](self, function: Callable[[Any], T], handles: Sequence[Handle]) -> list[T]:
        try:
            return list(self._client.gather(self._submit_map(function, handles)))
        except (CancelledError, KilledWorker) as error:
            raise InputError(
                f"a task failed on the Dask cluster ({type(error).__name__}). Its workers may need more memory."
            ) from None

    def shuffle_to_buckets[T](
        self,
        partition: Callable[[Any], Sequence[T]],
        combine: Callable[[list[T]], object],
        handles: Sequence[Handle],
        bucket_count: int,
    ) -> list[Handle]:
        partitioned, combined = self._submit_map(partition, handles), []
        batch_size = -(-bucket_count // (BUCKET_BATCHES_PER_THREAD * self.count_threads()))
        for start in range(0, bucket_count, batch_size):
            batch_slices = self._submit_map(itemgetter(slice(start, start + batch_size)), partitioned)
            [batch] = self._submit_map(partial(_combine_buckets, combine), [batch_slices])
            indices = range(min(batch_size, bucket_count - start))
            combined += self._client.map(getitem, [batch] * len(indices), indices, pure=False)
        return combined

    def _submit_map(self, function: Callable[[Any], object], handles: Sequence[Handle]) -> list[Handle]:
        # A function may carry megabytes of reference rows. As a future, it is sent to each worker only once.
        function_future = self._client.submit(partial(identity, function), pure=False)
        return list(self._client.map(call, [function_future] * len(handles), handles, pure=False))


def _combine_buckets[T, U](combine: Callable[[list[T]], U], partitioned: list[Sequence[T]]) -> list[U]:
    return [combine(list(bucket)) for bucket in zip(*partitioned, strict=True)]


def _make_version_getter() -> Callable[[], str | None]:
    # A nested function is pickled by value, so it can run where leakcheck is not installed.
    def get_installed_version() -> str | None:
        try:
            from leakcheck.core import version
        except ImportError:
            return None
        return version.VERSION

    return get_installed_version
