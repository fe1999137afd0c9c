"""Runs of consecutive rows, sorted by series and time, and the index ranges of windows over them."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.temporal.series.definitions import OffsetWindow, WindowUnit
from leakcheck.analysis.temporal.series.keys import SeriesKey, compute_series_keys
from leakcheck.stats.arrays import Bools, Floats, Hashes, Ints, find_run_starts
from leakcheck.stats.hashing import hash_uniform
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import MAX_SAMPLE_VALUES, MIN_SAMPLE_ROWS
from leakcheck.tables.time_columns import TimeColumn

# Sampling keeps about this many series at least, so that one constant series does not hide a definition.
MIN_SAMPLED_SERIES = 8
# Series are drawn at random, so slightly more are drawn to fill the row budget. The latest rows are then dropped.
OVERSAMPLING_FACTOR = 1.05
# An interval is a whole number of ticks to this tolerance, which covers month lengths and daylight saving.
TICK_TOLERANCE = 0.12
# Times are regular if this fraction of the intervals are whole numbers of ticks.
MIN_REGULAR_FRACTION = 0.9
# Of the windows at this quantile of density or above, few lack a row that was dropped after the feature was computed.
DENSE_QUANTILE = 0.98


class Panel(Struct, frozen=True, dict=True):
    """Rows sorted by series, then time, then position. Each array has one entry per row."""

    key: SeriesKey
    rows: Rows
    times: Floats
    # The index of the first row of the row's series, and of the row after its last.
    series_starts: Ints
    series_stops: Ints
    # Time in ticks, offset so that it never decreases from one series to the next.
    ticks: Ints
    # The interval between regular times. For irregular ones it is the resolution: a second, or 1 for plain numbers.
    tick_length: float
    is_regular: bool
    # The number of dated rows that these were sampled from.
    population_size: int

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def indices(self) -> Ints:
        return np.arange(len(self))

    @cached_property
    def row_numbers(self) -> Ints:
        """The number of earlier rows in each row's series."""
        return self.indices - self.series_starts

    @cached_property
    def has_holes(self) -> bool:
        """Whether a window of ticks can differ from one of rows."""
        return bool((np.diff(self.ticks) != 1).any())

    def find_ranges(self, starts: Ints | int, ends: Ints | int, unit: WindowUnit, indices: Ints) -> tuple[Ints, Ints]:
        """Return the half-open index ranges of windows at the rows `indices`, cut to the series. Arrays broadcast."""
        if unit == "rows":
            lows, highs = indices + starts, indices + ends + 1
        else:
            lows = np.searchsorted(self.ticks, self.ticks[indices] + starts)
            # As in pandas, a trailing window excludes the tied rows that follow.
            highs = np.where(ends == 0, indices + 1, np.searchsorted(self.ticks, self.ticks[indices] + ends, "right"))
        first, stop = self.series_starts[indices], self.series_stops[indices]
        # With array bounds, `np.clip` is several times slower.
        return np.minimum(np.maximum(lows, first), stop), np.minimum(np.maximum(highs, first), stop)

    def read_offsets(self, values: Floats, offsets: Ints | int, unit: WindowUnit, indices: Ints) -> Floats:
        """Return `values` at `offsets` from the rows `indices`, with NaN where the series has no such row."""
        if unit == "rows":
            positions = indices + offsets
            is_inside = (positions >= self.series_starts[indices]) & (positions < self.series_stops[indices])
            return np.where(is_inside, values.take(positions, mode="clip"), np.nan)
        lows, highs = self.find_ranges(offsets, offsets, unit, indices)
        return np.where(lows < highs, values[highs - 1], np.nan)

    def shift_values(self, values: Floats, offset: int) -> Floats:
        """Return for every row the value `offset` rows later in its series, or NaN."""
        is_inside = self.row_numbers >= -offset if offset < 0 else self.indices < self.series_stops - offset
        return np.where(is_inside, np.roll(values, -offset), np.nan)

    def list_complete_masks(self, window: OffsetWindow) -> list[Bools]:
        """Return masks of the rows whose `window` may have all its rows: within the series, and also without holes."""
        start, end = min(window.start, 0), max(window.end, 0)
        ticks = self.indices if window.unit == "rows" else self.ticks
        is_inside = (ticks + start >= ticks[self.series_starts]) & (ticks + end <= ticks[self.series_stops - 1])
        if not is_inside.any():
            return [~is_inside]  # Every window is cut short, as an expanding one is.
        if not (self.is_regular and self.has_holes):
            return [is_inside]
        lows, highs = self.find_ranges(start, end, window.unit, self.indices)
        density = self.ticks[lows] - self.ticks[highs - 1] if window.unit == "rows" else highs - lows
        return [is_inside, is_inside & (density >= np.quantile(density[is_inside], DENSE_QUANTILE, method="lower"))]


def sample_panel(
    dataset: Dataset, time_column: TimeColumn, key: SeriesKey, names: Sequence[str], sample_rows: Rows, seed: int
) -> Panel:
    """Return the columns `names` of every dated row, or in a large table of the earliest rows of some series."""
    max_count = max(min(2 * dataset.workers.limits.sample_rows, MAX_SAMPLE_VALUES // len(names)), MIN_SAMPLE_ROWS)
    row_count = int(dataset.segment_sizes.sum())
    draws = np.unique(hash_uniform(compute_series_keys(key, sample_rows), seed))
    min_rate = draws[MIN_SAMPLED_SERIES] if len(draws) > MIN_SAMPLED_SERIES else 1
    series_rate = max(OVERSAMPLING_FACTOR * max_count / row_count, min_rate)
    _, positions, population_size = dataset.fold(
        partial(_select_rows, time_column, key, series_rate, seed, max_count),
        partial(_keep_earliest_rows, max_count),
        {time_column.name, *key},
    )
    rows = dataset.fetch(positions, dict.fromkeys([time_column.name, *key, *names]))
    series_keys, times = compute_series_keys(key, rows), time_column.read_times(rows)
    order = np.lexsort((times, series_keys))
    return _build_panel(key, rows.take(order), series_keys[order], times[order], population_size)


def _select_rows(
    time_column: TimeColumn, key: SeriesKey, series_rate: float, seed: int, max_count: int, rows: Rows
) -> tuple[Floats, Ints, int]:
    times = time_column.read_times(rows)
    is_dated = ~np.isnan(times)
    is_selected = is_dated & (hash_uniform(compute_series_keys(key, rows), seed) < series_rate)
    return _keep_earliest_rows(max_count, [(times[is_selected], rows.positions[is_selected], int(is_dated.sum()))])


def _keep_earliest_rows(max_count: int, partials: list[tuple[Floats, Ints, int]]) -> tuple[Floats, Ints, int]:
    """Merge (times, positions, dated row count) triples. Ties in time go to the lower position."""
    all_times, all_positions, dated_counts = zip(*partials, strict=True)
    times, positions = np.concatenate(all_times), np.concatenate(all_positions)
    if len(times) > max_count:
        is_early = times <= np.partition(times, max_count)[max_count]
        times, positions = times[is_early], positions[is_early]
    kept = np.lexsort((positions, times))[:max_count]
    return times[kept], positions[kept], sum(dated_counts)


def _build_panel(key: SeriesKey, rows: Rows, series_keys: Hashes, times: Floats, population_size: int) -> Panel:
    starts = find_run_starts(series_keys)
    sizes = np.diff(starts, append=len(times))
    intervals = np.diff(times, prepend=0)
    intervals[starts] = 0
    positive = intervals[intervals > 0]
    tick_length = float(np.quantile(positive, 0.25, method="lower")) if len(positive) else 1.0
    multiples = positive / tick_length
    is_whole = (np.abs(multiples - np.rint(multiples)) <= TICK_TOLERANCE) & (np.rint(multiples) > 0)
    is_regular = bool(is_whole.sum() >= MIN_REGULAR_FRACTION * (len(times) - len(starts)))
    tick_length = tick_length if is_regular else 1.0
    # Irregular times are rounded before they are differenced, so that rounding errors do not accumulate.
    steps = np.rint(intervals / tick_length) if is_regular else np.diff(np.rint(times), prepend=0)
    steps[starts] = 1
    ticks = np.cumsum(np.minimum(steps, 2**40).astype(np.int64))
    series_starts, series_stops = np.repeat(starts, sizes), np.repeat(starts + sizes, sizes)
    return Panel(key, rows, times, series_starts, series_stops, ticks, tick_length, is_regular, population_size)
