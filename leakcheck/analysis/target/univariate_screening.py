"""Necessary conditions for the relations of `univariate`, tested on blocks of columns. Few columns meet them."""

from itertools import compress

import numpy as np

from leakcheck.analysis.target.development_sample import MAX_LEVELS, MAX_NUMERIC_CODES, DevelopmentSample
from leakcheck.analysis.target.univariate import MAX_EXCEPTION_FRACTION, MIN_RANK_CORRELATION, MIN_REPEATED_FRACTION
from leakcheck.stats.arrays import Bools, Floats
from leakcheck.stats.blockwise import SortedBlock, broadcast_to_present


def select_univariate_candidates(sample: DevelopmentSample) -> list[str]:
    """Return a superset of the features for which `find_univariate_leak` has a result in `sample`."""
    candidates: list[str] = []
    for names, block in sample.values.iter_blocks(sample.feature_names):
        is_missing, is_categorical = np.isnan(block), np.array([sample.is_categorical(name) for name in names])
        is_candidate, has_missing = _may_be_related(block, sample), is_missing.any(axis=1)
        if has_missing.any():
            is_candidate[has_missing] |= _may_be_related(is_missing[has_missing] * 1.0, sample)
        if (has_missing_category := has_missing & is_categorical).any():
            is_candidate[has_missing_category] |= _may_be_related(np.fmax(block[has_missing_category], -1), sample)
        if (has_zero := (block == 0).any(axis=1) & ~is_categorical).any():
            is_candidate[has_zero] |= _may_be_related(np.abs(np.sign(block[has_zero])), sample)
        candidates += compress(names, is_candidate)
    return candidates


def _may_be_related(block: Floats, sample: DevelopmentSample) -> Bools:
    """Sorted by one side of a relation, the other side seldom changes. An exception causes at most two changes."""
    target_block = broadcast_to_present(sample.target_values, block)
    views, targets = SortedBlock.from_block(block), SortedBlock.from_block(target_block)
    is_target_change = views.mask_changes(target_block)
    tie_counts = views.present_counts - views.distinct_counts
    tied_change_counts = np.count_nonzero(is_target_change & ~views.is_run_start, axis=1)
    is_recoding = (2 * tie_counts >= MIN_REPEATED_FRACTION * views.present_counts) & (
        tied_change_counts <= 2 * MAX_EXCEPTION_FRACTION * targets.minority_counts
    )
    is_related = is_recoding | _may_be_binning(targets, views, is_target_change)
    if sample.target.task == "numeric":
        if (views.distinct_counts <= MAX_LEVELS).any():
            is_related |= _may_be_binning(views, targets, targets.mask_changes(block))
        if (targets.distinct_counts > MAX_NUMERIC_CODES).any():
            is_related |= np.abs(views.compute_rank_correlations(targets)) >= MIN_RANK_CORRELATION - 1e-9
    is_candidate: Bools = is_related & (views.distinct_counts > 1) & (targets.distinct_counts > 1)
    return is_candidate


def _may_be_binning(bins: SortedBlock, scores: SortedBlock, is_bin_change: Bools) -> Bools:
    """`is_bin_change` is in the order of `scores`."""
    max_changes = (bins.distinct_counts - 1) * (1 + 2 * MAX_EXCEPTION_FRACTION * bins.minority_counts)
    has_few_bins = (bins.distinct_counts <= MAX_LEVELS) & (bins.distinct_counts < scores.distinct_counts)
    is_binning: Bools = has_few_bins & (np.count_nonzero(is_bin_change, axis=1) <= max_changes)
    return is_binning
