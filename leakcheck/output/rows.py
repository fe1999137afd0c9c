"""The flagged rows as CSV."""

from pathlib import Path

lazy import pandas as pd

from leakcheck.core.atomic_write import write_atomically

# A spreadsheet evaluates a cell that starts with one of these as a formula. A leading apostrophe prevents that.
_FORMULA_START = r"^([-=+@\t\r])"
# These identify a rows file, whichever release wrote it.
_LEADING_COLUMNS = ["rule", "split", "row", "other_split", "other_row", "path", "file_row"]


def save_rows(rows: pd.DataFrame, path: Path) -> None:
    """Write `rows` to `path` as CSV, with formulas escaped. The suffix of `path` selects the compression."""
    strings: pd.DataFrame = rows.select_dtypes("string")
    escaped_rows = rows.assign(
        **{name: strings[name].str.replace(_FORMULA_START, r"'\1", regex=True) for name in strings.columns}
    )
    with write_atomically(path) as temporary_path:
        escaped_rows.to_csv(temporary_path, index=False, float_format="%.4g")


def is_rows_file(path: Path) -> bool:
    """Return whether `path` is a CSV file that starts with `_LEADING_COLUMNS`, compressed as `save_rows` would."""
    try:
        return list(pd.read_csv(path, nrows=0).columns[: len(_LEADING_COLUMNS)]) == _LEADING_COLUMNS
    except Exception:  # Each decompressor has its own exceptions.
        return False
