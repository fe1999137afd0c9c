"""Baselines, SARIF and GitHub annotations."""

import json
from pathlib import Path

import pytest
from code_samples import (
    CLEAN,
    IMPORTS,
    LEAKY,
    SCORING,
    build_notebook,
    list_findings,
    write_files,
    write_overlapping_data,
)

BASELINE_FLAGS = ("--baseline", "baseline.json", "--format", "json")


def test_baseline_survives_reformatting_and_reports_new_and_fixed(cli):
    write_files({"model.py": LEAKY})
    assert cli("check", "--write-baseline", "baseline.json").status == 0
    moved = "import os\n\n" + LEAKY.replace("X = Standard", "X=Standard").replace("(X)\n", "(X)  # scale\n")
    write_files({"model.py": moved})
    run = cli("check", "--baseline", "baseline.json")
    assert (run.status, run.out) == (0, "No new findings. 12 rules passed, 1 known from baseline.json.\n")

    write_files({"model.py": moved + "X = StandardScaler().fit_transform(X)\n" + SCORING})
    run = cli("check", *BASELINE_FLAGS)
    assert (run.status, list_findings(run)) == (1, [("model.py", 12, "preprocessing-on-held-out")])

    write_files({"model.py": CLEAN})
    assert [(entry["rule"], entry["path"]) for entry in cli("check", *BASELINE_FLAGS).json["fixed"]] == [
        ("preprocessing-on-held-out", "model.py")
    ]


def test_partial_run_keeps_other_baseline_entries(cli, monkeypatch):
    write_files({"a.py": LEAKY, "src/b.py": LEAKY})
    cli("check", "--write-baseline", "baseline.json")
    assert cli("check", "a.py", *BASELINE_FLAGS).json["fixed"] == []
    assert cli("check", "--select", "look-ahead", *BASELINE_FLAGS).json["fixed"] == []
    cli("check", "a.py", "--write-baseline", "baseline.json")
    monkeypatch.chdir("src")
    assert cli("check", "--baseline", "../baseline.json").status == 0


def test_baselined_finding_with_grown_count_is_new(cli):
    write_overlapping_data(duplicate_count=30)
    audit_arguments = ("audit", "--select", "duplicate-rows")
    assert cli(*audit_arguments, "--write-baseline", "baseline.json").status == 0
    write_overlapping_data(duplicate_count=35)
    assert cli(*audit_arguments, *BASELINE_FLAGS).status == 0
    assert cli(*audit_arguments).status == 1  # A cache hit, to which no baseline is applied.
    write_overlapping_data(duplicate_count=90)
    assert cli(*audit_arguments, *BASELINE_FLAGS).status == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [("{}", "not a leakcheck baseline"), ("x", "not a leakcheck baseline"), ('{"leakcheck_baseline": 9}', "format 9")],
)
@pytest.mark.parametrize("option", ["--baseline", "--write-baseline"])
def test_invalid_baseline_is_neither_read_nor_replaced(cli, option, content, message):
    write_files({"model.py": LEAKY, "baseline.json": content})
    run = cli("check", option, "baseline.json")
    assert run.status == 2
    assert message in run.err
    assert Path("baseline.json").read_text() == content


def list_sarif_locations(sarif):
    locations = [result["locations"][0]["physicalLocation"] for result in sarif["runs"][0]["results"]]
    return [(location["artifactLocation"]["uri"], location["region"]["startLine"]) for location in locations]


def test_sarif_meets_code_scanning_requirements(cli, monkeypatch):
    text = build_notebook(IMPORTS, "X = X + 1\nX = X - X.mean()", SCORING)
    write_files({".git/HEAD": "", "my work/model.ipynb": text, "my work/model.py": LEAKY})
    monkeypatch.chdir("my work")
    sarif = cli("check", "--format", "sarif").json
    line = next(line_number for line_number, line in enumerate(text.splitlines(), 1) if "X.mean()" in line)
    assert list_sarif_locations(sarif) == [("my%20work/model.ipynb", line), ("my%20work/model.py", 7)]
    (run,) = sarif["runs"]
    assert sarif["version"] == "2.1.0"
    for result in run["results"]:
        rule = run["tool"]["driver"]["rules"][result["ruleIndex"]]
        assert rule["id"] == result["ruleId"]
        assert all(rule[key]["text"] for key in ("shortDescription", "fullDescription", "help"))
        assert [location["message"]["text"] for location in result["relatedLocations"]] == ["split", "scored"]
    assert "cell 3, line 2" in run["results"][0]["message"]["text"]

    write_files({"model.py": "\n\n" + LEAKY})
    moved = cli("check", "--format", "sarif").json["runs"][0]["results"]
    assert [result["partialFingerprints"] for result in moved] == [
        result["partialFingerprints"] for result in run["results"]
    ]


def test_data_finding_is_annotated_on_spec_line(cli):
    write_overlapping_data()
    audit_arguments = ("audit", "--select", "duplicate-rows", "--format")
    assert list_sarif_locations(cli(*audit_arguments, "sarif").json) == [("leakcheck.yaml", 4)]
    assert cli(*audit_arguments, "github").out.startswith("::error file=leakcheck.yaml,line=4,title=duplicate-rows::")


def test_annotations_are_escaped_and_sorted_by_severity(cli):
    column = json.dumps("100%\n::stop")
    leaky = IMPORTS + f"X[{column}] = y\n" + SCORING
    write_files({"a.py": IMPORTS + "Ridge().fit(X, y).score(X, y)", "b,c.py": leaky})
    error, warning, _summary = cli("check", "--format", "github").out.splitlines()
    assert error.startswith("::error file=b%2Cc.py,line=9,")
    assert "100%25\\n::stop" in error
    assert warning.startswith("::warning file=a.py,line=7,")
    assert "%0Afix: " in warning
