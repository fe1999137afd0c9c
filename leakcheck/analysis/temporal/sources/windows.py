"""The windows that are tried: a coarse grid on the data's time scale, and the bounds near a given one."""

from collections.abc import Iterator
from copy import replace
from itertools import combinations
from math import ceil, floor, isinf, log10

import numpy as np
from msgspec import Struct

from leakcheck.analysis.temporal.sources.definitions import (
    AFTER_TIME,
    BEFORE_TIME,
    DEADLINE,
    EARLIEST,
    LATEST,
    MONTH_ANCHORS,
    Anchor,
    Bound,
    Window,
)
from leakcheck.analysis.temporal.sources.event_index import resolve_bound
from leakcheck.analysis.temporal.sources.history import History
from leakcheck.core.grids import SECONDS_PER_DAY, SECONDS_PER_MONTH

# Durations per side of the row's time. Windows whose lengths differ threefold still correlate at about 0.6.
GRID_DURATION_COUNT = 6
# The grid's shortest window holds about this many events of a row.
MIN_EVENTS_PER_WINDOW = 0.2
# A window within the row's calendar period varies in length, so no fixed duration correlates well with it.
_GRID_PERIODS: tuple[Anchor, ...] = ("month", "quarter", "year")
# Steps of a pattern search, in units. Any offset is a sum of a few of them.
_STEPS = (1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 377)
_CALENDAR_UNITS = (float(SECONDS_PER_DAY), 3600.0, 60.0, 1.0)
_COMMON_DURATIONS = (
    *(1.0, 10.0, 30.0),
    *(60.0 * minutes for minutes in (1, 5, 10, 15, 30, 60, 120, 180, 360, 720)),
    *(float(SECONDS_PER_DAY * days) for days in (1, 2, 3, 7, 14, 28, 30, 60, 90, 180, 365, 730, 1825, 3650)),
)


class WindowSpace(Struct, frozen=True):
    """The time scale of a sample, from which candidate windows follow."""

    history: History
    # The units of an offset, the coarsest first.
    units: tuple[float, ...]
    # Round durations, in ascending order, and those of them that are on the grid.
    durations: tuple[float, ...]
    grid_durations: tuple[float, ...]
    # Instants across the sampled events. Empty if all rows have one time, so that an offset can express them.
    fixed_times: tuple[float, ...]
    has_ties: bool

    def list_views(self) -> list[Window]:
        """Return an unbounded window for each way to order the events and to limit their availability."""
        columns, unbounded = self.history.columns, Window(EARLIEST, LATEST)
        views = [unbounded.restrict_to(DEADLINE), unbounded]
        if columns.available_at:
            views += [replace(view, is_by_availability=True) for view in views]
            index = self.history.get_index(views[-1])
            limits = {index.locate_bound(limit).tobytes(): limit for limit in (AFTER_TIME, BEFORE_TIME, DEADLINE)}
            views[:0] = [unbounded.restrict_to(limit) for limit in limits.values() if limit != DEADLINE]
        return views

    def list_grid(self, view: Window) -> list[Window]:
        """Return the coarse windows of `view`. Without `available_at`, past and later windows are in separate views."""
        before, after = ([Bound(sign * duration) for duration in self.grid_durations] for sign in (-1, 1))
        fixed = [Bound(time, "fixed") for time in self.fixed_times]
        past_ends = [BEFORE_TIME, *([AFTER_TIME, DEADLINE] if self.has_ties else []), *before[::2]]
        later_ends = [LATEST, *after]
        if not self.history.columns.row_time.field.is_date_only:
            past_ends = [end for end in past_ends if end != DEADLINE]
        if self.history.columns.available_at and not view.is_by_availability:
            ends = [*past_ends, *later_ends]
        else:
            ends = past_ends if view.available_by else later_ends
        pairs = [
            (start, end)
            for end in ends
            for start in (EARLIEST, *before, BEFORE_TIME, *after[1::2])
            if start.offset < end.offset or (start.offset == end.offset and end.is_after_ties)
        ]
        pairs += combinations([EARLIEST, *fixed, LATEST], 2)
        for anchor in _GRID_PERIODS if self.history.columns.row_time.is_datetime and fixed else ():
            start = Bound(0, anchor)
            pairs += [(start, BEFORE_TIME)] if BEFORE_TIME in ends else []
            pairs += [(start, Bound(MONTH_ANCHORS[anchor], anchor))] if LATEST in ends else []
        return [replace(view, start=start, end=end) for start, end in dict.fromkeys(pairs)]

    def list_neighbors(self, bound: Bound, is_fine: bool) -> list[Bound]:
        """Return alternatives to `bound`, the simplest first. `is_fine` adds smaller units and other anchors."""
        offsets = [0.0, *(sign * duration for duration in self.durations for sign in (-1, 1))]
        sides = (False, True) if self.has_ties or is_fine else (False,)
        neighbors = [EARLIEST, LATEST, bound, *(Bound(offset, "time", side) for offset in offsets for side in sides)]
        if bound.anchor != "deadline" and not isinf(bound.offset):
            neighbors += [replace(bound, is_after_ties=not bound.is_after_ties), *self._iter_steps(bound, is_fine)]
        if is_fine and self.fixed_times:
            neighbors += [
                neighbor for other in self._convert_anchor(bound) for neighbor in self._iter_steps(other, False)
            ]
        return sorted(dict.fromkeys(neighbors), key=self.rank_complexity)

    def rank_complexity(self, bound: Bound) -> tuple[int, bool, float, float]:
        """Return a key that is smaller for a bound that a person would more likely write."""
        if isinf(bound.offset) or bound in (BEFORE_TIME, AFTER_TIME, DEADLINE):
            return (0 if bound in (EARLIEST, BEFORE_TIME) else 1, bound.is_after_ties, bound.offset, 0)
        if bound.anchor in MONTH_ANCHORS:
            return (4, bound.is_after_ties, abs(bound.offset), bound.offset)
        unit_rank = next((rank for rank, unit in enumerate(self.units) if bound.offset % unit == 0), len(self.units))
        is_common = bound.anchor == "time" and abs(bound.offset) in self.durations
        rank = 2 if is_common else 3 + 2 * unit_rank + (bound.anchor != "time")
        return (rank, bound.is_after_ties, abs(bound.offset), bound.offset)

    def _iter_steps(self, bound: Bound, is_fine: bool) -> Iterator[Bound]:
        if period := MONTH_ANCHORS.get(bound.anchor):
            yield from (replace(bound, offset=bound.offset + step * period) for step in range(-3, 4))
            return
        scale = max(abs(bound.offset), self.grid_durations[0]) if bound.anchor == "time" else self.grid_durations[-1]
        units = [unit for unit in self.units if unit <= scale] or [self.units[-1]]
        for unit in units if is_fine else units[:1]:
            center = round(bound.offset / unit)
            # Longer steps are left to the coarser unit.
            steps = [
                step for step in _STEPS if unit == units[0] or step * unit < self.units[self.units.index(unit) - 1]
            ]
            for step in (0, *steps, *(-step for step in steps)):
                yield replace(bound, offset=(center + step) * unit)

    def _convert_anchor(self, bound: Bound) -> list[Bound]:
        """Return for each other anchor the bound that is nearest to `bound` on average."""
        row_times, time_column = self.history.row_times, self.history.columns.row_time
        if isinf(bound.offset):
            return [Bound(self.fixed_times[0 if bound.offset < 0 else -1], "fixed")]
        instants = resolve_bound(bound, row_times, time_column)
        anchors: list[Anchor] = ["time", "fixed"]
        if time_column.is_datetime:
            anchors += ["week", *MONTH_ANCHORS] if time_column.field.is_date_only else ["day", "week", *MONTH_ANCHORS]
        converted = []
        for anchor in anchors:
            offset = float(np.mean(instants - resolve_bound(Bound(0, anchor), row_times, time_column)))
            if period := MONTH_ANCHORS.get(anchor):
                offset = round(offset / (period * SECONDS_PER_MONTH)) * period
            converted += [Bound(offset, anchor, side) for side in ((False, True) if self.has_ties else (False,))]
        return converted


def build_window_space(history: History) -> WindowSpace:
    """Derive the time scale from the sampled events, of which there must be some."""
    index, row_times = history.get_index(), history.row_times
    event_times = index.sort_keys.imag
    first, last = np.quantile(np.append(event_times, row_times), [0.001, 0.999])
    span = float(last - first) or 1.0
    units: tuple[float, ...] = _CALENDAR_UNITS
    durations: tuple[float, ...] = _COMMON_DURATIONS
    if not history.columns.row_time.is_datetime:
        is_integer = (event_times == np.floor(event_times)).all()
        powers = range(0 if is_integer else floor(log10(span)) - 5, ceil(log10(span)) + 1)
        units = tuple(10.0**power for power in powers[::-1][min(3, len(powers) - 1) :][:4])
        # Such times may be Unix seconds.
        units = _CALENDAR_UNITS if span > SECONDS_PER_MONTH and last < 2**32 else units
        durations = durations if units == _CALENDAR_UNITS else tuple(k * 10.0**p for p in powers for k in (1, 2, 3, 5))
    durations = tuple(duration for duration in durations if duration <= span) or (span,)

    def count_nearby_events(duration: float) -> float:
        return float(np.mean(index.locate_bound(Bound(duration)) - index.locate_bound(Bound(-duration)))) / 2

    tie_counts = index.locate_bound(DEADLINE) - index.locate_bound(BEFORE_TIME)
    exact_tie_count = float(np.mean(index.locate_bound(AFTER_TIME) - index.locate_bound(BEFORE_TIME))) / 2
    min_count = min(MIN_EVENTS_PER_WINDOW, (count_nearby_events(durations[-1]) - exact_tie_count) / 20)
    shortest = next(duration for duration in durations if count_nearby_events(duration) - exact_tie_count >= min_count)
    targets = np.geomspace(shortest, max(span / 2, shortest), GRID_DURATION_COUNT)
    nearest = np.abs(np.log(np.array(durations)[:, None] / targets)).argmin(axis=0)
    fixed_times = np.quantile(event_times, [0.2, 0.5, 0.7, 0.85, 0.95]) // units[0] * units[0]
    return WindowSpace(
        history,
        units,
        tuple(duration for duration in durations if duration >= shortest / 100),
        tuple(durations[index] for index in np.unique(nearest)),
        tuple(np.unique(fixed_times).tolist()) if np.ptp(row_times) else (),
        bool(tie_counts.any()),
    )
