"""The time step of a series, and the calendar seasons that fit it."""

import numpy as np
from msgspec import Struct

from leakcheck.core.grids import SECONDS_PER_DAY, SECONDS_PER_MONTH
from leakcheck.stats.arrays import Floats, Ints

# An interval within this fraction of the step is one step. That covers months of 28 to 31 days, and clock jitter.
STEP_TOLERANCE = 0.15
# In a series, at least this fraction of the rows follow another by one step. Business days give 0.8, and events at
# random times about 0.1.
MIN_REGULAR_FRACTION = 0.5
# Intervals are counted at this many significant digits, which bounds the size of their histogram.
INTERVAL_DIGITS = 4

_SECONDS_PER_WEEK = 7 * SECONDS_PER_DAY


class Season(Struct, frozen=True):
    """A calendar cycle of `phase_count` steps. `name` completes the phrase "the same ..."."""

    name: str
    phase_count: int
    # None for the year, whose months differ in length.
    seconds: int | None = None

    def compute_phases(self, local_times: Floats) -> Ints:
        """Return each time's step within the cycle, from 0 to `phase_count` - 1."""
        if self.seconds is None:
            months = local_times.astype(np.int64).astype("datetime64[s]").astype("datetime64[M]")
            return months.astype(np.int64) % self.phase_count
        steps = np.floor(local_times % self.seconds * self.phase_count / self.seconds + 0.5)
        return steps.astype(np.int64) % self.phase_count


def count_intervals(intervals: Floats) -> tuple[Floats, Ints]:
    """Return the distinct values of the positive `intervals`, rounded to `INTERVAL_DIGITS`, and their counts."""
    units = 10.0 ** (np.floor(np.log10(intervals)) + 1 - INTERVAL_DIGITS)
    return np.unique(np.round(intervals / units) * units, return_counts=True)


def infer_step(intervals: Floats, counts: Ints, row_count: int) -> float | None:
    """Return the median interval between consecutive rows, or None if too few of `row_count` rows have it."""
    if not len(intervals):
        return None
    order = np.argsort(intervals)
    step = float(intervals[order][np.searchsorted(np.cumsum(counts[order]), counts.sum() / 2)])
    regular_count = counts[np.abs(intervals - step) <= STEP_TOLERANCE * step].sum()
    return step if regular_count >= MIN_REGULAR_FRACTION * row_count else None


def list_seasons(step: float) -> list[Season]:
    """Return the candidate seasons for a step of `step` seconds, the shortest first."""
    if step < (1 - STEP_TOLERANCE) * SECONDS_PER_DAY:
        daily_count = round(SECONDS_PER_DAY / step)
        return [
            Season("time of day", daily_count, SECONDS_PER_DAY),
            Season("time of the week", 7 * daily_count, _SECONDS_PER_WEEK),
        ]
    if step <= (1 + STEP_TOLERANCE) * SECONDS_PER_DAY:
        return [Season("day of the week", 7, _SECONDS_PER_WEEK)]
    if abs(step / _SECONDS_PER_WEEK - 1) <= STEP_TOLERANCE:
        return [Season("week of the year", 52, 52 * _SECONDS_PER_WEEK)]
    is_monthly_to_half_yearly = 1 - STEP_TOLERANCE <= step / SECONDS_PER_MONTH <= 6 * (1 + STEP_TOLERANCE)
    return [Season("month of the year", 12)] if is_monthly_to_half_yearly else []
