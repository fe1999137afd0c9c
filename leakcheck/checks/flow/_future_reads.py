"""The findings about joins and windows that reach past the prediction time, in SQL and in Python."""

from collections.abc import Iterator, Sequence

from leakcheck.checks.flow._shared import with_label
from leakcheck.core.text import format_list, pluralize
from leakcheck.findings import Finding, Location, Severity
from leakcheck.flow.feature_tables import FutureRead, ProofLevel
from leakcheck.flow.graph import FlowGraph
from leakcheck.flow.point_in_time.reads import ReadTaint
from leakcheck.flow.point_in_time.terms import SECONDS_PER_DAY
from leakcheck.flow.taints import list_taints
from leakcheck.spec.durations import Duration
from leakcheck.spec.model import Spec
lazy from leakcheck.flow.point_in_time.classification import classify_taint

_SEVERITY_BY_PROOF: dict[ProofLevel, Severity] = {"proven": "error", "likely": "warning", "undecided": "note"}


def report_future_reads(graph: FlowGraph, spec: Spec, is_own_target: bool) -> Iterator[Finding]:
    """Yield the findings of `target-in-features` if `is_own_target`, and otherwise those of `look-ahead`."""
    for future_reads, related in _iter_uses(graph, spec):
        own_target_locations = {read.location for read in future_reads if read.cause == "own-target"}
        groups: dict[object, list[FutureRead]] = {}
        for read in future_reads:
            # A window that includes the row's own target is reported once, under that rule.
            if read.cause == "own-target" if is_own_target else read.location not in own_target_locations:
                groups.setdefault(
                    (read.location.path, read.location.cell, read.location.line, read.cause, read.table, read.proof), []
                ).append(read)
        for reads in groups.values():
            yield _create_finding(reads, related, spec)


def _iter_uses(graph: FlowGraph, spec: Spec) -> Iterator[tuple[list[FutureRead], tuple[Location, ...]]]:
    """Yield the future reads of each scored model and of each feature table, with the locations that use them."""
    for evaluation in graph.evaluations:
        if evaluation.purpose != "prediction" and (taints := list_taints(evaluation.fit.taints, ReadTaint)):
            # Columns of unknown origin are not attributed to a table that was joined to compute the target.
            target_reads = {taint.read for taint in list_taints(evaluation.fit.target_taints, ReadTaint)}
            taints = [taint for taint in taints if taint.feature or taint.read not in target_reads]
            related = (with_label(evaluation.fit.location, "fitted"), with_label(evaluation.location, "scored"))
            yield [read for taint in taints if (read := classify_taint(taint, spec))], related
    for table in graph.feature_tables:
        yield table.future_reads, (with_label(table.location, "the features are selected"),)


def _create_finding(reads: Sequence[FutureRead], related: tuple[Location, ...], spec: Spec) -> Finding:
    read = min(reads, key=lambda read: (read.location.column or 0, read.seconds or 0, read.time_column))
    features = sorted({read.feature for read in reads} - {"", "*"})
    subject = format_list([f"{name!r:.60}" for name in features], max_items=3) if features else "A feature"
    if read.proof == "proven":
        subject += pluralize(len(features) or 1, " reads", " read")
    else:
        subject += " may read"
    message, label, fix = _describe_cause(read, subject, spec)
    location = with_label(read.location, label)
    return Finding(
        message,
        severity=_SEVERITY_BY_PROOF[read.proof],
        location=location,
        related=tuple(
            other
            for other in related
            if (other.path, other.cell, other.line) != (location.path, location.cell, location.line)
        ),
        columns=tuple(features),
        fix=fix,
    )


def _describe_cause(read: FutureRead, subject: str, spec: Spec) -> tuple[str, str, str]:
    """Return the message, the label of the location, and the fix."""
    time, column = spec.time or "the prediction time", f"{read.table}.{read.time_column}"
    bound_fix = f"keep only the rows where `{read.time_column} <= {time}`"
    frame_fix = "order the window by time, ascending, and end its frame at"
    if read.proof == "undecided":
        message = f"{subject} later rows of {read.table}: the bound on {column} cannot be compared with {time}"
        return message, f"not shown to precede {time}", f"check the bound, or {bound_fix}"
    match read.cause:
        case "unbounded":
            return f"{subject} rows of {read.table} after {time}", f"no upper bound at {time}", bound_fix
        case "late-bound":
            amount = f"up to {_format_seconds(read.seconds)} " if read.seconds else ""
            return f"{subject} rows of {read.table} from {amount}after {time}", f"bound is after {time}", bound_fix
        case "late-arrival":
            message = f"{subject} rows of {read.table} that became available after {time}"
            return message, f"no upper bound on {read.time_column}", bound_fix
        case "row-filter":
            return (
                f"Rows of {read.table} after {time} decide which rows are kept",
                f"no upper bound at {time}",
                bound_fix,
            )
        case "forward-window":
            return f"{subject} later rows through a window", "reads later rows", f"{frame_fix} the current row"
        case "whole-partition":
            message = f"{subject} a whole partition, including its later rows"
            return message, "reads later rows", f"{frame_fix} the current row"
        case "own-target":
            fix = "read the target of earlier rows only: end a window at `1 PRECEDING`, and join on an earlier time"
            return f"{subject} each row's own target", "includes the current row", fix
        case "short-lag":
            amount = f"{_format_seconds(read.seconds)} before" if read.seconds else "just before"
            message = f"{subject} the target from {amount} {time}, within the horizon of {spec.horizon}"
            return message, "within the horizon", f"read the target from at least {spec.horizon} before {time}"


def _format_seconds(seconds: int) -> str:
    days, remainder = divmod(seconds, SECONDS_PER_DAY)
    return str(Duration(days=days, seconds=remainder))
