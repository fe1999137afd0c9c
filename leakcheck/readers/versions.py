"""The versions of the inputs that are not plain local files: objects, Delta tables and databases."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
lazy from concurrent.futures import ThreadPoolExecutor

from leakcheck.core.errors import InputError
from leakcheck.core.inputs import compute_digest
from leakcheck.readers.data_files import DatabaseInput, DataFile, DataInput, DeltaSnapshot
from leakcheck.readers.object_paths import ObjectPath
lazy from leakcheck.readers.sqlite_connection import compute_sqlite_version

# A request for an object's version spends its time waiting for the network.
MAX_CONCURRENT_REQUESTS = 16


def read_versions(inputs: Iterable[DataInput]) -> dict[DataInput, str | None]:
    """Return the version of each of `inputs` but the plain local files, or None where it cannot be known."""
    versioned = [item for item in inputs if not (isinstance(item, DataFile) and isinstance(item.path, Path))]
    # Closing a SQLite file releases the locks of every thread, so databases are not read concurrently.
    versions: dict[DataInput, str | None] = {
        item: _read_version(item) for item in versioned if isinstance(item, DatabaseInput)
    }
    if others := [item for item in versioned if item not in versions]:
        with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as executor:
            versions.update(zip(others, executor.map(_read_version, others), strict=True))
    return versions


@contextmanager
def require_unchanged_objects(inputs: Sequence[DataInput]) -> Iterator[None]:
    """Raise `InputError` if an object is replaced within the block, whose range requests would mix two versions."""
    objects = [item for item in inputs if isinstance(item, DataFile) and isinstance(item.path, ObjectPath)]
    versions = read_versions(objects)
    yield
    for item, version in read_versions(objects).items():
        if version != versions[item]:
            raise InputError(f"{item.path}: the object was replaced while it was being read. Run again.")


def _read_version(item: DataInput) -> str | None:
    if isinstance(item, DatabaseInput):
        return compute_sqlite_version(item)
    path = item.commit if isinstance(item, DeltaSnapshot) else item.path
    version = compute_digest(path) if isinstance(path, Path) else path.read_version()
    return version and f"{path.name} {version}"
