"""A shift that is confined to a period is found and dated. Cycles and slow variation are not reported."""

from copy import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from streams import DEPLOY_START, INCIDENTS, Stream, generate_rows, generate_slow_series, inject_incident, split_stream

import leakcheck

STREAM = Stream(period_count=12, reference_period_count=8, rows_per_period=600)
SLOW_STREAM = Stream(100, 200, period_days=1, rows_per_period=24, slow_fraction=0.9, daily_correlation=0.95)
SHIFT_RULES = ["feature-shift", "target-shift", "concept-shift", "extrapolation"]


def list_warnings(rows, select=("feature-shift",), **arguments):
    report = leakcheck.audit(**{**split_stream(rows, has_outcomes=True), **arguments}, select=list(select))
    assert report.faults == []
    return [finding for finding in report.findings if finding.severity != "note"]


def select_days(rows, start, stop):
    return ((rows["at"] - DEPLOY_START).dt.days).between(start, stop - 1)


def get_day(finding, key="onset"):
    return (pd.Timestamp(finding.evidence[key]) - DEPLOY_START).days


@pytest.mark.parametrize(("seed", "name"), list(enumerate(INCIDENTS)))
def test_incident_is_dated(seed, name):
    rng, kind = np.random.default_rng(seed), INCIDENTS[name]
    findings = list_warnings(inject_incident(rng, generate_rows(rng, STREAM), STREAM, kind, 4))
    assert {finding.columns for finding in findings} == {(kind.column,)}
    assert len(findings) == 1 + ("cancel" in name)
    pattern = "gradual" if "drift" in name else "temporary" if kind.period_count else "step"
    assert {finding.evidence["pattern"] for finding in findings} == {pattern}
    assert min(map(get_day, findings)) == pytest.approx(28, abs=8 if pattern == "gradual" else 3)
    expected_end = 7 * (4 + kind.period_count if kind.period_count else 12) - 1
    assert max(get_day(finding, "end") for finding in findings) == pytest.approx(expected_end, abs=3)


def test_shift_of_all_periods_has_no_onset_but_a_fault_within_it_does():
    rows = generate_rows(np.random.default_rng(0), STREAM)
    rows.loc[rows["at"] >= DEPLOY_START, "rating"] += 0.6
    (pooled,) = list_warnings(rows)
    assert "onset" not in pooled.evidence
    rows.loc[select_days(rows, 35, 42), "rating"] += 0.8
    assert [get_day(finding) for finding in list_warnings(rows) if "onset" in finding.evidence] == [35]


@pytest.mark.parametrize("has_time", [True, False])
def test_finding_points_to_the_file_of_the_incident(tmp_path, monkeypatch, has_time):
    monkeypatch.chdir(tmp_path)
    rows = generate_rows(np.random.default_rng(1), STREAM)
    rows.loc[select_days(rows, 56, 70), "spend"] = np.nan
    table = rows if has_time else rows.drop(columns="at")
    table[rows["at"] < DEPLOY_START].to_parquet("train.parquet")
    for week in range(12):
        table[select_days(rows, 7 * week, 7 * week + 7)].to_parquet(f"week_{week + 1}.parquet")
    time = {"time": "at"} if has_time else {}
    (finding,) = leakcheck.audit(
        train="train.parquet", deploy="week_*.parquet", select="feature-shift", **time
    ).findings
    assert Path(finding.location.path).name == "week_9.parquet"
    assert finding.evidence["files"] == ["week_9.parquet", "week_10.parquet"]
    assert finding.evidence["onset"] == ("2025-03-03" if has_time else "week_9.parquet")


@pytest.mark.parametrize("key", ["channel", "rating"])
def test_files_that_partition_a_column_are_not_periods(tmp_path, key):
    rows = generate_rows(np.random.default_rng(2), STREAM).drop(columns="at")
    deploy = rows[4000:].sort_values(key)
    for index in range(4):
        deploy[index * 2000 : index * 2000 + 2000].to_parquet(tmp_path / f"part-{index}.parquet")
    assert not leakcheck.audit(train=rows[:4000], deploy=str(tmp_path / "*.parquet"), select="feature-shift").findings


def test_target_concept_and_extrapolation_are_dated():
    rng = np.random.default_rng(3)
    rows = generate_rows(rng, STREAM)
    is_reversed, is_undersampled = select_days(rows, 14, 21), select_days(rows, 42, 56)
    rows.loc[is_reversed, "y"] = rng.permutation(rows.y[is_reversed].to_numpy())
    rows.loc[select_days(rows, 70, 71) & (rng.random(len(rows)) < 0.15), "channel"] = "app"
    rows = rows[~is_undersampled | (rows.y == 0) | (rng.random(len(rows)) < 0.3)]
    findings = list_warnings(rows, SHIFT_RULES[1:])
    assert len(findings) == 3
    onsets = {finding.rule: get_day(finding) for finding in findings}
    assert onsets == pytest.approx({"concept-shift": 14, "target-shift": 42, "extrapolation": 70}, abs=2)


@pytest.mark.parametrize("modify", [lambda values: values * 0 + values.iloc[0], lambda values: values * 1.8 + 32])
def test_break_in_slow_series_is_dated(modify):
    rows = generate_rows(np.random.default_rng(4), SLOW_STREAM)
    rows.loc[select_days(rows, 50, 57), "rating"] = modify(rows.rating[select_days(rows, 50, 57)])
    (finding,) = list_warnings(rows)
    assert (get_day(finding), get_day(finding, "end")) == (50, 56)


def test_incident_is_found_beside_a_target_of_huge_magnitude():
    rows = generate_rows(np.random.default_rng(9), STREAM)
    rows["y"] = (rows.rating + rows.y) * 1e200
    rows.loc[select_days(rows, 7, 14), "age"] += 8
    assert [get_day(finding) for finding in list_warnings(rows)] == [7]


def test_weekend_alone_is_no_shift_from_whole_weeks():
    rows = generate_rows(np.random.default_rng(5), replace(STREAM, cycle_fraction=0.6, rows_per_period=1500))
    rows["is_open"] = rows["at"].dt.day_of_week < 5
    is_retained = (rows["at"] < DEPLOY_START) | select_days(rows, 5, 7)
    assert not list_warnings(rows[is_retained], SHIFT_RULES[:2])


@pytest.mark.parametrize("seed", range(2))
def test_strong_cycle_neither_hides_nor_dates_a_shift_of_all_periods(seed):
    rows = generate_rows(np.random.default_rng(seed), Stream(4, 6, rows_per_period=1500))
    rows["rating"] += 3 * (rows["at"].dt.day_of_week >= 5) + (rows["at"] >= DEPLOY_START)
    assert [(finding.columns, "onset" in finding.evidence) for finding in list_warnings(rows)] == [(("rating",), False)]


def test_holidays_like_those_of_training_are_no_incident():
    rows = generate_rows(np.random.default_rng(6), replace(SLOW_STREAM, slow_fraction=0))
    days = (rows["at"] - DEPLOY_START).dt.days
    rows["is_working_day"] = (days % 7 < 5) & ~days.isin([-182, -140, -98, -63, -14, 30, 73])
    assert not list_warnings(rows)


def test_incident_on_both_sides_of_a_random_split_is_no_shift():
    rng = np.random.default_rng(7)
    rows = generate_rows(rng, Stream(100, 1, rows_per_period=120))
    rows.loc[select_days(rows, 140, 147), "spend"] = np.nan
    is_test = rng.random(len(rows)) < 0.5
    assert not leakcheck.audit(train=rows[~is_test], test=rows[is_test], time="at", select="feature-shift").findings


@pytest.mark.parametrize("seed", range(6))
def test_short_slow_series_is_no_shift(seed):
    report = leakcheck.audit(**generate_slow_series(np.random.default_rng(seed)), select=SHIFT_RULES[:2])
    assert {finding.severity for finding in report.findings} <= {"note"}


def test_incident_is_found_outside_the_sample_in_any_partitioning():
    rows = generate_rows(np.random.default_rng(8), STREAM)
    rows.loc[select_days(rows, 20, 22), "rating"] += 1
    results = [
        list_warnings(rows, limits={"sample_rows": 300, "partition_rows": row_count}) for row_count in (900, 20_000)
    ]
    assert [(get_day(finding), finding.evidence["period_rows"]) for finding in results[0]] == [
        (20, select_days(rows, 20, 22).sum())
    ]
    assert [(finding.message, finding.evidence) for finding in results[0]] == [
        (finding.message, finding.evidence) for finding in results[1]
    ]
