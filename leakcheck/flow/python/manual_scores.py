"""Records the evaluations of metrics, including those that are written by hand as sums or counts."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from leakcheck.flow.graph import ModelEvaluation
from leakcheck.flow.python.forecasts import find_forecast_rows, is_for_other_rows, is_recursive_forecast
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.taints import (
    FORECAST_FLAG,
    HyperparameterTaint,
    PredictionStatisticTaint,
    PredictionTaint,
    ResidualTaint,
    filter_taints,
)
from leakcheck.flow.python.traversal import collect_data
from leakcheck.flow.python.values import (
    AbstractValue,
    ConstantValue,
    DataValue,
    create_aggregate,
    has_data_kind,
    with_taints,
)
from leakcheck.flow.row_sets import get_subsets, intersect_row_sets, remove_loop_subsets, remove_subsets_by_method
from leakcheck.flow.taints import NO_TAINTS, FittedState, ModelSelection, TaintSet, list_taints
lazy from leakcheck.flow.python.fitting import (
    create_score_taints,
    infer_unobserved_fit,
    record_evaluation,
    record_model_use,
)
lazy from leakcheck.flow.python.residuals import create_condition_residuals, is_target


def record_metric_evaluations(
    interpreter: Interpreter, predictions: Iterable[ModelEvaluation], data: DataValue, is_curve: bool = False
) -> TaintSet:
    """Record a metric evaluation of each of `predictions` on the rows of `data`, and return the score taints."""
    taints = NO_TAINTS
    ordered_predictions = sorted(predictions, key=lambda evaluation: evaluation.sequence_number)
    for prediction in ordered_predictions:
        # The metric may cover only a subset of the predicted rows.
        scored_rows = remove_subsets_by_method(data.rows, "key")
        if prediction.fit in interpreter.forward_passes:  # Across all batches, every row is scored.
            scored_rows = remove_loop_subsets(scored_rows)
        rows = intersect_row_sets(prediction.rows, scored_rows) or prediction.rows
        if FORECAST_FLAG in data.taints:
            rows = find_forecast_rows(prediction, data)
        elif is_for_other_rows(prediction.rows, scored_rows) or (
            data.can_have_rows and is_recursive_forecast(prediction, scored_rows)
        ):
            rows = scored_rows
        evaluation = ModelEvaluation(
            "metric",
            prediction.fit,
            interpreter.get_location(),
            rows,
            prediction.taints | filter_taints(data.taints, ModelSelection, HyperparameterTaint),
        )
        evaluation.is_labeled_training = prediction.is_labeled_training
        evaluation.is_blend = len(ordered_predictions) > 1
        interpreter.graph.applied_selections.update(list_taints(evaluation.taints, ModelSelection))
        taints |= create_score_taints(interpreter, record_evaluation(interpreter, evaluation), is_curve)
    return taints


def record_unobserved_model_score(interpreter: Interpreter, arguments: Sequence[AbstractValue]) -> TaintSet:
    """Record a metric of a target and of values that unknown code or arithmetic computed, on held-out rows."""
    targets = collect_data(*arguments[:1])
    for data in collect_data(*arguments[1:2]):
        subsets = get_subsets(data.rows)
        has_unknown_code = any(subset.split_operation.method == "unknown" for subset in subsets)
        # A forecast has other rows than the series that it was computed from, so its slices mean nothing.
        is_forecast = bool(targets) and any(
            subset.split_operation.is_positional for subset in subsets - get_subsets(targets[0].rows)
        )
        features = replace(data, rows=targets[0].rows) if is_forecast else data
        is_held_out = any(subset.is_held_out for subset in get_subsets(features.rows))
        # A statistic of predictions, such as an ensemble's mean, is not the state of another model.
        is_arithmetic = list_taints(data.taints, FittedState) and not list_taints(data.taints, PredictionStatisticTaint)
        if is_held_out and (has_unknown_code or is_arithmetic):
            fit = infer_unobserved_fit(interpreter, "the model", features.rows)
            evaluation = record_model_use(interpreter, "metric", fit, features)
            evaluation.is_model_inferred = is_forecast or not has_unknown_code
            return create_score_taints(interpreter, evaluation)
    return NO_TAINTS


def is_scoring_reduction(data: DataValue, is_across_columns: bool) -> bool:
    """Return whether a reduction of the residuals in `data` is a score.

    One error per row, as an autoencoder gives, is not. Nor is a statistic of some feature of the misclassified rows.
    """
    if is_across_columns and data.data_kind != "aggregate":
        return False
    residuals = list_taints(data.taints, ResidualTaint)
    if any(not residual.is_row_filter for residual in residuals) or list_taints(data.taints, PredictionTaint):
        return True
    return data.data_kind == "aggregate" or any(is_target(data, residual.prediction.fit) for residual in residuals)


def record_residual_score(interpreter: Interpreter, data: DataValue) -> DataValue | None:
    """Return the score that a reduction of `data` computes, or None if `data` has no residuals."""
    residuals = list_taints(data.taints, ResidualTaint)
    if not residuals:
        return None
    if data.data_kind == "item" or any(residual.is_row_filter for residual in residuals):
        data = create_aggregate(data.taints)  # It represents every predicted row.
    predictions = dict.fromkeys(residual.prediction for residual in residuals)
    return create_aggregate(record_metric_evaluations(interpreter, predictions, data))


def record_row_count_score(interpreter: Interpreter, data: DataValue) -> DataValue | None:
    """Return the length of `data` as a score, or None unless a comparison with the target selected its rows."""
    is_filtered = any(residual.is_row_filter for residual in list_taints(data.taints, ResidualTaint))
    return record_residual_score(interpreter, data) if is_filtered else None


def accumulate_score(interpreter: Interpreter, total: AbstractValue, operand: AbstractValue) -> AbstractValue:
    """Return `operand` of `total += operand`, as a score if a loop sums residuals or counts matching rows."""
    if not interpreter.loops or has_data_kind(total, "table", "column", "item", "mask", "empty"):
        return operand
    if has_data_kind(operand, "item", "mask", "column"):
        return record_residual_score(interpreter, operand) or operand
    if not interpreter.conditions or not (isinstance(operand, ConstantValue) or has_data_kind(operand, "aggregate")):
        return operand
    residuals = create_condition_residuals([condition.value for condition in interpreter.conditions])
    score = record_residual_score(interpreter, create_aggregate(residuals))
    return with_taints(score, operand.taints) if score else operand
