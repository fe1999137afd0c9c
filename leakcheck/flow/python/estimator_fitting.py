"""The `fit` method of transformers, pipelines, models and searches."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from leakcheck.flow.python import step_costs
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.constants import get_equality_key, get_string
from leakcheck.flow.python.fitting import create_fit, record_cross_validation
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.loops import record_continued_fit
from leakcheck.flow.python.pipelines import is_model
from leakcheck.flow.python.taints import HyperparameterTaint, ScoreTaint, filter_taints, get_guards
from leakcheck.flow.python.traversal import collect_data, collect_taints, flatten_estimator
from leakcheck.flow.python.tuning import record_training_monitors
from leakcheck.flow.python.values import AbstractValue, DataValue, EstimatorValue, create_aggregate
from leakcheck.flow.row_sets import merge_row_sets
from leakcheck.flow.taints import FITTED_KIND_BY_EFFECT, NO_TAINTS, FittedState, ModelSelection, TaintSet
lazy from leakcheck.flow.python.splits import create_fold_split, exclude_holdout

MethodDispatcher = Callable[
    [Interpreter, AbstractValue, str, Sequence[AbstractValue], dict[str, AbstractValue]], AbstractValue
]
FIT_METHODS: tuple[str, ...] = ("fit", "partial_fit", "adapt", "fit_on_texts", "fit_generator", "fit_regularized")
# Parameters that control only seeding, logging, parallelism or naming. Varying them is not tuning.
_NON_HYPERPARAMETERS = ("random_state", "seed", "random_seed", "verbose", "n_jobs", "name")


def get_hyperparameter_taints(call: CallContext, is_model: bool) -> TaintSet:
    """Return the selection and hyperparameter taints that the arguments of `call` pass to an estimator."""
    values = [*call.args, *(value for name, value in call.kwargs.items() if name not in _NON_HYPERPARAMETERS)]
    # A transformer in a loop over column names is not being tuned.
    varying_taints = collect_taints(*(value for value in values if is_model or get_string(value) is None))
    return filter_taints(
        collect_taints(*values), ModelSelection, HyperparameterTaint
    ) | call.interpreter.get_tuning_taints(varying_taints)


def fit_estimator(call: CallContext, estimator: EstimatorValue, call_method: MethodDispatcher) -> None:
    interpreter = call.interpreter
    if estimator.is_frozen:
        return
    # statsmodels takes the data in the constructor, not in `fit`.
    if "X" in estimator.parameters and (estimator.effect == "forecaster" or not collect_data(*call.args)):
        call = replace(call, args=[], kwargs=call.kwargs | estimator.parameters)
    features, target = call.data, call.get_argument("y", 1)
    effective_target = target or features.target
    is_transforming = call.name not in FIT_METHODS
    if estimator.effect == "unknown" and (is_transforming or not effective_target):
        fitted_state = FittedState(
            "preprocessing", "an unknown transformer", interpreter.get_location(), features.rows, max_severity="note"
        )
        estimator.fitted_taints = frozenset([fitted_state])
    elif is_model(estimator) and not is_transforming:
        fit_model(call, estimator, features, target)
    elif estimator.steps and estimator.effect.endswith("pipeline"):
        estimator.fitted_taints = _fit_steps(call, estimator, features, target, call_method)
    elif estimator.effect != "row-wise":
        previous_taints = estimator.fitted_taints if call.name == "partial_fit" else NO_TAINTS
        kind = FITTED_KIND_BY_EFFECT.get(estimator.effect, "supervised-step")
        # A sampler that runs on its own output finds the counts that it aims at.
        is_repeated = kind == "resampling" and not features.taints.isdisjoint(estimator.fitted_taints)
        estimator.fitted_taints = previous_taints | {
            FittedState(
                kind,
                estimator.name,
                interpreter.get_location(),
                features.rows,
                max_severity="warning" if is_repeated else "error",
                guards=get_guards(interpreter.conditions),
            )
        }


def _fit_steps(
    call: CallContext,
    pipeline: EstimatorValue,
    data: DataValue,
    target: AbstractValue | None,
    call_method: MethodDispatcher,
) -> TaintSet:
    fitted_taints = NO_TAINTS
    for step in pipeline.steps:
        call.interpreter.charge_steps(step_costs.compute_value_cost(step) + step_costs.compute_value_cost(data))
        result = call_method(call.interpreter, step, "fit_transform", [data, *filter(None, [target])], {})
        fitted_taints |= filter_taints(collect_taints(result), FittedState, HyperparameterTaint) - collect_taints(data)
    return fitted_taints


def fit_model(call: CallContext, model: EstimatorValue, features: DataValue, target: AbstractValue | None) -> None:
    interpreter = call.interpreter
    fit = create_fit(interpreter, model, features, target)
    fit.taints |= get_hyperparameter_taints(
        replace(call, args=[], kwargs=_select_kwargs(call.kwargs, "epochs", "batch_size")), is_model=True
    )
    if isinstance(initial_model := call.get_argument("init_model"), EstimatorValue) and initial_model.fit:
        fit.rows = merge_row_sets([initial_model.fit.rows, fit.rows])
    fitted_state = FittedState("preprocessing", model.name, fit.location, fit.rows, fit.target_names)
    model.fit, model.fitted_taints = fit, frozenset([fitted_state])
    if call.name == "partial_fit" or _has_warm_start(model):
        record_continued_fit(interpreter, fit)
    for search in (
        component
        for component in flatten_estimator(model)
        if isinstance(component, EstimatorValue) and component.effect == "search"
    ):
        cv = search.parameters.get("cv")
        split_operation = create_fold_split(interpreter, cv, features, call.get_argument("groups"))
        fold_features = exclude_holdout(cv, features)
        rows = fold_features.rows
        inner_score = ScoreTaint(
            record_cross_validation(interpreter, "search", model, fold_features, target, split_operation),
            is_repeated=True,
        )
        selection = ModelSelection(
            "search", f"the winner of {search.name}", fit.location, rows, rows, is_cross_validated=True
        )
        interpreter.record_selection(selection, selection)
        fit.taints |= {selection}
        search.fitted_taints = model.fitted_taints = model.fitted_taints | {selection, inner_score}
    record_training_monitors(call, model, fit, features)


def _has_warm_start(model: EstimatorValue) -> bool:
    """Return whether `fit` continues from the current weights, as it does in Keras."""
    return "warm_start" in model.parameters and get_equality_key(model.parameters["warm_start"]) == 1


def search_own_parameters(call: CallContext, model: EstimatorValue) -> AbstractValue:
    """Interpret `model.grid_search(grid, X, y)`, which leaves `model` fitted on all of X unless `refit` is false."""
    call = replace(call, parameter_names=("param_grid", "X", "y", "cv"))
    search = EstimatorValue("search", call.label, call.named_arguments, [model])
    fit_model(replace(call, args=[], kwargs={}), search, call.data, call.get_argument("y"))
    selections = filter_taints(search.fitted_taints, ModelSelection)
    if call.get_constant("refit") is not False:
        model.fit, model.fitted_taints = search.fit, search.fitted_taints
    return create_aggregate(selections)


def _select_kwargs(kwargs: dict[str, AbstractValue], *names: str) -> dict[str, AbstractValue]:
    return {name: kwargs[name] for name in names if name in kwargs}
