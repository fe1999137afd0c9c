"""Traces the features of one panel to definitions over its target, or over the logarithm of its target."""

from collections.abc import Iterator, Mapping, Sequence
from copy import replace

import numpy as np

from leakcheck.analysis.temporal.series.grids import count_recent_offsets
from leakcheck.analysis.temporal.series.matching import ExponentiatedFeature, Feature
from leakcheck.analysis.temporal.series.recurrences import propose_recurrences
from leakcheck.analysis.temporal.series.screening import FeatureScreen, Proposal
from leakcheck.analysis.temporal.series.value_screening import ValueScreen
from leakcheck.analysis.temporal.series.window_search import Explanation, explain_feature
from leakcheck.analysis.temporal.series.window_statistics import WindowStatistics

# The values of this many features are screened, at about 2 ms each. The sign test covers all features.
MAX_VALUE_SCREENED_FEATURES = 150
# A window that has the value of a feature this often is verified before those that only have its directions.
MIN_PREFERRED_SCORE = 0.85
# A feature needs this many changes at the anchors, or else gets anchors that it shares with fewer features.
MIN_ANCHORED_CHANGES = 40
MAX_SCREEN_COUNT = 3
# A logarithm that was rounded to fewer than two decimals cannot be inverted.
MAX_LOG_ERROR = 0.01


def explain_by_target(
    screen: FeatureScreen, features: Mapping[str, Feature], source: WindowStatistics, has_horizon: bool, seed: int
) -> tuple[dict[str, Explanation], int]:
    """Return the explanation of each of `features` that equals a definition over the target `source`.

    Also return the number of features that `MAX_VALUE_SCREENED_FEATURES` left to the sign test alone.
    """
    screens = [screen]
    while len(screens) < MAX_SCREEN_COUNT and (names := _list_rarely_changing_names(screens[-1], features)):
        screens.append(FeatureScreen(screen.panel, {name: features[name].values for name in names}, seed))
    proposals: dict[str, list[Proposal]] = {}
    for item in screens:
        proposals |= item.propose_windows(source, is_target=True)
    ends, value_screen = _propose_ends(screen, source, has_horizon), ValueScreen(source, seed)
    # Most windows that the sign test misses are wide, so their statistics are autocorrelated.
    other_names = screen.list_autocorrelated_names() if len(features) > MAX_VALUE_SCREENED_FEATURES else screen.names
    valued_names = list(dict.fromkeys([*proposals, *ends, *other_names]))[:MAX_VALUE_SCREENED_FEATURES]
    tested_count = sum(item.tested_count for item in screens) + value_screen.count_windows() * len(valued_names)
    explanations = {}
    for name in dict.fromkeys([*valued_names, *proposals, *ends]):
        candidates = value_screen.propose_windows(features[name]) if name in valued_names else []
        best = [proposal for proposal in candidates if proposal.score >= MIN_PREFERRED_SCORE]
        others = [proposal for proposal in candidates + proposals.get(name, []) if proposal not in best]
        candidates = best + sorted(others, key=lambda proposal: -proposal.score)
        if explanation := explain_feature(features[name], source, candidates, ends.get(name), True, tested_count):
            explanations[name] = explanation
    unexplained = [
        features[name]
        for name in valued_names
        if name not in explanations or explanations[name].match.definition.statistic == "unknown"
    ]
    explanations.update(_explain_logarithms(screen, unexplained, source, has_horizon, tested_count, seed))
    unscreened_count = len(features.keys() - {*valued_names, *explanations})
    return {name: explanations[name] for name in features if name in explanations}, unscreened_count


def _propose_ends(screen: FeatureScreen, source: WindowStatistics, has_horizon: bool) -> dict[str, int]:
    """A running statistic of the past matters only to a horizon, and its fit is costly."""
    recent_count = count_recent_offsets(source.first_unknown_offset) if has_horizon else 1
    ends = propose_recurrences(screen, source, (0, 1, *range(-1, -recent_count - 1, -1)))
    return {name: end for name, end in ends.items() if has_horizon or end >= 0}


def _explain_logarithms(
    screen: FeatureScreen,
    features: Sequence[Feature],
    source: WindowStatistics,
    has_horizon: bool,
    tested_count: int,
    seed: int,
) -> Iterator[tuple[str, Explanation]]:
    """Yield the `features` that equal a statistic of log1p(`source`), or the logarithm of a running mean of it."""
    logs = np.log1p(source.values)
    if not np.isfinite(logs).any() or np.nanmin(source.values) <= -1:
        return
    bound = np.nanmax(np.abs(logs)) + MAX_LOG_ERROR
    features = [feature for feature in features if np.nanmax(np.abs(feature.values)) <= bound]
    if not features:
        return
    log_source = WindowStatistics(source.panel, logs, source.first_unknown_offset)
    ends, value_screen = _propose_ends(screen, log_source, has_horizon), ValueScreen(log_source, seed)
    for feature in features:
        end = ends.get(feature.name)
        item = explain_feature(feature, log_source, value_screen.propose_windows(feature), end, True, tested_count)
        if item and item.match.link_kind == "identity":
            definition = replace(item.match.definition, is_source_logged=True)
            yield feature.name, replace(item, match=replace(item.match, definition=definition))
            continue
        log_error = float(np.nanmax(feature.precision.compute_error_bound(feature.values)))
        if end is None or log_error > MAX_LOG_ERROR:
            continue
        inverse = ExponentiatedFeature(feature.name, np.expm1(feature.values), feature.panel, log_error)
        if item := explain_feature(inverse, source, [], end, True, tested_count):
            yield feature.name, replace(item, match=replace(item.match, link_kind="logarithm"))


def _list_rarely_changing_names(screen: FeatureScreen, features: Mapping[str, Feature]) -> list[str]:
    """Return the features of `screen` that more anchors would help, or none if that holds for all of them."""
    change_counts = np.count_nonzero(np.abs(screen.read_features(0) - screen.read_features(-1)) > 0, axis=1)
    names = [
        name
        for name, count in zip(screen.names, change_counts.tolist(), strict=True)
        if count < MIN_ANCHORED_CHANGES and count < features[name].is_change.sum()
    ]
    return names if len(names) < len(screen.names) else []
