"""Writes a split's directory and assignment together. Neither replaces an existing file."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from leakcheck.commands.output_paths import validate_distinct_paths, validate_writable
from leakcheck.commands.split.assignment_file import write_assignment
from leakcheck.commands.split.output_files import write_split_files
from leakcheck.commands.split.permissions import compute_directory_mode, compute_file_mode
from leakcheck.commands.split.planning import SplitResult
from leakcheck.core.atomic_write import create_directory
from leakcheck.core.errors import InputError
from leakcheck.core.inputs import format_path
from leakcheck.stats.arrays import Floats
from leakcheck.tables.table import Table


def validate_output_paths(output_directory: Path | None, assignment_path: Path | None) -> None:
    """Raise `InputError` unless each path is new and writable. `output_directory` may exist if it is empty."""
    paths = [path for path in (output_directory, assignment_path) if path]
    for path in paths:
        if os.path.lexists(path) and not (path is output_directory and _is_empty_directory(path)):
            raise InputError(f"{format_path(path)}: exists already, and `split` overwrites nothing. Name a new one.")
        validate_writable(path)
    if not _is_inside(assignment_path, output_directory):
        validate_distinct_paths(paths)


def write_outputs(
    split: SplitResult,
    output_directory: Path | None,
    assignment_path: Path | None,
    replacement_columns: Mapping[str, Floats],
) -> None:
    """Write the requested outputs. `output_directory` appears only once the assignment has been written too."""
    # Planning can take minutes, in which a file may have appeared.
    validate_output_paths(output_directory, assignment_path)
    input_paths = [data_input.path for data_input in split.facts.get(Table).streams]
    with ExitStack() as stack:
        if output_directory:
            mode = compute_file_mode(output_directory, input_paths)
            staging = stack.enter_context(create_directory(output_directory, compute_directory_mode(mode)))
            write_split_files(split, staging, output_directory, replacement_columns, mode)
        if assignment_path:
            path = assignment_path
            if output_directory and _is_inside(path, output_directory):
                path = staging / path.resolve().relative_to(output_directory.resolve())
                if path.exists():
                    raise InputError(
                        f"{format_path(assignment_path)}: --out writes this path too. Choose another --assignment."
                    )
            write_assignment(split, path, compute_file_mode(assignment_path, input_paths))


def _is_empty_directory(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def _is_inside(path: Path | None, directory: Path | None) -> bool:
    return bool(path and directory and directory.resolve() in path.resolve().parents)
