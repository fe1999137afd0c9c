"""Abstract operations on strings: concatenation, formatting and the methods of `str`."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from leakcheck.flow.python.column_keys import get_literal_names
from leakcheck.flow.python.constants import get_equality_key, get_string, list_symbols
from leakcheck.flow.python.containers import MAX_ITEMS, create_sequence, get_known_elements
from leakcheck.flow.python.taints import filter_taints
from leakcheck.flow.python.traversal import collect_data, collect_taints
from leakcheck.flow.python.values import (
    UNKNOWN_SUBSTRING,
    AbstractValue,
    ConstantValue,
    DictValue,
    SequenceValue,
    create_unknown,
    with_taints,
)
from leakcheck.flow.taints import FittedState, ModelSelection

# These bound exponential growth from repeated doubling. A longer string is unknown.
MAX_STRING_LENGTH = 100_000
MAX_SYMBOLS = 16


def join_strings(parts: Sequence[AbstractValue], separator: str = "") -> ConstantValue:
    """Return the concatenation of `parts`, with UNKNOWN_SUBSTRING for each that is not a constant."""
    texts = [str(part.value) if isinstance(part, ConstantValue) else UNKNOWN_SUBSTRING for part in parts]
    return ConstantValue(
        separator.join(texts) if sum(map(len, texts)) <= MAX_STRING_LENGTH else UNKNOWN_SUBSTRING,
        tuple(
            symbol
            for part in parts[:MAX_ITEMS]
            for symbol in list_symbols(part)[:MAX_SYMBOLS] or (() if isinstance(part, ConstantValue) else (part,))
        ),
        any(isinstance(part, ConstantValue) and part.is_default for part in parts),
        taints=filter_taints(collect_taints(*parts), FittedState, ModelSelection),
    )


def call_string_method(
    text: ConstantValue, name: str, args: Sequence[AbstractValue], kwargs: dict[str, AbstractValue]
) -> AbstractValue | None:
    """Interpret the string method `name`, or return None if it is not modeled."""
    value, strings = str(text.value), [string for string in map(get_string, args) if string is not None]
    if name == "format":
        return _format_string(value, args, kwargs)
    if name in ("lower", "upper") and UNKNOWN_SUBSTRING not in value:
        return replace(text, value=getattr(value, name)())
    if name in ("strip", "lstrip", "rstrip") and len(strings) == len(args) <= 1:
        return ConstantValue(getattr(value, name)(*strings), is_default=text.is_default)
    if name in ("startswith", "endswith") and len(args) == 1 and (affixes := get_literal_names(args[0])):
        is_known = not text.is_default and UNKNOWN_SUBSTRING not in "".join([value, *affixes])
        return ConstantValue(getattr(value, name)(tuple(affixes))) if is_known else None
    if name == "replace" and len(args) == 2 and (old := get_string(args[0])):
        return _join_with([ConstantValue(part, is_default=text.is_default) for part in value.split(old)], args[1])
    if name == "join" and (tokens := [data for data in collect_data(*args) if data.data_kind == "item"]):
        return with_taints(tokens[-1].detach_view(), collect_taints(*tokens))  # One row's text, from its tokens.
    if name == "join" and len(args) == 1 and (items := get_known_elements(args[0])) is not None:
        return _join_with(items, text)
    if (name, *map(get_equality_key, args)) in (("rsplit", ".", 1), ("rpartition", ".")):  # A dotted class name.
        components = value.rpartition(".") if name == "rpartition" else value.rsplit(".", 1)
        return create_sequence([ConstantValue(part, is_default=text.is_default) for part in components])
    if name == "split" and UNKNOWN_SUBSTRING not in str(text.value) and all(get_string(arg) for arg in args):
        parts = value.split(get_string(args[0]) if args else None)
        return create_sequence([ConstantValue(part, is_default=text.is_default) for part in parts])
    if name in ("join", "replace", "lower", "upper", "strip", "with_suffix"):
        return ConstantValue(UNKNOWN_SUBSTRING)
    return None


def apply_percent_format(template: str, values: AbstractValue) -> AbstractValue:
    """Interpret `template % values`."""
    fields = re.sub(r"%(?:\((\w+)\))?[-+ #0-9.]{0,8}[a-z]", r"{\1}", re.sub("[{}]", UNKNOWN_SUBSTRING, template))
    kwargs = {str(key): value for key, value in values.entries.items()} if isinstance(values, DictValue) else {}
    return _format_string(fields, values.items if isinstance(values, SequenceValue) else [values], kwargs)


def _join_with(parts: Sequence[AbstractValue], separator: AbstractValue) -> AbstractValue:
    return join_strings([value for part in parts for value in (separator, part)][1:])


def _format_string(template: str, args: Sequence[AbstractValue], kwargs: dict[str, AbstractValue]) -> AbstractValue:
    """Interpret `template.format(*args, **kwargs)`. An attribute field is unknown."""
    tokens = re.split(r"\{([^{}:!]*)[^{}]*\}", template)
    arguments = {str(index): argument for index, argument in enumerate(args)} | kwargs
    parts: list[AbstractValue] = [ConstantValue(tokens[0])]
    for index, (field, literal) in enumerate(zip(tokens[1::2], tokens[2::2], strict=True)):
        parts += [arguments.get(field or str(index), create_unknown()), ConstantValue(literal)]
    return join_strings(parts)
