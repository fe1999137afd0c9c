"""The libraries that `leakcheck audit` imports in a new process."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import leakcheck
from leakcheck.output.html.page import TEMPLATES_DIRECTORY

LIST_MODULES = """
import sys
from leakcheck.cli.main import main
main(sys.argv[1:])
print(*sys.modules, file=sys.stderr)
"""


def audit_in_new_process(*arguments):
    command = [sys.executable, "-c", LIST_MODULES, "audit", "--no-cache", "--format", "json", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    return json.loads(process.stdout), set(process.stderr.split())


def write_splits(table, suffix):
    for name, rows in {"train": table[:300], "test": table[300:]}.items():
        if suffix == "csv":
            rows.to_csv(f"{name}.csv", index=False)
        else:
            rows.to_json(f"{name}.jsonl", orient="records", lines=True)
    return "--train", f"train.{suffix}", "--test", f"test.{suffix}", "--target", "y"


def test_clean_audit_imports_no_slow_library(rng):
    table = pd.DataFrame({"x": rng.normal(size=400), "c": rng.choice(list("abc"), 400), "y": rng.integers(0, 2, 400)})
    _, modules = audit_in_new_process(*write_splits(table, "csv"), "--html", "report.html")
    assert "scipy.special" in modules
    assert modules.isdisjoint({"pandas", "sklearn", "scipy.stats", "unittest"})


def test_report_writes_no_file_that_an_uninstall_would_leave(rng):
    table = pd.DataFrame({"x": rng.normal(size=400), "y": rng.integers(0, 2, 400)})
    audit_in_new_process(*write_splits(table, "csv"), "--html", "report.html")
    directories = Path(leakcheck.__file__).parent, TEMPLATES_DIRECTORY
    assert {path.suffix for directory in directories for path in directory.rglob("__pycache__/*")} <= {".pyc"}


def test_lazy_imports_change_no_model_and_spare_pandas(cli, rng):
    table = pd.DataFrame(rng.normal(size=(1200, 4))).add_prefix("x")
    table.loc[300:, "x0"] += 0.6
    table["y"] = (table.x0 + np.where(table.index < 300, 1, -1) * table.x1 + rng.normal(size=1200) > 0).astype(int)
    table.iloc[-50:] = table.iloc[:50].to_numpy()
    arguments = write_splits(table, "csv")
    result, modules = audit_in_new_process(*arguments)
    assert {"sklearn.tree", "sklearn.linear_model"} <= modules
    assert modules.isdisjoint({"pandas", "scipy.stats"})
    assert result == cli("audit", "--no-cache", "--format", "json", *arguments).json


def test_arrow_converts_pandas_objects_once_pandas_is_needed(cli, rng):
    mixed_values = pd.Series(rng.normal(size=400), dtype=object).mask(rng.random(400) < 0.5, "none")
    arguments = write_splits(pd.DataFrame({"x": mixed_values, "y": rng.integers(0, 2, 400)}), "jsonl")
    result, modules = audit_in_new_process(*arguments)
    assert "pandas" in modules
    assert result == cli("audit", "--no-cache", "--format", "json", *arguments).json
