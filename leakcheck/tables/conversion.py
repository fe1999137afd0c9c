"""Converts raw partitions to typed rows, according to the inferred schema."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.readers.dates import convert_local_to_utc, parse_dates
from leakcheck.readers.numbers import MAX_EXACT_INTEGER, parse_numbers
from leakcheck.readers.raw import (
    RawChunk,
    RawColumn,
    RawLists,
    RawNumbers,
    RawScalars,
    RawStrings,
    RawTimestamps,
    encode_strings,
    mask_missing_values,
    replace_dictionary,
)
from leakcheck.spec.read_options import ReadOptions
from leakcheck.stats.arrays import Floats
from leakcheck.tables.column_values import (
    BooleanColumn,
    CategoryColumn,
    ColumnValues,
    NumberColumn,
    TimestampColumn,
    VectorColumn,
)
from leakcheck.tables.rows import Rows, concatenate_rows
from leakcheck.tables.schema import Field
from leakcheck.tables.schema_inference import InferredSchema, ParsePlan
lazy from leakcheck.tables.list_conversion import convert_to_numbers, convert_to_strings, convert_to_vectors


class PartitionConverter(Struct, frozen=True):
    """A picklable function from the raw chunks of a partition to its `Rows`."""

    schema: InferredSchema
    read_options: ReadOptions
    # For each file, the index of its source.
    source_indices: tuple[int, ...]
    # For each chunk, the position of its first row.
    chunk_offsets: tuple[int, ...]

    def __call__(self, partition: Sequence[RawChunk]) -> Rows:
        partials = [self._convert_chunk(raw_chunk) for raw_chunk in partition]
        return concatenate_rows(partials) if len(partials) > 1 else partials[0]

    def _convert_chunk(self, raw_chunk: RawChunk) -> Rows:
        parse_plans = self.schema.parse_plans[raw_chunk.file_index]
        columns = {
            name: self._convert_column(raw_chunk.columns[name], parse_plans[name], field, raw_chunk.row_count)
            if parse_plans[name].storage_type and name in raw_chunk.columns
            else _create_missing_column(field, raw_chunk.row_count)
            for name, field in self.schema.fields.items()
        }
        positions = self.chunk_offsets[raw_chunk.index] + np.arange(raw_chunk.row_count)
        source_ids = np.full(raw_chunk.row_count, self.source_indices[raw_chunk.file_index], np.int16)
        return Rows(positions, source_ids, columns)

    def _convert_column(
        self, raw_column: RawColumn, parse_plan: ParsePlan, field: Field, row_count: int
    ) -> ColumnValues:
        if field.storage_type == "vector":
            return (
                convert_to_vectors(raw_column, field.dimension)
                if isinstance(raw_column, RawLists)
                else _create_missing_column(field, row_count)
            )
        if isinstance(raw_column, RawLists):
            is_label = field.storage_type == "label"
            raw_column = (
                convert_to_strings(raw_column, field) if is_label else RawNumbers(convert_to_numbers(raw_column))
            )
        if parse_plan.storage_type == "label":
            return _convert_to_categories(raw_column)
        column_type = _get_numeric_column_type(field)
        if parse_plan.storage_type == "date":
            return column_type(self._parse_timestamps(raw_column, parse_plan.is_alternate_format))
        return column_type(self._parse_numbers(raw_column, parse_plan))

    def _parse_numbers(self, raw_column: RawScalars, parse_plan: ParsePlan) -> Floats:
        if isinstance(raw_column, RawStrings):
            values = parse_numbers(raw_column.dictionary, "," if parse_plan.is_alternate_format else ".")
            return _map_to_rows(mask_missing_values(values, self.read_options.missing), raw_column)
        return raw_column.values if isinstance(raw_column, RawNumbers) else np.full(len(raw_column.seconds), np.nan)

    def _parse_timestamps(self, raw_column: RawScalars, is_month_first: bool) -> Floats:
        timezone = self.read_options.timezone
        if isinstance(raw_column, RawNumbers):
            return np.full(len(raw_column.values), np.nan)
        if isinstance(raw_column, RawTimestamps):
            seconds = raw_column.seconds
            return convert_local_to_utc(seconds, timezone) if timezone and not raw_column.has_timezone else seconds
        dates = parse_dates(raw_column.dictionary, self.read_options.date_format)
        seconds = dates.month_first if is_month_first else dates.day_first
        if timezone:
            seconds = np.where(dates.has_timezone, seconds, convert_local_to_utc(seconds, timezone))
        return _map_to_rows(seconds, raw_column)


def _map_to_rows(entry_values: Floats, raw_column: RawStrings) -> Floats:
    """Return one value per row, from `entry_values`, which has one per dictionary entry."""
    values: Floats = np.append(entry_values, np.nan)[raw_column.codes]
    return values


def _create_missing_column(field: Field, row_count: int) -> ColumnValues:
    if field.storage_type == "label":
        return CategoryColumn.from_codes(np.full(row_count, -1, np.int32), pa.array([], pa.large_string()))
    if field.storage_type == "vector":
        return VectorColumn(np.full((row_count, field.dimension), np.nan, np.float32))
    return _get_numeric_column_type(field)(np.full(row_count, np.nan))


def _get_numeric_column_type(field: Field) -> type[NumberColumn]:
    if field.storage_type == "date":
        return TimestampColumn
    return BooleanColumn if field.is_boolean else NumberColumn


def _convert_to_categories(raw_column: RawScalars) -> CategoryColumn:
    if not isinstance(raw_column, RawStrings):
        raw_column = encode_strings(_format_as_strings(raw_column).cast(pa.large_string()))
    # pandas saves an integer column with a missing value as floats, so the id 12 becomes 12.0.
    if pc.ends_with(raw_column.dictionary, ".0").true_count:
        entries = pc.replace_substring_regex(raw_column.dictionary, r"^(-?\d+)\.0$", r"\1")
        raw_column = replace_dictionary(raw_column.codes, entries)
    return CategoryColumn.from_codes(raw_column.codes, raw_column.dictionary)


def _format_as_strings(raw_column: RawNumbers | RawTimestamps) -> pa.Array:
    """Return numbers or timestamps as the strings that a CSV file would contain."""
    if isinstance(raw_column, RawTimestamps):
        microseconds = pa.array(raw_column.seconds * 1e6, from_pandas=True).cast(pa.int64(), safe=False)
        text = microseconds.cast(pa.timestamp("us")).cast(pa.string())
        return pc.replace_substring_regex(text, r"( 00:00:00)?\.000000$", "")
    values = pa.array(raw_column.values, from_pandas=True)
    is_integer = (np.floor(raw_column.values) == raw_column.values) & (np.abs(raw_column.values) <= MAX_EXACT_INTEGER)
    digits = pa.array(np.where(is_integer, raw_column.values, 0).astype(np.int64)).cast(pa.string())
    return pc.if_else(is_integer, digits, values.cast(pa.string()))
