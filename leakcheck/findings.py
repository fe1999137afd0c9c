"""The immutable, serializable records that checks yield."""

from collections.abc import Collection
from typing import Any, Literal

from msgspec import Struct, field

Severity = Literal["note", "warning", "error"]
SEVERITY_RANKS: dict[Severity, int] = {"note": 0, "warning": 1, "error": 2}
# Why a `Skipped` was not checked:
# - "unexamined": the user supplied the input, and the rule could not examine it.
# - "undeclared": the rule needs an optional spec key or input that the user did not supply.
# - "inapplicable": the input is not of the kind that the rule, or one of its tests, is about.
# - "search-limit": the rule examined the input, and only a further search of it has a fixed bound.
SkipCause = Literal["unexamined", "undeclared", "inapplicable", "search-limit"]
# The `rule` of a `Skipped` for source code that no rule could analyze.
SKIPPED_SOURCE_RULE = "code"
# The rule that reports such code as a finding.
UNPARSED_CODE = "unparsed-code"
# The `Examined.unit` of a check whose evidence is a script, a notebook or a pipeline spec.
SOURCE_FILE_UNIT = "source file"


class _ChartData(Struct, frozen=True, tag_field="exhibit", tag=str.lower):
    """The data of a chart, of bounded size and already redacted. Times are Unix seconds."""

    title: str


class BarChartData(_ChartData, frozen=True):
    """One value per label, for one or a few series."""

    labels: tuple[str, ...]
    series: dict[str, tuple[float, ...]]
    is_fraction: bool = False


class ScatterChartData(_ChartData, frozen=True):
    """At most a few hundred points. The last series is highlighted."""

    x_label: str
    y_label: str
    series: dict[str, tuple[tuple[float, float], ...]]
    x_is_time: bool = False
    y_is_time: bool = False
    has_diagonal: bool = False
    is_line_chart: bool = False


class ComparedRowPair(Struct, frozen=True):
    """Two rows, each referenced as in "test row 12", and their agreement in each column of the `RowPairTable`."""

    row_reference: str
    other_row_reference: str
    agreement: tuple[Literal["same", "close", "differs", "blank"], ...]
    values: tuple[tuple[str, str], ...] = ()


class RowPairTable(_ChartData, frozen=True):
    """Example pairs of matching rows, compared column by column."""

    columns: tuple[str, ...]
    pairs: tuple[ComparedRowPair, ...]


class TextSpan(Struct, frozen=True):
    """Part of an excerpt, and whether the other text of the pair contains it too."""

    text: str
    is_shared: bool


class ValuePair(Struct, frozen=True):
    """Two rows that match in one text or vector value."""

    row_reference: str
    other_row_reference: str
    # The column, or the two columns, as in "question against messages".
    column_label: str
    kind: str
    similarity: float
    # One excerpt per row, or none if the values are redacted or are not text.
    excerpts: tuple[tuple[TextSpan, ...], ...] = ()


class ValuePairTable(_ChartData, frozen=True):
    """Example pairs of matching values."""

    pairs: tuple[ValuePair, ...]


class PipelineDiagram(_ChartData, frozen=True):
    """A pipeline's steps in order, with the index of the offending step."""

    steps: tuple[str, ...]
    highlighted_index: int


class TimelineSpan(Struct, frozen=True):
    """The time range and row count of one split. `role` is the split's name."""

    role: str
    start: float
    end: float
    row_count: int
    # Further facts, such as a gap's length or the rows that a window excludes.
    remarks: tuple[str, ...] = ()


class TimelineData(_ChartData, frozen=True):
    """Time spans on named tracks, with one track per split or per backtest."""

    tracks: dict[str, tuple[TimelineSpan, ...]]


class EventTimelineData(_ChartData, frozen=True):
    """Event counts per bin of the offset from the column `origin`, in `unit`, by whether a feature reads them."""

    origin: str
    unit: str
    edges: tuple[float, ...]
    read_counts: tuple[int, ...]
    # Read, but not available at `origin`.
    late_counts: tuple[int, ...]
    unused_counts: tuple[int, ...]


ChartData = (
    EventTimelineData | BarChartData | ScatterChartData | RowPairTable | ValuePairTable | PipelineDiagram | TimelineData
)


class Location(Struct, frozen=True):
    """A file, or a range within one of its lines. Lines, cells and columns are 1-based; `end_column` is exclusive.

    A check may give a relative `path`. It is absolute in a `Result`, and a display path in a `Report`.
    """

    path: str | None = None
    line: int | None = None
    cell: int | None = None
    column: int | None = None
    end_column: int | None = None
    source: str | None = None
    label: str | None = None
    # In a notebook `line` counts within the cell, and this counts within the JSON file.
    file_line: int | None = None


class LeakImpact(Struct, frozen=True):
    """The reference model's score with a leak (`as_split`) and `without` it, and the difference's 95% interval."""

    measure: str
    as_split: float
    without: float
    low: float
    high: float
    # Completes the phrase "0.71 without ...".
    removed: str
    # The rows that were scored, as in "on test" or "on development rows".
    scored_on: str

    @property
    def score_inflation(self) -> float:
        """The score with the leak minus the score without it. Higher is better for every measure."""
        return self.as_split - self.without


class FlaggedRows(Struct, frozen=True):
    """The rows behind a finding, as arrays of positions in the dataset."""

    positions: Collection[int]
    partners: Collection[int] | None = None  # For each of `positions`, the position of the row that it matches.
    reasons: Collection[str] | None = None
    distances: Collection[float] | None = None
    # For each pair, how it matches, as in "duplicate" or "paraphrase", and its similarity from 0 to 1.
    kinds: Collection[str] | None = None
    similarities: Collection[float] | None = None


class Finding(Struct, frozen=True):
    """One problem that a rule found.

    The engine sets `rule`. A check sets `severity` only when its evidence is weak, and the engine takes the lower
    of that and the rule's configured severity.
    """

    message: str
    rule: str = ""
    severity: Severity = "error"
    location: Location = Location()
    related: tuple[Location, ...] = ()
    splits: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    count: int | None = None
    # Further sentences, each shown on a line of its own.
    details: tuple[str, ...] = ()
    # Overrides the rule's default fix.
    fix: str | None = None
    evidence: dict[str, Any] = field(default_factory=dict)
    # The displayed text of those values of `evidence` that need a unit, such as durations.
    evidence_texts: dict[str, str] = field(default_factory=dict)
    price: LeakImpact | None = None  # The estimated score inflation.
    exhibit: ChartData | None = None  # The chart that the HTML report draws for this finding.
    flagged: FlaggedRows | None = None
    # The half-open range of period indices of each incident that the finding reports.
    incident_periods: tuple[tuple[int, int], ...] = ()
    # An ignore comment on its line names its rule, so the engine lists it as accepted.
    has_ignore_comment: bool = False
    # For an accepted finding, the `reason` of its `accept` entry, or the text after its ignore comment.
    acceptance_reason: str | None = None
    # The evidence is stronger than the rule's default severity assumes, so only a severity in the spec lowers it.
    is_escalated: bool = False
    # The lists that its texts truncate, as in "a, b and 14 more". The engine sets it.
    full_lists: tuple[tuple[str, ...], ...] = ()


class Examined(Struct, frozen=True):
    """Input that a check analyzed: `count` items of `unit`, a singular noun such as "row" or "file".

    If those are a sample, `total` is the population size, and the engine reports the rest as `Skipped`.
    `paths` lists the source files that were analyzed completely. `details` are sentences on what was verified.
    """

    count: int
    unit: str = "row"
    total: int | None = None
    paths: tuple[str, ...] = ()
    rule: str = ""
    details: tuple[str, ...] = ()


class Skipped(Struct, frozen=True):
    """Input that a check did not analyze, with the cause and the fix.

    `is_sampling` is true when the only cause is that the check analyzed a random sample.
    `paths` lists the source files that were skipped, and is empty for data.
    `columns` and `splits`, where set, are the only data that was skipped.
    """

    reason: str
    rule: str = ""
    is_sampling: bool = False
    paths: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    splits: tuple[str, ...] = ()
    cause: SkipCause = "unexamined"
    # The lists that `reason` truncates. The engine sets it.
    full_lists: tuple[tuple[str, ...], ...] = ()

    @property
    def is_routine(self) -> bool:
        """Whether the terminal only counts this skip, unless `--verbose` is given."""
        return self.is_sampling or self.cause != "unexamined"


class InternalError(Struct, frozen=True):
    """An exception that a check raised because of a bug in leakcheck."""

    rule: str
    error: str


class ScoreInterval(Struct, frozen=True):
    """An estimated score, and the 95% interval of the score that the outcomes will give."""

    mean: float
    low: float
    high: float


class PeriodEstimate(Struct, frozen=True):
    """The scores of one period by name, or the cause of withholding them. `start` is a local time or a file name."""

    start: str
    row_count: int = field(name="rows")
    scores: dict[str, ScoreInterval]
    withheld: str | None


class ScoreEstimate(Struct, frozen=True):
    """A model's scores on the unlabeled rows of deploy. It is no finding, and changes no rule's status."""

    model: str
    row_count: int = field(default=0, name="rows")
    # The split whose predictions and outcomes were used.
    calibrated_on: str | None = None
    scores: dict[str, ScoreInterval] = field(default_factory=dict)
    withheld: str | None = None
    periods: tuple[PeriodEstimate, ...] = ()
    rule: str = ""


type CheckReport = Finding | Examined | Skipped | InternalError | ScoreEstimate
