"""The time range of each segment, and the rows that are later than a cutoff."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.core.facts import fact
from leakcheck.findings import TimelineSpan
from leakcheck.stats.arrays import Floats, Ints
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows
from leakcheck.tables.time_columns import TimeColumn, TimeColumns


class TimeRanges(Struct, frozen=True):
    """Each array has one entry per segment. The bounds are NaN if no row has a time."""

    time_column: TimeColumn
    min_times: Floats
    max_times: Floats
    row_counts: Ints

    def get_min_time(self, segment_ids: Iterable[int]) -> float:
        """Return the earliest time in `segment_ids`, or NaN."""
        return float(np.fmin.reduce(self.min_times[list(segment_ids)], initial=np.nan))

    def get_max_time(self, segment_ids: Iterable[int]) -> float:
        """Return the latest time in `segment_ids`, or NaN."""
        return float(np.fmax.reduce(self.max_times[list(segment_ids)], initial=np.nan))

    def count_rows(self, segment_ids: Iterable[int]) -> int:
        """Return the number of rows in `segment_ids` that have a time."""
        return int(self.row_counts[list(segment_ids)].sum())

    def build_span(self, role: str, segment_ids: Sequence[int]) -> TimelineSpan:
        """Return the time range of `segment_ids` as chart data."""
        start, end = self.get_min_time(segment_ids), self.get_max_time(segment_ids)
        return TimelineSpan(role, start, end, self.count_rows(segment_ids))


class RowsAfterCutoff(Struct, frozen=True):
    """The rows that are later than their segment's cutoff, and the counts of those that equal it or have no time."""

    positions: Ints
    tied_count: int
    missing_time_count: int


@fact
def compute_time_ranges(dataset: Dataset, time_columns: TimeColumns) -> TimeRanges:
    """Return the range of `time` in each segment."""
    time_column = time_columns.require_time()
    compute_ranges = partial(_compute_segment_ranges, time_column, len(dataset.layout.segments))
    min_times, max_times, row_counts = zip(*dataset.scan(compute_ranges, [time_column.name]), strict=True)
    return TimeRanges(time_column, np.fmin.reduce(min_times), np.fmax.reduce(max_times), np.sum(row_counts, axis=0))


def find_rows_after_cutoff(dataset: Dataset, time_column: TimeColumn, cutoffs: Floats) -> RowsAfterCutoff:
    """Compare `time_column` with `cutoffs`, which has one entry per segment. A NaN entry exempts its segment."""
    partials = dataset.scan(partial(_compare_with_cutoffs, time_column, cutoffs), [time_column.name])
    positions, tied_counts, missing_counts = zip(*partials, strict=True)
    return RowsAfterCutoff(np.concatenate(positions), sum(tied_counts), sum(missing_counts))


def compute_time_span(dataset: Dataset, time_column: TimeColumn, positions: Ints, role: str) -> TimelineSpan | None:
    """Return the time range of the rows at `positions`, or None if none of them has a time."""
    extremes = np.concatenate(dataset.scan(partial(_find_time_extremes, time_column, positions), [time_column.name]))
    return TimelineSpan(role, float(extremes.min()), float(extremes.max()), len(positions)) if len(extremes) else None


def _find_time_extremes(time_column: TimeColumn, positions: Ints, rows: Rows) -> Floats:
    times = time_column.read_times(rows)[rows.find_indices(positions)]
    times = times[~np.isnan(times)]
    return np.array([times.min(), times.max()] if len(times) else [])


def _compute_segment_ranges(time_column: TimeColumn, segment_count: int, rows: Rows) -> tuple[Floats, Floats, Ints]:
    times, segment_ids = time_column.read_times(rows), rows.segment_ids.astype(np.intp)
    min_times, max_times = np.full(segment_count, np.nan), np.full(segment_count, np.nan)
    np.fmin.at(min_times, segment_ids, times)
    np.fmax.at(max_times, segment_ids, times)
    return min_times, max_times, np.bincount(segment_ids[~np.isnan(times)], minlength=segment_count)


def _compare_with_cutoffs(time_column: TimeColumn, cutoffs: Floats, rows: Rows) -> tuple[Ints, int, int]:
    times, row_cutoffs = time_column.read_times(rows), cutoffs[rows.segment_ids]
    return (
        rows.positions[times > row_cutoffs],
        int(np.count_nonzero(times == row_cutoffs)),
        int(np.count_nonzero(np.isnan(times) & ~np.isnan(row_cutoffs))),
    )
