"""Reads the project's YAML, JSON and TOML settings files as constants."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from leakcheck.core.errors import InputError
from leakcheck.core.file_discovery import SETTINGS_SUFFIXES, to_absolute_path
from leakcheck.flow.mappings import apply_merge_keys, parse_settings_file
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.literals import MAX_INTEGER_BITS
from leakcheck.flow.python.values import (
    UNKNOWN_SUBSTRING,
    AbstractValue,
    ConstantValue,
    DictValue,
    SequenceValue,
    create_aggregate,
)
from leakcheck.spec.document import MAX_NESTING_DEPTH, MAX_SPEC_BYTES

# A larger document is data, not settings.
MAX_SETTINGS_VALUES = 2_000

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INTEGER = re.compile(r"-?(?:0|[1-9]\d{0,17})")
_FLOAT = re.compile(r"-?\d*\.\d+(?:e[-+]?\d+)?|-?\d+e[-+]?\d+")


def find_settings(interpreter: Interpreter, name: str) -> dict[str, Any] | None:
    """Return the mapping in the file `name`, relative to the working directory or to an ancestor of the script."""
    if UNKNOWN_SUBSTRING in name or not name.endswith(SETTINGS_SUFFIXES):
        return None
    for directory in (*interpreter.list_script_ancestors(), Path.cwd()):
        if (settings := read_settings(interpreter, directory / name)) is not None:
            return settings
    return None


def read_settings(interpreter: Interpreter, path: Path) -> dict[str, Any] | None:
    """Return the mapping in `path`. None if the file is outside the project, missing, invalid or past a limit."""
    path = to_absolute_path(path)
    with suppress(InputError, OSError, ValueError, RecursionError):
        if not path.resolve().is_relative_to(interpreter.root.resolve()):
            return None
        exists = path.is_file()
        interpreter.queries.reader.track_dependency(path)
        if exists and path.stat().st_size <= MAX_SPEC_BYTES:
            document = _parse_document(path)
            if isinstance(document, dict) and (value_count := _count_values(document)) <= MAX_SETTINGS_VALUES:
                interpreter.charge_steps(value_count)
                return document
    return None


def _parse_document(path: Path) -> object:
    document = parse_settings_file(path)
    if path.suffix == ".json":  # A mapping from column names to lists is a table.
        is_table = isinstance(document, dict) and all(isinstance(entry, list) for entry in document.values())
        return None if is_table else document
    return document if path.suffix == ".toml" else _convert_yaml(document)


def _convert_yaml(node: object) -> object:
    """Apply merge keys, and convert the scalars, which `read_yaml_document` leaves as strings."""
    match node:
        case dict():
            return {key: _convert_yaml(entry) for key, entry in apply_merge_keys(node).items()}
        case list():
            return [_convert_yaml(item) for item in node]
        case str() if _INTEGER.fullmatch(node):
            return int(node)
        case str():
            return float(node) if _FLOAT.fullmatch(node) else _BOOLEANS.get(node.lower(), node)
    return node


def _count_values(node: object, depth: int = 0) -> int:
    if depth > MAX_NESTING_DEPTH:
        raise ValueError(f"nested more than {MAX_NESTING_DEPTH} levels deep")
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return 1 + sum(_count_values(child, depth + 1) for child in children)


def convert_settings(node: object) -> AbstractValue:
    """Return the abstract value of a parsed document. An unresolved `${...}` is an unknown substring."""
    match node:
        case dict():
            entries = {key.encode(errors="replace").decode(): convert_settings(entry) for key, entry in node.items()}
            return DictValue(entries, is_settings=True)
        case list():
            return SequenceValue([convert_settings(item) for item in node])
        case str():
            placeholder = re.compile(r"\$\{[^${}]*\}")
            text = placeholder.sub(UNKNOWN_SUBSTRING, node.encode(errors="replace").decode())
            return ConstantValue(text, symbols=tuple(placeholder.findall(node)))
        case int() if node.bit_length() > MAX_INTEGER_BITS:
            return create_aggregate()
    return ConstantValue(node)
