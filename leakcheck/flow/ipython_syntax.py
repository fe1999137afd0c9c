"""Parses IPython's line syntax by rewriting it to `get_ipython()` calls, as IPython does. Line numbers are kept."""

import ast
import re

from leakcheck.core.patterns import compile_lazily

# Each repair reparses the cell, so after this many, all lines that are clearly not Python are rewritten at once.
MAX_SINGLE_LINE_REPAIRS = 3
MAX_REPAIRS = 50
# The lines that are searched for the closing bracket of a timed statement.
MAX_BRACKET_LINES = 50

_ESCAPED_LINE = compile_lazily(r"([\w, ]++=\s*+)?(?:%(\w++)|!++)\s*+")
_MAGIC_ASSIGNMENT = compile_lazily(r"([\w, ]+=\s*)%")
_COMMAND = compile_lazily(r"[%?]|[\w.]+\?+\s*$|(?:pip3?|conda|cd|ls|cat|mkdir|rm|cp|mv|matplotlib)\s+[^\s=(]")
_PRINT_STATEMENT = compile_lazily(r"print\s+[^\s=(]")
_NON_PYTHON_LINE = compile_lazily(r"""\s*(?:(?:\w+ = )?[%!][A-Za-z]{2}|! |print [\w"'])""")


def parse_with_repairs(lines: list[str]) -> tuple[list[ast.stmt], str]:
    """Return the statements of `lines`, which may have line magics and shell commands, and their Python source.

    A line is rewritten only after a parse has failed. So a variable called `time`, or a `%` that continues an
    expression, is unchanged. On failure, raise the first error on a line that is not IPython syntax.
    """
    python_lines = list(lines)
    first_error = None
    for repair_count in range(1, MAX_REPAIRS + 1):
        try:
            return ast.parse(source := "\n".join(python_lines)).body, source
        except SyntaxError as error:
            if not _repair_line(python_lines, min(error.lineno or 1, len(python_lines)) - 1):
                first_error = first_error or error
                if not any(_repair_line(python_lines, index) for index in range(len(python_lines))):
                    raise first_error from None
        if repair_count == MAX_SINGLE_LINE_REPAIRS:
            for index, line in enumerate(python_lines):
                if _NON_PYTHON_LINE.match(line):
                    _repair_line(python_lines, index)
    return ast.parse(source := "\n".join(python_lines)).body, source


def _repair_line(lines: list[str], index: int) -> bool:
    """Rewrite `lines[index]` in place as Python, and return whether it had IPython or Python 2 syntax."""
    text = lines[index].lstrip()
    indent = lines[index][: len(lines[index]) - len(text)]
    if _PRINT_STATEMENT.match(text):
        lines[index] = f"{indent}_   ={text.removeprefix('print')}"
        return True
    escape, assignment = _ESCAPED_LINE.match(text), _MAGIC_ASSIGNMENT.match(text)
    if not (escape or assignment or _COMMAND.match(text)):
        return False
    last_index = _find_last_line(lines, index, is_python=bool(escape and escape[2] in ("time", "timeit")))
    statement = f"{assignment[1]}_" if assignment else "pass"
    padding = "\n" * (last_index - index)
    if escape:
        argument = "\n".join([text[escape.end() :], *lines[index + 1 : last_index + 1]])
        call = f"run_line_magic({escape[2]!r}, " if escape[2] else "system("
        statement, padding = f"{escape[1] or ''}get_ipython().{call}{argument!r}{padding})", ""
    lines[index : last_index + 1] = f"{indent}{statement}{padding}".split("\n")
    return True


def _find_last_line(lines: list[str], index: int, is_python: bool) -> int:
    """Return the index of the last line of the magic at `index`. A backslash continues it, or an open bracket."""
    bracket_depth = 0
    for last_index in range(index, len(lines)):
        code = re.sub(r"""'[^']*+'|"[^"]*+"|#.*""", "", lines[last_index]) if is_python else ""
        bracket_depth += sum(map(code.count, "([{")) - sum(map(code.count, ")]}"))
        if bracket_depth <= 0 and not lines[last_index].endswith("\\"):
            return last_index
        if bracket_depth > 0 and last_index - index >= MAX_BRACKET_LINES:
            break
    return index if bracket_depth > 0 else len(lines) - 1
