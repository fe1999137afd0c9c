"""The definitions that a feature can be traced to, and the leaks that they imply."""

from typing import Literal

from msgspec import Struct

from leakcheck.stats.arrays import Floats, Ints

type Aggregate = Literal["mean", "sum", "min", "max", "std", "median"]
# "difference" and "ratio" compare a window's last value with its first. The other three compare the row's own value
# with the window's mean. "unknown" is a statistic of which only the direction of change was reproduced.
type Statistic = Aggregate | Literal["difference", "ratio", "deviation", "relative", "z-score", "ewm", "unknown"]
type WindowUnit = Literal["rows", "ticks"]
# The function that maps a definition's values to the feature's.
type LinkKind = Literal["identity", "affine", "logarithm", "monotone"]
type LeakCause = Literal["own-target", "later-target", "recent-target", "later-feature"]

OWN_ROW_STATISTICS: tuple[Statistic, ...] = ("deviation", "relative", "z-score")
# An offset beyond the end of any series.
UNBOUNDED = 2**50


class OffsetWindow(Struct, frozen=True):
    """The offsets from `start` to `end`, inclusive, where 0 is the row itself. A tick is `Panel.tick_length` long."""

    start: int
    end: int
    unit: WindowUnit = "rows"

    @property
    def width(self) -> int:
        return self.end - self.start + 1


class WindowDefinition(Struct, frozen=True):
    """A statistic over a window of the row's series. A shift is the mean of a window of width 1."""

    statistic: Statistic
    window: OffsetWindow
    # For "ewm", the weight of the latest value.
    smoothing_factor: float | None = None
    # Whether the statistic is of log1p(source).
    is_source_logged: bool = False


class CalendarDefinition(Struct, frozen=True):
    """A statistic over the rows of the row's series that share its `period`, a key of `CALENDAR_PERIODS`."""

    statistic: Aggregate
    period: str


class MatchExamples(Struct, frozen=True):
    """Some rows' feature values, with those of the definition and of its nearest valid alternative."""

    feature_values: Floats
    definition_values: Floats
    alternative_values: Floats


class SeriesLeak(Struct, frozen=True):
    """A feature that equals a definition which reads values of `source` that are unknown at the row's time."""

    feature: str
    source: str
    # The columns that identify a series. Empty if the table is one series.
    key: tuple[str, ...]
    definition: WindowDefinition | CalendarDefinition
    link_kind: LinkKind
    cause: LeakCause
    # The rows that equal the definition and read an unknown value, and the number of rows that were compared.
    positions: Ints
    compared_count: int
    is_sampled: bool
    # Corrected for the size of the search.
    log_p_value: float
    examples: MatchExamples
    tick_length: float = 1
