"""Files written by version 0.1.0 must open in every later release. Never regenerate `released_v1/`."""

import json
import shutil
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

import leakcheck

DOCUMENTED_IMPORTS = {
    "leakcheck": ["Backtests", "InputError", "Report", "Scores", "audit", "check", "score"],
    "leakcheck.checks": ["check"],
    "leakcheck.findings": ["Finding"],
    "leakcheck.tables.columns": ["Columns"],
    "leakcheck.tables.dataset": ["Dataset"],
    "leakcheck.tables.profile": ["Profile"],
}
DOCUMENTED_ATTRIBUTES = {
    "leakcheck.Report": "findings skipped faults rows passes to_dict to_html",
    "leakcheck.Scores": "scores findings",
    "leakcheck.Backtests": "split get_n_splits",
    "leakcheck.findings.Finding": "rule severity message location splits columns count evidence price fix",
    "leakcheck.tables.columns.Columns": "features",
    "leakcheck.tables.dataset.Dataset": "size fold scan join fetch held_scan held_join held_fetch marked",
    "leakcheck.tables.profile.Profile": "blank",
}


@pytest.fixture
def released_project():
    shutil.copytree(Path(__file__).parent / "released_v1", ".", dirs_exist_ok=True)


@pytest.mark.parametrize(("module", "names"), DOCUMENTED_IMPORTS.items())
def test_documented_imports_resolve(module, names):
    assert [getattr(import_module(module), name).__name__ for name in names] == names


@pytest.mark.parametrize(("path", "attributes"), DOCUMENTED_ATTRIBUTES.items())
def test_documented_attributes_exist(path, attributes):
    module, _, name = path.rpartition(".")
    assert set(attributes.split()) <= set(dir(getattr(import_module(module), name)))


@pytest.mark.usefixtures("released_project")
@pytest.mark.parametrize("spec", ["leakcheck.yaml", "init.leakcheck.yaml"])
def test_released_spec_opens(spec):
    counts = {finding.rule: finding.count for finding in leakcheck.audit(spec).findings}
    assert counts["duplicate-rows"] == 6


@pytest.mark.usefixtures("released_project")
def test_released_baseline_matches_every_finding(cli):
    run = cli("audit", "--baseline", "baseline.json", "--format", "json")
    entries = json.loads(Path("baseline.json").read_text())["findings"]
    assert (run.status, run.json["findings"], run.json["fixed"]) == (0, [], [])
    assert sorted(item["rule"] for item in run.json["known"]) == sorted(item["rule"] for item in entries)


@pytest.mark.usefixtures("released_project")
def test_released_holdout_record_recognizes_its_model(cli):
    expected = Path("leakcheck-holdout.json").read_bytes()
    run = cli("score", "--unlock-holdout", "--format", "json")
    assert "holdout-reused" in run.json["passed"]
    assert Path("leakcheck-holdout.json").read_bytes() == expected


@pytest.mark.usefixtures("released_project")
def test_released_holdout_record_detects_another_model():
    pd.read_csv("test.csv").eval("risk = risk ** 2").to_csv("test.csv", index=False)
    assert "holdout-reused" in [finding.rule for finding in leakcheck.audit().findings]
