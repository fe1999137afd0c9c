"""Proxies that ranks or a median split would miss: of a skewed target, past any threshold, and in small tables."""

import numpy as np
import pandas as pd
import pytest

import leakcheck


def list_warnings(**columns):
    report = leakcheck.audit(train=pd.DataFrame(columns), target="y", select=["target-proxy", "target-derived"])
    assert not report.faults
    return [finding.message for finding in report.findings if finding.severity != "note"]


@pytest.mark.parametrize("row_count", [200, 5000])
def test_noisy_copy_of_skewed_target_is_proxy(rng, row_count):
    y = rng.lognormal(0, 1.8, row_count)
    (message,) = list_warnings(y=y, k=7 - 3 * (y + rng.normal(0, 0.1 * y.std(), row_count)))
    assert message.startswith("k is a near-duplicate of y, with a correlation of -0.99")


def test_correlation_through_largest_rows_is_not_proxy(rng):
    y = np.append(rng.lognormal(0, 1, 299), 900)
    features = {"size": y * np.append(rng.lognormal(0, 0.4, 299), 1), "total": np.append(rng.normal(size=299), 900)}
    assert all(np.corrcoef(values, y)[0, 1] > 0.99 for values in features.values())
    assert list_warnings(y=y, **features) == []


@pytest.mark.parametrize("y_values", [np.arange(10), np.linspace(0, 9, 500)])
@pytest.mark.parametrize(("sign", "expected"), [(1, "y is above"), (-1, "y is at most")])
def test_presence_past_any_central_threshold_is_proxy(rng, y_values, sign, expected):
    y = rng.choice(y_values, 400)
    k = np.where((y > 2.9) & (rng.random(400) < 0.5), rng.normal(size=400), np.nan)
    (message,) = list_warnings(y=sign * y, k=k)
    assert message.startswith(f"where k is not missing, {expected}")


@pytest.mark.parametrize(("present_count", "expected_count"), [(14, 1), (4, 0)])
def test_presence_in_most_of_small_class_is_proxy(rng, present_count, expected_count):
    indices = rng.permutation(70)
    k = np.where(indices < present_count, rng.normal(size=70), np.nan)
    assert len(list_warnings(y=indices < 20, k=k)) == expected_count


def test_indicators_in_different_units_are_not_bins_of_target(rng):
    scales = rng.choice([1, 1e5, 1e10], 300)
    y = scales * rng.lognormal(0, 1.2, 300)
    assert list_warnings(y=y, indicator=[f"unit {scale:g}" for scale in scales]) == []
    assert list_warnings(y=y, indicator=np.where(y > 1e5, "high", "low"))
