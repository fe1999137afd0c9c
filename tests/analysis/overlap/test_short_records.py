"""Exact duplicates of short strings, of vectors and in small tables, and reversed pairs."""

import numpy as np
import pandas as pd
import pytest
from fact_helpers import create_test_facts
from records import (
    audit_overlap,
    compute_precision_recall,
    generate_measurements,
    generate_words,
    get_finding_summaries,
    shuffle_rows,
    split_frame,
    split_with_duplicates,
)

from leakcheck.analysis.overlap.must_link import MustLinkConstraints

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
ROW_COUNT = 600


def audit_duplicates(train, test, **settings):
    return audit_overlap(train, test, select="duplicate-rows", **settings)


def generate_sequences(rng, alphabet, length, row_count=ROW_COUNT):
    return ["".join(letters) for letters in rng.choice(list(alphabet), (row_count, length))]


def generate_mutants(rng, parent_count):
    sequences = rng.choice(list(AMINO_ACIDS), (parent_count, 60))[rng.integers(parent_count, size=ROW_COUNT)]
    sequences[np.arange(ROW_COUNT), rng.integers(60, size=ROW_COUNT)] = rng.choice(list(AMINO_ACIDS), ROW_COUNT)
    return ["".join(letters) for letters in sequences]


def fill_template(rng, bodies):
    header, footer = map(" ".join, generate_words(rng, (2, 50), 3000))
    return [f"{header} {body} {footer}" for body in bodies]


def encode_one_hot(rng, class_count, length):
    return list(np.eye(class_count)[rng.integers(class_count, size=(ROW_COUNT, length))].reshape(ROW_COUNT, -1))


LARGE_SPACES = {
    "peptides": lambda rng: generate_sequences(rng, AMINO_ACIDS, 9),
    "DNA": lambda rng: generate_sequences(rng, "ACGT", 20),
    "template": lambda rng: fill_template(rng, map(" ".join, generate_words(rng, (ROW_COUNT, 12), 3000))),
    "embeddings": lambda rng: list(rng.normal(size=(ROW_COUNT, 8))),
    "sparse bits": lambda rng: list((rng.random((ROW_COUNT, 512)) < 0.04).astype("int8")),
    "one-hot DNA": lambda rng: encode_one_hot(rng, 4, 30),
}
SMALL_SPACES = {
    "4-mers": lambda rng: generate_sequences(rng, "ACGT", 4),
    "6-mers": lambda rng: generate_sequences(rng, "ACGT", 6),
    "mutants": lambda rng: generate_mutants(rng, 1),
    "mutants of several parents": lambda rng: generate_mutants(rng, 4),
    "words": lambda rng: generate_words(rng, ROW_COUNT, 5000),
    "phrases": lambda rng: [" ".join(row[: rng.integers(1, 4)]) for row in generate_words(rng, (ROW_COUNT, 3), 400)],
    "template": lambda rng: fill_template(rng, rng.integers(3000, size=ROW_COUNT)),
    "one-hot class": lambda rng: encode_one_hot(rng, 500, 1),
    "one-hot DNA": lambda rng: encode_one_hot(rng, 4, 6),
}


@pytest.mark.parametrize("space", LARGE_SPACES)
def test_copies_of_informative_values_are_listed(rng, space):
    report = audit_duplicates(*split_with_duplicates(pd.DataFrame({"value": LARGE_SPACES[space](rng)}), 6))
    assert get_finding_summaries(report) == {("duplicate-rows", "error")}
    assert compute_precision_recall(report, 6) == (1, 1)


@pytest.mark.parametrize("space", SMALL_SPACES)
def test_repeats_in_small_space_are_not_checked(rng, space):
    report = audit_duplicates(*split_frame(pd.DataFrame({"value": SMALL_SPACES[space](rng)})))
    assert not report.findings
    assert "too little information" in str(report)


@pytest.mark.parametrize("features", [{}, {"allele": np.resize(["A", "B", "C"], ROW_COUNT)}])
def test_copied_sequences_found_under_new_ids(rng, features):
    frame = pd.DataFrame({"peptide": generate_sequences(rng, AMINO_ACIDS, 9), **features})
    train, test = split_with_duplicates(frame, 6)
    report = audit_duplicates(
        train.assign(id="a" + train.index.astype(str)), test.assign(id="b" + test.index.astype(str))
    )
    assert compute_precision_recall(report, 6) == (1, 1)


def test_smiles_that_differ_in_case_are_different_molecules(rng):
    chains = generate_sequences(rng, "CNOS", 40, 200)
    train = pd.DataFrame({"smiles": [f"{chain}c1ccccc1" for chain in chains]})
    test = pd.DataFrame({"smiles": [*train.smiles[:5], *train.smiles[5:50].str.upper()]})
    assert compute_precision_recall(audit_duplicates(train, test), 5) == (1, 1)


@pytest.mark.parametrize("row_count", [20, 60])
def test_copies_found_in_small_table(rng, row_count):
    frame = generate_measurements(rng, row_count, 5).round(2)
    assert compute_precision_recall(audit_duplicates(*split_with_duplicates(frame, 3)), 3) == (1, 1)


@pytest.mark.parametrize("seed", range(3))
def test_small_table_of_derived_columns_passes(seed):
    width, height = np.random.default_rng(seed).integers(1, 100, (2, 300))
    frame = pd.DataFrame({"width": width, "height": height, "area": width * height, "ratio": width / height})
    train, test = split_frame(frame.assign(diagonal=np.hypot(width, height)))
    assert len(train.merge(test))
    assert not audit_duplicates(train, test).findings


@pytest.mark.parametrize("seed", range(4))
def test_columns_computed_from_coarse_integers_pass(seed):
    a, b = np.random.default_rng(seed).integers(1, 21, (2, 70))
    frame = pd.DataFrame({"a": a, "b": b, "area": a * b, "ratio": a / b, "diagonal": np.hypot(a, b), "gap": abs(a - b)})
    assert frame.duplicated().any()
    assert not audit_duplicates(*split_frame(frame)).findings


@pytest.mark.parametrize("seed", range(4))
def test_measurement_that_is_often_missing_is_no_coarse_key(seed):
    rng = np.random.default_rng(seed)
    score = np.where(rng.random(400) < 0.1, np.nan, rng.normal(size=400))
    frame = pd.DataFrame({"age": rng.integers(20, 90, 400), "score": score, "income": rng.lognormal(10, 1, 400)})
    # Copies within one split are no evidence of crossing.
    train, test = frame[:300], pd.concat([frame[300:], frame[:10], frame[300:306]])
    assert audit_duplicates(train, test).findings


def generate_edges(rng, node_count, edge_count):
    edges = np.unique(np.sort(rng.integers(node_count, size=(edge_count, 2))), axis=0)
    edges = rng.permuted(rng.permutation(edges[edges[:, 0] < edges[:, 1]]), axis=1)
    return pd.DataFrame(edges, columns=["a", "b"]).assign(y=rng.integers(2, size=len(edges)))


def format_nodes(frame):
    return frame.assign(a="node " + frame.a.astype(str), b="node " + frame.b.astype(str))


def reverse_pairs(frame):
    return frame.rename(columns={"a": "b", "b": "a", "a_mass": "b_mass", "b_mass": "a_mass"})


PAIR_TABLES = {
    "names": lambda rng, frame: format_nodes(frame),
    "integers": lambda rng, frame: frame,
    "blocks": lambda rng, frame: format_nodes(
        frame.assign(a_mass=frame.a**0.5, b_mass=frame.b**0.5, dose=frame.index % 3)
    ),
    "blocks without ids": lambda rng, frame: frame.assign(
        a=frame.a**0.5, b=frame.b**0.5, a_mass=frame.a % 7, b_mass=frame.b % 7
    ),
}


@pytest.mark.parametrize("table", PAIR_TABLES)
def test_reversed_pairs_are_listed(rng, table):
    frame = PAIR_TABLES[table](rng, generate_edges(rng, 500, 600))
    report = audit_duplicates(*split_with_duplicates(frame, 20, reverse_pairs), target="y")
    assert get_finding_summaries(report) == {("duplicate-rows", "error")}
    assert compute_precision_recall(report, 20) == (1, 1)
    assert set(report.rows.kind) == {"reversed pair"}


def test_reversed_pairs_without_target_are_a_warning(rng):
    splits = split_with_duplicates(format_nodes(generate_edges(rng, 500, 600)).drop(columns="y"), 20, reverse_pairs)
    assert get_finding_summaries(audit_duplicates(*splits)) == {("duplicate-rows", "warning")}


def test_reversed_pairs_found_beside_unrelated_feature(rng):
    splits = split_with_duplicates(format_nodes(generate_edges(rng, 500, 600)), 20, reverse_pairs)
    report = audit_duplicates(*(split.assign(noise=rng.random(len(split))) for split in splits), target="y")
    assert compute_precision_recall(report, 20) == (1, 1)


def generate_league(rng):
    home, away = np.nonzero(1 - np.eye(24, dtype=int))
    return pd.DataFrame({"a": home, "b": away, "y": rng.integers(3, size=len(home))})


def generate_routes(rng):
    routes = generate_edges(rng, 200, 300).eval("distance = (a - b) ** 2")
    return pd.concat([routes, reverse_pairs(routes)]).assign(y=lambda frame: rng.random(len(frame)) < 0.1)


def generate_sums(rng):
    return pd.DataFrame(rng.integers(60, size=(600, 2)), columns=["a", "b"]).eval("y = a + b")


@pytest.mark.parametrize("generate", [generate_league, generate_routes, generate_sums])
def test_directed_and_chance_reversals_pass(rng, generate):
    assert not audit_duplicates(*split_frame(shuffle_rows(rng, format_nodes(generate(rng)))), target="y").findings


@pytest.mark.parametrize("partition_rows", [None, 70])
def test_reversed_pairs_must_link(rng, partition_rows):
    edges = format_nodes(generate_edges(rng, 500, 300))
    table = pd.concat([edges, reverse_pairs(edges[:20])])
    links = create_test_facts(partition_rows, train=table, target="y").get(MustLinkConstraints)
    assert set(zip(links.left, links.right, strict=True)) == {(index, len(edges) + index) for index in range(20)}
