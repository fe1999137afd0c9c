"""A short run of each target of benchmarks/fuzz_readers.py, and the inputs on which it once failed."""

import random
from contextlib import chdir
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from fuzz_readers import TARGETS, read_rows
from pyarrow import parquet
from reference_tables import read_columns
from scipy.sparse import dok_array

import leakcheck


@pytest.mark.parametrize("target_name", TARGETS)
def test_fuzzed_input_is_read_or_refused(target_name):
    for seed in range(2):
        Path(str(seed)).mkdir()
        with chdir(str(seed)):
            TARGETS[target_name](random.Random(seed))


@pytest.mark.parametrize("metadata", ['{"columns": null}', '{"columns": ["x"]}', '{"columns": [{"name": []}]}'])
def test_malformed_pandas_metadata_of_partition_is_ignored(metadata):
    Path("k=7").mkdir()
    parquet.write_table(pa.table({"x": [1]}, metadata={"pandas": metadata}), "k=7/0.parquet")
    assert read_columns("k=7") == {"x": [1], "k": [7]}


def test_slice_of_maps_is_read():
    maps = pa.array([[("a", [None])]] * 4, pa.map_(pa.string(), pa.list_(pa.null())))
    assert read_columns(pa.table({"n": range(4), "x": maps})[2:])["n"] == [2, 3]


def test_lists_of_timestamps_do_not_depend_on_their_zone():
    tables = [pa.table({"x": pa.array([[0]], pa.list_(pa.timestamp("s", zone)))}) for zone in ("+01:00", "Mars/Base")]
    assert read_columns(tables[0]) == read_columns(tables[1])


def test_type_that_arrow_cannot_decode_is_refused():
    values = pa.RunEndEncodedArray.from_arrays([2], [5])
    with pytest.raises(leakcheck.InputError, match="column 'x' has the Arrow type run_end_encoded"):
        read_columns(pa.table({"x": pa.MapArray.from_arrays([0, 1, 2], ["a", "a"], values)}))


@pytest.mark.parametrize("dtype", [">f4", ">i2", "complex64", "longdouble"])
def test_images_of_any_dtype_show_their_duplicates(rng, dtype):
    images = rng.integers(0, 255, (40, 4, 4)).astype(dtype)
    assert leakcheck.audit(train=images[:30], test=images[25:], select="duplicate-rows").findings[0].count == 5


def test_dictionary_of_keys_matrix_is_read():
    assert read_rows((dok_array(np.eye(3)), [1, 2, 3])).get_numbers("x1").tolist() == [0, 1, 0]


def test_structured_target_is_refused():
    with pytest.raises(leakcheck.InputError, match="structured array"):
        leakcheck.audit(train=(np.eye(3), np.zeros(3, [("event", bool), ("time", float)])))


def test_query_with_lone_surrogate_is_refused():
    with pytest.raises(leakcheck.InputError, match="lone surrogate"):
        leakcheck.audit(train={"database": "t.db", "query": "SELECT '\ud800'"})
