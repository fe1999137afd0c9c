"""Checks for transforms and resamplers that are fitted on held-out rows."""

from collections.abc import Iterator

from leakcheck.checks import check
from leakcheck.checks.flow._shared import describe_purpose, get_lowest_severity, get_related_locations, with_label
from leakcheck.checks.flow._test_sets import has_holdout_evidence, is_inside_training_set, is_validation_only
from leakcheck.findings import Finding, Severity
from leakcheck.flow.graph import FlowGraph, ModelEvaluation
from leakcheck.flow.name_heuristics import is_calendar_field_name, is_date_name, is_identifier_name, is_time_like_name
from leakcheck.flow.row_sets import TRAIN, get_sources, get_subsets, has_source_kind, is_contained_in
from leakcheck.flow.taints import PERIOD_KEY, FittedState
from leakcheck.spec.model import Spec
lazy from leakcheck.flow.row_overlap import has_unknown_code_between


@check("preprocessing-on-held-out", requires="split")
def check_preprocessing_on_held_out(graph: FlowGraph, spec: Spec) -> Iterator[Finding]:
    """Report an unsupervised transform or a row filter that is fitted on held-out rows."""
    for state, evaluation in _iter_leaks(graph, "preprocessing", "vocabulary", "filter"):
        if _is_supervised(state, evaluation, spec) or _is_aligned_with_split(state, evaluation, spec):
            continue
        if state.kind == "filter":
            message = f"Rows are dropped by {state.name} of all rows, which changes the scored population"
            fix = "drop rows from the training set only, after the split"
            yield _build_finding(graph, state, evaluation, message, "drops held-out rows too", "warning", fix)
        elif _is_held_out_only(state, evaluation):
            if _is_sample_of_unseen_fit(evaluation):
                continue
            message = f"{state.name} is refitted on the held-out rows, not reused from training"
            fix = "fit it on the training rows, and only apply it here (`transform`, not `fit_transform`)"
            yield _build_finding(
                graph,
                state,
                evaluation,
                message,
                "learns from held-out rows alone",
                # Refitted categories give the same codes if every category occurs on both sides.
                "warning" if state.kind == "vocabulary" or _is_likely_harmless(state, evaluation) else "error",
                fix,
            )
        elif state.kind == "preprocessing":  # A fitted category list leaks no row's values.
            message = f"{state.name} learns from rows that are later {describe_purpose(evaluation)}"
            max_severity: Severity = "warning" if _is_likely_harmless(state, evaluation) else "error"
            yield _build_finding(graph, state, evaluation, message, "learns from held-out rows", max_severity)


@check("supervised-step-on-held-out", requires="split")
def check_supervised_step_on_held_out(graph: FlowGraph, spec: Spec) -> Iterator[Finding]:
    """Report a step that is fitted on the target values of held-out rows."""
    for state, evaluation in _iter_leaks(graph, "preprocessing", "supervised-step"):
        if _is_supervised(state, evaluation, spec):
            message = f"{state.name} learns from the target of rows that are later {describe_purpose(evaluation)}"
            # A statistic within each period is no leak if a join lags it, which is not tracked.
            is_per_period = state.group_columns and _is_aligned_with_split(state, evaluation, spec)
            max_severity: Severity = "warning" if is_per_period else "error"
            yield _build_finding(graph, state, evaluation, message, "learns from held-out target values", max_severity)


@check("resampling-before-split", requires="split")
def check_resampling_before_split(graph: FlowGraph, spec: Spec) -> Iterator[Finding]:
    """Report oversampling or undersampling that includes held-out rows."""
    for state, evaluation in _iter_leaks(graph, "resampling", "undersampling"):
        if evaluation.purpose == "prediction":
            continue
        if state.kind == "undersampling":
            message = f"{state.name} undersamples the held-out rows too, so their class balance is unrealistic"
            yield _build_finding(graph, state, evaluation, message, "drops held-out rows", "note")
        elif _is_held_out_only(state, evaluation):
            if state in evaluation.taints and state.name[0].isupper():  # A sampler class, not a bootstrap.
                message = f"{state.name} resamples the held-out rows, so the score includes synthetic rows"
                fix = "resample the training rows only, and score the held-out rows unchanged"
                yield _build_finding(graph, state, evaluation, message, "resamples held-out rows", "warning", fix)
        elif state in evaluation.fit.taints and not (state.has_adjacent_copies and _is_cut_in_order(evaluation)):
            message = f"{state.name} puts duplicates of the same rows on both sides of the split"
            yield _build_finding(graph, state, evaluation, message, "duplicates rows that are later scored")


def _is_likely_harmless(state: FittedState, evaluation: ModelEvaluation) -> bool:
    """Return whether the unsupervised `state` may be part of the data's definition, or affects only an inner score."""
    return (
        # A statistic within each entity is usually computed in the same way at prediction time.
        any(map(is_identifier_name, state.group_columns))
        or _can_be_cross_sectional(state, evaluation)
        or (state.name in ("min()", "max()") and has_source_kind(state.rows, "simulated"))
        or all(source.is_training_argument for source in get_sources(evaluation.rows))
    )


def _can_be_cross_sectional(state: FittedState, evaluation: ModelEvaluation) -> bool:
    """Return whether the groups of `state` may be periods, which a split that is not random keeps on one side."""
    split = evaluation.split_operation
    return (split is None or split.method != "random") and any(
        is_time_like_name(name) or is_calendar_field_name(name) for name in state.group_columns
    )


def _is_sample_of_unseen_fit(evaluation: ModelEvaluation) -> bool:
    """Return whether the rows are a random sample, on which a model with no observed fit may have been trained."""
    split = evaluation.split_operation
    is_sample = split is not None and split.method == "random" and not (split.subset_count or split.is_cross_validation)
    return is_sample and not evaluation.fit.is_observed


def _is_out_of_fold(state: FittedState, evaluation: ModelEvaluation) -> bool:
    """Return whether `state` is fitted once per fold, on the other folds, by a loop that does not fit the model."""
    return any(
        subset.name == (TRAIN if split.is_cross_validation and not split.subset_count else split.other_folds_subset)
        for subset in get_subsets(state.rows) - get_subsets(evaluation.fit.rows)
        for split in [subset.split_operation]
    )


def _is_cut_in_order(evaluation: ModelEvaluation) -> bool:
    """Return whether the split cuts unshuffled rows, and so keeps adjacent rows on one side."""
    split = evaluation.split_operation
    return split is not None and (split.method == "time" or (split.method == "filter" and split.is_positional))


def _iter_leaks(graph: FlowGraph, *kinds: str) -> Iterator[tuple[FittedState, ModelEvaluation]]:
    """Yield each fitted state of one of `kinds` that reaches an evaluation of held-out rows that it was fitted on."""
    seen_keys = set()
    for evaluation in (*graph.sort_metrics_first(), *graph.implied_evaluations):
        fit = evaluation.fit
        # A loop over models gives many evaluations with the same rows and taints.
        if (
            key := (
                evaluation.purpose,
                evaluation.rows,
                evaluation.taints,
                fit.rows,
                fit.taints,
                fit.target_names,
                fit.is_observed,
                fit.guards,
            )
        ) in seen_keys:
            continue
        seen_keys.add(key)
        states = [state for state in evaluation.find_taints(FittedState) if state.kind in kinds]
        split = evaluation.split_operation
        # A forecast starts from the last training rows, which are not held out.
        is_forecast_input = (
            evaluation.purpose == "prediction"
            and split
            and split.is_positional
            and all(subset.split_operation is not split for subset in get_subsets(fit.rows))
        )
        if states and evaluation.is_held_out and not is_forecast_input:
            for state in states:
                stays_in_group = split is not None and split.method == "group" and state.group_columns & split.columns
                if evaluation.has_rows_in(state.rows) and not stays_in_group:
                    yield state, evaluation


def _is_supervised(state: FittedState, evaluation: ModelEvaluation, spec: Spec) -> bool:
    # A statistic of the rows of one class depends on the target too.
    filter_subsets = get_subsets(state.rows) - get_subsets(evaluation.rows) - get_subsets(evaluation.fit.rows)
    columns = state.columns.union(
        *(subset.split_operation.columns for subset in filter_subsets if subset.split_operation.method == "filter")
    )
    reads_target = not columns.isdisjoint({*evaluation.fit.target_names, spec.target})
    return state.kind == "supervised-step" or (state.kind == "preprocessing" and reads_target)


def _is_aligned_with_split(state: FittedState, evaluation: ModelEvaluation, spec: Spec) -> bool:
    """Return whether `state` only defines the split's boundary, or is fitted within groups that it keeps whole."""
    split = evaluation.split_operation
    if split and split.method in ("filter", "time") and PERIOD_KEY in state.group_columns:
        return True
    if split and split.method == "filter" and split.columns:
        if state.kind != "filter":
            return split.columns <= state.group_columns
        shared_subsets = get_subsets(evaluation.rows) & get_subsets(evaluation.fit.rows)
        return split.columns <= state.columns and all(
            subset.split_operation.columns != split.columns for subset in shared_subsets
        )
    return _is_cut_in_order(evaluation) and any(name == spec.time or is_date_name(name) for name in state.group_columns)


def _is_held_out_only(state: FittedState, evaluation: ModelEvaluation) -> bool:
    """Return whether `state` was fitted on the held-out rows alone."""
    if not evaluation.fit.is_observed:
        return is_contained_in(state.rows, evaluation.rows)
    return not evaluation.is_trained_on(state.rows)


def _build_finding(
    graph: FlowGraph,
    state: FittedState,
    evaluation: ModelEvaluation,
    message: str,
    label: str,
    max_severity: Severity = "error",
    fix: str | None = None,
) -> Finding:
    severity, details = _evaluate_severity(graph, state, evaluation)
    return Finding(
        message[0].upper() + message[1:] if message.startswith("the ") else message,
        severity=get_lowest_severity(severity, max_severity, state.max_severity),
        location=with_label(state.location, label),
        related=get_related_locations(evaluation),
        details=details,
        fix=fix,
    )


def _evaluate_severity(
    graph: FlowGraph, state: FittedState, evaluation: ModelEvaluation
) -> tuple[Severity, tuple[str, ...]]:
    """Return the severity that the evidence supports, and the details that explain a reduced one."""
    if evaluation.purpose == "prediction":
        return "note", ("no score is computed on these rows here",)
    if not _is_held_out_only(state, evaluation) and any(graph.iter_outer_evaluations(evaluation.fit.rows, state.rows)):
        severity: Severity = "note" if evaluation.purpose == "monitor" else "warning"
        return severity, ("only this inner score is affected: the outer test rows are clean",)
    if is_validation_only(graph, state, evaluation):
        return "warning", ("only a validation score is affected: the step does not reach the reported test score",)
    # Resampling inflates an inner score so much that it also misleads the tuning.
    if state.kind != "resampling" and is_inside_training_set(graph, state, evaluation):
        return "warning", ("only this inner score is affected: the step does not see the test rows",)
    if evaluation.purpose == "monitor" and evaluation.split_location == evaluation.location:
        return "warning", ("only the `validation_split` that monitors training is affected",)
    weak_evidence = _describe_weak_evidence(graph, state, evaluation)
    return ("warning", (weak_evidence,)) if weak_evidence else ("error", ())


def _describe_weak_evidence(graph: FlowGraph, state: FittedState, evaluation: ModelEvaluation) -> str | None:
    """Return why the leak of `state` into `evaluation` is not proven, or None if it is."""
    if not state.guards <= evaluation.fit.guards:
        return "the step runs only under a condition that may never hold"
    if _is_out_of_fold(state, evaluation):
        return "each row's value is out of fold, but those of the training rows depend on the scored rows"
    if has_unknown_code_between(state.rows, evaluation.rows):
        return "the rows pass through unknown code on the way; describe it under `calls`"
    own_subsets = get_subsets(evaluation.rows) - get_subsets(evaluation.fit.rows)
    if evaluation.split_operation is None and {subset.split_operation.method for subset in own_subsets} == {"key"}:
        return "only a subscript with an unknown key separates these rows from the training rows"
    if evaluation.max_severity != "error":
        return "a file or a model is assumed to be the one that was saved under a similar name"
    if _is_held_out_only(state, evaluation) and not has_holdout_evidence(graph, evaluation):
        return "no split shows that these rows are held out from the model's training rows"
    if evaluation.is_model_inferred:
        return "no model was recognized between this step and the score"
    return None
