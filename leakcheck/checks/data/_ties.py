"""Describes how the rows with tied times coincide with the target."""

from leakcheck.analysis.temporal.ties import TieAssociation
from leakcheck.core.text import format_percent
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.target import Target


def describe_tie_association(association: TieAssociation, target: Target, redactor: Redactor) -> str:
    """Return a phrase such as "in 98% of the rows where y is 1, and in 0% of the others"."""
    if target.task == "numeric":
        value = "above its median" if association.target_class else "at or below its median"
    else:
        value = redactor.format_target_value(target, association.target_class, association.class_row_count)
    return (
        f"in {format_percent(association.class_rate)} of the rows where {target.name} is {value}, "
        f"and in {format_percent(association.other_rate)} of the others"
    )
