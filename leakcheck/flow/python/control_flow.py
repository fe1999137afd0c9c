"""Branch conditions, loop unrolling, and the join of values where control flow merges."""

import ast
from collections.abc import Callable

from msgspec.structs import replace

from leakcheck.flow.python.constants import get_equality_key, get_string
from leakcheck.flow.python.containers import (
    get_known_elements,
    get_loop_element,
    is_column_name,
    mark_loop_variable,
    pick_representative,
)
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.loops import enter_loop, exit_loop
from leakcheck.flow.python.taints import (
    LIST_INDEX_FLAG,
    MISSING_COUNT_FLAG,
    BranchCondition,
    ColumnTaint,
    LoopVariableTaint,
    exclude_taints,
)
from leakcheck.flow.python.traversal import collect_taints, walk_values
from leakcheck.flow.python.values import (
    AbstractValue,
    ColumnNamesValue,
    ConstantValue,
    DataValue,
    EstimatorValue,
    SequenceValue,
    create_aggregate,
    create_unknown,
    has_data_kind,
    with_taints,
)
from leakcheck.flow.taints import NO_TAINTS

# A loop over known elements is unrolled if the total iteration count of the loop nest stays within this limit.
MAX_UNROLLED_ITERATIONS = 64
_DTYPE_NAMES = ("object", "O", "category", "str", "string", "bool", "int", "int64", "float", "float32", "float64")


def build_condition(interpreter: Interpreter, test: ast.expr, condition_value: AbstractValue) -> BranchCondition:
    """Return the branch condition for the undecided expression `test`, which evaluated to `condition_value`."""
    interpreter.node = test
    is_score_comparison = any(
        isinstance(node, ast.Compare)
        and isinstance(node.ops[0], (ast.Lt, ast.LtE, ast.Gt, ast.GtE))
        and not any(isinstance(operand, ast.Constant) for operand in (node.left, node.comparators[0]))
        for node in (test.values if isinstance(test, ast.BoolOp) else [test])
    )
    taints = collect_taints(condition_value)
    is_guard = MISSING_COUNT_FLAG in taints or _is_setting_test(interpreter, test)
    return BranchCondition(taints, interpreter.get_location(), condition_value, is_score_comparison, is_guard)


def _is_setting_test(interpreter: Interpreter, test: ast.expr) -> bool:
    """Return whether `test` compares a setting with a string other than its default. A dtype is no setting."""
    match test:
        case ast.Compare(left=left, ops=[ast.Eq()], comparators=[ast.Constant(value=str(text))]):
            is_reference = isinstance(left, ast.Name) or (
                isinstance(left, ast.Attribute) and isinstance(left.value, ast.Name)
            )
            default = get_string(interpreter.evaluate_expression(left)) if is_reference else None
            interpreter.node = test
            return text not in (default, *_DTYPE_NAMES)
    return False


def interpret_loop(
    interpreter: Interpreter, iterable: AbstractValue, interpret_iteration: Callable[[AbstractValue], object]
) -> bool:
    """Call `interpret_iteration` with each element of `iterable`, or else with representative elements.

    Return whether the loop was unrolled exactly.
    """
    loop, elements = LoopVariableTaint(interpreter.get_location()), get_known_elements(iterable)
    # Numeric elements are interchangeable for this analysis, unlike names and tables.
    is_numeric = elements and all(
        isinstance(element, ConstantValue) and get_string(element) is None and LIST_INDEX_FLAG not in element.taints
        for element in elements
    )
    is_exact = (
        elements is not None
        and not is_numeric
        and interpreter.iteration_count * len(elements) <= MAX_UNROLLED_ITERATIONS
    )
    if elements is None or not is_exact:
        can_unroll_representatives = (
            isinstance(iterable, SequenceValue)
            and not iterable.is_exact
            and interpreter.iteration_count * len(iterable.items) <= MAX_UNROLLED_ITERATIONS
        )
        elements = (
            _list_representatives(iterable)
            if isinstance(iterable, SequenceValue) and can_unroll_representatives
            else [get_loop_element(iterable)]
        )
        if (
            isinstance(iterable, SequenceValue)
            and not can_unroll_representatives
            and _count_datasets_and_models(iterable) > 1
        ):
            cause = f"only the last item of a loop with over {MAX_UNROLLED_ITERATIONS} iterations was analyzed"
            interpreter.record_gap(interpreter.get_location(), cause, "loop over fewer tables or models")
    outer_iteration_count, condition_depth = interpreter.iteration_count, len(interpreter.conditions)
    interpreter.iteration_count *= max(len(elements), 1)
    state = enter_loop(interpreter, loop, elements, is_exact)
    was_per_row = interpreter.is_per_row
    interpreter.is_per_row |= any(has_data_kind(value, "item", "counter") for value in walk_values(*elements[:1]))
    for element in elements:
        interpreter.charge_steps()
        state.appended_rows.clear()
        interpret_iteration(element if is_exact and len(elements) == 1 else mark_loop_variable(element, loop))
        del interpreter.conditions[condition_depth:]
    exit_loop(interpreter)
    interpreter.is_per_row = was_per_row
    interpreter.iteration_count = outer_iteration_count
    return is_exact


def _count_datasets_and_models(source: SequenceValue) -> int:
    """Return the largest count of distinct tables, or of distinct estimator classes, in `source`."""
    values = list(walk_values(source))
    tables = {value.rows for value in values if has_data_kind(value, "table")}
    return max(len(tables), len({value.name for value in values if isinstance(value, EstimatorValue)}))


def _list_representatives(source: SequenceValue) -> list[AbstractValue]:
    return [with_taints(item, source.taints) for item in source.items] or [create_unknown(source.taints)]


def join_values(first: AbstractValue, second: AbstractValue) -> AbstractValue:
    """Return the join of the values that two branches produce.

    If their row sets differ, return `first`. Merging them would pair one branch's training rows with the other's test
    rows, and report a false leak.
    """
    if first is second or (
        isinstance(second, ConstantValue) and not isinstance(first, (ConstantValue, ColumnNamesValue))
    ):
        return first
    match first, second:
        case ConstantValue(), ConstantValue() if get_equality_key(first) == get_equality_key(second):
            return with_taints(second, first.taints) if second.is_default else with_taints(first, second.taints)
        case ConstantValue(), ConstantValue() if first.value is None or second.value is None:
            return create_unknown(collect_taints(first, second))  # Any other kind is taken not to be None.
        case ConstantValue() | ColumnNamesValue(), ConstantValue() | ColumnNamesValue():
            if is_column_name(first):
                return ColumnNamesValue(taints=collect_taints(first, second))
            return create_aggregate(collect_taints(first, second))
        case ConstantValue(), _:
            return with_taints(second, first.taints)
        case DataValue() as first_data, DataValue() as second_data if first_data.rows == second_data.rows:
            return _join_tables(first_data, second_data)
        case DataValue(data_kind="aggregate"), DataValue(data_kind="aggregate"):
            return pick_representative([second, first])
        case SequenceValue() as first_tuple, SequenceValue() as second_tuple if first_tuple.is_tuple and len(
            first_tuple.items
        ) == len(second_tuple.items):
            pairs = zip(first_tuple.items, second_tuple.items, strict=True)
            return replace(
                first_tuple,
                items=[left if isinstance(left, SequenceValue) else join_values(left, right) for left, right in pairs],
            )
    return first


def _join_tables(first: DataValue, second: DataValue) -> DataValue:
    columns = dict(first.column_taints)
    for name, taints in second.column_taints.items():
        # A column that either branch drops is dropped, since code often drops the target only `if` it is present.
        is_dropped = not taints or not columns.get(name, True)
        columns[name] = NO_TAINTS if is_dropped else columns.get(name, taints) | exclude_taints(taints, ColumnTaint)
    taints = first.taints | exclude_taints(second.taints, ColumnTaint)
    completeness = first.completeness if first.completeness == second.completeness else {}
    return replace(first, column_taints=columns, taints=taints, completeness=completeness)
