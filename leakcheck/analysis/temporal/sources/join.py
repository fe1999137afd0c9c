"""A partitioned hash join of the audited rows and a source's events."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakcheck.execution.workers import Handle, Workers, identity, map_in_threads
from leakcheck.stats.arrays import Ints, sort_by_bucket
from leakcheck.tables.hash_join import KeyedRows, partition_by_key
from leakcheck.tables.rows import Rows

BYTES_PER_VALUE = 8


def join_by_key[T](
    workers: Workers,
    row_handles: Sequence[Handle],
    event_handles: Sequence[Handle],
    encode_events: Callable[[Rows], KeyedRows],
    process: Callable[[KeyedRows, KeyedRows], T],
    value_count: int,
) -> list[T]:
    """Return `process` of the rows and the events of each bucket, which are in their original order.

    `row_handles` refer to `KeyedRows`, and `event_handles` to partitions. Together they hold `value_count` values.
    """
    bucket_count, handles = -(-value_count // workers.limits.keys_per_bucket), [*row_handles, *event_handles]
    encode, combine = partial(_encode_partition, encode_events), partial(_process_bucket, process, len(row_handles))
    if workers.is_remote or value_count * BYTES_PER_VALUE > workers.limits.memory_bytes:
        split = partial(_split_partition, encode, bucket_count)
        return workers.gather_results(identity, workers.shuffle_to_buckets(split, combine, handles, bucket_count))
    # Both tables are in this process's memory, so a shuffle would only add a copy of them.
    partitions = workers.gather_results(encode, handles)
    orders = map_in_threads(lambda rows: sort_by_bucket(rows.keys % np.uint64(bucket_count), bucket_count), partitions)

    def process_bucket(index: int) -> T:
        selections = [(rows, order[slices[index]]) for rows, (order, slices) in zip(partitions, orders, strict=True)]
        return process(_gather_rows(selections[: len(row_handles)]), _gather_rows(selections[len(row_handles) :]))

    return map_in_threads(process_bucket, range(bucket_count))


def _gather_rows(selections: Sequence[tuple[KeyedRows, Ints]]) -> KeyedRows:
    """Return the concatenation of each partition's entries at its indices, with no intermediate copy."""
    ends = np.cumsum([len(indices) for _, indices in selections]).tolist()

    def gather_column(columns: Sequence[NDArray[Any]]) -> NDArray[Any]:
        output = np.empty(ends[-1], columns[0].dtype)
        for column, (_, indices), end in zip(columns, selections, ends, strict=True):
            # In the default mode, `take` writes to a temporary array.
            column.take(indices, out=output[end - len(indices) : end], mode="clip")
        return output

    partitions = [rows for rows, _ in selections]
    return KeyedRows(
        gather_column([rows.keys for rows in partitions]),
        gather_column([rows.positions for rows in partitions]),
        gather_column([rows.segment_ids for rows in partitions]),
        {name: gather_column([rows.payload[name] for rows in partitions]) for name in partitions[0].payload},
    )


def _encode_partition(encode_events: Callable[[Rows], KeyedRows], partition: Rows | KeyedRows) -> KeyedRows:
    return encode_events(partition) if isinstance(partition, Rows) else partition


def _split_partition(
    encode: Callable[[Rows | KeyedRows], KeyedRows], bucket_count: int, partition: Rows | KeyedRows
) -> list[KeyedRows]:
    return partition_by_key(encode(partition), bucket_count)


def _process_bucket[T](
    process: Callable[[KeyedRows, KeyedRows], T], row_slice_count: int, slices: list[KeyedRows]
) -> T:
    return process(KeyedRows.concatenate(slices[:row_slice_count]), KeyedRows.concatenate(slices[row_slice_count:]))
