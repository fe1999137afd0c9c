"""Streaming Parquet and CSV writers."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv
lazy from pyarrow.parquet import ParquetWriter

from leakcheck.core.errors import InputError

TableWriter = Callable[[pa.Table], None]


@contextmanager
def open_parquet_writer(path: Path, schema: pa.Schema) -> Iterator[TableWriter]:
    """Yield a function that appends a table to the Parquet file at `path`."""
    try:
        with ParquetWriter(path, schema) as writer:
            yield writer.write_table
    except pa.ArrowNotImplementedError as error:
        raise InputError(
            f"{path.name}: Parquet cannot store a column's type ({error!s:.100}). "
            "Convert the column, or write an --assignment."
        ) from None


@contextmanager
def open_csv_writer(path: Path, schema: pa.Schema, separator: str = ",") -> Iterator[TableWriter]:
    """Write the header to `path`, and yield a function that appends a table's rows."""
    header = io.StringIO()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(schema.names)
    with path.open("wb") as file:
        file.write(header.getvalue().encode())

        def write_table(table: pa.Table) -> None:
            file.write(_format_rows(table, separator))

        yield write_table


def _format_rows(table: pa.Table, separator: str) -> pa.Buffer:
    columns = [column.cast(pa.large_string()) for column in table.columns]
    if not any(pc.min(pc.binary_length(column)).as_py() == 0 for column in columns):
        # Arrow's writer is ten times faster, and raises if a cell needs quotes.
        with suppress(pa.ArrowInvalid):
            stream = pa.BufferOutputStream()
            options = arrow_csv.WriteOptions(include_header=False, delimiter=separator, quoting_style="none")
            arrow_csv.write_csv(table, stream, options)
            return stream.getvalue()
    fields = [_quote_fields(column, separator) for column in columns]
    lines = _join_strings(_join_strings(*fields, separator), None, "\n").combine_chunks()
    return pc.binary_join(pa.LargeListArray.from_arrays([0, len(lines)], lines), _to_scalar(""))[0].as_buffer()


def _quote_fields(text: pa.ChunkedArray, separator: str) -> pa.ChunkedArray:
    """Quote as RFC 4180 requires, and also the empty string, to distinguish it from null.

    Arrow's writer quotes all strings or none, and a quoted number is text to some readers.
    """
    needs_quotes = pc.match_substring_regex(text, f'^$|["\r\n]|{re.escape(separator)}')
    if not pc.any(needs_quotes).as_py():
        return text
    return pc.if_else(needs_quotes, _join_strings('"', pc.replace_substring(text, '"', '""'), '"', ""), text)


def _join_strings(*operands: pa.ChunkedArray | str | None) -> pa.ChunkedArray:
    """Join element-wise, with the last operand as the separator and null as the empty string."""
    arguments = [operand if isinstance(operand, pa.ChunkedArray) else _to_scalar(operand) for operand in operands]
    return pc.binary_join_element_wise(*arguments, null_handling="replace")


def _to_scalar(text: str | None) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())
