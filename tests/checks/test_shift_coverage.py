"""The shift, extrapolation and schema rules report what they examined and what they skipped."""

import numpy as np
import pandas as pd
import pytest

import leakcheck

RULES = ["concept-shift", "extrapolation", "feature-shift", "joint-shift", "schema-mismatch", "target-shift"]


def build_frame(rng, row_count=600, column_count=3):
    frame = pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x")
    return frame.assign(y=rng.integers(0, 2, row_count))


def list_skipping_rules(text, select=RULES, **arguments):
    report = leakcheck.audit(target="y", select=select, **arguments)
    assert report.faults == []
    return sorted({skip.rule for skip in report.skipped if text in skip.reason})


def test_small_clean_table_passes_every_rule(rng):
    report = leakcheck.audit(train=build_frame(rng), test=build_frame(rng), target="y", select=RULES)
    assert report.skipped == []
    assert {finding.severity for finding in report.findings} <= {"note"}
    assert {*report.to_dict()["passed"], *(finding.rule for finding in report.findings)} == set(RULES)


def test_large_table_is_reported_as_sampled(rng):
    train, test = (build_frame(rng, size).assign(ward=rng.choice(["a", "b"], size)) for size in (30_000, 600))
    expected = [rule for rule in RULES if rule != "extrapolation"]
    assert list_skipping_rules("of 30,600 rows was examined", train=train, test=test) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("only 10 of the 12 folds", ["feature-shift", "target-shift"]),
        ("only 1 of the 12 folds", ["concept-shift", "extrapolation", "joint-shift"]),
    ],
)
def test_omitted_folds_are_reported(rng, text, expected):
    table = build_frame(rng).assign(fold=np.arange(600) % 12)
    assert list_skipping_rules(text, table=table, fold_column="fold") == expected


def test_absent_column_is_reported(rng):
    test = build_frame(rng).drop(columns="x0")
    assert list_skipping_rules("x0 is absent", train=build_frame(rng), test=test) == RULES[:4]


@pytest.mark.parametrize(
    ("column", "category_format", "category_count", "text", "rule"),
    [
        ("x0", "c%d", 60, "40 most frequent categories of x0", "feature-shift"),
        ("y", "c%d", 60, "40 most frequent categories of y", "target-shift"),
        ("y", "c%d", 7, "6 most frequent classes of y", "concept-shift"),
    ],
)
def test_category_limits_are_reported(rng, column, category_format, category_count, text, rule):
    train, test = (
        build_frame(rng).assign(**{column: np.char.mod(category_format, rng.integers(0, category_count, 600))})
        for _ in range(2)
    )
    assert list_skipping_rules(text, select=rule, train=train, test=test) == [rule]


@pytest.mark.parametrize(
    ("column_count", "text", "rule"),
    [
        (17, "three-way interactions", "concept-shift"),
        (33, "three-way dependencies", "joint-shift"),
        (46, "within the segments", "concept-shift"),
        (61, "two-way interactions", "concept-shift"),
        (101, "linear constraints", "extrapolation"),
        (1501, "combinations of columns", "joint-shift"),
    ],
)
def test_column_limits_are_reported(rng, column_count, text, rule):
    train, test = (build_frame(rng, 60, column_count) for _ in range(2))
    assert list_skipping_rules(text, select=rule, train=train, test=test) == [rule]


def test_comparison_without_features_does_not_stop_the_others(rng):
    frames = {"train": build_frame(rng), "validation": build_frame(rng)[["y"]], "test": build_frame(rng)}
    frames["test"]["x0"] += 50
    assert list_skipping_rules("train and validation have", **frames) == [
        "concept-shift",
        "extrapolation",
        "joint-shift",
    ]
    (finding,) = leakcheck.audit(select="extrapolation", target="y", **frames).findings
    assert (finding.severity, finding.splits) == ("warning", ("train", "test"))


SCANNING_RULES = ["concept-shift", "extrapolation", "feature-shift", "target-shift"]


def build_dated_frames(rng, column_count=2, test_row_count=300):
    rows = build_frame(rng, 300 + test_row_count, column_count)
    rows["at"] = pd.date_range("2024-01-01", periods=len(rows), freq="6h")
    return {"train": rows[:300].copy(), "test": rows[300:].copy()}


def get_period_skip_causes(select=SCANNING_RULES, **arguments):
    report = leakcheck.audit(target="y", select=select, **arguments)
    assert report.faults == []
    return {skip.rule: skip.cause for skip in report.skipped if "by period" in skip.reason}


@pytest.mark.parametrize(
    ("split", "untimed_count", "cause"),
    [
        ("test", 0, None),
        ("test", 1, "search-limit"),
        ("test", 150, "unexamined"),
        ("test", 300, "unexamined"),
        ("train", 300, "unexamined"),
    ],
)
def test_rows_without_a_time_are_reported_as_not_scanned(rng, split, untimed_count, cause):
    frames = build_dated_frames(rng)
    frames[split].loc[rng.permutation(frames[split].index)[:untimed_count], "at"] = pd.NaT
    assert get_period_skip_causes(time="at", **frames) == dict.fromkeys(SCANNING_RULES if cause else (), cause)


def test_deploy_without_the_time_column_is_reported_as_not_scanned(rng):
    train, deploy = build_dated_frames(rng).values()
    causes = get_period_skip_causes(time="at", train=train, deploy=deploy.drop(columns="at"))
    assert causes == dict.fromkeys(SCANNING_RULES, "undeclared")


def test_files_that_partition_the_rows_are_reported_as_not_scanned(rng, tmp_path):
    train, test = (build_frame(rng).assign(region=rng.choice(["east", "west"], 600)) for _ in range(2))
    train.to_parquet(tmp_path / "train.parquet")
    for region, rows in test.groupby("region"):
        rows.to_parquet(tmp_path / f"test_{region}.parquet", index=False)
    causes = get_period_skip_causes(train=tmp_path / "train.parquet", test=str(tmp_path / "test_*.parquet"))
    assert causes == dict.fromkeys(SCANNING_RULES, "inapplicable")


def test_vector_content_is_reported_as_not_scanned(rng):
    frames = {name: rows.assign(v=list(rng.normal(size=(300, 16)))) for name, rows in build_dated_frames(rng).items()}
    assert get_period_skip_causes("feature-shift", time="at", **frames) == {"feature-shift": "search-limit"}


@pytest.mark.parametrize(("column_count", "test_row_count"), [(25, 300), (2, 99)])
def test_limits_of_the_concept_scan_are_reported(rng, column_count, test_row_count):
    frames = build_dated_frames(rng, column_count, test_row_count)
    assert get_period_skip_causes("concept-shift", time="at", **frames) == {"concept-shift": "search-limit"}


def test_region_with_few_rows_is_scanned_beside_many_larger_ones(rng):
    train, test = (build_frame(rng, 2000, 22) for _ in range(2))
    for index in range(21):
        test.loc[index::100, f"x{index}"] = 9
    test.loc[1030:1044, "x21"] = 9
    times = pd.date_range("2024-01-01", periods=4000, freq="h")
    frames = {"train": train.assign(at=times[:2000]), "deploy": test.assign(at=times[2000:])}
    (finding,) = leakcheck.audit(time="at", target="y", select="extrapolation", **frames).findings
    assert finding.evidence["onset"] == str(times[3030].date())


def test_omitted_pairs_of_dependent_columns_are_reported(rng):
    train, test = (build_frame(rng, 600, 30) for _ in range(2))
    train.iloc[:, :30] += rng.normal(0, 2, (600, 1))
    assert list_skipping_rules("less dependent pairs", "extrapolation", train=train, test=test) == ["extrapolation"]


def test_sequences_are_skipped_and_ids_are_not(rng):
    peptides = list(map("".join, rng.choice(list("ACDEFGHIK"), (600, 12))))
    frame = build_frame(rng).assign(peptide=peptides, row_id=range(600), code=np.char.mod("P%05d", np.arange(600)))
    rules = list_skipping_rules("the values of peptide were not compared", train=frame[:400], test=frame[400:])
    assert rules == ["concept-shift", "extrapolation", "feature-shift", "joint-shift"]
