"""Training rows, or their outcomes, that are too late for the held-out period."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from leakcheck.analysis.temporal.periods import RowsAfterCutoff, TimeRanges, compute_time_span, find_rows_after_cutoff
from leakcheck.checks import check
from leakcheck.checks.data._comparisons import list_compared_segments, report_dropped_backtests
from leakcheck.core.facts import InapplicableError, Lazy, UnavailableError, UndeclaredError
from leakcheck.core.grids import SECONDS_PER_DAY
from leakcheck.core.text import format_count, pluralize
from leakcheck.findings import Examined, Finding, FlaggedRows, Skipped, TimelineData, TimelineSpan
from leakcheck.spec.durations import Duration
from leakcheck.spec.model import Spec
from leakcheck.splits.backtests.plan import BacktestPlan
from leakcheck.stats.arrays import Floats
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.layout import Comparison
from leakcheck.tables.time_columns import TimeColumn, TimeColumns

# More folds than this add nothing to the timeline chart.
MAX_CHART_FOLDS = 21


@check("train-after-test")
def check_train_after_test(
    spec: Spec, time_ranges: TimeRanges, dataset: Dataset, backtest_plan: Lazy[BacktestPlan]
) -> Iterator[Finding | Examined | Skipped]:
    """Report the training rows that are later than the start of the held-out rows. Ties alone are a note."""
    time_column = time_ranges.time_column
    for comparison in _require_temporal_comparisons(spec, dataset):
        if not time_ranges.count_rows(comparison.held_out_segments):
            continue  # `_report_coverage` reports its rows as skipped.
        late_rows = find_rows_after_cutoff(dataset, time_column, _compute_cutoffs(comparison, time_ranges))
        subject = _format_train_rows(comparison, len(late_rows.positions) or late_rows.tied_count)
        start = _describe_start(comparison, time_ranges)
        if row_count := len(late_rows.positions):
            message = f"{subject} {pluralize(row_count, 'comes', 'come')} after {start}"
            details = (*_describe_overlap(comparison, time_ranges, dataset, late_rows), *_describe_assumption(spec))
            finding = replace(_build_finding(message, late_rows, comparison), details=details)
            yield _attach_context(finding, comparison, time_ranges, dataset, "after the held-out rows start")
        elif late_rows.tied_count:
            unit = "day" if time_column.field.is_date_only else "time"
            finding = Finding(
                f"{subject} {pluralize(late_rows.tied_count, 'has', 'have')} the exact {unit} at which {start}",
                severity="note",
                count=late_rows.tied_count,
                details=("equal times are not late, but their order is unknown",),
                fix=f"split between two values of {time_column.name}, so that each {unit} is in one split",
                evidence={"tied_rows": late_rows.tied_count},
            )
            yield _attach_context(finding, comparison, time_ranges, dataset)
    segment_ids = dataset.layout.parts_of("train", "validation", "test")
    yield from _report_coverage(segment_ids, time_ranges, dataset, backtest_plan)


@check("missing-gap")
def check_missing_gap(
    spec: Spec, time_ranges: TimeRanges, dataset: Dataset, time_columns: TimeColumns, backtest_plan: Lazy[BacktestPlan]
) -> Iterator[Finding | Examined | Skipped]:
    """Report the training rows that are inside the `gap`, or whose `outcome_time` is after the held-out start."""
    comparisons, time_column = _require_temporal_comparisons(spec, dataset), time_ranges.time_column
    gaps = _collect_gaps(spec, comparisons, backtest_plan.get_optional())
    if any(gaps.values()) and not time_column.is_datetime:
        gaps, reason = {}, f"`gap` is a duration, and {time_column.name} holds plain numbers"
        if not time_columns.outcome_time:
            raise UnavailableError(f"{reason}; set `outcome_time`")
        yield Skipped(reason)
    if not (time_columns.outcome_time or gaps):
        raise UndeclaredError("the outcome delay is not declared; set `outcome_time` or `gap`")
    outcome_time = time_columns.outcome_time if gaps else time_columns.require_outcome_time()
    for comparison in comparisons:
        findings = list(_report_rows_inside_gap(gaps, comparison, time_ranges, dataset))
        if outcome_time:
            cutoffs = time_column.compute_upper_bounds(_compute_cutoffs(comparison, time_ranges))
            late_outcomes = find_rows_after_cutoff(dataset, outcome_time, cutoffs)
            findings[:0] = _report_late_outcomes(late_outcomes, outcome_time, comparison, time_ranges)
            if missing_count := late_outcomes.missing_time_count:
                yield Skipped(f"{_format_train_rows(comparison, missing_count)} with {outcome_time.describe_missing()}")
        if findings:
            details = (*(finding.message for finding in findings[1:]), *_describe_assumption(spec))
            label = "outcome not yet known" if outcome_time and len(late_outcomes.positions) else "inside the gap"
            yield _attach_context(replace(findings[0], details=details), comparison, time_ranges, dataset, label)
    # Without a gap, a training row needs only its outcome time.
    held_out_ids = sorted({segment_id for comparison in comparisons for segment_id in comparison.held_out_segments})
    segment_ids = list_compared_segments(dataset) if gaps else held_out_ids
    yield from _report_coverage(segment_ids, time_ranges, dataset, backtest_plan)


def _report_coverage(
    segment_ids: Sequence[int], time_ranges: TimeRanges, dataset: Dataset, backtest_plan: Lazy[BacktestPlan]
) -> Iterator[Examined | Skipped]:
    """Report the comparisons with both training and held-out times, and the rows of `segment_ids` without a time."""
    comparison_count = sum(
        bool(time_ranges.count_rows(comparison.train_segments) and time_ranges.count_rows(comparison.held_out_segments))
        for comparison in dataset.require_comparisons()
    )
    yield Examined(comparison_count, "comparison")
    if missing_count := dataset.size(segment_ids) - time_ranges.count_rows(segment_ids):
        yield Skipped(f"{format_count(missing_count, 'row')} with {time_ranges.time_column.describe_missing()}")
    yield from report_dropped_backtests(backtest_plan)


def _collect_gaps(spec: Spec, comparisons: tuple[Comparison, ...], plan: BacktestPlan | None) -> dict[str, Duration]:
    """Return the declared gaps by fold name. A backtest may override the spec's `gap`."""
    gaps = {fold.name: spec.gap for comparison in comparisons for fold in comparison.folds}
    if plan:
        for backtest in plan.backtests_with_holdout:
            gaps["test" if backtest is plan.holdout else backtest.name] = backtest.gap
    return {name: gap for name, gap in gaps.items() if gap is not None}


def _report_late_outcomes(
    late_outcomes: RowsAfterCutoff, outcome_time: TimeColumn, comparison: Comparison, time_ranges: TimeRanges
) -> Iterator[Finding]:
    if row_count := len(late_outcomes.positions):
        subject = f"the {pluralize(row_count, 'outcome', 'outcomes')} of {_format_train_rows(comparison, row_count)}"
        start = _describe_start(comparison, time_ranges)
        message = f"{subject} {pluralize(row_count, 'is', 'are')} not yet known when {start}"
        fix = f"leave out the rows whose {outcome_time.name} is later than that, as `leakcheck split` does"
        yield replace(_build_finding(message, late_outcomes, comparison), fix=fix)


def _report_rows_inside_gap(
    gaps: Mapping[str, Duration], comparison: Comparison, time_ranges: TimeRanges, dataset: Dataset
) -> Iterator[Finding]:
    if not (fold_gaps := {fold.name: gap for fold in comparison.folds if (gap := gaps.get(fold.name))}):
        return
    cutoffs = _compute_cutoffs(comparison, time_ranges, fold_gaps)
    late_rows = find_rows_after_cutoff(dataset, time_ranges.time_column, cutoffs)
    if row_count := len(late_rows.positions):
        subject = f"{_format_train_rows(comparison, row_count)} {pluralize(row_count, 'does', 'do')}"
        gap, start = next(iter(fold_gaps.values())), _describe_start(comparison, time_ranges)
        yield _build_finding(f"{subject} not leave the declared gap of {gap} before {start}", late_rows, comparison)


def _require_temporal_comparisons(spec: Spec, dataset: Dataset) -> tuple[Comparison, ...]:
    if not spec.predicts_later_period:
        raise InapplicableError(f"`predicts` is {spec.predicts}, so the splits may share a period")
    return dataset.require_comparisons()


def _compute_cutoffs(
    comparison: Comparison, time_ranges: TimeRanges, gaps: Mapping[str, Duration] | None = None
) -> Floats:
    """Return, for each segment, the earliest held-out start minus gap among the folds that train on it, or NaN."""
    cutoffs = np.full(len(time_ranges.min_times), np.nan)
    for fold in comparison.folds:
        if time_ranges.count_rows(fold.held_out_segments):
            cutoff = time_ranges.get_min_time(fold.held_out_segments)
            if gaps and (gap := gaps.get(fold.name)):
                cutoff = _subtract_gap(cutoff, gap, time_ranges.time_column)
            train_ids = list(fold.train_segments)
            cutoffs[train_ids] = np.fmin(cutoffs[train_ids], cutoff)
    return cutoffs


def _subtract_gap(start: float, gap: Duration, time_column: TimeColumn) -> float:
    cutoff = time_column.shift_time(start, gap, -1)
    # All of February 28 is one month before March 31, whatever the hour.
    return cutoff + SECONDS_PER_DAY - 1 if gap.months and time_column.shift_time(cutoff, gap, 1) < start else cutoff


def _format_train_rows(comparison: Comparison, row_count: int) -> str:
    return format_count(row_count, f"{comparison.splits[0]} row")


def _describe_start(comparison: Comparison, time_ranges: TimeRanges) -> str:
    if len(comparison.folds) > 1:
        return f"one of {comparison.held_out_name} starts"
    start = time_ranges.get_min_time(comparison.held_out_segments)
    return f"{comparison.folds[0].name} starts ({time_ranges.time_column.format_time(start)})"


def _describe_assumption(spec: Spec) -> tuple[str, ...]:
    hint = "`time` implies a model for a later period; if that is not the task, say so with `predicts`"
    return () if spec.predicts else (hint,)


def _describe_overlap(
    comparison: Comparison, time_ranges: TimeRanges, dataset: Dataset, late_rows: RowsAfterCutoff
) -> Iterator[str]:
    """Yield detail lines. The count of early held-out rows distinguishes a few outliers from a shuffled split."""
    if len(comparison.folds) == 1:
        train_end = time_ranges.get_max_time(comparison.train_segments)
        held_out_count = time_ranges.count_rows(comparison.held_out_segments)
        cutoffs = np.full(len(time_ranges.min_times), np.nan)
        cutoffs[list(comparison.held_out_segments)] = train_end
        after_train = find_rows_after_cutoff(dataset, time_ranges.time_column, cutoffs)
        early_count = held_out_count - len(after_train.positions) - after_train.tied_count
        yield (
            f"{comparison.train_name} runs to {time_ranges.time_column.format_time(train_end)}, which is later than "
            f"{early_count:,} of the {format_count(held_out_count, 'row')} of {comparison.held_out_name}"
        )
    if late_rows.tied_count:
        yield f"not counted: {format_count(late_rows.tied_count, 'row')} at exactly the starting time"


def _build_finding(message: str, rows: RowsAfterCutoff, comparison: Comparison) -> Finding:
    return Finding(
        message,
        count=len(rows.positions),
        evidence={"tied_rows": rows.tied_count, "unchecked_rows": rows.missing_time_count},
        flagged=FlaggedRows(rows.positions, reasons=[f"too late for {comparison.held_out_name}"] * len(rows.positions)),
    )


def _attach_context(
    finding: Finding, comparison: Comparison, time_ranges: TimeRanges, dataset: Dataset, flagged_label: str = ""
) -> Finding:
    """Add the location, the splits, the held-out start and a timeline. `flagged_label` names the flagged rows there."""
    time_column = time_ranges.time_column
    positions = np.asarray(finding.flagged.positions if finding.flagged else (), np.int64)
    flagged_span = compute_time_span(dataset, time_column, positions, flagged_label)
    start = time_column.serialize_time(time_ranges.get_min_time(comparison.held_out_segments))
    return replace(
        finding,
        location=dataset.get_split_location(comparison.splits[0]),
        splits=comparison.splits,
        evidence={"held_out_starts": start, **finding.evidence},
        exhibit=_build_timeline(comparison, time_ranges, flagged_span) if time_column.is_datetime else None,
    )


def _build_timeline(comparison: Comparison, time_ranges: TimeRanges, flagged_span: TimelineSpan | None) -> TimelineData:
    tracks: dict[str, tuple[TimelineSpan, ...]] = {}
    held_out_role = comparison.splits[-1] if len(comparison.splits) > 1 else "validation"
    for fold in comparison.folds[:MAX_CHART_FOLDS]:
        train_name = comparison.train_name if len(comparison.folds) == 1 else f"training for {fold.name}"
        for name, role, segment_ids in (
            (train_name, comparison.splits[0], fold.train_segments),
            (fold.name, held_out_role, fold.held_out_segments),
        ):
            if time_ranges.count_rows(segment_ids):
                tracks[name] = (time_ranges.build_span(role, segment_ids),)
    if flagged_span:
        name = comparison.train_name if len(comparison.folds) == 1 else flagged_span.role
        tracks[name] = (*tracks.get(name, ()), flagged_span)
    return TimelineData(f"The periods of {time_ranges.time_column.name}", tracks)
