"""Operations on blocks of columns, so that a wide table costs one NumPy call per block and not per column.

A block has shape (columns, rows), with NaN for a value that is missing or excluded.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from leakcheck.stats.arrays import Bools, Floats, Ints

# A block of this many float64 values, with a few temporary arrays, fits in the CPU cache.
BLOCK_VALUES = 2**15
# The size for a computation that makes dozens of calls per block, whose overhead outweighs the cache.
LARGE_BLOCK_VALUES = 100_000


def iter_block_slices(column_count: int, row_count: int, max_values: int = BLOCK_VALUES) -> Iterator[slice]:
    """Yield consecutive slices of the columns, each with at most `max_values` values or else one column."""
    step = max(max_values // max(row_count, 1), 1)
    return (slice(start, start + step) for start in range(0, column_count, step))


def iter_uniform_blocks[Key: Hashable](keys: Iterable[Key], row_count: int) -> Iterator[tuple[Key, list[int]]]:
    """Yield each distinct one of `keys`, which has one per column, with the indices of its columns in blocks."""
    indices_by_key: dict[Key, list[int]] = {}
    for index, key in enumerate(keys):
        indices_by_key.setdefault(key, []).append(index)
    for key, indices in indices_by_key.items():
        yield from ((key, indices[block]) for block in iter_block_slices(len(indices), row_count, LARGE_BLOCK_VALUES))


def stack_columns(columns: Sequence[Floats]) -> Floats:
    """Return the block of `columns`. A single column is not copied, so never write to it."""
    return columns[0][None] if len(columns) == 1 else np.array(columns)


def iter_blocks[Key](
    keys: Sequence[Key], read_column: Callable[[Key], Floats], row_count: int
) -> Iterator[tuple[Sequence[Key], Floats]]:
    """Yield consecutive `keys`, and the block of their columns. `row_count` is the length of a column."""
    for columns in iter_block_slices(len(keys), row_count):
        yield keys[columns], np.array([read_column(key) for key in keys[columns]])


def subsample_block(block: Floats, is_valid: Bools, max_count: int) -> Floats:
    """Apply `subsample_evenly` to the valid values of each column. Shorter results are padded with NaN."""
    if block.size and is_valid.all():
        return block[:, :: block.shape[1] // max_count + 1]
    counts = np.count_nonzero(is_valid, axis=1)[:, None]
    ranks = (counts // max_count + 1) * np.arange(min(max_count, max(int(counts.max()), 1)))
    indices = np.cumsum(counts)[:, None] - counts + ranks
    values = block.ravel().compress(is_valid.ravel())
    return np.where(ranks < counts, values.take(indices, mode="clip") if len(values) else np.nan, np.nan)


def count_by_column(codes: NDArray[np.integer], code_count: int, weights: Floats | None = None) -> NDArray[Any]:
    """Apply `np.bincount` to each column of `codes`. `weights` broadcast to it. The shape is (columns, code_count)."""
    cells = codes + np.arange(len(codes))[:, None] * code_count
    cell_weights = None if weights is None else np.broadcast_to(weights, codes.shape).ravel()
    return np.bincount(cells.ravel(), cell_weights, len(codes) * code_count).reshape(len(codes), code_count)


def broadcast_to_present(values: Floats, block: Floats) -> Floats:
    """Return a block with `values` in each column, and NaN where `block` has it. If all are equal, it has only one."""
    is_missing = np.isnan(block)
    if (is_missing == is_missing[:1]).all():
        is_missing = is_missing[:1]
    return np.where(is_missing, np.nan, values)


def mask_run_starts(block: NDArray[Any]) -> Bools:
    """Return the mask of the values that start a run of equal values in their column. Each NaN starts one."""
    is_start = np.ones(block.shape, bool)
    np.not_equal(block[:, 1:], block[:, :-1], out=is_start[:, 1:])
    return is_start


class SortedBlock(Struct, frozen=True, dict=True):
    """A block with each column in ascending order. Missing values are last, as infinity.

    Where two blocks meet, one with a single column broadcasts to the other.
    """

    values: Floats
    # The row that each value came from.
    order: Ints

    @staticmethod
    def from_block(block: Floats) -> SortedBlock:
        """Sort `block`, which has no infinite value."""
        # NumPy's vectorized argsort does not apply to an array with NaN.
        filled = np.fmin(block, np.inf)
        order = filled.argsort(axis=1)
        return SortedBlock(filled.take(order + np.arange(len(block))[:, None] * block.shape[1]), order)

    @cached_property
    def is_present(self) -> Bools:
        return self.values < np.inf

    @cached_property
    def present_counts(self) -> Ints:
        return np.asarray(np.count_nonzero(self.is_present, axis=1))

    @cached_property
    def is_run_start(self) -> Bools:
        return mask_run_starts(self.values)

    @cached_property
    def distinct_counts(self) -> Ints:
        return np.asarray(np.count_nonzero(self.is_run_start & self.is_present, axis=1))

    @cached_property
    def minority_counts(self) -> Ints:
        """The number of each column's values that differ from its mode."""
        starts, lengths = self._runs
        first_runs = np.searchsorted(starts, self._offsets[:, 0])
        mode_counts: Ints = np.maximum.reduceat(lengths * self.is_present.take(starts), first_runs)
        return self.present_counts - mode_counts

    @cached_property
    def centered_ranks(self) -> Floats:
        """Each column's midranks less their mean, in the original row order, with 0 for a missing value."""
        starts, lengths = self._runs
        sorted_ranks = np.repeat(starts + lengths / 2, lengths).reshape(self.values.shape)
        sorted_ranks -= self._offsets + self.present_counts[:, None] / 2
        ranks = np.empty(self.values.shape)
        ranks.ravel()[self.order + self._offsets] = sorted_ranks * self.is_present
        return ranks

    def compute_rank_correlations(self, other: SortedBlock) -> Floats:
        """Return Spearman's correlations with `other`, which has the same missing values, or 0 for a constant."""
        first, second = self.centered_ranks, other.centered_ranks
        norms = np.sqrt(np.vecdot(first, first) * np.vecdot(second, second))
        correlations: Floats = np.vecdot(first, second) / np.where(norms > 0, norms, 1)
        return correlations

    def mask_changes(self, other: Floats) -> Bools:
        """Return where the block `other`, in this order, differs from its previous value. Missing values never do."""
        is_change = mask_run_starts(other.take(self.order + np.arange(len(other))[:, None] * other.shape[1]))
        is_change[:, 0] = False
        return is_change & self.is_present

    @property
    def _offsets(self) -> Ints:
        offsets: Ints = np.arange(len(self.values))[:, None] * self.values.shape[1]
        return offsets

    @cached_property
    def _runs(self) -> tuple[Ints, Ints]:
        """The flat index at which each run of equal values starts, and its length."""
        starts = np.flatnonzero(self.is_run_start)
        return starts, np.diff(starts, append=self.values.size)
