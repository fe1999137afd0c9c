"""Traces the features to one source: samples, searches and verifies, then repeats with the mismatched rows."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from msgspec import Struct, field

from leakcheck.analysis.temporal.sources.definitions import Definition
from leakcheck.analysis.temporal.sources.evidence import evaluate_evidence
from leakcheck.analysis.temporal.sources.history import History
from leakcheck.analysis.temporal.sources.loading import EventSource
from leakcheck.analysis.temporal.sources.measures import MeasureCatalog, build_catalog
from leakcheck.analysis.temporal.sources.sampling import (
    MAX_SAMPLE_ROWS,
    SAMPLE_ROWS,
    count_events,
    fetch_events,
    limit_events,
    order_by_priority,
)
from leakcheck.analysis.temporal.sources.search import DefinitionSearch, Hypotheses
from leakcheck.analysis.temporal.sources.transforms import find_mode
from leakcheck.analysis.temporal.sources.verification import FeatureCounts, JoinCounts, verify_hypotheses
from leakcheck.stats.arrays import Ints, select_finite
from leakcheck.stats.hashing import sample_indices, shuffle_indices
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.hash_join import KeyedRows

# A past definition is reported if it leaves at most this fraction of the rows that differ from the feature's mode.
MAX_MISMATCH_FRACTION = 0.1
# A sample with more mismatched rows than this would gain nothing from others.
MIN_SAMPLED_MISMATCHES = 30


class FeatureTrace(Struct, frozen=True):
    """The definition of `feature` in the source `source_name`. It is a leak if it has `late_positions`."""

    feature: str
    source_name: str
    definition: Definition
    # The sample on which it was found.
    history: History
    compared_count: int
    # The rows that it does not reproduce, nor, for a leak, any definition from past events.
    mismatch_count: int
    # As in `FeatureCounts`, for a definition from past events.
    tie_count: int = 0
    same_day_count: int = 0
    # The rows that are reproduced only with events that were not available at their time, in ascending order.
    late_positions: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    late_segment_ids: tuple[int, ...] = ()

    @property
    def is_leak(self) -> bool:
        return len(self.late_positions) > 0


class SourceTraces(Struct, frozen=True):
    """The features that were traced to one source, and the sample on which the search began."""

    by_feature: Mapping[str, FeatureTrace]
    join: JoinCounts
    history: History
    catalog: MeasureCatalog


class Tracer(Struct, frozen=True):
    """Traces the features of `dataset` to `source`, each at the error rate `alpha`. `pool` is a sample of its rows."""

    dataset: Dataset
    source: EventSource
    pool: KeyedRows
    alpha: float
    seed: int

    def trace_features(self, features: Sequence[str]) -> SourceTraces:
        """Return the traces of those of `features` that have one."""
        event_counts = count_events(self.source, self.pool.keys)
        order, row_count = order_by_priority(self.pool, event_counts, self.seed)
        rows = limit_events(self.source, self.pool.take(order), event_counts[order], row_count)
        traces, counterexamples = self._search_and_verify(rows, features)
        if not counterexamples:
            return traces
        # The sample may leave a window's bounds open, or hold no row of a rare leak.
        refined, _ = self._search_and_verify(self._add_rows(rows, counterexamples), list(counterexamples))
        by_feature = dict(traces.by_feature)
        for name, trace in refined.by_feature.items():
            by_feature[name] = min(trace, by_feature.get(name, trace), key=lambda each: each.mismatch_count)
        return SourceTraces(by_feature, traces.join, traces.history, traces.catalog)

    def _search_and_verify(self, rows: KeyedRows, features: Sequence[str]) -> tuple[SourceTraces, dict[str, Ints]]:
        """Return the traces that a search on `rows` gives, and for each inexact feature some mismatched positions."""
        sample = fetch_events(self.source, rows)
        history = sample.history
        catalog = build_catalog(sample, self.source.table.fields, self.source.encoder.key.source_columns)
        values = {name: rows.payload[name] for name in features}
        hypotheses = DefinitionSearch(history, catalog).find_hypotheses(values) if len(history.events.keys) else {}
        verification = verify_hypotheses(self.dataset, self.source, hypotheses, self.seed)
        traces, counterexamples = {}, {}
        for name, counts in verification.by_feature.items():
            if trace := self._select_trace(name, hypotheses[name], counts, history, catalog):
                traces[name] = trace
            is_covered = counts.unexplained_count * len(rows.keys) > MIN_SAMPLED_MISMATCHES * counts.compared_count
            if len(counts.counterexamples) and not is_covered and not (trace and trace.mismatch_count == 0):
                counterexamples[name] = counts.counterexamples
        return SourceTraces(traces, verification.join, history, catalog), counterexamples

    def _add_rows(self, rows: KeyedRows, positions_by_feature: Mapping[str, Ints]) -> KeyedRows:
        """Return `rows` and an equal part of each feature's positions, within the budget of events."""
        quota = max((MAX_SAMPLE_ROWS - SAMPLE_ROWS) // len(positions_by_feature), 1)
        added = [positions[sample_indices(quota, positions, self.seed)] for positions in positions_by_feature.values()]
        encoder, features = self.source.encoder, list(positions_by_feature)
        columns = {*features, *encoder.key.table_columns, encoder.row_time.name}
        pool = encoder.encode_rows(features, self.dataset.fetch(np.concatenate([rows.positions, *added]), columns))
        # `rows` were selected by their hashes under `seed`.
        pool = pool.take(shuffle_indices(pool.positions, self.seed + 1))
        return limit_events(self.source, pool, count_events(self.source, pool.keys), len(pool.keys))

    def _select_trace(
        self, name: str, hypotheses: Hypotheses, counts: FeatureCounts, history: History, catalog: MeasureCatalog
    ) -> FeatureTrace | None:
        """Return the first significant later definition, or else the past one if it reproduces nearly all rows."""
        past, feature = hypotheses.past, self.pool.payload[name]
        create_trace = partial(
            FeatureTrace, name, self.source.name, history=history, compared_count=counts.compared_count
        )
        pool_times = self.pool.payload[history.columns.row_time.name]
        for definition, later in zip(hypotheses.later, counts.later, strict=True):
            evidence = evaluate_evidence(
                definition, past, later, counts.compared_count, catalog, self.pool.keys, feature, pool_times
            )
            if evidence and evidence.p_value <= self.alpha:
                return create_trace(
                    definition,
                    mismatch_count=later.unexplained_count,
                    late_positions=np.sort(later.late_positions[evidence.is_leak]),
                    late_segment_ids=tuple(
                        np.flatnonzero(np.bincount(later.late_segment_ids[evidence.is_leak])).tolist()
                    ),
                )
        values = select_finite(feature)
        informative_count = counts.compared_count * np.mean(values != find_mode(values))
        if not past or counts.past_mismatch_count > MAX_MISMATCH_FRACTION * informative_count:
            return None
        return create_trace(
            past,
            mismatch_count=counts.past_mismatch_count,
            tie_count=counts.tie_count,
            same_day_count=counts.same_day_count,
        )
