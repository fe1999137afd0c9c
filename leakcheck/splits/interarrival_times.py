"""Find the intervals between events that are too long to be random and are not periodic."""

from collections.abc import Sequence

import numpy as np

from leakcheck.stats.arrays import Floats, Ints, argsort_descending

# More long intervals than this are a property of the process, not outages.
MAX_TIME_GAPS = 5
# The number of next-longest intervals from which the tail is estimated.
TAIL_INTERVALS = 30
MIN_TAIL_INTERVALS = 10
# The fewest events for which `find_outlier_intervals` can test one interval.
MIN_EVENT_COUNT = MIN_TAIL_INTERVALS + 3
# At most this many intervals can each cover 1% of the period.
MAX_LONG_INTERVALS = 100
# On a regular grid any longer interval is significant. An Easter weekend, 5 days against the usual 3, must not count.
MIN_GAP_RATIO = 3
# Events count as a Poisson process if this many intervals have a coefficient of variation of about 1 or less.
# The longest interval then exceeds the second by this ratio with a probability of about 1e-6.
MIN_POISSON_INTERVALS = 200
MAX_POISSON_VARIATION = 1.1
MIN_POISSON_GAP_RATIO = 4
# A gap recurs if at least this fraction of it is also empty one cycle earlier or later.
MIN_RECURRING_FRACTION = 0.5
# With fewer events before or after an interval, those events are outliers and the interval is not an outage.
MIN_EVENTS_PER_SIDE = 5


def find_outlier_intervals(starts: Floats, ends: Floats, alpha: float) -> Ints:
    """Return the sorted indices of up to `MAX_TIME_GAPS` intervals that are significantly longer than the rest.

    The null model is a power-law tail, the heaviest that bursty events produce. Under it, j times the log ratio of
    the j-th longest interval to the next is exponential, with the same mean for every j. The test is conservative
    for a lighter tail, so Poisson events get a simple ratio test too.
    """
    lengths = ends - starts
    longest = argsort_descending(lengths)[: MAX_TIME_GAPS + TAIL_INTERVALS + 1]
    ratios = lengths[longest[:-1]] / lengths[longest[1:]]
    spacings = np.log(ratios) * np.arange(1, len(longest))
    for gap_count in range(min(MAX_TIME_GAPS, len(spacings) - MIN_TAIL_INTERVALS), 0, -1):
        # The largest remaining spacing is dropped: it may separate two regimes, such as weekends and nights.
        tail = np.sort(spacings[gap_count:])[:-1]
        p_value = (tail.sum() / (tail.sum() + spacings[gap_count - 1] + 1e-12)) ** len(tail)
        ratio = ratios[gap_count - 1]
        is_poisson_outlier = ratio >= MIN_POISSON_GAP_RATIO and _is_poisson_like(
            np.delete(lengths, longest[:gap_count])
        )
        if is_poisson_outlier or (ratio >= MIN_GAP_RATIO and p_value <= alpha / MAX_TIME_GAPS):
            indices = np.sort(longest[:gap_count])
            return indices[(indices + 1 >= MIN_EVENTS_PER_SIDE) & (len(lengths) - indices >= MIN_EVENTS_PER_SIDE)]
    return longest[:0]


def find_untested_intervals(starts: Floats, ends: Floats) -> Ints:
    """Return the indices of the intervals that are much longer than the rest, if there are over `MAX_TIME_GAPS`."""
    lengths = ends - starts
    longest = argsort_descending(lengths)[: min(MAX_LONG_INTERVALS + 1, max(len(lengths) - MIN_TAIL_INTERVALS, 0))]
    counts = np.flatnonzero(lengths[longest[:-1]] >= MIN_GAP_RATIO * lengths[longest[1:]]) + 1
    counts = counts[counts > MAX_TIME_GAPS]
    return longest[: counts[0] if len(counts) else 0]


def _is_poisson_like(lengths: Floats) -> bool:
    return len(lengths) >= MIN_POISSON_INTERVALS and bool((lengths / lengths.mean()).std() <= MAX_POISSON_VARIATION)


def is_recurring_gap(index: int, starts: Floats, ends: Floats, cycles: Sequence[tuple[float, float]]) -> bool:
    """Return whether the interval at `index` is periodic, as nights or summers are.

    Each of `cycles` is a period, and the longest gap that is assumed periodic if the data is too short to repeat it.
    """
    start, end = starts[index], ends[index]
    for period, max_assumed_length in cycles:
        can_repeat = any(start + shift >= starts[0] and end + shift <= ends[-1] for shift in (-period, period))
        if not can_repeat and end - start <= max_assumed_length:
            return True
        for shift in (-period, period) if end - start < period else ():
            overlaps = np.minimum(ends, end + shift) - np.maximum(starts, start + shift)
            if overlaps.max() >= MIN_RECURRING_FRACTION * (end - start):
                return True
    return False
