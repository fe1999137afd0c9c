"""Detects the rows around a spreadsheet's table: titles, a units row, empty rows and a totals row."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import filterfalse, islice
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.core.errors import InputError
from leakcheck.core.patterns import compile_lazily
from leakcheck.readers.header_detection import MIN_NUMERIC_FRACTION, Record, RecordKind, classify_record
from leakcheck.readers.numbers import DecimalSeparator, parse_numbers
from leakcheck.readers.raw import DEFAULT_MISSING_VALUES
from leakcheck.spec.read_options import ReadOptions

# The header is detected from this many leading records.
HEAD_RECORDS = 60
# The relative tolerance of a total, since it and its terms may be rounded.
TOTAL_TOLERANCE = 1e-3

HEADER_HINT = "Add a header row, or set `read.header_row` to the number of the row that has the column names."

_NUMBER = compile_lazily(r"[-+]?\d[\d.,]*([eE][-+]?\d+)?")
_TOTAL = compile_lazily(r"(grand |sub)?(totals?|sum|summe|gesamt|totale|totaal|average|mean):?", re.IGNORECASE)


class TableHeader(Struct, frozen=True):
    """The column names of a file, and where its data starts."""

    names: tuple[str, ...]
    # The number of records before the first data row.
    leading_record_count: int
    # False if `names` may be the values of a data row, which no message may quote.
    is_confirmed: bool


def find_header(head: Sequence[Record], read_options: ReadOptions, file_name: str) -> TableHeader:
    """Return the header among the leading records `head`. Raises `InputError` if there is none."""
    if not any(map(_has_values, head)):
        raise InputError(f"{file_name}: the first {HEAD_RECORDS} rows are empty. Move the table to the top.")
    width = Counter(len(record) for record in head if _has_values(record)).most_common(1)[0][0]
    if header_row := read_options.header_row:
        index = header_row - 1
        if index >= len(head) or not _has_values(head[index]):
            raise InputError(f"{file_name}: `read.header_row` is {header_row}, but that row is empty. {HEADER_HINT}")
    else:
        index = _find_header_index(head, width)
    names, following = list(head[index]), head[index + 1 :]
    if len(names) == width - 1:
        # Some writers end each data row with a separator. R starts each with a row name, which has no header field.
        has_trailing_separator = all(not record[-1].strip() for record in following if len(record) == width)
        names = [*names, ""] if has_trailing_separator else ["", *names]
    record_kind = classify_record(names, following[1:] if read_options.units_row else following)
    if record_kind is RecordKind.DATA and not header_row:
        raise InputError(f"{file_name}: no header: row {index + 1} holds data, not column names. {HEADER_HINT}")
    leading_record_count = index + 1 + _has_units_row(following, read_options, file_name)
    return TableHeader(tuple(names), leading_record_count, record_kind is RecordKind.HEADER)


def drop_empty_rows(table: pa.Table) -> pa.Table:
    """Return `table` without the rows in which every value is null or whitespace."""
    empty_indices = np.arange(len(table))
    for column in table.columns:
        text = pc.utf8_trim_whitespace(column.take(empty_indices).cast(pa.large_string()))
        empty_indices = empty_indices[pc.equal(text, "").fill_null(True).to_numpy()]
        if not len(empty_indices):
            return table
    return table.take(np.setdiff1d(np.arange(len(table)), empty_indices))


def drop_totals_row(table: pa.Table, is_whole_file: bool, read_options: ReadOptions, file_name: str) -> pa.Table:
    """Return `table`, the last chunk of a file, without its totals row. Sums are checked only if `is_whole_file`."""
    return table.slice(0, len(table) - _has_totals_row(table, is_whole_file, read_options, file_name))


def _count_nonempty_fields(record: Record) -> int:
    return sum(map(bool, map(str.strip, record)))


def _has_values(record: Record) -> bool:
    return any(map(str.strip, record))


def _is_number(value: str) -> bool:
    return _NUMBER.fullmatch(value.strip()) is not None


def _has_enough_numbers(values: Sequence[str], min_count: float) -> bool:
    """Return whether more than `min_count` of `values` are numbers. It stops once too many are not."""
    max_other_count = len(values) - math.floor(min_count) - 1
    return max_other_count >= 0 and next(islice(filterfalse(_is_number, values), max_other_count, None), None) is None


def _find_header_index(head: Sequence[Record], width: int) -> int:
    """Return the index of the first mostly non-empty record. Titles and export metadata are mostly empty."""
    max_field_count = max(map(_count_nonempty_fields, head))
    for index, record in enumerate(head):
        # An index column has no name, so an empty first field counts as non-empty.
        field_count = _count_nonempty_fields(record) + (_has_values(record) and not record[0].strip())
        has_table_width = len(record) >= width or len(record) == width - 1 > 1
        if field_count > max_field_count / 2 and (has_table_width or index == len(head) - 1):
            return index
    return 0


def _has_units_row(following: Sequence[Record], read_options: ReadOptions, file_name: str) -> bool:
    if read_options.units_row is False or len(following) < 3:
        return False
    first, *others = following
    records = [record for record in others if len(record) == len(first) and _has_values(record)]
    min_number_count = MIN_NUMERIC_FRACTION * len(others)
    # The first record's values in the numeric columns.
    candidates = []
    for value, *values in zip(first, *records, strict=True):
        if _has_enough_numbers(values, min_number_count):
            if _is_number(value):
                return False
            candidates.append(value.strip())
    has_text = not set(candidates) <= {*DEFAULT_MISSING_VALUES, "", "?", "-", "."}
    if len(candidates) < 2 or not has_text:
        return False
    if read_options.units_row is None:
        raise InputError(
            f"{file_name}: the row below the header has text where the other rows have numbers. If it holds units, "
            "set `read.units_row: true`; if it holds the column names, `read.header_row`; if it is data, "
            "`read.units_row: false`."
        )
    return True


def _has_totals_row(table: pa.Table, is_whole_file: bool, read_options: ReadOptions, file_name: str) -> bool:
    if read_options.totals_row is False or len(table) < (3 if is_whole_file else 1):
        return False
    last_row = [str(column[-1].as_py() or "").strip() for column in table.columns]
    has_total_label = any(
        _TOTAL.fullmatch(value) and pc.count(column.filter(pc.equal(column, column[-1]))).as_py() == 1
        for value, column in zip(last_row[:2], table.columns, strict=False)
    )
    sum_column_count = (
        _count_sum_columns(table, last_row) if is_whole_file and (has_total_label or not last_row[0]) else 0
    )
    if has_total_label and not sum_column_count and read_options.totals_row is None:
        raise InputError(
            f"{file_name}: the last row may hold totals, not data. Set `read.totals_row` to true to leave it out, "
            "or to false to keep it."
        )
    # One column may end in its own sum by coincidence.
    return has_total_label or sum_column_count > 1


def _count_sum_columns(table: pa.Table, last_row: list[str]) -> int:
    sum_indices = {
        index
        for decimal in get_args(DecimalSeparator)
        for index in np.flatnonzero(~np.isnan(parse_numbers(pa.array(last_row, pa.string()), decimal))).tolist()
        if _is_last_value_sum(table.column(index), decimal)
    }
    return len(sum_indices)


def _is_last_value_sum(column: pa.ChunkedArray, decimal: DecimalSeparator) -> bool:
    strings = pc.utf8_trim_whitespace(column.cast(pa.large_string()).fill_null("")).combine_chunks()
    values = parse_numbers(strings, decimal)
    terms = values[:-1][np.isfinite(values[:-1]) & (values[:-1] != 0)]
    return bool(len(terms) > 1 and abs(values[-1] - terms.sum()) < TOTAL_TOLERANCE * abs(terms.sum()))
