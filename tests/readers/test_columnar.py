"""Parquet and Arrow IPC files give the same rows as a frame, or an error that names the cause."""

from datetime import datetime, time
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather, parquet
from pyarrow.parquet import encryption
from reference_tables import build_clean_frame, format_csv, read_columns, write_text_file

import leakcheck
from leakcheck.readers.data_files import DataFile
from leakcheck.readers.formats import open_file
from leakcheck.spec.read_options import ReadOptions


@pytest.mark.parametrize("row_count", [4, 4000])
@pytest.mark.parametrize(
    ("code_type", "string_type"), [(pa.uint32(), pa.string_view()), (pa.uint8(), pa.string()), (pa.int8(), pa.string())]
)
def test_dictionary_column_with_any_code_type(code_type, string_type, row_count):
    dictionary = pa.array([f"w{index}" for index in range(128)], string_type)
    column_values = pa.DictionaryArray.from_arrays(
        pa.array([0, 127, None, 5] * (row_count // 4), code_type), dictionary
    )
    feather.write_feather(pa.table({"x": column_values}), "t.feather")
    assert read_columns("t.feather")["x"][:4] == ["w0", "w127", None, "w5"]


@pytest.mark.parametrize("categories", [pd.cut([1, 5, 9], 3), pd.period_range("2024", periods=3, freq="M")])
def test_feather_reads_categorical_of_pandas_extension_type(categories):
    pd.DataFrame({"n": range(4), "band": pd.Categorical(categories)[[0, 1, 2, 0]]}).to_feather("t.feather")
    actual = read_columns("t.feather")
    assert actual["n"] == [0, 1, 2, 3]
    assert pd.factorize(pd.Series(actual["band"]))[0].tolist() == [0, 1, 2, 0]


def test_spark_int96_timestamps_and_times():
    table = pa.table({"until": [datetime(9999, 12, 31)], "opens": [time(9, 30)]})
    parquet.write_table(table, "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_columns("t.parquet") == {"until": [253_402_214_400], "opens": ["09:30:00"]}


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_sparse_delta_encoded_strings(encoding):
    notes = [f"r{index}" if index % 9 == 0 else None for index in range(3000)]
    parquet.write_table(
        pa.table({"note": notes}), "t.parquet", use_dictionary=False, column_encoding={"note": encoding}
    )
    assert read_columns("t.parquet") == {"note": notes}


def test_duckdb_delta_encodes_only_later_row_group():
    query = "select case when i < 4096 then 'a' else 'r' || i end as note from range(8192) t(i)"
    duckdb.sql(f"copy ({query}) to 't.parquet' (parquet_version v2, row_group_size 4096)")
    metadata = parquet.read_metadata("t.parquet")
    assert ["DELTA" in str(metadata.row_group(index).column(0).encodings) for index in (0, 1)] == [False, True]
    expected = [note for (note,) in duckdb.sql(query).fetchall()]
    assert read_columns("t.parquet", limits={"chunk_rows": 1000}) == {"note": expected}


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "W", "D", "h"])
def test_period_is_its_start_time(suffix, frequency):
    frame = pd.DataFrame({"period": pd.PeriodIndex(["2020-02-05", None, "2023-08-17"], freq=frequency), "n": [1, 2, 3]})
    getattr(frame, f"to_{suffix}")(f"t.{suffix}")
    expected = read_columns(frame.assign(period=frame.period.dt.start_time))
    assert read_columns(f"t.{suffix}") == read_columns(frame) == read_columns(pa.table(frame)) == expected
    assert frequency == "Y" or read_columns(write_text_file(format_csv(frame))) == expected


def test_period_is_read_without_registered_extension_type():
    metadata = {"ARROW:extension:name": "hidden.period", "ARROW:extension:metadata": '{"freq": "M"}'}
    schema = pa.schema([pa.field("month", pa.int64(), metadata=metadata)])
    parquet.write_table(pa.table([[1, None]], schema=schema), "t.parquet")
    assert read_columns("t.parquet") == {"month": [31 * 86_400, "NaN"]}


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_named_range_index_is_a_column(suffix):
    frame = build_clean_frame().set_axis(pd.RangeIndex(500, 420, -2, name="patient"))
    getattr(frame, f"to_{suffix}")(f"t.{suffix}")
    assert read_columns(f"t.{suffix}", limits={"chunk_rows": 7}) == read_columns(frame.reset_index())


def test_named_range_index_continues_across_deferred_row_groups():
    pd.DataFrame({"x": 1}, index=pd.RangeIndex(10, 15, name="id")).to_parquet("t.parquet", row_group_size=2)
    chunks = open_file(DataFile("train", Path("t.parquet")), ReadOptions()).iter_chunks(True)
    assert [chunk.read()["id"].to_pylist() for chunk in chunks] == [[10, 11], [12, 13], [14]]


def test_range_index_of_other_length_is_ignored():
    table = pa.table(pd.DataFrame({"x": 1}, index=pd.RangeIndex(5, name="id")))
    parquet.write_table(table.slice(3), "t.parquet")
    assert read_columns("t.parquet") == {"x": [1, 1]}


@pytest.mark.parametrize("name", ["t.arrow", "t.arrows", "stream"])
def test_ipc_stream_equals_clean_frame(name):
    pl.from_pandas(build_clean_frame()).write_ipc_stream(name)
    assert read_columns(name) == read_columns(build_clean_frame())


def test_ipc_stream_of_small_batches_and_pandas_categoricals():
    frame = pd.DataFrame({"n": range(9), "month": pd.Categorical(pd.period_range("2024", periods=9, freq="M"))})
    with pa.ipc.new_stream("t.arrow", pa.table(frame).schema) as writer:
        writer.write_table(pa.table(frame), max_chunksize=2)
    assert read_columns("t.arrow") == read_columns(frame)


@pytest.mark.parametrize("change", [lambda content: content[:-8], lambda content: content * 2])
def test_truncated_or_concatenated_ipc_stream_is_rejected(change):
    Path("t.arrow").write_bytes(change(pl.from_pandas(build_clean_frame()).write_ipc_stream(None).getvalue()))
    with pytest.raises(leakcheck.InputError, match="end-of-stream marker"):
        read_columns("t.arrow")


def write_patched_parquet(table, old, new):
    """Write `table` as t.parquet, with its only occurrence of the Thrift bytes `old` replaced by `new`."""
    parquet.write_table(table, "t.parquet", store_schema=False, use_dictionary=False, compression=None)
    content = Path("t.parquet").read_bytes()
    assert content.count(old) == 1
    Path("t.parquet").write_bytes(content.replace(old, new))


def test_parquet_whose_file_row_count_is_zero():
    write_patched_parquet(pa.table({"x": [1, 2, 3]}), b"\x16\x06\x19\x1c\x19", b"\x16\x00\x19\x1c\x19")
    assert parquet.read_metadata("t.parquet").num_rows == 0
    assert read_columns("t.parquet") == {"x": [1, 2, 3]}


UNSUPPORTED_FEATURES = {
    "holds no values": (pa.table({"x": [1, 2, 3]}), b"\x5c\x15\x06\x15", b"\x5c\x15\x00\x15"),
    "keys as optional": (
        pa.table({"x": pa.array([[(1, 2)]], pa.map_(pa.int32(), pa.int32()))}),
        b"\x25\x00\x18\x03key",
        b"\x25\x02\x18\x03key",
    ),
    "logical type": (pa.table({"x": [[1]]}), b"\x15\x06\x4c\x3c\x00", b"\x15\x06\x4c\x9c\x00"),
    "codec": (pa.table({"x": [1]}), b"\x01x\x15\x00", b"\x01x\x15\x06"),
}


@pytest.mark.parametrize("cause", UNSUPPORTED_FEATURES)
def test_unsupported_parquet_feature_is_not_called_corrupt(cause):
    write_patched_parquet(*UNSUPPORTED_FEATURES[cause])
    with pytest.raises(leakcheck.InputError, match=cause):
        read_columns("t.parquet")


def test_encrypted_parquet_is_not_called_corrupt():
    properties = encryption.create_encryption_properties(b"k" * 16)
    parquet.write_table(pa.table({"x": [1]}), "t.parquet.encrypted", encryption_properties=properties)
    with pytest.raises(leakcheck.InputError, match="the file is encrypted"):
        read_columns("t.parquet.encrypted")


@pytest.mark.parametrize(("bits", "dtype"), [(0x7C01, "f2"), (0x7F800001, "f4"), (0x7FF0000000000001, "f8")])
def test_signaling_nan_is_missing(bits, dtype):
    parquet.write_table(pa.table({"x": np.array([bits, 0], dtype.replace("f", "u")).view(dtype)}), "t.parquet")
    assert read_columns("t.parquet") == {"x": ["NaN", 0]}


def test_nested_timestamp_beyond_year_9999():
    times = pa.array([1_608_822_900_000_000_000, 0], pa.timestamp("us", "UTC"))
    parquet.write_table(pa.table({"seen": pa.StructArray.from_arrays([times], ["min"])}), "t.parquet")
    assert read_columns("t.parquet") == {"seen.min": [1_608_822_900_000, 0]}


def test_parquet_interval_equals_duckdb_relation():
    relation = duckdb.sql(
        "select i, case when i != 2 then to_months(i::int) + to_days(3) + to_milliseconds(1500 * i) end as wait "
        "from range(7) t(i)"
    )
    relation.write_parquet("t.parquet")
    assert read_columns("t.parquet", limits={"chunk_rows": 3}) == read_columns(relation)
    assert read_columns("t.parquet")["wait"][1] == 33 * 86400 + 1.5


def test_wide_parquet_file_keeps_every_column_and_its_index(rng):
    frame = pd.DataFrame(rng.normal(size=(3, 1_001))).add_prefix("x").assign(label=["a", None, "b"])
    frame.rename_axis("row").to_parquet("t.parquet", row_group_size=2)
    columns = read_columns("t.parquet")
    assert list(columns) == [*frame, "row"]
    assert (columns["x1000"], columns["label"], columns["row"]) == (list(frame.x1000), ["a", None, "b"], [0, 1, 2])
