"""The check for ignore comments that suppress no finding."""

from collections.abc import Iterator

from leakcheck.checks import check, load_checks
from leakcheck.checks.flow._shared import get_line_key, with_label
from leakcheck.checks.flow.graph_runner import collect_findings, report_skipped_sources, require_code
from leakcheck.core.errors import format_suggestion
from leakcheck.core.text import format_list
from leakcheck.findings import SOURCE_FILE_UNIT, UNPARSED_CODE, CheckReport, Examined, Finding, Location, Skipped
from leakcheck.flow.builder import FlowAnalysis
from leakcheck.spec.model import Spec


@check("unused-ignore")
def check_unused_ignore(analysis: FlowAnalysis, spec: Spec) -> Iterator[CheckReport]:
    """Report an ignore comment that names no rule, an unknown rule, or a rule with no finding on its line."""
    require_code(analysis)
    yield from report_skipped_sources(analysis)
    comments = [comment for comment in analysis.ignore_comments if comment.location.path in analysis.requested_paths]
    graph_checks = {entry.rule: entry for entry in load_checks("flow") if entry.requires}
    named_rules = {rule for comment in comments for rule in comment.rules if rule in graph_checks}
    finding_keys = {
        (rule, get_line_key(finding.location))
        for rule in named_rules
        for finding in collect_findings(graph_checks[rule], analysis, spec)
    }
    finding_keys |= {(UNPARSED_CODE, get_line_key(gap.location)) for gap in analysis.gaps if gap.severity}
    rule_names = [*graph_checks, UNPARSED_CODE]
    gap_paths = {gap.path for gap in analysis.gaps}
    # A comment may suppress a finding that depends on code, or an evaluation, that was not analyzed.
    incomplete_paths = {script.path for script in analysis.get_recognition("split").unrecognized}
    incomplete_paths.update(
        *(script.source_paths for script in analysis.scripts if not gap_paths.isdisjoint(script.source_paths))
    )
    undecided_paths = set()
    for comment in comments:
        location = with_label(comment.location, "suppresses nothing")
        if not comment.rules:
            yield Finding("This comment names no rule", location=location, fix="write `ignore[rule-name]`")
        for rule in comment.rules:
            if rule not in rule_names:
                yield Finding(
                    f"No rule about code is called {rule!r:.60}. {format_suggestion(rule, rule_names)}",
                    location=location,
                )
            elif (rule, get_line_key(location)) in finding_keys:
                continue
            elif rule in graph_checks and (
                location.path in incomplete_paths or _is_in_uncalled_function(analysis, location)
            ):
                undecided_paths.add(location.path or "")
            else:
                yield Finding(f"{rule} finds nothing on this line", location=location)
    if paths := tuple(sorted(undecided_paths - gap_paths)):
        reason = "an ignore comment depends on a caller or a score that was not analyzed; check them together"
        yield Skipped(f"{format_list(paths, max_items=3)}: {reason}", paths=paths)
    complete_paths = analysis.requested_paths - gap_paths - undecided_paths
    yield Examined(len(complete_paths), SOURCE_FILE_UNIT, paths=tuple(sorted(complete_paths)))


def _is_in_uncalled_function(analysis: FlowAnalysis, location: Location) -> bool:
    """Return whether `location` is in a function with no analyzed caller. Its leak may appear only with one."""
    path, cell, line = get_line_key(location)
    return any(
        get_line_key(start) <= (path, cell, line) <= (*get_line_key(start)[:2], last_line)
        for graph in analysis.graphs
        for start, last_line in graph.uncalled_functions
    )
