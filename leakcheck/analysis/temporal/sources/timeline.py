"""Counts the sampled events of a leak's late rows by their offset from the row's time."""

import numpy as np
from msgspec import Struct

from leakcheck.analysis.temporal.sources.definitions import DEADLINE, EARLIEST, LATEST
from leakcheck.analysis.temporal.sources.event_index import expand_slices, resolve_bound
from leakcheck.analysis.temporal.sources.history import MAX_PAIRS
from leakcheck.analysis.temporal.sources.tracing import FeatureTrace
from leakcheck.stats.arrays import Bools, Floats


class EventOffsets(Struct, frozen=True):
    """One entry per (sampled late row, event of its key that passes the filter)."""

    offsets: Floats
    is_read: Bools
    is_late: Bools
    row_count: int


def list_event_offsets(trace: FeatureTrace) -> EventOffsets:
    """Return the events of the sampled late rows of `trace`. A first or last value reads only one of them."""
    history, measure, window = trace.history, trace.definition.measure, trace.definition.window
    index, columns = history.get_index(window), history.columns
    rows = np.flatnonzero(np.isin(history.rows.positions, trace.late_positions))
    starts, ends = index.locate_bound(EARLIEST)[rows], index.locate_bound(LATEST)[rows]
    row_count = int(np.searchsorted(np.cumsum(ends - starts), MAX_PAIRS)) + 1
    pair_rows, indices = expand_slices(starts[:row_count], ends[:row_count])
    pair_rows = rows[pair_rows]
    if category := measure.filter:
        is_kept = category.match_events(index.read_column(category.column)[indices])
        pair_rows, indices = pair_rows[is_kept], indices[is_kept]
    [window_starts], [window_ends] = index.locate_windows([window])
    is_read = (indices >= window_starts[pair_rows]) & (indices < window_ends[pair_rows])
    if measure.aggregate in ("last", "latest", "since_last", "days_since_last"):
        is_read &= ~np.append(is_read[1:] & (pair_rows[1:] == pair_rows[:-1]), False)
    elif measure.aggregate in ("first", "since_first"):
        is_read &= ~np.append(False, is_read[:-1] & (pair_rows[1:] == pair_rows[:-1]))
    deadlines = resolve_bound(DEADLINE, history.row_times, columns.row_time)
    return EventOffsets(
        index.read_column(columns.event_time)[indices] - history.row_times[pair_rows],
        is_read,
        index.read_column(columns.available_at or columns.event_time)[indices] > deadlines[pair_rows],
        min(row_count, len(rows)),
    )
