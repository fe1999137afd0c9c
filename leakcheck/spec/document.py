"""Parses a spec's YAML into builtin values, and records the line of each.

Every scalar stays a string until it is converted to its field's type, so a column can be named `no` or `007`.
"""

from itertools import chain, islice
from pathlib import Path
from typing import Any

import yaml

from leakcheck.core.errors import InputError
from leakcheck.core.inputs import format_path
from leakcheck.spec.origin import KeyPath, SpecOrigin

# These limits far exceed any real spec, and keep a malformed file from exhausting memory or the stack.
MAX_SPEC_BYTES = 2_000_000
MAX_VALUE_COUNT = 100_000
MAX_NESTING_DEPTH = 20
MAX_SCALAR_LENGTH = 20_000

_NULLS = {"", "~", "null", "Null", "NULL"}


def read_yaml_document(path: Path, repeatable_key: str | None = None) -> tuple[Any, SpecOrigin]:
    """Return the document at `path` and its line numbers. Raises `InputError` if it is unreadable or invalid.

    The top-level key `repeatable_key` may occur several times, and its values are then concatenated.
    """
    origin = SpecOrigin(path, _read_text(path))
    try:
        _validate_nesting_depth(origin)
        root = yaml.compose(origin.text, yaml.CBaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise InputError(
            f"{format_path(path)}{line}: not valid YAML ({problem}). Indent with spaces, and put quotes around "
            "a value that starts with *, % or @, or holds a colon."
        ) from None
    if repeatable_key and isinstance(root, yaml.MappingNode):
        _concatenate_repeated_key(root, repeatable_key)
    return (_NodeConverter(origin).convert_node(root, ()) if root else None) or {}, origin


def _concatenate_repeated_key(root: yaml.MappingNode, name: str) -> None:
    """Replace the occurrences of the key `name` with one, whose value is a sequence of all their items."""
    entries = [(key, value) for key, value in root.value if key.value == name]
    if len(entries) < 2:
        return
    item_lists = (
        value.value if isinstance(value, yaml.SequenceNode) else [value] for _, value in entries if not _is_null(value)
    )
    # Aliases can repeat a long list. The conversion rejects a sequence that was truncated here.
    items = list(islice(chain.from_iterable(item_lists), MAX_VALUE_COUNT + 1))
    first_key, first_value = entries[0]
    root.value = [(key, value) for key, value in root.value if key.value != name]
    root.value.append((first_key, yaml.SequenceNode(first_value.tag, items)))


def _is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in _NULLS


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_SPEC_BYTES:
            raise InputError(
                f"{format_path(path)}: over {MAX_SPEC_BYTES:,} bytes, too large for a spec. Name the YAML file."
            )
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise InputError(
            f"{format_path(path)}: no such spec. Write one with `leakcheck init`, "
            "or name the data with --train and --test."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{format_path(path)}: not UTF-8 text. Save the spec as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{format_path(path)}: cannot be read ({error.strerror}). Check its permissions.") from None


def _validate_nesting_depth(origin: SpecOrigin) -> None:
    # The composer recurses in C, where a stack overflow kills the process.
    depth = 0
    for event in yaml.parse(origin.text, yaml.CBaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_NESTING_DEPTH:
            raise origin.build_error((), f"nested more than {MAX_NESTING_DEPTH} levels deep. Check its brackets.")


class _NodeConverter:
    """Converts YAML nodes to builtin values, expanding aliases within the size limits."""

    def __init__(self, origin: SpecOrigin) -> None:
        self._origin = origin
        self._character_count = 0

    def convert_node(self, node: yaml.Node, key_path: KeyPath) -> Any:
        """Return the value of `node`, and record the line numbers of its children in the origin."""
        origin = self._origin
        if (
            len(origin.line_numbers) > MAX_VALUE_COUNT
            or len(key_path) > MAX_NESTING_DEPTH
            or self._character_count > MAX_SPEC_BYTES
        ):
            limit = f"{MAX_VALUE_COUNT:,} values, {MAX_NESTING_DEPTH} levels or {MAX_SPEC_BYTES:,} characters"
            raise origin.build_error((), f"expands to more than {limit}. Write it without nested aliases.")
        if isinstance(node, yaml.ScalarNode):
            return None if _is_null(node) else self._convert_scalar(node, key_path)
        if isinstance(node, yaml.SequenceNode):
            origin.line_numbers.update(
                {(*key_path, index): item.start_mark.line + 1 for index, item in enumerate(node.value)}
            )
            return [self.convert_node(item, (*key_path, index)) for index, item in enumerate(node.value)]
        return {
            (name := self._convert_key(key, key_path)): self.convert_node(value, (*key_path, name))
            for key, value in node.value
        }

    def _convert_key(self, node: yaml.Node, key_path: KeyPath) -> str:
        origin = self._origin
        if not isinstance(node, yaml.ScalarNode):
            raise origin.build_error(key_path, "a key must be a plain name, not a list or a mapping.")
        name = self._convert_scalar(node, key_path)
        previous_line = origin.line_numbers.get((*key_path, name))
        origin.line_numbers[*key_path, name] = node.start_mark.line + 1
        if previous_line:
            problem = f"the key {name!r} is repeated; it is also on line {previous_line}. Keep one of them."
            raise origin.build_error((*key_path, name), problem)
        return name

    def _convert_scalar(self, node: yaml.ScalarNode, key_path: KeyPath) -> str:
        text: str = node.value
        self._character_count += len(text)
        if len(text) > MAX_SCALAR_LENGTH:
            problem = f"a value is over {MAX_SCALAR_LENGTH:,} characters long. Check its quotes."
            raise self._origin.build_error(key_path, problem)
        if "\0" in text:  # No path or column name can contain NUL.
            raise self._origin.build_error(key_path, r"\0 in double quotes is a null character. Use single quotes.")
        return text
