"""Finds a missing value, zero or category in whose rows all classes of the target but one are rare."""

from collections.abc import Iterator
from math import log, nan, prod

import numpy as np
lazy from scipy.special import entr

from leakcheck.analysis.target.development_sample import MAX_LEVELS, DevelopmentSample, TargetDiscretization
from leakcheck.analysis.target.leaks import PureSubset, TargetLeak, ValueCondition
from leakcheck.stats.arrays import Bools, Floats, Ints
from leakcheck.stats.ordering import compute_log_hypergeometric

# Exceeds the rows that a category needs to be displayed, so a reported subset is never redacted as rare.
MIN_SUBSET_ROWS = 20
# Zeros and categories are often legitimately predictive, so their subsets must be this much purer than missing values.
VALUE_PURITY_FACTOR = 2.5
# A subset must also contain this fraction of its class, or any large table would have a pure one.
MIN_CLASS_FRACTION = 0.1
MIN_MISSING_CLASS_FRACTION = 0.02
# Missingness that has no exception and covers this fraction of its class needs only to be significant.
MIN_EXACT_CLASS_FRACTION = 0.5
# A fitted threshold leaves this fraction of the rows on each side. Most subsets avoid one tail of the target.
MIN_TAIL_FRACTION = 0.25


def find_pure_subset(sample: DevelopmentSample, name: str, max_exception_ratio: float) -> TargetLeak | None:
    """Find a condition on the column under which all classes but one are far rarer than elsewhere."""
    bin_ids, conditions = _bin_column(sample, name)
    leaks = []
    for discretization, search_size in _iter_discretizations(sample, bin_ids == 0):
        class_ids, class_count = discretization.class_ids, len(discretization.class_conditions)
        shape = len(conditions), class_count
        table = np.bincount(bin_ids * class_count + class_ids, minlength=prod(shape)).reshape(shape)
        totals = table.sum(axis=0)
        class_weights = np.bincount(class_ids, sample.weights, class_count) / np.maximum(totals, 1)
        for condition, counts, is_missingness in _iter_subsets(table, conditions, discretization.is_value_based):
            inside, outside = counts * class_weights, (totals - counts) * class_weights
            majority = int(inside.argmax())
            target_condition = discretization.class_conditions[majority]
            if target_condition and _is_pure(counts, totals, class_weights, is_missingness, max_exception_ratio):
                row_count, match_count = int(counts.sum()), int(counts[majority])
                fractions = (float(weights[majority] / weights.sum()) for weights in (inside, outside))
                relation = PureSubset(condition, target_condition, *fractions)
                log_p_value = compute_log_hypergeometric(match_count, row_count, int(totals[majority]), len(sample))
                log_p_value += log(MAX_LEVELS * len(sample.values) * search_size)
                leak = TargetLeak(
                    (name,), "state", relation, row_count, match_count, log_p_value, is_missingness_leak=is_missingness
                )
                leaks.append(leak)
    # A subset and its complement are the same evidence, and the smaller one is easier to read.
    return min(leaks, key=lambda leak: (round(leak.log_p_value), leak.row_count), default=None)


def _is_pure(counts: Ints, totals: Ints, class_weights: Floats, is_missingness: bool, max_ratio: float) -> bool:
    """Test a subset, given the row count of each class in it and in the whole sample."""
    inside, outside = counts * class_weights, (totals - counts) * class_weights
    majority = int(inside.argmax())
    is_exception, class_fraction = np.arange(len(counts)) != majority, counts[majority] / max(totals[majority], 1)
    if not (outside_exceptions := outside[is_exception].sum()):
        return False
    if is_missingness and not counts[is_exception].any() and class_fraction >= MIN_EXACT_CLASS_FRACTION:
        return True
    min_class_fraction = MIN_MISSING_CLASS_FRACTION if is_missingness else MIN_CLASS_FRACTION
    if counts.sum() < MIN_SUBSET_ROWS or class_fraction < min_class_fraction:
        return False
    # A pseudocount of one exception keeps a small subset from looking pure by chance.
    pseudocount = min(np.average(class_weights, weights=totals * is_exception), class_weights[majority])
    ratio = (inside[is_exception].sum() + pseudocount) / inside.sum() / (outside_exceptions / outside.sum())
    return bool(ratio <= max_ratio / (1 if is_missingness else VALUE_PURITY_FACTOR))


def list_split_levels(sample: DevelopmentSample) -> Ints:
    """Return the levels of a numeric target above which it may be split in two."""
    counts = sample.target_levels[1]
    if sample.target.task != "numeric" or len(counts) <= 2:
        return counts[:0]
    return np.flatnonzero(np.abs(np.cumsum(counts) / len(sample) - 0.5) <= 0.5 - MIN_TAIL_FRACTION)


def _iter_discretizations(sample: DevelopmentSample, is_missing: Bools) -> Iterator[tuple[TargetDiscretization, int]]:
    """Yield the fixed discretizations, and the split that best predicts `is_missing`, each with its search size."""
    yield from ((discretization, 1) for discretization in sample.discretizations)
    if not is_missing.any() or not len(split_levels := list_split_levels(sample)):
        return
    levels, counts = sample.target_levels
    lower_sizes, lower_missing = np.cumsum(counts)[split_levels], np.bincount(levels, is_missing).cumsum()[split_levels]
    sizes = np.array([lower_sizes, len(sample) - lower_sizes])
    rates = np.array([lower_missing, is_missing.sum() - lower_missing]) / sizes
    entropies = sizes * (entr(rates) + entr(1 - rates))
    best_level = split_levels[entropies.sum(axis=0).argmin()]
    yield sample.split_target_at(float(sample.target_values[np.argmax(levels == best_level)])), len(split_levels)


def _bin_column(sample: DevelopmentSample, name: str) -> tuple[Ints, list[ValueCondition]]:
    """Return each row's bin, and the condition that defines each bin. Bin 0 holds the missing values."""
    values, kind = sample.values[name], sample.columns[name].kind
    is_missing, missing_bin = np.isnan(values), ValueCondition(name, "in", (nan,))
    if kind == "category" and len(sample.dictionaries[name]) <= MAX_LEVELS:
        category_bins = [ValueCondition(name, "in", (code,)) for code in range(len(sample.dictionaries[name]))]
        return np.where(is_missing, 0, values + 1).astype(np.int64), [missing_bin, *category_bins]
    if kind != "number":
        return 1 - is_missing, [missing_bin, ValueCondition(name, "not in", (nan,))]
    screening_values = sample.screening_sample.values[name]
    minimum = float(np.fmin.reduce(screening_values))
    # A single negative value, such as -1 or -999, is a sentinel for "none". Otherwise 0 is.
    sentinel = minimum if minimum < 0 and not ((screening_values < 0) & (screening_values > minimum)).any() else 0
    sentinel_bins = ValueCondition(name, "in", (sentinel,)), ValueCondition(name, "not in", (sentinel,))
    return np.where(is_missing, 0, 1 + (values != sentinel)), [missing_bin, *sentinel_bins]


def _iter_subsets(
    table: Ints, conditions: list[ValueCondition], include_values: bool
) -> Iterator[tuple[ValueCondition, Ints, bool]]:
    """Yield each subset's condition and class counts, and whether it is defined by missingness.

    `table` has shape (bins, classes). Without `include_values`, only missingness defines subsets.
    """
    if table[0].any():
        yield conditions[0], table[0], True
        yield ValueCondition(conditions[0].column, "not in", (nan,)), table[1:].sum(axis=0), True
    if include_values and np.count_nonzero(table[1:].sum(axis=1)) > 1:
        yield from ((condition, counts, False) for condition, counts in zip(conditions[1:], table[1:], strict=True))
