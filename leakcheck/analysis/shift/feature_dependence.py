"""Selects the pairs and triples of columns that are dependent enough to search for empty regions."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.moments import CrossMoments
from leakcheck.stats.arrays import Bools, Floats, Ints, argsort_descending

# Each column contributes its strongest partners, so that one correlated cluster cannot take every pair.
PARTNERS_PER_COLUMN = 3
MAX_PAIRS = 60
MAX_TRIPLES = 3
# A mean product of three functions above this indicates a dependence that no two of them have.
MIN_TRIPLE_MOMENT = 0.25


def _compute_null_bounds(degrees_of_freedom: Floats | Ints) -> Floats:
    """Bound a sum of squared correlations times the row count, which is chi-squared under independence."""
    bounds: Floats = degrees_of_freedom + 4 * np.sqrt(2 * degrees_of_freedom) + 10
    return bounds


class FeatureDependence(Struct, frozen=True, dict=True):
    """The dependence between those sources of the basis (here, "columns") for which `is_usable` is true."""

    moments: CrossMoments
    is_usable: Bools

    @cached_property
    def strengths(self) -> Floats:
        """For each pair of columns, the sum of their functions' squared correlations, minus a bound on its noise."""
        basis, strengths = self.moments.basis, np.zeros((len(self.is_usable),) * 2)
        sources, starts, function_counts = np.unique(basis.source_indices, return_index=True, return_counts=True)
        squares = np.square(self.moments.pair_moments)
        if len(sources) < len(squares):
            squares = np.add.reduceat(np.add.reduceat(squares, starts, axis=1), starts, axis=0)
        row_count = len(basis.matrix)
        first, second = np.divmod(
            np.flatnonzero(squares > _compute_null_bounds(np.ones(1))[0] / row_count), len(squares)
        )
        null_bounds = _compute_null_bounds(function_counts[first] * function_counts[second]) / row_count
        rows, columns = sources[first], sources[second]
        excesses = np.maximum(squares[first, second] - null_bounds, 0) * (
            self.is_usable[rows] & self.is_usable[columns]
        )
        strengths[rows, columns] = strengths[columns, rows] = excesses
        return strengths

    @cached_property
    def ranked_columns(self) -> list[int]:
        """The usable columns, in descending order of their strongest dependence."""
        return [index for index in argsort_descending(self._max_strengths).tolist() if self.is_usable[index]]

    @cached_property
    def _max_strengths(self) -> Floats:
        return np.asarray(self.strengths.max(axis=1, initial=0))

    @property
    def dependent_pairs(self) -> list[tuple[int, ...]]:
        """The first `MAX_PAIRS` of `ranked_pairs`."""
        return self.ranked_pairs[:MAX_PAIRS]

    @cached_property
    def ranked_pairs(self) -> list[tuple[int, ...]]:
        """Each column with its strongest partners: every column's first before any column's second."""
        order = self.ranked_columns[: np.count_nonzero(self._max_strengths)]
        remaining, candidates = self.strengths[order], list[tuple[int, int]]()
        for _ in range(PARTNERS_PER_COLUMN if order else 0):
            partners = remaining.argmax(axis=1)
            remaining[np.arange(len(order)), partners] = -1
            candidates += zip(order, partners.tolist(), strict=True)
        pairs = dict.fromkeys(tuple(sorted(pair)) for pair in candidates if self.strengths[pair])
        return list(pairs)

    def find_dependent_triples(self) -> list[tuple[int, ...]]:
        """Return up to `MAX_TRIPLES` pairwise dependent triples, and as many with a three-way dependence."""
        triples = self._find_pairwise_triples()[:MAX_TRIPLES] + self._find_three_way_triples()[:MAX_TRIPLES]
        return list(dict.fromkeys(triples))

    def _find_pairwise_triples(self) -> list[tuple[int, ...]]:
        """Return triples such as coordinates on a sphere, in descending order of their weakest pair's strength."""
        triple_strengths = {}
        for first, second in self.dependent_pairs:
            min_strengths = self.strengths[[first, second]].min(axis=0, initial=self.strengths[first, second])
            if min_strengths.max() > 0:
                triple_strengths[tuple(sorted((first, second, int(min_strengths.argmax()))))] = min_strengths.max()
        return sorted(triple_strengths, key=lambda triple: -triple_strengths[triple])

    def _find_three_way_triples(self) -> list[tuple[int, ...]]:
        """Return triples such as the inputs and output of an XOR, in descending order of their moment."""
        magnitudes = np.abs(self.moments.triple_moments)
        candidates = np.argwhere(magnitudes > MIN_TRIPLE_MOMENT)
        ranked = candidates[argsort_descending(magnitudes[tuple(candidates.T)])]
        columns = self.moments.basis.source_indices[self.moments.triple_functions][ranked]
        return list(dict.fromkeys(map(tuple, columns[self.is_usable[columns].all(axis=1)].tolist())))
