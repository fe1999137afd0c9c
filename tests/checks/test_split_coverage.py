"""The status of the overlap, preprocessing and time rules on input that they cannot fully examine."""

import numpy as np
import pandas as pd
import pytest
from records import (
    RULES,
    audit_overlap,
    generate_measurements,
    generate_orders,
    generate_visits,
    shuffle_rows,
    split_frame,
    split_with_duplicates,
)

ARTIFACT_RULES = ["preprocessing-on-held-out", "supervised-step-on-held-out", "resampling-before-split"]
TIME_RULES = ["train-after-test", "missing-gap", "time-hole", "raw-date-feature", "small-split"]
LATE_RULES = ["feature-after-outcome", "feature-after-prediction"]
START = pd.Timestamp("2024-01-01 09:30")


def get_skip_reasons(rule, *splits, **settings):
    report = audit_overlap(*splits, select=rule, **settings)
    assert not report.findings
    assert rule not in report.to_dict()["passed"]
    return " ".join(skip.reason for skip in report.skipped)


def generate_events(rng, row_count=400):
    times = START + pd.to_timedelta(np.arange(row_count), "D")
    return generate_orders(rng, row_count).assign(at=times, y=rng.integers(0, 2, row_count))


def test_small_clean_table_passes_every_rule_once_features_are_declared(rng):
    frame = generate_events(rng, 800)
    frame = frame.assign(known=frame["at"] + pd.Timedelta(hours=1), weighed=frame["at"] - pd.Timedelta(hours=1))
    rules = [*RULES, *ARTIFACT_RULES, *TIME_RULES, *LATE_RULES]
    settings = {"target": "y", "time": "at", "outcome_time": "known", "feature_times": {"weight": "weighed"}}
    for rule in LATE_RULES:
        assert "have no recording time" in get_skip_reasons(rule, *split_frame(frame), **settings)
    settings["known_in_advance"] = list(frame.columns.difference(["y", "at", "known", "weighed"]))
    assert audit_overlap(*split_frame(frame), select=rules, **settings).to_dict()["passed"] == sorted(rules)


@pytest.mark.parametrize(
    "generate",
    [lambda rng: generate_measurements(rng, 8, 3), lambda rng: (generate_measurements(rng, 400, 3) > 0) * 1],
    ids=["few rows", "binary features"],
)
def test_coincidentally_equal_rows_are_skipped(rng, generate):
    train, test = split_with_duplicates(generate(rng), 2)
    equal_count = len(test.merge(train.drop_duplicates()))
    assert f"{equal_count} rows of test are also in train" in get_skip_reasons("duplicate-rows", train, test)


@pytest.mark.parametrize(("shape", "expected"), [((16, 6), "it takes 100 rows"), ((400, 1), "too little information")])
def test_near_duplicates_without_enough_evidence_are_skipped(rng, shape, expected):
    splits = split_with_duplicates(generate_measurements(rng, *shape), 2, lambda rows: rows.round(3))
    assert expected in get_skip_reasons("linked-records", *splits)


def test_near_duplicates_within_allowed_group_are_skipped(rng):
    splits = split_with_duplicates(
        generate_measurements(rng, 400).assign(site=np.arange(400) % 9), 20, lambda rows: rows.round(3)
    )
    assert "share their site" in get_skip_reasons("linked-records", *splits, group="site", predicts="independent-rows")


def test_rows_without_a_group_are_skipped(rng):
    frame = generate_measurements(rng, 200).assign(site=[*range(150), *[None] * 50])
    assert "50 rows with no site" in get_skip_reasons("group-overlap", *split_frame(frame), group="site")


@pytest.mark.parametrize(("row_count", "expected"), [(24, "too few distinct rows"), (24_000, "only a sample")])
def test_group_inference_reports_its_row_limits(rng, row_count, expected):
    assert expected in get_skip_reasons("group-overlap", *split_frame(generate_measurements(rng, row_count, 3)))


def test_second_undeclared_group_is_skipped(rng):
    frame = generate_visits(rng, 160, 8)
    site = rng.integers(0, 40, 160).repeat(8)
    features = ["x0", "x1", "x2", "x3"]
    frame[features] += rng.normal(0, 2, (40, 4))[site]
    frame["site"] = [f"s{index}" for index in site]
    assert "site may also identify one" in get_skip_reasons("group-overlap", *split_frame(frame.drop(columns="y")))


@pytest.mark.parametrize("rule", ARTIFACT_RULES[:2])
def test_overflowing_feature_is_skipped(rng, rule):
    frame = generate_measurements(rng, 200, 2).assign(y=rng.integers(0, 2, 200))
    frame.loc[0, "x0"] = 1e300
    assert "x0 has values of magnitude" in get_skip_reasons(rule, *split_frame(frame), target="y")


@pytest.mark.parametrize(("rule", "expected"), [(ARTIFACT_RULES[0], "imputed"), (ARTIFACT_RULES[1], "leave-one-out")])
def test_artifact_search_reports_sampling(rng, rule, expected):
    frame = generate_measurements(rng, 240_000, 1).assign(y=rng.integers(0, 2, 240_000))
    assert expected in get_skip_reasons(rule, *split_frame(frame), target="y")


@pytest.mark.parametrize(
    ("feature_count", "classes", "expected"),
    [
        (1, ["a", "b"], "SMOTE shows only"),
        (3, [f"c{index}" for index in range(40)], "40 classes"),
        (3, range(40), "continuous"),
    ],
)
def test_oversampling_search_reports_its_limits(rng, feature_count, classes, expected):
    frame = generate_measurements(rng, 400, feature_count).assign(y=np.resize(classes, 400))
    assert expected in get_skip_reasons("resampling-before-split", *split_frame(frame), target="y")


def test_smote_is_found_in_a_middle_sized_class(rng):
    frame = generate_measurements(rng, 1500, 5).assign(y=np.repeat(list("abcdefg"), [900, *[100] * 6]))
    members = frame[frame.y == "b"].drop(columns="y").to_numpy()
    neighbors = np.argsort(((members[:, None] - members) ** 2).sum(axis=2), axis=1)[:, 1:6]
    start = rng.integers(0, 100, 400)
    offsets = members[neighbors[start, rng.integers(0, 5, 400)]] - members[start]
    synthetic = pd.DataFrame(members[start] + rng.random((400, 1)) * offsets).add_prefix("x").assign(y="b")
    splits = split_frame(shuffle_rows(rng, pd.concat([frame, synthetic])))
    (finding,) = audit_overlap(*splits, target="y", select="resampling-before-split").findings
    assert finding.evidence["step"] == "interpolated"


@pytest.mark.parametrize("rule", TIME_RULES[:2])
def test_test_split_without_times_is_not_checked(rng, rule):
    train, test = split_frame(generate_events(rng))
    assert "100 rows with no at" in get_skip_reasons(rule, train, test.assign(at=pd.NaT), time="at", gap="P30D")


def test_undeclared_date_without_a_prediction_time_is_skipped(rng):
    frame = generate_events(rng).assign(opened=START - pd.Timedelta(days=9))
    frame.loc[:4, "at"] = pd.NaT
    assert "opened in 5 rows" in get_skip_reasons("feature-after-prediction", *split_frame(frame), time="at")


def test_feature_after_the_outcome_does_not_pass_the_prediction_rule(rng):
    frame = generate_events(rng).assign(known=lambda rows: rows["at"] + pd.Timedelta(hours=1))
    frame["weighed"] = frame["at"] + pd.to_timedelta(np.where(frame.index < 50, 2, -2), "h")
    settings = {"time": "at", "outcome_time": "known", "feature_times": {"weight": "weighed"}}
    assert "feature-after-outcome" in get_skip_reasons("feature-after-prediction", *split_frame(frame), **settings)


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        (np.repeat([0, 1, 2, 3, 4, 200, 201, 202], 50), "under 13 distinct times"),
        (np.arange(320) + np.repeat(np.cumsum([0, 9, 11, 10, 12, 9, 13, 10]), 40), "long gaps"),
    ],
)
def test_gaps_that_cannot_be_tested_are_skipped(rng, days, expected):
    assert expected in get_skip_reasons(
        "time-hole", *split_frame(generate_orders(rng, len(days)).assign(day=days)), time="day"
    )


@pytest.mark.parametrize("rule", [*RULES, "train-after-test", "resampling-before-split"])
def test_dropped_backtest_is_skipped(rng, rule):
    settings = {"target": "y", "time": "at", "backtests": {"count": 4, "validation": "P100D", "holdout": "P100D"}}
    assert "too few rows to be compared" in get_skip_reasons(rule, table=generate_events(rng, 550), **settings)


def test_holdout_without_new_groups_is_reported(rng):
    frame = generate_events(rng, 800).assign(site=np.minimum(np.arange(800), 650))
    settings = {"time": "at", "group": "site", "predicts": "both"}
    report = audit_overlap(
        table=frame, select="small-split", backtests={"count": 1, "validation": "P100D", "holdout": "P100D"}, **settings
    )
    assert [finding.evidence["backtests"] for finding in report.findings] == [["holdout"]]
