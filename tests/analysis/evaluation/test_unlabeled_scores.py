"""Scores in deploy that are estimated from the predictions alone."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import leakcheck

START = pd.Timestamp("2024-01-01")


def generate_rows(rng, row_count, mean=0, first_week=0):
    """The predictions `p` are overconfident, so they must be calibrated. A week has 400 rows."""
    x, z = rng.normal(mean, 1, row_count), rng.normal(size=row_count)
    return pd.DataFrame(
        {
            "at": START + pd.to_timedelta(7 * (first_week + np.arange(row_count) // 400), unit="D"),
            "x": x,
            "z": z,
            "y": (1.5 * x + z + rng.logistic(size=row_count) > 1).astype(int),
            "p": 1 / (1 + np.exp(-2 * (1.5 * x + z))),
        }
    )


def generate_splits(rng, mean=0):
    known = generate_rows(rng, 3200, first_week=-8)
    return {"train": known[:1200], "test": known[1200:], "deploy": generate_rows(rng, 1600, mean)}


def run_audit(splits, labeled_count=0, **arguments):
    deploy = splits["deploy"].assign(y=lambda frame: frame.y.where(frame.index < labeled_count))
    settings = {"target": "y", "time": "at", "predictions": "p", "select": "feature-shift", **arguments}
    report = leakcheck.audit(**{**splits, "deploy": deploy}, **settings)
    assert report.faults == []
    return report


def test_estimates_match_true_scores_under_covariate_shift(rng):
    splits = generate_splits(rng, mean=-0.6)
    [estimate], deploy = run_audit(splits).estimates, splits["deploy"]
    auc, brier = estimate.scores.values()
    # One interval in 20 misses, so this allows twice the margin. benchmarks/score_estimates.py measures the coverage.
    assert abs(auc.mean - roc_auc_score(deploy.y, deploy.p)) < auc.high - auc.low < 0.06
    assert abs(brier.mean - ((deploy.y - deploy.p) ** 2).mean()) < brier.high - brier.low < 0.06
    assert [(period.start, period.row_count) for period in estimate.periods] == [
        (f"2024-01-{day:02}", 400) for day in (1, 8, 15, 22)
    ]


def test_estimate_is_no_finding_and_is_in_every_output(rng):
    report = run_audit(generate_splits(rng))
    assert (report.findings, report.to_dict()["passed"]) == ([], ["feature-shift"])
    assert "estimate p on 1,600 unlabeled rows of deploy: AUC 0.8" in str(report)
    assert report.to_dict()["estimates"][0]["periods"][0]["rows"] == 400
    assert "The estimated AUC of p in each period" in report.to_html()


@pytest.mark.parametrize(
    ("column", "value", "cause"), [("x", 0, "x has a data fault"), ("p", 0.5, "the predictions in p have a data fault")]
)
def test_estimate_is_withheld_for_period_with_fault(rng, column, value, cause):
    splits = generate_splits(rng)
    splits["deploy"].loc[800:1199, column] = value
    report = run_audit(splits)
    [estimate] = report.estimates
    assert (estimate.scores, estimate.withheld) == ({}, cause)
    assert [(len(period.scores), period.withheld) for period in estimate.periods] == [
        *[(2, None)] * 2,
        (0, cause),
        (2, None),
    ]
    assert f"no estimate for 1 period (2024-01-15), since {cause}" in str(report)


def test_estimate_is_withheld_after_concept_shift(rng):
    splits = generate_splits(rng)
    splits["test"] = splits["test"].assign(z=-splits["test"].z)
    assert "relationship between the features and the target" in run_audit(splits).estimates[0].withheld


def test_known_outcomes_test_the_calibration(rng):
    splits = generate_splits(rng)
    [estimate] = run_audit(splits, labeled_count=800).estimates
    assert (estimate.withheld, estimate.row_count, len(estimate.periods)) == (None, 800, 2)
    splits["deploy"].loc[::2, "y"] = 0
    assert "contradict the calibration on test" in run_audit(splits, labeled_count=800).estimates[0].withheld


def test_training_predictions_are_not_used_for_calibration(rng):
    splits = generate_splits(rng)
    splits["test"] = splits["test"].drop(columns="p")
    assert "save the predictions for validation or test" in run_audit(splits).estimates[0].withheld


@pytest.mark.parametrize("score", ["mean squared error", "error rate"])
def test_numbers_and_labels_get_loss_estimate(rng, score):
    splits = generate_splits(rng, mean=0.5)
    for name, frame in splits.items():
        values = {"p": frame.z, "y": frame.z + rng.normal(size=len(frame)) * np.exp(frame.x / 2) / 2}
        if score == "error rate":
            values = {key: np.array(list("abc"))[np.digitize(value, [-0.5, 0.5])] for key, value in values.items()}
        splits[name] = frame.assign(**values)
    interval, deploy = run_audit(splits).estimates[0].scores[score], splits["deploy"]
    losses = deploy.y != deploy.p if score == "error rate" else (deploy.y - deploy.p) ** 2
    assert interval.low < losses.mean() < interval.high


def test_estimate_is_independent_of_partitioning(rng):
    splits = generate_splits(rng)
    assert run_audit(splits, limits={"partition_rows": 333}).estimates == run_audit(splits).estimates


@pytest.mark.parametrize(
    ("offset", "cause"), [(np.r_[np.inf, np.zeros(199)], "are infinite"), (9, "outside their held-out range")]
)
def test_numbers_unlike_held_out_predictions_get_no_estimate(rng, offset, cause):
    splits = {name: frame[:200].assign(y=frame.x + frame.z, p=frame.x) for name, frame in generate_splits(rng).items()}
    splits["deploy"] = splits["deploy"].assign(p=splits["deploy"].p + offset)
    assert cause in run_audit(splits).estimates[0].withheld
