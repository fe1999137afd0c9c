"""Renders a result as SARIF 2.1.0, with the properties that GitHub code scanning requires."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from leakcheck.core.serialization import format_json
from leakcheck.core.version import VERSION
from leakcheck.findings import Finding, Location
from leakcheck.output.annotations import DataPathLocations, format_annotation_message, resolve_annotation_location
from leakcheck.results.fingerprints import compute_fingerprints, find_repository_root, to_relative_path
from leakcheck.results.result import Result
from leakcheck.spec import catalog

JsonObject = dict[str, Any]


def render_sarif(result: Result, data_locations: DataPathLocations) -> str:
    """Return a SARIF log with one run. Accepted findings are suppressed, and skips are tool notifications."""
    root, findings = find_repository_root(Path()), result.all_findings
    rules = sorted({finding.rule for finding in findings}.union(result.list_rules("passed", "partial")))
    results = []
    for index, (finding, fingerprint) in enumerate(zip(findings, compute_fingerprints(findings, root), strict=True)):
        entry = _serialize_finding(finding, data_locations, root)
        entry |= {"ruleIndex": rules.index(finding.rule), "partialFingerprints": {"leakcheck/v1": fingerprint}}
        if index >= len(result.findings) + len(result.baselined):
            entry["suppressions"] = [_serialize_suppression(finding)]
        elif result.baseline_path:
            entry["baselineState"] = "new" if index < len(result.findings) else "unchanged"
        results.append(entry)
    notifications = [("note", f"{skip.rule}: {skip.reason}") for skip in result.skipped]
    notifications += [("error", f"{error.rule} failed: {error.error}") for error in result.internal_errors]
    invocation = {
        "executionSuccessful": not result.internal_errors,
        "toolExecutionNotifications": [
            {"level": level, "message": _build_message(text)} for level, text in notifications
        ],
    }
    run = {
        "tool": {
            "driver": {"name": "leakcheck", "version": VERSION, "rules": [_serialize_rule(name) for name in rules]}
        },
        "columnKind": "unicodeCodePoints",
        "invocations": [invocation],
        "results": results,
    }
    return format_json({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})


def _serialize_rule(name: str) -> JsonObject:
    rule = catalog.load_rule(name)
    return {
        "id": name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": rule.why},
        "help": {"text": f"Fix: {rule.fix}. `leakcheck rules {name}` shows examples."},
        "defaultConfiguration": {"level": rule.severity},
    }


def _serialize_finding(finding: Finding, data_locations: DataPathLocations, root: Path) -> JsonObject:
    related_locations = [
        {
            "id": index,
            "message": _build_message(related.label or ""),
            **_serialize_location(resolve_annotation_location(related, data_locations), root),
        }
        for index, related in enumerate(finding.related, 1)
        if related.path
    ]
    location = resolve_annotation_location(finding.location, data_locations)
    return {
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": _build_message(format_annotation_message(finding)),
        "locations": [_serialize_location(location, root)] if location.path else [],
        "relatedLocations": related_locations,
    }


def _serialize_suppression(finding: Finding) -> JsonObject:
    suppression = {"kind": "inSource" if finding.has_ignore_comment else "external", "status": "accepted"}
    return suppression | ({"justification": finding.acceptance_reason} if finding.acceptance_reason else {})


def _serialize_location(location: Location, root: Path) -> JsonObject:
    region = {"startLine": location.line or 1, "startColumn": location.column, "endColumn": location.end_column}
    return {
        "physicalLocation": {
            "artifactLocation": {"uri": quote(to_relative_path(location.path or "", root)), "uriBaseId": "%SRCROOT%"},
            "region": {key: number for key, number in region.items() if number},
        }
    }


def _build_message(text: str) -> JsonObject:
    """Return a SARIF message. `[text](target)` is link syntax there, so it is escaped in case a column name has it."""
    return {"text": text.replace("](", "\\](")}
