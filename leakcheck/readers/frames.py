"""The protocol of data in a Python object, and its implementations for pandas and for Arrow's C stream interface."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from msgspec import Struct
lazy import narwhals as nw
lazy import pandas as pd
lazy from pyarrow.dataset import dataset as create_arrow_dataset

from leakcheck.core.errors import InputError
from leakcheck.readers.python_values import convert_series, convert_values
from leakcheck.stats.arrays import Ints
lazy from leakcheck.readers.batches import BatchSpool, iter_reader_tables, replace_views
lazy from leakcheck.stats.warning_filters import WARNING_FILTERS_LOCK

# A class evaluates its annotations, which would import pandas. An alias is evaluated only on request.
type _DataFrame = pd.DataFrame
type Series = pd.Series[Any]


class Frame(Protocol):
    """Rows in a Python object. Every method sees the same rows in the same order, however often it is called."""

    @property
    def column_names(self) -> Sequence[str]: ...

    def iter_tables(self, declared_columns: Collection[str]) -> Iterator[pa.Table]:
        """Yield the rows, in tables of one schema and any sizes. An index is read if `declared_columns` names it."""

    def to_model_input(self) -> Any:
        """Return the rows as scikit-learn takes them: a pandas frame, or a dense or sparse array."""

    def take_rows(self, indices: Ints) -> Any:
        """Return the rows at the sorted `indices`, in the type of the user's object."""


class PandasFrame(Struct, frozen=True):
    """A pandas frame. Its own Arrow export would fail on a column of mixed types."""

    native: _DataFrame

    @property
    def column_names(self) -> Sequence[str]:
        return [str(name) for name in self.native.columns]

    def iter_tables(self, declared_columns: Collection[str]) -> Iterator[pa.Table]:
        frame = self.native
        with WARNING_FILTERS_LOCK:
            if levels := [name for name in frame.index.names if name in declared_columns and name not in frame.columns]:
                frame = frame.reset_index(levels)
            columns = [convert_series(values) for _, values in frame.items()]
        yield pa.Table.from_arrays(columns, names=[str(name) for name in frame.columns])

    def to_model_input(self) -> pd.DataFrame:
        return self.native

    def take_rows(self, indices: Ints) -> pd.DataFrame:
        return self.native.iloc[indices]


class ArrowFrame:
    """Any object that exports an Arrow stream, an Arrow dataset or scanner, or a lazy frame that Narwhals collects.

    `argument_name` names it in errors.
    """

    def __init__(self, argument_name: str, native: Any) -> None:
        self._argument_name, self._native = argument_name, native
        self._wrapper = nw.from_native(native, pass_through=True)
        self._spool = BatchSpool(self._open_native_stream)

    @staticmethod
    def is_supported(value: object) -> bool:
        """Return whether `value` is such an object."""
        is_stream = any(hasattr(value, name) for name in ("__arrow_c_stream__", "scanner", "to_reader"))
        return not isinstance(value, type) and (
            is_stream or isinstance(nw.from_native(value, pass_through=True), nw.DataFrame | nw.LazyFrame)
        )

    @cached_property
    def column_names(self) -> Sequence[str]:
        names: list[str] = next(self.iter_tables(())).column_names
        return names

    def iter_tables(self, declared_columns: Collection[str]) -> Iterator[pa.Table]:
        try:
            if (eager := self._eager_frame) is None:
                yield from iter_reader_tables(self._spool())
            else:
                yield _export_table(eager)
        except InputError:
            raise
        except Exception as error:  # Each library raises its own types. The message may quote a row.
            raise InputError(
                f"`{self._argument_name}` cannot be read as an Arrow table ({type(error).__name__}). "
                "Check that it is a table, that its query runs, and that its connection is open."
            ) from error

    def to_model_input(self) -> pd.DataFrame:
        frame: pd.DataFrame = self._read_table().to_pandas()
        return frame

    def take_rows(self, indices: Ints) -> Any:
        native, wrapper, eager = self._native, self._wrapper, self._eager_frame
        if eager is not None and not isinstance(native, pa.Table):
            rows = eager[indices]
            return (rows if eager is wrapper else rows.lazy(wrapper.implementation)).to_native()
        if hasattr(native, "flatten_indices"):  # A Hugging Face dataset, whose features Arrow does not describe.
            return native.select(indices)
        table = self._read_table().take(indices)
        if isinstance(wrapper, nw.LazyFrame):
            return nw.from_native(table).lazy(wrapper.implementation).to_native()
        if isinstance(native, pa.Table):
            return table.cast(native.schema)
        if isinstance(native, pa.RecordBatch):
            return pa.record_batch([column.combine_chunks() for column in table.cast(native.schema)], native.schema)
        if isinstance(native, pa.RecordBatchReader):
            return table.to_reader()
        return create_arrow_dataset(table) if hasattr(native, "scanner") else table

    @cached_property
    def _eager_frame(self) -> nw.DataFrame[Any] | None:
        """The frame in memory, or None if it is streamed. A lazy frame that exports no stream is collected once."""
        if isinstance(self._wrapper, nw.LazyFrame) and not hasattr(self._native, "__arrow_c_stream__"):
            return self._wrapper.collect()
        return self._wrapper if isinstance(self._wrapper, nw.DataFrame) else None

    def _open_native_stream(self) -> pa.RecordBatchReader:
        if hasattr(self._native, "__arrow_c_stream__"):
            return pa.RecordBatchReader.from_stream(self._native)
        return (self._native.scanner() if hasattr(self._native, "scanner") else self._native).to_reader()

    def _read_table(self) -> pa.Table:
        return pa.concat_tables(map(replace_views, self.iter_tables(())))


def _export_table(frame: nw.DataFrame[Any]) -> pa.Table:
    """Return `frame` in Arrow, converting the columns whose type Arrow lacks through Python values."""
    if isinstance(native := frame.to_native(), pa.Table):
        return native
    # Python objects would be exported as their addresses.
    names = [name for name, dtype in frame.schema.items() if dtype in (nw.Object, nw.Int128, nw.UInt128)]
    placeholders = [nw.lit(np.nan).alias(name) for name in names]
    table = pa.RecordBatchReader.from_stream(frame.with_columns(placeholders) if names else frame).read_all()
    for name in names:
        table = table.set_column(frame.columns.index(name), name, convert_values(frame[name].to_list()))
    return table
