"""The output of a fitted transformer."""

from msgspec.structs import replace

from leakcheck.flow.graph import ModelFit
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.columns import widen_columns
from leakcheck.flow.python.completeness import is_imputer, limit_imputation_taints
from leakcheck.flow.python.constants import get_string_entries
from leakcheck.flow.python.dispatch import call_unknown, call_value
from leakcheck.flow.python.fitting import record_model_use
from leakcheck.flow.python.operands import as_data
from leakcheck.flow.python.pipelines import can_drop_columns, collect_fixed_taints, list_components
from leakcheck.flow.python.taints import ColumnTaint, PredictionTaint, ScoreTaint, exclude_taints
from leakcheck.flow.python.target_features import ImputerInputTaint
from leakcheck.flow.python.traversal import collect_taints, flatten_estimator
from leakcheck.flow.python.values import (
    OTHER_COLUMNS,
    AbstractValue,
    DataValue,
    EstimatorValue,
    with_taint,
    with_taints,
)
from leakcheck.flow.taints import FittedState, ModelSelection, list_taints


def transform_data(call: CallContext, estimator: EstimatorValue, data: DataValue) -> AbstractValue:
    """Return `data` with the fitted state of `estimator`, and without the column taints that it may drop."""
    taints = exclude_taints(estimator.fitted_taints, ModelSelection, ScoreTaint) | estimator.taints
    if call.name == "texts_to_matrix" and call.get_constant("mode", 1) == "tfidf":  # It counts documents per word.
        taints = frozenset(
            replace(taint, kind="preprocessing") if isinstance(taint, FittedState) else taint for taint in taints
        )
    if estimator.effect == "unknown":
        return with_taints(as_data(call_unknown(call.interpreter, [data], {})), taints)
    components = list_components(estimator)
    if is_imputer(estimator):
        taints = limit_imputation_taints(taints, data)
        data = replace(data, completeness={OTHER_COLUMNS: "proven"})
    taints |= collect_fixed_taints(estimator)
    function = estimator.parameters.get("func") if estimator.effect == "row-wise" else None
    if function and call.name != "inverse_transform":
        data = _apply_function(call, function, data, estimator.parameters.get("kw_args"))
    elif any(map(can_drop_columns, flatten_estimator(estimator))) or any(
        component.effect == "supervised-step" for component in components
    ):
        data = widen_columns(data)
    taints |= {
        ImputerInputTaint(component.name, call.location, replace(data))
        for component in components
        if "mixes_columns" in component.parameters
    }
    if estimator.effect == "clusters":
        data = DataValue(data.rows, "column", taints=exclude_taints(collect_taints(data), ColumnTaint))
    if data.data_kind == "unknown":
        data = replace(data, data_kind="table")
    return replace(data, container_type="array", taints=data.taints | taints, view_of=None)


def score_anomalies(call: CallContext, detector: EstimatorValue) -> AbstractValue:
    """Return outlier scores, which are both a feature and a prediction. The fit saw no target."""
    scores = transform_data(call, detector, call.data)
    for state in list_taints(detector.fitted_taints, FittedState)[:1]:
        fit = ModelFit(detector.name, state.location, state.rows, is_observed=False)
        prediction = record_model_use(call.interpreter, "prediction", fit, call.data, detector.taints)
        scores = with_taint(scores, PredictionTaint(prediction))
    return scores


def _apply_function(
    call: CallContext, function: AbstractValue, data: DataValue, keywords: AbstractValue | None
) -> DataValue:
    """Return the output of a `FunctionTransformer`, which has the rows of `data` whatever `function` does."""
    result = as_data(call_value(call.interpreter, function, [data.detach_view()], get_string_entries(keywords)))
    return result if result.rows == data.rows else with_taints(widen_columns(data), widen_columns(result).taints)
