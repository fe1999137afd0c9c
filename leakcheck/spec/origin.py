"""The source location of each spec key, for errors and findings."""

from functools import lru_cache
from pathlib import Path

from msgspec import Struct, field

from leakcheck.core.errors import InputError
from leakcheck.core.inputs import format_path
from leakcheck.core.uris import redact_uris
from leakcheck.findings import Location

KeyPath = tuple[str | int, ...]


class SpecOrigin(Struct, frozen=True):
    """A spec's file, text and line numbers. `file` is None for a spec from flags or Python arguments."""

    file: Path | None = None
    text: str = ""
    line_numbers: dict[KeyPath, int] = field(default_factory=dict)

    @property
    def directory(self) -> Path:
        return self.file.parent if self.file else Path()

    def locate_key(self, *key_path: str | int) -> Location:
        """Return the location of the key at `key_path`, or else of its nearest ancestor."""
        if self.file is None:
            return Location()
        line = next(
            (
                self.line_numbers[key_path[:depth]]
                for depth in range(len(key_path), 0, -1)
                if key_path[:depth] in self.line_numbers
            ),
            None,
        )
        source = redact_uris(_split_lines(self.text)[line - 1]) if line else None
        return Location(format_path(self.file), line, source=source)

    def build_error(self, key_path: KeyPath, problem: str) -> InputError:
        """Return an `InputError` for `problem`, prefixed with the file and line of `key_path`."""
        location = self.locate_key(*key_path)
        prefix = ", ".join(filter(None, [location.path, f"line {location.line}" if location.line else None]))
        return InputError(f"{prefix}: {problem}" if prefix else problem)


@lru_cache(1)
def _split_lines(text: str) -> list[str]:
    """Append an empty line, since YAML locates an empty value at the end of the file after the last line."""
    return [*text.splitlines(), ""]


def format_key_path(key_path: KeyPath) -> str:
    """Return `key_path` in dotted form, without list indices."""
    return ".".join(key for key in key_path if isinstance(key, str))
