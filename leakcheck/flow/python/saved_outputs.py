"""Reads which columns have no missing value from a notebook's saved output of `isna().sum()` or `info()`."""

import ast
import re

from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.values import OTHER_COLUMNS, Completeness, has_data_kind

_REPORT_CALL = r"(?:print\(|display\()?(\w+)\.(?:info\(\)|is(?:na|null)\(\)\.(?:sum|any)\(\)(?:\.sort_v.*)?)\)?"
# A line of a printed Series of counts or Booleans, and a line of `info()`. Single spaces may occur inside a name.
_SERIES_LINE = r"^((?:\S++ )*?\S++) {2,}+(\d+|True|False)$"
_INFO_LINE = r"^(?: *+\d++ {2,}+)?((?:\S++ )*?\S++) ++(\d+) non-null"


def apply_saved_output(interpreter: Interpreter, node: ast.Expr) -> None:
    """If `node` reports the missing values of a table, mark the columns for which the cell's output shows none."""
    frame = interpreter.frames[-1]
    match = re.fullmatch(_REPORT_CALL, ast.unparse(node)) if node in frame.cell.body else None
    if not (match and has_data_kind(table := frame.scope.variables.get(match[1]), "table")):
        return
    has_missing = _parse_missing_columns(frame.cell.output)
    levels: dict[str, Completeness] = {
        name: "unknown" if is_missing else "likely" for name, is_missing in has_missing.items()
    }
    # The output may predate the last edit, so it proves nothing, and does not override what the code proves.
    table.completeness = table.completeness | {
        name: level for name, level in levels.items() if table.get_completeness(name) != "proven"
    }


def _parse_missing_columns(output: str) -> dict[str, bool]:
    """Return whether each column has missing values in any report in `output`. OTHER_COLUMNS means all are listed."""
    entries: list[tuple[str, bool]] = []
    for report in output.split("<class 'pandas.")[1:]:
        if row_count := re.search(r"Index: (\d+) entries", report):
            counts = re.findall(_INFO_LINE, report, re.MULTILINE)
            entries += [(name, count != row_count[1]) for name, count in counts]
    entries += [(name, count not in ("0", "False")) for name, count in re.findall(_SERIES_LINE, output, re.MULTILINE)]
    if entries and "Length: " not in output:  # pandas prints the length of a truncated Series.
        entries.append((OTHER_COLUMNS, False))
    return dict(sorted(entries, key=lambda entry: entry[1]))
