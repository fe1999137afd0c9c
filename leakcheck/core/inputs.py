"""Display paths, and digests of the files that a result depends on."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol
lazy import hashlib
lazy from concurrent.futures import Future
lazy from threading import Thread

from leakcheck.core.errors import InputError
from leakcheck.core.file_discovery import is_unreadable_directory
from leakcheck.core.uris import redact_path

MISSING_FILE_DIGEST = "absent"
DIRECTORY_DIGEST_PREFIX = "directory:"
# A thread waits for the GIL after each block, so with small blocks it would stall while another one imports modules.
DIGEST_BLOCK_BYTES = 16 * 2**20


class RemotePath(Protocol):
    """A path that is not in the local file system. `str` returns its URI, without credentials."""

    def read_version(self) -> str | None: ...


def format_path(path: Path | RemotePath) -> str:
    """Return `path` for display: relative if it is under the working directory, and otherwise absolute."""
    if not isinstance(path, Path):
        return str(path)
    # Each checked file passes here several times, and `Path.relative_to` takes twenty times as long as this.
    absolute_path = os.path.abspath(path)  # noqa: PTH100
    prefix = os.path.join(os.getcwd(), "")  # noqa: PTH109, PTH118
    if os.path.normcase(absolute_path + os.sep).startswith(os.path.normcase(prefix)):
        absolute_path = absolute_path[len(prefix) :] or "."
    display_path = absolute_path.replace(os.sep, "/")
    # A name that is not UTF-8 could not be written to JSON or HTML.
    return redact_path(display_path).encode(errors="backslashreplace").decode()


def compute_digest(path: Path) -> str:
    """Return the SHA-256 of a file's content, or of the names of a directory's non-hidden entries."""
    try:
        if path.is_dir():
            # An unreadable subdirectory has no digest of its own, so its parent's records that it is unreadable.
            names = sorted(
                entry.name + "\0" * is_unreadable_directory(entry)
                for entry in path.iterdir()
                if not entry.name.startswith(".")
            )
            return DIRECTORY_DIGEST_PREFIX + hashlib.sha256(os.fsencode("/".join(names))).hexdigest()
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(DIGEST_BLOCK_BYTES):
                digest.update(block)
        return digest.hexdigest()
    except FileNotFoundError, NotADirectoryError:
        return MISSING_FILE_DIGEST
    except OSError as error:
        raise InputError(f"{format_path(path)}: cannot be read ({error.strerror}). Check its permissions.") from None


class DependencyTracker:
    """The digests of the paths that a run depends on. A cached result is reused only while all are unchanged."""

    def __init__(self) -> None:
        self.digests: dict[Path, str] = {}
        self._prefetched_digests: dict[Path, Future[str]] = {}

    def prefetch_digests(self, paths: Iterable[Path]) -> None:
        """Start to hash `paths` in a daemon thread. Only `track_dependency` records a digest or raises its error."""
        futures = self._prefetched_digests = {path: Future() for path in paths}

        def compute_digests() -> None:
            for path, future in futures.items():
                try:
                    future.set_result(compute_digest(path))
                except Exception as error:
                    future.set_exception(error)

        Thread(target=compute_digests, daemon=True).start()

    def track_dependency(self, path: Path) -> None:
        """Record the digest of `path`. Call it before reading a file or listing a directory, and for a missing path."""
        if path not in self.digests:
            future = self._prefetched_digests.get(path)
            self.digests[path] = future.result() if future else compute_digest(path)

    def get_file_digests(self) -> dict[Path, str]:
        """Return the digests of the existing files, without directories and missing paths."""
        return {
            path: digest
            for path, digest in self.digests.items()
            if not digest.startswith((MISSING_FILE_DIGEST, DIRECTORY_DIGEST_PREFIX))
        }
