"""A feature's definition: an aggregate of a key's events, over a window, under a transform."""

from collections.abc import Mapping
from copy import replace
from math import inf
from operator import eq, ge, le, ne
from typing import Literal

from msgspec import Struct

from leakcheck.analysis.temporal.sources.transforms import Transform
from leakcheck.stats.arrays import Bools, Floats

type Aggregate = Literal[
    "count", "any", "fraction", "sum", "mean", "median", "std", "min", "max", "first", "last", "latest",
    "distinct", "since_last", "since_first", "days_since_last", "span", "distinct_days",
]  # fmt: skip
# The origin of a bound's offset: the row's time; the start of its day, week, month, quarter or year;
# the same day of another month; the epoch; or the row's deadline, which is its time or, for a date without a time, the
# end of that day.
type Anchor = Literal["time", "day", "week", "month", "quarter", "year", "months", "fixed", "deadline"]
type FilterOperator = Literal["is", "is not", "is at least", "is at most"]

# The aggregates of event times, which need no column.
TIME_AGGREGATES: tuple[Aggregate, ...] = ("since_last", "since_first", "days_since_last", "span", "distinct_days")
# The offset of these anchors is a number of months. For each, the months in its period.
MONTH_ANCHORS: Mapping[Anchor, int] = {"month": 1, "quarter": 3, "year": 12, "months": 1}
_COMPARISONS = {"is": eq, "is not": ne, "is at least": ge, "is at most": le}


class CategoryFilter(Struct, frozen=True):
    """Keeps the events whose `column` has the relation `operator` to the encoded `value`."""

    column: str
    value: float
    label: str
    operator: FilterOperator = "is"

    def match_events(self, values: Floats) -> Bools:
        """Return a mask of the `values` of `column` that pass."""
        mask: Bools = _COMPARISONS[self.operator](values, self.value)
        return mask


class Measure(Struct, frozen=True):
    """An aggregate of the events that pass `filter`. All but "latest" skip the events in which `column` is missing."""

    aggregate: Aggregate
    column: str | None = None
    filter: CategoryFilter | None = None
    # Whether the result is one of a few unordered levels.
    is_categorical: bool = False

    @property
    def is_duration(self) -> bool:
        return self.aggregate in ("since_last", "since_first", "span")

    @property
    def columns(self) -> set[str]:
        return {name for name in (self.column, self.filter and self.filter.column) if name}


class Bound(Struct, frozen=True):
    """An instant for each row. It is just after the events at that instant if `is_after_ties`, else just before."""

    offset: float
    anchor: Anchor = "time"
    is_after_ties: bool = False


EARLIEST, LATEST = Bound(-inf), Bound(inf)
BEFORE_TIME, AFTER_TIME = Bound(0), Bound(0, is_after_ties=True)
DEADLINE = Bound(0, "deadline", is_after_ties=True)


class Window(Struct, frozen=True):
    """The events from `start` to `end`, by their time or, if `is_by_availability`, by `available_at`.

    With `available_by`, only the events that could be read by then count.
    """

    start: Bound
    end: Bound
    available_by: Bound | None = None
    is_by_availability: bool = False

    def restrict_to(self, available_by: Bound) -> Window:
        """Return this window with only the events that could be read by `available_by`."""
        return replace(self, available_by=available_by)


class Definition(Struct, frozen=True):
    """How a feature is computed from one source."""

    measure: Measure
    window: Window
    transform: Transform
