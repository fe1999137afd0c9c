"""The reference model, its feature importances and its folds."""

import numpy as np
import pandas as pd
import pytest
from fact_helpers import create_test_facts

from leakcheck.models.development import DevelopmentSet
from leakcheck.models.reference import CrossValidatedModel, compute_squared_errors
from leakcheck.tables.sample import Sample


def build_mixed_table(rng, row_count):
    """Return features of several types, and a noisy function of them."""
    frame = pd.DataFrame(
        {
            "strong": rng.normal(size=row_count) + 1e9,
            "nonlinear": rng.normal(size=row_count),
            "noise": np.where(rng.random(row_count) < 0.1, np.inf, rng.random(row_count)),
            "shop": rng.choice(["a", "b", "c", None], row_count),
            "empty": np.nan,
        }
    )
    signal = 2 * (frame.strong - 1e9) + frame.nonlinear.abs() * 2 + (frame.shop == "a")
    return frame, signal + rng.normal(0, 0.3, row_count)


@pytest.mark.parametrize("row_count", [30, 1500])
@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_reference_model_beats_mean_on_every_task(rng, row_count, class_count):
    frame, signal = build_mixed_table(rng, row_count + 300)
    frame["y"] = pd.qcut(signal, class_count, labels=list("pqr")[:class_count]).astype(str) if class_count else signal
    facts = create_test_facts(train=frame[:row_count], test=frame[row_count:], target="y")
    cross_validated, test = facts.get(CrossValidatedModel), facts.get(Sample).select_splits("test")
    y = cross_validated.fold_models[0].target.read_values(test)
    mean = np.array([cross_validated.predictions.mean(axis=0)] * len(test))
    errors = [compute_squared_errors(y, model.predict(test)) for model in cross_validated.fold_models]
    ratio = np.mean(errors) / compute_squared_errors(y, mean).mean()
    assert ratio < (0.5 if row_count > 100 else 0.95)
    assert max(cross_validated.feature_importances, key=cross_validated.feature_importances.get) == "strong"


def test_feature_importance_finds_relevant_column_and_word_in_wide_table(rng):
    frame = pd.DataFrame(rng.normal(size=(900, 200))).add_prefix("g")
    frame["note"] = [" ".join(rng.choice([f"w{index}" for index in range(20)], 8)) for _ in range(900)]
    frame["y"] = frame.g150.abs() + frame.note.str.contains("w7")
    importances = create_test_facts(train=frame, target="y").get(CrossValidatedModel).feature_importances
    assert set(sorted(importances, key=importances.get)[-2:]) == {"g150", "note"}


def test_folds_keep_groups_whole_and_follow_time(rng):
    frame = pd.DataFrame({"person": rng.integers(0, 40, 300), "at": rng.permutation(300), "y": rng.random(300)})
    by_group = create_test_facts(train=frame, target="y", group="person").get(DevelopmentSet).fold_ids
    assert (frame.assign(fold=by_group).groupby("person").fold.nunique() == 1).all()
    by_time = create_test_facts(train=frame, target="y", time="at").get(DevelopmentSet).fold_ids
    assert (by_time == frame["at"] // 100).all()
