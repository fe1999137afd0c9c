"""Finds the files in a directory tree that Git would not ignore."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

lazy from pathspec import GitIgnoreSpec

lazy from leakcheck.core.notebook_detection import is_markdown_notebook

DependencyCallback = Callable[[Path], None]
# Each .gitignore file's directory and patterns, outermost first.
type _IgnoreFiles = list[tuple[Path, GitIgnoreSpec]]

SQL_SUFFIX = ".sql"
SETTINGS_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
PYTHON_SUFFIXES = (".py", ".ipynb")
CODE_SUFFIXES = (*PYTHON_SUFFIXES, SQL_SUFFIX)
# Quarto and R Markdown execute their chunks. A `.md` file is executed only if its front matter names a notebook tool.
MARKDOWN_SUFFIXES = (".qmd", ".Rmd", ".md")
# The suffixes of the files that may be code. `is_code_file` decides for Markdown.
SOURCE_SUFFIXES = (*CODE_SUFFIXES, *MARKDOWN_SUFFIXES)
_EXCLUDED_NAMES = ("__pycache__", "node_modules", "site-packages")
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


def walk_files(directory: Path, suffixes: tuple[str, ...], track_dependency: DependencyCallback) -> Iterator[Path]:
    """Yield the files under `directory` that have one of `suffixes`, as absolute paths sorted by name.

    An unreadable subdirectory is yielded in place of its files, so that the caller can report it.
    Hidden entries, virtual environments and symlinks to directories are excluded.
    """
    directory = to_absolute_path(directory)
    ancestors = list(iter_directories_to_root(directory))[1:]
    inherited: _IgnoreFiles = []
    if ancestors and (ancestors[-1] / ".git").exists():
        inherited = [file for parent in reversed(ancestors) for file in _read_gitignore(parent, track_dependency)]
    if _is_ignored(directory, "/", inherited):
        inherited = []  # A directory that the user names is walked even if Git ignores it.
    return _walk_directory(directory, suffixes, inherited, track_dependency)


def is_code_file(path: Path) -> bool:
    """Return whether `path` is a script, a notebook in any format, or SQL."""
    return path.suffix in CODE_SUFFIXES or (path.suffix in MARKDOWN_SUFFIXES and is_markdown_notebook(path))


def list_file_stems(directory: Path, suffix: str) -> list[str]:
    """Return the sorted stems of the public files with `suffix` in one of this package's own directories."""
    names = os.listdir(directory)  # noqa: PTH208  # `Path.glob` takes many times as long, and each start calls this.
    return sorted(name.removesuffix(suffix) for name in names if name.endswith(suffix) and name[0] not in "._")


def skip_tracking(path: Path) -> None:
    """Do nothing. This is the `DependencyCallback` of a caller with no cache."""


def to_absolute_path(path: Path) -> Path:
    """Return `path` as an absolute path with no `..` components. Symlinks are not resolved."""
    return Path(os.path.normpath(path.absolute()))


def is_file(path: Path) -> bool:
    """Return whether `path` is a file. Return False if the name is too long or permission is denied."""
    return os.path.isfile(path)  # noqa: PTH113


def is_directory(path: Path) -> bool:
    """Return whether `path` is a directory. Like `is_file`, it never raises."""
    return os.path.isdir(path)  # noqa: PTH112


def is_unreadable_directory(path: Path) -> bool:
    """Return whether `path` is a directory that this process may not list or enter."""
    return is_directory(path) and not os.access(path, os.R_OK | os.X_OK)


def iter_directories_to_root(directory: Path) -> Iterator[Path]:
    """Yield `directory` and its ancestors, up to the root of its Git repository or of the file system."""
    for ancestor in (directory, *directory.parents):
        yield ancestor
        if (ancestor / ".git").exists():
            return


def _walk_directory(
    directory: Path, suffixes: tuple[str, ...], inherited: _IgnoreFiles, track_dependency: DependencyCallback
) -> Iterator[Path]:
    track_dependency(directory)
    ignore_files = [*inherited, *_read_gitignore(directory, track_dependency)]
    # The listing gives each entry's type, so a directory of data files costs no system call per file.
    with os.scandir(directory) as entries:
        names = [
            entry.name for entry in entries if entry.name.endswith(suffixes) or entry.is_dir(follow_symlinks=False)
        ]
    for path in sorted(directory / name for name in names):
        if path.name.startswith(".") or path.name in _EXCLUDED_NAMES:
            continue
        if path.name.endswith(suffixes) and is_file(path):
            if not _is_ignored(path, "", ignore_files):
                yield path
        elif is_directory(path) and not path.is_symlink() and not _is_ignored(path, "/", ignore_files):
            if is_unreadable_directory(path):
                yield path
            elif not any((path / marker).exists() for marker in _ENVIRONMENT_MARKERS):
                yield from _walk_directory(path, suffixes, ignore_files, track_dependency)


def _read_gitignore(directory: Path, track_dependency: DependencyCallback) -> _IgnoreFiles:
    track_dependency(path := directory / ".gitignore")
    if not path.is_file():
        return []
    patterns = GitIgnoreSpec([])
    for line in path.read_text(encoding="utf-8", errors="replace").splitlines():
        with suppress(ValueError, re.error):  # Git skips a malformed pattern too.
            patterns += GitIgnoreSpec.from_lines([line])
    return [(directory, patterns)]


def _is_ignored(path: Path, trailing_slash: str, ignore_files: _IgnoreFiles) -> bool:
    """Return the decision of the innermost .gitignore that matches `path`. `trailing_slash` is "/" for a directory."""
    for directory, patterns in reversed(ignore_files):
        is_ignored = patterns.check_file(path.relative_to(directory).as_posix() + trailing_slash).include
        if is_ignored is not None:
            return is_ignored
    return False
