"""Assignment to names, attributes, subscripts and unpacking targets."""

import ast

from msgspec.structs import replace

from leakcheck.flow.python.code_values import ClassValue, InstanceValue, ModuleValue
from leakcheck.flow.python.columns import get_source_columns, widen_columns
from leakcheck.flow.python.containers import get_known_elements, get_loop_element, pick_representative
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.model_selection import apply_conditions
from leakcheck.flow.python.periods import remove_period_taints
from leakcheck.flow.python.row_set_names import record_row_set_name
from leakcheck.flow.python.subscripts import write_subscript
from leakcheck.flow.python.taints import OFFSET_FLAG
from leakcheck.flow.python.values import AbstractValue, ConstantValue, DataValue, DictValue, SequenceValue, with_taints
from leakcheck.flow.row_sets import create_row_set, get_sources, get_subsets, restrict_rows
lazy from leakcheck.flow.python.table_writes import update_in_place


def assign_target(interpreter: Interpreter, target: ast.expr, value: AbstractValue) -> None:
    """Assign `value` to `target`, adding the taints of the enclosing branch conditions."""
    match target:
        case ast.Name():
            record_row_set_name(interpreter, target.id, value)
            interpreter.scope.bind_name(target.id, apply_conditions(interpreter, value))
        case ast.Tuple() | ast.List():
            star_index = next((index for index, item in enumerate(target.elts) if isinstance(item, ast.Starred)), None)
            items = unpack_value(interpreter, value, len(target.elts), star_index)
            for element_target, item in zip(target.elts, items, strict=True):
                assign_target(
                    interpreter,
                    element_target.value if isinstance(element_target, ast.Starred) else element_target,
                    item,
                )
        case ast.Subscript():
            container = interpreter.evaluate_expression(target.value)
            key = interpreter.evaluate_expression(target.slice)
            interpreter.node = target
            write_subscript(interpreter, container, key, apply_conditions(interpreter, value))
        case ast.Attribute():
            _set_attribute(
                interpreter,
                interpreter.evaluate_expression(target.value),
                target.attr,
                apply_conditions(interpreter, value),
            )


def _set_attribute(interpreter: Interpreter, receiver: AbstractValue, name: str, value: AbstractValue) -> None:
    match receiver:
        case InstanceValue():
            receiver.attributes[name] = value
        case DictValue():  # An attribute dict, such as a configuration.
            write_subscript(interpreter, receiver, ConstantValue(name), value)
        case ClassValue():
            receiver.members[name] = value
        case ModuleValue():
            receiver.scope.bind_name(name, value)
        case DataValue() if name == "columns":
            update_in_place(interpreter, receiver, widen_columns(receiver))
        case DataValue() if name == "index" and OFFSET_FLAG in value.taints:
            update_in_place(interpreter, receiver, remove_period_taints(receiver))
        case DataValue() if name not in ("index", "name"):
            # An assignment to an attribute creates no column, so a copy of the target may not become a feature.
            if isinstance(value, DataValue) and name not in {*receiver.column_taints, *get_source_columns(value)}:
                value = widen_columns(value)
            write_subscript(interpreter, receiver, ConstantValue(name), value)


def unpack_value(
    interpreter: Interpreter, value: AbstractValue, target_count: int, star_index: int | None
) -> list[AbstractValue]:
    """Return one element of `value` for each of `target_count` targets. The one at `star_index` gets the rest."""
    elements = get_known_elements(value)
    if elements is not None and star_index is not None and len(elements) >= target_count - 1:
        end = len(elements) - (target_count - star_index - 1)
        return [*elements[:star_index], SequenceValue(elements[star_index:end]), *elements[end:]]
    if elements is not None and len(elements) >= target_count:
        return elements[:target_count]
    if isinstance(value, SequenceValue):
        value = with_taints(pick_representative(value.items), value.taints)
    if not isinstance(value, DataValue) or value.data_kind not in ("unknown", "table"):
        return [get_loop_element(value) for _ in range(target_count)]
    # The elements of an unknown object may each have different rows.
    if not get_subsets(value.rows):
        source_kind = min(source.kind for source in get_sources(value.rows))
        return [DataValue(create_row_set(source_kind), taints=value.taints) for _ in range(target_count)]
    split_operation = interpreter.create_split("unknown")
    return [
        replace(widen_columns(value), rows=restrict_rows(value.rows, split_operation, str(index)))
        for index in range(target_count)
    ]
