"""Forward selection and backward elimination for least squares, on wide tables with missing values."""

from collections.abc import Iterator

import numpy as np

from leakcheck.stats.arrays import MAX_MAGNITUDE, Bools, Floats, Ints, argsort_descending
from leakcheck.stats.blockwise import iter_block_slices

# Keeps the normal equations solvable for collinear columns, and is too small to change a solution.
_RIDGE_JITTER = 1e-12
# A column whose standard deviation is a smaller fraction of its magnitude is constant up to floating-point error.
_MIN_RELATIVE_STD = 1e-11
# A column with a smaller fraction of its variance unexplained is collinear with the selected columns.
_MIN_RESIDUAL_VARIANCE = 1e-10
# Residual variances within this fraction of the response's sum of squares differ only by floating-point error.
_RESIDUAL_TOLERANCE = 1e-16
# A column is needed if removing it multiplies the residual variance by more than this, which noise does not do.
MAX_RESIDUAL_GROWTH = 1.5
# Backward elimination starts with this many columns above its limit, since a needed one can have a small weight.
EXTRA_COLUMNS = 4
# Each submatrix costs one search, and a few cover the usual patterns of missing values.
MAX_SUBMATRICES = 4
# Every pair of this many columns is tried. Forward selection takes those most correlated with the response.
MAX_PAIRED_COLUMNS = 1000


def mask_defined_values(values: Floats) -> Bools:
    """Return the mask of the `values` that are not NaN, and small enough to be squared."""
    return (values > -MAX_MAGNITUDE) & (values < MAX_MAGNITUDE)


def iter_complete_submatrices(is_present: Bools, min_rows: int) -> Iterator[tuple[Ints, Ints]]:
    """Yield the row and column indices of submatrices that have no missing value and at least `min_rows` rows.

    `is_present` has shape (rows, columns). Each submatrix starts from the columns that the earlier ones lack.
    """
    present_counts = np.count_nonzero(is_present, axis=0)
    is_covered, is_complete = present_counts < min_rows, present_counts == len(is_present)
    order = argsort_descending(present_counts)
    order = order[~(is_covered | is_complete)[order]]
    for _ in range(MAX_SUBMATRICES):
        if is_covered.all():
            return
        row_mask, is_selected = np.ones(len(is_present), bool), is_complete.copy()
        for column in order[np.argsort(is_covered[order], kind="stable")].tolist():
            if np.count_nonzero(narrowed_mask := row_mask & is_present[:, column]) >= min_rows:
                row_mask, is_selected[column] = narrowed_mask, True
        is_covered |= is_selected
        yield np.flatnonzero(row_mask), np.flatnonzero(is_selected)


def _standardize_columns(matrix: Floats) -> Floats:
    """Scale each column to mean 0 and variance 1. A constant column becomes 0."""
    standardized: Floats = matrix - matrix.mean(axis=0)
    stds = np.sqrt(np.einsum("ij,ij->j", standardized, standardized) / len(matrix))
    standardized *= 1 / np.where(stds > _MIN_RELATIVE_STD * np.abs(matrix[0]), stds, np.inf)
    return standardized


def build_normalized_design(matrix: Floats) -> Floats:
    """Standardize the columns, prepend an intercept, and scale each row to norm 1 to bound an outlier's leverage."""
    design = np.column_stack([np.ones(len(matrix)), _standardize_columns(matrix)])
    design /= np.sqrt(np.einsum("ij,ij->i", design, design))[:, None]
    return design


def solve_least_squares(design: Floats, response: Floats) -> Floats:
    """Return the coefficients, from the normal equations."""
    gram = design.T @ design
    gram.flat[:: len(gram) + 1] += _RIDGE_JITTER * gram.trace()
    return np.asarray(np.linalg.solve(gram, design.T @ response), np.float64)


def select_columns_forward(matrix: Floats, rows: Ints, columns: Ints, response: Floats, max_count: int) -> Ints:
    """Return at most `max_count` of `columns`, by forward selection that starts from the best pair.

    `response` has one value for each of the sorted `rows`. A pair comes first because a small difference of two
    large columns correlates with neither of them.
    """
    if len(columns) <= max_count:
        return columns

    def read_standardized(indices: Ints) -> Floats:
        return _standardize_columns(matrix.T[indices, : rows[-1] + 1].take(rows, axis=1).T)

    scaled_response = _standardize_columns(response[:, None])[:, 0] / len(rows)
    blocks = iter_block_slices(len(columns), len(rows))
    covariances = np.concatenate([scaled_response @ read_standardized(columns[block]) for block in blocks])
    strongest = argsort_descending(np.abs(covariances))[:MAX_PAIRED_COLUMNS]
    candidates, covariances = columns[strongest], covariances[strongest]
    standardized = np.hstack(
        [read_standardized(candidates[block]) for block in iter_block_slices(len(candidates), len(rows))]
    )
    gram = standardized.T @ standardized
    gram /= len(rows)
    best_pair = _find_best_pair(gram, covariances)
    selected: list[int] = []
    cholesky, variances = np.zeros((max_count, len(gram))), gram.diagonal().copy()
    for step in range(max_count):
        gains = covariances**2 / np.maximum(variances, _MIN_RESIDUAL_VARIANCE)
        best = best_pair[step] if step < 2 else int(gains.argmax())
        if variances[best] > _MIN_RESIDUAL_VARIANCE:
            cholesky[step] = (gram[best] - cholesky[:, best] @ cholesky) / variances[best] ** 0.5
            covariances = covariances - cholesky[step] * covariances[best] / variances[best] ** 0.5
            variances -= cholesky[step] ** 2
            selected.append(best)
    return np.sort(candidates[selected])


def _find_best_pair(gram: Floats, covariances: Floats) -> tuple[int, int]:
    """Return the two standardized columns that explain most of the response. Only the upper triangle is searched."""
    best_gain, best_pair = -1.0, (0, 0)
    for block in iter_block_slices(len(gram), 2 * len(gram)):
        correlations, first = gram[block, block.start :], covariances[block, None]
        gains = (covariances[block.start :] - correlations * first) ** 2
        gains /= np.maximum(1 - correlations**2, _MIN_RESIDUAL_VARIANCE)
        gains += first**2
        row, column = divmod(int(gains.argmax()), gains.shape[1])
        if gains[row, column] > best_gain:
            best_gain, best_pair = gains[row, column], (block.start + row, block.start + column)
    return best_pair


def select_columns_backward(design: Floats, response: Floats, max_count: int) -> list[int]:
    """Return the columns that survive backward elimination, indexed without the intercept.

    `design` comes from `build_normalized_design`. The result may exceed `max_count` by `EXTRA_COLUMNS`.
    """
    magnitudes = np.abs(solve_least_squares(design, response)[1:])
    selected = [0, *(argsort_descending(magnitudes)[: max_count + EXTRA_COLUMNS] + 1)]

    def compute_residual_variance(columns: list[int]) -> float:
        residuals = response - design[:, columns] @ solve_least_squares(design[:, columns], response)
        return float(residuals @ residuals) / (len(residuals) - len(columns))

    tolerance = _RESIDUAL_TOLERANCE * float(response @ response)
    max_variance = MAX_RESIDUAL_GROWTH * compute_residual_variance(selected) + tolerance
    # Smallest coefficient first, so that the largest of several collinear columns stays.
    for column in selected[:0:-1]:
        if compute_residual_variance(remaining := [other for other in selected if other != column]) <= max_variance:
            selected = remaining
    return [int(column) - 1 for column in selected[1:]]
