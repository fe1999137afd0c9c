"""The contrasts that a scan tests, and their p-values for dependent rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from msgspec import Struct
lazy from scipy.special import chdtrc, chdtri, fdtrc

from leakcheck.stats.arrays import Bools, Floats
from leakcheck.stats.autocorrelation import DesignEffect, SpectrumPosterior
from leakcheck.stats.interval_scan import IntervalHistograms, Intervals, build_intervals
from leakcheck.stats.period_dependence import PeriodDependence

# Stands for infinity, for which the F distribution is undefined.
MAX_DEGREES_OF_FREEDOM = 1e6
# The other current periods help to estimate the design effect of a run of at most this fraction of them.
MAX_POOLED_FRACTION = 0.15
# Columns with equally many bins are screened together, so few tables of critical values are in use at once.
CACHED_THRESHOLD_COUNT = 2


class Contrasts(Struct, frozen=True):
    """Scores of shape (contrasts, bins), after any leading axis of columns, and whether each bin is tested alone."""

    scores: Floats
    has_bin_tests: bool

    @property
    def weights(self) -> Floats:
        """Each contrast's fraction of alpha. The bins together get as much as one score."""
        score_count, bin_count = self.scores.shape[-2:]
        weight = 1 / (score_count + self.has_bin_tests)
        return np.append(np.full(score_count, weight), np.full(bin_count * self.has_bin_tests, weight / bin_count))

    def get_score(self, index: int) -> Floats:
        """Return the score of a contrast. A bin's score is its indicator."""
        score: Floats = np.vstack([self.scores, np.eye(self.scores.shape[1])])[index]
        return score

    def compute_statistics(self, histograms: IntervalHistograms, min_statistic: float) -> Floats:
        """Return chi-squared statistics of shape (intervals, contrasts). Those below `min_statistic` may be 0."""
        statistics = histograms.compute_score_statistics(self.scores)
        if not self.has_bin_tests:
            return statistics
        return np.concatenate([statistics, histograms.compute_bin_statistics(min_statistic)], axis=-1)

    def screen_columns(self, counts: Floats, baseline_counts: Floats, alpha: float) -> Bools:
        """Return a mask of the columns in which some run of periods is significant for independent rows.

        `counts` has the shape (columns, periods, bins), and `baseline_counts` (columns, 1, bins).
        """
        intervals = build_intervals(counts.shape[1])
        sums = intervals.sum_periods(counts.swapaxes(0, 1)).swapaxes(0, 1)
        sizes, baseline_sizes = (values.sum(axis=-1).clip(min=1e-9) for values in (sums, baseline_counts))
        histograms = IntervalHistograms(
            sizes,
            sums / sizes[..., None],
            np.broadcast_to(baseline_sizes, sizes.shape),
            np.broadcast_to(baseline_counts / baseline_sizes[..., None], sums.shape),
        )
        min_statistics = _compute_critical_values(counts.shape[1], tuple(self.weights.tolist()), alpha)
        statistics = self.compute_statistics(histograms, float(min_statistics.min()))
        is_significant: Bools = (statistics >= min_statistics).any(axis=(1, 2))
        return is_significant


@dataclass(frozen=True)
class IntervalTest:
    """Corrects the statistics of `contrasts` by the largest of several estimates of the design effect."""

    dependence: PeriodDependence
    contrasts: Contrasts
    compute_min_factors: Callable[[Floats], Floats]
    _effects: dict[int, tuple[SpectrumPosterior | None, DesignEffect]] = field(default_factory=dict, init=False)

    def compute_p_values(
        self, statistics: Floats, index: int, intervals: Intervals, sums: IntervalHistograms, levels: Floats
    ) -> tuple[Floats, Floats]:
        """Return each interval's p-value and design effect in one contrast. A p-value above `levels` may be too low."""
        min_factors = self.compute_min_factors(sums.sizes)
        p_values, max_factors = chdtrc(1, statistics / min_factors), min_factors
        # A bin inherits the first score's dependence: the reference rows may not have visited it.
        for effect_index in dict.fromkeys((0, index)):
            spectrum, current_effect = self._estimate_effects(effect_index)
            factors, counts = self.dependence.estimate_interval_effects(spectrum, intervals, sums)
            if (top := self._find_borderline_interval(statistics / factors, counts, intervals, levels)) is not None:
                periods, score = (
                    range(intervals.starts[top], intervals.stops[top]),
                    self.contrasts.get_score(effect_index),
                )
                factors[top], counts[top] = self.dependence.pool_estimates(
                    DesignEffect(factors[top], counts[top]), score, periods
                )
            current_p_values = _compute_tail(
                statistics / current_effect.factor, np.array(current_effect.degrees_of_freedom)
            )
            p_values = np.max([p_values, current_p_values, _compute_tail(statistics / factors, counts)], axis=0)
            max_factors = np.maximum(max_factors, factors).clip(min=current_effect.factor)
            if not (p_values < levels).any():
                break
        return p_values, max_factors

    def _find_borderline_interval(
        self, statistics: Floats, counts: Floats, intervals: Intervals, levels: Floats
    ) -> int | None:
        """Return the strongest interval, if it is short, and only its few degrees of freedom keep it from `levels`."""
        top = int(np.argmax(statistics))
        is_short = intervals.stops[top] - intervals.starts[top] <= MAX_POOLED_FRACTION * len(
            self.dependence.current.sizes
        )
        is_borderline = chdtrc(1, statistics[top]) < levels[top] <= _compute_tail(statistics[top], counts[top])
        return top if is_short and is_borderline and not self.dependence.is_slow_table else None

    def _estimate_effects(self, index: int) -> tuple[SpectrumPosterior | None, DesignEffect]:
        if index not in self._effects:
            score, dependence = self.contrasts.get_score(index), self.dependence
            self._effects[index] = dependence.fit_reference_spectrum(score), dependence.estimate_current_effect(score)
        return self._effects[index]


@lru_cache(maxsize=CACHED_THRESHOLD_COUNT)
def _compute_critical_values(period_count: int, contrast_weights: tuple[float, ...], alpha: float) -> Floats:
    """Return the least significant statistic of each interval and contrast."""
    # The weights have few distinct values, and the quantile function is slow.
    rows, row_indices = np.unique(build_intervals(period_count).weights, return_inverse=True)
    columns, column_indices = np.unique(contrast_weights, return_inverse=True)
    critical_values: Floats = chdtri(1, alpha * np.outer(rows, columns))[row_indices][:, column_indices]
    return critical_values


def _compute_tail(statistics: Floats, degrees_of_freedom: Floats) -> Floats:
    p_values: Floats = fdtrc(1, degrees_of_freedom.clip(max=MAX_DEGREES_OF_FREEDOM), statistics)
    return p_values
