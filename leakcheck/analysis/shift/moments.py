"""Measures dependence between columns as mean products of basis functions, and tests where two samples differ in it.

Each sample is standardized separately, so the mean product of two functions is their correlation.
"""

from functools import cached_property
from math import comb

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.basis import Basis, standardize_matrix, sum_triple_products
from leakcheck.stats.arrays import Bools, Ints, Matrix, argsort_descending
from leakcheck.stats.dependence import SamplingDesign
from leakcheck.stats.two_sample import MeanDifference, compute_mean_difference

# The cost of the triple products is cubic in this.
MAX_TRIPLE_FUNCTIONS = 32
MAX_TRIPLE_ROWS = 4_000
# Of each family of products, only this many, with the largest differences, are tested.
MAX_TESTED_PRODUCTS = 40


class CrossMoments(Struct, frozen=True, dict=True):
    """The mean products of two and of three basis functions, in one sample."""

    basis: Basis

    @cached_property
    def standardized_matrix(self) -> Matrix:
        return standardize_matrix(self.basis.matrix)

    @cached_property
    def pair_moments(self) -> Matrix:
        """The correlation matrix, with zeros below the diagonal and between two functions of one feature."""
        matrix, features = self.standardized_matrix, self.basis.feature_indices
        correlations: Matrix = matrix.T @ matrix
        correlations /= np.float32(len(matrix))
        correlations *= features[:, None] < features
        return correlations

    @cached_property
    def triple_functions(self) -> Ints:
        return self.basis.select_linear_functions(MAX_TRIPLE_FUNCTIONS)

    @cached_property
    def triple_moments(self) -> Matrix:
        """Each axis follows `triple_functions`. An entry is zero unless its three feature indices increase."""
        row_indices = np.random.default_rng(0).permutation(len(self.standardized_matrix))[:MAX_TRIPLE_ROWS]
        functions = self.standardized_matrix.T[self.triple_functions][:, np.sort(row_indices)]
        weights = np.full(len(row_indices), 1 / len(row_indices), np.float32)
        return sum_triple_products(functions, self.basis.feature_indices[self.triple_functions], weights)


class MomentChange(Struct, frozen=True):
    """A product of two or three basis functions whose mean differs between the samples."""

    function_indices: tuple[int, ...]
    reference_mean: float
    current_mean: float
    p_value: float

    @property
    def magnitude(self) -> float:
        return abs(self.current_mean - self.reference_mean)


def find_moment_changes(
    reference: CrossMoments,
    current: CrossMoments,
    design: SamplingDesign,
    is_usable: Bools,
    alpha: float,
    min_change: float,
) -> list[MomentChange]:
    """Return the significant changes of at least `min_change`: pairs before triples, and then the largest first.

    `is_usable` selects the basis functions. Linear pairs, which are the most likely to change, get half of `alpha`.
    """
    triple_functions = reference.triple_functions
    is_linear, is_in_triple = is_usable & ~reference.basis.is_nonlinear, is_usable[triple_functions]
    pairs = _rank_changes(current.pair_moments - reference.pair_moments, is_usable, min_change)
    triples = _rank_changes(current.triple_moments - reference.triple_moments, is_in_triple, min_change)
    is_linear_pair = is_linear[pairs].all(axis=1)
    # Each family's candidates, and its fraction of alpha with a Bonferroni correction.
    families = (
        (pairs[is_linear_pair], 0.5 / max(comb(int(is_linear.sum()), 2), 1)),
        (pairs[~is_linear_pair], 0.3 / max(comb(int(is_usable.sum()), 2), 1)),
        (triple_functions[triples], 0.2 / max(comb(int(is_in_triple.sum()), 3), 1)),
    )
    changes = [
        change
        for candidates, alpha_fraction in families
        for indices in candidates[:MAX_TESTED_PRODUCTS]
        if (change := _evaluate_product(indices, reference, current, design, alpha * alpha_fraction))
        and change.magnitude >= min_change
    ]
    return sorted(changes, key=lambda change: (len(change.function_indices), -change.magnitude))


def _rank_changes(changes: Matrix, is_usable: Bools, min_change: float) -> Ints:
    """Return the indices of the large `changes` among usable functions, largest first, with one row for each."""
    magnitudes = np.abs(changes).ravel()
    flat_indices = np.flatnonzero(magnitudes >= min_change)
    indices = np.column_stack(np.unravel_index(flat_indices, changes.shape))
    is_kept = is_usable[indices].all(axis=1)
    ranked: Ints = indices[is_kept][argsort_descending(magnitudes[flat_indices[is_kept]])]
    return ranked


def _evaluate_product(
    indices: Ints, reference: CrossMoments, current: CrossMoments, design: SamplingDesign, alpha: float
) -> MomentChange | None:
    """Return the change in the product of the functions at `indices`, if it is significant on two scales.

    Standardizing per sample discounts a small marginal shift. The pooled scale discounts a rare value that one
    sample happens to lack.
    """
    per_sample = np.concatenate(
        [moments.standardized_matrix[:, indices].prod(axis=1, dtype=float) for moments in (reference, current)]
    )
    pooled = np.concatenate(
        [moments.basis.matrix[:, indices].prod(axis=1, dtype=float) for moments in (reference, current)]
    )
    differences = compute_mean_difference(per_sample, design), compute_mean_difference(pooled, design)
    difference = max(differences, key=MeanDifference.compute_p_value)
    if difference.compute_p_value() >= alpha:
        return None
    factors = np.vstack([reference.basis.matrix[:, indices], current.basis.matrix[:, indices]], dtype=float)
    design_effect = design.with_autocorrelation_from(*factors.T).estimate_design_effect(pooled)
    if (p_value := difference.compute_p_value(design_effect)) >= alpha:
        return None
    reference_mean, current_mean = per_sample[~design.is_current].mean(), per_sample[design.is_current].mean()
    return MomentChange(tuple(indices.tolist()), float(reference_mean), float(current_mean), p_value)
