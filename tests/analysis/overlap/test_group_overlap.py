"""The `group-overlap` rule, for declared and inferred groups."""

import numpy as np
import pandas as pd
import pytest
from fact_helpers import create_test_facts
from hypothesis import given
from hypothesis import strategies as st
from records import (
    audit_overlap,
    generate_measurements,
    generate_orders,
    generate_visits,
    get_finding_summaries,
    shuffle_rows,
    split_frame,
)

from leakcheck.analysis.overlap.cross_split import find_group_overlaps
from leakcheck.analysis.overlap.group_keys import GroupKey
from leakcheck.analysis.overlap.must_link import MustLinkConstraints
from leakcheck.tables.dataset import Dataset

INFERRED_GROUP_SUMMARY = {("group-overlap", "warning")}


def test_overlap_reported_per_declared_group():
    train = pd.DataFrame({"patient": ["a", "b", "b", None], "site": ["007", "8", "8", "9"], "x": range(4)})
    test = pd.DataFrame({"patient": ["c", "b", None, "b"], "site": ["7", "1", "9", "2"], "x": range(4, 8)})
    report = audit_overlap(train, test, group=["patient", "site"])
    assert [(finding.severity, finding.message) for finding in report.findings] == [
        ("error", "2 rows of test (50%) share their patient with train"),
        ("error", "1 row of test (25%) shares its site with train"),
    ]
    assert report.rows[["row", "other_row"]].to_numpy().tolist() == [[2, 2], [4, 2], [3, 4]]


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 3)), max_size=40), st.integers(1, 20))
def test_find_group_overlaps_matches_groupby_across_folds(rows, partition_rows):
    table = pd.DataFrame([(20, 0), (21, 1), *rows], columns=["who", "fold"])
    dataset = create_test_facts(partition_rows, table=table, fold_column="fold", group="who").get(Dataset)
    (overlap,) = find_group_overlaps(dataset, GroupKey(("who",)))
    assert list(overlap.positions) == list(table.index[table.groupby("who").fold.transform("nunique") > 1])
    held_out_rows, partner_rows = table.to_numpy()[overlap.positions], table.to_numpy()[overlap.partner_positions]
    assert ((held_out_rows == partner_rows) == [True, False]).all()


@pytest.mark.parametrize(
    ("settings", "severity"),
    [
        ({"group": "ref"}, "error"),
        ({"group": "ref", "predicts": "both", "time": "day"}, "error"),
        ({"group": "ref", "predicts": "later-period", "time": "day"}, None),
        ({"predicts": "independent-rows"}, None),
        ({"predicts": "new-groups", "time": "day"}, "warning"),
        ({"time": "day"}, "note"),
    ],
)
def test_overlap_severity_depends_on_task(rng, settings, severity):
    frame = shuffle_rows(rng, generate_visits(rng, 100, 6)).drop(columns="y").assign(day=range(600))
    report = audit_overlap(*split_frame(frame), select="group-overlap", **settings)
    assert [finding.severity for finding in report.findings] == ([severity] if severity else [])


ID_VARIANTS = {
    "random numbers": lambda frame: frame,
    "serial numbers": lambda frame: frame.assign(ref=frame.index // 8),
    "strings": lambda frame: frame.assign(ref="p" + frame.ref.astype(str)),
    "among noise": lambda frame: frame.join(generate_measurements(np.random.default_rng(1), 1200, 12).add_prefix("n")),
}


@pytest.mark.parametrize("variant", ID_VARIANTS)
def test_group_inference_finds_undeclared_id(rng, variant):
    frame = ID_VARIANTS[variant](generate_visits(rng, 150, 8))
    report = audit_overlap(*split_frame(shuffle_rows(rng, frame)), target="y")
    assert get_finding_summaries(report) == INFERRED_GROUP_SUMMARY
    assert report.findings[0].columns == ("ref",)
    assert not audit_overlap(*split_frame(frame[:1184]), target="y").findings


def test_overlap_estimates_score_inflation(rng):
    (finding,) = audit_overlap(
        *split_frame(shuffle_rows(rng, generate_visits(rng, 80, 15))), target="y", group="ref"
    ).findings
    assert finding.price.low > 0.05


def generate_visits_without_id(rng):
    patients = pd.DataFrame(
        {
            "age": rng.integers(20, 80, 400),
            "height": rng.normal(170, 9, 400).round(),
            "town": rng.choice(list("abcdefgh"), 400),
            "weight": rng.normal(75, 11, 400).round(),
            "y": rng.integers(0, 2, 400),
        }
    )
    return patients.loc[patients.index.repeat(5)].reset_index(drop=True).join(generate_measurements(rng, 2000, 2))


def test_group_inference_uses_constant_attributes_without_id(rng):
    frame = generate_visits_without_id(rng)
    (finding,) = audit_overlap(*split_frame(shuffle_rows(rng, frame)), target="y").findings
    assert set(finding.columns) == {"age", "height", "town", "weight"}
    assert finding.count > 490
    assert not audit_overlap(*split_frame(frame), target="y").findings


def test_group_inference_on_unsplit_table(rng):
    assert create_test_facts(train=generate_visits(rng, 100, 6), target="y").get(MustLinkConstraints).group_keys == (
        GroupKey(("ref",)),
    )


def generate_postcodes(rng):
    area_ids = rng.integers(0, 200, 2000)
    wealth = rng.normal(size=200)[area_ids]
    frame = generate_orders(rng, 2000).assign(
        postcode=rng.permutation(90_000)[area_ids], region=[f"r{area_id % 6}" for area_id in area_ids]
    )
    return frame.assign(amount=frame.amount * np.exp(wealth / 3), y=wealth + rng.normal(0, 1.5, 2000))


def generate_age_driven_features(rng):
    age = rng.integers(20, 90, 2000)
    frame = generate_measurements(rng, 2000, 4).add(age / 3, axis=0)
    return frame.assign(age=age, squared=age**2, y=age + rng.normal(size=2000))


def generate_few_classes(rng):
    class_ids = rng.integers(0, 6, 2000)
    frame = generate_measurements(rng, 2000, 4) + rng.normal(0, 5, (6, 4))[class_ids]
    return frame.assign(kind=[f"k{class_id}" for class_id in class_ids], y=class_ids + rng.normal(size=2000))


@pytest.mark.parametrize("generate", [generate_postcodes, generate_age_driven_features, generate_few_classes])
def test_group_inference_ignores_ordinary_columns(rng, generate):
    report = audit_overlap(*split_frame(generate(rng)), target="y")
    assert not report.findings
    assert "group-overlap" in report.to_dict()["passed"]
