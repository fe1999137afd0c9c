"""Which columns `supervised-step-on-held-out` names."""

import numpy as np
import pandas as pd
import pytest
from records import audit_overlap, split_frame

STORE_COUNT, DAY_COUNT = 24, 200


def find_encoded_columns(frame):
    report = audit_overlap(*split_frame(frame), target="y", select="supervised-step-on-held-out")
    return {name for finding in report.findings for name in finding.columns}


def generate_sales(rng, scale=1):
    """Return a panel in time order whose features are valid functions of the day, the store or the past."""
    day, store = np.divmod(np.arange(STORE_COUNT * DAY_COUNT), STORE_COUNT)
    level = rng.uniform(80, 140, STORE_COUNT)[store]
    sales = scale * (level + 8 * (day % 7 > 4) + day / 10 + rng.normal(0, 9, len(day)))
    frame = pd.DataFrame({"day": day, "store": store, "weekday": day % 7, "month": day // 30, "y": sales})
    frame["y"] = frame.y.round(2)
    return frame.assign(
        holiday=(day % 11 == 0) * 1,
        area=(scale * level).round(),
        lag=frame.groupby("store").y.shift(1),
        rounded_lag=frame.groupby("store").y.shift(7).round(),
        previous_day_mean=frame.day.map(frame.groupby("day").y.mean().shift(1)).round(1),
        train_store_mean=frame.store.map(split_frame(frame)[0].groupby("store").y.mean()),
    )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("keys", [[], ["day"], ["store"], ["day", "store"], ["day", "weekday"]], ids=str)
def test_only_encoded_columns_are_named(keys, seed):
    frame = generate_sales(np.random.default_rng(seed))
    encodings = {f"{key}_mean": frame.groupby(key).y.transform("mean").round(3) for key in keys}
    assert find_encoded_columns(frame.assign(**encodings)) == set(encodings)


def test_encoding_rounded_to_integers_is_found(rng):
    frame = generate_sales(rng, scale=1000)
    assert find_encoded_columns(frame.assign(mean=frame.groupby("day").y.transform("mean").round())) == {"mean"}


@pytest.mark.parametrize("step", [1, 12, 1000])
def test_lag_of_slowly_changing_integer_target_is_not_named(rng, step):
    changes = rng.choice([-1, 0, 1], (60, 80), p=[0.1, 0.8, 0.1])
    prices = step * (rng.integers(40, 200, 80) + changes.cumsum(axis=0))
    assert not find_encoded_columns(pd.DataFrame({"lag": prices[:-1].ravel(), "y": prices[1:].ravel()}))


@pytest.mark.parametrize("leave_one_out", [False, True])
@pytest.mark.parametrize("encoded_class", ["c1", "c8"])
def test_encoding_of_any_class_is_found(rng, encoded_class, leave_one_out):
    key = rng.integers(0, 60, 3200)
    codes = np.where(rng.random(3200) < 0.3, key % 9, rng.integers(0, 9, 3200))
    frame = pd.DataFrame({"y": [f"c{code}" for code in codes]})
    indicator = (frame.y == encoded_class) * 1

    def encode_categories(row_count):
        groups = indicator[:row_count].groupby(key[:row_count])
        is_left_out = leave_one_out * (frame.index < row_count)
        return (groups.sum().to_numpy()[key] - is_left_out * indicator) / (groups.size().to_numpy()[key] - is_left_out)

    assert find_encoded_columns(frame.assign(leaked=encode_categories(3200), valid=encode_categories(2400))) == {
        "leaked"
    }


def test_rescaled_encoding_of_many_categories_is_found(rng):
    key = rng.integers(0, 600, 8000)
    frame = pd.DataFrame({"y": rng.normal(size=600)[key] + rng.normal(size=8000)})
    frame["leaked"] = 100 * frame.y.groupby(key).transform("mean") + 7
    frame["valid"] = 100 * frame.y[:6000].groupby(key[:6000]).mean().reindex(key).to_numpy() + 7
    assert find_encoded_columns(frame) == {"leaked"}
