"""Recognizes operations that compare predictions with targets row by row, from which a metric is written by hand."""

from msgspec.structs import replace

from leakcheck.flow.graph import ModelFit
from leakcheck.flow.python.columns import get_source_columns
from leakcheck.flow.python.taints import ColumnTaint, HyperparameterTaint, PredictionTaint, ResidualTaint, filter_taints
from leakcheck.flow.python.values import AbstractValue, ConstantValue, DataValue, has_data_kind
from leakcheck.flow.taints import NO_TAINTS, ModelSelection, TaintSet, list_taints


def create_residual_taints(*operands: AbstractValue, needs_target: bool = False) -> TaintSet:
    """Return residual taints if exactly one of `operands` is not a prediction, and it may have rows.

    A difference or an equality test is a comparison with the target. A product, a conjunction or a subscript may also
    weight or filter the predictions, so `needs_target` requires evidence that the other operand is the target.
    """
    predictions = [taint.prediction for operand in operands for taint in list_taints(operand.taints, PredictionTaint)]
    if not predictions:
        return NO_TAINTS
    others = [operand for operand in operands if not list_taints(operand.taints, PredictionTaint)]
    if len(others) != 1 or not isinstance(other := others[0], DataValue) or not other.can_have_rows:
        return NO_TAINTS
    return frozenset(
        ResidualTaint(prediction) for prediction in predictions if not needs_target or is_target(other, prediction.fit)
    )


def is_target(data: DataValue, fit: ModelFit) -> bool:
    """Return whether `data` derives from the target of `fit`, or is an element or a mask of an unnamed array."""
    if not get_source_columns(data).isdisjoint(fit.target_names):
        return True
    return data.data_kind in ("item", "mask") and not list_taints(data.taints, ColumnTaint)


def create_predicted_label(value: AbstractValue, condition: AbstractValue) -> DataValue | None:
    """Return `value` as a prediction if it is the class label that `condition` derives from one predicted row."""
    if (
        isinstance(value, ConstantValue)
        and value.value in (-1, 0, 1)
        and has_data_kind(condition, "item", "mask")
        and list_taints(condition.taints, PredictionTaint)
    ):
        return replace(condition, data_kind="item", mask_subsets=frozenset(), view_of=None)
    return None


def create_filter_residuals(data: DataValue, mask: DataValue) -> TaintSet:
    """Return the taints of `data[mask]` that make its length, sum or mean a score."""
    return _mark_row_filter(mask.taints | create_residual_taints(data, mask, needs_target=True), mask.taints)


def create_condition_residuals(conditions: list[AbstractValue]) -> TaintSet:
    """Return the taints that make a count under the values of nested `conditions` a score."""
    taints = NO_TAINTS.union(*(condition.taints for condition in conditions))
    residuals = filter_taints(taints, ResidualTaint) or create_residual_taints(*conditions[-2:], needs_target=True)
    return _mark_row_filter(residuals, taints)


def _mark_row_filter(residuals: TaintSet, condition_taints: TaintSet) -> TaintSet:
    """Return `residuals` as those of a row filter, with the thresholds that its condition depends on."""
    filters = [ResidualTaint(taint.prediction, is_row_filter=True) for taint in list_taints(residuals, ResidualTaint)]
    if not filters:
        return NO_TAINTS
    # The rows above a quantile of the predictions define a ranking metric, such as the precision of the top decile.
    selections = [taint for taint in list_taints(condition_taints, ModelSelection) if taint.method != "threshold"]
    return filter_taints(condition_taints, HyperparameterTaint).union(filters, selections)
