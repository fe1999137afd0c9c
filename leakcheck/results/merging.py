"""Combines the results of several audits into one, for the outputs that must be a single document."""

from collections.abc import Iterable, Sequence

from leakcheck.findings import SEVERITY_RANKS, Finding
from leakcheck.results.result import Result


def merge_audit_results(results: Sequence[Result]) -> Result:
    """Return one result with the reports of all `results`. It has an overview only if exactly one of them does."""
    overviews = [result.overview for result in results if result.overview]
    return Result(
        findings=_merge_findings(result.findings for result in results),
        skipped=_merge_distinct(result.skipped for result in results),
        examined=tuple(report for result in results for report in result.examined),
        internal_errors=_merge_distinct(result.internal_errors for result in results),
        accepted=_merge_findings(result.accepted for result in results),
        estimates=tuple(estimate for result in results for estimate in result.estimates),
        overview=overviews[0] if len(overviews) == 1 else None,
        inputs=_merge_distinct(result.inputs for result in results),
        baseline_path=next((result.baseline_path for result in results if result.baseline_path), None),
        baselined=_merge_findings(result.baselined for result in results),
        fixed=_merge_distinct(result.fixed for result in results),
    )


def _merge_distinct[Item](groups: Iterable[Iterable[Item]]) -> tuple[Item, ...]:
    return tuple(dict.fromkeys(item for group in groups for item in group))


def _merge_findings(groups: Iterable[Sequence[Finding]]) -> tuple[Finding, ...]:
    """Sort by descending severity. Omit a finding that an earlier group has, as specs may share code and data."""
    merged: list[Finding] = []
    for findings in groups:
        merged += [finding for finding in findings if finding not in merged]
    return tuple(sorted(merged, key=lambda finding: -SEVERITY_RANKS[finding.severity]))
