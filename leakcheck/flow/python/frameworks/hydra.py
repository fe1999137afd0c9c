"""Hydra and OmegaConf: composition from a defaults list, interpolation, and `instantiate`."""

import re
from collections.abc import Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any

from leakcheck.flow.mappings import MISSING_ENTRY, get_nested_entry, merge_mappings
from leakcheck.flow.python.attributes import get_attribute
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.code_values import FunctionValue
from leakcheck.flow.python.constants import get_equality_key, get_string
from leakcheck.flow.python.dispatch import call_value
from leakcheck.flow.python.frameworks.settings import load_settings
from leakcheck.flow.python.imports import resolve_module
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.settings_files import convert_settings, find_settings, read_settings
from leakcheck.flow.python.strings import MAX_STRING_LENGTH
from leakcheck.flow.python.values import (
    NONE_VALUE,
    UNKNOWN_SUBSTRING,
    AbstractValue,
    ConstantValue,
    DictValue,
    ExternalValue,
    PartialValue,
    SequenceValue,
    create_unknown,
)

# Ends a cycle of defaults lists or interpolations. Real chains have three or four links.
MAX_REFERENCE_DEPTH = 8

# The entry of `file_contents` that holds the directory which `initialize` selected.
_DIRECTORY_KEY = ("hydra", "directory")
_INTERPOLATION = re.compile(r"\$\{([\w.-]+)\}")


def interpret_call(call: CallContext) -> AbstractValue | None:
    """Interpret a function of Hydra or OmegaConf."""
    match call.name.rpartition(".")[2]:
        case "main":
            return PartialValue(lambda args, _: _bind_configuration(call, args))
        case "initialize" | "initialize_config_dir":
            name = get_string(call.get_argument("config_path", 0) or call.get_argument("config_dir")) or "."
            base = Path(call.interpreter.frames[-1].cell.path).parent if call.name.endswith("initialize") else Path()
            call.interpreter.file_contents[_DIRECTORY_KEY] = ConstantValue(base / name)
            return NONE_VALUE
        case "compose":
            directory = get_equality_key(call.interpreter.file_contents.get(_DIRECTORY_KEY, NONE_VALUE))
            config_name = get_string(call.get_argument("config_name", 0))
            if isinstance(directory, Path) and config_name:
                return _load_configuration(call.interpreter, directory, config_name)
            return create_unknown()
        case "load":
            settings = find_settings(call.interpreter, get_string(call.first_argument) or "")
            if settings is None:
                return load_settings(call, call.first_argument)
            return convert_settings(resolve_interpolations(call.interpreter, settings, settings))
        case "create" | "to_container" | "to_object" | "to_absolute_path":
            return call.first_argument
        case "get_original_cwd":
            return ConstantValue(".")
        case "instantiate" | "call":
            return _instantiate_target(call.interpreter, call.first_argument, call.args[1:], call.kwargs)
    return None


def _bind_configuration(call: CallContext, args: Sequence[AbstractValue]) -> AbstractValue:
    """Make the composed configuration the default of the decorated function's first parameter."""
    interpreter = call.interpreter
    if not args or not isinstance(function := args[0], FunctionValue) or not function.node.args.args:
        return create_unknown()
    directory = Path(function.cell.path).parent / (get_string(call.get_argument("config_path", 0)) or ".")
    name = get_string(call.get_argument("config_name", 1)) or "config"
    function.defaults[function.node.args.args[0].arg] = _load_configuration(interpreter, directory, name)
    return function


def _load_configuration(interpreter: Interpreter, directory: Path, name: str) -> AbstractValue:
    settings = _compose_settings(interpreter, directory, name)
    return convert_settings(resolve_interpolations(interpreter, settings, settings)) if settings else create_unknown()


def _compose_settings(interpreter: Interpreter, directory: Path, name: str, depth: int = 0) -> dict[str, Any]:
    """Return the file `name` in `directory`, merged with the entries of its defaults list."""
    interpreter.charge_steps()
    own_settings = read_settings(interpreter, directory / f"{name.removesuffix('.yaml')}.yaml") or {}
    defaults = own_settings.pop("defaults", None)
    entries = defaults if isinstance(defaults, list) and depth < MAX_REFERENCE_DEPTH else []
    layers = []
    for entry in entries if "_self_" in entries else [*entries, "_self_"]:
        if isinstance(entry, str):
            is_own = entry == "_self_"
            layers.append(own_settings if is_own else _compose_settings(interpreter, directory, entry, depth + 1))
        elif isinstance(entry, dict):
            layers += [
                {group: _compose_settings(interpreter, directory / group, option, depth + 1)}
                for group, option in entry.items()
                if isinstance(option, str)
            ]
    return reduce(merge_mappings, layers, {})


def resolve_interpolations(interpreter: Interpreter, node: Any, root: dict[str, Any], depth: int = 0) -> Any:
    """Return `node` with each `${a.b}` replaced by that entry of `root`, if there is one."""

    def resolve_reference(match: re.Match[str]) -> Any:
        entry = get_nested_entry(root, match[1].split("."))
        return match[0] if entry is MISSING_ENTRY else resolve_interpolations(interpreter, entry, root, depth + 1)

    interpreter.charge_steps()
    if isinstance(node, dict):
        return {key: resolve_interpolations(interpreter, entry, root, depth) for key, entry in node.items()}
    if isinstance(node, list):
        return [resolve_interpolations(interpreter, item, root, depth) for item in node]
    if not isinstance(node, str) or depth >= MAX_REFERENCE_DEPTH:
        return node
    if match := _INTERPOLATION.fullmatch(node):
        return resolve_reference(match)
    text = _INTERPOLATION.sub(lambda match: str(resolve_reference(match)), node)
    return text if len(text) <= MAX_STRING_LENGTH else UNKNOWN_SUBSTRING


def _instantiate_target(
    interpreter: Interpreter, node: AbstractValue, args: Sequence[AbstractValue], overrides: dict[str, AbstractValue]
) -> AbstractValue:
    """Call the `_target_` of `node` with its other entries, after instantiating those."""
    if isinstance(node, SequenceValue):
        return SequenceValue([_instantiate_target(interpreter, item, [], {}) for item in node.items])
    if not isinstance(node, DictValue):
        return create_unknown() if args or overrides else node
    entries = {str(key): _instantiate_target(interpreter, entry, [], {}) for key, entry in node.entries.items()}
    if not (target_name := get_string(entries.get("_target_"))):
        return DictValue(dict(entries.items()))
    package_name, *member_names = target_name.strip(".").split(".")
    package: AbstractValue = resolve_module(interpreter, package_name) if package_name else ExternalValue("_")
    target = reduce(partial(get_attribute, interpreter), member_names, package)
    kwargs = {name: value for name, value in (entries | overrides).items() if not name.startswith("_")}
    if get_equality_key(entries.get("_partial_", ConstantValue(False))) is True:
        return call_value(interpreter, ExternalValue("functools.partial"), [target, *args], kwargs)
    return call_value(interpreter, target, args, kwargs)
