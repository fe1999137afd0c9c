"""Statement nodes for what notebooks do beyond Python's grammar, and the relocation of parsed snippets."""

import ast
from collections.abc import Sequence
from typing import Literal

# shared: the file runs in the caller's namespace. copied: in its own, whose names the caller then receives.
# process: in its own, and only files connect the two.
type RunNamespace = Literal["shared", "copied", "process"]
# The 1-based line, and the UTF-8 offset in it, at which a line of a snippet starts in the enclosing text.
type LineOrigin = tuple[int, int]


class LocalBlock(ast.stmt):
    """Statements with their own scope. With `exports_public_names`, names without a leading `_` outlive it."""

    _fields = ("body", "exports_public_names")
    body: list[ast.stmt]
    exports_public_names: bool


class RunFile(ast.stmt):
    """Runs a script or notebook. `argv` starts with its path, or with `-m` and a module name."""

    _fields = ("argv", "namespace")
    argv: tuple[str, ...]
    namespace: RunNamespace


class ShellCommand(ast.stmt):
    """A shell command line, which may start scripts."""

    _fields = ("command",)
    command: str


class WriteScript(ast.stmt):
    """A `%%writefile` cell, which saves `body` as the script `path`. `body` is None if it does not parse alone."""

    _fields = ("path", "body", "is_appended")
    path: str
    body: list[ast.stmt] | None
    is_appended: bool


class RunUnusedScripts(ast.stmt):
    """Ends a notebook that writes scripts. It runs those that the notebook neither ran nor imported."""

    _fields = ()


def create_node[Node: ast.stmt](node_type: type[Node], line: int, column: int = 0, **fields: object) -> Node:
    """Return a `node_type` with `fields`, which starts at the 1-based `line` and the UTF-8 offset `column`."""
    node = node_type.__new__(node_type)
    vars(node).update(fields, lineno=line, col_offset=column, end_lineno=line, end_col_offset=None)
    return node


def relocate_statements(statements: list[ast.stmt], origins: Sequence[LineOrigin]) -> list[ast.stmt]:
    """Move `statements` in place from a snippet's coordinates to those of its enclosing text, and return them."""
    for node in ast.walk(ast.Module(statements, [])):
        attributes = vars(node)
        for line_key, column_key in (("lineno", "col_offset"), ("end_lineno", "end_col_offset")):
            if line := attributes.get(line_key):
                attributes[line_key], offset = origins[min(line, len(origins)) - 1]
                if attributes.get(column_key) is not None:
                    attributes[column_key] = max(attributes[column_key] + offset, 0)
    return statements


def count_bytes(text: str) -> int:
    """Return the length of `text` in UTF-8, the unit of column offsets in `ast`."""
    return len(text.encode(errors="replace"))
