"""Computes the statistics of one column over windows of a panel."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from leakcheck.analysis.temporal.range_queries import (
    RangeQuery,
    build_extreme_query,
    build_mean_query,
    build_median_query,
    build_std_query,
    build_sum_query,
)
from leakcheck.analysis.temporal.series.definitions import Statistic, WindowDefinition, WindowUnit
from leakcheck.analysis.temporal.series.panel import Panel
from leakcheck.stats.arrays import Floats, Ints
from leakcheck.stats.precision import infer_precision

_QUERY_BUILDERS: dict[Statistic, Callable[[Floats], RangeQuery]] = {
    "mean": build_mean_query,
    "sum": build_sum_query,
    "std": build_std_query,
    "median": build_median_query,
    "min": partial(build_extreme_query, np.minimum),
    "max": partial(build_extreme_query, np.maximum),
}


class WindowStatistics:
    """One column of a panel. A statistic skips NaN values, and is NaN for a window without any other."""

    def __init__(self, panel: Panel, values: Floats, first_unknown_offset: int) -> None:
        self.panel, self.values = panel, values
        # 1 for a feature, 0 for a target, and less with a horizon.
        self.first_unknown_offset = first_unknown_offset
        self._is_present = ~np.isnan(values)
        self._present_counts = np.cumulative_sum(self._is_present, dtype=np.int64, include_initial=True)
        self._queries: dict[Statistic, RangeQuery] = {}

    @cached_property
    def rounding_error(self) -> float:
        """Half a unit in the column's last decimal. Integers are taken to be exact."""
        half_step = infer_precision(self.values).half_step
        return half_step if half_step < 0.5 else 0

    def compute_definition(self, definition: WindowDefinition) -> Floats:
        """Return the value of `definition` in every row."""
        window, indices = definition.window, self.panel.indices
        return self.compute_statistic(definition.statistic, window.start, window.end, window.unit, indices)

    def compute_statistic(
        self, statistic: Statistic, starts: Ints | int, ends: Ints | int, unit: WindowUnit, indices: Ints
    ) -> Floats:
        """Return `statistic` of the windows at the rows `indices`. Arrays broadcast."""
        if statistic in ("difference", "ratio"):
            first, last = (self.panel.read_offsets(self.values, offsets, unit, indices) for offsets in (starts, ends))
            return last - first if statistic == "difference" else last / first
        lows, highs = self.panel.find_ranges(starts, ends, unit, indices)
        if self._present_counts[-1] < len(self.values):
            lows, highs = self._present_counts[lows], self._present_counts[highs]
        if statistic in _QUERY_BUILDERS:
            results = self._get_query(statistic)(lows, highs)
            return np.where(lows < highs, results, np.nan) if statistic == "sum" else results
        means = self._get_query("mean")(lows, highs)
        if statistic == "relative":
            return self.values[indices] / means
        deviations = self.values[indices] - means
        return deviations if statistic == "deviation" else deviations / self._get_query("std")(lows, highs)

    def estimate_error(self, definition: WindowDefinition) -> float:
        """Return the likely error in `definition` if the feature was computed before this column was rounded."""
        root_width: float = min(definition.window.width, len(self.panel)) ** 0.5
        gains = {"mean": 1 / root_width, "std": 1 / root_width, "sum": root_width}
        if definition.statistic in ("ratio", "relative"):
            # The smallest denominators, here half the mean, have the largest errors.
            return 4 * self.rounding_error / float(np.nanmean(np.abs(self.values)))
        return 2 * self.rounding_error * gains.get(definition.statistic, 1)

    def _get_query(self, statistic: Statistic) -> RangeQuery:
        if statistic not in self._queries:
            values = self.values[self._is_present]
            if statistic == "std":
                # Shifting each series to start at 0 keeps a large offset from cancelling the digits of the variance.
                values = values - values[self._present_counts[self.panel.series_starts[self._is_present]]]
            self._queries[statistic] = _QUERY_BUILDERS[statistic](values)
        return self._queries[statistic]
