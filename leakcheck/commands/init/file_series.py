"""Writes a numbered or dated series of files as a glob pattern, so that an audit also reads the next file."""

import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

# A number, or a date or time of several numbers, as in 7, 2024-01-31 or 2024-01-31T08.
_NUMERIC_FIELD = re.compile(r"(\d+(?:[-_.T]\d+)*)")
_YEAR = re.compile(r"(19|20)\d\d")


def format_series_paths(paths: Sequence[str], spec_directory: Path) -> list[str]:
    """Return `paths`, with each series replaced by a pattern that matches no other existing file."""
    series_by_template: dict[tuple[str, ...], list[str]] = {}
    for path in paths:
        series_by_template.setdefault(tuple(_NUMERIC_FIELD.split(path)[::2]), []).append(path)
    entries = []
    for series in series_by_template.values():
        patterns = _iter_patterns(series) if len(series) > 1 else ()
        exact_patterns = (pattern for pattern in patterns if _list_matches(pattern, spec_directory) == set(series))
        entries += [pattern] if (pattern := next(exact_patterns, None)) else series
    return entries


def _list_matches(pattern: str, directory: Path) -> set[str]:
    return {Path(match).as_posix() for match in glob.glob(pattern, root_dir=directory)}  # noqa: PTH207


def _iter_patterns(series: Sequence[str]) -> Iterator[str]:
    """Yield patterns that match all of `series`, the most general first."""
    # Literal text and numeric fields alternate.
    components = list(zip(*map(_NUMERIC_FIELD.split, series), strict=True))
    for is_year_variable in (True, False):
        for wildcard in ("*", "[0-9]*"):
            pattern = ""
            for index, values in enumerate(components):
                is_in_name = not any("/" in later_values[0] for later_values in components[index:])
                is_year = is_year_variable and is_in_name and _YEAR.fullmatch(values[0])
                if len(set(values)) == 1 and not is_year:
                    pattern += glob.escape(values[0])
                else:
                    # A name that starts with a bare wildcard would match any file that is saved there later.
                    pattern += wildcard if pattern.rpartition("/")[2] else "[0-9]*"
            yield pattern
