"""Range queries: a statistic of any slices of one array without NaN, in constant or logarithmic time per slice.

An empty slice gives 0 for a sum or a distinct count, and otherwise NaN.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from leakcheck.stats.arrays import Floats, Ints

# Maps the start and end indices of slices, of any shape, to one value per slice.
type RangeQuery = Callable[[Ints, Ints], Floats]


def build_sum_query(values: Floats) -> RangeQuery:
    """Split each value into a part whose prefix sums are exact and a tiny rest, so that other keys add no error."""
    total = float(np.abs(values).sum())
    unit = math.ldexp(1.0, math.frexp(total)[1] - 52)
    coarse = np.rint(values / unit) * unit
    coarse_sums, fine_sums = (np.cumulative_sum(part, include_initial=True) for part in (coarse, values - coarse))
    return lambda start, end: (coarse_sums[end] - coarse_sums[start]) + (fine_sums[end] - fine_sums[start])


def build_mean_query(values: Floats) -> RangeQuery:
    """Divide the sums by the lengths of the slices."""
    query_sum = build_sum_query(values)
    return lambda start, end: query_sum(start, end) / np.where(end > start, end - start, np.nan)


def build_std_query(values: Floats) -> RangeQuery:
    """Return the sample standard deviation, which pandas and SQL compute by default."""
    query_sum, query_square_sum = build_sum_query(values), build_sum_query(values**2)

    def query_std(start: Ints, end: Ints) -> Floats:
        counts = np.where(end - start > 1, end - start, np.nan)
        square_sums = query_square_sum(start, end)
        centered = square_sums - query_sum(start, end) ** 2 / counts
        # Equal values leave only cancellation error.
        deviations: Floats = np.sqrt(np.where(centered < 1e-14 * square_sums, 0, centered) / (counts - 1))
        return deviations

    return query_std


def build_extreme_query(reduce: np.ufunc, values: Floats) -> RangeQuery:
    """Return a sparse table, whose level k holds the extreme of each 2**k consecutive values. Levels are lazy."""
    levels = [values]

    def query_extreme(start: Ints, end: Ints) -> Floats:
        results, level_ids = np.full(start.shape, np.nan), np.frexp(end - start)[1] - 1
        for level in range(level_ids.max(initial=-1) + 1):
            if level == len(levels):
                levels.append(reduce(levels[-1][: -(2 ** (level - 1))], levels[-1][2 ** (level - 1) :]))
            mask = level_ids == level
            results[mask] = reduce(levels[level][start[mask]], levels[level][end[mask] - 2**level])
        return results

    return query_extreme


def build_distinct_query(values: Floats) -> RangeQuery:
    """Count the values of a slice whose previous occurrence precedes it, with a wavelet matrix of those indices."""
    order = np.argsort(values, kind="stable")
    # One more than the index of the previous equal value, or 0.
    previous = np.zeros(len(values), np.int64)
    is_repeated = values[order[1:]] == values[order[:-1]]
    previous[order[1:]] = (order[:-1] + 1) * is_repeated
    levels = _build_wavelet_matrix(previous, len(values) + 1)

    def query_distinct(start: Ints, end: Ints) -> Floats:
        limit, counts = start + 1, np.zeros(start.shape)
        for bit, zero_counts in levels:
            is_one = (limit >> bit) & 1 == 1
            start_zeros, end_zeros = zero_counts[start], zero_counts[end]
            counts += is_one * (end_zeros - start_zeros)
            start = np.where(is_one, zero_counts[-1] + start - start_zeros, start_zeros)
            end = np.where(is_one, zero_counts[-1] + end - end_zeros, end_zeros)
        return counts

    return query_distinct


def build_median_query(values: Floats) -> RangeQuery:
    """Select the two middle values of a slice, with a wavelet matrix of the values' dense ranks."""
    distinct, ranks = np.unique(values, return_inverse=True)
    levels, padded = _build_wavelet_matrix(ranks, len(distinct)), np.append(distinct, np.nan)

    def select_value(start: Ints, end: Ints, index: Ints) -> Floats:
        result_ranks = np.zeros(start.shape, np.int64)
        for _, zero_counts in levels:
            start_zeros, end_zeros = zero_counts[start], zero_counts[end]
            is_one = index >= end_zeros - start_zeros
            index, result_ranks = index - is_one * (end_zeros - start_zeros), 2 * result_ranks + is_one
            start = np.where(is_one, zero_counts[-1] + start - start_zeros, start_zeros)
            end = np.where(is_one, zero_counts[-1] + end - end_zeros, end_zeros)
        selected: Floats = padded.take(result_ranks, mode="clip")
        return selected

    def query_median(start: Ints, end: Ints) -> Floats:
        lower, upper = (select_value(start, end, (end - start - step) // 2) for step in (1, 0))
        return np.where(end > start, (lower + upper) / 2, np.nan)

    return query_median


def _build_wavelet_matrix(integers: Ints, max_value: int) -> list[tuple[int, NDArray[np.int32]]]:
    """Return each bit, the highest first, with the prefix counts of its zeros once partitioned by the higher bits."""
    levels = []
    for bit in reversed(range(max_value.bit_length())):
        is_zero = (integers >> bit) & 1 == 0
        levels.append((bit, np.cumulative_sum(is_zero, dtype=np.int32, include_initial=True)))
        integers = np.concatenate([integers[is_zero], integers[~is_zero]])
    return levels
