"""The target's history in each series, and as-of lookups of its latest known value."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from msgspec import Struct

from leakcheck.analysis.evaluation.seasons import Season
from leakcheck.spec.durations import Duration
from leakcheck.stats.arrays import MAX_MAGNITUDE, Bools, Floats, Hashes, Ints, compute_dense_ranks
from leakcheck.stats.hashing import combine_hashes
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.hash_join import KeyedRows
from leakcheck.tables.rows import Rows
from leakcheck.tables.target import Target
from leakcheck.tables.time_columns import TimeColumn


def combine_group_keys(group_keys: Hashes) -> Hashes:
    """Return one key per series from `group_keys` of shape (rows, group columns). No column gives a single series."""
    return combine_hashes(group_keys.T, len(group_keys))


class SeriesReader(Struct, frozen=True):
    """Reads the labeled and timed rows of `segment_ids`, keyed by series."""

    target: Target
    grouping: Grouping
    time_column: TimeColumn
    outcome_column: TimeColumn | None
    horizon: Duration | None
    segment_ids: tuple[int, ...]

    @property
    def column_names(self) -> set[str]:
        time_names = [column.name for column in (self.time_column, self.outcome_column) if column]
        return {self.target.name, *self.grouping.columns, *time_names}

    def emit_rows(self, rows: Rows) -> KeyedRows:
        """Return each row's value and time, and `usable_from`: the earliest time whose forecast may use the value."""
        values, times = self.target.read_values(rows), self.time_column.read_times(rows)
        is_used = rows.is_in_segments(self.segment_ids) & ~np.isnan(values) & np.isfinite(times)
        rows, values, times = rows.take(is_used), values[is_used], times[is_used]
        known_times = np.maximum(times, self.outcome_column.read_times(rows)) if self.outcome_column else times
        is_known = np.isfinite(known_times)
        usable_from = np.full(len(rows), np.inf)
        usable_from[is_known] = self.time_column.shift_times(known_times[is_known], self.horizon or Duration(), 1)
        payload = {
            "value": np.clip(values, -MAX_MAGNITUDE, MAX_MAGNITUDE),
            "time": times,
            "usable_from": np.maximum(usable_from, np.nextafter(times, np.inf)),
        }
        keys = combine_group_keys(self.grouping.compute_keys(rows).T)
        return KeyedRows(keys, rows.positions, rows.segment_ids, payload)


def sort_by_series_and_time(rows: KeyedRows) -> KeyedRows:
    """Return the entries of `SeriesReader.emit_rows` in the order that `SeriesHistory` needs."""
    return rows.take(np.lexsort((rows.payload["time"], rows.keys)))


class SeriesHistory(Struct, frozen=True, dict=True):
    """Whole series, sorted by key and then by time."""

    rows: KeyedRows
    time_column: TimeColumn

    @cached_property
    def series_ids(self) -> Ints:
        sizes = self.rows.compute_block_sizes()
        return np.repeat(np.arange(len(sizes)), sizes)

    def mask_segments(self, segment_ids: Iterable[int]) -> Bools:
        """Return a mask of the rows in `segment_ids`."""
        return np.isin(self.rows.segment_ids, list(segment_ids))

    def mask_sources(self, segment_ids: Iterable[int]) -> Bools:
        """Like `mask_segments`, without the rows that share their series and time, whose value is ambiguous."""
        is_source = self.mask_segments(segment_ids)
        earlier, later = self._find_consecutive_pairs(is_source)
        is_tie = self.rows.payload["time"][earlier] == self.rows.payload["time"][later]
        is_source[earlier[is_tie]] = is_source[later[is_tie]] = False
        return is_source

    def compute_intervals(self, is_source: Bools) -> Floats:
        """Return the time between each two consecutive source rows of a series."""
        earlier, later = self._find_consecutive_pairs(is_source)
        intervals: Floats = self.rows.payload["time"][later] - self.rows.payload["time"][earlier]
        return intervals

    def compute_scales(self, is_source: Bools) -> Floats:
        """Return for each row its series' mean absolute change between consecutive source rows, or NaN if none."""
        earlier, later = self._find_consecutive_pairs(is_source)
        changes = np.abs(self.rows.payload["value"][later] - self.rows.payload["value"][earlier])
        series_count = int(self.series_ids.max(initial=0)) + 1
        counts = np.bincount(self.series_ids[later], minlength=series_count)
        totals = np.bincount(self.series_ids[later], changes, series_count)
        mean_changes: Floats = (totals / np.where(counts > 0, counts, np.nan))[self.series_ids]
        return mean_changes

    def build_index(self, season: Season | None) -> AsOfIndex:
        """Return the index of each series, or with `season` of each phase of each series."""
        times, chain_ids = self.rows.payload["time"], self.series_ids
        if season:
            phases = season.compute_phases(self.time_column.to_local_time(times))
            chain_ids = compute_dense_ranks(chain_ids * season.phase_count + phases)
        distinct_times, time_ranks = np.unique(times, return_inverse=True)
        offsets = chain_ids * (len(distinct_times) + 1)
        usable_keys = offsets + np.searchsorted(distinct_times, self.rows.payload["usable_from"])
        usable_order = np.argsort(usable_keys, kind="stable")
        usable_counts = np.searchsorted(usable_keys[usable_order], offsets + time_ranks, side="right")
        time_order = np.argsort(chain_ids, kind="stable")
        time_indices = np.argsort(time_order, kind="stable")[usable_order]
        return AsOfIndex(self.rows.payload["value"], chain_ids, time_order, usable_order, time_indices, usable_counts)

    def _find_consecutive_pairs(self, mask: Bools) -> tuple[Ints, Ints]:
        indices = np.flatnonzero(mask)
        is_same_series = np.diff(self.series_ids[indices]) == 0
        return indices[:-1][is_same_series], indices[1:][is_same_series]


class AsOfIndex(Struct, frozen=True):
    """Finds the latest usable row of each row's chain: its series, or its phase of the series."""

    values: Floats
    chain_ids: Ints
    # The rows by chain and time, and by chain and `usable_from`. Late outcomes make the two differ.
    time_order: Ints
    usable_order: Ints
    # The index in `time_order` of each entry of `usable_order`.
    time_indices: Ints
    # For each row, the length of the prefix of `usable_order` that ends with the rows that it may use.
    usable_counts: Ints

    def find_latest_values(self, is_source: Bools) -> Floats:
        """Return for each row the value of the latest source row that it may use, or NaN."""
        candidates = np.append(-1, np.where(is_source[self.usable_order], self.time_indices, -1))
        latest = np.maximum.accumulate(candidates)[self.usable_counts]
        indices = self.time_order[latest]
        values: Floats = np.where(
            (latest >= 0) & (self.chain_ids[indices] == self.chain_ids), self.values[indices], np.nan
        )
        return values
