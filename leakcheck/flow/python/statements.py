"""Visitors for statements other than branches, definitions and imports."""

import ast
from collections.abc import Sequence

from msgspec.structs import replace

from leakcheck.flow.python.assignment import assign_target
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.columns import drop_columns
from leakcheck.flow.python.constants import get_equality_key, get_truth_value
from leakcheck.flow.python.containers import extend_sequence, get_known_elements
from leakcheck.flow.python.interpreter import ControlFlow, Interpreter, register_visitor
from leakcheck.flow.python.loops import record_loop_exit
from leakcheck.flow.python.model_selection import record_early_stopping
from leakcheck.flow.python.operators import apply_binary_operator
from leakcheck.flow.python.progressions import bind_loop_counters
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    ConstantValue,
    DataValue,
    DictValue,
    SequenceValue,
    SplitterValue,
    create_unknown,
)
lazy from leakcheck.flow.python.control_flow import interpret_loop
lazy from leakcheck.flow.python.generators import GeneratorValue, advance_generator
lazy from leakcheck.flow.python.manual_scores import accumulate_score
lazy from leakcheck.flow.python.saved_outputs import apply_saved_output
lazy from leakcheck.flow.python.splits import generate_folds
lazy from leakcheck.flow.python.table_writes import update_in_place

# The fields that lead from a statement to the targets of its assignments.
_ASSIGNING_FIELDS = ("targets", "elts", "body", "orelse", "handlers", "finalbody", "cases")


@register_visitor(ast.Expr)
def _visit_expression_statement(interpreter: Interpreter, node: ast.Expr) -> None:
    interpreter.evaluate_expression(node.value)
    if interpreter.frames[-1].cell.output:
        apply_saved_output(interpreter, node)


@register_visitor(ast.Assert)
def _visit_assert(interpreter: Interpreter, node: ast.Assert) -> None:
    """Assume that the assertion holds, so its message is never evaluated."""
    interpreter.evaluate_expression(node.test)


@register_visitor(ast.Assign, ast.AnnAssign)
def _visit_assignment(interpreter: Interpreter, node: ast.Assign | ast.AnnAssign) -> None:
    if node.value:
        value = interpreter.evaluate_expression(node.value)
        if type(node.value) is ast.BinOp:  # A class pattern is slow, even one that fails.
            match node:
                case ast.Assign(
                    targets=[ast.Name(id=name)], value=ast.BinOp(left=ast.Name(id=left_name), op=ast.Add())
                ) if name == left_name and name in interpreter.scope.variables:
                    value = accumulate_score(interpreter, interpreter.scope.variables[name], value)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            assign_target(interpreter, target, value)


@register_visitor(ast.AugAssign)
def _visit_augmented_assignment(interpreter: Interpreter, node: ast.AugAssign) -> None:
    old_value, operand = interpreter.evaluate_expression(node.target), interpreter.evaluate_expression(node.value)
    interpreter.node = node
    if (
        isinstance(node.op, ast.Add)
        and isinstance(old_value, SequenceValue)
        and isinstance(operand, SequenceValue)
        and not old_value.is_tuple
    ):
        extend_sequence(interpreter, old_value, operand)
        return
    operand = accumulate_score(interpreter, old_value, operand)
    new_value = apply_binary_operator(interpreter, node.op, old_value, operand)
    is_array = (
        isinstance(old_value, DataValue)
        and isinstance(new_value, DataValue)
        and old_value.rows == new_value.rows
        and old_value.data_kind == "table"
    )
    if (
        isinstance(node.target, ast.Name)
        and type(old_value) is type(new_value)
        and (is_array or isinstance(old_value, SequenceValue))
    ):
        old_value.copy_from(new_value)
    else:
        assign_target(interpreter, node.target, new_value)


@register_visitor(ast.Delete)
def _visit_delete(interpreter: Interpreter, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Subscript):
            container = interpreter.evaluate_expression(target.value)
            key = interpreter.evaluate_expression(target.slice)
            if isinstance(container, DataValue):
                update_in_place(interpreter, container, drop_columns(container, key))
            elif isinstance(container, DictValue):
                container.entries.pop(get_equality_key(key), None)
            elif isinstance(container, SequenceValue):
                container.is_exact = False


@register_visitor(ast.For, ast.AsyncFor)
def _visit_for(interpreter: Interpreter, node: ast.For | ast.AsyncFor) -> None:
    def interpret_iteration(element: AbstractValue) -> None:
        if not interpreter.loop_states[interpreter.loops[-1]].is_unrolled:
            _widen_assigned_constants(interpreter, node.body)
        assign_target(interpreter, node.target, element)
        interpreter.execute_block(node.body)

    iterable = interpreter.evaluate_expression(node.iter)
    interpreter.node = node.iter
    if isinstance(iterable, GeneratorValue) and (iterable.read_count or ast.Break in map(type, ast.walk(node))):
        iterable = advance_generator(interpreter, iterable)
    # Before scikit-learn 0.18, a splitter was an iterable of folds.
    if isinstance(iterable, SplitterValue):
        iterable = generate_folds(CallContext(interpreter, "split", [], {}), iterable)
    if isinstance(iterable, SequenceValue | DictValue) and get_known_elements(iterable) == []:
        iterable = SequenceValue([], is_exact=False)  # Code that was not analyzed may have filled it.
    interpret_loop(interpreter, iterable, interpret_iteration)
    interpreter.execute_block(node.orelse)


@register_visitor(ast.While)
def _visit_while(interpreter: Interpreter, node: ast.While) -> None:
    if get_truth_value(interpreter.evaluate_expression(node.test)) is not False:
        bind_loop_counters(interpreter, node.body)
        _widen_assigned_constants(interpreter, node.body)
        interpreter.node = node.test
        interpret_loop(interpreter, create_unknown(), lambda _: interpreter.execute_block(node.body))
    interpreter.execute_block(node.orelse)


def _widen_assigned_constants(interpreter: Interpreter, body: Sequence[ast.stmt]) -> None:
    """Let no constant that the loop `body` assigns decide a branch, since one pass stands for every iteration."""
    variables, pending = interpreter.scope.variables, list[ast.AST](body)
    for node in pending:
        if type(node) is ast.Name:
            if type(value := variables.get(node.id)) is ConstantValue:
                variables[node.id] = replace(value, is_default=True)
        elif type(node) is ast.AugAssign or type(node) is ast.AnnAssign:
            pending.append(node.target)
        elif type(node) is not ast.Expr:
            pending += [child for name in _ASSIGNING_FIELDS for child in getattr(node, name, None) or ()]


@register_visitor(ast.Return)
def _visit_return(interpreter: Interpreter, node: ast.Return) -> ControlFlow:
    interpreter.frames[-1].return_values.append(
        interpreter.evaluate_expression(node.value) if node.value else NONE_VALUE
    )
    return "function-exit"


@register_visitor(ast.Raise, ast.Break, ast.Continue)
def _visit_jump(interpreter: Interpreter, node: ast.Raise | ast.Break | ast.Continue) -> ControlFlow:
    if isinstance(node, ast.Break):  # A `break` that depends on a score comparison is early stopping.
        record_loop_exit(interpreter)
        record_early_stopping(interpreter)
    return "function-exit" if isinstance(node, ast.Raise) else "loop-exit"


@register_visitor(ast.Global, ast.Nonlocal)
def _visit_global_or_nonlocal(interpreter: Interpreter, node: ast.Global | ast.Nonlocal) -> None:
    interpreter.scope.nonlocal_names.update(node.names)


@register_visitor(ast.Pass, ast.TypeAlias)
def _visit_inert_statement(interpreter: Interpreter, node: ast.Pass | ast.TypeAlias) -> None:
    """Do nothing. The value of a type alias is evaluated lazily, and holds no data."""
