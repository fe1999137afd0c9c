"""Parses a notebook cell or an IPython script, and replaces each magic with the statements that it runs."""

import ast
import re
from collections.abc import Iterator
from keyword import iskeyword

from leakcheck.core.patterns import compile_lazily
from leakcheck.flow.ipython_syntax import parse_with_repairs
from leakcheck.flow.nodes import (
    LineOrigin,
    LocalBlock,
    RunFile,
    ShellCommand,
    WriteScript,
    count_bytes,
    create_node,
    relocate_statements,
)

# Magics whose argument or body is Python, so that a syntax error in it is reported.
_PYTHON_MAGICS = ("time", "timeit", "capture", "prun", "memit")
_SHELL_CELLS = ("bash", "sh")
_WRITE_CELLS = ("writefile", "file")
# Cell magics whose body is not run as Python, even if it parses. Any other body is analyzed if it parses.
_NON_PYTHON_CELLS = ("script", "skip", "R", "r", "markdown", "md", "html", "scala", "fs")

# A magic that starts further right is located by its call. Searching a line once per magic in it would be quadratic.
MAX_SEARCHED_COLUMN = 1000

# The function that an SQL magic is rewritten to call.
SQL_MAGIC_NAME = "__sql_magic__"

# Databricks writes its cell magics with one percent sign.
_CELL_MAGIC = compile_lazily(r"%%(\w+)|%(sh|md|r|scala|fs)\b|%(run)\s*$")
_SQL_CELL_MAGIC = compile_lazily(r"%%(?:sql|bigquery|sparksql)\b|%sql\s*$")
_SQL_RESULT_NAME = compile_lazily(r"\b(\w++)\s*+<<|^\s*+(\w++)\s*+(?:-|$)")
_TIMING_OPTIONS = compile_lazily(r"\s*+(?:(?:-[nrpl]\s*+\d++|-[sTD]\s++\S++|--?[a-z][a-z-]*+)(?:\s++|$))*+")
_PROMPT = compile_lazily(r"(?:>>>|\.\.\.|In \[\d+\]:| *\.{3,}:)(?: |$)")
_MAGIC_CALL_MARKERS = ("get_ipython", "_magic(", "dbutils.notebook.run")
# The `%run` options that take a value.
_RUN_VALUE_OPTION = compile_lazily(r"-[NbTDls]")
_ARGUMENT = compile_lazily(r""""([^"]*)"|'([^']*)'|(\S+)""")
# The start of a line of a string's value that is written in the literal without escapes.
_UNESCAPED_PREFIX = compile_lazily(r"""[^'"\\\t\r]*""")


def parse_cell(lines: list[str]) -> tuple[list[str], list[ast.stmt]]:
    """Return the cell's lines without their common indent and prompts, and its statements."""
    first_index = next((index for index, line in enumerate(lines) if line.strip()), 0)
    indent = lines[first_index].removesuffix(lines[first_index].lstrip())  # IPython strips the first line's indent.
    lines = [line.removeprefix(indent) for line in lines]
    if _PROMPT.match(lines[first_index]):  # IPython strips the prompts of a pasted session.
        lines = [line[prompt.end() :] if (prompt := _PROMPT.match(line)) else line for line in lines]
    if sql_magic := _SQL_CELL_MAGIC.match(lines[first_index]):
        return lines, _parse_sql_cell(lines, first_index, sql_magic.end())
    if magic := _CELL_MAGIC.match(lines[first_index]):
        return lines, _parse_magic_cell(lines, first_index, magic[1] or magic[2] or magic[3], magic.end())
    return lines, parse_ipython([""] * first_index + lines[first_index:])


def parse_ipython(lines: list[str]) -> list[ast.stmt]:
    """Parse Python that may contain line magics, shell commands and the `get_ipython()` calls of an export."""
    statements, source = parse_with_repairs(lines)
    if any(marker in source for marker in _MAGIC_CALL_MARKERS):
        _expand_magics(statements, lines)
    return statements


def _parse_magic_cell(lines: list[str], index: int, name: str, start: int) -> list[ast.stmt]:
    """Return the statements of the cell magic `name`, whose options start at `lines[index][start]`."""
    options, body_lines = lines[index][start:], [""] * (index + 1) + lines[index + 1 :]
    if name in _NON_PYTHON_CELLS and not (name == "script" and "python" in options):
        return []
    if name in _SHELL_CELLS:
        return [create_node(ShellCommand, index + 1, command="\n".join([options, *body_lines]))]
    if name == "run":
        return [_parse_run_magic(" ".join(body_lines), index + 1, 0)]
    if name in _WRITE_CELLS:
        return _parse_write_cell(_split_arguments(options), body_lines, index + 1)
    try:
        # A second cell magic may follow the first.
        is_stacked = next(filter(str.strip, body_lines), "").startswith("%%")
        body = parse_cell(body_lines)[1] if is_stacked else parse_ipython(body_lines)
    except SyntaxError:
        if name in _PYTHON_MAGICS:
            raise
        return []
    if name != "timeit":
        return body
    setup = _remove_options(options)
    origin = index + 1, count_bytes(lines[index]) - count_bytes(setup)
    body = [*parse_snippet([setup], [origin]), *body]
    return [create_node(LocalBlock, index + 1, body=body, exports_public_names=False)]


def _parse_write_cell(arguments: list[str], body_lines: list[str], line: int) -> list[ast.stmt]:
    path = next((argument for argument in arguments if argument.endswith(".py")), None)
    if path is None:
        return []
    is_appended = not {"-a", "--append"}.isdisjoint(arguments)
    try:
        body = parse_ipython(body_lines)
    except SyntaxError:
        if not is_appended:
            raise
        body = None
    return [create_node(WriteScript, line, path=path, body=body, is_appended=is_appended)]


def _parse_sql_cell(lines: list[str], index: int, start: int) -> list[ast.stmt]:
    """Return an assignment of the query's result to the variable that the magic in `lines[index]` names."""
    options = lines[index][start:]
    variable = _SQL_RESULT_NAME.search(options)
    text = "\n".join([options if options.lstrip().lower().startswith(("select", "with")) else "", *lines[index + 1 :]])
    if saved_name := re.search(r"--save\s+(\w+)", options):  # JupySQL lets later queries read it as a table.
        text = f"CREATE VIEW {saved_name[1]} AS {text}"
    target = (variable and (variable[1] or variable[2])) or "_sqldf"
    module = ast.parse(
        f"{'\n' * index}{target if target.isidentifier() and not iskeyword(target) else '_'} = {SQL_MAGIC_NAME}('')"
    )
    for node in ast.walk(module):
        if isinstance(node, ast.expr):
            node.col_offset, node.end_col_offset = 0, len(lines[index].encode(errors="replace"))
        if isinstance(node, ast.Constant):
            node.value, node.end_lineno = text, len(lines)
    return module.body


def parse_snippet(lines: list[str], origins: list[LineOrigin]) -> list[ast.stmt]:
    """Parse `lines` as a cell that is embedded at `origins`. Nodes and errors get the enclosing text's positions."""
    try:
        parsed_lines, statements = parse_cell(lines)
    except SyntaxError as error:
        error.lineno, offset = origins[min(error.lineno or 1, len(origins)) - 1]
        error.offset = (error.offset or 1) + offset
        raise
    # `parse_cell` removes only prefixes.
    origins = [
        (line_number, offset + count_bytes(line) - count_bytes(parsed_line))
        for (line_number, offset), line, parsed_line in zip(origins, lines, parsed_lines, strict=True)
    ]
    return relocate_statements(statements, origins)


def _expand_magics(statements: list[ast.stmt], lines: list[str]) -> None:
    """Replace the magic calls in `statements`, and in their nested blocks, in place. `lines` is their source."""
    expanded: list[ast.stmt] = []
    for statement in statements:
        for owner in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
            for field_name in ("body", "orelse", "finalbody"):
                _expand_magics(getattr(owner, field_name, []), lines)
        is_simple = isinstance(statement, ast.Expr | ast.Assign)
        expanded += _expand_statement(statement, lines) if is_simple else [statement]
    statements[:] = expanded


def _expand_statement(statement: ast.stmt, lines: list[str]) -> list[ast.stmt]:
    """Return the statements that the magic call in `statement` runs, or `statement` itself if it has none."""
    match getattr(statement, "value", None):
        case ast.Call(func=ast.Attribute(value=receiver, attr=method), args=[ast.Constant(str(first)), *rest]) as call:
            texts = [node.value for node in rest if isinstance(node, ast.Constant) and isinstance(node.value, str)]
        case _:
            return [statement]
    line, column = call.lineno, call.col_offset
    match receiver, method, texts:
        case _, "run_cell_magic", [options, body]:
            body_lines = body.split("\n")
            origins = [(line, column), *_iter_origins(body_lines, rest[1], lines)]
            inner = parse_snippet([f"%%{first} {options}", *body_lines], origins)
        case _, "run_line_magic", [argument]:
            inner = _parse_line_magic(first, argument, call, lines)
        case ast.Call(func=ast.Name("get_ipython")), "magic", []:
            name, _, argument = first.lstrip("%").partition(" ")
            inner = _parse_line_magic(name, argument, call, lines)
        case ast.Call(func=ast.Name("get_ipython")), "system" | "getoutput", []:
            inner = [create_node(ShellCommand, line, column, command=first)]
        case ast.Attribute(value=ast.Name("dbutils"), attr="notebook"), "run", _:
            inner = [create_node(RunFile, line, column, argv=(first,), namespace="process")]
        case _:
            return [statement]
    if isinstance(statement, ast.Assign):
        has_result = inner and isinstance(inner[-1], ast.Expr)
        unknown = ast.copy_location(ast.Name("_"), call)
        statement.value = getattr(inner.pop(), "value", unknown) if has_result else unknown
        inner.append(statement)
    return inner


def _parse_line_magic(name: str, argument: str, call: ast.Call, lines: list[str]) -> list[ast.stmt]:
    line, column = call.lineno, call.col_offset
    if name == "run":
        return [_parse_run_magic(argument, line, column)]
    if name == "sql":
        query = ast.copy_location(ast.Call(ast.Name(SQL_MAGIC_NAME), [ast.Constant(argument)]), call)
        return [ast.fix_missing_locations(ast.copy_location(ast.Expr(query), call))]
    if name not in _PYTHON_MAGICS:
        return []
    code_lines = _remove_options(argument).split("\n")
    body = parse_snippet(code_lines, list(_iter_origins(code_lines, call, lines)))
    return [create_node(LocalBlock, line, column, body=body, exports_public_names=False)] if name == "timeit" else body


def _parse_run_magic(argument: str, line: int, column: int) -> RunFile:
    arguments, index = _split_arguments(argument.replace("\\\n", " ")), 0
    while index < len(arguments) and arguments[index].startswith("-") and arguments[index] != "-m":
        index += 2 if _RUN_VALUE_OPTION.fullmatch(arguments[index]) else 1
    namespace = "shared" if "-i" in arguments[:index] else "copied"
    return create_node(RunFile, line, column, argv=tuple(arguments[index:]), namespace=namespace)


def _split_arguments(text: str) -> list[str]:
    """Split at whitespace outside quotes. Unlike `shlex`, keep the backslashes of a Windows path."""
    return ["".join(groups) for groups in _ARGUMENT.findall(text.encode(errors="replace").decode())]


def _remove_options(argument: str) -> str:
    return _TIMING_OPTIONS.sub("", argument, count=1)


def _iter_origins(text_lines: list[str], node: ast.expr, lines: list[str]) -> Iterator[LineOrigin]:
    """Yield the position in `lines` of each of `text_lines`, which a string literal in `node` holds."""
    source_lines = lines[node.lineno - 1 : node.end_lineno] if node.col_offset <= MAX_SEARCHED_COLUMN else []
    source = "\n".join(source_lines).encode(errors="replace")
    line_number, line_start, position, is_found = node.lineno, 0, node.col_offset, True
    for text in text_lines:
        prefix = text[: next(_UNESCAPED_PREFIX.finditer(text)).end()].encode(errors="replace")
        # After one failure the search stops, which bounds its cost.
        start = source.find(prefix, position) if is_found else -1
        if is_found := start >= 0:
            line_number += source.count(b"\n", position, start)
            line_start = max(line_start, source.rfind(b"\n", position, start) + 1)
        yield line_number, max(start, position) - line_start
        position = max(position, start + len(prefix) * is_found)
