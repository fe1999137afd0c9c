"""Feature code that reads the future, and similar code that does not, from the case files in point_in_time/.

A case starts at a line `## title`. Its text is `features.sql`, or in `pandas.cases` and `queries_in_python.cases` the
middle of `train.py`. `--- path` starts another file, and `--- spec` holds keys that replace those of SPEC. A comment
such as `-- error look-ahead` marks the line of each expected finding, and no other finding is allowed.
"""

import re
from pathlib import Path

import pytest
import yaml
from code_samples import write_files

import leakcheck

SPEC = {
    "target": "churned",
    "time": "cutoff",
    "predicts": "later-period",
    "sources": {
        "orders": {"key": "customer_id", "time": "ordered_at"},
        "refunds": {"key": "customer_id", "time": "refunded_at"},
        "tickets": {"key": "customer_id", "time": "opened_at", "available_at": "loaded_at"},
    },
}
PYTHON_START = """\
import duckdb, numpy as np, pandas as pd, polars as pl
from datetime import timedelta
from sklearn.linear_model import LogisticRegression
labels, orders = pd.read_csv("data/labels.csv"), pd.read_csv("data/orders.csv", parse_dates=["ordered_at"])
def score(table, names=None):
    train, test = table[table["cutoff"] < "2024-01-01"], table[table["cutoff"] >= "2024-01-01"]
    if names is None:
        X, X_test = (part.drop(columns=["customer_id", "cutoff", "churned"]) for part in (train, test))
    else:
        X, X_test = train[names], test[names]
    print(LogisticRegression().fit(X, train["churned"]).score(X_test, test["churned"]))
"""
CASES = {
    f"{path.stem}: {title}": text
    for path in sorted((Path(__file__).parent / "point_in_time").glob("*.cases"))
    for title, text in re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", path.read_text())
}


@pytest.mark.parametrize("title", CASES)
def test_case_reports_expected_findings(title):
    first_text, *parts = re.split(r"(?m)^--- (.*)\n", CASES[title])
    is_python = title.startswith(("pandas:", "queries_in_python:"))
    files = {"train.py": PYTHON_START + first_text} if is_python else {"features.sql": first_text}
    spec = SPEC | {"code": list(files)}
    files |= dict(zip(parts[::2], parts[1::2], strict=True))
    spec |= yaml.safe_load(files.pop("spec", "{}"))
    write_files(files | {"leakcheck.yaml": yaml.safe_dump(spec)})
    expected = {
        (Path(name).name, line_number, severity, rule)
        for name, text in files.items()
        for line_number, line in enumerate(text.splitlines(), 1)
        for severity, rule in re.findall(r"(?:#|--) (error|warning|note) ([a-z-]+)", line)
    }
    report = leakcheck.check(".", select=["look-ahead", "target-in-features", "unparsed-code"])
    assert {
        (Path(finding.location.path).name, finding.location.line, finding.severity, finding.rule)
        for finding in report.findings
    } == expected
    assert report.to_dict()["faults"] == []
    assert bool(report.skipped) == ("not checked" in title or any("unparsed-code" in key for key in expected))
