"""Finds the periods to which the rows outside the reference support are confined."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from leakcheck.analysis.shift.incidents.incident import Incident
from leakcheck.analysis.shift.incidents.measures import Codes
from leakcheck.analysis.shift.incidents.scanner import PeriodScanner
from leakcheck.analysis.shift.out_of_support import MIN_EXCESS_RATIO, OutOfSupportRows, RegionTest
from leakcheck.stats.arrays import Ints, sort_by_bucket
from leakcheck.stats.interval_scan import ShiftSize
from leakcheck.stats.interval_tests import Contrasts
from leakcheck.tables.rows import Rows

# Fewer rows cannot be significant in a scan of many periods.
MIN_REGION_ROWS = 5
# The fraction of a period's rows that must lie in one region.
MIN_PERIOD_FRACTION = 0.02


def find_region_incidents(
    scanner: PeriodScanner, outside: OutOfSupportRows, test: RegionTest
) -> Mapping[int, Incident]:
    """Return the most significant incident of each region that has one, by its index in `outside.region_counts`."""
    order, slices = sort_by_bucket(outside.region_indices, len(outside.region_counts))
    if not (indices := [index for index, rows in enumerate(slices) if rows.stop - rows.start >= MIN_REGION_ROWS]):
        return {}
    encode = partial(flag_rows, [outside.positions[order[slices[index]]] for index in indices])
    all_counts, pair = scanner.count_bins(encode, [2] * len(indices), ()), scanner.sample_pair
    contrasts, incidents = Contrasts(np.array([[0.0, 1.0]]), has_bin_tests=True), {}
    size = ShiftSize(False, 1, MIN_EXCESS_RATIO, max(MIN_PERIOD_FRACTION, test.min_fraction))
    for index, counts, flags in zip(indices, all_counts, encode(pair.sample), strict=True):
        plan_search = partial(
            scanner.plan_search, counts, flags[pair.row_indices], contrasts, test.alpha, size.is_large
        )
        if not (search := plan_search()):
            continue
        # A slow series passes its record for a while by chance. A region that is significant as a whole is only dated.
        if not test.find_significant_p_value(count := outside.region_counts[index]):
            search = plan_search(test.estimate_design_effect(count.region)) or search
        if runs := [run for run in search.find_runs() if run.score[1] > run.score[0]]:
            incidents[index] = Incident.from_run(scanner, runs[0], search.dependence.current, is_ordered=False)
    return incidents


def flag_rows(all_positions: list[Ints], rows: Rows) -> Iterator[Codes]:
    """Yield the indicator of each of `all_positions`, which are sorted, for `rows`."""
    for positions in all_positions:
        flags = np.zeros(len(rows), np.int8)
        flags[rows.find_indices(positions)] = 1
        yield flags
