"""Two well-known demonstrations of leakage: `score` reproduces the score inflation, and `check` finds the leak."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.pipeline import make_pipeline

import leakcheck


def get_loss(scores, split, loss_name):
    return scores.scores.query("model != 'baseline'").set_index(["split", "loss"]).value[split, loss_name]


def find_error_rules(code):
    Path("study.py").write_text(code)
    return {finding.rule for finding in leakcheck.check("study.py").findings if finding.severity == "error"}


def test_screening_predictors_before_cross_validation(rng):
    """The Elements of Statistical Learning, 7.10.2: an error of 3% where the truth is 50%."""
    leaky_rates, clean_rates = [], []
    for _ in range(2):
        X, y = pd.DataFrame(rng.normal(size=(50, 5000))).add_prefix("g"), np.arange(50) % 2
        screened = X.loc[:, SelectKBest(k=100).fit(X, y).get_support()]
        pipeline = make_pipeline(SelectKBest(k=100), KNeighborsClassifier(1))
        for rates, table, model in ((leaky_rates, screened, pipeline[-1]), (clean_rates, X, pipeline)):
            # With one neighbor the probabilities are 0 or 1, so their mean absolute error is the error rate.
            rates.append(get_loss(leakcheck.score(table=table.assign(y=y), target="y", models=model), "all", "mae"))
    assert np.mean(leaky_rates) == pytest.approx(0.03, abs=0.04)
    assert np.mean(clean_rates) == pytest.approx(0.5, abs=0.15)


def test_check_flags_screening_before_cross_validation():
    setup = """\
import numpy as np
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
X, y = np.random.normal(size=(50, 5000)), np.arange(50) % 2
"""
    leaky_code = """\
best = SelectKBest(k=100).fit_transform(X, y)
print(cross_val_score(KNeighborsClassifier(1), best, y).mean())
"""
    clean_code = "print(cross_val_score(make_pipeline(SelectKBest(k=100), KNeighborsClassifier(1)), X, y).mean())"
    assert find_error_rules(setup + leaky_code) == {"supervised-step-on-held-out"}
    assert find_error_rules(setup + clean_code) == set()


def apply_smote(frame, rng):
    """SMOTE: balance the classes by interpolating between positive rows and their five nearest neighbors."""
    minority = frame[frame.y == 1].to_numpy()
    neighbor_indices = NearestNeighbors(n_neighbors=5).fit(minority).kneighbors(return_distance=False)
    indices = rng.integers(0, len(minority), len(frame) - 2 * len(minority))
    neighbors = minority[neighbor_indices[indices, rng.integers(0, 5, len(indices))]]
    synthetic = minority[indices] + rng.random((len(indices), 1)) * (neighbors - minority[indices])
    return pd.concat([frame, pd.DataFrame(synthetic, columns=frame.columns)]).sample(frac=1, random_state=rng)


def test_oversampling_before_split(rng):
    """Vandewiele and others, on noise: an AUC of 0.955 where oversampling after the split gives 0.485."""
    frame = pd.DataFrame(rng.random((10_000, 5)), columns=list("abcde")).assign(y=np.arange(10_000) % 10 == 0)
    frame = frame.astype(float)
    oversampled = apply_smote(frame, rng)
    splits = {
        "leaky": (oversampled[:13_500], oversampled[13_500:]),
        "clean": (apply_smote(frame[:7500], rng), frame[7500:]),
    }
    forest = RandomForestClassifier(30)
    aucs = {
        variant: get_loss(
            leakcheck.score(train=train, validation=validation, target="y", models=forest), "validation", "auc"
        )
        for variant, (train, validation) in splits.items()
    }
    assert aucs == {"leaky": pytest.approx(0.955, abs=0.025), "clean": pytest.approx(0.485, abs=0.06)}


def test_check_flags_oversampling_before_split():
    setup = """\
import numpy as np
from imblearn.over_sampling import SMOTE
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
X, y = np.random.rand(10000, 5), np.random.rand(10000) < 0.1
"""
    split = "X, X_test, y, y_test = train_test_split(X, y)\n"
    resample = "X, y = SMOTE().fit_resample(X, y)\n"
    evaluate = "print(roc_auc_score(y_test, RandomForestClassifier().fit(X, y).predict_proba(X_test)[:, 1]))\n"
    assert find_error_rules(setup + resample + split + evaluate) == {"resampling-before-split"}
    assert find_error_rules(setup + split + resample + evaluate) == set()
