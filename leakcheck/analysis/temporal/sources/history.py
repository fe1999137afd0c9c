"""Rows joined to their keys' events, on which definitions are evaluated."""

from collections.abc import Callable, Sequence
from copy import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leakcheck.analysis.temporal.sources.aggregates import build_range_query
from leakcheck.analysis.temporal.sources.definitions import EARLIEST, LATEST, Bound, Measure, Window
from leakcheck.analysis.temporal.sources.event_index import (
    EventIndex,
    JoinColumns,
    needs_pairs,
    pack_keys,
    resolve_bound,
)
from leakcheck.stats.arrays import Floats, Hashes, Ints
from leakcheck.stats.hashing import argsort_numbers
from leakcheck.tables.hash_join import KeyedRows

# The (row, event) pairs that are materialized at once. Each takes about 50 bytes.
MAX_PAIRS = 2_000_000

# Maps windows to the value of one measure in each, with shape (len(windows), row count).
type MeasureEvaluator = Callable[[Sequence[Window]], Floats]


class History:
    """The events of some rows' keys. `rows` and `events` hold their times in `payload`, under their column names."""

    def __init__(self, columns: JoinColumns, rows: KeyedRows, events: KeyedRows) -> None:
        self.columns, self.rows, self.events = columns, rows, events
        self._indexes: dict[tuple[bool, Bound | None], EventIndex] = {}

    @property
    def row_times(self) -> Floats:
        return self.rows.payload[self.columns.row_time.name]

    @cached_property
    def _block_ids(self) -> tuple[Ints, Ints]:
        """The block of each row and of each event. An event of no row's key has -1."""
        keys, row_block_ids = np.unique(self.rows.keys, return_inverse=True)
        return row_block_ids, find_key_indices(self.events.keys, keys)

    def count_matched_rows(self) -> int:
        """Return the number of rows whose key has an event."""
        row_block_ids, event_block_ids = self._block_ids
        return int(
            np.count_nonzero(np.bincount(event_block_ids + 1, minlength=len(row_block_ids) + 1)[row_block_ids + 1])
        )

    def get_index(self, window: Window = Window(EARLIEST, LATEST)) -> EventIndex:  # noqa: B008
        """Return the index in which `window` is a slice for each row. Only a sample may need pairs for that."""
        available_by = window.available_by if needs_pairs(self.columns, window) else None
        key = (window.is_by_availability, available_by)
        if key not in self._indexes and available_by:
            index = self.get_index()
            slices = index.locate_bound(EARLIEST), index.locate_bound(LATEST)
            self._indexes[key] = index.select_available(available_by, np.arange(len(self.row_times)), *slices)
        elif key not in self._indexes:
            self._indexes[key] = self._sort_events(window.is_by_availability)
        return self._indexes[key]

    def build_evaluator(self, measure: Measure, view: Window) -> MeasureEvaluator:
        """Return an evaluator for windows that differ from `view` only in `start` and `end`."""
        index = self.get_index(view)
        query_measure = index.build_query(measure)
        return lambda windows: query_measure(*index.locate_windows(windows))

    def evaluate_windows(self, measure: Measure, window: Window, limits: Sequence[Bound | None]) -> list[Floats]:
        """Return each row's `measure` in `window`, with each of `limits` as `available_by`, in bounded memory."""
        unrestricted = replace(window, available_by=None)
        evaluate = self.build_evaluator(measure, unrestricted)
        return [
            self._evaluate_available(measure, restricted, evaluate([unrestricted])[0])
            if needs_pairs(self.columns, restricted)
            else evaluate([restricted])[0]
            for restricted in (replace(window, available_by=limit) for limit in limits)
        ]

    def _evaluate_available(self, measure: Measure, window: Window, values: Floats) -> Floats:
        """Update `values`, which ignore `available_by`, in the rows whose window has an event that it may exclude."""
        assert window.available_by
        assert self.columns.available_at
        index = self.get_index()
        [starts], [ends] = index.locate_windows([window])
        last_available = build_range_query("max", index.read_column(self.columns.available_at))(starts, ends)
        affected = np.flatnonzero(
            last_available >= resolve_bound(window.available_by, self.row_times, self.columns.row_time)
        )
        batch_ids = np.cumsum((ends - starts)[affected]) // MAX_PAIRS
        for batch in np.split(affected, np.flatnonzero(np.diff(batch_ids)) + 1):
            pairs = index.select_available(window.available_by, batch, starts[batch], ends[batch])
            values[batch] = pairs.build_query(measure)(pairs.locate_bound(EARLIEST), pairs.locate_bound(LATEST))
        return values

    def _sort_events(self, is_by_availability: bool) -> EventIndex:
        """Sort by block, time, the other time column and position, so that the last of several revisions is last."""
        names = [name for name in (self.columns.available_at, self.columns.event_time) if name]
        times = [self.events.payload[name] for name in (names[::-1] if is_by_availability else names)]
        row_block_ids, event_block_ids = self._block_ids
        order = np.flatnonzero(event_block_ids >= 0)
        for column in times:
            order = order[argsort_numbers(column[order])]
        # Sorting packed integers is several times faster than a stable argsort.
        packed = np.sort(event_block_ids[order] << 32 | np.arange(len(order)))
        order = order[packed & (2**32 - 1)]
        sort_keys = pack_keys(packed >> 32, times[-1][order])
        return EventIndex(self.columns, self.events.payload, order, sort_keys, row_block_ids, self.row_times)


def find_key_indices(queries: Hashes, keys: Hashes) -> Ints:
    """Return the index of each of `queries` among the distinct `keys`, or -1. A hash table is faster than a search."""
    return np.asarray(pc.index_in(pa.array(queries), pa.array(keys)).fill_null(-1)).astype(np.int64)
