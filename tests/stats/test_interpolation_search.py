"""The grid search gives the result of a binary search."""

import numpy as np
import pytest

from leakcheck.stats.interpolation_search import MIN_QUERIES, count_smaller_values

SPECIAL_VALUES = [-np.inf, -1.7e308, -5e-324, 0.0, 5e-324, 1.7e308, np.inf]


@pytest.mark.parametrize("value_count", [0, 1, 2, 50, 3000])
@pytest.mark.parametrize("distribution", ["normal", "standard_cauchy", "poisson", "special"])
def test_result_equals_searchsorted(rng, distribution, value_count):
    def draw_values(count):
        return (
            rng.choice(SPECIAL_VALUES, count) if distribution == "special" else getattr(rng, distribution)(size=count)
        )

    values = np.sort(draw_values(value_count)).astype(float)
    queries = np.concatenate([draw_values(MIN_QUERIES), values, SPECIAL_VALUES, [np.nan]])
    assert np.array_equal(count_smaller_values(values, queries), np.searchsorted(values, queries))
