"""Effect handlers that select rows, and that return their indices or their count."""

import re
from itertools import permutations

from msgspec.structs import replace

from leakcheck.flow.python.call import CallContext, register_effect
from leakcheck.flow.python.columns import attach_fitted_columns, is_selection, widen_columns
from leakcheck.flow.python.constants import get_string
from leakcheck.flow.python.manual_scores import record_row_count_score
from leakcheck.flow.python.periods import remove_period_taints
from leakcheck.flow.python.progressions import create_progression
from leakcheck.flow.python.row_filters import (
    create_opaque_filter,
    find_indicator_subsets,
    find_labeled_subsets,
    find_membership_subsets,
    invert_subsets,
    restrict_to_subsets,
    with_rows,
)
from leakcheck.flow.python.row_selection import get_row_key_taints, select_rows
from leakcheck.flow.python.taints import (
    LIST_INDEX_FLAG,
    RANKED_FLAG,
    CleaningTaint,
    ColumnTaint,
    ShuffleTaint,
    exclude_taints,
    filter_taints,
    mark_columns_inexact,
)
from leakcheck.flow.python.traversal import collect_data, collect_strings, collect_taints
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    ColumnNamesValue,
    ConstantValue,
    DataValue,
    SequenceValue,
    create_aggregate,
)
from leakcheck.flow.row_sets import TRAIN, create_row_set, is_contained_in, restrict_rows
from leakcheck.flow.taints import NO_TAINTS, FittedState, list_taints
lazy from leakcheck.flow.python.filter_text import parse_filter
lazy from leakcheck.flow.python.time_terms import restrict_reads

# Used when the number of sections is unknown: enough for training, validation and test rows.
DEFAULT_SECTION_COUNT = 3
# A filter on the indicator column of a merge, in the text of `DataFrame.query`.
_INDICATOR_FILTER = r"(?P<operator>[=!]=) *['\"](?P<label>both|left_only)['\"]"


@register_effect("take")
def _apply_take(call: CallContext) -> AbstractValue:
    """Select rows by a mask or index argument if there is one, and otherwise by an opaque filter."""
    if isinstance(call.first_argument, ColumnNamesValue):
        return call.first_argument
    data = attach_fitted_columns(call.data, collect_strings(*call.other_arguments))
    if data.data_kind == "aggregate":
        return data.detach_view()
    keys = [key for key in collect_data(*call.other_arguments) if key.data_kind in ("mask", "positions")]
    has_names = any(isinstance(argument, ColumnNamesValue | SequenceValue) for argument in call.args[1:])
    if not keys and (
        any(name in call.kwargs for name in ("items", "like", "regex")) or (has_names and call.label == "filter()")
    ):
        return widen_columns(data)
    for key in keys:
        data = select_rows(call.interpreter, data, key)
    if not keys and (match := re.search(_INDICATOR_FILTER, get_string(call.get_argument("expr", 1)) or "")):
        subsets = find_indicator_subsets(call.interpreter, data, match["label"], is_negated=match["operator"] == "!=")
        return with_rows(data, restrict_to_subsets(data.rows, subsets or create_opaque_filter(call.interpreter)))
    if not keys and call.interpreter.spec.time:
        data = _apply_filter_text(call, data)
    return data if keys else with_rows(data, restrict_to_subsets(data.rows, create_opaque_filter(call.interpreter)))


def _apply_filter_text(call: CallContext, data: DataValue) -> DataValue:
    """Return `data` with its reads restricted by the expression of `DataFrame.query`, or by an unknown slice."""
    if not call.name.endswith((".query", ".filter", ".truncate")):
        return data
    return restrict_reads(
        call.interpreter, data, parse_filter(call.interpreter, data, get_string(call.get_argument("expr", 1)))
    )


@register_effect("clean")
def _apply_clean(call: CallContext) -> AbstractValue:
    data = replace(call.data, taints=call.data.taints | {CleaningTaint()}, view_of=None)
    if call.label not in ("drop_duplicates()", "unique()"):
        return data
    if data.data_kind == "column":
        return replace(data, data_kind="keys")
    if call.get_constant("keep") in (False, "none") and len(data.stacked_row_sets) > 1:
        return _subtract_stacked_rows(call, data)
    # One row per value of some columns may be one row per period.
    return remove_period_taints(data) if call.get_argument("subset", 1) else data


def _subtract_stacked_rows(call: CallContext, data: DataValue) -> DataValue:
    """Interpret `concat([table, part]).drop_duplicates(keep=False)`, which is an anti join."""
    for rows, part in permutations(data.stacked_row_sets[:2]):
        if rows != part and is_contained_in(part, rows):
            subsets = find_membership_subsets(call.interpreter, DataValue(part), rows)
            copies = [state for state in list_taints(data.taints, FittedState) if state.rows == part]
            data = replace(data, taints=data.taints.difference(state for state in copies if state.kind == "resampling"))
            return with_rows(data, restrict_to_subsets(rows, invert_subsets(call.interpreter, subsets)))
    return data


@register_effect("pieces")
def _apply_sections(call: CallContext) -> AbstractValue:
    data, sections = call.data, call.get_argument("indices_or_sections", 1)
    section_count = len(sections.items) + 1 if isinstance(sections, SequenceValue) else DEFAULT_SECTION_COUNT
    split_operation = call.interpreter.create_split(
        "random" if filter_taints(data.taints, ShuffleTaint) else "filter",
        is_positional=True,
        subset_count=section_count if isinstance(sections, SequenceValue) else 0,
    )
    return SequenceValue(
        [
            with_rows(data, restrict_rows(data.rows, split_operation, f"{index}" if index else TRAIN))
            for index in range(section_count)
        ]
    )


@register_effect("member")
def _apply_membership(call: CallContext) -> AbstractValue:
    data, members = call.data, call.get_argument("values", 1) or NONE_VALUE
    if isinstance(call.first_argument, ColumnNamesValue):
        return ColumnNamesValue(taints=collect_taints(call.first_argument, members))
    subsets = find_labeled_subsets(call.interpreter, data, members) or find_membership_subsets(
        call.interpreter, members, data.rows
    )
    taints = mark_columns_inexact(data.taints) | filter_taints(collect_taints(members), FittedState)
    return replace(data, data_kind="mask", mask_subsets=subsets, taints=taints, view_of=None)


@register_effect("positions")
def _apply_row_indices(call: CallContext) -> AbstractValue:
    """Return the index labels or row indices of the data."""
    data = call.data
    if data.data_kind == "aggregate" and isinstance(call.first_argument, DataValue):
        return ColumnNamesValue(
            taints=exclude_taints(collect_taints(data), ColumnTaint) if RANKED_FLAG in data.taints else NO_TAINTS
        )
    if data.data_kind == "mask":
        return DataValue(
            restrict_to_subsets(data.rows, data.mask_subsets),
            "positions",
            taints=get_row_key_taints(call.interpreter, data),
        )
    if not data.can_have_rows:
        progression = create_progression(call.args[2]) if len(call.args) > 2 else None  # As in `arange(0, n, 16)`.
        return DataValue(create_row_set("simulated"), "positions", progression=progression)
    # Index labels do not depend on column preprocessing, unless they are the group keys of a statistic.
    taints = frozenset(
        fitted_state
        for fitted_state in list_taints(data.taints, FittedState)
        if fitted_state.kind != "preprocessing" or data.fitted_state
    )
    return DataValue(
        data.rows,
        "positions",
        taints=taints | filter_taints(data.taints, ShuffleTaint),
        stacked_row_sets=data.stacked_row_sets,
    )


@register_effect("distinct")
def _apply_distinct(call: CallContext) -> AbstractValue:
    if isinstance(call.first_argument, ColumnNamesValue):
        return call.first_argument
    data, taints = call.data, call.data.taints
    if data.data_kind == "table" and (call.name == ".unique" or call.get_constant("axis") == 0):
        if len(data.column_taints) != 1 or call.other_arguments or not is_selection(data):
            return _apply_clean(call)  # Polars and NumPy return the distinct rows of a table.
        taints = collect_taints(data)
    return DataValue(data.rows, "keys", taints=filter_taints(taints, ColumnTaint))


@register_effect("length")
def _apply_length(call: CallContext) -> AbstractValue:
    if isinstance(items := call.first_argument, SequenceValue) and items.is_exact and not collect_data(items):
        return ConstantValue(len(items.items), taints=frozenset([LIST_INDEX_FLAG]))
    return record_row_count_score(call.interpreter, call.data) or DataValue(call.data.rows, "length")


@register_effect("shape")
def _apply_shape(call: CallContext) -> AbstractValue:
    return SequenceValue(
        [
            record_row_count_score(call.interpreter, call.data) or DataValue(call.data.rows, "length"),
            create_aggregate(),
            create_aggregate(),
            create_aggregate(),
        ],
        is_tuple=True,
    )


@register_effect("empty")
def _apply_empty(call: CallContext) -> AbstractValue:
    return create_aggregate(data_kind="empty")
