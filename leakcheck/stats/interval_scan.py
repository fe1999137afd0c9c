"""Scan statistics: compares the histogram of every run of periods with a baseline, assuming independent rows."""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct
lazy from scipy.special import rel_entr

from leakcheck.stats.arrays import Bools, Floats, Ints

# Each scanned length is this multiple of the last, at a stride of a third of it. Every run then has a close match.
LENGTH_RATIO = 1.4
STRIDES_PER_LENGTH = 3
# Subtracted from a G statistic, so that its chi-squared tail is the Chernoff bound, which holds for any count.
G_CORRECTION = 4.0
# A change in a level's frequency within this many standard errors is noise, and is excluded from the distance.
NOISE_STANDARD_ERRORS = 1.5
# The rate of a value or a category that changes by a ratio must also change by this fraction of the rows.
MIN_RATE_CHANGE = 0.05


class Intervals(NamedTuple):
    """Half-open runs of periods, and each one's fraction of alpha."""

    starts: Ints
    stops: Ints
    weights: Floats

    def take(self, selection: Bools | Ints) -> Intervals:
        """Return the intervals in `selection`, a mask or indices."""
        return Intervals(self.starts[selection], self.stops[selection], self.weights[selection])

    def sum_periods(self, values: Floats) -> Floats:
        """Return each interval's sum over the first axis of `values`."""
        cumulative = np.concatenate([np.zeros((1, *values.shape[1:])), np.cumsum(values, axis=0)])
        sums: Floats = cumulative.take(self.stops, axis=0) - cumulative.take(self.starts, axis=0)
        return sums


@cache
def build_intervals(period_count: int) -> Intervals:
    """Return runs of geometrically growing lengths. Each length gets an equal fraction of alpha."""
    powers = LENGTH_RATIO ** np.arange(np.log(period_count) / np.log(LENGTH_RATIO) + 1)
    lengths = np.unique(np.minimum(powers.round(), period_count)).astype(np.int64).tolist()
    starts = [
        np.union1d(np.arange(0, period_count - length, max(length // STRIDES_PER_LENGTH, 1)), [period_count - length])
        for length in lengths
    ]
    counts = np.array([len(length_starts) for length_starts in starts])
    all_starts = np.concatenate(starts)
    return Intervals(all_starts, all_starts + np.repeat(lengths, counts), np.repeat(1 / counts / len(lengths), counts))


class IntervalHistograms(Struct, frozen=True, dict=True):
    """For each interval, its row count and bin fractions, and those of its baseline.

    The shapes are (intervals,) and (intervals, bins), after any leading axis of columns.
    """

    sizes: Floats
    fractions: Floats
    baseline_sizes: Floats
    baseline_fractions: Floats

    @cached_property
    def _pooled_fractions(self) -> Floats:
        weights = (self.sizes / (self.sizes + self.baseline_sizes))[..., None]
        return weights * self._changes + self.baseline_fractions

    @cached_property
    def _changes(self) -> Floats:
        return self.fractions - self.baseline_fractions

    @cached_property
    def _variance_scales(self) -> Floats:
        return (1 / self.sizes + 1 / self.baseline_sizes)[..., None]

    def compute_distances(self, is_ordered: bool) -> Floats:
        """Return each interval's Kolmogorov-Smirnov distance from its baseline, or else its total variation."""
        if is_ordered:
            return np.max(np.abs(np.cumsum(self._changes, axis=-1)), axis=-1)
        changes, pooled = self._changes, self._pooled_fractions
        noise = np.sqrt(np.maximum(pooled * (1 - pooled), 0) * self._variance_scales)
        denoised = np.where(np.abs(changes) > NOISE_STANDARD_ERRORS * noise, changes, 0)
        gains, losses = np.maximum(denoised, 0).sum(axis=-1), np.maximum(-denoised, 0).sum(axis=-1)
        distances: Floats = np.maximum(gains, losses)
        return distances

    def compute_score_statistics(self, scores: Floats) -> Floats:
        """Return the squared z-score of each of `scores` (contrasts, bins), with Bernstein's bound on a long tail."""
        powers = np.concatenate([scores, scores * scores, scores * scores * scores], axis=-2)
        means, squares, cubes = np.split(self._pooled_fractions @ powers.mT, 3, axis=-1)
        variances = np.maximum(squares - means * means, 1e-12)
        third_moments = cubes - 3 * means * variances - means * means * means
        changes = self._changes @ scores.mT
        size_contrast = ((self.baseline_sizes - self.sizes) / (self.baseline_sizes + self.sizes))[..., None]
        skew_terms = np.maximum(changes * third_moments * size_contrast / variances / variances, 0)
        statistics: Floats = changes * changes / variances / self._variance_scales / (1 + skew_terms / 3)
        return statistics

    def compute_bin_statistics(self, min_statistic: float) -> Floats:
        """Return the corrected G statistic of each bin against all others, or 0 if it is below `min_statistic`."""
        pooled, changes = self._pooled_fractions, self._changes
        # G is at most twice Pearson's statistic, which needs no logarithm.
        min_squares = pooled * (1 - pooled) * (min_statistic / 2 * self._variance_scales) + 5e-13
        indices = np.unravel_index(np.flatnonzero(changes * changes > min_squares), pooled.shape)
        pooled_rates, totals = np.clip(pooled[indices], 1e-15, 1 - 1e-15), np.zeros(len(indices[0]))
        for sizes, fractions in ((self.sizes, self.fractions), (self.baseline_sizes, self.baseline_fractions)):
            rates = np.clip(fractions[indices], 0, 1)
            totals += sizes[indices[:-1]] * (rel_entr(rates, pooled_rates) + rel_entr(1 - rates, 1 - pooled_rates))
        statistics = np.zeros(pooled.shape)
        statistics[indices] = np.maximum(2 * totals - G_CORRECTION, 0)
        return statistics


class ShiftSize(Struct, frozen=True):
    """The least shift worth reporting: a distance, or a bin's fraction that changes by both a ratio and an amount."""

    is_ordered: bool
    min_distance: float
    min_ratio: float
    min_change: float
    # A category that held this fraction of the rows may not vanish.
    min_vanished_fraction: float = 1.0

    def is_large(self, histograms: IntervalHistograms) -> Bools:
        """Return whether each interval has shifted by at least this size."""
        low = np.minimum(histograms.fractions, histograms.baseline_fractions)
        high = np.maximum(histograms.fractions, histograms.baseline_fractions)
        has_changed = (high >= self.min_ratio * low) & (high - low >= self.min_change) & (high > low)
        has_vanished = (histograms.fractions == 0) & (histograms.baseline_fractions > self.min_vanished_fraction)
        is_distant = histograms.compute_distances(self.is_ordered) >= self.min_distance
        is_large: Bools = is_distant | (has_changed | has_vanished).any(axis=-1)
        return is_large


class PeriodHistograms(Struct, frozen=True, dict=True):
    """The counts of each period, and those that the baseline predicts. Both have the shape (periods, bins)."""

    observed: Floats
    expected: Floats
    # Each period's rows by phase of a cycle, and the baseline's. Without a cycle there is one phase.
    phase_counts: Floats
    baseline_phase_sizes: Floats

    @staticmethod
    def from_baseline(
        observed: Floats, baseline_counts: Floats, phase_counts: Floats | None = None
    ) -> PeriodHistograms:
        """Predict each period from its `phase_counts` (periods, phases) and `baseline_counts` (phases, bins)."""
        sizes, phase_sizes = observed.sum(axis=1, keepdims=True), np.maximum(baseline_counts.sum(axis=1), 1e-9)
        if phase_counts is not None:
            phase_counts = phase_counts * sizes / np.maximum(phase_counts.sum(axis=1, keepdims=True), 1)
        phase_counts = sizes if phase_counts is None else phase_counts
        expected = phase_counts @ (baseline_counts / phase_sizes[:, None])
        return PeriodHistograms(observed, expected, phase_counts, phase_sizes)

    @cached_property
    def sizes(self) -> Floats:
        sizes: Floats = self.observed.sum(axis=1)
        return sizes

    def take(self, periods: slice | Bools) -> PeriodHistograms:
        """Return the histograms of `periods`."""
        arrays = self.observed[periods], self.expected[periods], self.phase_counts[periods]
        return PeriodHistograms(*arrays, self.baseline_phase_sizes)

    def rebase(self, periods: slice | Bools) -> PeriodHistograms:
        """Return the same counts with `periods`, which must have rows, as the baseline of each phase."""
        residuals, sizes = (self.observed - self.expected)[periods], self.sizes[:, None]
        phase_fractions, phase_sizes = self.phase_counts / sizes.clip(min=1e-9), self.phase_counts[periods].sum(axis=0)
        # A phase that `periods` lack is predicted by all of them.
        is_seen, total_size = phase_sizes > 0, self.sizes[periods].sum()
        phase_sums = np.where(is_seen[:, None], phase_fractions[periods].T @ residuals, residuals.sum(axis=0))
        phase_sizes = np.where(is_seen, phase_sizes, total_size)
        shifted: Floats = self.expected + self.phase_counts @ (phase_sums / phase_sizes[:, None])
        expected = shifted.clip(min=0)
        expected *= sizes / expected.sum(axis=1, keepdims=True).clip(min=1e-9)
        return PeriodHistograms(self.observed, expected, self.phase_counts, phase_sizes)

    def sum_intervals(self, intervals: Intervals) -> IntervalHistograms:
        """Return the histograms of `intervals`. An empty interval equals its baseline."""
        sizes = np.maximum(intervals.sum_periods(self.sizes), 1e-9)
        phase_fractions = intervals.sum_periods(self.phase_counts) / sizes[:, None]
        # Kish's effective size of the baseline, once it is weighted to the interval's phases.
        baseline_sizes = 1 / np.maximum(phase_fractions**2 @ (1 / self.baseline_phase_sizes), 1e-15)
        observed, expected = (
            intervals.sum_periods(counts) / sizes[:, None] for counts in (self.observed, self.expected)
        )
        return IntervalHistograms(sizes, observed, baseline_sizes, expected)

    def sum_all(self) -> IntervalHistograms:
        """Return the histogram of all periods together."""
        return self.sum_intervals(Intervals(np.array([0]), np.array([len(self.observed)]), np.ones(1)))

    def compute_residual_sums(self, score: Floats) -> Floats:
        """Return each period's sum of `score`, which has one entry per bin, minus the expected sum."""
        sums: Floats = (self.observed - self.expected) @ score
        return sums
