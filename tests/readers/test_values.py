"""Numbers, dates, ids and missing values are equal in any notation."""

import uuid
from datetime import datetime

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from fact_helpers import create_test_facts
from pyarrow import parquet
from reference_tables import WRITERS, build_clean_frame, format_csv, read_columns, read_csv_column, write_text_file

from leakcheck.tables.columns import Columns


def test_floats_mixed_with_decimal_comma_strings():
    frame = pd.DataFrame({"x": [1.234, "2,5", 7.125], "y": [1.5, "?", 2.125]})
    frame.to_excel("t.xlsx", index=False)
    expected = {"x": [1.234, 2.5, 7.125], "y": [1.5, "NaN", 2.125]}
    assert read_columns(frame) == read_columns("t.xlsx") == read_columns("t.xlsx", read={"decimal": ","}) == expected


def test_zero_among_dates_is_missing():
    assert read_columns(pd.DataFrame({"x": [datetime(1970, 1, 2)] * 9 + [0]}))["x"][-2:] == [86_400, "NaN"]


def test_lone_surrogate_is_escaped():
    assert read_columns(write_text_file('{"x": "so \\ud83d"}\n{"x": "b"}\n', "t.jsonl")) == {"x": ["so \\ud83d", "b"]}


def test_number_formats():
    strings = ("1 234.5", "(12)", "-$3", "$-4", "12.5%", "\u22127", ".5", "1,00,000", "1'000", "-inf", "TRUE")
    assert read_csv_column(*strings) == [1234.5, -12, -3, -4, 0.125, -7, 0.5, 100_000, 1000, -np.inf, 1]
    assert read_csv_column("1.234", "5.678", semicolons=True, decimal=",") == [1234, 5678]
    assert read_csv_column("(5%)", "5%") == [-0.05, 0.05]
    assert read_csv_column("1.200", "5,5") == [1200, 5.5]
    assert read_csv_column("1.200", "5.678") == [1.2, 5.678]


def test_numeric_codes_stay_strings():
    assert read_csv_column("007", "7", "012") == ["007", "7", "012"]
    assert read_csv_column(2**60, 2**60 + 1, "") == [str(2**60), str(2**60 + 1), None]
    assert read_csv_column("0", "1", "2", "3+", "3+") == ["0", "1", "2", "3+", "3+"]


def test_date_formats():
    noon = pd.Timestamp("1854-03-02 12:00").timestamp()
    strings = ("1854-03-02T12:00:00Z", "1854/3/2 13:30+01:30", "2nd March 1854 7:00 am -05", "02MAR1854 12:00 UTC")
    assert read_csv_column(*strings) == [noon] * 4
    assert read_csv_column("01/02/2024", date_format="%m/%d/%Y") == [pd.Timestamp("2024-01-02").timestamp()]
    assert read_csv_column("9999-12-31") == [253_402_214_400]
    winter, summer = read_csv_column("2024-01-15 12:00", "2024-07-15 12:00", timezone="Europe/Paris")
    assert (winter % 86_400, summer % 86_400) == (11 * 3600, 10 * 3600)


def test_compact_date_is_parsed_with_date_format():
    actual = read_columns(write_text_file("t,x\n20240131,1\n20240201,2\n"), time="t", read={"date_format": "%Y%m%d"})
    assert actual["t"][1] - actual["t"][0] == 86_400


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet", "t.xlsx", "t.jsonl"])
def test_missing_values_are_equal_in_every_format(name):
    frame = pd.DataFrame({"ward": ["NA", "EU", "none given"], "age": [3, -999, 5]})
    WRITERS[name](frame, name)
    assert read_columns(name) == {"ward": [None, "EU", "none given"], "age": [3, -999, 5]}
    read_options = {"missing": ["none given", -999]}
    assert read_columns(name, read=read_options) == {"ward": ["NA", "EU", None], "age": [3, "NaN", 5]}


def test_frame_with_object_and_extension_dtypes():
    frame = pd.DataFrame(
        {
            0: [1, "two", 3.0, None],
            "lists": [[1, 2], [2], None, [1]],
            "nullable": pd.array([1, None, 3, 4], "Int64"),
            "month": pd.period_range("2024-01", periods=4, freq="M"),
            "band": pd.cut([1, 2, 3, 4], 2),
            "wait": pd.to_timedelta([1, 2, 3, 4], unit="min"),
            "nothing": None,
        }
    ).set_axis(list("aabb"))
    actual = read_columns(frame)
    assert actual["0"] == ["1", "two", "3", None]
    assert actual["lists"] == ["1\x1e2", "2", None, "1"]
    assert actual["nullable"] == [1, "NaN", 3, 4]
    assert actual["month"][1] - actual["month"][0] == 31 * 86_400
    assert len(set(actual["band"])) == 2
    assert actual["wait"] == [60, 120, 180, 240]


def test_declared_index_is_read_as_column():
    assert read_columns(build_clean_frame().set_index("seen at"), time="seen at") == read_columns(build_clean_frame())


def test_column_kind_inference(rng):
    frame = pd.DataFrame(
        {
            "serial": rng.permutation(500) + 1000,
            "salary": rng.integers(20_000, 2_000_000, 500),
            "token": [f"u{index}" for index in range(500)],
            "shop": rng.choice(["a", "b c"], 500),
            "review": [f"it was {index} times better" for index in range(500)],
            "day": "2024-01-31",
        }
    )
    kinds = [column_info.kind for column_info in create_test_facts(train=frame).get(Columns)]
    assert kinds == ["id", "number", "id", "category", "text", "date"]


def test_uuid_is_equal_as_bytes_and_as_text_in_any_case(rng):
    texts = [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(5)] + [None]
    frame = pd.DataFrame({"n": range(6), "user": texts})
    duckdb.sql("copy (select n, user::uuid as user from frame) to 't.parquet'")
    assert parquet.read_schema("t.parquet").field("user").type == pa.uuid()
    uppercase = write_text_file(format_csv(frame.assign(user=frame.user.str.upper())))
    for source in ("t.parquet", uppercase, frame.assign(user=[text and uuid.UUID(text) for text in texts])):
        assert read_columns(source, limits={"chunk_rows": 4})["user"] == texts


def test_string_of_uuid_length_keeps_its_case():
    assert read_csv_column("Z" * 36, "AB") == ["Z" * 36, "AB"]


def test_date_serials_are_dates_if_spec_expects_dates():
    name, seconds = write_text_file("t,x\n45292,45292\n45293.5,1\n"), pd.Timestamp("2024-01-01").timestamp()
    expected = {"t": [seconds, seconds + 1.5 * 86_400], "x": [45_292, 1]}
    assert read_columns(name, time="t", gap="P1D") == expected
    assert read_columns(name, time="t", read={"date_format": "excel"}) == expected
    assert read_columns(name, time="t")["t"] == [45_292, 45_293.5]
