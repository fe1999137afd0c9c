"""A feature without any value in a later split is an error, if that is statistically significant."""

import numpy as np
import pandas as pd
import pytest

import leakcheck


def build_frame(rng, row_count):
    return pd.DataFrame(
        {
            "age": rng.normal(50, 9, row_count),
            "ward": rng.choice(["east", "west"], row_count),
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, row_count), "D"),
            "lab": np.where(rng.random(row_count) < 0.4, np.nan, rng.random(row_count)),
        }
    )


def audit_schema(**arguments):
    return leakcheck.audit(select="schema-mismatch", **arguments)


def list_findings(**arguments):
    return [(finding.severity, *finding.columns) for finding in audit_schema(**arguments).findings]


@pytest.mark.parametrize("split", ["validation", "test", "deploy"])
@pytest.mark.parametrize("column", ["age", "ward", "seen", "lab"])
def test_empty_or_absent_feature_is_an_error(rng, split, column):
    train, current = build_frame(rng, 400), build_frame(rng, 50)
    frames = [current.assign(**{column: value}) for value in (np.nan, None, "", pd.NaT)]
    for frame in [*frames, current.drop(columns=column)]:
        assert list_findings(train=train, **{split: frame}) == [("error", column)]


def test_empty_feature_in_split_column_layout_is_an_error(rng):
    table = build_frame(rng, 400).assign(subset=["train"] * 300 + ["test"] * 100)
    table.loc[300:, "age"] = np.nan
    assert list_findings(table=table, split_column="subset") == [("error", "age")]


@pytest.mark.parametrize("row_count", [1, 2, 5])
def test_few_rows_without_often_missing_feature_are_not_significant(rng, row_count):
    report = audit_schema(train=build_frame(rng, 400), deploy=build_frame(rng, row_count).assign(lab=np.nan))
    assert report.findings == []
    assert "lab has no value in deploy, which is too small" in report.skipped[0].reason


def test_few_rows_without_never_missing_feature_are_significant(rng):
    deploy = build_frame(rng, 3).assign(age=np.nan, lab=0.5)
    assert list_findings(train=build_frame(rng, 400), deploy=deploy) == [("error", "age")]


def test_one_group_without_often_missing_feature_is_not_significant(rng):
    train = build_frame(rng, 400).assign(site=np.arange(400) // 20)
    deploy = build_frame(rng, 50).assign(site=99, lab=np.nan)
    assert list_findings(train=train, deploy=deploy, group="site") == []


def test_feature_that_is_also_empty_in_train_is_not_reported(rng):
    train, deploy = (build_frame(rng, 200).assign(lab=np.nan) for _ in range(2))
    assert list_findings(train=train, deploy=deploy) == []


def test_absent_undeclared_id_is_a_warning(rng):
    train = build_frame(rng, 200).assign(row_id=np.arange(200))
    assert list_findings(train=train, deploy=build_frame(rng, 50)) == [("warning", "row_id")]
