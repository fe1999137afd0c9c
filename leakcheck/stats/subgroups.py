"""Subgroups of rows that one column defines, and the sums of many scores in all of them by one matrix product.

A column's bins are grouped into cells. The candidate subgroups are single cells, and for an ordered column also
aligned runs of 2, 4, 8 or 16 cells. Reports call a subgroup a segment.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import groupby

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from leakcheck.stats.arrays import Bools, Floats, Ints, Matrix, compute_dense_ranks
from leakcheck.stats.bins import MAX_LEVELS, BinnedColumn

# A measurement has this many cells of equal size. A number with at most `MAX_LEVELS` values has one per bin.
RANGE_CELL_COUNT = 8
# A number with at most this many values may be a code, whose order means nothing.
MAX_CODE_COUNT = 12
# The scan takes rows times scores times cells multiplications. This many take about 0.02 s.
MAX_MULTIPLICATIONS = 600_000_000
MIN_CELL_COUNT = 48
MAX_CELL_COUNT = 400
# A range holds an eighth of the rows, so it is screened on at most this many.
MAX_RANGE_ROWS = 13_000
# The indicators of this many rows fit in the CPU cache.
CHUNK_ROWS = 1024


class SubgroupColumn(Struct, frozen=True, eq=False, dict=True):
    """A binned column whose bins define subgroups."""

    name: str
    binned: BinnedColumn
    distinct_count: int

    @property
    def is_ordered(self) -> bool:
        return self.binned.edges is not None and self.distinct_count > MAX_CODE_COUNT

    @property
    def has_ranges(self) -> bool:
        """Whether a cell spans several bins."""
        return self.is_ordered and self.distinct_count > MAX_LEVELS

    @cached_property
    def cell_ids(self) -> Ints:
        """The cell of each bin. The last entry is for missing values, so that it can be indexed by `binned.codes`."""
        if self.has_ranges:
            cell_ids = compute_dense_ranks((self.binned.midranks * RANGE_CELL_COUNT).astype(int))
        else:
            cell_ids = np.arange(self.binned.counts.shape[1])
        return np.append(cell_ids, cell_ids.max(initial=-1) + 1)

    @property
    def cell_count(self) -> int:
        return int(self.cell_ids[-1]) + 1

    @cached_property
    def candidates(self) -> Bools:
        """The cells of each candidate, with shape (candidates, cells). None has missing values or pooled levels."""
        cells, levels = np.arange(self.cell_count), self.binned.levels
        named_count = self.cell_count - 1 if levels is None else len(levels)
        lengths = [length for length in (2, 4, 8, 16) if self.is_ordered and 2 * length <= named_count]
        starts = [(start, length) for length in (1, *lengths) for start in range(0, named_count, length)]
        first_cells, run_lengths = np.array(starts, int).reshape(-1, 2).T[..., None]
        masks: Bools = (cells >= first_cells) & (cells < np.minimum(first_cells + run_lengths, named_count))
        return masks


class Subgroup(Struct, frozen=True, eq=False, dict=True):
    """The rows in some bins of `column`."""

    column: SubgroupColumn
    # One entry per bin, and a last one for missing values.
    bin_mask: Bools

    @cached_property
    def row_mask(self) -> Bools:
        return self.bin_mask[self.column.binned.codes]


class SubgroupScan(Struct, frozen=True, dict=True):
    """The candidate subgroups of `columns`, numbered in order."""

    columns: tuple[SubgroupColumn, ...]
    # The columns that exceeded the budget.
    omitted_names: tuple[str, ...]
    # The sums of a column with `has_ranges` cover every this-many rows.
    range_stride: int

    @staticmethod
    def from_columns(
        distinct_counts: Mapping[str, int],
        build_column: Callable[[str], SubgroupColumn],
        score_count: int,
        row_count: int,
    ) -> SubgroupScan:
        """Build the columns that the budget allows for summing `score_count` scores, those with fewest values first."""
        budget = max(MAX_MULTIPLICATIONS // max(score_count * row_count, 1), MIN_CELL_COUNT)
        stride, columns, cost, cell_count = -(-row_count // MAX_RANGE_ROWS), [], 0.0, 0
        names = sorted(distinct_counts, key=lambda name: min(distinct_counts[name], MAX_LEVELS + 1))
        for name in names:
            column = build_column(name)
            cost += column.cell_count / (stride if column.has_ranges else 1)
            if cost > budget or (cell_count := cell_count + column.cell_count) > MAX_CELL_COUNT:
                break
            columns.append(column)
        ordered = tuple(sorted(columns, key=lambda column: column.has_ranges))
        return SubgroupScan(ordered, tuple(names[len(columns) :]), stride)

    @cached_property
    def column_indices(self) -> Ints:
        """Each candidate's index in `columns`."""
        return np.repeat(np.arange(len(self.columns)), [len(column.candidates) for column in self.columns])

    def get_candidate(self, index: int) -> Subgroup:
        """Return the candidate at `index`."""
        column = self.columns[column_index := self.column_indices[index]]
        cell_mask = column.candidates[index - np.searchsorted(self.column_indices, column_index)]
        return Subgroup(column, cell_mask[column.cell_ids])

    def sum_by_cell(self, compute_scores: Callable[[slice], Matrix], start: int, stop: int) -> Floats:
        """Sum scores over each cell's rows from `start` to `stop`. The result has shape (cells, scores).

        `compute_scores` returns the scores of a slice of the rows, with shape (scores, rows).
        """
        blocks = []
        for stride, group in groupby(self.columns, lambda column: self.range_stride if column.has_ranges else 1):
            columns, rows = list(group), slice(start, stop, stride)
            *offsets, cell_count = np.cumsum([0, *(column.cell_count for column in columns)]).tolist()
            tables = [
                (column.cell_ids + offset).astype(np.int16) for column, offset in zip(columns, offsets, strict=True)
            ]
            cell_ids = np.array(
                [table[column.binned.codes[rows]] for table, column in zip(tables, columns, strict=True)]
            )
            blocks.append(_sum_rows(compute_scores(rows), cell_ids, cell_count))
        return np.vstack(blocks)

    def sum_by_candidate(self, cell_values: Floats) -> tuple[Floats, Floats]:
        """Return the sums of `cell_values` inside and outside each candidate, with shape (candidates, scores)."""
        blocks = np.split(cell_values, np.cumsum([column.cell_count for column in self.columns])[:-1])
        inside = np.vstack([column.candidates @ block for column, block in zip(self.columns, blocks, strict=True)])
        return inside, np.array([block.sum(axis=0) for block in blocks])[self.column_indices] - inside

    def is_own_column(self, score_names: Sequence[str]) -> Bools:
        """Return a mask of shape (candidates, scores), true where the score is of the candidate's own column."""
        index_by_name = {column.name: index for index, column in enumerate(self.columns)}
        is_own: Bools = self.column_indices[:, None] == np.array([index_by_name.get(name, -1) for name in score_names])
        return is_own


def _sum_rows(scores: Matrix, cell_ids: NDArray[np.int16], cell_count: int) -> Floats:
    """Multiply `scores` by the indicators of `cell_ids`, which has shape (columns, rows)."""
    sums = np.zeros((len(scores), cell_count))
    for start in range(0, scores.shape[1], CHUNK_ROWS):
        chunk_ids = cell_ids[:, start : start + CHUNK_ROWS]
        indicators = np.zeros((chunk_ids.shape[1], cell_count), np.float32)
        indicators.ravel()[chunk_ids + np.arange(len(indicators)) * cell_count] = 1
        sums += scores[:, start : start + CHUNK_ROWS] @ indicators
    return sums.T
