"""Dispatches the methods and fitted attributes of models and transformers."""

from msgspec.structs import replace

from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.constants import get_string
from leakcheck.flow.python.estimator_fitting import (
    FIT_METHODS,
    MethodDispatcher,
    fit_estimator,
    fit_model,
    get_hyperparameter_taints,
    search_own_parameters,
)
from leakcheck.flow.python.fitting import (
    create_predictions,
    create_score_taints,
    find_saved_fit,
    infer_unobserved_fit,
    record_model_use,
)
from leakcheck.flow.python.forecasts import FORECASTER_MEMBERS, UPDATE_METHODS, create_forecast
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.keras_models import (
    KERAS_MODEL_METHODS,
    call_keras_method,
    get_training_history,
    is_keras_model,
)
from leakcheck.flow.python.operands import as_data
from leakcheck.flow.python.pipelines import get_step_pairs, is_model, list_named_steps, select_steps
from leakcheck.flow.python.taints import (
    HyperparameterTaint,
    LoopVariableTaint,
    ScoreTaint,
    exclude_taints,
    filter_taints,
)
from leakcheck.flow.python.transforming import score_anomalies, transform_data
from leakcheck.flow.python.traversal import collect_data
from leakcheck.flow.python.tuning import interpret_objective
from leakcheck.flow.python.values import (
    AbstractValue,
    ColumnNamesValue,
    ConstantValue,
    DataValue,
    EstimatorValue,
    SequenceValue,
    create_aggregate,
    create_unknown,
    with_taint,
    with_taints,
)
from leakcheck.flow.taints import NO_TAINTS, FittedState, ModelSelection, list_taints
lazy from leakcheck.flow.python.formulas import select_formula_features
lazy from leakcheck.flow.python.frameworks.stores import call_persistence_method

_TRANSFORM_METHODS = ("transform", "inverse_transform", "texts_to_sequences", "texts_to_matrix")
_FIT_TRANSFORM_METHODS = ("fit_transform", "fit_predict")
_RESAMPLE_METHODS = ("fit_resample", "fit_sample")
_PREDICT_METHODS = (
    "predict",
    "predict_proba",
    "predict_log_proba",
    "predict_classes",
    "decision_function",
    "inplace_predict",
    "predict_on_batch",
    "predict_generator",
)
_SCORE_METHODS = ("score", "evaluate", "evaluate_generator", "test_on_batch", "eval_metrics")
# Tables and tensors have methods with these names, so they do not imply an estimator.
_BOOSTER_SCORE_METHODS = ("eval", "eval_set")
# CatBoost's searches, which take the grid and then the data.
_SEARCH_METHODS = ("grid_search", "randomized_search")
ESTIMATOR_METHODS = (
    *FIT_METHODS,
    *_TRANSFORM_METHODS,
    *_FIT_TRANSFORM_METHODS,
    *_RESAMPLE_METHODS,
    *_PREDICT_METHODS,
    *_SCORE_METHODS,
)


def call_estimator_method(call: CallContext, estimator: EstimatorValue, call_method: MethodDispatcher) -> AbstractValue:
    """Interpret a method of `estimator`. `call_method` dispatches the calls on the steps of a pipeline."""
    name = call.name
    if estimator.effect == "forecaster" and name in (*FORECASTER_MEMBERS, *UPDATE_METHODS):
        return create_forecast(call, estimator) if name in FORECASTER_MEMBERS else estimator
    if name in _SEARCH_METHODS:
        return search_own_parameters(call, estimator)
    if name in _FIT_TRANSFORM_METHODS and call.args and isinstance(call.args[0], SequenceValue):
        # Each conversion of a list of unknown strings has new rows, so convert it once for both steps.
        call = replace(call, args=[replace(call.data, data_kind="table"), *call.args[1:]])
    if name in (*FIT_METHODS, *_FIT_TRANSFORM_METHODS, *_RESAMPLE_METHODS):
        fit_estimator(call, estimator, call_method)
    if name in FIT_METHODS:
        return estimator
    if name in _RESAMPLE_METHODS:
        return SequenceValue(
            [
                with_taints(as_data(argument), estimator.fitted_taints)
                for argument in (call.first_argument, call.get_argument("y", 1) or create_unknown())
            ]
        )
    if name in ("score_samples", "decision_function") and estimator.effect == "clusters":
        return score_anomalies(call, estimator)
    if name in (*_TRANSFORM_METHODS, *_FIT_TRANSFORM_METHODS) or (name in _PREDICT_METHODS and not is_model(estimator)):
        transformed = transform_data(call, estimator, call.data)
        target = call.get_argument("y", 1) if "transforms_target" in estimator.parameters else None
        return SequenceValue([transformed, target], is_tuple=True) if target else transformed
    is_model_use = name in (*_PREDICT_METHODS, *_SCORE_METHODS, *_BOOSTER_SCORE_METHODS)
    if is_model_use and is_model(estimator) and collect_data(call.first_argument):
        return _predict_or_score(call, estimator)
    if name.startswith("staged_") and estimator.fit:  # One prediction per boosting round.
        staged_predictions = with_taint(
            _predict_or_score(call, estimator), HyperparameterTaint(LoopVariableTaint(call.location))
        )
        return SequenceValue([staged_predictions], is_exact=False)
    return _call_other_method(call, estimator)


def get_fitted_attribute(interpreter: Interpreter, estimator: EstimatorValue, name: str) -> AbstractValue:
    """Return the attribute `name` of `estimator`, and record a read of a search's best score."""
    selections = filter_taints(estimator.fitted_taints, ModelSelection)
    if name in ("best_score_", "best_score", "best_value"):
        interpreter.graph.best_score_reads += [
            (selection, interpreter.get_location()) for selection in list_taints(selections, ModelSelection)
        ]
    if name == "cv_results_":
        return create_aggregate(filter_taints(estimator.fitted_taints, ScoreTaint))
    if name == "best_estimator_":
        return replace(estimator, effect="pipeline", taints=estimator.taints | selections)
    if name == "fittedvalues" and estimator.effect == "forecaster":
        return create_forecast(CallContext(interpreter, name, [], {}), estimator)
    if name == "steps" and estimator.effect == "pipeline":
        return get_step_pairs(estimator)
    if name in ("named_steps", "steps", "estimator_", "estimators_", "booster_"):
        return estimator
    if estimator.effect == "pipeline" and name in dict(list_named_steps(estimator)):
        return select_steps(estimator, ConstantValue(name))
    if name in ("classes_", "feature_names_in_", "n_features_in_", "categories_"):
        return create_aggregate()
    if name == "history":
        return get_training_history(interpreter, estimator)
    if name == "filepath" and name in estimator.parameters:
        return estimator.parameters[name]
    if name in ("labels_", "negative_outlier_factor_") and (
        fitted_states := list_taints(estimator.fitted_taints, FittedState)
    ):
        return DataValue(fitted_states[0].rows, "column", taints=estimator.fitted_taints)
    return create_aggregate(selections or estimator.fitted_taints)


def _predict_or_score(call: CallContext, model: EstimatorValue) -> AbstractValue:
    interpreter, features = call.interpreter, call.data
    if formula := model.parameters.get("formula"):
        features = select_formula_features(features, get_string(formula) or "")
    fit = model.fit or find_saved_fit(model, features) or infer_unobserved_fit(interpreter, model.name, features.rows)
    if call.name in (*_SCORE_METHODS, *_BOOSTER_SCORE_METHODS):
        return create_aggregate(
            create_score_taints(interpreter, record_model_use(interpreter, "metric", fit, features, model.taints))
        )
    return create_predictions(
        record_model_use(interpreter, "prediction", fit, features, model.taints),
        filter_taints(model.fitted_taints, FittedState),
    )


def _call_other_method(call: CallContext, estimator: EstimatorValue) -> AbstractValue:
    interpreter, name = call.interpreter, call.name
    if name in ("set_params", "compile", "add", "set_output"):
        estimator.taints |= get_hyperparameter_taints(call, is_model(estimator))
        estimator.taints |= NO_TAINTS.union(
            *(arg.fitted_taints for arg in call.args if isinstance(arg, EstimatorValue))
        )
        estimator.parameters = estimator.parameters | call.kwargs
        return estimator
    if name == "get_booster":
        return estimator
    if name == "refit":  # LightGBM returns a new model, whose leaf values come from these rows.
        fit_model(call, refitted := replace(estimator), call.data, call.get_argument("y", 1))
        return refitted
    if name == "select_features":  # CatBoost also trains the final model.
        fit_model(call, estimator, call.data, call.get_argument("y", 1))
        return create_aggregate(estimator.fitted_taints)
    if name == "optimize":
        estimator.fitted_taints = interpret_objective(interpreter, call.get_argument("func", 0))
    elif name in KERAS_MODEL_METHODS and is_keras_model(estimator):
        return call_keras_method(call, estimator)
    elif name in ("save_model", "save", "write", "load_model"):
        return call_persistence_method(call, estimator)
    elif name in ("get_support", "get_feature_names_out", "get_feature_names"):
        is_feature_selector = any(
            fitted_state.kind == "supervised-step" for fitted_state in list_taints(estimator.fitted_taints, FittedState)
        )
        return ColumnNamesValue(
            taints=estimator.fitted_taints if is_feature_selector or name == "get_support" else NO_TAINTS
        )
    return create_aggregate(
        exclude_taints(estimator.fitted_taints, ModelSelection) if name.startswith(("get_", "feature_")) else NO_TAINTS
    )
