"""The on-disk result cache.

An entry's file name is a hash of the spec, the options and the versions of the objects and tables. It stores the
digest of every path that its result depends on, and is valid only while all of them are unchanged.
"""

import hashlib
import os
import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from leakcheck.core.atomic_write import save_text, write_atomically
from leakcheck.core.cache_directory import CACHE_DIRECTORY_NAME, EMBEDDINGS_DIRECTORY_NAME
from leakcheck.core.errors import InputError
from leakcheck.core.inputs import DependencyTracker, compute_digest
from leakcheck.core.options import RunOptions
from leakcheck.core.serialization import encode_json
from leakcheck.core.version import VERSION
from leakcheck.findings import Finding
from leakcheck.readers.data_files import find_audit_files
from leakcheck.readers.versions import read_versions
from leakcheck.results.result import Result
from leakcheck.spec import catalog
from leakcheck.spec.model import Spec
from leakcheck.spec.origin import SpecOrigin

# Enough for a few specs and option sets in one directory. The oldest entries are evicted first.
MAX_ENTRIES = 32

# The checksum's line, and the start of the body.
_ENTRY_PREFIX = re.compile(rb'[0-9a-f]{64}\n\{"digests"')
_ENTRY_PREFIX_BYTES = 128
_LIBRARIES = ("numpy", "pandas", "pyarrow", "rapidfuzz", "scipy", "sentence_transformers", "sklearn", "sqlglot")


class _Entry(Struct, frozen=True):
    digests: dict[str, str]
    result: Result


def compute_entry_path(spec: Spec, options: RunOptions) -> Path | None:
    """Return the cache entry's path for this spec, options and installation, or None if an input has no version."""
    inputs = find_audit_files(spec)
    versions = read_versions(inputs)
    if None in versions.values():
        return None
    key = (
        VERSION,
        _get_installation_stamp(),
        # Paths in message text are relative to the working directory.
        str(Path.cwd()),
        [str(spec.origin.file), spec.origin.text],
        replace(spec, origin=SpecOrigin()),
        [str(file.path) for file in inputs],
        list(versions.values()),
        options,
    )
    return spec.origin.directory / CACHE_DIRECTORY_NAME / hashlib.sha256(ascii(key).encode()).hexdigest()[:32]


def load_result(path: Path) -> Result | None:
    """Return the result stored at `path`, or None if the entry is missing, corrupt or stale."""
    try:
        checksum, _, body = path.read_bytes().partition(b"\n")
        if checksum != _compute_checksum(body):
            return None
        entry = msgspec.json.decode(body, type=_Entry)
    except OSError, msgspec.DecodeError:
        return None
    return (
        entry.result
        if all(compute_digest(Path(dependency)) == digest for dependency, digest in entry.digests.items())
        else None
    )


def store_result(path: Path, result: Result, dependencies: DependencyTracker) -> None:
    """Store `result` at `path` without its flagged rows, and evict the oldest entries."""
    if result.internal_errors:
        return  # An internal error may be transient, such as a MemoryError.
    stored_result = replace(
        result, findings=_drop_flagged_rows(result.findings), accepted=_drop_flagged_rows(result.accepted)
    )
    # An unwritable directory, or a path that is not UTF-8, only disables caching.
    with suppress(InputError, OSError, UnicodeEncodeError):
        body = encode_json(
            _Entry({str(dependency): digest for dependency, digest in dependencies.digests.items()}, stored_result)
        )
        # The directory may be a symlink, or hold the user's files.
        if all(_is_entry(entry) or entry.name == EMBEDDINGS_DIRECTORY_NAME for entry in path.parent.glob("*")):
            save_text(path.parent / ".gitignore", "*\n")
        if path.is_symlink():
            path.unlink()
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(_compute_checksum(body) + b"\n" + body)
        candidates = path.parent.glob("[0-9a-f]" * len(path.name))
        entries = sorted(filter(_is_entry, candidates), key=lambda entry: entry.stat().st_mtime)
        for evicted_entry in entries[:-MAX_ENTRIES]:
            evicted_entry.unlink()


def _is_entry(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _ENTRY_PREFIX.match(file.read(_ENTRY_PREFIX_BYTES)) is not None


def _compute_checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()


def _drop_flagged_rows(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
    return tuple(replace(finding, flagged=None) for finding in findings)


def _get_installation_stamp() -> list[tuple[int, int]]:
    """Return the sizes and modification times of leakcheck and its libraries. Two Git installs can share a version."""
    library_paths = [spec.origin for name in _LIBRARIES if (spec := find_spec(name)) and spec.origin]
    # Creating and sorting a `Path` for each file would take a tenth of the time of a cache hit.
    package_paths = [
        f"{directory}/{name}"
        for root in (Path(__file__).parents[1], catalog.RULES_DIRECTORY)
        for directory, _, names in os.walk(root)
        for name in names
        if name.endswith((".py", ".yaml", ".txt"))
    ]
    return [(status.st_size, status.st_mtime_ns) for status in map(os.stat, [*sorted(package_paths), *library_paths])]
