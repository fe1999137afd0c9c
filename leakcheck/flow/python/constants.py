"""Queries of constant values: their strings, truth values and equality keys."""

from collections.abc import Hashable

from msgspec.structs import replace

from leakcheck.flow.python.values import (
    UNKNOWN_SUBSTRING,
    AbstractValue,
    ConstantValue,
    DataValue,
    DictValue,
    ExternalValue,
    create_unknown,
    has_data_kind,
)


def get_string(value: AbstractValue | None) -> str | None:
    """Return the Python string if `value` is a string constant, and otherwise None."""
    return value.value if isinstance(value, ConstantValue) and isinstance(value.value, str) else None


def get_string_entries(mapping: AbstractValue | None) -> dict[str, AbstractValue]:
    """Return the entries of `mapping` whose keys are strings. Empty unless it is a dict."""
    entries = mapping.entries.items() if isinstance(mapping, DictValue) else ()
    return {name: value for name, value in entries if isinstance(name, str)}


def get_equality_key(value: AbstractValue) -> object:
    """Return the Python value of a fully known constant, or else `value`. Equal keys imply equal values."""
    if isinstance(value, ConstantValue) and UNKNOWN_SUBSTRING not in (get_string(value) or ""):
        return value.value
    return value


def list_symbols(value: AbstractValue) -> tuple[Hashable, ...]:
    """Return the identity of each unknown part of a string. A field of an unknown object is identified by its path."""
    if isinstance(value, ConstantValue):
        unknown_count = (get_string(value) or "").count(UNKNOWN_SUBSTRING)
        return value.symbols if len(value.symbols) == unknown_count else (value,) * unknown_count
    if isinstance(value, ExternalValue):
        return (value.name,)
    keys = []
    while isinstance(value, DataValue) and value.view_of:
        value, key = value.view_of
        keys.append(get_equality_key(key))
    return ((value, *keys),) if has_data_kind(value, "unknown") else ()


def mark_as_default(value: AbstractValue | None) -> AbstractValue:
    """Return the value of an option whose default is `value`. Only a string, such as a path, is assumed to hold."""
    if isinstance(value, ConstantValue) and get_string(value):
        return replace(value, is_default=True)
    return create_unknown()


def get_truth_value(value: AbstractValue) -> bool | None:
    """Return the truth value of `value`, or None if it is not statically known."""
    if isinstance(value, ConstantValue) and not value.is_default and UNKNOWN_SUBSTRING not in (get_string(value) or ""):
        return bool(value.value)
    return None
