"""Finds the runs of periods in which a histogram differs from its baseline, significantly and by a large amount."""

from collections.abc import Callable, Iterator, Sequence
from copy import replace
from functools import cached_property

import numpy as np
from msgspec import Struct
lazy from scipy.special import chdtrc, chdtri, fdtrc

from leakcheck.stats.arrays import Bools, Floats, Ints
from leakcheck.stats.interval_scan import IntervalHistograms, Intervals, PeriodHistograms, build_intervals
from leakcheck.stats.interval_tests import Contrasts, IntervalTest
from leakcheck.stats.period_dependence import PeriodDependence, compute_score_variances
from leakcheck.stats.two_sample import MIN_P_VALUE
lazy from leakcheck.stats.change_points import fit_interval, fit_ramp

# More runs in one column would describe its ordinary variation rather than incidents.
MAX_RUNS = 4
# A run differs from the other periods if a test of each of its possible boundaries would reject at this level.
BOUNDARY_ALPHA = 0.002
# A run of this many periods is searched for shorter ones that differ from the rest of it.
MIN_NESTED_PERIODS = 4
# The upper confidence limit of a design effect, on a logarithmic scale.
LIMIT_STANDARD_ERRORS = 4
# A gradual shift is approximated by this many steps.
RAMP_STEP_COUNT = 6
# The weight of the observed fractions, against the expected ones, in a period's variance.
OBSERVED_WEIGHT = 0.25


class Run(Struct, frozen=True):
    """Periods that differ from the baseline in `score`, which has one entry per bin and is higher in them."""

    periods: range
    score: Floats
    # Adjusted for all the runs and contrasts that were scanned.
    p_value: float
    design_effect: float
    is_gradual: bool = False
    # The chi-squared statistic for independent rows, and the fraction of alpha at which it was tested.
    statistic: float = np.inf
    weight: float = 1.0


class RunSearch(Struct, frozen=True, dict=True):
    """A scan at the family-wise level `alpha`, with a weighted Bonferroni correction."""

    dependence: PeriodDependence
    contrasts: Contrasts
    alpha: float
    is_large: Callable[[IntervalHistograms], Bools]
    # A lower bound on the design effect of intervals of given sizes, for dependence that the counts cannot show.
    compute_min_factors: Callable[[Floats], Floats] = np.ones_like

    @cached_property
    def test(self) -> IntervalTest:
        return IntervalTest(self.dependence, self.contrasts, self.compute_min_factors)

    def has_candidates(self) -> bool:
        """Return whether any run would be reported if the rows were independent."""
        histograms = self.dependence.current
        return bool(len(self._screen_intervals(histograms, build_intervals(len(histograms.sizes)))[0].starts))

    def estimate_level_factor(self) -> float:
        """Return the design effect of the first score."""
        intervals, sums = _build_interval(range(len(self.dependence.current.sizes))), self.dependence.current.sum_all()
        return float(self.test.compute_p_values(np.ones(1), 0, intervals, sums, np.zeros(1))[1][0])

    def is_remainder_shifted(self, runs: Sequence[Run]) -> bool:
        """Return whether the periods outside `runs` also differ from the baseline, if their rows are independent."""
        is_remainder = np.ones(len(self.dependence.current.sizes), bool)
        is_remainder[[period for run in runs for period in run.periods]] = False
        sums = self.dependence.current.take(is_remainder).sum_all()
        p_values = chdtrc(1, self.contrasts.compute_statistics(sums, 0)[0]) / self.contrasts.weights
        return bool(p_values.min() < self.alpha and self.is_large(sums)[0])

    def find_runs(self) -> list[Run]:
        """Return the runs that differ from the baseline and from the other periods, the most significant first."""
        histograms, runs = self.dependence.current, list[Run]()
        is_free, is_usual = np.ones((2, len(histograms.sizes)), bool)
        while len(runs) < MAX_RUNS and (run := self._find_best_run(histograms, is_free)):
            periods = slice(run.periods.start, run.periods.stop)
            is_free[periods] = is_usual[periods] = False
            is_confined = self._differs_from(run, is_usual) if histograms.sizes[is_usual].any() else bool(runs)
            if is_confined or run.is_gradual:
                runs.append(run)
            else:
                is_usual[periods] = True
            runs += self._iter_nested_runs(run)
        level_ids = _assign_levels(runs, len(is_free))
        return [run for run in runs if self._is_beyond_residuals(run, level_ids)]

    def _is_beyond_residuals(self, run: Run, level_ids: Ints) -> bool:
        """Test `run` again if the current periods wander around the runs, which short reference rows can fail to show.

        Unmodeled parts of a real shift look the same, so the reference rows' upper confidence limit caps the effect.
        """
        residual = self.dependence.estimate_residual_effect(run.score, level_ids)
        if residual.factor <= run.design_effect:
            return True
        spectrum, intervals = self.dependence.fit_reference_spectrum(run.score, True), _build_interval(run.periods)
        sums = self.dependence.current.sum_intervals(intervals)
        (factor,), (count,) = self.dependence.estimate_interval_effects(spectrum, intervals, sums)
        max_factor = factor * np.exp(LIMIT_STANDARD_ERRORS * np.sqrt(2 / count))
        residual_p_value = fdtrc(1, residual.degrees_of_freedom, run.statistic / residual.factor)
        return bool(min(residual_p_value, chdtrc(1, run.statistic / max_factor)) < self.alpha * run.weight)

    def _iter_nested_runs(self, parent: Run) -> Iterator[Run]:
        """Yield a short run within `parent` that is further from the baseline, as a fault during a lasting shift is."""
        if len(parent.periods) < MIN_NESTED_PERIODS:
            return
        histograms, is_free = self.dependence.current, np.zeros(len(self.dependence.current.sizes), bool)
        is_free[parent.periods] = True
        run = self._find_best_run(histograms.rebase(is_free), is_free)
        if not run or 2 * len(run.periods) > len(parent.periods):
            return
        # Each end of a drift differs from its middle.
        if parent.is_gradual and (parent.periods[0] in run.periods or parent.periods[-1] in run.periods):
            return
        intervals = _build_interval(run.periods)
        is_further = histograms.compute_residual_sums(run.score)[run.periods].sum() > 0
        if is_further and self.is_large(histograms.sum_intervals(intervals))[0]:
            yield run

    def _screen_intervals(self, histograms: PeriodHistograms, intervals: Intervals) -> tuple[Intervals, Floats]:
        """Return the intervals that are large, and significant for independent rows, with their statistics."""
        min_statistic = float(chdtri(1, self.alpha * intervals.weights.max(initial=1e-9)))
        statistics = self.contrasts.compute_statistics(histograms.sum_intervals(intervals), min_statistic)
        indices = np.flatnonzero(statistics.max(axis=1) > min_statistic)
        intervals, statistics = intervals.take(indices), statistics[indices]
        p_values, is_candidate = np.ones(statistics.shape), statistics > min_statistic
        p_values[is_candidate] = chdtrc(1, statistics[is_candidate])
        p_values /= np.outer(intervals.weights, self.contrasts.weights)
        is_retained = (p_values < self.alpha).any(axis=1) & self.is_large(histograms.sum_intervals(intervals))
        return intervals.take(is_retained), np.where(p_values < self.alpha, statistics, 0)[is_retained]

    def _find_best_run(self, histograms: PeriodHistograms, is_free: Bools) -> Run | None:
        intervals = build_intervals(len(is_free))
        intervals = intervals.take(intervals.sum_periods(1.0 - is_free) == 0)
        intervals, statistics = self._screen_intervals(histograms, intervals)
        sums, best = histograms.sum_intervals(intervals), (0.0, 0, 0, 1.0, 1.0)
        for index in np.flatnonzero(statistics.any(axis=0)).tolist():
            levels = intervals.weights * self.contrasts.weights[index]
            p_values, factors = self.test.compute_p_values(
                statistics[:, index], index, intervals, sums, self.alpha * levels
            )
            strengths = np.where(p_values < self.alpha * levels, statistics[:, index] / factors, 0)
            top = int(np.argmax(strengths))
            best = max(best, (strengths[top], index, top, p_values[top] / levels[top], factors[top]))
        strength, index, top, p_value, factor = best
        if not strength:
            return None
        score = self.contrasts.get_score(index)
        sign = np.sign((sums.fractions[top] - sums.baseline_fractions[top]) @ score)
        periods = range(intervals.starts[top], intervals.stops[top])
        run = Run(periods, sign * score, max(float(p_value), MIN_P_VALUE), float(factor))
        weight = float(intervals.weights[top] * self.contrasts.weights[index])
        return _fit_boundaries(
            replace(run, statistic=float(statistics[top, index]), weight=weight), histograms, is_free
        )

    def _differs_from(self, run: Run, is_other: Bools) -> bool:
        sums = self.dependence.current.rebase(is_other).sum_intervals(_build_interval(run.periods))
        z_squared = max(sums.compute_score_statistics(run.score[None])[0, 0], sums.compute_bin_statistics(0).max())
        p_value = chdtrc(1, z_squared / run.design_effect)
        return bool(p_value < BOUNDARY_ALPHA / len(is_other) and self.is_large(_double_changes(sums))[0])


def _build_interval(periods: range) -> Intervals:
    return Intervals(np.array([periods.start]), np.array([periods.stop]), np.ones(1))


def _assign_levels(runs: Sequence[Run], period_count: int) -> Ints:
    """Number the levels of the fitted mean. Periods next to a boundary may be partly shifted, and get -1."""
    level_ids = np.zeros(period_count, np.int64)
    for run in runs:
        steps = np.arange(len(run.periods)) * RAMP_STEP_COUNT // len(run.periods) * run.is_gradual
        level_ids[run.periods] = level_ids.max() + 1 + steps
    bounds = [bound for run in runs for bound in (run.periods.start, run.periods.stop) if 0 < bound < period_count]
    level_ids[[bound + offset for bound in bounds for offset in (-1, 0)]] = -1
    return level_ids


def _double_changes(sums: IntervalHistograms) -> IntervalHistograms:
    """Return `sums` with twice the difference from the baseline, so that half of a large shift counts as large."""
    return replace(sums, fractions=np.clip(2 * sums.fractions - sums.baseline_fractions, 0, 1))


def _fit_boundaries(run: Run, histograms: PeriodHistograms, is_free: Bools) -> Run:
    """Return `run` with its best-fitting periods, within the free ones around it."""
    taken = np.flatnonzero(~is_free)
    first = int(taken[taken < run.periods.start].max(initial=-1)) + 1
    stop = int(taken[taken >= run.periods.stop].min(initial=len(is_free)))
    sums = histograms.compute_residual_sums(run.score)[first:stop]
    # Under a cycle, a rare bin varies more in some periods. The observed counts give a new bin some variance.
    observed_fractions = histograms.observed.sum(axis=0) / histograms.sizes.sum()
    counts = (
        (histograms.expected + histograms.sizes[:, None] * observed_fractions * OBSERVED_WEIGHT) / (1 + OBSERVED_WEIGHT)
    )[first:stop]
    variances = compute_score_variances(run.score, counts) * histograms.sizes[first:stop] * run.design_effect
    periods = fit_interval(sums, variances, range(run.periods.start - first, run.periods.stop - first))
    is_ongoing = not histograms.sizes[first + periods.stop :].any()
    ramp_start = fit_ramp(sums, variances, periods.start) if is_ongoing else None
    start = periods.start if ramp_start is None else ramp_start
    return replace(run, periods=range(first + start, first + periods.stop), is_gradual=ramp_start is not None)
