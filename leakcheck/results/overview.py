"""Summary statistics of the audited data, for the report.

Like chart data, they hold no private value unless `show_values` is set. A statistic of zero rows is None, since JSON
has no NaN.
"""

from msgspec import Struct, field

from leakcheck.findings import BarChartData, LeakImpact, TimelineSpan
from leakcheck.results.scorecard import Scorecard


class SplitSummary(Struct, frozen=True):
    """The row count of one split."""

    name: str
    rows: int
    # The rows that model fits and resampling tests used. Every other check used all rows.
    sampled: int


class SplitDistribution(Struct, frozen=True):
    """One split's fraction of values in each bin, and its 5th, 25th, 50th, 75th and 95th percentiles.

    `bin_fractions` is empty for a split with very few values.
    """

    bin_fractions: tuple[float, ...]
    percentiles: tuple[float, ...]
    # The minimum and maximum over all of the split's rows, if the values are the column's own.
    bounds: tuple[float, float] | None = None


class HistogramData(Struct, frozen=True, tag_field="exhibit", tag="histogram"):
    """The distribution of every split over common bins, which exclude extreme outliers."""

    edges: tuple[float, ...]
    splits: dict[str, SplitDistribution]
    # The minimum and maximum over all rows that precede the last split.
    reference_range: tuple[float, float] | None
    is_time: bool


class ColumnSummary(Struct, frozen=True):
    """One column's role, missing values and distribution."""

    name: str
    role: str
    # The fraction of missing values in each split.
    missing_fractions: dict[str, float]
    distribution: HistogramData | BarChartData
    # For a text or a vector, `name` is that of its length or norm.
    source_name: str


class PeriodSeries(Struct, frozen=True):
    """One statistic per period, such as a column's mean."""

    name: str
    statistic_name: str
    values: tuple[float | None, ...]
    value_counts: tuple[int, ...]
    # The typical deviation of a row from the center. A change much smaller than this is drawn as small.
    deviation: float
    is_fraction: bool = False


class TimeOverview(Struct, frozen=True):
    """Row counts and statistics over time. `edges` bound the periods, and `period_name` names their length."""

    column: str
    is_time: bool
    edges: tuple[float, ...]
    period_name: str
    # Each split's row count in each period.
    row_counts: dict[str, tuple[int, ...]]
    # Rows whose time is missing or an extreme outlier.
    unbinned_row_count: int
    # One track per backtest, or else per split.
    tracks: dict[str, tuple[TimelineSpan, ...]]
    # A multiclass target has one series for each of its most frequent classes.
    targets: tuple[PeriodSeries, ...] = ()
    features: tuple[PeriodSeries, ...] = ()
    omitted_class_count: int = 0


class IncidentSpan(Struct, frozen=True):
    """An incident's extent on the axis of its `ShiftOverview`, and the text of its first and last period."""

    start: float
    end: float
    label: str


class ShiftHistory(Struct, frozen=True):
    """The quantity that moved, in each period that `edges` bound, with a band from `lows` to `highs`."""

    name: str
    statistic_name: str
    band_name: str
    edges: tuple[float, ...]
    values: tuple[float | None, ...]
    lows: tuple[float | None, ...]
    highs: tuple[float | None, ...]
    # The same quantity in the reference rows.
    reference_value: float | None
    is_fraction: bool
    incidents: tuple[IncidentSpan, ...] = ()


class HeatmapCell(Struct, frozen=True):
    """A range of a shift's periods, and the fraction of its rows that moved. Concept shift has no such fraction."""

    start: float
    end: float
    moved_fraction: float | None


class HeatmapRow(Struct, frozen=True):
    """The shifts that `rule` found in the column `name`."""

    name: str
    rule: str
    cells: tuple[HeatmapCell, ...]
    incidents: tuple[IncidentSpan, ...]
    # Whether a finding is about the whole split, and not about a period.
    is_pooled: bool


class ShiftOverview(Struct, frozen=True):
    """When the rows of one split shifted. The axis is local time, or else the index in `file_names`."""

    split: str
    reference_name: str
    start: float
    end: float
    is_time: bool
    file_names: tuple[str, ...]
    rows: tuple[HeatmapRow, ...]
    # The features that were counted per period, and that no shift finding names.
    unshifted_names: tuple[str, ...]
    # The columns whose shift is in one segment, or in an aspect that is not counted per period.
    uncounted_names: tuple[str, ...]
    # The charts of each finding, by its message.
    histories: dict[str, tuple[ShiftHistory, ...]]


class JointLeakImpact(Struct, frozen=True):
    """The score inflation of several leaks, measured by removing all of them at once."""

    impact: LeakImpact
    # Whether every removed leak is an error, and whether there are errors that could not be removed.
    is_proven: bool
    has_other_errors: bool
    removed_features: tuple[str, ...] = ()


class Overview(Struct, frozen=True):
    """The summaries of the splits, the columns and the time axis."""

    splits: tuple[SplitSummary, ...]
    # What the spec declares, such as {"target": ("readmitted",)}.
    roles: dict[str, tuple[str, ...]] = field(default_factory=dict)
    feature_names: tuple[str, ...] = ()
    # Columns that findings name come first. A wide table is truncated to a few dozen.
    columns: tuple[ColumnSummary, ...] = ()
    time_overview: TimeOverview | None = None
    scorecard: Scorecard | None = None
    # The splits whose target values are omitted.
    hidden_target_splits: tuple[str, ...] = ()
    shows_values: bool = False
    joint_impact: JointLeakImpact | None = None
    shifts: tuple[ShiftOverview, ...] = ()

    @property
    def feature_count(self) -> int:
        return len(self.feature_names)
