"""Restricts data to subsets of its rows, and derives those subsets from filters and merge indicators."""

from collections.abc import Iterable

from msgspec.structs import replace

from leakcheck.flow.name_heuristics import is_time_like_name
from leakcheck.flow.python.column_keys import get_literal_names
from leakcheck.flow.python.columns import get_source_columns
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.operands import as_data
from leakcheck.flow.python.taints import DESCENDING_FLAG, MembershipTaint, list_temporal_taints
from leakcheck.flow.python.traversal import collect_taints
from leakcheck.flow.python.values import AbstractValue, DataValue
from leakcheck.flow.row_sets import (
    TEST,
    TRAIN,
    RowSet,
    SplitMethod,
    SplitSubset,
    get_subsets,
    merge_row_sets,
    restrict_rows,
)
from leakcheck.flow.taints import TaintSet, list_taints

# The subset that each conventional value of a split column names.
_SUBSET_BY_LABEL = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["test", "testing"], TEST),
    **{label: label for label in ("val", "valid", "validation", "dev", "holdout")},
}
# It joins the names of the subsets that one mask selects together.
_UNION_SEPARATOR = "|"


def with_rows(data: DataValue, rows: RowSet, taints: TaintSet = frozenset()) -> DataValue:
    """Return a copy of `data` that has `rows` as its row set, and `taints` added."""
    return replace(data, rows=rows, stacked_row_sets=(), taints=data.taints | taints, view_of=None)


def reverse_rows(data: DataValue) -> DataValue:
    """Return `data` in reverse order. Rows in an unknown order may have been stored with the latest first."""
    is_ordered = DESCENDING_FLAG in data.taints or list_temporal_taints(data.taints, "ordered")
    return replace(data, taints=data.taints ^ {DESCENDING_FLAG}) if is_ordered else data


def restrict_to_subsets(rows: RowSet, subsets: Iterable[SplitSubset]) -> RowSet:
    """Return the intersection of `rows` with all of `subsets`."""
    for subset in subsets:
        names = subset.name.split(_UNION_SEPARATOR)
        rows = merge_row_sets(restrict_rows(rows, subset.split_operation, name) for name in names)
    return rows


def create_opaque_filter(interpreter: Interpreter) -> frozenset[SplitSubset]:
    """Return the subset that a new filter with an unknown predicate keeps."""
    return frozenset([SplitSubset(interpreter.create_split("filter"), TRAIN)])


def invert_subsets(interpreter: Interpreter, subsets: frozenset[SplitSubset]) -> frozenset[SplitSubset]:
    """Return the complement of a single subset, or an opaque filter for any other number."""
    if len(subsets) != 1 or any(_UNION_SEPARATOR in subset.name for subset in subsets):
        return create_opaque_filter(interpreter)
    (subset,) = subsets
    return frozenset([SplitSubset(subset.split_operation, TEST if subset.name == TRAIN else TRAIN)])


def find_membership_subsets(interpreter: Interpreter, members: AbstractValue, rows: RowSet) -> frozenset[SplitSubset]:
    """Return the subsets that distinguish the rows of `members` from the rest of `rows`, or an opaque filter."""
    member_rows = as_data(members).rows
    subsets = frozenset(get_subsets(member_rows) - get_subsets(rows))
    return subsets if subsets and len(member_rows) == 1 else create_opaque_filter(interpreter)


def find_indicator_subsets(
    interpreter: Interpreter, data: DataValue, label: str | None, is_negated: bool
) -> frozenset[SplitSubset] | None:
    """Return the rows of `data` whose merge indicator equals `label`, or None if that is not an indicator's label."""
    memberships = list_taints(collect_taints(data), MembershipTaint) if label in ("both", "left_only") else []
    if len(memberships) != 1:
        return None
    subsets = memberships[0].subsets
    return subsets if (label == "both") != is_negated else invert_subsets(interpreter, subsets)


def find_labeled_subsets(
    interpreter: Interpreter, column: DataValue, labels: AbstractValue
) -> frozenset[SplitSubset] | None:
    """Return the rows whose `column` is among `labels`, or None unless those name subsets, as "train" does."""
    names = [_SUBSET_BY_LABEL.get(label.lower(), "") for label in get_literal_names(labels) or ()]
    if not (names and all(names) and column.name):
        return None
    split = interpreter.create_split("filter", ("labels", column.name), columns=get_source_columns(column))
    return frozenset([SplitSubset(split, _UNION_SEPARATOR.join(names))])


def get_sampling_method(data: DataValue) -> SplitMethod:
    """Return the method of a random sample of `data`. A sample of distinct keys keeps their groups whole."""
    is_group_key = data.data_kind == "keys" and not any(map(is_time_like_name, get_source_columns(data)))
    return "group" if is_group_key else "random"
