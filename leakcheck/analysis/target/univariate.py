"""Finds a deterministic relation between one column and the target: a recoding, binning or a monotone transform."""

from collections.abc import Iterator
from copy import replace
from math import lgamma, log

import numpy as np
from msgspec import Struct

from leakcheck.analysis.target.development_sample import MAX_LEVELS, MAX_NUMERIC_CODES, DevelopmentSample
from leakcheck.analysis.target.leaks import (
    BinnedTarget,
    ColumnView,
    Inequality,
    LeakKind,
    MonotoneTransform,
    Recoding,
    TargetLeak,
    UnivariateRelation,
)
from leakcheck.stats.arrays import Bools, Floats, Ints
from leakcheck.stats.ordering import (
    MIN_NEAR_THRESHOLD_ROWS,
    ClassThresholds,
    compute_correlation,
    compute_decrease_fraction,
    compute_exception_penalty,
    compute_log_multinomial,
    compute_midranks,
    count_mapping_errors,
    encode_levels,
    find_class_thresholds,
    is_smooth,
    reorder_levels_by_score,
)
from leakcheck.stats.precision import infer_precision
lazy from leakcheck.analysis.target.design_columns import are_sequence_numbers, is_grouping, is_sequence_column
lazy from leakcheck.stats.uniformity import are_evenly_spaced

# An exact relation may fail in this fraction of the rows, through manual corrections or rounding at a threshold.
MAX_EXCEPTION_FRACTION = 0.01
# A recoding needs this fraction of the rows to share their value with another row.
MIN_REPEATED_FRACTION = 0.5
# Unrelated columns decrease in half of their steps. Two outliers per hundred rows give this fraction.
MAX_DECREASE_FRACTION = 0.02
MIN_RANK_CORRELATION = 0.95
# Series that only share a trend, such as prices and population, seldom stay monotone for this many steps.
MIN_NONSMOOTH_STEPS = 300


class _ViewTargetPair(Struct, frozen=True):
    """A view of one column, and the target, in the rows where the view is defined."""

    sample: DevelopmentSample
    name: str
    view: ColumnView
    # The view's values, and their encoding by `encode_levels`.
    values: Floats
    codes: Ints
    code_counts: Ints
    # The same for the target.
    y: Floats
    levels: Ints
    level_counts: Ints

    @property
    def is_categorical(self) -> bool:
        return self.view != "values" or self.sample.is_categorical(self.name)

    def build_leak(
        self, kind: LeakKind, relation: UnivariateRelation, error_count: int, information: float, is_exact: bool = True
    ) -> TargetLeak:
        """Return the leak for `relation`, which explains `information` nats of the data."""
        row_count = len(self.values)
        log_search_size = log(3 * len(self.sample.values))
        log_p_value = log_search_size + compute_exception_penalty(error_count, row_count) - information
        leak = TargetLeak((self.name,), kind, relation, row_count, row_count - error_count, log_p_value, is_exact)
        return replace(leak, is_missingness_leak=self.view == "is missing")


def find_univariate_leak(sample: DevelopmentSample, name: str) -> TargetLeak | None:
    """Return the column's best relation to the target: an exact one if possible, then the one with the most rows."""
    leaks = [
        leak
        for pair in _iter_view_pairs(sample, name)
        for find_leak in (_find_binned_column, _find_recoding, _find_binned_target, _find_monotone_transform)
        if (leak := find_leak(pair))
    ]
    return min(leaks, key=lambda leak: (not leak.is_exact, -leak.row_count), default=None)


def _iter_view_pairs(sample: DevelopmentSample, name: str) -> Iterator[_ViewTargetPair]:
    """Yield each view of the column in which neither it nor the target is constant."""
    column, is_categorical = sample.values[name], sample.is_categorical(name)
    is_missing, all_rows = np.isnan(column), np.ones(len(sample), bool)
    views: list[tuple[ColumnView, Floats | Bools, Bools]] = [("values", column, ~is_missing)]
    if is_missing.any():
        views.append(("is missing", is_missing, all_rows))
    if is_missing.any() and is_categorical:
        views.append(("values", np.where(is_missing, -1, column), all_rows))
    if not is_categorical and (column == 0).any():
        views.append(("is zero", column == 0, ~is_missing))
    for view, view_values, row_mask in views:
        values, y = view_values[row_mask].astype(float), sample.target_values[row_mask]
        codes, code_counts = encode_levels(values)
        levels, level_counts = sample.target_levels if row_mask.all() else encode_levels(y)
        if len(code_counts) > 1 and len(level_counts) > 1:
            yield _ViewTargetPair(sample, name, view, values, codes, code_counts, y, levels, level_counts)


def _find_recoding(pair: _ViewTargetPair) -> TargetLeak | None:
    """Test whether each value of the view maps to one target value."""
    code_count = len(pair.code_counts)
    class_count = 0 if pair.sample.target.task == "numeric" else len(pair.level_counts)
    max_codes = max(MAX_LEVELS if pair.is_categorical else MAX_NUMERIC_CODES, class_count)
    if code_count > max_codes and not pair.is_categorical:
        return None
    # A value that occurs once always maps to one target value, so it is no evidence.
    is_repeated = pair.code_counts[pair.codes] > 1
    counts = np.bincount(pair.levels[is_repeated], minlength=1)
    error_count, minority_count = count_mapping_errors(pair.codes, pair.levels), counts.sum() - counts.max()
    if (
        is_repeated.mean() < MIN_REPEATED_FRACTION
        or not minority_count
        or error_count > MAX_EXCEPTION_FRACTION * minority_count
    ):
        return None
    log_mapping_count = np.count_nonzero(pair.code_counts > 1) * log(np.count_nonzero(counts))
    information = compute_log_multinomial(counts) - log_mapping_count
    leak = pair.build_leak("recoding", Recoding(pair.view, code_count), error_count, information)
    if pair.view != "values":
        return leak
    if is_grouping(pair.codes, pair.levels):
        return replace(leak, is_exact=False, is_design_column=True)
    return replace(leak, is_exact=code_count <= max_codes and _are_codes(pair))


def _are_codes(pair: _ViewTargetPair) -> bool:
    """Return whether the values are codes, and not a measured attribute of each class, such as a city's latitude."""
    if pair.is_categorical or (pair.values == np.rint(pair.values)).all():
        return True
    if len(pair.code_counts) != len(pair.level_counts):
        return False
    # Scaled codes are no longer integers, but are still evenly spaced.
    error_bound = infer_precision(pair.values).compute_error_bound(pair.values).max()
    return pair.sample.target.task == "numeric" or are_evenly_spaced(pair.values, error_bound)


def find_separating_thresholds(scores: Floats, levels: Ints, is_nominal: bool) -> tuple[ClassThresholds, Ints] | None:
    """Return thresholds in dense regions of `scores` that separate `levels`, and the levels renumbered by score."""
    if is_nominal and levels.max() > 1:
        levels = reorder_levels_by_score(scores, levels)
    elif compute_correlation(compute_midranks(scores), levels.astype(float)) < 0:
        levels = levels.max() - levels
    thresholds = find_class_thresholds(scores, levels, MAX_EXCEPTION_FRACTION)
    return (thresholds, levels) if thresholds and thresholds.near_threshold_count >= MIN_NEAR_THRESHOLD_ROWS else None


def _find_binned_column(pair: _ViewTargetPair) -> TargetLeak | None:
    """Test whether the target is a binning of the column."""
    level_count = len(pair.level_counts)
    if pair.is_categorical or level_count > MAX_LEVELS or len(pair.code_counts) <= level_count:
        return None
    if not (separation := find_separating_thresholds(pair.values, pair.levels, pair.sample.target.task != "numeric")):
        return None
    thresholds, ordered_levels = separation
    relation = Inequality(pair.name, thresholds.values, pair.y[ordered_levels.argmax()])
    information = compute_log_multinomial(pair.level_counts) - lgamma(level_count + 1)
    leak = pair.build_leak("bands", relation, thresholds.error_count, information)
    return replace(leak, is_exact=False, is_design_column=True) if is_sequence_column(pair.sample, pair.name) else leak


def _find_binned_target(pair: _ViewTargetPair) -> TargetLeak | None:
    """Test whether the view is a binning of the target."""
    bin_count, sample = len(pair.code_counts), pair.sample
    if sample.target.task != "numeric" or bin_count > MAX_LEVELS or len(pair.level_counts) <= bin_count:
        return None
    if not (separation := find_separating_thresholds(pair.y, pair.codes, pair.is_categorical)):
        return None
    thresholds, _ = separation
    relation = BinnedTarget(pair.view, thresholds.values, are_sequence_numbers(sample.target_values, sample))
    information = compute_log_multinomial(pair.code_counts) - lgamma(bin_count + 1)
    # A column whose recording starts late is missing exactly where a rising target is low, without deriving from it.
    is_exact = pair.view == "values" and not relation.is_sequence_target
    return pair.build_leak("bands", relation, thresholds.error_count, information, is_exact)


def _find_monotone_transform(pair: _ViewTargetPair) -> TargetLeak | None:
    step_count = min(len(pair.code_counts), len(pair.level_counts))
    is_one_to_one = len(pair.code_counts) == len(pair.level_counts) > MAX_NUMERIC_CODES
    if pair.is_categorical or pair.sample.target.task != "numeric" or not (step_count > MAX_LEVELS or is_one_to_one):
        return None
    correlation = compute_correlation(compute_midranks(pair.values), compute_midranks(pair.y))
    if abs(correlation) < MIN_RANK_CORRELATION:
        return None
    x, y = pair.values * np.sign(correlation), pair.y
    decrease_fraction = max(compute_decrease_fraction(x, y), compute_decrease_fraction(y, x))
    if decrease_fraction > MAX_DECREASE_FRACTION:
        return None
    is_curve = is_smooth(x, y, *(infer_precision(values).compute_error_bound(values) for values in (x, y)))
    if not is_curve and pair.sample.columns[pair.name].kind != "number":
        return None  # The target grows with time, or the rows were sorted and then numbered.
    information = min(compute_log_multinomial(pair.code_counts), compute_log_multinomial(pair.level_counts))
    error_count, is_exact = round(decrease_fraction * step_count), is_curve or step_count >= MIN_NONSMOOTH_STEPS
    return pair.build_leak("monotone", MonotoneTransform(correlation > 0), error_count, information, is_exact)
