"""Shift and extrapolation in text and vector columns."""

import numpy as np
import pandas as pd
import pytest
from contents import generate_embeddings, generate_texts, write_vectors

import leakcheck


def audit_shift(select="feature-shift", **arguments):
    report = leakcheck.audit(select=select, **arguments)
    assert report.faults == []
    return report


def audit_texts(train, test, **options):
    return audit_shift(train=pd.DataFrame({"text": train}), test=pd.DataFrame({"text": test}), **options)


@pytest.fixture
def audit_vectors(tmp_path):
    def audit_files(train, deploy, select):
        paths = write_vectors(tmp_path / "train.parquet", train), write_vectors(tmp_path / "deploy.parquet", deploy)
        return audit_shift(select, train=paths[0], deploy=paths[1])

    return audit_files


def test_new_words_are_a_shift_and_are_redacted_by_default(rng):
    train, test = (
        generate_texts(rng, 900),
        rng.permutation(generate_texts(rng, 400) + generate_texts(rng, 200, 15, "v")),
    )
    [finding] = audit_texts(train, test).findings
    assert (finding.columns, finding.evidence["aspect"]) == (("text",), "vocabulary")
    assert finding.evidence["distance"] == pytest.approx(1 / 3, abs=0.1)
    assert "v0x" not in repr(finding)
    assert audit_texts(train, test, show_values=True).findings[0].details[0].startswith("'v0x' is in")


def test_texts_from_one_source_pass(rng):
    report = audit_texts(generate_texts(rng, 900), generate_texts(rng, 400))
    assert (report.findings, report.skipped) == ([], [])


def test_versions_of_a_text_in_one_split_are_no_shift(rng):
    train, test = (
        rng.permutation([f"{text} n{rng.integers(100, 999)}" for text in generate_texts(rng, count) * 8])
        for count in (200, 80)
    )
    assert "vocabulary" not in [finding.evidence.get("aspect") for finding in audit_texts(train, test).findings]


def test_truncated_texts_are_reported(rng):
    report = audit_texts(generate_texts(rng, 30, 600), generate_texts(rng, 30, 600))
    reasons = " ".join(skipped.reason for skipped in report.skipped)
    assert "first and last 1,000 characters of text" in reasons
    assert "too few distinct values" in reasons


def test_vector_shifts_name_their_aspect(rng, audit_vectors):
    train, clean = generate_embeddings(rng, 1000), generate_embeddings(rng, 600)
    moved = clean + rng.normal(0, 0.02, 48)
    cases = [
        (np.vstack([generate_embeddings(rng, 150, model_seed=1), clean[150:]]), {"direction", "isolation"}),
        (moved / np.linalg.norm(moved, axis=1, keepdims=True), {"direction"}),
        (clean * rng.uniform(2, 4, (600, 1)), {"norm"}),
    ]
    for deploy, aspects in cases:
        [finding] = audit_vectors(train, deploy, "feature-shift").findings
        assert (finding.columns, finding.severity) == (("embedding",), "warning")
        assert finding.evidence["aspect"] in aspects


def test_rounded_and_augmented_vectors_raise_no_warning(rng, audit_vectors):
    train, deploy = (np.repeat(generate_embeddings(rng, count), 5, axis=0) for count in (300, 100))
    train, deploy = (rng.permutation(vectors + rng.normal(0, 1e-4, vectors.shape)) for vectors in (train, deploy))
    report = audit_vectors(train, deploy.astype("float16"), ["feature-shift", "extrapolation"])
    assert all(finding.severity == "note" for finding in report.findings)


def test_isolation_is_relative_to_local_density(rng, audit_vectors):
    def generate_clusters(count):
        return np.vstack([rng.normal(0, 1, (count, 16)), rng.normal(4, 0.05, (count, 16))])

    deploy = generate_clusters(100)
    deploy[-10:] += 0.25
    deploy[0] = np.nan
    report = audit_vectors(rng.permutation(generate_clusters(400)), deploy, "extrapolation")
    assert report.findings[0].severity == "warning"
    assert set(report.rows.row) >= set(range(191, 201))
    assert len(report.rows) <= 13


def test_too_few_distinct_vectors_are_reported(rng, audit_vectors):
    vectors = np.eye(8)[rng.integers(0, 8, 500)]
    report = audit_vectors(vectors, vectors, "extrapolation")
    assert "too few distinct vectors" in report.skipped[0].reason


def test_longer_texts_with_the_same_words_shift_only_in_length(rng):
    train, test = (
        [" ".join(text.split()[: rng.integers(word_count // 2, word_count)]) for text in generate_texts(rng, 400, 90)]
        for word_count in (90, 40)
    )
    [finding] = audit_texts(train, test).findings
    assert finding.evidence["aspect"] == "length"


def test_slightly_longer_texts_under_one_template_pass(rng):
    [template] = generate_texts(rng, 1, 90)
    train, test = (
        [f"{template} {' '.join(text.split()[: rng.integers(10, high)])}" for text in generate_texts(rng, 900, 32)]
        for high in (30, 31)
    )
    assert audit_texts(train, test).findings == []
