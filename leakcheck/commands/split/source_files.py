"""A split's input files, read again as tables with their stored values, types and pandas metadata."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
from msgspec import Struct

from leakcheck.commands.split.type_inference import TypeInference, build_array, restore_integers
from leakcheck.core.limits import ExecutionLimits
from leakcheck.readers.columnar import PANDAS_INDEX_PREFIX
from leakcheck.readers.data_files import WORKBOOK_SUFFIXES, DataFile
from leakcheck.readers.formats import ChunkStream, open_file
from leakcheck.readers.headers import ColumnNameResolver
from leakcheck.readers.source_file import SourceFile
from leakcheck.spec.model import Spec
from leakcheck.tables.table import Table

# Column names, and one list of Python values for each.
_Batch = tuple[list[str], list[list[Any]]]


class StoredFile(Struct, frozen=True, dict=True):
    """One input file, which can be read repeatedly as Arrow tables."""

    file: SourceFile
    separator: str | None
    name_resolver: ColumnNameResolver
    read_tables: Callable[[], Iterator[pa.Table]]
    # Whether every table has the columns of the first.
    has_uniform_schema: bool
    # Integer columns that pandas would round if it converted them to floats.
    large_integer_columns: frozenset[str] = frozenset()

    def iter_columns(self) -> Iterator[dict[str, pa.ChunkedArray]]:
        """Yield each table's columns, by resolved name."""
        for table in filter(len, self.read_tables()):
            yield {name: table.column(index) for name, index in self._locate_columns(table.schema).items()}

    @cached_property
    def schema(self) -> pa.Schema:
        return next(filter(len, self.read_tables())).schema

    @cached_property
    def fields(self) -> dict[str, pa.Field]:
        """The stored fields, by resolved name."""
        schemas = [self.schema] if self.has_uniform_schema else (table.schema for table in self.read_tables())
        fields: dict[str, pa.Field] = {}
        for schema in schemas:
            for name, index in self._locate_columns(schema).items():
                fields.setdefault(name, schema.field(index))
        return fields

    def _locate_columns(self, schema: pa.Schema) -> dict[str, int]:
        """Return each column's index. An empty, unnamed column at the margin is left out."""
        names, audited = (
            self.name_resolver.resolve_names(schema.names, self.file.name),
            {*self.file.columns, *self.file.nested_columns},
        )
        return {
            name: index for index, name in enumerate(names) if name in audited or name.startswith(PANDAS_INDEX_PREFIX)
        }


def open_sources(spec: Spec, table: Table, limits: ExecutionLimits) -> list[StoredFile]:
    """Open the inputs of `table` that have rows. Types are inferred over all JSON files and workbooks together."""
    name_resolver = ColumnNameResolver(name for name, _, _ in spec.iter_declared_columns())
    inferences: dict[str, TypeInference] = defaultdict(TypeInference)
    opened = []
    for (data_file, stream), file in zip(table.streams.items(), table.files, strict=True):
        if not file.row_count:
            continue
        is_workbook = False
        # A query is not run again, since its rows or their order could differ.
        if isinstance(data_file, DataFile):
            stream = open_file(data_file, spec.read, verbatim=True, limits=limits)
            is_workbook = data_file.path.suffix.lower() in WORKBOOK_SUFFIXES
        read_tables: Callable[[], Iterator[pa.Table]] = stream.iter_tables
        if stream.iter_json_columns or is_workbook:
            for names, columns in _iter_batches(stream):
                for name, values in zip(name_resolver.resolve_names(names, file.name), columns, strict=True):
                    inferences[name].add_values(values)
            read_tables = partial(_convert_batches, stream, file, name_resolver, inferences, spec.read.decimal)
        opened.append((file, stream, read_tables))
    large_integer_columns = frozenset(
        name for name, inference in inferences.items() if inference.exceeds_float_precision
    )
    return [
        StoredFile(file, stream.separator, name_resolver, read_tables, stream.has_uniform_schema, large_integer_columns)
        for file, stream, read_tables in opened
    ]


def _iter_batches(stream: ChunkStream) -> Iterator[_Batch]:
    if stream.iter_json_columns:
        for columns in stream.iter_json_columns():
            yield list(columns), list(columns.values())
    else:
        for table in stream.iter_tables():
            yield table.column_names, [restore_integers(column.to_pylist()) for column in table.columns]


def _convert_batches(
    stream: ChunkStream,
    file: SourceFile,
    name_resolver: ColumnNameResolver,
    inferences: Mapping[str, TypeInference],
    decimal: str | None,
) -> Iterator[pa.Table]:
    for names, columns in _iter_batches(stream):
        arrays = [
            build_array(values, inferences[name].infer_type(), decimal)
            for name, values in zip(name_resolver.resolve_names(names, file.name), columns, strict=True)
        ]
        yield pa.Table.from_arrays(arrays, names=names)
