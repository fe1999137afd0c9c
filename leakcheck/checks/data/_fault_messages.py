"""The message, severity and fix of a data fault, for a whole split or for one period of it."""

from msgspec.structs import replace

from leakcheck.analysis.shift.data_faults import DataFault, FaultKind
from leakcheck.analysis.shift.reliance import FeatureReliance
from leakcheck.analysis.shift.repeated_values import MIN_LARGE_FRACTION
from leakcheck.checks.data._finding_limits import MAX_CATEGORY_CHARACTERS
from leakcheck.checks.data._shift_messages import format_conversion
from leakcheck.core.text import format_list, format_number, format_percent, pluralize
from leakcheck.findings import Finding
from leakcheck.tables.redaction import Redactor

_RESCORE = "then score those rows again"
_IMPUTATION_FIX = f"repair the feed of {{name}}, whose gaps are being imputed, {_RESCORE}"
FAULT_FIXES: dict[FaultKind, str] = {
    "missing": f"repair the feed or join that supplies {{name}}, {_RESCORE}",
    "default": f"repair the feed of {{name}}, which sends a default in place of the value, {_RESCORE}",
    "mean": _IMPUTATION_FIX,
    "median": _IMPUTATION_FIX,
    "constant": f"repair the feed of {{name}}, which is stuck, capped or rounded, {_RESCORE}",
    "unit": f"convert {{name}} to the unit of the training data in its feed, {_RESCORE}",
}


def mark_data_fault(
    finding: Finding,
    fault: DataFault,
    current_name: str,
    reference_name: str,
    redactor: Redactor,
    reliance: FeatureReliance | None,
) -> Finding:
    """Return `finding`, a shift of the column of `fault`, as a data fault. It is an error if a model relies on it.

    `current_name` names the rows that were diagnosed, as in "deploy" or "deploy from 2024-03-04 to 2024-03-10".
    """
    details = list(finding.details)
    if fault.conversion and not any("change of unit" in detail for detail in details):
        details.insert(0, format_conversion(fault.conversion))
    if fault.kind in ("mean", "median"):
        details.insert(0, f"that is the {fault.kind} of {fault.name} in {reference_name}, as an imputer would give")
    models = reliance.list_reliant_models(fault.name) if reliance else []
    if reliance and reliance.is_measured(fault.name):
        details = [detail for detail in details if "feature importance" not in detail]
        details.append(_describe_reliance(fault.name, models, reliance))
    is_error = bool(models) and fault.affected_fraction >= MIN_LARGE_FRACTION
    return replace(
        finding,
        message=f"data fault: {describe_data_fault(fault, current_name, reference_name, redactor)}",
        details=tuple(details),
        fix=FAULT_FIXES[fault.kind].format(name=fault.name),
        evidence={**finding.evidence, "fault": {"kind": fault.kind, "share": fault.current_fraction}},
        severity="error" if is_error else finding.severity,
        is_escalated=is_error,
    )


def describe_data_fault(fault: DataFault, current_name: str, reference_name: str, redactor: Redactor) -> str:
    """Return a statement such as "age is 0 in 100% of rows in deploy, against 0% in train"."""
    rows = f"in {format_percent(fault.current_fraction)} of rows in {current_name}"
    if fault.kind == "unit":
        return f"{fault.name} is in another unit {rows} than in {reference_name}"
    reference_rate = format_percent(fault.reference_fraction)
    return (
        f"{fault.name} is {_format_fault_value(fault, redactor)} {rows}, against {reference_rate} in {reference_name}"
    )


def _format_fault_value(fault: DataFault, redactor: Redactor) -> str:
    if fault.kind == "missing":
        return "missing"
    if fault.value is None or not redactor.can_show_category(
        fault.name, fault.current_fraction * fault.current_row_count
    ):
        return "a default value" if fault.kind == "default" else "one repeated value"
    return repr(fault.value[:MAX_CATEGORY_CHARACTERS]) if isinstance(fault.value, str) else format_number(fault.value)


def _describe_reliance(name: str, models: list[str | None], reliance: FeatureReliance) -> str:
    names = [model or "the reference model" for model in models or reliance.importances_by_model]
    verb = pluralize(len(names), "relies", "rely")
    if not models:
        return f"{format_list(names)} {verb} little on {name}"
    return f"{format_list(names)} {verb} on {name}, so the score does not hold for these rows"
