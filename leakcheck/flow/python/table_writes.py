"""Assignments to the rows and columns of a table, and in-place updates."""

from msgspec.structs import replace

from leakcheck.flow.python.column_keys import get_literal_names, is_column_key
from leakcheck.flow.python.columns import find_primary_operand, get_column, widen_columns, with_column
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.taints import (
    MASKS_WRITTEN_FLAG,
    MISSING_MASK_FLAG,
    ColumnTaint,
    exclude_taints,
    filter_taints,
    resolve_vector_taints,
)
from leakcheck.flow.python.traversal import collect_taints
from leakcheck.flow.python.values import (
    AbstractValue,
    ColumnNamesValue,
    ConstantValue,
    DataValue,
    ExternalValue,
    SequenceValue,
    SliceValue,
    create_aggregate,
    has_data_kind,
    with_taints,
)
from leakcheck.flow.row_sets import get_subsets
from leakcheck.flow.taints import NO_TAINTS, FittedState, TaintSet, list_taints
lazy from leakcheck.flow.python.time_terms import ConditionTaint, negate_mask


def update_in_place(interpreter: Interpreter, data: DataValue, new_value: DataValue) -> None:
    """Overwrite `data` with `new_value`, and write it back to the table that `data` is a view of."""
    view_of = data.view_of
    data.copy_from(replace(new_value, view_of=view_of))
    if view_of:
        parent, key = view_of
        parent.copy_from(replace(write_data(parent, key, data, is_indexer=False), view_of=parent.view_of))


def write_data(data: DataValue, key: AbstractValue, value: AbstractValue, is_indexer: bool) -> DataValue:
    """Return a copy of `data` after `data[key] = value`. With `is_indexer`, the first subscript selects rows."""
    rows: AbstractValue | None = key
    columns: AbstractValue | None = None
    if isinstance(key, SequenceValue) and key.is_tuple and len(key.items) == 2:
        rows, columns = key.items
    elif not is_indexer and is_column_key(key):
        rows, columns = None, key
    if isinstance(rows, SliceValue) and rows.lower is None and rows.upper is None:
        rows = None
    # A masked assignment is an implicit flow from the mask to the values.
    mask_taints = rows.taints if has_data_kind(rows, "mask") else NO_TAINTS
    names = get_literal_names(columns) if columns else None
    if data.data_kind == "column" and rows is not None:
        taints = data.taints | exclude_taints(mask_taints | collect_taints(value), ColumnTaint)
        return replace(data, taints=taints, completeness={})
    if names is None:
        if isinstance(columns, ColumnNamesValue) and columns.is_single and isinstance(value, DataValue):
            value = with_taints(value, resolve_vector_taints(value.taints, value.schema_id))
        if isinstance(columns, ColumnNamesValue) and rows is None and MISSING_MASK_FLAG in value.taints:
            value = with_taints(value, frozenset([MASKS_WRITTEN_FLAG]))
        table = with_column(data, None, with_taints(value, mask_taints))
        return replace(table, data_kind=data.data_kind) if data.data_kind in ("unknown", "item") else table
    for name in names:
        column_value = _get_assigned_column(name, value, len(names))
        if _is_offset_slice(column_value, data):
            column_value = replace(column_value, taints=exclude_taints(column_value.taints, ColumnTaint))
        if rows is not None:
            previous_taints = get_column(data, name).taints
            # A constant under a mask blanks those rows, and any other value fills them.
            mask = (
                negate_mask(rows)
                if (isinstance(value, ConstantValue) and not value.value)
                or has_data_kind(value, "unknown")
                or isinstance(value, ExternalValue)
                else rows
            )
            previous_taints |= filter_taints(mask.taints, ConditionTaint)
            column_value = replace(
                find_primary_operand([column_value]) or create_aggregate(),
                taints=collect_taints(column_value)
                | previous_taints
                | _get_implicit_flow_taints(mask_taints, previous_taints),
                completeness={},
                fitted_state=None,
            )
        data = with_column(data, name, column_value)
    return data


def _is_offset_slice(value: AbstractValue, table: DataValue) -> bool:
    """Return whether `value` is built from a slice such as `values[:-1]`, so that it may not align with `table`."""
    subsets = get_subsets(value.rows) - get_subsets(table.rows) if isinstance(value, DataValue) else set()
    return any(subset.split_operation.is_positional for subset in subsets)


def _get_implicit_flow_taints(mask_taints: TaintSet, previous_taints: TaintSet) -> TaintSet:
    """Return the taints that flow from a mask into the column that is assigned under it."""
    return frozenset(list_taints(mask_taints, FittedState)) | frozenset(
        replace(taint, is_exact=False) for taint in list_taints(mask_taints - previous_taints, ColumnTaint)
    )


def _get_assigned_column(name: str, value: AbstractValue, column_count: int) -> AbstractValue:
    """Return the part of `value` that column `name` receives in an assignment to `column_count` columns."""
    if isinstance(value, DataValue) and name in value.column_taints:
        return get_column(value, name)
    return widen_columns(value) if column_count > 1 and isinstance(value, DataValue) else value
