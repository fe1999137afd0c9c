"""Renders findings as GitHub Actions workflow commands. GitHub shows ten annotations of each level."""

from pathlib import Path

from leakcheck.findings import SKIPPED_SOURCE_RULE, Finding
from leakcheck.output.annotations import DataPathLocations, format_annotation_message, resolve_annotation_location
from leakcheck.output.formatting import format_prose
from leakcheck.output.text import format_summary, list_unreported_skips
from leakcheck.results.fingerprints import find_repository_root, to_relative_path
from leakcheck.results.result import Result

_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


def render_github(result: Result, data_locations: DataPathLocations) -> str:
    """Return one command per finding and per skipped source, followed by the summary."""
    root = find_repository_root(Path())
    lines = [_format_annotation(finding, data_locations, root) for finding in result.findings]
    skips = list_unreported_skips(result)
    reasons = dict.fromkeys(skip.reason for skip in skips if skip.rule == SKIPPED_SOURCE_RULE or skip.paths)
    lines += [f"::notice title=not checked::{_escape_message(reason)}" for reason in reasons]
    return "\n".join([*lines, format_summary(result)]) + "\n"


def _format_annotation(finding: Finding, data_locations: DataPathLocations, root: Path) -> str:
    location = resolve_annotation_location(finding.location, data_locations)
    properties = {
        "file": location.path and to_relative_path(location.path, root),
        "line": location.line,
        "col": location.column,
        "endColumn": location.end_column,
        "title": finding.rule,
    }
    property_list = ",".join(
        f"{key}={str(value).translate(_PROPERTY_ESCAPES)}" for key, value in properties.items() if value
    )
    return f"::{_LEVELS[finding.severity]} {property_list}::{_escape_message(format_annotation_message(finding))}"


def _escape_message(text: str) -> str:
    return "\n".join(map(format_prose, text.split("\n"))).translate(_MESSAGE_ESCAPES)
