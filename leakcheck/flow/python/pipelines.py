"""Composite estimators: the steps of a pipeline, and steps that keep the state of an earlier fit."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from leakcheck.flow.graph import ModelFit
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.code_values import InstanceValue
from leakcheck.flow.python.constants import get_equality_key, get_string
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.taints import filter_taints
from leakcheck.flow.python.traversal import collect_strings, flatten_estimator, walk_values
from leakcheck.flow.python.values import (
    AbstractValue,
    ConstantValue,
    EstimatorValue,
    ExternalValue,
    SequenceValue,
    SliceValue,
)
from leakcheck.flow.taints import FITTED_KIND_BY_EFFECT, NO_TAINTS, FittedState, TaintSet, TemporalTaint


class _StepList(SequenceValue, LibraryObject, kw_only=True):
    """The `steps` of `pipeline`, which an insertion changes."""

    pipeline: EstimatorValue

    def call_method(self, call: CallContext) -> AbstractValue | None:
        if call.name in ("append", "insert", "extend"):
            steps = [value for value in walk_values(*call.args) if isinstance(value, (EstimatorValue, InstanceValue))]
            old_steps = self.pipeline.steps
            self.pipeline.steps = [*steps, *old_steps] if call.name == "insert" else [*old_steps, *steps]
        return None


def is_model(estimator: EstimatorValue) -> bool:
    """Return whether `estimator` predicts a target, rather than transforming its input."""
    if estimator.effect == "pipeline":
        last_step = estimator.steps[-1] if estimator.steps else None
        return not isinstance(last_step, EstimatorValue) or is_model(last_step)
    return estimator.effect in ("model", "forecaster", "search", "unknown")


def list_components(estimator: EstimatorValue) -> list[EstimatorValue]:
    """Return `estimator` and the described estimators that it contains, in preorder."""
    return [component for component in flatten_estimator(estimator) if isinstance(component, EstimatorValue)]


def can_drop_columns(step: AbstractValue) -> bool:
    """Return whether the output of the pipeline step `step` may lack some columns of its input."""
    if isinstance(step, EstimatorValue) and get_string(step.parameters.get("remainder")) == "passthrough":
        return "drop" in collect_strings(*step.parameters.values())
    return (
        not isinstance(step, EstimatorValue)
        or step.effect in ("column-pipeline", "unknown")
        or "drop_original" in step.parameters
        or ("func" in step.parameters and not isinstance(step.parameters["func"], ExternalValue))
    )


def collect_fixed_taints(model: EstimatorValue) -> TaintSet:
    """Return the taints of the steps of `model` that fitting it does not reset: frozen and row-wise transformers."""
    taints = NO_TAINTS
    for step in list_components(model):
        if step.is_frozen and not is_model(step):
            taints |= filter_taints(step.fitted_taints, FittedState)
        elif step.effect == "row-wise":
            taints |= filter_taints(step.taints, FittedState, TemporalTaint)
    return taints


def iter_frozen_fits(model: EstimatorValue) -> Iterator[ModelFit]:
    """Yield the fits of the frozen models whose predictions `model` uses."""
    components = list_components(model)
    transformer_steps = {step for component in components if not is_model(component) for step in component.steps}
    for component in components:
        if component.is_frozen and component.fit and component not in transformer_steps:
            yield component.fit


def freeze_estimator(estimator: AbstractValue) -> AbstractValue:
    """Return a copy of `estimator` that ignores `fit`."""
    return replace(estimator, is_frozen=True) if isinstance(estimator, EstimatorValue) else estimator


def list_named_steps(pipeline: EstimatorValue) -> list[tuple[str, AbstractValue]]:
    """Return the steps of `pipeline` with their names. `make_pipeline` names a step after its class."""
    while len(pipeline.steps) == 1 and isinstance(inner := pipeline.steps[0], EstimatorValue):
        if inner.effect != "pipeline":
            break
        pipeline = inner  # The best estimator of a search wraps the searched pipeline.
    names = {
        pair.items[1]: get_string(pair.items[0])
        for pair in walk_values(*pipeline.parameters.values())
        if isinstance(pair, SequenceValue) and len(pair.items) > 1
    }
    return [
        (names.get(step) or (step.name.lower() if isinstance(step, EstimatorValue) else ""), step)
        for step in pipeline.steps
    ]


def select_steps(pipeline: EstimatorValue, key: AbstractValue) -> EstimatorValue:
    """Return `pipeline[key]` for a slice, an index or a step name. A part that includes the model is `pipeline`."""
    named_steps = list_named_steps(pipeline) if pipeline.effect == "pipeline" else []
    steps = [step for _, step in named_steps]
    if isinstance(key, SliceValue):
        bounds: list[Any] = [bound and get_equality_key(bound) for bound in (key.lower, key.upper)]
        selected = steps[slice(*bounds)] if all(bound is None or type(bound) is int for bound in bounds) else []
    elif type(index := get_equality_key(key)) is int:
        selected = steps[index:][:1]
    else:
        selected = [step for name, step in named_steps if name == get_string(key)]
    part = EstimatorValue("pipeline", pipeline.name, pipeline.parameters, selected)
    if not selected or is_model(part) or selected == pipeline.steps:
        return pipeline
    for step in list_components(part)[1:]:
        # Fitting a pipeline that ends in a model records one fit, and no state for each step.
        if (fit := pipeline.fit) and step.effect in FITTED_KIND_BY_EFFECT and not step.is_frozen:
            part.fitted_taints |= {FittedState(FITTED_KIND_BY_EFFECT[step.effect], step.name, fit.location, fit.rows)}
        else:
            part.fitted_taints |= filter_taints(step.fitted_taints, FittedState)
    return part


def get_step_pairs(pipeline: EstimatorValue) -> SequenceValue:
    """Return `pipeline.steps`: a list of (name, step) tuples."""
    return _StepList(
        [
            SequenceValue([ConstantValue(name), select_steps(pipeline, ConstantValue(index))], is_tuple=True)
            if pipeline.fit
            else SequenceValue([ConstantValue(name), step], is_tuple=True)
            for index, (name, step) in enumerate(list_named_steps(pipeline))
        ],
        pipeline=pipeline,
    )
