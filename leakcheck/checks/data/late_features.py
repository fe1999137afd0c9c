"""Features that were recorded after the outcome, or after the prediction."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from leakcheck.analysis.temporal.late_features import LateFeatures, LateRows, find_target_ties
from leakcheck.checks import check
from leakcheck.checks.data._finding_limits import MIN_LATE_FRACTION_FOR_IMPACT
from leakcheck.core.facts import Lazy, UndeclaredError
from leakcheck.core.patterns import compile_lazily
from leakcheck.core.text import format_count, format_list, pluralize
from leakcheck.findings import Examined, Finding, FlaggedRows, ScatterChartData, Severity, Skipped
from leakcheck.models.leak_impact import MAX_IMPACT_ESTIMATES, ImpactContext
from leakcheck.stats.arrays import Ints
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.time_columns import TimeColumns
lazy from leakcheck.checks.data._ties import describe_tie_association
lazy from leakcheck.models.feature_impact import estimate_feature_impact

# A date with such a name is usually set in advance, so it is expected to be later than the prediction.
_PLANNED_DATE_PATTERN = compile_lazily(
    r"plan|sched|due|expect|expir|deadline|matur|renew|forecast|estimat|promis", re.I
)
# Per series of the scatter chart.
MAX_CHART_POINTS = 150
# More undeclared dates than this are combined into one finding.
MAX_SEPARATE_FINDINGS = 5

_UNDECLARED_FIX = "list it under `not_features`; or, if it is set before the prediction, under `known_in_advance`"


@check("feature-after-outcome")
def check_feature_after_outcome(
    time_columns: TimeColumns,
    late_features: LateFeatures,
    dataset: Dataset,
    impact_context: Lazy[ImpactContext],
    redactor: Lazy[Redactor],
    min_undeclared_share: float,
) -> Iterator[Finding | Examined | Skipped]:
    """Report the features that were recorded after `outcome_time`."""
    time_columns.require_outcome_time()
    results, event = late_features.after_outcome, "the outcome"
    yield from _report_late_rows(results, event, dataset, impact_context, min_undeclared_share, allow_planned=False)
    yield from _report_untimed_features(late_features.untimed_names)
    yield from _report_ties(results, event, impact_context.get(), redactor)


@check("feature-after-prediction")
def check_feature_after_prediction(
    time_columns: TimeColumns,
    late_features: LateFeatures,
    dataset: Dataset,
    impact_context: Lazy[ImpactContext],
    redactor: Lazy[Redactor],
    min_undeclared_share: float,
) -> Iterator[Finding | Examined | Skipped]:
    """Report the features that were recorded after `time`, but not after `outcome_time`."""
    time_columns.require_time()
    results, event = late_features.after_prediction, "the prediction"
    yield from _report_late_rows(results, event, dataset, impact_context, min_undeclared_share, allow_planned=True)
    yield from _report_untimed_features(late_features.untimed_names)
    yield from _report_ties(results, event, impact_context.get(), redactor)
    if names := [name for result in late_features.after_outcome for name in result.late_features]:
        yield Skipped(
            f"the rows in which {format_list(names)} came after the outcome are left to feature-after-outcome"
        )


def _report_late_rows(
    results: Sequence[LateRows],
    event: str,
    dataset: Dataset,
    impact_context: Lazy[ImpactContext],
    min_undeclared_fraction: float,
    allow_planned: bool,
) -> Iterator[Finding | Examined | Skipped]:
    """Report `results`. An undeclared date is a warning, or a note if it is rarely late or has a planned-date name."""
    if not results:
        raise UndeclaredError("no feature has a recording time; set `feature_times`")
    largest = sorted(results, key=lambda result: -len(result.positions))[:MAX_IMPACT_ESTIMATES]
    undeclared_by_severity: dict[Severity, list[LateRows]] = {"warning": [], "note": []}
    for result in results:
        if result.time_source.is_declared:
            if len(result.positions):
                impact = None
                if any(result is other for other in largest) and result.late_fraction >= MIN_LATE_FRACTION_FOR_IMPACT:
                    impact = estimate_feature_impact(impact_context.get(), result.late_features)
                yield replace(_build_finding(result, event, dataset), price=impact)
            yield from _report_uncompared_rows(result)
        elif len(result.positions):
            is_planned = allow_planned and _PLANNED_DATE_PATTERN.search(result.time_source.time_column.name)
            is_rare = result.late_fraction < min_undeclared_fraction
            undeclared_by_severity["note" if is_planned or is_rare else "warning"].append(result)
    for severity, undeclared in undeclared_by_severity.items():
        if len(undeclared) > MAX_SEPARATE_FINDINGS:
            findings = [_build_combined_finding(undeclared, event, dataset)]
        else:
            findings = [_build_finding(result, event, dataset) for result in undeclared]
        yield from (replace(finding, severity=severity, fix=_UNDECLARED_FIX) for finding in findings)
    yield from _report_coverage(results, event)


def _report_untimed_features(names: tuple[str, ...]) -> Iterator[Skipped]:
    if names:
        yield Skipped(
            f"{format_list(names)} {pluralize(len(names), 'has', 'have')} no recording time; "
            "set `feature_times` or `known_in_advance`",
            columns=names,
            cause="undeclared",
        )


def _report_ties(
    results: Sequence[LateRows], event: str, context: ImpactContext, redactor: Lazy[Redactor]
) -> Iterator[Finding]:
    """Note the declared features whose recording time equals the deadline mainly in one class of the target."""
    target = context.target.get_optional()
    for result in results:
        source = result.time_source
        if target and source.is_declared and (association := find_target_ties(result, context.sample, target)):
            yield Finding(
                f"{format_list(source.features)} {pluralize(len(source.features), 'was', 'were')} recorded at the "
                f"same time as {event} {describe_tie_association(association, target, redactor.get())}",
                severity="note",
                location=context.dataset.get_split_location("train"),
                columns=source.features,
                details=(
                    f"{source.time_column.name} equals {result.deadline.name} there, which is not late, but such "
                    "values are often recorded because of the outcome",
                ),
                fix=f"find out whether these values exist before {event}; if not, use the previous ones",
                evidence={"recorded_at": source.time_column.name, "compared_with": result.deadline.name},
            )


def _report_coverage(results: Sequence[LateRows], event: str) -> Iterator[Examined | Skipped]:
    """Report the number of compared features, and the rows in which an undeclared date could not be compared."""
    feature_count = sum(len(result.time_source.features) for result in results if result.compared_count)
    yield Examined(feature_count, "timed feature")
    incomplete = [
        result
        for result in results
        if not result.time_source.is_declared and (result.missing_time_count or result.same_day_count)
    ]
    if len(incomplete) > MAX_SEPARATE_FINDINGS:
        yield Skipped(
            f"{format_list([result.time_source.time_column.name for result in incomplete])} in the rows where a time "
            f"is missing, or falls on the day of {event} with no time of day"
        )
    else:
        for result in incomplete:
            yield from _report_uncompared_rows(result)


def _build_finding(result: LateRows, event: str, dataset: Dataset) -> Finding:
    time_column, deadline, row_count = result.time_source.time_column, result.deadline, len(result.positions)
    subject = (
        f"{format_list(result.late_features)} {pluralize(len(result.late_features), 'was', 'were')} recorded"
        if result.time_source.is_declared
        else f"{time_column.name} holds a date"
    )
    median_delay, max_delay = float(np.median(result.delays)), float(result.delays.max())
    splits = _list_affected_splits([result], dataset)
    return Finding(
        f"{subject} after {event} in {format_count(row_count, 'row')}",
        location=dataset.get_split_location(splits[0]),
        splits=splits,
        columns=result.late_features,
        count=row_count,
        details=(
            f"{time_column.name} is later than {deadline.name}, typically by {deadline.format_duration(median_delay)} "
            f"and at most by {deadline.format_duration(max_delay)}",
        ),
        evidence={
            "recorded_at": time_column.name,
            "compared_with": deadline.name,
            "declared": result.time_source.is_declared,
            "rows_compared": result.compared_count,
            "median_delay": median_delay,
            "longest_delay": max_delay,
        },
        evidence_texts={
            "median_delay": deadline.format_duration(median_delay),
            "longest_delay": deadline.format_duration(max_delay),
        },
        exhibit=_build_scatter_chart(result, dataset),
        flagged=FlaggedRows(result.positions),
    )


def _build_combined_finding(results: Sequence[LateRows], event: str, dataset: Dataset) -> Finding:
    names = tuple(result.time_source.time_column.name for result in results)
    positions = np.unique(np.concatenate([result.positions for result in results]))
    splits = _list_affected_splits(results, dataset)
    return Finding(
        f"{format_list(names)} hold dates after {event} in {format_count(len(positions), 'row')}",
        location=dataset.get_split_location(splits[0]),
        splits=splits,
        columns=names,
        count=len(positions),
        evidence={"compared_with": results[0].deadline.name, "declared": False},
        flagged=FlaggedRows(positions, reasons=[format_list(names)] * len(positions)),
    )


def _list_affected_splits(results: Sequence[LateRows], dataset: Dataset) -> tuple[str, ...]:
    segment_ids = np.unique(np.concatenate([result.segment_ids for result in results]))
    return tuple(dict.fromkeys(dataset.layout.segments[segment_id].split for segment_id in segment_ids))


def _report_uncompared_rows(result: LateRows) -> Iterator[Skipped]:
    features, time_column = format_list(result.time_source.features), result.time_source.time_column
    if result.missing_time_count:
        cause = f"{time_column.describe_missing()} or {result.deadline.describe_missing()}"
        yield Skipped(
            f"{features} in {format_count(result.missing_time_count, 'row')} with {cause}",
            columns=tuple(result.time_source.features),
        )
    if result.same_day_count:
        yield Skipped(
            f"{features} in {format_count(result.same_day_count, 'row')} where {time_column.name} and "
            f"{result.deadline.name} fall on one day, and a date with no time leaves their order unknown",
            columns=tuple(result.time_source.features),
        )


def _build_scatter_chart(result: LateRows, dataset: Dataset) -> ScatterChartData:
    time_column, deadline = result.time_source.time_column, result.deadline
    background_positions = np.linspace(0, dataset.table.row_count - 1, MAX_CHART_POINTS).astype(np.int64)
    late_positions: Ints = result.positions[:: -(-len(result.positions) // MAX_CHART_POINTS)]
    rows = dataset.fetch(np.append(background_positions, late_positions), {time_column.name, deadline.name})
    times = np.column_stack([deadline.read_times(rows), time_column.read_times(rows)])
    is_on_time = times[:, 1] <= deadline.compute_upper_bounds(times[:, 0])
    series = {"in time": times[is_on_time], "late": times[rows.find_indices(late_positions)]}
    return ScatterChartData(
        f"{time_column.name} against {deadline.name}: points above the line are late",
        deadline.name,
        time_column.name,
        {name: tuple((x, y) for x, y in points.tolist()) for name, points in series.items()},
        x_is_time=deadline.is_datetime,
        y_is_time=time_column.is_datetime,
        has_diagonal=True,
    )
