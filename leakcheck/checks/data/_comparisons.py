"""Coverage reports for the checks that compare held-out rows with training rows."""

from collections.abc import Iterator

from leakcheck.core.facts import Lazy
from leakcheck.core.text import format_list, pluralize
from leakcheck.findings import Skipped
from leakcheck.splits.backtests.plan import BacktestPlan
from leakcheck.tables.dataset import Dataset


def list_compared_segments(dataset: Dataset) -> list[int]:
    """Return the ids of the segments that some comparison trains on or holds out."""
    return sorted(
        {
            segment_id
            for comparison in dataset.require_comparisons()
            for segment_id in (*comparison.train_segments, *comparison.held_out_segments)
        }
    )


def report_dropped_backtests(backtest_plan: Lazy[BacktestPlan]) -> Iterator[Skipped]:
    """Report the planned backtests that are in no comparison."""
    plan = backtest_plan.get_optional()
    if plan and (names := [backtest.name for backtest in plan.dropped_backtests]):
        yield Skipped(
            f"{format_list(names)} {pluralize(len(names), 'has', 'have')} too few rows to be compared; "
            "change `backtests`"
        )
