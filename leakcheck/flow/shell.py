"""Finds the scripts and notebooks that a shell command line runs."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, takewhile
from pathlib import Path

from leakcheck.core.file_discovery import PYTHON_SUFFIXES, to_absolute_path
from leakcheck.flow.documents import Script

# `shlex` takes time quadratic in the length of a word.
MAX_COMMAND_CHARACTERS = 20_000
# Each entry is searched for each module.
MAX_PYTHON_PATH_ENTRIES = 16

# Programs that run the script or notebook in their arguments. A wrapper such as `poetry run` may precede them.
_LAUNCHER = re.compile(
    r"i?python[\d.]*(?:\.exe)?|py|\$.*|run|launch|torchrun|deepspeed|spark-submit|papermill|jupyter(?:-\w+)?|jupytext"
    r"|quarto|marimo|ploomber-engine"
)
_RUNNABLE_SUFFIXES = (*PYTHON_SUFFIXES, ".qmd")
_ASSIGNMENT = re.compile(r"\w+=")
_REDIRECTION = re.compile(r"\d?[<>]")
_COMMENT_LINE = re.compile(r"^[ \t]*+#.*", re.MULTILINE)
_SEPARATORS = "&;|()\n"


def iter_scripts(command: str, directory: Path, root: Path, exists: Callable[[Path], bool]) -> Iterator[Script]:
    """Yield the scripts that `command` runs from `directory`. Raises `ValueError` if it is invalid or too long.

    A module is searched for in the working directory, in PYTHONPATH and in the project `root`, each also under src/.
    """
    if len(command) > MAX_COMMAND_CHARACTERS:
        raise ValueError(f"it has over {MAX_COMMAND_CHARACTERS:,} characters")
    python_path: list[Path] = []
    for argv in _split_commands(command):
        for argument in argv:
            if argument.startswith("PYTHONPATH="):
                python_path += [directory / entry for entry in argument.partition("=")[2].split(":")]
                del python_path[MAX_PYTHON_PATH_ENTRIES:]
        argv = argv[len(list(takewhile(_ASSIGNMENT.match, argv))) :]
        if len(argv) > 1 and argv[0] == "cd":
            directory = to_absolute_path(directory / argv[1])
        elif len(argv) > 2 and argv[0] in ("bash", "sh") and argv[1] == "-c":
            yield from iter_scripts(argv[2], directory, root, exists)
        elif script := _find_script(argv, directory, [directory, *python_path, root], exists):
            yield script


def find_module_file(name: str, search_path: Sequence[Path], exists: Callable[[Path], bool]) -> Path | None:
    """Return the file that `python -m name` runs, or None if it is not in a directory of `search_path`."""
    stem = name.replace(".", "/")
    candidates = (
        to_absolute_path(directory / prefix / file_name)
        for directory in search_path
        for prefix in ("", "src")
        for file_name in (f"{stem}.py", f"{stem}/__main__.py")
    )
    return next(filter(exists, candidates), None)


def _find_script(
    argv: list[str], directory: Path, search_path: Sequence[Path], exists: Callable[[Path], bool]
) -> Script | None:
    has_launcher = False
    for index, argument in enumerate(argv):
        path = None
        if has_launcher and argv[index - 1] == "-m":
            path = find_module_file(argument, search_path, exists)
        elif (has_launcher or not index) and argument.endswith(_RUNNABLE_SUFFIXES):
            path = to_absolute_path(directory / argument.replace("\\", "/"))
        if path:
            return Script(path, tuple(argv[index:]), directory)
        has_launcher |= bool(_LAUNCHER.fullmatch(argument.rpartition("/")[2]))
    return None


def _split_commands(text: str) -> Iterator[list[str]]:
    """Yield one argv per command of the shell script `text`, without its redirections."""
    text = text.encode(errors="replace").decode()  # A lone surrogate could not be encoded in a report.
    text = _COMMENT_LINE.sub("", text).replace("\\\n", " ")
    lexer = shlex.shlex(text, posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    for is_separator, tokens in groupby(lexer, lambda token: bool(token) and not token.strip(_SEPARATORS)):
        if not is_separator:
            yield list(takewhile(lambda token: not _REDIRECTION.match(token), tokens))
