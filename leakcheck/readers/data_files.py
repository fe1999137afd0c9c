"""Resolves the spec's `data` to inputs. It imports no numerical library, so that a cache hit stays fast."""

import glob
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from copy import replace
from pathlib import Path

from msgspec import Struct

from leakcheck.core.errors import InputError, format_suggestion
from leakcheck.core.inputs import format_path
from leakcheck.core.uris import OBJECT_STORE_SCHEMES, is_uri, redact_uri
from leakcheck.readers.directories import MARKER_NAME, list_parts, list_relative_parts
from leakcheck.readers.hive import PartitionKey, infer_key_types, parse_partition_keys, parse_selected_keys
from leakcheck.readers.object_paths import DataPath, ObjectPath, parse_object_uri
from leakcheck.readers.table_formats import DELTA_LOG_NAME, reject_logged_files
from leakcheck.spec.databases import DatabaseTable, DataLocation, is_remote
from leakcheck.spec.model import DATA_SOURCE_KEYS, FRAME_PLACEHOLDER, Spec
lazy from leakcheck.spec.source_specs import build_source_spec

PARQUET_SUFFIXES = (".parquet", ".pq")
FEATHER_SUFFIXES = (".feather", ".arrow", ".arrows", ".ipc")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")


class DataFile(Struct, frozen=True):
    """A file to read. `source` is its key under `data`."""

    source: str
    path: DataPath
    # The columns that its `key=value` directories add.
    partition_keys: tuple[PartitionKey, ...] = ()


class DeltaSnapshot(Struct, frozen=True):
    """The Delta table in the directory `path`, as of `commit`, the latest file of its log."""

    source: str
    path: DataPath
    commit: DataPath


class DatabaseInput(Struct, frozen=True):
    """A table or a query. `path` is the SQLite file, or None for a server."""

    source: str
    path: Path | None
    location: DatabaseTable

    @property
    def name(self) -> str:
        """The name in messages and findings, which holds no part of a server's URI."""
        location = self.location
        relation = location.table or f"query-{zlib.crc32(ascii(location.query).encode()):08x}"
        return f"db://{self.path.name if self.path else f'${location.database_env}'}/{relation}"


DataInput = DataFile | DeltaSnapshot | DatabaseInput


def find_data_files(spec: Spec, is_local_only: bool = False) -> list[DataInput]:
    """Return the files and tables that `spec.data` names, in source order. Raises `InputError` if one is missing.

    With `is_local_only`, those that need a network connection are left out.
    """
    files: list[DataInput] = []
    for source in [source for source in DATA_SOURCE_KEYS if getattr(spec.data, source) != (FRAME_PLACEHOLDER,)]:
        # Patterns may overlap, so the files are deduplicated by path.
        files_by_key: dict[object, DataInput] = {}
        for index, location in enumerate(getattr(spec.data, source)):
            if is_local_only and is_remote(location):
                continue
            if not (matches := list(_iter_inputs(source, spec, location))):
                raise spec.origin.build_error(
                    ("data", source, index), _describe_missing_input(spec.origin.directory, location)
                )
            files_by_key.update({file if isinstance(file, DatabaseInput) else file.path: file for file in matches})
        files += files_by_key.values()
    reject_logged_files(file.path for file in files if isinstance(file, DataFile))
    typed_keys = infer_key_types([file.partition_keys if isinstance(file, DataFile) else () for file in files])
    return [
        replace(file, partition_keys=keys) if keys and isinstance(file, DataFile) else file
        for file, keys in zip(files, typed_keys, strict=True)
    ]


def find_audit_files(spec: Spec, is_local_only: bool = False) -> list[DataInput]:
    """Return the files and tables of `spec.data`, and then those of `spec.sources`."""
    specs = [spec, *(build_source_spec(spec, name) for name in spec.sources)]
    return [file for each_spec in specs for file in find_data_files(each_spec, is_local_only)]


def list_input_paths(spec: Spec) -> list[Path]:
    """Return the spec's own file, and the local code and data that it names. It opens no connection."""
    code = [spec.origin.directory / name for name in spec.code]
    data = [file.path for file in find_audit_files(spec, is_local_only=True)]
    return [path for path in (spec.origin.file, *code, *data) if isinstance(path, Path)]


def list_local_files(inputs: Iterable[DataInput]) -> list[Path]:
    """Return the paths of those of `inputs` that are plain files in the local file system."""
    return [file.path for file in inputs if isinstance(file, DataFile) and isinstance(file.path, Path)]


def reject_pointer_file(path: DataPath) -> None:
    """Raise `InputError` if `path` is a Git LFS or DVC pointer."""
    with path.open("rb") as file:
        if file.read(64).removeprefix(b"\xef\xbb\xbf").startswith(b"version https://git-lfs"):
            raise InputError(f"{format_path(path)}: this is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if path.suffix == ".dvc":
        raise InputError(
            f"{format_path(path)}: this is a DVC pointer, not the data. Run `dvc pull`, and name {path.stem} itself."
        )


def _iter_inputs(source: str, spec: Spec, location: DataLocation) -> Iterator[DataInput]:
    directory = spec.origin.directory
    if isinstance(location, DatabaseTable):
        database_path = directory / Path(location.database).expanduser() if location.database else None
        if database_path is None or database_path.is_file():
            yield DatabaseInput(source, database_path, location)
        return
    paths: Sequence[DataPath] = _match_objects(location) if is_uri(location) else _match_paths(directory, location)
    for path in paths:
        if not path.is_dir():
            yield DataFile(source, path, _find_selected_keys(source, spec, path))
        elif "**" in location:
            continue
        elif (path / DELTA_LOG_NAME).is_dir():
            yield DeltaSnapshot(source, path, _find_latest_commit(path))
        else:
            selected_keys = _find_selected_keys(source, spec, path / "_")
            for part in list_parts(path):
                inner_keys = parse_partition_keys(list_relative_parts(part, path)[:-1])
                yield DataFile(source, part, (*selected_keys, *inner_keys))


def _find_selected_keys(source: str, spec: Spec, path: DataPath) -> tuple[PartitionKey, ...]:
    """Return the keys of the directories above the file `path`, except for the spec's directory and its ancestors."""
    if "=" not in str(path):
        return ()
    names = path.parts[:-1]
    if isinstance(path, Path):
        names = Path(os.path.relpath(path.parent.resolve(), spec.origin.directory.resolve())).parts
    declared_columns = {name for name, _, _ in spec.iter_declared_columns()}
    return tuple(parse_selected_keys(names, path.name, declared_columns, is_split=source != "table"))


def _match_paths(directory: Path, pattern: str) -> list[Path]:
    pattern = os.path.expanduser(pattern)  # noqa: PTH111
    # An existing path is never a glob pattern, even if it contains brackets.
    is_literal = (directory / pattern).exists()
    names = [pattern] if is_literal else sorted(glob.glob(pattern, root_dir=directory, recursive=True))  # noqa: PTH207
    paths = [directory / name for name in names if is_literal or not name.endswith(".dvc")]
    paths = [path for path in paths if is_literal or not MARKER_NAME.fullmatch(path.name)]
    for path in paths:
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise InputError(f"{format_path(path)}: a pipe or a device can be read only once. Save it as a file.")
    return paths


def _match_objects(uri: str) -> list[ObjectPath]:
    if not uri.lower().startswith(OBJECT_STORE_SCHEMES):
        return []
    prefix, pattern = parse_object_uri(uri)
    if pattern and (matches := prefix.glob(pattern)):
        return sorted((path for path in matches if not MARKER_NAME.fullmatch(path.name)), key=str)
    # An object's name may contain brackets.
    path = prefix / pattern
    return [path] if path.is_file() or path.is_dir() else []


def _find_latest_commit(directory: DataPath) -> DataPath:
    paths: Iterable[DataPath] = (directory / DELTA_LOG_NAME).glob("*.json")
    if commits := {path.name: path for path in paths if re.fullmatch(r"\d{20}", path.stem)}:
        return commits[max(commits)]
    raise InputError(f"{format_path(directory)}: the log of this Delta table has no commit. Write the table again.")


def _describe_missing_input(directory: Path, location: DataLocation) -> str:
    """Return why `location` matches nothing, and the fix."""
    pattern = location if isinstance(location, str) else location.database or ""
    if pattern.lower().startswith(OBJECT_STORE_SCHEMES):
        return (
            f"no object matches {redact_uri(pattern)}. Check the bucket and the path. "
            "Under a directory only Parquet files and numbered parts are read. Name others with a glob, as in /*.csv."
        )
    if is_uri(pattern):
        return (
            f"{redact_uri(pattern)} is a URL that leakcheck does not read. Name a file, or an object with s3://, gs:// "
            "or abfs://. For a database, give {database_env: VARIABLE, table: NAME}."
        )
    path = directory / pattern
    if _is_tracked_by_dvc(path):
        return f"{format_path(path)} is tracked by DVC and has not been pulled. Run `dvc pull`."
    if path.is_dir():
        return f"the directory {format_path(path)} contains no Parquet files. Name its files, as in {pattern}/*.csv."
    if not path.parent.is_dir():
        return f"there is no directory {format_path(path.parent)}. Paths are relative to {format_path(directory)}."
    entry_names = sorted(entry.name for entry in path.parent.iterdir() if not entry.name.startswith("."))
    return f"no file matches {format_path(path)}. {format_suggestion(path.name, entry_names)}"


def _is_tracked_by_dvc(path: Path) -> bool:
    for ancestor in (path.absolute(), *path.absolute().parents):
        lock_path = ancestor / "dvc.lock"
        if ancestor.name and any(ancestor.parent.glob(f"{ancestor.name}.dvc")):
            return True
        if lock_path.is_file() and path.name.encode() in lock_path.read_bytes():
            return True
    return False
