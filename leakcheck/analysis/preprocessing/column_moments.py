"""Counts and sums of the numeric features in each segment, over all rows."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.preprocessing.fit_scopes import NumericFeatures
from leakcheck.core.facts import fact
from leakcheck.stats.arrays import Bools, Floats, Ints, sum_elementwise
from leakcheck.stats.blockwise import iter_block_slices
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows


class ColumnMoments(Struct, frozen=True):
    """The count, mean and population standard deviation of a column's finite values."""

    row_count: float
    mean: float
    std: float


class ColumnSums(Struct, frozen=True):
    """For each column, an array of shape (segments, 3): the count, sum and sum of squares of its finite values."""

    by_column: Mapping[str, Floats]

    def compute_means(self, names: Sequence[str], segment_ids: Iterable[int]) -> Floats:
        """Return the mean of each of the columns `names` over the union of `segment_ids`."""
        row_counts, totals, _ = np.array([self.by_column[name] for name in names])[:, list(segment_ids)].sum(axis=1).T
        means: Floats = totals / np.maximum(row_counts, 1)
        return means

    def compute_moments(self, name: str, segment_ids: Iterable[int]) -> ColumnMoments:
        """Return the moments of column `name` over the union of `segment_ids`."""
        row_count, total, sum_of_squares = self.by_column[name][list(segment_ids)].sum(axis=0).tolist()
        mean = total / max(row_count, 1)
        return ColumnMoments(row_count, mean, max(sum_of_squares / max(row_count, 1) - mean**2, 0) ** 0.5)


@fact
def compute_column_sums(features: NumericFeatures) -> ColumnSums:
    """Sum every numeric feature in one pass over the dataset."""
    names = list(features.bounds)
    totals = features.dataset.fold(
        partial(_sum_columns, names, len(features.dataset.layout.segments)), sum_elementwise, names
    )
    return ColumnSums(dict(zip(names, totals, strict=True)))


def count_below_at_above(dataset: Dataset, thresholds: Sequence[tuple[str, float]]) -> Ints:
    """Return the row counts below, at and above each (column, value), with shape (thresholds, segments, 3)."""
    if not thresholds:
        return np.empty((0, len(dataset.layout.segments), 3), np.int64)
    count_partition = partial(_count_comparisons, thresholds, len(dataset.layout.segments))
    return dataset.fold(count_partition, sum_elementwise, {name for name, _ in thresholds})


def _select_segments(rows: Rows) -> dict[int, Bools | slice]:
    present_ids = np.flatnonzero(np.bincount(rows.segment_ids))
    return {
        int(segment_id): slice(None) if len(present_ids) == 1 else rows.segment_ids == segment_id
        for segment_id in present_ids
    }


@np.errstate(invalid="ignore")
def _sum_columns(names: Sequence[str], segment_count: int, rows: Rows) -> Floats:
    sums = np.zeros((len(names), segment_count, 3))
    selections = _select_segments(rows)
    for columns in iter_block_slices(len(names), len(rows)):
        arrays = [rows.get_numbers(name) for name in names[columns]]
        block = np.array(arrays) if len(arrays) > 1 else arrays[0][None]
        for segment_id, selection in selections.items():
            values = block[:, selection]
            counts, totals = np.full(len(values), values.shape[1]), values.sum(axis=1)
            if not np.isfinite(totals).all():
                is_finite = np.isfinite(values)
                values = np.where(is_finite, values, 0)
                counts, totals = np.count_nonzero(is_finite, axis=1), values.sum(axis=1)
            sums[columns, segment_id] = np.array([counts, totals, np.einsum("ij,ij->i", values, values)]).T
    return sums


def _count_comparisons(thresholds: Sequence[tuple[str, float]], segment_count: int, rows: Rows) -> Ints:
    counts = np.zeros((len(thresholds), segment_count, 3), np.int64)
    for segment_id, selection in _select_segments(rows).items():
        for index, (name, threshold) in enumerate(thresholds):
            values = rows.get_numbers(name)[selection]
            counts[index, segment_id] = [
                np.count_nonzero(mask) for mask in (values < threshold, values == threshold, values > threshold)
            ]
    return counts
