"""Finds a feature that duplicates the target in one subgroup of the rows, and is much weaker in the others."""

from collections.abc import Sequence
from copy import replace
from functools import partial
from math import log

import numpy as np

from leakcheck.analysis.target.development_sample import MAX_NUMERIC_CODES, DevelopmentSample
from leakcheck.analysis.target.leaks import NoisyTarget, SubgroupLeak, TargetLeak
from leakcheck.analysis.target.proxies import ProxyThresholds, find_proxy_leak
from leakcheck.analysis.target.subgroup_screening import (
    MAX_OUTSIDE_RATIO,
    MAX_SCANNED_ROWS,
    has_classes,
    iter_candidates,
    iter_views,
    list_responses,
)
from leakcheck.stats.arrays import Bools, Floats, Ints, compute_dense_ranks, find_first_occurrences
from leakcheck.stats.bins import assign_bins, bin_categories, bin_numbers
from leakcheck.stats.ordering import compute_correlation
from leakcheck.stats.subgroups import Subgroup, SubgroupColumn, SubgroupScan

# A subgroup needs this many rows, and some rows of classes that make up most of the table.
MIN_ROWS = 40
MIN_ROWS_PER_CLASS = 5
MIN_COVERED_FRACTION = 0.85
# From this correlation on, missingness is a near-duplicate of the class.
MIN_MISSINGNESS_CORRELATION = 0.85
# A cell belongs to the subgroup from this fraction of the candidate's correlation on.
MIN_CELL_RATIO = 0.85
MAX_CANDIDATES_PER_FEATURE = 3
MAX_CANDIDATES = 30


def find_subgroup_leaks(
    sample: DevelopmentSample, names: Sequence[str], thresholds: ProxyThresholds
) -> tuple[list[TargetLeak], tuple[str, ...]]:
    """Return at most one leak for each of `names`, and the columns that defined no subgroup."""
    views = [(name, view) for name in names for view in iter_views(sample, name)]
    if len(sample) < 2 * MIN_ROWS or not views:
        return [], ()
    responses, row_count = list_responses(sample), min(len(sample), MAX_SCANNED_ROWS)
    distinct_counts = {
        name: column.distinct_count
        for name, column in sample.columns.items()
        if column.kind in ("category", "number", "date") and column.distinct_count > 1 and name not in sample.components
    }
    build_column = partial(_build_column, sample, row_count)
    scan = SubgroupScan.from_columns(distinct_counts, build_column, (2 + len(responses)) * len(views), row_count)
    leaks: dict[str, TargetLeak] = {}
    attempts = dict.fromkeys(names, 0)
    for candidate_index, view_index, response in iter_candidates(scan, sample, views, responses):
        name, view = views[view_index]
        if name in leaks or attempts[name] >= MAX_CANDIDATES_PER_FEATURE:
            continue
        attempts[name] += 1
        candidate = _extend_to_all_rows(scan.get_candidate(candidate_index), sample)
        if leak := _verify_candidate(sample, name, view(sample.values[name]) * 1.0, response, candidate, thresholds):
            # Each cell may join the subgroup or not.
            assert isinstance(leak.relation, SubgroupLeak)
            cell_count = len(set(leak.relation.subgroup.column.cell_ids[leak.relation.subgroup.bin_mask]))
            leaks[name] = replace(leak, log_p_value=leak.log_p_value + cell_count * log(len(scan.column_indices)))
        if sum(attempts.values()) >= MAX_CANDIDATES:
            break
    return list(leaks.values()), scan.omitted_names


def _build_column(sample: DevelopmentSample, row_count: int, name: str) -> SubgroupColumn:
    """Bin the first `row_count` rows of a number, or all rows of a category."""
    values, is_current = sample.values[name], np.zeros(len(sample), bool)
    if sample.is_categorical(name):
        binned = bin_categories(np.nan_to_num(values, nan=-1).astype(np.int64), is_current)
    else:
        binned = bin_numbers(values[:row_count], is_current[:row_count])
    return SubgroupColumn(name, binned, sample.columns[name].distinct_count)


def _extend_to_all_rows(subgroup: Subgroup, sample: DevelopmentSample) -> Subgroup:
    column = subgroup.column
    if column.binned.edges is None:
        return subgroup
    binned = replace(column.binned, codes=assign_bins(sample.values[column.name], column.binned.edges))
    return Subgroup(replace(column, binned=binned), subgroup.bin_mask)


def _verify_candidate(
    sample: DevelopmentSample,
    name: str,
    view: Floats,
    response: Floats,
    candidate: Subgroup,
    thresholds: ProxyThresholds,
) -> TargetLeak | None:
    """Apply the tests of `target-proxy` to the candidate, joined by the cells in which the column is as strong."""

    def compute_strength(rows: Bools) -> float:
        return compute_correlation(view[rows], response[rows]) if rows.sum() > 1 else 0.0

    column, correlation = candidate.column, compute_strength(candidate.row_mask)
    row_cells = column.cell_ids[column.binned.codes]
    cell_sizes = np.bincount(row_cells, minlength=column.cell_count)
    strengths = _compute_cell_correlations(view, response, row_cells, cell_sizes)
    is_strong = (cell_sizes >= MIN_ROWS) & (strengths * np.sign(correlation) >= MIN_CELL_RATIO * abs(correlation))
    bin_mask = candidate.bin_mask | (is_strong & column.candidates.any(axis=0))[column.cell_ids]
    if column.is_ordered and np.count_nonzero(np.diff(bin_mask, prepend=False)) > 2:
        return None  # Several separate ranges suggest a formula of both columns.
    for subgroup in (Subgroup(column, bin_mask), candidate):
        rows = subgroup.row_mask
        inside, outside = abs(compute_strength(rows)), abs(compute_strength(~rows))
        # A relation that holds within every cell, such as month and date within each year, is weak only when pooled.
        stratified = abs(float(strengths[row_cells[~rows]].sum())) / max(int(np.count_nonzero(~rows)), 1)
        if max(outside, stratified) > MAX_OUTSIDE_RATIO * inside or not _has_varied_target(sample, rows):
            continue
        if _identifies_few_groups(sample, name, rows):
            continue
        leak = find_proxy_leak(sample.take(rows), name, thresholds)
        if leak and _is_duplicate(leak, sample, inside):
            relation = SubgroupLeak(subgroup, leak, inside, outside)
            return TargetLeak((name,), "segment", relation, leak.row_count, leak.match_count, leak.log_p_value)
    return None


def _compute_cell_correlations(first: Floats, second: Floats, row_cells: Ints, cell_sizes: Ints) -> Floats:
    """Return the Pearson correlation within each cell, or 0 where either array is constant."""
    sum_by_cell = partial(np.bincount, row_cells, minlength=len(cell_sizes))
    first, second = (values - (sum_by_cell(values) / cell_sizes.clip(1))[row_cells] for values in (first, second))
    norms = np.sqrt(sum_by_cell(first * first) * sum_by_cell(second * second))
    correlations: Floats = sum_by_cell(first * second) / np.where(norms > 0, norms, 1)
    return correlations


def _identifies_few_groups(sample: DevelopmentSample, name: str, rows: Bools) -> bool:
    """Return whether, in `rows`, the column is an attribute of fewer than `MIN_ROWS` groups, which it tells apart."""
    value_ids = compute_dense_ranks(sample.values[name][rows])
    for all_ids in sample.development.group_ids:
        group_ids = compute_dense_ranks(all_ids[sample.row_indices[rows]])
        first_rows = find_first_occurrences(group_ids)
        if len(first_rows) < MIN_ROWS and (value_ids == value_ids[first_rows][group_ids]).all():
            return True
    return False


def _is_duplicate(leak: TargetLeak, sample: DevelopmentSample, correlation: float) -> bool:
    """Return whether `leak` is a near-duplicate of the target. Among many subgroups, a pure subset is common."""
    if leak.is_missingness_leak:
        return correlation >= MIN_MISSINGNESS_CORRELATION
    return isinstance(leak.relation, NoisyTarget) and (has_classes(sample) or leak.relation.metric != "accuracy")


def _has_varied_target(sample: DevelopmentSample, rows: Bools) -> bool:
    """Return whether `rows` hold most of the target's variety. A few clusters are easy to tell apart."""
    levels, counts = sample.target_levels
    inside_counts = np.bincount(levels[rows], minlength=len(counts))
    if rows.sum() < MIN_ROWS:
        return False
    if has_classes(sample):
        is_present = inside_counts >= MIN_ROWS_PER_CLASS
        return bool(is_present.sum() >= 2 and counts[is_present].sum() >= MIN_COVERED_FRACTION * len(levels))
    return int(np.count_nonzero(inside_counts)) > MAX_NUMERIC_CODES
