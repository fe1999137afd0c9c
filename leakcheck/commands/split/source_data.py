"""The input files, read again as one table with their stored values and column names."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.commands.split.format_conflicts import find_alternate_format_columns
from leakcheck.commands.split.pandas_metadata import PandasIndex, merge_indexes, merge_metadata
from leakcheck.commands.split.source_files import StoredFile, open_sources
from leakcheck.core.errors import InputError
from leakcheck.core.limits import ExecutionLimits
from leakcheck.readers.columnar import PANDAS_INDEX_PREFIX
from leakcheck.readers.source_file import SourceFile
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Floats
from leakcheck.tables.table import Table


class SourceData(Struct, frozen=True):
    """The input files, and the schema that holds the rows of all of them."""

    sources: Sequence[StoredFile]
    # By resolved column name: the unified type, and the name as the first file has it.
    fields: Mapping[str, pa.Field]
    index: PandasIndex
    # The categories of all files, for each dictionary column.
    dictionaries: Mapping[str, pa.Array]
    # Columns that replace the input columns of the same name.
    replacement_columns: Mapping[str, pa.Array]

    @staticmethod
    def from_spec(
        spec: Spec, table: Table, replacement_columns: Mapping[str, Floats], limits: ExecutionLimits
    ) -> SourceData:
        """Open the files of `table` and unify their schemas. Raises `InputError` if that would change a value."""
        sources = open_sources(spec, table, limits)
        if len({source.separator for source in sources}) > 1:
            raise _build_conflict_error(table.files[0], "their formats differ")
        has_decimal_comma = spec.read.decimal == ","
        if len(sources) > 1 or replacement_columns:
            batches = ((source.file, columns) for source in sources for columns in source.iter_columns())
            alternate_columns = find_alternate_format_columns(batches, table.fields, spec.read)
            has_decimal_comma |= not spec.read.decimal and any(
                table.fields[name].storage_type == "number" for name in alternate_columns
            )
        replacements = {
            name: _build_number_array(values, has_decimal_comma and bool(sources[0].separator))
            for name, values in replacement_columns.items()
        }
        index = merge_indexes(sources)
        fields = _merge_fields(sources, index, replacements)
        dictionaries = _merge_dictionaries(sources, fields) if len(sources) > 1 else {}
        for name, dictionary in dictionaries.items():
            fields[name] = fields[name].with_type(_widen_index_type(fields[name].type, len(dictionary)))
        return SourceData(sources, fields, index, dictionaries, replacements)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(self.fields.values(), merge_metadata(self.sources, self.fields, self.index))

    @property
    def separator(self) -> str | None:
        return self.sources[0].separator

    def iter_tables(self) -> Iterator[tuple[int, pa.Table]]:
        """Yield the position of each batch's first row, and the batch."""
        for source in self.sources:
            file = source.file
            start = file.start_position
            for columns in source.iter_columns():
                row_count = len(next(iter(columns.values())))
                if start + row_count > file.start_position + file.row_count:
                    raise _build_file_changed_error(file)
                yield start, self._cast_to_schema(columns, file, start, row_count)
                start += row_count
            if start != file.start_position + file.row_count:
                raise _build_file_changed_error(file)

    def _cast_to_schema(
        self, source_columns: dict[str, pa.ChunkedArray], file: SourceFile, start: int, row_count: int
    ) -> pa.Table:
        source_columns |= {name: values.slice(start, row_count) for name, values in self.replacement_columns.items()}
        if file in self.index.ranges:
            labels = self.index.ranges[file][start - file.start_position :][:row_count]
            source_columns |= dict.fromkeys(self.index.levels, pa.array(labels, pa.int64()))
        columns = []
        for name, field in self.fields.items():
            with _report_type_conflict(file, name):
                if name not in source_columns:
                    columns.append(pa.nulls(row_count, field.type))
                elif name in self.dictionaries:
                    columns.append(_recode_column(source_columns[name], self.dictionaries[name], field.type))
                else:
                    columns.append(source_columns[name].cast(field.type))
        return pa.table(columns, schema=pa.schema(self.fields.values()))


def _merge_fields(
    sources: Sequence[StoredFile], index: PandasIndex, replacements: Mapping[str, pa.Array]
) -> dict[str, pa.Field]:
    fields: dict[str, pa.Field] = {}
    for source in sources:
        source_fields = dict(source.fields)
        if source.file in index.ranges:
            source_fields |= {name: pa.field(name, pa.int64()) for name in index.levels}
        for name, source_field in source_fields.items():
            if name.startswith(PANDAS_INDEX_PREFIX) and name not in (*index.levels, *source.file.columns):
                continue
            arrow_type = replacements[name].type if name in replacements else _replace_view_types(source_field.type)
            metadata = source_field.metadata if arrow_type == source_field.type else None
            field = fields.setdefault(
                name, pa.field(source_field.name if source_field.name.strip() else name, arrow_type, metadata=metadata)
            )
            with _report_type_conflict(source.file, name):
                fields[name] = field.with_type(_unify_types(field.type, arrow_type))
    return fields


def _unify_types(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """Raise an ArrowException unless a safe cast to the result either keeps a value or fails."""
    types = [first, second]
    if pa.types.is_dictionary(first) != pa.types.is_dictionary(second) and pa.null() not in types:
        types = [arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type for arrow_type in types]
    if any(map(pa.types.is_decimal, types)) and any(map(pa.types.is_floating, types)):
        raise pa.ArrowTypeError("the cast from decimal to floating point rounds")
    schemas = [pa.schema([("column", arrow_type)]) for arrow_type in types]
    return pa.unify_schemas(schemas, promote_options="permissive").field(0).type


def _merge_dictionaries(sources: Sequence[StoredFile], fields: Mapping[str, pa.Field]) -> dict[str, pa.Array]:
    dictionaries = {
        name: pa.array([], field.type.value_type)
        for name, field in fields.items()
        if pa.types.is_dictionary(field.type)
    }
    for source in sources if dictionaries else ():
        for columns in source.iter_columns():
            for name, merged in dictionaries.items():
                if name in columns and pa.types.is_dictionary(columns[name].type):
                    with _report_type_conflict(source.file, name):
                        chunk_dictionaries = [chunk.dictionary.cast(merged.type) for chunk in columns[name].chunks]
                    # Longest first, so that ordered categories keep their order if one dictionary contains all of them.
                    longest_first = sorted([merged, *chunk_dictionaries], key=len, reverse=True)
                    dictionaries[name] = pa.concat_arrays(longest_first).unique().drop_null()
    return dictionaries


def _widen_index_type(arrow_type: pa.DataType, category_count: int) -> pa.DataType:
    if category_count < 2 ** (arrow_type.index_type.bit_width - 1):
        return arrow_type
    return pa.dictionary(pa.int32(), arrow_type.value_type, arrow_type.ordered)


def _recode_column(column: pa.ChunkedArray, dictionary: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.cast(_replace_view_types(column.type))
    indices = pc.index_in(column.cast(dictionary.type), dictionary).combine_chunks()
    return pa.DictionaryArray.from_arrays(indices.cast(arrow_type.index_type), dictionary, ordered=arrow_type.ordered)


def _build_number_array(values: Floats, decimal_comma: bool) -> pa.Array:
    """With `decimal_comma`, format the values as text: in such a file, 1.125 would be read as 1125."""
    numbers = pa.array(values, from_pandas=True)
    return pc.replace_substring(numbers.cast(pa.string()), ".", ",") if decimal_comma else numbers


def _replace_view_types(arrow_type: pa.DataType) -> pa.DataType:
    """Replace string and binary views, which Polars writes and Arrow cannot filter."""
    if pa.types.is_dictionary(arrow_type):
        return pa.dictionary(arrow_type.index_type, _replace_view_types(arrow_type.value_type), arrow_type.ordered)
    if pa.types.is_struct(arrow_type):
        return pa.struct([field.with_type(_replace_view_types(field.type)) for field in arrow_type])
    if pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type):
        build_list_type = pa.list_ if pa.types.is_list(arrow_type) else pa.large_list
        return build_list_type(arrow_type.value_field.with_type(_replace_view_types(arrow_type.value_type)))
    if arrow_type == pa.string_view():
        return pa.large_string()
    return pa.large_binary() if arrow_type == pa.binary_view() else arrow_type


@contextmanager
def _report_type_conflict(file: SourceFile, column: str) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException:  # Arrow's message may quote a cell value.
        raise _build_conflict_error(file, f"{column!r} is stored as different types") from None


def _build_conflict_error(file: SourceFile, cause: str) -> InputError:
    return InputError(
        f"{file.name}: its rows cannot be joined with the others without changing values, because {cause}. "
        "Save them in one format, or write an --assignment."
    )


def _build_file_changed_error(file: SourceFile) -> InputError:
    return InputError(f"{file.name}: it changed while it was being split. Run the command again.")
