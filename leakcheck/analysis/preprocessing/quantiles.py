"""Exact quantiles over all rows in two low-memory passes: a histogram, then the values in a few of its bins."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np

from leakcheck.analysis.preprocessing.fit_scopes import NumericFeatures
from leakcheck.stats.arrays import Floats, Ints, select_finite, subsample_evenly, sum_elementwise
from leakcheck.tables.rows import Rows

# For each quantile, the second pass loads about 1 / MAX_BINS of the rows.
MAX_BINS = 2000

SegmentSet = tuple[int, ...]


def compute_exact_quantiles(
    features: NumericFeatures, names: Sequence[str], segment_sets: Collection[SegmentSet], probabilities: Floats
) -> dict[tuple[str, SegmentSet], Floats]:
    """Return the quantiles of each column in each segment set that has values, with NumPy's linear interpolation."""
    if not names:
        return {}
    edges = {
        name: np.r_[-np.inf, subsample_evenly(features.find_distinct_values(name), MAX_BINS), np.inf] for name in names
    }
    segment_count = len(features.dataset.layout.segments)
    cumulative_counts = features.dataset.fold(partial(_count_rows_below, edges, segment_count), sum_elementwise, names)
    totals = {
        (name, segment_ids): cumulative_counts[name][list(segment_ids)].sum(axis=0)
        for name in names
        for segment_ids in segment_sets
    }
    fractional_ranks = {key: probabilities * (total[-1] - 1) for key, total in totals.items() if total[-1]}
    ranks = {key: np.r_[np.floor(rank), np.ceil(rank)].astype(np.int64) for key, rank in fractional_ranks.items()}
    bins = {key: np.searchsorted(totals[key], rank, "right") - 1 for key, rank in ranks.items()}
    requested_bins = {
        name: np.unique([bins[name, ids] for ids in segment_sets if (name, ids) in bins]) for name in names
    }
    partials = features.dataset.scan(partial(_count_values_in_bins, edges, requested_bins), names)

    quantiles = {}
    for (name, segment_ids), fractional_rank in fractional_ranks.items():
        keys = [(name, segment_id) for segment_id in segment_ids]
        values, counts = np.hstack([bin_values[key] for bin_values in partials for key in keys if key in bin_values])
        order = np.argsort(values)
        values, running_counts = values[order], np.r_[0, np.cumsum(counts[order])]
        # Each rank is located from the start of its bin, because the bins in between were not loaded.
        bin_ids = bins[name, segment_ids]
        starts = running_counts[np.searchsorted(values, edges[name][bin_ids])]
        offsets = ranks[name, segment_ids] - totals[name, segment_ids][bin_ids]
        low, high = values[np.searchsorted(running_counts, starts + offsets, "right") - 1].reshape(2, -1)
        quantiles[name, segment_ids] = low + (fractional_rank % 1) * (high - low)
    return quantiles


def _sort_segment_values(rows: Rows, name: str, segment_id: int) -> Floats:
    return np.sort(select_finite(rows.get_numbers(name)[rows.segment_ids == segment_id]))


def _count_rows_below(edges: Mapping[str, Floats], segment_count: int, rows: Rows) -> dict[str, Ints]:
    """Return, per column, an array of shape (segments, edges)."""
    return {
        name: np.array(
            [np.searchsorted(_sort_segment_values(rows, name, index), edges[name]) for index in range(segment_count)]
        )
        for name in edges
    }


def _count_values_in_bins(
    edges: Mapping[str, Floats], bins: Mapping[str, Ints], rows: Rows
) -> dict[tuple[str, int], Floats]:
    """Return, per column and segment, the distinct values in `bins` and their row counts, with shape (2, values)."""
    value_counts = {}
    for name, requested_bins in bins.items():
        for segment_id in np.unique(rows.segment_ids).tolist():
            values = _sort_segment_values(rows, name, segment_id)
            starts = np.searchsorted(values, edges[name])
            bounds: list[int] = starts.tolist()
            parts = [values[bounds[bin_id] : bounds[bin_id + 1]] for bin_id in requested_bins.tolist()]
            selected = np.concatenate(parts)
            value_counts[name, segment_id] = np.array(np.unique(selected, return_counts=True), np.float64)
    return value_counts
