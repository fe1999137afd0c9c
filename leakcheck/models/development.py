"""The development rows, which may inform advice about features, and their cross-validation folds."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from leakcheck.core.facts import UnavailableError, fact
from leakcheck.core.limits import ExecutionLimits
from leakcheck.core.options import RunOptions
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Floats, Ints, compute_dense_ranks, compute_ordinal_ranks, find_first_occurrences
from leakcheck.stats.hashing import hash_uniform
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import Grouping, encode_groups
from leakcheck.tables.rare_target_rows import StratumCounts
from leakcheck.tables.rows import Rows, concatenate_rows
from leakcheck.tables.sample import ClusterSampler, Sample
from leakcheck.tables.target import Target

FOLD_COUNT = 3
MIN_DEVELOPMENT_ROWS = 12
# A rarer target value is oversampled to this many rows, enough to resolve 1% of exceptions to a rule.
ROWS_PER_STRATUM = 500
# With many classes the quota shrinks, so that the sample at most doubles.
MAX_ADDED_ROWS = ExecutionLimits().sample_rows


class DevelopmentSet(Struct, frozen=True):
    """The sampled development rows that have a target value, assigned to folds."""

    rows: Rows
    target_values: Floats
    # Each row's cluster, from `Grouping.assign_clusters`.
    cluster_ids: Ints
    # No cluster is in two folds. When the spec predicts a later period, each fold is a time block.
    fold_ids: Ints
    # The group ids of each declared column, the coarsest column first.
    group_ids: Sequence[Ints]
    # Less than 1 for the oversampled rows of a rare target value. Any rate or score must apply them.
    weights: Floats
    # The development rows that have a target value, sampled or not.
    population_size: int

    def take(self, indices: Ints, weights: Floats) -> DevelopmentSet:
        """Return the rows at the sorted `indices`, with new `weights`."""
        rows, cluster_ids = self.rows.take(indices), compute_dense_ranks(self.cluster_ids[indices])
        group_ids = [compute_dense_ranks(ids[indices]) for ids in self.group_ids]
        y, fold_ids = self.target_values[indices], self.fold_ids[indices]
        return DevelopmentSet(rows, y, cluster_ids, fold_ids, group_ids, weights, self.population_size)


@fact
def build_development_set(
    dataset: Dataset,
    sample: Sample,
    sampler: ClusterSampler,
    stratum_counts: StratumCounts,
    target: Target,
    grouping: Grouping,
    spec: Spec,
    options: RunOptions,
) -> DevelopmentSet:
    """Take the labeled development rows of `sample`, oversample rare target values, and assign the folds."""
    segment_ids = dataset.layout.development_segments
    oversampler = stratum_counts.plan_oversampling(sampler.row_rates, [segment_ids], ROWS_PER_STRATUM, MAX_ADDED_ROWS)
    rows = select_labeled_rows(target, segment_ids, sample.rows)
    if oversampler.added_rates.any():
        rows = concatenate_rows([rows, dataset.fold(oversampler.draw_rows, concatenate_rows)])
        rows = rows.take(find_first_occurrences(rows.positions))
    if len(rows) < MIN_DEVELOPMENT_ROWS:
        raise UnavailableError(f"fewer than {MIN_DEVELOPMENT_ROWS} development rows have a target value")
    y, cluster_ids = target.read_values(rows), grouping.assign_clusters(rows, FOLD_COUNT)
    if spec.time and spec.predicts_later_period:
        fold_ids = _assign_time_folds(rows.get_numbers(spec.time), cluster_ids)
    else:
        fold_ids = assign_folds(y, cluster_ids, options.seed)
    group_ids, weights = encode_groups(grouping.compute_keys(rows)), oversampler.compute_weights(rows)
    population_size = int(stratum_counts.count_rows(segment_ids).sum())
    return DevelopmentSet(rows, y, cluster_ids, fold_ids, group_ids, weights, population_size)


def select_labeled_rows(target: Target, segment_ids: tuple[int, ...], rows: Rows) -> Rows:
    """Return the rows of these segments that have a target value."""
    return rows.take(rows.is_in_segments(segment_ids) & ~np.isnan(target.read_values(rows)))


def assign_folds(y: Floats, cluster_ids: Ints, seed: int) -> Ints:
    """Return each row's fold. Clusters are assigned round-robin in the order of their mean `y`, which stratifies."""
    means = np.bincount(cluster_ids, y) / np.bincount(cluster_ids)
    order = np.lexsort((hash_uniform(np.arange(len(means)), seed), means))
    return (np.argsort(order) % FOLD_COUNT)[cluster_ids]


def _assign_time_folds(times: Floats, cluster_ids: Ints) -> Ints:
    """Return each row's fold, a consecutive block of the clusters in the order of their mean time rank."""
    mean_ranks = np.bincount(cluster_ids, compute_ordinal_ranks(times)) / np.bincount(cluster_ids)
    order = np.argsort(mean_ranks, kind="stable")
    return (np.argsort(order) * FOLD_COUNT // len(order))[cluster_ids]
