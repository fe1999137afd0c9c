"""Plan the backtests, the holdout and the refit, and count the rows in each window."""

from collections.abc import Sequence
from copy import replace
from functools import cached_property

import numpy as np
from msgspec import Struct

from leakcheck.core.facts import UnavailableError
from leakcheck.findings import TimelineData, TimelineSpan
from leakcheck.spec.backtests import BacktestSettings
from leakcheck.spec.durations import Duration
from leakcheck.spec.model import Spec
from leakcheck.spec.thresholds import resolve_thresholds
from leakcheck.splits.backtests.windows import CoordinateReader, RowCoordinates, TimeIndex, TimeWindow, WindowGrid
from leakcheck.splits.time_gaps import TimeGap, TimeGapSearch, find_time_gaps
from leakcheck.stats.arrays import Bools, Ints
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import GroupKeyFunction
from leakcheck.tables.time_columns import TimeColumn, TimeColumns
lazy from leakcheck.splits.backtests.tiling import DEFAULT_BACKTEST_COUNT, WindowPlanner
lazy from leakcheck.splits.components import find_previously_seen_rows


class Backtest(Struct, frozen=True):
    """A training window and a held-out window. The holdout is represented the same way."""

    name: str
    train: TimeWindow
    held_out: TimeWindow
    gap: Duration | None


class BacktestPlan(Struct, frozen=True, dict=True):
    """All planned windows, with the grid that maps rows to them."""

    spec: Spec
    # Newest first.
    backtests: tuple[Backtest, ...]
    holdout: Backtest | None
    refit: TimeWindow
    gap_search: TimeGapSearch
    grid: WindowGrid
    # The row count of each grid cell.
    cell_counts: Ints

    @property
    def time_column(self) -> TimeColumn:
        return self.grid.coordinate_reader.time_column

    @property
    def backtests_with_holdout(self) -> tuple[Backtest, ...]:
        return (*self.backtests, self.holdout) if self.holdout else self.backtests

    @property
    def dropped_backtests(self) -> list[Backtest]:
        """The backtests that are too small to run, and the holdout if either of its windows is empty."""
        dropped = [backtest for backtest in self.backtests if not self.is_runnable(backtest)]
        if self.holdout and not (self.count_rows(self.holdout.train) and self.count_rows(self.holdout.held_out)):
            dropped.append(self.holdout)
        return dropped

    @cached_property
    def cell_coordinates(self) -> RowCoordinates:
        return self.grid.build_cell_coordinates()

    def mask_window_cells(self, window: TimeWindow) -> Bools:
        """Return a mask of the grid cells that `window` contains."""
        return window.contains_rows(self.cell_coordinates)

    def count_rows(self, window: TimeWindow) -> int:
        """Return the row count of `window`, whose bounds must be on the grid."""
        return int(self.cell_counts[self.mask_window_cells(window)].sum())

    def is_runnable(self, backtest: Backtest) -> bool:
        """Return whether both windows of `backtest` reach the row counts of the `small-split` rule."""
        thresholds = resolve_thresholds(self.spec, "small-split")
        minimums = (
            (backtest.train, thresholds["min_train_rows"]),
            (backtest.held_out, thresholds["min_held_out_rows"]),
        )
        return all(self.count_rows(window) >= max(min_rows, 1) for window, min_rows in minimums)

    def find_overlapping_gaps(self, backtest: Backtest) -> list[TimeGap]:
        """Return the time gaps that cover more of a window of `backtest` than the `time-hole` rule allows."""
        min_fraction = resolve_thresholds(self.spec, "time-hole")["min_share"]
        windows = (backtest.train, backtest.held_out)
        return [
            gap
            for gap in self.gap_search.gaps
            if any(gap.compute_overlap_fraction(window.start, window.end) > min_fraction for window in windows)
        ]

    def count_excluded_rows(self, backtest: Backtest) -> dict[str, int]:
        """Count, by cause, the rows that are within the time ranges of `backtest` but excluded from its windows."""
        train, held_out = backtest.train, backtest.held_out
        unsampled_count = self.count_rows(replace(train, sample_fraction=1.0))
        return {
            "late_outcomes": self.count_rows(TimeWindow(train.start, train.end)) - unsampled_count,
            "thinned": unsampled_count - self.count_rows(train),
            "seen_before": self.count_rows(TimeWindow(held_out.start, held_out.end)) - self.count_rows(held_out),
        }

    def build_timeline(self) -> TimelineData:
        """Return chart data with one track for each backtest, the holdout and the refit."""

        def build_span(role: str, window: TimeWindow) -> TimelineSpan:
            return TimelineSpan(role, window.start, window.end, self.count_rows(window))

        tracks: dict[str, tuple[TimelineSpan, ...]] = {
            backtest.name if backtest is self.holdout or self.is_runnable(backtest) else f"{backtest.name} (not run)": (
                build_span("train", backtest.train),
                build_span("test" if backtest is self.holdout else "validation", backtest.held_out),
                *(TimelineSpan("hole", gap.start, gap.end, 0) for gap in self.find_overlapping_gaps(backtest)),
            )
            for backtest in self.backtests_with_holdout
        }
        return TimelineData("The backtests", {**tracks, "refit": (build_span("train", self.refit),)})


def plan_backtests(
    dataset: Dataset,
    spec: Spec,
    settings: BacktestSettings,
    time_columns: TimeColumns,
    key_functions: Sequence[GroupKeyFunction],
    seed: int,
) -> BacktestPlan:
    """Plan the windows of `settings` on `dataset`.

    A held-out window excludes the rows that share a key of `key_functions` with a row before the window.
    """
    try:
        reader = CoordinateReader(time_columns.require_time(), time_columns.outcome_time, spec.target)
    except UnavailableError as reason:
        raise spec.origin.build_error(("time",), f"the rows cannot be split by time: {reason}.") from None
    planner = WindowPlanner.from_settings(spec, settings, TimeIndex(dataset, reader))
    overridden_numbers = [int(name) for name in settings.overrides if name.isdigit()]
    backtest_count = max([DEFAULT_BACKTEST_COUNT, *overridden_numbers]) if settings.count is None else settings.count

    def build_backtest(name: str, override_key: str, held_out: TimeWindow) -> Backtest:
        return Backtest(
            name, planner.build_train_window(override_key, held_out), held_out, planner.get_gap(override_key)
        )

    backtests = [
        build_backtest(f"backtest {number}", str(number), window)
        for number, window in enumerate(planner.build_validation_windows(backtest_count), 1)
    ]
    holdout = build_backtest("holdout", "holdout", planner.holdout_window) if planner.holdout_window else None
    with_holdout, refit = [*backtests, holdout] if holdout else backtests, planner.build_refit_window()
    windows = [refit, *(window for backtest in with_holdout for window in (backtest.train, backtest.held_out))]
    starts = np.array([backtest.held_out.start for backtest in with_holdout])
    reader = replace(
        reader,
        seed=seed if any(window.sample_fraction < 1 for window in windows) else None,
        previously_seen_positions=find_previously_seen_rows(dataset, key_functions, reader.read_times, starts),
    )
    grid = WindowGrid.from_windows(reader, windows)
    gap_search = find_time_gaps(dataset.table, reader.time_column, resolve_thresholds(spec, "time-hole")["alpha"])
    plan = BacktestPlan(spec, tuple(backtests), holdout, refit, gap_search, grid, grid.count_rows_by_cell(dataset))
    if settings.count is not None:
        return plan
    # The count is only a default, so the oldest backtests are dropped silently if they have too few rows.
    runnable_numbers = [number for number, backtest in enumerate(backtests, 1) if plan.is_runnable(backtest)]
    return replace(plan, backtests=plan.backtests[: max([1, *overridden_numbers, *runnable_numbers])])
