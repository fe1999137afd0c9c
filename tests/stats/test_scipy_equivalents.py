"""The numerics that replace a SciPy import agree with SciPy."""

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import stdtrit

from leakcheck.stats.graphs import label_components
from leakcheck.stats.metrics import compute_t_quantile


@pytest.mark.parametrize("edge_count", [0, 100, 500, 2000])
def test_component_labels_equal_scipy(rng, edge_count):
    left, right = rng.integers(0, 1000, (2, edge_count))
    graph = coo_array((np.ones(edge_count), (left, right)), shape=(1000, 1000))
    assert label_components(1000, left, right).tolist() == connected_components(graph, directed=False)[1].tolist()


@pytest.mark.parametrize("degrees_of_freedom", [4, 9, 39])
def test_t_quantile_is_close_to_scipy(degrees_of_freedom):
    assert compute_t_quantile(degrees_of_freedom, 0.975) == pytest.approx(stdtrit(degrees_of_freedom, 0.975), abs=1e-3)
