"""Propensity scores, P(row is in the current sample | its values), and the importance weights derived from them."""

import numpy as np
from msgspec import Struct
lazy from sklearn.linear_model import LogisticRegression

from leakcheck.analysis.shift.basis import Basis
from leakcheck.stats.arrays import Bools, Floats, Matrix, argsort_descending
from leakcheck.stats.learner import limit_to_one_thread
from leakcheck.stats.two_sample import compute_column_z_scores

# The model gets one coefficient per this many rows of the smaller sample, up to the maximum.
ROWS_PER_COEFFICIENT = 12
MAX_COEFFICIENTS = 80
MAX_PRODUCT_FUNCTIONS = 60
MAX_PRODUCTS = 12
# The difference between the samples at which a function, or a product of two, is a useful input.
MIN_FUNCTION_Z_SCORE = 1.5
MIN_PRODUCT_Z_SCORE = 4.0
# The weighted reference rows must cover this fraction of the current rows, with this effective sample size.
MIN_COVERAGE_FRACTION = 0.85
MIN_EFFECTIVE_SAMPLE_SIZE = 100
# Weights are clipped here, so that no reference row dominates the estimate.
MAX_IMPORTANCE_WEIGHT = 20


def select_propensity_inputs(basis: Basis, is_current: Bools) -> Matrix:
    """Return the basis functions, and products of two, whose means differ most between the samples."""
    z_scores = np.abs(compute_column_z_scores(basis.matrix, is_current))
    max_count = min(MAX_COEFFICIENTS, int(np.bincount(is_current).min()) // ROWS_PER_COEFFICIENT + 2)
    # Every function of a shifted feature is useful, since together they fit the shape of the shift.
    feature_z_scores = np.zeros(basis.feature_indices.max(initial=0) + 1)
    np.maximum.at(feature_z_scores, basis.feature_indices, z_scores)
    priorities = np.maximum(z_scores, feature_z_scores[basis.feature_indices] / 4)
    indices = argsort_descending(priorities)[:max_count]
    functions = basis.matrix[:, indices[priorities[indices] > MIN_FUNCTION_Z_SCORE]]
    products = select_informative_products(basis, is_current - is_current.mean())
    return np.hstack([functions, products[:, : max_count // 2]])


def select_informative_products(basis: Basis, residuals: Floats) -> Matrix:
    """Return the centered products of two linear functions that correlate most significantly with `residuals`."""
    linear = basis.matrix[:, basis.select_linear_functions(MAX_PRODUCT_FUNCTIONS)]
    sums = np.abs(np.triu((linear.T * residuals.astype(np.float32)) @ linear, 1))
    top_indices = argsort_descending(sums.ravel())[:MAX_PRODUCTS]
    significant_indices = top_indices[sums.ravel()[top_indices] > MIN_PRODUCT_Z_SCORE * np.linalg.norm(residuals)]
    first, second = np.unravel_index(significant_indices, sums.shape)
    products = linear[:, first] * linear[:, second]
    centered: Matrix = products - products.mean(axis=0)
    return centered


def estimate_propensities(inputs: Matrix, is_current: Bools) -> Floats:
    """Return each row's propensity by logistic regression, whose residuals are uncorrelated with every input."""
    if not inputs.shape[1]:
        return np.full(len(is_current), is_current.mean())
    # Weights of 3 divide the penalty by 3, through a parameter that is the same in every scikit-learn release.
    float64_inputs, weights = inputs.astype(float), np.full(len(is_current), 3.0)
    model = LogisticRegression(solver="newton-cholesky", tol=1e-6)
    with limit_to_one_thread():
        model.fit(float64_inputs, is_current, weights)
        propensities: Floats = model.predict_proba(float64_inputs)[:, 1]
    return propensities


class ReweightedMean(Struct, frozen=True):
    """An importance-weighted mean, with its 95% confidence interval."""

    mean: float
    low: float
    high: float


def compute_density_ratios(propensities: Floats, is_current: Bools) -> Floats:
    """Return each row's density in the current sample, divided by its density in the reference sample."""
    ratios: Floats = propensities / np.maximum(1 - propensities, 1e-9) * (1 / is_current.mean() - 1)
    return ratios


def compute_reweighted_mean(values: Floats, density_ratios: Floats, design_effect: float) -> ReweightedMean | None:
    """Return the mean of the reference `values` under the current distribution, or None without enough overlap.

    `density_ratios` average 1 if the reference support covers the current rows, and fall short of 1 by the
    fraction of current rows outside it.
    """
    weights = np.minimum(density_ratios, MAX_IMPORTANCE_WEIGHT)
    if weights.mean() < MIN_COVERAGE_FRACTION or weights.sum() ** 2 < MIN_EFFECTIVE_SAMPLE_SIZE * (weights @ weights):
        return None
    mean = float(np.average(values, weights=weights))
    margin = 1.96 * float(np.sqrt(design_effect * ((weights * (values - mean)) ** 2).sum()) / weights.sum())
    return ReweightedMean(mean, max(mean - margin, 0), mean + margin)
