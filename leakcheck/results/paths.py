"""Converts the paths in a result, which are absolute from the engine until the result is displayed."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from leakcheck.core.file_discovery import to_absolute_path
from leakcheck.core.uris import is_uri
from leakcheck.findings import Finding, Location
from leakcheck.results.result import Result


def make_paths_absolute(result: Result) -> Result:
    """Return `result` with each relative path resolved against the working directory."""
    return convert_paths(result, lambda path: str(to_absolute_path(path)))


def convert_paths(result: Result, converter: Callable[[Path], str]) -> Result:
    """Return `result` with `converter` applied to each path field. Paths in message text are unchanged."""

    @cache  # Every rule lists the same files.
    def convert_path(path: str) -> str:
        return path if is_uri(path) else converter(Path(path))

    def convert_all(paths: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(convert_path, paths))

    def convert_location(location: Location) -> Location:
        return replace(location, path=location.path and convert_path(location.path))

    def convert_finding(finding: Finding) -> Finding:
        related = tuple(map(convert_location, finding.related))
        return replace(finding, location=convert_location(finding.location), related=related)

    return replace(
        result,
        findings=tuple(map(convert_finding, result.findings)),
        accepted=tuple(map(convert_finding, result.accepted)),
        baselined=tuple(map(convert_finding, result.baselined)),
        skipped=tuple(replace(skip, paths=convert_all(skip.paths)) for skip in result.skipped),
        examined=tuple(replace(examined, paths=convert_all(examined.paths)) for examined in result.examined),
        inputs=tuple(replace(digest, path=convert_path(digest.path)) for digest in result.inputs),
        checked_paths=convert_all(result.checked_paths),
        baseline_path=result.baseline_path and convert_path(result.baseline_path),
    )
