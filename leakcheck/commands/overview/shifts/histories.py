"""Summarizes, per period, the quantity that moved in a shift."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.periods import PeriodAxis
from leakcheck.commands.overview.shifts.subjects import ShiftSubject
from leakcheck.core.grids import MAX_MAGNITUDE
from leakcheck.results.overview import ShiftHistory
from leakcheck.stats.arrays import Floats, Ints, sum_elementwise
from leakcheck.stats.hashing import SeedOffset, hash_uniform
from leakcheck.tables.rows import Rows, concatenate_rows

# The median of this many rows is within about 0.04 standard deviations.
SAMPLE_ROWS_PER_GROUP = 1_000
# Fewer values have no meaningful spread, and their period is left empty.
MIN_GROUP_VALUES = 5
BAND_LEVELS = (0.1, 0.5, 0.9)
Z_SCORE_95 = 1.96


class RateQuantity(Struct, frozen=True):
    """The fraction of the rows in the bins that `bin_indicator` selects."""

    name: str
    statistic_name: str
    bin_indicator: Floats


class RowQuantity(Struct, frozen=True):
    """The median or mean of `read_values`, which reads `columns` and gives NaN for a row that does not count."""

    name: str
    statistic_name: str
    columns: tuple[str, ...]
    read_values: Callable[[Rows], Floats]
    is_mean: bool = False


class _PeriodSample(Struct, frozen=True):
    """Current rows, each with its period and the inverse of its sampling rate."""

    rows: Rows
    periods: Ints
    weights: Floats


def build_histories(
    quantities: Sequence[tuple[ShiftSubject, RateQuantity | RowQuantity]], seed: int
) -> list[ShiftHistory]:
    """Return one history per quantity. Rates count every row, and the others share one sample."""
    sampled = [(subject, quantity) for subject, quantity in quantities if isinstance(quantity, RowQuantity)]
    sample = _draw_period_sample(sampled, seed) if sampled else None
    histories = []
    for subject, quantity in quantities:
        if isinstance(quantity, RateQuantity):
            band_name, (reference_value, bands) = "95% interval", _summarize_rates(subject, quantity)
        else:
            assert sample
            band_name = "95% interval" if quantity.is_mean else "middle 80% of rows"
            reference_value, bands = _summarize_rows(subject, quantity, sample)
        lows, values, highs = map(_round_values, bands)
        histories.append(
            ShiftHistory(
                quantity.name,
                quantity.statistic_name,
                band_name,
                subject.edges,
                values,
                lows,
                highs,
                _round_values([reference_value])[0],
                isinstance(quantity, RateQuantity),
                subject.incidents,
            )
        )
    return histories


def _round_values(values: Iterable[float]) -> tuple[float | None, ...]:
    return tuple(float(f"{value:.10g}") if abs(value) < MAX_MAGNITUDE else None for value in values)


def _summarize_rates(subject: ShiftSubject, quantity: RateQuantity) -> tuple[float, Floats]:
    """Return the reference rate, and the rate of each merged period between the bounds of its Wilson interval."""
    assert subject.counts is not None
    current, reference = np.split(subject.counts, [subject.scanner.axis.period_count])
    counts = subject.sum_groups(current)
    sizes = np.where(counts.sum(axis=1) >= MIN_GROUP_VALUES, counts.sum(axis=1), np.nan)
    rates, prior = counts @ quantity.bin_indicator / sizes, Z_SCORE_95**2 / sizes
    centers = (rates + prior / 2) / (1 + prior)
    margins = np.sqrt(prior * rates * (1 - rates) + prior * prior / 4) / (1 + prior)
    reference_rate = float(reference.sum(axis=0) @ quantity.bin_indicator / max(reference.sum(), 1))
    return reference_rate, np.clip([centers - margins, rates, centers + margins], 0, 1)


def _summarize_rows(subject: ShiftSubject, quantity: RowQuantity, sample: _PeriodSample) -> tuple[float, Floats]:
    """Return the reference value, and the value of each merged period between the bounds of its band."""
    pair, values = subject.scanner.sample_pair, quantity.read_values(sample.rows)
    summarize = _compute_mean_interval if quantity.is_mean else _compute_band

    def summarize_finite(values: Floats, weights: Floats) -> Floats:
        is_finite = np.abs(values) < MAX_MAGNITUDE
        if is_finite.sum() < MIN_GROUP_VALUES:
            return np.full(3, np.nan)
        with np.errstate(over="ignore", invalid="ignore"):
            return summarize(values[is_finite], weights[is_finite])

    bounds = np.searchsorted(sample.periods, subject.group_bounds)
    bands = [summarize_finite(values[start:stop], sample.weights[start:stop]) for start, stop in pairwise(bounds)]
    reference = quantity.read_values(pair.sample)[pair.row_indices[: pair.design.sample_sizes[0]]]
    return float(summarize_finite(reference, np.ones(len(reference)))[1]), np.array(bands).T


def _compute_band(values: Floats, weights: Floats) -> Floats:
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    band: Floats = values[order[np.searchsorted(cumulative, cumulative[-1] * np.array(BAND_LEVELS))]]
    return band


def _compute_mean_interval(values: Floats, weights: Floats) -> Floats:
    mean = float(np.average(values, weights=weights))
    standard_error = float(np.linalg.norm((values - mean) * weights) / weights.sum())
    return mean + Z_SCORE_95 * standard_error * np.array([-1.0, 0.0, 1.0])


def _draw_period_sample(quantities: Sequence[tuple[ShiftSubject, RowQuantity]], seed: int) -> _PeriodSample:
    """Sample each period at the rate that its shortest merged period needs. The audit's sample can miss an incident."""
    scanner = quantities[0][0].scanner
    axis, dataset = scanner.axis, scanner.dataset
    [sizes] = dataset.fold(partial(_count_periods, axis), sum_elementwise, axis.columns)
    group_sizes = [np.repeat(subject.sum_groups(sizes), np.diff(subject.group_bounds)) for subject, _ in quantities]
    rates = SAMPLE_ROWS_PER_GROUP / np.maximum(np.min(group_sizes, axis=0), SAMPLE_ROWS_PER_GROUP)
    columns = dict.fromkeys([*axis.columns, *(name for _, quantity in quantities for name in quantity.columns)])
    rows = dataset.fold(partial(_draw_rows, axis, rates, seed), concatenate_rows, columns)
    periods = axis.assign_periods(rows)
    order = np.argsort(periods, kind="stable")
    return _PeriodSample(scanner.alignment.align_rows(rows).take(order), periods[order], 1 / rates[periods[order]])


def _count_periods(axis: PeriodAxis, rows: Rows) -> list[Floats]:
    counts = np.bincount(axis.assign_periods(rows) + 1, minlength=axis.period_count + 1)
    return [counts[1 : axis.period_count + 1].astype(float)]


def _draw_rows(axis: PeriodAxis, rates: Floats, seed: int, rows: Rows) -> Rows:
    # Reference rows, and rows without a period, get the appended rate of 0.
    row_rates = np.append(rates, 0)[np.minimum(axis.assign_periods(rows), axis.period_count)]
    return rows.take(hash_uniform(rows.positions, seed + SeedOffset.INCIDENT) < row_rates)
