"""Renders a result as JSON. The keys are a public interface, so they are written out explicitly."""

from typing import Any

from leakcheck.core.serialization import format_json, to_builtins
from leakcheck.findings import Finding, Location
from leakcheck.output.formatting import get_fix
from leakcheck.results.result import Result

FORMAT_VERSION = 1


def serialize_result(result: Result) -> dict[str, Any]:
    """Return the JSON document of `result`, as builtin types."""
    document = {
        "version": FORMAT_VERSION,
        "findings": [_serialize_finding(finding) for finding in result.findings],
        "skipped": [{"rule": skip.rule, "reason": skip.reason} for skip in result.skipped],
        "passed": result.list_rules("passed"),
        "coverage": _list_coverage(result),
        "accepted": [
            _serialize_finding(finding) | {"reason": finding.acceptance_reason} for finding in result.accepted
        ],
        "known": [_serialize_finding(finding) for finding in result.baselined],
        "fixed": result.fixed,
        "faults": result.internal_errors,
        "estimates": result.estimates,
        "splits": result.overview.splits if result.overview else [],
        "inputs": result.inputs,
        "seed": result.seed,
    }
    serialized: dict[str, Any] = to_builtins(document)
    return serialized


def render_json(result: Result) -> str:
    """Return the JSON document of `result`, as text."""
    return format_json(serialize_result(result))


def _list_coverage(result: Result) -> list[dict[str, Any]]:
    return [
        {
            "rule": rule,
            "status": status,
            "examined": [
                {"unit": examined.unit, "count": examined.count, "total": examined.total}
                | ({"details": examined.details} if examined.details else {})
                for examined in result.examined
                if examined.rule == rule
            ],
        }
        for rule, status in result.statuses.items()
    ]


def _serialize_finding(finding: Finding) -> dict[str, Any]:
    return {
        "rule": finding.rule,
        "severity": finding.severity,
        "message": finding.message,
        **_serialize_location(finding.location),
        "splits": finding.splits,
        "columns": finding.columns,
        "count": finding.count,
        "evidence": finding.evidence,
        "details": finding.details,
        "related": [{"label": related.label, **_serialize_location(related)} for related in finding.related],
        "price": finding.price,
        "fix": get_fix(finding),
    }


def _serialize_location(location: Location) -> dict[str, Any]:
    return {"path": location.path, "line": location.line, "cell": location.cell}
