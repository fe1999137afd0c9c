"""Additional rows of rare target values, which a uniform sample of a large table would lose.

`Sample` stays uniform. Whatever learns from the target adds these rows to its own sample, and weights them by
their inverse inclusion probability (Horvitz-Thompson), so that rates and scores remain those of the table.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.core.facts import fact
from leakcheck.core.options import RunOptions
from leakcheck.stats.arrays import Bools, Floats, Ints, sum_elementwise
from leakcheck.stats.hashing import SeedOffset, hash_uniform
from leakcheck.stats.strata import Strata
from leakcheck.tables.byte_budget import ByteBudget
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import Sample
from leakcheck.tables.target import Target


class Oversampler(Struct, frozen=True):
    """Selects and weights the additional rows of rare strata."""

    target: Target
    strata: Strata
    # By segment: the inclusion probability of a row in the uniform sample.
    uniform_rates: Floats
    # By segment and stratum: the probability that a row is added, independently of the uniform sample.
    added_rates: Floats
    seed: int

    def select_rows(self, rows: Rows) -> Bools:
        """Return a mask of the rows to add."""
        if not self.added_rates.any():
            return np.zeros(len(rows), bool)
        return hash_uniform(rows.positions, self.seed + SeedOffset.OVERSAMPLING) < self._get_added_rates(rows)

    def draw_rows(self, rows: Rows) -> Rows:
        """Return the rows to add."""
        return rows.take(self.select_rows(rows))

    def compute_weights(self, rows: Rows) -> Floats:
        """Return the weight of each row in the union of both samples. It is 1 unless its stratum is rare."""
        uniform, added = self.uniform_rates[rows.segment_ids], self._get_added_rates(rows)
        return uniform / (uniform + added * (1 - uniform))

    def _get_added_rates(self, rows: Rows) -> Floats:
        target_values = self.target.read_values(rows)
        rates = self.added_rates[rows.segment_ids, self.strata.assign_ids(target_values)]
        return np.where(np.isnan(target_values), 0, rates)


class StratumCounts(Struct, frozen=True):
    """The row counts of the target's strata."""

    target: Target
    strata: Strata
    # By segment and stratum: the number of rows in the whole table that have a target value.
    counts: Ints
    seed: int
    # By segment: the fraction of its rows that `sample_bytes` allows.
    max_rates: Floats

    def count_rows(self, segments: Sequence[int]) -> Ints:
        """Return the row count of each stratum in `segments`."""
        counts: Ints = self.counts[list(segments)].sum(axis=0)
        return counts

    def plan_oversampling(
        self, uniform_rates: Floats, subsets: Sequence[Sequence[int]], max_quota: int, row_budget: int
    ) -> Oversampler:
        """Raise each stratum to its quota of expected rows, in each of the disjoint `subsets` of segments."""
        quota = self.strata.compute_quota(max_quota, row_budget)
        uniform_rates, added_rates = np.minimum(uniform_rates, 1), np.zeros(self.counts.shape)
        for segments in map(list, subsets):
            expected = uniform_rates[segments] @ self.counts[segments]
            unsampled = self.count_rows(segments) - expected
            rates = np.divide(quota - expected, unsampled, out=np.zeros(len(expected)), where=unsampled > 0)
            rates = rates.clip(0, 1)
            max_count, added_count = self.max_rates[segments] @ self.counts[segments].sum(axis=1), rates @ unsampled
            added_rates[segments] = rates * (max_count / added_count if added_count > max_count else 1)
        return Oversampler(self.target, self.strata, uniform_rates, added_rates, self.seed)


@fact
def count_strata(
    dataset: Dataset, sample: Sample, target: Target, byte_budget: ByteBudget, options: RunOptions
) -> StratumCounts:
    """Define the strata from the sampled development rows, and count them over the whole table."""
    sampled = target.read_values(sample.rows)[sample.rows.is_in_segments(dataset.layout.development_segments)]
    strata = Strata.from_values(sampled[~np.isnan(sampled)], len(target.classes))
    counts = dataset.fold(
        partial(_count_rows, target, strata, len(dataset.segment_sizes)), sum_elementwise, [target.name]
    )
    return StratumCounts(target, strata, counts, options.seed, byte_budget.max_rates)


def _count_rows(target: Target, strata: Strata, segment_count: int, rows: Rows) -> Ints:
    target_values = target.read_values(rows)
    flat_indices = rows.segment_ids.astype(np.int64) * strata.count + strata.assign_ids(target_values)
    counts = np.bincount(flat_indices[~np.isnan(target_values)], minlength=segment_count * strata.count)
    return counts.reshape(segment_count, strata.count)
