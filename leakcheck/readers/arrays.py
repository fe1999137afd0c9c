"""The `Frame` implementations for dense and sparse arrays, and for an `(X, y)` pair."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct
lazy import narwhals as nw
lazy import pandas as pd
lazy from scipy.sparse import csr_array, issparse

from leakcheck.core.errors import InputError
from leakcheck.readers.chunks import PARTITION_VALUE_COUNT
from leakcheck.readers.frames import Frame, PandasFrame, Series
from leakcheck.readers.lists import build_lists
from leakcheck.readers.python_values import convert_series
from leakcheck.readers.sparse import SKETCH_COLUMN, SKETCH_DIMENSION, SparseProjection, to_canonical_csr
from leakcheck.stats.arrays import Ints
lazy from leakcheck.readers.batches import replace_views
lazy from leakcheck.stats.warning_filters import WARNING_FILTERS_LOCK


def format_array_column(index: int) -> str:
    """Return the name of an array's column, as scikit-learn generates it."""
    return f"x{index}"


def parse_array_columns(names: Collection[str], width: int) -> list[int]:
    """Return the indices of those of `names` that are columns of an array with `width` columns."""
    return [int(name[1:]) for name in names if re.fullmatch(r"x(0|[1-9][0-9]*)", name) and int(name[1:]) < width]


class ArrayFrame(Struct, frozen=True):
    """A dense or sparse array, or a list of rows. With more than two dimensions, each row is read as one vector."""

    native: Any
    # Set if the array is too wide to be read column by column.
    projection: SparseProjection | None = None

    @property
    def column_names(self) -> Sequence[str]:
        if self.projection:
            return [*map(format_array_column, self.projection.dense_indices), SKETCH_COLUMN]
        shape = self.to_model_input().shape
        return [format_array_column(index) for index in range(shape[1] if len(shape) == 2 else 1)]

    def iter_tables(self, declared_columns: Collection[str]) -> Iterator[pa.Table]:
        values, names = self.to_model_input(), self.column_names
        if self.projection or issparse(values):
            step = PARTITION_VALUE_COUNT // SKETCH_DIMENSION
            for start in range(0, values.shape[0], step):
                yield self._densify_rows(to_canonical_csr(values[start : start + step]), names)
        elif values.ndim > 2:
            yield pa.table([_build_vectors(values)], names=names)
        else:
            yield from PandasFrame(pd.DataFrame(values, columns=list(names), copy=False)).iter_tables(())

    def to_model_input(self) -> Any:
        if issparse(self.native):
            return self.native.tocsr()
        # NumPy would pad every string to the length of the longest.
        values = _build_object_array(self.native) if isinstance(self.native, list) else self.native
        return values if isinstance(values, np.ma.MaskedArray) else np.asarray(values)

    def take_rows(self, indices: Ints) -> Any:
        if issparse(self.native):
            return self.native.tocsr()[indices].asformat(self.native.format)
        return take_values(self.native, indices)

    def _densify_rows(self, rows: csr_array, names: Sequence[str]) -> pa.Table:
        if not self.projection:
            return pa.table(list(rows.toarray(order="F").T), names=names)
        columns = rows[:, self.projection.dense_indices].toarray(order="F").T
        return pa.table([*columns, _build_vectors(self.projection.compute_sketch(rows))], names=names)


def _build_object_array(rows: list[Any]) -> np.ndarray:
    try:
        return np.array(rows, object)
    except ValueError:  # The rows are arrays that differ only in a later dimension, as spectrograms do.
        return np.fromiter(rows, object, len(rows))


def _build_vectors(values: np.ndarray) -> pa.Array:
    # Arrow takes no big-endian array, which is how FITS stores images.
    elements = values.astype(values.dtype.newbyteorder("="), copy=False).ravel()
    if elements.dtype.char in "gFDGOmM":  # Long doubles, complex numbers, objects and times.
        with WARNING_FILTERS_LOCK:
            elements = convert_series(pd.Series(elements))
    return build_lists(np.full(len(values), np.prod(values.shape[1:])), pa.array(elements))


class PairFrame(Struct, frozen=True):
    """`features`, with the `columns` that hold the user's `y` and any other values that were given by row."""

    argument_name: str
    features: Frame
    y: Any
    columns: Mapping[str, Series]

    @property
    def column_names(self) -> Sequence[str]:
        return [*self.features.column_names, *self.columns]

    def iter_tables(self, declared_columns: Collection[str]) -> Iterator[pa.Table]:
        with WARNING_FILTERS_LOCK:
            arrays = {name: convert_series(values) for name, values in self.columns.items()}
        row_count, min_length = 0, min(map(len, arrays.values()))
        for table in self.features.iter_tables(declared_columns):
            start, row_count = row_count, row_count + len(table)
            if row_count <= min_length:
                for name, array in arrays.items():
                    table = table.append_column(name, array.slice(start, len(table)))
                yield replace_views(table)
        for name, array in arrays.items():
            if len(array) != row_count:
                raise InputError(
                    f"`{self.argument_name}`: X has {row_count:,} rows, but {name!r} has {len(array):,} values. "
                    "Give one value for each row."
                )

    def to_model_input(self) -> Any:
        return self.features.to_model_input()

    def take_rows(self, indices: Ints) -> tuple[Any, Any]:
        return self.features.take_rows(indices), take_values(self.y, indices)


def take_values(values: Any, indices: Ints) -> Any:
    """Return the items at `indices` of a list, array, series or eager frame, in the same type."""
    if isinstance(values, list | tuple | range):
        return [values[index] for index in indices]
    if isinstance(values, pd.Series | pd.DataFrame | pd.Index | pa.Array | pa.ChunkedArray):
        return values.take(indices)
    wrapper = nw.from_native(values, pass_through=True, allow_series=True)
    if isinstance(wrapper, nw.DataFrame | nw.Series):
        return wrapper[indices].to_native()
    return values[indices] if hasattr(values, "shape") else np.asarray(values)[indices]
