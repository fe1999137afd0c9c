"""The effect handler that concatenates tables."""

from itertools import permutations

from msgspec.structs import replace

from leakcheck.findings import Severity
from leakcheck.flow.python.call import CallContext, is_feature_axis, register_effect
from leakcheck.flow.python.columns import as_table
from leakcheck.flow.python.operands import concatenate_columns
from leakcheck.flow.python.taints import (
    CleaningTaint,
    ColumnTaint,
    LoopVariableTaint,
    ShuffleTaint,
    exclude_taints,
    filter_taints,
)
from leakcheck.flow.python.traversal import collect_data, collect_taints
from leakcheck.flow.python.values import (
    AbstractValue,
    ColumnNamesValue,
    DataValue,
    SequenceValue,
    create_aggregate,
    has_data_kind,
    with_taints,
)
from leakcheck.flow.row_sets import MAX_ROW_SET_TERMS, get_subsets, has_source_kind, is_contained_in, merge_row_sets
from leakcheck.flow.taints import NO_TAINTS, FittedState, TaintSet
lazy from leakcheck.flow.python.sequences import ROW_KEY, collapse_sequences


@register_effect("stack")
def _apply_stack(call: CallContext) -> AbstractValue:
    first_argument = call.first_argument
    if isinstance(first_argument, ColumnNamesValue):
        return ColumnNamesValue(taints=collect_taints(*call.args))
    is_pair = call.name.endswith(("append", "vstack", "extend", "unionAll", "unionByName")) and isinstance(
        first_argument, DataValue
    )
    inputs = SequenceValue(list(call.args[:2])) if is_pair else first_argument
    operands = [operand for operand in collect_data(inputs) if operand.data_kind != "empty"]
    axis = call.get_constant("axis", None if is_pair else 1) or call.get_constant("how")
    if (is_feature_axis(axis) or axis == "horizontal") and operands:
        return concatenate_columns(operands)
    tables = [operand for operand in operands if operand.can_have_rows]
    if not tables:
        return create_aggregate(collect_taints(inputs))
    if has_data_kind(first_argument, "column") and not collect_data(
        *call.other_arguments
    ):  # The cells of one column are arrays.
        return replace(collapse_sequences(tables[0]), name=None)
    is_within_row = call.interpreter.loops or call.interpreter.is_per_row
    if is_within_row and all(table.data_kind == "item" for table in tables) and not call.name.endswith("vstack"):
        # The patches of one row become one row again.
        operands = tables = [collapse_sequences(table, frozenset([ROW_KEY])) for table in tables]
    if len(tables) == 1:
        return with_taints(
            tables[0].detach_view(), exclude_taints(collect_taints(*operands), ColumnTaint) - collect_taints(tables[0])
        )
    return _concatenate_rows(call, tables)


def _concatenate_rows(call: CallContext, tables: list[DataValue]) -> DataValue:
    primary = tables[0] if tables[0].data_kind in ("column", "positions") else as_table(tables[0])
    columns: dict[str, TaintSet] = {}
    for table in tables:
        for name, taints in table.column_taints.items():
            columns[name] = columns.get(name, NO_TAINTS) | taints
    taints = primary.taints.union(*(exclude_taints(table.taints, ColumnTaint) for table in tables))
    if not isinstance(call.get_constant("axis"), AbstractValue) and (duplicated := _find_duplicated_table(tables)):
        # A simulation may start one class from a copy of another.
        max_severity: Severity = "warning" if has_source_kind(duplicated.rows, "simulated") else "error"
        taints |= {FittedState("resampling", call.label, call.location, duplicated.rows, max_severity=max_severity)}
    stacked_row_sets = tuple(rows for table in tables for rows in table.stacked_row_sets or [table.rows])
    stacked_row_sets = stacked_row_sets if len(stacked_row_sets) <= MAX_ROW_SET_TERMS else ()
    rows = merge_row_sets(table.rows for table in tables)
    if any(subset.is_held_out for table in tables for subset in get_subsets(table.rows - rows)):
        cause = f"held-out rows beyond the first {MAX_ROW_SET_TERMS} concatenated tables were not analyzed"
        call.interpreter.record_gap(call.location, cause, "concatenate the tables before the split")
    return replace(
        primary,
        rows=rows,
        column_taints=columns,
        taints=exclude_taints(taints, ShuffleTaint),
        stacked_row_sets=stacked_row_sets,
        view_of=None,
    )


def _find_duplicated_table(tables: list[DataValue]) -> DataValue | None:
    """Return a table whose rows another of `tables` already contains, or None."""
    return next(
        (
            candidate
            for candidate, other in permutations(tables[:MAX_ROW_SET_TERMS], 2)
            if _is_duplicated_in(candidate, other)
        ),
        None,
    )


def _is_duplicated_in(candidate: DataValue, other: DataValue) -> bool:
    if (
        candidate.data_kind not in ("table", "unknown")
        # A table that a loop built from the rows has a new schema.
        or (
            candidate.schema_id != other.schema_id
            and not filter_taints(candidate.taints - other.taints, LoopVariableTaint)
        )
        or not is_contained_in(candidate.rows, other.rows)
    ):
        return False
    # A resampler's output is reported at the resampling call.
    extra_splits = [subset.split_operation for subset in get_subsets(candidate.rows) - get_subsets(other.rows)]
    is_plain_subset = all(
        split_operation.method in ("filter", "random") and not split_operation.is_resampling
        for split_operation in extra_splits
    )
    return is_plain_subset and filter_taints(other.taints, CleaningTaint) <= candidate.taints
