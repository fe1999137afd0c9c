"""Features that grow or fall with time, so that later rows must leave the reference range."""

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.identifiers import is_named_as_id, is_time_like
from leakcheck.analysis.shift.marginal_regions import OutOfRange, Region, compute_half_width
from leakcheck.analysis.shift.sample_pairs import SamplePair
from leakcheck.stats.arrays import find_run_starts, select_finite
from leakcheck.tables.profile import Profile

# The reference rows form up to this many blocks of time. Fewer than the minimum show no trend.
MAX_BLOCKS = 12
MIN_BLOCKS = 5
# The correlation of the blocks' means, or extremes, with time at which a feature is said to follow it.
MIN_TREND_CORRELATION = 0.95
# Over `MIN_STEADY_BLOCKS` blocks, a random walk reaches this correlation in one direction about once in 5,000 times.
MIN_STEADY_CORRELATION = 0.995
MIN_STEADY_BLOCKS = 10


class TimeTrend(Struct, frozen=True):
    """A feature moves toward one end of its range. If `is_steady`, autocorrelation cannot explain that."""

    is_steady: bool


def find_time_trend(region: Region, sample_pair: SamplePair, time_column: str | None) -> TimeTrend | None:
    """Return the trend of the reference rows toward `region`, or None if there is none.

    When new customers keep joining, the mean tenure may be flat while the longest one grows, so both are tested.
    """
    if not (time_column and isinstance(region, OutOfRange)):
        return None
    reference_size = sample_pair.design.sample_sizes[0]
    times, values = (sample_pair.get_numbers(name)[:reference_size] for name in (time_column, *region.columns))
    is_present = np.isfinite(times) & np.isfinite(values)
    times, values = times[is_present], region.direction * values[is_present]
    if len(run_starts := find_run_starts(times)) < MIN_BLOCKS or values.min() == values.max():
        return None
    starts = np.unique(run_starts[np.arange(MAX_BLOCKS) * len(run_starts) // MAX_BLOCKS])
    # Dividing by the largest magnitude keeps the sums from overflowing.
    times, values = times / np.abs(times).max(), values / np.abs(values).max()
    sizes = np.diff(starts, append=len(times))
    block_times = np.add.reduceat(times, starts) / sizes
    summaries = np.add.reduceat(values, starts) / sizes, np.maximum.reduceat(values, starts)
    correlation = max((np.corrcoef(block_times, summary)[0, 1] for summary in summaries if summary.std()), default=0)
    if correlation < MIN_TREND_CORRELATION:
        return None
    return TimeTrend(bool(correlation >= MIN_STEADY_CORRELATION) and len(starts) >= MIN_STEADY_BLOCKS)


def find_counter_regions(sample_pair: SamplePair, profile: Profile) -> list[OutOfRange]:
    """Return the values above the range of each undeclared time or counter, which the shift tests leave out."""
    regions = []
    for column in sample_pair.identifiers:
        if column.kind != "number" or is_named_as_id(column.name, column.distinct_count):
            continue
        subsets = np.split(sample_pair.get_numbers(column.name), sample_pair.design.sample_sizes[:1])
        reference, current = map(select_finite, subsets)
        bounds = profile.get_bounds(column.name, sample_pair.split_pair.reference_segments)
        if bounds and is_time_like(column.name, reference, current, sample_pair.design.is_time_ordered):
            regions.append(OutOfRange((column.name,), bounds[1], 1, compute_half_width(bounds)))
    return regions
