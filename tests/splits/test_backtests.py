"""Backtest planning, through `leakcheck split` and the `Backtests` splitter."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from fact_helpers import create_test_facts
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score

import leakcheck
from leakcheck.splits.backtests.plan import BacktestPlan
from leakcheck.splits.backtests.schedule import build_schedule

QUARTERS = {"count": 3, "validation": "P3M", "holdout": "P3M"}


def generate_sales(start="2021-01-01", end="2023-12-31", rows_per_day=2):
    days = pd.date_range(start, end, unit="s").repeat(rows_per_day)
    rng = np.random.default_rng(0)
    x = rng.normal(size=len(days)).round(5)
    return pd.DataFrame({"day": days, "x": x, "y": (x + rng.normal(size=len(days))).round(5)})


@pytest.fixture
def run_split(cli):
    def run_split_command(rows, backtests, expect_error=False, **spec_keys):
        rows.to_csv("rows.csv", index=False)
        spec = {"data": {"table": "rows.csv"}, "target": "y", "time": "day", "backtests": backtests, **spec_keys}
        Path("leakcheck.yaml").write_text(yaml.safe_dump(spec))
        result = cli("split", "--format", "json")
        assert result.status == (2 if expect_error else 0), result.err
        return result.err if expect_error else result.json

    return run_split_command


def summarize_window(window):
    return window["start"][:10], window["end"][:10], window["rows"]


def test_windows_tile_backward_from_holdout(run_split):
    schedule = run_split(generate_sales(), QUARTERS, gap="P7D")
    assert schedule["holdout"] == {
        "start": "2023-10-01T00:00:00+00:00",
        "end": "2024-01-01T00:00:00+00:00",
        "rows": 184,
    }
    assert [summarize_window(backtest["validation"]) for backtest in schedule["backtests"]] == [
        ("2023-07-01", "2023-10-01", 184),
        ("2023-04-01", "2023-07-01", 182),
        ("2023-01-01", "2023-04-01", 180),
    ]
    assert summarize_window(schedule["backtests"][2]["train"]) == ("2021-01-01", "2022-12-25", 1446)
    assert summarize_window(schedule["holdout_train"]) == ("2021-01-01", "2023-09-24", 1992)
    assert summarize_window(schedule["refit"]) == ("2021-01-01", "2024-01-01", 2190)


def test_holdout_defaults_to_validation_length(run_split):
    assert summarize_window(run_split(generate_sales(), {"validation": "P1M"})["holdout"]) == (
        "2023-12-01",
        "2024-01-01",
        62,
    )
    for disabled in ("none", False, 0, "P0D", None):
        schedule = run_split(generate_sales(), {"validation": "P1M", "holdout": disabled})
        assert schedule["holdout"] is schedule["holdout_train"] is None
        assert summarize_window(schedule["backtests"][0]["validation"])[:2] == ("2023-12-01", "2024-01-01")


def test_default_windows_fit_data(run_split):
    assert run_split(generate_sales(), {})["backtests"] == run_split(generate_sales(), QUARTERS)["backtests"]
    years = run_split(generate_sales().assign(day=lambda rows: 1990 + rows.index // 73), {})
    assert years["holdout"] == {"start": 2016, "end": 2020, "rows": 292}


def test_late_outcomes_are_excluded(run_split):
    rows = generate_sales().assign(known=lambda rows: rows.day + pd.Timedelta(days=10))
    newest = run_split(rows, QUARTERS, outcome_time="known")["backtests"][0]
    assert newest["train"]["rows"] == (rows.known <= "2023-07-01").sum()
    assert newest["left_out"]["late_outcomes"] == 18


def test_windows_use_local_calendar_and_print_utc(run_split):
    schedule = run_split(generate_sales(), QUARTERS, read={"timezone": "Europe/Paris"})
    assert schedule["holdout"] == {
        "start": "2023-09-30T22:00:00+00:00",
        "end": "2023-12-31T23:00:00+00:00",
        "rows": 184,
    }


def test_plan_handles_early_years_and_placeholders(run_split):
    rows = generate_sales("1851-01-01", "1853-12-31").astype({"day": str})
    rows.loc[:2, "day"] = ["9999-12-31", None, "0001-01-01"]
    schedule = run_split(rows, QUARTERS)
    assert summarize_window(schedule["holdout"]) == ("1853-10-01", "1854-01-01", 184)
    assert schedule["unused"] == {"no time": 3}


def test_row_count_windows_keep_ties_together(run_split):
    schedule = run_split(generate_sales(), {"count": 4, "validation": "99 rows"})
    assert [backtest["validation"]["rows"] for backtest in schedule["backtests"]] == [100] * 4


@pytest.mark.parametrize(
    ("spec_keys", "expected_train", "expected_refit"),
    [
        ({"training": "P1Y"}, ("2022-07-01", "2023-07-01", 730), ("2023-01-01", 730)),
        ({"training": "200 rows"}, ("2023-03-23", "2023-07-01", 200), ("2023-09-23", 200)),
        (
            {"training": {"start": "2022-01-01", "end": "2023-01-01"}},
            ("2022-01-01", "2023-01-01", 730),
            ("2022-01-01", 1460),
        ),
        (
            {"training": "P100D", "thin": "50%", "keep": "latest"},
            ("2023-05-12", "2023-07-01", 100),
            ("2023-11-12", 100),
        ),
    ],
)
def test_training_windows(run_split, spec_keys, expected_train, expected_refit):
    schedule = run_split(generate_sales(), QUARTERS | spec_keys)
    assert summarize_window(schedule["backtests"][0]["train"]) == expected_train
    assert summarize_window(schedule["refit"]) == (expected_refit[0], "2024-01-01", expected_refit[1])


def test_refit_window_can_end_at_time_zero():
    days = np.arange(-900, 100)
    splitter = leakcheck.Backtests(days, count=1, validation=50, overrides={"refit": {"training": {"end": "0"}}})
    assert days[splitter.refit_rows(days[:, None])].max() == -1


def test_random_subsampling_keeps_window_bounds(run_split):
    train = run_split(generate_sales(), QUARTERS | {"thin": "25%"})["backtests"][0]["train"]
    assert summarize_window(train) == ("2021-01-01", "2023-07-01", pytest.approx(1822 / 4, rel=0.15))


def test_overrides_apply_to_one_backtest(run_split, cli):
    overrides = {2: {"validation": "P1M", "gap": "P1D"}, "holdout": {"training": "P6M"}}
    schedule = run_split(generate_sales(), QUARTERS | {"overrides": overrides}, gap="P7D")
    assert [
        (summarize_window(backtest["train"])[1], summarize_window(backtest["validation"])[0])
        for backtest in schedule["backtests"]
    ] == [("2023-06-24", "2023-07-01"), ("2023-05-31", "2023-06-01"), ("2023-02-22", "2023-03-01")]
    assert summarize_window(schedule["holdout_train"])[:2] == ("2023-03-24", "2023-09-24")
    assert cli("audit", "--select", "missing-gap,train-after-test", "--format", "json").json["findings"] == []


@pytest.mark.parametrize(
    ("spec_keys", "expected_message"),
    [
        ({"training": {"end": "2023-11-01"}}, "overlaps the holdout"),
        ({"overrides": {"holdout": {"training": {"end": "2023-10-02"}}}}, "overlaps the holdout"),
        ({"overrides": {3: {"training": {"end": "2023-02-01"}}}}, "overlaps the held-out window"),
        ({"overrides": {2: {"validation": {"start": "2023-05-01", "end": "2023-08-01"}}}}, "overlaps backtest 1"),
        ({"overrides": {4: {"gap": "P1D"}}}, "no backtest '4'"),
        ({"training": {"start": "spring"}}, "Write it as in 2021-01-01"),
        ({"validation": 30}, "needs a unit"),
        ({"count": 21}, "<= 20"),
        ({"thin": "0%"}, "not a valid fraction"),
    ],
)
def test_invalid_settings_report_spec_line(run_split, spec_keys, expected_message):
    message = run_split(generate_sales(), QUARTERS | spec_keys, expect_error=True)
    assert expected_message in message
    assert "leakcheck.yaml, line" in message


def test_short_backtests_and_time_gaps_are_reported(run_split, cli):
    rows = generate_sales().query("not '2023-05-01' <= day < '2023-06-01'")
    backtests = run_split(rows, {"count": 6, "validation": "P6M", "holdout": "P3M"})["backtests"]
    assert [backtest["runnable"] for backtest in backtests] == [True] * 5 + [False]
    assert [len(backtest["holes"]) for backtest in backtests] == [1, 0, 0, 0, 0, 0]
    findings = cli("audit", "--select", "small-split,time-hole", "--format", "json").json["findings"]
    assert {finding["message"][:37] for finding in findings} == {
        "backtest 6 has too few rows to be run",
        "there are no rows for 32 days inside ",
    }


def test_test_split_replaces_holdout():
    rows = generate_sales().assign(known=lambda rows: rows.day + pd.Timedelta(days=3))
    spec_keys = {"train": rows[:2000], "test": rows[2000:], "time": "day", "outcome_time": "known"}
    [finding] = leakcheck.audit(**spec_keys, backtests={}, select="missing-gap").findings
    assert (finding.splits, finding.count) == (("train", "test"), 4)
    with pytest.raises(leakcheck.InputError, match="held out already"):
        leakcheck.audit(**spec_keys, backtests=QUARTERS)


@settings(max_examples=8)
@given(st.integers(50, 600), st.integers(0, 99))
def test_plan_independent_of_partitioning_and_passes_audit(partition_rows, seed):
    rng = np.random.default_rng(seed)
    at = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 11_000, 600), unit="h")
    outcome_times = at + pd.to_timedelta(rng.integers(0, 2000, 600), unit="h")
    rows = pd.DataFrame({"at": at, "known": outcome_times, "who": rng.integers(0, 900, 600), "x": 1})
    backtests = {"validation": rng.choice(["P1M", "70 rows"]), "training": "250 rows", "thin": "90%"}
    spec_keys = {"table": rows, "time": "at", "outcome_time": "known", "group": "who", "gap": "P1M"}
    unpartitioned, partitioned = (
        create_test_facts(size, **spec_keys, backtests=backtests).get(BacktestPlan) for size in (None, partition_rows)
    )
    assert build_schedule(unpartitioned) == build_schedule(partitioned)
    report = leakcheck.audit(**spec_keys, backtests=backtests, select=["train-after-test", "missing-gap"])
    assert (report.findings, report.faults) == ([], [])


def test_splitter_matches_plan_on_shuffled_rows(rng):
    rows = generate_sales().sample(frac=1, random_state=rng)
    outcome_times, group_ids = rows.day + pd.Timedelta(days=10), rng.integers(0, 3000, len(rows))
    cv = leakcheck.Backtests("day", **QUARTERS, outcome_time=outcome_times)
    starts = ["2023-07-01", "2023-04-01", "2023-01-01", "2023-10-01"]
    for start, (train, held_out) in zip(
        starts, [*cv.split(rows, groups=group_ids), cv.holdout_split(rows, group_ids)], strict=True
    ):
        assert set(train) == set(np.flatnonzero(outcome_times <= start))
        is_in_window = rows.day.between(start, pd.Timestamp(start) + pd.DateOffset(months=3), inclusive="left")
        assert set(held_out) == set(np.flatnonzero(is_in_window & ~np.isin(group_ids, group_ids[rows.day < start])))
    assert len(cv.refit_rows(rows)) == cv.plan(rows)["refit"]["rows"] == len(rows)


def test_splitter_works_in_scikit_learn():
    rows = generate_sales().set_index("day")
    X, y = rows[["x"]], rows.y
    scores = cross_val_score(Ridge(), X, y, cv=leakcheck.Backtests(**QUARTERS))
    model = Ridge().fit(X[:"2023-06-30"], y[:"2023-06-30"])
    assert scores[0] == pytest.approx(model.score(X["2023-07":"2023-09"], y["2023-07":"2023-09"]))
    with pytest.warns(UserWarning, match="backtest 2"):
        cv = leakcheck.Backtests(rows.index, count=2, validation="P1Y")
        search = GridSearchCV(Ridge(), {"alpha": [1, 1e6]}, cv=cv).fit(X.to_numpy(), y)
    assert (search.best_params_, search.n_splits_) == ({"alpha": 1}, 1)
    assert repr(cv) == "Backtests(time=[...], count=2, validation='P1Y')"


def test_splitter_rejects_misaligned_times():
    rows = generate_sales()
    for time, X in ((rows.day, rows[::-1]), (rows.day.to_numpy(), rows[:900]), ("dya", rows), (None, rows)):
        with pytest.raises(leakcheck.InputError):
            next(leakcheck.Backtests(time).split(X))


def test_nanosecond_times_include_last_row():
    rows = generate_sales()
    cv = leakcheck.Backtests(rows.day.dt.as_unit("ns").astype("int64"), count=1, holdout="100 rows")
    train, holdout = cv.holdout_split(rows)
    assert (len(train), holdout.tolist()) == (len(rows) - 100, rows.index[-100:].tolist())
