"""Time windows, and the rows that they contain."""

from collections.abc import Sequence
from functools import partial
from itertools import compress

import numpy as np
from msgspec import Struct, field

from leakcheck.stats.arrays import Bools, Floats, Ints, sum_elementwise
from leakcheck.stats.hashing import SeedOffset, hash_uniform
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows
from leakcheck.tables.time_columns import TimeColumn

# The time of a given rank is found in two passes: a histogram with this many bins, then a sort within one bin.
RANK_BIN_COUNT = 4096


class RowCoordinates(Struct, frozen=True):
    """The per-row values that determine which windows contain a row."""

    # NaN for a row whose time or target is missing.
    times: Floats
    # When the target became known. A missing outcome time is -inf, so it meets every deadline.
    outcome_times: Floats
    uniform_draws: Floats
    # Whether the row's group, or a duplicate of it, occurs before the row's held-out window.
    is_previously_seen: Bools


class TimeWindow(Struct, frozen=True):
    """The half-open interval [start, end), with optional filters on its rows."""

    start: float
    end: float
    outcome_deadline: float = np.inf
    sample_fraction: float = 1.0
    is_new_groups_only: bool = False

    def contains_times(self, times: Floats) -> Bools:
        """Return which of `times` are in the interval."""
        return (times >= self.start) & (times < self.end)

    def contains_rows(self, coordinates: RowCoordinates) -> Bools:
        """Return which rows are in the interval and pass the filters."""
        return (
            self.contains_times(coordinates.times)
            & (coordinates.outcome_times <= self.outcome_deadline)
            & (coordinates.uniform_draws < self.sample_fraction)
            & ~(coordinates.is_previously_seen & self.is_new_groups_only)
        )


class CoordinateReader(Struct, frozen=True):
    """A callable that reads the `RowCoordinates` of a partition."""

    time_column: TimeColumn
    outcome_time_column: TimeColumn | None
    target: str | None
    # None if no window is subsampled at random.
    seed: int | None = None
    previously_seen_positions: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def columns(self) -> set[str]:
        names = (self.time_column.name, self.outcome_time_column and self.outcome_time_column.name, self.target)
        return {name for name in names if name}

    def read_times(self, rows: Rows) -> Floats:
        """Return each row's time, or NaN if its time or its target is missing."""
        times = self.time_column.read_times(rows)
        return np.where(rows.is_missing(self.target), np.nan, times) if self.target else times

    def __call__(self, rows: Rows) -> RowCoordinates:
        is_previously_seen = np.zeros(len(rows), bool)
        is_previously_seen[rows.find_indices(self.previously_seen_positions)] = True
        return RowCoordinates(
            self.read_times(rows),
            np.fmax(self.outcome_time_column.read_times(rows), -np.inf)
            if self.outcome_time_column
            else np.full(len(rows), -np.inf),
            np.zeros(len(rows))
            if self.seed is None
            else hash_uniform(rows.positions, self.seed + SeedOffset.SUBSAMPLING),
            is_previously_seen,
        )


class WindowGrid(Struct, frozen=True):
    """The coarsest grid over row coordinates in which each window is a union of cells. A call returns cell ids."""

    coordinate_reader: CoordinateReader
    time_edges: Floats
    outcome_deadlines: Floats
    sample_fractions: Floats

    @staticmethod
    def from_windows(reader: CoordinateReader, windows: Sequence[TimeWindow]) -> WindowGrid:
        """Return the grid whose edges are the bounds of `windows`."""
        return WindowGrid(
            reader,
            np.unique([-np.inf, np.inf, *(edge for window in windows for edge in (window.start, window.end))]),
            np.unique([np.inf, *(window.outcome_deadline for window in windows)]),
            np.unique([0, *(window.sample_fraction for window in windows if window.sample_fraction < 1)]),
        )

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.time_edges), len(self.outcome_deadlines), len(self.sample_fractions), 2

    def __call__(self, rows: Rows) -> Ints:
        coordinates = self.coordinate_reader(rows)
        # NaN sorts last, so rows without a time fall in the cells that start at infinity.
        cell_ids = np.searchsorted(self.time_edges, coordinates.times, side="right") - 1
        cell_ids *= len(self.outcome_deadlines)
        cell_ids += np.searchsorted(self.outcome_deadlines, coordinates.outcome_times)
        cell_ids *= len(self.sample_fractions)
        cell_ids += np.searchsorted(self.sample_fractions[1:], coordinates.uniform_draws, side="right")
        return cell_ids * 2 + coordinates.is_previously_seen

    def build_cell_coordinates(self) -> RowCoordinates:
        """Return the coordinates of one representative row per cell."""
        time_ids, deadline_ids, fraction_ids, seen_ids = np.indices(self.shape).reshape(len(self.shape), -1)
        times = np.append(self.time_edges[:-1], np.nan)
        return RowCoordinates(
            times[time_ids], self.outcome_deadlines[deadline_ids], self.sample_fractions[fraction_ids], seen_ids == 1
        )

    def count_rows_by_cell(self, dataset: Dataset) -> Ints:
        """Return the number of rows of `dataset` in each cell."""
        return dataset.fold(self._count_partition_rows, sum_elementwise, self.coordinate_reader.columns)

    def _count_partition_rows(self, rows: Rows) -> Ints:
        return np.bincount(self(rows), minlength=int(np.prod(self.shape)))


class TimeIndex(Struct, frozen=True):
    """Exact order statistics of the row times, computed without collecting them in one process."""

    dataset: Dataset
    coordinate_reader: CoordinateReader

    def compute_extent(self, steps: Sequence[float]) -> tuple[float, float, int, float | None]:
        """Return the minimum time, the maximum time, the row count, and the first of `steps` that divides all times."""
        reader = self.coordinate_reader
        partials = self.dataset.scan(partial(_compute_partition_extent, reader, steps), reader.columns)
        min_times, max_times, row_counts, is_divisor = zip(*partials, strict=True)
        step = next(compress(steps, np.all(is_divisor, axis=0)), None)
        return min(min_times), max(max_times), sum(row_counts), step

    def find_start_of_last_rows(self, window: TimeWindow, row_count: int | None = None, fraction: float = 1.0) -> float:
        """Return the start time that keeps the last `row_count` rows of `window`, or else `fraction` of them.

        Rows with equal times stay together.
        """
        if window.start >= window.end:
            return window.start
        reader = self.coordinate_reader
        bin_counts = self.dataset.fold(partial(_count_rows_by_bin, reader, window), sum_elementwise, reader.columns)
        requested_count = row_count or max(round(fraction * bin_counts.sum()), 1)
        if requested_count >= bin_counts.sum():
            return window.start
        suffix_counts = np.cumsum(bin_counts[::-1])[::-1]
        bin_id = int(np.count_nonzero(suffix_counts >= requested_count)) - 1
        partials = self.dataset.scan(partial(_count_times_in_bin, reader, window, bin_id), reader.columns)
        times, time_counts = map(np.concatenate, zip(*partials, strict=True))
        order = np.argsort(-times)
        later_count = suffix_counts[bin_id] - bin_counts[bin_id]
        return float(times[order[np.searchsorted(later_count + np.cumsum(time_counts[order]), requested_count)]])


def _compute_partition_extent(
    reader: CoordinateReader, steps: Sequence[float], rows: Rows
) -> tuple[float, float, int, list[bool]]:
    times = reader.read_times(rows)
    times = times[~np.isnan(times)]
    is_divisor = [bool((np.floor(times / step) * step == times).all()) for step in steps]
    return float(times.min(initial=np.inf)), float(times.max(initial=-np.inf)), len(times), is_divisor


def _bin_times(reader: CoordinateReader, window: TimeWindow, rows: Rows) -> tuple[Floats, Ints]:
    """Return the times of the rows in `window`, and their bin ids."""
    coordinates = reader(rows)
    times = coordinates.times[window.contains_rows(coordinates)]
    return times, ((times - window.start) / (window.end - window.start) * (RANK_BIN_COUNT - 1)).astype(np.int64)


def _count_rows_by_bin(reader: CoordinateReader, window: TimeWindow, rows: Rows) -> Ints:
    return np.bincount(_bin_times(reader, window, rows)[1], minlength=RANK_BIN_COUNT)


def _count_times_in_bin(reader: CoordinateReader, window: TimeWindow, bin_id: int, rows: Rows) -> tuple[Floats, Ints]:
    times, bin_ids = _bin_times(reader, window, rows)
    return np.unique(times[bin_ids == bin_id], return_counts=True)
