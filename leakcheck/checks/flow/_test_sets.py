"""Tells validation rows from a test set, by the other rows that a program sets aside."""

from leakcheck.flow.graph import EvaluationPurpose, FlowGraph, ModelEvaluation
from leakcheck.flow.row_sets import TEST, TRAIN, RowSet, get_sources, get_subsets, has_source_kind, is_contained_in
from leakcheck.flow.taints import FittedState, ModelSelection
lazy from leakcheck.flow.row_overlap import has_unknown_code_between, must_overlap


def _list_outer_purposes(graph: FlowGraph, *used_row_sets: RowSet) -> set[EvaluationPurpose]:
    """Return the purposes of the evaluations of loaded rows that are outside all of `used_row_sets`."""
    return {
        evaluation.purpose
        for evaluation in graph.evaluations
        if evaluation.is_out_of_sample
        and not any(map(evaluation.has_rows_in, used_row_sets))
        and _is_dataset(graph, evaluation)
    }


def _is_dataset(graph: FlowGraph, evaluation: ModelEvaluation) -> bool:
    """Return False for an example input: a literal, a simulated grid, or an object from unknown code."""
    if not graph.test_file_sources.isdisjoint(get_sources(evaluation.rows)):
        return True
    return evaluation.has_loaded_rows and not (
        has_source_kind(evaluation.rows, "simulated", "parameter")
        or has_unknown_code_between(evaluation.fit.rows, evaluation.rows)
    )


def has_predicted_test_set(graph: FlowGraph, rows: RowSet, train_rows: RowSet) -> bool:
    """Return whether rows outside `rows` and `train_rows` are predicted but not scored, as in a competition."""
    return _list_outer_purposes(graph, rows, train_rows) == {"prediction"}


def has_unscored_test_set(graph: FlowGraph, selection: ModelSelection) -> bool:
    """Return whether a test set exists beside the rows of `selection`, and is unused or only predicted."""
    if purposes := _list_outer_purposes(graph, selection.rows, selection.train_rows):
        return purposes == {"prediction"}
    subsets = get_subsets(selection.rows)
    splits = {subset.split_operation for subset in subsets}
    held_out_count = sum(max(split.subset_count - 1, split.is_cross_validation) for split in splits)
    # By convention, the test set is the last subset of a split.
    is_test_set = all(subset.name == TEST for subset in subsets if subset.split_operation.subset_count)
    other_test_files = graph.test_file_sources - get_sources(selection.rows | selection.train_rows)
    return (held_out_count > 1 and not is_test_set) or bool(other_test_files)


def is_named_validation_set(graph: FlowGraph, selection: ModelSelection) -> bool:
    """Return whether the code calls the rows of `selection` a validation set, and never a test set."""
    return selection.rows not in graph.named_test_rows and any(
        is_contained_in(selection.rows, rows) and not must_overlap(selection.train_rows, rows)
        for rows in graph.named_validation_rows
    )


def can_have_test_set(graph: FlowGraph, selection: ModelSelection) -> bool:
    """Return whether `selection` uses a named validation set, and other rows may be the test set.

    They may if the code calls them one, or if the rows arrive already split by another program.
    """
    used_rows = selection.rows | selection.train_rows
    return is_named_validation_set(graph, selection) and (
        get_sources(selection.rows).isdisjoint(get_sources(selection.train_rows))
        or any(not must_overlap(used_rows, rows) for rows in graph.named_test_rows)
    )


def is_validation_only(graph: FlowGraph, state: FittedState, evaluation: ModelEvaluation) -> bool:
    """Return whether `evaluation` only guides training, beside a reported score that `state` does not affect."""
    metrics = (other for other in graph.evaluations if other.purpose == "metric" and other.is_out_of_sample)
    sources = get_sources(evaluation.rows)
    if evaluation.purpose == "monitor":
        return any(
            sources & get_sources(metric.rows)
            and all(other.location != state.location for other in metric.find_taints(FittedState))
            for metric in metrics
        )
    test_sources = graph.test_file_sources - sources - get_sources(state.rows)
    return (
        evaluation.rows in graph.named_validation_rows
        and evaluation.is_trained_on(state.rows)
        and any(test_sources & get_sources(metric.rows) for metric in metrics)
    )


def is_inside_training_set(graph: FlowGraph, state: FittedState, evaluation: ModelEvaluation) -> bool:
    """Return whether `state` and `evaluation` use only training rows, whether or not a test score was recognized."""
    if not evaluation.is_trained_on(state.rows):
        return False
    if evaluation.purpose != "metric" and any(not must_overlap(state.rows, rows) for rows in graph.named_test_rows):
        return True
    split = evaluation.split_operation
    return (evaluation.purpose != "metric" or (split is not None and split.is_cross_validation)) and any(
        subset.name == TRAIN and subset.split_operation.subset_count and subset.split_operation.is_explicit_split
        for subset in get_subsets(state.rows) & get_subsets(evaluation.rows)
    )


def has_holdout_evidence(graph: FlowGraph, evaluation: ModelEvaluation) -> bool:
    """Return whether a split, a name or a supervised fit shows that `evaluation` has other rows than its fit."""
    split, fit = evaluation.split_operation, evaluation.fit
    is_named = evaluation.rows in graph.named_test_rows or evaluation.rows in graph.named_validation_rows
    return (
        (split is not None and (split.is_explicit_split or split.is_positional))
        or is_named
        or not graph.test_file_sources.isdisjoint(get_sources(evaluation.rows))
        or (fit.is_known_model and fit.is_observed and fit.has_target)
    )


def has_outer_rows(graph: FlowGraph, evaluation: ModelEvaluation) -> bool:
    """Return whether other rows are scored or predicted, which makes those of `evaluation` a validation set."""
    train_rows = evaluation.fit.rows
    return any(graph.iter_outer_evaluations(train_rows, evaluation.rows)) or has_predicted_test_set(
        graph, evaluation.rows, train_rows
    )
