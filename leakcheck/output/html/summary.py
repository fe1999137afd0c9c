"""The summary at the top of the report."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from leakcheck.core.text import format_count, pluralize
from leakcheck.findings import UNPARSED_CODE, Finding
from leakcheck.results.inflation import has_other_errors
from leakcheck.results.result import Result
from leakcheck.spec import catalog


class ReportSummary(Struct, frozen=True):
    """The headline, the sentences below it, and `status`, which is its CSS class."""

    status: str
    headline: str
    reasons: tuple[str, ...]


def summarize_result(result: Result) -> ReportSummary:
    """Return the headline for the most severe outcome in `result`."""
    counts = Counter(finding.severity for finding in result.findings)
    score = "this score" if result.overview else "these scores"
    reasons = tuple(_iter_reasons(result, counts["error"], counts["warning"]))
    if counts["error"]:
        return ReportSummary("error", f"Do not trust {score}", reasons)
    if result.internal_errors:
        return ReportSummary("warning", "The audit is incomplete", reasons)
    if counts["warning"]:
        return ReportSummary("warning", f"Look closer before you trust {score}", reasons)
    if reasons:
        return ReportSummary("warning", f"No new reason to doubt {score}", reasons)
    # These two rules pass without examining any score, so they do not count as coverage.
    if set(result.list_rules("passed", "partial", "found")) <= {UNPARSED_CODE, "unused-ignore"}:
        return ReportSummary("warning", "Nothing could be checked", ("The reasons are listed below.",))
    return ReportSummary("passed", f"No reason found to doubt {score}", (_describe_coverage(result),))


def _iter_reasons(result: Result, error_count: int, warning_count: int) -> Iterator[str]:
    prefix = "new " if result.baseline_path else ""
    if error_count:
        errors = format_count(error_count, f"{prefix}error")
        yield f"{errors} in the experiment {pluralize(error_count, 'is', 'are')} proven."
    if warning_count:
        subject = f"{warning_count:,} more" if error_count else format_count(warning_count, f"{prefix}finding")
        yield f"{subject} {pluralize(warning_count, 'needs', 'need')} review."
    for findings, noun in ((result.baselined, "earlier finding"), (result.accepted, "accepted finding")):
        if open_count := sum(finding.severity != "note" for finding in findings):
            yield f"{format_count(open_count, noun)} still {pluralize(open_count, 'stands', 'stand')}."
    if result.internal_errors:
        yield f"{format_count(len(result.internal_errors), 'rule')} failed with an internal error in leakcheck."


def list_unselected_rules(result: Result) -> list[str]:
    """Return the rules that were disabled, or that the command does not run."""
    statuses = result.statuses
    return [name for name in catalog.list_rule_names() if name not in statuses]


def find_highest_impact(result: Result) -> Finding | None:
    """Return the finding with the largest score inflation. Inflations are not additive, so none are summed."""
    problems = [finding for finding in result.all_findings if finding.severity != "note"]
    inflations = [(finding.price.score_inflation, finding) for finding in problems if finding.price]
    highest = max(inflations, key=lambda entry: entry[0])[1] if inflations else None
    # An insignificant figure would understate the errors that have none.
    is_misleading = highest and highest.price and highest.price.low <= 0 and has_unmeasured_errors(result, highest)
    return None if is_misleading else highest


def has_unmeasured_errors(result: Result, measured: Finding) -> bool:
    """Return whether an error, accepted or not, is another leak than that of `measured`."""
    return has_other_errors(result.all_findings, [measured])


def _describe_coverage(result: Result) -> str:
    partial_count = len(result.list_rules("partial"))
    missed_count = len(catalog.list_rule_names()) - len(result.list_rules("passed", "partial", "found"))
    gaps = [f"{format_count(missed_count, 'rule')} did not run"] if missed_count else []
    gaps += [f"{format_count(partial_count, 'rule')} examined only part of the input"] if partial_count else []
    if not gaps:
        return "Every rule ran."
    verb_phrase = pluralize(missed_count + partial_count, "it looks", "they look")
    return f"{' and '.join(gaps)}, so what {verb_phrase} for is still possible."
