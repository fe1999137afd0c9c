"""Divides the rows of a sample pair into periods: by the declared time, or else by file."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import override

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.sample_pairs import SamplePair, SamplePairs, SplitPair
from leakcheck.core.facts import Lazy, fact
from leakcheck.core.grids import MAX_MAGNITUDE, SECONDS_PER_DAY, Grid, build_calendar_grid, build_numeric_grid
from leakcheck.readers.source_file import SourceFile
from leakcheck.stats.arrays import Bools, Floats, Ints, select_finite, sum_elementwise
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows
from leakcheck.tables.time_columns import TimeColumn, TimeColumns

# Two years still have daily periods. Finer periods only locate an onset better, since runs of them are tested too.
MAX_PERIODS = 750
# A wide table gets fewer periods, so that the counts of all its columns stay within a few tens of megabytes.
MAX_PERIOD_COLUMNS = 100_000
MIN_ROWS_PER_PERIOD = 5
# Over a longer span, hourly periods would show little but the daily cycle.
MAX_HOURLY_SPAN_DAYS = 14
# Times further than their own range from these quantiles are outliers, and join the first or last period.
TRIMMED_TIME_FRACTION = 0.005
# Without a time, the reference rows form this many blocks of consecutive rows.
REFERENCE_BLOCK_COUNT = 128


@dataclass(frozen=True)
class PeriodAxis(ABC):
    """Numbers the periods of the current rows from 0. Those of the reference rows follow them."""

    split_pair: SplitPair
    period_count: int
    reference_period_count: int

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that `assign_periods` reads."""
        return ()

    @property
    def step_ratio(self) -> float | None:
        """The duration of a reference period over that of a current one, or None if periods have no duration."""
        return None

    @abstractmethod
    def _find_periods(self, rows: Rows, is_reference: bool) -> Ints:
        """Return each row's period, from 0, if it were a current or a reference row. Without a time, it is -1."""

    def assign_periods(self, rows: Rows) -> Ints:
        """Return each row's period, or -1 for a row that has no time or is in neither sample."""
        periods = np.full(len(rows), -1)
        if (is_current := rows.is_in_segments(self.split_pair.current_segments)).any():
            periods = np.where(is_current, self._find_periods(rows, is_reference=False), periods)
        if (is_reference := rows.is_in_segments(self.split_pair.reference_segments)).any():
            indices = self._find_periods(rows, is_reference=True)
            periods = np.where(is_reference & (indices >= 0), indices + self.period_count, periods)
        return periods

    def group_periods(self, max_count: int) -> Ints:
        """Return, for each current period, its index among about `max_count` or fewer longer ones, for display."""
        return np.arange(self.period_count) // -(-self.period_count // max_count)


@dataclass(frozen=True)
class TimeAxis(PeriodAxis):
    """Periods of equal duration. The grids are in local time."""

    time_column: TimeColumn
    grid: Grid
    reference_grid: Grid

    @property
    @override
    def columns(self) -> tuple[str, ...]:
        return (self.time_column.name,)

    @property
    @override
    def step_ratio(self) -> float:
        return self.reference_grid.step / self.grid.step

    @override
    def _find_periods(self, rows: Rows, is_reference: bool) -> Ints:
        times, grid = _read_local_times(self.time_column, rows), self.reference_grid if is_reference else self.grid
        return np.where(np.isnan(times), -1, np.searchsorted(grid.edges[1:-1], times, "right"))

    def is_within(self, rows: Rows, periods: range) -> Bools:
        """Return whether the time of each row, of any split, lies in the current `periods`."""
        times = _read_local_times(self.time_column, rows)
        return (times >= self.grid.edges[periods.start]) & (times < self.grid.edges[periods.stop])

    @override
    def group_periods(self, max_count: int) -> Ints:
        starts = self.grid.edges[:-1]
        grid = _build_grid(self.time_column, starts[0], starts[-1], max_count, self.grid.step)
        return np.searchsorted(grid.edges[1:-1], starts, "right")


@dataclass(frozen=True)
class FileAxis(PeriodAxis):
    """Periods of consecutive files, in the order of the numbers in their names."""

    # The table's files, and the period of each, which matters only for those with current rows.
    files: tuple[SourceFile, ...]
    file_periods: Ints
    # The reference rows lie in this range of positions.
    reference_positions: range

    @override
    def _find_periods(self, rows: Rows, is_reference: bool) -> Ints:
        if not is_reference:
            return self.file_periods[find_file_indices(self.files, rows)]
        offsets = rows.positions - self.reference_positions.start
        return offsets * self.reference_period_count // len(self.reference_positions)


class Periods(Struct, frozen=True):
    """An axis for each pair of splits whose current rows have several times or files. Folds have none."""

    by_sample_pair: Mapping[SamplePair, PeriodAxis]
    # The reference rows and the current rows without a valid `time`, if that is declared and files are not the periods.
    untimed_counts: Mapping[SamplePair, tuple[int, int]]


@fact
def build_periods(sample_pairs: SamplePairs, dataset: Dataset, time_columns: Lazy[TimeColumns]) -> Periods:
    """Choose the finest periods that the row and column counts allow."""
    axes, untimed_counts = dict[SamplePair, PeriodAxis](), dict[SamplePair, tuple[int, int]]()
    for sample_pair in sample_pairs.all_pairs:
        if sample_pair.split_pair.is_fold:
            continue
        max_count = min(MAX_PERIODS, MAX_PERIOD_COLUMNS // (len(sample_pair.features) + 1))
        max_count = max(min(max_count, dataset.size(sample_pair.split_pair.current_segments) // MIN_ROWS_PER_PERIOD), 2)
        time_axis = (time := time_columns.get().time) and _build_time_axis(sample_pair, time, max_count)
        if axis := time_axis or _build_file_axis(sample_pair.split_pair, dataset, max_count):
            axes[sample_pair] = axis
        if time and not isinstance(axis, FileAxis):
            count_rows = partial(_count_untimed_rows, time, sample_pair.split_pair)
            reference_count, current_count = dataset.fold(count_rows, sum_elementwise, [time.name]).tolist()
            untimed_counts[sample_pair] = reference_count, current_count
    return Periods(axes, untimed_counts)


def _count_untimed_rows(time_column: TimeColumn, split_pair: SplitPair, rows: Rows) -> Ints:
    untimed = rows.take(np.isnan(time_column.read_times(rows)))
    all_segments = split_pair.reference_segments, split_pair.current_segments
    return np.array([np.count_nonzero(untimed.is_in_segments(segments)) for segments in all_segments])


def _read_local_times(time_column: TimeColumn, rows: Rows) -> Floats:
    return time_column.to_local_time(time_column.read_times(rows))


def _build_time_axis(sample_pair: SamplePair, time_column: TimeColumn, max_count: int) -> TimeAxis | None:
    times = _read_local_times(time_column, sample_pair.sample)[sample_pair.row_indices]
    reference_times, current_times = map(select_finite, np.split(times, sample_pair.design.sample_sizes[:1]))
    if not (len(reference_times) and (grid := build_time_grid(time_column, current_times, max_count))):
        return None
    reference_grid = _build_grid(time_column, *_find_time_range(reference_times), 2 * max_count + 100, grid.step)
    if len(grid.edges) < 3:
        return None
    period_counts = len(grid.edges) - 1, len(reference_grid.edges) - 1
    return TimeAxis(sample_pair.split_pair, *period_counts, time_column, grid, reference_grid)


def build_time_grid(
    time_column: TimeColumn, times: Floats, max_count: int, bounds: tuple[float, float] | None = None
) -> Grid | None:
    """Return at most about `max_count` periods for the finite `times`, or None if they are all equal.

    The periods cover `times`, and their `bounds` if they are a sample, except for outliers.
    """
    if len(distinct_times := np.unique(times.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE))) < 2:
        return None
    # Periods shorter than the interval between rows would alternate between full and empty.
    # Monthly data has a median spacing of 31 days, above the mean month. The factor 0.95 still allows monthly periods.
    min_step = 0.95 * float(np.median(np.diff(distinct_times)))
    return _build_grid(time_column, *_find_time_range(times, bounds or ()), max_count, min_step)


def _find_time_range(times: Floats, bounds: Sequence[float] = ()) -> tuple[float, float]:
    candidates = np.clip(np.append(times, bounds), -MAX_MAGNITUDE, MAX_MAGNITUDE)
    fractions = [TRIMMED_TIME_FRACTION, 1 - TRIMMED_TIME_FRACTION]
    low, high = np.quantile(candidates[: len(times)], fractions, method="nearest")
    inliers = candidates[(low - candidates <= high - low) & (candidates - high <= high - low)]
    return float(inliers.min()), float(inliers.max())


def _build_grid(time_column: TimeColumn, low: float, high: float, max_count: int, min_step: float) -> Grid:
    if not time_column.is_datetime:
        return build_numeric_grid(low, high, max_count, min_step)
    min_step = max(min_step, SECONDS_PER_DAY * (high - low > MAX_HOURLY_SPAN_DAYS * SECONDS_PER_DAY))
    grid = build_calendar_grid(low, high, max_count, min_step)
    # Periods of two days would straddle the boundaries of weeks.
    is_two_days = grid.step == 2 * SECONDS_PER_DAY
    return build_calendar_grid(low, high, max_count, 7 * SECONDS_PER_DAY) if is_two_days else grid


def _build_file_axis(split_pair: SplitPair, dataset: Dataset, max_count: int) -> FileAxis | None:
    files = dataset.table.files
    if len(dataset.get_split_files(split_pair.splits[-1])) < 2:
        return None
    reference_counts, current_counts = dataset.fold(partial(_count_file_rows, files, split_pair), sum_elementwise, ())
    if len(current_indices := np.flatnonzero(current_counts).tolist()) < 2:
        return None
    names = [re.split(r"(\d+)", files[index].name) for index in current_indices]
    # A pattern sorts week_10 before week_2. Files with different words in their names keep the listed order.
    if len({tuple(parts[::2]) for parts in names}) == 1:
        numbers = dict(zip(current_indices, (tuple(map(int, parts[1::2])) for parts in names), strict=True))
        current_indices.sort(key=numbers.__getitem__)
    period_count, file_periods = min(len(current_indices), max_count), np.full(len(files), -1)
    file_periods[current_indices] = np.arange(len(current_indices)) * period_count // len(current_indices)
    first, last = (files[index] for index in np.flatnonzero(reference_counts)[[0, -1]])
    positions = range(first.start_position, last.start_position + last.row_count)
    return FileAxis(split_pair, period_count, REFERENCE_BLOCK_COUNT, files, file_periods, positions)


def find_file_indices(files: Sequence[SourceFile], rows: Rows) -> Ints:
    """Return each row's index in `files`, which are all those of the table."""
    return np.searchsorted([file.start_position for file in files], rows.positions, "right") - 1


def _count_file_rows(files: Sequence[SourceFile], split_pair: SplitPair, rows: Rows) -> list[Ints]:
    """Return each file's count of reference rows, and of current rows."""
    file_indices = find_file_indices(files, rows)
    return [
        np.bincount(file_indices[rows.is_in_segments(segments)], minlength=len(files))
        for segments in (split_pair.reference_segments, split_pair.current_segments)
    ]
