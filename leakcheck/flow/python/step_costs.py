"""The cost model of the step budget, which bounds analysis time independently of the machine.

A simple statement or expression costs one step. Work that is proportional to a size is charged by that size.
"""

from leakcheck.flow.graph import FlowGraph, ModelEvaluation
from leakcheck.flow.python.traversal import LEAF_TYPES, flatten_estimator, walk_values
from leakcheck.flow.python.values import AbstractValue, ConstantValue, DataValue, EstimatorValue, ExternalValue

# The longest public notebooks take a few tens of thousands of steps.
MAX_STEPS = 300_000

# The number of units that can be processed in about the time of one step.
_ITEMS_PER_STEP = 8
_VARIABLES_PER_STEP = 32
_CHARACTERS_PER_STEP = 1000


def compute_value_cost(value: AbstractValue) -> int:
    """Return the steps to charge for producing `value`, since any later operation may traverse its contents."""
    if type(value) is ExternalValue:  # The most frequent value, and always a small one.
        return 1
    size = _measure_size(value) if type(value) in LEAF_TYPES else sum(map(_measure_size, walk_values(value)))
    return 1 + size // _ITEMS_PER_STEP


def compute_text_cost(text: str) -> int:
    """Return the steps to charge for scanning `text`."""
    return len(text) // _CHARACTERS_PER_STEP


def compute_scope_copy_cost(variables: dict[str, AbstractValue]) -> int:
    """Return the steps to charge for copying `variables`."""
    return len(variables) // _VARIABLES_PER_STEP


def compute_evaluation_cost(evaluation: ModelEvaluation, previous_evaluations: list[ModelEvaluation]) -> int:
    """Return the steps to charge for the rules, which compare `evaluation` with its taints and other evaluations.

    Comparing the row sets of two different splits dominates the cost, and is done once per split.
    """
    is_new_split = all(evaluation.fit.rows != other.fit.rows for other in reversed(previous_evaluations))
    return (
        len(evaluation.taints)
        + len(evaluation.fit.taints)
        + len(previous_evaluations) // (1 if is_new_split else _ITEMS_PER_STEP)
    )


def compute_selection_cost(graph: FlowGraph) -> int:
    """Return the steps to charge for the rules, which compare a selection with every evaluation and selection."""
    return len(graph.evaluations) + len(graph.selections)


def _measure_size(value: AbstractValue) -> int:
    size = 1 + len(value.taints)
    if isinstance(value, ConstantValue):
        length = len(value.value) if isinstance(value.value, str) else 0
        return size + length // _CHARACTERS_PER_STEP * _ITEMS_PER_STEP
    if type(value) is ExternalValue:
        return size
    if isinstance(value, DataValue):
        subset_count = 0
        for term in value.rows:
            subset_count += len(term.subsets)
        return size + len(value.column_taints) + subset_count * subset_count // _ITEMS_PER_STEP
    if isinstance(value, EstimatorValue) and value.steps:
        return size + sum(
            len(member.steps) for member in flatten_estimator(value) if isinstance(member, EstimatorValue)
        )
    return size
