"""Visitors for names, attributes, subscripts, calls and comprehensions."""

import ast
import builtins

from leakcheck.flow.calls import find_library_descriptions
from leakcheck.flow.magics import SQL_MAGIC_NAME
from leakcheck.flow.python.assignment import assign_target
from leakcheck.flow.python.attributes import call_method, call_super_method, get_attribute
from leakcheck.flow.python.code_values import InstanceValue
from leakcheck.flow.python.constants import get_truth_value
from leakcheck.flow.python.containers import get_loop_element
from leakcheck.flow.python.dispatch import call_value
from leakcheck.flow.python.functions import define_function
from leakcheck.flow.python.imports import DeferredImport
from leakcheck.flow.python.interpreter import Interpreter, register_visitor
from leakcheck.flow.python.keras_models import is_keras_model
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.literals import evaluate_sequence
from leakcheck.flow.python.loops import record_possible_reset
from leakcheck.flow.python.model_selection import apply_condition
from leakcheck.flow.python.subscripts import read_subscript
from leakcheck.flow.python.traversal import collect_taints
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    DataValue,
    DictValue,
    ExternalValue,
    NetworkValue,
    SliceValue,
    create_aggregate,
    create_unknown,
)
lazy from leakcheck.flow.python.comprehensions import evaluate_dict_comprehension, evaluate_sequence_comprehension
lazy from leakcheck.flow.python.control_flow import build_condition, join_values
lazy from leakcheck.flow.python.residuals import create_predicted_label

# The modules that these names resolve to when their imports are missing.
_CONVENTIONAL_ALIASES = {
    "pd": "pandas",
    "np": "numpy",
    "plt": "matplotlib",
    "sns": "seaborn",
    "display": "IPython.display",
    SQL_MAGIC_NAME: "duckdb.sql",
}
# The Polars methods whose arguments are expressions over the receiver.
_POLARS_CONTEXT_METHODS = (
    "with_columns",
    "with_columns_seq",
    "with_column",
    "withColumn",
    "select",
    "select_seq",
    "filter",
    "agg",
    "join_where",
)
_BUILTIN_NAMES = frozenset(dir(builtins))


@register_visitor(ast.Name)
def _visit_name(interpreter: Interpreter, node: ast.Name) -> AbstractValue:
    name, scope = node.id, interpreter.frames[-1].scope
    while name not in scope.variables and scope.parent:
        scope = scope.parent
    if value := scope.variables.get(name):
        return (value.resolve_value(interpreter) or create_unknown()) if type(value) is DeferredImport else value
    if name in _BUILTIN_NAMES:
        return ExternalValue(f"builtins.{name}")
    candidates = [f"{module}.{name}" for module in (*scope.star_imports, "sklearn")]
    qualified_name = _CONVENTIONAL_ALIASES.get(name) or next(
        (qualified_name for qualified_name in candidates if _has_exact_description(qualified_name)), None
    )
    return scope.variables.setdefault(name, ExternalValue(qualified_name) if qualified_name else create_unknown())


def _has_exact_description(name: str) -> bool:
    """Return whether rules/calls/ describes `name` itself, and not only a wildcard for its module."""
    short_name = name.rpartition(".")[2]
    if short_name[0].isupper():
        return bool(find_library_descriptions(name))
    return any(short_name in description.names for description in find_library_descriptions(name)) and (
        "_" in short_name or name.count(".") > 1
    )


@register_visitor(ast.Attribute)
def _visit_attribute(interpreter: Interpreter, node: ast.Attribute) -> AbstractValue:
    receiver = interpreter.evaluate_expression(node.value)
    interpreter.node = node
    return get_attribute(interpreter, receiver, node.attr)


@register_visitor(ast.Subscript)
def _visit_subscript(interpreter: Interpreter, node: ast.Subscript) -> AbstractValue:
    container, key = interpreter.evaluate_expression(node.value), interpreter.evaluate_expression(node.slice)
    interpreter.node = node
    if isinstance(container, ExternalValue):  # As in np.c_[a, b].
        return call_value(interpreter, container, [key], {})
    return read_subscript(interpreter, container, key)


@register_visitor(ast.Slice)
def _visit_slice(interpreter: Interpreter, node: ast.Slice) -> AbstractValue:
    return SliceValue(
        *(interpreter.evaluate_expression(bound) if bound else None for bound in (node.lower, node.upper, node.step))
    )


@register_visitor(ast.IfExp)
def _visit_if_expression(interpreter: Interpreter, node: ast.IfExp) -> AbstractValue:
    condition_value = interpreter.evaluate_expression(node.test)
    if (truth_value := get_truth_value(condition_value)) is not None:
        return interpreter.evaluate_expression(node.body if truth_value else node.orelse)
    else_value = interpreter.evaluate_expression(node.orelse)
    else_value = create_predicted_label(else_value, condition_value) or else_value
    return apply_condition(
        interpreter,
        join_values(interpreter.evaluate_expression(node.body), else_value),
        build_condition(interpreter, node.test, condition_value),
    )


@register_visitor(ast.Lambda)
def _visit_lambda(interpreter: Interpreter, node: ast.Lambda) -> AbstractValue:
    function = define_function(interpreter, node)
    interpreter.defined_functions.setdefault(node, function)
    return function


@register_visitor(ast.NamedExpr)
def _visit_named_expression(interpreter: Interpreter, node: ast.NamedExpr) -> AbstractValue:
    value = interpreter.evaluate_expression(node.value)
    assign_target(interpreter, node.target, value)
    return value


@register_visitor(ast.Await, ast.Starred)
def _visit_await_or_starred(interpreter: Interpreter, node: ast.Await | ast.Starred) -> AbstractValue:
    return interpreter.evaluate_expression(node.value)


@register_visitor(ast.Yield, ast.YieldFrom)
def _visit_yield(interpreter: Interpreter, node: ast.Yield | ast.YieldFrom) -> AbstractValue:
    value = interpreter.evaluate_expression(node.value) if node.value else NONE_VALUE
    interpreter.frames[-1].yielded_values.append(get_loop_element(value) if isinstance(node, ast.YieldFrom) else value)
    return NONE_VALUE


@register_visitor(ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp)
def _visit_comprehension(
    interpreter: Interpreter, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
) -> AbstractValue:
    if isinstance(node, ast.DictComp):
        return evaluate_dict_comprehension(interpreter, node)
    return evaluate_sequence_comprehension(interpreter, node)


@register_visitor(ast.Call)
def _visit_call(interpreter: Interpreter, node: ast.Call) -> AbstractValue:
    record_possible_reset(interpreter, node)
    if type(node.func) is ast.Attribute:
        receiver_node, name = node.func.value, node.func.attr
        if type(receiver_node) is ast.Call and getattr(receiver_node.func, "id", None) == "super":
            return call_super_method(interpreter, name, *_evaluate_arguments(interpreter, node))
        receiver, outer_table = interpreter.evaluate_expression(receiver_node), interpreter.context_table
        # The `filter` of an expression takes a condition on the same table.
        if name in _POLARS_CONTEXT_METHODS and isinstance(receiver, DataValue) and not (outer_table and receiver.name):
            interpreter.context_table = receiver
        arguments = _evaluate_arguments(interpreter, node)
        interpreter.context_table = outer_table
        return call_method(interpreter, receiver, name, *arguments)
    callee = interpreter.evaluate_expression(node.func)
    if isinstance(callee, (InstanceValue, NetworkValue, LibraryObject)) or is_keras_model(callee):
        return call_method(interpreter, callee, "__call__", *_evaluate_arguments(interpreter, node))
    return call_value(interpreter, callee, *_evaluate_arguments(interpreter, node))


def _evaluate_arguments(
    interpreter: Interpreter, node: ast.Call
) -> tuple[list[AbstractValue], dict[str, AbstractValue]]:
    args, kwargs = evaluate_sequence(interpreter, node.args).items, {}
    for keyword in node.keywords:
        value = interpreter.evaluate_expression(keyword.value)
        if keyword.arg:
            kwargs[keyword.arg] = value
        else:
            entries = value.entries.items() if isinstance(value, DictValue) else ()
            kwargs |= {key: entry for key, entry in entries if isinstance(key, str)}
            if taints := collect_taints(value):
                kwargs["**"] = create_aggregate(taints)
    interpreter.node = node
    return args, kwargs
