"""Pairs each row of a series, or of a panel of them, with the row of an adjacent period.

Without a time column, that is the row that is nearest in the other columns.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice

import numpy as np
from msgspec import Struct

from leakcheck.analysis.target.design_columns import are_years
from leakcheck.analysis.target.development_sample import DevelopmentSample
from leakcheck.stats.arrays import Floats, Hashes, Ints, compute_dense_ranks
from leakcheck.stats.ordering import compute_correlation, compute_midranks

# These bound the distance matrix. Fewer candidate rows would make adjacent periods of a long series unlike.
MAX_QUERY_ROWS = 200
MAX_CANDIDATE_ROWS = 5_000
MAX_COLUMNS = 20
# A column that identifies the series of a panel has at least this many rows per value.
MIN_SERIES_LENGTH = 3


def find_panel_columns(sample: DevelopmentSample, time_columns: Sequence[str]) -> tuple[str, str] | None:
    """Return a series column and a time column that together identify each row, if there are such.

    Without `time_columns`, any complete column in the range of years is tried: a panel may have only a few years.
    """
    year_columns = (name for name, values in sample.values.items() if are_years(np.nan_to_num(values)))
    for time_column in islice(time_columns or year_columns, MAX_COLUMNS):
        if series_column := _find_series_column(sample, time_column):
            return series_column, time_column
    return None


def _find_series_column(sample: DevelopmentSample, time_column: str) -> str | None:
    """Return the column with the fewest values that has each of them at most once per time, if times repeat."""
    time_ids = compute_dense_ranks(sample.values[time_column])
    min_count, max_count = int(np.bincount(time_ids).max()), len(sample) // MIN_SERIES_LENGTH
    counts = {name: column.distinct_count for name, column in sample.columns.items()}
    names = [name for name, count in counts.items() if 1 < min_count <= count <= max_count]
    for name in sorted(names, key=counts.__getitem__)[:MAX_COLUMNS]:
        if len(np.unique(compute_dense_ranks(sample.values[name]) * len(sample) + time_ids)) == len(sample):
            return name
    return None


def pair_consecutive_rows(
    sample: DevelopmentSample, series_keys: Floats | Hashes, times: Floats, values: Floats
) -> tuple[Ints, Ints]:
    """Return the rows in which `values` is present, and the previous row of each one's series."""
    order = np.lexsort((sample.row_indices, times, series_keys))
    rows, previous = order[1:], order[:-1]
    is_paired = (series_keys[rows] == series_keys[previous]) & np.isfinite(values[rows])
    return rows[is_paired], previous[is_paired]


class RankNeighborSearch(Struct, frozen=True, dict=True):
    """Finds nearest neighbors in `sample`, by the Manhattan distance between the ranks of its numbers and dates."""

    sample: DevelopmentSample

    @cached_property
    def ranks(self) -> dict[str, Floats]:
        """The ranks of the columns that correlate most with the target. A missing value ranks last."""
        sample = self.sample
        target_ranks = compute_midranks(sample.target_values[:MAX_CANDIDATE_ROWS])

        def rank_column(name: str) -> Floats:
            return compute_midranks(np.nan_to_num(sample.values[name][:MAX_CANDIDATE_ROWS], nan=np.inf))

        names = [name for name in sample.values if not sample.is_categorical(name)]
        names.sort(key=lambda name: -abs(compute_correlation(rank_column(name), target_ranks)))
        return {name: rank_column(name) for name in names[:MAX_COLUMNS]}

    @cached_property
    def _distances(self) -> Floats:
        y = self.sample.target_values[:MAX_CANDIDATE_ROWS]
        # A row is not its own neighbor, and nor is any repeat of it, which shares its noise.
        distances = np.where(y[:MAX_QUERY_ROWS, None] == y, np.inf, 0.0)
        for ranks in self.ranks.values():
            distances += _compute_distances(ranks)
        return distances

    @cached_property
    def _neighbors_in_all_columns(self) -> tuple[Ints, Ints]:
        return _select_nearest(self._distances)

    def find_neighbors(self, name: str) -> tuple[Ints, Ints]:
        """Return the indices of some rows, and of each one's nearest neighbor in the columns other than `name`."""
        if not self.ranks.keys() - {name}:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        if name not in self.ranks:
            return self._neighbors_in_all_columns
        return _select_nearest(self._distances - _compute_distances(self.ranks[name]))


def _select_nearest(distances: Floats) -> tuple[Ints, Ints]:
    return np.arange(len(distances)), distances.argmin(axis=1)


def _compute_distances(ranks: Floats) -> Floats:
    distances: Floats = np.abs(ranks[:MAX_QUERY_ROWS, None] - ranks)
    return distances
