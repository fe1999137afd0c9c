"""Effect handlers that join tables: which rows a join keeps, and which of its columns come from later rows."""

import ast

from msgspec.structs import replace

from leakcheck.flow.name_heuristics import is_time_like_name
from leakcheck.flow.point_in_time.reads import ReadTaint
from leakcheck.flow.python.call import CallContext, register_effect
from leakcheck.flow.python.columns import as_table, get_column, get_source_columns, is_selection, with_column
from leakcheck.flow.python.dispatch import call_unknown
from leakcheck.flow.python.operands import as_data, combine_row_wise, concatenate_columns
from leakcheck.flow.python.periods import remove_period_taints
from leakcheck.flow.python.row_filters import find_membership_subsets, invert_subsets, restrict_to_subsets, with_rows
from leakcheck.flow.python.taints import (
    OFFSET_FLAG,
    ColumnTaint,
    MembershipTaint,
    exclude_taints,
    filter_taints,
    list_temporal_taints,
)
from leakcheck.flow.python.time_terms import mark_rows_filtered
from leakcheck.flow.python.traversal import collect_data, collect_strings, collect_taints
from leakcheck.flow.python.values import (
    NONE_VALUE,
    UNKNOWN_SUBSTRING,
    AbstractValue,
    DataValue,
    SequenceValue,
    has_data_kind,
    map_taints,
)
from leakcheck.flow.row_sets import TRAIN, get_sources, get_subsets, is_contained_in, restrict_rows
from leakcheck.flow.taints import NO_TAINTS, FittedState, TemporalTaint, list_taints
lazy from leakcheck.flow.python.source_joins import track_join
lazy from leakcheck.flow.python.table_writes import update_in_place


@register_effect("join")
def _apply_join(call: CallContext) -> AbstractValue:
    tables = (
        call.first_argument.items
        if isinstance(call.first_argument, SequenceValue)
        else [call.first_argument, *collect_data(*call.other_arguments)[:1]]
    )
    match tables:
        case [DataValue() as left, DataValue() as right]:
            return _join_pair(call, left, right)
    return concatenate_columns(tables)


def _join_pair(call: CallContext, left: DataValue, right: DataValue) -> DataValue:
    interpreter, how = call.interpreter, call.get_constant("how")
    if how == "right_anti":
        left, right = right, left
    if how in ("semi", "anti", "left_anti", "right_anti"):
        subsets = find_membership_subsets(interpreter, right, left.rows)
        subsets = subsets if how == "semi" else invert_subsets(interpreter, subsets)
        return with_rows(mark_rows_filtered(interpreter, left), restrict_to_subsets(left.rows, subsets))
    if _is_offset_self_join(call, left, right):
        right = map_taints(right, lambda taints: exclude_taints(taints, ColumnTaint))
    if OFFSET_FLAG in collect_taints(*_get_key_columns(call, left, right)):
        right = remove_period_taints(right)
    joined = concatenate_columns([left, _attribute_to_joined_rows(call, left, right)])
    if right.can_have_rows and left.can_have_rows:
        joined = _track_matches(call, left, right, joined)
        joined = _track_later_rows(call, left, right, joined)
    return track_join(call, left, right, joined) if interpreter.spec.sources else joined


def _attribute_to_joined_rows(call: CallContext, left: DataValue, right: DataValue) -> DataValue:
    """Return `right` with its whole-table statistics attributed to the rows of `left`, which it describes by a key.

    `right` may be reference data that is fixed at prediction time, so they give at most a warning.
    """
    is_lookup = right.data_kind == "table" and not (right.fitted_state or get_subsets(left.rows | right.rows))
    if not is_lookup or get_sources(left.rows) & get_sources(right.rows) or not call.get_key_names("left_on"):
        return right
    states = {
        state: replace(state, rows=left.rows, max_severity="warning")
        for state in list_taints(collect_taints(right), FittedState)
        if state.rows == right.rows
        and (state.kind, state.max_severity) == ("preprocessing", "error")
        and not state.group_columns
    }
    return map_taints(right, lambda taints: taints.union(states[state] for state in states.keys() & taints))


def _get_key_columns(call: CallContext, left: DataValue, right: DataValue) -> list[DataValue]:
    sides = (left, "left_on"), (right, "right_on")
    return [get_column(table, name) for table, parameter in sides for name in call.get_key_names(parameter)]


def _track_matches(call: CallContext, left: DataValue, right: DataValue, joined: DataValue) -> DataValue:
    """Return `joined` with only the rows that match in an inner join, or with the columns that show a match."""
    how, is_split_part = call.get_constant("how"), bool(get_subsets(right.rows) - get_subsets(left.rows))
    # By default, pandas' `join` is a left join and Polars' an inner one. Only Polars joins a table of distinct keys.
    if how == "inner" or (how is None and right.data_kind == "keys"):
        if right.rows == left.rows or right.fitted_state or joined.rows != left.rows:
            return joined
        if is_split_part and is_contained_in(right.rows, left.rows):
            subsets = find_membership_subsets(call.interpreter, right, left.rows)
            return replace(joined, rows=restrict_to_subsets(joined.rows, subsets))
        # The matches with two different tables, such as the training and the test IDs, may be disjoint.
        matches = call.interpreter.create_split("key", ("join", right.rows))
        return replace(joined, rows=restrict_rows(joined.rows, matches, TRAIN))
    if how not in ("left", "outer", "full") or not is_split_part:
        return joined
    membership = MembershipTaint(find_membership_subsets(call.interpreter, right, left.rows))
    names = {name for name, taints in right.column_taints.items() if taints} - {*call.get_key_names("right_on")}
    if indicator := call.get_constant("indicator"):
        names.add(indicator if isinstance(indicator, str) else "_merge")
    columns = {name: joined.column_taints.get(name, NO_TAINTS) | {membership} for name in names}
    return replace(joined, column_taints=joined.column_taints | columns)


def _track_later_rows(call: CallContext, left: DataValue, right: DataValue, joined: DataValue) -> DataValue:
    """Return `joined` with a look-ahead on the columns of `right`, if they hold later rows or unfinished periods."""
    taints = [*list_temporal_taints(right.taints - left.taints, "period"), *_list_asof_taints(call, left, right)]
    if not taints:
        return joined
    interpreter, spec = call.interpreter, call.interpreter.spec
    key_names = {*call.get_key_names("left_on"), *collect_strings(call.get_argument("by") or NONE_VALUE)}
    left_names = key_names.union(
        left.column_taints,
        spec.known_in_advance,
        filter(None, [spec.target]),
        *(interpreter.column_names_by_source.get(source, ()) for source in get_sources(left.rows)),
    )
    right_names = [right.name] if right.name else [name for name, taints in right.column_taints.items() if taints]
    # A name that both tables have gets a suffix.
    columns = {
        key: joined.column_taints.get(key, NO_TAINTS).union(taints)
        for name in right_names
        if name not in key_names and name not in spec.known_in_advance
        for key in [f"{name}_{UNKNOWN_SUBSTRING}" if name in left_names else name]
    }
    if not right.name and not (right_names and is_selection(right)):
        # Any column that the code has not used on `left` may come from `right`.
        columns |= {
            name: get_column(joined, name).taints - joined.taints for name in left_names - {*joined.column_taints}
        }
        columns[UNKNOWN_SUBSTRING] = frozenset(replace(taint, is_column_guessed=True) for taint in taints)
    return replace(joined, column_taints=joined.column_taints | columns)


def _list_asof_taints(call: CallContext, left: DataValue, right: DataValue) -> list[TemporalTaint]:
    """Return the taint of an as-of join that matches each row with a later or the nearest time."""
    direction = call.get_constant("direction") or call.get_constant("strategy")
    # A join to one of the spec's `sources` is compared with the prediction time instead.
    if direction not in ("forward", "nearest") or list_taints(collect_taints(right), ReadTaint):
        return []
    keys = _get_key_columns(call, left, right) or [left]
    is_time_key = any(
        is_time_like_name(key.name or "") or list_temporal_taints(key.taints, "dated" if key.name else "ordered")
        for key in keys
    )
    if not is_time_key or OFFSET_FLAG in collect_taints(*keys):
        return []
    name, columns = f"a {direction} as-of join", get_source_columns(right)
    return [TemporalTaint("ahead", name, call.location, columns, is_certain=direction == "forward")]


def _is_offset_self_join(call: CallContext, left: DataValue, right: DataValue) -> bool:
    """Return whether a table is joined to itself on different keys, such as a date and that date plus a week."""
    left_keys, right_keys = call.get_key_names("left_on"), call.get_key_names("right_on")
    return left.rows == right.rows and any(
        filter_taints(get_column(left, left_key).taints, ColumnTaint)
        != filter_taints(get_column(right, right_key).taints, ColumnTaint)
        for left_key, right_key in zip(left_keys, right_keys, strict=False)
    )


@register_effect("update")
def _apply_update(call: CallContext) -> AbstractValue:
    """Interpret `update`, which overwrites matching cells. pandas does so in place, and Polars returns a new table."""
    interpreter, data, other = call.interpreter, call.first_argument, call.get_argument("other", 1)
    if not has_data_kind(data, "table", "column") or other is None:
        return call_unknown(interpreter, call.args, call.kwargs)
    source = as_table(as_data(other))
    if data.data_kind == "table" and source.column_taints:
        updated = data
        for name in (name for name, taints in source.column_taints.items() if taints):
            updated = with_column(updated, name, combine_row_wise([get_column(data, name), get_column(source, name)]))
    else:
        updated = combine_row_wise([data, other])
    if isinstance(interpreter.statement, ast.Expr):
        update_in_place(interpreter, data, updated)
    return updated
