"""Runs a graph check on every flow graph, and reports which source files it examined and skipped."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from leakcheck.checks import Check
from leakcheck.checks.flow._shared import get_line_key
from leakcheck.core.facts import UndeclaredError
from leakcheck.core.file_discovery import SQL_SUFFIX
from leakcheck.core.text import format_list
from leakcheck.findings import (
    SEVERITY_RANKS,
    SKIPPED_SOURCE_RULE,
    SOURCE_FILE_UNIT,
    CheckReport,
    Examined,
    Finding,
    PipelineDiagram,
    SkipCause,
    Skipped,
)
from leakcheck.flow.builder import FlowAnalysis
from leakcheck.flow.gaps import AnalysisGap
from leakcheck.flow.graph import FlowGraph
from leakcheck.flow.recognition import Requirement, describe_unrecognized, format_project_summary
from leakcheck.spec.model import Spec


def run_graph_check(
    check: Check, requirement: Requirement, analysis: FlowAnalysis, spec: Spec
) -> Iterator[CheckReport]:
    """Yield the coverage of `check`, and its findings that involve a requested file."""
    if check.needs_code:
        require_code(analysis)
    else:
        yield from _report_pipeline_coverage(analysis, spec)
    yield from report_skipped_sources(analysis)
    table_reports = list(_report_table_coverage(analysis, spec, check.table_key)) if check.table_key else []
    yield from table_reports
    yield from _report_code_coverage(
        analysis, spec, requirement, {path for report in table_reports for path in report.paths}
    )
    for finding in collect_findings(check, analysis, spec):
        if not {location.path for location in (finding.location, *finding.related)} <= analysis.context_paths:
            yield mark_if_ignored(finding, check.rule, analysis)


def collect_findings(check: Check, analysis: FlowAnalysis, spec: Spec) -> list[Finding]:
    """Return the most severe finding of `check` on each line, since many evaluations may depend on one step."""
    findings = [
        _attach_diagram(report, graph)
        for graph in analysis.graphs
        for report in check.function(graph, spec)
        if isinstance(report, Finding)
    ]
    # Taint sets are unordered, so this order makes the choice deterministic.
    findings.sort(
        key=lambda finding: (-SEVERITY_RANKS[finding.severity], finding.location.column or 0, finding.message)
    )
    findings_by_line: dict[tuple[str, int, int], Finding] = {}
    for finding in findings:
        findings_by_line.setdefault(get_line_key(finding.location), finding)
    return [findings_by_line[line] for line in sorted(findings_by_line)]


def require_code(analysis: FlowAnalysis) -> None:
    """Raise `UnavailableError` if the run has no script or notebook."""
    if not (analysis.requested_paths or analysis.gaps):
        raise UndeclaredError("this rule needs source code; set `code`")


def mark_if_ignored(finding: Finding, rule: str, analysis: FlowAnalysis) -> Finding:
    """Set `has_ignore_comment` and `acceptance_reason` if a comment on its line names `rule`."""
    line = get_line_key(finding.location)
    for comment in analysis.ignore_comments:
        if rule in comment.rules and get_line_key(comment.location) == line:
            return replace(finding, has_ignore_comment=True, acceptance_reason=comment.reason)
    return finding


def report_skipped_sources(analysis: FlowAnalysis, skips_rule: bool = True) -> Iterator[CheckReport]:
    """Yield the interpreter's internal errors, and the first gap of each file.

    With `skips_rule`, each gap is also a skip of the calling rule, which then cannot pass.
    """
    yield from analysis.internal_errors
    first_gaps = {gap.path: gap for gap in reversed(analysis.gaps)}
    yield from _report_gaps([first_gaps[path] for path in sorted(first_gaps)], skips_rule)


def _report_gaps(gaps: Iterable[AnalysisGap], skips_rule: bool = True) -> Iterator[Skipped]:
    for gap in gaps:
        skip = Skipped(gap.format_reason(), paths=(gap.path,))
        yield replace(skip, rule=SKIPPED_SOURCE_RULE)
        if skips_rule:
            yield skip


def _report_pipeline_coverage(analysis: FlowAnalysis, spec: Spec) -> Iterator[CheckReport]:
    if any(graph.evidence == "spec" for graph in analysis.graphs):
        yield from _report_gaps(analysis.pipeline_gaps)
        path = spec.origin.locate_key().path
        yield Examined(1, SOURCE_FILE_UNIT, paths=(path,) if path and not analysis.pipeline_gaps else ())


def _report_table_coverage(analysis: FlowAnalysis, spec: Spec, required_key: str) -> Iterator[Examined | Skipped]:
    """Yield the coverage of the tables that the spec's `code` builds, by a rule that needs `required_key`."""
    gap_paths = {gap.path for gap in analysis.gaps}
    tables = analysis.feature_tables
    paths = {path for table in tables for path in table.paths} - analysis.context_paths
    sql_paths = {path for path in analysis.requested_paths if path.endswith(SQL_SUFFIX)} - gap_paths
    unknown_join_paths = {path for table in tables if table.has_unknown_joins for path in table.paths} & paths
    skipped_paths, reason = set[str](), ""
    if not getattr(spec, required_key):
        skipped_paths, reason = (
            paths | sql_paths,
            f"the spec does not name the queries' {required_key}; set `{required_key}`",
        )
    elif required_key == "time" and unknown_join_paths:
        skipped_paths, reason = unknown_join_paths, "no joined table is a source; list the event tables under `sources`"
    elif not tables and not any(graph.evaluations for graph in analysis.graphs):
        skipped_paths, reason = sql_paths, f"no query has the column {spec.time!r}; select it beside the features"
    if skipped_paths:
        yield Skipped(
            f"{format_list(sorted(skipped_paths), max_items=3)}: {reason}", paths=tuple(sorted(skipped_paths))
        )
    if examined_paths := (paths | sql_paths) - skipped_paths:
        yield Examined(len(examined_paths), SOURCE_FILE_UNIT, paths=tuple(sorted(examined_paths - gap_paths)))


def _report_code_coverage(
    analysis: FlowAnalysis, spec: Spec, requirement: Requirement, covered_paths: set[str]
) -> Iterator[CheckReport]:
    """Yield the coverage of the scripts. A project with `covered_paths` needs no model."""
    recognition = analysis.get_recognition(requirement)
    unrecognized = [script for script in recognition.unrecognized if script.path in analysis.requested_paths]
    recognized = [script for script in recognition.recognized if script.path in analysis.requested_paths]
    gap_paths = {gap.path for gap in analysis.gaps}
    yield from describe_unrecognized(unrecognized)
    if recognized:
        # The findings of a script with no evaluation of its own depend on the other scripts of its program.
        complete_paths = {
            path
            for script in recognized
            if gap_paths.isdisjoint(script.source_paths) and (script.evaluations or not gap_paths)
            for path in script.source_paths
        }
        complete_paths -= analysis.context_paths | {script.path for script in unrecognized}
        file_count = len({path for script in recognized for path in script.source_paths})
        yield Examined(file_count, SOURCE_FILE_UNIT, paths=tuple(sorted(complete_paths)))
    elif not unrecognized and not covered_paths and (paths := analysis.requested_paths - gap_paths):
        reason = format_project_summary([script for script in analysis.scripts if script.path in paths])
        # Queries hold no model. The rules that read them report their own coverage.
        cause: SkipCause = "inapplicable" if all(path.endswith(SQL_SUFFIX) for path in paths) else "unexamined"
        # Files with no model and no spec are utility code. Without `paths`, this skip lets another project pass.
        yield Skipped(reason, paths=tuple(sorted(paths)) if spec.origin.file else (), cause=cause)


def _attach_diagram(finding: Finding, graph: FlowGraph) -> Finding:
    """Add a diagram of the pipeline to a finding that is located at one of its steps."""
    step_locations, location = list(graph.steps), replace(finding.location, label=None)
    if location not in step_locations:
        return finding
    diagram = PipelineDiagram("The pipeline", tuple(graph.steps.values()), step_locations.index(location))
    return replace(finding, exhibit=diagram)
