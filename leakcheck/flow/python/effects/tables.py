"""Effect handlers that construct tables and select, add, rename or drop columns."""

from msgspec.structs import replace

from leakcheck.flow.python.call import CallContext, register_effect
from leakcheck.flow.python.code_values import FunctionValue
from leakcheck.flow.python.column_keys import get_column_key_taints, get_column_names, get_literal_names
from leakcheck.flow.python.columns import as_table, drop_columns, get_column, select_columns, widen_columns, with_column
from leakcheck.flow.python.constants import get_string
from leakcheck.flow.python.containers import exclude_names, get_condition_fitted_states
from leakcheck.flow.python.dispatch import call_value
from leakcheck.flow.python.operands import as_data, concatenate_columns
from leakcheck.flow.python.row_filters import (
    create_opaque_filter,
    find_membership_subsets,
    invert_subsets,
    restrict_to_subsets,
    with_rows,
)
from leakcheck.flow.python.row_selection import get_row_key_taints
from leakcheck.flow.python.subscripts import read_subscript
from leakcheck.flow.python.taints import RANKED_FLAG, filter_taints
from leakcheck.flow.python.target_features import NumericSelectionTaint
from leakcheck.flow.python.time_terms import mark_rows_filtered
from leakcheck.flow.python.traversal import collect_data, collect_strings, collect_taints, walk_values
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    ColumnNamesValue,
    DataValue,
    DictValue,
    ExternalValue,
    SequenceValue,
    create_aggregate,
    with_taints,
)
from leakcheck.flow.taints import NO_TAINTS, FittedState, list_taints
lazy from leakcheck.flow.python.source_aggregations import rename_statistic
lazy from leakcheck.flow.python.table_writes import update_in_place


@register_effect("table")
def _apply_table(call: CallContext) -> AbstractValue:
    source, names = call.get_argument("X", 0), call.get_argument("columns")
    if source is None or (isinstance(source, SequenceValue) and not source.items):
        return create_aggregate(data_kind="empty")
    if isinstance(source, SequenceValue) and all(isinstance(item, DictValue) for item in source.items):
        merged: dict[object, AbstractValue] = {}
        for record in source.items:  # A list of records: each key is a column.
            for key, value in record.entries.items() if isinstance(record, DictValue) else ():
                merged[key] = with_taints(value, collect_taints(merged.get(key, NONE_VALUE)))
        source = DictValue(merged)
    table = as_data(source)
    if table.data_kind in ("aggregate", "empty"):
        return replace(table, data_kind="aggregate", taints=table.taints | collect_taints(names or NONE_VALUE))
    if (
        names is None
        or isinstance(names, ColumnNamesValue)
        or (get_literal_names(names) and set(collect_strings(names)) == set(table.column_taints))
    ):
        return replace(as_table(table), container_type="frame", view_of=None)
    if table.data_kind == "column" and len(literal_names := get_literal_names(names) or []) == 1:
        return as_table(replace(table, name=literal_names[0]))
    return replace(as_table(widen_columns(table)), container_type="frame")


@register_effect("select")
def _apply_select(call: CallContext) -> AbstractValue:
    data = call.data
    if isinstance(call.first_argument, ColumnNamesValue):
        return ColumnNamesValue(taints=collect_taints(*call.args))
    expressions = [expression for expression in collect_data(*call.other_arguments) if expression.rows == data.rows]
    if expressions:
        return concatenate_columns(
            [get_column(data, name) for name in collect_strings(*call.other_arguments)] + list(expressions)
        )
    return read_subscript(
        call.interpreter,
        data,
        call.other_arguments[0] if len(call.other_arguments) == 1 else SequenceValue(call.other_arguments),
    )


@register_effect("assign")
def _apply_assign(call: CallContext) -> AbstractValue:
    table = as_table(call.data)
    expressions = [(expression.name, expression) for expression in collect_data(*call.args[1:])]
    for name, value in [*expressions, *call.kwargs.items()]:
        if isinstance(value, FunctionValue):
            value = call_value(call.interpreter, value, [table], {})
        elif isinstance(value, DataValue) and value.lazy_expression:
            value = call.interpreter.bind_expression(value, table)
        table = with_column(table, name if name != "**" else None, value)
    return table.detach_view()


@register_effect("insert")
def _apply_insert(call: CallContext) -> AbstractValue:
    name, value = call.get_argument("column", 2), call.get_argument("value", 3)
    if isinstance(call.first_argument, DataValue) and value:
        update_in_place(
            call.interpreter, call.first_argument, with_column(call.first_argument, get_string(name), value)
        )
    return NONE_VALUE


@register_effect("drop")
def _apply_drop(call: CallContext) -> AbstractValue:
    first_argument = call.first_argument
    columns = call.get_argument("columns")
    labels = call.get_argument("index") or call.get_argument("labels", 1)
    if isinstance(first_argument, ColumnNamesValue):
        return exclude_names(first_argument, columns or labels or NONE_VALUE)
    if call.interpreter.context_table and not isinstance(first_argument, DataValue):  # As in pl.exclude("y").
        return drop_columns(as_table(call.interpreter.context_table), SequenceValue(list(call.args)))
    data = call.data
    if any(selector.lazy_expression for selector in collect_data(*call.args[1:])):
        return widen_columns(as_table(data))
    is_named = labels is not None and any(
        isinstance(label, ColumnNamesValue) or get_string(label) for label in walk_values(labels)
    )
    # The keys of a counter of outliers' indices are row labels.
    is_named &= not any(
        state.kind == "filter" for state in list_taints(collect_taints(labels or NONE_VALUE), FittedState)
    )
    if columns or is_named or call.get_constant("axis", 2) in (1, "columns"):
        # Polars takes several names as positional arguments.
        key = columns or SequenceValue([labels or NONE_VALUE, *(arg for arg in call.args[2:] if get_string(arg))])
        key = key.items[0] if not columns and isinstance(key, SequenceValue) and len(key.items) == 1 else key
        if data.data_kind == "column" or (data.data_kind == "aggregate" and not data.column_taints):
            return data.detach_view()
        return drop_columns(as_table(data), with_taints(key, get_condition_fitted_states(call.interpreter)))
    if labels is None or data.data_kind == "aggregate":
        return data.detach_view()
    subsets = invert_subsets(call.interpreter, find_membership_subsets(call.interpreter, labels, data.rows))
    data = mark_rows_filtered(call.interpreter, data)
    return with_rows(data, restrict_to_subsets(data.rows, subsets), get_row_key_taints(call.interpreter, labels))


@register_effect("pop")
def _apply_pop(call: CallContext) -> AbstractValue:
    data, key = call.data, call.get_argument("item", 1) or NONE_VALUE
    popped = select_columns(data, key)
    update_in_place(call.interpreter, data, drop_columns(data, key))
    return popped


@register_effect("rename")
def _apply_rename(call: CallContext) -> AbstractValue:
    data, new_names = call.data, call.get_argument("columns") or call.get_argument("name", 1)
    if call.interpreter.spec.sources and (new_name := get_string(new_names)):
        data = rename_statistic(data, new_name)
    if data.data_kind in ("column", "mask", "item") or get_string(new_names):
        return replace(data, name=get_string(new_names), view_of=None)
    if not isinstance(new_names, DictValue) or not all(
        isinstance(key, str) and get_string(value) for key, value in new_names.entries.items()
    ):
        return widen_columns(data) if new_names and not data.fitted_state else data.detach_view()
    renamed = {
        str(get_string(new_name)): get_column(data, str(name)).taints for name, new_name in new_names.entries.items()
    }
    removed = dict.fromkeys(map(str, new_names.entries), NO_TAINTS)
    return replace(data, column_taints={**data.column_taints, **removed, **renamed}, view_of=None)


@register_effect("some-columns")
def _apply_column_subset(call: CallContext) -> AbstractValue:
    if isinstance(call.first_argument, ColumnNamesValue):
        return ColumnNamesValue(taints=call.first_argument.taints)
    subset = with_taints(widen_columns(call.data), get_column_key_taints(call.kwargs.get("columns", NONE_VALUE)))
    if call.name == ".select_dtypes" and _has_every_numeric_dtype(call):
        subset.taints |= {NumericSelectionTaint(call.data.detach_view(), subset.schema_id)}
    return subset


def _has_every_numeric_dtype(call: CallContext) -> bool:
    """Return whether the `include` and `exclude` of `select_dtypes` keep integer and float columns."""
    included, excluded = (
        {
            (value.name if isinstance(value, ExternalValue) else get_string(value) or "").rpartition(".")[2]
            for value in walk_values(*filter(None, [call.get_argument(name, position)]))
            if not isinstance(value, SequenceValue)
        }
        for name, position in (("include", 1), ("exclude", 2))
    )
    is_included = not included or "number" in included or included >= {"int64", "float64"}
    return is_included and excluded <= {"object", "O", "category", "string", "str", "datetime", "datetime64"}


@register_effect("align")
def _apply_align(call: CallContext) -> AbstractValue:
    """Return both tables, each with its own rows and an unknown subset of its columns."""
    return SequenceValue([widen_columns(as_data(table)) for table in call.args[:2]], is_tuple=True)


@register_effect("names")
def _apply_column_names(call: CallContext) -> AbstractValue:
    data = call.data
    return with_taints(
        get_column_names(data), filter_taints(data.taints, FittedState) if RANKED_FLAG in data.taints else NO_TAINTS
    )


@register_effect("without")
def _apply_difference(call: CallContext) -> AbstractValue:
    first_argument, excluded = call.first_argument, call.get_argument("other", 1) or NONE_VALUE
    if isinstance(first_argument, ColumnNamesValue):
        return exclude_names(first_argument, excluded)
    data = call.data
    subsets = (
        invert_subsets(call.interpreter, find_membership_subsets(call.interpreter, excluded, data.rows))
        if collect_data(excluded)
        else create_opaque_filter(call.interpreter)
    )
    if collect_strings(first_argument):
        return ColumnNamesValue(taints=collect_taints(first_argument, excluded))
    return with_rows(data, restrict_to_subsets(data.rows, subsets))
