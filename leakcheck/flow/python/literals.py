"""Visitors for constants, sequence and dict displays, and interpolated strings."""

import ast
from collections.abc import Sequence

from leakcheck.flow.python.constants import get_equality_key
from leakcheck.flow.python.containers import create_sequence, get_known_elements, get_loop_element, merge_mapping
from leakcheck.flow.python.interpreter import Interpreter, register_visitor
from leakcheck.flow.python.strings import join_strings
from leakcheck.flow.python.values import AbstractValue, ConstantValue, DictValue, SequenceValue, create_aggregate

# `str()` raises on very large integers. No seed or row index has this many bits.
MAX_INTEGER_BITS = 256


@register_visitor(ast.Constant)
def _visit_constant(interpreter: Interpreter, node: ast.Constant) -> AbstractValue:
    if type(value := node.value) is str:
        if " " in value and node.end_lineno:
            interpreter.text_lines.append((interpreter.frames[-1].cell, node.lineno, node.end_lineno))
        if not value.isascii():  # A lone surrogate could not be encoded in a report.
            value = value.encode(errors="replace").decode()
    elif type(value) is int and value.bit_length() > MAX_INTEGER_BITS:
        return create_aggregate()
    return ConstantValue(value)


@register_visitor(ast.List, ast.Tuple, ast.Set)
def _visit_sequence(interpreter: Interpreter, node: ast.List | ast.Tuple | ast.Set) -> AbstractValue:
    sequence = evaluate_sequence(interpreter, node.elts)
    sequence.is_tuple = isinstance(node, ast.Tuple)
    return sequence


def evaluate_sequence(interpreter: Interpreter, nodes: Sequence[ast.expr]) -> SequenceValue:
    """Return the values of `nodes` as a sequence, with starred expressions expanded."""
    items, is_exact = [], True
    for node in nodes:
        if isinstance(node, ast.Starred):
            elements = get_known_elements(value := interpreter.evaluate_expression(node.value))
            items += [get_loop_element(value)] if elements is None else elements
            is_exact &= elements is not None
        else:
            items.append(interpreter.evaluate_expression(node))
    return create_sequence(items, is_exact)


@register_visitor(ast.Dict)
def _visit_dict(interpreter: Interpreter, node: ast.Dict) -> AbstractValue:
    result = DictValue({})
    for key, value_node in zip(node.keys, node.values, strict=True):
        value = interpreter.evaluate_expression(value_node)
        if key:
            result.entries[get_equality_key(interpreter.evaluate_expression(key))] = value
        else:
            merge_mapping(result, value)
    return result


@register_visitor(ast.JoinedStr, ast.TemplateStr)
def _visit_interpolated_string(interpreter: Interpreter, node: ast.JoinedStr | ast.TemplateStr) -> AbstractValue:
    interpreter.text_lines.append((interpreter.frames[-1].cell, node.lineno, node.end_lineno or node.lineno))
    parts = [part.value if isinstance(part, (ast.FormattedValue, ast.Interpolation)) else part for part in node.values]
    return join_strings([interpreter.evaluate_expression(part) for part in parts])
