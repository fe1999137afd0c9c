"""The reader for SQLite. It uses `sqlite3`, since the ADBC driver fails on a column whose type varies by row."""

from collections.abc import Iterator, Sequence
from types import NoneType
from typing import Any

import pyarrow as pa

from leakcheck.core.errors import InputError
from leakcheck.readers.data_files import DatabaseInput
from leakcheck.readers.numbers import MAX_EXACT_INTEGER
from leakcheck.readers.python_values import build_text_array
from leakcheck.readers.sqlite_connection import build_sqlite_query, connect_sqlite

# About 10 MB of Python objects, unless the values are long.
BATCH_VALUE_COUNT = 200_000
# Bounds a batch of long values, such as documents and images.
MAX_BATCH_ROWS = 8192

_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.large_string(), bytes: pa.large_binary()}


def read_sqlite(item: DatabaseInput, decimal: str | None) -> Iterator[pa.Table]:
    """Yield the rows of `item`, at least one table of them. A column's type may differ between the tables."""
    with connect_sqlite(item) as connection:
        cursor = connection.execute(build_sqlite_query(item, connection))
        if not cursor.description:
            raise InputError(f"{item.name}: the query returns no columns. Give one SELECT statement.")
        names = [column[0] for column in cursor.description]
        yield pa.Table.from_arrays([pa.nulls(0)] * len(names), names=names)
        while rows := cursor.fetchmany(min(BATCH_VALUE_COUNT // len(names), MAX_BATCH_ROWS)):
            columns = [_convert_column(values, decimal) for values in zip(*rows, strict=True)]
            yield pa.Table.from_arrays(columns, names=names)


def _convert_column(values: Sequence[Any], decimal: str | None) -> pa.Array:
    """Return `values` in their own type, or if they have several as the text that a CSV file would hold."""
    value_types = set(map(type, values)) - {NoneType}
    if len(value_types) <= 1:
        return pa.array(values, _ARROW_TYPES[value_types.pop()] if value_types else pa.null())
    if value_types == {int, float} and all(abs(value) <= MAX_EXACT_INTEGER for value in values if type(value) is int):
        return pa.array(values, pa.float64())
    return build_text_array(values, decimal)
