"""Checks for model selection that uses the rows of the reported score."""

from collections.abc import Iterator

from leakcheck.checks import check
from leakcheck.checks.flow._shared import get_related_locations, with_label
from leakcheck.checks.flow._test_sets import (
    can_have_test_set,
    has_outer_rows,
    has_predicted_test_set,
    has_unscored_test_set,
    is_named_validation_set,
)
from leakcheck.findings import Finding, Severity
from leakcheck.flow.graph import FlowGraph, ModelEvaluation
from leakcheck.flow.row_sets import TRAIN, get_subsets, has_source_kind, is_contained_in
from leakcheck.flow.taints import ModelSelection
from leakcheck.spec.model import Spec
lazy from leakcheck.flow.row_overlap import has_unknown_code_between, must_overlap

# By method, the finding for a selection that does not flow into an evaluation of the same rows.
_UNLINKED_FINDINGS: dict[str, tuple[Severity, str]] = {
    "best": ("warning", "Results on the only held-out rows are ranked, so the best score is inflated"),
    "sweep": ("note", "Many settings are scored on the only held-out rows, so the best score is inflated"),
    "stopping": ("note", "Early stopping uses the only held-out rows, so they can give no unbiased score"),
    "watched": ("note", "The test rows are monitored during training; no weight depends on them"),
}


@check("test-used-for-choice", requires="split")
def check_test_used_for_choice(graph: FlowGraph, spec: Spec) -> Iterator[Finding]:
    """Report a model, parameter or stopping point that is selected on the test rows."""
    for selection in graph.selections:
        if not selection.is_cross_validated and _has_later_outer_evaluation(graph, selection):
            continue  # These were validation rows.
        if _is_reported_elsewhere(graph, selection):
            continue
        test_evaluations = [
            evaluation
            for evaluation in _iter_overlapping_metrics(graph, selection)
            if not _is_tuning_score(selection, evaluation)
        ]
        location = with_label(selection.location, "selects on held-out rows")
        related = get_related_locations(test_evaluations[0]) if test_evaluations else ()
        if linked_evaluation := next(
            (evaluation for evaluation in test_evaluations if _is_dependent_on(evaluation, selection)), None
        ):
            severity, details = _evaluate_linked_severity(graph, selection, linked_evaluation)
            message = f"The rows that give the final score also decide {selection.name}"
            related = get_related_locations(linked_evaluation)
            yield Finding(message, severity=severity, location=location, related=related, details=details)
        elif selection.method == "best" and not selection.is_cross_validated and selection in graph.applied_selections:
            message = "The final model is the one that did best on the only held-out rows"
            is_validation_set = is_named_validation_set(graph, selection) or has_predicted_test_set(
                graph, selection.rows, selection.train_rows
            )
            severity = "warning" if is_validation_set or not _has_proven_holdout(graph, selection) else "error"
            severity = "note" if _is_demonstration(selection) else severity
            yield Finding(message, severity=severity, location=location, related=related)
        elif selection.method == "search" and test_evaluations:
            message = "The search sees the test rows, which leaks them if its best parameters are reused"
            yield Finding(message, severity="note", location=location, related=related)
        elif _has_unlinked_finding(graph, selection, test_evaluations):
            severity, message = _describe_unlinked_selection(graph, selection, test_evaluations)
            severity = "note" if _is_demonstration(selection) else severity
            yield Finding(message, severity=severity, location=location, related=related)
    yield from _report_comparisons(graph)


@check("unnested-selection", requires="split")
def check_unnested_selection(graph: FlowGraph, spec: Spec) -> Iterator[Finding]:
    """Report a cross-validated search whose best score is reported without an outer evaluation."""
    for selection in graph.selections:
        if (
            not selection.is_cross_validated
            or any(graph.iter_outer_evaluations(selection.rows))
            or _has_nested_search(graph, selection)
        ):
            continue
        evaluations = list(_iter_overlapping_metrics(graph, selection))
        if any(not _is_tuning_score(selection, evaluation) for evaluation in evaluations):
            continue  # There is a holdout, which test-used-for-choice covers.
        locations = [
            location for other, location in graph.best_score_reads if other is selection and not _has_holdout(selection)
        ]
        locations += [
            evaluation.location for evaluation in evaluations if selection in evaluation.find_taints(ModelSelection)
        ]
        if locations:
            yield Finding(
                "The best of many scores on the same rows is reported as the result",
                severity="note" if _is_demonstration(selection) else "warning",
                location=with_label(selection.location, "tries many settings"),
                related=(with_label(locations[0], "reported"),),
            )


def _is_dependent_on(evaluation: ModelEvaluation, selection: ModelSelection) -> bool:
    """Return whether `selection` flows into `evaluation`. Scores that stop training precede it."""
    is_earlier = selection.method == "stopping" and evaluation.sequence_number < selection.sequence_number
    return not is_earlier and selection in evaluation.find_taints(ModelSelection)


def _evaluate_linked_severity(
    graph: FlowGraph, selection: ModelSelection, evaluation: ModelEvaluation
) -> tuple[Severity, tuple[str, ...]]:
    """Return the severity of a selection that reaches `evaluation`, and the details that explain a reduced one."""
    if selection.method == "threshold":
        return "warning", ("the threshold is a statistic of the model's outputs, and does not depend on the target",)
    if has_source_kind(selection.rows, "simulated"):
        return "warning", ("the rows are simulated, so new test rows can be drawn",)
    if not _has_proven_holdout(graph, selection):
        return "warning", ("the rows come from a caller that was not analyzed, which may keep a test set",)
    if selection.method == "search" and not evaluation.is_out_of_sample:
        return "warning", ("the search also refits its winner on these rows",)
    has_test_set = (
        has_unscored_test_set(graph, selection)
        if selection.method in ("stopping", "watched")
        else has_predicted_test_set(graph, selection.rows, selection.train_rows) and not selection.is_cross_validated
    )
    if has_test_set or can_have_test_set(graph, selection):
        return "warning", ("these are validation rows; score the separate test set for an unbiased result",)
    return "warning" if has_unknown_code_between(selection.rows, evaluation.rows) else evaluation.max_severity, ()


def _has_proven_holdout(graph: FlowGraph, selection: ModelSelection) -> bool:
    """Return False for the rows of an unknown caller, unless the code splits them or names them as a test set."""
    return (
        not has_source_kind(selection.rows, "parameter")
        or selection.rows in graph.named_test_rows
        or any(subset.split_operation.is_explicit_split for subset in get_subsets(selection.rows))
        or selection.is_cross_validated
    )


def _has_unlinked_finding(graph: FlowGraph, selection: ModelSelection, test_evaluations: list[ModelEvaluation]) -> bool:
    if selection.is_cross_validated or selection.method not in _UNLINKED_FINDINGS:
        return False
    if any(evaluation.fit.keeps_weights_across_folds for evaluation in test_evaluations):
        return False  # evaluated-on-train reports these scores.
    if selection.method == "watched":  # Monitoring validation rows is their purpose.
        is_used_as_test_set = test_evaluations or any(
            evaluation.purpose == "prediction" and evaluation.rows == selection.rows for evaluation in graph.evaluations
        )
        return bool(is_used_as_test_set) and not has_unscored_test_set(graph, selection)
    return bool(test_evaluations) or selection.method == "stopping"


def _describe_unlinked_selection(
    graph: FlowGraph, selection: ModelSelection, test_evaluations: list[ModelEvaluation]
) -> tuple[Severity, str]:
    """Return the severity and the message for a selection that flows into no evaluation of its rows."""
    if selection in graph.displayed_selections:
        return "warning", "The best of many epochs on the only held-out rows is reported, so its score is inflated"
    severity, message = _UNLINKED_FINDINGS[selection.method]
    # After a sweep, a score of the same model outside it has settings that a person took from the results.
    is_acted_on = selection.method == "sweep" and any(
        evaluation.sequence_number > selection.sequence_number
        and evaluation.fit.name == selection.name
        and not evaluation.is_swept
        for evaluation in test_evaluations
    )
    return "warning" if is_acted_on else severity, message


def _is_reported_elsewhere(graph: FlowGraph, selection: ModelSelection) -> bool:
    """Return whether another selection has the finding. A sweep, its ranking and its use share one finding."""
    best_selections = [other for other in graph.selections if other.method == "best" and other.rows == selection.rows]
    if selection.method == "sweep":
        return bool(best_selections)
    if selection.method == "watched" and selection not in graph.applied_selections:
        return any(other.method != "watched" and other.rows == selection.rows for other in graph.selections)
    if selection.is_cross_validated or selection not in best_selections or selection in graph.applied_selections:
        return False
    return selection is not best_selections[0] or not graph.applied_selections.isdisjoint(best_selections)


def _is_demonstration(selection: ModelSelection) -> bool:
    """Return whether the rows are simulated, and so can be redrawn, or the selection is a sweep on a toy dataset."""
    return has_source_kind(selection.rows, "simulated") or (
        selection.method == "sweep" and has_source_kind(selection.rows, "bundled")
    )


def _iter_overlapping_metrics(graph: FlowGraph, selection: ModelSelection) -> Iterator[ModelEvaluation]:
    return (
        evaluation
        for evaluation in graph.iter_held_out_evaluations()
        if evaluation.purpose == "metric" and evaluation.has_rows_in(selection.rows)
    )


def _is_tuning_score(selection: ModelSelection, evaluation: ModelEvaluation) -> bool:
    """Return whether `evaluation` only repeats the cross-validation or validation that made `selection`."""
    split = evaluation.split_operation
    return selection.is_cross_validated and (
        (split is not None and split.is_cross_validation) or is_contained_in(selection.rows, evaluation.rows)
    )


def _has_later_outer_evaluation(graph: FlowGraph, selection: ModelSelection) -> bool:
    return any(
        evaluation.sequence_number > (selection.epoch_sequence_number or selection.sequence_number)
        for evaluation in graph.iter_outer_evaluations(selection.train_rows, selection.rows)
    )


def _has_holdout(selection: ModelSelection) -> bool:
    return any(
        subset.split_operation.is_explicit_split and subset.name == TRAIN for subset in get_subsets(selection.rows)
    )


def _has_nested_search(graph: FlowGraph, selection: ModelSelection) -> bool:
    """Return whether a search on the same rows also runs inside outer folds."""
    return any(
        inner.is_cross_validated and not must_overlap(inner.rows, evaluation.rows)
        for evaluation in _iter_overlapping_metrics(graph, selection)
        for inner in evaluation.find_taints(ModelSelection)
    )


def _report_comparisons(graph: FlowGraph) -> Iterator[Finding]:
    """Yield a note for each holdout on which several models are scored with no explicit selection."""
    evaluations_by_holdout: dict[object, list[ModelEvaluation]] = {}
    for evaluation in graph.iter_held_out_evaluations():
        if (
            evaluation.purpose == "metric"
            and not evaluation.is_blend
            and not (evaluation.split_operation and evaluation.split_operation.is_cross_validation)
        ):
            evaluations_by_holdout.setdefault(evaluation.split_operation or evaluation.rows, []).append(evaluation)
    for evaluations in evaluations_by_holdout.values():
        last = evaluations[-1]
        models = {
            (evaluation.fit.name, evaluation.fit.location)
            for evaluation in evaluations
            if evaluation.rows == last.rows and evaluation.fit.is_observed and evaluation.fit.is_known_model
        }
        is_reported = any(
            not selection.is_cross_validated and must_overlap(selection.rows, last.rows)
            for selection in graph.selections
        )
        if len(models) > 1 and not is_reported and not has_outer_rows(graph, last):
            yield Finding(
                f"{len(models)} models are compared on the only held-out rows, which favors the best",
                severity="note",
                location=with_label(last.location, "the last of them is scored"),
                related=get_related_locations(last)[:-1],
            )
