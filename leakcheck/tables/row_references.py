"""Converts dataset positions to the row numbers that a user can look up."""

from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from leakcheck.stats.arrays import Ints
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows


class RowReferences(Struct, frozen=True):
    """Parallel arrays. `row` numbers a split's data rows from 1, and `file_row` a file's. A frame has no `path`."""

    split: NDArray[Any]
    row: Ints
    path: NDArray[Any]
    file_row: Ints

    def format_references(self) -> list[str]:
        """Return a string such as "test row 1,204" for each row."""
        return [f"{split} row {row:,}" for split, row in zip(self.split, self.row, strict=True)]


def locate_rows(dataset: Dataset, positions: Ints) -> RowReferences:
    """Return one reference for each of `positions`, in the given order."""
    layout, files = dataset.layout, dataset.table.files
    split_by_segment = np.array([layout.splits.index(segment.split) for segment in layout.segments])
    requested_positions, inverse = np.unique(positions, return_inverse=True)
    partials = dataset.scan(partial(_rank_rows_in_splits, split_by_segment, requested_positions), columns=())
    row_offsets = np.cumsum([np.zeros(len(layout.splits), np.int64), *(sizes for sizes, _, _ in partials)], axis=0)
    split = np.concatenate([splits for _, splits, _ in partials])[inverse]
    row = np.concatenate(
        [row_offsets[partition_index][splits] + ranks for partition_index, (_, splits, ranks) in enumerate(partials)]
    )[inverse]
    starts = np.array([file.start_position for file in files])
    file_indices = np.searchsorted(starts, positions, side="right") - 1
    paths = np.array([file.path for file in files], object)
    return RowReferences(
        np.array(layout.splits, object)[split], row, paths[file_indices], positions - starts[file_indices] + 1
    )


def _rank_rows_in_splits(split_by_segment: Ints, requested_positions: Ints, rows: Rows) -> tuple[Ints, Ints, Ints]:
    """Return a partition's row count per split, and the split index and rank within it of each requested row."""
    split = split_by_segment[rows.segment_ids]
    sizes = np.bincount(split, minlength=split_by_segment.max() + 1)
    ranks = np.zeros(len(rows), np.int64)
    for split_index in np.flatnonzero(sizes):
        ranks[split == split_index] = np.arange(1, sizes[split_index] + 1)
    indices = rows.find_indices(requested_positions)
    return sizes, split[indices], ranks[indices]
