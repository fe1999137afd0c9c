"""Assigns each file to a split, to `sources` or to `code`."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from leakcheck.commands.init.event_tables import EventTable
from leakcheck.commands.init.file_search import infer_splits, list_files, list_nested_tables
from leakcheck.commands.init.file_series import format_series_paths
from leakcheck.commands.init.queries import find_source_queries
from leakcheck.commands.init.spec_template import InferredSetting, InferredSource
from leakcheck.commands.init.table_relations import infer_table_relations
from leakcheck.core.errors import InputError
from leakcheck.core.file_discovery import SOURCE_SUFFIXES, to_absolute_path
from leakcheck.core.inputs import format_path
from leakcheck.flow.point_in_time.sources import get_table_name
from leakcheck.readers.source_file import SourceFile
from leakcheck.spec.model import SPLIT_NAMES
from leakcheck.spec.quoting import quote_yaml

# The paths for each spec key, with the reason for the assignment.
type PathsByKey = dict[str, tuple[list[Path], str]]


class FileRoles(Struct, frozen=True):
    """The paths for each spec key, the sources by name, and the reason to omit each other path."""

    paths_by_key: PathsByKey
    sources: Mapping[str, EventTable]
    omission_reasons: Mapping[Path, str]

    def to_settings(self, spec_directory: Path) -> list[InferredSetting]:
        """Return one setting per key, for a spec in `spec_directory`."""
        settings = []
        for key, (paths, reason) in self.paths_by_key.items():
            names = [_format_relative_path(spec_directory, path) for path in paths]
            entries = names if key == "code" else format_series_paths(names, spec_directory)
            settings.append(InferredSetting(key, entries, reason))
        return settings

    def to_sources(self, spec_directory: Path) -> list[InferredSource]:
        """Return the entries of `sources`, for a spec in `spec_directory`."""
        return [
            InferredSource(name, list(_iter_source_settings(source, spec_directory)))
            for name, source in self.sources.items()
        ]


def infer_file_roles(input_paths: Sequence[Path], target: str | None, read_options: Mapping[str, str]) -> FileRoles:
    """Assign the files in `input_paths`, which may include directories."""
    files_by_input = {path: list_files(path) for path in input_paths}
    paths = list(dict.fromkeys(path for files in files_by_input.values() for path in files))
    directories = [path for path in input_paths if path.is_dir()]
    nested_paths = dict.fromkeys(path for directory in directories for path in list_nested_tables(directory))
    tables = [path for path in paths if path.suffix not in SOURCE_SUFFIXES]
    relations = infer_table_relations(tables, sorted(nested_paths.keys() - tables), target, read_options)
    paths_by_key, unassigned = _assign_splits(relations.labelled_paths)
    code_paths = [path for path in paths if path.suffix in SOURCE_SUFFIXES]
    source_paths = [path for source in relations.sources.values() for path in source.paths]
    table_names = {*relations.sources, *(get_table_name(path.name) for path in source_paths)}
    queries = find_source_queries(directories, table_names) if table_names else []
    queries = [path for path in queries if path not in map(to_absolute_path, code_paths)]
    if code_paths or queries:
        paths_by_key["code"] = ([*queries, *code_paths], "the SQL reads the sources" if queries else "")
    used_paths = [to_absolute_path(path) for path in (*relations.labelled_paths, *source_paths, *queries)]
    for directory, files in files_by_input.items():
        if not (files or any(path.is_relative_to(to_absolute_path(directory)) for path in used_paths)):
            raise InputError(
                f"{format_path(directory)}: this directory contains no tables or code. Name the files themselves."
            )
    reasons = relations.omission_reasons | dict.fromkeys(unassigned, "no role shows in its name")
    return FileRoles(paths_by_key, relations.sources, reasons)


def _assign_splits(tables: Sequence[Path]) -> tuple[PathsByKey, list[Path]]:
    """Assign `tables` to `table` or a split by their names, and return those that got no role too."""
    split_by_path = infer_splits(tables) if len(tables) > 1 else dict.fromkeys(tables)
    paths_by_split: PathsByKey = {
        split: (split_paths, "from the name")
        for split in SPLIT_NAMES
        if (split_paths := [path for path in tables if split_by_path[path] == split])
    }
    unassigned = [path for path in tables if split_by_path[path] is None]
    # The names of one table's shards differ only in their digits, as in sales_2023.csv and sales_2024.csv.
    are_shards = len({re.sub(r"\d+", "", path.name) for path in unassigned}) == 1
    if "train" in paths_by_split or not tables:
        return paths_by_split, unassigned
    if not unassigned:
        raise InputError(
            f"{format_path(tables[0])} and the other files are named as held-out rows. Name the training rows too."
        )
    if not paths_by_split and (are_shards or len(unassigned) > 2):
        reason = "no name says train or test, so they are one table" if len(unassigned) > 1 else ""
        return {"table": (unassigned, reason)}, []
    if are_shards:
        return {"train": (unassigned, "the others have other roles")} | paths_by_split, []
    largest, *others = sorted(unassigned, key=_compute_size_bytes, reverse=True)
    train = {"train": ([largest], "the largest file with no role in its name")}
    if paths_by_split:
        return train | paths_by_split, others
    return train | {"test": (others, "the smaller file")}, []


def validate_matching_columns(files: Sequence[SourceFile]) -> None:
    """Reject files of one split that share under half of their columns, such as features and targets apart."""
    for file in files:
        first = next(other for other in files if other.source == file.source)
        columns, first_columns = set(file.columns), set(first.columns)
        if 2 * len(columns & first_columns) < len(columns | first_columns):
            raise InputError(
                f"{first.name} and {file.name} have different columns, so they are not parts of one table. "
                "Join the features and the target into one file for each split, or name fewer files."
            )


def _iter_source_settings(source: EventTable, spec_directory: Path) -> Iterator[InferredSetting]:
    paths = [_format_relative_path(spec_directory, path) for path in source.paths]
    yield InferredSetting("path", format_series_paths(paths, spec_directory), "several dated rows per key")
    columns, table_columns = source.key.source_columns, source.key.table_columns
    key = columns if columns == table_columns else dict(zip(columns, table_columns, strict=True))
    yield InferredSetting("key", key, "its values are in the labelled table")
    yield InferredSetting("time", [source.time], "the earliest date that varies within a key")
    if name := source.available_at or source.later_date:
        reason = f"it comes after {quote_yaml(source.time)}"
        yield InferredSetting("available_at", [name], reason, is_likely=bool(source.available_at))


def _compute_size_bytes(path: Path) -> int:
    return sum(entry.stat().st_size for entry in (path, *path.rglob("*")) if entry.is_file())


def _format_relative_path(spec_directory: Path, path: Path) -> str:
    """Return `path` relative to the spec, unless it is absolute and outside the working directory."""
    if path.is_absolute() and not path.is_relative_to(Path.cwd()):
        return path.as_posix()
    return Path(os.path.relpath(path.parent.resolve() / path.name, spec_directory.resolve())).as_posix()
