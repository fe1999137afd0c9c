"""Sample programs and projects for the tests of `check`."""

import json
import random
from pathlib import Path

IMPORTS = """\
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
rows = pd.read_csv("rows.csv")
X, y = rows.drop(columns="y"), rows["y"]
"""
SCORING = """\
a, b, ya, yb = train_test_split(X, y)
print(Ridge().fit(a, ya).score(b, yb))
"""
CLEAN = IMPORTS + SCORING
LEAKY = IMPORTS + "X = StandardScaler().fit_transform(X)\n" + SCORING


def write_files(files):
    """Write each text in `files` to its path, creating directories as needed."""
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")


def build_notebook(*sources):
    """Return notebook JSON in Jupyter's layout: one Markdown cell, then a code cell for each of `sources`."""
    cells = [{"cell_type": "markdown", "metadata": {}, "source": ["# A study"]}] + [
        {"cell_type": "code", "metadata": {}, "outputs": [], "source": source.splitlines(keepends=True)}
        for source in sources
    ]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}, indent=1)


def list_findings(run):
    """Return the sorted (path, line, rule) of the findings in a run's JSON output."""
    return sorted((finding["path"], finding["line"], finding["rule"]) for finding in run.json["findings"])


def write_overlapping_data(duplicate_count=30):
    """Write a spec and its data, in which `duplicate_count` test rows duplicate training rows."""
    rng = random.Random(0)
    rows = [",".join([*(f"{rng.random():.6f}" for _ in "abcde"), str(rng.randint(0, 1))]) for _ in range(400)]
    write_files(
        {
            "data/train.csv": "\n".join(["a,b,c,d,e,y", *rows[:300]]),
            "data/test.csv": "\n".join(["a,b,c,d,e,y", *rows[300:], *rows[:duplicate_count]]),
            "leakcheck.yaml": "target: y\ndata:\n  train: data/train.csv\n  test: data/te*.csv\n",
        }
    )
