"""A copy of a query's result, in which each column has one type."""

from collections.abc import Callable, Iterator
from functools import cached_property
from tempfile import SpooledTemporaryFile
from typing import IO
from weakref import finalize

import pyarrow as pa
import pyarrow.compute as pc

from leakcheck.core.errors import InputError
from leakcheck.readers.batches import MAX_SPOOLED_BYTES, replace_views
from leakcheck.readers.numbers import MAX_EXACT_INTEGER
from leakcheck.readers.python_values import build_text_array


class TableSpool:
    """The tables that `read_tables` yields, read once on first use, and replayed in their common types.

    Unlike in `BatchSpool`, the tables may differ in type: a column of integers may later hold floats or strings.
    `decimal` is the separator of a float that becomes a string. Iterations must not be interleaved.
    """

    def __init__(self, name: str, read_tables: Callable[[], Iterator[pa.Table]], decimal: str | None) -> None:
        self._name, self._read_tables, self._decimal = name, read_tables, decimal

    def __iter__(self) -> Iterator[pa.Table]:
        file, table_count, common_types = self._content
        file.seek(0)
        for _ in range(table_count):
            table = pa.ipc.open_stream(file).read_all()
            columns = map(self._convert_column, table.columns, common_types, strict=True)
            yield pa.Table.from_arrays(list(columns), names=table.column_names)

    @cached_property
    def _content(self) -> tuple[IO[bytes], int, list[pa.DataType]]:
        """The file of IPC streams, their number, and the common type of each column."""
        file = SpooledTemporaryFile(MAX_SPOOLED_BYTES, prefix="leakcheck-")  # noqa: SIM115
        finalize(self, file.close)
        types_by_index: dict[int, set[pa.DataType]] = {}
        large_integer_indices = set()
        table_count = 0
        for table in map(replace_views, self._read_tables()):
            self._append_table(file, table)
            table_count += 1
            for index, column in enumerate(table.columns):
                types_by_index.setdefault(index, set()).add(column.type)
                if _has_large_integers(column):
                    large_integer_indices.add(index)
        common_types = [_unify_types(types, index in large_integer_indices) for index, types in types_by_index.items()]
        return file, table_count, common_types

    def _append_table(self, file: IO[bytes], table: pa.Table) -> None:
        try:
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
        except OSError as error:
            raise InputError(
                f"{self._name}: its rows cannot be copied to a temporary file ({error.strerror}). "
                "Free some space, or set TMPDIR."
            ) from None

    def _convert_column(self, column: pa.ChunkedArray, arrow_type: pa.DataType) -> pa.ChunkedArray | pa.Array:
        if column.type == arrow_type:
            return column
        if arrow_type == pa.large_string() and column.type in (pa.float64(), pa.large_binary()):
            return build_text_array(column.to_pylist(), self._decimal)
        return pa.nulls(len(column), arrow_type) if column.type == pa.null() else column.cast(arrow_type)


def _has_large_integers(column: pa.ChunkedArray) -> bool:
    if column.type != pa.int64():
        return False
    return any(abs(bound or 0) > MAX_EXACT_INTEGER for bound in pc.min_max(column).as_py().values())


def _unify_types(types: set[pa.DataType], has_large_integers: bool) -> pa.DataType:
    """Return the type that holds the values of all of `types` without loss."""
    types = types - {pa.null()}
    if len(types) == 1:
        return types.pop()
    return pa.float64() if types == {pa.int64(), pa.float64()} and not has_large_integers else pa.large_string()
