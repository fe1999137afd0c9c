"""The design effect of a run of periods, from how much the reference rows vary between their own periods."""

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import Floats, Ints
from leakcheck.stats.autocorrelation import BlockSeries, DesignEffect, SpectrumPosterior, scale_factors
from leakcheck.stats.dependence import MIN_TIME_ORDER_Z_SCORE, SHORT_MEMORY_FRACTION, estimate_row_order_effect
from leakcheck.stats.interval_scan import IntervalHistograms, Intervals, PeriodHistograms

# The median of a chi-squared variable with one degree of freedom.
CHI_SQUARED_MEDIAN = 0.455
# A median of squared differences is as precise as a variance of this fraction of their number.
MEDIAN_EFFICIENCY = 0.3
# With fewer periods, two incidents would cause most of the differences between neighbors.
MIN_MEDIAN_PERIODS = 10
MIN_EXCESS_STANDARD_ERRORS = 2.5
MIN_RESIDUAL_Z_SCORE = 2.5
# Lengths and weights are rounded to this step of their logarithm.
KEY_RESOLUTION = 0.15


class PeriodDependence(Struct, frozen=True):
    """Estimates design effects for the periods of `current`, from those of `reference`."""

    reference: PeriodHistograms
    current: PeriodHistograms
    # The duration of a reference period over that of a current one, or None if they are blocks of rows and files.
    step_ratio: float | None
    # Compensates for the variation that a fitted cycle absorbs.
    cycle_inflation: float
    is_slow_table: bool

    def fit_reference_spectrum(self, score: Floats, is_assumed: bool = False) -> SpectrumPosterior | None:
        """Return the dependence of `score`, which has one entry per bin, in the reference rows.

        It is None unless they show some, or `is_assumed`. A fitted cycle can hide dependence, so it implies that too.
        """
        if not (series := _build_series(self.reference, score, np.zeros(len(self.reference.sizes), np.int64))):
            return None
        if self.step_ratio is None:
            is_dependent = is_assumed or estimate_row_order_effect(series).factor > 1
            return series.fit_spectrum(SHORT_MEMORY_FRACTION) if is_dependent else None
        is_dependent = is_assumed or self.cycle_inflation > 1 or series.is_autocorrelated(MIN_TIME_ORDER_Z_SCORE)
        spectrum = series.fit_spectrum() if is_dependent else None
        return spectrum.favor_long_memory() if spectrum and self.is_slow_table else spectrum

    def pool_estimates(self, reference_effect: DesignEffect, score: Floats, periods: range) -> DesignEffect:
        """Combine the reference rows' effect for a short run of `periods` with that of the other current periods."""
        level_ids = np.zeros(len(self.current.sizes), np.int64)
        level_ids[periods] = -1
        if np.isinf(reference_effect.degrees_of_freedom) or not (
            series := _build_series(self.current, score, level_ids)
        ):
            return reference_effect
        lengths = np.array([len(periods)], float)
        (factor,), (count,) = series.fit_spectrum().estimate_effects(lengths, lengths / len(level_ids))
        counts = [reference_effect.degrees_of_freedom, float(count)]
        log_factor = np.average(np.log([reference_effect.factor, max(factor, 1)]), weights=counts)
        return DesignEffect(float(np.exp(log_factor)), sum(counts))

    def estimate_residual_effect(self, score: Floats, level_ids: Ints) -> DesignEffect:
        """Return the design effect of the current periods, around the mean of each of `level_ids` but -1."""
        series = _build_series(self.current, score, level_ids)
        is_dependent = series and series.is_autocorrelated(MIN_RESIDUAL_Z_SCORE)
        return series.estimate_design_effect() if series and is_dependent else DesignEffect()

    def estimate_current_effect(self, score: Floats) -> DesignEffect:
        """Return the design effect that the differences between neighboring current periods show.

        A larger volume can reveal variation that the reference rows do not. The median ignores a few incidents.
        """
        has_rows = self.current.sizes > 0
        sizes, variance = (
            self.current.sizes[has_rows],
            compute_score_variances(score, self.current.observed.sum(axis=0, keepdims=True))[0],
        )
        if len(sizes) < MIN_MEDIAN_PERIODS or variance <= 0:
            return DesignEffect()
        differences = np.diff(self.current.compute_residual_sums(score)[has_rows] / sizes)
        squares = differences * differences / (1 / sizes[1:] + 1 / sizes[:-1])
        factor, degrees_of_freedom = np.median(squares) / CHI_SQUARED_MEDIAN / variance, MEDIAN_EFFICIENCY * len(sizes)
        is_excess = factor > 1 + MIN_EXCESS_STANDARD_ERRORS * np.sqrt(2 / degrees_of_freedom)
        return DesignEffect(float(factor), degrees_of_freedom) if is_excess else DesignEffect()

    def estimate_interval_effects(
        self, spectrum: SpectrumPosterior | None, intervals: Intervals, histograms: IntervalHistograms
    ) -> tuple[Floats, Floats]:
        """Return the design effect of each interval's difference from its baseline, and its degrees of freedom.

        The excess over 1 is proportional to the rows per unit of time, until all of an interval's rows act as one.
        """
        sizes, reference_sizes = histograms.sizes, self.reference.sizes
        if spectrum is None:
            return np.ones(len(sizes)), np.full(len(sizes), np.inf)
        block_size, weights = (
            reference_sizes @ reference_sizes / reference_sizes.sum(),
            sizes / (sizes + histograms.baseline_sizes),
        )
        lengths, rate_ratios = sizes / block_size, np.ones(len(sizes))
        if self.step_ratio is not None:
            lengths = (intervals.stops - intervals.starts) / self.step_ratio
            rate_ratios = intervals.sum_periods(self.current.sizes**2) / sizes * self.step_ratio / block_size
        # The weight of the baseline if the interval had its rate of rows. Similar intervals share one estimate.
        keys = np.log([np.maximum(lengths, 1), sizes / (sizes + histograms.baseline_sizes * rate_ratios)])
        steps = np.round(keys / KEY_RESOLUTION)
        # Pairs sort far faster as complex numbers than along an axis.
        _, first_indices, inverse = np.unique(steps[0] + 1j * steps[1], return_index=True, return_inverse=True)
        keys = steps[:, first_indices]
        factors, counts = (values[inverse] for values in spectrum.estimate_effects(*np.exp(keys * KEY_RESOLUTION)))
        factors = scale_factors(factors * self.cycle_inflation, counts, rate_ratios * (1 - weights) + weights)
        return np.minimum(factors, np.maximum(sizes, 1) + factors * weights), counts


def _build_series(histograms: PeriodHistograms, score: Floats, level_ids: Ints) -> BlockSeries | None:
    """Return the residual sums around each level's mean, or None if they do not vary."""
    is_used = (histograms.sizes > 0) & (level_ids >= 0)
    sums, sizes, level_ids = (
        histograms.compute_residual_sums(score)[is_used],
        histograms.sizes[is_used],
        level_ids[is_used],
    )
    # The variance within a phase and a level, since their means explain the rest.
    baselines = histograms.expected[is_used]
    for level in np.unique(level_ids):
        is_level = level_ids == level
        offsets = (histograms.observed[is_used][is_level] - baselines[is_level]).sum(axis=0) / sizes[is_level].sum()
        shifted: Floats = baselines[is_level] + sizes[is_level, None] * offsets
        baselines[is_level] = shifted.clip(min=0)
    sum_of_squares = float(compute_score_variances(score, baselines) @ sizes)
    if sum_of_squares <= 1e-9:
        return None
    means = np.bincount(level_ids, sums) / np.maximum(np.bincount(level_ids, sizes), 1)
    series = BlockSeries(sizes.astype(np.int64), sums - sizes * means[level_ids], sum_of_squares)
    return series if series.has_variance else None


def compute_score_variances(score: Floats, counts: Floats) -> Floats:
    """Return the variance of `score`, which has one entry per bin, for each row of `counts` (periods, bins)."""
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-9)
    deviations = score - (fractions @ score)[:, None]
    variances: Floats = (fractions * deviations * deviations).sum(axis=1)
    return variances
