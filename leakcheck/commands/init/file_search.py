"""Finds the tables and scripts in the paths that `init` is given, and the split that a file's name suggests."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from leakcheck.commands.init.spec_template import tokenize_name
from leakcheck.core.errors import InputError
from leakcheck.core.file_discovery import SOURCE_SUFFIXES, SQL_SUFFIX, is_code_file, is_unreadable_directory
from leakcheck.core.inputs import format_path
from leakcheck.readers.data_files import FEATHER_SUFFIXES, JSON_LINES_SUFFIXES, PARQUET_SUFFIXES, WORKBOOK_SUFFIXES
from leakcheck.readers.directories import list_parts
from leakcheck.readers.table_formats import DELTA_LOG_NAME
from leakcheck.spec.model import SPLIT_NAMES
from leakcheck.splits.declared_layout import SPLIT_ALIASES

_SPLITS_BY_TOKEN = {
    **{alias: split for alias, split in SPLIT_ALIASES.items() if split in SPLIT_NAMES},
    **{f"{alias}set": split for alias, split in SPLIT_ALIASES.items() if split in SPLIT_NAMES},
    "eval": "validation",
    **dict.fromkeys(
        ("live", "prod", "production", "serving", "inference", "scoring", "unlabelled", "unlabeled"), "deploy"
    ),
}
# The subdirectories in which projects usually keep data and code.
_SEARCHED_DIRECTORIES = {"data", "notebooks", "notebook", "nbs", "scripts", "src", "code", "analysis"}
# Where the training rows are searched next, in this order. They are alternatives, so only one is used.
_INPUT_DIRECTORIES = ("data", "input", "inputs", "dataset", "datasets")
_STAGE_DIRECTORIES = ("processed", "interim", "raw")
# The directories whose whole tree is searched for event tables.
_DATA_DIRECTORIES = {*_INPUT_DIRECTORIES, "seeds"}
# The files that a directory search selects. A file that the user names may have any suffix.
_TABLE_SUFFIXES = {".csv", ".tsv", *PARQUET_SUFFIXES, *FEATHER_SUFFIXES, *WORKBOOK_SUFFIXES, *JSON_LINES_SUFFIXES}


def list_files(path: Path) -> list[Path]:
    """Return `path`, or the tables and scripts in that directory and its usual subdirectories."""
    if path.suffix in SOURCE_SUFFIXES and not path.exists():
        raise InputError(f"{format_path(path)}: no such file. Check its name.")
    paths = list(_expand_path(path))
    tables = _select_tables(paths)
    if not path.is_dir() or _has_training_table(tables, path):
        return paths
    alternatives = [_select_tables(_expand_path(directory)) for directory in _iter_input_directories(path)]
    named_alternatives = [files for files in alternatives if _has_training_table(files, path)]
    selected = next(filter(None, named_alternatives or ([] if tables else alternatives)), [])
    return [*paths, *selected]


def _select_tables(paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if path.suffix not in SOURCE_SUFFIXES]


def _has_training_table(tables: Iterable[Path], root: Path) -> bool:
    return any(infer_split(name) == "train" for table in tables for name in table.relative_to(root).parts)


def _iter_input_directories(root: Path) -> Iterator[Path]:
    """Yield each input directory in `root`, its stages, and its only subdirectory, as in Kaggle's input/titanic."""
    for directory in filter(Path.is_dir, (root / name for name in _INPUT_DIRECTORIES)):
        yield directory
        subdirectories = list(filter(Path.is_dir, _list_entries(directory)))
        stages = [directory / name for name in _STAGE_DIRECTORIES if directory / name in subdirectories]
        yield from subdirectories if len(subdirectories) == 1 else stages


def list_nested_tables(directory: Path, is_data_directory: bool = False) -> Iterator[Path]:
    """Yield the tables at any depth of the data directories in `directory`, such as data/raw/orders.csv."""
    is_data_directory |= directory.name in _DATA_DIRECTORIES
    paths = list(_expand_path(directory)) if is_data_directory else []
    yield from _select_tables(paths)
    for entry in _list_entries(directory) if paths != [directory] else ():
        if (is_data_directory or entry.name in _DATA_DIRECTORIES) and entry.is_dir() and not entry.is_symlink():
            yield from list_nested_tables(entry, is_data_directory=True)


def _list_entries(directory: Path) -> list[Path]:
    if is_unreadable_directory(directory):
        return []
    return sorted(entry for entry in directory.iterdir() if not entry.name.startswith((".", "_", "~$")))


def _expand_path(path: Path) -> Iterator[Path]:
    if not path.is_dir() or (path / DELTA_LOG_NAME).is_dir():
        yield path
        return
    entries = _list_entries(path)
    shards = [entry for entry in entries if entry.suffix.lower() in PARQUET_SUFFIXES or "=" in entry.name]
    if entries and not any(entry.suffix or entry.is_dir() for entry in entries) and list_parts(path) == entries:
        yield path
        return
    if shards == entries and _are_part_names([entry.name for entry in shards]):
        yield path
        return
    selected = [
        entry
        for entry in entries
        if (entry.suffix != SQL_SUFFIX and is_code_file(entry))
        or (entry.suffix not in SOURCE_SUFFIXES and not _TABLE_SUFFIXES.isdisjoint(map(str.lower, entry.suffixes)))
        or (entry.is_dir() and (entry.name in _SEARCHED_DIRECTORIES or infer_split(entry.name)))
    ]
    yield from (nested_path for entry in selected if entry.suffix != ".dvc" for nested_path in _expand_path(entry))


def _are_part_names(names: Sequence[str]) -> bool:
    """Return whether `names` differ only in numbers, UUIDs and Hive values, unlike orders.parquet and users.parquet."""
    templates = {re.sub(r"=.*|[0-9a-f]{8}[0-9a-f-]*|\d+", "*", name) for name in names}
    return len(templates) == 1 and "*" in templates.pop() and not any(map(infer_split, names))


def infer_splits(paths: Sequence[Path]) -> dict[Path, str | None]:
    """Infer each split from the file name, or else the nearest directory name below the paths' common prefix."""
    common_prefix = os.path.commonpath([path.absolute() for path in paths])
    components = {path: path.absolute().relative_to(common_prefix).parts for path in paths}
    return {path: next(filter(None, map(infer_split, reversed(components[path]))), None) for path in paths}


def infer_split(name: str) -> str | None:
    """Return the split that the last matching token names, as in train_test_split_train.csv."""
    tokens = tokenize_name(name.replace("hold-out", "holdout").replace("hold_out", "holdout"))
    return next((_SPLITS_BY_TOKEN[token] for token in reversed(tokens) if token in _SPLITS_BY_TOKEN), None)
