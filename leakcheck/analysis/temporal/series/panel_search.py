"""Searches the series of one key for features that read unknown values."""

from collections.abc import Iterator, Mapping
from copy import replace
from math import ceil

import numpy as np
from msgspec import Struct

from leakcheck.analysis.temporal.series.definitions import OWN_ROW_STATISTICS, LeakCause, MatchExamples, SeriesLeak
from leakcheck.analysis.temporal.series.later_features import explain_later_features, select_sources
from leakcheck.analysis.temporal.series.matching import Feature
from leakcheck.analysis.temporal.series.panel import TICK_TOLERANCE, Panel
from leakcheck.analysis.temporal.series.screening import FeatureScreen
from leakcheck.analysis.temporal.series.target_search import explain_by_target
from leakcheck.analysis.temporal.series.window_search import Explanation
from leakcheck.analysis.temporal.series.window_statistics import WindowStatistics
from leakcheck.spec.durations import Duration
from leakcheck.stats.arrays import MAX_MAGNITUDE, Bools, Floats
from leakcheck.tables.column_values import CategoryColumn
from leakcheck.tables.rows import Rows
from leakcheck.tables.target import Target
from leakcheck.tables.time_columns import TimeColumn

# A window reads unknown values if it does so in this fraction of the rows. Fewer may be misordered ties.
MIN_LATE_FRACTION = 0.5
MIN_RECENT_FRACTION = 0.02


class PanelSearch(Struct):
    """The search within one key. It adds the features that it traces, valid or not, to `explained_names`."""

    panel: Panel
    time_column: TimeColumn
    target: Target | None
    horizon: Duration | None
    explained_names: set[str]
    # These three are as in `SeriesLeaks`.
    unsearched_source_count: int = 0
    unscreened_count: int = 0
    horizon_steps: int = 0

    def find_leaks(self, names: list[str], seed: int) -> Iterator[SeriesLeak]:
        features = {
            name: Feature(name, _read_feature(self.panel.rows, name, self.target), self.panel)
            for name in names
            if name not in self.explained_names and name not in self.panel.key
        }
        features = {name: feature for name, feature in features.items() if feature.is_searchable}
        if not features:
            return
        screen = FeatureScreen(self.panel, {name: feature.values for name, feature in features.items()}, seed)
        if self.target:
            yield from self._find_target_leaks(screen, features, self.target, seed)
        features = {name: feature for name, feature in features.items() if name not in self.explained_names}
        if len(features) > 1:
            sources = select_sources(features)
            self.unsearched_source_count = len(features) - len(sources)
            for name, source, explanation in explain_later_features(screen, features, sources, self.time_column):
                self.explained_names.add(name)
                yield from self._build_leak(features[name], source, explanation, is_target=False)

    def _find_target_leaks(
        self, screen: FeatureScreen, features: Mapping[str, Feature], target: Target, seed: int
    ) -> Iterator[SeriesLeak]:
        values = _drop_huge_values(target.read_values(self.panel.rows))
        source = WindowStatistics(self.panel, values, -self._count_recent_ticks())
        self.horizon_steps = 1 - source.first_unknown_offset
        explanations, self.unscreened_count = explain_by_target(screen, features, source, bool(self.horizon), seed)
        for name, explanation in explanations.items():
            self.explained_names.add(name)
            yield from self._build_leak(features[name], target.name, explanation, is_target=True)

    def _build_leak(
        self, feature: Feature, source: str, explanation: Explanation, is_target: bool
    ) -> Iterator[SeriesLeak]:
        """Yield the leak that `explanation` implies, if any."""
        panel, match = self.panel, explanation.match
        window = match.definition.window
        lows, highs = panel.find_ranges(window.start, window.end, window.unit, panel.indices)
        latest_times = np.where(lows < highs, panel.times[highs - 1], np.nan)
        has_own_row = window.start <= 0 <= window.end or match.definition.statistic in OWN_ROW_STATISTICS
        is_later = latest_times > panel.times
        cause: LeakCause
        if window.end > 0 and is_later[match.is_match].mean() >= MIN_LATE_FRACTION:
            cause, is_leaky = ("later-target" if is_target else "later-feature"), is_later
        elif is_target and has_own_row:
            cause, is_leaky = "own-target", match.is_match
        elif is_target and self.horizon and self.time_column.is_datetime:
            cause, is_leaky = "recent-target", self._is_within_horizon(latest_times, self.horizon)
        else:
            return
        if is_leaky[match.is_match].mean() >= MIN_RECENT_FRACTION:
            rows = match.tested_rows
            examples = MatchExamples(
                feature.values[rows], match.values[rows], panel.shift_values(match.values, -1)[rows]
            )
            yield SeriesLeak(
                feature.name,
                source,
                panel.key,
                match.definition,
                match.link_kind,
                cause,
                np.sort(panel.rows.positions[match.is_match & is_leaky]),
                int(np.isfinite(feature.values).sum()),
                len(panel) < panel.population_size,
                explanation.log_p_value,
                examples,
                panel.tick_length,
            )

    def _count_recent_ticks(self) -> int:
        """Return the number of ticks before a row whose targets `horizon` forbids, or 0 on irregular times."""
        if not (self.horizon and self.time_column.is_datetime and self.panel.is_regular):
            return 0
        times = self.panel.times[:1]
        length = float(self.time_column.shift_times(times, self.horizon, 1)[0] - times[0])
        return max(ceil(length / self.panel.tick_length - TICK_TOLERANCE) - 1, 0)

    def _is_within_horizon(self, latest_times: Floats, horizon: Duration) -> Bools:
        """Adding the horizon, unlike subtracting it, takes the end of a month to no later than the end of the next."""
        tolerance = TICK_TOLERANCE * self.panel.tick_length
        usable_times = self.time_column.shift_times(np.nan_to_num(latest_times), horizon, 1)
        return (usable_times > self.panel.times + tolerance) & ~np.isnan(latest_times)


def _read_feature(rows: Rows, name: str, target: Target | None) -> Floats:
    """Return a numeric feature's values, or for strings the indices of the target's classes."""
    if isinstance(rows.columns[name], CategoryColumn) and target:
        return replace(target, name=name).read_values(rows)
    return _drop_huge_values(rows.get_numbers(name))


def _drop_huge_values(values: Floats) -> Floats:
    is_huge = np.abs(values) >= MAX_MAGNITUDE
    return np.where(is_huge, np.nan, values) if is_huge.any() else values
