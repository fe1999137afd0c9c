"""Handlers for Python's built-in and standard-library container functions."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from leakcheck.flow.python.attributes import get_attribute
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.code_values import ClassValue, InstanceValue
from leakcheck.flow.python.column_keys import get_column_names
from leakcheck.flow.python.constants import get_equality_key, get_string
from leakcheck.flow.python.containers import MAX_ITEMS, create_sequence, get_known_elements, get_loop_element
from leakcheck.flow.python.control_flow import interpret_loop
from leakcheck.flow.python.dispatch import call_unknown, call_value
from leakcheck.flow.python.generators import GeneratorValue, advance_generator
from leakcheck.flow.python.progressions import create_progression
from leakcheck.flow.python.strings import join_strings
from leakcheck.flow.python.taints import LIST_INDEX_FLAG
from leakcheck.flow.python.traversal import collect_strings, collect_taints
from leakcheck.flow.python.values import (
    NONE_VALUE,
    UNKNOWN_SUBSTRING,
    AbstractValue,
    ConstantValue,
    DataValue,
    DictValue,
    PartialValue,
    SequenceValue,
    create_aggregate,
    create_unknown,
    has_data_kind,
)

# The handlers, by function name.
BUILTIN_HANDLERS: dict[str, Callable[[CallContext], AbstractValue]] = {}


def _register_builtin(*names: str) -> Callable[[Callable[[CallContext], AbstractValue]], None]:
    return lambda handler: BUILTIN_HANDLERS.update(dict.fromkeys(names, handler))


@_register_builtin("range")
def _call_range(call: CallContext) -> AbstractValue:
    if (
        len(call.args) == 1
        and LIST_INDEX_FLAG in call.first_argument.taints
        and isinstance(count := get_equality_key(call.first_argument), int)
    ):
        return create_sequence(
            [ConstantValue(index, taints=call.first_argument.taints) for index in range(min(count, MAX_ITEMS))]
        )
    progression = create_progression(call.args[2] if len(call.args) > 2 else None)
    index = create_aggregate(data_kind="counter" if progression[0] == 1 else "aggregate")
    if len(call.args) > 1 and isinstance(start := get_equality_key(call.args[0]), int) and start < 0:
        index.data_kind = "negative"
    return SequenceValue([replace(index, progression=progression)], is_exact=False)


@_register_builtin("list", "tuple", "set", "frozenset", "iter", "reversed")
def _call_sequence_constructor(call: CallContext) -> AbstractValue:
    if not call.args:
        return SequenceValue([])
    source = call.args[0]
    if call.name.endswith("iter") and isinstance(source, SequenceValue) and not source.is_exact:
        return (
            source if isinstance(source, GeneratorValue) else GeneratorValue(source.items, False, taints=source.taints)
        )
    if isinstance(source, SequenceValue):
        return replace(source, items=list(source.items))
    if isinstance(source, DataValue):
        is_frame = source.container_type == "frame" and source.data_kind == "table"
        return get_column_names(source) if is_frame else replace(source, container_type="list", view_of=None)
    known_elements = get_known_elements(source)
    return source if known_elements is None else create_sequence(known_elements)


@_register_builtin("next")
def _call_next(call: CallContext) -> AbstractValue:
    return get_loop_element(advance_generator(call.interpreter, call.first_argument))


@_register_builtin("islice")
def _call_islice(call: CallContext) -> AbstractValue:
    if isinstance(call.first_argument, GeneratorValue):
        return advance_generator(call.interpreter, call.first_argument)
    return call_unknown(call.interpreter, call.args, call.kwargs)


@_register_builtin("vars")
def _call_vars(call: CallContext) -> AbstractValue:
    source = call.first_argument
    return DictValue(dict(source.attributes.items())) if isinstance(source, InstanceValue) else create_unknown()


@_register_builtin("setattr")
def _call_setattr(call: CallContext) -> AbstractValue:
    match call.args:
        case [InstanceValue() as instance, ConstantValue(value=str(name)), value]:
            instance.attributes[name] = value
    return NONE_VALUE


@_register_builtin("enumerate")
def _call_enumerate(call: CallContext) -> AbstractValue:
    known_elements = get_known_elements(call.first_argument)
    elements = [get_loop_element(call.first_argument)] if known_elements is None else known_elements
    pairs: list[AbstractValue] = [
        SequenceValue([create_aggregate(data_kind="counter"), element], is_tuple=True) for element in elements
    ]
    return create_sequence(pairs, known_elements is not None)


@_register_builtin("zip", "product")
def _call_zip(call: CallContext) -> AbstractValue:
    call = replace(call, args=[advance_generator(call.interpreter, source) for source in call.args])
    known_elements = [elements for source in call.args if (elements := get_known_elements(source)) is not None]
    if len(known_elements) == len(call.args) and call.name.endswith("zip"):
        return create_sequence([SequenceValue(list(row), is_tuple=True) for row in zip(*known_elements, strict=False)])
    return SequenceValue(
        [SequenceValue([get_loop_element(source) for source in call.args], is_tuple=True)], is_exact=False
    )


@_register_builtin("map")
def _call_map(call: CallContext) -> AbstractValue:
    if len(call.args) == 2 and isinstance(call.args[1], SequenceValue):
        results: list[AbstractValue] = []
        is_exact = interpret_loop(
            call.interpreter,
            call.args[1],
            lambda element: results.append(call_value(call.interpreter, call.args[0], [element], {})),
        )
        return create_sequence(results, is_exact)
    interpreter, elements = call.interpreter, [get_loop_element(source) for source in call.args[1:]]
    with interpreter.enter_row_scope(any(has_data_kind(element, "item") for element in elements)):
        result = call_value(interpreter, call.first_argument, elements, {})
    return SequenceValue([result], is_exact=False)


@_register_builtin("dict", "OrderedDict", "frozendict")
def _call_dict(call: CallContext) -> AbstractValue:
    result = DictValue(dict(call.kwargs.items()))
    for source in call.args[:1]:
        if isinstance(source, DictValue):
            result.entries, result.taints = source.entries | result.entries, source.taints
        elif isinstance(source, SequenceValue):
            pairs = [pair.items for pair in source.items if isinstance(pair, SequenceValue) and len(pair.items) == 2]
            result.entries |= {get_equality_key(key): value for key, value in pairs}
        else:
            return create_aggregate(collect_taints(source))
    return result


@_register_builtin("str", "repr")
def _call_str(call: CallContext) -> AbstractValue:
    return call.first_argument if has_data_kind(call.first_argument, "item") else join_strings(call.args[:1])


@_register_builtin("getattr")
def _call_getattr(call: CallContext) -> AbstractValue:
    name = get_string(call.get_argument("name", 1))
    if name and UNKNOWN_SUBSTRING not in name:
        return get_attribute(call.interpreter, call.first_argument, name)
    return create_unknown()


@_register_builtin("isinstance", "hasattr", "type", "callable", "input")
def _call_runtime_query(call: CallContext) -> AbstractValue:
    return ConstantValue(UNKNOWN_SUBSTRING) if call.name.endswith("input") else create_aggregate()


@_register_builtin("partial")
def _call_partial(call: CallContext) -> AbstractValue:
    def call_with_bound_arguments(args: Sequence[AbstractValue], kwargs: dict[str, AbstractValue]) -> AbstractValue:
        return call_value(call.interpreter, call.first_argument, [*call.args[1:], *args], call.kwargs | kwargs)

    return PartialValue(call_with_bound_arguments) if call.args else create_unknown()


@_register_builtin("namedtuple")
def _call_namedtuple(call: CallContext) -> AbstractValue:
    fields = " ".join(collect_strings(*call.args[1:2])).replace(",", " ").split()
    return ClassValue(get_string(call.first_argument) or "", [], fields=tuple(fields))


@_register_builtin("SimpleNamespace")
def _call_simple_namespace(call: CallContext) -> AbstractValue:
    return InstanceValue(ClassValue("SimpleNamespace", []), dict(call.kwargs))
