"""Objects, lists, chat messages and vectors are read alike from every format, and however they are partitioned."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather

from leakcheck.core.limits import ExecutionLimits
from leakcheck.execution.workers import ThreadWorkers, identity
from leakcheck.readers.data_files import DataFile
from leakcheck.readers.formats import open_file, open_frame
from leakcheck.readers.frames import PandasFrame
from leakcheck.readers.serialized import parse_value
from leakcheck.spec.model import Spec
from leakcheck.tables.loading import load_partitions
from leakcheck.tables.rows import concatenate_rows


def load_columns(source, chunk_rows=None, **keys):
    """Return the values of each column of a path or a frame, with None for a missing one."""
    spec, limits = Spec(**keys), ExecutionLimits(chunk_rows=chunk_rows)
    if isinstance(source, pd.DataFrame):
        stream = open_frame("train", PandasFrame(source), (), limits)
    else:
        stream = open_file(DataFile("train", Path(source)), spec.read, limits=limits)
    workers = ThreadWorkers(limits)
    rows = concatenate_rows(workers.gather_results(identity, load_partitions(spec, [stream], workers)[2]))
    return {
        name: [
            None if is_missing else value.tolist() if isinstance(value, np.ndarray) else value
            for value, is_missing in zip(column.to_numpy(), column.is_missing(), strict=True)
        ]
        for name, column in rows.columns.items()
    }


def write_json_lines(values):
    Path("t.jsonl").write_text("".join(json.dumps({"n": n, "c": value}) + "\n" for n, value in enumerate(values)))
    return "t.jsonl"


def iter_sources(values, has_arrow_type):
    """Yield the column `values` in each format that can hold it."""
    frame = pd.DataFrame({"n": range(len(values)), "c": pd.Series(values, dtype=object)})
    yield write_json_lines(values)
    yield frame
    frame.to_csv("repr.csv", index=False)
    yield "repr.csv"
    frame.assign(c=[json.dumps(value) if isinstance(value, dict | list) else value for value in values]).to_csv(
        "json.csv", index=False
    )
    yield "json.csv"
    if has_arrow_type:
        table = pa.table({"n": range(len(values)), "c": values})
        pq.write_table(table, "t.parquet")
        feather.write_feather(table, "t.feather")
        yield from ("t.parquet", "t.feather", table.to_pandas(), table.to_pandas(types_mapper=pd.ArrowDtype))
        table.to_pandas().to_csv("numpy.csv", index=False)
        yield "numpy.csv"


def build_chat(role_key, content_key, *contents):
    return [{role_key: "user", content_key: content} for content in contents]


TOKENS = [101, 7592, 2088, 2003, 1037, 3231, 6251, 102]
TOOL_CALL = {"id": "call_81", "type": "function", "function": {"name": "add", "arguments": "1, 2"}}
TYPED_CASES = {
    "objects": (
        [{"b": {"x": 1}, "a": "p"}, None, {"a": "q", "b": None}, {"z": 0.5, "empty": None}],
        {"c.a": ["p", None, "q", None], "c.b.x": [1, None, None, None], "c.z": [None, None, None, 0.5]},
    ),
    "vectors": ([[0.5, -1.0], None, [], [2.0, 0.25]], {"c": [[0.5, -1], None, None, [2, 0.25]]}),
    "matrices": ([[[0.5, 1.0], [2.0, 3.0]]] * 2, {"c": [[0.5, 1, 2, 3]] * 2}),
    "bits": ([[True, False] * 4, [False] * 8], {"c": [[1, 0] * 4, [0] * 8]}),
    "single numbers": ([[1.5], [], [7.0]], {"c": [1.5, None, 7]}),
    "tags": ([["a", "it's"], [], ["b c"]], {"c": ["a\x1eit's", None, "b c"]}),
    "words": ([list("abcdefgh"), ["a"]], {"c": ["a b c d e f g h", "a"]}),
    "ragged tokens": ([TOKENS, TOKENS[:2]], {"c": [" ".join(map(str, TOKENS)), "101\x1e7592"]}),
    "padded tokens": ([[*TOKENS, 0], TOKENS[:2] + [0] * 7], {"c": [" ".join(map(str, TOKENS)), "101\x1e7592"]}),
    "messages": ([build_chat("role", "content", 'Say "é"\n', "No"), []], {"c": ['Say "é"\n\x1eNo', None]}),
    "ShareGPT": ([build_chat("from", "value", "Hi", None, "Bye")] * 2, {"c": ["Hi\x1eBye"] * 2}),
    "tool calls": (
        [[{"role": "user", "content": "Add"}, {"role": "assistant", "content": None, "tool_calls": [TOOL_CALL]}]] * 2,
        {"c": ["Add\x1earguments=1, 2\x1ename=add"] * 2},
    ),
    "answers": (
        [[{"text": "Rome", "start": 3}], [{"text": "a", "start": 1}, {"text": "b", "start": 2}]],
        {"c.start": ["3", "1\x1e2"], "c.text": ["Rome", "a\x1eb"]},
    ),
}
MIXED_CASES = {
    "typed parts": (
        [build_chat("role", "content", "Hi"), build_chat("role", "content", [{"type": "text", "text": "Hi"}], "Bye")],
        {"c": ["Hi", "Hi\x1eBye"]},
    ),
    "objects and strings": ([{"a": 1}, "x", {"a": "y"}], {"c": [None, "x", None], "c.a": ["1", None, "y"]}),
    "lists and strings": ([["a", "b"], "x", ["c"]], {"c": ["a\x1eb", "x", "c"]}),
    "vectors and strings": ([[0.5, 1.0], "failed", [1.5, 2.0]], {"c": [[0.5, 1], None, [1.5, 2]]}),
    "empty objects": ([{}, {}], {"c": [None, None]}),
}


@pytest.mark.parametrize("case", TYPED_CASES | MIXED_CASES)
def test_every_format_gives_same_columns(case):
    values, expected = (TYPED_CASES | MIXED_CASES)[case]
    expected = {"n": list(range(len(values)))} | expected
    for source in iter_sources(values, has_arrow_type=case in TYPED_CASES):
        assert load_columns(source) == expected, source
    assert load_columns("t.jsonl", chunk_rows=1) == expected


def test_object_with_unbounded_keys_is_one_column_except_for_declared_key():
    values = [{f"word{index}": 1, "site": "a"} for index in range(120)]
    entries = pa.array([[(key, str(item)) for key, item in value.items()] for value in values], pa.map_("str", "str"))
    pq.write_table(pa.table({"n": range(120), "c": entries}), "t.parquet")
    for source, chunk_rows in ((write_json_lines(values), None), ("t.jsonl", 60), ("t.parquet", None)):
        columns = load_columns(source, chunk_rows, group=("c.site",))
        assert {name: column[1] for name, column in columns.items()} == {
            "n": 1,
            "c": "site=a\x1eword1=1",
            "c.site": "a",
        }


def test_column_keeps_its_name_when_field_has_the_same():
    frame = pd.DataFrame({"a": [{"b": 1}, {"b": 2}], "a.b": [3, 4]})
    assert load_columns(frame) == {"a[b]": [1, 2], "a.b": [3, 4]}


def test_extreme_depth_is_cut_off():
    value = 1
    for _ in range(300):
        value = {"k": value}
    [_, name] = load_columns(write_json_lines([value, value]))
    assert name == "c" + ".k" * 33


@pytest.mark.parametrize(
    "build_array",
    [
        pa.FixedShapeTensorArray.from_numpy_ndarray,
        lambda matrices: pa.FixedSizeListArray.from_arrays(matrices.ravel().astype(np.float16), 8),
        lambda matrices: pa.array(matrices.tolist(), pa.large_list(pa.list_(pa.float32()))),
    ],
)
def test_tensors_are_vectors(build_array):
    matrices = np.arange(24).reshape(3, 2, 4) / 4
    pq.write_table(pa.table({"c": build_array(matrices)}), "t.parquet")
    expected = {"c": matrices.reshape(3, 8).tolist()}
    assert load_columns("t.parquet", 2) == load_columns(pd.DataFrame({"c": list(matrices)})) == expected


@pytest.mark.parametrize(
    "text", ["[np.float32(0.5), np.float32(1.0)]", "tensor([0.5000, 1.0000], device='cuda:0')", "[5.e-01\n 1.e+00]"]
)
def test_vector_reprs_are_parsed(text):
    assert load_columns(pd.DataFrame({"c": [text]})) == {"c": [[0.5, 1]]}


def test_prose_in_brackets_stays_text():
    texts = ["[deleted]", "[1] See above [2]", "[1, 2] and more", "{'open"]
    assert load_columns(pd.DataFrame({"c": texts})) == {"c": texts}


def test_binary_values_are_identified_by_content():
    frame = pd.DataFrame({"image": [{"bytes": b"\x89PNG" + bytes([index % 2]), "path": None} for index in range(3)]})
    frame.to_parquet("t.parquet")
    [(name, (first, second, third))] = load_columns("t.parquet").items()
    assert (name, first, len(first)) == ("image.bytes", third, 71)
    assert first != second
    assert load_columns(frame) == load_columns("t.parquet")


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.sampled_from(["role", "text", "a"]), children),
    max_leaves=8,
)


@settings(max_examples=40)
@given(st.lists(JSON_VALUES, min_size=2, max_size=4))
def test_any_json_values_are_read_and_their_repr_is_parsed(values):
    assert parse_value(repr(values)) == values
    assert load_columns(write_json_lines(values))["n"] == list(range(len(values)))
