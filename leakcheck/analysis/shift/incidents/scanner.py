"""Counts every row of a sample pair by period and bin, and searches those counts for incidents."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial

import numpy as np
from msgspec import Struct
lazy from scipy.special import ndtri

from leakcheck.analysis.shift.alignment import LevelAlignment
from leakcheck.analysis.shift.cycles import HOURS_PER_WEEK, Calendar, read_hours
from leakcheck.analysis.shift.incidents.measures import BinnedMeasure, Codes, assign_all_bins
from leakcheck.analysis.shift.periods import PeriodAxis, TimeAxis
from leakcheck.analysis.shift.sample_pairs import SamplePair
from leakcheck.stats.arrays import Bools, Floats, Ints, sum_elementwise
from leakcheck.stats.interval_scan import IntervalHistograms, PeriodHistograms
from leakcheck.stats.interval_tests import Contrasts
from leakcheck.stats.period_dependence import PeriodDependence
from leakcheck.stats.run_search import Run, RunSearch
from leakcheck.stats.two_sample import compute_mean_difference
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows
from leakcheck.tables.time_columns import TimeColumn

# Under a random split, the reference rows of a run's own time are its baseline if there are this many,
# and this fraction of the run's rows. The run must then differ from them at this level.
MIN_CONCURRENT_ROWS = 8
MIN_CONCURRENT_FRACTION = 0.2
CONCURRENT_ALPHA = 0.001
# Dependence that a column hides lasts at least this fraction of the reference rows.
HIDDEN_MEMORY_FRACTION = 0.15

type Encoder = Callable[[Rows], Iterable[Codes]]


class PeriodScanner(Struct, frozen=True, dict=True):
    """The periods of one sample pair. Counts have the shape (current periods + reference periods, bins)."""

    sample_pair: SamplePair
    axis: PeriodAxis
    dataset: Dataset
    alignment: LevelAlignment

    @cached_property
    def sample_periods(self) -> Ints:
        """The period of each row of the sample pair."""
        return self.axis.assign_periods(self.sample_pair.sample)[self.sample_pair.row_indices]

    @property
    def time_column(self) -> TimeColumn | None:
        return self.axis.time_column if isinstance(self.axis, TimeAxis) else None

    @cached_property
    def calendar(self) -> Calendar | None:
        return Calendar.from_sample_pair(self.sample_pair, self.time_column)

    @cached_property
    def _hour_counts(self) -> Floats:
        assert isinstance(self.axis, TimeAxis)
        return self.count_bins(partial(_encode_hours, self.axis.time_column), [HOURS_PER_WEEK], ())[0]

    def count_measures(self, measures: Sequence[BinnedMeasure], sample_codes: Iterable[Codes]) -> list[Floats]:
        """Return the counts of each of `measures`: from `sample_codes` if they cover every row, or else by a pass."""
        split_pair, bin_counts = self.axis.split_pair, [measure.bin_count for measure in measures]
        if len(self.sample_periods) == self.dataset.size(
            (*split_pair.reference_segments, *split_pair.current_segments)
        ):
            return _count_codes(self.axis, self.sample_periods, sample_codes, bin_counts)
        columns = [name for measure in measures for name in measure.columns]
        return self.count_bins(partial(assign_all_bins, measures), bin_counts, columns)

    def count_bins(self, encode: Encoder, bin_counts: Sequence[int], columns: Iterable[str]) -> list[Floats]:
        """Return the counts of each array of codes that `encode` gives for rows with `columns`."""
        count_partition = partial(_count_partition, self.axis, self.alignment, encode, bin_counts)
        return self.dataset.fold(count_partition, sum_elementwise, dict.fromkeys([*columns, *self.axis.columns]))

    def plan_search(
        self,
        counts: Floats,
        sample_codes: Codes,
        contrasts: Contrasts,
        alpha: float,
        is_large: Callable[[IntervalHistograms], Bools],
        min_factor: float = 1,
    ) -> RunSearch | None:
        """Return a search that allows for any cycle in `sample_codes`, or None if it could find nothing.

        `min_factor` bounds the design effect, in rows of the sample.
        """
        period_count, bin_count = self.axis.period_count, counts.shape[1]
        baseline = counts[period_count:].sum(axis=0, keepdims=True)
        if not (baseline.any() and counts[:period_count].any()):
            return None

        is_slow = self.sample_pair.design.slow_factor > 1

        def build_search(histograms: PeriodHistograms, cycle_inflation: float) -> RunSearch:
            reference, current = histograms.take(slice(period_count, None)), histograms.take(slice(period_count))
            dependence = PeriodDependence(reference, current, self.axis.step_ratio, cycle_inflation, is_slow)
            return RunSearch(dependence, contrasts, alpha, is_large, partial(self._compute_min_factors, min_factor))

        search = build_search(PeriodHistograms.from_baseline(counts, baseline), 1)
        if not search.has_candidates():
            return None
        if not (cycle := self.calendar and self.calendar.fit_cycle(sample_codes, bin_count)):
            return search
        inflation = cycle.cycle_count / (cycle.cycle_count - 1)
        return build_search(cycle.predict_histograms(counts, self._hour_counts), inflation)

    def predict_histograms(self, counts: Floats, sample_codes: Codes) -> PeriodHistograms:
        """Pair `counts` with those that the reference rows predict, allowing for any cycle in `sample_codes`."""
        if cycle := self.calendar and self.calendar.fit_cycle(sample_codes, counts.shape[1]):
            return cycle.predict_histograms(counts, self._hour_counts)
        return PeriodHistograms.from_baseline(counts, counts[self.axis.period_count :].sum(axis=0, keepdims=True))

    def _compute_min_factors(self, min_factor: float, sizes: Floats) -> Floats:
        """Return the greater of `min_factor` and the effect of a hidden slow component, which grows with `sizes`."""
        design = self.sample_pair.design
        scale = self.dataset.size(self.axis.split_pair.current_segments) / design.sample_sizes[1]
        memory_rows = scale * max(design.slow_factor, HIDDEN_MEMORY_FRACTION * design.sample_sizes[0])
        hidden = (design.hidden_factor - 1) * np.minimum(sizes / memory_rows, 1)
        return 1 + np.maximum(hidden, np.minimum((min_factor - 1) * scale, sizes))

    def is_confirmed(self, run: Run, sample_codes: Codes, alpha: float) -> bool:
        """Return whether neither groups, nor the reference rows of the same time, explain `run`."""
        design, is_concurrent = self.sample_pair.design, self.find_concurrent_rows(run.periods)
        if not design.groupings and is_concurrent is None:
            return True
        is_run = (self.sample_periods >= run.periods.start) & (self.sample_periods < run.periods.stop)
        is_compared = (sample_codes >= 0) & (is_run | (~design.is_current if is_concurrent is None else is_concurrent))
        design, scores = design.take(is_compared).without_blocks(), run.score[sample_codes[is_compared]]
        if not all(design.sample_sizes):
            return True
        effect = design.estimate_design_effect(scores)
        if is_concurrent is None and effect.factor <= run.design_effect:
            return True
        p_value = compute_mean_difference(scores, design).compute_p_value(effect)
        return p_value < (alpha / self.axis.period_count if is_concurrent is None else CONCURRENT_ALPHA)

    def find_concurrent_rows(self, periods: range) -> Bools | None:
        """Return a mask of the sample pair's reference rows in the time of `periods`, or None if they are few."""
        if not isinstance(self.axis, TimeAxis):
            return None
        pair, is_current = self.sample_pair, self.sample_pair.design.is_current
        is_within = self.axis.is_within(pair.sample, periods)[pair.row_indices]
        reference_count, current_count = np.bincount(is_current[is_within], minlength=2)
        has_enough = reference_count >= max(MIN_CONCURRENT_ROWS, MIN_CONCURRENT_FRACTION * current_count)
        return is_within & ~is_current if has_enough else None


def build_contrasts(counts: Floats, is_ordered: bool) -> Contrasts:
    """Return the location and spread of ordered bins, or the frequency rank of categories, and each bin alone."""
    totals = counts.sum(axis=-2)
    midranks = (np.cumsum(totals, axis=-1) - totals / 2 + 0.5) / (totals.sum(axis=-1, keepdims=True) + 1)
    normal_scores = ndtri(midranks)
    scores = [normal_scores, np.abs(normal_scores)] if is_ordered else [midranks]
    return Contrasts(np.stack(scores, axis=-2), has_bin_tests=True)


def _encode_hours(time_column: TimeColumn, rows: Rows) -> list[Codes]:
    return [read_hours(time_column, rows)]


def _count_partition(
    axis: PeriodAxis, alignment: LevelAlignment, encode: Encoder, bin_counts: Sequence[int], rows: Rows
) -> list[Floats]:
    return _count_codes(axis, axis.assign_periods(rows), encode(alignment.align_rows(rows)), bin_counts)


def _count_codes(
    axis: PeriodAxis, periods: Ints, all_codes: Iterable[Codes], bin_counts: Sequence[int]
) -> list[Floats]:
    # The first row holds the rows without a period, and the first column those without a value.
    height, width = axis.period_count + axis.reference_period_count + 1, max(bin_counts) + 1
    offsets = (periods + 1) * width + 1
    all_counts = (np.bincount(offsets + codes, minlength=height * width) for codes in all_codes)
    return [
        counts.reshape(-1, width)[1:, 1 : bin_count + 1].astype(float)
        for counts, bin_count in zip(all_counts, bin_counts, strict=True)
    ]
