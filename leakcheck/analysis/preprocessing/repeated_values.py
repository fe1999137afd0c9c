"""Finds the values that an imputer may have filled in: spikes, and repeated values at a column's mean."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import Floats, find_run_starts
from leakcheck.stats.blockwise import mask_run_starts

# A value is compared with this many neighbors on each side, enough to include the next frequent round number.
NEIGHBORS_PER_SIDE = 10
# A spike has this many times the rows of any other value. A column with several spikes has natural heaping.
MIN_SPIKE_RATIO = 2
# With fewer distinct values, a natural spike is likely.
MIN_DISTINCT_VALUES = 8
# A value that is not a spike must equal the mean within this fraction of the spacing of its neighbors.
MAX_MEAN_OFFSET_FRACTION = 1 / 50
# Smaller relative differences are floating-point error.
RELATIVE_TOLERANCE = 1e-9


class RepeatedValue(Struct, frozen=True):
    """A value of one column of a block, with the distinct values on either side of it."""

    column_index: int
    value: float
    row_count: int
    is_spike: bool
    # The row count of the column's most frequent other value, not counting its bounds and 0, and at least 1.
    runner_up_count: int
    neighbors: Floats
    # The mean distance between `neighbors`, and the row count of the most frequent one.
    spacing: float
    max_neighbor_count: int


def find_repeated_values(block: Floats, means: Floats) -> Iterator[RepeatedValue]:
    """Test each column's mode, and the value nearest to each of its `means`, since imputation does not change a mean.

    `block` has shape (columns, rows), and is overwritten. `means` has shape (columns, scopes).
    """
    block[np.isinf(block)] = np.nan
    block.sort()
    # The distinct values of all columns, concatenated. Only those with 2 or more rows are tested.
    is_start = mask_run_starts(block)
    starts = np.flatnonzero(is_start)
    values, counts = block.take(starts), np.diff(starts, append=block.size)
    firsts = np.searchsorted(starts, np.arange(len(block)) * block.shape[1])
    lasts = firsts + np.count_nonzero(is_start & ~np.isnan(block), axis=1) - 1
    indices = np.flatnonzero(counts > 1)
    columns = starts[indices] // block.shape[1]
    # Bounds and zeros are frequent without imputation.
    is_interior = (indices > firsts[columns]) & (indices < lasts[columns]) & (values[indices] != 0)
    indices, columns = indices[is_interior], columns[is_interior]
    repeated, row_counts, firsts, lasts = values[indices], counts[indices], firsts[columns], lasts[columns]

    mode_counts, second_counts = np.ones((2, len(block)), np.int64)
    np.maximum.at(mode_counts, columns, row_counts)
    modes = np.flatnonzero(row_counts == mode_counts[columns])
    is_mode = np.zeros(len(indices), bool)
    is_mode[modes[find_run_starts(columns[modes])]] = True
    np.maximum.at(second_counts, columns, row_counts * ~is_mode)
    runner_up_counts = np.where(is_mode, second_counts[columns], mode_counts[columns])
    is_spike = (row_counts > MIN_SPIKE_RATIO * runner_up_counts + 1) & (lasts - firsts + 1 >= MIN_DISTINCT_VALUES)

    lows, highs = np.maximum(indices - NEIGHBORS_PER_SIDE, firsts), np.minimum(indices + NEIGHBORS_PER_SIDE, lasts)
    spacings = (values[highs] - values[lows]) / (highs - lows)
    offsets = np.abs(repeated - means[columns].T)
    is_central = offsets.min(axis=0) <= MAX_MEAN_OFFSET_FRACTION * spacings
    for entry in np.flatnonzero(is_spike | is_central).tolist():
        column, index, value = int(columns[entry]), indices[entry], float(repeated[entry])
        is_nearest = (np.abs(values[index - 1 : index + 2, None] - means[column]).argmin(axis=0) == 1).any()
        is_midrange = abs(values[firsts[entry]] + values[lasts[entry]] - 2 * value) <= RELATIVE_TOLERANCE * abs(value)
        if (is_mode[entry] or is_nearest) and not is_midrange:
            neighbors = np.append(np.arange(lows[entry], index), np.arange(index, highs[entry]) + 1)
            yield RepeatedValue(
                column,
                value,
                int(row_counts[entry]),
                bool(is_spike[entry]),
                int(runner_up_counts[entry]),
                values[neighbors],
                float(spacings[entry]),
                int(counts[neighbors].max()),
            )
