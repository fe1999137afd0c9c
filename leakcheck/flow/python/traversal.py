"""Traversal of nested values: the elements of sequences and dicts, and the steps of estimators."""

from collections.abc import Iterable, Sequence

from leakcheck.flow.python.code_values import ClassValue, FunctionValue, InstanceValue, ModuleValue
from leakcheck.flow.python.constants import get_string
from leakcheck.flow.python.values import (
    AbstractValue,
    ConstantValue,
    DataValue,
    DictValue,
    EstimatorValue,
    ExternalValue,
    SequenceValue,
)
from leakcheck.flow.taints import NO_TAINTS, TaintSet

CONTAINER_TYPES = (SequenceValue, DictValue)
# Frequent types that are not containers. A set lookup is several times as fast as an `isinstance` that fails.
LEAF_TYPES = frozenset({ConstantValue, DataValue, ExternalValue, FunctionValue, ClassValue, InstanceValue, ModuleValue})


def walk_values(*values: AbstractValue) -> Iterable[AbstractValue]:
    """Return `values` and the contents of nested sequences and dicts, in preorder."""
    for value in values:
        if type(value) not in LEAF_TYPES:
            return _list_nested_values(values)
    return values


def _list_nested_values(values: Sequence[AbstractValue]) -> list[AbstractValue]:
    stack, visited, result = list(reversed(values)), set(), []
    while stack:
        value = stack.pop()
        if type(value) not in LEAF_TYPES and isinstance(value, CONTAINER_TYPES):
            if value in visited:
                continue
            visited.add(value)
            if isinstance(value, SequenceValue) or not value.is_settings:
                stack.extend(reversed(value.items if isinstance(value, SequenceValue) else value.entries.values()))
        result.append(value)
    return result


def flatten_estimator(model: AbstractValue) -> list[AbstractValue]:
    """Return `model` and its nested steps, in preorder and without duplicates."""
    if not (isinstance(model, EstimatorValue) and model.steps):
        return [model]
    components: dict[AbstractValue, None] = {}
    stack: list[AbstractValue] = [model]
    while stack:
        if (component := stack.pop()) not in components:
            components[component] = None
            stack.extend(reversed(component.steps) if isinstance(component, EstimatorValue) else ())
    return list(components)


def collect_taints(*values: AbstractValue) -> TaintSet:
    """Return the union of the taints of `values`, including those of their elements and columns."""
    taints = NO_TAINTS
    for value in walk_values(*values):
        taints = taints | value.taints if value.taints else taints
        if isinstance(value, DataValue) and value.column_taints:
            taints = taints.union(*value.column_taints.values())
    return taints


def collect_data(*values: AbstractValue) -> list[DataValue]:
    """Return the data values in `values`, including nested ones."""
    return [value for value in walk_values(*values) if isinstance(value, DataValue)]


def collect_strings(*values: AbstractValue) -> list[str]:
    """Return the string constants in `values`, including nested ones."""
    return [text for value in walk_values(*values) if (text := get_string(value)) is not None]
