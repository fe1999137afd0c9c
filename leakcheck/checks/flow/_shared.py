"""Location and severity helpers for the flow checks."""

from msgspec.structs import replace

from leakcheck.findings import SEVERITY_RANKS, Location, Severity
from leakcheck.flow.graph import ModelEvaluation


def get_line_key(location: Location) -> tuple[str, int, int]:
    """Return the path, cell and line of `location`, as a sort key."""
    return location.path or "", location.cell or 0, location.line or 0


def with_label(location: Location, label: str) -> Location:
    """Return a copy of `location` whose excerpt is annotated with `label`."""
    return replace(location, label=label)


def describe_purpose(evaluation: ModelEvaluation) -> str:
    """Return the participle for what `evaluation` does to its rows."""
    return "predicted" if evaluation.purpose == "prediction" else "scored"


def get_related_locations(evaluation: ModelEvaluation) -> tuple[Location, ...]:
    """Return the labeled locations of the split, if it has a line, and of `evaluation`."""
    split_location = evaluation.split_location
    if evaluation.is_model_inferred and split_location is evaluation.location:  # The split implies the score.
        return (with_label(evaluation.location, "split"),)
    location = with_label(evaluation.location, describe_purpose(evaluation))
    return (with_label(split_location, "split"), location) if split_location and split_location.line else (location,)


def get_lowest_severity(*severities: Severity) -> Severity:
    """Return the least severe of `severities`."""
    return min(severities, key=SEVERITY_RANKS.__getitem__)
