"""The score inflation of preprocessing, against that of a scikit-learn pipeline."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import leakcheck

RULES = ["preprocessing-on-held-out", "resampling-before-split"]


def generate_rows(rng, row_count, threshold=0.0):
    X = rng.normal(size=(row_count, 6))
    return X, (X[:, 0] + 2 * rng.normal(size=row_count) > threshold).astype(int)


def measure_impact(X, y, is_train):
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    [finding] = leakcheck.audit(train=frame[is_train], test=frame[~is_train], target="y", select=RULES).findings
    return finding.price


def compute_forest_auc(X_train, y_train, X_test, y_test):
    model = RandomForestClassifier(20, random_state=0).fit(X_train, y_train)
    return roc_auc_score(y_test, model.predict_proba(X_test)[:, 1])


def apply_smote(rng, X, y):
    minority, count = X[y == 1], (y == 0).sum() - y.sum()
    starts = rng.integers(0, len(minority), count)
    ends = NearestNeighbors().fit(minority).kneighbors(return_distance=False)[starts, rng.integers(0, 5, count)]
    added = minority[starts] + rng.random((count, 1)) * (minority[ends] - minority[starts])
    return np.vstack([X, added]), np.append(y, np.ones(count, int))


@pytest.mark.parametrize("step", [SimpleImputer(), StandardScaler(), MinMaxScaler()], ids=lambda step: str(step))
def test_interval_covers_inflation_of_transformer(rng, step):
    (X, y), is_train = generate_rows(rng, 600), np.arange(600) < 400
    X[rng.random(X.shape) < 0.2 * isinstance(step, SimpleImputer)] = np.nan
    leaky, valid = step.fit_transform(X), step.fit(X[is_train]).transform(X)
    scores = [compute_forest_auc(Z[is_train], y[is_train], Z[~is_train], y[~is_train]) for Z in (leaky, valid)]
    impact = measure_impact(leaky, y, is_train)
    assert impact.low <= scores[0] - scores[1] <= impact.high
    assert impact.high - impact.low < 0.15


def test_split_that_was_scaled_alone_has_no_figure(rng):
    X, y = generate_rows(rng, 300)
    scaled = np.vstack([StandardScaler().fit_transform(subset) for subset in (X[:200], X[200:])])
    assert measure_impact(scaled, y, np.arange(300) < 200) is None


@pytest.mark.parametrize("decimals", [3, 12])
def test_interval_covers_inflation_of_smote(rng, decimals):
    X, y = generate_rows(rng, 700, threshold=2.5)
    resampled_X, resampled_y = apply_smote(rng, X, y)
    is_train = rng.random(len(resampled_y)) < 0.7
    leaky = compute_forest_auc(
        resampled_X[is_train], resampled_y[is_train], resampled_X[~is_train], resampled_y[~is_train]
    )
    is_original_train = is_train[: len(y)]
    valid_train = apply_smote(rng, X[is_original_train], y[is_original_train])
    valid = compute_forest_auc(*valid_train, X[~is_original_train], y[~is_original_train])
    impact = measure_impact(resampled_X.round(decimals), resampled_y, is_train)
    assert 0.1 < impact.low <= leaky - valid <= impact.high
