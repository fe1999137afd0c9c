"""Expands binned columns into a few bounded basis functions each, so that one matrix product covers every pair."""

from collections.abc import Iterator, Sequence
from copy import replace

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import Bools, Ints, Matrix
from leakcheck.stats.bins import BinCodes, BinnedColumn
from leakcheck.stats.histograms import HistogramBlock, iter_histogram_blocks

# Each entry is (maximum column count, polynomials per numeric column, indicators per categorical column).
BASIS_SIZE_LIMITS = ((40, 4, 12), (120, 2, 6), (300, 2, 2), (np.inf, 1, 1))
MIN_INDICATOR_ROWS = 10


class Basis(Struct, frozen=True):
    """Basis functions, evaluated on rows. Each has mean 0 and variance about 1, and is 0 for a missing value."""

    # Shape (rows, functions).
    matrix: Matrix
    # For each function: the binned column that it is built from (its source), and that column's feature.
    source_indices: Ints
    feature_indices: Ints
    # Each function's rank within its source: the degree minus one, or the category's rank by frequency.
    function_ranks: Ints
    # Whether each function is a polynomial of degree 2 or more.
    is_nonlinear: Bools
    # Shape (sources, rows).
    codes: BinCodes

    def take_rows(self, selection: Bools | slice) -> Basis:
        """Return the same functions on the selected rows."""
        return replace(self, matrix=self.matrix[selection], codes=self.codes[:, selection])

    def select_linear_functions(self, max_count: int) -> Ints:
        """Return the indices of up to `max_count` linear functions, preferring every source's first to any second."""
        linear_indices = np.flatnonzero(~self.is_nonlinear)
        return np.sort(linear_indices[np.argsort(self.function_ranks[linear_indices], kind="stable")[:max_count]])


def build_basis(columns: Sequence[BinnedColumn], feature_indices: Sequence[int], row_indices: Ints) -> Basis:
    """Evaluate the basis functions of `columns` at `row_indices`. `feature_indices` has one entry per column."""
    max_degree, max_indicators = next(
        (degree, indicators) for max_columns, degree, indicators in BASIS_SIZE_LIMITS if len(columns) <= max_columns
    )
    tables = [np.empty(0, np.float32)] * len(columns)
    for block in iter_histogram_blocks(columns):
        for index, table in zip(block.indices, _iter_function_tables(block, max_degree, max_indicators), strict=True):
            tables[index] = table
    function_counts = [len(table) for table in tables]
    matrix = np.empty((sum(function_counts), len(row_indices)), np.float32)
    codes = np.array([column.codes[row_indices] for column in columns], np.int8).reshape(-1, len(row_indices))
    for column_codes, table, end in zip(codes, tables, np.cumsum(function_counts).tolist(), strict=True):
        table.take(column_codes, axis=1, out=matrix[end - len(table) : end], mode="wrap")
    sources = np.repeat(np.arange(len(columns)), function_counts)
    ranks = np.arange(len(sources)) - np.searchsorted(sources, sources)
    is_numeric = np.array([column.is_ordered for column in columns], bool)[sources]
    return Basis(
        matrix.T, sources, np.array(feature_indices, np.int64)[sources], ranks, is_numeric & (ranks > 0), codes
    )


def _iter_function_tables(block: HistogramBlock, max_degree: int, max_indicators: int) -> Iterator[Matrix]:
    """Yield each column's orthonormal polynomials of the rank, or standardized indicators, by bin.

    Each table has the shape (functions, bins + 1), and ends in the 0 of a missing value.
    """
    fractions, bin_count = block.pooled_fractions, block.bin_count
    if block.is_ordered and bin_count > 2:
        weights = np.sqrt(fractions)[..., None]
        q, r = np.linalg.qr(weights * (2 * block.midranks[..., None] - 1) ** np.arange(min(max_degree + 1, bin_count)))
        signs = np.sign(np.linalg.diagonal(r))[:, None]
        functions = (q * signs / weights).mT[:, 1:]
        is_selected = np.ones(functions.shape[:2], bool)
    else:
        row_counts = block.counts.sum(axis=1)
        is_usable = np.minimum(row_counts, row_counts.sum(axis=1, keepdims=True) - row_counts) >= MIN_INDICATOR_ROWS
        # The two indicators of a binary column are equivalent.
        is_selected = is_usable & (
            np.array([False, True]) if bin_count == 2 else is_usable.cumsum(axis=1) <= max_indicators
        )
        functions = (np.eye(bin_count) - fractions[..., None]) / np.sqrt(fractions * (1 - fractions))[..., None]
    tables = np.zeros((*functions.shape[:2], bin_count + 1), np.float32)
    tables[..., :-1] = functions
    return (table[mask] for table, mask in zip(tables, is_selected, strict=True))


def sum_triple_products(functions: Matrix, feature_indices: Ints, weights: Matrix) -> Matrix:
    """Return the weighted sum of each product of three `functions`, which has shape (functions, rows).

    An entry is zero unless its three `feature_indices` strictly increase.
    """
    sums = np.zeros((len(functions),) * 3, np.float32)
    for index in range(1, len(functions) - 1):
        before, after, weighted = functions[:index], functions[index + 1 :], functions[index] * weights
        products = (before * weighted) @ after.T if len(before) < len(after) else before @ (after * weighted).T
        sums[:index, index, index + 1 :] = products
    is_increasing = feature_indices[:, None] < feature_indices
    masked_sums: Matrix = sums * is_increasing[:, :, None] * is_increasing
    return masked_sums


def standardize_matrix(matrix: Matrix) -> Matrix:
    """Return `matrix` with each column at mean 0 and variance 1. A constant column becomes zeros."""
    centered: Matrix = matrix - matrix.mean(axis=0)
    stds = np.sqrt(np.einsum("ij,ij->j", centered, centered) / len(centered))
    centered *= np.divide(1, stds, where=stds > 1e-3, out=np.zeros_like(stds))
    return centered
