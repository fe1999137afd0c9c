"""A unit of parsed source code, and the locations in it."""

import ast

from msgspec import Struct

from leakcheck.findings import Location

_DATABRICKS_HEADER = "# Databricks notebook source"


class ParsedCell(Struct, eq=False):
    """The source lines and statements of a script, or of the notebook cell `number`."""

    path: str
    lines: list[str]
    body: list[ast.stmt]
    number: int | None = None
    # For each line of a notebook's cell, its line in the JSON.
    file_lines: list[int] | None = None
    # The saved text output of a notebook's cell that reports missing values.
    output: str = ""

    @property
    def is_databricks(self) -> bool:
        return self.lines[0].startswith(_DATABRICKS_HEADER)

    def locate_span(self, line: int, start: int = 0, end: int | None = None) -> Location:
        """Return the location of a range in the 1-based `line`. `start` and `end` are UTF-8 offsets, as in `ast`."""
        source = self.lines[line - 1]
        if source.isascii():
            column, end_column = len(source[:start]) + 1, len(source[:end]) + 1
        else:
            encoded = source.encode(errors="replace")
            column, end_column = (len(encoded[:offset].decode(errors="ignore")) + 1 for offset in (start, end))
        file_line = self.file_lines[line - 1] if self.file_lines else None
        return Location(self.path, line, self.number, column, end_column, source, file_line=file_line)
