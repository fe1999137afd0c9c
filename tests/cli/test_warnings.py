"""No library's warning reaches the user, and the caller's warning filters survive an audit."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
from projects import build_leaky_table

from leakcheck.stats.learner import fit_regressor

SPEC_FLAGS = ["--train", "train.csv", "--test", "test.parquet", "--target", "y", "--group", "who", "--time", "at"]
API_SCRIPT = """
import warnings
import leakcheck

def run_audit():
    leakcheck.audit(train="train.csv", test="test.parquet", target="y", group="who", time="at")

run_audit()  # Libraries add filters when they are first imported.
warnings.resetwarnings()
run_audit()
assert warnings.filters == [], warnings.filters
"""
COMMANDS = {
    "audit": (["-m", "leakcheck", "audit", *SPEC_FLAGS, "--html", "report.html", "--no-cache"], 1),
    "init": (["-m", "leakcheck", "init"], 0),
    "api": (["-c", API_SCRIPT], 0),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_stderr_is_empty(name, rng):
    frame = build_leaky_table(rng, 1200).drop(columns="fold")
    frame[frame.split == "train"].drop(columns="split").to_csv("train.csv", index=False)
    frame[frame.split == "test"].drop(columns="split").to_parquet("test.parquet")
    arguments, expected_status = COMMANDS[name]
    process = subprocess.run([sys.executable, "-W", "default", *arguments], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (expected_status, "")


def test_fitting_extra_trees_does_not_replace_the_warning_filters(rng, monkeypatch):
    matrix, targets = rng.normal(size=(200, 3)).astype(np.float32), rng.normal(size=(200, 1))

    def fit_and_predict():
        return fit_regressor(matrix, np.zeros(3, bool), targets, 0, is_fully_grown=True).predict(matrix)

    expected = fit_and_predict()
    with monkeypatch.context() as patch:
        patch.setattr(warnings, "catch_warnings", None)
        actual = fit_and_predict()
    assert np.array_equal(actual, expected)
