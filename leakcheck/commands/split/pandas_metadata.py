"""The schema metadata from which pandas restores a frame's index and dtypes, merged over the input files."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from msgspec import Struct, field

from leakcheck.commands.split.source_files import StoredFile
from leakcheck.readers.columnar import PANDAS_INDEX_PREFIX
from leakcheck.readers.pandas_types import read_pandas_metadata
from leakcheck.readers.source_file import SourceFile

PANDAS_KEY = b"pandas"
_DEFAULT_RANGE = {"name": None, "start": 0, "step": 1}


class PandasIndex(Struct, frozen=True):
    """The index of the combined rows."""

    # By resolved column name, the name of each level.
    levels: Mapping[str, Any] = field(default_factory=dict)
    # The labels of files that store no index column. A subset of a RangeIndex has to be stored as one.
    ranges: Mapping[SourceFile, range] = field(default_factory=dict)


def merge_indexes(sources: Sequence[StoredFile]) -> PandasIndex:
    """Return no index if the files' indexes are incompatible, or only number the rows from 0."""
    stored = {source.file: levels for source in sources if (levels := _get_stored_levels(source))}
    ranges = {source.file: _get_range(source) for source in sources if source.file not in stored}
    if not stored and all(bounds == _DEFAULT_RANGE for bounds in ranges.values()):
        return PandasIndex()
    range_column = next(iter(next(iter(stored.values())))) if stored else f"{PANDAS_INDEX_PREFIX}0__"
    if any(range_column in source.fields for source in sources if source.file in ranges):
        return PandasIndex()
    descriptions: list[Mapping[str, tuple[Any, object]]] = [
        *stored.values(),
        *({range_column: (bounds["name"], "integer")} for bounds in ranges.values()),
    ]
    if any(list(levels.items()) != list(descriptions[0].items()) for levels in descriptions):
        return PandasIndex()
    return PandasIndex(
        {column: name for column, (name, _) in descriptions[0].items()},
        {
            file: range(bounds["start"], bounds["start"] + file.row_count * bounds["step"], bounds["step"])
            for file, bounds in ranges.items()
        },
    )


def merge_metadata(
    sources: Sequence[StoredFile], fields: Mapping[str, pa.Field], index: PandasIndex
) -> dict[bytes, bytes]:
    """Return the schema metadata of the combined table, whose `fields` are keyed by resolved name."""
    metadata = dict(sources[0].schema.metadata or {})
    metadata.pop(PANDAS_KEY, None)
    # Other libraries' metadata may list the columns and their types.
    for source in sources:
        is_unchanged = source.fields == fields
        source_metadata = source.schema.metadata or {}
        metadata = {key: value for key, value in metadata.items() if is_unchanged and source_metadata.get(key) == value}
    documents = [read_pandas_metadata(source.schema) for source in sources]
    if not (any(documents) or sources[0].large_integer_columns):
        return metadata
    document = {"pandas_version": "", **next(filter(None, documents), {})}
    if any(source_document.get("column_indexes") != document.get("column_indexes") for source_document in documents):
        document["column_indexes"] = []
    entries = [
        {entry.get("field_name"): entry for entry in source_document.get("columns", ())}
        for source_document in documents
    ]
    document["columns"] = [
        _merge_column_entries(name, output_field, sources, entries)
        | {"field_name": output_field.name, "name": index.levels.get(name, output_field.name)}
        for name, output_field in fields.items()
    ]
    document["index_columns"] = [fields[name].name for name in index.levels]
    return metadata | {PANDAS_KEY: json.dumps(document).encode()}


def append_string_fields(schema: pa.Schema, names: Sequence[str]) -> pa.Schema:
    """Return `schema` with a string field for each of `names`, without metadata that would be outdated."""
    if not names:
        return schema
    metadata = {}
    if content := (schema.metadata or {}).get(PANDAS_KEY):
        # pandas would parse the new names as integers or tuples, if the other names are.
        metadata[PANDAS_KEY] = json.dumps(json.loads(content) | {"column_indexes": []}).encode()
    return pa.schema([*schema, *((name, pa.string()) for name in names)], metadata)


def _merge_column_entries(
    name: str, output_field: pa.Field, sources: Sequence[StoredFile], entries: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    """Return the entry that the files agree on, or else one that makes pandas infer the dtype from the Arrow type."""
    arrow_type = output_field.type
    source_entries: list[Mapping[str, Any]] = [
        by_name.get(source_field.name, {}) if (source_field := source.fields.get(name)) is not None else {}
        for source, by_name in zip(sources, entries, strict=True)
    ]
    first = source_entries[0]
    source_types = [source.fields[name].type for source in sources if name in source.fields]
    is_same_type = all(source_type == arrow_type for source_type in source_types) or pa.types.is_dictionary(arrow_type)
    # A Hive partition's column may be read as text, whatever it was in the frame.
    is_partition = arrow_type == pa.string() and first.get("pandas_type") not in ("unicode", "object")
    is_same_dtype = all(entry.get("numpy_type") == first.get("numpy_type") for entry in source_entries)
    if first and is_same_type and is_same_dtype and not is_partition:
        return dict(first)
    dtype = "object"
    # Without a nullable dtype, pandas reads integers that have nulls as floats.
    is_nullable = (
        name in sources[0].large_integer_columns
        or (any(source_entries) and len(source_types) < len(sources))
        or any(entry.get("numpy_type", "").startswith(("Int", "UInt")) for entry in source_entries)
        or any(entry.get("numpy_type", "").endswith("[pyarrow]") for entry in source_entries)
    )
    if pa.types.is_integer(arrow_type) and is_nullable and not name.startswith(PANDAS_INDEX_PREFIX):
        dtype = f"{'Int' if pa.types.is_signed_integer(arrow_type) else 'UInt'}{arrow_type.bit_width}"
    return {"pandas_type": "object", "numpy_type": dtype, "metadata": None}


def _get_stored_levels(source: StoredFile) -> dict[str, tuple[Any, object]]:
    """Return the name and the type of each stored index level, by resolved column name."""
    document = read_pandas_metadata(source.schema)
    labels = {entry.get("field_name"): entry.get("name") for entry in document.get("columns", ())}
    names = {source_field.name: name for name, source_field in source.fields.items()}
    return {
        names[column]: (labels.get(column), _classify_type(source.fields[names[column]].type))
        for column in document.get("index_columns", ())
        if isinstance(column, str) and column in names
    }


def _classify_type(arrow_type: pa.DataType) -> object:
    """Return a key that is equal for types that can be unified."""
    if pa.types.is_dictionary(arrow_type):
        return _classify_type(arrow_type.value_type)
    if pa.types.is_timestamp(arrow_type):
        return "timestamp", arrow_type.tz
    if arrow_type in (pa.string(), pa.large_string()):
        return "string"
    return "integer" if pa.types.is_integer(arrow_type) else arrow_type


def _get_range(source: StoredFile) -> dict[str, Any]:
    """Return the RangeIndex. As in pandas, one of the wrong length (from a partitioned frame) is ignored."""
    for index_entry in read_pandas_metadata(source.schema).get("index_columns", ()):
        if (
            isinstance(index_entry, dict)
            and len(range(index_entry["start"], index_entry["stop"], index_entry["step"])) == source.file.row_count
        ):
            return {key: index_entry[key] for key in _DEFAULT_RANGE}
    return _DEFAULT_RANGE
