"""The neighbor search that a sample bounds equals an exhaustive one."""

import numpy as np
import pandas as pd
import pytest
from fact_helpers import create_test_facts

from leakcheck.analysis.preprocessing.feature_space import NEIGHBOR_COUNT, build_feature_space, fetch_neighbor_rows
from leakcheck.analysis.preprocessing.fit_scopes import NumericFeatures
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.target import Target


@pytest.mark.parametrize("sample_stride", [1, 5, 200])
def test_fetched_rows_are_the_nearest_in_either_metric(rng, sample_stride):
    frame = pd.DataFrame(rng.normal(size=(3000, 3)) * [1, 50, 0.01] + 1e4).add_prefix("x")
    frame["y"] = rng.integers(0, 2, len(frame))
    facts = create_test_facts(700, train=frame[:2400], test=frame[2400:], target="y")
    features, dataset = facts.get(NumericFeatures), facts.get(Dataset)
    space, rows = build_feature_space(features, facts.get(Target)), features.sample.rows
    class_rows = space.select_class_rows(rows, 1)
    points = space.compute_points(class_rows)
    distances = np.linalg.norm((points - points[:4, None]) * space.metric_weights[:, None, None], axis=3)
    expected = class_rows.positions[np.unique(np.argsort(distances)[:, :, :NEIGHBOR_COUNT])]
    sample_rows = rows.take(np.arange(0, len(rows), sample_stride))
    actual = fetch_neighbor_rows(dataset, sample_rows, space, 1, (0, 1), points[:4])
    assert actual.positions.tolist() == expected.tolist()
