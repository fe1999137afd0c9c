"""Interpolation search on a grid, which avoids the mispredicted branches and cache misses of binary search."""

import numpy as np

from leakcheck.stats.arrays import Floats, Ints

# Few cells then hold more values than there are linear steps.
CELLS_PER_VALUE = 3
LINEAR_STEPS = 2
# The grid omits one in this many values at each end, so that an outlier cannot stretch it.
TAIL_RATIO = 200
# With fewer queries than this, or than a quarter of the values, the grid costs more than it saves.
MIN_QUERIES = 2_000


def count_smaller_values(sorted_values: Floats, queries: Floats) -> Ints:
    """Return `np.searchsorted(sorted_values, queries)`, several times faster for many unsorted queries.

    `sorted_values` has no NaN.
    """
    tail_count, cell_count = len(sorted_values) // TAIL_RATIO, CELLS_PER_VALUE * len(sorted_values)
    if not cell_count or len(queries) < max(MIN_QUERIES, len(sorted_values) / 4):
        return np.searchsorted(sorted_values, queries)
    low, high = float(sorted_values[tail_count]), float(sorted_values[-1 - tail_count])
    if not (low < high and 0 < (scale := cell_count / (high - low)) < np.inf):
        return np.searchsorted(sorted_values, queries)

    def assign_cells(values: Floats) -> Ints:
        """A monotonic function, with NaN in the last cell."""
        return ((np.maximum(np.fmin(values, high), low) - low) * scale).astype(np.int64)

    cell_starts = np.bincount(assign_cells(sorted_values) + 1, minlength=cell_count + 2).cumsum()
    counts, padded = cell_starts.take(assign_cells(queries)), np.append(sorted_values, np.inf)
    for _ in range(LINEAR_STEPS):
        counts += padded.take(counts) < queries
    pending = np.flatnonzero(~(padded.take(counts) >= queries))
    counts[pending] = np.searchsorted(sorted_values, queries[pending])
    return counts
