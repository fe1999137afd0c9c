"""Converts columns of Python values to Arrow, including dicts, lists and arrays of any mix of types."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd

from leakcheck.readers.lists import PART_SEPARATOR, build_lists, is_numeric_type, join_lists, split_lists
from leakcheck.readers.nested_text import REMAINDER_KEY, format_as_text, format_object
from leakcheck.readers.pandas_types import convert_periods
lazy from leakcheck.stats.warning_filters import WARNING_FILTERS_LOCK

# A value that is nested deeper than this is read as one string.
MAX_NESTING_DEPTH = 32
# Objects are maps, whose keys are data, if they have more distinct keys than this and each holds few of them.
MAX_SPARSE_KEYS = 100
MAX_MAP_DENSITY = 0.1

_SEQUENCE_TYPES = (list, tuple, np.ndarray, set, frozenset)
# A comma before exactly three digits is excluded, since it may be a thousands separator.
_DECIMAL_COMMA = re.compile(r"\s*-?\d+,(\d\d?|\d{4,})\s*")


def is_sparse(object_count: int, key_count: int, entry_count: int) -> bool:
    """Return whether objects with `key_count` distinct keys and `entry_count` entries in total are maps."""
    return key_count > MAX_SPARSE_KEYS and entry_count < MAX_MAP_DENSITY * key_count * object_count


def convert_series(series: pd.Series[Any], decimal: str | None = None) -> pa.Array:
    """Convert `series` to Arrow. A column of mixed scalar types becomes strings, as in a CSV file."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return convert_series(pd.Series(series.cat.categories)).take(
            pa.array(series.cat.codes.to_numpy(), mask=series.isna().to_numpy())
        )
    if isinstance(series.dtype, pd.SparseDtype):
        series = pd.Series(series.to_numpy())
    if series.dtype == object and pd.api.types.infer_dtype(series).startswith("mixed"):
        return convert_values(_to_list(series), decimal)
    return _convert_scalars(series, decimal)


def convert_values(values: Sequence[Any], decimal: str | None = None, depth: int = 0) -> pa.Array:
    """Convert `values` to Arrow: dicts to a struct or a map, and lists, tuples, sets and arrays to a list."""
    value_types = set(map(type, values)) - {NoneType}
    if depth <= MAX_NESTING_DEPTH:
        if any(issubclass(value_type, dict) for value_type in value_types):
            return _convert_dicts(values, decimal, depth + 1)
        if any(issubclass(value_type, _SEQUENCE_TYPES) for value_type in value_types):
            return _convert_sequences(values, decimal, depth + 1)
    if value_types <= {int, float} or value_types in ({str}, {bool}):
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            return _combine_chunks(pa.array(values, "large_utf8" if str in value_types else None, from_pandas=True))
    with WARNING_FILTERS_LOCK:
        return _combine_chunks(_convert_scalars(pd.Series(values, dtype=object), decimal))


def build_text_array(objects: Sequence[Any], decimal: str | None) -> pa.Array:
    """Return `objects` as strings. Floats use the separator `decimal`, or else that of the strings among them."""
    # One decimal separator for all values lets the column be parsed in one format.
    comma_strings = (value for value in objects if isinstance(value, str) and "," in value)
    separator = decimal or ("," if any(map(_DECIMAL_COMMA.fullmatch, comma_strings)) else ".")
    strings = [None if value is None else format_value(value, separator) for value in objects]
    return pa.array(strings, pa.large_string())


def format_value(value: object, decimal: str = ".") -> str:
    """Return `value` as a CSV file with the decimal separator `decimal` would contain it."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else str(value).replace(".", decimal)
    return format_object(value)


def _convert_scalars(series: pd.Series[Any], decimal: str | None) -> pa.Array:
    if isinstance(series.dtype, pd.PeriodDtype):
        return convert_periods(pd.PeriodIndex(series))
    # Arrow would coerce a mix of integers, dates, and naive and aware datetimes to the type of the first value.
    needs_strings = isinstance(series.dtype, pd.IntervalDtype) or (
        series.dtype == object and pd.api.types.infer_dtype(series) in ("date", "datetime", "mixed", "mixed-integer")
    )
    if not needs_strings:
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            return pa.array(series, from_pandas=True)
    return build_text_array(_to_list(series), decimal)


def _to_list(series: pd.Series[Any]) -> list[Any]:
    pairs = zip(series.tolist(), series.isna().tolist(), strict=True)
    return [None if is_missing else value for value, is_missing in pairs]


def _combine_chunks(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Arrow returns binary values of over 2 GB in chunks, which no list or struct can hold."""
    return array.cast(pa.large_binary()).combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _convert_dicts(values: Sequence[Any], decimal: str | None, depth: int) -> pa.Array:
    dicts = [value if isinstance(value, dict) else {} if value is None else {REMAINDER_KEY: value} for value in values]
    is_null = pa.array([value is None for value in values], pa.bool_())
    key_counts = Counter(chain.from_iterable(dicts))
    if is_sparse(sum(map(bool, dicts)), len(key_counts), key_counts.total()):
        keys = pa.array(map(format_object, chain.from_iterable(dicts)), pa.large_string())
        items = convert_values(list(chain.from_iterable(map(dict.values, dicts))), decimal, depth)
        offsets = pa.array(np.cumsum([0, *map(len, dicts)]), pa.int32())
        return pa.MapArray.from_arrays(offsets, keys, items, mask=is_null)
    members = {
        format_object(key): convert_values([item.get(key) for item in dicts], decimal, depth)
        for key in key_counts or [REMAINDER_KEY]
    }
    return pa.StructArray.from_arrays(list(members.values()), list(members), mask=is_null)


def _convert_sequences(values: Sequence[Any], decimal: str | None, depth: int) -> pa.Array:
    sequences = [_to_sequence(value) for value in values]
    present = [sequence for sequence in sequences if len(sequence)]
    if present and all(isinstance(sequence, np.ndarray) for sequence in present):
        elements = pa.array(np.concatenate(present))
    else:
        elements = convert_values(list(chain.from_iterable(present)), decimal, depth)
    lists = build_lists(np.fromiter(map(len, sequences), np.int64, len(values)), elements)
    scalars = convert_values([None if isinstance(value, _SEQUENCE_TYPES) else value for value in values], decimal)
    if scalars.null_count == len(scalars):
        return lists
    # Among scalars, a list of numbers is written as in a CSV file, from which it is parsed again.
    lengths, elements = split_lists(lists)
    if is_numeric_type(elements.type):
        numbers = pc.replace_substring(
            join_lists(lengths, format_as_text(elements).fill_null("nan")), PART_SEPARATOR, ", "
        )
        texts = pc.binary_replace_slice(pc.binary_replace_slice(numbers, 2**62, 2**62, "]"), 0, 0, "[")
    else:
        texts = format_as_text(lists)
    return pc.coalesce(texts, format_as_text(scalars))


def _to_sequence(value: object) -> Any:
    """Return the elements of `value`, which are an array only if they are numbers, and none for a scalar."""
    if isinstance(value, np.ndarray):
        is_numeric = value.dtype.kind in "biuf" and value.dtype.isnative and value.itemsize <= 8
        return np.asarray(value).ravel() if is_numeric else value.ravel().tolist()
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return value if isinstance(value, list | tuple) else ()
