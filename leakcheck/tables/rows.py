"""Typed rows in memory: a partition, a sample, or rows that were fetched."""

from collections.abc import Iterable, Mapping, Sequence
from copy import replace
from typing import Any

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from leakcheck.stats.arrays import Bools, Floats, Hashes, Ints
from leakcheck.tables.column_values import CategoryColumn, ColumnValues, NumberColumn, VectorColumn

SegmentIds = NDArray[np.int16]

# For this many values, `np.isin` of the kind "sort" makes one comparison each, which is faster than a lookup table.
MAX_COMPARED_SEGMENTS = 16


class Rows(Struct, frozen=True):
    """Columns of rows sorted by `positions`, which number the rows of the whole table from 0.

    `segment_ids` index `Layout.segments`. A column that a file lacks is missing in that file's rows. The arrays are
    shared, so never write to them.
    """

    positions: Ints
    segment_ids: SegmentIds
    columns: Mapping[str, ColumnValues]
    # Per-row results of an earlier pass. See `Dataset.marked`.
    annotations: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.positions)

    def get_numbers(self, name: str) -> Floats:
        """Return the values of a number or timestamp column, with NaN for a missing value."""
        column = self.columns[name]
        assert isinstance(column, NumberColumn)
        return column.values

    def get_categories(self, name: str) -> CategoryColumn:
        """Return the string column `name`."""
        column = self.columns[name]
        assert isinstance(column, CategoryColumn)
        return column

    def get_vectors(self, name: str) -> NDArray[np.float32]:
        """Return the values of a vector column, of shape (rows, dimension). A missing row is all NaN."""
        column = self.columns[name]
        assert isinstance(column, VectorColumn)
        return column.values

    def hash_column(self, name: str) -> Hashes:
        """Return one hash per row. Equal values hash alike in every partition, and a missing one to `MISSING_HASH`."""
        return self.columns[name].compute_hashes()

    def is_missing(self, name: str) -> Bools:
        """Return a mask of the rows in which the column `name` is missing."""
        return self.columns[name].is_missing()

    def is_in_segments(self, segments: Iterable[int]) -> Bools:
        """Return a mask of the rows in `segments`."""
        selected = np.array(list(segments), self.segment_ids.dtype)
        return np.isin(self.segment_ids, selected, kind="sort" if len(selected) <= MAX_COMPARED_SEGMENTS else "table")

    def find_indices(self, positions: Ints) -> Ints:
        """Return the indices of those of the sorted `positions` that are among these rows."""
        if not len(self):
            return positions[:0]
        first, last = np.searchsorted(positions, [self.positions[0], self.positions[-1] + 1])
        indices = np.searchsorted(self.positions, positions[first:last])
        return np.compress(self.positions[indices] == positions[first:last], indices)

    def take_positions(self, positions: Ints) -> Rows:
        """Return the rows at those of the sorted `positions` that are among these rows."""
        return self.take(self.find_indices(positions))

    def select_columns(self, columns: Iterable[str]) -> Rows:
        """Return the same rows with only `columns`, without copying."""
        return replace(self, columns={name: self.columns[name] for name in columns})

    def take(self, selector: Bools | Ints) -> Rows:
        """Return the rows that a mask or indices select. This copies every column, so call `select_columns` first."""
        if selector.dtype == bool and selector.all():
            return self
        indices = np.flatnonzero(selector) if selector.dtype == bool else selector.astype(np.int64, copy=False)
        columns = {name: column.take(indices) for name, column in self.columns.items()}
        annotations = {name: values[indices] for name, values in self.annotations.items()}
        return Rows(self.positions[indices], self.segment_ids[indices], columns, annotations)


def concatenate_rows(partials: Sequence[Rows]) -> Rows:
    """Return the rows of all `partials`, in order. Category codes do not depend on the partitioning."""
    columns: dict[str, ColumnValues] = {}
    for name, first in partials[0].columns.items():
        column_partials: list[Any] = [rows.columns[name] for rows in partials]
        columns[name] = first.concatenate(column_partials)
    annotations = {
        name: np.concatenate([rows.annotations[name] for rows in partials]) for name in partials[0].annotations
    }
    positions, segment_ids = (
        np.concatenate([rows.positions for rows in partials]),
        np.concatenate([rows.segment_ids for rows in partials]),
    )
    return Rows(positions, segment_ids, columns, annotations)
