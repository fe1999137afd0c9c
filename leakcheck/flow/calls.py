"""Looks up the description of a call, in the spec's `calls` or in rules/calls/."""

import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache, lru_cache

import msgspec

from leakcheck.core.file_discovery import list_file_stems
from leakcheck.spec import catalog
from leakcheck.spec.calls import CallDescription

CALLS_DIRECTORY = catalog.RULES_DIRECTORY / "calls"
# The file that describes the methods of tables and arrays from any library.
METHODS_FILE_STEM = "methods"
# A large project calls a few thousand distinct functions and methods.
MAX_CACHED_NAMES = 8192
# Libraries whose descriptions are in a file with another name.
_FILE_STEM_BY_LIBRARY = {
    "keras_preprocessing": "keras",
    "tf_keras": "keras",
    "scikeras": "keras",
    "torchvision": "torch",
    **dict.fromkeys(["builtins", "copy", "math", "os", "pathlib", "pickle", "random", "statistics"], "python"),
    **dict.fromkeys(["collections", "dill", "joblib", "tqdm", "datetime", "dateutil", "textwrap"], "python"),
    **dict.fromkeys(["cloudpickle", "io"], "python"),
    "pytorch_lightning": "lightning",
    **dict.fromkeys(["awswrangler", "connectorx", "duckdb", "jinja2", "pandas_gbq", "pandasql", "sqlalchemy"], "sql"),
    **dict.fromkeys(["IPython", "logging", "matplotlib", "plotly", "pylab", "seaborn"], "display"),
    **dict.fromkeys(["catboost", "lightgbm", "xgboost"], "boosting"),
    **dict.fromkeys(["hyperopt", "optuna", "skopt"], "tuning"),
}
# The files that are named after a topic and not a library. A project may have modules of these names.
_TOPIC_FILE_STEMS = (METHODS_FILE_STEM, "boosting", "display", "python", "sql", "tuning")


class CallRegistry:
    """An index of call descriptions, by name and by wildcard pattern."""

    def __init__(self, descriptions: Iterable[CallDescription]) -> None:
        self._descriptions_by_name: dict[str, list[CallDescription]] = {}
        self._patterns: list[tuple[str, CallDescription]] = []
        for description in descriptions:
            for name in description.names:
                if "*" in name:
                    self._patterns.append((name, description))
                else:
                    self._descriptions_by_name.setdefault(name, []).append(description)

    def find_exact_matches(self, name: str) -> list[CallDescription]:
        """Return the descriptions that list `name` with no wildcard. One without a module matches in any module."""
        short_name = name.rpartition(".")[2] if name[0] != "." else ""
        return self._descriptions_by_name.get(name) or self._descriptions_by_name.get(short_name, [])

    def find_by_name(self, name: str) -> list[CallDescription]:
        """Return the exact matches of `name`, in order, or else those by wildcard."""
        if not (self._descriptions_by_name or self._patterns):  # Most specs have no `calls`.
            return []
        return self.find_exact_matches(name) or [
            description for pattern, description in self._patterns if is_pattern_match(name, pattern)
        ]

    def find_project_function(self, name: str) -> list[CallDescription]:
        """Return the descriptions of the project function `name`, in whichever module it is defined."""
        return [
            description
            for key, descriptions in self._descriptions_by_name.items()
            if f".{key}".endswith(f".{name}")
            for description in descriptions
        ]


@lru_cache(maxsize=MAX_CACHED_NAMES)
def find_library_descriptions(name: str) -> list[CallDescription]:
    """Return the descriptions of the dotted `name` from rules/calls/."""
    library = "keras" if name.startswith("tensorflow.") and ".keras." in name else name.partition(".")[0]
    return find_file_descriptions(_FILE_STEM_BY_LIBRARY.get(library, library) or METHODS_FILE_STEM, name)


def find_file_descriptions(file_stem: str, name: str) -> list[CallDescription]:
    """Return the descriptions of `name` in one file of rules/calls/. Only the entries that may match are parsed."""
    short_name = name.rpartition(".")[2]
    entries = _read_entries(file_stem)
    named_entries = CallRegistry(_parse_entry(entry) for entry in entries if short_name in entry)
    if descriptions := named_entries.find_exact_matches(name):
        return descriptions
    candidates = (_parse_entry(entry) for entry in entries if "*" in entry)
    return CallRegistry(candidates).find_by_name(name)


def is_pattern_match(name: str, pattern: str) -> bool:
    """Return whether `name` matches `pattern`, in which `*` is a wildcard."""
    # A single wildcard needs no regular expression, and compiling dozens of them would slow startup.
    prefix, wildcard, suffix = pattern.partition("*")
    if not wildcard:
        return name == pattern
    return fnmatchcase(name, pattern) if "*" in suffix else name.startswith(prefix) and name.endswith(suffix)


@cache
def _read_entries(file_stem: str) -> list[str]:
    """Return the text of each item of a file's top-level list, which is in block style."""
    if file_stem not in _list_file_stems():
        return []
    text = (CALLS_DIRECTORY / f"{file_stem}.yaml").read_text(encoding="utf-8")
    return [f"  {entry}" for entry in f"\n{text}".split("\n- ")[1:]]


@cache
def _parse_entry(entry: str) -> CallDescription:
    return msgspec.convert(catalog.parse_yaml(entry), CallDescription)


@cache
def _list_file_stems() -> frozenset[str]:
    return frozenset(list_file_stems(CALLS_DIRECTORY, ".yaml"))


def is_library(name: str) -> bool:
    """Return whether the module `name` is in the standard library or described, and so is not a project module."""
    is_described = name in _FILE_STEM_BY_LIBRARY or (name in _list_file_stems() and name not in _TOPIC_FILE_STEMS)
    return is_described or name in sys.stdlib_module_names
