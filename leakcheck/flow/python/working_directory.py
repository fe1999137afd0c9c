"""Keeps written files readable when the next script of a program runs from another working directory."""

import os
import re
from collections.abc import Hashable
from pathlib import Path

from leakcheck.flow.python.values import AbstractValue


class WorkingDirectory:
    """Adds, to the `file_contents` of an interpreter, the key that each file has in the current directory."""

    def __init__(self, file_contents: dict[Hashable, AbstractValue]) -> None:
        self._file_contents = file_contents
        self._directory: Path | None = None
        self._contents_by_path: dict[Path, AbstractValue] = {}
        # `file_contents` as it was on entry to the current directory.
        self._entry_contents: dict[Hashable, AbstractValue] = {}

    def change_directory(self, directory: Path | None) -> None:
        """Enter `directory`, unless it is None. The old keys stay, since a key omits the leading `..` of its path."""
        if directory is None or directory == self._directory:
            return
        if self._directory:
            for key, content in self._file_contents.items():
                if isinstance(key, str) and self._entry_contents.get(key) is not content:
                    self._contents_by_path[self._directory / key] = content
        for path, content in self._contents_by_path.items():
            relative_path = Path(os.path.relpath(path, directory)).as_posix()
            self._file_contents[re.sub(r"^(?:\.\./)+", "", relative_path)] = content
        self._directory, self._entry_contents = directory, dict(self._file_contents)
