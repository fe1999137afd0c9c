"""Stratified subsamples keep their quota of each rare stratum, and add no other rows."""

import numpy as np
import pytest

from leakcheck.stats.strata import FIT_ROWS_PER_STRATUM, subsample_stratified


@pytest.mark.parametrize("rare_class", [0, 1, 2])
def test_only_the_rare_class_gains_rows(rng, rare_class):
    probabilities = np.where(np.arange(3) == rare_class, 0.02, 0.49)
    y = rng.choice(3, 10_000, p=probabilities).astype(float)
    indices, weights = subsample_stratified(1000, np.arange(len(y)), y, class_count=3, seed=0)
    assert np.count_nonzero(y[indices] == rare_class) == FIT_ROWS_PER_STRATUM
    assert len(indices) < 1000 + FIT_ROWS_PER_STRATUM
    assert np.average(y[indices] == rare_class, weights=weights) == pytest.approx(0.02, abs=0.004)
