"""Notebooks of each format and DVC pipelines, from the case files in projects/.

A case starts at a line `## title`, and `--- path` starts each of its files. In an .ipynb file, a line `~~` starts a
cell. `<setup>` and `<score>` stand for one line of code each. A comment such as `# error look-ahead` marks the line of
each expected finding, and no other finding is allowed. Something is skipped exactly if the title says "not checked".
"""

import re
from pathlib import Path

import pytest
from code_samples import build_notebook, write_files

import leakcheck

SNIPPETS = {
    "<setup>": (
        "import sys, pandas as pd; from sklearn.linear_model import Ridge; from sklearn.preprocessing import scale; "
        "from sklearn.model_selection import train_test_split; table = pd.read_csv('raw.csv'); "
        "X, y = table[['age']], table['y']"
    ),
    "<score>": "a, b, ya, yb = train_test_split(X, y); print(Ridge().fit(a, ya).score(b, yb))",
    "<leak>": "# error preprocessing-on-held-out",
}
CASES = {
    f"{path.stem}: {title}": text
    for path in sorted((Path(__file__).parent / "projects").glob("*.cases"))
    for title, text in re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", path.read_text())
}


@pytest.mark.parametrize("title", CASES)
def test_project_reports_expected_findings(title):
    _, *parts = re.split(r"(?m)^--- (.*)\n", re.sub("|".join(SNIPPETS), lambda key: SNIPPETS[key[0]], CASES[title]))
    expected = set()
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        cells = dict(enumerate(text.split("~~\n"), 2)) if name.endswith(".ipynb") else {None: text}
        write_files({name: text if None in cells else build_notebook(*cells.values())})
        expected |= {
            (name, cell_number, line_number, severity, rule)
            for cell_number, cell in cells.items()
            for line_number, line in enumerate(cell.splitlines(), 1)
            for severity, rule in re.findall(r"# (error|warning|note) ([a-z-]+)", line)
        }
    report = leakcheck.check(".", select=["preprocessing-on-held-out", "evaluated-on-train", "unparsed-code"])
    assert {
        (finding.location.path, finding.location.cell, finding.location.line, finding.severity, finding.rule)
        for finding in report.findings
    } == expected
    assert report.to_dict()["faults"] == []
    assert bool(report.skipped) == ("not checked" in title)


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("model.py", "<setup>\nget_ipython().run_cell_magic('time', '', 'n = 1\\nX = scale(X)\\n')\n<score>"),
        ("model.py", "# %%\n<setup>\nif n:\n    n = 1\n    # %time X = scale(X)\n<score>"),
        ("model.py", "<setup>\né = %time -o X = scale(X)\n<score>"),
        ("model.py", "# Databricks notebook source\n# MAGIC %python\n# MAGIC <setup>\n# MAGIC X = scale(X)\n<score>"),
        ("model.qmd", "- Fit:\n\n  ```{python}\n  <setup>\n  X = scale(X)\n  <score>\n  ```"),
    ],
)
def test_finding_spans_the_call_in_the_original_line(name, template):
    write_files({name: re.sub("|".join(SNIPPETS), lambda key: SNIPPETS[key[0]], template)})
    (location,) = [finding.location for finding in leakcheck.check(name).findings]
    assert location.source[location.column - 1 : location.end_column - 1] == "scale(X)"
