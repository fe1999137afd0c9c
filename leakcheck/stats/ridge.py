"""Ridge regression on the Gram matrix, which is small when rows outnumber columns."""

from collections.abc import Sequence

import numpy as np

from leakcheck.stats.arrays import Floats, Matrix

CANDIDATE_PENALTIES = np.logspace(-1, 4, 11)
# Each fitted degree of freedom counts this many times, or a wide table would be fitted with no penalty.
GCV_INFLATION_FACTOR = 1.2
# With more columns, the Gram matrix and its factorization take longer than iterating to this tolerance.
MAX_GRAM_COLUMNS = 800
RELATIVE_TOLERANCE = 1e-5


def fit_ridge(inputs: Matrix, targets: Floats, row_weights: Floats) -> Floats:
    """Return the coefficients, of shape (inputs, targets), at the best of `CANDIDATE_PENALTIES`.

    The last column of `inputs` must be all ones. Its coefficient is the intercept, which is not penalized.
    """
    input_means, target_means = (np.average(values, axis=0, weights=row_weights) for values in (inputs, targets))
    root_weights = np.sqrt(row_weights)[:, None]
    coefficients = _solve_ridge(
        (inputs - input_means) * root_weights, (targets - target_means) * root_weights, CANDIDATE_PENALTIES
    )
    coefficients[-1] = target_means - input_means @ coefficients
    return coefficients


def compute_ridge_residuals(inputs: Matrix, targets: Sequence[Floats]) -> list[Floats]:
    """Return the centered residuals of each of `targets`, regressed in float32 on the centered `inputs`.

    The penalty grows with the column count, as the fitted noise does.
    """
    centered = np.column_stack(targets) - np.mean(targets, axis=1)
    penalty, cross_products = 1.0 + inputs.shape[1], inputs.T @ centered.astype(np.float32)
    if inputs.shape[1] <= MAX_GRAM_COLUMNS:
        coefficients = np.linalg.solve(inputs.T @ inputs + penalty * np.eye(inputs.shape[1]), cross_products)
    else:
        coefficients = np.column_stack([_solve_iteratively(inputs, column, penalty) for column in cross_products.T])
    residuals = centered - inputs @ coefficients.astype(np.float32)
    return list((residuals - residuals.mean(axis=0)).T.copy())


def _solve_iteratively(inputs: Matrix, cross_products: Matrix, penalty: float) -> Matrix:
    """Solve the normal equations by conjugate gradients. A penalty this large makes them converge in a few steps."""
    coefficients, residual = np.zeros_like(cross_products), cross_products
    direction, squared_norm = residual, float(residual @ residual)
    max_squared_norm = RELATIVE_TOLERANCE**2 * squared_norm
    for _ in range(len(coefficients)):
        if squared_norm <= max_squared_norm:
            break
        product = (inputs @ direction) @ inputs + penalty * direction
        step = squared_norm / float(direction @ product)
        coefficients, residual = coefficients + step * direction, residual - step * product
        previous, squared_norm = squared_norm, float(residual @ residual)
        direction = residual + squared_norm / previous * direction
    return coefficients


def _solve_ridge(inputs: Matrix | Floats, targets: Floats, penalties: Floats) -> Floats:
    """Return the coefficients for centered data, at the penalty that generalized cross-validation prefers.

    One eigendecomposition of the Gram matrix serves every penalty, whereas `RidgeCV` decomposes all the rows.
    """
    gram = (inputs.T @ inputs).astype(float, copy=False)
    cross_products = inputs.T @ targets.astype(inputs.dtype, copy=False)
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    projections = eigenvectors.T @ cross_products
    inverses = 1 / (eigenvalues + penalties[:, None])
    squared_errors = (targets**2).sum() - (2 * inverses - eigenvalues * inverses**2) @ (projections**2).sum(axis=1)
    degrees_of_freedom = np.maximum(len(inputs) - 1 - GCV_INFLATION_FACTOR * inverses @ eigenvalues, 1e-3)
    best_index = (squared_errors / degrees_of_freedom**2).argmin()
    coefficients: Floats = eigenvectors @ (inverses[best_index, :, None] * projections)
    return coefficients
