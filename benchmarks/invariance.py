"""Whether each planted leak is still found in a larger, a wider and a differently stored table.

    python benchmarks/invariance.py SEED ROW_COUNT[:UNRELATED_COLUMN_COUNT]...

It prints, for each size, what was found in frames and in reordered files.
"""

import sys
import time
from contextlib import chdir
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from leak_scenarios import LEAKS, PlantedLeak
from scenarios import split_table
from tables import Rng

import leakcheck
from leakcheck.findings import Finding

WRITERS = {
    "csv": lambda rows, path: rows.to_csv(path, index=False),
    "parquet": lambda rows, path: rows.to_parquet(path, index=False),
    "jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True, date_format="iso"),
    "feather": lambda rows, path: rows.reset_index(drop=True).to_feather(path),
}


def build_leaky_table(rng: Rng, leak: PlantedLeak, row_count: int, unrelated_count: int = 0) -> pd.DataFrame:
    """Return `row_count` rows with `leak`, which is planted after `unrelated_count` columns are added."""
    return leak.plant(rng, add_unrelated_columns(rng, leak.generate(rng, row_count), unrelated_count))


def add_unrelated_columns(rng: Rng, table: pd.DataFrame, column_count: int) -> pd.DataFrame:
    """Return `column_count` independent columns of several types, followed by those of `table`."""
    size = len(table)
    generators = (
        lambda: rng.normal(size=size).round(4),
        lambda: rng.poisson(4, size),
        lambda: rng.choice(["north", "south", "east", "west"], size),
        lambda: np.where(rng.random(size) < 0.3, np.nan, rng.gamma(2, 9, size).round(2)),
    )
    columns = {f"extra_{index}": generators[index % len(generators)]() for index in range(column_count)}
    return pd.concat([pd.DataFrame(columns, table.index), table], axis=1)


def write_reordered_files(rng: Rng, rows: pd.DataFrame, split: str) -> list[str]:
    """Write the shuffled `rows` as one file per format, each with its own column order, and return the paths."""
    paths = []
    row_indices = np.array_split(rng.permutation(len(rows)), len(WRITERS))
    for suffix, indices in zip(rng.permutation(list(WRITERS)), row_indices, strict=True):
        paths.append(f"{split}.{suffix}")
        WRITERS[suffix](rows.iloc[indices, rng.permutation(rows.shape[1])], paths[-1])
    return paths


def find_leak(leak: PlantedLeak, table: pd.DataFrame, file_rng: Rng | None = None, **keys: Any) -> Finding | None:
    """Return the error or warning for `leak` in `table`. With `file_rng`, it is audited from reordered files."""
    arguments = split_table(table, **leak.spec_keys, **keys)
    if file_rng:
        arguments |= {split: write_reordered_files(file_rng, arguments[split], split) for split in ("train", "test")}
    report = leakcheck.audit(select=leak.rule, **arguments)
    assert not report.faults, report.faults
    findings = (finding for finding in report.findings if finding.severity != "note")
    return next((finding for finding in findings if leak.column in (None, *finding.columns)), None)


def main(seed: str, *sizes: str) -> None:
    """Print one line for each leak and size."""
    rng = np.random.default_rng(int(seed))
    with TemporaryDirectory() as directory, chdir(directory):
        for size in sizes:
            row_count, column_count, *_ = map(int, f"{size}:0".split(":"))
            for name, leak in LEAKS.items():
                table = build_leaky_table(rng, leak, row_count, column_count)
                start = time.process_time()
                findings = find_leak(leak, table), find_leak(leak, table, rng)
                cells = [f"{finding.severity} {finding.count}" if finding else "MISSED" for finding in findings]
                print(f"{size:12}{name:24}{cells[0]:16}{cells[1]:16}{time.process_time() - start:.1f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
