"""`leakcheck score`: losses, intervals, the rules on predictions, and the holdout record."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from fact_helpers import create_test_facts
from sklearn import metrics
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

import leakcheck
from leakcheck.commands.audit import run_audit
from leakcheck.output.html import render_html
from leakcheck.results.scorecard import Scorecard
from leakcheck.stats.confidence_intervals import assign_time_blocks, compute_loss_interval, is_significantly_larger

RECORD_PATH = Path("leakcheck-holdout.json")


def build_linear_table(rng, row_count=400):
    x = rng.normal(size=row_count)
    return pd.DataFrame({"x": x, "z": rng.normal(size=row_count), "y": x + rng.normal(size=row_count)})


def get_score(scores, model, split, loss):
    return scores.scores.set_index(["model", "split", "loss"]).value[model, split, loss]


def collect_findings(scores):
    """Return the rule and the model of each finding."""
    assert not scores.faults
    return {(finding.rule, finding.evidence.get("model")) for finding in scores.findings}


def test_regression_losses_match_scikit_learn(rng):
    frame = build_linear_table(rng).assign(p=lambda frame: 0.8 * frame.x)
    train, validation = frame[:300], frame[300:]
    scores = leakcheck.score(train=train, validation=validation, target="y", predictions={"m": "p"})
    losses = {
        "mse": metrics.mean_squared_error,
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
    }
    for model, predicted in {"m": validation.p, "baseline": np.full(100, train.y.mean())}.items():
        for loss, compute_metric in losses.items():
            assert get_score(scores, model, "validation", loss) == pytest.approx(
                compute_metric(validation.y, predicted), rel=1e-10
            )


@pytest.mark.parametrize("classes", [(0, 1), (False, True), ("no", "yes"), ("stayed", "churned"), (-1, 1)])
def test_binary_losses_match_scikit_learn(rng, classes):
    frame = build_linear_table(rng)
    is_positive, probabilities = frame.y > 0.5, (1 / (1 + np.exp(1 - 1.5 * frame.x))).round(1)
    frame = frame.assign(
        y=np.take(classes, is_positive), p=probabilities, predicted_class=np.take(classes, probabilities > 0.5)
    )
    scores = leakcheck.score(
        train=frame[:300], validation=frame[300:], target="y", predictions={"m": "p", "hard": "predicted_class"}
    )
    losses = {"brier": metrics.brier_score_loss, "log_loss": metrics.log_loss, "auc": metrics.roc_auc_score}
    for model, predicted in {"m": probabilities[300:], "baseline": np.full(100, is_positive[:300].mean())}.items():
        for loss, compute_metric in losses.items():
            assert get_score(scores, model, "validation", loss) == pytest.approx(
                compute_metric(is_positive[300:], predicted)
            )
    assert get_score(scores, "hard", "validation", "brier") == (frame.predicted_class != frame.y)[300:].mean()


def test_unequal_folds_are_weighted_by_row_count(rng):
    frame = build_linear_table(rng).assign(fold=np.repeat([0, 1, 2], [20, 80, 300]))
    scores = leakcheck.score(table=frame, fold_column="fold", target="y", models={"m": LinearRegression()})
    for name, model in {"m": LinearRegression(), "baseline": DummyRegressor()}.items():
        errors = (frame.y - cross_val_predict(model, frame[["x", "z"]], frame.y, cv=PredefinedSplit(frame.fold))) ** 2
        assert get_score(scores, name, "all", "mse") == pytest.approx(errors.mean())
        assert get_score(scores, name, "all", "rmse") == pytest.approx(errors.mean() ** 0.5)
        assert get_score(scores, name, "fold 0", "mse") == pytest.approx(errors[:20].mean())


@pytest.mark.parametrize("classes", [list("abc"), [10, 20, 30]])
@pytest.mark.parametrize("from_file", [False, True])
def test_multiclass_estimator_receives_original_columns(rng, classes, from_file):
    frame = build_linear_table(rng).assign(
        category=pd.Categorical(rng.choice(["p", "q"], 400)), fold=np.arange(400) % 3
    )
    frame["y"] = np.take(classes, np.digitize(frame.y, [-0.5, 0.8]))
    encoder = make_column_transformer(
        (OneHotEncoder(), make_column_selector(dtype_exclude="number")), remainder="passthrough"
    )
    model = make_pipeline(encoder, LogisticRegression())
    frame.to_csv("table.csv", index=False)
    scores = leakcheck.score(
        table="table.csv" if from_file else frame, fold_column="fold", target="y", models={"m": model}
    )
    probabilities = cross_val_predict(
        model, frame[["x", "z", "category"]], frame.y, cv=PredefinedSplit(frame.fold), method="predict_proba"
    )
    assert get_score(scores, "m", "all", "log_loss") == pytest.approx(metrics.log_loss(frame.y, probabilities))


def test_backtest_baseline_uses_own_training_window(rng):
    frame = build_linear_table(rng, 730).assign(day=pd.date_range("2022-01-01", periods=730), p=lambda frame: frame.x)
    keys = {"table": frame, "target": "y", "time": "day", "gap": "P10D", "predictions": {"m": "p"}}
    keys["backtests"] = {"count": 2, "validation": "P3M"}
    scores = leakcheck.score(**keys)
    y = frame.set_index("day").y
    errors = [
        (y["2023-07":"2023-09"] - y[:"2023-06-20"].mean()) ** 2,
        (y["2023-04":"2023-06"] - y[:"2023-03-21"].mean()) ** 2,
    ]
    assert get_score(scores, "baseline", "backtest 2", "mse") == pytest.approx(errors[1].mean())
    assert get_score(scores, "baseline", "all", "mse") == pytest.approx(pd.concat(errors).mean())
    assert set(scores.scores.split) == {"backtest 1", "backtest 2", "all"}
    periods = scores.to_dict()["over_time"]
    assert sum(period["rows"] * period["losses"]["baseline"] for period in periods) == pytest.approx(
        pd.concat(errors).sum()
    )
    assert create_test_facts(50, **keys).get(Scorecard) == create_test_facts(**keys).get(Scorecard)


def test_reference_model_uses_group_folds_or_backtests(rng):
    frame = build_linear_table(rng, 600).assign(
        person=np.arange(600) // 6, day=pd.date_range("2022-01-01", periods=600)
    )
    by_group = leakcheck.score(train=frame[:480], test=frame[480:], target="y", group="person", folds=4)
    assert by_group.scores.query("loss == 'mse' and model == 'reference'").rows.tolist() == [120] * 4 + [480]
    assert get_score(by_group, "reference", "all", "mse") < 0.7 * get_score(by_group, "baseline", "all", "mse")
    assert "backtest 1" in repr(leakcheck.score(table=frame, target="y", time="day", folds=1))


def test_interval_covers_true_loss_of_dependent_rows(rng):
    groups, times = np.repeat(np.arange(40), 25), np.arange(1000.0)
    coverage_counts = {"grouped": 0, "drifting": 0}
    for _ in range(200):
        grouped = (rng.normal(size=40)[groups] + rng.normal(size=1000)) ** 2 / 2
        drifting = np.convolve(rng.normal(size=1019), np.ones(20), "valid") ** 2 / 20
        for name, losses, clusters in (("grouped", grouped, groups), ("drifting", drifting, assign_time_blocks(times))):
            low, high = compute_loss_interval(losses, [clusters])
            coverage_counts[name] += low < 1 < high
    assert min(coverage_counts.values()) >= 180


def test_overfit_needs_better_alternative(rng):
    models = {"linear": LinearRegression(), "tree": DecisionTreeRegressor()}
    frame = build_linear_table(rng, 1000)
    assert ("overfit", "tree") in collect_findings(leakcheck.score(table=frame, target="y", models=models))
    stepped = frame.assign(y=5 * (frame.x.abs() > 1) + frame.y / 3)
    assert not collect_findings(leakcheck.score(table=stepped, target="y", models=models["tree"]))


def test_high_degree_polynomial_overfits_on_few_rows(rng):
    frame = build_linear_table(rng, 50)[["x", "y"]]
    models = {"linear": LinearRegression(), "polynomial": make_pipeline(PolynomialFeatures(15), LinearRegression())}
    assert ("overfit", "polynomial") in collect_findings(
        leakcheck.score(train=frame[:25], validation=frame[25:], target="y", models=models)
    )


@pytest.mark.parametrize("row_count", [20, 300])
def test_equal_losses_do_not_differ_significantly(rng, row_count):
    shared, first_noise, second_noise = rng.standard_t(4, size=(3, 1000, row_count))
    pairs = zip((shared + first_noise / 2) ** 2, (shared + second_noise / 2) ** 2, strict=True)
    assert sum(is_significantly_larger(first, second, [], 0.0004) for first, second in pairs) <= 2


def test_models_are_compared_on_shared_rows(rng):
    frame = build_linear_table(rng).assign(p=lambda frame: frame.x, q=lambda frame: frame.x.where(frame.index % 4 > 0))
    keys = {"train": frame[:200], "target": "y", "predictions": {"all": "p", "partial": "q"}}
    scores = leakcheck.score(**keys, validation=frame[200:])
    assert set(scores.scores.query("split == 'validation'").rows) == {150}
    assert [(finding.rule, finding.count, finding.columns) for finding in scores.findings] == [
        ("unequal-comparison", 50, ("q",))
    ]
    assert not leakcheck.score(**keys, test=frame[200:].drop(columns="q")).findings


def test_noise_model_is_no_better_than_baseline(rng):
    frame = build_linear_table(rng).assign(p=lambda frame: frame.z / 3)
    scores = leakcheck.score(train=frame[:200], validation=frame[200:], target="y", predictions={"noise": "p"})
    assert collect_findings(scores) == {("no-better-than-baseline", "noise")}


@pytest.fixture
def project(rng):
    """Write a spec and its data, and return the test rows."""
    frame = build_linear_table(rng).assign(p=lambda frame: frame.x)
    frame[:300].to_csv("train.csv", index=False)
    frame[300:].to_csv("test.csv", index=False)
    spec = {"data": {"train": "train.csv", "test": "test.csv"}, "target": "y", "predictions": {"m": "p"}}
    Path("leakcheck.yaml").write_text(yaml.safe_dump(spec))
    return frame[300:]


def score_holdout(cli):
    """Score the test set, and return the exit status and the rules of the findings."""
    result = cli("score", "--unlock-holdout", "--format", "json")
    assert "test" in {score["split"] for score in result.json["scores"]}
    return result.status, [finding["rule"] for finding in result.json["findings"]]


def test_holdout_is_locked_by_default(cli, project):
    project.assign(p=-project.x).to_csv("test.csv", index=False)
    locked = cli("score", "--format", "json")
    assert (locked.status, {score["split"] for score in locked.json["scores"]}) == (0, {"train"})
    assert "--unlock-holdout" in cli("score").out
    assert not cli("audit", "--select", "overfit,no-better-than-baseline", "--format", "json").json["findings"]
    assert not RECORD_PATH.exists()


TEST_SET_CHANGES = {
    "none": lambda frame: frame,
    "reordered": lambda frame: frame[::-1][frame.columns[::-1]],
    "features changed": lambda frame: frame.assign(z=frame.z * 2, extra=1),
    "rows dropped": lambda frame: frame[15:],
}


@pytest.mark.parametrize("change", TEST_SET_CHANGES)
def test_holdout_reuse_needs_changed_model(cli, project, change):
    audit = ("audit", "--select", "holdout-reused")
    assert cli(*audit).status == 0
    assert score_holdout(cli) == (0, [])
    first_record, frame = RECORD_PATH.read_text(), TEST_SET_CHANGES[change](project)
    frame.assign(p=frame.p.astype("float32")).to_csv("test.csv", index=False)
    assert score_holdout(cli) == (0, [])
    assert RECORD_PATH.read_text() == first_record

    frame.assign(p=frame.p * 0.99).to_csv("test.csv", index=False)
    assert cli(*audit).status == 1
    assert score_holdout(cli) == score_holdout(cli) == (1, ["holdout-reused"])
    assert len(json.loads(RECORD_PATH.read_text())["openings"]) == 2


def test_new_low_cardinality_holdout_is_not_reuse(rng):
    for _ in range(3):
        frame = pd.DataFrame(rng.integers(0, 2, (400, 4)), columns=list("abcy")).assign(p=rng.random(400))
        scores = leakcheck.score(
            train=frame[:300], test=frame[300:], target="y", predictions={"m": "p"}, unlock_holdout=True
        )
        assert "holdout-reused" not in {finding.rule for finding in scores.findings}


def test_unseeded_estimator_is_unchanged_between_runs(rng):
    frame = build_linear_table(rng)
    keys = {"train": frame[:300], "test": frame[300:], "target": "y"}
    reports = [
        leakcheck.score(**keys, models=ExtraTreeRegressor(max_depth=depth), unlock_holdout=True) for depth in (3, 3, 4)
    ]
    assert [report.passes() for report in reports] == [True, True, False]
    assert not leakcheck.audit(**keys, select="holdout-reused").passes()


@pytest.mark.parametrize(("text", "expected"), [("<<<<<<< HEAD", "Restore it"), ('{"version": 2}', "later leakcheck")])
def test_invalid_record_blocks_scores_and_is_preserved(cli, project, text, expected):
    RECORD_PATH.write_text(text)
    result = cli("score", "--unlock-holdout")
    assert (result.status, result.out, expected in result.err, RECORD_PATH.read_text()) == (2, "", True, text)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"target": None}, "set `target`"),
        ({"predictions": {"baseline": "x"}}, "Rename this model"),
        ({"predictions": {"m": "category"}}, "are not numbers"),
        ({"predictions": {"m": "x"}, "target": "flag"}, "are not probabilities"),
        ({"predictions": {"m": "x"}, "folds": 3}, "cannot be refitted"),
        ({"models": LinearRegression}, "not a scikit-learn estimator"),
        ({"unlock_holdout": True}, "there is no test set"),
    ],
)
def test_invalid_arguments_raise_input_error(rng, keys, expected):
    frame = build_linear_table(rng, 100).assign(category="w", flag=lambda frame: frame.y > 0)
    with pytest.raises(leakcheck.InputError, match=expected):
        leakcheck.score(**{"table": frame, "target": "y", **keys})


def test_notes_explain_reference_model_and_folds(rng):
    scores = leakcheck.score(
        table=build_linear_table(rng).assign(person=np.arange(400) // 4), target="y", group="person"
    )
    assert "keeping each person whole" in repr(scores)
    assert "`reference` is leakcheck's own quick model" in repr(scores)
    assert "overfit" not in repr(scores)


def test_estimator_error_lists_features(rng):
    with pytest.raises(ValueError, match="could not convert") as caught:
        leakcheck.score(
            table=build_linear_table(rng).assign(day=["Mon", "Tue"] * 200), target="y", models=LinearRegression()
        )
    assert "these features, unchanged: x, z and day" in caught.value.__notes__[0]


@pytest.mark.parametrize(("low", "high"), [(1, 2), (-1, 1), (0, 100)])
def test_numeric_classes_accept_probabilities_or_regression_scale(rng, low, high):
    frame = build_linear_table(rng).assign(y=lambda frame: frame.y > 0, p=lambda frame: 1 / (1 + np.exp(-frame.x)))
    expected = metrics.brier_score_loss(frame.y[300:], frame.p[300:])
    frame = frame.assign(y=np.where(frame.y, high, low), q=low + frame.p * (high - low))
    models = {"probability": "p", "regression": "q"}
    scores = leakcheck.score(train=frame[:300], validation=frame[300:], target="y", predictions=models)
    assert [get_score(scores, model, "validation", "brier") for model in models] == pytest.approx([expected] * 2)


def test_classifier_fits_boolean_target_with_missing_values(rng):
    frame = build_linear_table(rng).assign(y=lambda frame: (frame.y > 0).astype(object).mask(frame.index < 5))
    scores = leakcheck.score(table=frame, target="y", models={"m": LogisticRegression()})
    assert get_score(scores, "m", "all", "auc") > 0.7


def test_target_outlier_does_not_hide_changed_model(rng):
    frame = build_linear_table(rng).assign(y=lambda frame: frame.y.mask(frame.index == 350, 1e9))
    keys = {"train": frame[:300], "target": "y", "predictions": {"m": "p"}, "unlock_holdout": True}
    reused = [
        "holdout-reused" in dict(collect_findings(leakcheck.score(test=frame[300:].assign(p=frame.x * slope), **keys)))
        for slope in (0.5, 0.5, 1)
    ]
    assert reused == [False, False, True]
    RECORD_PATH.write_text(RECORD_PATH.read_text().replace('"landmarks": "', '"landmarks": "zz '))
    with pytest.raises(leakcheck.InputError, match="Restore it from git"):
        leakcheck.score(test=frame[300:].assign(p=0.0), **keys)


def test_unscorable_model_is_reported(rng):
    frame = build_linear_table(rng).assign(p=np.nan, shop=np.arange(400) % 4, day=np.arange(400), firm=1)
    keys = {"train": frame[:300], "validation": frame[300:], "target": "y", "predictions": {"m": "p"}}
    assert "No row of validation has a prediction from m" in repr(leakcheck.score(**keys))
    with pytest.raises(leakcheck.InputError, match="Rename one"):
        leakcheck.score(models={"m": DummyRegressor()}, **keys)
    with pytest.raises(leakcheck.InputError, match="one fold or one group"):
        leakcheck.score(table=frame, target="y", group="firm")
    with pytest.raises(leakcheck.InputError, match="predicts: later-period"):
        leakcheck.score(table=frame, target="y", group="shop", time="day")


def test_audit_report_notes_missing_predictions(rng):
    frame = build_linear_table(rng).assign(p=lambda frame: frame.x.where(frame.index < 390))
    facts = create_test_facts(train=frame[:300], validation=frame[300:], target="y", predictions={"m": "p"})
    assert "10 rows of validation are excluded for every model" in render_html(run_audit(facts).result)
