"""Each file format gives the same rows, and an unsupported one gets an error that names the fix."""

import os
from pathlib import Path

import pytest
from fact_helpers import create_test_facts
from reference_tables import WRITERS, build_clean_frame, format_csv, read_columns, write_text_file

from leakcheck.tables.table import Table


@pytest.mark.parametrize("name", WRITERS)
def test_file_format_equals_clean_frame(name):
    WRITERS[name](build_clean_frame(), name)
    assert read_columns(name) == read_columns(build_clean_frame())


@pytest.mark.parametrize("name", WRITERS)
def test_chunk_rows_applies_to_every_format(name):
    WRITERS[name](build_clean_frame(), name)
    limits = {"chunk_rows": 10}
    assert len(create_test_facts(train=name, limits=limits).get(Table).partitions) >= 4
    assert read_columns(name, limits=limits) == read_columns(build_clean_frame())


def test_missing_or_unsupported_file_gets_hint(cli):
    write_text_file(format_csv(), "train.csv")
    assert "Did you mean 'train.csv'?" in cli("audit", "--train", "trian.csv").err
    write_text_file("outs: []", "data.dvc")
    assert "dvc pull" in cli("audit", "--train", "data/train.csv").err
    write_text_file("", "model.pkl")
    assert "not supported" in cli("audit", "--train", "model.pkl").err


def test_input_that_would_be_misread_is_rejected(cli):
    build_clean_frame().to_json("t.json", date_format="iso")
    Path("delta/_delta_log").mkdir(parents=True)
    build_clean_frame().to_parquet("delta/part-0.parquet")
    os.mkfifo("pipe")
    causes = {"t.json": "one JSON object", "delta": "Delta table", "pipe": "only once"}
    for name, cause in causes.items():
        run = cli("audit", "--train", name)
        assert (run.status, cause in run.err) == (2, True), run.err
