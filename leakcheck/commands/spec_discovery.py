"""Recognizes spec files, and maps data files to the specs, and the spec lines, that name them."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from leakcheck.core.errors import InputError
from leakcheck.core.file_discovery import skip_tracking, to_absolute_path, walk_files
from leakcheck.core.inputs import format_path
from leakcheck.findings import SKIPPED_SOURCE_RULE, Location, Skipped
from leakcheck.results.fingerprints import find_repository_root
lazy from leakcheck.spec.databases import get_local_path
lazy from leakcheck.spec.load import load_spec
lazy from leakcheck.spec.model import Spec

YAML_SUFFIXES = (".yaml", ".yml")
# How much of a YAML file is searched to decide whether it is a spec.
MAX_SNIFF_BYTES = 100_000


def is_spec_file(path: Path) -> bool:
    """Return whether the file has a spec's name, or contains a pipeline step that only a spec has."""
    if "leakcheck" in path.stem.split("."):
        return path.parent.name != "workflows"
    with path.open("rb") as file:
        steps = (b"\n" + file.read(MAX_SNIFF_BYTES)).partition(b"\npipeline:")[2]
    return bool(re.search(rb"-\s*+\{?\s*+evaluate_on:", steps))


def find_affected_specs(changed_paths: Sequence[Path]) -> tuple[list[Spec], tuple[Skipped, ...]]:
    """Return the repository's specs that declare data, and whose own file or data is among `changed_paths`.

    Also return a skip for each unreadable path and invalid spec. Raises `InputError` if such a spec names a change.
    """
    paths = [to_absolute_path(path) for path in changed_paths]
    specs, skip_reasons = [], []
    for path in walk_files(find_repository_root(Path()), YAML_SUFFIXES, skip_tracking):
        if path.is_dir() or not os.access(path, os.R_OK):
            skip_reasons.append(f"{format_path(path)} cannot be read, and may hold a spec; check its permissions")
        elif is_spec_file(path):
            try:
                spec = load_spec(path)
            except InputError as error:
                if _has_spec_input(paths, path, _extract_data_patterns(path)):
                    raise
                skip_reasons.append(f"an invalid spec, which names none of these files: {error}")
                continue
            if any(spec.iter_data_locations()) and _has_spec_input(paths, path, list(_locate_data_patterns(spec))):
                specs.append(spec)
    return specs, tuple(Skipped(reason, SKIPPED_SOURCE_RULE) for reason in skip_reasons)


def locate_data_paths(spec: Spec, paths: Sequence[str | None]) -> dict[str | None, Location]:
    """Map each of `paths` to the spec line that names it, and None to the line of `data`."""
    patterns = _locate_data_patterns(spec)
    locations: dict[str | None, Location] = {None: spec.origin.locate_key("data")}
    for path in filter(None, paths):
        matches = (
            location
            for pattern, location in patterns.items()
            if _is_pattern_match(to_absolute_path(Path(path)), pattern)
        )
        locations[path] = next(matches, locations[None])
    return locations


def _locate_data_patterns(spec: Spec) -> dict[Path, Location]:
    return {
        to_absolute_path(spec.origin.directory / name): spec.origin.locate_key(*key_path)
        for key_path, location in spec.iter_data_locations()
        if (name := get_local_path(location)) is not None
    }


def _extract_data_patterns(spec_path: Path) -> list[Path]:
    """Return each word and each value of an invalid spec as a path, since its `data` cannot be parsed."""
    with spec_path.open(errors="replace") as file:
        text = re.sub(r"(?m)(?:^|\s)#.*", "", file.read(MAX_SNIFF_BYTES))
    names = {*re.findall(r"""[^\s,\[\]{}'"]+""", text), *re.findall(r"""(?:: |- |['"])([^\n,:'"\[\]{}]+)""", text)}
    # The spec's own directory is more likely to be its `code` than its data, and would match every file.
    return [to_absolute_path(spec_path.parent / name.strip()) for name in names if name.strip(" ./*")]


def _has_spec_input(paths: Sequence[Path], spec_path: Path, patterns: Sequence[Path]) -> bool:
    return any(_is_spec_input(path, spec_path, patterns) for path in paths)


def _is_spec_input(path: Path, spec_path: Path, patterns: Sequence[Path]) -> bool:
    # A .dvc file tracks the file or directory of the same name, and dvc.lock tracks any path under its directory.
    tracked_path = path.parent if path.name == "dvc.lock" else path.with_suffix("") if path.suffix == ".dvc" else path
    return path == spec_path or any(
        _is_pattern_match(tracked_path, pattern) or pattern.is_relative_to(tracked_path) for pattern in patterns
    )


def _is_pattern_match(path: Path, pattern: Path) -> bool:
    return path.is_relative_to(pattern) or fnmatchcase(str(path), str(pattern).replace("**/", "*"))
