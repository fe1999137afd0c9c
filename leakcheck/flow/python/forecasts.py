"""Models of one series, such as ARIMA. They predict for dates, so the true values determine the scored rows."""

from leakcheck.flow.graph import ModelEvaluation
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.taints import FORECAST_FLAG, IN_SAMPLE_FLAG, PredictionTaint, filter_taints
from leakcheck.flow.python.traversal import collect_taints
from leakcheck.flow.python.values import AbstractValue, DataValue, EstimatorValue, create_aggregate
from leakcheck.flow.row_sets import TEST, RowSet, get_sources, get_subsets, intersect_row_sets, is_contained_in
from leakcheck.flow.taints import FittedState, list_taints
lazy from leakcheck.flow.python.fitting import create_predictions, infer_unobserved_fit, record_model_use
lazy from leakcheck.flow.row_overlap import must_overlap

# These start after the fitted rows.
_FORECAST_MEMBERS = ("forecast", "get_forecast", "simulate")
# These may cover the fitted rows.
_PREDICTION_MEMBERS = ("predict", "get_prediction", "fittedvalues")
FORECASTER_MEMBERS = (*_FORECAST_MEMBERS, *_PREDICTION_MEMBERS)
# These return a model with the same parameters, on other observations.
UPDATE_METHODS = ("append", "apply", "extend")


def create_forecast(call: CallContext, model: EstimatorValue) -> DataValue:
    """Return the predictions of the member `call.name` of `model`. They have no rows of their own."""
    regressors: AbstractValue = call.kwargs.get("exog") or create_aggregate()
    features = create_aggregate(collect_taints(regressors))
    fit = model.fit or infer_unobserved_fit(call.interpreter, model.name, features.rows)
    prediction = record_model_use(call.interpreter, "prediction", fit, features, model.taints)
    prediction.has_loaded_rows = False
    prediction.is_labeled_training = call.name == "fittedvalues"
    flags = {FORECAST_FLAG} if call.name in _FORECAST_MEMBERS else {FORECAST_FLAG, IN_SAMPLE_FLAG}
    taints = create_predictions(prediction, filter_taints(model.fitted_taints, FittedState)).taints
    return create_aggregate(taints | flags)


def is_for_other_rows(input_rows: RowSet, true_rows: RowSet) -> bool:
    """Return whether a prediction from the tail slice `input_rows` is a forecast of other rows, `true_rows`."""
    subsets = get_subsets(input_rows) - get_subsets(true_rows)
    return (
        any(subset.name == TEST and subset.split_operation.is_positional for subset in subsets)
        and get_sources(input_rows) == get_sources(true_rows)
        and not intersect_row_sets(input_rows, true_rows)
    )


def is_recursive_forecast(prediction: ModelEvaluation, true_rows: RowSet) -> bool:
    """Return whether `prediction` starts from a tail of its training series, and is scored on another series."""
    fitted_splits = {subset.split_operation for subset in get_subsets(prediction.fit.rows)}
    return (
        get_sources(prediction.rows).isdisjoint(get_sources(true_rows))
        and get_sources(prediction.rows) <= get_sources(prediction.fit.rows)
        and not get_subsets(true_rows)
        and any(
            subset.name == TEST and subset.split_operation.is_positional and subset.split_operation not in fitted_splits
            for subset in get_subsets(prediction.rows)
        )
    )


def is_forecast_of(data: DataValue, true_values: DataValue) -> bool:
    """Return whether `data` holds predictions for the rows of `true_values`, made from earlier rows."""
    return is_for_other_rows(data.rows, true_values.rows) or any(
        is_recursive_forecast(taint.prediction, true_values.rows) for taint in list_taints(data.taints, PredictionTaint)
    )


def find_forecast_rows(prediction: ModelEvaluation, data: DataValue) -> RowSet:
    """Return the rows on which `prediction` is scored, if `data` holds it or its residuals beside the true values."""
    fitted_rows = prediction.fit.rows
    is_in_sample = IN_SAMPLE_FLAG in data.taints and is_contained_in(data.rows, fitted_rows)
    is_aligned = data.can_have_rows and (is_in_sample or not must_overlap(fitted_rows, data.rows))
    return data.rows if is_aligned else prediction.rows
