"""The sample on which models are fitted and resampling tests are run.

Rows are selected by a hash of their position and group, so the sample does not depend on the partitioning.
"""

from functools import partial

import numpy as np
from msgspec import Struct, field

from leakcheck.core.facts import fact
from leakcheck.core.options import RunOptions
from leakcheck.stats.arrays import Bools, Floats, Hashes
from leakcheck.stats.hashing import hash_uniform
from leakcheck.tables.byte_budget import ByteBudget
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import Grouping, GroupKeyFunction
from leakcheck.tables.layout import Layout
from leakcheck.tables.rows import Rows, concatenate_rows

# A wide table is sampled to fewer rows, down to the minimum that still detects a shift of 0.1.
MAX_SAMPLE_VALUES = 4_000_000
MIN_SAMPLE_ROWS = 4_000


class Sample(Struct, frozen=True):
    """A uniform sample, which contains all rows of a small split. `rare_target_rows` adds rare target values."""

    rows: Rows
    layout: Layout

    def select_splits(self, *splits: str) -> Rows:
        """Return the sampled rows of `splits`."""
        return self.rows.take(self.rows.is_in_segments(self.layout.parts_of(*splits)))


class ClusterSampler(Struct, frozen=True):
    """Two-stage sampling: clusters by a hash of their key, then rows by a hash of their position.

    The rates are indexed by segment id. Without a `key_function`, each row is a cluster.
    """

    key_function: GroupKeyFunction | None
    cluster_rates: Floats
    # The probability of each row, over both stages.
    row_rates: Floats
    seed: int
    # Clusters that pass the first stage with probability 1.
    certain_keys: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))

    def select_rows(self, rows: Rows) -> Bools:
        """Return a mask of the sampled rows."""
        cluster_rates = self.cluster_rates[rows.segment_ids] if self.key_function else 1.0
        is_selected: Bools = hash_uniform(rows.positions, self.seed) < self.row_rates[rows.segment_ids] / cluster_rates
        if self.key_function:
            keys = self.key_function(rows)
            is_selected &= (hash_uniform(keys, self.seed) < cluster_rates) | np.isin(keys, self.certain_keys)
        return is_selected

    def draw_rows(self, rows: Rows) -> Rows:
        """Return the sampled rows."""
        return rows.take(self.select_rows(rows))


@fact
def plan_sample(dataset: Dataset, grouping: Grouping, byte_budget: ByteBudget, options: RunOptions) -> ClusterSampler:
    """Sample whole groups of the coarsest column that has more than `sample_groups`, or else single rows."""
    layout = dataset.layout
    value_count = sum(field.dimension or 1 for field in dataset.table.fields.values())
    row_budget = np.clip(MAX_SAMPLE_VALUES // value_count, MIN_SAMPLE_ROWS, options.limits.sample_rows)
    sizes = np.array([dataset.size(layout.parts_of(segment.split)) for segment in layout.segments])
    row_rates = np.minimum(row_budget / np.maximum(sizes, 1), byte_budget.max_rates)
    candidates = [
        (key_function, _compute_cluster_rates(dataset, key_function, grouping.columns, options.seed))
        for key_function in (grouping.key_functions if row_rates.min() < 1 else ())
    ]
    key_function, cluster_rates = max(
        (candidate for candidate in candidates if candidate[1].min() < 1),
        key=lambda candidate: candidate[1].min(),
        default=(None, row_rates),
    )
    return ClusterSampler(key_function, np.maximum(row_rates, cluster_rates), row_rates, options.seed)


@fact
def draw_sample(dataset: Dataset, sampler: ClusterSampler) -> Sample:
    """Draw the sample in one pass over the dataset."""
    return Sample(dataset.fold(sampler.draw_rows, concatenate_rows), dataset.layout)


def _compute_cluster_rates(
    dataset: Dataset, key_function: GroupKeyFunction, columns: tuple[str, ...], seed: int
) -> Floats:
    """Return for each segment the rate that samples `sample_groups` groups of its split, by a bottom-k sketch."""
    layout = dataset.layout
    rates, group_count = np.ones(len(layout.segments)), dataset.workers.limits.sample_groups
    for split in layout.splits:
        segments = layout.parts_of(split)
        smallest_draws = dataset.fold(
            partial(_build_group_sketch, key_function, segments, seed, group_count),
            partial(_merge_sketches, group_count),
            columns,
        )
        if len(smallest_draws) > group_count:
            rates[list(segments)] = smallest_draws[group_count]
    return rates


def _build_group_sketch(
    key_function: GroupKeyFunction, segments: tuple[int, ...], seed: int, group_count: int, rows: Rows
) -> Floats:
    return _merge_sketches(group_count, [hash_uniform(key_function(rows.take(rows.is_in_segments(segments))), seed)])


def _merge_sketches(group_count: int, uniform_draws: list[Floats]) -> Floats:
    return np.unique(np.concatenate(uniform_draws))[: group_count + 1]
