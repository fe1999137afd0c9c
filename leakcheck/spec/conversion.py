"""Converts builtin values to the spec's types, one key at a time, so that each error has a line number."""

import os
from collections.abc import Iterable, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
from msgspec import Struct

from leakcheck.core.errors import MAX_LISTED_NAMES, format_suggestion
from leakcheck.core.text import format_list
from leakcheck.core.uris import redact_uris
from leakcheck.spec.durations import Duration, parse_duration
from leakcheck.spec.origin import KeyPath, SpecOrigin, format_key_path

_TYPE_DESCRIPTIONS = {str: "one name or value", int: "a whole number", float: "a number", bool: "true or false"}


def convert_value(value: Any, field_type: Any, key_path: KeyPath, origin: SpecOrigin) -> Any:
    """Convert `value`, found at `key_path`, to `field_type`. A single value is accepted for a tuple."""
    generic_type, type_arguments = get_origin(field_type), get_args(field_type)
    if generic_type in (UnionType, Union):
        members = [member for member in type_arguments if member is not NoneType]
        # In a union of a scalar and a struct, the struct is last.
        return convert_value(value, members[-1 if isinstance(value, Mapping) else 0], key_path, origin)
    if parse := parse_duration if field_type is Duration else getattr(field_type, "parse", None):
        try:
            return parse(value)
        except ValueError as error:
            raise origin.build_error(key_path, f"`{format_key_path(key_path)}`: {error}") from None
    if generic_type is tuple:
        is_series = hasattr(value, "to_frame") and hasattr(value, "__array__") and not hasattr(value, "get_loc")
        is_collection = isinstance(value, Iterable) and not (isinstance(value, str | Mapping) or is_series)
        items = enumerate(value if is_collection else [value])
        return tuple(convert_value(item, type_arguments[0], (*key_path, index), origin) for index, item in items)
    if generic_type is dict:
        return {
            convert_value(key, type_arguments[0], (*key_path, key), origin): convert_value(
                item, type_arguments[1], (*key_path, key), origin
            )
            for key, item in require_mapping(value, key_path, origin).items()
        }
    if isinstance(field_type, type) and issubclass(field_type, Struct):
        return convert_struct(value, field_type, key_path, origin)
    return _convert_scalar(value, field_type, key_path, origin)


def convert_struct[S: Struct](
    value: Any, struct_type: type[S], key_path: KeyPath, origin: SpecOrigin, /, **preset_fields: object
) -> S:
    """Build `struct_type` from the mapping `value`. `preset_fields` are passed through, and are not valid keys."""
    fields = {field.name: field for field in msgspec.structs.fields(struct_type) if field.name not in preset_fields}
    arguments = {}
    for key, item in require_mapping(value, key_path, origin, fields).items():
        if key not in fields:
            raise origin.build_error((*key_path, key), f"unknown key {key!r}. {_suggest_key(key, fields)}")
        # A type with a `parse` method may give null its own meaning.
        if item is not None or hasattr(fields[key].type, "parse"):
            arguments[key] = convert_value(item, fields[key].type, (*key_path, key), origin)
    if missing_keys := [name for name, field in fields.items() if field.required and name not in arguments]:
        raise origin.build_error(
            key_path, f"this entry of `{format_key_path(key_path)}` needs the key `{missing_keys[0]}`."
        )
    try:
        return struct_type(**arguments, **preset_fields)
    except ValueError as error:  # From the type's own __post_init__.
        raise origin.build_error(key_path, str(error)) from None


def require_mapping(
    value: Any, key_path: KeyPath, origin: SpecOrigin, valid_keys: Iterable[str] = ()
) -> dict[str, Any]:
    """Return `value` as a dict with string keys, or raise an `InputError` that lists `valid_keys`."""
    if not isinstance(value, Mapping):
        subject = f"`{format_key_path(key_path)}`" if key_path else "a spec"
        hint = f" Its keys are {format_list(list(valid_keys), MAX_LISTED_NAMES)}." if valid_keys else ""
        raise origin.build_error(key_path, f"{subject} must hold lines of the form `key: value`.{hint}")
    return {str(key): item for key, item in value.items()}


def _suggest_key(key: str, fields: Mapping[str, msgspec.structs.FieldInfo]) -> str:
    for name, field in fields.items():
        if key in getattr(field.type, "__struct_fields__", ()):
            return f"It belongs under `{name}`."
    return format_suggestion(key, fields)


def _convert_scalar(value: Any, field_type: Any, key_path: KeyPath, origin: SpecOrigin) -> Any:
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):
        value = value.item()  # A NumPy scalar.
    if field_type is str and isinstance(value, int | os.PathLike):
        return str(value)  # A Python argument: a path, or a frame's integer column label.
    if getattr(value, "ndim", 0) or hasattr(value, "__array__"):  # The array's repr would expose the user's data.
        fix = "Put the values in the frames, as a column" + (", or pass (X, y)." if key_path == ("target",) else ".")
        raise origin.build_error(key_path, f"`{format_key_path(key_path)}` takes a column's name. {fix}")
    try:
        return msgspec.convert(value, field_type, strict=False)
    except msgspec.ValidationError as error:
        if get_origin(field_type) is Literal:
            hint = format_suggestion(str(value), get_args(field_type))
        elif get_origin(field_type) is Annotated:
            hint = f"{error}.".replace("`float`", "a number").replace("`int`", "a whole number")
        else:
            hint = f"Give {_TYPE_DESCRIPTIONS.get(field_type, field_type.__name__)}."
        value_text = "empty" if value is None else f"{redact_uris(repr(value)):.60}"
        raise origin.build_error(key_path, f"`{format_key_path(key_path)}` cannot be {value_text}. {hint}") from None
