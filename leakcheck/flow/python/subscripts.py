"""Subscript reads and writes on tables, sequences and dicts."""

from typing import Any

from msgspec.structs import replace

from leakcheck.flow.name_heuristics import is_split_name
from leakcheck.flow.python.code_values import InstanceValue
from leakcheck.flow.python.column_keys import get_column_key_taints, get_literal_names, is_column_key
from leakcheck.flow.python.columns import (
    POSITIONAL_PREFIX,
    attach_fitted_columns,
    drop_columns,
    find_last_added_column,
    get_column,
    select_columns,
    widen_columns,
)
from leakcheck.flow.python.constants import get_equality_key, get_string, list_symbols
from leakcheck.flow.python.containers import (
    get_known_elements,
    look_up_vocabulary,
    pick_representative,
    prepare_container_item,
)
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.periods import is_period_attribute
from leakcheck.flow.python.taints import (
    PERIOD_FLAG,
    RANKED_FLAG,
    ColumnTaint,
    LoopVariableTaint,
    UnknownKeyTaint,
    exclude_taints,
    filter_taints,
)
from leakcheck.flow.python.traversal import collect_strings, collect_taints
from leakcheck.flow.python.values import (
    PER_ROW_KINDS,
    UNKNOWN_SUBSTRING,
    AbstractValue,
    ColumnNamesValue,
    ConstantValue,
    DataValue,
    DictValue,
    EstimatorValue,
    IndexerValue,
    SequenceValue,
    SliceValue,
    create_unknown,
    has_data_kind,
    with_taint,
    with_taints,
)
from leakcheck.flow.row_sets import create_row_set, restrict_rows
from leakcheck.flow.taints import NO_TAINTS, ModelSelection
lazy from leakcheck.flow.python.pipelines import select_steps
lazy from leakcheck.flow.python.row_selection import is_opaque_key, select_rows
lazy from leakcheck.flow.python.table_writes import update_in_place, write_data


def read_subscript(interpreter: Interpreter, container: AbstractValue, key: AbstractValue) -> AbstractValue:
    """Return the value of `container[key]`."""
    if isinstance(container, LibraryObject) and (item := container.get_item(interpreter, key)):
        return item
    match container:
        case DataValue() | IndexerValue():
            data = container.data if isinstance(container, IndexerValue) else container
            if isinstance(key, DataValue) and key.lazy_expression:  # As in `df[pd.col("a") > 0]`.
                key = interpreter.bind_expression(key, data)
            return _read_data(interpreter, data, key, isinstance(container, IndexerValue))
        case SequenceValue():
            item = _read_sequence(interpreter, container, key)
            loop_taints = filter_taints(key.taints, LoopVariableTaint) if isinstance(item, ConstantValue) else NO_TAINTS
            return with_taints(item, container.taints | filter_taints(key.taints, ModelSelection) | loop_taints)
        case DictValue():
            entry = look_up_vocabulary(container, key) or container.entries.get(get_equality_key(key))
            if entry is None and not (isinstance(key, ConstantValue) and _has_only_constant_keys(container)):
                entry = pick_representative(list(container.entries.values()))
            return with_taints(entry or create_unknown(), container.taints | filter_taints(key.taints, ModelSelection))
        case ColumnNamesValue():
            return ColumnNamesValue(container.excluded, taints=container.taints | get_column_key_taints(key))
        case EstimatorValue() if container.steps:
            return select_steps(container, key)
        case InstanceValue() if elements := get_known_elements(container):
            return _read_sequence(interpreter, SequenceValue(elements), key)
    return create_unknown(container.taints)


def get_field(data: DataValue, name: str) -> DataValue:
    """Return a column, or a field of an unknown object. A field named like `train` or `test` gets its own rows."""
    selected = get_column(data, name)
    if data.data_kind == "unknown" and name not in data.column_taints and is_split_name(name):
        selected.rows = create_row_set()
    selected.view_of = (data, ConstantValue(name))
    if is_period_attribute(data, name):
        selected.taints |= {PERIOD_FLAG}
    return selected


def write_subscript(
    interpreter: Interpreter, container: AbstractValue, key: AbstractValue, value: AbstractValue
) -> None:
    """Interpret `container[key] = value`."""
    match container:
        case DictValue():
            container.entries[get_equality_key(key)] = prepare_container_item(interpreter, value)
            container.is_settings &= isinstance(value, ConstantValue)
        case SequenceValue() if isinstance(key, ConstantValue) and _is_valid_index(key.value, container):
            container.items[int(str(key.value))] = value
        case SequenceValue():
            container.items.append(value)
            container.is_exact = False
        case DataValue() | IndexerValue():
            data = container.data if isinstance(container, IndexerValue) else container
            update_in_place(interpreter, data, write_data(data, key, value, isinstance(container, IndexerValue)))


def _has_only_constant_keys(container: DictValue) -> bool:
    return not any(isinstance(key, AbstractValue) for key in container.entries)


def _is_valid_index(index: object, container: SequenceValue) -> bool:
    return type(index) is int and container.is_exact and -len(container.items) <= index < len(container.items)


def _read_sequence(interpreter: Interpreter, container: SequenceValue, key: AbstractValue) -> AbstractValue:
    if isinstance(key, ConstantValue) and _is_valid_index(key.value, container):
        return container.items[int(str(key.value))]
    if isinstance(key, SliceValue):
        bounds: list[Any] = [bound and get_equality_key(bound) for bound in (key.lower, key.upper, key.step)]
        if container.is_exact and bounds[2] != 0 and all(bound is None or type(bound) is int for bound in bounds):
            return SequenceValue(container.items[slice(*bounds)])
        items = [
            select_rows(interpreter, item, key) if isinstance(item, DataValue) and _is_row(item) else item
            for item in container.items
        ]
        if len(items) == 1 and type(bounds[0]) is int and bounds[0] > 0:
            items = [_get_distinct_element(interpreter, items[0], container, bounds[0])]
        return SequenceValue(items, is_exact=False)
    representative = pick_representative(container.items)
    if isinstance(representative, DataValue) and _is_row(representative):
        return select_rows(interpreter, representative, key)
    if isinstance(representative, ColumnNamesValue):
        return with_taints(representative, get_column_key_taints(key))
    if len(container.items) == 1 and type(index := get_equality_key(key)) is int and index > 0:
        return _get_distinct_element(interpreter, representative, container, index)
    return representative


def _get_distinct_element(
    interpreter: Interpreter, element: AbstractValue, container: SequenceValue, index: int
) -> AbstractValue:
    """Return the representative `element` as `container[index]`, whose tables may differ from those at index 0."""
    if isinstance(element, SequenceValue) and element.is_tuple:
        items = [
            item if isinstance(item, SequenceValue) else _get_distinct_element(interpreter, item, container, index)
            for item in element.items
        ]
        return replace(element, items=items)
    if not has_data_kind(element, "table"):
        return element
    split_operation = interpreter.create_split("unknown", ("element", container.sequence_id))
    return replace(element, rows=restrict_rows(element.rows, split_operation, str(index)))


def _is_row(value: AbstractValue) -> bool:
    return has_data_kind(value, "item", "counter")


def _read_data(interpreter: Interpreter, data: DataValue, key: AbstractValue, is_indexer: bool) -> DataValue:
    if data.data_kind not in (*PER_ROW_KINDS, "unknown", "empty"):
        return _read_aggregate(data, key)
    data = attach_fitted_columns(data, collect_strings(key)) if is_indexer else data
    if isinstance(key, SequenceValue) and key.is_tuple and key.items and (is_indexer or not is_column_key(key)):
        rows, *columns = key.items
        selected = data if get_equality_key(rows) is Ellipsis else select_rows(interpreter, data, rows)
        if _is_row(rows) and is_column_key(SequenceValue(columns)):
            selected = replace(data, rows=selected.rows, data_kind="item")
        if len(columns) == 1 and data.data_kind != "column":
            return _select_columns_by_index(selected, columns[0])
        return selected
    if data.data_kind == "positions" and get_equality_key(key) == 0:
        return data  # `np.where` returns a tuple of index arrays.
    if not is_indexer and _is_list_of_column_numbers(data, key):
        return widen_columns(data)
    if not is_indexer and (data.container_type, data.data_kind) == ("frame", "table") and has_data_kind(key, "item"):
        return replace(widen_columns(data), view_of=(data, key))  # A frame's scalar subscript is a column name.
    if is_indexer or not is_column_key(key):
        selected = select_rows(interpreter, data, key)
        # Column names from a ranking.
        if not is_indexer and has_data_kind(key, "aggregate"):
            return with_taints(widen_columns(replace(data, rows=selected.rows)), get_column_key_taints(key))
        is_name_list = isinstance(key, SequenceValue) and data.container_type == "frame"
        if not is_indexer and (is_name_list or is_opaque_key(key)):
            selected = replace(widen_columns(selected), view_of=(data, key))
            is_setting = data.container_type == "frame" and list_symbols(key)
            return with_taint(selected, UnknownKeyTaint(data.schema_id)) if is_setting else selected
        return selected
    name = get_string(key)
    if UNKNOWN_SUBSTRING not in data.column_taints:  # After a join, a name may be that of the other table's column.
        interpreter.record_column_names(data.rows, set(collect_strings(key)) - data.column_taints.keys())
    selected = (
        select_columns(data, key) if name is None else with_taints(get_field(data, name), get_column_key_taints(key))
    )
    selected.view_of = (data, key) if not isinstance(key, SequenceValue) else None
    return selected


def _read_aggregate(data: DataValue, key: AbstractValue) -> DataValue:
    selected = (
        select_columns(data, key)
        if data.column_taints and get_literal_names(key)
        else attach_fitted_columns(data, collect_strings(key))
    )
    is_selection = has_data_kind(key, "mask", "aggregate") and RANKED_FLAG in key.taints
    taints = collect_taints(key) if is_selection else filter_taints(collect_taints(key), ModelSelection)
    data_kind = "aggregate" if data.data_kind in ("length", "counter", "negative") else selected.data_kind
    return replace(
        selected, data_kind=data_kind, taints=selected.taints | exclude_taints(taints, ColumnTaint), view_of=None
    )


def _is_list_of_column_numbers(data: DataValue, key: AbstractValue) -> bool:
    """Return whether `key` lists integer labels of a frame's columns, as `list(range(10))` does."""
    if data.container_type != "frame" or data.data_kind != "table" or not isinstance(key, SequenceValue):
        return False
    return bool(key.items) and all(
        has_data_kind(item, "counter") or type(get_equality_key(item)) is int for item in key.items
    )


def _select_columns_by_index(data: DataValue, key: AbstractValue) -> DataValue:
    last_column = find_last_added_column(data)
    if isinstance(key, SliceValue):
        if key.lower is None and key.upper is None:
            return data
        drops_last_column = last_column is not None and key.upper is not None and get_equality_key(key.upper) == -1
        return widen_columns(drop_columns(data, ConstantValue(last_column)) if drops_last_column else data)
    if isinstance(key, ConstantValue) and type(key.value) is int:
        return get_column(data, last_column if last_column and key.value == -1 else f"{POSITIONAL_PREFIX}{key.value}")
    return data if get_equality_key(key) is None else select_columns(data, key)
