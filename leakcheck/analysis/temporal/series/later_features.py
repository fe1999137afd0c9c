"""Features that equal a centered window, a forward window or a forward difference of another feature."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from leakcheck.analysis.temporal.series.calendar_cells import RECURRING_PERIODS
from leakcheck.analysis.temporal.series.matching import Feature, Match
from leakcheck.analysis.temporal.series.screening import FeatureScreen, Proposal
from leakcheck.analysis.temporal.series.window_search import Explanation, explain_feature
from leakcheck.analysis.temporal.series.window_statistics import WindowStatistics
from leakcheck.core.patterns import compile_lazily
from leakcheck.stats.arrays import Floats, argsort_descending, find_run_starts, subsample_evenly
from leakcheck.stats.blockwise import iter_block_slices
from leakcheck.tables.time_columns import TimeColumn

# Each source costs about 10 ms, and each pair of features a little.
MAX_SOURCES = 40
# Correlations that rank the sources of a wide table are computed on this many rows.
RANKING_ROWS = 500
# They are computed for this many features at a time, which bounds their memory.
RANKING_BLOCK_FEATURES = 128
# A column is a function of the calendar, or a counter, if it behaves as one in this fraction of the rows.
MIN_DETERMINISTIC_FRACTION = 0.99
# A flag of the end of a month is a monotone function of the forward difference of any monthly column.
MIN_MONOTONE_LEVELS = 10
# The variance of a change over three rows, relative to one over one row. It is 3 for a total and 1 for white noise.
MIN_VARIANCE_RATIO = 1.3
# Refunds among withdrawals are rarer than this.
MIN_SIGN_FRACTION = 0.35
# A function of the calendar is recognized on this many rows.
CALENDAR_TEST_ROWS = 2_000

# The later values of a lag are not in the future.
_LAG_NAME = compile_lazily(
    r"(?i:(?<![a-z])(lag|prev|prior|last|past|shift|yesterday|before|opening|cum))|Lag|Prev|t-\d|_ago"
)
_LEDGER_NAME = compile_lazily(r"(?i)balance|inventory|on_?hand|total|amount|transaction|flow")


def select_sources(features: Mapping[str, Feature]) -> list[str]:
    """Return up to `MAX_SOURCES` features: those whose current or next value correlates most with another feature."""
    if len(features) <= MAX_SOURCES:
        return list(features)
    names, panel = list(features), next(iter(features.values())).panel
    indices = subsample_evenly(np.flatnonzero(panel.indices + 1 < panel.series_stops), RANKING_ROWS)
    # The standardized values and forward differences.
    levels, differences = np.empty((2, len(names), len(indices)), np.float32)
    for block in iter_block_slices(len(names), len(panel)):
        values = np.array([features[name].values for name in names[block]])
        current, following = values.take(indices, axis=1), values.take(indices + 1, axis=1)
        levels[block], differences[block] = _standardize_rows(current), _standardize_rows(following - current)
    strengths = np.zeros(len(names), np.float32)
    for block in iter_block_slices(len(names), 1, RANKING_BLOCK_FEATURES):
        # The correlations of the levels are symmetric, so only their upper triangle is computed.
        by_level, by_difference = np.abs(levels[block] @ levels[block.start :].T), np.abs(differences[block] @ levels.T)
        np.fill_diagonal(by_level, 0)
        np.fill_diagonal(by_difference[:, block], 0)
        strengths[block.start :] = np.maximum(strengths[block.start :], by_level.max(axis=0))
        strengths[block] = np.max([strengths[block], by_level.max(axis=1), by_difference.max(axis=1)], axis=0)
    return [names[index] for index in np.sort(argsort_descending(strengths)[:MAX_SOURCES])]


def _standardize_rows(values: Floats) -> Floats:
    """Center each row and scale it to norm 1. A missing value, and a constant row, become 0."""
    is_missing = np.isnan(values)
    centered = np.where(is_missing, 0, values)
    centered -= centered.sum(axis=1, keepdims=True) / np.count_nonzero(~is_missing, axis=1, keepdims=True).clip(1)
    centered[is_missing] = 0
    norms = np.sqrt(np.vecdot(centered, centered))
    scaled: Floats = centered / np.where(norms > 0, norms, 1)[:, None]
    return scaled


def explain_later_features(
    screen: FeatureScreen, features: Mapping[str, Feature], source_names: Sequence[str], time_column: TimeColumn
) -> Iterator[tuple[str, str, Explanation]]:
    """Yield (feature, source, explanation) for the `features` that no source explains by its past values alone."""

    @cache
    def screen_source(source_name: str) -> tuple[WindowStatistics, dict[str, list[Proposal]]]:
        source = WindowStatistics(screen.panel, features[source_name].values, first_unknown_offset=1)
        return source, screen.propose_windows(source, is_target=False)

    @cache
    def explain_by_source(name: str, source_name: str) -> Explanation | None:
        source, proposals = screen_source(source_name)
        if name == source_name or name not in proposals:
            return None
        tested_count = screen.tested_count * len(source_names)
        return explain_feature(features[name], source, proposals[name], None, False, tested_count)

    def is_explained_up_to(name: str, max_end: int) -> bool:
        explanations = filter(None, (explain_by_source(name, source_name) for source_name in source_names))
        return any(explanation.match.definition.window.end <= max_end for explanation in explanations)

    reported_names: set[str] = set()
    for source_name in source_names:
        source = features[source_name]
        names = [
            name
            for name, proposals in screen_source(source_name)[1].items()
            if name != source_name and name in features and any(item.window.end > 0 for item in proposals)
        ]
        if not (names and _is_current_measurement(source, time_column)):
            continue
        explanations = {name: item for name in names if (item := explain_by_source(name, source_name))}
        if any(_is_opening_balance(source, features[name], item.match) for name, item in explanations.items()):
            continue
        for name, explanation in explanations.items():
            if name in reported_names:
                continue
            level_count = len(np.unique(features[name].values))
            if explanation.match.link_kind == "monotone" and level_count < MIN_MONOTONE_LEVELS:
                continue
            if not (is_explained_up_to(name, 0) or is_explained_up_to(source_name, -1)):
                reported_names.add(name)
                yield name, source_name, explanation


def _is_current_measurement(source: Feature, time_column: TimeColumn) -> bool:
    """Return whether the next value of `source` is presumably unknown at the row's time."""
    return not (
        _LAG_NAME.search(source.name)
        or _has_leading_missing_values(source)
        or _is_running_total(source)
        or _is_sinusoid(source)
        or (time_column.is_datetime and _is_calendar_field(source, time_column))
    )


def _is_opening_balance(source: Feature, feature: Feature, match: Match) -> bool:
    """Return whether `source` may be the total of `feature` over earlier rows, rather than `feature` its difference.

    The two readings give the same equation. But an amount is known in the last row of a series, and its total persists.
    """
    panel, definition = source.panel, match.definition
    if definition.statistic not in ("difference", "ratio") or (definition.window.start, definition.window.end) != (
        0,
        1,
    ):
        return False
    if (
        not np.nan_to_num(feature.values[panel.indices + 1 == panel.series_stops]).any()
        and feature.is_change.mean() > 0.5
    ):
        return False
    # Deposits or withdrawals mostly have one sign. Values cannot tell a net amount from a change, so the names decide.
    baseline = np.nanmedian(feature.values).round().clip(0, 1) if definition.statistic == "ratio" else 0
    sign_fractions = float((feature.values > baseline).mean()), float((feature.values < baseline).mean())
    has_both_signs = min(sign_fractions) > MIN_SIGN_FRACTION * sum(sign_fractions)
    if has_both_signs and not _LEDGER_NAME.search(f"{source.name} {feature.name}"):
        return False
    changes, long_changes = (source.values - panel.shift_values(source.values, -lag) for lag in (1, 3))
    return not np.nanvar(long_changes) < MIN_VARIANCE_RATIO * np.nanvar(changes)


def _has_leading_missing_values(source: Feature) -> bool:
    """Return whether every series starts with a missing value, as a lag does, although most values are present."""
    is_missing = np.isnan(source.values)
    is_first = source.panel.row_numbers == 0
    return bool(is_missing[is_first].all() and not is_missing[source.panel.series_stops - 1].all())


def _is_running_total(source: Feature) -> bool:
    """Return whether `source` never falls. The forward difference of a total of earlier rows is the row's amount."""
    return bool(
        (source.values < source.previous_values).sum() <= (1 - MIN_DETERMINISTIC_FRACTION) * source.is_change.sum()
    )


def _is_sinusoid(source: Feature) -> bool:
    """Return whether the neighbors' sum is linear in the value, which holds for a sinusoid of any period."""
    neighbor_sums = source.previous_values + source.panel.shift_values(source.values, 1)
    is_present = np.isfinite(neighbor_sums + source.values)
    values, neighbor_sums = source.values[is_present], neighbor_sums[is_present]
    design = np.column_stack([values, np.ones(len(values))])
    residuals = np.abs(design @ np.linalg.lstsq(design, neighbor_sums)[0] - neighbor_sums)
    tolerance = 4 * source.precision.compute_error_bound(values) + 1e-3 * values.std()
    # Integers that change slowly would pass within their rounding error.
    return bool(source.precision.half_step < 0.01 * values.std() and (residuals <= tolerance).mean() > 0.9)


def _is_calendar_field(source: Feature, time_column: TimeColumn) -> bool:
    """Return whether `source` is a function of a recurring period, such as the weekday or the month."""
    rows = subsample_evenly(source.panel.indices, CALENDAR_TEST_ROWS)
    times, values = time_column.to_local_time(source.panel.times[rows]), source.values[rows]
    for compute_periods in RECURRING_PERIODS.values():
        periods = compute_periods(times)
        order = np.lexsort((values, periods))
        period_count = len(find_run_starts(periods[order]))
        conflict_count = np.count_nonzero((np.diff(periods[order]) == 0) & (np.diff(values[order]) > 0))
        if not conflict_count and period_count < len(times) / 2:
            return True
    return False
