"""The declared groups, and the clusters of dependent rows that they define.

Each `group` column is a constraint by itself. Two columns may be nested (patient within site) or crossed
(user and item). Nothing here depends on the order in which the spec lists them.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.core.facts import fact
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Bools, Hashes, Ints, compute_dense_ranks, find_first_occurrences
from leakcheck.stats.hashing import MISSING_HASH, combine_hashes, mix_hash
from leakcheck.tables.rows import Rows
lazy from leakcheck.stats.graphs import label_components

type GroupKeyFunction = Callable[[Rows], Hashes]

# A larger connected component leaves too few rows outside it to train or to score on.
MAX_CLUSTER_FRACTION = 0.5
# Without a salt, the key of row 0 would equal the hash of the number 0.
_SINGLETON_SALT = 1


def compute_group_keys(columns: Sequence[str], rows: Rows) -> Hashes:
    """Return a key that is equal for rows that agree in all `columns`.

    A row in which all `columns` are missing is a group of its own.
    """
    hashes = [rows.hash_column(name) for name in columns]
    keys = hashes[0] if len(hashes) == 1 else combine_hashes(hashes, len(rows))
    return separate_missing_keys(keys, np.all([column == MISSING_HASH for column in hashes], axis=0), rows)


def separate_missing_keys(keys: Hashes, is_missing: Bools, rows: Rows) -> Hashes:
    """Return `keys`, with a key of its own for each of `rows` that has `is_missing`."""
    return np.where(is_missing, mix_hash(rows.positions, _SINGLETON_SALT), keys) if is_missing.any() else keys


class Grouping(Struct, frozen=True):
    """The declared group columns, and the keys and clusters derived from them."""

    # Sorted by name, and empty if no group is declared.
    columns: tuple[str, ...]
    # Whether the task is to predict new groups, so that no group may cross a split.
    is_disjoint: bool = False

    @property
    def key_functions(self) -> list[GroupKeyFunction]:
        """One function for each of `columns`."""
        return [partial(compute_group_keys, (name,)) for name in self.columns]

    @property
    def split_constraints(self) -> list[GroupKeyFunction]:
        """The keys that may not cross a split."""
        return self.key_functions if self.is_disjoint else []

    def compute_keys(self, rows: Rows) -> Hashes:
        """Return the group keys of `rows`, with shape (len(columns), len(rows))."""
        keys = [key_function(rows) for key_function in self.key_functions]
        return np.array(keys, np.uint64).reshape(len(self.columns), len(rows))

    def filter_clusterings(self, group_ids: Sequence[Ints], min_cluster_count: int) -> list[Ints]:
        """Return those of `group_ids` that have `min_cluster_count` groups, or none if groups may cross."""
        return [ids for ids in group_ids if self.is_disjoint and ids.max(initial=0) + 1 >= min_cluster_count]

    def assign_clusters(self, rows: Rows, min_cluster_count: int) -> Ints:
        """Return each row's cluster id, from 0. A cluster is the unit that is assigned to a fold.

        Clusters are the connected components of all columns: for nested columns, the outer groups. While the
        components are too few or one dominates, as with crossed columns, the coarsest column is dropped.
        If groups may cross a split, or there are fewer than `min_cluster_count`, each row is a cluster.
        """
        group_ids = self.filter_clusterings(encode_groups(self.compute_keys(rows)), min_cluster_count)
        for start in range(len(group_ids) - 1):
            clusters = _find_components(group_ids[start:])
            sizes = np.bincount(clusters)
            if len(sizes) >= min_cluster_count and sizes.max() <= MAX_CLUSTER_FRACTION * len(rows):
                return clusters
        return group_ids[-1] if group_ids else np.arange(len(rows))


@fact
def build_grouping(spec: Spec) -> Grouping:
    """Return the grouping that the spec declares."""
    return Grouping(tuple(sorted(set(spec.group))), spec.predicts_new_groups)


def encode_groups(keys: Hashes) -> list[Ints]:
    """Return dense group ids for each column of `Grouping.compute_keys`, the coarsest column first."""
    return sorted(map(compute_dense_ranks, keys), key=lambda group_ids: int(group_ids.max(initial=0)))


def _find_components(group_ids: Sequence[Ints]) -> Ints:
    row_count = len(group_ids[0])
    first_rows = np.concatenate([find_first_occurrences(ids)[ids] for ids in group_ids])
    return label_components(row_count, np.tile(np.arange(row_count), len(group_ids)), first_rows)
