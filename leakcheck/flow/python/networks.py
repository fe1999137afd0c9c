"""Neural networks that are trained by an explicit loop, as in PyTorch.

Each call of a network is a forward pass. It is a training pass if its loss is backpropagated and an optimizer step
follows. Any other forward pass is a prediction.
"""

from collections.abc import Sequence
from itertools import permutations

from msgspec.structs import replace

from leakcheck.flow.graph import ModelFit
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.dispatch import call_unknown
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.loop_state import ForwardPass
from leakcheck.flow.python.loops import record_continued_fit
from leakcheck.flow.python.taints import PredictionTaint, ResidualTaint, ScoreTaint, filter_taints
from leakcheck.flow.python.traversal import collect_data, collect_taints
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    DataValue,
    EstimatorValue,
    NetworkValue,
    create_aggregate,
)
from leakcheck.flow.row_sets import are_row_aligned, get_subsets, merge_row_sets, remove_loop_subsets
from leakcheck.flow.taints import NO_TAINTS, ModelSelection, TaintSet, list_taints
lazy from leakcheck.flow.python.fitting import create_fit, create_predictions, infer_unobserved_fit, record_model_use

_FORWARD_METHODS = ("__call__", "forward")
_SELF_RETURNING_METHODS = ("to", "cuda", "cpu", "train", "eval", "float", "double", "half", "apply")


def should_skip_forward(call: CallContext) -> bool:
    """Return whether to skip the body of `forward`. It is interpreted only if its input is a network's output."""
    return call.name in _FORWARD_METHODS and not find_forward_passes(call.interpreter, collect_taints(*call.args))


def call_network_method(call: CallContext, network: NetworkValue, receiver: AbstractValue) -> AbstractValue:
    """Interpret a method of `network`. Chainable methods such as `to` return `receiver`."""
    if call.name in _FORWARD_METHODS:
        return _record_forward_pass(call, network)
    if call.name == "load_state_dict":
        network.taints |= filter_taints(collect_taints(*call.args), ModelSelection)
        return NONE_VALUE
    return receiver if call.name in _SELF_RETURNING_METHODS else create_aggregate()


def find_forward_passes(interpreter: Interpreter, taints: TaintSet) -> list[ForwardPass]:
    """Return the forward passes that flowed into `taints`, in execution order."""
    evaluations = [taint.evaluation for taint in list_taints(taints, ScoreTaint)]
    evaluations += [taint.prediction for taint in taints if isinstance(taint, (PredictionTaint, ResidualTaint))]
    fits = dict.fromkeys(
        evaluation.fit for evaluation in sorted(evaluations, key=lambda evaluation: evaluation.sequence_number)
    )
    return [interpreter.forward_passes[fit] for fit in fits if fit in interpreter.forward_passes]


def record_gradients(interpreter: Interpreter, loss_taints: TaintSet) -> None:
    """Mark the forward passes in `loss_taints` as pending an optimizer step."""
    interpreter.pending_passes = []
    for forward_pass in find_forward_passes(interpreter, loss_taints):
        # Under a condition such as `if model.training`, the rows may only be evaluated.
        is_conditional = len(interpreter.conditions) > forward_pass.condition_depth
        forward_pass.is_certain &= not is_conditional
        if not (is_conditional and (forward_pass.network.fit or _is_held_out(forward_pass.features))):
            interpreter.pending_passes.append(forward_pass)


def apply_optimizer_step(interpreter: Interpreter) -> None:
    """Record the pending forward passes as training. Gradients alone may be for saliency or adversarial examples."""
    forward_passes, interpreter.pending_passes = interpreter.pending_passes, []
    for forward_pass in forward_passes:
        record_training_pass(interpreter, forward_pass)


def record_loss_target(interpreter: Interpreter, operands: Sequence[AbstractValue]) -> None:
    """If one of the two `operands` of a loss is a network's output, record that the other is its target."""
    for outputs, target in permutations(operands, 2) if interpreter.forward_passes else ():
        if isinstance(outputs, DataValue) and not find_forward_passes(interpreter, target.taints):
            for forward_pass in find_forward_passes(interpreter, outputs.taints):
                forward_pass.target = forward_pass.target or target
                # A graph neural network receives every row, but trains only on those that a mask selects.
                forward_pass.is_certain &= outputs.rows == forward_pass.features.rows


def record_training_pass(interpreter: Interpreter, forward_pass: ForwardPass) -> None:
    """Reclassify `forward_pass` as training: record a fit, and remove the evaluations of its loss."""
    network, features = forward_pass.network, forward_pass.features
    interpreter.graph.evaluations = [
        evaluation for evaluation in interpreter.graph.evaluations if evaluation.fit is not forward_pass.fit
    ]
    forward_pass.fit.rows, forward_pass.fit.is_observed = features.rows, False
    fit = create_fit(
        interpreter,
        EstimatorValue("model", network.name, estimator_id=network.estimator_id),
        features,
        forward_pass.target,
    )
    fit.location = forward_pass.location
    fit.is_observed = forward_pass.is_certain and _is_supervised_target(forward_pass.target, features)
    # Training continued, or the network was reset unobserved.
    if network.fit and network.fit.rows != fit.rows:
        fit.rows, fit.is_observed = merge_row_sets([fit.rows, network.fit.rows]), False
    network.fit = fit
    if network.estimator:
        network.estimator.fit = fit
    record_continued_fit(interpreter, fit)


def _is_supervised_target(target: AbstractValue | None, features: DataValue) -> bool:
    """Return False for an autoencoder's input or a GAN's synthetic labels, whose losses are not evaluations."""
    if not isinstance(target, DataValue):
        return False
    return are_row_aligned(target.rows, features.rows) and target.schema_id != features.schema_id


def _is_held_out(features: DataValue) -> bool:
    return any(subset.is_held_out for subset in get_subsets(features.rows))


def _record_forward_pass(call: CallContext, network: NetworkValue) -> AbstractValue:
    interpreter = call.interpreter
    features = next((data for data in collect_data(*call.all_arguments) if data.can_have_rows), None)
    if features is None:
        return call_unknown(interpreter, call.args, call.kwargs)
    if find_forward_passes(interpreter, features.taints):
        return features.detach_view()  # A subsequent layer.
    # Across all iterations, the batches cover every row of the data that they are sliced from.
    batch = features
    features = replace(features, rows=remove_loop_subsets(features.rows))
    # Each forward pass has its own fit object, which later identifies its evaluations.
    if network.fit:
        fit = replace(network.fit)
    elif _is_held_out(features):
        fit = infer_unobserved_fit(interpreter, network.name, features.rows)
    else:  # The network may be about to train on these rows.
        fit = ModelFit(network.name, interpreter.get_location(), features.rows, is_known_model=False, is_observed=False)
    interpreter.forward_passes[fit] = ForwardPass(
        network,
        fit,
        features,
        interpreter.get_location(),
        len(interpreter.conditions),
        is_certain=batch.rows == features.rows,
    )
    return create_predictions(record_model_use(interpreter, "prediction", fit, features, network.taints), NO_TAINTS)
