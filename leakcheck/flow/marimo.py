"""Rewrites a marimo notebook as a script whose cells run in dependency order."""

import ast
from collections.abc import Iterator, Sequence
from graphlib import CycleError

from leakcheck.flow.nodes import LocalBlock, create_node
from leakcheck.flow.ordering import sort_topologically

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_NESTED_SCOPES = (*_DEFINITIONS, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def expand_cell_functions(statements: Sequence[ast.stmt]) -> tuple[list[ast.stmt], list[int]]:
    """Return `statements` with the `@app.cell` functions inlined last, and the lines of the unparsable cells."""
    app_names, other_statements, cells, unparsable_lines = set[str](), [], [], []
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Call(func=ast.Attribute(attr="App") | ast.Name("App"))):
                app_names.add(name)
            case ast.FunctionDef() | ast.AsyncFunctionDef() if _has_decorator(statement, app_names, "cell"):
                cells.append([node for node in statement.body if not isinstance(node, ast.Return)])
                continue
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                statement.decorator_list = [
                    decorator
                    for decorator in statement.decorator_list
                    if _get_app_member(decorator, app_names) not in ("function", "class_definition")
                ]
            case ast.Expr(call) if _get_app_member(call, app_names) == "_unparsable_cell":
                unparsable_lines.append(statement.lineno)
        other_statements.append(statement)
    return [*other_statements, *sort_cells(cells)], unparsable_lines


def sort_cells(cells: Sequence[list[ast.stmt]]) -> list[ast.stmt]:
    """Return one block per cell. Each follows the cells that define its free variables, and else keeps its index."""
    cells = [cell for cell in cells if cell]
    definers = {name: index for index, cell in enumerate(cells) for name in _iter_global_names(cell) if name[0] != "_"}
    predecessors = [{definers[name] for name in _find_free_names(cell) if name in definers} for cell in cells]
    try:
        order = sort_topologically(predecessors)
    except CycleError:  # marimo refuses to run the cells of a cycle.
        order = list(range(len(cells)))
    return [
        create_node(LocalBlock, cells[index][0].lineno, body=cells[index], exports_public_names=True) for index in order
    ]


def _has_decorator(function: ast.FunctionDef | ast.AsyncFunctionDef, app_names: set[str], member: str) -> bool:
    return any(_get_app_member(decorator, app_names) == member for decorator in function.decorator_list)


def _get_app_member(node: ast.expr, app_names: set[str]) -> str | None:
    """Return `name` for `app.name` or `app.name(...)`, and None for any other expression."""
    match node.func if isinstance(node, ast.Call) else node:
        case ast.Attribute(ast.Name(app_name), member) if app_name in app_names:
            return member
    return None


def _get_bound_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Store()) | ast.arg(name):
            return name
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
    return node.name if isinstance(node, (*_DEFINITIONS, ast.MatchAs, ast.MatchStar)) else None


def _iter_global_names(cell: list[ast.stmt]) -> Iterator[str]:
    nodes: list[ast.AST] = list(cell)
    for node in nodes:
        if name := _get_bound_name(node):
            yield name
        if not isinstance(node, _NESTED_SCOPES):
            nodes += ast.iter_child_nodes(node)


def _find_free_names(cell: list[ast.stmt]) -> set[str]:
    """Return the names that `cell` reads outside every scope that binds them."""
    free_names = set()
    pending: list[tuple[ast.AST, frozenset[str | None]]] = [(node, frozenset()) for node in cell]
    for node, local_names in pending:
        if isinstance(node, ast.Name) and node.id not in local_names:
            free_names.add(node.id)
        is_outermost_scope = isinstance(node, _NESTED_SCOPES) and not local_names
        inner_names = frozenset(map(_get_bound_name, ast.walk(node))) if is_outermost_scope else local_names
        pending += [(child, inner_names) for child in ast.iter_child_nodes(node)]
    return free_names.difference(_iter_global_names(cell))
