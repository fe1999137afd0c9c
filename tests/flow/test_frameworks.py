"""Projects that use frameworks and settings files, from the case files in frameworks/.

A case starts at a line `## title`, and `--- path` starts each of its files. Python files get PRELUDE. `«leaky¦clean»`
gives the text of the leaky variant and of the clean one. A comment such as `# error look-ahead` marks the line of each
error and warning of the leaky variant. The clean variant has no finding, and every rule examines it.
"""

import json
import re
from pathlib import Path

import pytest

import leakcheck

PRELUDE = """\
import os
from pathlib import Path
import joblib
import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
def score_table(table):
    p, q, yp, yq = train_test_split(table.drop(columns="y"), table["y"])
    return Ridge().fit(p, yp).score(q, yq)
"""
CASES = {
    f"{path.stem}: {title}": text
    for path in sorted((Path(__file__).parent / "frameworks").glob("*.cases"))
    for title, text in re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", path.read_text())
}


def write_project(text):
    parts = re.split(r"(?m)^--- (\S+)\n", text)
    for name, content in [("main.py", parts[0]), *zip(parts[1::2], parts[2::2], strict=True)]:
        if content:
            prelude = PRELUDE if "score_table(" in content else PRELUDE.partition("def ")[0]
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(prelude + content if name.endswith(".py") else content)


def list_findings(report):
    return {
        (finding.location.source.strip(), finding.severity, finding.rule)
        for finding in report.findings
        if finding.severity != "note"
    }


@pytest.mark.parametrize("title", CASES)
def test_leaky_variant_reports_expected_findings(title):
    text = re.sub(r"(?s)«(.*?)¦.*?»", r"\1", CASES[title])
    write_project(text)
    expected = {
        (line.strip(), severity, rule)
        for line in text.splitlines()
        for severity, rule in re.findall(r"# (error|warning) ([a-z-]+)", line)
    }
    assert expected
    assert list_findings(leakcheck.check(".")) == expected


@pytest.mark.parametrize("title", CASES)
def test_clean_variant_passes(title):
    write_project(re.sub(r"(?s)«.*?¦(.*?)»", r"\1", CASES[title]))
    report = leakcheck.check(".")
    assert (list_findings(report), [skip.reason for skip in report.skipped]) == (set(), [])


LEAK_UNDER_SETTING = """\
import yaml
settings = yaml.safe_load(open({path!r}))
table = pd.read_csv("rows.csv")
if settings["impute"]:
    table = table.fillna(table.mean())
score_table(table)
"""


@pytest.mark.parametrize(
    ("name", "content", "is_read"),
    [
        ("settings.yaml", "impute: false", True),
        ("settings.yaml", "impute: false\nother: [", False),
        ("settings.yaml", "impute: false\nother: " + "[" * 50 + "]" * 50, False),
        ("settings.yaml", "impute: false\nother: &a [*a]", False),
        ("settings.json", json.dumps({"impute": False, "rows": list(range(3000))}), False),
        ("settings.json", "[" * 100_000, False),
        ("../settings.yaml", "impute: false", False),
    ],
    ids=["valid", "invalid", "deep", "recursive", "large", "deep-json", "outside"],
)
def test_setting_is_constant_only_in_valid_file_inside_project(monkeypatch, name, content, is_read):
    Path("project/.git").mkdir(parents=True)
    monkeypatch.chdir("project")
    Path(name).write_text(content)
    write_project(LEAK_UNDER_SETTING.format(path=name))
    report = leakcheck.check("main.py")
    assert [finding.rule for finding in report.findings] == ([] if is_read else ["preprocessing-on-held-out"])


def test_settings_link_to_outside_of_project_is_not_read(monkeypatch):
    Path("project/.git").mkdir(parents=True)
    Path("outside.yaml").write_text("impute: false")
    monkeypatch.chdir("project")
    Path("settings.yaml").symlink_to("../outside.yaml")
    write_project(LEAK_UNDER_SETTING.format(path="settings.yaml"))
    assert [finding.rule for finding in leakcheck.check("main.py").findings] == ["preprocessing-on-held-out"]


def test_scripts_of_unrelated_projects_are_not_linked():
    write_project(
        "--- wine/prepare.py\ntable = pd.read_csv('raw.csv')\ntable.fillna(table.mean()).to_csv('data/clean.csv')\n"
        "--- cars/train.py\nscore_table(pd.read_csv('data/clean.csv'))\n"
    )
    assert not leakcheck.check(".").findings


def test_task_cycle_is_not_checked():
    write_project(
        "from kedro.pipeline import node\nnode(score_table, 'a', 'b')\nnode(print, 'b', 'a')\n"
        "score_table(pd.read_csv('a'))"
    )
    assert any("in a cycle" in skip.reason for skip in leakcheck.check(".").skipped)
