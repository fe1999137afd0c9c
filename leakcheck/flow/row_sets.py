"""Symbolic row sets. A row set is a union of terms, and a term is a source restricted to subsets of splits."""

from collections.abc import Callable, Iterable
from itertools import count
from typing import Literal

from msgspec import Struct, field

from leakcheck.findings import Location

# The explicit splits are random, blocks (unshuffled folds), group, time and declared. filter is a mask or a slice,
# key is a subscript that may select rows or columns, and unknown is a selection by unknown code.
type SplitMethod = Literal["random", "blocks", "group", "time", "declared", "filter", "key", "unknown"]

# bundled: a library's toy dataset. parameter: an argument from a caller that was not analyzed.
type RowSourceKind = Literal["data", "simulated", "bundled", "parameter"]

TRAIN, TEST = "train", "test"
# Concatenation in a loop can multiply the terms. Dropping some can hide an overlap, but never creates one.
MAX_ROW_SET_TERMS = 24


class RowSource(Struct, eq=False):
    """A file, a loader's result or a function's parameter. Different sources share no row."""

    kind: RowSourceKind = "data"
    # A parameter whose name calls it training data, so the unseen caller holds the test rows.
    is_training_argument: bool = False
    sequence_number: int = field(default_factory=count().__next__)


class SplitOperation(Struct, eq=False):
    """One partition of rows into disjoint subsets."""

    method: SplitMethod
    location: Location
    is_cross_validation: bool = False
    # The columns whose groups it keeps whole, or that a filter tests.
    columns: frozenset[str] = frozenset()
    # It was passed `groups`, and does not use them.
    ignores_groups: bool = False
    # It splits at a row index. Two such splits of one ordering are not independent, even if the ordering is random.
    is_positional: bool = False
    # For a cut of one ordering at a literal row index or fraction: that ordering, and the index or fraction.
    slice_bound: tuple[object, float] | None = None
    # The number of subsets that a holdout split, or a splitter with one fold, returns. 0 for any other operation.
    subset_count: int = 0
    # It is a resampler's draw.
    is_resampling: bool = False
    # Its boundary depends on a loop variable, as the bounds of a batch do.
    is_loop_dependent: bool = False
    # The taints of the index of a subscript, or of the bound of a comparison.
    index_taints: frozenset[object] = frozenset()
    # It is a filter that compares a column with a value from one row of another table.
    is_key_match: bool = False
    # For a filter that compares a column with a loop variable, the subset in which they differ: the other folds.
    other_folds_subset: str | None = None

    @property
    def is_explicit_split(self) -> bool:
        return self.method not in ("filter", "key", "unknown")

    @property
    def is_independent(self) -> bool:
        """Whether each subset intersects any other row set of the same source, as it does in a random split."""
        return self.is_cross_validation or (self.method in ("random", "group") and not self.is_positional)


class SplitSubset(Struct, frozen=True, cache_hash=True):
    """The subset `name` of one split."""

    split_operation: SplitOperation
    name: str
    # It was taken from a concatenation, and may contain no row of one of its terms.
    can_be_empty: bool = False

    @property
    def is_held_out(self) -> bool:
        return self.name != TRAIN and (self.split_operation.is_explicit_split or self.split_operation.is_positional)


class RowSetTerm(Struct, frozen=True, cache_hash=True):
    """The rows of `source` that are in every one of `subsets`."""

    source: RowSource
    subsets: frozenset[SplitSubset] = frozenset()


RowSet = frozenset[RowSetTerm]


def create_row_set(kind: RowSourceKind = "data", is_training_argument: bool = False) -> RowSet:
    """Return all the rows of a new source."""
    return frozenset([RowSetTerm(RowSource(kind, is_training_argument))])


def has_source_kind(rows: RowSet, *kinds: RowSourceKind) -> bool:
    """Return whether every source of `rows` is of one of `kinds`."""
    return all(term.source.kind in kinds for term in rows)


def restrict_rows(rows: RowSet, split: SplitOperation, name: str) -> RowSet:
    """Return the part of `rows` that is in the subset `name` of `split`."""
    subset = SplitSubset(split, name, can_be_empty=len(rows) > 1 and not split.is_independent)
    return frozenset([RowSetTerm(term.source, term.subsets | {subset}) for term in rows])


def merge_row_sets(row_sets: Iterable[RowSet]) -> RowSet:
    """Return the union of `row_sets`, truncated to `MAX_ROW_SET_TERMS` terms."""
    terms = list(dict.fromkeys(term for rows in row_sets for term in rows))
    return frozenset(terms[:MAX_ROW_SET_TERMS])


def get_subsets(rows: RowSet) -> set[SplitSubset]:
    """Return the subsets that restrict any term of `rows`."""
    return {subset for term in rows for subset in term.subsets}


def get_sources(rows: RowSet) -> set[RowSource]:
    """Return the sources of the terms of `rows`."""
    return {term.source for term in rows}


def are_row_aligned(left: RowSet, right: RowSet) -> bool:
    """Return whether both have the same sources, or are split together, as features and a separately loaded target."""
    return get_sources(left) == get_sources(right) or any(
        subset.split_operation.is_explicit_split for subset in get_subsets(left) & get_subsets(right)
    )


def remove_subsets(rows: RowSet, should_remove: Callable[[SplitSubset], bool]) -> RowSet:
    """Widen `rows` by dropping each restriction for which `should_remove` is true."""
    return frozenset(
        RowSetTerm(term.source, frozenset(subset for subset in term.subsets if not should_remove(subset)))
        for term in rows
    )


def remove_subsets_by_method(rows: RowSet, *methods: SplitMethod) -> RowSet:
    """Return `rows` without its restrictions to the splits that have one of `methods`."""
    return remove_subsets(rows, lambda subset: subset.split_operation.method in methods)


def remove_loop_subsets(rows: RowSet) -> RowSet:
    """Return `rows` without the restrictions that depend on a loop variable, such as a batch."""
    return remove_subsets(rows, lambda subset: subset.split_operation.is_loop_dependent)


def intersect_row_sets(left: RowSet, right: RowSet) -> RowSet:
    """Return the rows that are in both `left` and `right`."""
    return frozenset(
        RowSetTerm(left_term.source, left_term.subsets | right_term.subsets)
        for left_term in left
        for right_term in right
        if left_term.source is right_term.source
        and not are_subsets_disjoint(left_term.subsets - right_term.subsets, right_term.subsets - left_term.subsets)
    )


def is_contained_in(inner: RowSet, outer: RowSet) -> bool:
    """Return whether every row of `inner` must be in `outer`."""
    return all(
        any(inner_term.source is outer_term.source and outer_term.subsets <= inner_term.subsets for outer_term in outer)
        for inner_term in inner
    )


def are_subsets_disjoint(left: frozenset[SplitSubset], right: frozenset[SplitSubset]) -> bool:
    """Return whether the two sets contain different subsets of one split, which makes their terms disjoint."""
    names_by_split = {subset.split_operation: subset.name for subset in left}
    return any(names_by_split.get(subset.split_operation, subset.name) != subset.name for subset in right)
