"""The block screens pass every column that the tests of single columns report, and few others."""

import numpy as np
import pandas as pd
import pytest
from fact_helpers import create_test_facts

from leakcheck.analysis.target.development_sample import DevelopmentSample
from leakcheck.analysis.target.proxies import ProxyThresholds, find_proxy_leak
from leakcheck.analysis.target.proxy_screening import select_proxy_candidates
from leakcheck.analysis.target.univariate import find_univariate_leak
from leakcheck.analysis.target.univariate_screening import select_univariate_candidates

ROW_COUNT = 700
TARGETS = {
    "binary": lambda scores: (scores > 0.8) * 1,
    "multiclass": lambda scores: np.array(list("cadb"))[np.digitize(scores, [-0.7, 0, 0.5])],
    "ordinal": lambda scores: np.digitize(scores, np.linspace(-1.5, 1.5, 7)) * 1.5,
    "continuous": lambda scores: np.maximum(scores, -1),
}


def build_features(rng, scores, y):
    """Return views of the target, each with several rates of exceptions and of missing values."""
    levels = np.unique(y, return_inverse=True)[1]
    is_high = levels > np.median(levels)
    views = {
        "score": scores,
        "curve": -np.exp(scores),
        "noisy": levels / levels.std() + rng.normal(0, 0.15, ROW_COUNT),
        "code": levels * 7 % 11,
        "label": levels * 7 % 11,
        "bins": levels * 3 // (levels.max() + 1),
        "zero": is_high * rng.random(ROW_COUNT),
        "sentinel": np.where(is_high & (rng.random(ROW_COUNT) < 0.5), -9, rng.random(ROW_COUNT)),
        "missing": np.where(is_high, np.nan, rng.random(ROW_COUNT)),
        "event": np.where((scores > -0.5) & (rng.random(ROW_COUNT) < 0.6), rng.random(ROW_COUNT), np.nan),
        "noise": rng.normal(size=ROW_COUNT),
        "noise_label": rng.integers(0, 5, ROW_COUNT),
    }
    features = {}
    for name, values in views.items():
        for exception_rate, missing_rate in ((0, 0), (0.004, 0), (0.004, 0.4), (0.04, 0), (0.04, 0.8)):
            column = pd.Series(np.where(rng.random(ROW_COUNT) < exception_rate, rng.permutation(values), values))
            column = "level " + column.astype(str) if name.endswith("label") else column
            features[f"{name}_{exception_rate}_{missing_rate}"] = column.mask(rng.random(ROW_COUNT) < missing_rate)
    return pd.DataFrame(features)


@pytest.mark.parametrize("task", TARGETS)
def test_screens_keep_every_leak_and_reject_noise(rng, task):
    scores = rng.normal(size=ROW_COUNT)
    y = TARGETS[task](scores)
    sample = create_test_facts(train=build_features(rng, scores, y).assign(y=y), target="y").get(DevelopmentSample)
    names, thresholds = sample.feature_names, ProxyThresholds(0.98, 0.997, 0.94, 0.05)
    with np.errstate(all="ignore"):
        derived = {name for name in names if find_univariate_leak(sample, name)}
    proxies = {name for name in names if find_proxy_leak(sample, name, thresholds)}
    for expected, candidates in (
        (derived, select_univariate_candidates(sample)),
        (proxies, select_proxy_candidates(sample, names, thresholds)),
    ):
        assert len(expected) >= 8
        assert expected <= set(candidates)
        assert not {"noise_0_0", "noise_0.004_0.4", "noise_label_0_0"} & set(candidates)
