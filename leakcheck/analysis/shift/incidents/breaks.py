"""Finds where a slowly varying number breaks: its mean or its spread jumps from one period to the next."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.incidents.scanner import PeriodScanner
from leakcheck.analysis.shift.periods import PeriodAxis, TimeAxis
from leakcheck.core.grids import SECONDS_PER_DAY
from leakcheck.stats.arrays import Floats, Ints, select_finite, sum_elementwise
from leakcheck.stats.jumps import find_jump_run
from leakcheck.tables.rows import Rows

# Values are standardized, clipped and rounded to integers, so that their sums do not depend on the partitioning.
MAX_Z_SCORE = 64
STEPS_PER_DEVIATION = 1024
# A period with less than this fraction of the median row count, such as a partial last day, is left out.
MIN_SIZE_FRACTION = 0.3
MIN_SPREAD_ROWS = 4
# Each phase of a weekly cycle is centered if it occurs this often.
MIN_CYCLE_COUNT = 4


class Break(Struct, frozen=True):
    """Periods between two jumps. `p_value` is adjusted for all runs, and for both statistics."""

    periods: range
    p_value: float


class _Quantizer(Struct, frozen=True):
    center: float
    step: float
    # The least difference between two values, in steps.
    resolution: float

    def quantize_values(self, values: Floats) -> Floats:
        limit = MAX_Z_SCORE * STEPS_PER_DEVIATION
        with np.errstate(over="ignore"):
            steps: Floats = np.clip((values - self.center) / self.step, -limit, limit).round()
        return steps


def find_breaks(scanner: PeriodScanner, names: Sequence[str], alpha: float) -> dict[str, list[Break]]:
    """Return the significant breaks of the numeric columns `names`, from one pass over every row."""
    axis, pair = scanner.axis, scanner.sample_pair
    if not (isinstance(axis, TimeAxis) and names):
        return {}
    references = {name: select_finite(pair.get_numbers(name)[: pair.design.sample_sizes[0]]) for name in names}
    quantizers = {name: quantizer for name, values in references.items() if (quantizer := _fit_quantizer(values))}
    all_moments = scanner.dataset.fold(
        partial(_sum_moments, axis, quantizers), sum_elementwise, [*quantizers, *axis.columns]
    )
    return {
        name: [found for found in _iter_breaks(moments, quantizers[name].resolution, axis) if found.p_value < alpha]
        for name, moments in all_moments.items()
    }


def _fit_quantizer(values: Floats) -> _Quantizer | None:
    if len(distinct := np.unique(values / 2)) < 2:
        return None
    center = float(np.median(values / 2))
    scale = float(np.abs(distinct - center).max())
    step = 2 * float(((values / 2 - center) / scale).std()) * (scale / STEPS_PER_DEVIATION)
    return _Quantizer(2 * center, step, max(2 * float(np.diff(distinct).min()) / step, 1)) if step else None


def _sum_moments(axis: PeriodAxis, quantizers: Mapping[str, _Quantizer], rows: Rows) -> dict[str, Floats]:
    """Return for each column every period's row count, sum and sum of squares."""
    periods, length = axis.assign_periods(rows) + 1, axis.period_count + axis.reference_period_count + 1
    moments = {}
    for name, quantizer in quantizers.items():
        steps = quantizer.quantize_values(rows.get_numbers(name))
        cells = np.where(np.isnan(steps), 0, periods)
        sums = [np.bincount(cells, weights, length) for weights in (None, steps, steps * steps)]
        moments[name] = np.array(sums, float)[:, 1:]
    return moments


def _iter_breaks(moments: Floats, resolution: float, axis: TimeAxis) -> Iterator[Break]:
    sizes, is_current = moments[0], np.arange(moments.shape[1]) < axis.period_count
    means, squares = moments[1:] / np.maximum(sizes, 1)
    # The floor under a constant period falls with its row count, as the chance of it does.
    log_spreads = np.log(np.maximum(squares - means * means, 0) + (resolution / np.maximum(sizes, 1)) ** 2) / 2
    if not sizes[is_current].any():
        return
    typical_size = np.median(sizes[is_current & (sizes > 0)])
    # Reference periods of another duration, or with far fewer rows, would change by other amounts.
    is_usable = (sizes >= MIN_SIZE_FRACTION * typical_size) & (is_current | (axis.step_ratio == 1))
    for values, is_logarithm in ((means, False), (log_spreads, True)):
        indices = np.flatnonzero(is_usable & (sizes >= (MIN_SPREAD_ROWS if is_logarithm else 1)))
        series, periods = _remove_cycle(values[indices], indices, axis), indices[is_current[indices]]
        if run := find_jump_run(series[: len(periods)], np.diff(series[len(periods) :]), is_logarithm):
            yield Break(range(periods[run.indices[0]], periods[run.indices[-1]] + 1), min(2 * run.p_value, 1))


def _remove_cycle(series: Floats, periods: Ints, axis: TimeAxis) -> Floats:
    """Subtract from `series` the mean of each phase of the week, or else of the day, if that makes it smoother."""
    starts = np.array([*axis.grid.edges[:-1], *axis.reference_grid.edges[:-1]])[periods]
    for length in (7 * SECONDS_PER_DAY, SECONDS_PER_DAY) if axis.time_column.is_datetime else ():
        _, phases, counts = np.unique(starts % length, return_inverse=True, return_counts=True)
        if axis.grid.step < length and len(counts) > 1 and counts.min() >= MIN_CYCLE_COUNT:
            adjusted = series - (np.bincount(phases, series) / counts)[phases]
            return min(series, adjusted, key=lambda values: float(np.median(np.abs(np.diff(values)))))
    return series
