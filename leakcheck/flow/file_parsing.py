"""Parses a script or a notebook of any format. Only an .ipynb file has more than one `ParsedCell`."""

import ast
import re
import warnings
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from leakcheck.core.file_discovery import MARKDOWN_SUFFIXES, SQL_SUFFIX
from leakcheck.core.inputs import format_path
from leakcheck.core.patterns import compile_lazily
from leakcheck.findings import Location, Severity
from leakcheck.flow.cells import ParsedCell
from leakcheck.flow.gaps import AnalysisGap, SourceReadError
from leakcheck.flow.magics import parse_cell, parse_ipython, parse_snippet
from leakcheck.flow.nodes import RunUnusedScripts, WriteScript, count_bytes, create_node
lazy from leakcheck.core.notebook_detection import get_front_matter, has_plain_fence_cells
lazy from leakcheck.flow import marimo, text_notebooks
lazy from leakcheck.flow.notebooks import extract_code_cells

# Far more code than anyone writes by hand. Parsing takes hundreds of times a file's size in memory.
MAX_CODE_BYTES = 2_000_000
# Most of a notebook is images, which are not decoded.
MAX_NOTEBOOK_BYTES = 200_000_000

# An unparsed cell with no assignment, call or import is prose or pasted output, and cannot hold a leak.
_CODE_SYNTAX = compile_lazily(r"=|[\w\])]\(|\bimport\b")
_CELL_MARKERS = (b"%%", b"# +", b"# jupyter:", b"jupytext:", b"IPython magic")
_PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError)


class ParsedSource(Struct):
    """The cells of one file, and the parts of it that could not be parsed."""

    cells: list[ParsedCell] = field(default_factory=list)
    gaps: list[AnalysisGap] = field(default_factory=list)


def parse_file(path: Path) -> ParsedSource:
    """Return the cells of the file at `path`, and a gap for each part that cannot be read or parsed."""
    display_path, is_notebook = format_path(path), path.suffix == ".ipynb"
    try:
        content = _read_bytes(path, is_notebook)
        if content.startswith(b"version https://git-lfs"):
            raise SourceReadError("the file is a Git LFS pointer, not the code", "run `git lfs pull`")
        if path.suffix == SQL_SUFFIX:
            return _decode_sql(display_path, content)
        with warnings.catch_warnings(action="ignore"):  # Such as SyntaxWarning for an invalid escape sequence.
            if path.suffix in MARKDOWN_SUFFIXES:
                document = _parse_markdown(display_path, content, path.suffix)
            else:
                document = (_parse_notebook if is_notebook else _parse_script)(display_path, content)
    except SourceReadError as error:
        return ParsedSource(gaps=[AnalysisGap(Location(display_path), error.cause, error.fix, error.severity)])
    if any(isinstance(statement, WriteScript) for cell in document.cells for statement in cell.body):
        document.cells[-1].body.append(create_node(RunUnusedScripts, 1))
    return document


def _read_bytes(path: Path, is_notebook: bool) -> bytes:
    max_bytes = MAX_NOTEBOOK_BYTES if is_notebook else MAX_CODE_BYTES
    try:
        if path.stat().st_size > max_bytes:
            fix = "clear its outputs" if is_notebook else "move its data to files"
            raise SourceReadError(f"the file is over {max_bytes:,} bytes", fix)
        return path.read_bytes()
    except OSError as error:
        raise SourceReadError(f"the file cannot be read ({error.strerror})", "check its permissions") from None


def _decode_sql(display_path: str, content: bytes) -> ParsedSource:
    """Return one cell with no Python statements. SQL Server's tools save UTF-16, and some editors Windows-1252."""
    is_utf16 = content.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    if "\0" in text:
        raise SourceReadError("the file is not SQL text", "save it as UTF-8")
    return ParsedSource([ParsedCell(display_path, re.split(r"\r\n|\r|\n", text), [])])


def _decode_script(content: bytes) -> str:
    """Decode `content` as Python does. `decode_source` imports tokenize, which plain ASCII does not need."""
    is_plain = content.isascii() and not any(marker in content for marker in (b"coding", b"\r", b"\0"))
    return content.decode() if is_plain else decode_source(content)


def _parse_script(display_path: str, content: bytes) -> ParsedSource:
    try:
        cell = ParsedCell(display_path, _decode_script(content).split("\n"), [])
    except SyntaxError, ValueError, LookupError:
        cause = "the file cannot be decoded as UTF-8, or by its `coding` declaration"
        raise SourceReadError(cause, "save it as UTF-8") from None
    if cell.is_databricks:
        bodies, gaps = _parse_text_cells(cell, text_notebooks.iter_databricks_cells(cell.lines))
        cell.body = [statement for body in bodies for statement in body]
        return ParsedSource([cell], gaps)
    try:
        # The substring test avoids the import for a plain script.
        may_have_cells = any(marker in content for marker in _CELL_MARKERS)
        cell.body = (may_have_cells and _parse_commented_magics(cell)) or parse_ipython(cell.lines)
    except _PARSE_ERRORS as error:
        return ParsedSource([cell], [_describe_parse_error(cell, error)])
    if b"marimo" not in content:
        return ParsedSource([cell])
    cell.body, unparsable_lines = marimo.expand_cell_functions(cell.body)
    cause, fix = "marimo could not parse the cell", "correct the syntax"
    return ParsedSource(
        [cell], [AnalysisGap(cell.locate_span(line), cause, fix, "warning") for line in unparsable_lines]
    )


def _parse_commented_magics(file: ParsedCell) -> list[ast.stmt]:
    """Return the statements of a script with commented magics, or none if it must be parsed as a plain script."""
    statements = []
    # A cell that still fails is split at a marker inside a statement, or has an error that the plain parse reports.
    with suppress(*_PARSE_ERRORS):
        for cell in text_notebooks.list_script_cells(file.lines):
            try:
                statements += _parse_text_cell(file, cell)
            except SyntaxError:  # The comment was prose about a magic.
                original_lines = file.lines[cell.start : cell.start + len(cell.lines)]
                statements += _parse_text_cell(file, replace(cell, lines=original_lines))
        return statements
    return []


def _parse_markdown(display_path: str, content: bytes, suffix: str) -> ParsedSource:
    text = content.decode("utf-8-sig", errors="replace")
    lines = re.split(r"\r\n|\r|\n", text)
    cells = list(text_notebooks.iter_markdown_cells(lines, has_plain_fence_cells(suffix, text)))
    file = ParsedCell(display_path, [""] * len(lines), [])  # Prose is omitted, since it may quote an ignore comment.
    for cell in cells:
        file.lines[cell.start : cell.start + len(cell.lines)] = lines[cell.start : cell.start + len(cell.lines)]
    bodies, gaps = _parse_text_cells(file, cells)
    is_marimo = "marimo-version:" in get_front_matter(text)
    file.body = marimo.sort_cells(bodies) if is_marimo else [statement for body in bodies for statement in body]
    return ParsedSource([file], gaps)


def _parse_text_cells(
    file: ParsedCell, cells: Iterable[text_notebooks.TextCell]
) -> tuple[list[list[ast.stmt]], list[AnalysisGap]]:
    """Return the statements of each of `cells` that parses, and a gap for each other."""
    bodies, gaps = [], []
    for cell in cells:
        try:
            bodies.append(_parse_text_cell(file, cell))
        except _PARSE_ERRORS as error:
            gaps.append(_describe_parse_error(file, error, cell.lines, cell.start + 1))
    return bodies, gaps


def _parse_text_cell(file: ParsedCell, cell: text_notebooks.TextCell) -> list[ast.stmt]:
    origins = [
        (index + 1, count_bytes(file.lines[index]) - count_bytes(line))
        for index, line in enumerate(cell.lines, cell.start)
    ]
    return parse_snippet(cell.lines, origins)


def _parse_notebook(display_path: str, content: bytes) -> ParsedSource:
    document = ParsedSource()
    for source in extract_code_cells(content, MAX_CODE_BYTES):
        # A cell that does not parse is kept with an empty body, for its ignore comments.
        cell = ParsedCell(display_path, source.lines, [], source.number, source.file_lines, source.output)
        document.cells.append(cell)
        try:
            cell.lines, cell.body = parse_cell(source.lines)
        except _PARSE_ERRORS as error:
            document.gaps.append(_describe_parse_error(cell, error, cell.lines))
    return document


def _describe_parse_error(
    cell: ParsedCell, error: Exception, cell_lines: list[str] | None = None, first_line: int = 1
) -> AnalysisGap:
    """Return the gap of a whole script, or of the notebook cell `cell_lines`, which starts at `first_line`."""
    subject = "the cell" if cell_lines else "the file"
    severity: Severity = "error"
    if cell_lines:
        severity = "warning" if any(map(_CODE_SYNTAX.search, cell_lines)) else "note"
    location = cell.locate_span(first_line) if cell_lines else Location(cell.path)
    if isinstance(error, RecursionError | MemoryError):  # The parser raises either when its stack is full.
        cause = f"{subject} is nested too deeply for Python's parser"
        return AnalysisGap(location, cause, "split its longest statement", severity)
    if not isinstance(error, SyntaxError) or not error.lineno:
        return AnalysisGap(location, f"{subject} is not Python source text", "save it as UTF-8", severity)
    location = cell.locate_span(min(error.lineno, len(cell.lines)))
    column = max(min(error.offset or 1, len(location.source or "")), 1)
    location = replace(location, column=column, end_column=column + 1)
    return AnalysisGap(location, f"{subject} does not parse: {error.msg:.200}", "correct the syntax", severity)
