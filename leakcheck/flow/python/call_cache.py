"""The results of the calls that the module screen has interpreted, by what decides which code a call reaches."""

import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from leakcheck.flow.python.code_values import FunctionValue, InstanceValue
from leakcheck.flow.python.generators import GeneratorValue
from leakcheck.flow.python.taints import TransposeTaint
from leakcheck.flow.python.values import (
    UNKNOWN_SUBSTRING,
    AbstractValue,
    ColumnNamesValue,
    ConstantValue,
    DataValue,
    DictValue,
    ExternalValue,
    SequenceValue,
)

# The levels of containers and attributes under an argument that its key covers, as in `self.config.model.name`.
MAX_KEY_DEPTH = 3
# The field that holds the contents of each type that is compared by its contents.
_CONTENT_FIELDS: dict[type, str] = {
    SequenceValue: "items",
    GeneratorValue: "items",
    DictValue: "entries",
    InstanceValue: "attributes",
}
# The functions of these libraries are interchangeable as arguments, since none creates a model.
_MODEL_FREE_LIBRARIES = sys.stdlib_module_names | {"numpy"}


class _Entry(Struct, frozen=True):
    # The returned value, or the index of the argument that was returned.
    result: AbstractValue | int
    # The arguments as the call left them.
    arguments: list[AbstractValue]


class CallCache:
    """Memoizes calls. A cached result has the rows and taints of an earlier call, so no finding may depend on it."""

    def __init__(self, validate_state: Callable[[], None]) -> None:
        # Raises if the code that was interpreted so far had an effect that a cached call would omit.
        self.validate_state = validate_state
        self._entries: dict[Hashable, _Entry] = {}

    @property
    def entry_count(self) -> int:
        return len(self._entries)

    def truncate_entries(self, entry_count: int) -> None:
        """Discard all but the first `entry_count` entries."""
        while len(self._entries) > entry_count:
            self._entries.popitem()

    def get_result(
        self,
        function: FunctionValue,
        args: Sequence[AbstractValue],
        kwargs: Mapping[str, AbstractValue],
        interpret_body: Callable[[], AbstractValue],
    ) -> AbstractValue:
        """Call `interpret_body`, or replay the result of an earlier call and its changes to the arguments."""
        arguments = (*function.bound_arguments, *args, *kwargs.values())
        key = (function.node, function.scope, tuple(kwargs), *map(_get_key, arguments))
        if entry := self._entries.get(key):
            for argument, final_state in zip(arguments, entry.arguments, strict=True):
                if type(argument) in _CONTENT_FIELDS:
                    argument.copy_from(_copy_value(final_state))
            return arguments[entry.result] if isinstance(entry.result, int) else _copy_value(entry.result)
        result = interpret_body()
        self.validate_state()
        self._entries[key] = _Entry(
            arguments.index(result) if result in arguments else _copy_value(result), list(map(_copy_value, arguments))
        )
        return result


def _copy_value(value: AbstractValue) -> AbstractValue:
    """Return a shallow copy of `value` if it is mutable."""
    if name := _CONTENT_FIELDS.get(type(value)):
        return replace(value, **{name: getattr(value, name).copy()})
    return replace(value) if type(value) is DataValue else value


def _get_key(argument: AbstractValue) -> Hashable:
    """Return the constants and the code in `argument`, each with the key or the attribute name that it is under."""
    elements: set[Hashable] = {type(argument)}
    pending: list[tuple[str, AbstractValue, int]] = [("", argument, MAX_KEY_DEPTH)]
    for name, value, depth in pending:
        if key := _get_shallow_key(value):
            elements.add((name, key))
        if depth and type(value) is not DataValue:
            pending += [(child_name or name, child, depth - 1) for child_name, child in _list_children(value)]
    return frozenset(elements)


def _get_shallow_key(value: AbstractValue) -> Hashable:
    """Return what `value` contributes to the choice of branches and callees, apart from its children, or None."""
    if type(value) is DataValue:  # A matrix product may be a fit.
        traits = value.estimator, value.data_kind == "table", TransposeTaint in map(type, value.taints)
        return traits if any(traits) else None
    if type(value) is ConstantValue:  # A path with a known file name may link two scripts.
        is_unknown = type(value.value) is str and UNKNOWN_SUBSTRING in value.value.rpartition("/")[2]
        return None if is_unknown else (value.value, value.is_default)
    if type(value) is ExternalValue:
        return None if value.name.partition(".")[0] in _MODEL_FREE_LIBRARIES else value.name
    if type(value) is FunctionValue:
        return value.node, value.scope
    if type(value) is InstanceValue:
        return value.class_value
    return None if type(value) in _CONTENT_FIELDS or type(value) is ColumnNamesValue else value


def _list_children(value: AbstractValue) -> Iterable[tuple[str, AbstractValue]]:
    """Return the values that `value` holds, each with its attribute name or string key, or else an empty name."""
    if type(value) is InstanceValue:
        return value.attributes.items()
    if type(value) is DictValue:
        return [(key if type(key) is str else "", entry) for key, entry in value.entries.items()]
    if type(value) is FunctionValue:
        return [("", receiver) for receiver in value.bound_arguments]
    return [("", item) for item in value.items] if isinstance(value, SequenceValue) else ()
