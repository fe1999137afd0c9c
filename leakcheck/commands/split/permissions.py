"""File modes that make a split no more accessible than its input files."""

import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from leakcheck.core.atomic_write import DEFAULT_FILE_MODE, PRIVATE_FILE_MODE, find_existing_ancestor
from leakcheck.readers.object_paths import DataPath

_READ_WRITE = 0o6
_EXECUTE = 0o1


def compute_file_mode(output_path: Path, input_paths: Iterable[DataPath | None]) -> int:
    """Return the mode that grants the group and others only the access that every input grants them."""
    parent = find_existing_ancestor(output_path)
    status = parent.stat()
    group_id = os.getegid() if sys.platform == "linux" and not status.st_mode & stat.S_ISGID else status.st_gid
    mode = DEFAULT_FILE_MODE
    for input_path in input_paths:
        if not isinstance(input_path, Path):
            return PRIVATE_FILE_MODE  # Who may read an object or a server's table is unknown.
        path = input_path.resolve()
        group_bits, other_bits = _get_permission_bits(path, group_id)
        mode &= PRIVATE_FILE_MODE | group_bits << 3 | other_bits
        # An ancestor directory of the input restricts access too. Apply its bits unless it also contains the output.
        for directory in path.parents:
            if not parent.is_relative_to(directory):
                group_bits, other_bits = (
                    _READ_WRITE * (bits & _EXECUTE) for bits in _get_permission_bits(directory, group_id)
                )
                mode &= PRIVATE_FILE_MODE | group_bits << 3 | other_bits
    return mode


def compute_directory_mode(file_mode: int) -> int:
    """Add the execute bit wherever `file_mode` has the read bit."""
    return file_mode | (file_mode & 0o444) >> 2


def _get_permission_bits(path: Path, group_id: int) -> tuple[int, int]:
    """Return the rwx bits that `path` grants to the members of `group_id`, and to everyone else."""
    status = path.stat()
    group_bits, other_bits = status.st_mode >> 3 & 0o7, status.st_mode & 0o7
    if status.st_gid == group_id:
        return group_bits, other_bits
    return group_bits & other_bits, group_bits & other_bits
