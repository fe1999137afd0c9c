"""State that one iteration of a loop passes to the next: the weights of a model that is fitted on every fold.

The body of a loop is interpreted once, so `exit_loop` applies the effect of the other iterations.
"""

import ast
from collections.abc import Sequence

from leakcheck.flow.graph import ModelFit
from leakcheck.flow.name_heuristics import is_reinitializer_name
from leakcheck.flow.python.code_values import FunctionValue, InstanceValue
from leakcheck.flow.python.constants import get_string
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.loop_state import LoopState
from leakcheck.flow.python.taints import LoopVariableTaint
from leakcheck.flow.python.traversal import collect_data, walk_values
from leakcheck.flow.python.values import (
    AbstractValue,
    ConstantValue,
    EstimatorValue,
    ExternalValue,
    NetworkValue,
    has_data_kind,
)
from leakcheck.flow.row_sets import TEST, TRAIN, SplitOperation, SplitSubset, get_subsets, remove_subsets
from leakcheck.flow.taints import get_next_id


def enter_loop(
    interpreter: Interpreter, loop: LoopVariableTaint, elements: Sequence[AbstractValue], is_unrolled: bool
) -> LoopState:
    """Make `loop` the innermost active loop, and return its state."""
    interpreter.loops.append(loop)
    state = interpreter.loop_states[loop]
    state.elements, state.condition_depth = elements, len(interpreter.conditions)
    state.is_unrolled = is_unrolled
    if not is_unrolled:
        state.varying_splits = _find_fold_splits(elements)
    return state


def _find_fold_splits(elements: Sequence[AbstractValue]) -> list[SplitOperation]:
    """Return the cross-validations of which `elements` hold both subsets. Forward folds never train on test rows."""
    subsets = {
        subset for data in collect_data(*elements) if data.data_kind != "item" for subset in get_subsets(data.rows)
    }
    splits = [subset.split_operation for subset in subsets if subset.name == TEST]
    return [
        split
        for split in splits
        if split.is_cross_validation
        and split.method not in ("time", "declared")
        and not split.subset_count
        and SplitSubset(split, TRAIN) in subsets
    ]


def list_active_states(interpreter: Interpreter) -> list[LoopState]:
    """Return the state of each active loop, outermost first."""
    return [interpreter.loop_states[loop] for loop in interpreter.loops]


def is_repetition(state: LoopState) -> bool:
    """Return whether the loop iterates over numbers or functions, as over epochs, copies, angles or transforms does."""
    return all(
        has_data_kind(element, "counter", "aggregate")
        or isinstance(element, (FunctionValue, ExternalValue))
        or (isinstance(element, ConstantValue) and get_string(element) is None)
        for element in state.elements
    )


def record_varying_split(interpreter: Interpreter, split: SplitOperation, key: AbstractValue | None) -> None:
    """Record that `split` holds out other rows in each loop that varies `key`, which is its seed or fold number."""
    for loop in interpreter.loops:
        if key and loop in key.taints and split.method != "time":
            interpreter.loop_states[loop].varying_splits.append(split)


def record_continued_fit(interpreter: Interpreter, fit: ModelFit) -> None:
    """Record that `fit` starts from the weights that its model already has."""
    for state in list_active_states(interpreter):
        # Under a condition, the model may be fitted on one fold only.
        if fit.estimator_id < state.first_id and len(interpreter.conditions) == state.condition_depth:
            state.continued_fits.append(fit)


def is_training_continued(interpreter: Interpreter, fit: ModelFit) -> bool:
    """Return whether an active loop trains the model of `fit` further in each iteration, on the same rows."""
    splits = [subset.split_operation for subset in get_subsets(fit.rows)]
    if any(split.is_loop_dependent or not split.index_taints.isdisjoint(interpreter.loops) for split in splits):
        return False
    return any(
        is_repetition(state)
        and not state.varying_splits
        and any(other.estimator_id == fit.estimator_id for other in state.continued_fits)
        for state in list_active_states(interpreter)
    )


def record_possible_reset(interpreter: Interpreter, node: ast.Call) -> None:
    """Record that the active loops may not carry weights, if a name in the call `node` suggests so."""
    if not interpreter.loops or not any(state.varying_splits for state in list_active_states(interpreter)):
        return
    names = ast.unparse(node.func).split(".") if isinstance(node.func, (ast.Name, ast.Attribute)) else []
    arguments = [argument for argument in node.args if isinstance(argument, (ast.Name, ast.Attribute))]
    # `deepcopy(model)` makes a new model, unlike `deepcopy(model.state_dict())`. `model.apply(f)` may reset it.
    if any(map(is_reinitializer_name, names)) or (names and names[-1] in ("deepcopy", "apply") and arguments):
        for state in list_active_states(interpreter):
            state.carries_weights = False


def record_loop_exit(interpreter: Interpreter) -> None:
    """Record that the innermost loop may end after one iteration."""
    for loop in interpreter.loops[-1:]:
        interpreter.loop_states[loop].carries_weights = False


def exit_loop(interpreter: Interpreter) -> None:
    """End the innermost loop. A model that kept its weights across its folds was trained on every fold."""
    state = interpreter.loop_states[interpreter.loops.pop()]
    state.last_id = get_next_id()
    if state.varying_splits and state.carries_weights:
        fits = [fit for fit in state.continued_fits if not _can_represent_several_models(interpreter, state, fit)]
        _train_on_every_fold(interpreter, state, fits)
    state.elements, state.appended_rows = (), {}


def _can_represent_several_models(interpreter: Interpreter, state: LoopState, fit: ModelFit) -> bool:
    """Return whether the model of `fit` may represent several, which an earlier loop created or this loop yields."""
    return any(
        isinstance(value, (EstimatorValue, InstanceValue, NetworkValue)) for value in walk_values(*state.elements)
    ) or any(other.first_id < fit.estimator_id < (other.last_id or 0) for other in interpreter.loop_states.values())


def _train_on_every_fold(interpreter: Interpreter, state: LoopState, fits: Sequence[ModelFit]) -> None:
    """Widen the training rows of `fits`, and of their copies in the evaluations of the loop of `state`."""
    estimator_ids = {fit.estimator_id for fit in fits}
    evaluations = [
        evaluation
        for evaluation in interpreter.graph.evaluations
        if evaluation.sequence_number > state.first_id and evaluation.fit.estimator_id in estimator_ids
    ]
    for fit in (*fits, *(evaluation.fit for evaluation in evaluations)):
        rows = remove_subsets(
            fit.rows, lambda subset: subset.name == TRAIN and subset.split_operation in state.varying_splits
        )
        fit.keeps_weights_across_folds |= rows != fit.rows
        fit.rows = rows
    for evaluation in evaluations:
        was_held_out = evaluation.is_held_out
        evaluation.compare_rows()
        evaluation.is_held_out = was_held_out
