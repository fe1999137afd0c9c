"""Refuses to read the Parquet files of a Delta, Hudi or Iceberg table without its log, which marks rows as deleted."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from leakcheck.core.errors import InputError
from leakcheck.core.inputs import format_path
from leakcheck.readers.directories import is_parquet_name
from leakcheck.readers.object_paths import DataPath

DELTA_LOG_NAME = "_delta_log"


def reject_logged_files(paths: Iterable[DataPath]) -> None:
    """Raise `InputError` if one of the files `paths` is a Parquet file below the root directory of such a table."""
    visited_keys = set()
    for path in paths:
        for directory in _list_parent_directories(path) if is_parquet_name(path.name) else ():
            for ancestor in _iter_ancestors(directory):
                if (key := _get_visit_key(ancestor)) in visited_keys:
                    break
                visited_keys.add(key)
                if advice := _describe_table(ancestor):
                    raise InputError(f"{format_path(path)}: this file is inside {advice}")


def _list_parent_directories(path: DataPath) -> list[DataPath]:
    """Return the directory of `path`, and that of its target if it is a symlink."""
    if not isinstance(path, Path):
        return [path.parent]
    return [path.parent.resolve(), *([path.resolve().parent] if path.is_symlink() else [])]


def _iter_ancestors(directory: DataPath) -> Iterator[DataPath]:
    """Yield `directory` and its ancestors, up to the file system's root or the bucket."""
    yield directory
    while len(directory.parts) > 1:
        yield (directory := directory.parent)


def _get_visit_key(directory: DataPath) -> tuple[str, ...]:
    """In an object store, where each test is a request, one `key=value` directory stands for its siblings."""
    return directory.parts if isinstance(directory, Path) else tuple(part.split("=")[0] for part in directory.parts)


def _describe_table(directory: DataPath) -> str | None:
    """Return the table whose root or data directory is `directory`, and how to read it, or None if there is none."""
    cause, export_hint = "whose Parquet files include deleted rows", "Export its current rows to another directory."
    with suppress(InputError):  # An object store may grant access only below `directory`.
        if (directory / DELTA_LOG_NAME).is_dir():
            return f"a Delta table, {cause}. Name the whole table, {format_path(directory)}."
        if (directory / ".hoodie").is_dir():
            return f"the Hudi table {format_path(directory)}, {cause}. {export_hint}"
        if directory.name == "data" and any((directory.parent / "metadata").glob("*.metadata.json*")):
            return f"the Iceberg table {format_path(directory.parent)}, {cause}. {export_hint}"
    return None
