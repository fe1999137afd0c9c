"""Backtests with too few rows to run."""

from collections.abc import Iterator

from leakcheck.checks import check
from leakcheck.core.text import format_count, format_list, pluralize
from leakcheck.findings import Examined, Finding
from leakcheck.splits.backtests.plan import BacktestPlan


@check("small-split")
def check_short_backtests(plan: BacktestPlan) -> Iterator[Finding | Examined]:
    """Report the dropped backtests, with the row counts of the first."""
    yield Examined(len(plan.backtests_with_holdout), "backtest")
    if dropped := plan.dropped_backtests:
        names, newest = [backtest.name for backtest in dropped], dropped[0]
        details = [
            f"{newest.name} has {format_count(plan.count_rows(newest.train), 'row')} to train on, "
            f"and {plan.count_rows(newest.held_out):,} to evaluate on"
        ]
        if seen_count := plan.count_excluded_rows(newest)["seen_before"]:
            details.append(
                f"it leaves out {format_count(seen_count, 'row')} of groups seen earlier; "
                "if the model is for known groups, set `predicts: later-period`"
            )
        yield Finding(
            f"{format_list(names)} {pluralize(len(names), 'has', 'have')} too few rows to be run or checked",
            location=plan.spec.origin.locate_key("backtests"),
            splits=("train",),
            details=tuple(details),
            fix="plan fewer backtests, or change `validation`; `leakcheck split` shows the rows",
            evidence={"backtests": names},
            exhibit=plan.build_timeline() if plan.time_column.is_datetime else None,
        )
