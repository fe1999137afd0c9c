"""The losses of each model, for the text output and the report."""

from msgspec import Struct

# The model that predicts the training mean, or the training class frequencies.
BASELINE_MODEL = "baseline"
# The split that pools the held-out rows of every fold or backtest.
POOLED_SPLIT = "all"
# The text output and the report list this many series.
MAX_LISTED_SERIES = 10


class ModelScore(Struct, frozen=True):
    """One loss of one model on one split."""

    model: str
    split: str
    loss: str
    value: float
    rows: int
    # The 95% interval, where there is one.
    low: float | None = None
    high: float | None = None


class SeriesScore(ModelScore, frozen=True, kw_only=True):
    """A score on the rows of one series."""

    # Its group values or, if those are private, a reference to its first scored row.
    series: str


class LossOverTime(Struct, frozen=True):
    """Each model's main loss on the held-out rows of each period, or None for a period with no rows."""

    edges: tuple[float, ...]
    # Such as "week" or "3 months". It is empty when the time column is numeric.
    period_name: str
    row_counts: tuple[int, ...]
    losses: dict[str, tuple[float | None, ...]]


class Scorecard(Struct, frozen=True):
    """The losses of every model on every split."""

    scores: tuple[ModelScore, ...]
    # The loss by which models are compared: "mse" or "brier".
    main_loss: str
    over_time: LossOverTime | None = None
    # Whether there is a test set that was not scored.
    is_holdout_locked: bool = False
    notes: tuple[str, ...] = ()
    # The naive forecast and any seasonal one. It is empty unless the rows are series.
    naive_models: tuple[str, ...] = ()
    # By split, and then by series, first those in which the first model trails the naive forecast most.
    series_scores: tuple[SeriesScore, ...] = ()
