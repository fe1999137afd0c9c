"""Checks for splits that ignore groups or time order."""

from collections.abc import Iterator

from leakcheck.checks import check
from leakcheck.checks.flow._shared import with_label
from leakcheck.core.text import format_list
from leakcheck.findings import Finding, Severity
from leakcheck.flow.graph import FlowGraph, ModelEvaluation
from leakcheck.flow.row_sets import RowSource, SplitMethod, SplitOperation, get_sources, get_subsets
from leakcheck.flow.taints import TemporalTaint, list_taints
from leakcheck.spec.model import Spec


@check("groups-ignored", requires="split")
def check_groups_ignored(graph: FlowGraph, spec: Spec) -> Iterator[Finding]:
    """Report a split that does not keep groups whole, when the spec or the code shows that there are groups."""
    if spec.predicts and not spec.predicts_new_groups:
        return
    grouped_sources = _find_grouped_sources(graph)
    for split, evaluation in _iter_explicit_splits(graph):
        if split.ignores_groups:
            message = "Groups are passed to a splitter that does not use them"
            yield _build_finding(graph, split, evaluation, message, "ignores the groups")
        elif spec.predicts_new_groups and (severity := _get_mismatch_severity("group", split, graph, spec)):
            message = f"The split does not keep each {format_list(sorted(spec.group)) or 'group'} on one side"
            advice = "if the model is meant for groups that it has seen, say so with `predicts`"
            yield _build_finding(graph, split, evaluation, message, "ignores the groups", severity, advice)
        elif split.method in ("random", "blocks") and get_sources(evaluation.rows) in grouped_sources:
            message = "These rows are split by group elsewhere, but not here"
            yield _build_finding(graph, split, evaluation, message, "ignores the groups", "warning")


@check("shuffled-time-split", requires="split")
def check_shuffled_time_split(graph: FlowGraph, spec: Spec) -> Iterator[Finding]:
    """Report a split that ignores time order, when the spec or the code shows that rows are ordered in time."""
    if spec.predicts and not spec.predicts_later_period:
        return
    for split, evaluation in _iter_explicit_splits(graph):
        taints = list_taints(evaluation.fit.taints | evaluation.fit.target_taints, TemporalTaint)
        shift_names = [taint.name for taint in taints if taint.kind in ("lag", "ahead")]
        if split.method == "random" and shift_names:
            message = f"Rows are shuffled, though {min(shift_names)} ties each to its neighbors in time"
            yield _build_finding(graph, split, evaluation, message, "mixes past and future")
        elif (
            spec.predicts_later_period
            and split.method != "blocks"
            and (severity := _get_mismatch_severity("time", split, graph, spec))
        ):
            message = f"The split ignores the order of {spec.time or 'time'}, so training sees the future"
            advice = "if the model is not meant for a later period, say so with `predicts`"
            yield _build_finding(graph, split, evaluation, message, "mixes past and future", severity, advice)
        elif split.method == "random" and any(taint.kind in ("dated", "ordered") for taint in taints):
            message = "Dated rows are split at random, which inflates the score of a model meant for a later period"
            yield _build_finding(graph, split, evaluation, message, "mixes past and future", "note")


def _iter_explicit_splits(graph: FlowGraph) -> Iterator[tuple[SplitOperation, ModelEvaluation]]:
    return (
        (split, evaluation)
        for evaluation in graph.iter_held_out_evaluations()
        if (split := evaluation.split_operation) and split.is_explicit_split
    )


def _get_mismatch_severity(
    required_method: SplitMethod, split: SplitOperation, graph: FlowGraph, spec: Spec
) -> Severity | None:
    """Return the severity of `split` not using `required_method`, or None if the requirement is met."""
    if split.method in (required_method, "declared") or (
        graph.steps and any(other.method == required_method for other in graph.split_operations)
    ):
        return None
    # Few splitters respect both groups and time, so respecting one is a note. The data checks test the other.
    meets_other_requirement = spec.predicts_new_groups if split.method == "group" else spec.predicts_later_period
    return "note" if split.method in ("group", "time") and meets_other_requirement else "error"


def _find_grouped_sources(graph: FlowGraph) -> set[frozenset[RowSource]]:
    return {
        frozenset(get_sources(evaluation.rows))
        for evaluation in graph.evaluations
        if any(subset.split_operation.method == "group" for subset in get_subsets(evaluation.rows))
    }


def _build_finding(
    graph: FlowGraph,
    split: SplitOperation,
    evaluation: ModelEvaluation,
    message: str,
    label: str,
    severity: Severity = "error",
    *details: str,
) -> Finding:
    """Build the finding. An error becomes a warning if an outer evaluation uses a suitable split."""
    outer_evaluations = graph.iter_outer_evaluations(evaluation.fit.rows, evaluation.rows)
    if severity == "error" and any(
        other.split_operation is None or other.split_operation.method not in ("random", "blocks")
        for other in outer_evaluations
    ):
        severity, details = "warning", ("only this inner score is affected", *details)
    related = (with_label(evaluation.location, "scored"),)
    return Finding(
        message,
        severity=severity,
        location=with_label(evaluation.split_location or split.location, label),
        related=related,
        details=details,
    )
