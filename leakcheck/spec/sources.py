"""The spec's `sources` key: the timestamped tables that features were computed from."""

from collections.abc import Mapping
from typing import Self

from msgspec import Struct

from leakcheck.spec.databases import DataLocation


class JoinKey(Struct, frozen=True):
    """The columns that join a source to the audited table. `source_columns[i]` matches `table_columns[i]`."""

    source_columns: tuple[str, ...]
    table_columns: tuple[str, ...]

    @classmethod
    def parse(cls, value: object) -> Self:
        """Convert a column name, a list of names, or a mapping from source to table column. Raises `ValueError`."""
        if isinstance(value, Mapping):
            pairs = list(value.items())
        else:
            pairs = [(name, name) for name in (value if isinstance(value, list | tuple) else [value])]
        # A frame's column label may be an integer.
        if not pairs or not all(isinstance(name, str | int) and name != "" for pair in pairs for name in pair):
            raise ValueError("give a column, a list of columns, or {source column: column of the audited table}.")
        return cls(tuple(str(name) for name, _ in pairs), tuple(str(name) for _, name in pairs))


class SourceSettings(Struct, frozen=True):
    """One entry of `sources`. Without `path`, only code is checked against it."""

    key: JoinKey
    time: str
    path: tuple[DataLocation, ...] = ()
    available_at: str | None = None


def format_frame_key(source_name: str) -> str:
    """Return the key, among the frames passed from Python, of the source `source_name`."""
    return f"sources.{source_name}"
