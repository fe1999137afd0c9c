"""A figure has one value and a unit wherever it is shown, whatever is accepted."""

import pandas as pd
import pytest
from msgspec.structs import replace
from projects import build_leaky_table

import leakcheck
from leakcheck.findings import Finding, LeakImpact, Location
from leakcheck.output.html import render_html
from leakcheck.output.html.cards import iter_evidence_values
from leakcheck.results.result import Result

OTHER_ERRORS = "Other errors may add to this."
IMPACT = LeakImpact("AUC", 0.9, 0.6, 0.2, 0.4, "spend", "on test")
CODE = Location("model.py", 5)
SPLITS = ("train", "test")


def test_split_has_one_score_whatever_is_accepted(rng):
    table = build_leaky_table(rng, 400)
    table = pd.concat([table, table[table.split == "train"].head(20).assign(split="test")]).drop(columns=["at", "fold"])
    table.to_csv("all.csv", index=False)
    keys = {"table": "all.csv", "split_column": "split", "target": "y", "group": "who"}
    keys["select"] = ["group-overlap", "duplicate-rows"]
    result = leakcheck.audit(**keys)._result
    accepted = leakcheck.audit(**keys, accept=[{"rule": "group-overlap", "reason": "Patients return."}])._result
    impacts = [result.overview.joint_impact.impact, *(finding.price for finding in result.findings)]
    assert (len(impacts), len({impact.as_split for impact in impacts})) == (3, 1)
    assert len(accepted.accepted) == 1
    assert accepted.overview == result.overview
    assert {finding.price for finding in accepted.all_findings} == set(impacts[1:])


@pytest.mark.parametrize(
    ("measured_rule", "other", "is_other_leak"),
    [
        ("look-ahead", Finding("", "look-ahead", location=CODE, columns=("spend",)), False),
        ("look-ahead", Finding("", "target-proxy", columns=("spend",)), False),
        ("look-ahead", Finding("", "look-ahead", location=CODE, columns=("visits",)), True),
        ("look-ahead", Finding("", "look-ahead", location=CODE), True),
        ("look-ahead", Finding("", "train-after-test", splits=SPLITS), True),
        ("group-overlap", Finding("", "groups-ignored", location=CODE), False),
        ("resampling-before-split", Finding("", "resampling-before-split", location=CODE), False),
        ("resampling-before-split", Finding("", "duplicate-rows", splits=SPLITS), False),
        ("preprocessing-on-held-out", Finding("", "target-derived", columns=("spend",)), True),
    ],
)
def test_summary_mentions_other_errors_only_for_another_leak(measured_rule, other, is_other_leak):
    measured = Finding("a leak", measured_rule, splits=SPLITS, columns=("spend",), price=IMPACT)
    other = replace(other, message="another finding")
    for result in (Result((measured, other)), Result((measured,), accepted=(other,))):
        assert (OTHER_ERRORS in render_html(result)) == is_other_leak


@pytest.mark.parametrize(
    ("times", "delay", "expected"),
    [
        (pd.date_range("2024-01-01 09:30", periods=50), pd.Timedelta(hours=7), "7 hours"),
        (range(50), 5, "5 units of at"),
    ],
)
def test_delay_has_a_unit(rng, times, delay, expected):
    table = pd.DataFrame({"at": times, "lab": rng.normal(size=50)}).assign(lab_at=lambda frame: frame["at"] + delay)
    keys = {"time": "at", "feature_times": {"lab": "lab_at"}, "select": "feature-after-prediction"}
    [finding] = leakcheck.audit(train=table, **keys).findings
    assert dict(iter_evidence_values(finding))["median delay"] == expected
    assert finding.evidence["median_delay"] in (7 * 3600, 5)
