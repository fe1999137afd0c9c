"""Tests whether other measurements show a strong feature to be an ordinary one, and no copy of the target."""

from collections.abc import Iterable
from math import sqrt

import numpy as np

from leakcheck.analysis.target.development_sample import DevelopmentSample
from leakcheck.analysis.target.leaks import PureSubset
from leakcheck.analysis.target.pure_subsets import MIN_SUBSET_ROWS
from leakcheck.stats.arrays import Bools, Floats
from leakcheck.stats.ordering import compute_correlation, compute_midranks, encode_levels

# A distance is 1 minus the absolute rank correlation with the target. A sibling's is at most this many times greater.
MAX_SIBLING_DISTANCE_RATIO = 10
# A partial correlation counts from this size, and from this many standard errors.
MIN_PARTIAL_CORRELATION = 0.3
PARTIAL_STANDARD_ERRORS = 3
# A subset is one end of a measurement if it holds this fraction of as many rows at that end.
MIN_END_FRACTION = 0.95
# The control rows follow that end, and number this fraction of the subset.
CONTROL_FRACTION = 0.25
# Without a discontinuity, exceptions are this many times rarer in the control rows than in all rows outside the subset.
MIN_CONTROL_PURITY = 3
# A category explains a subset if it predicts at most this many times its exceptions, plus one.
MAX_EXPECTED_EXCEPTION_RATIO = 2


def has_sibling_measurements(values: Floats, y: Floats, other_columns: Iterable[Floats], is_linear: bool) -> bool:
    """Return whether `values` is one of several measurements of a common factor, as sizes of one body are.

    Given the target, a noisy copy is independent of every other column. Given the copy, a column that was computed
    from it is independent of the target. Siblings are nearly as strong as `values`, and violate both. If only the
    linear correlation is high (`is_linear`), independent noise is the evidence of a copy, so the first suffices.
    """
    feature, target = compute_midranks(values), compute_midranks(y)
    # Rounding leaves an exact copy without siblings.
    distance = round(1 - abs(compute_correlation(feature, target)), 4)
    siblings = [
        other
        for other in other_columns
        if distance and 1 - abs(compute_correlation(other, target)) <= MAX_SIBLING_DISTANCE_RATIO * distance
    ]
    # Differencing raises the variance of a correlation by half.
    threshold = max(MIN_PARTIAL_CORRELATION, PARTIAL_STANDARD_ERRORS * sqrt(1.5 / len(target)))

    def depends_on_sibling(first: Floats, given: Floats) -> bool:
        return any(abs(_compute_partial_correlation(sibling, first, given)) >= threshold for sibling in siblings)

    return depends_on_sibling(feature, target) and (is_linear or depends_on_sibling(target, feature))


def _compute_partial_correlation(first: Floats, second: Floats, given: Floats) -> float:
    """Correlate the differences between rows that are adjacent in `given`, which removes any smooth function of it."""
    order = np.argsort(given, kind="stable")
    return compute_correlation(np.diff(first[order]), np.diff(second[order]))


def is_end_of_gradient(sample: DevelopmentSample, subset: PureSubset, measurements: Iterable[Floats]) -> bool:
    """Return whether `subset` is one end of another measurement, and the target has no discontinuity at its boundary.

    Income is missing for children, who are unmarried, but so are the youngest adults.
    """
    is_inside, is_exception = _mask_subset_and_exceptions(sample, subset)
    size, max_rate = int(is_inside.sum()), is_exception[~is_inside].mean() / MIN_CONTROL_PURITY
    for values in measurements:
        ascending = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
        for order in (ascending, ascending[::-1]):
            control_rows = order[~is_inside[order]][: max(int(CONTROL_FRACTION * size), MIN_SUBSET_ROWS)]
            is_end = is_inside[order[:size]].sum() >= MIN_END_FRACTION * size
            if is_end and len(control_rows) >= MIN_SUBSET_ROWS and is_exception[control_rows].mean() <= max_rate:
                return True
    return False


def is_explained_by_category(sample: DevelopmentSample, subset: PureSubset, categories: Iterable[Floats]) -> bool:
    """Return whether `subset` is no purer than the rows with the same values in one of `categories`.

    Sex is not recorded for one species, which also has the longest tails.
    """
    is_inside, is_exception = _mask_subset_and_exceptions(sample, subset)
    max_expected_count = MAX_EXPECTED_EXCEPTION_RATIO * np.count_nonzero(is_inside & is_exception) + 1
    return any(
        np.bincount(codes, is_inside) @ (np.bincount(codes, is_exception) / counts) <= max_expected_count
        for codes, counts in map(encode_levels, categories)
    )


def _mask_subset_and_exceptions(sample: DevelopmentSample, subset: PureSubset) -> tuple[Bools, Bools]:
    is_inside = subset.condition.evaluate_on(sample.values[subset.condition.column])
    return is_inside, ~subset.target_condition.evaluate_on(sample.target_values)
