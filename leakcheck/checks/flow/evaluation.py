"""Checks for scores on training rows, and for invalid standard errors."""

from collections.abc import Iterator

from leakcheck.checks import check
from leakcheck.checks.flow._shared import get_lowest_severity, get_related_locations, with_label
from leakcheck.findings import Finding, Severity
from leakcheck.flow.graph import FlowGraph, ModelEvaluation
from leakcheck.flow.row_sets import TEST, get_sources, get_subsets, has_source_kind, is_contained_in
from leakcheck.spec.model import Spec
lazy from leakcheck.flow.row_overlap import has_unknown_code_between


@check("evaluated-on-train", requires="split")
def check_evaluated_on_train(graph: FlowGraph, spec: Spec) -> Iterator[Finding]:
    """Report a model whose only metric is computed on its training rows."""
    for evaluation in graph.evaluations:
        fit = evaluation.fit
        if evaluation.purpose == "prediction" or evaluation.is_out_of_sample or not fit.is_observed:
            continue
        if fit.keeps_weights_across_folds and evaluation.is_held_out:
            yield _report_carried_weights(graph, evaluation)
            continue
        if evaluation.purpose != "metric":
            continue
        if has_unknown_code_between(fit.rows, evaluation.rows):
            continue
        if _has_held_out_score(graph, evaluation):
            if _is_final_test_set(graph, evaluation):
                yield Finding(
                    f"The test score of {fit.name} comes from its training rows",
                    severity="warning",
                    location=with_label(fit.location, "learns from rows that were meant to be held out"),
                    related=get_related_locations(evaluation),
                    details=("its score on other, validation rows is not affected",),
                )
            continue
        row_description = "were meant to be held out" if evaluation.is_held_out else "it is then scored on"
        can_be_held_out = is_contained_in(evaluation.rows, fit.possible_validation_rows)
        max_severity: Severity = evaluation.max_severity if fit.is_known_model and not can_be_held_out else "warning"
        yield Finding(
            f"The only score of {fit.name} comes from its training rows",
            severity=get_lowest_severity(_get_severity(graph, evaluation), max_severity),
            details=("unless `validation_split` covers all of these rows, which come last",) if can_be_held_out else (),
            location=with_label(fit.location, f"learns from rows that {row_description}"),
            related=get_related_locations(evaluation),
        )


@check("fold-standard-error", requires="score", needs_code=True)
def check_fold_standard_error(graph: FlowGraph, spec: Spec) -> Iterator[Finding]:
    """Report a standard error that is computed from the spread of fold scores."""
    for location in graph.standard_error_locations:
        message = "Folds share their training rows, so this understates the uncertainty of their mean"
        yield Finding(message, location=with_label(location, "treats the folds as independent"))


def _report_carried_weights(graph: FlowGraph, evaluation: ModelEvaluation) -> Finding:
    has_outer_score = any(graph.iter_outer_evaluations(evaluation.fit.rows))
    return Finding(
        f"{evaluation.fit.name} keeps its weights between folds, so it has trained on the rows of each later fold",
        severity="warning" if has_outer_score else "error",
        location=with_label(evaluation.fit.location, "continues from the previous fold"),
        related=get_related_locations(evaluation),
        fix="create the model inside the loop",
    )


def _has_held_out_score(graph: FlowGraph, evaluation: ModelEvaluation) -> bool:
    """Return whether the model also has a held-out score, in which case its training score checks for overfitting."""
    fit = evaluation.fit
    for other in graph.evaluations:
        if other.purpose not in ("metric", "monitor") or not other.is_out_of_sample:
            continue
        split = other.split_operation
        is_equivalent_fit = other.fit.name == fit.name and other.fit.rows == fit.rows
        is_cross_validated = (
            other.fit.estimator_id == fit.estimator_id and split is not None and split.is_cross_validation
        )
        if other.fit is fit or is_equivalent_fit or (is_cross_validated and not evaluation.is_held_out):
            return True
    return not evaluation.is_held_out and any(selection in fit.taints for selection, _ in graph.best_score_reads)


def _is_final_test_set(graph: FlowGraph, evaluation: ModelEvaluation) -> bool:
    """Return whether the rows are a test set by name, or by convention: the last subset of each holdout split."""
    if evaluation.is_labeled_training:
        return False
    if names := {subset.name for subset in get_subsets(evaluation.rows) if subset.split_operation.subset_count}:
        return names == {TEST} and _is_unscored_test_set(graph, evaluation)
    sources = get_sources(evaluation.rows)
    other_sources = get_sources(evaluation.fit.rows) - sources
    return (
        bool(other_sources)
        and sources <= graph.test_file_sources | graph.test_split_sources
        and not any(subset.split_operation.is_explicit_split for subset in get_subsets(evaluation.rows))
    )


def _is_unscored_test_set(graph: FlowGraph, evaluation: ModelEvaluation) -> bool:
    """Return whether the rows are a holdout set that no model is scored on without having been trained on it."""
    is_holdout = all(
        any(subset.is_held_out and not subset.split_operation.is_cross_validation for subset in term.subsets)
        for term in evaluation.rows
    )
    return (
        is_holdout
        and evaluation.rows != evaluation.fit.rows
        and not any(other.is_out_of_sample and other.rows == evaluation.rows for other in graph.evaluations)
    )


def _get_severity(graph: FlowGraph, evaluation: ModelEvaluation) -> Severity:
    split = evaluation.split_operation
    # A slice of a training score's rows, as in `fittedvalues[12:]`, only omits a warm-up period.
    if evaluation.is_labeled_training and split and split.slice_bound and not split.is_explicit_split:
        return "note"
    if evaluation.is_held_out or graph.evidence == "spec":
        return "error"
    sources = get_sources(evaluation.rows)
    if _is_final_test_set(graph, evaluation):
        return "error"
    # The model was fitted on a concatenation, and one of its parts is scored as if it were held out.
    is_added_part = evaluation.rows < evaluation.fit.rows and not evaluation.is_labeled_training
    if (evaluation.fit in graph.escaped_fits and not is_added_part) or has_source_kind(evaluation.rows, "simulated"):
        return "note"
    out_of_sample_evaluations = [
        other for other in graph.evaluations if other.fit is evaluation.fit and other.is_out_of_sample
    ]
    if any(get_sources(other.rows) & sources for other in out_of_sample_evaluations):
        return "note"  # It also predicts held-out rows, which the user may inspect visually.
    if _is_unscored_test_set(graph, evaluation):
        return "error"
    held_out_names = {
        other.fit.name
        for other in graph.iter_held_out_evaluations()
        if other.is_out_of_sample and not sources.isdisjoint(get_sources(other.rows))
    }
    if held_out_names:  # It stands beside a held-out score, although that of another fit.
        return "note" if evaluation.is_labeled_training or evaluation.fit.name in held_out_names else "warning"
    if not sources.isdisjoint(graph.split_sources):
        return "error"
    return "note" if evaluation.is_labeled_training or has_source_kind(evaluation.rows, "parameter") else "warning"
