"""Atomic file writes: a crash, a full disk or a signal leaves no partial file."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
lazy import shutil
lazy from tempfile import TemporaryDirectory

from leakcheck.core.errors import InputError
from leakcheck.core.inputs import format_path

# Before the umask is applied.
DEFAULT_FILE_MODE = 0o666
PRIVATE_FILE_MODE = 0o600
# Linux's limit for one path lookup.
MAX_SYMLINK_DEPTH = 40
# A temporary name ends like the final one, since pandas infers compression from it, and must fit NAME_MAX.
MAX_KEPT_NAME_LENGTH = 50


@contextmanager
def write_atomically(path: Path, mode: int = DEFAULT_FILE_MODE) -> Iterator[Path]:
    """Yield a temporary path, whose content replaces that of `path` once the block has finished.

    An existing file keeps its permissions, and a new one gets `mode` less the umask.
    """
    with (
        translate_write_errors(path),
        _copy_to_stream(path) if is_stream(path) else _replace_file(path.resolve(), mode) as temporary_path,
    ):
        yield temporary_path


def save_text(path: Path, text: str, mode: int = DEFAULT_FILE_MODE) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(path, mode) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="replace", newline="")


@contextmanager
def create_directory(path: Path, mode: int) -> Iterator[Path]:
    """Yield a temporary directory, whose entries appear in `path` once the block has finished.

    `path` must be absent or empty. An existing directory is kept, since it may be a mount point.
    """
    with translate_write_errors(path):
        final_path = path.resolve()
        parent = final_path if final_path.exists() else final_path.parent
        parent.mkdir(parents=True, exist_ok=True)
        temporary_path = parent / _generate_temporary_name(final_path)
        try:
            temporary_path.mkdir(mode)
            yield temporary_path
            if parent == final_path:
                _move_entries_to_parent(temporary_path)
            else:
                temporary_path.rename(final_path)
        finally:
            shutil.rmtree(temporary_path, ignore_errors=True)


def is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe, a character device or an open descriptor, which is never replaced."""
    return path.is_fifo() or path.is_char_device() or _find_descriptor(path) is not None


def find_existing_ancestor(path: Path) -> Path:
    """Return the nearest ancestor of `path` that exists."""
    return next(parent for parent in path.resolve().parents if os.path.lexists(parent))


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError in the block to an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"{format_path(path)}: cannot be written ({cause}). Choose another path.") from None


@contextmanager
def _replace_file(path: Path, mode: int) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(_generate_temporary_name(path))
    try:
        temporary_path.touch(PRIVATE_FILE_MODE if path.exists() else mode, exist_ok=False)
        yield temporary_path
        if path.exists():
            _copy_permissions(path, temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the owner, group, mode and ACL. If the group cannot be set, `destination` stays private."""
    source_status, destination_status = source.stat(), destination.stat()
    with suppress(OSError):
        if source_status.st_gid != destination_status.st_gid:
            os.chown(destination, -1, source_status.st_gid)
        shutil.copystat(source, destination)
        os.utime(destination)
        if source_status.st_uid != destination_status.st_uid:
            os.chown(destination, source_status.st_uid, -1)


@contextmanager
def _copy_to_stream(path: Path) -> Iterator[Path]:
    """Reopening /dev/stdout would truncate the file that it is redirected to, so its descriptor is used."""
    with TemporaryDirectory(prefix="leakcheck-") as directory:
        temporary_path = Path(directory, path.name)
        temporary_path.touch(PRIVATE_FILE_MODE)
        yield temporary_path
        sys.stdout.flush()
        descriptor = _find_descriptor(path)
        with (
            temporary_path.open("rb") as source,
            path.open("wb") if descriptor is None else open(descriptor, "wb", closefd=False) as stream,
        ):
            shutil.copyfileobj(source, stream)


def _find_descriptor(path: Path) -> int | None:
    """Return the file descriptor of this process that `path` refers to, such as 1 for /dev/stdout."""
    for _ in range(MAX_SYMLINK_DEPTH):
        if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _move_entries_to_parent(directory: Path) -> None:
    """Move all of the entries or none."""
    if list(directory.parent.iterdir()) != [directory]:
        raise OSError("the directory is no longer empty")
    entries = list(directory.iterdir())
    try:
        for entry in entries:
            entry.rename(directory.parent / entry.name)
    except BaseException:
        for entry in entries:
            if not entry.exists():
                (directory.parent / entry.name).rename(entry)
        raise


def _generate_temporary_name(path: Path) -> str:
    return f".{os.urandom(8).hex()}.{path.name[-MAX_KEPT_NAME_LENGTH:]}"
