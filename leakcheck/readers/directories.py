"""Lists the parts of a table that is a directory. It imports no numerical library."""

import re
from collections.abc import Iterable
from pathlib import Path

from leakcheck.core.errors import InputError
from leakcheck.core.inputs import format_path
from leakcheck.core.patterns import compile_lazily
from leakcheck.readers.hive import is_partition_directory
from leakcheck.readers.object_paths import DataPath

# The names that Spark, Dask, DuckDB, Hive, Athena and Hugging Face give to the parts of one table.
_PART_NAME = compile_lazily(r"(part|data|shard|chunk)[-_.]?\d|\d{5}|[0-9a-f]{8}-?[0-9a-f]{4}")
# Hive and Athena write no suffix, and Spark's Hive writer ends a name with a counter.
_NO_SUFFIX = compile_lazily(r"[^.]*(\.c\d+)?")
# pandas' documentation puts the codec after the suffix, as in df.parquet.gzip.
_PARQUET_NAME = compile_lazily(r"(?i).*\.(parquet|pq)(\.(gzip|gz|snappy|zstd?|brotli|lz4))?")
_OTHER_TABLE_SUFFIX = compile_lazily(r"(?i).*\.(csv|tsv|jsonl|ndjson|feather|arrows?|ipc)(\.(gz|bz2|xz|zst|lz4))?")
# The files that Spark, Dask and Databricks write beside the parts.
MARKER_NAME = re.compile(r"_(SUCCESS|(common_)?metadata|(committed|started)_.*)")


def is_parquet_name(name: str) -> bool:
    """Return whether the file name `name` has a suffix of Parquet."""
    return _PARQUET_NAME.fullmatch(name) is not None


def list_relative_parts(path: DataPath, directory: DataPath) -> tuple[str, ...]:
    """Return the components of `path` below its ancestor `directory`."""
    return path.parts[len(directory.parts) :]


def list_parts(directory: DataPath) -> list[DataPath]:
    """Return the parts of the table in `directory`, except markers and temporary files such as `_temporary/*`.

    They are its Parquet files and its parts with no suffix. Other formats are read only if there are none of those, and
    if every file is named like a part, unlike train.csv and test.csv.
    """
    entries: Iterable[DataPath] = directory.glob("**/*")
    paths = []
    for path in sorted(entries, key=lambda path: path.parts):
        if any(map(_is_hidden, list_relative_parts(path, directory))):
            continue
        if path.is_file():
            paths.append(path)
        elif isinstance(path, Path) and path.is_symlink():
            _validate_symlink(path, Path(str(directory)))
    if parts := [
        path
        for path in paths
        if is_parquet_name(path.name) or (_NO_SUFFIX.fullmatch(path.name) and _is_suffixless_part(path))
    ]:
        return parts
    parts = [path for path in paths if _OTHER_TABLE_SUFFIX.fullmatch(path.name)]
    return (
        parts
        if all(_PART_NAME.match(path.name) or is_partition_directory(path.absolute().parts[-2]) for path in parts)
        else []
    )


def _is_hidden(name: str) -> bool:
    """Return whether `name` is left out. As in Spark, a partition's key may start with an underscore."""
    return name.startswith(".") or (name.startswith("_") and not is_partition_directory(name))


def _validate_symlink(symlink: Path, directory: Path) -> None:
    """Raise `InputError` if `symlink`, which resolves to no file, may name parts that are not listed."""
    if not symlink.exists():
        if is_parquet_name(symlink.name) or _PART_NAME.match(symlink.name) or "=" in symlink.name:
            raise InputError(f"{format_path(symlink)}: the target of this symlink is missing. Restore or remove it.")
    elif symlink.is_dir() and not symlink.resolve().is_relative_to(directory.resolve()):
        raise InputError(
            f"{format_path(symlink)}: a symlink to a directory is not followed inside a table. "
            f"Name the files with a glob, as in {format_path(directory)}/**/*.parquet."
        )


def _is_suffixless_part(path: DataPath) -> bool:
    if _PART_NAME.match(path.name):
        return True
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"
