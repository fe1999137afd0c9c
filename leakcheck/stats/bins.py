"""Bins the columns of a reference and a current sample, with bins chosen from the pooled rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import override

import numpy as np
from numpy.typing import NDArray

from leakcheck.stats.arrays import Bools, Floats, Ints, argsort_descending, find_run_starts
from leakcheck.stats.blockwise import subsample_block
from leakcheck.stats.dependence import SamplingDesign
from leakcheck.stats.histograms import Histograms

BinCodes = NDArray[np.int8]

# This resolves the Kolmogorov-Smirnov distance to about 0.01.
QUANTILE_BIN_COUNT = 32
# Bin edges are estimated from at most this many values.
BIN_EDGE_SAMPLE_SIZE = 4096
# A spike is a value this many times more frequent than the average one. The largest spikes get their own bins.
MIN_SPIKE_RATIO = 5
MAX_SPIKES = 3
# Levels beyond the `MAX_LEVELS` most frequent, or with fewer than `MIN_LEVEL_ROWS` rows, share one bin.
MAX_LEVELS = 40
MIN_LEVEL_ROWS = 5
# With fewer rows outside its commonest level, a column does not show how long its levels last.
MIN_STATE_ROWS = 20
# The smallest size that `np.setbufsize` accepts.
MIN_BUFFER_SIZE = 16


@dataclass(frozen=True)
class BinnedColumn(Histograms):
    """The bin codes and histograms of one column."""

    # One per row, with -1 for a missing value.
    codes: BinCodes
    counts: Floats
    # For a numeric column, the lower edge of each bin but the first.
    edges: Floats | None = None
    # For a categorical column, the level of each bin, most frequent first. An extra bin may hold all others.
    levels: Ints | None = None
    is_flag: bool = False

    @property
    @override
    def is_ordered(self) -> bool:
        return self.edges is not None

    def take_rows(self, row_mask: Bools, is_current: Bools) -> BinnedColumn:
        """Return the histograms of the rows in `row_mask`, without the bins that they leave empty."""
        ((codes, counts, nonempty),) = _count_bins(self.codes[None, row_mask], is_current[row_mask], self.bin_count)
        return BinnedColumn(
            codes,
            counts,
            None if self.edges is None else self.edges[nonempty[1:] - 1],
            None if self.levels is None else self.levels[nonempty[nonempty < len(self.levels)]],
        )

    def compute_row_ranks(self) -> Floats:
        """Return the midrank of each row's bin, or 0.5 for a missing value."""
        ranks: Floats = np.append(self.midranks, 0.5)[self.codes]
        return ranks

    @property
    def is_comparable(self) -> bool:
        """Whether there are at least two bins, and both samples have values."""
        return self.bin_count > 1 and all(self.counts.any(axis=1).tolist())

    @cached_property
    def distance(self) -> float:
        """The Kolmogorov-Smirnov distance of a numeric column, or the total variation of a categorical one."""
        return float(self.as_interval.compute_distances(self.is_ordered)[0])

    def get_min_factor(self, design: SamplingDesign) -> float:
        """Return the design effect of a slow table if the reference rows have too few state changes to show their own.

        A flag is exempt: values that go missing are a change of the feed, however slow the table is.
        """
        is_one_state = self.counts[0].sum() - self.counts[0].max() < MIN_STATE_ROWS
        return design.slow_factor if is_one_state and self.edges is None and not self.is_flag else 1.0


def bin_numbers(values: Floats, is_current: Bools) -> BinnedColumn:
    """Return quantile bins of `values`. A frequent value gets its own bin."""
    return bin_number_block(values[None], is_current)[0]


def bin_number_block(values: Floats, is_current: Bools) -> list[BinnedColumn]:
    """Like `bin_numbers`, for each row of `values`, which has the shape (columns, rows)."""
    edges = _choose_edges(values)
    histograms = _count_bins(assign_bins(values, edges), is_current, edges.shape[1] + 1)
    return [
        BinnedColumn(codes, counts, column_edges[nonempty[1:] - 1])
        for column_edges, (codes, counts, nonempty) in zip(edges, histograms, strict=True)
    ]


def _choose_edges(values: Floats) -> Floats:
    """Return the distinct edges for each row of `values` in ascending order, padded with NaN."""
    is_long = values.shape[1] >= BIN_EDGE_SAMPLE_SIZE
    sample = subsample_block(values, ~np.isnan(values), BIN_EDGE_SAMPLE_SIZE) if is_long else values
    # The padding ends the values of every column, and gives an empty one a value to select.
    sample = np.hstack([sample, np.full((len(sample), 1), np.nan)])
    sample.sort(axis=1)
    sizes = np.isnan(sample).argmax(axis=1)
    indices = sizes[:, None] * np.arange(QUANTILE_BIN_COUNT) // QUANTILE_BIN_COUNT
    quantiles: Floats = np.take_along_axis(sample, indices, axis=1)
    spikes = np.full((len(values), MAX_SPIKES), np.nan)
    has_frequent_value = (sample[:, MIN_LEVEL_ROWS - 1 :] == sample[:, : 1 - MIN_LEVEL_ROWS]).any(axis=1)
    for index in np.flatnonzero(has_frequent_value).tolist():
        column_spikes = _find_spikes(sample[index, : sizes[index]])
        spikes[index, : len(column_spikes)] = column_spikes
    is_tied: Bools = quantiles[:, 1:] == quantiles[:, :-1]
    tied_quantiles: Floats = np.where(is_tied, quantiles[:, 1:], np.nan)
    point_masses: Floats = np.hstack([tied_quantiles, spikes])
    with np.errstate(over="ignore"):
        edges = np.sort(np.hstack([quantiles, spikes, np.nextafter(point_masses, np.inf)]), axis=1)
    edges[:, 1:][edges[:, 1:] == edges[:, :-1]] = np.nan
    edges.sort(axis=1)
    return edges[:, : np.count_nonzero(~np.isnan(edges).all(axis=0))]


def _find_spikes(sorted_values: Floats) -> Floats:
    """Return the values that are far more frequent than average, such as a sentinel for "unknown"."""
    starts = find_run_starts(sorted_values)
    counts = np.diff(starts, append=len(sorted_values))
    frequent = find_frequent_levels(counts, MAX_SPIKES)
    return sorted_values[starts[frequent[counts[frequent] * len(counts) >= MIN_SPIKE_RATIO * len(sorted_values)]]]


def assign_bins(values: Floats, edges: Floats) -> BinCodes:
    """Return the number of `edges` at or below each value, or -1 for NaN. Both may have a row per column."""
    # With so few edges, one pass per edge is several times faster than a binary search per value.
    codes, values = -np.isnan(values).view(np.int8), values.astype(np.result_type(values, edges), copy=False)
    with np.errstate():
        # NumPy would copy rows that are shorter than its buffer, which triples the time. `errstate` restores the size.
        np.setbufsize(MIN_BUFFER_SIZE)
        for edge in edges.T[..., None].astype(values.dtype, copy=False):
            codes += (values >= edge).view(np.int8)
    return codes


def bin_categories(category_codes: Ints, is_current: Bools) -> BinnedColumn:
    """Return one bin per frequent category. `category_codes` start at 0, with -1 for a missing value."""
    # The first row is for missing values.
    cells = 2 * category_codes + 2 + is_current
    category_counts = np.bincount(cells, minlength=2 * int(category_codes.max(initial=-1)) + 4).reshape(-1, 2)[1:]
    levels = find_frequent_levels(category_counts.sum(axis=1), MAX_LEVELS)
    code_map = np.full(len(category_counts) + 1, len(levels), np.int8)
    code_map[levels], code_map[-1] = np.arange(len(levels)), -1
    counts = np.array([np.bincount(code_map[:-1], sample_counts) for sample_counts in category_counts.T], float)
    bin_count = np.count_nonzero(counts.any(axis=0))
    return BinnedColumn(code_map.take(category_codes), counts[:, :bin_count], levels=levels)


def find_frequent_levels(row_counts: Ints, max_levels: int) -> Ints:
    """Return the indices of up to `max_levels` levels with at least `MIN_LEVEL_ROWS` rows, most frequent first."""
    eligible = np.flatnonzero(row_counts >= MIN_LEVEL_ROWS)
    return eligible[argsort_descending(row_counts[eligible])[:max_levels]]


def bin_flag_block(codes: BinCodes, is_current: Bools) -> list[BinnedColumn]:
    """Bin each row of `codes`, which are 0, 1, or -1 if missing. Unless the row is constant, 1 is the second bin."""
    return [
        BinnedColumn(column_codes, counts, levels=nonempty, is_flag=True)
        for column_codes, counts, nonempty in _count_bins(codes, is_current, 2)
    ]


def _count_bins(codes: BinCodes, is_current: Bools, bin_count: int) -> Iterator[tuple[BinCodes, Floats, Ints]]:
    """For each row of `codes`, yield its codes and counts without the empty bins, and the indices of the others."""
    # Each column has a cell for each sample and bin. The first cell of a sample is for missing values.
    shape = len(codes), 2, bin_count + 1
    cells = np.add(codes, is_current * shape[2] + 1, dtype=np.intp)
    cells += np.arange(len(codes))[:, None] * (2 * shape[2])
    all_counts = np.bincount(cells.ravel(), minlength=prod(shape)).reshape(shape)[:, :, 1:].astype(float)
    is_nonempty, code_maps = all_counts.any(axis=1), np.full(shape, -1, np.int8)
    code_maps[:, :, 1:] = np.cumsum(is_nonempty, axis=1)[:, None] - 1
    for column_codes, counts, mask in zip(code_maps.take(cells), all_counts, is_nonempty, strict=True):
        (nonempty,) = mask.nonzero()
        yield column_codes, counts.take(nonempty, axis=1), nonempty
