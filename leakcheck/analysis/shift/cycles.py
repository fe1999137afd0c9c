"""Daily and weekly cycles in the reference rows, which are no shift when the current rows repeat them."""

from collections.abc import Sequence
from copy import replace

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
lazy from scipy.special import rel_entr

from leakcheck.analysis.shift.identifiers import is_date_component, is_named_as_time
from leakcheck.analysis.shift.marginals import Marginal
from leakcheck.analysis.shift.sample_pairs import SamplePair
from leakcheck.core.facts import Lazy
from leakcheck.stats.arrays import Floats, Ints
from leakcheck.stats.bins import BinnedColumn
from leakcheck.stats.dependence import SamplingDesign
from leakcheck.stats.histogram_tests import HistogramTest, ShiftTestResult, run_shift_test, screen_shifts
from leakcheck.stats.interval_scan import PeriodHistograms, ShiftSize
from leakcheck.tables.rows import Rows
from leakcheck.tables.time_columns import TimeColumn, TimeColumns

HOURS_PER_DAY, HOURS_PER_WEEK = 24, 168
# A cycle must occur three times in the reference rows, or it would absorb their slow variation.
# It must also improve Akaike's information criterion by this much.
MIN_CYCLE_COUNT = 2.9
MIN_CYCLE_GAIN = 10
# A cycle of small amplitude shows more clearly in this many merged bins.
MERGED_BIN_COUNT = 3

_HOURS = np.arange(HOURS_PER_WEEK)
# Each cycle's phase for every hour of the week, and its length in hours.
_CYCLES = ((_HOURS % HOURS_PER_DAY, HOURS_PER_DAY), (_HOURS // HOURS_PER_DAY, HOURS_PER_WEEK), (_HOURS, HOURS_PER_WEEK))


class Cycle(Struct, frozen=True):
    """The reference rows' histogram in each phase: an hour of the day, a day of the week, or an hour of the week."""

    # The phase of each hour of the week.
    phases: Ints
    # Of shape (phases, bins).
    counts: Floats
    cycle_count: float

    def predict_histograms(self, observed: Floats, hour_counts: Floats) -> PeriodHistograms:
        """Pair `observed` (periods, bins) with what the cycle predicts from each period's rows by hour of the week."""
        phase_counts = hour_counts @ np.eye(len(self.counts))[self.phases]
        return PeriodHistograms.from_baseline(observed, self.counts, phase_counts)


class Calendar(Struct, frozen=True):
    """The local hour of the week of each row of a sample pair, or -1, and the hours that its reference rows span."""

    hours: Ints
    reference_size: int
    reference_span_hours: float

    @staticmethod
    def from_sample_pair(sample_pair: SamplePair, time_column: TimeColumn | None) -> Calendar | None:
        """Return None unless `time_column` holds dates."""
        if not (time_column and time_column.is_datetime):
            return None
        reference_size = sample_pair.design.sample_sizes[0]
        times = time_column.read_times(sample_pair.sample)[sample_pair.row_indices[:reference_size]]
        span = (
            float(np.fmax.reduce(times) - np.fmin.reduce(times)) / 3600 + HOURS_PER_DAY * time_column.field.is_date_only
        )
        return Calendar(read_hours(time_column, sample_pair.sample)[sample_pair.row_indices], reference_size, span)

    def fit_cycle(self, codes: NDArray[np.integer], bin_count: int) -> Cycle | None:
        """Return the cycle that best explains the reference rows' bin `codes`, or None if none does."""
        counts = _count_hours(self.hours[: self.reference_size], codes[: self.reference_size], bin_count)
        best_gain, best_cycle = float(MIN_CYCLE_GAIN), None
        for phases, length in _CYCLES:
            cycle_count, phase_counts = self.reference_span_hours / length, np.eye(phases[-1] + 1)[phases].T @ counts
            if cycle_count >= MIN_CYCLE_COUNT and (gain := _compute_cycle_gain(phase_counts)) > best_gain:
                # A phase that the reference rows lack is predicted by all of them.
                phase_counts[phase_counts.sum(axis=1) == 0] = counts.sum(axis=0)
                best_gain, best_cycle = gain, Cycle(phases, phase_counts, cycle_count)
        return best_cycle


def find_pooled_shifts(
    columns: Sequence[BinnedColumn],
    sizes: Sequence[ShiftSize],
    sample_pair: SamplePair,
    time_columns: Lazy[TimeColumns],
    alpha: float,
) -> dict[int, ShiftTestResult]:
    """Return, by index, the results of the `columns` with a shift of their `sizes` that independent rows would prove.

    Under a cycle, the current rows are compared with reference rows of the same hours or weekdays.
    """
    tests = screen_shifts(columns, sizes, alpha)
    calendar = Calendar.from_sample_pair(sample_pair, time_columns.get().time) if tests else None
    return {
        index: result
        for index, test in tests.items()
        if (result := _confirm_shift(columns[index], sizes[index], test, sample_pair.design, calendar, alpha))
    }


def _confirm_shift(
    binned: BinnedColumn,
    size: ShiftSize,
    test: HistogramTest,
    design: SamplingDesign,
    calendar: Calendar | None,
    alpha: float,
) -> ShiftTestResult | None:
    if not (calendar and (cycle := calendar.fit_cycle(binned.codes, binned.bin_count))):
        return test.correct_for_dependence(binned, design, alpha)
    counts = _count_hours(calendar.hours[design.is_current], binned.codes[design.is_current], binned.bin_count)
    if not counts.any():
        return test.correct_for_dependence(binned, design, alpha)
    sums = cycle.predict_histograms(counts.sum(axis=0)[None], counts.sum(axis=1)[None]).sum_all()
    # No bin may be empty in both samples.
    counts = np.vstack([sums.baseline_fractions * sums.baseline_sizes[0], sums.fractions * sums.sizes[0]]) + 1e-9
    phase_ids = np.append(cycle.phases + 1, 0)[calendar.hours]
    cyclic_design = replace(design, phase_ids=phase_ids, is_autocorrelation_assumed=True)
    result = run_shift_test(replace(binned, counts=counts), cyclic_design, alpha)
    return result if size.is_large(sums)[0] and result.naive_p_value < alpha else None


def is_time_field(marginal: Marginal, sample_pair: SamplePair, time_column: TimeColumn | None) -> bool:
    """Return whether `marginal` is, say, the month of the declared time, which differs between any two periods."""
    if not (
        time_column and time_column.is_datetime and marginal.aspect == "values" and is_named_as_time(marginal.name)
    ):
        return False
    values, unix_seconds = sample_pair.get_numbers(marginal.name), sample_pair.get_numbers(time_column.name)
    return is_date_component(values, unix_seconds)


def read_hours(time_column: TimeColumn, rows: Rows) -> Ints:
    """Return each row's local hour of the week, or -1 if it has no time."""
    hours = np.floor(time_column.to_local_time(time_column.read_times(rows)) / 3600)
    return np.nan_to_num(hours % HOURS_PER_WEEK, nan=-1).astype(np.int64)


def _count_hours(hours: Ints, codes: NDArray[np.integer], bin_count: int) -> Floats:
    cells = (hours * bin_count + codes)[(hours >= 0) & (codes >= 0)]
    return np.bincount(cells, minlength=HOURS_PER_WEEK * bin_count).reshape(-1, bin_count).astype(float)


def _compute_cycle_gain(counts: Floats) -> float:
    """Return the gain in AIC from giving each row of `counts` (phases, bins) its own histogram."""
    totals = counts.sum(axis=0)
    midranks = (np.cumsum(totals) - totals / 2) / (totals.sum() + 1)
    merged = counts @ np.eye(MERGED_BIN_COUNT)[(midranks * MERGED_BIN_COUNT).astype(int)]
    gains = []
    for table in (counts, merged):
        phase_sizes, bin_sizes = table.sum(axis=1), table.sum(axis=0)
        parameter_count = (np.count_nonzero(phase_sizes) - 1) * (np.count_nonzero(bin_sizes) - 1)
        expected = np.outer(phase_sizes, bin_sizes) / max(table.sum(), 1)
        gains.append(2 * float(rel_entr(table, expected).sum() - parameter_count))
    return max(gains)
