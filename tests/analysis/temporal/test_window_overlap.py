"""Sliding windows that are recognized from their values."""

import numpy as np
import pandas as pd
import pytest

import leakcheck


def build_windows(signal, width=12, stride=1):
    windows = np.lib.stride_tricks.sliding_window_view(signal, width + 1)[::stride]
    return pd.DataFrame(windows, columns=[*(f"x{index}" for index in range(width)), "y"])


def audit_table(table, select=("window-overlap",), **keys):
    train_count = 3 * len(table) // 4
    return leakcheck.audit(train=table[:train_count], test=table[train_count:], select=select, **keys).to_dict()


@pytest.mark.parametrize("layout", ["strided", "reordered", "counts", "vector"])
def test_only_shuffled_windows_are_reported(rng, layout):
    signal = rng.poisson(3, 400) if layout == "counts" else rng.normal(size=800).round(3)
    table = build_windows(signal, 16, 4 if layout == "strided" else 1)
    if layout == "reordered":
        table = table[rng.permutation(table.columns)]
    if layout == "vector":
        table = pd.DataFrame({"window": list(table.to_numpy())})
    assert audit_table(table)["passed"] == ["window-overlap"]
    [finding] = audit_table(table.sample(frac=1, random_state=0))["findings"]
    assert finding["count"] >= 0.95 * len(table) / 4
    assert finding["evidence"]["shared_values"] == (13 if layout == "strided" else 16)


def test_chronological_split_of_many_short_series_passes(rng):
    table = pd.concat([build_windows(rng.normal(size=28).round(3)) for _ in range(20)]).sort_index(kind="stable")
    assert audit_table(table)["passed"] == ["window-overlap"]


def test_chance_matches_of_coarse_rows_pass(rng):
    table = pd.DataFrame(np.sort(rng.integers(0, 12, (1000, 8)))).add_prefix("x")
    assert audit_table(table)["passed"] == ["window-overlap"]


def test_lags_are_not_target_proxies(rng):
    table = build_windows(np.cumsum(rng.normal(0.5, 1, 400)).round(3), 4).sample(frac=1, random_state=0)
    findings = audit_table(table, ["window-overlap", "target-proxy"], target="y")["findings"]
    assert [finding["rule"] for finding in findings if finding["severity"] != "note"] == ["window-overlap"]


def test_serial_number_is_not_part_of_window(rng):
    flags = pd.DataFrame(1 * (rng.random((900, 12)) < np.linspace(0.02, 0.3, 12))).add_prefix("flag")
    frame = flags.assign(number=np.arange(900), days=rng.integers(0, 1500, 900) // 2, y=rng.integers(0, 2, 900))
    frame = frame.sample(frac=1, random_state=rng)
    assert not leakcheck.audit(train=frame[:675], test=frame[675:], target="y", select="window-overlap").findings


def test_sample_that_is_too_small_to_hold_neighbors_is_skipped(rng):
    table = build_windows(rng.normal(size=5000), 4).sample(frac=1, random_state=0)
    result = audit_table(table, limits={"sample_rows": 30})
    assert not result["passed"]
    assert "too few neighboring windows" in result["skipped"][0]["reason"]
