"""Argument binding by real signatures, and the conditions of the spec's `calls`."""

from pathlib import Path

import pytest

import leakcheck

SCRIPT = """
import pandas as pd
import clinic
from sklearn import linear_model, model_selection, preprocessing
X, y = pd.read_csv("features.csv"), pd.read_csv("target.csv")
model_selection.cross_val_score(linear_model.Ridge(), {features}, y)
"""
SPEC = """
calls:
  - names: [clinic.whiten]
    does: preprocessing
    takes: [X, method, scope]
    when: {method: ["zca*"]}
    unless: {scope: [row]}
  - names: [clinic.whiten]
    does: keep
"""


@pytest.mark.parametrize(
    ("features", "is_leak"),
    [
        ("preprocessing.minmax_scale(X)", True),
        ("preprocessing.minmax_scale(X=X, axis=1)", False),
        ("preprocessing.normalize(X)", False),
        ("preprocessing.normalize(X, 'l1', axis=0)", True),
        ("X - X.quantile(1)", True),
        ("X - X.quantile(0.5, 1)", False),
        ("clinic.whiten(X, 'ZCA-cor')", True),
        ("clinic.whiten(X, method='zca', scope='column')", True),
        ("clinic.whiten(X, 'zca', 'row')", False),
        ("clinic.whiten(X, 'log')", False),
    ],
)
def test_arguments_select_the_effect(features, is_leak):
    Path("leakcheck.yaml").write_text(SPEC)
    Path("train.py").write_text(SCRIPT.format(features=features))
    report = leakcheck.check("train.py")
    assert [finding.rule for finding in report.findings] == ["preprocessing-on-held-out"] * is_leak
    assert not report.skipped


@pytest.mark.parametrize("name", ["boosting", "display", "methods", "sql", "tuning"])
def test_project_module_may_have_name_of_description_file(name):
    Path(f"{name}.py").write_text("def center(X):\n    return X - X.mean()")
    Path("model.py").write_text(f"import {name}\n" + SCRIPT.format(features=f"{name}.center(X)"))
    assert [finding.location.path for finding in leakcheck.check("model.py").findings] == [f"{name}.py"]
