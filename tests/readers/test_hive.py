"""A table in several files gives the same rows as one file, with its Hive partition columns."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference_tables import build_clean_frame, format_csv, read_columns, write_text_file

import leakcheck


def test_glob_and_parquet_directory_equal_frame():
    frame = build_clean_frame().sort_values("ward", kind="stable")
    frame.to_parquet("dataset", partition_cols=["ward"], index=False)
    Path("dataset/_SUCCESS").touch()
    for index in range(4):
        frame[index * 10 : index * 10 + 10].to_csv(f"part-{index}.csv", index=False)
    assert read_columns("dataset") == read_columns(["part-*.csv", "part-0.csv"]) == read_columns(frame)


def build_partitioned_frame():
    return build_clean_frame().assign(year=np.repeat([2023, 2024], 20), site=np.repeat(["a/b c=%", None] * 2, 10))


def write_with_duckdb(frame, directory, file_format):
    duckdb.from_df(frame).query("t", f"copy t to '{directory}' (format {file_format}, partition_by (year, site))")


PARTITION_WRITERS = {
    "pandas": lambda frame, directory: frame.to_parquet(directory, partition_cols=["year", "site"]),
    "polars": lambda frame, directory: pl.from_pandas(frame).write_parquet(directory, partition_by=["year", "site"]),
    "duckdb": lambda frame, directory: write_with_duckdb(frame, directory, "parquet"),
    "duckdb csv": lambda frame, directory: write_with_duckdb(frame, directory, "csv"),
}


def read_sorted_rows(location):
    columns = read_columns(location)
    return sorted(map(str, zip(*(columns[name] for name in sorted(columns)), strict=True)))


@pytest.mark.parametrize("writer", PARTITION_WRITERS)
def test_partitions_selected_by_path_or_glob_keep_their_keys(writer):
    frame = build_partitioned_frame()
    PARTITION_WRITERS[writer](frame, "t")
    assert read_sorted_rows("t") == read_sorted_rows("t/**/*.*") == read_sorted_rows(frame)
    assert read_sorted_rows("t/year=2024") == read_sorted_rows("t/*4/*/*") == read_sorted_rows(frame[20:])


def write_part(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({"x": [1]}).to_parquet(path)
    return path


def test_directory_above_project_is_no_partition(monkeypatch):
    path = Path(write_part("run=1/year=2024/0.parquet")).absolute()
    monkeypatch.chdir("run=1")
    assert read_columns(path) == read_columns("year=2024") == {"x": [1], "year": [2024]}


@pytest.mark.parametrize("path", ["split=train/0.parquet", "seed=1/train.parquet", "run=1/data/0.parquet"])
def test_directory_that_only_labels_files_is_no_partition(path):
    assert read_columns(write_part(path)) == {"x": [1]}


def test_key_has_one_type_in_all_files():
    assert read_columns([write_part("zip=10/0.parquet"), write_part("zip=007/0.parquet")])["zip"] == ["10", "007"]
    assert read_columns(write_part("day=1970-01-02/0.parquet"))["day"] == [86_400]
    assert read_columns(write_part("day=1970-13-45/0.parquet"))["day"] == ["1970-13-45"]


def test_parts_with_no_suffix():
    for name in ("000000_0", "part-00001-1f.c000", "export", "2.parquet"):
        write_part(f"t/{name}")
    Path("t/_SUCCESS").touch()
    assert read_columns("t/*") == {"x": [1] * 4}
    write_text_file("Copyright", "t/LICENSE")
    assert read_columns("t") == {"x": [1] * 4}


def test_directory_of_unrelated_csv_files_is_rejected():
    Path("t").mkdir()
    write_text_file(format_csv(), "t/train.csv")
    write_text_file(format_csv(), "t/part-0.csv")
    with pytest.raises(leakcheck.InputError, match="Name its files"):
        read_columns("t")


@pytest.mark.parametrize("names", [["0.parquet", "1.parquet.gzip"], ["_day=1/0.parquet", "_day=2/0.parquet"]])
def test_directory_includes_every_parquet_part(names):
    for index, name in enumerate(names):
        Path("t", name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"x": [index]}).to_parquet(Path("t", name))
    assert read_columns("t")["x"] == [0, 1]


@pytest.mark.parametrize(("target", "expected"), [("../other", "is not followed"), ("missing", "is missing")])
def test_symlink_does_not_shorten_table(target, expected):
    for name in ("t", "other"):
        Path(name).mkdir()
        pd.DataFrame({"x": [1]}).to_parquet(f"{name}/0.parquet")
    Path("t/part-1").symlink_to(target)
    with pytest.raises(leakcheck.InputError, match=expected):
        read_columns("t")
