"""Derives partition columns from Hive's `key=value` directories. It imports no numerical library."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from copy import replace
from datetime import datetime
from itertools import takewhile
from urllib.parse import unquote

from msgspec import Struct

_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
_DATE = r"\d{4}-\d\d-\d\d"
# By Arrow type alias, the values that convert without loss. `007` is a code, so it stays a string.
_VALUE_PATTERNS = {
    "int64": r"0|-?[1-9]\d{0,17}",
    "double": r"(?=.{1,16}$)-?(0|[1-9]\d*)(\.\d+)?",
    "bool": r"true|false",
    "date32": _DATE,
    "timestamp[us]": rf"{_DATE}[ T]\d\d:\d\d:\d\d(\.\d{{1,6}})?",
}
_SPLIT_NAME = re.compile(r"(?i)(.*[\W_])?(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval|hold_?out|deploy)([\W_].*)?")


class PartitionKey(Struct, frozen=True):
    """A column that has one value in a file. `type_alias` names its Arrow type."""

    name: str
    value: str | None
    type_alias: str = "string"


def is_partition_directory(name: str) -> bool:
    """Return whether `name` has the form `key=value`."""
    return name.find("=") > 0


def parse_partition_keys(directory_names: Sequence[str]) -> list[PartitionKey]:
    """Return the unescaped key of each of `directory_names` that is a partition directory."""
    pairs = (map(unquote, name.split("=", 1)) for name in directory_names if is_partition_directory(name))
    return [PartitionKey(name, None if value == _NULL_VALUE else value) for name, value in pairs]


def parse_selected_keys(
    directory_names: Sequence[str], file_name: str, declared_columns: Collection[str], is_split: bool
) -> list[PartitionKey]:
    """Return the keys of the partition directories at the end of `directory_names`, which a path or glob selected.

    An undeclared key is left out of a split if it only labels the files, as in `split=train/0.csv` and
    `seed=1/train.csv`. As a column, it would hide duplicates across splits, or be absent from the other splits.
    """
    keys = parse_partition_keys(list(takewhile(is_partition_directory, reversed(directory_names)))[::-1])
    return [
        key
        for key in keys
        if not is_split
        or key.name in declared_columns
        or not (_SPLIT_NAME.fullmatch(key.value or "") or _SPLIT_NAME.fullmatch(file_name))
    ]


def infer_key_types(keys_by_file: Sequence[Sequence[PartitionKey]]) -> list[tuple[PartitionKey, ...]]:
    """Return the keys of each file, with the first type that fits each key's values in all files."""
    values_by_name = defaultdict[str, set[str]](set)
    for keys in keys_by_file:
        for key in keys:
            values_by_name[key.name].update(filter(None, [key.value]))
    aliases = {name: _infer_type_alias(values) for name, values in values_by_name.items()}
    return [tuple(replace(key, type_alias=aliases[key.name]) for key in keys) for keys in keys_by_file]


def _infer_type_alias(values: Collection[str]) -> str:
    for alias, pattern in _VALUE_PATTERNS.items():
        if values and all(re.fullmatch(pattern, value, re.ASCII) for value in values):
            return alias if not pattern.startswith(_DATE) or all(map(_is_valid_date, values)) else "string"
    return "string"


def _is_valid_date(text: str) -> bool:
    try:
        datetime.fromisoformat(text)
    except ValueError:
        return False
    return True
