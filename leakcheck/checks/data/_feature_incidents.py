"""The `feature-shift` findings that are confined to a period."""

from collections.abc import Iterator, Mapping, Sequence

from leakcheck.analysis.shift.fault_confirmation import find_data_faults
from leakcheck.analysis.shift.incidents.incident import Incident
from leakcheck.analysis.shift.incidents.marginal_incidents import MarginalIncidents
from leakcheck.analysis.shift.loss_estimates import LossContext
from leakcheck.analysis.shift.marginals import Marginal, iter_marginals
from leakcheck.checks.data._fault_messages import mark_data_fault
from leakcheck.checks.data._finding_limits import split_ranked_items
from leakcheck.checks.data._incident_messages import IncidentDescription, build_period_evidence, describe_incident
from leakcheck.checks.data._shift_messages import (
    ShiftDescription,
    describe_importance,
    describe_marginal_shift,
    format_comparison,
    format_reference_name,
)
from leakcheck.core.text import format_count, format_list
from leakcheck.findings import Finding
from leakcheck.tables.redaction import Redactor

# With more incidents than this, the last finding lists all the remaining ones.
MAX_INCIDENT_FINDINGS = 8


def iter_incident_findings(
    results: Sequence[MarginalIncidents], redactor: Redactor, loss_context: LossContext
) -> Iterator[Finding]:
    """Yield one finding per column and incident, in descending order of distance."""
    model, ranked = loss_context.model.get_optional(), list[tuple[Marginal, Incident]]()
    importances = model.feature_importances if model else {}
    candidates = [(result.marginal, incident) for result in results for incident in result.incidents]
    for marginal, incident in sorted(candidates, key=lambda candidate: -candidate[1].distance):
        if not any(other.name == marginal.name and incident.is_same_as(found) for other, found in ranked):
            ranked.append((marginal, incident))
    separate, remaining = split_ranked_items(ranked, MAX_INCIDENT_FINDINGS)
    for marginal, incident in separate:
        description = describe_incident(incident, loss_context.seed)
        finding, pair = _build_finding(marginal, description, importances, redactor), description.sample_pair
        if fault := find_data_faults({marginal.name: pair}).get(marginal.name):
            names = pair.split_pair.current_name, format_reference_name(pair.split_pair)
            finding = mark_data_fault(finding, fault, *names, redactor, loss_context.reliance.get_optional())
        yield description.add_to_finding(finding)
    if remaining:
        yield _build_summary(remaining)


def _build_finding(
    marginal: Marginal, description: IncidentDescription, importances: Mapping[str, float], redactor: Redactor
) -> Finding:
    name, pair = marginal.name, description.sample_pair
    column = next(column for column in pair.features if column.name == name)
    rebinned = [found for found in iter_marginals([column], pair) if found.aspect == marginal.aspect]
    shift = ShiftDescription(f"{name} is distributed differently {format_comparison(pair.split_pair)}")
    if rebinned and rebinned[0].binned.is_comparable:
        shift = describe_marginal_shift(rebinned[0], pair, redactor)
    return Finding(
        shift.message,
        splits=pair.split_pair.splits,
        columns=(name,),
        details=shift.details + describe_importance(name, importances),
        evidence={"aspect": marginal.aspect, **({"reliance": importances[name]} if name in importances else {})},
        exhibit=shift.chart_data,
    )


def _build_summary(incidents: Sequence[tuple[Marginal, Incident]]) -> Finding:
    scanner, names = incidents[0][1].scanner, tuple(dict.fromkeys(marginal.name for marginal, _ in incidents))
    split_pair = scanner.sample_pair.split_pair
    return Finding(
        f"{split_pair.current_name} has {format_count(len(incidents), 'more shift')} confined to a period, "
        f"in {format_list(names)}",
        location=scanner.dataset.get_split_location(split_pair.splits[-1]),
        splits=split_pair.splits,
        columns=names,
        evidence={
            "incidents": [
                {"column": marginal.name, "aspect": marginal.aspect, **build_period_evidence(incident)}
                for marginal, incident in incidents
            ]
        },
        incident_periods=tuple((incident.run.periods.start, incident.run.periods.stop) for _, incident in incidents),
    )
