"""Finds target proxies: near-duplicates of the target, and missing values, zeros or categories that predict it."""

from collections.abc import Callable
from math import exp, log, sqrt

import numpy as np
from msgspec import Struct

from leakcheck.analysis.target.development_sample import MAX_LEVELS, MAX_NUMERIC_CODES, DevelopmentSample
from leakcheck.analysis.target.leaks import ClassAttribute, ColumnView, NoisyTarget, TargetLeak
from leakcheck.analysis.target.pure_subsets import find_pure_subset
from leakcheck.stats.arrays import Bools, Floats, Ints
from leakcheck.stats.ordering import (
    compute_correlation,
    compute_exception_penalty,
    compute_log_multinomial,
    compute_midranks,
    compute_rank_auc,
    compute_rank_autocorrelation,
    compute_residuals,
    count_mapping_errors,
    encode_levels,
    reorder_levels_by_score,
    sort_distinct_pairs,
)

# A correlation of fewer rows is too uncertain to compare with a threshold.
MIN_ROWS = 20
# A numeric column with more values per class is a measurement, which may legitimately track the classes.
MAX_CODES_PER_CLASS = 2
MIN_ROWS_PER_CODE = 5
# The AUC is reduced by this over the smallest class's row count. By default, an AUC of 1 then needs 50 rows per class.
SMALL_CLASS_AUC_PENALTY = 0.15
# The screening sample is small, so it passes a score within this factor of a threshold's distance from 1.
SCREENING_MARGIN = 2
# Added noise is independent of the target, up to this rank correlation plus this many standard errors.
MAX_NOISE_CORRELATION = 0.05
NOISE_STANDARD_ERRORS = 2.5
# A correlation must exceed its threshold by this many standard errors, which matters in a small table.
CORRELATION_STANDARD_ERRORS = 3


class ProxyThresholds(Struct, frozen=True):
    """Thresholds of the rule `target-proxy`, whose YAML file gives their reasons."""

    min_correlation: float
    min_auc: float
    min_agreement: float
    max_exception_ratio: float


def find_proxy_leak(sample: DevelopmentSample, name: str, thresholds: ProxyThresholds) -> TargetLeak | None:
    """Return the first that applies to the column: a near-duplicate of the target, a pure subset, a class attribute."""
    return (
        find_near_duplicate(sample, name, thresholds)
        or _find_target_with_added_noise(sample, name, thresholds.min_correlation)
        or find_pure_subset(sample, name, thresholds.max_exception_ratio)
        or _find_class_attribute(sample, name)
    )


def find_near_duplicate(sample: DevelopmentSample, name: str, thresholds: ProxyThresholds) -> TargetLeak | None:
    """Test for a near-duplicate of the target: on the screening sample first, unless the column is sparse."""
    if sample.is_sparse(name) or _find_noisy_target(sample.screening_sample, name, thresholds, is_screening=True):
        return _find_noisy_target(sample, name, thresholds, is_screening=False)
    return None


def _find_noisy_target(
    sample: DevelopmentSample, name: str, thresholds: ProxyThresholds, is_screening: bool
) -> TargetLeak | None:
    margin = SCREENING_MARGIN if is_screening else 1
    is_present = ~np.isnan(sample.values[name])
    values, y = sample.values[name][is_present], sample.target_values[is_present]
    if len(values) < MIN_ROWS or not (np.ptp(values) and np.ptp(y)):
        return None
    levels, counts = sample.target_levels if is_present.all() else encode_levels(y)
    row_count, level_count = len(values), len(counts)
    if sample.target.task != "numeric" or level_count <= MAX_LEVELS:
        is_categorical = sample.is_categorical(name)
        max_codes = max(MAX_LEVELS, level_count) if is_categorical else MAX_CODES_PER_CLASS * level_count + 1
        codes, code_counts = encode_levels(values)
        has_few_codes = len(code_counts) <= min(max_codes, row_count / MIN_ROWS_PER_CODE)
        agreement, error_count = _compute_balanced_accuracy(codes, levels) if has_few_codes else (0, row_count)
        if 1 - agreement <= (1 - thresholds.min_agreement) * margin:
            relation = NoisyTarget("accuracy", 1 - error_count / row_count)
            log_p_value = log(len(sample.values)) + len(code_counts) * log(level_count)
            log_p_value += compute_exception_penalty(error_count, row_count) - compute_log_multinomial(counts)
            return TargetLeak((name,), "near copy", relation, row_count, row_count - error_count, log_p_value)
    if sample.columns[name].kind != "number":
        return None
    if sample.target.task == "numeric":
        # Zeros that two columns share are no evidence of a duplicate, so the target's mode is excluded.
        relation = NoisyTarget("rank correlation", _compute_rank_correlation(values, y, levels != counts.argmax()))
        distance = 1 - abs(relation.score) if is_screening else _bound_distance(relation.score, row_count)
        is_close = distance <= (1 - thresholds.min_correlation) * margin
    else:
        levels = reorder_levels_by_score(values, levels)
        relation = NoisyTarget("AUC", _compute_min_adjacent_auc(values, levels))
        is_close = 1 - relation.score <= (1 - thresholds.min_auc) * margin - SMALL_CLASS_AUC_PENALTY / int(counts.min())
    return _build_correlation_leak(sample, name, relation, values, levels.astype(float)) if is_close else None


def _find_target_with_added_noise(sample: DevelopmentSample, name: str, min_correlation: float) -> TargetLeak | None:
    """Test for a linear copy of a skewed target, whose noise reorders the many rows with small targets.

    Two sizes also correlate through their largest rows, but their scatter grows with the target.
    """
    if sample.target.task != "numeric" or sample.columns[name].kind != "number":
        return None
    is_present = ~np.isnan(sample.values[name])
    values, y = sample.values[name][is_present], sample.target_values[is_present]
    correlation = compute_correlation(values, y) if len(y) >= MIN_ROWS else 0
    if not correlation or _bound_distance(correlation, len(y)) > 1 - min_correlation:
        return None
    leak = _build_correlation_leak(sample, name, NoisyTarget("correlation", correlation), values, y)
    return leak if _is_independent_noise(compute_residuals(values, y), y) else None


def _bound_distance(correlation: float, row_count: int) -> float:
    """Return an upper confidence bound of 1 minus the absolute `correlation`, from Fisher's z near 1."""
    return (1 - abs(correlation)) * exp(2 * CORRELATION_STANDARD_ERRORS / sqrt(row_count))


def _is_independent_noise(residuals: Floats, y: Floats) -> bool:
    """Return whether `residuals` have no trend along `y`, in their level or their spread, and no autocorrelation."""
    ranks, target_ranks = map(compute_midranks, sort_distinct_pairs(residuals, y))
    trends = (compute_correlation(statistic, target_ranks) for statistic in (ranks, np.abs(ranks - 0.5)))
    max_correlation = MAX_NOISE_CORRELATION + NOISE_STANDARD_ERRORS / sqrt(len(ranks))
    return max(compute_rank_autocorrelation(ranks), *map(abs, trends)) <= max_correlation


def _build_correlation_leak(
    sample: DevelopmentSample, name: str, relation: NoisyTarget, values: Floats, y: Floats
) -> TargetLeak:
    # Under the null hypothesis, Spearman's correlation times the root of the row count is standard normal.
    correlation = compute_correlation(compute_midranks(values), compute_midranks(y))
    log_p_value = log(len(sample.values)) - len(y) * correlation**2 / 2
    return TargetLeak((name,), "near copy", relation, len(y), len(y), log_p_value)


def _compute_balanced_accuracy(codes: Ints, levels: Ints) -> tuple[float, int]:
    """Return the balanced accuracy and the error count of the best mapping from `codes` to `levels`."""
    level_count = levels.max() + 1
    table = np.bincount(codes * level_count + levels, minlength=(codes.max() + 1) * level_count).reshape(
        -1, level_count
    )
    level_by_code = (table / table.sum(axis=0)).argmax(axis=1)
    correct_counts = np.bincount(levels, level_by_code[codes] == levels)
    return float((correct_counts / table.sum(axis=0)).mean()), len(levels) - int(correct_counts.sum())


def _compute_rank_correlation(values: Floats, y: Floats, row_mask: Bools) -> float:
    """Return Spearman's correlation in `row_mask`, relative to the maximum that the ties in `y` allow."""
    if row_mask.sum() < MIN_ROWS:
        return 0.0
    levels, counts = encode_levels(y[row_mask])
    max_correlation = (1 - ((counts / len(levels)) ** 3).sum()) ** 0.5 if len(counts) > 2 else 1
    correlation = compute_correlation(compute_midranks(values[row_mask]), compute_midranks(y[row_mask]))
    return float(np.clip(correlation / max_correlation, -1, 1))


def _compute_min_adjacent_auc(values: Floats, levels: Ints) -> float:
    """Return the lowest AUC of `values` between two consecutive levels."""
    min_auc = 1.0
    for level in range(min(int(levels.max()), MAX_LEVELS)):
        row_mask = (levels == level) | (levels == level + 1)
        min_auc = min(min_auc, compute_rank_auc(values[row_mask], levels[row_mask] > level))
    return min_auc


def _find_class_attribute(sample: DevelopmentSample, name: str) -> TargetLeak | None:
    """Test whether a view of the column is constant within each of three or more classes."""
    class_count, task = len(sample.target_levels[1]), sample.target.task
    if class_count <= 2 or (task == "numeric" and class_count > MAX_NUMERIC_CODES):
        return None
    transforms: dict[ColumnView, Callable[[Floats], Floats]] = {"values": np.asarray} if task == "multiclass" else {}
    transforms["is missing"] = lambda values: np.isnan(values) * 1.0
    if sample.columns[name].kind == "number":
        transforms["is zero"] = lambda values: (values == 0) * 1.0
    for view, transform in transforms.items():
        for subsample in (sample.screening_sample, sample):
            codes, counts = encode_levels(transform(subsample.values[name]))
            if len(counts) < 2 or count_mapping_errors(subsample.target_levels[0], codes):
                break
        else:
            log_p_value = log(len(sample.values)) + class_count * log(len(counts)) - compute_log_multinomial(counts)
            return TargetLeak((name,), "shadow", ClassAttribute(view), len(sample), len(sample), log_p_value)
    return None
