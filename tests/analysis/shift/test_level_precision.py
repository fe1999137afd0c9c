"""Numeric levels stored at another precision are not reported as a shift, but a changed level is."""

import numpy as np
import pandas as pd
import pytest

import leakcheck

RULES = ["feature-shift", "joint-shift", "target-shift", "concept-shift", "extrapolation"]
LEVELS = np.array([1 / 7, 1 / 3, 2 / 3, 1.1, 22 / 7])
CONVERSIONS = {
    "float32": lambda values: values.astype(np.float32).astype(float),
    "float16": lambda values: values.astype(np.float16).astype(float),
    "float32 as text": lambda values: values.astype(np.float32).astype(str).astype(float),
    "two decimals": lambda values: values.round(2),
    "rounded float32": lambda values: values.round(3).astype(np.float32).astype(float),
    "three digits": lambda values: np.char.mod("%.3g", values).astype(float),
}


def build_frame(rng, row_count=900, levels=LEVELS, convert=np.asarray):
    index = rng.integers(0, len(levels), row_count)
    target_index = np.where(rng.random(row_count) < 0.5, index, rng.integers(0, len(levels), row_count))
    return pd.DataFrame({"rate": convert(levels[index]), "flag": index % 2, "y": convert(levels[target_index])})


def list_findings(**arguments):
    report = leakcheck.audit(target="y", select=RULES, **arguments)
    assert report.faults == []
    return [(finding.rule, *finding.columns) for finding in report.findings]


@pytest.mark.parametrize("conversion", CONVERSIONS)
@pytest.mark.parametrize("converted_split", ["train", "test", "deploy"])
def test_converted_levels_are_not_reported(rng, conversion, converted_split):
    frames = {split: build_frame(rng) for split in ("train", "test", "deploy")}
    frames[converted_split] = build_frame(rng, convert=CONVERSIONS[conversion])
    assert list_findings(**frames) == []


def test_three_precisions_in_one_audit_are_not_reported(rng):
    test, deploy = (build_frame(rng, convert=CONVERSIONS[name]) for name in ("float32", "two decimals"))
    assert list_findings(train=build_frame(rng), test=test, deploy=deploy) == []


def test_converted_binary_target_adds_no_class(rng):
    levels = np.array([0.1, 0.7])
    test = build_frame(rng, levels=levels, convert=CONVERSIONS["float32"])
    assert list_findings(train=build_frame(rng, levels=levels), test=test) == []


def test_converted_cap_of_continuous_column_is_not_reported(rng):
    train, deploy = (build_frame(rng).assign(rate=rng.random(900).clip(0.1, 0.7)) for _ in range(2))
    assert list_findings(train=train, deploy=deploy.astype({"rate": np.float16})) == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([0.1, 0.2, 0.3, 0.7, 1.1], [0.1, 0.2, 0.3, 0.72, 1.1]),
        ([0.1, 0.2, 0.3, 0.7, 1.1], np.float32([0.1, 0.2, 0.3, 0.8, 1.1])),
        ([1, 2, 3], [1.4, 2.4, 3.4]),
        ([0.25, 0.5, 0.75], [0.25, 0.51, 0.75]),
        ([500, 999, 2019], [500, 1000, 2020]),
        ([0.001, 0.002, 0.003, 5], [0, 0, 0, 5]),
        # The changed level is in the narrowest of six gaps.
        ([0, 10, 30, 50, 70, 90, 110], [0, 5, 30, 50, 70, 90, 110]),
    ],
)
def test_changed_level_is_reported(rng, before, after):
    train, deploy = (build_frame(rng, levels=np.array(levels, float)) for levels in (before, after))
    actual = list_findings(train=train, deploy=deploy)
    assert {("feature-shift", "rate"), ("target-shift", "y"), ("extrapolation", "rate")} <= set(actual)
