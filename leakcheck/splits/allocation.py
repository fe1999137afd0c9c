"""Stratified random allocation of connected components to splits of given sizes."""

import numpy as np

from leakcheck.stats.arrays import Floats, Ints, argsort_descending, compute_ranks_within_groups
from leakcheck.stats.hashing import hash_uniform, shuffle_indices

# A component above this fraction of the smallest split would distort the sizes, so it is allocated greedily.
LARGE_COMPONENT_FRACTION = 0.1
# The number of quantile bins by which a numeric target is stratified.
STRATUM_COUNT = 10


def assign_quantile_strata(values: Floats) -> Ints:
    """Return the quantile bin of each of `values`."""
    return np.searchsorted(np.quantile(values, np.arange(1, STRATUM_COUNT) / STRATUM_COUNT), values)


def allocate_components(component_ids: Ints, strata: Ints, fractions: Floats, seed: int) -> Ints:
    """Return each row's split, as an index into `fractions`. A component takes the highest stratum of its rows.

    Components are shuffled by the hash of their first row, so merging two of them barely affects the others.
    """
    _, first_rows, component_ids, sizes = np.unique(
        component_ids, return_index=True, return_inverse=True, return_counts=True
    )
    component_strata = np.zeros(len(sizes), np.int64)
    np.maximum.at(component_strata, component_ids, strata)
    order = shuffle_indices(first_rows, seed)
    quotas = fractions / fractions.sum() * len(component_ids)
    is_large = sizes[order] > max(LARGE_COMPONENT_FRACTION * quotas.min(), 1)
    large, small = order[is_large], order[~is_large]

    split_indices, split_sizes = np.empty(len(sizes), np.int64), np.zeros(len(fractions))
    for allocated_count, component in enumerate(large[argsort_descending(sizes[large])]):
        # Choose the least full split, as in Sainte-Laguë apportionment. The last components go to empty splits.
        must_fill_empty = len(sizes) - allocated_count <= np.count_nonzero(split_sizes == 0)
        loads = split_sizes if must_fill_empty else (split_sizes + sizes[component] / 2) / quotas
        split_indices[component] = np.argmin(loads)
        split_sizes[split_indices[component]] += sizes[component]
    if len(small):
        small = small[_order_by_interleaving(component_strata[small], seed)]
        cumulative_capacity = np.cumsum(np.maximum(quotas - split_sizes, 0))
        midpoints = (np.cumsum(sizes[small]) - sizes[small] / 2) / sizes[small].sum()
        boundaries = cumulative_capacity[:-1] / cumulative_capacity[-1]
        split_indices[small] = np.searchsorted(boundaries, midpoints, side="right")
    return split_indices[component_ids]


def _order_by_interleaving(strata: Ints, seed: int) -> Ints:
    """Return a permutation in which every contiguous range contains the strata in proportion."""
    counts = np.bincount(strata)
    offsets = hash_uniform(np.arange(len(counts)), seed + 1)
    return np.argsort((compute_ranks_within_groups(strata) + offsets[strata]) / counts[strata], kind="stable")
