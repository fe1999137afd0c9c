"""Effect handlers that construct, cross-validate and score models."""

from collections.abc import Sequence

from msgspec.structs import replace

from leakcheck.flow.python.attributes import call_method
from leakcheck.flow.python.call import CallContext, register_effect
from leakcheck.flow.python.code_values import InstanceValue
from leakcheck.flow.python.constants import get_string, get_string_entries
from leakcheck.flow.python.forecasts import is_forecast_of
from leakcheck.flow.python.manual_scores import record_metric_evaluations, record_unobserved_model_score
from leakcheck.flow.python.operands import as_data
from leakcheck.flow.python.taints import (
    FORECAST_FLAG,
    ColumnTaint,
    PredictionTaint,
    UncertainTaint,
    exclude_taints,
    filter_taints,
)
from leakcheck.flow.python.traversal import collect_data, collect_taints, walk_values
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    DataValue,
    EstimatorValue,
    PartialValue,
    SequenceValue,
    SplitterValue,
    create_aggregate,
    create_unknown,
    has_data_kind,
    with_taint,
    with_taints,
)
from leakcheck.flow.taints import NO_TAINTS, FittedState, TemporalTaint, list_taints
lazy from leakcheck.flow.python.estimator_fitting import get_hyperparameter_taints
lazy from leakcheck.flow.python.fitting import create_predictions, create_score_taints, record_cross_validation
lazy from leakcheck.flow.python.formulas import select_formula_features, select_formula_target
lazy from leakcheck.flow.python.pipelines import freeze_estimator
lazy from leakcheck.flow.python.splits import create_fold_split, exclude_holdout
lazy from leakcheck.flow.python.tuning import interpret_objective


@register_effect("model", "clusters", "search", "study", "row-wise", "pipeline", "column-pipeline")
@register_effect("early-stopping", "checkpoint")
def create_estimator(call: CallContext) -> AbstractValue:
    """Return the estimator that a constructor call creates, with the estimators in its arguments as steps."""
    if call.effect == "row-wise" and not call.label[0].isupper():
        return call.data.detach_view()
    arguments = call.all_arguments
    parameters = call.named_arguments | get_string_entries(call.get_argument("params"))
    parameters |= {name: value for name in call.parameter_names if (value := call.get_argument(name))}
    is_pipeline = call.effect.endswith("pipeline")
    steps = [
        value
        for value in walk_values(*arguments[: 1 if call.effect == "search" and call.args else None])
        if isinstance(value, EstimatorValue | InstanceValue) or (is_pipeline and _can_be_pipeline_step(value))
    ]
    taints = get_hyperparameter_taints(call, is_model=call.effect == "model")
    if call.effect == "row-wise":  # A given vocabulary or fill value may have been fitted elsewhere.
        taints |= filter_taints(collect_taints(*arguments), FittedState)
    if call.effect == "model":  # A Keras model may contain layers that are already adapted.
        taints |= filter_taints(collect_taints(call.get_argument("outputs") or NONE_VALUE), FittedState)
        taints = taints.union(
            *(
                step.fitted_taints
                for step in steps
                if isinstance(step, EstimatorValue) and step.effect == "preprocessing"
            )
        )
        steps = [step for step in steps if not isinstance(step, EstimatorValue) or step.effect != "early-stopping"]
    if "is_fixed_wrapper" in parameters and steps and isinstance(steps[0], EstimatorValue) and steps[0].is_frozen:
        return replace(steps[0], taints=steps[0].taints | taints)
    if call.get_constant("cv") == "prefit":
        steps = list(map(freeze_estimator, steps))
    estimator = EstimatorValue(
        call.effect, call.label.removesuffix("()"), _expand_formula(parameters), steps, taints=taints
    )
    if call.get_constant("prefit"):
        estimator.is_frozen = True
        estimator.fitted_taints = NO_TAINTS.union(
            *(step.fitted_taints for step in steps if isinstance(step, EstimatorValue))
        )
    return estimator


def _can_be_pipeline_step(value: AbstractValue) -> bool:
    return has_data_kind(value, "unknown", "item")


def _expand_formula(parameters: dict[str, AbstractValue]) -> dict[str, AbstractValue]:
    """Return `parameters` with `X` and `y` derived from a statsmodels formula such as "y ~ a + b", if there is one."""
    formula, table = parameters.get("formula"), parameters.get("X")
    if not formula or not isinstance(table, DataValue):
        return parameters
    text = get_string(formula) or ""
    return parameters | {"X": select_formula_features(table, text), "y": select_formula_target(table, text)}


@register_effect("forecaster")
def _apply_forecaster(call: CallContext) -> AbstractValue:
    """Return a model of the series in the first argument, which is both its features and its target."""
    series = as_data(call.get_argument("y", 0) or create_unknown())
    regressor_taints = exclude_taints(collect_taints(call.get_argument("X") or NONE_VALUE), ColumnTaint)
    parameters: dict[str, AbstractValue] = {"X": with_taints(series, regressor_taints), "y": series}
    return EstimatorValue(call.effect, call.label, parameters, taints=get_hyperparameter_taints(call, is_model=True))


@register_effect("lag-features")
def _apply_lag_features(call: CallContext) -> AbstractValue:
    lag = TemporalTaint("lag", call.label, call.location)
    return with_taint(create_estimator(replace(call, effect="row-wise")), lag)


@register_effect("frozen")
def _apply_frozen(call: CallContext) -> AbstractValue:
    return freeze_estimator(call.first_argument)


@register_effect("scorer")
def _apply_scorer(call: CallContext) -> AbstractValue:
    """Return a function of an estimator, features and a target, as `get_scorer` does."""

    def call_scorer(args: Sequence[AbstractValue], kwargs: dict[str, AbstractValue]) -> AbstractValue:
        model, *data = [*args, *kwargs.values()] or [create_unknown()]
        return call_method(call.interpreter, model, "score", data[:2], {})

    return PartialValue(call_scorer)


@register_effect("clone")
def _apply_clone(call: CallContext) -> AbstractValue:
    model = call.first_argument
    is_reset = isinstance(model, EstimatorValue) and not model.is_frozen
    return replace(model, fit=None, fitted_taints=NO_TAINTS) if is_reset else replace(model)


@register_effect("train")
def _apply_train(call: CallContext) -> AbstractValue:
    """Construct a model and fit it in one call, as `xgboost.train` does."""
    params = call.get_argument("params")
    parameters = get_string_entries(params)
    hyperparameters = [value for value in (params, call.get_argument("num_boost_round")) if value]
    model = EstimatorValue(
        "model",
        "the model",
        parameters,
        taints=get_hyperparameter_taints(replace(call, args=hyperparameters, kwargs={}), is_model=True),
    )
    fit_kwargs = {name: value for name in ("y", "eval_set") if (value := call.get_argument(name))}
    return call_method(call.interpreter, model, "fit", [call.data], call.kwargs | parameters | fit_kwargs)


@register_effect("cross-validate", "cross-predict")
def _apply_cross_validate(call: CallContext) -> AbstractValue:
    interpreter, estimator = call.interpreter, call.get_argument("estimator", 0) or call.get_argument("params")
    features, target = as_data(call.get_argument("X", 1) or create_aggregate()), call.get_argument("y", 2)
    name = estimator.class_value.name if isinstance(estimator, InstanceValue) else "the model"
    hyperparameter_taints = get_hyperparameter_taints(
        replace(call, args=list(filter(None, [estimator])), kwargs={}), is_model=True
    )
    model = (
        estimator
        if isinstance(estimator, EstimatorValue)
        else EstimatorValue("model", name, taints=hyperparameter_taints)
    )
    if has_data_kind(estimator, "unknown"):
        model.steps = [estimator]  # It may be a pipeline that drops columns.
    cv = call.get_argument("cv")
    # The boosters' `cv` makes its own folds. In `learning_curve`, `shuffle` only orders the training rows.
    if cv is None and "estimator" not in call.binding.parameter_names and call.get_constant("shuffle") == 1:
        cv = SplitterValue("random", call.location, object())
    routed_parameters = get_string_entries(call.get_argument("params"))
    split_operation = create_fold_split(
        interpreter, cv, features, call.get_argument("groups") or routed_parameters.get("groups")
    )
    features = exclude_holdout(cv, features)
    if call.effect == "cross-validate":
        return create_aggregate(
            create_score_taints(
                interpreter, record_cross_validation(interpreter, "metric", model, features, target, split_operation)
            )
        )
    return replace(
        create_predictions(
            record_cross_validation(interpreter, "prediction", model, features, target, split_operation), NO_TAINTS
        ),
        rows=features.rows,
    )


@register_effect("metric", "curve")
def apply_metric(call: CallContext) -> AbstractValue:
    """Record an evaluation for each prediction in the arguments, and return the score."""
    interpreter, values = call.interpreter, call.all_arguments
    interpreter.may_use_model = True
    if isinstance(model := call.first_argument, EstimatorValue) and len(values) > 2:
        return call_method(interpreter, model, "score", values[1:3], {})
    if _is_prediction_pair(values):
        return create_aggregate()
    taints = NO_TAINTS
    has_certain_prediction = bool(list_taints(collect_taints(*values), PredictionTaint))
    row_data = [data for data in collect_data(*values) if data.can_have_rows]
    for data in collect_data(*values):
        data_taints = collect_taints(data)
        has_no_own_rows = FORECAST_FLAG in data_taints and not data.can_have_rows
        if row_data and (has_no_own_rows or is_forecast_of(data, row_data[0])):
            data = replace(row_data[0], taints=data_taints)
        prediction_taints = list_taints(
            data_taints
            if has_certain_prediction
            else (uncertain_taint.taint for uncertain_taint in list_taints(data_taints, UncertainTaint)),
            PredictionTaint,
        )
        taints |= record_metric_evaluations(
            interpreter, [taint.prediction for taint in prediction_taints], data, call.effect == "curve"
        )
    score = create_aggregate(taints or record_unobserved_model_score(interpreter, values))
    if call.label in ("roc_curve()", "precision_recall_curve()"):  # The last array holds thresholds, not scores.
        return SequenceValue([score, replace(score), create_aggregate()], is_tuple=True)
    return score


def _is_prediction_pair(values: list[AbstractValue]) -> bool:
    """Return whether a metric receives two outputs of one fit and no target, as in a robustness test."""
    outputs = [{taint.prediction for taint in list_taints(value.taints, PredictionTaint)} for value in values[:2]]
    if len(outputs) < 2 or not all(outputs) or outputs[0] & outputs[1]:
        return False
    return len({prediction.fit for prediction in outputs[0] | outputs[1]}) == 1


@register_effect("minimise")
def _apply_minimize(call: CallContext) -> AbstractValue:
    return create_aggregate(
        interpret_objective(call.interpreter, call.get_argument("fn", 0) or call.get_argument("func"))
    )
