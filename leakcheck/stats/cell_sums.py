"""Sums over the rows of each cell of a `SubgroupScan`, in a reference and a current sample.

Several columns are packed into one composite code, so that a single `bincount` serves them all.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import prod

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import Floats, Ints, Matrix
from leakcheck.stats.bins import BinCodes
from leakcheck.stats.subgroups import SubgroupColumn, SubgroupScan

# A composite code has at most one value per this many rows, so that its table of counts costs less than the rows do.
ROWS_PER_CODE = 100
# The table of one column's bins by this many codes fits the CPU cache.
MAX_CODE_COUNT = 100


class _PackedColumns(Struct, frozen=True):
    """The composite code of each row. It is even in the reference sample, and odd in the current one."""

    codes: Ints
    # Of shape (cells, combinations of cells).
    membership: Matrix

    @staticmethod
    def from_columns(columns: Sequence[SubgroupColumn], row_indices: Ints, reference_size: int) -> _PackedColumns:
        shape, codes = [column.cell_count for column in columns], np.zeros(len(row_indices), np.int16)
        for column in columns:
            codes = codes * column.cell_count + column.cell_ids.astype(np.int16).take(column.binned.codes[row_indices])
        cell_ids = np.unravel_index(np.arange(prod(shape)), shape)
        masks = [np.arange(count)[:, None] == ids for count, ids in zip(shape, cell_ids, strict=True)]
        return _PackedColumns(
            2 * codes.astype(np.int64) + (row_indices >= reference_size), np.vstack(masks, dtype=np.float32)
        )


class CellSums(Struct, frozen=True):
    """For each set of rows that the scan reads, their indices and its packed columns."""

    row_sets: tuple[tuple[Ints, tuple[_PackedColumns, ...]], ...]

    @staticmethod
    def from_scan(scan: SubgroupScan, sample_sizes: tuple[int, int]) -> CellSums:
        """Pack the columns of `scan`, whose rows are the reference sample and then the current one."""
        row_sets, reference_size = [], sample_sizes[0]
        for stride, columns in groupby(scan.columns, lambda column: scan.range_stride if column.has_ranges else 1):
            indices = np.append(
                np.arange(0, reference_size, stride), np.arange(reference_size, sum(sample_sizes), stride)
            )
            groups = _group_columns(list(columns), min(len(indices) // ROWS_PER_CODE, MAX_CODE_COUNT))
            packs = tuple(_PackedColumns.from_columns(group, indices, reference_size) for group in groups)
            row_sets.append((indices, packs))
        return CellSums(tuple(row_sets))

    def sum_weights(self, weights: Floats) -> Floats:
        """Sum `weights`, of shape (scores, rows). The result has the shape (2, cells, scores)."""
        sums = []
        for indices, packs in self.row_sets:
            selected = weights.take(indices, axis=1)
            for pack in packs:
                by_code = np.array([np.bincount(pack.codes, row, 2 * pack.membership.shape[1]) for row in selected])
                sums.append(pack.membership @ by_code.reshape(len(weights), -1, 2))
        return np.concatenate(sums, axis=1).T

    def count_bins(self, codes: BinCodes, bin_count: int) -> Matrix:
        """Count `codes`, of shape (columns, rows). The result has the shape (columns, bins + 1, 2, cells).

        The first bin is for missing values.
        """
        counts, height = [], len(codes) * (bin_count + 1)
        offsets = np.arange(1, height + 1, bin_count + 1)[:, None]
        for indices, packs in self.row_sets:
            width = 2 * max(pack.membership.shape[1] for pack in packs)
            starts = (codes.take(indices, axis=1) + offsets) * width
            for pack in packs:
                table = np.bincount((starts + pack.codes).ravel(), minlength=height * width).reshape(height, -1, 2)
                by_code = table[:, : pack.membership.shape[1]].transpose(0, 2, 1).astype(np.float32, order="C")
                counts.append(by_code.reshape(2 * height, -1) @ pack.membership.T)
        return np.hstack(counts).reshape(len(codes), bin_count + 1, 2, -1)


def _group_columns(columns: Sequence[SubgroupColumn], max_codes: int) -> Iterator[list[SubgroupColumn]]:
    """Yield runs of `columns` with at most `max_codes` combinations of cells, or of a single column."""
    group = list[SubgroupColumn]()
    for column in columns:
        if group and prod(other.cell_count for other in (*group, column)) > max_codes:
            yield group
            group = []
        group.append(column)
    yield group
