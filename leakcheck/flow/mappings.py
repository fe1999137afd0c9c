"""Parses settings files, and operates on their nested mappings."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any
lazy import json
lazy import tomllib

lazy from leakcheck.spec.document import read_yaml_document

# The result of `get_nested_entry` for a missing key, since None is a valid entry.
MISSING_ENTRY = object()


def merge_mappings(base: dict[str, Any], override: dict[str, Any]) -> dict[str, Any]:
    """Return the recursive union of two mappings, in which `override` takes precedence."""
    return base | {
        key: merge_mappings(base[key], entry) if isinstance(entry, dict) and isinstance(base.get(key), dict) else entry
        for key, entry in override.items()
    }


def get_nested_entry(root: dict[str, Any], keys: Iterable[str]) -> Any:
    """Return the entry of `root` at the path `keys`, or MISSING_ENTRY."""
    entry: Any = root
    for key in keys:
        if not isinstance(entry, dict) or key not in entry:
            return MISSING_ENTRY
        entry = entry[key]
    return entry


def apply_merge_keys(mapping: Any) -> Any:
    """Return `mapping` with the entries that YAML's `<<` key inherits. Any other value is returned unchanged."""
    if not isinstance(mapping, dict) or "<<" not in mapping:
        return mapping
    bases = mapping["<<"] if isinstance(mapping["<<"], list) else [mapping["<<"]]
    layers = [apply_merge_keys(base) for base in reversed(bases) if isinstance(base, dict)]
    return {key: value for layer in (*layers, mapping) for key, value in layer.items() if key != "<<"}


def parse_settings_file(path: Path) -> object:
    """Return the document in a JSON, TOML or YAML file. The scalars of YAML stay strings."""
    if path.suffix == ".toml":
        return tomllib.loads(path.read_text("utf-8-sig"))
    return json.loads(path.read_bytes()) if path.suffix == ".json" else read_yaml_document(path)[0]
