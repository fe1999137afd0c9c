"""Declared layouts, and the `schema-mismatch` rule."""

import numpy as np
import pandas as pd
import pytest

import leakcheck


def generate_patients(rng, row_count):
    return pd.DataFrame({"age": rng.normal(50, 9, row_count).round(1), "ward": rng.choice(["east", "west"], row_count)})


def summarize_mismatches(**settings):
    findings = leakcheck.audit(**settings, select=["schema-mismatch", "feature-shift"]).findings
    return [(finding.rule, finding.severity, finding.columns, finding.count) for finding in findings]


def test_schema_mismatch_suggests_renamed_column(rng):
    deploy = generate_patients(rng, 50).rename(columns={"age": "ages"})
    (finding,) = leakcheck.audit(train=generate_patients(rng, 200), deploy=deploy, select="schema-mismatch").findings
    assert finding.message == "age is missing from deploy"
    assert finding.details == ("ages may be age under another name",)


@pytest.mark.parametrize("test_value", ["2024-01-31", "old"])
def test_type_change_is_mismatch_not_shift(rng, test_value):
    actual = summarize_mismatches(
        train=generate_patients(rng, 400), test=generate_patients(rng, 200).assign(age=test_value)
    )
    assert actual == [("schema-mismatch", "error", ("age",), 200)]


def test_single_unparsable_value_is_note(rng):
    test = generate_patients(rng, 200).astype({"age": object})
    test.loc[16, "age"] = "about fifty"
    (finding,) = leakcheck.audit(train=generate_patients(rng, 400), test=test, select="schema-mismatch").findings
    assert (finding.severity, finding.columns, finding.count) == ("note", ("age",), 1)
    assert "data row 17 of the test frame" in finding.details[0]


def test_small_sample_of_mixed_column_passes(rng):
    train = generate_patients(rng, 400).assign(size=rng.choice(["7", "8", "large"], 400))
    assert summarize_mismatches(train=train, deploy=generate_patients(rng, 2).assign(size=7)) == []


def test_category_case_change_is_warning(rng):
    test = generate_patients(rng, 200)
    result = leakcheck.audit(train=generate_patients(rng, 400), test=test.assign(ward=test.ward.str.upper()))
    assert ("schema-mismatch", "warning", ("ward",)) in [
        (finding.rule, finding.severity, finding.columns) for finding in result.findings
    ]


def test_numbers_with_unit_are_note(rng):
    train = generate_patients(rng, 400)
    actual = summarize_mismatches(train=train.assign(age=train.age.astype(str) + " years"))
    assert actual == [("schema-mismatch", "note", ("age",), None)]


def summarize_small_splits(**settings):
    return [(finding.splits, finding.count) for finding in leakcheck.audit(**settings, select="small-split").findings]


def test_split_column_accepts_aliases(rng):
    labels = ["Train"] * 90 + ["val"] * 25 + ["TEST"] * 19 + ["unused"] * 30
    table = generate_patients(rng, len(labels)).assign(part=rng.permutation(labels))
    assert summarize_small_splits(table=table, split_column="part") == [(("train",), 90), (("test",), 19)]
    with pytest.raises(leakcheck.InputError, match="'part' holds the value 'later'"):
        summarize_small_splits(table=table.replace("val", "later"), split_column="part")
    with pytest.raises(leakcheck.InputError, match="'part' holds a rare value"):
        summarize_small_splits(
            table=table.assign(part=[f"person-{index}" for index in range(len(table))]), split_column="part"
        )


def test_small_split_sums_fold_sizes(rng):
    assert (
        summarize_small_splits(table=generate_patients(rng, 120).assign(fold=np.arange(120) % 10), fold_column="fold")
        == []
    )


@pytest.mark.parametrize(
    ("labels", "fold_size", "settings", "expected_name"),
    [
        (["Ada", "Bo", "Cy"], 9, {}, "fold 3"),
        (["Ada", "Bo", "Cy"], 9, {"show_values": True}, "fold Ada"),
        (["Ada", "Bo", "Cy"], 10, {}, "fold Ada"),
        (["Ada", "Bo", "Cy"], 10, {"group": "who"}, "fold 3"),
        ([77003, 77001, 77002], 10, {"group": "who"}, "fold 3"),
        ([0, 1, 2], 9, {"group": "who"}, "fold 0"),
    ],
)
def test_fold_names_redact_ids_and_rare_categories(rng, labels, fold_size, settings, expected_name):
    fold_labels = np.repeat(labels, fold_size)
    scaled = {f"x{index}": np.append([0, 1], rng.uniform(0.1, 0.9, len(fold_labels) - 2)) for index in range(3)}
    table = pd.DataFrame({"who": fold_labels, **scaled})
    report = leakcheck.audit(table=table, fold_column="who", select="preprocessing-on-held-out", **settings)
    assert f" only in {expected_name};" in report.findings[0].details[0]
