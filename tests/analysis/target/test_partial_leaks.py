"""Leaks that reveal the target in part of the rows: in one segment, or where a value was imputed by class."""

import numpy as np
import pandas as pd
import pytest
from scenarios import generate_grouped

import leakcheck

ROW_COUNT = 1500
TASKS = ["binary", "multiclass", "numeric"]


def build_table(rng, task):
    signal = rng.normal(size=ROW_COUNT)
    latent = signal + rng.normal(size=ROW_COUNT)
    y = {"binary": 1 * (latent > 0.4), "multiclass": np.array(list("abc"))[np.digitize(latent, [-0.6, 0.6])]}
    return pd.DataFrame(
        {
            "signal": signal.round(3),
            "dose": (rng.gamma(9, 10, ROW_COUNT) + 12 * latent).round(1),
            "age": rng.integers(18, 90, ROW_COUNT),
            "site": rng.choice(["north", "south", "east"], ROW_COUNT, p=[0.5, 0.35, 0.15]),
            "y": y.get(task, latent.round(3)),
        }
    )


def list_leaks(frame):
    report = leakcheck.audit(train=frame, target="y", select="target-proxy")
    assert report.faults == []
    return [finding for finding in report.findings if finding.severity != "note"]


@pytest.mark.parametrize(
    ("task", "query", "condition"),
    [
        ("binary", "age > 68", "age is at least"),
        ("multiclass", "site == 'east'", "site is 'east'"),
        ("numeric", "site == 'east'", "site is 'east'"),
    ],
)
def test_target_that_is_copied_in_one_segment_is_reported(rng, task, query, condition):
    frame = build_table(rng, task)
    frame["flag"] = frame.y.where(frame.eval(query), rng.permutation(frame.y.to_numpy()))
    (leak,) = list_leaks(frame)
    assert leak.columns == ("flag", query.split()[0])
    assert leak.evidence["segment"]["condition"].startswith(condition)


def test_missingness_that_reveals_the_target_in_one_segment_is_reported(rng):
    frame = build_table(rng, "binary")
    frame["dose"] = frame.dose.mask(np.where(frame.site == "south", frame.y == 1, rng.random(ROW_COUNT) < 0.3))
    assert [leak.columns for leak in list_leaks(frame)] == [("dose", "site")]


@pytest.mark.parametrize("task", ["binary", "numeric"])
def test_strong_feature_in_one_segment_is_no_leak(rng, task):
    frame = build_table(rng, task)
    frame["reading"] = (frame.site == "east") * frame.y / frame.y.std() + rng.normal(0, 0.6, ROW_COUNT)
    assert list_leaks(frame) == []


@pytest.mark.parametrize(
    ("task", "statistic", "stratum", "decimals"),
    [
        ("binary", "mean", [], 1),
        ("binary", "median", [], 0),
        ("binary", "median", ["site"], 1),
        ("multiclass", "mean", ["site"], 1),
        ("numeric", "mean", [], 1),
        ("binary", lambda values: values.mode().iloc[0], [], 0),
    ],
)
def test_imputation_by_class_is_reported(rng, task, statistic, stratum, decimals):
    frame = build_table(rng, task)
    classes = pd.qcut(frame.y, 4) if task == "numeric" else frame.y
    dose = frame.dose.round(decimals).mask(rng.random(ROW_COUNT) < 0.2)
    frame["dose"] = dose.fillna(dose.groupby([classes, *(frame[name] for name in stratum)]).transform(statistic))
    (leak,) = list_leaks(frame)
    assert (leak.columns, leak.evidence["kind"]) == (("dose",), "class fill")
    assert leak.count == pytest.approx(dose.isna().sum(), rel=0.2)
    assert ("and site" in leak.message) == bool(stratum)


@pytest.mark.parametrize("task", TASKS)
def test_legitimate_spikes_are_no_leak(rng, task):
    frame = build_table(rng, task)
    dose = frame.dose.mask(rng.random(ROW_COUNT) < 0.3)
    frame["by_mean"] = dose.fillna(dose.mean())
    frame["by_signal"] = dose.fillna(dose.groupby(pd.qcut(frame.signal, 3)).transform("mean"))
    frame["heaped"] = dose.fillna(frame.dose.round(-1))
    repeated = frame.iloc[np.r_[:ROW_COUNT, np.repeat(np.arange(12), 15)]]
    assert list_leaks(repeated) == []


@pytest.mark.parametrize(("index", "row_count"), [(212, 1000), (221, 2000)])
def test_attribute_of_a_few_groups_is_no_leak_in_a_segment(index, row_count):
    arguments = generate_grouped(np.random.default_rng([0, index]), row_count)
    assert {finding.severity for finding in leakcheck.audit(**arguments, select="target-proxy").findings} <= {"note"}
