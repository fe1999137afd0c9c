"""Sorted events, in which each row's window is a slice, and the instants that bounds denote."""

from collections.abc import Callable, Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field
from functools import cached_property, partial
from math import isinf

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from leakcheck.analysis.temporal.sources.aggregates import build_range_query, query_element
from leakcheck.analysis.temporal.sources.definitions import (
    AFTER_TIME,
    DEADLINE,
    MONTH_ANCHORS,
    TIME_AGGREGATES,
    Bound,
    Measure,
    Window,
)
from leakcheck.core.grids import SECONDS_PER_DAY
from leakcheck.readers.dates import convert_local_to_utc
from leakcheck.stats.arrays import Floats, Ints, concatenate_ranges
from leakcheck.tables.time_columns import TimeColumn

# 1970-01-01 was a Thursday.
_EPOCH_WEEKDAY = 3


class JoinColumns(Struct, frozen=True):
    """The time columns of a join: `row_time` of the audited table, and the others of the source."""

    row_time: TimeColumn
    event_time: str
    available_at: str | None


@dataclass(frozen=True)
class EventIndex:
    """Events sorted by block and then by time. The events of row i are those of block `row_block_ids[i]`."""

    columns: JoinColumns
    # The unsorted values of each source column, and the indices that sort them.
    events: Mapping[str, Floats]
    order: Ints
    # The block id and the time of each sorted event, as the real and the imaginary part, which NumPy orders so.
    sort_keys: NDArray[np.complex128]
    row_block_ids: Ints
    row_times: Floats
    _indices_by_bound: dict[Bound, Ints] = field(default_factory=dict, init=False)

    def read_column(self, name: str) -> Floats:
        """Return the sorted values of the source column `name`."""
        return self.events[name].take(self.order)

    def locate_bound(self, bound: Bound) -> Ints:
        """Return for each row the index of its first event after `bound`, or the end of its block."""
        if (indices := self._indices_by_bound.get(bound)) is None:
            indices = self._indices_by_bound[bound] = self._search_bound(bound)
        return indices

    def _search_bound(self, bound: Bound) -> Ints:
        if isinf(bound.offset):
            return self._block_starts[self.row_block_ids + (bound.offset > 0)]
        if bound == DEADLINE and not self.columns.row_time.field.is_date_only:
            return self.locate_bound(AFTER_TIME)
        queries = pack_keys(self.row_block_ids, resolve_bound(bound, self.row_times, self.columns.row_time))
        if not (bound.is_after_ties and len(self.sort_keys)):
            return np.searchsorted(self.sort_keys, queries)
        indices = self.locate_bound(Bound(bound.offset, bound.anchor)).copy()
        is_tied = self.sort_keys.take(indices, mode="clip") == queries
        indices[is_tied] = np.searchsorted(self.sort_keys, queries[is_tied], "right")
        return indices

    @cached_property
    def _block_starts(self) -> Ints:
        sizes = np.bincount(self.sort_keys.real.astype(np.int64), minlength=len(self.row_times))
        return np.cumulative_sum(sizes, include_initial=True)

    def locate_windows(self, windows: Sequence[Window]) -> tuple[Ints, Ints]:
        """Return the start and end indices of `windows`, each with shape (len(windows), row count)."""
        starts = np.array([self.locate_bound(window.start) for window in windows])
        ends = np.array([self.locate_bound(window.end) for window in windows])
        if (available_by := windows[0].available_by) and not needs_pairs(self.columns, windows[0]):
            ends = np.minimum(ends, self.locate_bound(available_by))
        return starts, np.maximum(starts, ends)

    def select_available(self, available_by: Bound, row_indices: Ints, starts: Ints, ends: Ints) -> EventIndex:
        """Return an index with one block per row of `row_indices`: the events of its slice that it could read."""
        assert self.columns.available_at
        row_times = self.row_times[row_indices]
        block_ids, indices = expand_slices(starts, ends)
        limits = resolve_bound(available_by, row_times, self.columns.row_time)[block_ids]
        available_times = self.events[self.columns.available_at][self.order[indices]]
        is_kept = available_times <= limits if available_by.is_after_ties else available_times < limits
        indices = indices[is_kept]
        sort_keys = pack_keys(block_ids[is_kept], self.sort_keys.imag[indices])
        return replace(
            self,
            order=self.order[indices],
            sort_keys=sort_keys,
            row_block_ids=np.arange(len(starts)),
            row_times=row_times,
        )

    def build_query(self, measure: Measure) -> Callable[[Ints, Ints], Floats]:
        """Return a function from the indices of `locate_windows` to the values of `measure`."""
        aggregate, time_column = measure.aggregate, self.columns.row_time
        column = self.columns.event_time if aggregate in TIME_AGGREGATES else measure.column
        if aggregate == "count" and not measure.columns:
            return lambda starts, ends: (ends - starts) * 1.0
        if aggregate in ("first", "last") and column and not (measure.filter or np.isnan(self.events[column]).any()):
            # These read one event per row, so the column need not be sorted.
            return partial(query_element, self.events[column], self.order, aggregate == "first")
        values = self.read_column(column) if column else np.zeros(len(self.order))
        is_kept = np.full(len(values), True) if aggregate == "latest" else ~np.isnan(values)
        if category := measure.filter:
            passes_filter = category.match_events(self.read_column(category.column))
            values, is_kept = (
                (passes_filter * 1.0, is_kept) if aggregate == "fraction" else (values, is_kept & passes_filter)
            )
        kept_counts = None if is_kept.all() else np.cumulative_sum(is_kept, include_initial=True)
        values, row_times = values if kept_counts is None else values[is_kept], self.row_times
        if aggregate in ("days_since_last", "distinct_days"):
            values, row_times = (time_column.to_local_time(times) // SECONDS_PER_DAY for times in (values, row_times))
        query_range = build_range_query(aggregate, values)

        def query_measure(starts: Ints, ends: Ints) -> Floats:
            if kept_counts is not None:
                starts, ends = kept_counts[starts], kept_counts[ends]
            if aggregate in ("count", "any"):
                return (ends - starts if aggregate == "count" else ends > starts) * 1.0
            return row_times - query_range(starts, ends) if "since" in aggregate else query_range(starts, ends)

        return query_measure


def expand_slices(starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Return for each element of each slice the slice's index and the element's."""
    return np.repeat(np.arange(len(starts)), ends - starts), concatenate_ranges(starts, ends - starts)


def resolve_bound(bound: Bound, row_times: Floats, time_column: TimeColumn) -> Floats:
    """Return the instant that `bound` denotes for each of `row_times`."""
    match bound.anchor:
        case "time":
            return row_times + bound.offset
        case "fixed":
            return np.full(len(row_times), bound.offset)
        case "deadline":
            return time_column.compute_upper_bounds(row_times)
    days, times_of_day = np.divmod(time_column.to_local_time(row_times), SECONDS_PER_DAY)
    if bound.anchor in MONTH_ANCHORS:
        dates = days.astype(np.int64).astype("datetime64[D]")
        months = dates.astype("datetime64[M]")
        period_start = months - (months.astype(np.int64) % MONTH_ANCHORS[bound.anchor]).astype("timedelta64[M]")
        first_day, next_first_day = (
            (period_start + np.timedelta64(int(bound.offset) + step, "M")).astype("datetime64[D]").astype(np.int64)
            for step in (0, 1)
        )
        same_day = np.minimum(first_day + (dates - months).astype(np.int64), next_first_day - 1)
        is_same_day = bound.anchor == "months"
        local_times = same_day * SECONDS_PER_DAY + times_of_day if is_same_day else first_day * float(SECONDS_PER_DAY)
    else:
        first_day = days - (days + _EPOCH_WEEKDAY) % 7 if bound.anchor == "week" else days
        local_times = first_day * SECONDS_PER_DAY + bound.offset
    return convert_local_to_utc(local_times, time_column.timezone) if time_column.timezone else local_times


def needs_pairs(columns: JoinColumns, window: Window) -> bool:
    """Return whether the events of `window` are not a slice, because they are filtered by another time column."""
    return bool(window.available_by and columns.available_at and not window.is_by_availability)


def pack_keys(block_ids: Ints, times: Floats) -> NDArray[np.complex128]:
    keys = np.empty(len(times), np.complex128)
    keys.real, keys.imag = block_ids, times
    return keys
