"""Necessary conditions for the relations of `proxies`, tested on blocks of columns. Few columns meet them."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from leakcheck.analysis.target.development_sample import MAX_LEVELS, MAX_NUMERIC_CODES, DevelopmentSample
from leakcheck.analysis.target.proxies import (
    MAX_CODES_PER_CLASS,
    MIN_ROWS,
    SCREENING_MARGIN,
    ProxyThresholds,
    find_near_duplicate,
)
from leakcheck.analysis.target.pure_subsets import (
    MIN_EXACT_CLASS_FRACTION,
    MIN_MISSING_CLASS_FRACTION,
    MIN_SUBSET_ROWS,
    MIN_TAIL_FRACTION,
    list_split_levels,
)
from leakcheck.stats.arrays import Bools, Floats, Ints, find_first_occurrences
from leakcheck.stats.blockwise import SortedBlock, broadcast_to_present, count_by_column, iter_block_slices

# Keeps floating-point error from rejecting a column that is exactly at a threshold.
TOLERANCE = 1e-9


def select_proxy_candidates(sample: DevelopmentSample, names: Sequence[str], thresholds: ProxyThresholds) -> list[str]:
    """Return a superset of those of `names` for which `find_proxy_leak` has a result."""
    screening, candidates, sentinels = sample.screening_sample, set[str](), dict[str, float]()
    for block_names, block in screening.values.iter_blocks(names):
        is_candidate = _may_be_noisy_target(block, screening, thresholds) | _may_be_class_attribute(block, screening)
        candidates.update(compress(block_names, is_candidate))
        minima = np.fmin.reduce(block, axis=1, keepdims=True)
        has_sentinel = (minima[:, 0] < 0) & ~((block < 0) & (block > minima)).any(axis=1)
        sentinels.update(zip(block_names, np.where(has_sentinel, minima[:, 0], 0).tolist(), strict=True))
    candidates.update(name for name in filter(sample.is_sparse, names) if find_near_duplicate(sample, name, thresholds))
    candidates.update(_iter_pure_subset_candidates(sample, sentinels, thresholds))
    if sample.target.task == "numeric":
        candidates.update(_iter_numeric_target_candidates(sample, names, thresholds))
    return [name for name in names if name in candidates]


def _iter_numeric_target_candidates(
    sample: DevelopmentSample, names: Sequence[str], thresholds: ProxyThresholds
) -> Iterator[str]:
    """Screen on all rows, since a few rows may hold most of the variance of a skewed target."""
    centered_target = sample.target_values - sample.target_values.mean()
    levels, split_levels = sample.target_levels[0], list_split_levels(sample)
    tail_masks = [levels <= split_levels[0], levels > split_levels[-1]] if len(split_levels) else []
    for block_names, block in sample.values.iter_blocks(names):
        is_missing = np.isnan(block)
        correlations = _compute_correlations(block, is_missing, centered_target)
        is_candidate = np.abs(correlations) >= thresholds.min_correlation - TOLERANCE
        for is_in_tail in tail_masks if is_missing.any() else ():
            is_candidate |= _may_avoid_tail(is_missing, is_in_tail, thresholds.max_exception_ratio)
        yield from compress(block_names, is_candidate)


def _compute_correlations(block: Floats, is_missing: Bools, y: Floats) -> Floats:
    """Return each column's Pearson correlation with the centered target `y`, in the rows where it is present."""
    if is_missing.any():
        is_present, filled = ~is_missing, np.where(is_missing, 0, block)
        counts = np.count_nonzero(is_present, axis=1, keepdims=True).clip(1)
        values = (filled - filled.sum(axis=1, keepdims=True) / counts) * is_present
        y = (y - (is_present @ y)[:, None] / counts) * is_present
    else:
        values = block - block.mean(axis=1, keepdims=True)
    norms = np.sqrt(np.vecdot(values, values)) * np.sqrt(np.vecdot(y, y))
    correlations: Floats = np.vecdot(values, y) / np.where(norms > 0, norms, 1)
    return correlations


def _may_avoid_tail(is_missing: Bools, is_in_tail: Bools, max_exception_ratio: float) -> Bools:
    """Return whether few of a column's missing values, or few of its others, are in one tail of the target."""
    sizes, tail_sizes = (np.count_nonzero(mask, axis=1) for mask in (is_missing, is_missing & is_in_tail))
    sizes = np.array([sizes, len(is_in_tail) - sizes])
    tail_sizes = np.array([tail_sizes, is_in_tail.sum() - tail_sizes])
    is_large = sizes >= min(MIN_SUBSET_ROWS, MIN_EXACT_CLASS_FRACTION * MIN_TAIL_FRACTION * len(is_in_tail))
    return np.asarray((is_large & (tail_sizes <= SCREENING_MARGIN * max_exception_ratio * sizes)).any(axis=0))


def _may_be_noisy_target(block: Floats, sample: DevelopmentSample, thresholds: ProxyThresholds) -> Bools:
    (levels, counts), values = sample.target_levels, SortedBlock.from_block(block)
    level_counts = counts[None]
    if not values.is_present.all():
        level_counts = count_by_column(np.broadcast_to(levels, block.shape), len(counts), ~np.isnan(block) * 1.0)
    present_level_counts = np.count_nonzero(level_counts, axis=1)
    if sample.target.task == "numeric":
        without_mode = np.where(levels == level_counts.argmax(axis=1)[:, None], np.nan, block)
        ranks = SortedBlock.from_block(without_mode)
        targets = SortedBlock.from_block(broadcast_to_present(sample.target_values, without_mode))
        # The variance of the target's ranks, relative to that without ties, is the square of the maximum correlation.
        squared_norms = np.vecdot(targets.centered_ranks, targets.centered_ranks)
        maxima = np.sqrt(12 * squared_norms / np.maximum(targets.present_counts, 1) ** 3)
        scores = np.abs(ranks.compute_rank_correlations(targets)) / np.maximum(maxima, TOLERANCE)
        is_close = _is_within_margin(scores, thresholds.min_correlation)
    else:
        is_close = _is_within_margin(_compute_lowest_pair_aucs(block, values, levels, level_counts), thresholds.min_auc)
    if sample.target.task == "numeric" and len(counts) > MAX_LEVELS:
        is_close |= present_level_counts <= MAX_LEVELS
    else:
        has_few_codes = values.distinct_counts <= max(MAX_LEVELS, MAX_CODES_PER_CLASS * len(counts) + 1)
        recall_sums = _sum_best_recalls(values, has_few_codes, levels, level_counts)
        is_close |= _is_within_margin(recall_sums / np.maximum(present_level_counts, 1), thresholds.min_agreement)
    is_candidate: Bools = is_close & (values.present_counts >= MIN_ROWS) & (values.distinct_counts > 1)
    return is_candidate


def _is_within_margin(scores: Floats, threshold: float) -> Bools:
    return 1 - scores <= (1 - threshold) * SCREENING_MARGIN + TOLERANCE


def _compute_lowest_pair_aucs(block: Floats, values: SortedBlock, levels: Ints, level_counts: Ints) -> Floats:
    """Return for each column the AUC between the two levels with the lowest mean ranks, in its better direction."""
    if level_counts.shape[1] < 2:
        return np.zeros(len(block))
    rank_sums = count_by_column(np.broadcast_to(levels, block.shape), level_counts.shape[1], values.centered_ranks)
    mean_ranks = np.where(level_counts > 0, rank_sums / np.maximum(level_counts, 1), np.inf)
    lowest = np.argsort(mean_ranks, axis=1, kind="stable")[:, :2]
    is_first, is_second = levels == lowest[:, :1], levels == lowest[:, 1:]
    if level_counts.shape[1] > 2:
        values = SortedBlock.from_block(np.where(is_first | is_second, block, np.nan))
    pair_counts = np.take_along_axis(np.broadcast_to(level_counts, rank_sums.shape), lowest, axis=1).prod(axis=1)
    aucs: Floats = 0.5 + np.abs(np.vecdot(values.centered_ranks, is_second)) / np.maximum(pair_counts, 1)
    return aucs


def _sum_best_recalls(values: SortedBlock, is_tested: Bools, levels: Ints, level_counts: Ints) -> Floats:
    """Return the sum of the levels' recalls under the best mapping of values to levels, or 0 if not `is_tested`."""
    sums, indices, level_count = np.zeros(len(is_tested)), np.flatnonzero(is_tested), level_counts.shape[1]
    # Missing values get the code 0.
    code_count = int(values.distinct_counts[indices].max(initial=0)) + 1
    divisors = np.broadcast_to(np.maximum(level_counts, 1), (len(sums), level_count))
    for part in iter_block_slices(len(indices), code_count * level_count):
        columns = indices[part]
        codes = np.cumsum(values.is_run_start[columns], axis=1) * values.is_present[columns]
        tables = count_by_column(codes * level_count + levels.take(values.order[columns]), code_count * level_count)
        recalls = tables.reshape(-1, code_count, level_count)[:, 1:] / divisors[columns, None]
        sums[columns] = recalls.max(axis=2).sum(axis=1)
    return sums


def _may_be_class_attribute(block: Floats, sample: DevelopmentSample) -> Bools:
    (levels, counts), is_candidate = sample.target_levels, np.zeros(len(block), bool)
    if len(counts) < 2 or sample.target.task == "binary":
        return is_candidate
    if sample.target.task == "multiclass" or len(counts) <= MAX_NUMERIC_CODES:
        first_rows = find_first_occurrences(levels)[levels]
        for view in (np.fmin(block, np.inf), np.isnan(block), block == 0):
            is_candidate |= (view == view.take(first_rows, axis=1)).all(axis=1) & (view != view[:, :1]).any(axis=1)
    return is_candidate


def _iter_pure_subset_candidates(
    sample: DevelopmentSample, sentinels: dict[str, float], thresholds: ProxyThresholds
) -> Iterator[str]:
    """Bin 0 holds the missing values. The others hold one category each, or the sentinel and the other values."""
    class_counts = [len(discretization.class_conditions) for discretization in sample.discretizations]
    class_weights = [
        np.bincount(item.class_ids, sample.weights, count) / np.bincount(item.class_ids, minlength=count).clip(1)
        for item, count in zip(sample.discretizations, class_counts, strict=True)
    ]
    for names, block in sample.values.iter_blocks(list(sentinels)):
        is_coded = np.array([len(sample.dictionaries.get(name, ())) in range(1, MAX_LEVELS + 1) for name in names])
        is_other = block != np.array([sentinels[name] for name in names])[:, None]
        bin_ids = (is_other.view(np.int8) + 1) * ~np.isnan(block)
        bin_ids[is_coded] = np.fmax(block[is_coded], -1) + 1
        bin_count = int(bin_ids.max()) + 1
        for discretization, weights in zip(sample.discretizations, class_weights, strict=True):
            tables = count_by_column(discretization.class_ids * bin_count + bin_ids, bin_count * len(weights))
            tables = tables.reshape(len(block), len(weights), bin_count)
            yield from compress(names, _has_pure_subset(tables, weights, thresholds.max_exception_ratio))


def _has_pure_subset(tables: Ints, class_weights: Floats, max_exception_ratio: float) -> Bools:
    """`tables` has shape (columns, classes, bins). The subsets are each bin, and all bins but the first."""
    totals = tables.sum(axis=2, keepdims=True)
    counts = np.concatenate([tables, totals - tables[:, :, :1]], axis=2)
    inside, outside = counts * class_weights[:, None], (totals - counts) * class_weights[:, None]
    is_exception = np.arange(len(class_weights))[:, None] != inside.argmax(axis=1, keepdims=True)
    inside_exceptions, outside_exceptions = (inside * is_exception).sum(axis=1), (outside * is_exception).sum(axis=1)
    is_pure = inside_exceptions * outside.sum(axis=1) < max_exception_ratio * outside_exceptions * inside.sum(axis=1)
    is_large = ((counts >= MIN_MISSING_CLASS_FRACTION * totals) | is_exception).all(axis=1)
    is_most_of_class = ((counts >= MIN_EXACT_CLASS_FRACTION * totals) | is_exception).all(axis=1)
    return np.asarray((is_pure & is_large & ((counts.sum(axis=1) >= MIN_SUBSET_ROWS) | is_most_of_class)).any(axis=1))
