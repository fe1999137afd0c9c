"""Restores what pandas stores only in Arrow's metadata: the frequency of periods, and a named RangeIndex."""

import json
import warnings
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct
lazy import pandas as pd

lazy from leakcheck.stats.warning_filters import WARNING_FILTERS_LOCK

# The ordinal of NaT.
_MISSING_ORDINAL = np.iinfo(np.int64).min


class NamedRangeIndex(Struct, frozen=True):
    """An index of evenly spaced integers, for which the file has no column."""

    name: str
    labels: range
    # The pandas metadata of the file, rewritten as if it stored the index as a column.
    metadata: bytes

    def append_column(self, table: pa.Table, offset: int) -> pa.Table:
        """Return `table`, whose first row is row `offset` of the file, with the index as its last column."""
        labels = self.labels.start + self.labels.step * np.arange(offset, offset + len(table))
        metadata = (table.schema.metadata or {}) | {b"pandas": self.metadata}
        return table.append_column(self.name, pa.array(labels)).replace_schema_metadata(metadata)


def read_pandas_metadata(schema: pa.Schema) -> dict[str, Any]:
    """Return the pandas metadata of `schema`, or an empty dict if it is absent or malformed."""
    try:
        document = schema.pandas_metadata
    except ValueError:
        return {}
    entries = document.get("columns") if isinstance(document, dict) else None
    return document if isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries) else {}


def find_named_range_index(schema: pa.Schema) -> NamedRangeIndex | None:
    """Return the RangeIndex in the metadata of `schema`, if it has a name that no column has."""
    match document := read_pandas_metadata(schema):
        case {
            "index_columns": [{"name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}],
            "columns": list(entries),
        } if step and name not in schema.names:
            entry = {"name": name, "field_name": name, "pandas_type": "int64", "numpy_type": "int64", "metadata": None}
            rewritten = document | {"index_columns": [name], "columns": [*entries, entry]}
            return NamedRangeIndex(name, range(start, stop, step), json.dumps(rewritten).encode())
    return None


def decode_periods(table: pa.Table) -> pa.Table:
    """Return `table` with each column of period ordinals replaced by the periods' start times."""
    for index, field in enumerate(table.schema):
        if frequency := _get_period_frequency(field):
            chunks = [_convert_ordinals(chunk, frequency) for chunk in table.column(index).chunks]
            table = table.set_column(index, field.name, pa.chunked_array(chunks, pa.timestamp("us")))
    return table


def convert_periods(periods: pd.PeriodIndex) -> pa.Array:
    """Return the start time of each period."""
    with (
        WARNING_FILTERS_LOCK,
        warnings.catch_warnings(action="ignore"),
    ):  # pandas deprecates the business-day frequency.
        return pa.array(periods.to_timestamp(), from_pandas=True).cast(pa.timestamp("us"), safe=False)


def _get_period_frequency(field: pa.Field) -> str | None:
    """Return the frequency from the extension type, or from the field's metadata if pandas has not registered it."""
    if isinstance(field.type, pa.ExtensionType) and field.type.extension_name == "pandas.period":
        return str(field.type.freq)
    metadata = field.metadata or {}
    # The Feather reader renames the type to "hidden.period".
    if metadata.get(b"ARROW:extension:name") in (b"pandas.period", b"hidden.period"):
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    return None


def _convert_ordinals(ordinals: pa.Array, frequency: str) -> pa.Array:
    if isinstance(ordinals.type, pa.ExtensionType):
        ordinals = ordinals.storage
    values = np.asarray(ordinals.cast(pa.int64()).fill_null(_MISSING_ORDINAL))
    with WARNING_FILTERS_LOCK, warnings.catch_warnings(action="ignore"):
        return convert_periods(pd.PeriodIndex.from_ordinals(values, freq=frequency))
