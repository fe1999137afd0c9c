"""Proposes definitions for all features at once, by the directions in which they change from row to row.

When a window slides, its mean, sum, extremes and quantiles can only move in the direction of the value that enters
minus the value that leaves. So one sign test finds the window of all of them, whatever their scale or transform.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import compress

import numpy as np
from msgspec import Struct

from leakcheck.analysis.temporal.series.definitions import (
    OWN_ROW_STATISTICS,
    UNBOUNDED,
    OffsetWindow,
    Statistic,
    WindowUnit,
)
from leakcheck.analysis.temporal.series.grids import (
    LONG_WIDTHS,
    MAX_SHORT_WIDTH,
    MAX_WIDTH,
    WIDTHS,
    count_recent_offsets,
    list_forward_windows,
    list_windows,
    sort_windows,
)
from leakcheck.analysis.temporal.series.panel import Panel
from leakcheck.analysis.temporal.series.window_statistics import WindowStatistics
from leakcheck.core.grids import SECONDS_PER_DAY
from leakcheck.stats.arrays import Floats, Ints, Matrix
from leakcheck.stats.blockwise import BLOCK_VALUES, iter_block_slices, iter_blocks
from leakcheck.stats.hashing import hash_uniform

# The rows at which changes are compared. Chance concordance is then about 0.05.
ANCHOR_COUNT = 384
_MINUTES = (1, 2, 5, 10, 15, 30, *(60 * hours for hours in (1, 2, 3, 4, 6, 8, 12)))
_DAYS = (1, 2, 3, 5, 7, 10, 14, 15, 21, 28, 30, 45, 60, 90, 180, 365)
# The window lengths in seconds that are tried on irregular times.
DURATIONS = (10, 30, *(60 * minutes for minutes in _MINUTES), *(SECONDS_PER_DAY * days for days in _DAYS))
# The true definition scores 1, less the rows that dropped neighbors or a related statistic make discordant.
MIN_CONCORDANCE = 0.7
MIN_CONCORDANT_COUNT = 10
# Added to the row count of a score, so that of two perfect windows the one with more evidence wins.
PRIOR_ROW_COUNT = 4
# Scores this close differ only through rounding and the number of rows that their windows cover.
SCORE_TOLERANCE = 0.03
# In a column that rises this often, the directions say nothing, and those of the second differences are compared.
MIN_MONOTONE_FRACTION = 0.9
# A wide table is first screened on every sixth anchor, where chance concordance is about 0.125.
MIN_PRESCREENED_FEATURES = 100
PRESCREEN_STRIDE = 6
MIN_PRESCREEN_CONCORDANCE = 0.5

AGGREGATES: tuple[Statistic, ...] = ("mean", "sum", "max", "min", "median")


class Proposal(Struct, frozen=True):
    """A window, the statistics that it may hold, and the concordance of its changes with a feature's."""

    window: OffsetWindow
    statistics: tuple[Statistic, ...]
    score: float
    # Whether the score compares the values that enter and leave the window.
    is_slide_score: bool


class _Family(Struct, frozen=True):
    """Windows that are scored by `scored_statistic`, or if that is None by the values that enter and leave."""

    scored_statistic: Statistic | None
    statistics: tuple[Statistic, ...]
    unit: WindowUnit
    # Of shape (windows, 2): the start and the end.
    bounds: Ints


class FeatureScreen:
    """The changes of the features of a panel at its anchor rows."""

    def __init__(self, panel: Panel, features: Mapping[str, Floats], seed: int) -> None:
        self.panel, self.names, self._features = panel, list(features), features
        self.anchors = _select_anchors(panel, list(features.values()), seed)
        self.tested_count = 0
        self._values: dict[int, Floats] = {}
        self._changes: dict[int, Floats] = {}
        self._signs: dict[int, _FeatureSigns] = {}
        self._feature_families = list(_list_families(panel, _list_feature_grids()))

    def read_features(self, offset: int) -> Floats:
        """Return the features at `offset` rows from the anchors, with shape (features, anchors)."""
        if offset not in self._values:
            lows, highs = self.panel.find_ranges(offset, offset, "rows", self.anchors)
            indices = highs - 1
            table = np.array([values[indices] for values in self._features.values()])
            table[:, lows >= highs] = np.nan
            self._values[offset] = table
        return self._values[offset]

    def list_autocorrelated_names(self) -> list[str]:
        """Return the features whose correlation with their previous value exceeds about 0.5."""
        current, previous = self.read_features(0), self.read_features(-1)
        is_present = np.isfinite(current + previous)
        means = np.sum(current, axis=1, where=is_present, keepdims=True) / is_present.sum(axis=1, keepdims=True)
        changes, deviations = (np.sum((current - other) ** 2, axis=1, where=is_present) for other in (previous, means))
        return list(compress(self.names, changes < deviations))

    def propose_windows(self, source: WindowStatistics, is_target: bool) -> dict[str, list[Proposal]]:
        """Return for each feature the best past window and the best other window of each family, best first."""
        changes = np.sign(source.values - self.panel.shift_values(source.values, -1))
        order = 2 if abs(np.nansum(changes)) > MIN_MONOTONE_FRACTION * np.count_nonzero(~np.isnan(changes)) else 1
        if order not in self._changes:
            current, previous = self.read_features(0), self.read_features(-1)
            older_changes = previous - self.read_features(-2) if order == 2 else 0
            self._changes[order] = current - previous - older_changes
            self._signs[order] = _FeatureSigns(self._changes[order])
        feature_signs, proposals = self._signs[order], defaultdict(list)
        for family in _list_target_families(source) if is_target else self._feature_families:
            self.tested_count += len(family.bounds) * len(family.statistics) * len(self.names)
            changes = self._compute_changes(source, family, order)
            candidates = feature_signs.select_candidates(changes)
            if not len(candidates):
                continue
            signs = feature_signs.signs[candidates]
            totals = np.abs(signs @ _compute_signs(changes).T)
            counts = np.abs(signs) @ np.isfinite(changes).T.astype(np.float32)
            is_concordant = totals >= np.maximum(MIN_CONCORDANCE * counts, MIN_CONCORDANT_COUNT)
            scores = is_concordant * totals / (counts + PRIOR_ROW_COUNT)
            is_past = family.bounds[:, 1] < source.first_unknown_offset
            for row in np.flatnonzero(is_concordant.any(axis=1)):
                feature_index = candidates[row]
                for class_scores in (scores[row] * is_past, scores[row] * ~is_past):
                    for index in _select_windows(class_scores, changes, self._changes[order][feature_index]):
                        start, end = family.bounds[index].tolist()
                        window, score = OffsetWindow(start, end, family.unit), float(class_scores.max())
                        proposal = Proposal(window, family.statistics, score, family.scored_statistic is None)
                        proposals[self.names[feature_index]].append(proposal)
        return {name: sorted(items, key=lambda proposal: -proposal.score) for name, items in proposals.items()}

    def _compute_changes(self, source: WindowStatistics, family: _Family, order: int) -> Floats:
        """Return the differences of `order` of each window's statistic, with shape (windows, anchors)."""
        starts, ends = family.bounds.T
        if statistic := family.scored_statistic:
            values = [
                source.compute_statistic(statistic, starts[:, None], ends[:, None], family.unit, indices)
                for indices in (np.maximum(self.anchors - lag, 0) for lag in range(order, -1, -1))
            ]
            return np.asarray(np.diff(values, order, axis=0)[0])
        column = source.values if order == 1 else source.values - self.panel.shift_values(source.values, -1)
        offsets, inverse = np.unique([starts - 1, ends], return_inverse=True)
        neighbors = self.panel.read_offsets(column, offsets[:, None], family.unit, self.anchors)
        changes: Floats = neighbors[inverse[1]] - neighbors[inverse[0]]
        return changes


class _FeatureSigns:
    """The signs of the features' changes, with shape (features, anchors)."""

    def __init__(self, changes: Floats) -> None:
        self.signs = _compute_signs(changes)
        self._prescreened = np.ascontiguousarray(self.signs[:, ::PRESCREEN_STRIDE].T)
        self._min_totals = MIN_PRESCREEN_CONCORDANCE * np.abs(self._prescreened).sum(axis=0)

    def select_candidates(self, changes: Floats) -> Ints:
        """Return the features that may be concordant with a window's `changes`, judging by a subset of the anchors."""
        if len(self.signs) < MIN_PRESCREENED_FEATURES:
            return np.arange(len(self.signs))
        changes = np.ascontiguousarray(changes[:, ::PRESCREEN_STRIDE])
        coverage = np.maximum(np.isfinite(changes).mean(axis=1, keepdims=True, dtype=np.float32), 0.5)
        window_signs, totals = _compute_signs(changes) / coverage, np.zeros(len(self.signs), np.float32)
        for block in iter_block_slices(len(totals), len(changes), 4 * BLOCK_VALUES):
            products = window_signs @ self._prescreened[:, block]
            totals[block] = np.abs(products, out=products).max(axis=0, initial=0)
        return np.flatnonzero(totals >= self._min_totals)


def _select_windows(scores: Floats, changes: Floats, feature_changes: Floats) -> list[int]:
    """Return the index of the best window. Seasonal windows tie in direction, so add the best in magnitude."""
    if not scores.max():
        return []
    tied = np.flatnonzero(scores >= scores.max() - SCORE_TOLERANCE)
    products = changes[tied] * feature_changes
    norms = [
        np.sum(array**2 * np.ones_like(products), axis=1, where=np.isfinite(products))
        for array in (changes[tied], feature_changes)
    ]
    cosines = np.nan_to_num(np.nansum(products, axis=1) ** 2 / (norms[0] * norms[1]))
    return list(dict.fromkeys([int(tied[cosines.round(12).argmax()]), int(scores.argmax())]))


def _compute_signs(changes: Floats) -> Matrix:
    return ((changes > 0).view(np.int8) - (changes < 0).view(np.int8)).astype(np.float32)


def _select_anchors(panel: Panel, features: Sequence[Floats], seed: int) -> Ints:
    """Sample rows that have a predecessor, weighted so that a feature that rarely changes still has changes."""
    has_previous, weights = panel.indices[1:] > panel.series_starts[1:], np.zeros(max(len(panel) - 1, 0))
    for _, block in iter_blocks(features, np.asarray, len(panel)):
        is_change = has_previous & ((block[:, 1:] > block[:, :-1]) | (block[:, 1:] < block[:, :-1]))
        weights += 1 / np.count_nonzero(is_change, axis=1).clip(1) @ is_change
    priorities = hash_uniform(panel.rows.positions[1:], seed) / weights
    selected = np.argsort(priorities)[:ANCHOR_COUNT]
    return np.sort(selected[np.isfinite(priorities[selected])]) + 1


def _list_families(panel: Panel, grids: Sequence[_Grid]) -> Iterator[_Family]:
    max_length = int((panel.series_stops - panel.series_starts).max())
    units: tuple[WindowUnit, ...] = ("rows", "ticks") if panel.is_regular and panel.has_holes else ("rows",)
    for unit in units:
        reach = max_length if unit == "rows" else int((panel.ticks - panel.ticks[panel.series_starts]).max()) + 1
        for scored_statistic, statistics, bounds in grids:
            yield _Family(scored_statistic, statistics, unit, bounds[np.abs(bounds).max(axis=1) < reach])


def _list_target_families(source: WindowStatistics) -> Iterator[_Family]:
    panel = source.panel
    yield from _list_families(panel, _list_target_grids(count_recent_offsets(source.first_unknown_offset)))
    expanding = np.array([(-UNBOUNDED, -1), (-UNBOUNDED, 0), (0, UNBOUNDED), (1, UNBOUNDED)])
    durations = np.array(
        [
            bounds
            for length in DURATIONS
            for bounds in ((-length, -1), (1 - length, 0), (1 - length // 2, length // 2), (1, length))
        ]
    )
    statistic: Statistic
    for statistic in ("mean", "sum", "max", "min", "std"):
        statistics: tuple[Statistic, ...] = ("mean", "median") if statistic == "mean" else (statistic,)
        yield _Family(statistic, statistics, "rows", expanding)
        if not panel.is_regular:
            yield _Family(statistic, statistics, "ticks", durations)


type _Grid = tuple[Statistic | None, tuple[Statistic, ...], Ints]


@cache
def _list_target_grids(recent_count: int) -> list[_Grid]:
    all_widths = (*range(1, MAX_WIDTH + 1), *LONG_WIDTHS)
    shifts = [(sign * offset, sign * offset) for offset in (0, *all_widths) for sign in (-1, 1)]
    shifted = list_windows(WIDTHS, range(-max(recent_count, MAX_SHORT_WIDTH), MAX_SHORT_WIDTH + 1))
    slides = shifts + shifted + list_windows(all_widths, (-1, 0)) + list_forward_windows(all_widths)
    spans = [width + 1 for width in (1, *WIDTHS)]
    return [
        (None, AGGREGATES, sort_windows(slides)),
        ("std", ("std",), sort_windows(list_windows(WIDTHS, (-1, 0)) + list_forward_windows(WIDTHS))),
        (
            "difference",
            ("difference", "ratio"),
            sort_windows(list_windows(spans, (-1, 0, 1)) + [(0, span - 1) for span in spans]),
        ),
        ("deviation", OWN_ROW_STATISTICS, sort_windows(list_windows(WIDTHS[1:], (-1, 0)))),
    ]


@cache
def _list_feature_grids() -> list[_Grid]:
    """Other windows are left out: a trailing window, measured against a lag of its source, looks like any of them."""
    lags = [(-lag, -lag) for lag in (0, 1, *WIDTHS)]
    differences = [(0, width) for width in (1, *WIDTHS)] + [(-1, 1)] + list_windows(WIDTHS[:8], (0,))
    return [
        (None, AGGREGATES, sort_windows(lags + list_windows(WIDTHS, (0,)) + list_forward_windows(WIDTHS))),
        ("std", ("std",), sort_windows(list_forward_windows(WIDTHS[1:MAX_SHORT_WIDTH]))),
        ("difference", ("difference", "ratio"), sort_windows(differences)),
    ]
