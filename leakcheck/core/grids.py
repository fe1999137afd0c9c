"""Grids with round steps that cover a range, for histogram bins, time periods and axis ticks."""

import math
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

SECONDS_PER_DAY = 86_400
SECONDS_PER_MONTH = 2_629_746
SECONDS_BY_UNIT = {"day": SECONDS_PER_DAY, "hour": 3600, "minute": 60, "second": 1}
# Differences between numbers beyond this overflow.
MAX_MAGNITUDE = 1e300
# Steps finer than this, relative to the numbers, are lost in rounding.
MIN_RELATIVE_STEP = 1e-12

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST_MONDAY = 4 * SECONDS_PER_DAY
# The years 1 to 9999, which is the range of `datetime`.
_MIN_SECONDS, _MAX_SECONDS = -62_135_596_800, 253_402_300_799
# For each calendar unit, its length in seconds and the multiples that may be a step.
_UNITS = {
    "second": (1, (1, 5, 15, 30)),
    "minute": (60, (1, 5, 15, 30)),
    "hour": (3600, (1, 3, 6, 12)),
    "day": (SECONDS_PER_DAY, (1, 2)),
    "week": (7 * SECONDS_PER_DAY, (1, 2)),
    "month": (SECONDS_PER_MONTH, (1, 2, 3, 6)),
    "year": (12 * SECONDS_PER_MONTH, (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000)),
}


class Grid(NamedTuple):
    """Bin edges. The first is at or below the range, and the last is above it."""

    edges: tuple[float, ...]
    step: float
    # The name of a calendar step, such as "week" or "3 months".
    period_name: str = ""


def build_numeric_grid(low: float, high: float, max_step_count: int, min_step: float = 0) -> Grid:
    """Cover `low` to `high` in about `max_step_count` steps or fewer, each 1, 2 or 5 times a power of ten."""
    low, high = (min(max(bound, -MAX_MAGNITUDE), MAX_MAGNITUDE) for bound in (low, high))
    required_step = max(
        (high - low) / max_step_count or abs(high) / max_step_count or 1,
        min_step,
        abs(high) * MIN_RELATIVE_STEP,
        1 / MAX_MAGNITUDE,
    )
    power = math.floor(math.log10(required_step))
    step = next(size for factor in (1, 2, 5, 10) if (size := factor * 10.0**power) >= required_step * (1 - 1e-9))
    # Rounded, so that an edge at 0.3 equals the 0.3 in the data.
    edges = [round(index * step, -power) for index in range(int(low // step) - 1, int(high // step) + 3)]
    return Grid(_trim_edges(edges, low, high), step)


def build_calendar_grid(low: float, high: float, max_step_count: int, min_step: float = 0) -> Grid:
    """Cover `low` to `high`, in Unix seconds, with whole UTC calendar units. Weeks start on Monday."""
    low, high = (min(max(bound // 1, _MIN_SECONDS), _MAX_SECONDS) for bound in (low, high))
    required_step = max((high - low) / max_step_count, min_step)
    steps = [(unit, count, count * length) for unit, (length, counts) in _UNITS.items() for count in counts]
    unit, count, step = next((candidate for candidate in steps if candidate[2] >= required_step), steps[-1])
    if step < SECONDS_PER_MONTH:
        origin = _FIRST_MONDAY if unit == "week" else 0
        first_index, last_index = (int((bound - origin) // step) for bound in (low, high))
        edges = [float(origin + index * step) for index in range(first_index, last_index + 2)]
    else:
        months_per_step = step // SECONDS_PER_MONTH
        first_index, last_index = (
            (moment.year * 12 + moment.month - 1) // months_per_step for moment in map(to_datetime, (low, high))
        )
        edges = [_get_month_start(index * months_per_step) for index in range(first_index, last_index + 2)]
    return Grid(tuple(edges), step, unit if count == 1 else f"{count} {unit}s")


def to_datetime(seconds: float) -> datetime:
    """Convert Unix seconds to a UTC datetime, clipped to the range of `datetime`."""
    return _EPOCH + timedelta(seconds=min(max(seconds, _MIN_SECONDS), _MAX_SECONDS))


def _get_month_start(month_index: int) -> float:
    """Return the start of a month in Unix seconds. `month_index` is 0 for January of year 0."""
    year, month = divmod(month_index, 12)
    if not 1 <= year <= 9999:
        return _MIN_SECONDS if year < 1 else _MAX_SECONDS + 1
    return (datetime(year, month + 1, 1, tzinfo=UTC) - _EPOCH).total_seconds()


def _trim_edges(edges: list[float], low: float, high: float) -> tuple[float, ...]:
    first_index = max(index for index, edge in enumerate(edges) if edge <= low)
    last_index = min(index for index, edge in enumerate(edges) if edge > high)
    return tuple(edges[first_index : last_index + 1])
