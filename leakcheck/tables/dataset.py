"""The table with its split layout, and the distributed operations on it: scan, fold, join and fetch.

A function passed to these receives one partition or bucket, possibly on a remote worker, so build it with
`functools.partial` from a module-level function. Its result should be small. For a result that grows with the row
count, use the `held_*` methods, which leave it on the workers and return handles.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import replace
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
from msgspec import Struct, field

from leakcheck.core.facts import UndeclaredError, fact
from leakcheck.execution.workers import Handle, Workers, identity, map_reduce, zip_handles
from leakcheck.findings import Location
from leakcheck.readers.source_file import SourceFile
from leakcheck.stats.arrays import Ints, sum_elementwise
from leakcheck.tables.column_values import ColumnValues
from leakcheck.tables.contention import limit_contention
from leakcheck.tables.hash_join import KeyedRows, partition_by_key, select_duplicate_keys
from leakcheck.tables.layout import UNUSED_SEGMENT, Comparison, Layout
from leakcheck.tables.rows import Rows, SegmentIds, concatenate_rows
from leakcheck.tables.table import Table

# The columns that a function reads, or None for all of them.
ColumnSelection = Iterable[str] | None
type ColumnFunction = Callable[[Rows], ColumnValues]

# About 700 KB, which outweighs the fixed cost of storing a slice.
MIN_SLICE_KEYS = 50_000


class Dataset(Struct, frozen=True):
    """A table whose rows are assigned to the segments of `layout`."""

    table: Table
    layout: Layout
    # The row count of each segment.
    segment_sizes: Ints
    # For each partition, a handle to the `KeyedRows` of its annotated rows.
    row_annotations: Sequence[Handle] = ()
    # Columns that are computed from a partition each time that it is read. One may replace a stored column.
    computed_columns: Mapping[str, ColumnFunction] = field(default_factory=dict)

    @property
    def workers(self) -> Workers:
        return self.table.workers

    def size(self, segments: Iterable[int]) -> int:
        """Return the total row count of `segments`."""
        return int(self.segment_sizes[list(segments)].sum())

    def require_comparisons(self) -> tuple[Comparison, ...]:
        """Return the layout's comparisons. Raises `UnavailableError` if no rows are held out."""
        if not self.layout.comparisons:
            raise UndeclaredError("no rows are held out; add `data.test`, a split or fold column, or `backtests`")
        return self.layout.comparisons

    def get_split_files(self, split: str) -> list[SourceFile]:
        """Return the files of `split`, or those of the first source if the split was derived from it."""
        split_files = [file for file in self.table.files if file.source == split]
        return split_files or [file for file in self.table.files if file.source == self.table.sources[0]]

    def get_split_location(self, split: str) -> Location:
        """Return the location of the first file of `split`."""
        return Location(self.get_split_files(split)[0].path)

    def has_column(self, split: str, column: str) -> bool:
        """Return whether a file of `split` has `column`, without a type conflict."""
        type_conflicts = self.table.fields[column].type_conflicts
        return any(
            column in file.column_set and file.source not in type_conflicts for file in self.get_split_files(split)
        )

    def scan[T](self, function: Callable[[Rows], T], columns: ColumnSelection = None) -> list[T]:
        """Return `function` of each partition, in order. Unused rows are excluded, so a partition may be empty."""
        return self.workers.gather_results(self._wrap_function(function, columns), self._get_partition_handles())

    def fold[T](
        self, function: Callable[[Rows], T], merge: Callable[[list[T]], T], columns: ColumnSelection = None
    ) -> T:
        """Like `scan`, with the results reduced on the workers. `merge` must also accept its own results."""
        return map_reduce(self.workers, self._wrap_function(function, columns), merge, self._get_partition_handles())

    def join[T](
        self,
        emit: Callable[[Rows], KeyedRows],
        compare: Callable[[KeyedRows], T],
        columns: ColumnSelection = None,
        keys_per_row: int = 1,
    ) -> list[T]:
        """Hash-join the keys that `emit` gives each partition, and return `compare` of each bucket.

        `compare` receives only the keys that occur more than once, sorted by key and then by position. `keys_per_row`
        is the expected number of keys per row, and determines the bucket count.
        """
        return self.workers.gather_results(identity, self.held_join(emit, compare, columns, keys_per_row))

    def fetch(self, positions: Ints, columns: ColumnSelection = None) -> Rows:
        """Return the rows at `positions`, sorted and deduplicated. Locate one by searching `Rows.positions`."""
        return self.fold(partial(Rows.take_positions, positions=np.unique(positions)), concatenate_rows, columns)

    def held_scan(self, function: Callable[[Rows], object], columns: ColumnSelection = None) -> list[Handle]:
        """Like `scan`, but return handles to the results."""
        return self.workers.map_handles(self._wrap_function(function, columns), self._get_partition_handles())

    def held_join(
        self,
        emit: Callable[[Rows], KeyedRows],
        compare: Callable[[KeyedRows], object],
        columns: ColumnSelection = None,
        keys_per_row: int = 1,
    ) -> list[Handle]:
        """Like `join`, but return handles to the results."""
        handles, bucket_size = self._get_partition_handles(), self.workers.limits.keys_per_bucket
        key_count = self.table.row_count * keys_per_row
        bucket_count = -(-key_count // bucket_size)
        # Each task stores a slice per bucket. To keep those large, it takes several partitions unless they are remote.
        keys_per_task = 0 if self.workers.is_remote else min((bucket_count - 1) * MIN_SLICE_KEYS, bucket_size // 2)
        batch_size = keys_per_task * len(handles) // max(key_count, 1) + 1
        batches = list(map(list, batched(handles, batch_size, strict=False)))
        partition_keys = partial(_emit_to_buckets, self._wrap_function(emit, columns), bucket_count)
        return self.workers.shuffle_to_buckets(partition_keys, partial(_compare_bucket, compare), batches, bucket_count)

    def held_fetch(
        self, get_positions: Callable[[Any], Ints], handles: Sequence[Handle], columns: ColumnSelection
    ) -> list[Handle]:
        """For each handle, return a handle to the rows at `get_positions(value)`. Reads each partition once."""
        partition_starts = self.table.partition_starts
        requested_positions = self.workers.shuffle_to_buckets(
            partial(_partition_positions, get_positions, partition_starts), identity, handles, len(partition_starts)
        )
        take_requested = partial(_take_requested_rows, self._wrap_function(identity, columns))
        return self.workers.shuffle_to_buckets(
            take_requested,
            concatenate_rows,
            zip_handles(self._get_partition_handles(), requested_positions),
            len(handles),
        )

    def marked(self, handles: Sequence[Handle]) -> Dataset:
        """Return a dataset whose `Rows.annotations` are the `payload` of the `KeyedRows` in `handles`.

        A row without an entry is annotated with zeros.
        """
        partition_starts = self.table.partition_starts
        annotations = self.workers.shuffle_to_buckets(
            partial(_partition_by_position, partition_starts), KeyedRows.concatenate, handles, len(partition_starts)
        )
        return replace(self, row_annotations=annotations)

    def _get_partition_handles(self) -> list[Handle]:
        partitions = self.table.partitions
        return zip_handles(partitions, self.row_annotations) if self.row_annotations else list(partitions)

    def _wrap_function[T](self, function: Callable[[Rows], T], columns: ColumnSelection) -> Callable[[Any], T]:
        """Wrap `function` to receive a partition's used rows, with `columns`, segment ids and annotations."""
        names = None if columns is None else tuple(columns)
        computed = {name: read for name, read in self.computed_columns.items() if names is None or name in names}
        visit = partial(_apply_to_used_rows, self.layout.assign_segments, computed, names, function)
        return partial(_apply_with_annotations, visit) if self.row_annotations else visit


@fact
def build_dataset(table: Table, layout: Layout) -> Dataset:
    """Combine `table` and `layout`, counting the rows of each segment."""
    return Dataset(table, layout, table.reduce_partitions(partial(_count_segment_rows, layout), sum_elementwise))


def add_computed_columns(rows: Rows, functions: Mapping[str, ColumnFunction]) -> Rows:
    """Return `rows` with the result of each of `functions` as the column of its name."""
    return replace(rows, columns={**rows.columns, **{name: function(rows) for name, function in functions.items()}})


def _count_segment_rows(layout: Layout, rows: Rows) -> Ints:
    return np.bincount(layout.assign_segments(rows) - UNUSED_SEGMENT, minlength=len(layout.segments) + 1)[1:]


def _apply_to_used_rows[T](
    assign_segments: Callable[[Rows], SegmentIds],
    computed_columns: Mapping[str, ColumnFunction],
    columns: Sequence[str] | None,
    function: Callable[[Rows], T],
    rows: Rows,
) -> T:
    selected = add_computed_columns(rows, computed_columns) if computed_columns else rows
    selected = selected if columns is None else selected.select_columns(columns)
    assigned = replace(selected, segment_ids=assign_segments(rows))
    with limit_contention(len(assigned), len(assigned.columns)):
        return function(assigned.take(assigned.segment_ids != UNUSED_SEGMENT))


def _apply_with_annotations[T](visit: Callable[[Rows], T], partition: tuple[Rows, KeyedRows]) -> T:
    rows, keyed_rows = partition
    annotations = {name: np.zeros(len(rows), values.dtype) for name, values in keyed_rows.payload.items()}
    for name, values in keyed_rows.payload.items():
        annotations[name][keyed_rows.positions - rows.positions[0]] = values
    return visit(replace(rows, annotations=annotations))


def _emit_to_buckets(emit: Callable[[Any], KeyedRows], bucket_count: int, partitions: list[object]) -> list[KeyedRows]:
    slices = [partition_by_key(emit(partition), bucket_count) for partition in partitions]
    return slices[0] if len(slices) == 1 else list(map(KeyedRows.concatenate, zip(*slices, strict=True)))


def _compare_bucket[T](compare: Callable[[KeyedRows], T], partials: list[KeyedRows]) -> T:
    return compare(select_duplicate_keys(partials))


def _partition_by_position(partition_starts: Ints, keyed_rows: KeyedRows) -> list[KeyedRows]:
    partition_ids = np.searchsorted(partition_starts, keyed_rows.positions, "right") - 1
    return keyed_rows.split_by_bucket(partition_ids, len(partition_starts))


def _partition_positions(get_positions: Callable[[Any], Ints], partition_starts: Ints, value: object) -> list[Ints]:
    requested_positions = np.unique(get_positions(value))
    return np.split(requested_positions, np.searchsorted(requested_positions, partition_starts[1:]))


def _take_requested_rows(read_rows: Callable[[Any], Rows], partition: tuple[object, list[Ints]]) -> list[Rows]:
    rows = read_rows(partition[0])
    return [rows.take_positions(positions) for positions in partition[1]]
