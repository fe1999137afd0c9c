"""The file or frame that a range of rows was read from."""

from functools import cached_property

from msgspec import Struct


class SourceFile(Struct, frozen=True, dict=True):
    """A file, or a frame given in Python, which has no path. `source` is its key under `data`."""

    source: str
    path: str | None
    columns: tuple[str, ...]
    start_position: int
    row_count: int
    delimiter: str | None = None
    # The objects, at any depth, whose fields are in `columns`.
    nested_columns: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        return self.path or f"the {self.source} frame"

    @cached_property
    def column_set(self) -> frozenset[str]:
        return frozenset(self.columns)
