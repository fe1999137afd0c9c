"""Proposes definitions by their values in a few rows.

On a seasonal or trending target many windows change in the same direction, but only one has the feature's values.
"""

from functools import cache, cached_property

import numpy as np

from leakcheck.analysis.temporal.series.definitions import UNBOUNDED, OffsetWindow, Statistic
from leakcheck.analysis.temporal.series.grids import (
    MAX_WIDTH,
    SHORT_WIDTHS,
    WIDTHS,
    count_recent_offsets,
    list_forward_windows,
    list_windows,
    sort_windows,
)
from leakcheck.analysis.temporal.series.links import RELATIVE_TOLERANCE
from leakcheck.analysis.temporal.series.matching import Feature
from leakcheck.analysis.temporal.series.screening import Proposal
from leakcheck.analysis.temporal.series.window_statistics import WindowStatistics
from leakcheck.stats.arrays import Floats, Ints
from leakcheck.stats.hashing import hash_uniform

ANCHOR_COUNT = 32
# A window is proposed if it has the feature's value at this fraction of the anchors. Others may have lost rows.
MIN_HIT_FRACTION = 0.5
MIN_HIT_COUNT = 6
# Windows that tie at the anchors are compared before and after this many changes of the feature.
TIE_BREAK_CHANGES = 24
# On a smooth source, a shift equals a median or an extreme in most rows.
MAX_PROPOSALS = 2


class ValueScreen:
    """The statistics of every window over one source, at anchor rows. They are computed on first use."""

    def __init__(self, source: WindowStatistics, seed: int) -> None:
        self._source, panel = source, source.panel
        # Rows with a long history are preferred, since the first rows of a series may have been dropped.
        weights = np.minimum(panel.row_numbers + 1, MAX_WIDTH) ** 2
        self._ranked_rows = np.argsort(hash_uniform(panel.rows.positions, seed) / weights)
        self._anchors = self._ranked_rows[:ANCHOR_COUNT]
        self._grids = _list_grids(count_recent_offsets(source.first_unknown_offset))

    @cached_property
    def _tables(self) -> list[tuple[Statistic, Ints, Floats]]:
        """For each statistic its windows, and its values with shape (anchors, windows)."""
        panel, tables = self._source.panel, []
        max_length = (panel.series_stops - panel.series_starts).max()
        for statistic, bounds in self._grids:
            bounds = bounds[(np.abs(bounds).max(axis=1) < max_length) | (bounds[:, 0] == -UNBOUNDED)]
            values = self._source.compute_statistic(
                statistic, bounds[:, 0], bounds[:, 1], "rows", self._anchors[:, None]
            )
            tables.append((statistic, bounds, values))
        return tables

    def count_windows(self) -> int:
        """Return the number of definitions that one feature is compared with."""
        return sum(len(bounds) for _, bounds in self._grids)

    def propose_windows(self, feature: Feature) -> list[Proposal]:
        """Return the past windows and the other windows that most often equal `feature` or its exponential."""
        min_count = max(MIN_HIT_FRACTION * np.isfinite(feature.values[self._anchors]).sum(), MIN_HIT_COUNT)
        counts = [_count_hits(feature, self._anchors, table, statistic) for statistic, _, table in self._tables]
        # Wide extremes, and all statistics of a sparse source, differ mostly in the rows where the feature changes.
        # They are drawn at random, since every second change of a flag is a rise.
        changes = self._ranked_rows[feature.is_change[self._ranked_rows]][:TIE_BREAK_CHANGES]
        rows, proposals = np.concatenate([changes - 1, changes]), []
        for is_past in (True, False):
            class_counts = [
                item * ((table[1][:, 1] < self._source.first_unknown_offset) == is_past)
                for item, table in zip(counts, self._tables, strict=True)
            ]
            best_count, candidates = max(item.max(initial=0) for item in class_counts), []
            for (statistic, bounds, _), item in zip(self._tables, class_counts, strict=True):
                if best_count >= min_count and len(tied := bounds[item == best_count]):
                    table = self._source.compute_statistic(statistic, tied[:, 0], tied[:, 1], "rows", rows[:, None])
                    scores = _count_hits(feature, rows, table, statistic) / len(rows)
                    window = OffsetWindow(*tied[scores.argmax()].tolist())
                    if window.width > 1 or statistic == "mean":
                        candidates.append(Proposal(window, (statistic,), float(scores.max()), is_slide_score=False))
            proposals += sorted(candidates, key=lambda proposal: -proposal.score)[:MAX_PROPOSALS]
        return [proposal for proposal in proposals if proposal.score >= MIN_HIT_FRACTION]


def _count_hits(feature: Feature, rows: Ints, table: Floats, statistic: Statistic) -> Ints:
    """Return for each column of `table` the number of `rows` in which the feature is that value or a usual spelling."""
    values = feature.values[rows]
    errors = feature.precision.compute_error_bound(values) + RELATIVE_TOLERANCE * feature.spread
    intervals = np.array([values - errors, values + errors])
    # These are log, log1p, pct_change and diff(-1).
    variants = [intervals, np.exp(intervals), np.expm1(intervals)]
    variants += {"ratio": [intervals + 1], "difference": [-intervals[::-1]]}.get(statistic, [])
    minima, maxima = np.fmin.reduce(table, axis=1, initial=np.inf), np.fmax.reduce(table, axis=1, initial=-np.inf)
    counts = np.zeros(table.shape[1], np.int64)
    for lows, highs in variants:
        if np.count_nonzero((lows <= maxima) & (minima <= highs)) >= MIN_HIT_COUNT:
            is_hit = (lows[:, None] <= table) & (table <= highs[:, None])
            counts = np.maximum(counts, is_hit.view(np.uint8).sum(axis=0, dtype=np.uint8))
    return counts


@cache
def _list_grids(recent_count: int) -> list[tuple[Statistic, Ints]]:
    ends, all_widths = range(-recent_count, 2), range(1, MAX_WIDTH + 1)
    windows = list_windows((1, *WIDTHS), ends) + list_windows(all_widths, (-1, 0)) + list_forward_windows(WIDTHS)
    aggregates = sort_windows(windows + [(-UNBOUNDED, end) for end in ends])
    spans = [width + 1 for width in (1, *WIDTHS)]
    contrasts = list_windows(spans, ends) + list_windows(all_widths[1:], (0,)) + [(0, span - 1) for span in spans]
    # A median takes time in proportion to its width.
    medians = list_windows(SHORT_WIDTHS, ends[-9:]) + list_windows(WIDTHS, (-1, 0)) + list_forward_windows(SHORT_WIDTHS)
    return [
        ("mean", aggregates),
        ("sum", aggregates),
        ("min", aggregates),
        ("max", aggregates),
        ("std", aggregates),
        ("median", sort_windows(medians)),
        ("difference", sort_windows(contrasts)),
        ("ratio", sort_windows(contrasts)),
    ]
