"""The location and the message of a finding in SARIF and GitHub annotations."""

from collections.abc import Mapping

from leakcheck.findings import Finding, Location
from leakcheck.output.formatting import format_leak_impact, format_location, get_fix

# Maps each data file to the spec line that names it. The key None maps to the spec's `data` line.
DataPathLocations = Mapping[str | None, Location]


def resolve_annotation_location(location: Location, data_locations: DataPathLocations) -> Location:
    """Return a line that a code host can annotate: a notebook's JSON line, or the spec line that names a data file."""
    if location.cell:
        return Location(location.path, location.file_line)
    if location.line:
        return location
    spec_location = data_locations.get(location.path) or data_locations.get(None)
    return spec_location if spec_location and spec_location.path else location


def format_annotation_message(finding: Finding) -> str:
    """Return the message, related locations, details, score inflation and fix, one per line."""
    location = finding.location
    lines = [
        finding.message
        + (f" ({format_location(location)})" if location.path and (location.cell or not location.line) else ""),
        "; ".join(f"{related.label} in {format_location(related, location)}" for related in finding.related),
        *finding.details,
        f"price: {format_leak_impact(finding.price)}" if finding.price else "",
        f"fix: {get_fix(finding)}",
    ]
    return "\n".join(filter(None, lines))
