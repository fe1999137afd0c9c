"""Reads and caches the source files of a run, and finds their ignore comments."""

import ast
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct

from leakcheck.core.file_discovery import is_directory, is_file
from leakcheck.core.patterns import compile_lazily
from leakcheck.findings import Location
from leakcheck.flow.cells import ParsedCell
from leakcheck.flow.file_parsing import parse_file
from leakcheck.flow.gaps import AnalysisGap

# The total size of the files whose syntax trees are cached. It holds what one script of a large package imports.
# A typical tree takes 20 times its source's size.
MAX_CACHED_CHARACTERS = 12_000_000
# In bytes, on every common file system.
MAX_FILE_NAME_BYTES = 255

_IGNORE_DIRECTIVE = rb"\s*leakcheck:\s*ignore\b(?:\[([^\]]*)\])?"
_IGNORE_COMMENT = compile_lazily(rb"#" + _IGNORE_DIRECTIVE)


class IgnoreComment(Struct, frozen=True):
    """A `# leakcheck: ignore[...]` comment, which suppresses the findings of `rules` on its line."""

    location: Location
    rules: tuple[str, ...]
    # The text after the brackets, up to any further comment.
    reason: str | None = None


class Script(Struct, frozen=True):
    """A script or notebook to interpret as `__main__`."""

    path: Path
    # Its command line and working directory, where a shell command gives them.
    arguments: tuple[str, ...] = ()
    working_directory: Path | None = None


class FileRecord(Struct, frozen=True):
    """What is kept of a file after its syntax tree is evicted."""

    gaps: list[AnalysisGap]
    ignore_comments: list[IgnoreComment]


class _CacheEntry(Struct, frozen=True):
    cells: list[ParsedCell]
    record: FileRecord
    character_count: int


class SourceReader:
    """Reads and caches the source files of one run, and collects their ignore comments and gaps."""

    def __init__(self, track_dependency: Callable[[Path], None]) -> None:
        self.track_dependency = track_dependency
        # Each file that was read, in order of first use.
        self.file_records: dict[Path, FileRecord] = {}
        # The scripts that the current program wrote with `%%writefile`, and those that it has not read since.
        self.written_cells: dict[Path, list[ParsedCell]] = {}
        self.unused_paths: dict[Path, None] = {}
        self.parsed_character_count = 0
        self.imported_paths: set[Path] = set()
        # Least recently used first.
        self._cache: dict[Path, _CacheEntry] = {}
        self._cached_character_count = 0

    def read_cells(self, path: Path) -> list[ParsedCell] | None:
        """Return the cells of `path`, or None if there is no such file."""
        self.unused_paths.pop(path, None)
        if cells := self.written_cells.get(path):
            return cells
        if (entry := self._cache.pop(path, None)) is None:
            if not self.has_file(path):
                return None
            entry = _read_file(path)
            self._cached_character_count += entry.character_count
            self.parsed_character_count += entry.character_count
        self._cache[path], self.file_records[path] = entry, entry.record
        while self._cached_character_count > MAX_CACHED_CHARACTERS:
            self._cached_character_count -= self._cache.pop(next(iter(self._cache))).character_count
        return entry.cells

    def discard_unless_imported(self, path: Path) -> None:
        """Discard the syntax tree of `path`, unless some program has imported it."""
        if path not in self.imported_paths and (entry := self._cache.pop(path, None)):
            self._cached_character_count -= entry.character_count

    def clear_written_scripts(self) -> None:
        """Discard the scripts that one program wrote, before the next is interpreted."""
        self.written_cells, self.unused_paths = {}, {}

    def has_file(self, path: Path) -> bool:
        """Return whether `path` is a file or a written script, and track it as a dependency."""
        if _is_invalid_path(path):
            return False
        self.track_dependency(path)
        return path in self.written_cells or is_file(path)

    def is_directory(self, path: Path) -> bool:
        """Return whether `path` is a directory, and track it as a dependency unless it is a file."""
        if not (is_file(path) or _is_invalid_path(path)):
            self.track_dependency(path)
        return is_directory(path)


def _read_file(path: Path) -> _CacheEntry:
    source = parse_file(path)
    comments = [comment for cell in source.cells for comment in _iter_ignore_comments(cell)]
    character_count = sum(len(cell.lines) + sum(map(len, cell.lines)) for cell in source.cells)
    return _CacheEntry(source.cells, FileRecord(source.gaps, comments), character_count)


def _is_invalid_path(path: Path) -> bool:
    """Return whether no file could have `path`, which an import statement may still name."""
    encoded = path.as_posix().encode(errors="replace")
    return b"\0" in encoded or max(map(len, encoded.split(b"/"))) > MAX_FILE_NAME_BYTES


def _iter_ignore_comments(cell: ParsedCell) -> Iterator[IgnoreComment]:
    if "leakcheck:" not in "".join(cell.lines):
        return
    line_numbers = {line_number for line_number, line in enumerate(cell.lines, 1) if "leakcheck:" in line}
    literal_ends = _find_literal_ends(cell, line_numbers)
    for line_number in sorted(line_numbers):
        line = cell.lines[line_number - 1].encode()
        if match := _IGNORE_COMMENT.search(line, literal_ends.get(line_number, 0)) or re.search(
            rb"--" + _IGNORE_DIRECTIVE,
            line,  # An SQL comment may be inside a string.
        ):
            rules = filter(None, map(str.strip, (match[1] or b"").decode().split(",")))
            reason = re.match(r"[\s:,-]*(\w[^#]*)", line[match.end() :].decode())
            location = cell.locate_span(line_number, match.start())
            yield IgnoreComment(location, tuple(dict.fromkeys(rules)), reason[1].strip() if reason else None)


def _find_literal_ends(cell: ParsedCell, line_numbers: set[int]) -> dict[int, int]:
    """Map each of `line_numbers` to the byte offset at which its last literal ends, and a comment can start."""
    ends: dict[int, int] = {}
    for node in ast.walk(ast.Module(cell.body, [])):
        if isinstance(node, ast.Constant) and (last_line := node.end_lineno):
            for line_number in line_numbers.intersection(range(node.lineno, last_line + 1)):
                end = (node.end_col_offset or 0) if line_number == last_line else sys.maxsize
                ends[line_number] = max(ends.get(line_number, 0), end)
    return ends
