"""What a Keras model does beside `fit` and `predict`: direct calls, saved weights and the training history."""

from msgspec.structs import replace

from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.dispatch import call_unknown
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.model_selection import apply_conditions
from leakcheck.flow.python.taints import ScoreTaint, filter_taints
from leakcheck.flow.python.traversal import collect_taints
from leakcheck.flow.python.values import (
    NONE_VALUE,
    UNKNOWN_SUBSTRING,
    AbstractValue,
    DataValue,
    EstimatorValue,
    NetworkValue,
    create_aggregate,
)
from leakcheck.flow.taints import ModelSelection
lazy from leakcheck.flow.python.file_keys import get_file_key, read_file, write_file
lazy from leakcheck.flow.python.networks import call_network_method

KERAS_MODEL_METHODS = ("__call__", "save", "save_weights", "load_weights", "set_weights")


def is_keras_model(value: AbstractValue) -> bool:
    """Return whether `value` is a model of one of Keras's own classes."""
    return isinstance(value, EstimatorValue) and value.name in ("Model", "Sequential")


def call_keras_method(call: CallContext, model: EstimatorValue) -> AbstractValue:
    """Interpret one of `KERAS_MODEL_METHODS`."""
    interpreter = call.interpreter
    if call.name == "__call__":
        return _call_model(call, model)
    if call.name == "set_weights":
        model.taints |= filter_taints(collect_taints(*call.args), ModelSelection)
    elif (key := get_file_key(interpreter, call.first_argument)) and call.name != "load_weights":
        write_file(interpreter, key, replace(apply_conditions(interpreter, model)))
    elif key and isinstance(saved := read_file(interpreter, key), EstimatorValue):
        model.taints |= saved.taints
        model.fit = model.fit or saved.fit
    return NONE_VALUE


def _call_model(call: CallContext, model: EstimatorValue) -> AbstractValue:
    """Record a forward pass. Outside a gradient tape, an unfitted model is only a layer of a model being built."""
    if not (model.fit or call.interpreter.is_tape_recording):
        return call_unknown(call.interpreter, [*call.args, model], call.kwargs)
    # Its `loop_depth` is unknown, so only the loops that continue its training count as epochs.
    network = NetworkValue(
        model.name, len(call.interpreter.loops), model.fit, model.estimator_id, model, taints=model.taints
    )
    return call_network_method(call, network, model)


def get_training_history(interpreter: Interpreter, model: EstimatorValue) -> DataValue:
    """Return `History.history`, in which each key that starts with `val_` has a validation score for each epoch."""
    scores = frozenset(
        ScoreTaint(evaluation, is_per_epoch=True)
        for evaluation in interpreter.graph.evaluations
        if model.fit and evaluation.purpose == "monitor" and evaluation.fit.location is model.fit.location
    )
    return replace(create_aggregate(), column_taints={f"val_{UNKNOWN_SUBSTRING}": scores} if scores else {})
