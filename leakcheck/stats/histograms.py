"""The histograms of a column in a reference and a current sample, or those of a block of columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leakcheck.stats.arrays import Floats
from leakcheck.stats.blockwise import iter_uniform_blocks
from leakcheck.stats.interval_scan import IntervalHistograms

# About the number of values per column in a block's largest array: a few scores for each bin.
VALUES_PER_HISTOGRAM = 200


class Histograms:
    """Statistics of `counts`. Each keeps any leading axis of columns."""

    # Shape (2, bins): the reference sample, then the current one.
    counts: Floats

    @property
    def is_ordered(self) -> bool:
        """Whether the bins are ranges of a number, rather than levels."""
        raise NotImplementedError

    @property
    def bin_count(self) -> int:
        return int(self.counts.shape[-1])

    @cached_property
    def fractions(self) -> Floats:
        """`counts`, normalized within each sample."""
        fractions: Floats = self.counts / np.maximum(self.counts.sum(axis=-1, keepdims=True), 1)
        return fractions

    @cached_property
    def pooled_fractions(self) -> Floats:
        """Each bin's fraction of the rows of both samples."""
        totals = self.counts.sum(axis=-2)
        fractions: Floats = totals / np.maximum(totals.sum(axis=-1, keepdims=True), 1)
        return fractions

    @cached_property
    def midranks(self) -> Floats:
        """The pooled midrank of each bin, from 0 to 1."""
        return np.cumsum(self.pooled_fractions, axis=-1) - self.pooled_fractions / 2

    @cached_property
    def as_interval(self) -> IntervalHistograms:
        """The current sample as one interval, with the reference sample as its baseline."""
        sizes, fractions = np.maximum(self.counts.sum(axis=-1), 1), self.fractions
        return IntervalHistograms(sizes[..., 1:], fractions[..., 1:, :], sizes[..., :1], fractions[..., :1, :])


@dataclass(frozen=True)
class HistogramBlock(Histograms):
    """The stacked histograms of the columns at `indices`, which have equally many bins of one kind."""

    indices: list[int]
    counts: Floats
    has_ordered_bins: bool

    @property
    def is_ordered(self) -> bool:
        return self.has_ordered_bins


def iter_histogram_blocks(columns: Sequence[Histograms]) -> Iterator[HistogramBlock]:
    """Yield blocks that together hold each of `columns` once."""
    keys = ((column.bin_count, column.is_ordered) for column in columns)
    for (_, is_ordered), indices in iter_uniform_blocks(keys, VALUES_PER_HISTOGRAM):
        yield HistogramBlock(indices, np.array([columns[index].counts for index in indices]), is_ordered)
