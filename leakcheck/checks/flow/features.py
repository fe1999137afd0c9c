"""Checks for features that contain information unavailable at prediction time."""

from collections.abc import Iterator
from math import isinf

from leakcheck.checks import check
from leakcheck.checks.flow._future_reads import report_future_reads
from leakcheck.checks.flow._shared import with_label
from leakcheck.findings import Finding, Severity
from leakcheck.flow.graph import FlowGraph, ModelEvaluation
from leakcheck.flow.name_heuristics import is_calendar_name
from leakcheck.flow.taints import MultivariateImputation, TemporalTaint, list_taints
from leakcheck.spec.model import Spec

_FIX_BY_KIND = {
    "smoothing": "at each step, transform only the values up to that step, or use a one-sided filter",
    "period": "use the previous period's value: `shift(1)` the periods, or label each with its end",
}


@check("target-in-features", requires="score", needs_code=True, table_key="target")
def check_target_in_features(graph: FlowGraph, spec: Spec) -> Iterator[Finding]:
    """Report a scored model that has each row's own target among its features."""
    yield from report_future_reads(graph, spec, is_own_target=True)
    reported_keys = set()  # The models that are fitted on one table share one finding.
    for evaluation in graph.evaluations:
        fit = evaluation.fit
        key = (fit.leaked_column_key, fit.is_known_model)
        if fit.leaked_target_column and evaluation.purpose != "prediction" and key not in reported_keys:
            reported_keys.add(key)
            locations = [
                with_label(fit.location, "has the target as a feature"),
                with_label(evaluation.location, "scored"),
            ]
            if window_location := fit.leaking_window_location:
                locations.insert(0, with_label(window_location, "includes the current row"))
            yield Finding(
                f"The feature {fit.leaked_target_column!r} contains each row's own target",
                severity=evaluation.max_severity if fit.is_known_model else "warning",
                location=locations[0],
                related=tuple(locations[1:]),
                fix="shift the target before the window, as in `shift(1).rolling(7)`" if window_location else None,
                columns=(fit.leaked_target_column,),
            )
    for evaluation in graph.iter_held_out_evaluations():
        imputation = evaluation.fit.target_imputation
        if imputation and list_taints(evaluation.taints, MultivariateImputation):
            yield Finding(
                f"{imputation.name} fills missing features from each row's own target",
                severity="warning",
                location=with_label(imputation.location, "has the target among its columns"),
                related=(with_label(evaluation.location, "scored"),),
                fix="drop the target column before the imputer",
            )


@check("look-ahead", requires="score", needs_code=True, table_key="time")
def check_look_ahead(graph: FlowGraph, spec: Spec) -> Iterator[Finding]:
    """Report a join, a window, a shift or a fill that reads later rows and reaches the features."""
    yield from report_future_reads(graph, spec, is_own_target=False)
    for evaluation in graph.evaluations:
        fit = evaluation.fit
        for taint in evaluation.find_taints(TemporalTaint):
            is_target = taint in fit.target_taints and fit.leaked_target_column
            is_known = all(name in spec.known_in_advance or is_calendar_name(name) for name in taint.columns)
            if evaluation.purpose == "prediction" or is_target or is_known:
                continue
            if severity := _get_severity(taint, evaluation, spec):
                yield Finding(
                    f"{_capitalize_article(taint.name)} brings values from later rows into the features",
                    severity=severity if taint.is_certain or severity == "note" else "warning",
                    location=with_label(taint.location, "reads later rows"),
                    related=(with_label(fit.location, "fitted"), with_label(evaluation.location, "scored")),
                    fix=_FIX_BY_KIND.get(taint.kind),
                )


def _get_severity(taint: TemporalTaint, evaluation: ModelEvaluation, spec: Spec) -> Severity | None:
    if taint.kind in ("dated", "ordered", "lag") or (taint.rows and not evaluation.has_rows_in(taint.rows)):
        return None
    # If the target may come from the joined table too, the join may serve only to build it.
    if taint.is_column_guessed and taint in evaluation.fit.target_taints:
        return "note"
    # The next row is later only if the rows are sorted by time.
    kinds = {other.kind for other in list_taints(evaluation.fit.taints | evaluation.fit.target_taints, TemporalTaint)}
    split = evaluation.split_operation
    if _can_precede_target(taint, evaluation):
        return "warning"
    if taint.kind in ("ahead", "smoothing"):
        # Without a sign of time, a two-sided window may run along depth or distance.
        has_time = spec.time or kinds & {"dated", "ordered", "lag"} or not split or split.method in ("time", "filter")
        is_two_sided = taint.kind == "smoothing" or taint.name == "a centered window"
        return "warning" if is_two_sided and not has_time else evaluation.max_severity
    if spec.predicts_later_period or kinds & {"ordered", "lag", "ahead"} or (split and split.method == "time"):
        return evaluation.max_severity if taint.kind == "backward-fill" else "warning"
    if taint.kind == "period" and split and split.method == "filter":  # A split at a row index or at a date.
        return "warning"
    return "note" if "dated" in kinds else None


def _can_precede_target(taint: TemporalTaint, evaluation: ModelEvaluation) -> bool:
    """Return whether the target may be shifted further than the feature, so that each row only starts a window."""
    return bool(taint.lead_row_count) and any(
        other.location != taint.location
        and (other.lead_row_count > taint.lead_row_count or isinf(other.lead_row_count))
        for other in list_taints(evaluation.fit.target_taints, TemporalTaint)
    )


def _capitalize_article(name: str) -> str:
    """Return `name` for the start of a sentence. The name of a function or a class keeps its case."""
    return name if "(" in name or name[0].isupper() else name[0].upper() + name[1:]
