"""Calendar periods, and the features that are constant within them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress

import numpy as np
from msgspec import Struct

from leakcheck.analysis.temporal.series.keys import SeriesKey, compute_series_keys
from leakcheck.core.grids import SECONDS_PER_DAY
from leakcheck.stats.arrays import Floats, Hashes, Ints, subsample_evenly
from leakcheck.stats.hashing import combine_hashes, hash_numbers, hash_uniform
from leakcheck.tables.rows import Rows
from leakcheck.tables.time_columns import TimeColumn


def _count_units(seconds: Floats, unit: str) -> Floats:
    """Return the number of whole months ("M") or years ("Y") since 1970."""
    return seconds.astype("datetime64[s]").astype(f"datetime64[{unit}]").astype(np.int64).astype(np.float64)


def _count_days(seconds: Floats) -> Floats:
    return seconds // SECONDS_PER_DAY


def _count_days_within(seconds: Floats, unit: str) -> Floats:
    """Return the number of whole days since the start of the month ("M") or year ("Y")."""
    dates = _count_days(seconds).astype(np.int64).astype("datetime64[D]")
    days: Floats = (dates - dates.astype(f"datetime64[{unit}]")).astype(np.float64)
    return days


def _compute_iso_weeks(seconds: Floats) -> Floats:
    """A week belongs to the year of its Thursday."""
    thursdays = (_count_days(seconds) + 3) // 7 * 7
    return _count_days_within(thursdays * SECONDS_PER_DAY, "Y") // 7 + 1


# Each maps local times to period numbers. 1970-01-01 was a Thursday.
CONSECUTIVE_PERIODS: dict[str, Callable[[Floats], Floats]] = {
    "year": partial(_count_units, unit="Y"),
    "quarter": lambda seconds: _count_units(seconds, "M") // 3,
    "month": partial(_count_units, unit="M"),
    "week": lambda seconds: (_count_days(seconds) + 3) // 7,
    "week from Sunday": lambda seconds: (_count_days(seconds) + 4) // 7,
    "day": _count_days,
    "hour": lambda seconds: seconds // 3600,
    "time": lambda seconds: seconds,
}
RECURRING_PERIODS: dict[str, Callable[[Floats], Floats]] = {
    "quarter of the year": lambda seconds: _count_units(seconds, "M") // 3 % 4,
    "month of the year": lambda seconds: _count_units(seconds, "M") % 12,
    "week of the year": _compute_iso_weeks,
    "day of the year": lambda seconds: _count_days_within(seconds, "Y") + 1,
    "day of the month": lambda seconds: _count_days_within(seconds, "M") + 1,
    "weekday": lambda seconds: (_count_days(seconds) + 3) % 7,
    "hour of the day": lambda seconds: seconds // 3600 % 24,
    "hour of the week": lambda seconds: seconds // 3600 % 168,
}
CALENDAR_PERIODS = CONSECUTIVE_PERIODS | RECURRING_PERIODS

# The pairs of rows of one cell, which is a period of one series, on which a feature is tested for being constant.
MAX_TESTED_PAIRS = 300
SCREENED_PAIRS = 24
MIN_TESTED_PAIRS = 10
MIN_CONSTANT_FRACTION = 0.98


class CalendarCells(Struct, frozen=True):
    """Assigns each dated row to a cell: one `period` of one series."""

    time_column: TimeColumn
    key: SeriesKey
    period: str

    def compute_periods(self, rows: Rows) -> Floats:
        """Return the period number of each of the dated `rows`."""
        times, inverse = np.unique(self.time_column.read_times(rows), return_inverse=True)
        return CALENDAR_PERIODS[self.period](self.time_column.to_local_time(times))[inverse]

    def compute_cells(self, rows: Rows) -> Hashes:
        """Return the cell of each of the dated `rows`."""
        return combine_hashes(
            [compute_series_keys(self.key, rows), hash_numbers(self.compute_periods(rows))], len(rows)
        )


def find_constant_cells(
    rows: Rows, time_column: TimeColumn, keys: Sequence[SeriesKey], names: Sequence[str]
) -> dict[str, CalendarCells]:
    """Return for each of the columns `names` the coarsest cells in which it is constant, if any.

    `rows` is a uniform sample of dated rows. A column that is constant within a series is omitted.
    """
    times, inverse = np.unique(time_column.read_times(rows), return_inverse=True)
    local_times = time_column.to_local_time(times)
    periods = {
        period: hash_numbers(CALENDAR_PERIODS[period](local_times))[inverse]
        for period in (CALENDAR_PERIODS if time_column.is_datetime else ["time"])
    }
    found: dict[str, tuple[int, CalendarCells]] = {}
    static_names: set[str] = set()
    permutation = np.argsort(hash_uniform(rows.positions, 0))
    for key in keys:
        series_keys = compute_series_keys(key, rows)
        cell_arrays = [combine_hashes([series_keys, hashes], len(rows)) for hashes in periods.values()]
        pair_sets, cell_counts = zip(
            *(_draw_pairs(cells, permutation) for cells in (series_keys, *cell_arrays)), strict=True
        )
        series_constants, *cell_constants = _find_constant_columns(rows, names, pair_sets)
        static_names.update(series_constants)
        for period, cell_count, constants in zip(periods, cell_counts[1:], cell_constants, strict=True):
            for name in constants:
                if name not in found or cell_count < found[name][0]:
                    found[name] = cell_count, CalendarCells(time_column, key, period)
    return {name: cells for name, (_, cells) in found.items() if name not in static_names}


def _draw_pairs(cells: Hashes, permutation: Ints) -> tuple[Ints, int]:
    """Return random pairs of rows of one cell, with shape (2, pairs), and the number of cells."""
    # The low bits of each hash hold its index, so that a plain sort replaces a slower stable argsort.
    bit_count = len(cells).bit_length()
    packed = np.sort(cells[permutation] >> bit_count << bit_count | np.arange(len(cells), dtype=np.uint64))
    repeats = np.flatnonzero(np.diff(packed >> bit_count) == 0)
    firsts = subsample_evenly(repeats, MAX_TESTED_PAIRS)
    return permutation[packed[np.array([firsts, firsts + 1])] % 2**bit_count], len(cells) - len(repeats)


def _find_constant_columns(rows: Rows, names: Sequence[str], pair_sets: Sequence[Ints]) -> Iterator[list[str]]:
    """Yield for each of `pair_sets` the columns that are equal in nearly all its pairs.

    A few pairs of each set, all read at once, reject most columns first.
    """
    screened_sets = [subsample_evenly(pairs.T, SCREENED_PAIRS).T for pairs in pair_sets]
    screened_pairs, stops = np.hstack(screened_sets), np.cumsum([pairs.shape[1] for pairs in screened_sets])
    left, right = np.array([rows.get_numbers(name)[screened_pairs] for name in names]).transpose(1, 0, 2)
    splits = (np.split(mask, stops[:-1], axis=1) for mask in (left == right, np.isfinite(left + right)))
    for pairs, is_equal, is_present in zip(pair_sets, *splits, strict=True):
        is_candidate = (2 * is_equal.sum(axis=1) >= is_present.sum(axis=1)) & (pairs.shape[1] >= MIN_TESTED_PAIRS)
        yield [name for name in compress(names, is_candidate) if _is_constant(*rows.get_numbers(name)[pairs])]


def _is_constant(left: Floats, right: Floats) -> bool:
    required_count = max(MIN_CONSTANT_FRACTION * np.count_nonzero(np.isfinite(left + right)), MIN_TESTED_PAIRS)
    return bool(np.count_nonzero(left == right) >= required_count)
