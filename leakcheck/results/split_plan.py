"""The plan that `split` prints."""

from msgspec import Struct


class PlannedWindow(Struct, frozen=True):
    """A time range and its row count. Bounds are ISO 8601 in UTC, or numbers, and `end` is exclusive."""

    start: str | float
    end: str | float
    row_count: int
    # The range, formatted for display.
    label: str


class PlannedBacktest(Struct, frozen=True):
    """One backtest's training and held-out windows. `excluded_counts` maps each reason to a row count."""

    name: str
    train: PlannedWindow
    held_out: PlannedWindow
    is_runnable: bool
    time_gaps: tuple[PlannedWindow, ...]
    excluded_counts: dict[str, int]


class BacktestSchedule(Struct, frozen=True):
    """The backtests, the final holdout, and the window that the final model is refitted on."""

    # Newest first.
    backtests: tuple[PlannedBacktest, ...]
    holdout: PlannedBacktest | None
    refit: PlannedWindow


class SplitPlan(Struct, frozen=True):
    """The method and the sizes of a planned split."""

    # "random", "stratified", "group", "time" or "group and time".
    method: str
    # Row counts by split, by fold, and by the reason why the rows are unused.
    split_sizes: dict[str, int]
    fold_sizes: dict[str, int]
    unused_counts: dict[str, int]
    schedule: BacktestSchedule | None
    notes: tuple[str, ...]
    seed: int
