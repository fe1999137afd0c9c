"""What the trainers of Lightning and Hugging Face have in common: a fit, a checkpoint selection and a score."""

from leakcheck.flow.graph import EvaluationPurpose, ModelFit
from leakcheck.flow.python.code_values import InstanceValue
from leakcheck.flow.python.columns import widen_columns
from leakcheck.flow.python.dispatch import call_value
from leakcheck.flow.python.fitting import (
    create_fit,
    create_predictions,
    create_score_taints,
    infer_unobserved_fit,
    record_model_use,
)
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.operands import as_data
from leakcheck.flow.python.values import (
    AbstractValue,
    DataValue,
    EstimatorValue,
    ExternalValue,
    NetworkValue,
    create_aggregate,
)
from leakcheck.flow.row_overlap import must_overlap
from leakcheck.flow.row_sets import get_subsets
from leakcheck.flow.taints import NO_TAINTS, ModelSelection, TaintSet


def get_batches(interpreter: Interpreter, source: AbstractValue) -> DataValue:
    """Return the rows of a dataset or a loader. The model's own code decides which of the columns are features."""
    data = as_data(call_value(interpreter, ExternalValue("torch.utils.data.DataLoader"), [source], {}))
    return data if data.target else widen_columns(data)


def get_network(interpreter: Interpreter, model: AbstractValue | None) -> NetworkValue:
    """Return the network that holds the weights of `model`."""
    network = model.network if isinstance(model, InstanceValue) else model
    return network if isinstance(network, NetworkValue) else NetworkValue("the model", len(interpreter.loops))


def train_network(interpreter: Interpreter, network: NetworkValue, batches: DataValue) -> ModelFit:
    """Record that `network` is fitted on `batches`, and return the fit."""
    model = EstimatorValue("model", network.name, estimator_id=network.estimator_id, taints=network.taints)
    network.fit = create_fit(interpreter, model, batches, None)
    return network.fit


def record_training_validation(
    interpreter: Interpreter, fit: ModelFit, batches: DataValue, decision: str | None
) -> TaintSet:
    """Record the validation during `fit`. Return the taint of `decision`, if the score on `batches` makes one."""
    if must_overlap(fit.rows, batches.rows):
        if any(subset.is_held_out for subset in get_subsets(batches.rows)):  # The trainer logs it as a held-out score.
            record_model_use(interpreter, "metric", fit, batches)
        return NO_TAINTS
    record_model_use(interpreter, "monitor", fit, batches)
    if decision is None:
        return NO_TAINTS
    selection = ModelSelection("stopping", decision, fit.location, batches.rows, fit.rows)
    interpreter.record_selection(selection, selection)
    return frozenset([selection])


def apply_network(
    interpreter: Interpreter, purpose: EvaluationPurpose, network: NetworkValue, batches: DataValue, taints: TaintSet
) -> DataValue:
    """Return the score or the predictions of `network` on `batches`. `taints` are those of the loaded checkpoint."""
    fit = network.fit or infer_unobserved_fit(interpreter, network.name, batches.rows)
    evaluation = record_model_use(interpreter, purpose, fit, batches, network.taints | taints)
    if purpose == "prediction":
        return create_predictions(evaluation, NO_TAINTS)
    return create_aggregate(create_score_taints(interpreter, evaluation))
