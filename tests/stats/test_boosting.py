"""The boosted trees equal those of scikit-learn."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from leakcheck.stats.boosting import fit_boosted_trees


@pytest.mark.parametrize(("signal", "is_weighted"), [(0, False), (1, False), (1, True)])
def test_predictions_equal_those_of_scikit_learn(rng, signal, is_weighted):
    inputs = rng.normal(size=(900, 5)).astype(np.float32)
    inputs[:, 2], inputs[:, 3], inputs[:, 4] = inputs[:, 2].round(), np.maximum(inputs[:, 3], 0), 1
    targets = signal * (inputs[:, 0] * inputs[:, 1] + inputs[:, 2] * inputs[:, 3]) + rng.normal(size=900)
    weights = rng.choice([0.3, 1.7], 900) if is_weighted else np.ones(900)
    expected = HistGradientBoostingRegressor(
        max_iter=30,
        learning_rate=0.3,
        max_leaf_nodes=8,
        max_bins=32,
        l2_regularization=20,
        early_stopping=True,
        validation_fraction=0.2,
        n_iter_no_change=3,
        tol=0,
        random_state=7,
    ).fit(inputs[:800], targets[:800], weights[:800] if is_weighted else None)
    actual = fit_boosted_trees(inputs[:800], targets[:800], weights[:800], seed=7)
    assert actual.predict(inputs) == pytest.approx(expected.predict(inputs), abs=1e-5)
