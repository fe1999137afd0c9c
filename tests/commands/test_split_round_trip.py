"""`split --out` changes no value, in any input format."""

import csv
import json
from contextlib import chdir
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import csv as arrow_csv
from pyarrow import feather

from leakcheck.cli.main import main
from leakcheck.commands.split.planning import SplitRequest, plan_split
from leakcheck.commands.split.write import write_outputs
from leakcheck.core.limits import ExecutionLimits
from leakcheck.core.options import RunOptions
from leakcheck.spec.load import load_spec

ROW_COUNT = 60
ROW_IDS = list(range(ROW_COUNT))
TEXT = st.sampled_from(["", "007", "1.50", "NA", " a ", 'a "b", c', "a\nb", "a\tb;c", "=1+1", "é", "true"])
INTEGERS = st.sampled_from([0, -1, 2**53 + 1, 2**63 - 1]) | st.integers(-1000, 1000)
FLOATS = st.floats(-1e9, 1e9)
DATETIMES = st.datetimes(datetime(1990, 1, 1), datetime(2030, 1, 1))
FILE_COUNTS = st.integers(1, 3)


def generate_column(values):
    """Return a strategy for a column that repeats a few of `values`, in runs so that the files differ."""
    return st.lists(values, min_size=1, max_size=6).map(
        lambda samples: [samples[row * len(samples) // ROW_COUNT] for row in ROW_IDS]
    )


def generate_series(values, dtype):
    return generate_column(st.none() | values).map(lambda column: pd.Series(column, dtype=dtype))


def list_slices(file_count):
    return [
        slice(index * ROW_COUNT // file_count, (index + 1) * ROW_COUNT // file_count) for index in range(file_count)
    ]


def run_split(paths, *arguments):
    """Split `paths`, audit the result, and return the paths of train and test."""
    assert main(["split", "--table", *map(str, paths), "--out", "out", *arguments]) == 0
    return audit_output()


def run_chunked_split(paths, chunk_rows):
    """Like `run_split`, but read `chunk_rows` rows at a time."""
    options = RunOptions(limits=ExecutionLimits(chunk_rows=chunk_rows))
    write_outputs(plan_split(load_spec(None, {"table": paths}), options, SplitRequest()), Path("out"), None, {})
    return audit_output()


def audit_output():
    assert main(["audit", "out", "--select", "duplicate-rows,schema-mismatch", "--no-cache"]) == 0
    return [next(Path("out").glob(f"{split}.*")) for split in ("train", "test")]


def read_frame(paths):
    return pd.concat(map(pd.read_parquet, paths)).sort_values("row_id")


def read_columns(tables):
    return pa.concat_tables(tables).sort_by("row_id").to_pydict()


FRAMES = st.fixed_dictionaries(
    {
        "integer": generate_series(INTEGERS, "Int64"),
        "unsigned": generate_series(st.integers(0, 2**64 - 1), "UInt64"),
        "float": generate_series(FLOATS, "float32"),
        "boolean": generate_series(st.booleans(), "boolean"),
        "text": generate_series(TEXT, "str"),
        "category": generate_series(st.sampled_from("zab"), pd.CategoricalDtype(list("zyab"), ordered=True)),
        "instant": generate_series(DATETIMES, "datetime64[ns]").map(
            lambda series: series.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")
        ),
        "period": generate_series(st.sampled_from(["2020-01", "2021-07"]), "period[M]"),
        "decimal": generate_column(st.decimals(-(10**20), 10**20, places=3)),
        "nested": generate_column(st.fixed_dictionaries({"tags": st.lists(TEXT, min_size=1), "n": INTEGERS})),
    }
).map(lambda columns: pd.DataFrame({"row_id": ROW_IDS, **columns}))
INDEXES = {
    "range": pd.RangeIndex(1000, 1000 - 2 * ROW_COUNT, -2),
    "named-range": pd.RangeIndex(ROW_COUNT, name="label"),
    "unnamed": pd.Index(np.arange(ROW_COUNT) ** 2),
    "named": pd.Index([f"{row:03}" for row in ROW_IDS], name="label"),
    "multi-level": pd.MultiIndex.from_product(
        [list("abc"), pd.date_range("2020-01-01", periods=20, tz="Asia/Tokyo")], names=["site", None]
    ),
}


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
@pytest.mark.parametrize("index_kind", INDEXES)
@settings(max_examples=4)
@given(frame=FRAMES, file_count=FILE_COUNTS)
def test_frame_round_trips(suffix, index_kind, frame, file_count):
    frame = frame.set_axis(INDEXES[index_kind])
    with TemporaryDirectory() as directory, chdir(directory):
        paths = [f"{index}.{suffix}" for index in range(file_count)]
        for path, rows in zip(paths, list_slices(file_count), strict=True):
            getattr(frame.iloc[rows], f"to_{suffix}")(path)
        actual = read_frame(run_split(paths))
    # pandas reads a nested list as an array.
    actual["nested"] = [value | {"tags": list(value["tags"])} for value in actual.nested]
    pd.testing.assert_frame_equal(actual, frame, check_exact=True)


@pytest.mark.parametrize(
    ("suffix", "separator"), [("csv", ","), ("tsv", "\t"), ("csv.gz", ";"), ("csv.zst", "|"), ("tsv.bz2", "\t")]
)
@settings(max_examples=5)
@given(columns=st.lists(generate_column(st.none() | TEXT), min_size=2, max_size=2), file_count=FILE_COUNTS)
def test_delimited_text_round_trips(suffix, separator, columns, file_count):
    table = pa.table(
        [[f"{row:03}" for row in ROW_IDS], [str(2**64 + row) for row in ROW_IDS], *columns],
        pa.schema(dict.fromkeys(["row_id", "large", "a", "b"], pa.string())),
    )
    parse_options = arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True)
    convert_options = arrow_csv.ConvertOptions(
        column_types=table.schema, null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
    )
    with TemporaryDirectory() as directory, chdir(directory):
        paths = [f"{index}.{suffix}" for index in range(file_count)]
        for path, rows in zip(paths, list_slices(file_count), strict=True):
            with pa.output_stream(path) as stream:
                arrow_csv.write_csv(table[rows], stream, arrow_csv.WriteOptions(delimiter=separator))
        tables = [arrow_csv.read_csv(path, None, parse_options, convert_options) for path in run_split(paths)]
    assert read_columns(tables) == table.to_pydict()


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | INTEGERS | FLOATS | TEXT,
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.sampled_from("ab"), values),
    max_leaves=5,
)
JSON_COLUMNS = {
    "integer": INTEGERS,
    "large": st.integers(-(10**30), 10**30),
    "number": st.integers(-9, 9) | FLOATS,
    "boolean": st.booleans(),
    "text": TEXT,
    "object": st.fixed_dictionaries({"tags": st.lists(TEXT, max_size=2), "n": st.none() | INTEGERS}),
    "irregular": st.lists(JSON_VALUES, max_size=2) | st.dictionaries(st.sampled_from("ab"), JSON_VALUES),
}


@pytest.mark.parametrize("suffix", ["jsonl", "json", "ndjson.gz"])
@settings(max_examples=8)
@given(
    columns=st.fixed_dictionaries({name: generate_column(st.none() | values) for name, values in JSON_COLUMNS.items()}),
    file_count=FILE_COUNTS,
)
def test_json_round_trips(suffix, columns, file_count):
    expected = {"row_id": ROW_IDS, **columns}
    lines = [json.dumps({name: column[row] for name, column in expected.items()}) for row in ROW_IDS]
    with TemporaryDirectory() as directory, chdir(directory):
        paths = [f"{index}.{suffix}" for index in range(file_count)]
        for path, rows in zip(paths, list_slices(file_count), strict=True):
            with pa.output_stream(path) as stream:
                stream.write("\n".join(lines[rows]).encode())
        outputs = run_chunked_split(paths, chunk_rows=25)
        actual = read_columns(map(pq.read_table, outputs))
        integers = read_frame(outputs).integer
    actual["irregular"] = [json.loads(value) if isinstance(value, str) else value for value in actual["irregular"]]
    assert actual == expected
    assert integers.dropna().tolist() == [value for value in expected["integer"] if value is not None]


def test_json_lines_keep_their_columns_when_keys_and_types_change():
    first = pd.DataFrame({"n": range(50), "a": 1, "b": 2, "late": None})
    later = pd.DataFrame({"b": 2, "a": 1.5, "n": range(50, 100), "late": "word", "new": 3})
    Path("t.jsonl").write_text("".join(frame.to_json(orient="records", lines=True) for frame in (first, later)))
    run_chunked_split(["t.jsonl"], chunk_rows=50)
    written = pd.concat(map(pd.read_parquet, Path("out").glob("*.parquet"))).sort_values("n").fillna({"late": ""})
    assert written.fillna(0).to_numpy().tolist() == [
        [index, 1, 2, "", 0] if index < 50 else [index, 1.5, 2, "word", 3] for index in range(100)
    ]


EXCEL_COLUMNS = {
    "integer": st.integers(-(10**14), 10**14),
    "float": st.sampled_from([0.5, -1.25, 1e-7]),
    "boolean": st.booleans(),
    "text": st.sampled_from(["007", "1.50", "NA", "a\nb", "é"]),
    "date": st.dates(date(1990, 1, 1), date(2030, 1, 1)),
    "datetime": DATETIMES.map(lambda value: value.replace(hour=9, microsecond=0, fold=0)),
    "time": st.sampled_from([time(9, 30), time(23, 59, 59)]),
}


@settings(max_examples=8)
@given(
    columns=st.fixed_dictionaries(
        {name: generate_column(st.none() | values) for name, values in EXCEL_COLUMNS.items()}
    ),
    file_count=FILE_COUNTS,
)
def test_workbook_round_trips(columns, file_count):
    expected = {"row_id": ROW_IDS, **columns}
    with TemporaryDirectory() as directory, chdir(directory):
        paths = [f"{index}.xlsx" for index in range(file_count)]
        for path, rows in zip(paths, list_slices(file_count), strict=True):
            workbook = openpyxl.Workbook()
            for row in [list(expected), *list(zip(*expected.values(), strict=True))[rows]]:
                workbook.active.append(row)
            workbook.save(path)
        actual = read_columns(map(pq.read_table, run_split(paths)))
    assert actual == expected
    assert list(map(type, actual["integer"])) == list(map(type, expected["integer"]))


def test_csv_output_quotes_only_where_needed():
    Path("table.csv").write_text("row_id,text,missing\n" + "".join(f'{row},"a,b",\n' for row in ROW_IDS))
    lines = {line for path in run_split(["table.csv"]) for line in path.read_text().splitlines()}
    assert lines == set(Path("table.csv").read_text().splitlines())


def test_last_row_of_split_is_not_detected_as_totals():
    rows = [("Total" if row == ROW_COUNT - 2 else f"r{row}", row) for row in ROW_IDS]
    with Path("table.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("name", "at"), *rows[:-1], ("last", -1)])
    assert "Total" in run_split(["table.csv"], "--time", "at")[1].read_text().splitlines()[-1]


def test_dictionary_encoding_of_strings_is_not_exposed():
    towns = [f"t{row % 200}" for row in range(4000)] + [f"t{row}" for row in range(100)]
    frame = pd.DataFrame({"row_id": range(len(towns)), "town": towns})
    frame[:4000].to_parquet("a.parquet")
    frame[4000:].to_parquet("b.parquet")
    pd.testing.assert_frame_equal(read_frame(run_split(["a.parquet", "b.parquet"])), frame)


def test_files_with_different_categories_and_dtypes_are_merged():
    for name, dtype, start in (("a", "int64", 0), ("b", "Int64", 100)):
        labels = range(start, start + 100)
        large = pd.array([None if start and row % 2 else 2**53 + 1 for row in labels], dtype)
        frame = pd.DataFrame({"row_id": labels, "kind": pd.Categorical(map(str, labels)), "large": large})
        frame.to_parquet(f"{name}.parquet", index=False)
    actual = read_frame(run_split(["a.parquet", "b.parquet"]))
    assert actual.kind.cat.categories.size == 200
    assert actual.kind.tolist() == [str(row) for row in range(200)]
    assert actual.large.dropna().tolist() == [2**53 + 1] * 150


def test_range_index_is_merged_with_stored_index():
    frame = pd.DataFrame({"row_id": ROW_IDS}, index=[*range(30), *(row**2 for row in range(30, 60))])
    frame[:30].reset_index(drop=True).to_parquet("a.parquet")
    frame[30:].to_parquet("b.parquet")
    pd.testing.assert_frame_equal(read_frame(run_split(["a.parquet", "b.parquet"])), frame)


def test_fold_column_is_readable_beside_integer_column_names():
    pd.DataFrame({0: ROW_IDS, 1: 0.5}).to_parquet("table.parquet")
    train_path, _ = run_split(["table.parquet"], "--folds", "2")
    assert list(pd.read_parquet(train_path)) == ["0", "1", "fold"]


def test_hive_partition_keeps_nulls():
    frame = pd.DataFrame({"row_id": ROW_IDS, "year": pd.array([2024, None] * 30, "Int64")})
    frame.to_parquet("table", partition_cols=["year"])
    assert read_frame(run_split(["table"])).year.tolist() == frame.year.tolist()


def test_nested_string_views_round_trip():
    tags = pa.array([[{"tag": str(row)}] for row in ROW_IDS], pa.large_list(pa.struct({"tag": pa.string_view()})))
    table = pa.table({"row_id": ROW_IDS, "tags": tags})
    feather.write_feather(table, "table.arrow")
    assert read_columns(map(pq.read_table, run_split(["table.arrow"]))) == table.to_pydict()


def test_decimals_are_not_merged_with_floats(cli):
    for name, value in (("a", Decimal("0.10000000000000000001")), ("b", 0.5)):
        pd.DataFrame({"row_id": ROW_IDS, "price": value}).to_parquet(f"{name}.parquet")
    run = cli("split", "--table", "a.parquet", "b.parquet", "--out", "out")
    assert run.status == 2
    assert "'price' is stored as different types" in run.err


def test_invalid_pandas_metadata_is_dropped():
    pq.write_table(pa.table({"row_id": ROW_IDS}).replace_schema_metadata({"pandas": "{"}), "table.parquet")
    assert read_frame(run_split(["table.parquet"], "--folds", "2")).row_id.tolist() == ROW_IDS


def test_integer_column_that_one_file_lacks_stays_exact():
    pd.DataFrame({"row_id": range(30), "large": 2**53 + 1}).to_parquet("a.parquet")
    pd.DataFrame({"row_id": range(30, 60)}).to_parquet("b.parquet")
    assert main(["split", "--train", "a.parquet", "--test", "b.parquet", "--out", "out"]) == 0
    actual = read_frame(Path("out").glob("*.parquet"))
    assert actual.large.dropna().tolist() == [2**53 + 1] * 30


@pytest.mark.parametrize("values", [[2023, 2024], ["01", "02"], ["1", "2"], [0.5, 2.0], [True, False], ["a/b", "c d"]])
def test_hive_partition_selected_by_glob_keeps_its_type(values):
    frame = pd.DataFrame({"row_id": ROW_IDS, "key": values * 30})
    frame.to_parquet("table", partition_cols=["key"])
    assert read_frame(run_split(["table/key=*/*.parquet"])).key.tolist() == frame.key.tolist()
