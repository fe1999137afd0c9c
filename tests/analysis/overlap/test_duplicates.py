"""The `duplicate-rows` rule."""

import numpy as np
import pandas as pd
import pytest
from fact_helpers import create_test_facts
from hypothesis import given, settings
from hypothesis import strategies as st
from records import (
    audit_overlap,
    compute_precision_recall,
    generate_measurements,
    generate_orders,
    generate_texts,
    get_finding_summaries,
    shuffle_rows,
    split_frame,
    split_with_duplicates,
)

import leakcheck
from leakcheck.analysis.overlap.must_link import MustLinkConstraints

FORMAT_CHANGES = {
    "none": lambda rows: rows,
    "case and spacing": lambda rows: rows.assign(depot=rows.depot.str.upper().str.replace(" ", "  ") + " "),
    "single precision": lambda rows: rows.astype({"amount": "float32", "weight": "float32"}),
    "numbers as text": lambda rows: rows.assign(items=rows["items"].map("{:.1f}".format)),
    "new ids": lambda rows: rows.assign(ref=rows.ref + 50_000),
}


@pytest.mark.parametrize("format_change", FORMAT_CHANGES)
def test_duplicates_are_listed_with_partners(rng, format_change):
    train, test = split_with_duplicates(generate_orders(rng, 1200).assign(ref=rng.permutation(1200)), 12)
    report = audit_overlap(train, FORMAT_CHANGES[format_change](test))
    assert get_finding_summaries(report) == {("duplicate-rows", "error")}
    assert report.findings[0].message == "12 rows of test (3.8%) are also in train"
    assert compute_precision_recall(report, 12) == (1, 1)


def test_duplicates_ignore_target_and_estimate_inflation(rng):
    frame = generate_measurements(rng, 800, 5).assign(y=rng.integers(0, 2, 800))
    (finding,) = audit_overlap(
        *split_with_duplicates(frame, 200, lambda rows: rows.assign(y=1 - rows.y)), target="y"
    ).findings
    assert finding.count == 200
    assert finding.price.score_inflation < 0
    (finding,) = audit_overlap(*split_with_duplicates(frame, 200), target="y").findings
    assert finding.price.low > 0


@pytest.mark.parametrize(
    "generate",
    [
        lambda rng: generate_texts(rng, 600),
        lambda rng: (generate_measurements(rng, 1000, 400) > 1.6).astype(int),
        lambda rng: generate_orders(rng, 1000).assign(depot=None, empty=np.nan),
    ],
    ids=["one text column", "sparse indicators", "missing values"],
)
def test_duplicates_found_with_single_column_type(rng, generate):
    assert compute_precision_recall(audit_overlap(*split_with_duplicates(generate(rng), 8)), 8) == (1, 1)


def test_duplicates_found_when_test_lacks_column(rng):
    train, test = split_with_duplicates(generate_orders(rng, 1000), 8)
    assert compute_precision_recall(audit_overlap(train, test.drop(columns="items")), 8) == (1, 1)


def generate_binary_features(rng):
    return (generate_measurements(rng, 2000, 5) > 0).astype(int)


def test_low_cardinality_duplicates_found_by_id(rng):
    frame = generate_binary_features(rng).assign(ref=[f"r{index}" for index in rng.permutation(2000)])
    assert compute_precision_recall(audit_overlap(*split_with_duplicates(frame, 30)), 30) == (1, 1)


def test_restarted_row_numbers_are_not_evidence(rng):
    train, test = (split.assign(id=split.index) for split in split_frame(generate_binary_features(rng)))
    assert not audit_overlap(train, test).findings


def generate_survey(rng):
    return (generate_measurements(rng, 3000, 14) * 0.4).add(rng.normal(size=3000), axis=0).round().clip(-2, 2)


def generate_dependent_columns(rng):
    x = rng.integers(1, 900, 3000)
    return pd.DataFrame({"x": x, "log": np.log(x), "root": x**0.5, "square": x**2, "inverse": 1 / x})


def generate_people_with_town_stats(rng):
    towns = generate_measurements(rng, 300, 8).round(3).iloc[rng.zipf(1.3, 4000) % 300].reset_index(drop=True)
    return towns.assign(age=rng.integers(18, 80, 4000), male=rng.integers(0, 2, 4000))


@pytest.mark.parametrize(
    "generate", [generate_binary_features, generate_survey, generate_dependent_columns, generate_people_with_town_stats]
)
@pytest.mark.parametrize("seed", range(2))
def test_coincidentally_equal_rows_pass(generate, seed):
    train, test = split_frame(generate(np.random.default_rng(seed)))
    assert len(train.merge(test)) > 20
    assert not audit_overlap(train, test, select=["duplicate-rows", "linked-records"]).findings


def test_duplicates_within_train_or_deploy_pass(rng):
    train, test = split_frame(generate_orders(rng, 1000))
    assert not audit_overlap(pd.concat([train, train[:100]]), test, deploy=train[:200]).findings


def test_duplicates_reported_per_comparison(rng):
    rows = generate_orders(rng, 1000)
    train = pd.concat([rows[:600].assign(fold=np.arange(600) % 3), rows[:9].assign(fold=0)])
    table = pd.concat(
        [train.assign(part="train"), rows[595:800].assign(part="validation"), rows[797:].assign(part="test")]
    )
    report = audit_overlap(table=table, split_column="part", fold_column="fold")
    counts = {finding.splits: finding.count for finding in report.findings}
    # Of the 9 duplicates in train, 3 are in their original's fold. Each of the other 6 flags two rows.
    assert counts == {("train",): 12, ("train", "validation"): 5, ("validation", "test"): 3}


def test_example_values_require_show_values(rng):
    tables = split_with_duplicates(generate_texts(rng, 400), 5)
    private_value = tables[0].text[0]
    assert private_value not in str(audit_overlap(*tables).to_dict())
    assert audit_overlap(*tables, show_values=True).findings[0].exhibit.pairs[0].values == (
        (private_value, private_value),
    )


@settings(max_examples=6)
@given(seed=st.integers(0, 1000), partition_rows=st.integers(40, 400))
def test_must_link_pairs_independent_of_partitioning(seed, partition_rows):
    rng = np.random.default_rng(seed)
    rows = generate_measurements(rng, 400, 12)
    table = pd.concat([rows, rows[:10], rows[10:30].round(2)])
    for partition_size in (None, partition_rows):
        constraints = create_test_facts(partition_size, train=table).get(MustLinkConstraints)
        assert sorted(zip(constraints.left, constraints.right, strict=True)) == [
            (index, 400 + index) for index in range(30)
        ]


DEGENERATE_TABLES = {
    "one row each": lambda rows: rows[:2],
    "only constants": lambda rows: rows[["items"]] * 0,
    "only missing values": lambda rows: rows[["amount"]] * np.nan,
    "only an id": lambda rows: pd.DataFrame({"ref": [f"r{index}" for index in rows.index]}),
    "extremes": lambda rows: rows.assign(
        amount=rows.amount.where(rows.index % 3 > 0, np.inf),
        weight=np.resize([1.7e308, -1.7e308, 1e-320, 0], len(rows)),
        until=np.resize(["9999-12-31", "2020-01-01"], len(rows)),
    ),
    "unusual text": lambda rows: rows.assign(
        note=[
            ["?!?!?!", "注文の品が届きました", "é" * 900, "a b", "\x00 \t"][index % 5] + "." * (index % 70)
            for index in rows.index
        ]
    ),
}


@pytest.mark.parametrize("case", DEGENERATE_TABLES)
@pytest.mark.parametrize("duplicate_count", [0, 20])
def test_degenerate_tables_cause_no_internal_error(rng, case, duplicate_count):
    report = audit_overlap(
        *split_with_duplicates(shuffle_rows(rng, DEGENERATE_TABLES[case](generate_orders(rng, 400))), duplicate_count),
        show_values=True,
    )
    assert "NaN" not in str(report.to_dict())
    assert duplicate_count or not report.findings


def test_common_rows_found_when_repeated_only_across_splits(rng):
    latent_size = rng.normal(size=(800, 1))
    rows = pd.DataFrame((20 + 5 * latent_size + rng.normal(0, 2, (800, 3))).round(1)).add_prefix("length_")
    test = pd.concat([rows[:20], rows[600:]])
    (finding,) = leakcheck.audit(train=rows[:600], test=test, select="duplicate-rows").findings
    assert 18 <= finding.count <= 21


def test_factorial_design_repeated_per_split_passes():
    design = pd.DataFrame(np.indices((6, 7, 8)).reshape(3, -1).T).add_prefix("setting_")
    assert leakcheck.audit(train=design, test=design, select="duplicate-rows").findings == []


def simulate_factorial_design(rng, transform_target):
    design = pd.DataFrame(np.indices((6, 7, 8, 3)).reshape(4, -1).T).add_prefix("setting_")
    response = design.setting_0 - design.setting_1 + rng.normal(size=len(design))
    return design.assign(y=transform_target(response)).sample(frac=1, random_state=rng)


TARGET_TRANSFORMS = {"measured": lambda y: y.round(1), "binary": lambda y: y > 0, "rare": lambda y: y > 5}


@pytest.mark.parametrize("target_type", TARGET_TRANSFORMS)
@pytest.mark.parametrize("test_row_count", [30, 1008])
def test_factorial_design_with_independent_targets_passes(rng, target_type, test_row_count):
    train, test = (simulate_factorial_design(rng, TARGET_TRANSFORMS[target_type]) for _ in range(2))
    assert leakcheck.audit(train=train, test=test[:test_row_count], target="y", select="duplicate-rows").findings == []


@pytest.mark.parametrize("target_type", ["measured", "binary"])
def test_copies_in_factorial_design_are_listed(rng, target_type):
    splits = split_with_duplicates(simulate_factorial_design(rng, TARGET_TRANSFORMS[target_type]), 9)
    assert compute_precision_recall(audit_overlap(*splits, target="y", select="duplicate-rows"), 9) == (1, 1)


def test_partly_repeated_design_with_new_targets_passes(rng):
    train, test = (simulate_factorial_design(rng, TARGET_TRANSFORMS["binary"]).sort_index() for _ in range(2))
    order = rng.permutation(len(train))
    splits = {"train": train.iloc[order[:750]], "test": test.iloc[order[700:]]}
    assert leakcheck.audit(**splits, target="y", select="duplicate-rows").findings == []


@pytest.mark.parametrize("markers", [("train", "test"), (2024, 2025), (["a.csv", "b.csv", "c.csv"], "d.csv")])
def test_column_that_marks_splits_does_not_hide_copies(rng, markers):
    splits = split_with_duplicates(generate_measurements(rng, 400, 5).round(2), 5)
    marked = [split.assign(source=np.resize(values, len(split))) for split, values in zip(splits, markers, strict=True)]
    assert compute_precision_recall(audit_overlap(*marked, select="duplicate-rows"), 5) == (1, 1)


def test_equal_trials_of_one_respondent_pass(rng):
    respondents = pd.DataFrame(rng.integers(0, 3, (150, 7))).add_prefix("answer_").assign(panelist=range(150))
    trials = respondents.loc[respondents.index.repeat(10)]
    trials = trials.assign(product=rng.integers(0, 6, 1500), rating=rng.integers(0, 6, 1500))
    report = audit_overlap(*split_frame(shuffle_rows(rng, trials)))
    assert "duplicate-rows" not in {finding.rule for finding in report.findings}


def test_separately_deduplicated_splits_pass(rng):
    rows = pd.DataFrame(rng.integers(0, 4, (3000, 6))).add_prefix("x")
    rows["y"] = rows.sum(axis=1) > 9
    train, test = rows[:2250].drop_duplicates(), rows[2250:].drop_duplicates()
    assert leakcheck.audit(train=train, test=test, target="y", select="duplicate-rows").findings == []


@pytest.mark.parametrize("class_count", [2, 40])
def test_equal_patients_count_as_one_coincidence(rng, class_count):
    patients = pd.DataFrame({"who": range(40), "age": rng.permutation(40), "y": np.arange(40) % class_count})
    patients.loc[39, ["age", "y"]] = patients.loc[0, ["age", "y"]]
    rows = patients.merge(pd.DataFrame({"week": range(24)}), how="cross")
    splits = {"train": rows[rows.who < 30], "test": rows[rows.who >= 30]}
    assert leakcheck.audit(**splits, target="y", group="who", select="duplicate-rows").findings == []
    splits = {name: split.drop(columns="who") for name, split in splits.items()}
    assert leakcheck.audit(**splits, target="y", select="duplicate-rows").findings == []
