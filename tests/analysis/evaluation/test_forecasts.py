"""Naive forecasts, MASE, WAPE and scores per series."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fact_helpers import create_test_facts, to_comparable
from sklearn.linear_model import LinearRegression

import leakcheck
from leakcheck.analysis.evaluation.evaluator import SplitPredictions
from leakcheck.analysis.evaluation.naive_forecasts import NaiveForecasts
from leakcheck.commands.audit import run_audit
from leakcheck.output.html import render_html
from leakcheck.results.scorecard import Scorecard
from leakcheck.stats.confidence_intervals import assign_time_blocks, compute_loss_interval

RULE = "no-better-than-baseline"
KEYS = {"target": "y", "time": "day", "group": "store", "predicts": "later-period", "predictions": {"model": "p"}}


def build_panel(rng, frequency="D", step_count=120, period=7, store_count=3):
    """Return random walks plus a season, with nearly exact predictions."""
    days = pd.date_range("2020-01-01", periods=step_count, freq=frequency)
    season = np.resize(rng.normal(0, 10, period), step_count)
    frames = [
        pd.DataFrame({"store": f"store-{index}", "day": days, "y": 100 + season + rng.normal(size=step_count).cumsum()})
        for index in range(store_count)
    ]
    return pd.concat(frames, ignore_index=True).assign(p=lambda frame: frame.y + rng.normal(0, 0.1, len(frame)))


def split_by_time(frame, held_out_split="validation"):
    is_train = frame.day < frame.day.quantile(0.7)
    return {"train": frame[is_train], held_out_split: frame[~is_train]}


def get_value(scores, model, loss, split="validation"):
    return scores.scores.set_index(["model", "split", "loss"]).value[model, split, loss]


def audit_baselines(frame, **keys):
    report = leakcheck.audit(**split_by_time(frame), **KEYS | keys, select=RULE)
    assert not report.faults
    return report


def predict_naive(tables, **keys):
    facts = create_test_facts(**tables, **KEYS | keys)
    predictions = facts.get(NaiveForecasts).predict_rows(facts.get(SplitPredictions).validation)
    return {model: model_predictions.values for model, model_predictions in predictions.items()}


def test_mase_and_wape_match_hand_computed_values():
    frame = pd.DataFrame(
        {
            "store": [*"aaaaaa", *"bbbbbb", *"cccccc", *"dd"],
            "day": [1, 2, 3, 4, 5, 6] * 3 + [5, 6],
            "y": [10, 12, 9, 13, 14, 10, 100, 110, 100, 90, 80, 120, 5, 5, 5, 5, 5, 7, 3, 1],
            "p": [0, 0, 0, 0, 11, 16, 0, 0, 0, 0, 85, 100, 0, 0, 0, 0, 6, 6, 2, 2],
        }
    )
    scores = leakcheck.score(train=frame[frame.day < 5], validation=frame[frame.day >= 5], **KEYS, show_values=True)
    # The scales are 3 and 10. Store c is constant, and store d is new.
    assert get_value(scores, "model", "mase") == pytest.approx((3 / 3 + 6 / 3 + 5 / 10 + 20 / 10) / 4)
    assert get_value(scores, "model", "wape") == pytest.approx((3 + 6 + 5 + 20 + 1 + 1 + 1 + 1) / 240)
    assert get_value(scores, "naive", "mae") == pytest.approx((1 + 4 + 10 + 40 + 0 + 2 + (464 / 12 - 3) + 2) / 8)
    by_series = scores.series_scores.query("model == 'model'").pivot(index="series", columns="loss", values="value")
    assert by_series.mase.dropna().to_dict() == pytest.approx({"a": 1.5, "b": 1.25})
    assert by_series.wape.to_dict() == pytest.approx({"a": 9 / 24, "b": 25 / 200, "c": 2 / 12, "d": 2 / 4})
    assert "1 row of validation has no known earlier value" in repr(scores)
    assert "2 rows of validation, in 1 series with constant training values" in repr(scores)
    assert "2 rows of validation, in 1 series with fewer than two training rows" in repr(scores)


@pytest.mark.parametrize(
    ("frequency", "period", "horizon", "lags"),
    [
        ("D", 7, None, (1, 7)),
        ("D", 7, "P7D", (7, 7)),
        ("D", 7, "P8D", (8, 14)),
        ("B", 5, None, (1, 5)),
        ("h", 24, "PT30H", (30, 48)),
        ("6h", 28, None, (1, 28)),
        ("W", 52, "P2W", (2, 52)),
        ("MS", 12, "P13M", (13, 24)),
        ("ME", 12, "P1M", (1, 12)),
        ("QE", 4, None, (1, 4)),
    ],
)
def test_naive_forecasts_equal_shifted_target_in_shuffled_files(rng, frequency, period, horizon, lags):
    frame = build_panel(rng, frequency, 400, period)
    tables = split_by_time(frame.sample(frac=1, random_state=0))
    predictions = predict_naive(tables, **({"horizon": horizon} if horizon else {}))
    for model, lag in zip(("naive", "seasonal-naive"), lags, strict=True):
        assert predictions[model] == pytest.approx(frame.groupby("store").y.shift(lag)[tables["validation"].index])


def test_naive_forecasts_skip_missing_dates_and_unknown_outcomes(rng):
    frame = build_panel(rng).sample(frac=0.85, random_state=0).sort_index()
    frame["known"] = frame.day + pd.to_timedelta(rng.integers(0, 6, len(frame)), "D")
    tables = split_by_time(frame)
    predictions = predict_naive(tables, horizon="P2D", outcome_time="known")
    for index, row in enumerate(tables["validation"].itertuples()):
        history = frame[(frame.store == row.store) & (frame.known <= row.day - pd.Timedelta(days=2))]
        assert predictions["naive"][index] == history.y.iloc[-1]
        assert (
            predictions["seasonal-naive"][index]
            == history.y[history.day.dt.day_of_week == row.day.day_of_week].iloc[-1]
        )


def test_seasonal_forecast_follows_local_time_across_daylight_saving(rng):
    days = pd.date_range("2021-03-10", "2021-04-01", freq="h", tz="Europe/Berlin")
    frame = pd.DataFrame({"store": "a", "day": days, "y": days.hour.astype(float), "p": 0.0})
    tables = split_by_time(frame)
    predictions = predict_naive(tables, read={"timezone": "Europe/Berlin"})
    assert predictions["seasonal-naive"] == pytest.approx(tables["validation"].y)


def test_forecast_worse_than_last_week_is_a_warning_and_good_forecast_passes(rng):
    frame = build_panel(rng)
    assert (
        audit_baselines(frame).to_dict()["passed"]
        == audit_baselines(frame, horizon="P7D").to_dict()["passed"]
        == [RULE]
    )
    noisy = frame.assign(p=frame.y + rng.normal(0, 4.5, len(frame)))
    [finding] = audit_baselines(noisy, horizon="P1D").findings
    assert (finding.severity, finding.evidence["rival"]) == ("warning", "seasonal-naive")
    assert not finding.evidence["horizon_assumed"]


def test_assumed_horizon_warns_only_if_the_result_holds_at_any_horizon(rng):
    frame = build_panel(rng, step_count=400, period=1, store_count=20)
    frame["y"] += frame.groupby("store").ngroup() * 50
    [note] = audit_baselines(frame.assign(p=frame.y + rng.normal(0, 3, len(frame)))).findings
    [warning] = audit_baselines(frame.assign(p=frame.y + rng.normal(0, 20, len(frame)))).findings
    assert (note.severity, warning.severity) == ("note", "warning")
    assert all("assuming that it predicts 1 day" in finding.message for finding in (note, warning))
    assert "set `horizon`" in note.fix
    assert audit_baselines(frame.assign(p=frame.y + rng.normal(0, 3, len(frame))), horizon="P28D").to_dict()[
        "passed"
    ] == [RULE]


@pytest.mark.parametrize("has_ties", [True, False])
def test_table_that_is_not_a_series_has_no_naive_forecast(rng, has_ties):
    seconds = rng.integers(0, 50, 600) * 86_400 if has_ties else rng.integers(0, 10**7, 600)
    frame = pd.DataFrame({"day": pd.to_datetime(1.6e9 + seconds, unit="s"), "y": rng.normal(size=600)})
    keys = {"target": "y", "time": "day", "predictions": {"model": "p"}, **split_by_time(frame.assign(p=frame.y / 2))}
    scores = leakcheck.score(**keys)
    assert set(scores.scores.model) == {"model", "baseline"}
    assert RULE in scores.to_dict()["passed"]
    assert "series" not in scores.to_dict()
    declared = leakcheck.score(**keys, horizon="P1D")
    assert RULE not in declared.to_dict()["passed"]
    assert "list their key under `group`" in repr(declared)


def test_locked_test_rows_affect_no_score_and_record_omits_naive_forecasts(rng):
    frame = build_panel(rng)
    is_test = rng.random(len(frame)) < 0.1
    keys = {**split_by_time(frame[~is_test]), **KEYS}
    locked = leakcheck.score(**keys, test=frame[is_test])
    assert locked.to_dict() == leakcheck.score(**keys, test=frame[is_test].assign(y=1e6)).to_dict()
    unlocked = leakcheck.score(**keys, test=frame[is_test], unlock_holdout=True)
    pd.testing.assert_frame_equal(unlocked.scores.query("split != 'test'"), locked.scores)
    assert get_value(unlocked, "seasonal-naive", "mase", "test") > 0
    assert "naive" not in Path("leakcheck-holdout.json").read_text()


def test_backtests_scale_each_fold_by_its_own_training_rows(rng):
    frame = build_panel(rng, step_count=1200, store_count=1).drop(columns="store").rename(columns={"p": "x"})
    scores = leakcheck.score(table=frame, target="y", time="day", models={"naive": LinearRegression()}, folds=3)
    assert set(scores.scores.model) == {"naive", "baseline", "baseline-naive", "seasonal-naive"}
    changes, folds = frame.y.diff().abs(), scores.scores.query("model == 'baseline-naive' and loss == 'mase'")
    scales = [get_value(scores, "baseline-naive", "mae", fold.split) / fold.value for fold in folds[:3].itertuples()]
    expanding_means = changes.expanding().mean()
    train_ends = [(expanding_means - scale).abs().idxmin() for scale in scales]
    assert expanding_means[train_ends].tolist() == pytest.approx(scales)
    assert np.abs(np.diff(train_ends)).tolist() == folds.rows[1:3].tolist()


def test_series_interval_equals_interval_of_its_rows(rng):
    tables = split_by_time(build_panel(rng))
    scores = leakcheck.score(**tables, **KEYS, show_values=True).series_scores.set_index(["series", "model", "loss"])
    rows = tables["validation"]
    is_series, blocks = rows.store == "store-1", assign_time_blocks(rows.day.astype("int64").to_numpy(float))
    losses = ((rows.y - tables["train"].y.mean()) ** 2)[is_series].to_numpy()
    expected = compute_loss_interval(losses, [blocks[is_series]])
    assert scores.loc[("store-1", "baseline", "mse"), ["low", "high"]].tolist() == pytest.approx(expected)


def test_series_names_are_private_unless_shown(rng, cli):
    tables = split_by_time(build_panel(rng))
    for split, table in tables.items():
        table.to_csv(f"{split}.csv", index=False)
    Path("leakcheck.yaml").write_text(repr({"data": {split: f"{split}.csv" for split in tables}, **KEYS}))
    assert "store-1" in {score["series"] for score in cli("score", "--format", "json", "--show-values").json["series"]}
    page = render_html(run_audit(create_test_facts(**tables, **KEYS)).result)
    for output in (repr(leakcheck.score()), page):
        assert "series of validation row 1" in output
        assert "seasonal-naive" in output
        assert "store-1" not in output


def test_scores_do_not_depend_on_partitions_or_buckets(rng):
    keys = {**split_by_time(build_panel(rng, store_count=4).sample(frac=1, random_state=0)), **KEYS}
    expected = to_comparable(create_test_facts(**keys).get(Scorecard))
    actual = to_comparable(create_test_facts(50, {"keys_per_bucket": 40}, **keys).get(Scorecard))
    for key in ("scores", "series_scores"):
        pd.testing.assert_frame_equal(pd.DataFrame(actual[key]), pd.DataFrame(expected[key]), rtol=1e-9)
