"""Strata of target values, and subsamples that keep the rare ones (case-control sampling)."""

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import Bools, Floats, Ints, search_sorted
from leakcheck.stats.hashing import SeedOffset, hash_uniform, sample_indices

# A numeric target with at most this many distinct values may hold class codes.
MAX_CODE_COUNT = 30
# With more distinct values, only a point mass of this fraction of the rows, such as zero claims, is a stratum.
MIN_POINT_MASS = 0.05
# The rows that a model fit keeps of each stratum. They estimate its mean to a tenth of a standard deviation.
FIT_ROWS_PER_STRATUM = 100


class Strata(Struct, frozen=True):
    """One stratum for each of the sorted `levels`, and a last one for all other values."""

    levels: Floats

    @staticmethod
    def from_values(target_values: Floats, class_count: int) -> Strata:
        """Return one stratum per class. If `class_count` is 0, infer the levels from the numeric `target_values`."""
        if class_count:
            return Strata(np.arange(class_count, dtype=float))
        values, counts = np.unique(target_values, return_counts=True)
        min_count = MIN_POINT_MASS * len(target_values) if len(values) > MAX_CODE_COUNT else 1
        return Strata(values[counts > min_count])

    @property
    def count(self) -> int:
        return len(self.levels) + 1

    def assign_ids(self, target_values: Floats) -> Ints:
        """Return the stratum id of each of `target_values`."""
        indices, is_level = search_sorted(target_values, np.append(self.levels, np.inf))
        return np.where(is_level, indices, len(self.levels))

    def compute_quota(self, max_quota: int, row_budget: int) -> int:
        """Return the rows to keep of each stratum: `max_quota`, or an equal fraction of `row_budget` if less."""
        return max(min(max_quota, row_budget // self.count), 1)

    def fill_quota(self, is_selected: Bools, target_values: Floats, priority: Floats, quota: int) -> Bools:
        """Return `is_selected` plus unselected rows, lowest `priority` first, up to `quota` per stratum."""
        stratum_ids = self.assign_ids(target_values)
        if (np.bincount(stratum_ids[is_selected], minlength=self.count)[stratum_ids[~is_selected]] >= quota).all():
            return is_selected
        order = np.lexsort((priority, ~is_selected, stratum_ids))
        ranks = np.argsort(order) - np.searchsorted(stratum_ids[order], stratum_ids)
        is_kept: Bools = is_selected | (ranks < quota)
        return is_kept


def subsample_stratified(
    row_count: int, positions: Ints, target_values: Floats, class_count: int, seed: int
) -> tuple[Ints, Floats]:
    """Return the sorted indices of `row_count` random rows plus more of each rare stratum, and their weights.

    The weights restore the proportions of the strata, and are 1 in a stratum that gained no rows.
    """
    is_uniform = np.zeros(len(positions), bool)
    is_uniform[sample_indices(row_count, positions, seed)] = True
    strata = Strata.from_values(target_values, class_count)
    quota = strata.compute_quota(FIT_ROWS_PER_STRATUM, row_count // 2)
    priority = hash_uniform(positions, seed + SeedOffset.SUBSET)
    indices = np.flatnonzero(strata.fill_quota(is_uniform, target_values, priority, quota))
    stratum_ids = strata.assign_ids(target_values)
    total_counts, uniform_counts, selected_counts = (
        np.bincount(ids, minlength=strata.count)[stratum_ids[indices]]
        for ids in (stratum_ids, stratum_ids[is_uniform], stratum_ids[indices])
    )
    return indices, np.where(
        selected_counts > uniform_counts, total_counts / selected_counts * row_count / max(len(positions), 1), 1.0
    )
