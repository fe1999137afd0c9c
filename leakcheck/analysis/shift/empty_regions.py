"""Numerical methods that find combinations of individually common values that never occur together."""

from collections.abc import Sequence
from functools import cache, reduce
from itertools import compress
from math import ceil, prod

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import Bools, Floats, Ints, Matrix, argsort_descending
from leakcheck.stats.bins import BinCodes

# A box extends this many bins in each direction from its center.
BOX_RADII = (0, 1, 2, 3, 5, 8)
# A box counts as empty with at most this fraction of the rows, or with one row.
MAX_EMPTY_BOX_FRACTION = 0.001
# A column is constrained by the others if they explain this fraction of its variance.
MIN_EXPLAINED_VARIANCE = 0.8
# In standard deviations of a column: a floor on a constraint's residual, and the smallest weight that is kept.
MIN_RESIDUAL_STD = 0.01
MIN_WEIGHT = 0.05


def score_empty_cells(
    codes: Sequence[BinCodes], bin_counts: Sequence[int], is_numeric: Sequence[bool], min_score: float
) -> Floats:
    """Return, for each grid cell, the row count that an empty box around it would have under independence.

    Each argument has one entry per axis. The result has one more cell per axis, for missing values, which scores 0.
    A score of `min_score` or less may be too low.
    """
    # The first cell of each axis is for missing values.
    padded_shape, cell_ids = [count + 1 for count in bin_counts], np.zeros(len(codes[0]), np.intp)
    for axis_codes, count in zip(codes, padded_shape, strict=True):
        cell_ids = cell_ids * count + axis_codes + 1
    padded_counts = np.bincount(cell_ids, minlength=prod(padded_shape)).reshape(padded_shape)
    counts = padded_counts[(slice(1, None),) * len(codes)].astype(np.float32)
    row_count, axes = max(int(counts.sum()), 1), range(len(bin_counts))
    margins = [counts.sum(axis=tuple(other for other in axes if other != axis)) / row_count for axis in axes]
    scores, max_empty_count = np.zeros(bin_counts, np.float32), max(row_count * MAX_EMPTY_BOX_FRACTION, 1)
    for radius in BOX_RADII if any(is_numeric) else (0,):
        bands = [
            _build_band(count, radius * is_ordered) for count, is_ordered in zip(bin_counts, is_numeric, strict=True)
        ]
        fractions = list(map(np.matmul, bands, margins, strict=True))
        if row_count * prod(float(values.max()) for values in compress(fractions, is_numeric)) <= min_score:
            continue
        observed = counts
        for band in bands:
            observed = (observed.reshape(len(band), -1).T @ band).reshape(*observed.shape[1:], len(band))
        # A larger box contains the smaller one.
        if not (is_empty := observed <= max_empty_count).any():
            break
        expected = reduce(np.multiply.outer, fractions[1:], row_count * fractions[0])
        np.maximum(scores, expected / (observed + 1) * is_empty, out=scores)
        # Categories have no neighbors, so all the unseen ones along an axis form one region. The more categories
        # occur exactly once there, the more probable another is.
        for axis in np.flatnonzero(~np.array(is_numeric)).tolist():
            expected_unseen = (expected * (observed == 0)).sum(axis=axis, keepdims=True)
            singleton_counts = (observed == 1).sum(axis=axis, keepdims=True)
            np.maximum(scores, expected_unseen / (singleton_counts + 1) * (observed == 0), out=scores)
    padded_scores = np.zeros(padded_shape)
    padded_scores[(slice(-1),) * len(codes)] = scores
    return padded_scores


@cache
def _build_band(bin_count: int, radius: int) -> Matrix:
    """Return the matrix that sums the bins within `radius` of each bin."""
    bin_ids = np.arange(bin_count)
    band: Matrix = (np.abs(bin_ids[:, None] - bin_ids) <= radius).astype(np.float32)
    return band


class LinearConstraint(Struct, frozen=True):
    """A weighted sum of columns, plus `offset`, that stays near zero. It is scaled to a standard deviation of 1."""

    column_indices: Ints
    weights: Floats
    offset: float


def find_linear_constraints(values: Floats) -> list[LinearConstraint]:
    """Return the regression residual of each column that the other columns predict well.

    `values` has shape (rows, columns), and no missing value.
    """
    means, stds = values.mean(axis=0), values.std(axis=0)
    standardized = (values - means) / np.where(stds > 0, stds, 1)
    gram = standardized.T @ standardized / len(values) + np.eye(len(stds)) * MIN_RESIDUAL_STD**2
    precision = np.linalg.inv(gram)
    constraints: dict[tuple[int, ...], LinearConstraint] = {}
    for index in argsort_descending(np.diag(precision)):
        if stds[index] == 0 or precision[index, index] * (1 - MIN_EXPLAINED_VARIANCE) < 1:
            continue
        # A weight is kept if it is large enough to matter, and well above its standard error.
        errors = np.sqrt(np.diag(precision) / precision[index, index] / len(values))
        is_kept: Bools = np.abs(precision[index] / precision[index, index]) > np.maximum(MIN_WEIGHT, 4 * errors)
        is_kept[index] = True
        columns = np.flatnonzero(is_kept)
        precision_row = np.linalg.solve(gram[np.ix_(columns, columns)], (columns == index).astype(float))
        if (inverse_variance := float(precision_row[columns == index][0])) * (1 - MIN_EXPLAINED_VARIANCE) >= 1:
            weights = precision_row / np.sqrt(inverse_variance) / stds[columns]
            constraints.setdefault(tuple(columns), LinearConstraint(columns, weights, -float(weights @ means[columns])))
    return list(constraints.values())


def compute_conformal_threshold(scores: Floats, rate: float) -> float:
    """Return the score that an exchangeable new row exceeds with probability at most `max(rate, 1 / len(scores))`."""
    return float(np.sort(scores)[min(ceil((len(scores) + 1) * (1 - rate)), len(scores)) - 1])
