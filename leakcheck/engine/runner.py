"""Runs the selected checks, and applies the spec's severities and `accept` entries."""

from collections.abc import Iterable, Iterator, Sequence
lazy from traceback import walk_tb

from msgspec import Struct
from msgspec.structs import replace

from leakcheck.checks import Check, CheckKind, load_checks
from leakcheck.core.errors import InputError, is_debug_enabled
from leakcheck.core.facts import Facts, InapplicableError, UnavailableError, UndeclaredError
from leakcheck.core.options import RunOptions
from leakcheck.core.progress import Progress
from leakcheck.core.text import TruncatedLists, find_full_lists, format_count, record_truncated_lists
from leakcheck.findings import (
    SEVERITY_RANKS,
    CheckReport,
    Examined,
    Finding,
    InternalError,
    ScoreEstimate,
    SkipCause,
    Skipped,
)
from leakcheck.results.paths import make_paths_absolute
from leakcheck.results.result import Result
from leakcheck.spec import catalog
from leakcheck.spec.model import AcceptedFinding, RuleSetting, Spec
from leakcheck.spec.thresholds import resolve_thresholds
lazy from leakcheck.checks.flow.graph_runner import run_graph_check

_SKIP_CAUSES: dict[type[UnavailableError], SkipCause] = {
    UndeclaredError: "undeclared",
    InapplicableError: "inapplicable",
}


class _CheckRun(Struct, frozen=True):
    rule: str
    reports: Sequence[CheckReport]
    # Why the check did not start, if the run has no input of its kind.
    skip: Skipped | None = None


def run_rules(facts: Facts, kinds: Sequence[CheckKind]) -> Result:
    """Run the selected checks of each of `kinds`, and apply the acceptances."""
    return apply_acceptances(run_checks(facts, kinds), facts.get(Spec))


def run_checks(facts: Facts, kinds: Sequence[CheckKind]) -> Result:
    """Return the reports of the selected checks of `kinds`, with absolute paths. No finding is accepted yet."""
    spec, options = facts.get(Spec), facts.get(RunOptions)
    selected_rules = select_rules(spec, options)
    checks = [check for kind in kinds for check in load_checks(kind, selected_rules)]
    checks = [check for check in checks if check.rule in selected_rules]
    with record_truncated_lists() as truncated_lists:
        runs = [_run_check(check, facts) for check in facts.get(Progress).track_items(checks, "checks")]
    # A rule with several kinds of evidence needs only one of them to be present, but must examine each that is.
    started_rules = {run.rule for run in runs if run.skip is None}
    reports = [report for run in runs for report in run.reports]
    skips = [run.skip for run in runs if run.skip]
    reports += [skip for skip in skips if skip.rule not in started_rules or not skip.is_routine]
    reported_rules = {report.rule for report in reports}
    reports += [
        Skipped("the input has nothing that this rule applies to", rule, cause="inapplicable")
        for rule in sorted(started_rules - reported_rules)
    ]
    reports = [_attach_full_lists(report, truncated_lists) for report in reports]
    result = Result(
        findings=tuple(sort_findings(report for report in reports if isinstance(report, Finding))),
        examined=tuple(dict.fromkeys(report for report in reports if isinstance(report, Examined))),
        skipped=tuple(dict.fromkeys(report for report in reports if isinstance(report, Skipped))),
        internal_errors=tuple(report for report in reports if isinstance(report, InternalError)),
        estimates=tuple(report for report in reports if isinstance(report, ScoreEstimate)),
        seed=options.seed,
    )
    return make_paths_absolute(result)


def apply_acceptances(result: Result, spec: Spec) -> Result:
    """Move the findings that `spec.accept` or an ignore comment lists to `result.accepted`, with their reasons."""
    findings, accepted = [], []
    for finding in result.findings:
        entries = {index: entry for index, entry in enumerate(spec.accept) if _is_match(entry, finding)}
        reviewed = [entry for entry in entries.values() if not entry.has_placeholder_reason]
        if reviewed or finding.has_ignore_comment:
            reasons = filter(None, [finding.acceptance_reason, *(entry.reason for entry in reviewed)])
            accepted.append(replace(finding, acceptance_reason=next(reasons, None)))
        elif entries:
            findings.append(replace(finding, details=(*finding.details, _describe_placeholder(spec, min(entries)))))
        else:
            findings.append(finding)
    return replace(result, findings=tuple(findings), accepted=tuple(accepted))


def select_rules(spec: Spec, options: RunOptions) -> set[str]:
    """Return the names of the rules to run. Raises `InputError` if `options` names an unknown rule."""
    catalog.validate_rule_names([*options.select, *options.ignore])
    disabled_rules = {name for name, setting in spec.rules.items() if setting.severity == "ignore"}
    return set(options.select or set(catalog.list_rule_names()) - disabled_rules) - set(options.ignore)


def sort_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Sort by descending severity, then by score inflation or, where there is none, the rule's default, `harm`."""

    def get_impact(finding: Finding) -> float:
        return finding.price.score_inflation if finding.price else catalog.load_rule(finding.rule).harm

    return sorted(findings, key=lambda finding: (-SEVERITY_RANKS[finding.severity], -get_impact(finding)))


def _run_check(check: Check, facts: Facts) -> _CheckRun:
    rule, spec = check.rule, facts.get(Spec)
    facts.get(Progress).set_status(f"checking {rule}")
    reports: list[CheckReport] = []
    try:
        for report in _call_check(check, facts):
            reports += _normalize_report(replace(report, rule=report.rule or rule), spec)
    except UnavailableError as reason:
        skip = Skipped(str(reason), rule, cause=_SKIP_CAUSES.get(type(reason), "unexamined"))
        if not any(report.rule == rule for report in reports):
            return _CheckRun(rule, reports, skip)
        reports.append(skip)
    except InputError:
        raise
    except Exception as error:  # The other rules' findings are still reported.
        if is_debug_enabled():
            raise
        reports.append(InternalError(rule, _describe_exception(error)))
    return _CheckRun(rule, reports)


def _normalize_report(report: CheckReport, spec: Spec) -> Iterator[CheckReport]:
    """Apply the configured severity to a finding, and report the remainder of a sample as skipped."""
    if isinstance(report, Finding):
        yield _cap_severity(report, spec)
    elif not isinstance(report, Examined):
        yield report
    else:
        if report.count:
            yield replace(report, count=int(report.count), total=int(report.total or report.count))
        if report.total and report.total > report.count:
            reason = f"only a sample of {report.count:,} of {format_count(report.total, report.unit)} was examined"
            yield Skipped(reason, report.rule, is_sampling=True)


def _attach_full_lists(report: CheckReport, truncated_lists: TruncatedLists) -> CheckReport:
    if isinstance(report, Finding):
        texts = [report.message, *report.details, report.fix or "", report.price.removed if report.price else ""]
        return replace(report, full_lists=find_full_lists("\n".join(texts), truncated_lists, report.columns))
    if isinstance(report, Skipped):
        expected_names = report.columns or report.paths
        return replace(report, full_lists=find_full_lists(report.reason, truncated_lists, expected_names))
    return report


def _call_check(check: Check, facts: Facts) -> Iterable[CheckReport]:
    if check.requires:
        return facts.call_with_facts(run_graph_check, check=check, requirement=check.requires)
    has_thresholds = float in check.function.__annotations__.values()  # If not, the rule's file need not be read.
    thresholds = resolve_thresholds(facts.get(Spec), check.rule) if has_thresholds else {}
    return facts.call_with_facts(check.function, **thresholds)


def _cap_severity(finding: Finding, spec: Spec) -> Finding:
    configured_severity = spec.rules.get(finding.rule, RuleSetting()).severity
    default_severity = finding.severity if finding.is_escalated else catalog.load_rule(finding.rule).severity
    max_severity = (
        default_severity if configured_severity is None or configured_severity == "ignore" else configured_severity
    )
    return replace(finding, severity=min(max_severity, finding.severity, key=SEVERITY_RANKS.__getitem__))


def _is_match(entry: AcceptedFinding, finding: Finding) -> bool:
    def is_covered(accepted_names: Sequence[str], finding_names: Sequence[str]) -> bool:
        return not accepted_names or (bool(finding_names) and set(finding_names) <= set(accepted_names))

    return (
        entry.rule == finding.rule
        and is_covered(entry.columns, finding.columns)
        and is_covered(entry.splits, finding.splits)
    )


def _describe_placeholder(spec: Spec, entry_index: int) -> str:
    location = spec.origin.locate_key("accept", entry_index, "reason")
    source = f" on line {location.line} of {location.path}" if location.line else " in `accept`"
    return f"not accepted: the `reason`{source} is still the placeholder; replace it with your own"


def _describe_exception(error: Exception) -> str:
    """Return the exception's type and source location. Its message is omitted, since it may quote private data."""
    locations = [(frame.f_globals.get("__name__", ""), line) for frame, line in walk_tb(error.__traceback__)]
    module, line = next(location for location in reversed(locations) if location[0].startswith("leakcheck."))
    return f"{type(error).__name__} in {module}, line {line}"
