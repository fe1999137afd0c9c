"""Row indices that are linear in a loop variable, and whether the slices between them overlap."""

import ast
from collections.abc import Sequence

from msgspec.structs import replace

from leakcheck.flow.python.constants import get_equality_key
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.values import AbstractValue, DataValue, create_aggregate
from leakcheck.flow.taints import TemporalTaint, list_taints

# Constant folding is limited to the magnitude of a row index.
MAX_FOLDED_CONSTANT = 10**12

type Progression = tuple[float | None, float | None]


def create_progression(step: AbstractValue | None) -> Progression:
    """Return the progression of a range with the given `step`, which is 1 if it is omitted."""
    return (_get_number(step) if step else 1, 0)


def bind_loop_counters(interpreter: Interpreter, body: Sequence[ast.stmt]) -> None:
    """Make an index of each integer variable that `body` of a `while` loop advances, as in `start += 16`."""
    for statement in body:
        match statement:
            case ast.AugAssign(target=ast.Name(id=name), op=ast.Add(), value=ast.Constant() | ast.Name() as step):
                start = interpreter.scope.variables.get(name)
                stride = _get_number(interpreter.evaluate_expression(step))
                if stride and isinstance(stride, int) and start and type(get_equality_key(start)) is int:
                    index = replace(create_aggregate(), progression=(stride, get_equality_key(start)))
                    interpreter.scope.bind_name(name, index)


def get_progression(value: AbstractValue | None) -> Progression | None:
    """Return the step and the offset of `value`, or None unless it is linear in a loop variable."""
    if not isinstance(value, DataValue):
        return None
    return value.progression or ((1, 0) if value.data_kind == "counter" else None)


def compute_progression(op: ast.operator, left: AbstractValue, right: AbstractValue) -> Progression | None:
    """Return the progression of `left op right`, or None if neither operand has one."""
    index, operand = (left, right) if get_progression(left) else (right, left)
    if not (progression := get_progression(index)):
        return None
    (step, offset), number = progression, _get_number(operand)
    if isinstance(op, ast.Add) or (isinstance(op, ast.Sub) and index is left):
        sign = 1 if isinstance(op, ast.Add) else -1
        return step, None if offset is None or number is None else offset + sign * number
    if isinstance(op, ast.Mult) and number is not None:
        return step and step * number, offset and offset * number
    return None, None


def is_overlapping_slice(lower: AbstractValue | None, upper: AbstractValue | None) -> bool:
    """Return whether the slices `lower:upper` of consecutive iterations are known to be sliding windows."""
    (step, start), (upper_step, end) = (get_progression(bound) or (None, None) for bound in (lower, upper))
    if step is None or step != upper_step:
        return False
    return abs(step) == 1 if start is None or end is None else end - start > abs(step)


def remove_window_overlap(windows: DataValue, step: AbstractValue | None) -> DataValue:
    """Return every `step`-th of the sliding `windows`. They are disjoint if `step` is at least their length."""
    stride = (_get_number(step) if step else None) or 1
    taints = [taint for taint in list_taints(windows.taints, TemporalTaint) if 0 < (taint.window_size or 0) <= stride]
    return replace(windows, taints=windows.taints.difference(taints))


def _get_number(value: AbstractValue) -> float | None:
    number = get_equality_key(value)
    return number if isinstance(number, (int, float)) and abs(number) < MAX_FOLDED_CONSTANT else None
