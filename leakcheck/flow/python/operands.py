"""Coerces values to data, and combines several operands row by row or side by side."""

from collections.abc import Sequence

from msgspec.structs import replace

from leakcheck.flow.python.columns import (
    UNNAMED_PREFIX,
    as_table,
    find_primary_operand,
    is_simulated_array,
    with_column,
)
from leakcheck.flow.python.taints import DESCENDING_FLAG, ColumnTaint, VectorTaint, exclude_taints, mark_columns_inexact
from leakcheck.flow.python.traversal import collect_data, collect_taints
from leakcheck.flow.python.values import AbstractValue, DataValue, DictValue, SequenceValue, create_aggregate
from leakcheck.flow.row_sets import merge_row_sets
from leakcheck.flow.taints import TaintSet, get_next_id, list_taints
lazy from leakcheck.flow.python.sequences import collapse_sequences


def as_data(value: AbstractValue) -> DataValue:
    """Coerce `value` to data. A sequence's items are stacked as rows, and a dict's values become columns."""
    if isinstance(value, DataValue):
        return value
    if isinstance(value, DictValue):
        table = create_aggregate(value.taints, "empty")
        for key, entry in value.entries.items():
            table = with_column(table, key if isinstance(key, str) else None, entry)
        return table
    row_data = [data for data in collect_data(value) if data.can_have_rows]
    if not row_data:
        return create_aggregate(collect_taints(value))
    table = DataValue(
        merge_row_sets(data.rows for data in row_data),
        "table",
        taints=exclude_taints(collect_taints(value), ColumnTaint),
    )
    schema_ids = {data.schema_id for data in row_data}
    table.taints |= {
        replace(taint, schema_id=table.schema_id)
        for taint in list_taints(table.taints, VectorTaint)
        if taint.schema_id in schema_ids
    }
    is_list_of_groups = (
        isinstance(value, SequenceValue)
        and not value.is_exact
        and all(data.group_columns and data.data_kind in ("table", "column") for data in row_data)
    )
    return collapse_sequences(table, row_data[0].group_columns) if is_list_of_groups else table


def combine_row_wise(values: Sequence[AbstractValue]) -> DataValue:
    """Return the result of an elementwise operation on `values`."""
    primary = find_primary_operand(values)
    if primary is None:
        return create_aggregate(collect_taints(*values))
    others = [value for value in values if value is not primary]
    primary = replace(primary, completeness={}) if primary.completeness else primary
    other_taints = collect_taints(*others)
    if is_simulated_array(primary):
        # A simulated target is computed from the features, and shares no column with them.
        primary = replace(primary, schema_id=get_next_id())
    if primary.data_kind == "table" or primary.column_taints:
        # A table-level column taint could never be removed by dropping its column.
        return replace(primary, taints=primary.taints | exclude_taints(other_taints, ColumnTaint), view_of=None)
    has_single_input = all(
        data.taints == primary.taints or not (data.can_have_rows or list_taints(data.taints, ColumnTaint))
        for data in collect_data(*others)
    )
    taints = primary.taints | other_taints
    data_kind = "column" if primary.data_kind == "mask" else primary.data_kind
    return replace(
        primary, data_kind=data_kind, taints=taints if has_single_input else mark_columns_inexact(taints), view_of=None
    )


def concatenate_columns(operands: Sequence[AbstractValue]) -> DataValue:
    """Return `operands` concatenated horizontally, with the rows of the primary operand."""
    tables = [as_table(as_data(operand)) for operand in operands]
    primary = find_primary_operand(tables) or create_aggregate()
    columns = dict(primary.column_taints)
    for table in tables:
        if table is not primary:
            table_taints = exclude_taints(table.taints, ColumnTaint) - {DESCENDING_FLAG}
            columns |= {name: taints | table_taints for name, taints in table.column_taints.items() if taints}
            columns[f"{UNNAMED_PREFIX}{get_next_id()}"] = table.taints | _get_whole_array_taints(table)
    return replace(primary, column_taints=columns, view_of=None)


def _get_whole_array_taints(table: DataValue) -> TaintSet:
    """Return a taint that stands for every column of `table`, if that is a simulated array."""
    return frozenset([ColumnTaint(UNNAMED_PREFIX, table.schema_id, False)] if is_simulated_array(table) else [])
