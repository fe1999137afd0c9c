"""Draws the rows on which definitions are searched, with all events of their keys."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.temporal.sources.history import MAX_PAIRS, History, find_key_indices
from leakcheck.analysis.temporal.sources.loading import EventSource, compute_join_keys, is_encodable
from leakcheck.analysis.temporal.sources.transforms import find_mode
from leakcheck.stats.arrays import Hashes, Ints, find_first_occurrences, sum_elementwise
from leakcheck.stats.hashing import shuffle_indices
from leakcheck.tables.hash_join import KeyedRows
from leakcheck.tables.rows import Rows, concatenate_rows

# A rank correlation's standard error is then 0.05, and the search time is proportional to it.
SAMPLE_ROWS = 400
# Rows are added until each feature has this many that differ from its mode, up to the second number in all.
MIN_INFORMATIVE_ROWS = 60
MAX_SAMPLE_ROWS = 1000
# Rows whose key has no events show only the fill values.
MAX_EVENTLESS_ROWS = 30
# Keys are added until they have this many events. Indexing one measure then takes a few milliseconds.
MAX_SAMPLE_EVENTS = 300_000


class SourceSample(Struct, frozen=True):
    """Sampled rows with their events, and the same events as typed rows."""

    history: History
    event_rows: Rows


def count_events(source: EventSource, keys: Hashes) -> Ints:
    """Return the number of events for each of `keys`."""
    distinct_keys, key_ids = np.unique(keys, return_inverse=True)
    count_partition = partial(_count_partition, source.encoder.key.source_columns, distinct_keys)
    return source.table.reduce_partitions(count_partition, sum_elementwise)[key_ids]


def order_by_priority(pool: KeyedRows, event_counts: Ints, seed: int) -> tuple[Ints, int]:
    """Return indices of `pool`, and how many to sample: random rows, then rows that inform about sparse features."""
    order = shuffle_indices(pool.positions, seed)
    is_eventless = event_counts[order] == 0
    order = order[~is_eventless | (np.cumsum(is_eventless) <= MAX_EVENTLESS_ROWS)]
    is_selected = np.arange(len(order)) < SAMPLE_ROWS
    for column in pool.payload.values():
        values = column[order]
        if not (is_present := ~np.isnan(values)).any():
            continue
        is_informative = is_present & (values != find_mode(values[is_present]))
        is_selected[np.flatnonzero(is_informative)[:MIN_INFORMATIVE_ROWS]] = True
    return np.concatenate([order[is_selected], order[~is_selected]]), min(int(is_selected.sum()), MAX_SAMPLE_ROWS)


def limit_events(source: EventSource, rows: KeyedRows, event_counts: Ints, row_count: int) -> KeyedRows:
    """Return the first `row_count` of those `rows` whose keys fit the event budget. The first key always does."""
    first_indices = np.sort(find_first_occurrences(rows.keys))
    counts = event_counts[first_indices]
    keys = rows.keys[first_indices[np.cumsum(counts) - counts < MAX_SAMPLE_EVENTS]]
    indices = np.flatnonzero(np.isin(rows.keys, keys))[:row_count]
    if source.encoder.available_at:  # Each row then has its own copy of its key's events.
        indices = indices[np.cumsum(event_counts[indices]) - event_counts[indices] < MAX_PAIRS]
    return rows.take(indices)


def fetch_events(source: EventSource, rows: KeyedRows) -> SourceSample:
    """Join `rows` to all events of their keys, in one pass over the source."""
    select_events = partial(_select_events, source.encoder.key.source_columns, np.unique(rows.keys))
    event_rows = source.table.reduce_partitions(select_events, concatenate_rows)
    events = source.encoder.encode_events(list(event_rows.columns), event_rows)
    return SourceSample(History(source.encoder.columns, rows, events), event_rows.take_positions(events.positions))


def _count_partition(key_columns: Sequence[str], keys: Hashes, rows: Rows) -> Ints:
    key_indices = find_key_indices(compute_join_keys(key_columns, rows), keys)
    return np.bincount(key_indices + 1, minlength=len(keys) + 1)[1:]


def _select_events(key_columns: Sequence[str], keys: Hashes, rows: Rows) -> Rows:
    encodable = rows.select_columns(name for name, column in rows.columns.items() if is_encodable(column))
    return encodable.take(find_key_indices(compute_join_keys(key_columns, rows), keys) >= 0)
