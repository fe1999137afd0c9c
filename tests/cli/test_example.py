"""The projects in examples/."""

import runpy
import shutil
from pathlib import Path

import leakcheck

EXAMPLE = Path(__file__).parents[2] / "examples/readmission"
CHURN = EXAMPLE.with_name("churn")


def test_leaky_example_reports_every_leak():
    findings = leakcheck.audit(EXAMPLE / "leaky").findings
    assert [(finding.severity, finding.rule, finding.count, finding.columns) for finding in findings] == [
        ("error", "group-overlap", 600, ("patient_id",)),
        ("error", "feature-after-outcome", 287, ("creatinine",)),
        ("error", "duplicate-rows", 40, ()),
        ("error", "train-after-test", 2017, ()),
        ("error", "missing-gap", 2020, ()),
        ("error", "preprocessing-on-held-out", None, ()),
        ("note", "target-proxy", None, ("creatinine",)),
    ]


def test_repaired_example_passes():
    assert leakcheck.audit(EXAMPLE / "repaired").findings == []


def test_leaky_churn_example_is_found_in_data_and_in_sql():
    in_data, in_sql = leakcheck.audit(CHURN / "leaky", select="look-ahead").findings
    assert (in_data.severity, in_data.columns, in_data.count) == ("error", ("spend_180d",), 1672)
    # The training rows have only two cutoffs, so the interval resamples customers.
    assert in_data.price.low > 0.15
    assert (in_sql.severity, Path(in_sql.location.path).name, in_sql.location.line) == ("error", "features.sql", 5)


def test_repaired_churn_example_passes():
    report = leakcheck.audit(CHURN / "repaired")
    assert {finding.severity for finding in report.findings} <= {"note"}
    assert "look-ahead" in report.to_dict()["passed"]


def test_churn_script_reproduces_saved_tables(tmp_path):
    directory = shutil.copytree(CHURN, tmp_path / "churn", ignore=shutil.ignore_patterns("*.csv", ".*"))
    runpy.run_path(str(directory / "make_data.py"))
    saved, generated = (
        {path.relative_to(root): path.read_text() for path in root.glob("*/*.csv")} for root in (CHURN, directory)
    )
    assert len(saved) == 7
    assert generated == saved
