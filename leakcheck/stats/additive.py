"""A fast, coarse additive model with one table of bin means per column, fitted by backfitting."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from leakcheck.stats.arrays import (
    Bools,
    Floats,
    Ints,
    Matrix,
    argsort_descending,
    compute_dense_ranks,
    subsample_evenly,
)
from leakcheck.stats.blockwise import BLOCK_VALUES, count_by_column, iter_block_slices

# The bin or category codes of one column, or with shape (columns, rows) of several.
type Codes = NDArray[np.integer]

# A numeric column gets this many quantile bins, with edges estimated from this many rows.
BIN_COUNT = 8
BIN_EDGE_SAMPLE_ROWS = 300
MAX_COLUMNS = 15
BACKFIT_PASSES = 2
# Each bin mean is shrunk toward 0 by this many pseudo-rows with a residual of 0.
SHRINKAGE_ROWS = 8
# The model has skill if it beats the mean out of fold by this many standard errors.
MIN_SKILL_Z_SCORE = 2


def bin_columns(matrix: Matrix, is_categorical: Bools) -> Codes:
    """Return the bin or category codes of `matrix`, with shape (columns, rows) and 0 for a missing value."""
    codes = np.empty(matrix.shape[::-1], np.int16)
    # The temporary arrays have one byte per value.
    for columns in iter_block_slices(len(codes), len(matrix), 4 * BLOCK_VALUES):
        block, is_category = np.ascontiguousarray(matrix[:, columns].T), is_categorical[columns]
        codes[columns][is_category] = np.fmax(block[is_category], -1) + 1
        codes[columns][~is_category] = _bin_numbers(block[~is_category])
    return codes


def _bin_numbers(block: Matrix) -> Codes:
    sample = np.sort(subsample_evenly(block.T, BIN_EDGE_SAMPLE_ROWS).T)
    present_counts = np.maximum((~np.isnan(sample)).sum(axis=1, keepdims=True), 1)
    edges = np.take_along_axis(sample, np.arange(1, BIN_COUNT) * present_counts // BIN_COUNT, axis=1)
    codes = (~np.isnan(block)).view(np.uint8)
    for edge in edges.T:
        codes += (block > edge[:, None]).view(np.uint8)
    # A frequent value equals several edges, and gets its own bin.
    is_tied = edges[:, 1:] == edges[:, :-1]
    for edge in np.where(is_tied, edges[:, 1:], np.nan).T[is_tied.any(axis=0)]:
        codes += (block >= edge[:, None]).view(np.uint8)
    return codes


def compute_bin_gains(codes: Codes, centered: Floats) -> Floats:
    """Return the squared error that each bin's mean removes from `centered`, with shape (columns, bins).

    `codes` has shape (columns, rows), and `centered` has shape (rows, outputs).
    """
    bin_count = int(codes.max(initial=0)) + 1
    squared_sums = sum(count_by_column(codes, bin_count, output) ** 2 for output in centered.T)
    gains: Floats = squared_sums / np.maximum(count_by_column(codes, bin_count), 1)
    return gains


def select_top_columns(column_codes: Sequence[Codes] | Codes, targets: Floats, count: int) -> Ints:
    """Return the indices of the `count` columns whose gain most exceeds that of noise, strongest first."""
    centered = np.asfortranarray(targets - targets.mean(axis=0))
    null_gain, strengths = centered.var(axis=0).sum(), np.empty(len(column_codes))
    for columns in iter_block_slices(len(column_codes), len(targets)):
        gains = compute_bin_gains(np.asarray(column_codes[columns]), centered)
        degrees_of_freedom = np.maximum(np.count_nonzero(gains, axis=1) - 1, 1)
        strengths[columns] = (gains.sum(axis=1) - degrees_of_freedom * null_gain) / degrees_of_freedom**0.5
    return argsort_descending(strengths)[:count]


def compute_additive_importances(column_codes: Codes, targets: Floats, fold_ids: Ints, group_ids: Ints) -> Floats:
    """Return each column's fraction of the out-of-fold covariance with `targets`, or zeros if there is no skill."""
    centered = targets - targets.mean(axis=0)
    importances, predictions = np.zeros(len(column_codes)), np.zeros_like(centered)
    for fold in np.unique(fold_ids):
        train, held_out = np.flatnonzero(fold_ids != fold), np.flatnonzero(fold_ids == fold)
        if not len(train):
            continue
        selected = select_top_columns(column_codes.take(train, axis=1), centered[train], MAX_COLUMNS)
        tables = fit_bin_means(list(column_codes[selected]), centered, train)
        for column, table in zip(selected, tables, strict=True):
            contribution = table.take(column_codes[column][held_out], axis=0)
            predictions[held_out] += contribution
            importances[column] += max((contribution * centered[held_out]).sum(), 0)
    # The model overfits, so skill is tested by covariance with the target and not by squared error.
    covariances = np.bincount(compute_dense_ranks(group_ids), (predictions * centered).sum(axis=1))
    has_skill = covariances.sum() > MIN_SKILL_Z_SCORE * (2 * covariances.var() * len(covariances)) ** 0.5
    return importances / importances.sum() if has_skill and importances.any() else np.zeros(len(column_codes))


def fit_bin_means(column_codes: Sequence[Codes], centered: Floats, train_indices: Ints) -> list[Floats]:
    """Return one table of shape (bins, outputs) per column. Their sum predicts the centered targets."""
    residuals = centered[train_indices] - centered[train_indices].mean(axis=0)
    tables = [np.zeros((codes.max() + 1, centered.shape[1])) for codes in column_codes]
    train_codes = [codes[train_indices].astype(np.int64) for codes in column_codes]
    for _ in range(BACKFIT_PASSES):
        for codes, table in zip(train_codes, tables, strict=True):
            residuals += table.take(codes, axis=0)
            sums = np.array([np.bincount(codes, output, len(table)) for output in residuals.T]).T
            table[:] = sums / (np.bincount(codes, minlength=len(table)) + SHRINKAGE_ROWS)[:, None]
            residuals -= table.take(codes, axis=0)
    return tables
