"""Renders a result as compiler-style diagnostics."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import TextIO

from leakcheck.core.text import format_count, format_list
from leakcheck.findings import SEVERITY_RANKS, SKIPPED_SOURCE_RULE, UNPARSED_CODE, Finding, Location, Skipped
from leakcheck.output.formatting import (
    escape_unprintable,
    format_leak_impact,
    format_location,
    format_prose,
    get_fix,
    measure_width,
)
from leakcheck.results.result import Result
lazy from leakcheck.output.estimates import format_estimate, iter_estimate_details, iter_withheld_periods

# A generated line may be thousands of characters long.
MAX_EXCERPT_LENGTH = 160

_ANSI_STYLES = {"error": "1;31", "warning": "1;33", "note": "1;36", "bold": "1", "faint": "2"}


def should_use_color(stream: TextIO) -> bool:
    """Return whether to write ANSI colors to `stream`, respecting NO_COLOR and FORCE_COLOR."""
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (stream.isatty() and os.environ.get("TERM") != "dumb")


def render_text(
    result: Result,
    use_color: bool = False,
    repeats: Sequence[Finding] = (),
    *,
    is_verbose: bool = False,
    verbose_hint: str = "--verbose",
) -> str:
    """Return the findings, the skipped input and the summary line. The findings in `repeats` are only counted.

    Unless `is_verbose`, routine notes and skips are only counted too, and the summary names `verbose_hint`.
    """
    findings = [finding for finding in result.findings if is_verbose or not _is_routine(finding)]
    blocks = []
    for is_routine, group in groupby((finding for finding in findings if finding not in repeats), _is_routine):
        if is_routine:
            blocks.append(list(_render_notes(group, use_color)))
        else:
            blocks += [list(_render_finding(finding, use_color)) for finding in group]
    if repeats:
        blocks.append([_apply_style(f"Printed above: {format_count(len(repeats), 'finding')}.", "faint", use_color)])
    # If no rule ran, the skips are the whole result.
    lists_all_skips = is_verbose or not result.list_rules("passed", "partial", "found")
    skips = list_unreported_skips(result)
    omitted_skips = [] if lists_all_skips else [skip for skip in skips if skip.is_routine]
    closing_blocks = [
        list(_render_accepted(result.accepted, use_color)) if is_verbose else [],
        list(_render_estimates(result, use_color, is_verbose)),
        list(_render_skips([skip for skip in skips if lists_all_skips or not skip.is_routine], use_color)),
    ]
    summary = format_summary(result, omitted_note_count=len(result.findings) - len(findings))
    if not is_verbose and (omitted_skips or result.estimates or len(findings) < len(result.findings)):
        summary += f" Details: {verbose_hint}"
    next_step = _suggest_next_step(omitted_skips)
    closing_blocks.append([*([format_prose(next_step)] if next_step else []), _apply_style(summary, "bold", use_color)])
    separator = "\n\n" if blocks or is_verbose else "\n"
    return separator.join("\n".join(block) for block in (*blocks, *closing_blocks) if block) + "\n"


def format_summary(result: Result, omitted_note_count: int = 0) -> str:
    """Return one line that counts the findings by severity and the rules by status. Omitted notes are counted last."""
    counts = Counter(finding.severity for finding in result.findings)
    counts["note"] -= omitted_note_count
    finding_summary = ", ".join(
        format_count(counts[severity], severity) for severity in reversed(SEVERITY_RANKS) if counts[severity]
    )
    phrases = [f"{format_count(len(result.list_rules('passed')), 'rule')} passed"]
    if partial_rules := result.list_rules("partial"):
        phrases.append(f"{len(partial_rules)} checked in part")
    if unchecked_rules := result.list_rules("not-checked"):
        phrases.append(f"{len(unchecked_rules)} not checked")
    if skipped_source_count := sum(skip.rule == SKIPPED_SOURCE_RULE for skip in result.skipped):
        phrases.append(f"{format_count(skipped_source_count, 'input')} skipped")
    if result.internal_errors:
        phrases.append(f"{len(result.internal_errors)} failed to run")
    if result.accepted:
        phrases.append(f"{format_count(len(result.accepted), 'finding')} accepted")
    if result.baseline_path:
        phrases.append(f"{len(result.baselined):,} known from {result.baseline_path}")
    if result.fixed:
        phrases.append(f"{len(result.fixed):,} fixed")
    if omitted_note_count:
        phrases.append(format_count(omitted_note_count, "routine note"))
    empty_summary = (
        f"No {'new ' if result.baseline_path else ''}{'errors or warnings' if omitted_note_count else 'findings'}"
    )
    return f"{finding_summary or empty_summary}. {', '.join(phrases)}."


def list_unreported_skips(result: Result) -> list[Skipped]:
    """Return the skips, except those for a file that has an `unparsed-code` finding in the same output."""
    reported_paths = {(finding.location.path,) for finding in result.findings if finding.rule == UNPARSED_CODE}
    gap_reasons = {
        skip.reason for skip in result.skipped if skip.rule == SKIPPED_SOURCE_RULE and skip.paths in reported_paths
    }
    return [skip for skip in result.skipped if skip.reason not in gap_reasons]


def _apply_style(text: str, style: str, use_color: bool) -> str:
    return f"\x1b[{_ANSI_STYLES[style]}m{format_prose(text)}\x1b[0m" if use_color else format_prose(text)


def _is_routine(finding: Finding) -> bool:
    """Return whether `finding` is a note that clean data may have: one with no line and no significant inflation."""
    is_about_code = finding.location.line is not None or finding.rule == UNPARSED_CODE
    return finding.severity == "note" and not is_about_code and not (finding.price and finding.price.low > 0)


def _suggest_next_step(skips: Iterable[Skipped]) -> str | None:
    """Return the advice to supply the undeclared input that the most rules need."""
    counts = Counter(skip.reason for skip in skips if skip.cause == "undeclared")
    for reason, rule_count in counts.most_common(1):
        return f"next: {reason} (needed by {format_count(rule_count, 'rule')})"
    return None


def _render_notes(notes: Iterable[Finding], use_color: bool) -> Iterator[str]:
    for fix, grouped_notes in groupby(notes, _format_fix):
        for note in grouped_notes:
            yield f"{_format_label(note, use_color)} {format_prose(note.message)}"
            lines = filter(None, (*note.details, _format_impact(note)))
            yield from (_apply_style(f"  {line}", "faint", use_color) for line in lines)
        yield _apply_style(f"  {fix}", "faint", use_color)


def _format_label(finding: Finding, use_color: bool) -> str:
    return _apply_style(f"{finding.severity}[{finding.rule}]", finding.severity, use_color)


def _format_impact(finding: Finding) -> str:
    return f"price: {format_leak_impact(finding.price)}" if finding.price else ""


def _format_fix(finding: Finding) -> str:
    return f"fix: {get_fix(finding)}"


def _render_finding(finding: Finding, use_color: bool) -> Iterator[str]:
    yield f"{_format_label(finding, use_color)} {_apply_style(finding.message, 'bold', use_color)}"
    if finding.location.path:
        yield format_prose(f"  --> {format_location(finding.location)}")
    yield from _render_excerpt(finding.location, finding.severity, use_color)
    related = "; ".join(
        f"{location.label} in {format_location(location, finding.location)}" for location in finding.related
    )
    lines = (related, *finding.details, _format_impact(finding), _format_fix(finding))
    yield from (format_prose(f"  {line}") for line in lines if line)


def _render_excerpt(location: Location, severity: str, use_color: bool) -> Iterator[str]:
    if location.source is None or location.line is None:
        return
    gutter, source = f"{location.line:>4}", location.source
    start = location.column - 1 if location.column else len(source) - len(source.lstrip())
    end = location.end_column - 1 if location.end_column else len(source.rstrip())
    if len(source) > MAX_EXCERPT_LENGTH:
        offset = max(start - MAX_EXCERPT_LENGTH // 4, 0)
        source, start, end = source[offset : offset + MAX_EXCERPT_LENGTH], start - offset, end - offset
    yield escape_unprintable(f"{gutter} | {source}")
    indent, width = (measure_width(escape_unprintable(part)) for part in (source[:start], source[start:end]))
    underline = _apply_style(f"{'^' * max(width, 1)} {location.label or ''}".rstrip(), severity, use_color)
    yield f"{' ' * len(gutter)} | {' ' * indent}{underline}"


def _render_accepted(findings: Iterable[Finding], use_color: bool) -> Iterator[str]:
    for finding in findings:
        yield f"{_apply_style(f'accepted[{finding.rule}]', 'bold', use_color)} {format_prose(finding.message)}"
        location = f"--> {format_location(finding.location)}" if finding.location.path else ""
        lines = (location, _format_impact(finding), f"reason: {finding.acceptance_reason or 'none was given'}")
        yield from (_apply_style(f"  {line}", "faint", use_color) for line in lines if line)


def _render_estimates(result: Result, use_color: bool, is_verbose: bool) -> Iterator[str]:
    for estimate in result.estimates:
        condition = (
            ", if the target still depends on the features as it did" if estimate.scores and not is_verbose else ""
        )
        yield f"{_apply_style('estimate', 'bold', use_color)} {format_prose(format_estimate(estimate))}{condition}"
        lines = iter_estimate_details(estimate) if is_verbose else iter_withheld_periods(estimate)
        yield from (_apply_style(f"  {line}", "faint", use_color) for line in lines)


def _render_skips(skips: Iterable[Skipped], use_color: bool) -> Iterator[str]:
    rules_by_reason: dict[str, list[str]] = {}
    for skip in skips:
        rules_by_reason.setdefault(skip.reason, []).append(skip.rule)
    if rules_by_reason:
        yield _apply_style("not checked", "bold", use_color)
    for reason, rules in rules_by_reason.items():
        subject = "" if SKIPPED_SOURCE_RULE in rules else f"{format_list(rules, len(rules))}: "
        yield _apply_style(f"  {subject}{reason}", "faint", use_color)
