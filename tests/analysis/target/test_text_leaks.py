"""Markers in text are target proxies, and informative words are not."""

import numpy as np
import pandas as pd
import pytest
from contents import generate_embeddings, generate_texts, write_vectors

import leakcheck
from leakcheck.analysis.target import text_leaks

ROW_COUNT = 400


def audit_texts(texts, y, **options):
    report = leakcheck.audit(train=pd.DataFrame({"text": texts, "y": y}), target="y", select="target-proxy", **options)
    assert report.faults == []
    return report


def list_warnings(report):
    return [finding for finding in report.findings if finding.severity != "note"]


def insert_phrase(rng, text, phrase):
    words = text.split()
    words.insert(rng.integers(1, len(words)), phrase)
    return " ".join(words)


def generate_informative_texts(rng, y, word_count=15):
    """Return texts in which a third of the words are specific to the class."""
    topics = [generate_texts(rng, len(y), word_count // 3, prefix) for prefix in "ab"]
    shared = generate_texts(rng, len(y), word_count - word_count // 3)
    return [" ".join(rng.permutation(f"{shared[row]} {topics[y[row]][row]}".split())) for row in range(len(y))]


@pytest.fixture
def y(rng):
    return rng.integers(0, 2, ROW_COUNT)


def test_closing_phrase_is_reported_with_inflation_and_redacted_by_default(rng, y):
    has_phrase = (y == 1) & (rng.random(ROW_COUNT) < 0.9)
    texts = np.char.add(generate_texts(rng, ROW_COUNT), np.where(has_phrase, ". Claim approved by adjuster", ""))
    [finding] = list_warnings(audit_texts(texts, y))
    assert (finding.columns, finding.count) == (("text",), has_phrase.sum())
    assert finding.price.as_split > 0.9 > 0.62 > finding.price.without
    assert "adjuster" not in repr(finding)
    assert "'claim approved by adjuster'" in list_warnings(audit_texts(texts, y, show_values=True))[0].message
    assert not list_warnings(audit_texts(texts, y, known_in_advance=["text"]))


@pytest.mark.parametrize(
    ("template", "markers", "expected"),
    [
        ("{marker} {text}", ("", "[FRAUD]"), "fraud"),
        ("be brief\x1e{text}\x1e{marker}\x1e{text}", ("", "Refunded."), "refunded"),
        ("{text}{marker}", ("", "已退款"), "已退款"),
    ],
)
def test_anchored_marker_is_reported_beside_informative_words(rng, y, template, markers, expected):
    texts = generate_informative_texts(rng, y)
    texts = [template.format(text=text, marker=markers[label]) for text, label in zip(texts, y, strict=True)]
    [finding] = list_warnings(audit_texts(texts, y, show_values=True))
    assert repr(expected) in finding.message


@pytest.mark.parametrize(("word_count", "markers"), [(15, ("negative", "positive")), (90, ("", "(Reuters)"))])
def test_inserted_marker_is_reported_at_any_position(rng, y, word_count, markers):
    texts = generate_informative_texts(rng, y, word_count)
    texts = [insert_phrase(rng, text, markers[label]) for text, label in zip(texts, y, strict=True)]
    [finding] = list_warnings(audit_texts(texts, y))
    assert finding.evidence["kind"] == "phrase"


@pytest.mark.parametrize("word_count", [9, 45, 300])
def test_words_specific_to_a_class_are_not_reported(rng, y, word_count):
    assert not list_warnings(audit_texts(generate_informative_texts(rng, y, word_count), y))


def test_keyword_of_a_sentence_is_not_reported(rng, y):
    texts = generate_informative_texts(rng, y)
    texts = [insert_phrase(rng, text, "alarm" * label) for text, label in zip(texts, y, strict=True)]
    assert not list_warnings(audit_texts(texts, y))


def test_numeric_target_in_text_is_reported(rng):
    prices, texts = rng.lognormal(8, 1, ROW_COUNT), generate_texts(rng, ROW_COUNT)
    texts = [insert_phrase(rng, text, f"${price:,.2f},") for text, price in zip(texts, prices, strict=True)]
    [finding] = list_warnings(audit_texts(texts, prices))
    assert (finding.evidence["kind"], finding.count) == ("number", ROW_COUNT)
    assert not list_warnings(audit_texts(texts, rng.permutation(prices)))


def test_sampled_search_keeps_a_rare_class_and_reports_sampling(rng, monkeypatch):
    monkeypatch.setattr(text_leaks, "MAX_BYTES", 20_000)
    y = rng.permutation(2000) < 30
    report = audit_texts(np.char.add(generate_texts(rng, 2000), np.where(y, " chargeback", "")), y)
    [finding] = list_warnings(report)
    assert finding.evidence["rows_agreeing"] == 30
    assert any("of 2,000 distinct values" in skipped.reason for skipped in report.skipped)


def test_vector_component_that_holds_the_target_is_reported(rng, y, tmp_path):
    def audit_vectors():
        path = write_vectors(tmp_path / "train.parquet", vectors, y=y)
        return list_warnings(leakcheck.audit(train=path, target="y", select=["target-derived", "target-proxy"]))

    vectors = generate_embeddings(rng, ROW_COUNT)
    assert not audit_vectors()
    vectors[:, 17] = y
    [finding] = audit_vectors()
    assert (finding.columns, finding.details) == (("embedding",), ("this is the component of embedding at index 17",))
