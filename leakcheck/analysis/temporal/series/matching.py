"""Verifies a definition against a feature, and tests it against alternatives that would not be leaks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np
from msgspec import Struct

from leakcheck.analysis.temporal.series.definitions import LinkKind, WindowDefinition
from leakcheck.analysis.temporal.series.links import AffineLink, Link, fit_links
from leakcheck.analysis.temporal.series.panel import Panel
from leakcheck.analysis.temporal.series.window_statistics import WindowStatistics
from leakcheck.stats.arrays import Bools, Floats, Ints, subsample_evenly
from leakcheck.stats.information import bound_sign_test
from leakcheck.stats.precision import Precision, infer_precision

# The rows in which the feature changes, and those in which it does not, are each subsampled to this many.
MAX_TESTED_ROWS = 600
MIN_TESTED_ROWS = 10
# A forecast of a discrete target can be right in most rows, so a match must be all but exact.
MIN_AGREEMENT = 0.97
# No forecast equals a statistic of several values in this fraction of the rows, if the alternatives rarely do.
MIN_PARTIAL_AGREEMENT = 0.5
MAX_CHANCE_AGREEMENT = 0.1
# A definition must have less than this fraction of the mismatches of each alternative.
MAX_MISMATCH_RATIO = 0.2
# However rare an event is, a forecast is taken to guess its row this often.
MIN_WIN_CHANCE = 0.1
# Unrelated neighbors are out of order half of the time, and a mismatched row puts about one pair out of order.
MAX_INVERSION_FRACTION = 0.2


@dataclass(frozen=True)
class Feature:
    """A numeric column of a panel."""

    name: str
    values: Floats
    panel: Panel

    @cached_property
    def precision(self) -> Precision:
        return infer_precision(self.values)

    @cached_property
    def spread(self) -> float:
        """The standard deviation of the values."""
        return float(np.nanstd(self.values))

    @cached_property
    def previous_values(self) -> Floats:
        return self.panel.shift_values(self.values, -1)

    @cached_property
    def is_change(self) -> Bools:
        """A mask of the rows in which the value differs from the previous row's."""
        return np.abs(self.values - self.previous_values) > 0

    @cached_property
    def has_unit_steps(self) -> bool:
        """Whether most changes are one unit in the last decimal, as in a counter or a calendar field."""
        changes = np.abs(self.values - self.previous_values)[self.is_change]
        return bool(np.median(changes) < 3 * self.precision.half_step)

    @property
    def is_searchable(self) -> bool:
        """Whether the feature changes often enough to be traced, and is not a row counter."""
        first_values = self.values[: min(self.panel.series_stops[0], 4 * MIN_TESTED_ROWS)]
        if len({change for change in np.diff(first_values).tolist() if abs(change) > 0}) > MIN_TESTED_ROWS:
            return True  # This spares most columns of a wide table a full pass.
        changes = (self.values - self.previous_values)[self.is_change]
        return len(changes) >= MIN_TESTED_ROWS and bool(changes.min() < changes.max() or self.is_change.mean() < 0.5)

    def select_tested_rows(self, is_usable: Bools) -> Ints:
        """Return a subsample of the rows in `is_usable` that have a value, with all changes if those are rare."""
        is_usable = is_usable & ~np.isnan(self.values)
        masks = (is_usable & self.is_change, is_usable & ~self.is_change)
        return np.sort(np.concatenate([subsample_evenly(np.flatnonzero(mask), MAX_TESTED_ROWS) for mask in masks]))


@dataclass(frozen=True)
class ExponentiatedFeature(Feature):
    """The expm1 of a feature. Its absolute error `log_error` becomes a relative one."""

    log_error: float

    @cached_property
    @override
    def precision(self) -> Precision:
        return Precision(self.log_error, 0, self.log_error)


class Match(Struct, frozen=True):
    """A definition's `values` in every row, and the rows in which the feature equals them."""

    definition: WindowDefinition
    values: Floats
    link_kind: LinkKind
    is_match: Bools
    # The rows that `agreement` was measured on.
    tested_rows: Ints
    # The fraction of matches, among all of those rows or among the feature's changes, whichever is lower.
    agreement: float
    # The error in `values` that was allowed for.
    error: float = 0


def measure_agreement(feature: Feature, rows: Ints, is_match: Bools) -> float:
    """Return `Match.agreement`, where `is_match` has one entry for each of `rows`."""
    is_change = feature.is_change[rows]
    return min(float(is_match.mean()), float(is_match[is_change].mean())) if is_change.sum() >= MIN_TESTED_ROWS else 0


def fit_best_link(
    feature: Feature, values: Floats, rows: Ints, error: float, allow_monotone: bool, is_alternative: bool = False
) -> tuple[Link, float]:
    """Return the simplest link from `values` to the feature that fits `rows` about best, and its agreement."""
    fits: list[tuple[Link, float]] = []
    for link in fit_links(values[rows], feature.values[rows], feature.precision, error, allow_monotone):
        if isinstance(link, AffineLink) and link.is_rounded_fit and not is_alternative and feature.has_unit_steps:
            continue  # Within rounding, such a feature follows a line through any trend.
        fits.append((link, measure_agreement(feature, rows, link.match_rows(values[rows], feature.values[rows]))))
        if fits[-1][1] >= MIN_AGREEMENT:
            return fits[-1]
        if link.kind == "identity" and not (is_alternative or _is_nearly_monotone(feature, values, rows, error)):
            break
    return max(fits, key=lambda fit: fit[1])


def _is_nearly_monotone(feature: Feature, values: Floats, rows: Ints, error: float) -> bool:
    """Return whether sorting `rows` by `values` nearly sorts the feature, without which no link is worth fitting."""
    ordered = feature.values[rows[np.argsort(values[rows])]]
    tolerance = 2 * error * ordered.std() / values[rows].std() + 2 * feature.precision.half_step * bool(error)
    steps = np.diff(ordered)
    threshold = tolerance + 1e-5 * ordered.std()
    return bool(min((steps > threshold).mean(), (steps < -threshold).mean()) <= MAX_INVERSION_FRACTION)


def match_definition(feature: Feature, source: WindowStatistics, definition: WindowDefinition) -> Match | None:
    """Return the best match of `definition`, or None if it agrees with the feature in too few rows."""
    values, best = source.compute_definition(definition), None
    for is_complete in feature.panel.list_complete_masks(definition.window):
        rows = feature.select_tested_rows(is_complete & np.isfinite(values))
        for error in dict.fromkeys([0, source.estimate_error(definition)]) if len(rows) >= MIN_TESTED_ROWS else ():
            # With a margin for rounding, a monotone link accepts any feature that is merely close.
            link, agreement = fit_best_link(feature, values, rows, error, allow_monotone=not error)
            if _is_vacuous(link, feature, values, rows):
                continue
            if agreement > (best.agreement if best else MIN_PARTIAL_AGREEMENT):
                is_match = link.match_rows(values, feature.values)
                best = Match(definition, values, link.kind, is_match, rows, agreement, error)
                if agreement >= MIN_AGREEMENT:
                    return best
    return best


def _is_vacuous(link: Link, feature: Feature, values: Floats, rows: Ints) -> bool:
    """Return whether a fitted `link` is so loose that it accepts the feature's previous values too."""
    rows = rows[feature.is_change[rows]]
    accepted_count = link.match_rows(values[rows], feature.previous_values[rows]).sum()
    return link.kind != "identity" and bool(accepted_count > MIN_PARTIAL_AGREEMENT * len(rows))


def match_alternative(feature: Feature, match: Match, values: Floats) -> Floats:
    """Return for each of `match.tested_rows` 1 if the feature equals `values`, 0 if not, and NaN if they lack it.

    The link is no more flexible than that of `match`, since a monotone one fits any two trends.
    """
    is_present, result = np.isfinite(values[match.tested_rows]), np.full(len(match.tested_rows), np.nan)
    if len(rows := match.tested_rows[is_present]):
        link, _ = fit_best_link(feature, values, rows, match.error, match.link_kind == "monotone", True)
        result[is_present] = link.match_rows(values[rows], feature.values[rows])
    return result


def compute_log_p_value(
    feature: Feature, match: Match, alternatives: Sequence[Floats], others: Sequence[Floats]
) -> float:
    """Return the log p-value that `match` fits no better than one of `alternatives`, or 0 if it is rejected.

    This is McNemar's test, with a run of equal feature values as one trial. `others` can reject a match, but may cover
    too few rows for that test. Both hold results of `match_alternative`.
    """
    rows = match.tested_rows
    is_match, is_change, run_ids = match.is_match[rows], feature.is_change[rows], np.cumsum(feature.is_change)[rows]
    is_exact, log_p_values = match.agreement >= MIN_AGREEMENT, []
    if not is_exact and (match.link_kind != "identity" or match.definition.window.width == 1):
        return 0
    for index, alternative in enumerate([*alternatives, *others]):
        is_compared = ~np.isnan(alternative) & (is_exact | is_change)
        is_hit, is_alternative_hit = is_match[is_compared], alternative[is_compared] == 1
        if index >= len(alternatives) and len(is_hit) < MIN_TESTED_ROWS:
            continue
        if is_exact:
            is_better = (~is_hit).sum() < MAX_MISMATCH_RATIO * (~is_alternative_hit).sum()
        else:
            is_better = (is_alternative_hit & is_hit).sum() < MAX_CHANCE_AGREEMENT * is_hit.sum()
        if not is_better:
            return 0
        discordant = (is_hit & ~is_alternative_hit, is_alternative_hit & ~is_hit)
        win_count, loss_count = (len(np.unique(run_ids[is_compared][mask])) for mask in discordant)
        # If the definitions rarely differ, or the feature rarely changes, a forecast seldom guesses in which rows.
        event_rate = min((is_hit != is_alternative_hit).mean(), is_change.mean())
        chance = float(np.clip(event_rate, MIN_WIN_CHANCE, 0.5))
        is_parametric = is_exact and match.link_kind != "monotone"
        log_p_values.append(bound_sign_test(win_count, loss_count, chance if is_parametric else 0.5))
    return max(log_p_values[: len(alternatives)])
