"""Appends a file's Hive partition keys to its rows, in any format."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import replace
from functools import partial
from typing import Any

import pyarrow as pa

from leakcheck.readers.chunks import Chunk
from leakcheck.readers.hive import PartitionKey
from leakcheck.readers.pandas_types import read_pandas_metadata


def iter_partitioned_chunks(
    chunk_factory: Callable[[bool], Iterator[Chunk]], keys: Sequence[PartitionKey], is_typed: bool, by_reference: bool
) -> Iterator[Chunk]:
    """Yield the chunks with one constant column per key. The columns are strings unless `is_typed`."""
    for chunk in chunk_factory(by_reference):
        absent_keys = _select_absent_keys(keys, chunk.column_names)
        yield replace(
            chunk,
            column_names=(*chunk.column_names, *(key.name for key in absent_keys)),
            read=partial(_read_with_keys, chunk.read, absent_keys, is_typed),
        )


def iter_partitioned_batches(
    iter_batches: Callable[[], Iterator[dict[str, list[Any]]]], keys: Sequence[PartitionKey]
) -> Iterator[dict[str, list[Any]]]:
    """Yield the batches of Python values with one constant column per key."""
    for batch in iter_batches():
        row_count = len(next(iter(batch.values()), ()))
        yield batch | {key.name: [_to_scalar(key).as_py()] * row_count for key in _select_absent_keys(keys, batch)}


def _select_absent_keys(keys: Sequence[PartitionKey], column_names: Iterable[str]) -> list[PartitionKey]:
    """Return the keys that the file does not store itself. Of two with one name, the inner directory's is kept."""
    stored_names = {name.casefold() for name in column_names}
    return list({key.name: key for key in keys if key.name.casefold() not in stored_names}.values())


def _read_with_keys(read_table: Callable[[], pa.Table], keys: Sequence[PartitionKey], is_typed: bool) -> pa.Table:
    table = read_table()
    # pandas records each key's type, so that a string of digits stays a string.
    string_names = [
        entry.get("name")
        for entry in read_pandas_metadata(table.schema).get("columns", ())
        if entry.get("numpy_type") in ("str", "string") or entry.get("pandas_type") == "unicode"
    ]
    for key in keys:
        scalar = _to_scalar(key) if is_typed and key.name not in string_names else pa.scalar(key.value, pa.string())
        table = table.append_column(key.name, pa.repeat(scalar, len(table)))
    return table


def _to_scalar(key: PartitionKey) -> pa.Scalar:
    value = key.value if key.type_alias == "string" else key.value or None
    return pa.scalar(value, pa.string()).cast(pa.type_for_alias(key.type_alias))
