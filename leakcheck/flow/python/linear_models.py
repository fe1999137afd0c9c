"""Models that are written by hand with matrix products, as in gradient descent or the normal equations.

A product that sums over the rows, such as `X.T @ errors`, fits weights. A product of rows with such weights predicts.
"""

from msgspec.structs import replace

from leakcheck.flow.python.columns import widen_columns
from leakcheck.flow.python.fitting import create_fit, create_predictions, record_model_use
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.manual_scores import record_residual_score
from leakcheck.flow.python.operands import combine_row_wise
from leakcheck.flow.python.residuals import create_residual_taints
from leakcheck.flow.python.taints import (
    HyperparameterTaint,
    LoopVariableTaint,
    PredictionTaint,
    TransposeTaint,
    WeightsTaint,
    exclude_taints,
    filter_taints,
)
from leakcheck.flow.python.traversal import collect_taints
from leakcheck.flow.python.values import (
    AbstractValue,
    DataValue,
    EstimatorValue,
    create_aggregate,
    with_taint,
    with_taints,
)
from leakcheck.flow.row_sets import are_row_aligned, get_subsets, remove_loop_subsets, remove_subsets_by_method
from leakcheck.flow.taints import NO_TAINTS, FittedState, ModelSelection, list_taints


def transpose_matrix(data: DataValue) -> DataValue:
    """Return the transpose of `data`, whose columns are unknown. Transposing twice restores the layout."""
    transposed = widen_columns(data)
    if list_taints(data.taints, TransposeTaint):
        return replace(transposed, taints=exclude_taints(transposed.taints, TransposeTaint))
    return with_taint(transposed, TransposeTaint(data.schema_id))


def multiply_matrices(interpreter: Interpreter, left: AbstractValue, right: AbstractValue) -> DataValue:
    """Return the abstract result of `left @ right`."""
    if not isinstance(left, DataValue) or not isinstance(right, DataValue):
        return combine_row_wise([left, right])
    residuals = create_residual_taints(left, right, needs_target=True)
    if residuals and "table" not in (left.data_kind, right.data_kind):  # A count of true positives.
        return record_residual_score(interpreter, with_taints(combine_row_wise([left, right]), residuals)) or left
    if left.can_have_rows and right.can_have_rows and (weights := _sum_over_rows(interpreter, left, right)):
        return weights
    for features, weights in ((left, right), (right, left)):
        if features.can_have_rows and list_taints(weights.taints, WeightsTaint) and not _has_split_rows(weights):
            return _predict_rows(interpreter, features, weights)
    product = combine_row_wise([left, right])
    return widen_columns(product) if product.data_kind in ("table", "unknown") else product


def _has_split_rows(data: DataValue) -> bool:
    return data.can_have_rows and any(subset.split_operation.method != "unknown" for subset in get_subsets(data.rows))


def _sum_over_rows(interpreter: Interpreter, left: DataValue, right: DataValue) -> DataValue | None:
    """Return the result of a product whose inner dimension is the rows, or None if it is another product."""
    transposes = list_taints(left.taints, TransposeTaint)
    can_be_gradient = not transposes and right.data_kind == "table" and bool(get_subsets(left.rows))
    interpreter.may_use_model |= bool(transposes) or can_be_gradient
    if can_be_gradient and left.rows == right.rows:
        is_gradient = not list_taints(right.taints, TransposeTaint)  # As in `errors @ X`.
        return fit_weights(interpreter, right, left) if is_gradient else None
    if not transposes or not are_row_aligned(left.rows, right.rows) or list_taints(right.taints, TransposeTaint):
        return None
    left_rows = remove_subsets_by_method(left.rows, "unknown")
    features = replace(left, rows=left_rows, taints=exclude_taints(left.taints, TransposeTaint, WeightsTaint))
    if any(transpose.schema_id == right.schema_id for transpose in transposes):  # A Gram matrix, such as a covariance.
        state = FittedState("preprocessing", "the matrix product", interpreter.get_location(), left_rows)
        return create_aggregate(filter_taints(collect_taints(left), FittedState) | {state})
    return fit_weights(interpreter, features, right)


def fit_weights(interpreter: Interpreter, features: DataValue, target: AbstractValue | None) -> DataValue:
    """Record a fit on `features`, and return its weights."""
    rows = remove_loop_subsets(features.rows)
    model = EstimatorValue("model", "the model", is_known_model=False)
    fit = create_fit(interpreter, model, widen_columns(replace(features, rows=rows)), target)
    fit.is_observed = rows == features.rows
    return create_aggregate(filter_taints(features.taints, LoopVariableTaint) | {WeightsTaint(fit)})


def _predict_rows(interpreter: Interpreter, features: DataValue, weights: DataValue) -> DataValue:
    if list_taints(features.taints, PredictionTaint):  # A subsequent layer.
        return features.detach_view()
    fits = [taint.fit for taint in list_taints(weights.taints, WeightsTaint)]
    fit = max(fits, key=lambda fit: fit.sequence_number)
    model_taints = filter_taints(weights.taints, ModelSelection, HyperparameterTaint) | interpreter.get_tuning_taints(
        weights.taints - features.taints
    )
    prediction = record_model_use(interpreter, "prediction", fit, features, model_taints)
    if not prediction.is_held_out:  # The loss that training minimizes is not a reported score.
        prediction.fit = replace(fit, is_observed=False)
    return create_predictions(prediction, NO_TAINTS)
