"""A corrupt file is rejected with its name, the cause and the fix. Set CORRUPTION_CASES to run more cases."""

import gzip
import os
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from reference_tables import WRITERS, build_clean_frame, read_columns

import leakcheck
from leakcheck.readers.data_files import DataFile
from leakcheck.readers.formats import open_file
from leakcheck.spec.read_options import ReadOptions

CHECKSUMMED_WRITERS = {name: WRITERS[name] for name in ("t.xlsx", "t.csv.gz", "t.csv.bz2", "t.csv.xz", "t.csv.zip")}
# These formats have no checksum, so a changed byte may be another valid value.
UNCHECKSUMMED_WRITERS = {
    "t.parquet": WRITERS["t.parquet"],
    "plain.parquet": lambda frame, path: frame.to_parquet(path, compression=None),
    "t.feather": WRITERS["t.feather"],
    "plain.feather": lambda frame, path: frame.to_feather(path, compression="uncompressed"),
}
CASE_COUNT = int(os.environ.get("CORRUPTION_CASES", "40"))


def corrupt_bytes(content, rng):
    corrupted, offset = bytearray(content), rng.integers(len(content))
    match rng.integers(3):
        case 0:
            corrupted[offset] ^= 1 << rng.integers(8)
        case 1:
            corrupted[offset : offset + 16] = rng.bytes(len(corrupted[offset : offset + 16]))
        case 2:
            del corrupted[offset : offset + rng.integers(1, 50)]
    return corrupted


def assert_actionable_error(error, name):
    assert str(error).startswith(f"{name}: ")
    assert any(cause in str(error) for cause in ("corrupt", "not a readable workbook", "the archive"))
    assert "again" in str(error)


@pytest.mark.parametrize("name", CHECKSUMMED_WRITERS | UNCHECKSUMMED_WRITERS)
def test_truncated_file_is_rejected(name):
    (CHECKSUMMED_WRITERS | UNCHECKSUMMED_WRITERS)[name](build_clean_frame(), name)
    content = Path(name).read_bytes()
    for length in (10, 300, len(content) // 2, len(content) - 3):
        Path(name).write_bytes(content[:length])
        with pytest.raises(leakcheck.InputError) as error:
            read_columns(name)
        assert_actionable_error(error.value, name)


@pytest.mark.parametrize("name", CHECKSUMMED_WRITERS | UNCHECKSUMMED_WRITERS)
def test_corrupt_file_is_rejected_or_read_correctly(name, rng):
    frame = pd.concat([build_clean_frame()] * 3, ignore_index=True)
    (CHECKSUMMED_WRITERS | UNCHECKSUMMED_WRITERS)[name](frame.assign(kind=frame.ward.astype("category")), name)
    content, expected = Path(name).read_bytes(), read_columns(name)
    for _ in range(CASE_COUNT):
        Path(name).write_bytes(corrupt_bytes(content, rng))
        try:
            actual = read_columns(name)
        except leakcheck.InputError as error:
            assert_actionable_error(error, name)
        else:
            assert name in UNCHECKSUMMED_WRITERS or actual == expected


def test_corrupt_parquet_footer_neither_crashes_nor_loses_rows():
    parquet.write_table(pa.table({"x": ["a", "b", None]}), "t.parquet", store_schema=False)
    content = Path("t.parquet").read_bytes()
    footer_size = int.from_bytes(content[-8:-4], "little") + 8
    for offset in range(len(content) - footer_size, len(content)):
        Path("t.parquet").write_bytes(content[:offset] + bytes([content[offset] ^ 2]) + content[offset + 1 :])
        try:
            [values] = read_columns("t.parquet").values()
        except leakcheck.InputError as error:
            assert_actionable_error(error, "t.parquet")
        else:
            assert len(values) == 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("t.jsonl", b'{"x": "caf\xe9"}\n', "not UTF-8"), ("t.jsonl.gz", gzip.compress(b'{"x": 1}\n')[:-9], "truncated")],
)
def test_json_columns_raises_input_error(name, content, message):
    Path(name).write_bytes(content)
    stream = open_file(DataFile("train", Path(name)), ReadOptions())
    with pytest.raises(leakcheck.InputError, match=f"^{name}: .*{message}"):
        list(stream.iter_json_columns())


def test_empty_feather_file_is_rejected():
    Path("t.feather").touch()
    with pytest.raises(leakcheck.InputError) as error:
        read_columns("t.feather")
    assert_actionable_error(error.value, "t.feather")
