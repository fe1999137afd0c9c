"""Which files an output may replace. Commands validate all of their outputs before they start work."""

import errno
import os
import re
from collections.abc import Callable, Collection, Sequence
from itertools import permutations
from pathlib import Path

from msgspec import Struct

from leakcheck.core.errors import InputError
from leakcheck.core.file_discovery import CODE_SUFFIXES
from leakcheck.core.inputs import format_path
from leakcheck.core.patterns import compile_lazily
lazy from leakcheck.core.atomic_write import find_existing_ancestor, is_stream, translate_write_errors

# Users' reports from every release must match, so the template's <head> has to keep these lines.
_REPORT_HEAD = compile_lazily(
    r'\s*<!doctype html>.*· leakcheck</title>\s*<link rel="icon" href="data:,">'.encode(), re.DOTALL
)
# Several times the length of the <head> up to its style sheet.
REPORT_HEAD_BYTES = 4096
# A run discovers these as it goes (imported modules, the nearest spec), so any of them may be an input.
_DISCOVERED_INPUT_SUFFIXES = (*CODE_SUFFIXES, ".yaml", ".yml", ".gitignore", "leakcheck-holdout.json")


class OutputKind(Struct, frozen=True):
    """A kind of output file, and how to recognize an existing one."""

    name: str
    # Whether leakcheck wrote this existing file, as an output of this kind.
    matches: Callable[[Path], bool]
    # Whether such a file can also be read as data.
    is_table: bool = False


class Destination(Struct, frozen=True):
    """An output path, and whether it may replace a file that leakcheck did not write."""

    path: Path
    kind: OutputKind
    force: bool
    # The flag or argument that sets `force`, for the error message.
    force_hint: str = "--force"


def is_report(path: Path) -> bool:
    """Return whether `path` is an HTML report that leakcheck wrote."""
    with path.open("rb") as file:
        return _REPORT_HEAD.match(file.read(REPORT_HEAD_BYTES)) is not None


REPORT = OutputKind("report", is_report)


def validate_destinations(destinations: Sequence[Destination], input_paths: Collection[Path]) -> None:
    """Raise InputError unless every destination can be written without overwriting a protected file."""
    validate_distinct_paths([destination.path for destination in destinations])
    for destination in destinations:
        if not is_stream(destination.path):
            validate_writable(destination.path)
            with translate_write_errors(destination.path):
                _validate_replaceable(destination, input_paths)


def validate_distinct_paths(paths: Sequence[Path]) -> None:
    """Raise InputError if one of `paths` equals or contains another. Streams are exempt."""
    for path, other_path in permutations([path for path in paths if not is_stream(path)], 2):
        if other_path.resolve().is_relative_to(path.resolve()):
            raise InputError(f"{format_path(path)}: two outputs use this path. Give each its own.")


def validate_writable(path: Path) -> None:
    """Raise InputError unless an entry can be created at `path`."""
    with translate_write_errors(path):
        # Raises for a symlink loop, or for a parent that is a file.
        os.path.realpath(path, strict=os.path.ALLOW_MISSING)
        if not os.access(path if path.is_dir() else find_existing_ancestor(path), os.W_OK | os.X_OK):
            raise OSError(os.strerror(errno.EACCES))


def _validate_replaceable(destination: Destination, input_paths: Collection[Path]) -> None:
    path, kind = destination.path, destination.kind
    if not path.exists():
        return
    if not path.is_file():
        raise OSError(os.strerror(errno.EISDIR) if path.is_dir() else "not a regular file")
    is_own_output = os.access(path, os.R_OK) and kind.matches(path)
    if is_own_output and not kind.is_table:
        return
    if any(input_path.exists() and path.samefile(input_path) for input_path in input_paths):
        raise InputError(f"{format_path(path)}: this input would be overwritten. Name another file.")
    if any(alias.name.endswith(_DISCOVERED_INPUT_SUFFIXES) for alias in (path, path.resolve())):
        raise InputError(
            f"{format_path(path)}: code, configuration and holdout records are never overwritten. Name another file."
        )
    if not (is_own_output or destination.force or path.stat().st_size == 0):
        raise InputError(
            f"{format_path(path)}: this file exists and is not a leakcheck {kind.name}. "
            f"Name another file, or replace it with {destination.force_hint}."
        )
