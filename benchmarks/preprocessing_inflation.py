"""Compares the estimated score inflation of preprocessing with that of real pipelines. Needs imbalanced-learn.

The true inflation is a model's test AUC with the step fitted before the split, minus that with it fitted after.
"""

import numpy as np
import pandas as pd
from imblearn.over_sampling import SMOTE, RandomOverSampler
from sklearn.base import clone
from sklearn.datasets import load_diabetes, make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import leakcheck

MODELS = {
    "forest": RandomForestClassifier(60, random_state=0),
    "linear": LogisticRegression(max_iter=500),
    "neighbors": KNeighborsClassifier(15),
}
STEPS = {
    "imputer": SimpleImputer(),
    "standard scaler": StandardScaler(),
    "min-max scaler": MinMaxScaler(),
    "SMOTE": SMOTE(random_state=0),
    "random oversampler": RandomOverSampler(random_state=0),
}


def iter_tables():
    X, progression = load_diabetes(return_X_y=True, scaled=False)
    yield "diabetes", X / X.std(axis=0), (progression > 200).astype(int)
    for seed, (row_count, width, minority) in enumerate([(2_000, 8, 0.1), (3_000, 20, 0.03), (8_000, 5, 0.1)]):
        options = {"weights": [1 - minority], "class_sep": 0.4, "flip_y": 0.03, "n_informative": 3, "n_redundant": 0}
        yield f"{row_count} x {width}", *make_classification(row_count, width, random_state=seed, **options)


def split_rows(X, y):
    return train_test_split(X, y, random_state=0)


def build_splits(step, X, y):
    """Return the split with `step` fitted before it, and with `step` fitted on its training rows."""
    X_train, X_test, y_train, y_test = split_rows(X, y)
    if hasattr(step, "fit_resample"):
        X_train, y_train = clone(step).fit_resample(X_train, y_train)
        return split_rows(*clone(step).fit_resample(X, y)), (X_train, X_test, y_train, y_test)
    fitted = clone(step).fit(X_train)
    valid = fitted.transform(X_train), fitted.transform(X_test), y_train, y_test
    return split_rows(clone(step).fit_transform(X), y), valid


def compute_auc(model, X_train, X_test, y_train, y_test):
    return roc_auc_score(y_test, clone(model).fit(X_train, y_train).predict_proba(X_test)[:, 1])


def estimate_inflation(X_train, X_test, y_train, y_test):
    train, test = (pd.DataFrame(X).add_prefix("x").assign(y=y) for X, y in ((X_train, y_train), (X_test, y_test)))
    rules = ["preprocessing-on-held-out", "resampling-before-split"]
    findings = leakcheck.audit(train=train, test=test, target="y", select=rules).findings
    if price := next((finding.price for finding in findings if finding.price), None):
        return f"{price.score_inflation:+.3f} ({price.low:+.2f} to {price.high:+.2f})"
    return "no figure" if findings else "no finding"


if __name__ == "__main__":
    for table_name, complete, y in iter_tables():
        for step_name, step in STEPS.items():
            is_missing = np.random.default_rng(0).random(complete.shape) < 0.2 * (step_name == "imputer")
            leaky, valid = build_splits(step, np.where(is_missing, np.nan, complete), y)
            true = (f"{name} {compute_auc(m, *leaky) - compute_auc(m, *valid):+.3f}" for name, m in MODELS.items())
            print(f"{table_name:10} {step_name:18} {estimate_inflation(*leaky):26}", *true, flush=True)
