"""The value of each aggregate over any slices of an array of sorted events."""

from functools import partial

import numpy as np

from leakcheck.analysis.temporal.range_queries import (
    RangeQuery,
    build_distinct_query,
    build_extreme_query,
    build_mean_query,
    build_median_query,
    build_std_query,
    build_sum_query,
)
from leakcheck.analysis.temporal.sources.definitions import Aggregate
from leakcheck.stats.arrays import Floats, Ints


def build_range_query(aggregate: Aggregate, values: Floats) -> RangeQuery:
    """Index `values` for `aggregate`. An empty slice gives 0 for a sum or a distinct count, and otherwise NaN."""
    match aggregate:
        case "sum":
            return build_sum_query(values)
        case "mean" | "fraction":
            return build_mean_query(values)
        case "median":
            return build_median_query(values)
        case "std":
            return build_std_query(values)
        case "min" | "max":
            return build_extreme_query(np.minimum if aggregate == "min" else np.maximum, values)
        case "distinct" | "distinct_days":
            return build_distinct_query(values)
        case "first" | "since_first":
            return partial(query_element, values, None, True)
        case "span":
            return lambda start, end: (
                query_element(values, None, False, start, end) - query_element(values, None, True, start, end)
            )
        case _:
            return partial(query_element, values, None, False)


def query_element(values: Floats, order: Ints | None, is_first: bool, start: Ints, end: Ints) -> Floats:
    """Return the first or the last element of each slice of `values`, which `order` sorts if it is given."""
    if not len(values if order is None else order):
        return np.full(start.shape, np.nan)
    indices = start if is_first else end - 1
    indices = indices if order is None else order.take(indices, mode="clip")
    return np.where(end > start, values.take(indices, mode="clip"), np.nan)
