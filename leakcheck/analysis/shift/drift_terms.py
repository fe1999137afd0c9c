"""Searches for terms: functions of the features on which the target's slope may have changed."""

from collections.abc import Iterator, Sequence
from copy import replace
from functools import cached_property
from math import comb
from typing import Literal

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.basis import Basis, sum_triple_products
from leakcheck.stats.arrays import Floats, Ints, Matrix, argsort_descending

MAX_PAIR_FUNCTIONS = 60
MAX_TRIPLE_FUNCTIONS = 16
# Of each type of term, only this many, with the highest score statistics, are tested.
MAX_TESTED_TERMS = 4
# The smaller sample must have this many rows per parameter of a fitted term.
ROWS_PER_COEFFICIENT = 20
ROWS_PER_BIN = 10

# In order: one basis function, a step function of one column, a product of functions, the model's prediction,
# and a linear combination of functions.
type TermType = Literal["feature", "shape", "interaction", "strength", "many"]


class DriftTerm(Struct, frozen=True):
    """A function of the features, with one of `values` per row, to be tested at `alpha_fraction` times alpha."""

    term_type: TermType
    # The basis functions to which a change is attributed.
    function_indices: tuple[int, ...]
    values: Floats
    alpha_fraction: float
    # The parameters that were fitted to compute `values`.
    parameter_count: int = 1


def orthogonalize_term(term: DriftTerm, other_terms: Sequence[DriftTerm]) -> DriftTerm:
    """Return the residual of `term` after a least-squares regression on `other_terms`."""
    inputs = np.column_stack([np.ones(len(term.values)), *(other.values for other in other_terms)])
    return replace(term, values=term.values - inputs @ np.linalg.lstsq(inputs, term.values, rcond=None)[0])


class DriftTermSearch(Struct, frozen=True, dict=True):
    """Ranks terms by their score: the dot product of their values with the per-row `score_contributions`.

    Each `iter_*` method divides its `alpha_fraction` among all the terms that it searched (Bonferroni).
    """

    basis: Basis
    score_contributions: Matrix
    score_variances: Matrix
    min_sample_size: int

    @cached_property
    def score_statistics(self) -> Matrix:
        """The squared z-score of each basis function."""
        matrix = self.basis.matrix
        variances = self.score_variances @ np.square(matrix) + 1e-9
        statistics: Matrix = np.square(self.score_contributions @ matrix) / variances
        return statistics

    def iter_function_terms(self, alpha_fraction: float) -> Iterator[DriftTerm]:
        """Yield single basis functions. Linear and nonlinear ones each get half of `alpha_fraction`."""
        is_nonlinear = self.basis.is_nonlinear
        for index in _find_top_indices(self.score_statistics):
            family_size = (is_nonlinear == is_nonlinear[index]).sum()
            yield DriftTerm("feature", (index,), self._compute_product([index]), alpha_fraction / 2 / family_size)

    def iter_binned_terms(self, alpha_fraction: float) -> Iterator[DriftTerm]:
        """Yield terms with one fitted value per bin of a column, which fit any curve or set of categories."""
        sources, first_functions = np.unique(self.basis.source_indices, return_index=True)
        weights = self.score_contributions.astype(float), self.score_variances.astype(float)
        # The first bin is for missing values.
        sums, variances = np.empty((2, len(sources), width := int(self.basis.codes.max(initial=0)) + 2))
        for index, source in enumerate(sources.tolist()):
            codes = np.add(self.basis.codes[source], 1, dtype=np.intp)
            sums[index], variances[index] = (np.bincount(codes, row_weights, width) for row_weights in weights)
        bin_counts, bin_values = np.count_nonzero(variances, axis=1), sums / np.maximum(variances, 1e-12)
        candidates = np.flatnonzero((bin_counts > 2) & (bin_counts <= self.min_sample_size / ROWS_PER_BIN))
        statistics = (np.vecdot(bin_values, sums) - bin_counts)[candidates] / bin_counts[candidates] ** 0.5
        for index in candidates[argsort_descending(statistics)[:MAX_TESTED_TERMS]].tolist():
            values, function_index = (
                bin_values[index][self.basis.codes[sources[index]] + 1],
                int(first_functions[index]),
            )
            yield DriftTerm(
                "shape", (function_index,), values, alpha_fraction / len(candidates), int(bin_counts[index])
            )

    def iter_pair_terms(self, alpha_fraction: float) -> Iterator[DriftTerm]:
        """Yield products of two linear functions of different features."""
        indices = self.basis.select_linear_functions(MAX_PAIR_FUNCTIONS)
        linear, features = self.basis.matrix[:, indices], self.basis.feature_indices[indices]
        squares = linear * linear
        variances = (squares.T * self.score_variances) @ squares + 1e-9
        statistics = ((linear.T * self.score_contributions) @ linear) ** 2 / variances
        yield from self._iter_interactions(indices, statistics * (features[:, None] < features), alpha_fraction)

    def iter_triple_terms(self, alpha_fraction: float) -> Iterator[DriftTerm]:
        """Yield products of three linear functions of different features."""
        indices = self.basis.select_linear_functions(MAX_TRIPLE_FUNCTIONS)
        functions, features = self.basis.matrix.T[indices], self.basis.feature_indices[indices]
        sums = sum_triple_products(functions, features, self.score_contributions)
        yield from self._iter_interactions(indices, np.abs(sums), alpha_fraction)

    def iter_multivariate_terms(self, alpha_fraction: float) -> Iterator[DriftTerm]:
        """Yield the linear combination with the highest score statistic, in which many small changes add up."""
        indices = self.basis.select_linear_functions(MAX_PAIR_FUNCTIONS)
        if 1 < len(indices) <= self.min_sample_size / ROWS_PER_COEFFICIENT:
            linear = self.basis.matrix[:, indices]
            penalty = np.eye(len(indices)) * 1e-4 * self.score_variances.sum()
            covariance = (linear.T * self.score_variances) @ linear + penalty
            values = linear @ np.linalg.solve(covariance, self.score_contributions @ linear)
            top_indices = indices[argsort_descending(self.score_statistics[indices])[:3]]
            yield DriftTerm("many", tuple(top_indices.tolist()), values.astype(float), alpha_fraction, len(indices))

    def _iter_interactions(self, indices: Ints, statistics: Matrix, alpha_fraction: float) -> Iterator[DriftTerm]:
        for flat_index in _find_top_indices(statistics):
            factors = indices[list(np.unravel_index(flat_index, statistics.shape))].tolist()
            term_fraction = alpha_fraction / comb(len(indices), statistics.ndim)
            yield DriftTerm("interaction", tuple(factors), self._compute_product(factors), term_fraction)

    def _compute_product(self, function_indices: list[int]) -> Floats:
        product: Floats = self.basis.matrix[:, function_indices].prod(axis=1, dtype=float)
        return product


def _find_top_indices(statistics: Matrix) -> list[int]:
    """Return the flat indices of the highest positive `statistics`."""
    flat = statistics.ravel()
    return [index for index in argsort_descending(flat)[:MAX_TESTED_TERMS].tolist() if flat[index] > 0]
