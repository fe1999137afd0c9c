"""Features that can be reproduced from the spec's `sources` only with events that were not yet available."""

from collections.abc import Iterator, Sequence
from math import isinf

from msgspec.structs import replace

from leakcheck.analysis.temporal.sources.audit import SourceAudit, SourceResult
from leakcheck.checks import check
from leakcheck.checks.data._finding_limits import MIN_LATE_FRACTION_FOR_IMPACT
from leakcheck.core.facts import Facts
from leakcheck.core.text import format_count, format_list, format_percent, pluralize
from leakcheck.findings import Examined, Finding, FlaggedRows, Skipped
from leakcheck.models.leak_impact import MAX_IMPACT_ESTIMATES, ImpactContext
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.target import Target
from leakcheck.tables.time_columns import TimeColumns
lazy from leakcheck.analysis.temporal.sources.loading import EventSource
lazy from leakcheck.analysis.temporal.sources.timeline import list_event_offsets
lazy from leakcheck.analysis.temporal.sources.tracing import FeatureTrace
lazy from leakcheck.checks.data._source_definitions import build_timeline, describe_bound, describe_definition
lazy from leakcheck.checks.data._ties import describe_tie_association
lazy from leakcheck.models.feature_impact import estimate_feature_impact

MAX_LISTED_FEATURES = 12


@check("look-ahead")
def check_source_look_ahead(time_columns: TimeColumns, facts: Facts) -> Iterator[Finding | Examined | Skipped]:
    """Recover each feature's definition from the sources, and report those that read later events."""
    time_columns.require_time()
    audit, dataset = facts.get(SourceAudit), facts.get(Dataset)
    leaks = sorted((trace for trace in audit.traces if trace.is_leak), key=lambda trace: -len(trace.late_positions))
    for rank, trace in enumerate(leaks):
        finding = _build_finding(trace, audit.by_source[trace.source_name].source, dataset)
        if (
            rank < MAX_IMPACT_ESTIMATES
            and len(trace.late_positions) >= MIN_LATE_FRACTION_FOR_IMPACT * trace.compared_count
        ):
            finding = replace(finding, price=estimate_feature_impact(facts.get(ImpactContext), [trace.feature]))
        yield finding
    for result in audit.by_source.values():
        yield from _report_ties(result, audit, facts)
        yield from _report_unjoined(result, dataset)
    yield from _report_coverage(audit)


def _build_finding(trace: FeatureTrace, source: EventSource, dataset: Dataset) -> Finding:
    row_time, available_at = source.encoder.row_time, source.encoder.available_at
    description, row_count = describe_definition(trace.definition, source), len(trace.late_positions)
    splits = tuple(dict.fromkeys(dataset.layout.segments[index].split for index in trace.late_segment_ids))
    time_name, window = (available_at or source.encoder.event_time).name, trace.definition.window
    events = f"events that became available after {row_time.name}" if available_at else "later events"
    percent = format_percent(row_count / trace.compared_count)
    bounds = {
        f"window_{side}_offset": bound
        for side, bound in (("start", window.start), ("end", window.end))
        if bound.anchor == "time" and not isinf(bound.offset)
    }
    return Finding(
        f"{trace.feature} {description}, and reads {events} in {percent} of rows",
        location=dataset.get_split_location(splits[0]),
        splits=splits,
        columns=(trace.feature,),
        count=row_count,
        details=(
            f"in {row_count:,} of {format_count(trace.compared_count, 'row')} with a value, it is reproduced only with "
            f"events whose {time_name} is later than {row_time.name}",
        ),
        fix=f"compute it from the {source.name} with {time_name} at or before {row_time.name}",
        evidence={
            "source": source.name,
            "definition": description,
            "aggregate": trace.definition.measure.aggregate,
            "source_column": trace.definition.measure.column,
            **{key: bound.offset for key, bound in bounds.items()},
            "rows_compared": trace.compared_count,
            "rows_not_reproduced": trace.mismatch_count,
        },
        evidence_texts={key: describe_bound(bound, row_time) for key, bound in bounds.items()},
        exhibit=build_timeline(trace.feature, list_event_offsets(trace), source),
        flagged=FlaggedRows(trace.late_positions),
    )


def _report_ties(result: SourceResult, audit: SourceAudit, facts: Facts) -> Iterator[Finding]:
    """Warn of features that read the target's own source value, or else note ties that coincide with the target."""
    if not (ties := result.target_ties):
        return
    source, target, location = result.source, facts.get(Target), facts.get(Dataset).get_split_location("train")
    row_time, event_time = source.encoder.row_time.name, source.encoder.event_time.name
    fix = f"compute the features from the {source.name} with {event_time} strictly before {row_time}"
    for trace in ties.readers:
        assert ties.target_definition
        yield Finding(
            f"{trace.feature} reads the event of {source.name} that the row's own {target.name} comes from, "
            f"in {format_count(trace.tie_count, 'row')}",
            severity="warning",
            location=location,
            columns=(trace.feature,),
            count=trace.tie_count,
            details=(
                f"{trace.feature} {describe_definition(trace.definition, source)}",
                f"{target.name} {describe_definition(ties.target_definition, source)}",
                f"both include the events at exactly {row_time}",
            ),
            fix=fix,
            evidence={"source": source.name},
        )
    readers = [trace.feature for trace in audit.traces if trace.source_name == source.name and trace.tie_count]
    if ties.association and not ties.readers and (readers or audit.untraced):
        rates = describe_tie_association(ties.association, target, facts.get(Redactor))
        yield Finding(
            f"{source.name} has an event at exactly {row_time} {rates}",
            severity="note",
            location=location,
            columns=tuple(readers),
            details=("such an event is not late, but it may be the outcome itself, which a feature then reveals",),
            fix=fix,
            evidence={"source": source.name},
        )


def _report_unjoined(result: SourceResult, dataset: Dataset) -> Iterator[Skipped]:
    source, join, encoder = result.source, result.traces.join, result.source.encoder
    if row_count := int(dataset.segment_sizes.sum()) - join.row_count:
        missing = " or ".join([*encoder.key.table_columns, encoder.row_time.name])
        yield Skipped(f"{format_count(row_count, 'row')} with no valid {missing}, against {source.name}")
    if event_count := source.table.row_count - join.event_count:
        missing = " or ".join([*encoder.key.source_columns, encoder.event_time.name])
        yield Skipped(f"{format_count(event_count, 'event')} of {source.name} with no valid {missing}")


def _report_coverage(audit: SourceAudit) -> Iterator[Examined | Skipped]:
    valid = [trace for trace in audit.traces if not trace.is_leak]
    yield Examined(
        len(audit.traces),
        "traced feature",
        details=tuple(
            f"{trace.feature} {describe_definition(trace.definition, audit.by_source[trace.source_name].source)}"
            + (", including events later that day" if trace.same_day_count else "")
            for trace in valid
        ),
    )
    for trace in audit.traces:
        if trace.mismatch_count:
            rows = format_count(trace.mismatch_count, "row")
            yield Skipped(
                f"{trace.feature} in {rows} that {trace.source_name} does not reproduce", columns=(trace.feature,)
            )
        if trace.same_day_count:
            row_time = audit.by_source[trace.source_name].source.encoder.row_time
            yield Skipped(
                f"{trace.feature} in {format_count(trace.same_day_count, 'row')} where it reads events from the day of "
                f"{row_time.name}, which has no time of day; they are late if the prediction is made before that day "
                f"ends, so add the time to {row_time.name}, or end the window the day before",
                columns=(trace.feature,),
            )
    if audit.untraced:
        yield Skipped(_describe_untraced(audit, [trace.feature for trace in valid]), columns=tuple(audit.untraced))


def _describe_untraced(audit: SourceAudit, valid_features: Sequence[str]) -> str:
    reproduced = (
        f", while {format_list(valid_features, MAX_LISTED_FEATURES)} {pluralize(len(valid_features), 'was', 'were')} "
        "reproduced from past events alone"
    )
    untraced, sources = format_list(audit.untraced, MAX_LISTED_FEATURES), format_list(list(audit.by_source))
    return (
        f"{untraced} could not be traced to {sources}{reproduced if valid_features else ''}; "
        "add missing `sources`, or list valid features under `known_in_advance`"
    )
