"""The features of each primary sample pair as one basis matrix, for the multivariate tests."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.basis import Basis, build_basis
from leakcheck.analysis.shift.marginals import Marginal, Marginals
from leakcheck.analysis.shift.moments import CrossMoments
from leakcheck.analysis.shift.sample_pairs import SamplePair, SamplePairs
from leakcheck.core.facts import fact
from leakcheck.core.options import RunOptions
from leakcheck.stats.arrays import Ints
from leakcheck.stats.dependence import SamplingDesign
from leakcheck.stats.hashing import sample_indices

# Each sample is subsampled to this many values, within these bounds on its row count.
VALUES_PER_SAMPLE = 200_000
MIN_ROWS = 3_000
MAX_ROWS = 12_000
# The pair count is quadratic in the column count, so the multivariate tests omit any further columns.
MAX_COLUMNS = 1_500


class BasisExpansion(Struct, frozen=True, dict=True):
    """The basis functions of every marginal, on a subsample of `sample_pair` with the reference rows first."""

    sample_pair: SamplePair
    # Indexed by `basis.source_indices`.
    marginals: tuple[Marginal, ...]
    # Indices into the rows of `sample_pair`.
    row_indices: Ints
    design: SamplingDesign
    basis: Basis

    @property
    def sample_row_indices(self) -> Ints:
        """The same rows, as indices into `sample_pair.sample`."""
        return self.sample_pair.row_indices[self.row_indices]

    @cached_property
    def reference_moments(self) -> CrossMoments:
        return CrossMoments(self.basis.take_rows(slice(self.design.sample_sizes[0])))

    @cached_property
    def current_moments(self) -> CrossMoments:
        return CrossMoments(self.basis.take_rows(slice(self.design.sample_sizes[0], None)))

    def get_marginal(self, function_index: int) -> Marginal:
        """Return the marginal that a basis function is built from."""
        return self.marginals[int(self.basis.source_indices[function_index])]

    def get_column_names(self, function_indices: tuple[int, ...]) -> tuple[str, ...]:
        """Return the distinct columns that the basis functions are built from."""
        return tuple(dict.fromkeys(self.get_marginal(index).name for index in function_indices))


class BasisExpansions(Struct, frozen=True):
    """The expansion of each primary sample pair."""

    by_sample_pair: Mapping[SamplePair, BasisExpansion]


@fact
def expand_features(sample_pairs: SamplePairs, marginals: Marginals, options: RunOptions) -> BasisExpansions:
    """Expand the marginals of each primary sample pair."""
    pairs = sample_pairs.primary_pairs
    return BasisExpansions(
        {pair: build_expansion(pair, marginals.by_sample_pair[pair], options.seed) for pair in pairs}
    )


def build_expansion(sample_pair: SamplePair, marginals: tuple[Marginal, ...], seed: int) -> BasisExpansion:
    """Expand the first `MAX_COLUMNS` of `marginals`, on a subsample of `sample_pair`."""
    marginals = marginals[:MAX_COLUMNS]
    max_rows = int(np.clip(VALUES_PER_SAMPLE // max(len(marginals), 1), MIN_ROWS, MAX_ROWS))
    positions, is_current = sample_pair.sample.positions[sample_pair.row_indices], sample_pair.design.is_current
    subsets = np.flatnonzero(~is_current), np.flatnonzero(is_current)
    row_indices = np.concatenate([subset[sample_indices(max_rows, positions[subset], seed)] for subset in subsets])
    index_by_name = {column.name: index for index, column in enumerate(sample_pair.features)}
    feature_indices = [index_by_name[marginal.name] for marginal in marginals]
    basis = build_basis([marginal.binned for marginal in marginals], feature_indices, row_indices)
    return BasisExpansion(sample_pair, marginals, row_indices, sample_pair.design.take(row_indices), basis)
