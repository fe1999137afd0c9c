"""The target and prediction rules pass only on input that they examined."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import leakcheck

TARGET_RULES = ["order-leak", "target-derived", "target-proxy"]


def build_table(rng, row_count, feature_count=3):
    frame = pd.DataFrame(rng.normal(size=(row_count, feature_count))).add_prefix("x")
    return frame.assign(y=rng.integers(0, 2, row_count))


def assert_skipped(report, rule, expected):
    assert rule not in report.to_dict()["passed"]
    assert any(skip.rule == rule and expected in skip.reason for skip in report.skipped), report.skipped


def test_small_clean_table_passes(rng):
    report = leakcheck.audit(train=build_table(rng, 300), target="y", select=TARGET_RULES)
    assert sorted(report.to_dict()["passed"]) == TARGET_RULES


def test_sampled_rows_are_reported(rng):
    report = leakcheck.audit(train=build_table(rng, 40_000), target="y", select=TARGET_RULES)
    for rule in TARGET_RULES:
        assert_skipped(report, rule, "of 40,000 development rows")


@pytest.mark.parametrize(
    ("rule", "shape", "modify_frame", "expected"),
    [
        ("target-derived", (100, 3), lambda frame: frame[["y"]], "no features"),
        ("target-derived", (100, 3), lambda frame: frame.assign(y=frame.index == 7), "too few development rows"),
        ("target-derived", (40, 1001), lambda frame: frame, "1,000 of 1,001 features"),
        ("target-proxy", (18, 1), lambda frame: frame, "need 20 development rows"),
        (
            "order-leak",
            (999, 1),
            lambda frame: frame.assign(y=[f"c{index % 111}" for index in range(999)]),
            "111 classes",
        ),
    ],
)
def test_limit_is_reported(rng, rule, shape, modify_frame, expected):
    assert_skipped(
        leakcheck.audit(train=modify_frame(build_table(rng, *shape)), target="y", select=[rule]), rule, expected
    )


def test_order_of_few_groups_is_not_checked(rng):
    frame = build_table(rng, 200).assign(site=np.arange(200) // 20)
    report = leakcheck.audit(train=frame, target="y", group="site", select=["order-leak"])
    assert_skipped(report, "order-leak", "at least 40 rows or groups")


@pytest.mark.parametrize(
    ("rule", "missing_rows", "expected"),
    [
        ("overfit", slice(0, 199), "no training row has a prediction from second"),
        ("no-better-than-baseline", slice(200, 399), "no validation row or fold has a prediction from second"),
        ("no-better-than-baseline", slice(200, 209), "10 held-out rows"),
    ],
)
def test_missing_predictions_are_reported(rng, rule, missing_rows, expected):
    frame = build_table(rng, 400).assign(p=lambda frame: 0.1 + 0.8 * frame.y, q=lambda frame: frame.p)
    frame.loc[missing_rows, "q"] = np.nan
    report = leakcheck.audit(
        train=frame[:200], validation=frame[200:], target="y", predictions={"first": "p", "second": "q"}, select=[rule]
    )
    assert_skipped(report, rule, expected)


def test_classes_beyond_the_inequality_search_are_skipped(rng):
    table = build_table(rng, 300).assign(y=rng.choice(list("abcde"), 300))
    report = leakcheck.audit(train=table, target="y", select="target-derived")
    assert_skipped(report, "target-derived", "beyond the 3 commonest classes of y")


def test_holdout_record_of_renamed_columns_is_reported(rng, cli):
    frame = build_table(rng, 300).assign(split=["train"] * 200 + ["test"] * 100)
    frame.to_csv("table.csv", index=False)
    Path("leakcheck.yaml").write_text("data: {table: table.csv, split_column: split}\ntarget: y\n")
    assert cli("score", "--unlock-holdout").status == 0
    frame.rename(columns=lambda name: name.replace("x", "z")).to_csv("table.csv", index=False)
    report = leakcheck.audit("leakcheck.yaml", select=["holdout-reused"])
    assert_skipped(report, "holdout-reused", "1 recorded evaluation could not be compared")


@pytest.mark.usefixtures("without_score_inflation")
def test_binary_values_are_searched_by_missingness_and_their_content_is_skipped(rng):
    table = build_table(rng, 300)
    table = table.assign(scan=[rng.bytes(40) if y else None for y in table.y], flag=[bytes([255, y]) for y in table.y])
    report = leakcheck.audit(train=table, target="y", select="target-derived")
    assert sorted(finding.columns for finding in report.findings) == [("flag",), ("scan",)]
    assert_skipped(report, "target-derived", "binary values or arrays in scan were not searched")


@pytest.mark.usefixtures("without_score_inflation")
def test_mostly_missing_copy_is_found_beyond_the_screening_sample(rng):
    table = build_table(rng, 10_000).assign(y=rng.gamma(3, 20, 10_000).round(2))
    table["invoice"] = table.y.where(rng.random(10_000) < 0.008)
    report = leakcheck.audit(train=table, target="y", select="target-derived")
    assert [finding.columns for finding in report.findings] == [("invoice",)]
    assert_skipped(report, "target-derived", "not fitted on the few values of invoice")


@pytest.mark.usefixtures("without_score_inflation")
def test_mostly_missing_near_duplicate_is_found_beyond_the_screening_sample(rng):
    table = build_table(rng, 15_000)
    table["review"] = (table.y ^ (np.arange(15_000) % 4_000 == 0)).where(np.arange(15_000) % 100 == 0)
    report = leakcheck.audit(train=table, target="y", select="target-proxy")
    assert ("review",) in [finding.columns for finding in report.findings if finding.severity == "warning"]
