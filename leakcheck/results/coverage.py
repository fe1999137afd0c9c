"""The status of each rule, derived from what its checks reported. Every output reads it from here."""

from collections.abc import Iterable
from typing import Literal

from leakcheck.findings import CheckReport, Examined, Finding, InternalError, Skipped

type RuleStatus = Literal["passed", "found", "partial", "not-checked", "failed"]


def compute_statuses(reports: Iterable[CheckReport]) -> dict[str, RuleStatus]:
    """Return the status of each rule that `reports` names, sorted by rule.

    A rule has passed only if it examined some input, skipped none, and found nothing.
    """
    report_types: dict[str, set[type]] = {}
    for report in reports:
        report_types.setdefault(report.rule, set()).add(type(report))
    return {rule: _classify_rule(report_types[rule]) for rule in sorted(report_types)}


def _classify_rule(report_types: set[type]) -> RuleStatus:
    if InternalError in report_types:
        return "failed"
    if Finding in report_types:
        return "found"
    if Examined not in report_types:
        return "not-checked"
    return "partial" if Skipped in report_types else "passed"
