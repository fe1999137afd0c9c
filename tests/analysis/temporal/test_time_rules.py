"""The rules on feature times, time order and time gaps."""

import numpy as np
import pandas as pd
import pytest
from fact_helpers import create_test_facts, to_comparable
from hypothesis import given, settings
from hypothesis import strategies as st

import leakcheck
from leakcheck.analysis.temporal.late_features import LateFeatures
from leakcheck.analysis.temporal.periods import TimeRanges
from leakcheck.splits.interarrival_times import find_outlier_intervals

RULES = ["feature-after-outcome", "feature-after-prediction", "train-after-test", "missing-gap", "time-hole"]
TIME_SETTINGS = {"time": "seen", "outcome_time": "known", "feature_times": {"x": "lab"}}
HOUR, DAY = pd.Timedelta(hours=1), pd.Timedelta(days=1)


def generate_visits(row_count=400, start="2024-01-01 09:00"):
    seen = pd.date_range(start, periods=row_count, freq="D", unit="s")
    return pd.DataFrame({"x": np.arange(row_count) % 7, "seen": seen, "lab": seen - HOUR, "known": seen + 5 * HOUR})


def audit_by_time(rows, train_count=300, select=RULES, **spec_keys):
    report = leakcheck.audit(train=rows[:train_count], test=rows[train_count:], select=select, **spec_keys)
    assert not report.faults
    return report


def summarize_findings(report):
    return {(finding.rule, finding.severity, finding.count) for finding in report.findings}


def join_skip_reasons(report):
    return " ".join(skip.reason for skip in report.skipped)


def test_late_rows_counted_once_across_splits():
    rows = generate_visits()
    rows.loc[[3, 350], "lab"] = rows.known + HOUR
    rows.loc[[5, 6, 7], "lab"] = rows.seen + HOUR
    rows.loc[8, "lab"] = rows.seen[8]
    report = audit_by_time(rows, **TIME_SETTINGS)
    assert summarize_findings(report) == {
        ("feature-after-outcome", "error", 2),
        ("feature-after-prediction", "error", 3),
    }
    flagged_rows = report.rows.query("rule == 'feature-after-outcome'")
    assert set(zip(flagged_rows.split, flagged_rows.row, strict=True)) == {("train", 4), ("test", 51)}
    assert {finding.columns for finding in report.findings} == {("x",)}


def test_late_missing_values_pass():
    rows = generate_visits()
    rows.loc[:20, ["x", "lab"]] = np.nan, pd.Timestamp("2030-01-01 10:00")
    assert not audit_by_time(rows, **TIME_SETTINGS).findings


def test_undeclared_dates_warn_unless_known_in_advance():
    rows = generate_visits().assign(closed=lambda frame: frame.known + DAY, left=lambda frame: frame.seen + HOUR)
    rows["due"] = rows.left
    actual = {
        (finding.rule, finding.severity, finding.columns) for finding in audit_by_time(rows, **TIME_SETTINGS).findings
    }
    assert actual == {
        ("feature-after-outcome", "warning", ("closed",)),
        ("feature-after-prediction", "warning", ("left",)),
        ("feature-after-prediction", "note", ("due",)),
    }
    assert not audit_by_time(rows, **TIME_SETTINGS, known_in_advance=["left", "due"], not_features="closed").findings


def test_many_late_dates_share_a_finding():
    rows = generate_visits().assign(**{f"d{index}": lambda frame: frame.known + DAY for index in range(8)})
    [finding] = audit_by_time(rows, **TIME_SETTINGS).findings
    assert (len(finding.columns), finding.count) == (8, 400)


@pytest.mark.parametrize("read", [{}, {"timezone": "Europe/London"}])
def test_date_covers_whole_day_across_dst(read):
    rows = generate_visits().assign(day=lambda frame: frame.seen.dt.date)
    spec_keys = {"outcome_time": "day", "feature_times": {"x": "lab"}, "not_features": ["seen", "known"]}
    midnight = rows.seen.dt.normalize()
    report = audit_by_time(rows.assign(lab=midnight + 23.5 * HOUR), **spec_keys, read=read)
    assert not report.findings
    assert "400 rows where lab and day fall on one day" in join_skip_reasons(report)
    report = audit_by_time(rows.assign(lab=midnight + 24.5 * HOUR), **spec_keys, read=read)
    assert summarize_findings(report) == {("feature-after-outcome", "error", 400)}


def test_timezones_compared_as_instants_and_required():
    rows = generate_visits()
    rows["lab"] = rows.lab.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    with pytest.raises(leakcheck.InputError, match=r"read\.timezone"):
        audit_by_time(rows, **TIME_SETTINGS)
    assert not audit_by_time(rows, **TIME_SETTINGS, read={"timezone": "UTC"}).findings
    assert audit_by_time(rows, **TIME_SETTINGS, read={"timezone": "Asia/Kolkata"}).findings


@pytest.mark.parametrize("seen", [[f"week {index}" for index in range(400)], range(400)])
def test_incomparable_time_is_rejected(seen):
    with pytest.raises(leakcheck.InputError, match=r"read\.date_format"):
        audit_by_time(generate_visits().assign(seen=seen), **TIME_SETTINGS)


@pytest.mark.parametrize("placeholder", ["9999-12-31", "1900-01-01", "1970-01-01", "2099-12-31"])
def test_placeholder_dates_are_skipped(placeholder):
    rows = generate_visits().astype(str)
    rows.loc[:9, "known"] = rows.loc[[20, 390], "seen"] = placeholder
    rows.loc[10:14, "known"] = None
    report = audit_by_time(rows, **TIME_SETTINGS)
    assert not report.findings
    assert f"15 train rows with no known (or the placeholder {placeholder})" in join_skip_reasons(report)


def test_placeholder_date_within_range_is_valid():
    rows = generate_visits(start="1899-01-01 09:00")
    assert not audit_by_time(rows, **TIME_SETTINGS).skipped
    assert ("train-after-test", "error", 300) in summarize_findings(audit_by_time(rows[::-1], **TIME_SETTINGS))


def test_ties_counted_separately_from_late_rows():
    rows = pd.DataFrame({"year": np.repeat(np.arange(2000, 2020), 20), "x": 1})
    assert summarize_findings(audit_by_time(rows, train_count=310, time="year")) == {("train-after-test", "note", 10)}
    rows.loc[:2, "year"] = 2019
    [finding] = audit_by_time(rows, train_count=310, time="year").findings
    assert (finding.severity, finding.count, finding.evidence["tied_rows"]) == ("error", 3, 10)


def test_order_rules_depend_on_predicts(rng):
    rows = generate_visits().sample(frac=1, random_state=rng)
    assert "`predicts`" in repr(audit_by_time(rows, time="seen", select="train-after-test"))
    assert not audit_by_time(rows, **TIME_SETTINGS, predicts="independent-rows").findings


def test_train_after_test_applies_to_folds():
    rows = generate_visits().assign(fold=np.arange(400) // 100)
    report = leakcheck.audit(table=rows, fold_column="fold", time="seen", select="train-after-test")
    assert summarize_findings(report) == {("train-after-test", "error", 300)}


def test_missing_gap_uses_outcome_times_and_calendar_months():
    rows = generate_visits().assign(known=lambda frame: frame.seen + 10 * DAY)
    assert summarize_findings(audit_by_time(rows, **TIME_SETTINGS)) == {("missing-gap", "error", 9)}
    rows = generate_visits()[["x", "seen"]].drop(range(32, 60))  # February 1, then March 1.
    assert not audit_by_time(rows, train_count=32, time="seen", gap="P1M").findings
    assert summarize_findings(audit_by_time(rows, train_count=32, time="seen", gap="P31D")) == {
        ("missing-gap", "error", 2)
    }


def find_gap_findings(times):
    rows = pd.DataFrame({"at": times, "x": 1})
    return audit_by_time(rows, train_count=len(rows) * 3 // 4, time="at", select="time-hole").findings


def generate_office_hours(day_count):
    hours = pd.date_range("2024-01-03", periods=24 * day_count, freq="h")
    return hours[(hours.day_of_week < 5) & (hours.hour >= 9) & (hours.hour < 17)]


@pytest.mark.parametrize("day_count", [2, 8, 20, 40, 100, 700])
def test_nights_and_weekends_are_not_gaps(day_count):
    assert not find_gap_findings(generate_office_hours(day_count))


def test_seasons_outliers_and_integer_months_are_not_gaps():
    days = pd.date_range("2020-01-01", "2022-12-31")
    assert not find_gap_findings(days[days.month.isin([5, 6, 7, 8])])
    assert not find_gap_findings(days.insert(0, pd.Timestamp("2002-03-04")))
    assert not find_gap_findings(days.year * 100 + days.month)


@pytest.mark.parametrize("day_count", [100, 700])
def test_gap_found_among_weekends(day_count):
    times = generate_office_hours(day_count)
    [finding] = find_gap_findings(times[(times < "2024-01-22") | (times > "2024-02-12")])
    assert finding.evidence == {"start": "2024-01-19T16:00:00+00:00", "end": "2024-02-12T09:00:00+00:00"}


def test_gap_found_in_sparse_poisson_events(rng):
    days = np.sort(rng.uniform(0, 700, 500))
    [finding] = find_gap_findings(
        pd.Timestamp("2022-01-01") + pd.to_timedelta(days[(days < 200) | (days > 260)], unit="D")
    )
    assert finding.splits == ("train",)


@pytest.mark.parametrize("event_count", [20, 60, 2000])
def test_outlier_intervals_false_positive_rate(rng, event_count):
    distributions = (rng.exponential, lambda size: rng.pareto(1, size), lambda size: rng.geometric(0.5, size))
    series = [np.cumsum(draw(size=event_count), dtype=float) for draw in distributions for _ in range(300)]
    assert sum(len(find_outlier_intervals(times[:-1], times[1:], 0.0003)) > 0 for times in series) <= 3


@settings(max_examples=8)
@given(st.integers(7, 90), st.integers(0, 100))
def test_time_facts_independent_of_partitioning(partition_rows, seed):
    rng = np.random.default_rng(seed)
    rows = generate_visits(120).assign(lab=lambda frame: frame.lab + rng.integers(-9, 9, 120) * HOUR)
    rows = rows.mask(rng.random(rows.shape) < 0.1)
    unpartitioned, partitioned = (
        create_test_facts(size, train=rows[:90], test=rows[90:], **TIME_SETTINGS) for size in (None, partition_rows)
    )
    for fact_type in (LateFeatures, TimeRanges):
        assert to_comparable(unpartitioned.get(fact_type)) == to_comparable(partitioned.get(fact_type))


def test_accepted_finding_with_skipped_rows_counts_as_run():
    rows = pd.DataFrame({"at": [3, 4, None, 1, 2], "x": range(5)})
    accept = [{"rule": "train-after-test", "reason": "A study of the past."}]
    result = leakcheck.audit(train=rows[:3], test=rows[3:], time="at", accept=accept, select="train-after-test")
    assert repr(result).splitlines()[-1] == "No findings. 0 rules passed, 1 finding accepted."
