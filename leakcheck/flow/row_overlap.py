"""Decides whether two row sets must share rows, and which split separates them."""

from functools import lru_cache
from itertools import permutations

from leakcheck.flow.row_sets import (
    TEST,
    TRAIN,
    RowSet,
    RowSetTerm,
    SplitOperation,
    SplitSubset,
    are_subsets_disjoint,
    get_subsets,
    remove_subsets,
)

# The checks query the same few row sets repeatedly.
OVERLAP_CACHE_SIZE = 1024


@lru_cache(OVERLAP_CACHE_SIZE)
def must_overlap(fitted_rows: RowSet, evaluated_rows: RowSet) -> bool:
    """Return whether some rows must be in both sets. Two unrelated filters may be disjoint, so they do not count."""
    pairs = [
        (fitted, evaluated)
        for fitted in fitted_rows
        for evaluated in evaluated_rows
        if _must_intersect(fitted, evaluated)
    ]
    nonempty_fitted_pairs = {
        (fitted, evaluated)
        for fitted, evaluated in pairs
        if not any(subset.can_be_empty for subset in fitted.subsets - evaluated.subsets)
    }
    nonempty_evaluated_pairs = {
        (fitted, evaluated)
        for fitted, evaluated in pairs
        if not any(subset.can_be_empty for subset in evaluated.subsets - fitted.subsets)
    }
    # When a split of a concatenation leaves unknown terms, the overlap must hold for every term.
    return bool(pairs) and (
        bool(nonempty_fitted_pairs & nonempty_evaluated_pairs)
        or {evaluated for _, evaluated in nonempty_fitted_pairs} == evaluated_rows
        or {fitted for fitted, _ in nonempty_evaluated_pairs} == fitted_rows
    )


@lru_cache(OVERLAP_CACHE_SIZE)
def must_overlap_after_cleaning(fitted_rows: RowSet, rows: RowSet, complement: RowSet) -> bool:
    """Like `must_overlap`, but ignore cleaning steps that `rows` shares with `complement`, the rest of its split.

    A shared subscript is assumed to select columns. A shared filter after resampling and concatenation is assumed to
    clean rows. A filter on one column is assumed to keep some rows of a group that was selected by another column.
    """
    if not any(
        subset.can_be_empty or subset.split_operation.method in ("filter", "key")
        for term in rows
        for subset in term.subsets
    ):
        return must_overlap(fitted_rows, rows)
    shared_subsets, fitted_subsets = get_subsets(rows) & get_subsets(complement), get_subsets(fitted_rows)
    is_resampled = any(subset.split_operation.is_resampling for subset in fitted_subsets)
    filter_columns = [
        subset.split_operation.columns
        for subset in fitted_subsets - shared_subsets
        if subset.split_operation.method == "filter"
    ]

    def is_cleaning_step(subset: SplitSubset) -> bool:
        split = subset.split_operation
        if subset.can_be_empty or split.method != "filter":
            return split.method == "key" or (subset.can_be_empty and is_resampled)
        return bool(split.columns) and all(columns and columns.isdisjoint(split.columns) for columns in filter_columns)

    return must_overlap(
        fitted_rows, remove_subsets(rows, set(filter(is_cleaning_step, shared_subsets - fitted_subsets)).__contains__)
    )


def has_unknown_code_between(fitted_rows: RowSet, evaluated_rows: RowSet) -> bool:
    """Return whether unknown code selected `evaluated_rows` but not `fitted_rows`."""
    return any(
        subset.split_operation.method == "unknown" for subset in get_subsets(evaluated_rows) - get_subsets(fitted_rows)
    )


def find_separating_split(train_rows: RowSet, evaluated_rows: RowSet) -> SplitOperation | None:
    """Return the split that excludes `evaluated_rows` from `train_rows`, or was meant to, or None."""
    evaluated_only, train_only = (
        get_subsets(evaluated_rows) - get_subsets(train_rows),
        get_subsets(train_rows) - get_subsets(evaluated_rows),
    )
    separating_splits = {subset.split_operation for subset in evaluated_only} & {
        subset.split_operation for subset in train_only
    }
    intended_splits = {subset.split_operation for subset in evaluated_only if subset.is_held_out}
    filters = {subset.split_operation for subset in evaluated_only if subset.split_operation.method == "filter"}
    return min(separating_splits or intended_splits or filters, key=_get_split_sort_key, default=None)


def _get_split_sort_key(split: SplitOperation) -> tuple[bool, str, int, int, int]:
    location = split.location
    return (
        not split.is_explicit_split,
        location.path or "",
        location.cell or 0,
        location.line or 0,
        location.column or 0,
    )


def _must_intersect(fitted: RowSetTerm, evaluated: RowSetTerm) -> bool:
    """Return whether the two terms must share a row."""
    if fitted.source is not evaluated.source:
        return False
    fitted_only, evaluated_only = fitted.subsets - evaluated.subsets, evaluated.subsets - fitted.subsets
    if are_subsets_disjoint(fitted_only, evaluated_only) or any(
        subset.split_operation.method == "unknown" for subset in fitted_only
    ):
        return False
    if _has_disjoint_slices(fitted_only | evaluated_only):
        return False
    is_independent = all(subset.split_operation.is_independent for subset in fitted_only) or all(
        subset.split_operation.is_independent for subset in evaluated_only
    )
    return is_independent or _has_slice_overlap(fitted_only | evaluated_only)


def _has_slice_overlap(subsets: frozenset[SplitSubset]) -> bool:
    """Return whether all of `subsets` are literal slices of one table, with a non-empty intersection."""
    bounds = [
        (subset.name, *subset.split_operation.slice_bound) for subset in subsets if subset.split_operation.slice_bound
    ]
    if len(bounds) != len(subsets) or len({table for _, table, _ in bounds}) != 1:
        return False
    starts, ends = (
        [row_index for name, _, row_index in bounds if name == subset_name] for subset_name in (TEST, TRAIN)
    )
    return not ends or max(starts, default=0) < min(ends)


def _has_disjoint_slices(subsets: frozenset[SplitSubset]) -> bool:
    """Return whether one of `subsets` ends before another starts in the same ordering."""
    bounds = [
        (subset.name, *subset.split_operation.slice_bound) for subset in subsets if subset.split_operation.slice_bound
    ]
    return any(
        (name, other_name) == (TRAIN, TEST) and ordering == other_ordering and end <= start
        for (name, ordering, end), (other_name, other_ordering, start) in permutations(bounds, 2)
    )
