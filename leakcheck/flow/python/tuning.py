"""Model selection inside libraries: early stopping, checkpoints, and tuners that call an objective function."""

from leakcheck.flow.graph import ModelFit
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.constants import get_equality_key
from leakcheck.flow.python.dispatch import call_value
from leakcheck.flow.python.file_keys import get_file_key, write_file
from leakcheck.flow.python.fitting import record_model_use
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.model_selection import mark_scores_as_repeated, record_best_selection
from leakcheck.flow.python.pipelines import list_components
from leakcheck.flow.python.row_filters import with_rows
from leakcheck.flow.python.traversal import collect_data, collect_strings, collect_taints, walk_values
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    DataValue,
    EstimatorValue,
    SequenceValue,
    create_aggregate,
    with_taint,
)
from leakcheck.flow.row_sets import TEST, TRAIN, restrict_rows
from leakcheck.flow.signatures import PARAMETER_ALIASES
from leakcheck.flow.taints import NO_TAINTS, ModelSelection, TaintSet
lazy from leakcheck.flow.row_overlap import must_overlap

_EARLY_STOPPING_PARAMETERS = (
    "early_stopping_rounds",
    "early_stopping_round",
    "early_stopping",
    "n_iter_no_change",
    "od_wait",
    "od_type",
    "od_pval",
    "use_best_model",
)


def record_training_monitors(call: CallContext, model: EstimatorValue, fit: ModelFit, features: DataValue) -> None:
    """Record the evaluations that run during `fit`, and the early stopping or checkpoint selection that uses them."""
    interpreter = call.interpreter
    if call.get_constant("validation_split"):
        if len(features.stacked_row_sets) > 1:
            fit.possible_validation_rows = features.stacked_row_sets[-1]
        split_operation = interpreter.create_split("time")
        inner_fit = ModelFit(
            fit.name, fit.location, restrict_rows(fit.rows, split_operation, TRAIN), fit.taints, fit.target_taints
        )
        inner_fit.target_names, inner_fit.estimator_id = fit.target_names, fit.estimator_id
        record_model_use(
            interpreter, "monitor", inner_fit, with_rows(features, restrict_rows(fit.rows, split_operation, TEST))
        )
    parameters = _collect_parameters(call, model)
    callbacks = [value for value in walk_values(*parameters.values()) if isinstance(value, EstimatorValue)]
    for eval_features in _find_deciding_features(parameters, callbacks):
        if not must_overlap(fit.rows, eval_features.rows):
            record_model_use(interpreter, "monitor", fit, eval_features)
            _record_monitor_selection(interpreter, model, fit, eval_features, parameters, callbacks)


def _record_monitor_selection(
    interpreter: Interpreter,
    model: EstimatorValue,
    fit: ModelFit,
    eval_features: DataValue,
    parameters: dict[str, AbstractValue],
    callbacks: list[EstimatorValue],
) -> None:
    has_early_stopping = any(
        _is_enabled(get_equality_key(parameters[name])) for name in _EARLY_STOPPING_PARAMETERS if name in parameters
    )
    if has_early_stopping or any(callback.effect == "early-stopping" for callback in callbacks):
        selection = ModelSelection("stopping", "when training stops", fit.location, eval_features.rows, fit.rows)
        fit.taints |= {selection}
        model.fitted_taints |= {selection}
    else:
        selection = ModelSelection("watched", "which checkpoint is kept", fit.location, eval_features.rows, fit.rows)
    interpreter.record_selection(selection, selection)
    for callback in callbacks:
        if callback.effect == "checkpoint" and (key := get_file_key(interpreter, callback.parameters.get("filepath"))):
            write_file(interpreter, key, with_taint(model, selection))


def interpret_objective(interpreter: Interpreter, objective: AbstractValue | None) -> TaintSet:
    """Call a tuner's `objective`, and return the taint of the selection that its return value decides."""
    if objective is None:
        return NO_TAINTS
    location = interpreter.get_location()
    result = call_value(interpreter, objective, [create_aggregate()], {})
    return record_best_selection(interpreter, mark_scores_as_repeated(collect_taints(result)), location)


def _is_enabled(value: object) -> bool:
    return value > 0 if isinstance(value, int) else value is not None


def _collect_parameters(call: CallContext, model: EstimatorValue) -> dict[str, AbstractValue]:
    """Return the parameters of `model`, of its steps and of `call`, without prefixes such as `model__`."""
    sources = [*(component.parameters for component in reversed(list_components(model))), call.kwargs]
    return {name.rpartition("__")[2]: value for source in sources for name, value in source.items()}


def _find_deciding_features(parameters: dict[str, AbstractValue], callbacks: list[EstimatorValue]) -> list[DataValue]:
    """Return the features of the evaluation sets that can stop training. By default only the last one can."""
    names = ("eval_set", *PARAMETER_ALIASES["eval_set"])
    argument = next((parameters[name] for name in names if collect_data(parameters.get(name, NONE_VALUE))), NONE_VALUE)
    eval_sets = [argument]
    if isinstance(argument, SequenceValue) and not _is_features_and_target(argument, parameters):
        eval_sets = [item for item in argument.items if collect_data(item)]
    stopping_names = collect_strings(*(callback.parameters.get("data_name", NONE_VALUE) for callback in callbacks))
    if stopping_names:
        eval_sets = [
            eval_set
            for index, eval_set in enumerate(eval_sets)
            if not {f"validation_{index}", *collect_strings(eval_set)}.isdisjoint(stopping_names)
        ]
    elif "stops_on_every_set" not in parameters:
        eval_sets = eval_sets[-1:]
    return [data for eval_set in eval_sets for data in collect_data(eval_set)[:1]]


def _is_features_and_target(argument: SequenceValue, parameters: dict[str, AbstractValue]) -> bool:
    """Return whether `argument` is one evaluation set such as `(X, y)`, rather than a sequence of sets."""
    if argument is parameters.get("validation_data"):
        return True
    return argument is not parameters.get("eval_X") and not any(
        isinstance(item, SequenceValue) or (isinstance(item, DataValue) and item.target) for item in argument.items
    )
