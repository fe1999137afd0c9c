"""Paraphrases, with a stub in place of sentence-transformers. test_real_model.py loads a real model."""

import re
import sys
import zlib
from contextlib import nullcontext
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

import leakcheck
from leakcheck.core.progress import Progress

PLANTED_COUNT, WINDOW_TOKENS = 25, 48
AUDIT_ARGUMENTS = ("audit", "--select", "linked-records", "--format", "json")
SPEC = "data: {train: train.csv, test: test.csv}\ntext_model: model\n"
# Two spellings of each word, which have no letter in common and the same embedding.
LETTERS, SYNONYM_LETTERS = "abcdefghij", "klmnopqrst"


@cache
def embed_word(word):
    meaning = word.translate(str.maketrans(SYNONYM_LETTERS, LETTERS))
    return np.random.default_rng(zlib.crc32(meaning.encode())).normal(size=64)


class StubModel:
    """Sums the vectors of a text's words, up to its window."""

    max_seq_length = WINDOW_TOKENS

    def __init__(self):
        self.encoded_texts = []

    def tokenizer(self, text, **options):
        return {"offset_mapping": [word.span() for word in re.finditer(r"\S+", text)]}

    tokenizer.is_fast = True

    def encode(self, texts, **options):
        self.encoded_texts += texts
        vectors = np.array([sum(map(embed_word, text.split()[:WINDOW_TOKENS])) for text in texts])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.fixture(autouse=True)
def load_model(monkeypatch):
    """Install the stub, with a model directory for it. Returns the mock of the model's constructor."""
    constructor = Mock(return_value=StubModel())
    module = SimpleNamespace(SentenceTransformer=constructor, __spec__=ModuleSpec("sentence_transformers", None))
    monkeypatch.setitem(sys.modules, "sentence_transformers", module)
    monkeypatch.setitem(sys.modules, "transformers.utils", Mock())
    Path("model").mkdir()
    Path("model/model.safetensors").write_text("weights")
    return constructor


def generate_texts(rng, count, word_count=12):
    return [" ".join(map("".join, words)) for words in rng.choice(list(LETTERS), (count, word_count, 5)).tolist()]


def rephrase(rng, text):
    words = [*text.translate(str.maketrans(LETTERS, SYNONYM_LETTERS)).split()[1:], *generate_texts(rng, 1, 1)]
    return " ".join(rng.permutation(words))


def generate_splits(rng, planted_count=PLANTED_COUNT, word_count=12):
    """Return training and test texts, of which the first `planted_count` are paraphrases of each other."""
    train, test = generate_texts(rng, 200, word_count), generate_texts(rng, 100, word_count)
    train[:planted_count] = [rephrase(rng, text) for text in test[:planted_count]]
    return train, test


def audit_texts(train, test, **keys):
    frames = [pd.DataFrame(split if isinstance(split, dict) else {"text": split}) for split in (train, test)]
    return leakcheck.audit(train=frames[0], test=frames[1], select="linked-records", **{"text_model": "model"} | keys)


def assert_planted_rows_flagged(report, count=PLANTED_COUNT):
    rows = report.rows[report.rows.kind == "paraphrase"]
    assert sorted(rows.row[rows.row == rows.other_row]) == list(range(1, count + 1))
    assert len(rows) <= count + 3


@pytest.fixture
def project(rng):
    for name, texts in zip(("train", "test"), generate_splits(rng), strict=True):
        pd.DataFrame({"text": texts[:40]}).to_csv(f"{name}.csv", index=False)
    Path("leakcheck.yaml").write_text(SPEC)


@pytest.mark.parametrize("planted_count", [PLANTED_COUNT, 100])
def test_paraphrases_are_an_error(rng, planted_count, load_model):
    report = audit_texts(*generate_splits(rng, planted_count), text_model=Path("model"))
    assert [finding.severity for finding in report.findings] == ["error"]
    assert_planted_rows_flagged(report, planted_count)
    options = load_model.call_args.kwargs
    assert (options["trust_remote_code"], options["model_kwargs"]) == (False, {"use_safetensors": True})


def test_few_paraphrases_are_a_warning(rng):
    report = audit_texts(*generate_splits(rng, 2))
    assert [finding.severity for finding in report.findings] == ["warning"]
    assert_planted_rows_flagged(report, 2)


def test_unrelated_texts_have_no_finding(rng):
    report = audit_texts(*generate_splits(rng, 0))
    assert (report.findings, report.faults) == ([], [])
    assert not any("paraphrases" in skipped.reason for skipped in report.skipped)


def generate_similar_texts(rng, family_count, family_size):
    """Return distinct texts, in families that share 9 of their 12 words, in different orders."""
    stems = [stem for stem in generate_texts(rng, family_count, 9) for _ in range(family_size)]
    endings = generate_texts(rng, len(stems), 3)
    return [" ".join(rng.permutation(f"{stem} {ending}".split())) for stem, ending in zip(stems, endings, strict=True)]


def test_similar_held_out_texts_do_not_mask_paraphrases(rng):
    train, test = generate_texts(rng, 200), generate_similar_texts(rng, 25, 4)
    # One text of each family comes first, and is rephrased.
    test = [text for offset in range(4) for text in test[offset::4]]
    train[:PLANTED_COUNT] = [rephrase(rng, text) for text in test[:PLANTED_COUNT]]
    assert_planted_rows_flagged(audit_texts(train, test))


@pytest.mark.parametrize("family_size", [3, 4])
def test_random_split_of_similar_texts_has_no_excess(rng, monkeypatch, family_size):
    # Only the excess can flag a row. Three texts this similar are also significant singly.
    monkeypatch.setattr("leakcheck.analysis.overlap.vectors.paraphrases.MIN_BITS", 100)
    texts = rng.permutation(generate_similar_texts(rng, 300 // family_size, family_size)).tolist()
    report = audit_texts(texts[:150], texts[150:])
    assert (report.findings, report.faults) == ([], [])


def test_pairs_that_random_split_explains_are_reported_as_skipped(rng):
    texts = rng.permutation(generate_similar_texts(rng, 75, 4)).tolist()
    report = audit_texts(texts[:200], texts[200:])
    assert report.findings == []
    assert any("only very close paraphrases could be found" in skipped.reason for skipped in report.skipped)


def test_question_after_long_context_is_compared(rng):
    train, test = generate_splits(rng)
    test = [f"{context}\n{text}" for context, text in zip(generate_texts(rng, len(test), 34), test, strict=True)]
    assert_planted_rows_flagged(audit_texts(train, test))


def test_template_neither_hides_nor_creates_paraphrases(rng):
    prefix, suffix = generate_texts(rng, 2, 60)
    train, test = generate_splits(rng)
    train, test = [f"{prefix} {text}" for text in train], [f"{prefix} {text} {suffix}" for text in test]
    assert_planted_rows_flagged(audit_texts(train, test))


def test_chat_messages_match_column_of_other_split(rng):
    train, test = generate_splits(rng)
    [prompt], answers = generate_texts(rng, 1, 20), generate_texts(rng, len(train))
    messages = [
        [
            {"role": role, "content": content}
            for role, content in zip(("system", "user", "assistant"), contents, strict=True)
        ]
        for contents in zip([prompt] * len(train), train, answers, strict=True)
    ]
    report = audit_texts({"messages": pd.arrays.ArrowExtensionArray(pa.array(messages))}, {"question": test})
    assert_planted_rows_flagged(report)
    assert set(report.findings[0].columns) == {"messages", "question"}


def test_text_beyond_model_window_is_compared(rng):
    train, test = generate_splits(rng, word_count=35)
    documents = [f"{prefix} {text}" for prefix, text in zip(generate_texts(rng, len(train), 35), train, strict=True)]
    assert_planted_rows_flagged(audit_texts(documents, test))


def test_result_does_not_depend_on_partitioning(rng):
    splits = generate_splits(rng)
    pd.testing.assert_frame_equal(audit_texts(*splits).rows, audit_texts(*splits, limits={"partition_rows": 37}).rows)


def test_short_values_and_unused_model_are_reported(rng):
    train, test = generate_splits(rng)
    reasons = [skipped.reason for skipped in audit_texts(train, [*test, "Thank you"]).skipped]
    assert any("the meaning of 1 value of text was not compared" in reason for reason in reasons)
    report = audit_texts({"x": rng.random(200)}, {"x": rng.random(100)})
    assert any("`text_model` was not used" in skipped.reason for skipped in report.skipped)


@pytest.mark.parametrize(("word_count", "is_prose"), [(12, True), (2, False)])
def test_prose_is_reported_as_skipped_without_text_model(rng, load_model, word_count, is_prose):
    report = audit_texts(*generate_splits(rng, 0, word_count), text_model=None)
    assert any("the meaning of text was not compared" in skipped.reason for skipped in report.skipped) == is_prose
    load_model.assert_not_called()


def test_progress_counts_embedded_rows(rng, monkeypatch):
    monkeypatch.setattr(Progress, "set_status", set_status := Mock())
    audit_texts(*generate_splits(rng))
    set_status.assert_any_call("embedding text: 200 of 300 rows")


def test_embeddings_are_cached_by_text_and_model(project, cli, load_model):
    encoded_texts = load_model.return_value.encoded_texts
    expected = cli(*AUDIT_ARGUMENTS).json["findings"]
    assert len(encoded_texts) == 80
    assert Path(".leakcheck_cache/.gitignore").read_text() == "*\n"
    assert expected
    assert cli(*AUDIT_ARGUMENTS, "--rows", "rows.csv").json["findings"] == expected
    assert load_model.call_count == 1
    with Path("train.csv").open("a") as file:
        file.write("one more text to embed\n")
    cli(*AUDIT_ARGUMENTS)
    assert encoded_texts[80:] == ["one more text to embed"]
    Path("model/model.safetensors").write_text("other weights")
    cli(*AUDIT_ARGUMENTS)
    assert len(encoded_texts) == 2 * 81


def test_no_cache_neither_writes_nor_reads_embeddings(project, cli, load_model):
    cli(*AUDIT_ARGUMENTS, "--no-cache")
    assert not Path(".leakcheck_cache").exists()
    cli(*AUDIT_ARGUMENTS)
    cli(*AUDIT_ARGUMENTS, "--no-cache")
    assert len(load_model.return_value.encoded_texts) == 3 * 80


def test_corrupt_or_symlinked_cache_does_not_change_result(project, cli):
    arguments = (*AUDIT_ARGUMENTS, "--rows", "rows.csv")
    expected = cli(*arguments).json["findings"]
    [path] = Path(".leakcheck_cache/embeddings").glob("*.sqlite")
    path.write_bytes(b"not a database" * 100)
    assert cli(*arguments).json["findings"] == expected
    Path("notes.txt").touch()
    path.symlink_to(Path("notes.txt").absolute())
    assert cli(*arguments).json["findings"] == expected
    assert Path("notes.txt").read_text() == ""


def test_check_loads_no_model(project, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    Path("train.py").write_text("x = 1\n")
    assert cli("check", ".").status == 0


def test_split_keeps_paraphrases_on_one_side(rng, cli, load_model):
    train, test = generate_splits(rng, 100)
    pd.DataFrame({"text": train + test, "item": [*range(200), *range(100)]}).to_csv("table.csv", index=False)
    Path("leakcheck.yaml").write_text("data: {table: table.csv}\nnot_features: item\ntext_model: model\n")
    assert cli("split", "--out", "out").status == 0
    train_items, test_items = (set(pd.read_csv(f"out/{split}.csv").item) for split in ("train", "test"))
    assert test_items and not train_items & test_items
    assert yaml.safe_load(Path("out/leakcheck.yaml").read_text())["text_model"] == "../model"


def test_missing_extra_gives_install_command(project, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    result = cli(*AUDIT_ARGUMENTS)
    assert result.status == 2
    assert "leakcheck.yaml, line 2" in result.err and 'pip install ".[semantic]"' in result.err


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("./absent", "is neither a directory nor a hub name"),
        ("owner/absent", r"cannot be downloaded \(404 Not Found\)"),
        ("pickled", "pickled weights are never loaded"),
        ("model", r"cannot be loaded \(no config.json\)"),
    ],
)
def test_unusable_model_is_an_input_error(rng, monkeypatch, load_model, name, expected):
    monkeypatch.setitem(
        sys.modules, "huggingface_hub", Mock(snapshot_download=Mock(side_effect=OSError("404 Not Found")))
    )
    monkeypatch.setitem(sys.modules, "huggingface_hub.utils", SimpleNamespace(disable_progress_bars=nullcontext))
    load_model.side_effect = OSError("no config.json")
    Path("pickled/2_Dense").mkdir(parents=True)
    Path("pickled/model.safetensors").touch()
    Path("pickled/2_Dense/pytorch_model.bin").touch()
    with pytest.raises(leakcheck.InputError, match=expected):
        audit_texts(*generate_splits(rng), text_model=name)
