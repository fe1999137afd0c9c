"""Renders a split plan as text and as JSON."""

from collections.abc import Iterator
from typing import Any

from leakcheck.core.text import format_count
from leakcheck.output.formatting import format_prose
from leakcheck.output.json import FORMAT_VERSION
from leakcheck.output.text_table import align_columns
from leakcheck.results.split_plan import BacktestSchedule, PlannedBacktest, PlannedWindow, SplitPlan

_METHOD_PHRASES = {"random": "at random", "stratified": "at random, stratified by the target"}
_EXCLUSION_PHRASES = {
    "late_outcomes": "whose target was not yet known",
    "thinned": "by subsampling",
    "seen_before": "whose group or record was seen earlier",
}


def serialize_plan(plan: SplitPlan) -> dict[str, Any]:
    """Return the JSON document of `leakcheck split`."""
    document = {
        "version": FORMAT_VERSION,
        "method": plan.method,
        "splits": plan.split_sizes,
        "folds": plan.fold_sizes,
        "unused": plan.unused_counts,
        "notes": list(plan.notes),
        "seed": plan.seed,
    }
    return document | (serialize_schedule(plan.schedule) if plan.schedule else {})


def serialize_schedule(schedule: BacktestSchedule) -> dict[str, Any]:
    """Return the JSON keys that describe the backtests, the holdout and the refit window."""
    holdout = schedule.holdout
    return {
        "backtests": [
            {
                "train": _serialize_window(backtest.train),
                "validation": _serialize_window(backtest.held_out),
                "runnable": backtest.is_runnable,
                "holes": [_serialize_window(gap) for gap in backtest.time_gaps],
                "left_out": backtest.excluded_counts,
            }
            for backtest in schedule.backtests
        ],
        "holdout": _serialize_window(holdout.held_out) if holdout else None,
        "holdout_train": _serialize_window(holdout.train) if holdout else None,
        "refit": _serialize_window(schedule.refit),
    }


def _serialize_window(window: PlannedWindow) -> dict[str, Any]:
    return {"start": window.start, "end": window.end, "rows": window.row_count}


def render_plan(plan: SplitPlan) -> str:
    """Return the method, the schedule, the split sizes and the notes as text."""
    total = format_count(sum(plan.split_sizes.values()), "row")
    size_rows = []
    for split, row_count in plan.split_sizes.items():
        breakdown = {"train": plan.fold_sizes, "unused": plan.unused_counts}.get(split, {})
        size_rows += [(split, f"{row_count:,}"), *((f"  {name}", f"{count:,}") for name, count in breakdown.items())]
    blocks = [
        [f"{total}, split {_METHOD_PHRASES.get(plan.method, f'by {plan.method}')}"],
        list(_render_schedule(plan.schedule)) if plan.schedule else [],
        align_columns(size_rows, "<>"),
        plan.notes,
    ]
    return "\n\n".join("\n".join(map(format_prose, block)) for block in blocks if block) + "\n"


def _render_schedule(schedule: BacktestSchedule) -> Iterator[str]:
    backtests = [*([schedule.holdout] if schedule.holdout else []), *schedule.backtests]
    lines = [("", "training window", "rows", "held-out window", "rows", "")]
    for backtest in backtests:
        remarks = [*([] if backtest.is_runnable else ["too few rows"]), *(["time gap"] if backtest.time_gaps else [])]
        lines.append(
            (backtest.name, *_format_window(backtest.train), *_format_window(backtest.held_out), ", ".join(remarks))
        )
    yield from align_columns([*lines, ("refit", *_format_window(schedule.refit), "", "", "")], "<<><><")
    yield "Each window excludes its end."
    for gap_label in dict.fromkeys(gap.label for backtest in backtests for gap in backtest.time_gaps):
        yield f"There are no rows from {gap_label}."
    if schedule.backtests:  # Otherwise the unused row counts give the same information.
        yield from _describe_exclusions(backtests)


def _format_window(window: PlannedWindow) -> tuple[str, str]:
    return window.label, f"{window.row_count:,}"


def _describe_exclusions(backtests: list[PlannedBacktest]) -> Iterator[str]:
    for key, phrase in _EXCLUSION_PHRASES.items():
        counts = [backtest.excluded_counts[key] for backtest in backtests]
        if any(counts):
            lower_bound = f"{min(counts):,} to " if min(counts) < max(counts) else ""
            subject = "Each" if len(backtests) > 1 else "It"
            yield f"{subject} excludes {lower_bound}{format_count(max(counts), 'row')} {phrase}."
