"""Resolve the start and end of each window. Validation windows are tiled backward from the holdout."""

from copy import replace
from functools import cached_property

import numpy as np
from msgspec import Struct

from leakcheck.core.grids import SECONDS_PER_DAY
from leakcheck.spec.backtests import DEFAULT_HOLDOUT, BacktestSettings, WindowExtent
from leakcheck.spec.durations import Duration, parse_duration
from leakcheck.spec.model import Spec
from leakcheck.splits.backtests.windows import TimeIndex, TimeWindow
from leakcheck.tables.time_columns import TimeColumn

DEFAULT_BACKTEST_COUNT = 3
# By default the held-out windows cover at most this fraction of the rows, so the oldest backtest has training data.
MAX_HELD_OUT_FRACTION = 0.5
# The default validation window is the longest of these that fits.
_DEFAULT_DURATIONS = (
    *("P50Y", "P20Y", "P10Y", "P5Y", "P2Y", "P1Y", "P6M", "P3M", "P2M", "P1M", "P2W", "P1W"),
    *("P3D", "P2D", "P1D", "PT12H", "PT6H", "PT3H", "PT1H", "PT30M", "PT10M", "PT5M", "PT1M"),
)
# Windows this long are aligned to midnight, since a partial last day is negligible.
MIN_DAYS_TO_ROUND = 28
_TIME_STEPS_SECONDS = (SECONDS_PER_DAY, 3600, 60, 1)
# Times are stored to the microsecond, and float64 resolves a millisecond in any century.
_MIN_STEP_SECONDS = 0.001


class WindowPlanner(Struct, frozen=True, dict=True):
    """Converts `settings` to time windows.

    An `override_key` is a key of `backtests.overrides`: a backtest's number, "holdout" or "refit".
    A `key_path` locates a setting in the spec, for error messages.
    """

    spec: Spec
    settings: BacktestSettings
    time_index: TimeIndex
    time_column: TimeColumn
    # Covers every row that has a time and a target.
    full_window: TimeWindow
    row_count: int
    time_step: float

    @staticmethod
    def from_settings(spec: Spec, settings: BacktestSettings, time_index: TimeIndex) -> WindowPlanner:
        """Measure the range and resolution of the times. Raises `InputError` unless two of them differ."""
        time_column = time_index.coordinate_reader.time_column
        steps = _TIME_STEPS_SECONDS if time_column.is_datetime else (1,)
        min_time, max_time, row_count, step = time_index.compute_extent(steps)
        if not max_time > min_time:
            problem = f"{time_column.name!r} has fewer than two different times in rows with a target value, so it "
            raise spec.origin.build_error(("time",), f"{problem}cannot order them. Name another column.")
        # The last row covers a whole step, so that three months of daily rows end with the third month.
        if time_column.field.is_date_only:
            step, end = SECONDS_PER_DAY, time_column.find_next_midnight(max_time)
        else:
            step = max(step or _MIN_STEP_SECONDS * time_column.is_datetime, float(np.spacing(abs(max_time))))
            end = max_time + step
        planner = WindowPlanner(spec, settings, time_index, time_column, TimeWindow(min_time, end), row_count, step)
        duration = (settings.holdout or planner.validation_extent).duration
        if time_column.is_datetime and duration and (duration.months or duration.days >= MIN_DAYS_TO_ROUND):
            return replace(planner, full_window=TimeWindow(min_time, time_column.find_next_midnight(max_time)))
        return planner

    @cached_property
    def validation_extent(self) -> WindowExtent:
        """The configured extent of a validation window, or a default that fits the data."""
        if self.settings.validation:
            return self.settings.validation
        window_count = (self.settings.count or DEFAULT_BACKTEST_COUNT) + (self.settings.holdout != WindowExtent())
        if self.time_column.is_datetime:
            end = self.full_window.end
            start = self.time_index.find_start_of_last_rows(self.full_window, fraction=MAX_HELD_OUT_FRACTION)
            max_length = (end - start) / window_count
            for duration in map(parse_duration, _DEFAULT_DURATIONS):
                if self.time_step <= end - self.time_column.shift_time(end, duration, -1) <= max_length:
                    return WindowExtent(duration=duration)
        return WindowExtent(fraction=MAX_HELD_OUT_FRACTION / window_count)

    @cached_property
    def holdout_window(self) -> TimeWindow | None:
        extent = self.validation_extent if self.settings.holdout == DEFAULT_HOLDOUT else self.settings.holdout
        return self._build_held_out_window(extent, self.full_window.end, ("backtests", "holdout")) if extent else None

    def build_validation_windows(self, backtest_count: int) -> list[TimeWindow]:
        """Return the validation windows, newest first. Raises `InputError` if one overlaps a later window."""
        windows: list[TimeWindow] = []
        end = self.holdout_window.start if self.holdout_window else self.full_window.end
        for override_key in map(str, range(1, backtest_count + 1)):
            key_path = self.settings.get_key_path(override_key, "validation")
            extent = self.settings.resolve_window(override_key).validation or self.validation_extent
            window = self._build_held_out_window(extent, end, key_path)
            if window.end > end and (windows or self.holdout_window):
                next_name = f"backtest {len(windows)}" if windows else "the holdout"
                window_name = f"the validation window of backtest {override_key}"
                raise self._build_overlap_error(key_path, window_name, next_name, end)
            windows.append(window)
            end = window.start
        return windows

    def get_gap(self, override_key: str) -> Duration | None:
        """Return the gap of `override_key`, which defaults to the spec's `gap`."""
        gap = self.settings.resolve_window(override_key).gap
        return self.spec.gap if gap is None else gap

    def build_train_window(self, override_key: str, held_out: TimeWindow) -> TimeWindow:
        """Return the training window that precedes `held_out` and its gap."""
        settings = self.settings.resolve_window(override_key)
        key_path = self.settings.get_key_path(override_key, "training")
        end = held_out.start
        if gap := self.get_gap(override_key):
            gap_path = self.settings.get_key_path(override_key, "gap") if settings.gap else ("gap",)
            end = self._subtract_duration(end, gap, gap_path)
        if settings.training and settings.training.end:
            fixed_end = self._parse_time(settings.training.end, key_path)
            if self.holdout_window and fixed_end > self.holdout_window.start:
                raise self._build_overlap_error(
                    key_path, "the training window", "the holdout", self.holdout_window.start
                )
            if fixed_end > end and "overrides" in key_path:
                raise self._build_overlap_error(key_path, "the training window", "the held-out window or its gap", end)
            end = min(end, fixed_end)
        bounds = TimeWindow(min(self.full_window.start, end), end, outcome_deadline=held_out.start)
        return self._apply_training_settings(override_key, bounds)

    def build_refit_window(self) -> TimeWindow:
        """Return the training window on the latest rows, which is the only one that may overlap the holdout."""
        extent = self.settings.resolve_window("refit").training
        key_path = self.settings.get_key_path("refit", "training")
        bounds = self.full_window
        if extent and extent.end and "overrides" in key_path:
            bounds = replace(bounds, end=self._parse_time(extent.end, key_path))
        return self._apply_training_settings("refit", bounds)

    def _apply_training_settings(self, override_key: str, bounds: TimeWindow) -> TimeWindow:
        """Restrict `bounds` by the settings `training`, `thin` and `keep`."""
        settings, window = self.settings.resolve_window(override_key), bounds
        if settings.training:
            start = self._resolve_start(settings.training, bounds, self.settings.get_key_path(override_key, "training"))
            window = replace(bounds, start=min(max(start, bounds.start), bounds.end))
        if settings.thin and settings.keep == "latest":
            return replace(window, start=self.time_index.find_start_of_last_rows(window, fraction=settings.thin.value))
        return replace(window, sample_fraction=settings.thin.value) if settings.thin else window

    def _build_held_out_window(self, extent: WindowExtent, end: float, key_path: tuple[str, ...]) -> TimeWindow:
        if extent.end and not extent.start:
            raise self.spec.origin.build_error(key_path, f"`{key_path[-1]}` has an `end` and no `start`. Give both.")
        end = self._parse_time(extent.end, key_path) if extent.end else end
        start = self._resolve_start(extent, TimeWindow(min(self.full_window.start, end), end), key_path)
        if extent.start and start >= end:
            problem = f"`{key_path[-1]}` must start before it ends ({self.time_column.format_time(end)})."
            raise self.spec.origin.build_error(key_path, f"{problem} Check its dates.")
        return TimeWindow(start, end, is_new_groups_only=True)

    def _resolve_start(self, extent: WindowExtent, bounds: TimeWindow, key_path: tuple[str, ...]) -> float:
        if extent.start or extent.end:
            return self._parse_time(extent.start, key_path) if extent.start else bounds.start
        if extent.duration:
            return self._subtract_duration(bounds.end, extent.duration, key_path)
        if extent.units:
            if self.time_column.is_datetime:
                problem = f"`{key_path[-1]}` needs a unit, as in '{extent.units:g} days' or '{extent.units:g} rows'."
                raise self.spec.origin.build_error(key_path, problem)
            return bounds.end - extent.units
        row_count = extent.row_count or max(round((extent.fraction or 0) * self.row_count), 1)
        return self.time_index.find_start_of_last_rows(bounds, row_count)

    def _subtract_duration(self, time: float, duration: Duration, key_path: tuple[str, ...]) -> float:
        if not self.time_column.is_datetime:
            problem = (
                f"`{key_path[-1]}` is a duration, and {self.time_column.name!r} holds plain numbers. For dates, "
                "set `read.date_format`. Otherwise give numbers or rows, and `outcome_time` for a gap."
            )
            raise self.spec.origin.build_error(key_path, problem)
        return self.time_column.shift_time(time, duration, -1)

    def _parse_time(self, text: str, key_path: tuple[str, ...]) -> float:
        try:
            return self.time_column.parse_time(text)
        except ValueError:
            example = self.time_column.format_time(self.full_window.start).removesuffix(" UTC")
            problem = f"{text!r:.60} is not a valid time for {self.time_column.name!r}. Write it as in {example}."
            raise self.spec.origin.build_error(key_path, problem) from None

    def _build_overlap_error(self, key_path: tuple[str, ...], name: str, other_name: str, max_end: float) -> Exception:
        problem = f"{name} overlaps {other_name}. End it by {self.time_column.format_time(max_end)}."
        return self.spec.origin.build_error(key_path, problem)
