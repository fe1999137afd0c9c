"""Finds the code cells of notebooks that are saved as scripts or as Markdown.

A cell is a range of the file's lines. Each of its lines is a suffix of the file's line, apart from its indent.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct

from leakcheck.core.notebook_detection import PYTHON_CHUNK

_COLAB_NOTICE = "# Commented out IPython magic"
_JUPYTEXT_HEADERS = ("# jupyter:", "#   jupytext:")
_DATABRICKS_SEPARATOR = re.compile(r"# COMMAND -{5,}\s*$")
_DATABRICKS_PREFIX = re.compile(r"^# (?:MAGIC ?|DBTITLE .*|Databricks notebook source.*)")
# The cell markers of jupytext's percent and light formats, and of VS Code and Spyder.
_CELL_MARKER = re.compile(r"# ?%%(?:\s|$)|# \+(?:\s*$| \w+=| \{| \[)|# -\s*$")
_NON_CODE_MARKER = re.compile(r"\[(?:markdown|md|raw)\]|\blanguage=|\bactive=\"\"")
_MAGIC = r"(?:(?:\w[\w, ]*+= ?)?%{1,2}(?:time|timeit|prun|memit|run|capture|writefile)\b|!\s*python)"
_MAGIC_COMMENT = re.compile(rf"^([ \t]*+)# ?(?={_MAGIC})")
_COLAB_MAGIC_COMMENT = re.compile(rf"^# (?=\s*+{_MAGIC})")
_FENCE = re.compile(r"\s*+(`{3,}+|~{3,}+)\s*+([^`]*+)$")
_PLAIN_PYTHON_FENCE = re.compile(r"i?python3?\b")
_DISABLED_FENCE = re.compile(r"""\beval\s*=\s*F|\.noeval|\bactive=["'](?![^"']*ipynb)|\bdisabled=["']true""")
_DISABLED_CELL = re.compile(r"\s*(?:#\s?\|\s*eval:\s*false\b|:?tags:.*\bskip-execution\b)", re.IGNORECASE)
_CELL_OPTION = re.compile(r"\s*:[\w-]+:")
_INCLUDE = re.compile(r"\s*\{\{<\s*include\s+(\S+\.qmd)\s*>\}\}")


class TextCell(Struct, frozen=True):
    """The code in the file's lines from the 0-based index `start`."""

    start: int
    lines: list[str]


def iter_databricks_cells(lines: list[str]) -> Iterator[TextCell]:
    """Yield the cells of a Databricks source file, without their titles and `# MAGIC` prefixes."""
    for start, end in _iter_ranges(lines, _DATABRICKS_SEPARATOR):
        cell_lines = [_DATABRICKS_PREFIX.sub("", _DATABRICKS_SEPARATOR.sub("", line)) for line in lines[start:end]]
        first_index = next((index for index, line in enumerate(cell_lines) if line.strip()), None)
        if first_index is not None:
            # Here a query may start on the magic's line and continue below it.
            cell_lines[first_index] = re.sub(r"^\s*%sql\b", "%%sql", cell_lines[first_index])
            yield TextCell(start, cell_lines)


def list_script_cells(lines: list[str]) -> list[TextCell]:
    """Return the cells of a jupytext or Colab script if it has a magic that affects the analysis, and else none."""
    if any(line.startswith(_COLAB_NOTICE) for line in lines):
        return list(_iter_colab_cells(lines))
    has_magics = any(_MAGIC_COMMENT.match(line) or line.startswith("%%") for line in lines)
    has_cells = any(_CELL_MARKER.match(line) or line.startswith(_JUPYTEXT_HEADERS) for line in lines)
    return list(_iter_jupytext_cells(lines)) if has_magics and has_cells else []


def _iter_colab_cells(lines: list[str]) -> Iterator[TextCell]:
    """Colab comments out a line magic, or the whole of a magic cell, and writes a notice above that cell."""
    for start, end in _iter_ranges(lines, re.compile(_COLAB_NOTICE)):
        code_start = start
        if lines[start].startswith(_COLAB_NOTICE) and start + 1 < end and lines[start + 1].startswith("# %%"):
            code_start = next((index for index in range(start + 1, end) if not lines[index].startswith("#")), end)
            yield TextCell(start + 1, [line[2:] for line in lines[start + 1 : code_start]])
        if code_start < end:
            yield TextCell(code_start, [_COLAB_MAGIC_COMMENT.sub("", line) for line in lines[code_start:end]])


def _iter_jupytext_cells(lines: list[str]) -> Iterator[TextCell]:
    """Yield the code cells of a script in the percent or light format, with their magics uncommented."""
    uncommented = [_MAGIC_COMMENT.sub(r"\1", line) for line in lines]
    for start, end in _iter_ranges(lines, _CELL_MARKER):
        has_marker = bool(_CELL_MARKER.match(lines[start]))
        if has_marker and _NON_CODE_MARKER.search(lines[start]):
            yield TextCell(start, lines[start:end])
            continue
        # In the light format, a cell without markers ends at a blank line.
        is_delimited = has_marker and not lines[start].startswith("# -")
        boundaries, is_magic_cell = [start], False
        for index in range(start, end):
            if uncommented[index].startswith("%%") and not (is_magic_cell and is_delimited):
                boundaries.append(index)
                is_magic_cell = True
            elif is_magic_cell and not is_delimited and not lines[index - 1] and lines[index][:1].strip():
                boundaries.append(index)
                is_magic_cell = False
        for first, last in pairwise([*boundaries, end]):
            if first < last:
                yield TextCell(first, uncommented[first:last])


def iter_markdown_cells(lines: list[str], has_plain_fence_cells: bool) -> Iterator[TextCell]:
    """Yield the Python cells that a Markdown notebook executes. `has_plain_fence_cells` includes "```python" blocks."""
    fence, start, is_python = "", 0, False
    for index, line in enumerate([*lines, None]):
        match = None if line is None else _FENCE.match(line)
        if not fence and match:
            fence, start, info = match[1], index + 1, match[2]
            is_python = bool(PYTHON_CHUNK.match(info) or (has_plain_fence_cells and _PLAIN_PYTHON_FENCE.match(info)))
            is_python &= not _DISABLED_FENCE.search(info)
        elif not fence and line and (include := _INCLUDE.match(line)):
            yield TextCell(index, [f"%run -i {include[1]}"])
        elif fence and (line is None or (match and match[1].startswith(fence) and not match[2])):
            fence, cell_lines = "", lines[start:index]
            if is_python and cell_lines and not any(map(_DISABLED_CELL.match, cell_lines)):
                yield TextCell(start, _remove_options(cell_lines))


def _remove_options(lines: list[str]) -> list[str]:
    """Return `lines` with the leading options of a MyST or Quarto cell replaced by empty lines."""
    stripped = [line.strip() for line in lines]
    count = stripped.index("---", 1) + 1 if stripped[0] == "---" and "---" in stripped[1:] else 0
    while count < len(lines) and (_CELL_OPTION.match(lines[count]) or stripped[count].startswith("#|")):
        count += 1
    return [""] * count + lines[count:]


def _iter_ranges(lines: list[str], marker: re.Pattern[str]) -> Iterator[tuple[int, int]]:
    """Yield the index ranges into which the lines that match `marker` divide `lines`. Each starts with its marker."""
    return pairwise([0, *(index for index, line in enumerate(lines) if index and marker.match(line)), len(lines)])
