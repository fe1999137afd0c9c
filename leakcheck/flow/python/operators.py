"""Visitors for arithmetic, comparison and Boolean operators."""

import ast
import operator
from collections.abc import Callable
from itertools import permutations
from typing import Any

from msgspec.structs import replace

from leakcheck.flow.python.completeness import infer_arithmetic_completeness
from leakcheck.flow.python.constants import get_equality_key, get_string, get_truth_value
from leakcheck.flow.python.containers import concatenate_sequences, create_sequence, exclude_names
from leakcheck.flow.python.interpreter import Interpreter, register_visitor
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.operands import as_data, combine_row_wise
from leakcheck.flow.python.periods import mark_time_offset
from leakcheck.flow.python.progressions import MAX_FOLDED_CONSTANT, compute_progression
from leakcheck.flow.python.row_filters import create_opaque_filter, invert_subsets
from leakcheck.flow.python.strings import apply_percent_format, join_strings
from leakcheck.flow.python.taints import FOLD_STD_FLAG, SQUARE_ROOT_FLAG, TOTAL_FLAG, ColumnTaint, exclude_taints
from leakcheck.flow.python.traversal import collect_data, collect_taints
from leakcheck.flow.python.values import (
    UNKNOWN_SUBSTRING,
    AbstractValue,
    ColumnNamesValue,
    ConstantValue,
    DataValue,
    DictValue,
    ExternalValue,
    SequenceValue,
    create_aggregate,
    has_data_kind,
    with_taint,
    with_taints,
)
from leakcheck.flow.row_sets import TRAIN, SplitSubset, merge_row_sets
from leakcheck.flow.taints import list_taints
lazy from leakcheck.flow.python.comparisons import apply_comparison, fold_comparison
lazy from leakcheck.flow.python.forecasts import is_forecast_of
lazy from leakcheck.flow.python.linear_models import multiply_matrices
lazy from leakcheck.flow.python.networks import record_loss_target
lazy from leakcheck.flow.python.residuals import create_residual_taints
lazy from leakcheck.flow.python.time_terms import TermTaint, negate_mask, track_operator

_FOLDABLE_OPERATORS: dict[type, Callable[[Any, Any], object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}


@register_visitor(ast.BinOp)
def _visit_binary_operation(interpreter: Interpreter, node: ast.BinOp) -> AbstractValue:
    left, right = interpreter.evaluate_expression(node.left), interpreter.evaluate_expression(node.right)
    interpreter.node = node
    return apply_binary_operator(interpreter, node.op, left, right)


def apply_binary_operator(
    interpreter: Interpreter, op: ast.operator, left: AbstractValue, right: AbstractValue
) -> AbstractValue:
    """Return the abstract result of `left op right`."""
    for operand in (left, right):
        if isinstance(operand, LibraryObject) and (result := operand.apply_operator(op, left, right)):
            return result
    return track_operator(interpreter, op, left, right, _compute_result(interpreter, op, left, right))


def _compute_result(
    interpreter: Interpreter, op: ast.operator, left: AbstractValue, right: AbstractValue
) -> AbstractValue:
    if any(isinstance(operand, DataValue) and operand.lazy_expression for operand in (left, right)):
        return create_aggregate()  # The whole expression is evaluated again once it has a table.
    for try_operator in (_fold_numbers, _apply_string_operator, _apply_container_operator):
        if result := try_operator(op, left, right):
            return result
    if isinstance(op, ast.Div) and FOLD_STD_FLAG in left.taints and SQUARE_ROOT_FLAG in right.taints:
        interpreter.graph.standard_error_locations.append(interpreter.get_location())
        return create_aggregate()
    if isinstance(op, ast.Pow) and get_equality_key(right) == 0.5:
        right = with_taint(right, SQUARE_ROOT_FLAG)
    if isinstance(op, ast.MatMult):
        return multiply_matrices(interpreter, left, right)
    result = combine_row_wise([left, right])
    if isinstance(op, (ast.BitAnd, ast.BitOr, ast.BitXor, ast.Mult, ast.Div)):
        result = with_taints(result, create_residual_taints(left, right, needs_target=True))
    if isinstance(op, (ast.BitAnd, ast.BitOr)) and result.data_kind != "aggregate":
        is_mask_intersection = (
            isinstance(op, ast.BitAnd) and isinstance(left, DataValue) and isinstance(right, DataValue)
        )
        subsets = as_data(left).mask_subsets | as_data(right).mask_subsets if is_mask_intersection else None
        return replace(result, data_kind="mask", mask_subsets=subsets or create_opaque_filter(interpreter))
    if isinstance(op, ast.Sub) and TOTAL_FLAG in left.taints:
        # The row's own value is subtracted from the total.
        return replace(result, taints=exclude_taints(result.taints, ColumnTaint) - {TOTAL_FLAG})
    result = mark_time_offset(op, _infer_arithmetic_kind(result, left, right))
    result.progression = compute_progression(op, left, right)
    result.completeness = infer_arithmetic_completeness(left, right)
    if isinstance(op, ast.Sub) and (residuals := create_residual_taints(left, right)):
        record_loss_target(interpreter, [left, right])
        for forecast, true_values in permutations(collect_data(left, right), 2):
            result.rows = true_values.rows if is_forecast_of(forecast, true_values) else result.rows
        return with_taints(result, residuals)
    return result


def _infer_arithmetic_kind(result: DataValue, *operands: AbstractValue) -> DataValue:
    data_kinds = {operand.data_kind for operand in operands if isinstance(operand, DataValue)}
    if "counter" in data_kinds and not data_kinds & {"table", "column", "mask"}:
        return create_aggregate(result.taints, "counter")
    return replace(result, data_kind="aggregate") if result.data_kind in ("length", "negative") else result


def _fold_numbers(op: ast.operator, left: AbstractValue, right: AbstractValue) -> AbstractValue | None:
    left_number, right_number = get_equality_key(left), get_equality_key(right)
    if not (
        isinstance(left_number, (int, float))
        and isinstance(right_number, (int, float))
        and type(op) in _FOLDABLE_OPERATORS
    ):
        return None
    is_safe = right_number != 0 and max(abs(left_number), abs(right_number)) < MAX_FOLDED_CONSTANT
    if is_safe:
        return ConstantValue(
            _FOLDABLE_OPERATORS[type(op)](left_number, right_number),
            is_default=get_truth_value(left) is None or get_truth_value(right) is None,
            taints=left.taints | right.taints,
        )
    return None


def _apply_string_operator(op: ast.operator, left: AbstractValue, right: AbstractValue) -> AbstractValue | None:
    operands = (left, right)
    has_string = any(get_string(value) is not None for value in operands)
    if not has_string or any(has_data_kind(value, "table", "column") for value in operands):
        return None
    if isinstance(op, ast.Mod):
        return apply_percent_format(get_string(left) or UNKNOWN_SUBSTRING, right)
    return join_strings(operands, "/" if isinstance(op, ast.Div) else "")


def _apply_container_operator(op: ast.operator, left: AbstractValue, right: AbstractValue) -> AbstractValue | None:
    if isinstance(left, DictValue) and isinstance(right, DictValue):
        return DictValue(left.entries | right.entries, taints=left.taints | right.taints)
    if isinstance(op, ast.Sub) and isinstance(left, ColumnNamesValue):
        return exclude_names(left, right)
    match op, left, right:
        case ast.Add(), DataValue(container_type="list") as left_list, DataValue(
            container_type="list"
        ) as right_list if left_list.rows != right_list.rows:
            rows = merge_row_sets([left_list.rows, right_list.rows])
            taints = exclude_taints(right_list.taints, ColumnTaint)
            return replace(
                left_list,
                rows=rows,
                stacked_row_sets=(left_list.rows, right_list.rows),
                taints=left_list.taints | taints,
                view_of=None,
            )
    if any(has_data_kind(value, "table", "column") for value in (left, right)):
        return None
    if isinstance(op, ast.Mult) and isinstance(left, SequenceValue):
        return create_sequence(left.items * 2, is_exact=False)
    if isinstance(op, (ast.Add, ast.BitOr)) and any(
        isinstance(operand, (SequenceValue, ColumnNamesValue)) for operand in (left, right)
    ):
        return concatenate_sequences(left, right)
    if isinstance(left, (SequenceValue, ColumnNamesValue)):
        return ColumnNamesValue(taints=collect_taints(left, right))
    return None


@register_visitor(ast.UnaryOp)
def _visit_unary_operation(interpreter: Interpreter, node: ast.UnaryOp) -> AbstractValue:
    value = interpreter.evaluate_expression(node.operand)
    interpreter.node = node
    if isinstance(node.op, ast.Not) and (truth_value := get_truth_value(value)) is not None:
        return ConstantValue(not truth_value)
    if isinstance(node.op, ast.USub) and isinstance(value, ConstantValue) and isinstance(value.value, (int, float)):
        return replace(value, value=-value.value)
    data = as_data(value)
    if isinstance(node.op, ast.Invert) and data.data_kind != "aggregate":
        subsets = data.mask_subsets or frozenset([SplitSubset(interpreter.create_split("key", ("key", data)), TRAIN)])
        return replace(
            negate_mask(data), data_kind="mask", mask_subsets=invert_subsets(interpreter, subsets), view_of=None
        )
    if isinstance(node.op, ast.USub) and list_taints(data.taints, TermTaint):
        data = as_data(track_operator(interpreter, ast.Mult(), data, ConstantValue(-1), data))
    if isinstance(node.op, ast.USub) and data.data_kind not in ("table", "column", "mask"):
        return replace(data, data_kind="negative" if data.data_kind != "negative" else "aggregate", view_of=None)
    return data.detach_view()


@register_visitor(ast.BoolOp)
def _visit_boolean_operation(interpreter: Interpreter, node: ast.BoolOp) -> AbstractValue:
    undecided: list[AbstractValue] = []
    for operand in node.values:
        value = interpreter.evaluate_expression(operand)
        if get_truth_value(value) is isinstance(node.op, ast.Or):
            return value if not undecided or isinstance(node.op, ast.And) else undecided[0]
        if get_truth_value(value) is None:
            undecided.append(value)
    if not undecided:
        return value
    return with_taints(
        undecided[0], collect_taints(*undecided[1:]) | create_residual_taints(*undecided, needs_target=True)
    )


@register_visitor(ast.Compare)
def _visit_comparison(interpreter: Interpreter, node: ast.Compare) -> AbstractValue:
    operands = [interpreter.evaluate_expression(operand) for operand in (node.left, *node.comparators)]
    interpreter.node = node
    op = node.ops[0]
    # An attribute of an unknown library's object may be a setting, and so may be None.
    is_setting = type(node.left) is ast.Attribute and type(operands[0]) is ExternalValue
    if len(operands) == 2 and not is_setting and (truth_value := fold_comparison(op, *operands)) is not None:
        return ConstantValue(truth_value != isinstance(op, (ast.NotEq, ast.IsNot, ast.NotIn)))
    return apply_comparison(interpreter, type(op), operands)
