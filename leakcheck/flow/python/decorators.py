"""The visitor for function definitions, which applies the decorators of modeled frameworks.

Any other decorator is assumed to leave the function's behavior unchanged.
"""

import ast

from leakcheck.flow.python.code_values import FunctionValue
from leakcheck.flow.python.dispatch import call_value
from leakcheck.flow.python.frameworks import DECORATOR_LIBRARIES
from leakcheck.flow.python.functions import define_function
from leakcheck.flow.python.interpreter import Interpreter, register_visitor
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.values import AbstractValue, ExternalValue


@register_visitor(ast.FunctionDef, ast.AsyncFunctionDef)
def _visit_function_definition(interpreter: Interpreter, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
    function = define_function(interpreter, node)
    function.decorators = tuple(
        decorator.id if isinstance(decorator, ast.Name) else decorator.attr
        for decorator in node.decorator_list
        if isinstance(decorator, (ast.Name, ast.Attribute))
    )
    interpreter.defined_functions.setdefault(node, function)
    decorated: AbstractValue = function
    for decorator in reversed(node.decorator_list):
        if _is_framework_decorator(interpreter, decorator):
            result = call_value(interpreter, interpreter.evaluate_expression(decorator), [decorated], {})
            decorated = result if isinstance(result, (FunctionValue, LibraryObject)) else decorated
    interpreter.scope.bind_name(node.name, decorated)


def _is_framework_decorator(interpreter: Interpreter, node: ast.expr) -> bool:
    while isinstance(node, (ast.Call, ast.Attribute)):
        node = node.func if isinstance(node, ast.Call) else node.value
    name = node.id if isinstance(node, ast.Name) else ""
    root = next((scope.variables[name] for scope in interpreter.scope.iter_scopes() if name in scope.variables), None)
    return isinstance(root, ExternalValue) and root.name.partition(".")[0] in DECORATOR_LIBRARIES
