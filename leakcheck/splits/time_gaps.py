"""Find time gaps: periods without rows, inside the time range of the table."""

from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.core.grids import SECONDS_PER_DAY
from leakcheck.stats.arrays import Floats, Ints
from leakcheck.tables.rows import Rows
from leakcheck.tables.table import Table
from leakcheck.tables.time_columns import SECONDS_PER_YEAR, TimeColumn
lazy from leakcheck.splits.interarrival_times import find_outlier_intervals, find_untested_intervals, is_recurring_gap

# Each bin keeps its minimum and maximum time, so any interval longer than a bin is measured exactly.
TIME_BIN_COUNT = 2**16
# Nights, weekends and seasons, as (period, longest gap assumed to recur if the data is too short to repeat it).
RECURRING_CYCLES = (
    (SECONDS_PER_DAY, 0.75 * SECONDS_PER_DAY),
    (7 * SECONDS_PER_DAY, 3 * SECONDS_PER_DAY),
    (SECONDS_PER_YEAR, 0),
)


class TimeGap(Struct, frozen=True):
    """A period without rows. `start` and `end` are the times of the adjacent rows."""

    start: float
    end: float
    # The longest interval in the table that is not a gap.
    max_normal_interval: float

    def compute_overlap_fraction(self, start: float, end: float) -> float:
        """Return the fraction of the period from `start` to `end` that this gap covers."""
        overlap = min(self.end, end) - max(self.start, start)
        return overlap / (end - start) if overlap > 0 else 0.0


class TimeGapSearch(Struct, frozen=True):
    """The result of `find_time_gaps`."""

    gaps: tuple[TimeGap, ...] = ()
    # Long intervals that do not recur, and are too many to be tested as outliers.
    untested: tuple[TimeGap, ...] = ()
    # The number of distinct times, at the resolution of `TIME_BIN_COUNT`.
    time_count: int = 1


def find_time_gaps(table: Table, time_column: TimeColumn, alpha: float) -> TimeGapSearch:
    """Find the significant non-recurring gaps among all rows outside the `deploy` source, including unused rows."""
    if not time_column.max_time > time_column.min_time or has_integer_encoded_dates(time_column):
        return TimeGapSearch()
    deploy_index = table.sources.index("deploy") if "deploy" in table.sources else None
    times = table.reduce_partitions(
        partial(_read_bin_extremes, time_column, deploy_index), partial(_merge_bin_extremes, time_column)
    )
    min_times, max_times = _compute_bin_ranges(time_column, times)
    is_occupied = ~np.isnan(min_times)
    starts, ends = max_times[is_occupied][:-1], min_times[is_occupied][1:]
    cycles = RECURRING_CYCLES if time_column.is_datetime else ()

    def drop_recurring(indices: Ints) -> tuple[TimeGap, ...]:
        gap_indices = [index for index in indices if not is_recurring_gap(index, starts, ends, cycles)]
        max_normal_interval = float(np.delete(ends - starts, gap_indices).max(initial=0))
        return tuple(TimeGap(float(starts[index]), float(ends[index]), max_normal_interval) for index in gap_indices)

    outliers = find_outlier_intervals(starts, ends, alpha)
    untested = np.setdiff1d(find_untested_intervals(starts, ends), outliers)
    return TimeGapSearch(drop_recurring(outliers), drop_recurring(untested), int(is_occupied.sum()))


def has_integer_encoded_dates(time_column: TimeColumn) -> bool:
    """Return whether the values look like 202212 or 20221231, which jump at the end of each year."""
    year_ranges = [(time_column.min_time // divisor, time_column.max_time // divisor) for divisor in (100, 10_000)]
    return not time_column.is_datetime and any(first >= 1800 and last <= 2100 for first, last in year_ranges)


def _read_bin_extremes(time_column: TimeColumn, deploy_index: int | None, rows: Rows) -> Floats:
    times = time_column.read_times(rows)
    return _merge_bin_extremes(time_column, [times[~np.isnan(times) & (rows.segment_ids != deploy_index)]])


def _merge_bin_extremes(time_column: TimeColumn, partials: list[Floats]) -> Floats:
    """Return the times in `partials` that are the minimum or the maximum of their bin."""
    min_times, max_times = _compute_bin_ranges(time_column, np.concatenate(partials))
    return np.append(min_times[~np.isnan(min_times)], max_times[max_times > min_times])


def _compute_bin_ranges(time_column: TimeColumn, times: Floats) -> tuple[Floats, Floats]:
    """Return the minimum and the maximum of `times` in each bin, with NaN for an empty bin."""
    min_times, max_times = np.full(TIME_BIN_COUNT, np.nan), np.full(TIME_BIN_COUNT, np.nan)
    scaled_times = (times - time_column.min_time) / (time_column.max_time - time_column.min_time)
    bin_ids = (scaled_times * (TIME_BIN_COUNT - 1)).astype(np.intp)
    np.fmin.at(min_times, bin_ids, times)
    np.fmax.at(max_times, bin_ids, times)
    return min_times, max_times
