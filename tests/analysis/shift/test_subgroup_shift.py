"""A shift that is confined to a segment is found and named, and no other shift is attributed to one."""

import numpy as np
import pandas as pd
import pytest

import leakcheck

FEATURE_RULES = ["feature-shift", "joint-shift"]


def build_frame(rng, row_count=3000):
    height = rng.normal(170, 9, row_count)
    frame = pd.DataFrame(
        {
            "height": height,
            "weight": height - 95 + rng.normal(0, 5, row_count),
            "score": rng.normal(size=row_count),
            "age": rng.integers(18, 90, row_count),
            "store": rng.integers(1, 9, row_count),
            "plan": rng.choice(["basic", "plus", "team"], row_count),
            "region": rng.choice(["north", "south", "east", "west"], row_count, p=[0.5, 0.3, 0.1, 0.1]),
        }
    )
    return frame.assign(y=(frame.score + rng.logistic(0, 0.5, row_count) > 0).astype(int))


def list_findings(train, test, rules=FEATURE_RULES, **spec):
    report = leakcheck.audit(train=train, test=test, target="y", select=rules, **spec)
    assert report.faults == []
    return [
        (finding.rule, finding.columns, finding.evidence.get("segment", {}).get("condition"))
        for finding in report.findings
        if finding.severity != "note"
    ]


@pytest.mark.parametrize(
    ("query", "name", "transform", "condition"),
    [
        ("region == 'west'", "score", lambda values: values + 0.7, "region is 'west'"),
        ("region == 'north'", "score", lambda values: values + 1, "region is 'north'"),
        ("region in ('east', 'west')", "weight", lambda values: values + 8, "region is 'east' or 'west'"),
        ("store == 3", "score", lambda values: values * 2.5, "store is 3"),
        ("region == 'west'", "age", lambda values: values.mask(values.index % 7 == 0), "region is 'west'"),
        ("region == 'west'", "plan", lambda values: values.replace("team", "plus"), "region is 'west'"),
        ("age >= 80", "score", lambda values: values - 1, "age is at least"),
    ],
)
def test_feature_shift_names_its_segment_once(rng, query, name, transform, condition):
    train, test = build_frame(rng), build_frame(rng)
    test[name] = test[name].mask(test.eval(query), transform(test[name]))
    ((rule, columns, actual_condition),) = list_findings(train, test)
    assert (rule, columns) == ("feature-shift", (name, query.split()[0]))
    assert actual_condition.startswith(condition)


def test_columns_that_shift_in_one_segment_share_a_finding(rng):
    train, test = build_frame(rng), build_frame(rng)
    test.loc[test.region == "west", ["score", "height"]] += [0.8, 7]
    ((_, columns, _),) = list_findings(train, test)
    assert set(columns) == {"score", "height", "region"}


def test_shift_of_all_rows_names_no_segment(rng):
    train, test = build_frame(rng), build_frame(rng)
    test["height"] += 5 + 4 * (test.region == "west")
    assert list_findings(train, test) == [("feature-shift", ("height",), None)]


def test_broken_dependence_stays_a_joint_shift(rng):
    train, test = build_frame(rng), build_frame(rng)
    test["weight"] = rng.permutation(test.weight.to_numpy())
    assert list_findings(train, test) == [("joint-shift", ("height", "weight"), None)]


def test_few_groups_in_a_segment_are_no_shift(rng):
    def build_grouped_frame(first_id):
        patients = build_frame(rng, 100).assign(patient=np.arange(first_id, first_id + 100))
        visits = patients.loc[patients.index.repeat(20)]
        return visits.assign(score=visits.score + rng.normal(0, 0.3, len(visits)))

    assert list_findings(build_grouped_frame(0), build_grouped_frame(100), group="patient") == []


def test_target_shift_names_its_segment(rng):
    train, test = build_frame(rng), build_frame(rng)
    test.loc[(test.region == "west") & (rng.random(len(test)) < 0.6), "y"] = 1
    assert list_findings(train, test, "target-shift") == [("target-shift", ("y", "region"), "region is 'west'")]


def test_concept_shift_names_its_segment(rng):
    train, test = build_frame(rng), build_frame(rng)
    test["y"] = test.y.mask(test.region == "west", 1 - test.y)
    expected = ("concept-shift", ("score", "region"), "region is 'west'")
    assert list_findings(train, test, "concept-shift") == [expected]
