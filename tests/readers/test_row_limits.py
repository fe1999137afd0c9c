"""A row over the size limit is rejected early, and no other input is truncated."""

import csv
import gzip
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from reference_tables import read_columns

import leakcheck
from leakcheck.readers import delimited

MEGABYTE = 2**20
# The header, a short row, and the text before and after the long field.
TEMPLATES = {
    "csv": (b"n,text\n", b"1,a\n", b"2,", b"\n"),
    "quoted.csv": (b"n,text\n", b'1,"a"\n', b'2,"', b'"\n'),
    "jsonl": (b"", b'{"n": 1, "text": "a"}\n', b'{"n": 2, "text": "', b'"}\n'),
}
ROW_COUNTS = {"first": (0, 9), "middle": (9, 9), "last": (9, 0)}
CAPPED_SCRIPT = """
import resource, runpy
resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)
runpy.run_module("leakcheck", run_name="__main__")
"""


def build_content(suffix, position, field_size):
    header, row, start, end = TEMPLATES[suffix]
    before, after = ROW_COUNTS[position]
    return header + row * before + start + b"x" * field_size + end + row * after


@pytest.mark.parametrize("position", ROW_COUNTS)
@pytest.mark.parametrize("suffix", TEMPLATES)
def test_row_limit_applies_at_any_position(suffix, position):
    path, limits = Path(f"t.{suffix}"), {"max_row_bytes": 2 * MEGABYTE}
    path.write_bytes(build_content(suffix, position, 2 * MEGABYTE - 30))
    lengths = sorted(map(len, read_columns(path, limits=limits)["text"]))
    assert lengths == [1] * sum(ROW_COUNTS[position]) + [2 * MEGABYTE - 30]
    path.write_bytes(build_content(suffix, position, 2 * MEGABYTE))
    with pytest.raises(leakcheck.InputError, match=rf"t\.{suffix}: a row is over 2 MB"):
        read_columns(path, limits=limits)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory limit")
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_compressed_long_row_is_rejected_within_memory_limit(suffix):
    header, row, start, end = TEMPLATES[suffix]
    members = gzip.compress(header + row + start) + gzip.compress(b"x" * MEGABYTE) * 280 + gzip.compress(end)
    Path(f"t.{suffix}.gz").write_bytes(members)
    command = [sys.executable, "-c", CAPPED_SCRIPT, "audit", "--train", f"t.{suffix}.gz"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 2
    assert f"t.{suffix}.gz: a row is over 256 MB" in process.stderr


def test_file_with_long_header_is_not_dropped_from_a_glob():
    Path("part-1.csv").write_text("n,x\n1,2\n")
    Path("part-2.csv").write_text(f"n,{'x' * MEGABYTE}\n3,4\n")
    with pytest.raises(leakcheck.InputError, match=r"part-2\.csv: the header does not end"):
        read_columns("part-*.csv")


@pytest.mark.parametrize(("suffix", "codec"), [("gz", "gzip"), ("bz2", "bz2"), ("zst", "zstd"), ("lz4", "lz4")])
def test_every_member_of_a_concatenated_archive_is_read(suffix, codec):
    members = []
    for content in (b"n,x\n1,2\n", b"3,4\n"):
        with pa.output_stream("member", compression=codec) as stream:
            stream.write(content)
        members.append(Path("member").read_bytes())
    Path(f"t.csv.{suffix}").write_bytes(b"".join(members))
    assert read_columns(f"t.csv.{suffix}") == {"n": [1, 3], "x": [2, 4]}


@pytest.mark.parametrize("step_bytes", range(20, 40, 3))
def test_parser_steps_keep_quoted_line_ends(rng, monkeypatch, step_bytes):
    monkeypatch.setattr(delimited, "PARSER_STEP_BYTES", step_bytes)
    monkeypatch.setattr(delimited, "MIN_STEP_BYTES_PER_COLUMN", 0)
    texts = [*rng.choice(["a\r\nb", "c\nd", 'e"f', "g,h", "i"], 200).tolist(), "j" * 100, "k"]
    with Path("t.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("n", "text"), *enumerate(texts)])
    assert list(read_columns(Path("t.csv"))["text"]) == texts
