"""Traces the features of one panel to windows over one source column."""

from collections.abc import Iterator, Sequence
from math import log

import numpy as np
from msgspec import Struct

from leakcheck.analysis.temporal.series.definitions import OWN_ROW_STATISTICS, OffsetWindow, Statistic, WindowDefinition
from leakcheck.analysis.temporal.series.matching import (
    MIN_AGREEMENT,
    Feature,
    Match,
    compute_log_p_value,
    match_alternative,
    match_definition,
    measure_agreement,
)
from leakcheck.analysis.temporal.series.recurrences import match_recurrence
from leakcheck.analysis.temporal.series.screening import Proposal
from leakcheck.analysis.temporal.series.window_statistics import WindowStatistics
from leakcheck.stats.arrays import Floats

# The best proposals of a feature that are verified, among the valid ones and among the others.
MAX_VERIFIED_PROPOSALS = 6
# Directions alone identify a window if they all but always agree, and those of each alternative often do not.
MIN_DIRECTION_AGREEMENT = 0.995
MAX_ALTERNATIVE_DIRECTION_AGREEMENT = 0.85
# Where the source changes, a match must have this fraction of its overall agreement.
MIN_RELATIVE_CHANGE_AGREEMENT = 0.7
# About log(0.01). A less significant match explains nothing.
MAX_LOG_P_VALUE = -4.6


class Explanation(Struct, frozen=True):
    """A match that fits better than its alternatives."""

    match: Match
    log_p_value: float


def explain_feature(
    feature: Feature,
    source: WindowStatistics,
    proposals: Sequence[Proposal],
    recurrence_end: int | None,
    is_target: bool,
    tested_count: int,
) -> Explanation | None:
    """Return the definition of `feature`, preferring one that reads only the past.

    `tested_count` is the number of hypotheses, for a Bonferroni correction.
    """
    past = [proposal for proposal in proposals if not _reads_unknown_values(proposal, source)]
    others = [proposal for proposal in proposals if proposal not in past]
    past_matches = _match_proposals(feature, source, past)

    def iter_explanations() -> Iterator[Explanation]:
        for match in past_matches[:1]:
            if match.agreement >= MIN_AGREEMENT:
                yield _test_match(feature, source, match, [])
        for match in _match_proposals(feature, source, others)[:1]:
            yield _test_match(feature, source, match, past_matches)
        if recurrence_end is not None and (result := match_recurrence(feature, source, recurrence_end)):
            match, alternative = result
            rivals = [match_alternative(feature, match, other.values) for other in past_matches]
            copy = match_alternative(feature, match, source.values)
            yield Explanation(match, compute_log_p_value(feature, match, [alternative, copy], rivals))
        if is_target:
            yield from _match_directions(feature, source, proposals, past)
        for match in past_matches[:1]:
            yield _test_match(feature, source, match, [])

    corrected = (Explanation(item.match, item.log_p_value + log(tested_count)) for item in iter_explanations())
    return next((item for item in corrected if item.log_p_value < MAX_LOG_P_VALUE), None)


def _reads_unknown_values(proposal: Proposal, source: WindowStatistics) -> bool:
    """Return whether `proposal` reads a value of `source` that is unknown at the row's time."""
    return _get_latest_offset(proposal.window, proposal.statistics[0]) >= source.first_unknown_offset


def _get_latest_offset(window: OffsetWindow, statistic: Statistic) -> int:
    return max(window.end, 0) if statistic in OWN_ROW_STATISTICS else window.end


def _holds_at_source_changes(source: WindowStatistics, match: Match) -> bool:
    """Return whether `match` also holds where the latest value that it reads differs from the one before.

    Elsewhere a valid feature can equal it, which on a persistent source is in most rows.
    """
    window, rows = match.definition.window, match.tested_rows
    offset = _get_latest_offset(window, match.definition.statistic)
    latest, previous = (source.panel.read_offsets(source.values, offset - lag, window.unit, rows) for lag in (0, 1))
    is_match = match.is_match[rows][np.abs(latest - previous) > 0]
    return bool(is_match.sum() >= MIN_RELATIVE_CHANGE_AGREEMENT * match.agreement * len(is_match))


def _match_proposals(feature: Feature, source: WindowStatistics, proposals: Sequence[Proposal]) -> list[Match]:
    """Return the matches, best first. The search ends at one that is exact without a monotone link."""
    matches = []
    for proposal in proposals[:MAX_VERIFIED_PROPOSALS]:
        for statistic in proposal.statistics[: 1 if proposal.window.width == 1 else None]:
            if match := match_definition(feature, source, WindowDefinition(statistic, proposal.window)):
                if match.agreement >= MIN_AGREEMENT and match.link_kind != "monotone":
                    return [match]
                matches.append(match)
    return sorted(matches, key=lambda match: (-min(match.agreement, MIN_AGREEMENT), match.link_kind == "monotone"))


def _test_match(feature: Feature, source: WindowStatistics, match: Match, others: Sequence[Match]) -> Explanation:
    """Test `match` against the same definition one row earlier, the source itself, and `others`."""
    if not _holds_at_source_changes(source, match):
        return Explanation(match, 0)
    alternatives = (feature.panel.shift_values(match.values, -1), source.values)
    log_p_value = compute_log_p_value(
        feature,
        match,
        [match_alternative(feature, match, values) for values in alternatives],
        [match_alternative(feature, match, other.values) for other in others],
    )
    return Explanation(match, log_p_value)


def _match_directions(
    feature: Feature, source: WindowStatistics, proposals: Sequence[Proposal], past: Sequence[Proposal]
) -> Iterator[Explanation]:
    """Match an unknown statistic, such as a quantile or a mean of logs, or one that is scaled per series."""
    panel, changes = feature.panel, feature.values - feature.previous_values

    def compute_slides(window: OffsetWindow) -> Floats:
        leaving, entering = (
            panel.read_offsets(source.values, offset, window.unit, panel.indices)
            for offset in (window.start - 1, window.end)
        )
        return entering - leaving

    def compare_directions(window: OffsetWindow) -> Floats:
        products = compute_slides(window) * changes
        is_concordant = products * np.nansum(np.sign(products)) > 0
        return np.where(feature.is_change & ~np.isnan(products), is_concordant, np.nan)

    for window in [proposal.window for proposal in proposals if proposal.is_slide_score][:1]:
        concordance = compare_directions(window)
        rows = feature.select_tested_rows(~np.isnan(concordance) & panel.list_complete_masks(window)[-1])
        if not len(rows) or measure_agreement(feature, rows, concordance[rows] == 1) < MIN_DIRECTION_AGREEMENT:
            return
        windows = [OffsetWindow(window.start - 1, window.end - 1, window.unit), OffsetWindow(0, 0)]
        windows += [proposal.window for proposal in past if proposal.is_slide_score and proposal.window != window]
        alternatives = [compare_directions(other)[rows] for other in windows]
        # A distant window covers few rows, in which it may agree by chance.
        alternatives[2:] = [item for item in alternatives[2:] if 2 * np.isfinite(item).sum() >= len(rows)]
        if all(
            np.nansum(item) <= MAX_ALTERNATIVE_DIRECTION_AGREEMENT * np.isfinite(item).sum() for item in alternatives
        ):
            values = source.compute_definition(WindowDefinition("mean", window))
            is_match = (concordance == 1) | (changes == 0)
            match = Match(WindowDefinition("unknown", window), values, "monotone", is_match, rows, 1)
            yield Explanation(match, compute_log_p_value(feature, match, alternatives[:2], alternatives[2:]))
