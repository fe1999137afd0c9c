"""Artifacts are found in splits of unequal precision, in vectors, in shifted splits and in few of the rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

import leakcheck

pytestmark = pytest.mark.usefixtures("without_score_inflation")

RULES = ["preprocessing-on-held-out", "supervised-step-on-held-out", "resampling-before-split"]
ROW_COUNT, TRAIN_SIZE = 1200, 900
ROUNDINGS = {
    "decimals": lambda frame: frame.round(4),
    "significant digits": lambda frame: frame.map(lambda value: float(f"{value:.6g}")),
    "float32": lambda frame: frame.astype("float32"),
}


def audit_splits(frame, train_size=None):
    train_size = train_size or len(frame) * 3 // 4
    return leakcheck.audit(train=frame[:train_size], test=frame[train_size:], target="y", select=RULES)


def transform_columns(frame, fit_rows):
    return frame.assign(
        size=(frame["size"] - fit_rows["size"].mean()) / fit_rows["size"].std(),
        wait=frame.wait.fillna(fit_rows.wait.mean()),
        shop=frame.shop.map(fit_rows.groupby("shop").y.mean()),
    )


def append_smote_rows(rng, points, y, row_count):
    minority = points[y == 1]
    starts = rng.integers(0, len(minority), row_count)
    ends = KDTree(minority).query(minority[starts], 2)[1][:, 1]
    synthetic = minority[starts] + rng.random((row_count, 1)) * (minority[ends] - minority[starts])
    order = rng.permutation(len(y) + row_count)
    return np.vstack([points, synthetic])[order], np.append(y, [1] * row_count)[order]


@pytest.mark.parametrize("rounded_split", ["train", "test"])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_only_pooled_fit_is_found_when_one_split_is_rounded(rng, rounding, rounded_split):
    frame = pd.DataFrame(
        {
            "size": rng.gamma(3, 9, ROW_COUNT),
            "wait": np.where(rng.random(ROW_COUNT) < 0.1, np.nan, rng.gamma(3, 9, ROW_COUNT)),
            "shop": rng.integers(0, 30, ROW_COUNT),
            "y": rng.integers(0, 2, ROW_COUNT),
        }
    )
    for fit_rows, expected in ((frame, ["shop", "size", "wait"]), (frame[:TRAIN_SIZE], [])):
        transformed = transform_columns(frame, fit_rows)
        splits = {"train": transformed[:TRAIN_SIZE], "test": transformed[TRAIN_SIZE:]}
        splits[rounded_split] = ROUNDINGS[rounding](splits[rounded_split])
        report = leakcheck.audit(**splits, target="y", select=RULES[:2], limits={"chunk_rows": 500})
        assert sorted(name for finding in report.findings for name in finding.columns) == expected


@pytest.mark.parametrize(("fit_count", "expected"), [(ROW_COUNT, [("embedding",)]), (TRAIN_SIZE, [])])
def test_scaler_is_found_in_vector_column(rng, fit_count, expected):
    vectors = rng.normal(3, 2, (ROW_COUNT, 40))
    scaled = (vectors - vectors[:fit_count].mean(axis=0)) / vectors[:fit_count].std(axis=0)
    report = audit_splits(pd.DataFrame({"embedding": list(scaled), "y": rng.integers(0, 2, ROW_COUNT)}))
    assert [finding.columns for finding in report.findings] == expected
    assert {skip.rule for skip in report.skipped if skip.columns == ("embedding",)} == set(RULES[:2])


def test_smote_is_found_in_vector_column(rng):
    points, y = append_smote_rows(rng, rng.normal(size=(600, 32)), (rng.random(600) < 0.2) * 1, 300)
    [finding] = audit_splits(pd.DataFrame({"embedding": list(points), "y": y})).findings
    assert finding.rule == "resampling-before-split"


@pytest.mark.parametrize(("shape", "synthetic_count"), [((4000, 6), 60), ((5000, 80), 300)], ids=["few", "wide"])
def test_light_smote_is_found(rng, shape, synthetic_count):
    points, y = append_smote_rows(rng, rng.normal(size=shape), (rng.random(shape[0]) < 0.3) * 1, synthetic_count)
    [finding] = audit_splits(pd.DataFrame(points).add_prefix("x").assign(y=y), shape[0] * 9 // 10).findings
    assert finding.rule == "resampling-before-split"


def test_robust_scaler_is_found_when_training_quartiles_are_far_from_pooled_ones(rng):
    values = rng.normal(size=ROW_COUNT) + np.linspace(0, 8, ROW_COUNT)
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
    frame = pd.DataFrame({"level": (values - median) / (high - low), "y": rng.integers(0, 2, ROW_COUNT)})
    assert [finding.evidence["step"] for finding in audit_splits(frame, 700).findings] == ["scaled by quartiles"]
