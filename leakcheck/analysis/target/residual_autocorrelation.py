"""Tells two series with a common trend from a noisy copy, without a time column.

Sorted by a trending target, the rows are nearly in time order, so another series wanders around any smooth function of
it. The noise of a copy is independent from row to row.
"""

import numpy as np

from leakcheck.stats.arrays import Floats
from leakcheck.stats.ordering import (
    compute_correlation,
    compute_midranks,
    compute_rank_autocorrelation,
    sort_distinct_pairs,
)

# The residuals of a series have this lag-1 autocorrelation around the best polynomial, on any scale.
MIN_AUTOCORRELATION = 0.4
# This degree fits a saturating curve, but few of the turns of a random walk.
POLYNOMIAL_DEGREE = 3
# Any smooth transform is straight in a run of `LOCAL_ROWS` rows, where a series keeps this autocorrelation.
MIN_LOCAL_AUTOCORRELATION = 0.2
LOCAL_ROWS = 25


def is_random_walk_along_target(values: Floats, y: Floats) -> bool:
    """Return whether the residuals of `values` are autocorrelated in the order of `y`. Neither may contain NaN."""
    values, y = sort_distinct_pairs(values, y)
    if len(y) < LOCAL_ROWS:
        return False
    residuals = _compute_local_residuals(values, y)
    # A few exceptions to an exact curve offset the line of their run, which correlates the ranks but not the values.
    autocorrelations = compute_rank_autocorrelation(residuals), compute_correlation(residuals[1:], residuals[:-1])
    if min(autocorrelations) < MIN_LOCAL_AUTOCORRELATION:
        return False
    return all(
        compute_rank_autocorrelation(_compute_polynomial_residuals(response, covariate)) >= MIN_AUTOCORRELATION
        for response in _list_scales(values)
        for covariate in (*_list_scales(y), compute_midranks(y))
    )


def _list_scales(values: Floats) -> list[Floats]:
    minimum = values.min()
    return [values, *([np.log1p(values)] if minimum >= 0 else []), *([np.log(values)] if minimum > 0 else [])]


def _compute_polynomial_residuals(response: Floats, covariate: Floats) -> Floats:
    powers = np.vander((covariate - covariate.mean()) / (covariate.std() or 1), POLYNOMIAL_DEGREE + 1)
    residuals: Floats = response - powers @ np.linalg.lstsq(powers, response)[0]
    return residuals


def _compute_local_residuals(values: Floats, y: Floats) -> Floats:
    run_count = len(y) // LOCAL_ROWS
    runs = np.array([values, y])[:, : len(y) // run_count * run_count].reshape(2, run_count, -1)
    response, covariate = runs - runs.mean(axis=2, keepdims=True)
    variances = np.vecdot(covariate, covariate)
    slopes = np.vecdot(response, covariate) / np.where(variances > 0, variances, 1)
    residuals: Floats = response - slopes[:, None] * covariate
    return residuals.ravel()
