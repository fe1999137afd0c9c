"""Finds the SQL files and dbt model directories that read the sources."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from leakcheck.core.file_discovery import SQL_SUFFIX, is_file, skip_tracking, walk_files

# A query names its tables well within this many characters. A longer file is usually a dump of rows.
MAX_SEARCHED_CHARACTERS = 1_000_000
# What follows FROM or JOIN: a dbt call, or a possibly qualified table or a file.
_READ_PATTERN = re.compile(r"\b(?:from|join)\s+(\{\{[^{}]*|[^\s;]+)")
_CREATE_PATTERN = re.compile(r"\b(?:table|view|into)\s+(?:if not exists\s+)?(?:[^\s.]+\.){0,2}[\"`\[]?(\w+)")
_DBT_PROJECT_NAME, _DBT_MODELS_NAME = "dbt_project.yml", "models"


def find_source_queries(directories: Iterable[Path], table_names: Collection[str]) -> list[Path]:
    """Return the SQL under `directories` that reads `table_names`, directly or through another file's table."""
    queries = {}
    for directory in directories:
        for path in filter(is_file, walk_files(directory, (SQL_SUFFIX,), skip_tracking)):
            if code_path := _resolve_code_path(path):
                queries[path] = (code_path, *_scan_table_names(path))
    reached_names, code_paths = {name.lower() for name in table_names}, set()
    while readers := [path for path, (_, read_names, _) in queries.items() if read_names & reached_names]:
        for code_path, _, created_names in map(queries.pop, readers):
            code_paths.add(code_path)
            reached_names |= created_names
    return sorted(code_paths)


def _resolve_code_path(path: Path) -> Path | None:
    """Return `path`, or in a dbt project its `models` directory. Macros, tests and compiled copies give None."""
    for child, parent in zip((path, *path.parents), path.parents, strict=False):
        if is_file(parent / _DBT_PROJECT_NAME):
            if child.name == _DBT_MODELS_NAME:
                return child
            return None if child.name in ("target", "dbt_packages", "macros", "tests", "analyses") else path
    return path


def _scan_table_names(path: Path) -> tuple[set[str], set[str]]:
    """Return the words in the names of the tables that the file reads, and the tables that it defines."""
    with path.open(encoding="utf-8", errors="replace") as file:
        text = file.read(MAX_SEARCHED_CHARACTERS).lower()
    read_names = {word for reference in _READ_PATTERN.findall(text) for word in re.findall(r"\w+", reference)}
    return read_names, {path.stem.lower(), *_CREATE_PATTERN.findall(text)}
