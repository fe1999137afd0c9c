"""Tail probabilities for a value beyond a sample's range, and the gaps inside that range."""

import numpy as np
lazy from scipy.special import ndtri, stdtr

from leakcheck.stats.arrays import Floats

# The tail index is estimated from this many of the largest values, and needs a minimum of distinct ones.
TAIL_VALUES = 30
MIN_TAIL_VALUES = 4
MIN_NORMAL_FIT_VALUES = 10
# A value is an outlier if a normal sample contains one as extreme with less than this probability.
OUTLIER_ALPHA = 0.05
# No tail is assumed to be lighter than Student's t with these degrees of freedom.
MAX_DEGREES_OF_FREEDOM = 30
# A gap spans this fraction of the range of the central 98% of the values, and this many typical steps.
MIN_GAP_WIDTH_FRACTION = 0.05
MIN_GAP_STEPS = 12
# The typical step between values is measured on this many values on each side of a gap.
GAP_NEIGHBORS = 10
MAX_GAPS = 4


def compute_power_tail_p_value(
    reference: Floats, bound: float, value: float, design_effect: float, row_count: int, outlier_count: int
) -> float:
    """Bound the probability that `outlier_count` of `row_count` rows exceed `value`, under a power-law tail.

    The law is for the distance from the median, and is the heaviest tail that occurs in practice. The Hill estimate of
    its index, and the fraction of rows in it, are averaged over their uncertainty. `reference` is a sorted sample,
    and `bound` is the maximum of all reference rows, below `value`.
    """
    median = reference[len(reference) // 2]
    distances = np.append(reference[(median < reference) & (reference < bound)], bound) - median
    distinct = np.unique(distances)
    if len(distinct) <= MIN_TAIL_VALUES:
        return 1.0
    # Ties would make the tail look light, so the threshold is strictly below every value that is counted.
    min_tail_distance = min(distances[-TAIL_VALUES:][0], distinct[-MIN_TAIL_VALUES])
    threshold = distinct[max(int(np.searchsorted(distinct, min_tail_distance)) - 1, 0)]
    log_excesses = np.log(distances[distances > threshold]) - np.log(threshold)
    effective_size = max(min(len(log_excesses), TAIL_VALUES) / design_effect, 1)
    scaled_excess = (np.log(value - median) - np.log(threshold)) / max(log_excesses.mean(), 1e-300)
    # The binomial coefficient, times a moment of the Beta distribution of the fraction of rows in the tail.
    ranks = np.arange(outlier_count)
    factors = (row_count - ranks) / (ranks + 1) * (len(log_excesses) + 1 + ranks) / (len(reference) + 1 + ranks)
    return float(factors.prod() * (1 + outlier_count * scaled_excess / effective_size) ** -effective_size)


def compute_normal_tail_p_value(reference: Floats, value: float, design_effect: float, assume_normal: bool) -> float:
    """Return the probability of exceeding `value`, under a normal or log-normal fit, whichever gives more.

    A fit is rejected if `reference` has an outlier under it, and the result is 1 if both are rejected.
    Unless `assume_normal` is set, the tail is the heaviest that a sample of this size could fail to reveal.
    """
    effective_size = len(reference) / design_effect
    if effective_size < MIN_NORMAL_FIT_VALUES or len(np.unique(reference)) <= MIN_TAIL_VALUES:
        return 1.0
    values = np.append(reference, value)
    transforms = [values / np.abs(values).max()]
    if reference.min() >= 0:
        transforms.append(np.log(values + (reference[reference > 0].min() if reference.min() == 0 else 0)))
    z_scores = np.array([(scaled - scaled[:-1].mean()) / max(scaled[:-1].std(ddof=1), 1e-300) for scaled in transforms])
    is_normal = np.abs(z_scores[:, :-1]).max(axis=1) <= -ndtri(OUTLIER_ALPHA / 2 / len(reference))
    if not is_normal.any():
        return 1.0
    degrees_of_freedom = effective_size - 1 if assume_normal else np.sqrt(effective_size) / 3
    t_statistic = z_scores[is_normal, -1].min() / np.sqrt(1 + 1 / effective_size)
    return float(stdtr(min(degrees_of_freedom, MAX_DEGREES_OF_FREEDOM), -t_statistic))


def find_gaps(reference: Floats, current: Floats) -> Floats:
    """Return the ends of the widest empty intervals of the sorted `reference` that have dense values on both sides.

    The gaps that contain the most values of `current` take precedence. The result has the shape (gaps, 2).
    """
    margin = max(GAP_NEIGHBORS, len(reference) // 100)
    if len(reference) <= 2 * margin:
        return np.empty((0, 2))
    halves = reference / 2  # Their differences cannot overflow.
    widths = halves[margin : 1 - margin] - halves[margin - 1 : -margin]
    (offsets,) = (widths > MIN_GAP_WIDTH_FRACTION * (halves[-margin] - halves[margin - 1])).nonzero()
    if not len(offsets):
        return np.empty((0, 2))
    starts, widths = offsets + margin - 1, widths[offsets]
    spans_below = halves[starts] - halves[starts + 1 - GAP_NEIGHBORS]
    spans_above = halves[starts + GAP_NEIGHBORS] - halves[starts + 1]
    is_gap = widths / MIN_GAP_STEPS > np.maximum(spans_below, spans_above) / (GAP_NEIGHBORS - 1)
    steps = np.diff(halves)
    if is_gap.any() and len(steps := steps[steps > 0]) > 2 * GAP_NEIGHBORS:
        # In a discrete column with many levels, a few consecutive absent levels are not a gap.
        is_gap &= widths / MIN_GAP_STEPS > np.median(steps)
    starts, widths = starts[is_gap], widths[is_gap]
    gaps = np.column_stack([reference[starts], reference[starts + 1]])
    if len(gaps) <= MAX_GAPS:
        return gaps
    current = np.sort(current)
    row_counts = np.searchsorted(current, gaps[:, 1]) - np.searchsorted(current, gaps[:, 0], "right")
    return gaps[np.sort(np.lexsort((-widths, -row_counts))[:MAX_GAPS])]
