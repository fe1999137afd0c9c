"""Measures the scores that are estimated without outcomes, against a real model's true scores.

python benchmarks/score_estimates.py [--runs 20] [--seed 0] [--only coverage|feeds] [--tasks binary ...]

`coverage` shifts the population from period to period, and counts the intervals that contain the true score.
`feeds` breaks a feature's feed in all of deploy or in one period, and counts the estimates that are too optimistic.
"""

import argparse
import sys
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import leakcheck

FEATURES = ["a", "b", "c", "d", "e"]
TASKS = ["binary", "rare", "logistic", "multiclass", "numeric"]
PERIOD_COUNT, PERIOD_ROWS, TRAIN_ROWS, TEST_ROWS = 8, 600, 4000, 3000
BROKEN_PERIOD = 5
DEPLOY_START = pd.Timestamp("2024-01-01")
MIN_COVERAGE = 0.9
# An estimate reassures wrongly if the true loss exceeds its upper bound by this factor.
MAX_LOSS_RATIO = 1.1

type Feed = Callable[[np.random.Generator, pd.Series], object]
FEEDS: dict[str, Feed] = {
    "zero": lambda rng, values: 0.0,
    "-999 in 30%": lambda rng, values: values.mask(rng.random(len(values)) < 0.3, -999),
    "training mean": lambda rng, values: 50.0,
    "stuck": lambda rng, values: 41.3,
    "missing in 60%": lambda rng, values: values.mask(rng.random(len(values)) < 0.6),
    "times 2.2": lambda rng, values: values * 2.2046,
    "over 1,000 in 40%": lambda rng, values: values.mask(rng.random(len(values)) < 0.4, values / 1000),
    "offset": lambda rng, values: values - 8,
    "noise": lambda rng, values: values + rng.normal(0, 12, len(values)),
    "shuffled": lambda rng, values: rng.permutation(values.to_numpy()),
    "mirrored": lambda rng, values: 100 - values,
    "clipped": lambda rng, values: values.clip(upper=47),
    "coarse": lambda rng, values: (values / 30).round() * 30,
}


def generate_rows(rng: np.random.Generator, task: str, offsets: np.ndarray) -> pd.DataFrame:
    """Return one row per row of `offsets`, which move two latent factors. `a` and `b` correlate, and `e` with none."""
    latent = rng.normal(size=(len(offsets), 5))
    latent[:, :2] += offsets
    a, b = latent[:, 0], 0.6 * latent[:, 0] + 0.8 * latent[:, 2]
    c, d, e = latent[:, 1], latent[:, 3], latent[:, 4]
    signal = 1.3 * a + 0.5 * b - 0.7 * c + 0.4 * c * d + 1.0 * e
    if task == "numeric":
        y = signal + rng.normal(size=len(a)) * np.exp(0.4 * a)
    elif task == "multiclass":
        y = np.array(["low", "middle", "high"])[np.digitize(signal + rng.logistic(size=len(a)) / 2, [-1, 1])]
    else:
        y = (signal + rng.logistic(size=len(a)) > (4.5 if task == "rare" else 1)).astype(int)
    return pd.DataFrame(50 + 10 * np.column_stack([a, b, c, d, e]), columns=FEATURES).round(2).assign(y=y)


def fit_model(task: str, train: pd.DataFrame) -> Callable[[pd.DataFrame], np.ndarray]:
    """Return the predict function of boosted trees, or of a miscalibrated logistic regression."""
    model = HistGradientBoostingClassifier(max_iter=30, max_depth=4, learning_rate=0.2)
    if task == "numeric":
        model = HistGradientBoostingRegressor(max_iter=30, max_depth=4, learning_rate=0.2)
    elif task == "logistic":
        model = LogisticRegression(class_weight="balanced", max_iter=500)
    model.fit(train[FEATURES], train.y)
    if task in ("numeric", "multiclass"):
        return lambda rows: model.predict(rows[FEATURES])
    return lambda rows: model.predict_proba(rows[FEATURES])[:, 1]


def generate_splits(rng: np.random.Generator, task: str, shift: float) -> dict[str, pd.DataFrame]:
    """Return train, test, and weeks of deploy whose latent means move by about `shift`, and again each week."""
    offsets = np.repeat(rng.normal(0, shift, 2) + rng.normal(0, shift, (PERIOD_COUNT, 2)), PERIOD_ROWS, axis=0)
    known = generate_rows(rng, task, np.zeros((TRAIN_ROWS + TEST_ROWS, 2)))
    known["at"] = DEPLOY_START + pd.to_timedelta(np.arange(-len(known), 0), unit="h")
    deploy = generate_rows(rng, task, offsets)
    deploy["at"] = DEPLOY_START + pd.to_timedelta(np.arange(len(deploy)) // PERIOD_ROWS * 7, unit="D")
    return {"train": known[:TRAIN_ROWS], "test": known[TRAIN_ROWS:], "deploy": deploy}


def compute_true_score(name: str, rows: pd.DataFrame) -> float:
    """Return the score `name` of the predictions `p`, from the outcomes `y`."""
    if name == "AUC":
        return float(roc_auc_score(rows.y, rows.p))
    return float((rows.y != rows.p).mean() if name == "error rate" else ((rows.y - rows.p) ** 2).mean())


def estimate_isotonic_auc(test: pd.DataFrame, rows: pd.DataFrame) -> float:
    """Return the AUC that isotonic calibration on `test` implies, as a baseline."""
    rates = IsotonicRegression(out_of_bounds="clip").fit(test.p, test.y).predict(rows.p)
    return float(roc_auc_score(np.repeat([1, 0], len(rows)), np.tile(rows.p, 2), sample_weight=np.r_[rates, 1 - rates]))


def run_audit(splits: dict[str, pd.DataFrame]) -> leakcheck.Report:
    """Audit `splits` without the outcomes of deploy."""
    frames = {**splits, "deploy": splits["deploy"].drop(columns="y")}
    report = leakcheck.audit(**frames, target="y", time="at", predictions="p", select="feature-shift")
    assert not report.faults, report.faults
    return report


def measure_coverage(rng: np.random.Generator, task: str, shift: float, run_count: int) -> float:
    """Print the coverage and the mean absolute error of each score, and return the lowest coverage per period."""
    results, withheld_count = defaultdict(list), 0
    for _ in range(run_count):
        splits = generate_splits(rng, task, shift)
        predict = fit_model(task, splits["train"])
        splits = {name: rows.assign(p=predict(rows)) for name, rows in splits.items()}
        [estimate], deploy = run_audit(splits).estimates, splits["deploy"]
        withheld_count += PERIOD_COUNT - sum(bool(period.scores) for period in estimate.periods)
        scopes = [("period", period.scores, deploy[deploy["at"] == period.start]) for period in estimate.periods]
        for scope, scores, rows in [*scopes, ("whole", estimate.scores, deploy)]:
            for name, interval in scores.items():
                truth = compute_true_score(name, rows)
                baseline = estimate_isotonic_auc(splits["test"], rows) if name == "AUC" else np.nan
                outcome = interval.low <= truth <= interval.high, abs(interval.mean - truth), abs(baseline - truth)
                results[name, scope].append(outcome)
    print(f"{task}, shift {shift}: {withheld_count} of {run_count * PERIOD_COUNT} periods withheld", flush=True)
    for (name, scope), outcomes in results.items():
        coverage, error, baseline_error = np.mean(outcomes, axis=0)
        isotonic = f" (isotonic {baseline_error:.4f})" if name == "AUC" else ""
        print(f"  {name}, {scope}: {coverage:.1%} of {len(outcomes)} covered, mean error {error:.4f}{isotonic}")
    return min(np.mean(outcomes, axis=0)[0] for (_, scope), outcomes in results.items() if scope == "period")


def measure_feeds(rng: np.random.Generator, column: str, is_whole: bool) -> Counter[str]:
    """Break the feed of `column` in each way, and print what the audit says beside the true Brier score."""
    splits = generate_splits(rng, "binary", 0)
    predict, outcomes = fit_model("binary", splits["train"]), Counter[str]()
    is_broken = is_whole | (splits["deploy"].index // PERIOD_ROWS == BROKEN_PERIOD)
    for feed_name, feed in FEEDS.items():
        deploy = splits["deploy"].copy()
        deploy.loc[is_broken, column] = feed(rng, deploy[column][is_broken])
        predicted = {name: rows.assign(p=predict(rows)) for name, rows in {**splits, "deploy": deploy}.items()}
        report = run_audit(predicted)
        estimate = report.estimates[0] if is_whole else report.estimates[0].periods[BROKEN_PERIOD]
        truth = compute_true_score("Brier score", predicted["deploy"][is_broken])
        bounds = [interval.high for interval in [estimate.scores.get("Brier score")] if interval]
        losses = [
            finding.evidence["expected_loss"] for finding in report.findings if "expected_loss" in finding.evidence
        ]
        bounds += [loss.get("if_feed_changed", loss["high"]) for loss in losses if is_whole]
        outcome = "withheld" if not bounds else "too low" if truth > MAX_LOSS_RATIO * min(bounds) else "sound"
        outcomes[outcome] += 1
        scope = "deploy" if is_whole else "one period"
        print(
            f"{column} {feed_name} in {scope}: true {truth:.3f}, {outcome}: {estimate.withheld or bounds}", flush=True
        )
    return outcomes


def main() -> int:
    """Run the measurements. The exit status is 1 if a coverage is below `MIN_COVERAGE`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["coverage", "feeds"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    options = parser.parse_args()
    rng, coverages = np.random.default_rng(options.seed), [1.0]
    if options.only != "feeds":
        coverages = [measure_coverage(rng, task, shift, options.runs) for task in options.tasks for shift in (0, 0.35)]
    if options.only != "coverage":
        for column in ("a", "e"):
            print(column, dict(measure_feeds(rng, column, True) + measure_feeds(rng, column, False)))
    return int(min(coverages) < MIN_COVERAGE)


if __name__ == "__main__":
    sys.exit(main())
