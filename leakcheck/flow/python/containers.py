"""Abstract operations on sequences and dicts."""

from collections.abc import Sequence

from msgspec.structs import replace

from leakcheck.flow.python.code_values import InstanceValue
from leakcheck.flow.python.column_keys import get_column_key_taints, get_literal_names
from leakcheck.flow.python.columns import widen_columns
from leakcheck.flow.python.constants import get_equality_key, get_string
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.model_selection import apply_conditions
from leakcheck.flow.python.taints import LoopVariableTaint, ResidualTaint, filter_taints
from leakcheck.flow.python.traversal import collect_strings, collect_taints
from leakcheck.flow.python.values import (
    NONE_VALUE,
    UNKNOWN_SUBSTRING,
    AbstractValue,
    ColumnNamesValue,
    ConstantValue,
    DataValue,
    DictValue,
    SequenceValue,
    create_aggregate,
    create_unknown,
    has_data_kind,
    with_taint,
    with_taints,
)
from leakcheck.flow.row_sets import TRAIN, restrict_rows
from leakcheck.flow.taints import NO_TAINTS, FittedState, ModelSelection, TaintSet, list_taints
lazy from leakcheck.flow.python.augmentation import mark_duplicated_row
lazy from leakcheck.flow.python.residuals import create_condition_residuals, create_predicted_label

# This bounds exponential growth from repeated doubling. A longer sequence is truncated.
MAX_ITEMS = 500


def create_sequence(items: list[AbstractValue], is_exact: bool = True, taints: TaintSet = NO_TAINTS) -> SequenceValue:
    """Return a sequence of `items`. Beyond MAX_ITEMS it is truncated and marked inexact."""
    return SequenceValue(items[:MAX_ITEMS], is_exact and len(items) <= MAX_ITEMS, taints=taints)


def pick_representative(items: Sequence[AbstractValue]) -> AbstractValue:
    """Return one value that approximates any of `items`."""
    if not items:
        return create_unknown()
    last = items[-1]
    if len(items) == 1:
        return last
    if isinstance(last, (ConstantValue, ColumnNamesValue)):
        if is_column_name(last):
            return ColumnNamesValue(taints=collect_taints(*items))
        return create_aggregate(collect_taints(*items))
    if has_data_kind(last, "aggregate"):
        return with_taints(last, collect_taints(*items))
    return last


def get_loop_element(value: AbstractValue) -> AbstractValue:
    """Return a representative of the elements that iterating over `value` yields."""
    match value:
        case SequenceValue():
            return with_taints(pick_representative(value.items), value.taints)
        case DictValue():
            return with_taints(pick_representative(get_dict_keys(value)), value.taints)
        case ColumnNamesValue():
            return ColumnNamesValue(value.excluded, is_single=True, taints=value.taints)
        case DataValue(target=DataValue() as target):  # A dataset yields (features, target) batches.
            batch = replace(value, data_kind="item", target=None, view_of=None, stacked_row_sets=())
            return SequenceValue(
                [batch, replace(target, rows=value.rows, data_kind="item", view_of=None)], is_tuple=True
            )
        case DataValue(data_kind="grouped"):
            return SequenceValue([create_aggregate(), replace(value, data_kind="table")], is_tuple=True)
        case DataValue(data_kind="table", container_type="frame"):
            return ColumnNamesValue(is_single=True)
        case DataValue(data_kind="aggregate" | "empty"):
            return value.detach_view()
        case DataValue():
            return replace(value, data_kind="item", view_of=None, stacked_row_sets=())
    return create_unknown(value.taints)


def get_known_elements(value: AbstractValue) -> list[AbstractValue] | None:
    """Return the elements that iterating over `value` yields, or None unless all are known."""
    if isinstance(value, SequenceValue) and value.is_exact:
        return [with_taints(item, value.taints) for item in value.items]
    if isinstance(value, InstanceValue) and value.class_value.fields:  # A named tuple.
        return [value.attributes.get(name) or create_unknown() for name in value.class_value.fields]
    if isinstance(value, DictValue):
        return [with_taints(key, value.taints) for key in get_dict_keys(value)]
    return None


def get_dict_keys(mapping: DictValue) -> list[AbstractValue]:
    """Return the keys of `mapping` as abstract values."""
    return [key if isinstance(key, AbstractValue) else ConstantValue(key) for key in mapping.entries]


def prepare_container_item(interpreter: Interpreter, value: AbstractValue) -> AbstractValue:
    """Return `value` as it is stored in a container. Enclosing conditions act as a row or column filter."""
    if not interpreter.conditions:
        return value
    if not list_taints(interpreter.conditions[-1].taints, ResidualTaint) and (
        label := create_predicted_label(value, interpreter.conditions[-1].value)
    ):
        return label
    if isinstance(value, (ConstantValue, DataValue)):  # As in `sum(1 for ... if prediction == target)`.
        value = with_taints(
            value, create_condition_residuals([condition.value for condition in interpreter.conditions])
        )
    if has_data_kind(value, "item", "counter"):
        split_operation = interpreter.create_split("filter", interpreter.conditions[-1])
        return replace(value, rows=restrict_rows(value.rows, split_operation, TRAIN))
    if is_column_name(value):
        return with_taints(apply_conditions(interpreter, value), get_condition_fitted_states(interpreter))
    return value


def is_column_name(value: AbstractValue) -> bool:
    """Return whether `value` can be used as a column name."""
    return isinstance(value, ColumnNamesValue) or get_string(value) is not None


def exclude_names(names: ColumnNamesValue, excluded: AbstractValue) -> ColumnNamesValue:
    """Return the set difference of `names` and `excluded`."""
    literal_names = get_literal_names(excluded)
    is_fully_known = literal_names is not None and not any(UNKNOWN_SUBSTRING in name for name in literal_names)
    return ColumnNamesValue(
        names.excluded.union(collect_strings(excluded)),
        names.is_complete and is_fully_known,
        taints=names.taints | get_column_key_taints(excluded),
    )


def get_condition_fitted_states(interpreter: Interpreter) -> TaintSet:
    """Return the fitted states that the enclosing branch conditions depend on."""
    return filter_taints(NO_TAINTS.union(*(condition.taints for condition in interpreter.conditions)), FittedState)


def call_list_method(
    interpreter: Interpreter, sequence: SequenceValue, name: str, args: Sequence[AbstractValue]
) -> AbstractValue | None:
    """Interpret the list or set method `name`, or return None if it is not modeled."""
    if name in ("append", "add", "insert") and args:
        sequence.is_exact &= not interpreter.conditions and name != "insert" and len(sequence.items) < MAX_ITEMS
        sequence.items[MAX_ITEMS:] = []
        sequence.items.append(prepare_container_item(interpreter, mark_duplicated_row(interpreter, sequence, args[-1])))
    elif name in ("extend", "update") and args:
        extend_sequence(interpreter, sequence, args[0])
    elif name in ("remove", "discard") and args:
        if isinstance(args[0], ConstantValue) and not interpreter.conditions:
            sequence.items = [item for item in sequence.items if get_equality_key(item) != args[0].value]
        else:
            sequence.items, sequence.is_exact = [pick_representative([*sequence.items, *sequence.items])], False
        sequence.taints |= get_column_key_taints(args[0]) | get_condition_fitted_states(interpreter)
    elif name == "pop":
        sequence.is_exact = False
        return pick_representative(sequence.items)
    elif name == "copy":
        return replace(sequence, items=list(sequence.items))
    elif name in ("index", "count"):
        return create_aggregate(filter_taints(collect_taints(*args), ModelSelection))
    else:
        return None
    return NONE_VALUE


def extend_sequence(interpreter: Interpreter, sequence: SequenceValue, addition: AbstractValue) -> None:
    """Append the elements of `addition` to `sequence`, in place."""
    if isinstance(addition, SequenceValue):
        addition = replace(
            addition, items=[mark_duplicated_row(interpreter, sequence, item) for item in addition.items]
        )
    sequence.copy_from(replace(concatenate_sequences(sequence, addition), sequence_id=sequence.sequence_id))


def concatenate_sequences(first: AbstractValue, second: AbstractValue) -> SequenceValue:
    """Return the sequence `first + second`. It is exact only if the elements of both are known."""
    known_elements = [get_known_elements(operand) for operand in (first, second)]
    item_lists = [
        operand.items if isinstance(operand, SequenceValue) else [get_loop_element(operand)] if items is None else items
        for operand, items in zip((first, second), known_elements, strict=True)
    ]
    taints = NO_TAINTS.union(*(operand.taints for operand in (first, second) if isinstance(operand, SequenceValue)))
    return create_sequence([*item_lists[0], *item_lists[1]], None not in known_elements, taints)


def look_up_vocabulary(mapping: DictValue, key: AbstractValue) -> DataValue | None:
    """Return the code of the token `key`, or None unless a statistic selected the keys of `mapping`."""
    if not has_data_kind(key, "item"):
        return None
    states = filter_taints(collect_taints(*get_dict_keys(mapping)), FittedState) - key.taints
    return with_taints(widen_columns(key), states) if states else None


def merge_mapping(mapping: DictValue, other: AbstractValue) -> None:
    """Interpret `mapping.update(other)`. If `other` is unknown, it may override any constant."""
    if not isinstance(other, DictValue) or other.has_unknown_keys:
        mapping.entries = {key: _mark_as_overridable(entry) for key, entry in mapping.entries.items()}
        mapping.has_unknown_keys = True
    mapping.entries |= other.entries if isinstance(other, DictValue) else {}
    mapping.taints |= other.taints


def _mark_as_overridable(value: AbstractValue) -> AbstractValue:
    return replace(value, is_default=True) if isinstance(value, ConstantValue) else value


def call_dict_method(
    mapping: DictValue, name: str, args: Sequence[AbstractValue], kwargs: dict[str, AbstractValue]
) -> AbstractValue | None:
    """Interpret the dict method `name`, or return None if it is not modeled."""
    values = list(mapping.entries.values())
    if name == "items":
        pairs = zip(get_dict_keys(mapping), values, strict=True)
        return SequenceValue(
            [SequenceValue([key, value], is_tuple=True) for key, value in pairs], taints=mapping.taints
        )
    if name in ("keys", "values"):
        return SequenceValue(get_dict_keys(mapping) if name == "keys" else values, taints=mapping.taints)
    if name in ("get", "pop", "setdefault") and args:
        key, default = get_equality_key(args[0]), args[1] if len(args) > 1 else None
        default = _mark_as_overridable(default) if default and mapping.has_unknown_keys else default
        if name == "setdefault":
            return mapping.entries.setdefault(key, default or NONE_VALUE)
        if code := look_up_vocabulary(mapping, args[0]):
            return code
        fallback = default if isinstance(args[0], ConstantValue) else pick_representative(values)
        return with_taints(mapping.entries.get(key) or fallback or create_unknown(), mapping.taints | args[0].taints)
    if name == "update":
        for other in [*args, DictValue(dict(kwargs.items()))]:
            merge_mapping(mapping, other)
        mapping.is_settings = False
        return NONE_VALUE
    return replace(mapping, entries=dict(mapping.entries)) if name in ("copy", "to_dict") else None


def mark_loop_variable(value: AbstractValue, loop: LoopVariableTaint) -> AbstractValue:
    """Return `value` tainted by `loop`. Tables and models are not copied, so that mutations reach their aliases."""
    if isinstance(value, SequenceValue) and value.is_tuple:
        return replace(
            value, items=[with_taint(item, loop) if _can_be_hyperparameter(item) else item for item in value.items]
        )
    return with_taint(value, loop) if _can_be_hyperparameter(value) else value


def _can_be_hyperparameter(value: AbstractValue) -> bool:
    return isinstance(value, (ConstantValue, DictValue)) or has_data_kind(value, "aggregate", "counter", "item")
