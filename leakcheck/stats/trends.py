"""Tests for dependence of the target on row order."""

import numpy as np
from msgspec import Struct
lazy from scipy.special import fdtrc, ndtr

from leakcheck.stats.arrays import Floats, Ints

INTERVAL_COUNT = 8
# Adjacent rows are often correlated, so the variance within an interval is estimated from blocks, not rows.
BLOCKS_PER_INTERVAL = 5
MIN_TREND_ROWS = INTERVAL_COUNT * BLOCKS_PER_INTERVAL
# A class that row position predicts with this AUC is a trend, however rare the class is.
MIN_POSITION_AUC = 0.85
MIN_RUN_LENGTH = 10


class TrendTestResult(Struct, frozen=True):
    """The result of `run_trend_test`."""

    # The fraction of the target's variance that the intervals explain, in excess of noise.
    explained_variance: float
    p_value: float
    # The smallest Bonferroni-corrected p-value of a class that reaches `MIN_POSITION_AUC`, or 1 if none does.
    rank_sum_p_value: float
    # Shape (intervals, target columns).
    interval_means: Floats


def run_trend_test(targets: Floats, weights: Floats) -> TrendTestResult:
    """Run an F-test between consecutive intervals of `targets`, and a rank-sum test of position for each class.

    `targets` is in row order, and has one indicator column per class or a single column of ranks.
    """
    row_count, weights = len(targets), weights / weights.mean()
    starts = np.searchsorted(np.cumsum(weights), np.arange(MIN_TREND_ROWS) * row_count // MIN_TREND_ROWS, side="right")
    block_means = np.add.reduceat(targets * weights[:, None], starts) / np.add.reduceat(weights, starts)[:, None]
    block_means = block_means.reshape(INTERVAL_COUNT, BLOCKS_PER_INTERVAL, -1)
    interval_means = block_means.mean(axis=1)
    variance = (weights @ (targets - weights @ targets / row_count) ** 2).sum() / row_count
    between_variance = BLOCKS_PER_INTERVAL * interval_means.var(axis=0, ddof=1).sum()
    within_variance = max(block_means.var(axis=1, ddof=1).mean(axis=0).sum(), 1e-12)
    explained_variance = (
        (between_variance - within_variance) * (INTERVAL_COUNT - 1) / MIN_TREND_ROWS / max(variance, 1e-12)
    )
    p_value = fdtrc(INTERVAL_COUNT - 1, MIN_TREND_ROWS - INTERVAL_COUNT, between_variance / within_variance)

    indicators = targets[:, np.isin(targets, (0, 1)).all(axis=0) & (np.ptp(targets, axis=0) > 0)]
    pair_counts = indicators.sum(axis=0) * (row_count - indicators.sum(axis=0))
    auc_offsets = np.abs((np.arange(row_count) - (row_count - 1) / 2) @ indicators) / pair_counts
    class_p_values = 2 * len(auc_offsets) * ndtr(-auc_offsets * np.sqrt(12 * pair_counts / (row_count + 1)))
    rank_sum_p_value = class_p_values[auc_offsets + 0.5 >= MIN_POSITION_AUC].min(initial=1)
    return TrendTestResult(float(explained_variance), float(p_value), float(rank_sum_p_value), interval_means)


def find_oversampled_start(class_ids: Ints) -> int:
    """Return the index of the first row that an oversampler appended, one class at a time, or the row count."""
    end = len(class_ids)
    while True:
        start = end - int((class_ids[:end][::-1] != class_ids[end - 1]).argmax())
        counts = np.bincount(class_ids[:start], minlength=class_ids.max() + 1)
        last_class = class_ids[end - 1]
        if end - start < MIN_RUN_LENGTH or counts[last_class] < 2 or counts[last_class] == counts.max():
            return end
        end = start
