"""Rank statistics and monotonic relations between two columns. No input may contain NaN."""

from math import log

import numpy as np
from msgspec import Struct
lazy from scipy.special import gammaln

from leakcheck.stats.arrays import Bools, Floats, Ints, compute_ordinal_ranks, find_first_occurrences, find_run_starts
from leakcheck.stats.precision import find_shortest_decimal
lazy from leakcheck.stats.metrics import compute_binary_auc

# A threshold rule splits a dense region, whereas natural clusters are sparse at their boundary. Half an
# interquartile range from the threshold contains 25% of a uniform distribution, but a few percent of a cluster.
MIN_NEAR_THRESHOLD_FRACTION = 0.12
MIN_NEAR_THRESHOLD_ROWS = 10
# This many distinct values on one side of a threshold almost always span more than the gap across it.
MIN_CLUSTER_VALUES = 12
# On a smooth curve, linear interpolation between a point's neighbors errs by less than this fraction of their rise.
MAX_INTERPOLATION_ERROR = 0.02
# This fraction of the points must meet that bound, which allows for a breakpoint or clipping.
MIN_SMOOTH_FRACTION = 0.9


class ClassThresholds(Struct, frozen=True):
    """The values of a score that separate ordered levels. A row at a threshold belongs to the lower level."""

    values: tuple[float, ...]
    # The number of rows that the thresholds misclassify.
    error_count: int
    # The number of rows near a threshold, or 0 if the thresholds only separate natural clusters.
    near_threshold_count: int


def encode_levels(values: Floats) -> tuple[Ints, Ints]:
    """Return each value's index among the sorted distinct values, and the row count of each distinct value."""
    _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return indices, counts


def compute_midranks(values: Floats) -> Floats:
    """Return ranks scaled to (0, 1), with tied values at their mean rank."""
    indices, counts = encode_levels(values)
    midranks: Floats = (np.cumsum(counts) - counts / 2) / len(values)
    return midranks[indices]


def compute_correlation(first: Floats, second: Floats) -> float:
    """Return the Pearson correlation, or 0 if either array is constant."""
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second / (np.sqrt((first @ first) * (second @ second)) or 1))


def compute_residuals(values: Floats, covariate: Floats) -> Floats:
    """Return the residuals of a linear regression of `values` on `covariate`, up to a constant."""
    centered = covariate - covariate.mean()
    return values - centered * float(centered @ values / (centered @ centered or 1))


def sort_distinct_pairs(values: Floats, keys: Floats) -> tuple[Floats, Floats]:
    """Return `values` and `keys` without repeated pairs, in stable order of `keys`. A repeat shares its noise."""
    indices = np.sort(find_first_occurrences(encode_levels(values)[0] * len(keys) + encode_levels(keys)[0]))
    order = indices[np.argsort(keys[indices], kind="stable")]
    return values[order], keys[order]


def compute_rank_autocorrelation(values: Floats) -> float:
    """Return Spearman's correlation between each of `values` and the next."""
    ranks = compute_midranks(values)
    return compute_correlation(ranks[1:], ranks[:-1])


def compute_rank_auc(values: Floats, is_positive: Bools) -> float:
    """Return the unweighted AUC of `values` as a predictor of `is_positive`."""
    return float(compute_binary_auc(is_positive, values, np.ones((1, len(values))))[0])


def reorder_levels_by_score(score: Floats, levels: Ints) -> Ints:
    """Return `levels` renumbered in ascending order of the mean rank of `score`."""
    means = np.bincount(levels, compute_midranks(score)) / np.bincount(levels)
    return compute_ordinal_ranks(means)[levels]


def count_mapping_errors(keys: Ints, levels: Ints) -> int:
    """Return the number of rows whose level is not the most frequent one for their key."""
    joint_codes, counts = np.unique(keys * (levels.max() + 1) + levels, return_counts=True)
    mode_counts = np.zeros(keys.max() + 1, np.int64)
    np.maximum.at(mode_counts, joint_codes // (levels.max() + 1), counts)
    return len(keys) - int(mode_counts.sum())


def compute_log_multinomial(counts: Ints) -> float:
    """Return the log multinomial coefficient of `counts`: the information, in nats, that a perfect match explains."""
    return float(gammaln(counts.sum() + 1) - gammaln(counts + 1).sum())


def compute_log_hypergeometric(match_count: int, subset_size: int, class_size: int, row_count: int) -> float:
    """Return the log probability of a 2x2 table. Far in the tail it approximates Fisher's exact p-value."""

    def compute_log_binomial(total: int, selected: int) -> float:
        return compute_log_multinomial(np.array([selected, total - selected]))

    return (
        compute_log_binomial(subset_size, match_count)
        + compute_log_binomial(row_count - subset_size, class_size - match_count)
        - compute_log_binomial(row_count, class_size)
    )


def compute_exception_penalty(error_count: int, row_count: int) -> float:
    """Return an upper bound on the log of the number of ways to choose `error_count` of `row_count` rows."""
    return error_count * log(3 * row_count / max(error_count, 1))


def find_class_thresholds(score: Floats, levels: Ints, max_error_fraction: float) -> ClassThresholds | None:
    """Return one threshold of `score` between each two consecutive `levels`.

    Return None if the errors of a threshold exceed `max_error_fraction` of the rows on its smaller side.
    """
    order = np.argsort(score)
    score, levels = score[order], levels[order]
    ends = np.flatnonzero(score[1:] > score[:-1])
    if not len(ends):
        return None
    thresholds, error_count, near_count, near_fractions = [], 0, 0, []
    for level in range(levels.max()):
        above_counts = np.cumsum(levels > level)
        upper_size, lower_size = above_counts[-1], len(levels) - above_counts[-1]
        error_counts = above_counts[ends] + lower_size - (ends + 1 - above_counts[ends])
        if error_counts.min() > max_error_fraction * min(lower_size, upper_size):
            return None
        end = ends[error_counts.argmin()]
        low, high = score[end], score[end + 1]
        step = float(np.median(score[ends + 1] - score[ends]))
        near_masks = [
            _is_near_threshold(high - score[levels == level], step),
            _is_near_threshold(score[levels == level + 1] - low, step),
        ]
        thresholds.append(find_shortest_decimal(low, np.nextafter(high, low)))
        error_count += int(error_counts.min())
        near_count += sum(int(mask.sum()) for mask in near_masks)
        is_isolated = any(_is_narrower_than(score[levels == side], high - low) for side in (level, level + 1))
        near_fractions.append(0 if is_isolated else max(mask.mean() for mask in near_masks))
    return ClassThresholds(
        tuple(thresholds),
        error_count,
        int(near_count) if np.median(near_fractions) >= MIN_NEAR_THRESHOLD_FRACTION else 0,
    )


def _is_narrower_than(sorted_scores: Floats, gap: float) -> bool:
    """Return whether a level of many values spans less than the `gap` to the next, as one in smaller units does."""
    return bool(len(find_run_starts(sorted_scores)) >= MIN_CLUSTER_VALUES and np.ptp(sorted_scores) < gap)


def _is_near_threshold(distances: Floats, step: float) -> Bools:
    """Return which rows of a level are near the threshold, given their `distances` to the closest row across it."""
    sorted_distances = np.sort(distances)
    interquartile_range = (
        sorted_distances[len(sorted_distances) * 3 // 4] - sorted_distances[len(sorted_distances) // 4]
    )
    is_near: Bools = distances <= max(interquartile_range / 2, step * 1.01)
    return is_near


def compute_decrease_fraction(first: Floats, second: Floats) -> float:
    """Return the fraction of the steps between consecutive values of `first` at which `second` decreases."""
    order = np.lexsort((second, first))
    is_step = np.diff(first[order]) > 0
    return float((np.diff(second[order])[is_step] < 0).mean())


def is_smooth(first: Floats, second: Floats, first_error: Floats, second_error: Floats) -> bool:
    """Return whether `second` is a smooth function of `first` within the error bounds, and not merely monotonic."""
    indices = find_first_occurrences(first)
    x, y = first[indices], second[indices]
    rise, run = y[2:] - y[:-2], x[2:] - x[:-2]
    residuals = np.abs(y[1:-1] - y[:-2] - rise * (x[1:-1] - x[:-2]) / run)
    # Evenly spaced values, such as years, are exact and have no rounding error.
    propagated_error = 0 if np.ptp(run) <= run.min() * 1e-6 else first_error[indices][1:-1] * np.abs(rise / run)
    tolerance = MAX_INTERPOLATION_ERROR * np.abs(rise) + 2 * (second_error[indices][1:-1] + propagated_error)
    return bool((residuals <= tolerance).mean() >= MIN_SMOOTH_FRACTION)
