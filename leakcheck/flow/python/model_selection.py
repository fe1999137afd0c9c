"""Detects model selection that the code performs by comparing scores."""

import ast
from collections.abc import Sequence

from msgspec.structs import replace

from leakcheck.findings import Location
from leakcheck.flow.graph import ModelEvaluation
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.loops import is_training_continued, list_active_states
from leakcheck.flow.python.taints import (
    BranchCondition,
    HyperparameterTaint,
    PredictionStatisticTaint,
    PredictionTaint,
    ScoreTaint,
    exclude_taints,
)
from leakcheck.flow.python.traversal import collect_taints
from leakcheck.flow.python.values import (
    AbstractValue,
    ColumnNamesValue,
    ConstantValue,
    DataValue,
    DictValue,
    EstimatorValue,
    NetworkValue,
    SequenceValue,
    has_data_kind,
    with_taints,
)
from leakcheck.flow.row_sets import RowSet, intersect_row_sets, remove_subsets
from leakcheck.flow.taints import NO_TAINTS, ModelSelection, TaintSet, list_taints
lazy from leakcheck.flow.python.residuals import create_predicted_label


def record_best_selection(
    interpreter: Interpreter,
    taints: TaintSet,
    location: Location,
    *,
    is_score_read: bool = False,
    is_score_only: bool = False,
) -> TaintSet:
    """Record a selection of the best of the scores in `taints`, and return its taint. Empty if there is no selection.

    `is_score_read` means that the best score itself is used. `is_score_only` means that nothing else is, so no model
    is selected.
    """
    score_taints = [taint for taint in list_taints(taints, ScoreTaint) if taint.evaluation.is_out_of_sample]
    evaluations = sorted(
        (taint.evaluation for taint in score_taints), key=lambda evaluation: evaluation.sequence_number
    )
    is_repeated = any(taint.is_repeated or taint.is_per_epoch for taint in score_taints)
    row_sets = {_get_evaluated_rows(evaluation) for evaluation in evaluations}
    # With scores on several row sets, it is unknown which of them decided the selection.
    if len(row_sets) != 1 or not (
        is_repeated or (len({evaluation.fit for evaluation in evaluations}) > 1 and not is_score_only)
    ):
        return NO_TAINTS
    rows, first = row_sets.pop(), evaluations[0]
    is_cross_validated = rows != first.rows
    key = ("best", location, rows)
    if key not in interpreter.selections:
        if find_networks_in_training(interpreter, taints) or all(taint.is_per_epoch for taint in score_taints):
            selection = ModelSelection(
                "stopping",
                "when training stops",
                location,
                first.rows,
                first.fit.rows,
                epoch_sequence_number=first.fit.sequence_number,
            )
        else:
            train_rows = rows if is_cross_validated else first.fit.rows
            selection = ModelSelection(
                "best", "which is kept", location, rows, train_rows, is_cross_validated, first.sequence_number
            )
        interpreter.record_selection(key, selection)
    if is_score_read and is_repeated:
        interpreter.graph.best_score_reads.append((interpreter.selections[key], location))
    return frozenset([interpreter.selections[key]])


def record_early_stopping(interpreter: Interpreter) -> None:
    """Record a selection for each enclosing comparison of scores that ends a loop, and apply it to the scored model."""
    for condition in (condition for condition in interpreter.conditions if condition.is_score_comparison):
        selection = record_best_selection(interpreter, mark_scores_as_repeated(condition.taints), condition.location)
        for network in find_networks_in_training(interpreter, condition.taints):
            network.taints |= selection
        for score in list_taints(condition.taints, ScoreTaint):
            score.evaluation.fit.taints |= selection if score.is_per_epoch else NO_TAINTS


def find_networks_in_training(interpreter: Interpreter, taints: TaintSet) -> list[NetworkValue]:
    """Return the networks that are scored in `taints` and whose training loop is still active."""
    passes = [
        interpreter.forward_passes[taint.evaluation.fit]
        for taint in list_taints(taints, ScoreTaint)
        if taint.evaluation.fit in interpreter.forward_passes
    ]
    return [forward_pass.network for forward_pass in passes if forward_pass.network.loop_depth < len(interpreter.loops)]


def mark_scores_as_repeated(taints: TaintSet) -> TaintSet:
    """Return `taints` with each score marked as one of a series that a loop or a tuner computes."""
    return exclude_taints(taints, ScoreTaint).union(
        replace(taint, is_repeated=True) for taint in list_taints(taints, ScoreTaint)
    )


def is_running_extremum(interpreter: Interpreter) -> bool:
    """Return whether the current statement keeps a maximum or minimum in a loop, as `best = max(best, score)` does."""
    match interpreter.statement:
        case ast.Assign(targets=[target], value=ast.Call(args=arguments)) if interpreter.loops:
            # The loop over folds or seeds of an unchanged model has no best setting.
            states = list_active_states(interpreter)
            return not states[-1].varying_splits and ast.unparse(target) in map(ast.unparse, arguments)
    return False


def apply_conditions(interpreter: Interpreter, value: AbstractValue) -> AbstractValue:
    """Apply every enclosing branch condition to `value`, which is being assigned."""
    for condition in interpreter.conditions:
        value = apply_condition(interpreter, value, condition)
    return value


def record_sweep(interpreter: Interpreter, evaluation: ModelEvaluation) -> bool:
    """Return whether `evaluation` is part of a hyperparameter sweep, and record the sweep if it is out of sample."""
    is_fixed = not interpreter.loops or any(
        selection.method == "best" for selection in evaluation.find_taints(ModelSelection)
    )
    loops = [] if is_fixed else [taint.loop for taint in evaluation.find_taints(HyperparameterTaint)]
    if loops and evaluation.is_out_of_sample:
        rows = _get_evaluated_rows(evaluation)
        is_cross_validated = rows != evaluation.rows
        location = min((loop.location for loop in loops), key=lambda location: (location.cell or 0, location.line or 0))
        if (key := ("sweep", location, rows)) not in interpreter.selections:
            train_rows = rows if is_cross_validated else evaluation.fit.rows
            interpreter.record_selection(
                key,
                ModelSelection(
                    "sweep",
                    evaluation.fit.name,
                    location,
                    rows,
                    train_rows,
                    is_cross_validated,
                    evaluation.sequence_number,
                ),
            )
    elif evaluation.is_out_of_sample and not evaluation.find_taints(ModelSelection):
        # The same model is cross-validated again after a sweep, so the best hyperparameters were hard-coded.
        for selection in interpreter.graph.selections:
            is_same_sweep = (
                selection.method == "sweep" and selection.is_cross_validated and selection.name == evaluation.fit.name
            )
            if is_same_sweep and selection.rows == _get_evaluated_rows(evaluation):
                interpreter.graph.best_score_reads.append((selection, evaluation.location))
    return bool(loops)


def record_epoch_score(interpreter: Interpreter, evaluation: ModelEvaluation) -> bool:
    """Return whether `evaluation` scores held-out rows after each epoch, and record that they are monitored."""
    if not (interpreter.loops and evaluation.is_out_of_sample and is_training_continued(interpreter, evaluation.fit)):
        return False
    if (key := ("watched", evaluation.fit.estimator_id, evaluation.rows)) not in interpreter.selections:
        selection = ModelSelection(
            "watched",
            "which epoch is kept",
            evaluation.location,
            evaluation.rows,
            evaluation.fit.rows,
            epoch_sequence_number=evaluation.fit.sequence_number,
        )
        interpreter.record_selection(key, selection)
    return True


def record_display(interpreter: Interpreter, taints: TaintSet) -> None:
    """Record that a value with `taints` is displayed. After training, that reports the best epoch as a result.

    A library's early stopping taints every attribute of its model, so there the best score must also have been read.
    """
    read_selections = [selection for selection, _ in interpreter.graph.best_score_reads]
    interpreter.graph.displayed_selections.update(
        selection
        for selection in list_taints(taints, ModelSelection)
        if selection.method == "stopping"
        and (selection.epoch_sequence_number or selection in read_selections)
        and not any(state.continued_fits for state in list_active_states(interpreter))
    )


def create_prediction_statistics(interpreter: Interpreter, data: DataValue) -> TaintSet:
    """Return the taints of a statistic of `data` that make it a fitted threshold, if `data` holds predictions."""
    predictions = [taint.prediction for taint in list_taints(data.taints, PredictionTaint)]
    return frozenset(
        PredictionStatisticTaint(prediction.fit, rows, interpreter.get_location())
        for prediction in predictions
        if prediction.is_out_of_sample and (rows := intersect_row_sets(prediction.rows, data.rows))
    )


def record_threshold_selections(interpreter: Interpreter, operands: Sequence[AbstractValue]) -> TaintSet:
    """Return a selection for each statistic of held-out predictions that an inequality uses as its threshold."""
    bounds = [operand for operand in operands if not list_taints(operand.taints, PredictionTaint)]
    statistics = list_taints(collect_taints(*bounds), PredictionStatisticTaint)
    for taint in statistics:
        if taint not in interpreter.selections:
            fit = taint.fit
            selection = ModelSelection(
                "threshold", "the threshold", taint.location, taint.rows, fit.rows, False, fit.sequence_number
            )
            interpreter.record_selection(taint, selection)
    return frozenset(interpreter.selections[taint] for taint in statistics)


def apply_condition(interpreter: Interpreter, value: AbstractValue, condition: BranchCondition) -> AbstractValue:
    """Return `value` with a selection taint if `condition` compares scores (an implicit flow)."""
    if label := create_predicted_label(value, condition.value):
        return label
    # A table is not copied, so that mutations reach its aliases.
    is_table = has_data_kind(value, "table")
    if (
        not condition.is_score_comparison
        or is_table
        or not isinstance(value, (ConstantValue, DataValue, DictValue, EstimatorValue, SequenceValue, ColumnNamesValue))
    ):
        return value
    selection = record_best_selection(
        interpreter, condition.taints, condition.location, is_score_read=bool(list_taints(value.taints, ScoreTaint))
    )
    if isinstance(value, EstimatorValue):
        interpreter.graph.applied_selections.update(list_taints(selection, ModelSelection))
    return with_taints(value, selection)


def _get_evaluated_rows(evaluation: ModelEvaluation) -> RowSet:
    """Return the rows that `evaluation` scores. Across all folds, cross-validation scores every input row."""
    split_operation = evaluation.split_operation
    if split_operation and split_operation.is_cross_validation and not split_operation.subset_count:
        return remove_subsets(evaluation.rows, lambda subset: subset.split_operation is split_operation)
    return evaluation.rows
