"""Traces the features to every source that has a `path`, and keeps the best trace of each."""

# Without this, each class would evaluate its annotations, and so resolve the lazy imports in every audit.
from __future__ import annotations

from collections.abc import Sequence
from copy import replace

from msgspec import Struct

from leakcheck.core.errors import suggest_column
from leakcheck.core.facts import Facts, UndeclaredError, fact
from leakcheck.core.options import RunOptions
from leakcheck.core.progress import Progress
from leakcheck.core.text import format_list
from leakcheck.spec.model import Spec
from leakcheck.spec.thresholds import resolve_thresholds
from leakcheck.tables.columns import Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.sample import Sample
from leakcheck.tables.target import Target
lazy from leakcheck.analysis.temporal.sources.loading import EventSource, is_encodable, load_source
lazy from leakcheck.analysis.temporal.sources.target_ties import TargetTies, analyze_target_ties
lazy from leakcheck.analysis.temporal.sources.tracing import FeatureTrace, SourceTraces, Tracer


class SourceResult(Struct, frozen=True):
    """A source, and what was traced to it."""

    source: EventSource
    traces: SourceTraces
    target_ties: TargetTies | None = None


class SourceAudit(Struct, frozen=True):
    """The results by source name, the best trace of each feature that has one, and the other features."""

    by_source: dict[str, SourceResult]
    traces: Sequence[FeatureTrace]
    untraced: Sequence[str]

    def list_explained_features(self) -> list[str]:
        """Return the features that a source reproduces in every row, without the events at the row's own time."""
        return [trace.feature for trace in self.traces if not (trace.mismatch_count or trace.tie_count)]

    def close(self) -> None:
        """Drop the sources, whose scopes refer to the scope that holds this fact and would keep its data alive."""
        self.by_source.clear()


@fact
def audit_sources(spec: Spec, facts: Facts) -> SourceAudit:
    """Raises `UnavailableError` if no source has a `path`, and `InputError` for an unusable one."""
    if not (names := [name for name, settings in spec.sources.items() if settings.path]):
        raise UndeclaredError("no event table is declared; list those that the features come from under `sources`")
    # The search of the table's own series has the other half of the rule's error rate.
    alpha = resolve_thresholds(spec, "look-ahead")["alpha"] / 2
    dataset, rows, target = facts.get(Dataset), facts.get(Sample).rows, facts.get_optional(Target)
    _require_key_columns(spec, names, dataset)
    exempt = {*spec.known_in_advance, *(column for name in names for column in spec.sources[name].key.table_columns)}
    features = [column.name for column in facts.get(Columns).features() if column.name not in exempt]
    results, best_traces = {}, dict[str, FeatureTrace]()
    for name in names:
        facts.get(Progress).set_status(f"tracing the features to {name}")
        source = load_source(facts, name)
        pending = [
            feature
            for feature in features
            if is_encodable(rows.columns[feature])
            and not (feature in best_traces and _is_settled(best_traces[feature]))
        ]
        pool = source.encoder.encode_rows(pending, rows)
        if target:
            target_values = target.read_values(rows)[rows.find_indices(pool.positions)]
            pool = replace(pool, payload={**pool.payload, target.name: target_values})
        tracer = Tracer(dataset, source, pool, alpha / (len(names) * max(len(features), 1)), facts.get(RunOptions).seed)
        traces = tracer.trace_features(pending)
        if not traces.join.matched_row_count:
            key = spec.sources[name].key
            raise spec.origin.build_error(
                ("sources", name, "key"),
                f"no {format_list(key.source_columns)} of the source {name!r} matches any "
                f"{format_list(key.table_columns)} of the audited table. Check `key`, and that both tables write its "
                "values alike, with the same prefix and case.",
            )
        results[name] = SourceResult(source, traces)
        for feature, trace in traces.by_feature.items():
            best_traces[feature] = min(best_traces.get(feature, trace), trace, key=_rank_trace)
    if target:
        for name, result in results.items():
            traced = [trace for trace in best_traces.values() if trace.source_name == name]
            ties = analyze_target_ties(result.traces, traced, target, dataset.layout.development_segments)
            results[name] = replace(result, target_ties=ties)
    return SourceAudit(
        results,
        [best_traces[feature] for feature in features if feature in best_traces],
        [feature for feature in features if feature not in best_traces],
    )


def _require_key_columns(spec: Spec, names: Sequence[str], dataset: Dataset) -> None:
    file = dataset.table.files[0]
    for name in names:
        for column in spec.sources[name].key.table_columns:
            if column not in dataset.table.fields:
                raise spec.origin.build_error(
                    ("sources", name, "key"),
                    f"{file.name} has no column {column!r}. {suggest_column(column, file.columns)} If the two tables "
                    "name the key differently, write `key` as {source column: column of the audited table}.",
                )


def _is_settled(trace: FeatureTrace) -> bool:
    return not (trace.is_leak or trace.mismatch_count)


def _rank_trace(trace: FeatureTrace) -> tuple[int, bool]:
    """Prefer the trace that reproduces more rows, and then one from past events."""
    return trace.mismatch_count - trace.compared_count, trace.is_leak
