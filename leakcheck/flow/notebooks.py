"""Extracts the code cells of a notebook, with their line numbers in its JSON."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator

import msgspec
from msgspec import Struct, field

from leakcheck.flow.gaps import SourceReadError

# The longest real notebooks have about a thousand cells.
MAX_CELLS = 20_000
# A report of missing values has one short line for each column, and Colab adds a copy in HTML.
MAX_OUTPUT_BYTES = 100_000

# Jupyter reads and writes two things that strict JSON forbids.
_NON_FINITE_NUMBER = re.compile(rb" (?:NaN|-?Infinity)(?=,?\r?\n)")
# Group 1 matches what must be kept: an escaped backslash, or a complete surrogate pair.
_LONE_SURROGATE = re.compile(rb"\\(?:(\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|ud[89a-f][0-9a-f]{2})")


class CodeCell(Struct, frozen=True):
    """The source of one code cell. `number` is 1-based, and counts Markdown cells too."""

    number: int
    lines: list[str]
    # For each line, its line in the JSON.
    file_lines: list[int]
    # The saved text output, if the cell reports missing values.
    output: str


class _Cell(Struct):
    cell_type: str
    source: msgspec.Raw
    outputs: msgspec.Raw = msgspec.Raw(b"[]")


class _Output(Struct):
    text: str | list[str] = ""
    data: _PlainText | None = None


class _PlainText(Struct):
    text: str | list[str] = field(default="", name="text/plain")


class _Language(Struct):
    language: str = ""
    name: str = ""


class _Metadata(Struct):
    kernelspec: _Language | None = None
    language_info: _Language | None = None


class _Notebook(Struct):
    cells: list[_Cell]
    metadata: _Metadata = field(default_factory=_Metadata)


def extract_code_cells(content: bytes, max_code_bytes: int) -> list[CodeCell]:
    """Return the code cells without decoding images or Markdown. Raises `SourceReadError` for an invalid file."""
    if content.count(b'"cell_type"') > MAX_CELLS:
        raise SourceReadError(f"the notebook has over {MAX_CELLS:,} cells", "split it into several")
    content = _to_strict_json(content)
    try:
        notebook = msgspec.json.decode(content, type=_Notebook)
        _require_python(notebook.metadata)
        if sum(len(cell.source) for cell in notebook.cells if cell.cell_type == "code") > max_code_bytes:
            raise SourceReadError(f"the notebook has over {max_code_bytes:,} bytes of code", "move its data to files")
        located_cells = zip(notebook.cells, _iter_first_lines(notebook, content), strict=True)
        return [
            _decode_cell(cell, number, first_line)
            for number, (cell, first_line) in enumerate(located_cells, 1)
            if cell.cell_type == "code"
        ]
    except RecursionError:
        raise SourceReadError("the notebook's JSON is nested too deeply", "clear its outputs") from None
    except msgspec.DecodeError, UnicodeDecodeError:
        raise SourceReadError(
            "the notebook is truncated, or is not UTF-8 JSON in notebook format 4",
            "restore it, or open it in Jupyter and save it",
        ) from None


def _to_strict_json(content: bytes) -> bytes:
    """Remove a byte order mark, and replace non-finite numbers and lone surrogates with 0. Line numbers are kept."""
    content = content.removeprefix(BOM_UTF8)
    # The substring tests are several times faster than the patterns, and most notebooks match neither.
    if b" NaN" in content or b"Infinity" in content:
        content = _NON_FINITE_NUMBER.sub(b" 0", content)
    if b"\\ud" in content:
        content = _LONE_SURROGATE.sub(lambda match: match[0] if match[1] else b"0", content)
    return content


def _require_python(metadata: _Metadata) -> None:
    kernel, language_info = metadata.kernelspec or _Language(), metadata.language_info or _Language()
    language = kernel.language or language_info.name or "python"
    if "python" not in language.lower():
        raise SourceReadError(f"the notebook is written in {language:.20}", "only Python is analyzed", severity=None)


def _decode_cell(cell: _Cell, number: int, first_line: int) -> CodeCell:
    lines = re.split(r"\r\n|\r|\n", "".join(msgspec.json.decode(cell.source, type=str | list[str])))
    # Jupyter writes one source line per JSON line, starting below the opening bracket.
    newline_count = bytes(cell.source).count(b"\n")
    return CodeCell(
        number,
        lines,
        [first_line + min(line_number, max(newline_count - 1, 0)) for line_number in range(1, len(lines) + 1)],
        _decode_output(cell),
    )


def _decode_output(cell: _Cell) -> str:
    """Return the text output of `cell` if it reports missing values, and otherwise an empty string."""
    if len(cell.outputs) > MAX_OUTPUT_BYTES or not re.search(rb"\.(isna|isnull|info)\(\)", cell.source):
        return ""
    try:
        outputs = msgspec.json.decode(cell.outputs, type=list[_Output])
    except msgspec.DecodeError, UnicodeDecodeError:
        return ""
    return "\n".join("".join((output.data or output).text) for output in outputs)


def _iter_first_lines(notebook: _Notebook, content: bytes) -> Iterator[int]:
    """Yield the JSON line on which each cell's source starts."""
    position, line = 0, 1
    for cell in notebook.cells:
        start = max(content.find(cell.source, content.find(b'"source"', position)), position)
        line += content.count(b"\n", position, start)
        position = start
        yield line
