"""Undeclared groups that show only in part of a path, or in a repeated long text."""

import re

import numpy as np
import pandas as pd
import pytest
from records import audit_overlap, generate_measurements, generate_visits, generate_words, shuffle_rows, split_frame

from leakcheck.cli.main import main

PATH_FORMATS = [
    "rec{group}_frame{index:04}.jpg",
    "patients/{group:07}/slice_{index}.png",
    "s{group}t{index}",
    "https://example.org/v/{group}?frame={index}",
    "C:\\data\\{label}\\{index}-{group}.wav",
]


def audit_groups(rng, frame, **settings):
    return audit_overlap(*split_frame(shuffle_rows(rng, frame)), select="group-overlap", **settings)


def generate_files(rng, path_format):
    frame = generate_visits(rng, 40, 8)
    paths = [path_format.format(group=row.ref, index=row.Index % 8, label=row.y) for row in frame.itertuples()]
    return frame.assign(file=paths)


@pytest.mark.parametrize("path_format", PATH_FORMATS)
@pytest.mark.parametrize("settings", [{}, {"id": "file"}])
def test_fix_extracts_group_from_path(rng, path_format, settings):
    frame = generate_files(rng, path_format).drop(columns="y")
    (finding,) = audit_groups(rng, frame.drop(columns="ref"), **settings).findings
    assert (finding.severity, finding.columns, finding.count) == ("warning", ("file",), 80)
    parts = frame.file.str.extract(re.search(r"extract\(r'(.*)'\)", finding.fix)[1])[0]
    assert parts.factorize()[0].tolist() == frame.ref.factorize()[0].tolist()


def test_path_group_found_from_target_alone(rng):
    frame = generate_files(rng, PATH_FORMATS[1]).assign(y=np.repeat(rng.integers(2, size=40), 8))
    (finding,) = audit_groups(rng, frame[["file", "y"]], target="y", id="file").findings
    assert finding.message == "80 rows of test (100%) share part of their file with train"


def test_path_group_found_from_embeddings(rng):
    frame = generate_files(rng, PATH_FORMATS[0])
    vectors = np.repeat(rng.normal(size=(40, 32)), 8, axis=0) + rng.normal(0, 0.7, (320, 32))
    (finding,) = audit_groups(rng, frame[["file"]].assign(embedding=list(vectors))).findings
    assert finding.columns == ("file",)


@pytest.mark.parametrize(
    "path_format",
    [
        "images/breed{label}/{index}.jpg",
        "images/breed{label}/shard{shard}/{index}.jpg",
        "shard-{shard:03}/{label}_{index}.jpg",
    ],
)
def test_class_directories_and_shards_pass(rng, path_format):
    labels = np.repeat(np.arange(20), 40)
    frame = generate_measurements(rng, 800, 4) + rng.normal(0, 3, (20, 4))[labels]
    paths = [path_format.format(label=label, index=index, shard=index % 13) for index, label in enumerate(labels)]
    assert not audit_groups(rng, frame.assign(file=paths, y=labels), target="y").findings


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d"])
def test_dates_in_paths_pass(rng, date_format):
    days = pd.date_range("2024-03-01", periods=30).repeat(10).strftime(date_format)
    frame = generate_visits(rng, 30, 10).drop(columns="ref")
    paths = [f"logs/{day}/{index}.json" for index, day in enumerate(days)]
    assert not audit_groups(rng, frame.assign(file=paths), target="y").findings


def generate_sentences(rng, count, word_count):
    return np.array([" ".join(words) for words in generate_words(rng, (count, word_count), 3000)])


def generate_questions(rng, passage_count, word_count=30):
    passages = generate_sentences(rng, passage_count, word_count)[np.arange(300) % passage_count]
    return pd.DataFrame({"passage": passages, "question": generate_sentences(rng, 300, 9)})


@pytest.mark.parametrize("word_count", [8, 30])
def test_repeated_text_is_a_group(rng, word_count):
    frame = generate_questions(rng, 50, word_count)
    (finding,) = audit_groups(rng, frame).findings
    assert (finding.severity, finding.columns) == ("warning", ("passage",))
    is_train = frame.index % 50 < 40
    assert not audit_overlap(frame[is_train], frame[~is_train], select="group-overlap").findings


@pytest.mark.parametrize("instruction_count", [1, 5, 14])
def test_shared_instructions_pass(rng, instruction_count):
    assert not audit_groups(rng, generate_questions(rng, instruction_count)).findings


def test_category_descriptions_pass(rng):
    frame = generate_measurements(rng, 300, 4).assign(diagnosis=generate_questions(rng, 50, 8).passage)
    assert not audit_groups(rng, frame).findings


@pytest.mark.parametrize("column", ["file", "passage"])
def test_split_keeps_hidden_group_on_one_side(rng, tmp_path, column):
    frame = (
        generate_files(rng, PATH_FORMATS[0]).drop(columns="ref") if column == "file" else generate_questions(rng, 50)
    )
    frame.to_csv(tmp_path / "all.csv", index=False)
    assert main(["split", "--table", str(tmp_path / "all.csv"), "--out", str(tmp_path / "out")]) == 0
    train, test = (pd.read_csv(tmp_path / "out" / f"{split}.csv")[column] for split in ("train", "test"))
    assert set(train.str.split("_").str[0]).isdisjoint(test.str.split("_").str[0])


def test_stock_phrases_in_few_rows_are_no_group(rng):
    words = np.char.mod("w%d", np.arange(3000))
    options, questions = ([" ".join(row) for row in rng.choice(words, (600, 8))] for _ in range(2))
    options[-20:] = options[:20]
    frame = pd.DataFrame({"option": options, "question": questions})
    assert not audit_overlap(frame[:450], frame[450:], select="group-overlap").findings
