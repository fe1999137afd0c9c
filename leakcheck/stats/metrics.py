"""Weighted AUC and R², and a jackknife interval for the score difference of two predictions of the same rows."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import Bools, Floats, Ints, find_run_starts

# Takes target values, predictions, and a (replicates, rows) matrix of weights. Returns one score per replicate,
# or NaN where the score is undefined.
MetricFunction = Callable[[Floats, Floats, Floats], Floats]

# The jackknife omits one block of groups at a time. More blocks would barely reduce its variance.
MAX_JACKKNIFE_BLOCKS = 40
MIN_JACKKNIFE_BLOCKS = 5
# With fewer positive or negative rows, the AUC of a class is too noisy to report.
MIN_CLASS_ROWS = 5


class ScoreDifference(Struct, frozen=True):
    """The scores of two predictions of the same rows."""

    first_score: float
    second_score: float
    # The 95% interval of `first_score - second_score`.
    low: float
    high: float


def compute_r_squared(target_values: Floats, predictions: Floats, weights: Floats) -> Floats:
    """Return the R² of `predictions` for each row of `weights`."""
    scale = np.abs(target_values).max() or 1
    target_values, predictions = target_values / scale, predictions / scale
    centered = target_values - target_values.mean()
    total_squares = weights @ centered**2 - _divide_or_nan((weights @ centered) ** 2, weights.sum(axis=1))
    return 1 - _divide_or_nan(weights @ (target_values - predictions) ** 2, total_squares)


def compute_binary_auc(is_positive: Bools, scores: Floats, weights: Floats) -> Floats:
    """Return the Mann-Whitney AUC of `scores`, which has no NaN, for each row of `weights`. A tie counts as half."""
    order = np.argsort(scores)
    tie_starts, negatives = find_run_starts(scores[order]), weights.take(order, axis=1)
    positives = negatives * is_positive[order]
    negatives -= positives
    if len(tie_starts) < len(scores):
        positives, negatives = (np.add.reduceat(subset, tie_starts, axis=1) for subset in (positives, negatives))
    concordant = (
        np.einsum("ij,ij->i", positives, negatives.cumsum(axis=1)) - np.einsum("ij,ij->i", positives, negatives) / 2
    )
    return _divide_or_nan(concordant, positives.sum(axis=1) * negatives.sum(axis=1))


def compute_auc(target_values: Floats, predictions: Floats, weights: Floats) -> Floats:
    """Return the AUC for each row of `weights`. For (rows, classes) `predictions`, the weighted one-vs-rest mean."""
    scores_by_class = {1: predictions} if predictions.ndim == 1 else dict(enumerate(predictions.T))
    total, total_weight = np.zeros(len(weights)), 0.0
    for class_index, scores in scores_by_class.items():
        is_positive = target_values == class_index
        if min(positive_count := is_positive.sum(), len(target_values) - positive_count) < MIN_CLASS_ROWS:
            continue
        class_weight = weights[0, is_positive].sum()
        total += class_weight * compute_binary_auc(is_positive, scores, weights)
        total_weight += class_weight
    return _divide_or_nan(total, np.full(len(weights), total_weight))


def estimate_score_difference(
    metric: MetricFunction,
    target_values: Floats,
    first_predictions: Floats,
    second_predictions: Floats,
    group_ids: Ints,
    fold_ids: Ints,
    row_weights: Floats,
) -> ScoreDifference | None:
    """Score both predictions, with a delete-a-block jackknife interval. Return None if it cannot be estimated.

    Groups with consecutive `group_ids` are omitted together, so number them in time order if there is one.
    `fold_ids` identifies the models that predicted each row. Resampling groups does not capture the variance
    between fits, so the interval widens if the folds differ by more than the groups explain.
    """
    distinct, ranks = np.unique(group_ids, return_inverse=True)
    block_count = min(len(distinct), MAX_JACKKNIFE_BLOCKS)
    if block_count < MIN_JACKKNIFE_BLOCKS:
        return None
    block_ids = ranks * block_count // len(distinct)
    # The first row of weights omits nothing. Each of the others omits one block or one fold.
    masks = [block_ids != np.arange(-1, block_count)[:, None], fold_ids != np.unique(fold_ids)[:, None]]
    weights = np.vstack(masks) * row_weights
    first_scores = metric(target_values, first_predictions, weights)
    second_scores = metric(target_values, second_predictions, weights)
    difference, by_block, by_fold = np.split(first_scores - second_scores, [1, block_count + 1])
    if not np.isfinite(by_block).all():
        return None
    standard_error = np.fmax(*(replicates.std() * (len(replicates) - 1) ** 0.5 for replicates in (by_block, by_fold)))
    low, high = difference + np.array([-1, 1]) * compute_t_quantile(block_count - 1, 0.975) * standard_error
    return ScoreDifference(float(first_scores[0]), float(second_scores[0]), float(low), float(high))


def compute_t_quantile(degrees_of_freedom: int, probability: float) -> float:
    """Approximate Student's t quantile by its Cornish-Fisher expansion, which saves importing SciPy.

    At a `probability` of 0.975, the error is under 0.001 from 4 degrees of freedom on.
    """
    z = NormalDist().inv_cdf(probability)
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return float(sum(term / degrees_of_freedom**order for order, term in enumerate(terms)))


def _divide_or_nan(numerator: Floats, denominator: Floats) -> Floats:
    return numerator / np.where(denominator > 0, denominator, np.nan)
