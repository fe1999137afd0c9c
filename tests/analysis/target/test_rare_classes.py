"""Samples keep rare target values, and weight them so that no figure is biased."""

import numpy as np
import pandas as pd
import pytest
from fact_helpers import create_test_facts, to_comparable

import leakcheck
from leakcheck.models.development import DevelopmentSet
from leakcheck.models.reference import CrossValidatedModel
from leakcheck.tables.sample import Sample

TARGET_RULES = ["target-derived", "target-proxy", "order-leak"]
ROW_COUNT = 300_000


def build_table(rng, target_type="binary", rare_count=30):
    """Return a table without a leak, and the mask of its rows that have the rare target value."""
    is_rare = np.zeros(ROW_COUNT, bool)
    is_rare[rng.choice(ROW_COUNT, rare_count, replace=False)] = True
    common = rng.integers(0, 3, ROW_COUNT)
    y = {
        "binary": is_rare * 1,
        "multiclass": np.array(["a", "b", "c", "rare"])[np.where(is_rare, 3, common)],
        "codes": np.where(is_rare, 3, common * 2),
        "amount": is_rare * rng.gamma(2, 100, ROW_COUNT),
    }[target_type]
    frame = pd.DataFrame({"x": rng.normal(size=ROW_COUNT) + 1.5 * is_rare, "y": y})
    return frame.assign(flag=rng.random(ROW_COUNT) < np.where(is_rare, 0.5, 0.1)), is_rare


def list_warnings(report):
    return [finding for finding in report.findings if finding.severity != "note"]


@pytest.mark.parametrize("group", [None, "customer"])
@pytest.mark.parametrize("target_type", ["binary", "multiclass", "codes", "amount"])
def test_leak_of_rare_value_is_found_and_legitimate_features_are_not(rng, target_type, group):
    frame, is_rare = build_table(rng, target_type)
    frame["refund"] = is_rare * rng.uniform(5, 99, ROW_COUNT)
    keys = {"group": group} if group else {}
    if group:
        frame[group] = rng.integers(0, 30_000, ROW_COUNT)
    leaky = leakcheck.audit(train=frame, target="y", select=TARGET_RULES, **keys)
    assert [finding.columns for finding in list_warnings(leaky)] == [("refund",)]
    clean = leakcheck.audit(train=frame.drop(columns="refund"), target="y", select=TARGET_RULES, **keys)
    assert not list_warnings(clean)
    assert not clean.faults


def test_rare_leak_has_impact_estimate(rng):
    frame, is_rare = build_table(rng)
    frame["refund"] = is_rare * rng.uniform(5, 99, ROW_COUNT)
    [finding] = list_warnings(leakcheck.audit(train=frame, target="y", select=TARGET_RULES))
    assert finding.price.as_split > 0.97
    assert 0.7 < finding.price.without < 0.95


def test_formula_of_mostly_zero_target_is_found(rng):
    frame, is_rare = build_table(rng, "amount", 60)
    frame["paid"], frame["fee"] = (is_rare * rng.gamma(2, 100, (2, ROW_COUNT))).round(2)
    frame["count"] = rng.integers(1, 50, ROW_COUNT)
    frame["paid"] += ~is_rare * rng.gamma(2, 100, ROW_COUNT).round(2)
    frame["fee"] = np.where(is_rare, frame.fee, frame.paid)
    frame["y"] = (frame.paid - frame.fee).round(2)
    [finding] = leakcheck.audit(train=frame, target="y", select=["target-derived"]).findings
    assert set(finding.columns) == {"paid", "fee"}


def test_equality_that_defines_rare_class_is_found_in_wide_table(rng):
    frame = pd.DataFrame(rng.integers(0, 300, (6000, 120))).add_prefix("c")
    frame["y"] = frame.c110 == frame.c115
    [finding] = leakcheck.audit(train=frame, target="y", select=["target-derived"]).findings
    assert finding.columns == ("c110", "c115")


def test_rare_class_at_end_of_file_is_order_leak(rng):
    frame, _ = build_table(rng)
    report = leakcheck.audit(train=frame.sort_values("y", kind="stable"), target="y", select=["order-leak"])
    assert [finding.rule for finding in report.findings] == ["order-leak"]


def test_weights_restore_prevalence_and_shared_sample_stays_uniform(rng):
    frame, _ = build_table(rng, rare_count=300)
    facts = create_test_facts(train=frame, target="y")
    development = facts.get(DevelopmentSet)
    assert development.target_values.sum() == 300
    assert facts.get(Sample).rows.get_numbers("y").sum() < 50
    assert np.average(development.target_values, weights=development.weights) == pytest.approx(0.001, rel=0.05)
    # Unweighted, the mean prediction would be over 0.02.
    assert 0.0005 < np.average(facts.get(CrossValidatedModel).predictions, weights=development.weights) < 0.003


def test_oversampling_does_not_make_subset_look_pure(rng):
    frame, is_rare = build_table(rng, rare_count=400)
    frame["alert"] = rng.random(ROW_COUNT) < np.where(is_rare, 0.5, 0.0003)  # Correct in 7 rows of 10.
    frame["alert"] = np.where(frame.alert, "raised", rng.choice(["a", "b", "c"], ROW_COUNT))
    assert not list_warnings(leakcheck.audit(train=frame, target="y", select=TARGET_RULES))


def test_oversampling_does_not_depend_on_partitions(rng):
    frame, _ = build_table(rng, "amount", 900)
    whole, partitioned = (
        create_test_facts(size, train=frame, target="y").get(DevelopmentSet) for size in (None, 70_001)
    )
    assert to_comparable(partitioned) == to_comparable(whole)


@pytest.mark.parametrize("rule", ["group-overlap", "duplicate-rows"])
def test_overlap_of_rare_class_has_impact_estimate(rng, rule):
    is_rare = np.arange(30_000) < 30
    people = pd.DataFrame(rng.normal(size=(30_000, 4))).add_prefix("x").assign(y=is_rare * 1)
    people = people.assign(person=np.arange(30_000)).sample(frac=1, random_state=0)
    [finding] = leakcheck.audit(train=people, test=people, target="y", group="person", select=[rule]).findings
    assert finding.price.as_split > 0.95
    assert finding.price.without < 0.75


def test_audit_of_predictions_scores_every_rare_row(rng):
    frame, is_rare = build_table(rng, rare_count=12)
    frame["p"] = is_rare * 0.9
    report = leakcheck.audit(
        train=frame[:50_000],
        validation=frame[50_000:],
        target="y",
        predictions={"model": "p"},
        select=["no-better-than-baseline"],
    )
    assert list(report.to_dict()["passed"]) == ["no-better-than-baseline"]
