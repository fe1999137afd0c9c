"""Column-level taint tracking: how taints propagate when columns are selected, written or dropped."""

from collections.abc import Iterable, Sequence
from itertools import starmap

from msgspec.structs import replace

from leakcheck.flow.python.column_keys import get_column_key_taints, get_literal_names
from leakcheck.flow.python.taints import (
    DESCENDING_FLAG,
    PERIOD_FLAG,
    CleaningTaint,
    ColumnOriginTaint,
    ColumnTaint,
    UncertainTaint,
    exclude_taints,
    limit_to_warning,
    list_temporal_taints,
    resolve_vector_taints,
)
from leakcheck.flow.python.traversal import collect_data, collect_strings, collect_taints
from leakcheck.flow.python.values import (
    OTHER_COLUMNS,
    PER_ROW_KINDS,
    UNKNOWN_SUBSTRING,
    AbstractValue,
    ColumnNamesValue,
    Completeness,
    ConstantValue,
    DataValue,
    SequenceValue,
    has_data_kind,
)
from leakcheck.flow.row_sets import get_subsets, has_source_kind, remove_subsets_by_method
from leakcheck.flow.taints import NO_TAINTS, Taint, TaintSet, get_next_id, list_taints

# The prefix of the `column_taints` key of columns that were concatenated without names.
UNNAMED_PREFIX = "\1"
# The prefix of the name of a column that was selected by its position.
POSITIONAL_PREFIX = "column "


def as_table(data: DataValue) -> DataValue:
    """Coerce `data` to a table. A column or a mask becomes a table of one column."""
    if data.data_kind not in ("column", "mask"):
        return replace(data, data_kind="table", view_of=None) if data.data_kind in ("unknown", "item") else data
    return DataValue(
        data.rows,
        "table",
        {data.name or f"{UNNAMED_PREFIX}{get_next_id()}": data.taints},
        stacked_row_sets=data.stacked_row_sets,
    )


def find_primary_operand(values: Iterable[AbstractValue]) -> DataValue | None:
    """Return the operand whose rows the result of a row-wise operation has, or None if no operand is data."""

    def get_priority(data: DataValue) -> int:
        if data.data_kind == "unknown":
            return 3 if data.taints or data.column_taints or data.name or get_subsets(data.rows) else 1
        return 2 if data.data_kind == "item" else 3 if data.data_kind in PER_ROW_KINDS else 0

    return max((value for value in values if isinstance(value, DataValue)), key=get_priority, default=None)


def get_column(table: DataValue, name: str) -> DataValue:
    """Return the column `name` of `table`, with the table-level taints and its own."""
    if table.data_kind in ("column", "mask"):
        return table.detach_view()
    if table.fitted_state or table.data_kind == "aggregate":
        table = attach_fitted_columns(table, [name])
    if name in table.column_taints:
        column_taints = table.column_taints[name]
    else:
        taints: list[Taint] = [ColumnTaint(name, table.schema_id)]
        for key, key_taints in table.column_taints.items():
            taints += exclude_taints(key_taints, ColumnTaint) if _can_match_name(key, name) else ()
        taints += [taint.taint for taint in table.taints if type(taint) is UncertainTaint and taint.column == name]
        column_taints = frozenset(taints)
    return DataValue(
        table.rows,
        "column" if table.data_kind == "table" else table.data_kind,
        schema_id=hash((table.schema_id, name)),
        name=name,
        stacked_row_sets=table.stacked_row_sets,
        group_columns=table.group_columns,
        taints=_get_table_level_taints(table) | column_taints,
        completeness={OTHER_COLUMNS: level} if (level := table.get_completeness(name)) != "unknown" else {},
    )


def attach_fitted_columns(data: DataValue, names: Iterable[str]) -> DataValue:
    """Return `data` with `names` added to the columns of its fitted state, if it has one."""
    if data.fitted_state is None or data.fitted_state.columns.issuperset(names):
        return data
    fitted_state = replace(data.fitted_state, columns=data.fitted_state.columns.union(names))
    return replace(data, fitted_state=fitted_state, taints=data.taints - {data.fitted_state} | {fitted_state})


def select_columns(table: DataValue, key: AbstractValue) -> DataValue:
    """Return the columns of `table` that `key` selects. The taints of `key` flow into the result."""
    names = get_literal_names(key)
    if names is not None and isinstance(key, ConstantValue):
        selected = get_column(table, names[0])
    elif names is not None and table.data_kind != "column":
        table = attach_fitted_columns(table, names)
        taints = _get_table_level_taints(table)
        columns = {name: get_column(table, name).taints - taints for name in names}
        data_kind = "table" if table.data_kind == "unknown" else table.data_kind
        selected = replace(
            table, data_kind=data_kind, column_taints=columns, schema_id=get_next_id(), taints=taints, view_of=None
        )
        if table.completeness:
            levels = {name: table.get_completeness(name) for name in names}
            selected.completeness = levels | {OTHER_COLUMNS: next(iter(levels.values()), "unknown")}
    elif isinstance(key, ColumnNamesValue):
        omitted_names = key.excluded | _find_later_columns(table, key)
        selected = drop_columns(table, SequenceValue([ConstantValue(name) for name in omitted_names]))
        # The names of another table, such as the unlabeled one, may omit any of these columns.
        is_same_table = all(
            table.schema_id == origin.schema_id for origin in list_taints(key.taints, ColumnOriginTaint)
        )
        selected = selected if key.is_complete and is_same_table else widen_columns(selected)
    else:
        selected = widen_columns(table)
    selected.taints |= get_column_key_taints(key)
    return selected


def _find_later_columns(table: DataValue, names: ColumnNamesValue) -> set[str]:
    """Return the columns that were derived from others and added to `table` after `names` were listed."""
    origins = list_taints(names.taints, ColumnOriginTaint) if names.is_complete else []
    return {
        name
        for name, taints in table.column_taints.items()
        if origins
        and all(name not in origin.tracked_names for origin in origins)
        and len(source_names := [taint.name for taint in list_taints(taints, ColumnTaint)]) > 1
        and source_names.count(name) == 1
    }


def drop_columns(table: DataValue, key: AbstractValue) -> DataValue:
    """Return `table` without the columns in `key`. Columns are widened if `key` is not fully known."""
    names = collect_strings(key)
    columns = {column: _exclude_uncertain_taints(taints, names) for column, taints in table.column_taints.items()}
    columns |= dict.fromkeys(names, NO_TAINTS)
    for column in table.column_taints:
        if any(
            name not in table.column_taints and (column[:1] == UNNAMED_PREFIX or _can_match_name(column, name))
            for name in names
        ):
            columns[column] = _mark_uncertain(column, columns[column])
    remaining = replace(
        table,
        column_taints=columns,
        taints=_exclude_uncertain_taints(table.taints, names) | get_column_key_taints(key),
        view_of=None,
    )
    return remaining if get_literal_names(key) is not None else widen_columns(remaining)


def widen_columns(data: DataValue) -> DataValue:
    """Return an unknown subset of the columns of `data`. Its per-column taints become uncertain taints."""
    taints = exclude_taints(data.taints, ColumnTaint).union(*starmap(_mark_uncertain, data.column_taints.items()))
    return replace(data, column_taints={}, schema_id=get_next_id(), name=None, taints=taints, view_of=None)


def with_column(table: DataValue, name: str | None, value: AbstractValue) -> DataValue:
    """Return `table` with `value` written to the column `name`, or to an unknown column if `name` is None."""
    source = find_primary_operand(collect_data(value))
    if table.data_kind == "empty" and source and source.can_have_rows:
        table = replace(table, rows=source.rows, data_kind="table")
    table = as_table(table)
    taints = (
        collect_taints(value) if isinstance(value, DataValue) else exclude_taints(collect_taints(value), ColumnTaint)
    )
    if name is None:
        return replace(table, taints=table.taints | exclude_taints(taints, ColumnTaint), completeness={})
    if isinstance(value, DataValue) and value.container_type != "list":  # A list may hold one array per row.
        taints = resolve_vector_taints(taints, value.schema_id)
    if has_data_kind(value, "aggregate") and value.fitted_state and not value.fitted_state.group_columns:
        taints = limit_to_warning(taints)  # A constant column tells a model nothing, unless later arithmetic uses it.
    if PERIOD_FLAG in taints and any(taint.name == name for taint in list_taints(taints, ColumnTaint)):
        taints -= {PERIOD_FLAG}  # The period replaces the time, so the rows of one period are simultaneous.
    # Being dated is a property of the rows, which still holds after the date column is dropped.
    date_taints = frozenset(list_temporal_taints(taints, "dated"))
    columns = {**table.column_taints, name: taints - {DESCENDING_FLAG} | {ColumnTaint(name, get_next_id())}}
    completeness = _update_completeness(table, name, value)
    return replace(table, column_taints=columns, taints=table.taints | date_taints, completeness=completeness)


def _update_completeness(table: DataValue, name: str, value: AbstractValue) -> dict[str, Completeness]:
    """Return the completeness of `table` after `value` is written to `name`. Rows that `value` lacks become missing."""
    level: Completeness = "unknown"
    if (
        isinstance(value, DataValue)
        and value.completeness
        and remove_subsets_by_method(value.rows, "key") == remove_subsets_by_method(table.rows, "key")
        and table.taints.issuperset(list_taints(value.taints, CleaningTaint))
    ):
        level = value.get_completeness()
    previous = {} if UNKNOWN_SUBSTRING in name else table.completeness
    return previous | {name: level} if previous or level != "unknown" else {}


def find_last_added_column(table: DataValue) -> str | None:
    """Return the name of the last column that the code added to `table`, or None."""
    for name, taints in reversed(table.column_taints.items()):
        if sum(taint.name == name for taint in list_taints(taints, ColumnTaint)) == 1:
            return name
    return None


def get_source_columns(data: DataValue) -> frozenset[str]:
    """Return the names of the columns that flowed into `data`, or a placeholder made from its schema ID."""
    return frozenset(taint.name for taint in list_taints(data.taints, ColumnTaint)) or frozenset(
        [f"{UNNAMED_PREFIX}{data.schema_id}"]
    )


def is_simulated_array(data: DataValue) -> bool:
    return not data.column_taints and data.container_type != "frame" and has_source_kind(data.rows, "simulated")


def _get_table_level_taints(table: DataValue) -> TaintSet:
    """Return the taints that apply to every column. An uncertain taint of a named column does not."""
    return table.taints and frozenset(
        taint
        for taint in exclude_taints(table.taints, ColumnTaint)
        if not isinstance(taint, UncertainTaint)
        or taint.column[:1] == UNNAMED_PREFIX
        or UNKNOWN_SUBSTRING in taint.column
    )


def _mark_uncertain(name: str, taints: TaintSet) -> TaintSet:
    return frozenset(
        taint if isinstance(taint, UncertainTaint) else UncertainTaint(taint, name)
        for taint in exclude_taints(taints, ColumnTaint)
    )


def _exclude_uncertain_taints(taints: TaintSet, names: Sequence[str]) -> TaintSet:
    return frozenset(taint for taint in taints if not (isinstance(taint, UncertainTaint) and taint.column in names))


def _can_match_name(key: str, name: str) -> bool:
    """Return whether the column `key` may equal `name`, when either contains UNKNOWN_SUBSTRING."""
    pattern, other = (key, name) if UNKNOWN_SUBSTRING in key else (name, key)
    return (
        UNKNOWN_SUBSTRING in pattern
        and other.startswith(pattern.partition(UNKNOWN_SUBSTRING)[0])
        and other.endswith(pattern.rpartition(UNKNOWN_SUBSTRING)[2])
    )


def is_selection(table: DataValue) -> bool:
    """Return whether the tracked columns of `table` were selected, rather than added to columns of unknown names."""
    return all(starmap(_is_unmodified_column, table.column_taints.items()))


def _is_unmodified_column(name: str, taints: TaintSet) -> bool:
    return [taint.name for taint in list_taints(taints, ColumnTaint)] == [name]


def is_parsed_date(data: DataValue, name: str | None) -> bool:
    """Return whether the column `name` of `data` was parsed as dates."""
    return any(name in taint.columns for taint in list_temporal_taints(data.taints, "dated"))
