"""Convert a backtest plan to its result type."""

from leakcheck.results.split_plan import BacktestSchedule, PlannedBacktest, PlannedWindow
from leakcheck.splits.backtests.plan import Backtest, BacktestPlan
from leakcheck.splits.backtests.windows import TimeWindow


def build_schedule(plan: BacktestPlan) -> BacktestSchedule:
    """Return the windows of `plan` with formatted times and row counts."""
    time_column = plan.time_column

    def convert_period(start: float, end: float, row_count: int) -> PlannedWindow:
        label = f"{time_column.format_time(start).removesuffix(' UTC')} to {time_column.format_time(end)}"
        return PlannedWindow(time_column.serialize_time(start), time_column.serialize_time(end), row_count, label)

    def convert_window(window: TimeWindow) -> PlannedWindow:
        return convert_period(window.start, window.end, plan.count_rows(window))

    def convert_backtest(backtest: Backtest) -> PlannedBacktest:
        gaps = tuple(convert_period(gap.start, gap.end, 0) for gap in plan.find_overlapping_gaps(backtest))
        windows = convert_window(backtest.train), convert_window(backtest.held_out)
        excluded_counts = plan.count_excluded_rows(backtest)
        return PlannedBacktest(backtest.name, *windows, plan.is_runnable(backtest), gaps, excluded_counts)

    holdout = convert_backtest(plan.holdout) if plan.holdout else None
    return BacktestSchedule(tuple(map(convert_backtest, plan.backtests)), holdout, convert_window(plan.refit))
