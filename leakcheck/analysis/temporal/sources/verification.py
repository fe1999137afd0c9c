"""Evaluates hypotheses on every row, by a partitioned hash join of the audited table and the source."""

from collections.abc import Mapping, Sequence
from copy import replace
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct

from leakcheck.analysis.temporal.sources.definitions import (
    AFTER_TIME,
    BEFORE_TIME,
    DEADLINE,
    EARLIEST,
    Definition,
    Measure,
)
from leakcheck.analysis.temporal.sources.event_index import JoinColumns
from leakcheck.analysis.temporal.sources.history import History
from leakcheck.analysis.temporal.sources.join import join_by_key
from leakcheck.analysis.temporal.sources.loading import EventSource
from leakcheck.analysis.temporal.sources.search import Hypotheses
from leakcheck.stats.arrays import Bools, Floats, Ints
from leakcheck.stats.hashing import argsort_hashes, argsort_numbers, sample_indices
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.hash_join import KeyedRows

# The mismatched rows of a feature that are added to the sample for a second search.
MAX_COUNTEREXAMPLES = 100


class LaterCounts(Struct, frozen=True):
    """How one definition with later events compares with the past-only ones. Arrays describe the late rows."""

    # The rows that it reproduces, and that it does not reproduce from the events available at their time.
    late_positions: Ints
    late_segment_ids: Ints
    # Whether the best past definition reproduces the row too.
    has_past_match: Bools
    # Whether the key has an event by the row's time, and whether the window has one.
    has_history: Bools
    has_window_history: Bools
    # Whether the previous late row of the key has another value. Repeats of one value are one observation.
    is_new_value: Bools
    # The feature's value, and the change of the aggregate that the later events cause.
    values: Floats
    increments: Floats
    mismatch_count: int
    # The mismatched rows that no past definition reproduces either.
    unexplained_count: int


class FeatureCounts(Struct, frozen=True):
    """The outcome of one feature's `Hypotheses`, in the rows that have a key, a time and a value."""

    compared_count: int
    past_mismatch_count: int
    # The rows that the past definition does not reproduce without the events at their time, or on their date.
    tie_count: int
    # Those of them that need events after midnight of a date without a time.
    same_day_count: int
    # The rows that the past definition does not reproduce, nor the first later one, and a sample of them.
    unexplained_count: int
    counterexamples: Ints
    later: tuple[LaterCounts, ...]


class JoinCounts(Struct, frozen=True):
    """The rows and the events that have a key and a time, and the rows whose key has an event."""

    row_count: int
    event_count: int
    matched_row_count: int


class Verification(Struct, frozen=True):
    """The counts of each feature, and of the join."""

    by_feature: Mapping[str, FeatureCounts]
    join: JoinCounts


def verify_hypotheses(
    dataset: Dataset, source: EventSource, hypotheses: Mapping[str, Hypotheses], seed: int
) -> Verification:
    """Evaluate each feature's `hypotheses` on every row of `dataset`."""
    encoder = source.encoder
    definitions = [
        definition for entry in hypotheses.values() for definition in (entry.past, *entry.later) if definition
    ]
    event_columns = sorted({name for definition in definitions for name in definition.measure.columns})
    value_count = source.table.row_count * (len(event_columns) + 2) + dataset.table.row_count * (len(hypotheses) + 2)
    row_columns = {*hypotheses, *encoder.key.table_columns, encoder.row_time.name}
    buckets = join_by_key(
        dataset.workers,
        dataset.held_scan(partial(encoder.encode_rows, list(hypotheses)), row_columns),
        source.table.partitions,
        partial(encoder.encode_events, event_columns),
        partial(_verify_bucket, encoder.columns, hypotheses, seed),
        value_count,
    )
    by_feature = {name: _merge_counts([bucket.by_feature[name] for bucket in buckets]) for name in hypotheses}
    return Verification(
        {name: _limit_counterexamples(counts, seed) for name, counts in by_feature.items()},
        _merge_counts([bucket.join for bucket in buckets]),
    )


def _verify_bucket(
    columns: JoinColumns, hypotheses: Mapping[str, Hypotheses], seed: int, rows: KeyedRows, events: KeyedRows
) -> Verification:
    by_time = argsort_numbers(rows.payload[columns.row_time.name])
    order = by_time[argsort_hashes(rows.keys[by_time])]
    rows = replace(rows, positions=rows.positions.astype(np.int64)).take(order)
    history = History(columns, rows, events)
    by_feature = {
        name: _limit_counterexamples(_count_feature(history, rows.payload[name], entry), seed)
        for name, entry in hypotheses.items()
    }
    return Verification(by_feature, JoinCounts(len(rows.keys), len(events.keys), history.count_matched_rows()))


def _count_feature(history: History, feature: Floats, hypotheses: Hypotheses) -> FeatureCounts:
    is_present = ~np.isnan(feature)
    is_past_match = np.full(len(feature), False)
    tie_count = same_day_count = 0
    if past := hypotheses.past:
        limits = [past.window.available_by, BEFORE_TIME]
        limits += [AFTER_TIME] if history.columns.row_time.field.is_date_only else []
        # A window that ends before the row's time reads no ties.
        limits = limits[:1] if past.window.end == BEFORE_TIME and not history.columns.available_at else limits
        aggregates = history.evaluate_windows(past.measure, past.window, limits)
        is_past_match, *without_ties = past.transform.match_rows(np.array(aggregates), feature)
        counts = [int(np.count_nonzero(is_past_match & ~is_match)) for is_match in without_ties]
        tie_count, same_day_count, *_ = *counts, 0, 0
    later = [_count_later(history, feature, definition, is_past_match) for definition in hypotheses.later]
    is_past_mismatch = is_present & ~is_past_match
    unexplained = history.rows.positions[is_past_mismatch & ~later[0][1] if later else is_past_mismatch]
    return FeatureCounts(
        int(np.count_nonzero(is_present)),
        int(np.count_nonzero(is_past_mismatch)),
        tie_count,
        same_day_count,
        len(unexplained),
        unexplained,
        tuple(counts for counts, _ in later),
    )


def _count_later(
    history: History, feature: Floats, definition: Definition, is_past_match: Bools
) -> tuple[LaterCounts, Bools]:
    """Return the counts of `definition`, and a mask of the rows that it reproduces."""
    window, rows = definition.window, history.rows
    aggregates = np.array(history.evaluate_windows(definition.measure, window, [None, DEADLINE]))
    is_match, is_available_match = definition.transform.match_rows(aggregates, feature)
    if definition.transform.is_injective:  # Then any change of the aggregate shows, even between two knots.
        is_available_match &= ~(is_match & (np.abs(aggregates[0] - aggregates[1]) > 0))
    late = np.flatnonzero(is_match & ~is_available_match)
    is_mismatch = ~np.isnan(feature) & ~is_match
    has_history, has_window_history = (
        history.evaluate_windows(Measure("count"), replace(window, start=start), [DEADLINE])[0][late] > 0
        for start in (EARLIEST, window.start)
    )
    is_new_value = np.append(True, (np.diff(rows.keys[late]) != 0) | (np.diff(feature[late]) != 0))[: len(late)]
    counts = LaterCounts(
        rows.positions[late],
        rows.segment_ids[late].astype(np.int64),
        is_past_match[late],
        has_history,
        has_window_history,
        is_new_value,
        feature[late],
        np.nan_to_num(aggregates[0, late]) - np.nan_to_num(aggregates[1, late]),
        int(np.count_nonzero(is_mismatch)),
        int(np.count_nonzero(is_mismatch & ~is_available_match & ~is_past_match)),
    )
    return counts, is_match


def _merge_counts[T: (FeatureCounts, LaterCounts, JoinCounts)](partials: Sequence[T]) -> T:
    """Add the integers of `partials`, concatenate their arrays, and merge their nested counts."""
    merged: dict[str, Any] = {}
    for name in partials[0].__struct_fields__:
        values = [getattr(counts, name) for counts in partials]
        if isinstance(values[0], tuple):
            merged[name] = tuple(map(_merge_counts, zip(*values, strict=True)))
        else:
            merged[name] = sum(values) if isinstance(values[0], int) else np.concatenate(values)
    return replace(partials[0], **merged)


def _limit_counterexamples(counts: FeatureCounts, seed: int) -> FeatureCounts:
    positions = counts.counterexamples
    return replace(counts, counterexamples=positions[sample_indices(MAX_COUNTEREXAMPLES, positions, seed)])
