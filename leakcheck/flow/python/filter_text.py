"""Interprets the string that `DataFrame.query` takes, as a mask over the table's columns."""

import ast
import re
from functools import reduce

from leakcheck.flow.point_in_time.terms import Facts, OpaqueCondition
from leakcheck.flow.python.columns import get_column
from leakcheck.flow.python.interpreter import Interpreter, StackFrame
from leakcheck.flow.python.time_terms import get_condition
from leakcheck.flow.python.values import UNKNOWN_SUBSTRING, AbstractValue, DataValue, VariableScope

# Longer than any filter that is written by hand.
MAX_FILTER_CHARACTERS = 2000
# Replaces the `@` that refers to a variable.
_VARIABLE_PREFIX = "_variable_"


def parse_filter(interpreter: Interpreter, table: DataValue, text: str | None) -> Facts:
    """Return the facts of the rows of `table` that `text` keeps. A filter that is not understood may be any bound."""
    try:
        if text is None or len(text) > MAX_FILTER_CHARACTERS:
            raise SyntaxError
        # pandas gives `&` and `|` the precedence of `and` and `or`.
        text = text.replace("&", " and ").replace("|", " or ").replace("@", _VARIABLE_PREFIX).replace("\n", " ")
        tree = ast.parse(
            re.sub(r"[`\\]", "", text.replace(UNKNOWN_SUBSTRING, f"{_VARIABLE_PREFIX}0")).strip(), mode="eval"
        ).body
    except SyntaxError, MemoryError:
        return frozenset([OpaqueCondition(None)])
    tree, variables = _MaskRewriter().visit(tree), dict[str, AbstractValue]()
    for node in ast.walk(tree):
        ast.copy_location(node, interpreter.node)
        if isinstance(node, ast.Name) and not node.id.startswith(_VARIABLE_PREFIX):
            variables[node.id] = get_column(table, node.id)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = (
                node.id.removeprefix(_VARIABLE_PREFIX)
                if node.id.removeprefix(_VARIABLE_PREFIX) not in variables
                else node.id
            )
    with interpreter.restore_state_on_exit():
        interpreter.frames.append(StackFrame(VariableScope(interpreter.scope, variables), interpreter.frames[-1].cell))
        return get_condition(interpreter.evaluate_expression(tree)).facts_if_true


class _MaskRewriter(ast.NodeTransformer):
    """Rewrites `and`, `or`, `not` and chained comparisons as the operators of masks."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return _join_masks(
            list(map(self.visit, node.values)), ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        )

    def visit_Not(self, node: ast.Not) -> ast.Invert:
        return ast.Invert()

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        pairs = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
        return _join_masks([ast.Compare(left, [op], [right]) for left, op, right in pairs], ast.BitAnd())


def _join_masks(masks: list[ast.expr], op: ast.operator) -> ast.expr:
    return reduce(lambda left, right: ast.BinOp(left, op, right), masks)
