"""Resolves each column to one name across files, and validates the headers against the spec."""

from collections import Counter
from collections.abc import Iterable, Sequence
from unicodedata import normalize

from leakcheck.core.errors import InputError, find_similar_column, suggest_column
from leakcheck.readers.source_file import SourceFile
from leakcheck.spec.model import Spec
lazy from leakcheck.readers.table_bounds import HEADER_HINT

UNNAMED_PREFIX = "Unnamed: "


class ColumnNameResolver:
    """Matches names regardless of case, spaces and underscores. Prefers the declared name, then the first seen."""

    def __init__(self, declared_columns: Iterable[str]) -> None:
        self._canonical_names = {_normalize_name(name): name for name in declared_columns}

    def resolve_names(self, header: Sequence[str], file_name: str, is_header_confirmed: bool = False) -> list[str]:
        """Return the canonical name of each column in `header`. Raises `InputError` for a duplicate name."""
        names = [name.strip() or f"{UNNAMED_PREFIX}{index}" for index, name in enumerate(header)]
        if duplicate_names := [name for name, count in Counter(names).items() if count > 1]:
            if is_header_confirmed:
                raise InputError(f"{file_name}: two columns are named {duplicate_names[0]!r}. Rename one of them.")
            first, second, *_ = (index for index, name in enumerate(names, 1) if name == duplicate_names[0])
            raise InputError(
                f"{file_name}: columns {first} and {second} have the same name. Rename one of them. "
                "If the file has no header, add a header row."
            )
        # Names in one file that normalize alike, such as x and X, remain distinct columns.
        normalized_counts = Counter(map(_normalize_name, names))
        return [
            name
            if normalized_counts[_normalize_name(name)] > 1
            else self._canonical_names.setdefault(_normalize_name(name), name)
            for name in names
        ]


def require_header(spec: Spec, file: SourceFile, other_files: Sequence[SourceFile]) -> None:
    """Raise `InputError` unless the spec or another file confirms that `file.columns` are column names."""
    declared_columns = [name for name, _, _ in spec.iter_declared_columns()]
    columns = set(file.columns)
    if not (
        spec.read.header_row
        or not columns
        or any(find_similar_column(name, columns) for name in declared_columns)
        or any(2 * len(columns.intersection(other.columns)) > len(columns) for other in other_files)
    ):
        detail = f", and none of its values is {declared_columns[0]!r}" if declared_columns else ""
        raise InputError(
            f"{file.name}: no header was found: the first row cannot be distinguished from data{detail}. {HEADER_HINT}"
        )


def require_declared_columns(spec: Spec, files: Sequence[SourceFile]) -> None:
    """Raise `InputError` if a file lacks a declared column that it needs.

    Training files need every declared column, and held-out files need the group and time columns. A prediction or
    unused column may be in any file.
    """
    for name, key_path, role in spec.iter_declared_columns():
        if role in ("prediction", "unused"):
            required_files = (
                [] if any(name in file.column_set or name in file.nested_columns for file in files) else files[:1]
            )
        elif role in ("group", "time"):
            required_files = [file for file in files if file.source != "deploy"]
        else:
            required_files = [file for file in files if file.source == files[0].source]
        for file in required_files:
            if name not in file.column_set:
                hint = suggest_column(name, file.columns)
                raise spec.origin.build_error(key_path, f"{file.name} has no column {name!r}. {hint}")


def is_within(name: str, parents: Iterable[str]) -> bool:
    """Return whether the column `name` is one of `parents`, or a field of one at any depth."""
    return any(f"{name}.".startswith(f"{parent}.") for parent in parents)


def _normalize_name(name: str) -> str:
    return normalize("NFC", " ".join(name.replace("_", " ").split()).casefold())
