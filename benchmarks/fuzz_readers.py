"""Seeded fuzzing of the data readers. An input must be read in full, or be refused with `InputError`.

    python benchmarks/fuzz_readers.py SECONDS [TARGET[:FIRST_SEED]...]

Each target runs for SECONDS of CPU time, and the first seed of each distinct failure is printed. To repeat one, call
`TARGETS[name](random.Random(seed))` in an empty directory. These parsers are mostly native, so coverage is no guide.
"""

import io
import json
import multiprocessing
import random
import re
import signal
import sqlite3
import sys
import time
import traceback
import warnings
import zipfile
from contextlib import chdir, closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
from deltalake import DeltaTable, write_deltalake
from fuzz_inputs import generate_text, mutate_document, write_file
from fuzz_reader_inputs import (
    DATE_FORMATS,
    NON_WORKBOOK_SCALARS,
    NUMBER_FORMATS,
    SCALARS,
    TEXT_TOKENS,
    generate_arrow_column,
    generate_nested_value,
    generate_utf8_text,
    mutate_bytes,
)
from openpyxl import Workbook

from leakcheck.commands.python_inputs import load_inputs
from leakcheck.core.errors import InputError
from leakcheck.core.limits import ExecutionLimits
from leakcheck.core.options import RunOptions
from leakcheck.core.uris import redact_path, redact_uri, redact_uris
from leakcheck.engine.providers import create_facts
from leakcheck.tables.sample import Sample

# No input of a few kilobytes should take this much CPU time.
TIMEOUT_SECONDS = 10
ROW_COUNT = 12
NUMBERS = [7 * index % 13 + 0.5 for index in range(ROW_COUNT)]


def read_rows(data, chunk_rows=None, **keys):
    """Return the typed rows of `data`, or None if it is refused."""
    with suppress(InputError):
        spec, frames = load_inputs(None, {"train": data, **keys})
        with closing(create_facts(spec, RunOptions(limits=ExecutionLimits(chunk_rows=chunk_rows)), frames)) as facts:
            return facts.get(Sample).rows
    return None


def assert_complete(rows, name="n"):
    """Unless the input was refused, the column `name` must hold `NUMBERS`."""
    assert rows is None or sorted(rows.get_numbers(name)) == sorted(NUMBERS)


def assert_equal_rows(rows, other_rows):
    """Unless an input was refused, both must have the same columns and values."""
    if rows is not None and other_rows is not None:
        assert set(rows.columns) == set(other_rows.columns)
        assert all(np.array_equal(rows.hash_column(name), other_rows.hash_column(name)) for name in rows.columns)


def verify_strings(rng):
    """Strings that resemble numbers, dates and lists are read alike from CSV and from a frame in small chunks."""
    tokens = rng.choice(TEXT_TOKENS)
    values = [generate_utf8_text(rng, tokens) for _ in range(rng.randrange(1, 4))]
    frame = pd.DataFrame({"n": NUMBERS, "x": rng.choices(values, k=ROW_COUNT)})
    frame.to_csv("t.csv", index=False, quoting=1)
    keys = rng.choice([{}, {}, {"time": "x"}, {"group": "x"}, {"read": {"date_format": "excel"}}])
    assert_complete(rows := read_rows("t.csv", **keys))
    assert_equal_rows(rows, read_rows(frame, 5, **keys))


def verify_dates(rng):
    """Formatted dates are read as their values, or are refused as ambiguous."""
    date_format, step = rng.choice(list(DATE_FORMATS.items()))
    seconds = [rng.randrange(0, 2 * 10**9, step) for _ in range(ROW_COUNT)]
    texts = [datetime.fromtimestamp(second, UTC).strftime(date_format) for second in seconds]
    pd.DataFrame({"n": NUMBERS, "x": list(map(rng.choice([str, str.upper]), texts))}).to_csv("t.csv", index=False)
    rows = read_rows("t.csv", rng.choice([None, 3]))
    assert rows is None or rows.get_numbers("x").tolist() == seconds, date_format


def verify_numbers(rng):
    """Formatted numbers are read as their values, or are refused as ambiguous."""
    template, separators = rng.choice(NUMBER_FORMATS), rng.choice([",.", ".,", " ,", "'."])
    values = [rng.randrange(-(10 ** rng.randrange(2, 9)), 10**6) / 100 for _ in range(ROW_COUNT)]
    texts = [template.format(value).translate(str.maketrans(",.", separators)) for value in values]
    pd.DataFrame({"n": range(ROW_COUNT), "x": texts}).to_csv("t.csv", index=False, sep=rng.choice(",;\t"))
    rows = read_rows("t.csv", rng.choice([None, 3]))
    assert rows is None or np.allclose(rows.get_numbers("x"), values), (template, separators)


def verify_headers(rng):
    """Neither comments nor an unusual column name lose a row."""
    separator, tokens = rng.choice(",;\t|"), ["#", " ", ",", ";", '"', "a", "1", "total", "n"]
    comments = [re.sub("[\r\n]", "", generate_utf8_text(rng, tokens)) for _ in range(rng.randrange(3))]
    frame = pd.DataFrame({generate_utf8_text(rng, tokens[:-1]): rng.choice(["a", "#a", 1, None]), "n": NUMBERS})
    text = "".join(f"#{comment}\n" for comment in comments) + frame.to_csv(index=False, sep=separator, quoting=2)
    write_file("t.csv", text.replace("\n", rng.choice(["\n", "\r\n", "\r"])))
    assert_complete(read_rows("t.csv", rng.choice([None, 3]), target="n"))
    Path("t.csv").write_bytes(mutate_bytes(rng, text.encode()))
    read_rows("t.csv", read={"header_row": rng.randrange(1, 5)} if rng.randrange(2) else {})


def verify_nested(rng):
    """Nested values are read from JSON Lines, from a frame, and from their JSON or repr in a CSV file."""
    values = [generate_nested_value(rng) for _ in range(rng.randrange(1, 4))]
    frame = pd.DataFrame({"n": NUMBERS, "x": pd.Series(rng.choices(values, k=ROW_COUNT), dtype=object)})
    write_file("t.jsonl", "\n".join(json.dumps(record, default=str) for record in frame.to_dict("records")))
    frame.assign(x=frame.x.map(rng.choice([repr, lambda value: json.dumps(value, default=str)]))).to_csv("t.csv")
    keys = rng.choice([{}, {}, {"group": "x"}, {"id": "x.a"}, {"not_features": "x"}])
    for data in (frame, "t.jsonl", "t.csv"):
        assert_complete(read_rows(data, rng.choice([None, 5]), **keys))


def verify_hive(rng):
    """Every part is read, whatever its directories are named."""
    tokens = ["=", "%", "%2F", "%ff", "%00", "1", "-", ".", "0", "true", "2024-02-29", " 24:00:00", "_", "*", "["]
    keys = [rng.choice(["k", "K", "x", "_k", "a.b", " ", "%6B", "%ff"]) for _ in range(rng.randrange(1, 3))]
    writer, suffix = rng.choice([("to_csv", "csv"), ("to_parquet", "parquet"), ("to_json", "jsonl")])
    for index in range(2):
        names = [f"{key}={generate_utf8_text(rng, tokens, 4)}".replace("\0", "") for key in keys]
        (directory := Path("t", *names)).mkdir(parents=True, exist_ok=True)
        options = {"orient": "records", "lines": True} if suffix == "jsonl" else {"index": False}
        getattr(pd.DataFrame({"n": NUMBERS[index::2], "x": 1}), writer)(directory / f"p{index}.{suffix}", **options)
    assert_complete(read_rows(rng.choice(["t", f"t/**/*.{suffix}"])))


def verify_arrow(rng):
    """Every Arrow type is read from a table and from IPC, and corrupt IPC causes no crash."""
    metadata = {"index_columns": [{"name": "i", "start": 0, "stop": ROW_COUNT, "step": 1}], "columns": [{"name": "x"}]}
    table = pa.table({"n": NUMBERS, "x": generate_arrow_column(rng, ROW_COUNT)})
    assert_complete(read_rows(table, rng.choice([None, 5])))
    table = table.replace_schema_metadata({"pandas": json.dumps(mutate_document(rng, metadata))})
    (path := Path("k=1/t.arrow")).parent.mkdir()
    with rng.choice([pa.ipc.new_file, pa.ipc.new_stream])(str(path), table.schema) as writer:
        writer.write_table(table, rng.choice([5, 100]))
    assert_complete(read_rows(path, rng.choice([None, 5])))
    path.write_bytes(mutate_bytes(rng, path.read_bytes()))
    read_rows(path)


def verify_workbooks(rng):
    """A sheet with any cells and merges is read in full, and corrupt XML causes no crash."""
    sheet = (workbook := Workbook()).active
    cells = rng.choices([cell for cell in SCALARS if cell not in NON_WORKBOOK_SCALARS], k=3)
    for row in [["n", "x", "z"], *([number, rng.choice(cells), 1] for number in NUMBERS)]:
        sheet.append(row)
    sheet.merge_cells(rng.choice(["B2:C2", "B3:B40", "B1:C1", "C1:C3", "F30:G31"]))
    workbook.save(content := io.BytesIO())
    Path("t.xlsx").write_bytes(content.getvalue())
    assert_complete(read_rows("t.xlsx"))
    with zipfile.ZipFile(content) as source, zipfile.ZipFile("t.xlsx", "w") as target:
        mutated_name = rng.choice(["xl/worksheets/sheet1.xml"] * 8 + source.namelist())
        for name in source.namelist():
            target.writestr(name, mutate_bytes(rng, source.read(name)) if name == mutated_name else source.read(name))
    read_rows("t.xlsx")


def verify_sqlite(rng):
    """A column of any storage classes is read in full, and a corrupt file or query causes no crash."""
    values = rng.choices([None, 1, -(2**63), 2**53 + 1, 0.5, float("inf"), "a", "", "1,5", "[1]", b"\xff", b""], k=3)
    name = generate_utf8_text(rng, ["t", ".", "main", '"']).replace("\0", "") or "t"
    identifier = '"{}"'.format(name.replace('"', '""'))
    with closing(sqlite3.connect("t.db", autocommit=True)) as connection:
        connection.executescript(f"PRAGMA page_size = 512; PRAGMA synchronous = OFF; CREATE TABLE {identifier} (n, x)")
        connection.executemany(f"INSERT INTO {identifier} VALUES (?, ?)", [(n, rng.choice(values)) for n in NUMBERS])
    assert_complete(read_rows({"database": "t.db", "table": rng.choice([name, identifier])}))
    query = "SELECT " + generate_text(rng, ["1", "*", ",", ";", "--", "x", f" FROM {identifier}", "x'ff'", " AS "])
    read_rows({"database": "t.db", "query": query})
    Path("t.db").write_bytes(mutate_bytes(rng, Path("t.db").read_bytes()))
    read_rows({"database": "t.db", "table": identifier})


def verify_delta(rng):
    """A log that lacks a file never gives other rows, and a mutated log causes no crash."""
    table = pa.table({"n": NUMBERS, "k": ["a", "b"] * (ROW_COUNT // 2)})
    for mode, rows in (("error", table[:3]), ("overwrite", table[:6]), ("append", table[6:9]), ("append", table[9:])):
        write_deltalake("t", rows, mode=mode, partition_by="k")
        if not rng.randrange(4):
            DeltaTable("t").create_checkpoint()
    *paths, last_commit = sorted(Path("t/_delta_log").glob("0*"))
    if rng.randrange(2):
        rng.choice([*paths, *sorted(Path("t").glob("k=*/*"))]).unlink()
        assert_complete(read_rows("t"))
    else:
        path = rng.choice([path for path in (*paths, last_commit) if path.suffix == ".json"])
        actions = [mutate_document(rng, json.loads(line)) for line in path.read_text().splitlines()]
        path.write_text("\n".join(map(json.dumps, actions)))
        read_rows("t")


def verify_arrays(rng):
    """Dense and sparse arrays of any dtype and shape are read with all of their rows."""
    dtype = rng.choice(["?", "i1", "u8", ">i4", "f2", "f4", ">f8", "g", "c8", "U3", "S3", "V4", "O", "M8[D]", "m8[M]"])
    shape = (rng.choice([ROW_COUNT] * 5 + [0]), *rng.choices([0, 1, 2, 3, 9], k=rng.randrange(4)))
    values = np.arange(np.prod(shape)).reshape(shape).astype(dtype if dtype != "V4" else "i4").view(dtype)
    features = rng.choice([values, values[::-1], np.ma.masked_array(values), values.tolist(), list(values)])
    if not rng.randrange(3):
        matrix = scipy.sparse.random_array((shape[0], rng.choice([0, 1, 5, 257])), density=0.3, rng=rng.randrange(9))
        matrix.data[:2] = rng.choice([0, np.nan, np.inf, 1e308, 1e-320])
        with np.errstate(all="ignore"):
            matrix = matrix.astype(rng.choice(["?", "i1", "f4", "f8"]))
        features = matrix.asformat(rng.choice(["csr", "csc", "coo", "lil", "dok", "bsr"]))
    y = rng.choice([NUMBERS, np.array(NUMBERS)[:, None], pd.Series(NUMBERS), np.array(NUMBERS, ">f4"), tuple(NUMBERS)])
    assert_complete(read_rows((features, y)), "y")
    read_rows((features, rng.choice([values, values.tolist(), features, None])))


def verify_uris(rng):
    """Redaction removes the password and the query. No URI is opened."""
    password = generate_text(rng, ["/", ":", "+", "=", "?", "#", "a", ","]).replace(" ", "") + "secret"
    location = "bucket/" + generate_text(rng, ["a", "/", "*", "?", "[", "=", "@", ":", "%"])
    scheme, query = rng.choice(["s3", "S3", "gs", "abfs", "postgresql"]), rng.choice(["", "?sig=secret"])
    uri = f"{scheme}://key:{password}@{location}{query}"
    assert "secret" not in redact_uri(uri) + redact_path(str(Path(uri.lower())))
    assert "secret" not in redact_uris(f"in {scheme}://key:{quote(password, errors='replace')}@bucket/a{query}, b")


TARGETS = {name.removeprefix("verify_"): target for name, target in globals().items() if name.startswith("verify_")}


def run_seeds(name, seed, seconds):
    """Run the target `name` until the shared `seconds` are used, from the shared `seed` on."""
    warnings.simplefilter("error")
    reported_failures = set()
    while seconds.value > 0:
        start = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, TIMEOUT_SECONDS)
        try:
            with TemporaryDirectory() as directory, chdir(directory):
                TARGETS[name](random.Random(seed.value))
        except BaseException as error:  # A panic in Rust is no `Exception`.
            frames = traceback.extract_tb(error.__traceback__)
            frame = next((frame for frame in reversed(frames) if "/leakcheck/" in frame.filename), frames[1])
            if (failure := f"{type(error).__name__} at {frame.filename}:{frame.lineno}") not in reported_failures:
                reported_failures.add(failure)
                print(f"{name}, seed {seed.value}: {failure}: {error!s:.150}", flush=True)
        seed.value += 1
        seconds.value -= time.process_time() - start


def main(seconds, *names):
    """Run each target in a child process, which is replaced after a crash or a timeout."""
    context = multiprocessing.get_context("fork")
    for name, _, first_seed in (name.partition(":") for name in names or TARGETS):
        seed, seconds_left = context.Value("q", int(first_seed or 0)), context.Value("d", float(seconds))
        while seconds_left.value > 0:
            (process := context.Process(target=run_seeds, args=(name, seed, seconds_left))).start()
            process.join()
            if process.exitcode:
                print(f"{name}, seed {seed.value}: exit code {process.exitcode}", flush=True)
                seed.value += 1
        print(f"{name}: stopped before seed {seed.value}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
