"""Finds missing values that were imputed with the mean, median or mode of the row's own class.

Such a fill value is a spike that only one class has, at the center of that class's other values. The rows with the
nearest other values are its control group, so a feature that is merely strong is no evidence.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import log, sqrt
from statistics import median
from typing import Literal

import numpy as np
from msgspec import Struct

from leakcheck.analysis.target.development_sample import MAX_LEVELS, MAX_NUMERIC_CODES, DevelopmentSample
from leakcheck.analysis.target.leaks import ClassImputation, FillValue, TargetLeak
from leakcheck.stats.arrays import Bools, Floats, Ints, argsort_descending, find_run_starts, select_finite
from leakcheck.stats.ordering import compute_log_hypergeometric, encode_levels
from leakcheck.stats.precision import infer_precision

type Statistic = Literal["mean", "median", "mode"]

# With fewer distinct values, any association with the target looks like a spike.
MIN_DISTINCT_VALUES = 8
MIN_SPIKE_ROWS = 5
MAX_SPIKES = 60
# Fewer imputed rows change no score.
MIN_FILLED_FRACTION = 0.005
# A spike has this many times the rows of its neighboring values, and exceeds them by this many standard errors.
MIN_SPIKE_RATIO = 1.5
SPIKE_STANDARD_ERRORS = 3
NEIGHBORS_PER_SIDE = 3
# The control group has at least this many rows on each side of a spike.
CONTROL_ROWS_PER_SIDE = 100
# A range of a numeric target that holds more of the rows reveals too little.
MAX_RANGE_FRACTION = 0.8
# The statistic may include held-out rows, so it is matched to within this many standard errors.
CENTER_STANDARD_ERRORS = 3
# The other values around a mode are at least this dense, relative to their densest part.
MIN_MODE_DENSITY = 0.6
# Repeated rows make spikes of one class too, but at any value. This fraction of the spikes' rows must be central.
MIN_CENTRAL_FRACTION = 0.8
# Imputation gives every class a spike, except for small ones and those with equal statistics.
MIN_COVERED_FRACTION = 0.7
# A column in which other spikes hold more of the excess rows heaps naturally, as rounded answers do.
MIN_EXCESS_FRACTION = 0.6
# The probability that spikes at random values are central for some second column.
MAX_STRATUM_P_VALUE = 0.01


class _Spike(Struct, frozen=True):
    """A frequent value, whose excess rows all have a target in the range of `fill`."""

    fill: FillValue
    log_p_value: float
    # The rows with such a target, and those of them that have the value.
    is_in_class: Bools
    row_indices: Ints
    # The approximate number of those rows that were measured at the value, and not imputed.
    measured_count: float


def find_class_imputation(sample: DevelopmentSample, name: str) -> TargetLeak | None:
    """Return a leak if the column has a fill value for each of two or more classes, or ranges of a numeric target."""
    column, max_distinct_count = sample.columns[name], (1 - MIN_FILLED_FRACTION) * len(sample.development.rows)
    if column.kind != "number" or not MIN_DISTINCT_VALUES <= column.distinct_count <= max_distinct_count:
        return None
    values = sample.values[name]
    frequent_values, excess_count = _find_frequent_values(values)
    if len(frequent_values) < 2 or excess_count < MIN_FILLED_FRACTION * len(sample):
        return None
    spikes = list(_iter_class_spikes(sample, values, frequent_values))
    if not _covers_classes(spikes) or _count_rows(spikes) < MIN_EXCESS_FRACTION * excess_count:
        return None
    is_measured = ~np.isnan(values) & ~np.isin(values, [spike.fill.value for spike in spikes])
    half_step = infer_precision(np.array([spike.fill.value for spike in spikes])).half_step
    strata = [None, *(other for other in sample.feature_names if _can_stratify(sample, other, name))]
    has_classes = all(spike.fill.low == spike.fill.high for spike in spikes)
    # Both may match, but a mean usually has more digits than the measured values, and a median at most one more.
    is_computed = half_step < infer_precision(values[is_measured]).half_step / 20
    centers: list[Statistic] = ["mean", "median"] if is_computed else ["median", "mean"]
    with_mode: list[Statistic] = [*centers, "mode"]
    for stratum_column in strata:
        groups = [_select_group(spike, sample, stratum_column) for spike in spikes]
        # A mode is too loosely defined to be matched in the small groups of a stratum or in a fitted range.
        for statistic in with_mode if has_classes and not stratum_column else centers:
            matches = {
                group[0]: (spike, probability)
                for spike, group in reversed(list(zip(spikes, groups, strict=True)))
                if group
                and (probability := _match_statistic(spike, values[group[1] & is_measured], statistic, half_step))
            }
            central = sorted((spike for spike, _ in matches.values()), key=lambda spike: -spike.fill.row_count)
            log_chance = log(2 * len(strata)) + sum(log(probability) for _, probability in matches.values())
            if (
                _count_rows(central) >= MIN_CENTRAL_FRACTION * _count_rows(spikes)
                and _covers_classes(central)
                and (not stratum_column or log_chance <= log(MAX_STRATUM_P_VALUE))
            ):
                relation = ClassImputation(statistic, tuple(spike.fill for spike in central), stratum_column)
                log_search_size = log(len(sample.values)) + len(central) * log(len(frequent_values))
                log_p_value = log_search_size + sum(spike.log_p_value for spike in central)
                return TargetLeak((name,), "class fill", relation, len(sample), _count_rows(central), log_p_value)
    return None


def _find_frequent_values(values: Floats) -> tuple[Floats, float]:
    """Return the interior values that are much more frequent than their neighbors, and their rows in excess."""
    sorted_values = np.sort(select_finite(values))
    starts = find_run_starts(sorted_values)
    counts = np.diff(starts, append=len(sorted_values))
    indices = np.flatnonzero(counts[1:-1] >= MIN_SPIKE_ROWS) + 1
    if len(indices) < 2:
        return values[:0], 0.0
    offsets = [*range(-NEIGHBORS_PER_SIDE, 0), *range(1, NEIGHBORS_PER_SIDE + 1)]
    nearby_counts = np.sort(counts.take(indices[:, None] + offsets, mode="clip"))
    neighbor_counts = (nearby_counts[:, NEIGHBORS_PER_SIDE - 1] + nearby_counts[:, NEIGHBORS_PER_SIDE]) / 2
    excess_counts = counts[indices] - neighbor_counts
    is_frequent = excess_counts >= (SPIKE_STANDARD_ERRORS + 1) * np.sqrt(neighbor_counts)
    ranked = indices[is_frequent][argsort_descending(excess_counts[is_frequent])]
    # Zero is frequent without rounding or imputation.
    excess_count = float(excess_counts[is_frequent & (sorted_values[starts[indices]] != 0)].sum())
    return sorted_values[starts[ranked[:MAX_SPIKES]]], excess_count


def _iter_class_spikes(sample: DevelopmentSample, values: Floats, frequent_values: Floats) -> Iterator[_Spike]:
    """Yield those of `frequent_values` that are a spike in one class, and no more frequent than usual in the others."""
    # NumPy's vectorized argsort does not apply to an array with NaN.
    order = np.argsort(np.fmin(values, np.inf))[: np.count_nonzero(~np.isnan(values))]
    starts = np.append(find_run_starts(values[order]), len(order))
    y, is_ordered = sample.target_values[order], sample.target.task == "numeric"
    for index in np.searchsorted(values[order[starts[:-1]]], frequent_values).tolist():
        bounds = starts[max(index - NEIGHBORS_PER_SIDE, 0) : index + NEIGHBORS_PER_SIDE + 2].tolist()
        start, end = starts[index : index + 2].tolist()
        neighbors = [y[first:stop] for first, stop in pairwise(bounds) if first != start]
        low, high = _find_target_range(y[start:end], neighbors, is_ordered)
        is_in_range = (low <= y) & (y <= high)
        inside_counts = {first: int(np.count_nonzero(is_in_range[first:stop])) for first, stop in pairwise(bounds)}
        outside_counts = {first: stop - first - inside_counts[first] for first, stop in pairwise(bounds)}
        inside_count, outside_count = inside_counts.pop(start), outside_counts.pop(start)
        # The second highest count, since one neighbor may be the spike of another class.
        usual_inside, usual_outside = (
            max(sorted(counts.values())[-2], 1) for counts in (inside_counts, outside_counts)
        )
        if (
            inside_count < MIN_SPIKE_RATIO * usual_inside + SPIKE_STANDARD_ERRORS * sqrt(usual_inside)
            or outside_count > MIN_SPIKE_RATIO * usual_outside + SPIKE_STANDARD_ERRORS * sqrt(usual_outside)
            or (low < high and is_in_range.mean() > MAX_RANGE_FRACTION)
        ):
            continue
        window = np.arange(
            max(min(start - CONTROL_ROWS_PER_SIDE, bounds[0]), 0),
            min(max(end + CONTROL_ROWS_PER_SIDE, bounds[-1]), len(y)),
        )
        class_count = int(is_in_range[window].sum())
        # A range was fitted to the spike's rows, so its two bounds are no evidence.
        fitted_count = 2 * (low < high)
        log_p_value = compute_log_hypergeometric(
            inside_count - fitted_count,
            end - start - fitted_count,
            class_count - fitted_count,
            len(window) - fitted_count,
        )
        is_enriched = inside_count * len(window) > class_count * (end - start)
        yield _Spike(
            FillValue(float(values[order[start]]), inside_count, low, high),
            log_p_value if is_enriched else 0.0,
            (low <= sample.target_values) & (sample.target_values <= high),
            order[start:end][is_in_range[start:end]],
            float(median(inside_counts.values())) if usual_inside > 1 else 0.0,
        )


def _find_target_range(y: Floats, neighbors: Sequence[Floats], is_ordered: bool) -> tuple[float, float]:
    """Return the class that is most frequent in `y` beyond `neighbors`, or the narrowest range with that excess."""
    if is_ordered:
        measured_count = int(median(map(len, neighbors)))
        # Bounds that exclude the measured rows. Without ties there are none.
        y, covered_count = np.sort(y), max(len(y) - (measured_count > 1) * measured_count, 2)
        first = int(np.argmin(y[covered_count - 1 :] - y[: len(y) - covered_count + 1]))
        return float(y[first]), float(y[first + covered_count - 1])
    counts = np.bincount(y.astype(np.int64))
    neighbor_counts = [np.bincount(targets.astype(np.int64), minlength=len(counts)).tolist() for targets in neighbors]
    excess_counts = {
        class_id: int(counts[class_id]) - median(row[class_id] for row in neighbor_counts)
        for class_id in np.flatnonzero(counts).tolist()
    }
    best_class = float(max(excess_counts, key=excess_counts.__getitem__))
    return best_class, best_class


def _covers_classes(spikes: Sequence[_Spike]) -> bool:
    """Return whether two of `spikes` have disjoint ranges of the target, and most rows are in some spike's range."""
    if not spikes or min(spike.fill.high for spike in spikes) >= max(spike.fill.low for spike in spikes):
        return False
    return bool(np.any([spike.is_in_class for spike in spikes], axis=0).mean() >= MIN_COVERED_FRACTION)


def _count_rows(spikes: Sequence[_Spike]) -> int:
    return sum(spike.fill.row_count for spike in spikes)


def _can_stratify(sample: DevelopmentSample, other: str, name: str) -> bool:
    max_levels = MAX_LEVELS if sample.is_categorical(other) else MAX_NUMERIC_CODES
    return other != name and 1 < sample.columns[other].distinct_count <= max_levels


def _select_group(
    spike: _Spike, sample: DevelopmentSample, stratum_column: str | None
) -> tuple[tuple[float, ...], Bools] | None:
    """Return a key and the rows of the spike's class and stratum, or None if its imputed rows are in several strata."""
    key = spike.fill.low, spike.fill.high
    if not stratum_column:
        return key, spike.is_in_class
    strata = np.nan_to_num(sample.values[stratum_column], nan=np.inf)
    levels, counts = encode_levels(strata[spike.row_indices])
    if len(levels) - counts.max() > spike.measured_count + SPIKE_STANDARD_ERRORS * sqrt(spike.measured_count):
        return None
    level = strata[spike.row_indices][np.argmax(levels == counts.argmax())]
    return (*key, level), spike.is_in_class & (strata == level)


def _match_statistic(spike: _Spike, measured: Floats, statistic: Statistic, half_step: float) -> float:
    """Return 0 unless the spike is the `statistic` of `measured`, and else how often one of those values would be."""
    value, count = spike.fill.value, len(measured)
    # With fewer values, the confidence interval of their median is their whole range.
    if count <= CENTER_STANDARD_ERRORS**2:
        return 0.0
    if statistic == "mode":
        distinct, counts = np.unique(measured, return_counts=True)
        densities = np.convolve(counts, np.ones(2 * NEIGHBORS_PER_SIDE))[NEIGHBORS_PER_SIDE - 1 :]
        density = densities[np.searchsorted(distinct, value)]
        return float(spike.measured_count > 0 and density >= MIN_MODE_DENSITY * densities.max())
    if statistic == "mean":
        tolerance = CENTER_STANDARD_ERRORS * measured.std() / sqrt(count) + half_step
        low, high = measured.mean() - tolerance, measured.mean() + tolerance
    else:
        margin = min((CENTER_STANDARD_ERRORS * sqrt(count) + spike.measured_count) / 2 / count, 0.5)
        low, high = np.quantile(measured, [0.5 - margin, 0.5 + margin]) + np.array([-half_step, half_step])
    return (np.count_nonzero((low <= measured) & (measured <= high)) + 1) / (count + 1) if low <= value <= high else 0.0
