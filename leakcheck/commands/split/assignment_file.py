"""Writes the assignment file, a CSV file with one line per input row."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from leakcheck.commands.split.planning import SplitResult
from leakcheck.commands.split.writers import open_csv_writer
from leakcheck.core.atomic_write import write_atomically
from leakcheck.tables.table import Table

WRITE_BATCH_ROWS = 200_000


def write_assignment(split: SplitResult, path: Path, mode: int) -> None:
    """Write each row's file, row number, split and fold to `path`, with the file mode `mode`."""
    assignment, main_scheme = split.assignment, split.assignment.main_scheme
    columns = {
        "split": main_scheme.split_names,
        **({"fold": main_scheme.fold_names} if split.plan.fold_sizes else {}),
        "reason": main_scheme.unused_reasons,
    }
    for name, scheme in assignment.backtest_schemes.items():
        column_name = name.replace(" ", "_")
        columns |= {column_name: scheme.split_names, f"{column_name}_reason": scheme.unused_reasons}
    by_row_class = pa.table(columns)
    schema = pa.schema([("path", pa.string()), ("file_row", pa.int64()), *by_row_class.schema])
    with write_atomically(path, mode) as temporary_path, open_csv_writer(temporary_path, schema) as write_table:
        for file in split.facts.get(Table).files:
            # A spreadsheet would run a name such as =a.csv as a formula.
            name = f"./{file.name}" if file.name[0] in "=+-@" else file.name
            for start in range(0, file.row_count, WRITE_BATCH_ROWS):
                indices = np.arange(start, min(start + WRITE_BATCH_ROWS, file.row_count))
                assignments = by_row_class.take(
                    assignment.row_class_ids[file.start_position + indices] % len(by_row_class)
                )
                write_table(pa.table([pa.repeat(name, len(indices)), indices + 1, *assignments.columns], schema=schema))
