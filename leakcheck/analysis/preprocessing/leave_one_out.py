"""Detects leave-one-out target encoding that was fitted with held-out rows.

The category column is usually dropped. But if the targets of a category sum to `total`, each of its rows satisfies
`other_count * value + target = total`. So its rows are on one line, and there are exactly `other_count + 1` of them.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from math import comb, log

import numpy as np
from msgspec import Struct
lazy from scipy.special import pdtrc

from leakcheck.analysis.preprocessing.fit_scopes import FitScope, NumericFeatures
from leakcheck.analysis.preprocessing.indicators import ClassIndex, compute_indicator, select_classes
from leakcheck.stats.arrays import (
    Bools,
    Floats,
    argsort_descending,
    find_first_occurrences,
    search_sorted,
    subsample_evenly,
    sum_elementwise,
)
from leakcheck.stats.hashing import hash_numbers
from leakcheck.tables.rows import Rows
from leakcheck.tables.target import Target
lazy from leakcheck.analysis.preprocessing.artifacts import EncodingEvidence, FitArtifact, compute_hit_probability

# Lines are searched through this many held-out rows (probes). For each probe, the lines with the most rows are
# tested on the sample, and the best of those on all rows.
MAX_PROBES = 32
MAX_SAMPLE_LINES = 8
MAX_VERIFIED_LINES = 2
# The search stops when fewer than one in this many probes has a line.
MAX_PROBES_PER_LINE = 4
# Equal fractions, such as 2/10 and 3/15, put rows of other categories on many true lines, which then fail to match.
MIN_MATCHED_FRACTION = 0.25
# Any two points are collinear, and simple fractions often add a third and a fourth.
MIN_OTHER_ROWS = 4
# An identity that is exact over all rows may be off by this many standard errors in a sample.
MAX_STANDARD_ERRORS = 4
# This is enough to exclude most columns, at negligible cost to a clean audit.
SCREENING_ROWS = 4000
# A slope is used if rounding gives at most this fraction of unrelated rows an integer slope.
MAX_NULL_PROBABILITY = 0.2
# With a numeric target, the line's row count must also reach this Poisson p-value.
MAX_LINE_P_VALUE = 1e-4


class _CategoryLine(Struct, frozen=True):
    other_count: int
    total: float
    # The maximum residual that rounding can cause.
    tolerance: float
    # The number of lines that this one was selected from.
    alternative_count: int

    def contains_rows(self, values: Floats, targets: Floats) -> Bools:
        """Return which rows are on the line, within `tolerance`."""
        is_on_line: Bools = np.abs(self.other_count * values + targets - self.total) <= self.tolerance
        return is_on_line


class _Candidate(Struct, frozen=True):
    column: str
    class_index: ClassIndex
    is_binary: bool


def compute_min_category_size(features: NumericFeatures) -> float:
    """Return the size below which a category has too few rows in the sample to show a line."""
    return max(MIN_OTHER_ROWS, float(features.dataset.segment_sizes.sum()) / len(features.sample.rows))


def detect_leave_one_out_encoding(features: NumericFeatures, target: Target) -> Iterator[FitArtifact]:
    """Yield the strongest artifact of each column and class. Lines from the sample are verified on all rows."""
    sample_rows = features.sample.rows
    is_held_out = features.mask_held_out_rows()
    target_values = compute_indicator(target.read_values(sample_rows), None)
    has_target = ~np.isnan(target_values)
    if not has_target.any():
        return
    low, high = target_values[has_target].min(), target_values[has_target].max()
    min_other_count = compute_min_category_size(features)
    screening_indices, lines = subsample_evenly(np.flatnonzero(has_target), SCREENING_ROWS), {}
    compute_screening_targets = cache(partial(compute_indicator, target_values[screening_indices]))
    for name, bounds in features.bounds.items():
        if bounds[0] < low or high < bounds[1]:
            continue
        values = sample_rows.get_numbers(name)
        screening_values = values[screening_indices]
        for class_index in select_classes(target, target_values, values):
            if _is_plausible_encoding(screening_values, compute_screening_targets(class_index), min_other_count):
                is_usable = has_target & np.isfinite(values)
                targets = compute_indicator(target_values[is_usable], class_index)
                is_binary = target.task == "binary" or class_index is not None
                error = float(features.compute_mean_error(name, np.abs(bounds).max(keepdims=True))[0])
                if probe_lines := _find_lines(values[is_usable], targets, is_held_out[is_usable], error, is_binary):
                    lines[_Candidate(name, class_index, is_binary)] = probe_lines
    if not lines:
        return
    sum_partition = partial(_sum_line_targets, lines, target, len(features.dataset.layout.segments))
    sums = features.dataset.fold(
        sum_partition, sum_elementwise, {target.name, *(candidate.column for candidate in lines)}
    )
    for candidate, probe_lines in lines.items():
        artifacts = (
            _test_candidate(candidate, scope, probe_lines, sums[candidate], target) for scope in features.scopes
        )
        yield from sorted(filter(None, artifacts), key=lambda artifact: artifact.log_p_value)[:1]


def _is_plausible_encoding(values: Floats, targets: Floats, min_other_count: float) -> bool:
    """A leave-one-out mean is unbiased for the target, and its noise is small relative to the target's."""
    if not (is_finite := np.isfinite(values)).all():
        values, targets = values[is_finite], targets[is_finite]
    if len(values) <= MIN_OTHER_ROWS:
        return False
    residuals = values - targets
    if abs(residuals.mean()) > _compute_margin(residuals):
        return False
    covariance_terms = residuals * (values - values.mean())
    return bool(covariance_terms.mean() <= residuals.var() / min_other_count + _compute_margin(covariance_terms))


def _compute_margin(terms: Floats) -> float:
    return float(MAX_STANDARD_ERRORS * terms.std() / len(terms) ** 0.5)


def _find_lines(
    values: Floats, targets: Floats, is_held_out: Bools, error: float, is_binary: bool
) -> list[list[_CategoryLine]]:
    """Return, for each probe that has any, the lines that may be its category's."""
    probe_indices = np.flatnonzero(is_held_out)[find_first_occurrences(hash_numbers(values[is_held_out]))[:MAX_PROBES]]
    probe_lines: list[list[_CategoryLine]] = []
    for tested_count, index in enumerate(probe_indices):
        probe_value, probe_target = values[index], targets[index]
        if tested_count >= MAX_PROBES_PER_LINE * (len(probe_lines) + 1):
            break
        is_different = values != probe_value
        runs, rises = probe_value - values[is_different], targets[is_different] - probe_target
        slopes = _find_integer_slopes(runs, rises, error, is_binary)[:MAX_SAMPLE_LINES]
        lines = [
            _CategoryLine(int(slope), slope * probe_value + probe_target, 2 * error * slope, len(slopes))
            for slope in slopes.tolist()
        ]
        lines.sort(key=lambda line: not _has_balanced_sums(line, values, targets, error))
        probe_lines += [lines[:MAX_VERIFIED_LINES]] if lines else []
    return probe_lines


def _find_integer_slopes(runs: Floats, rises: Floats, error: float, is_binary: bool) -> Floats:
    """Return the integer slopes from a probe to the other rows, most frequent first."""
    slopes = np.rint(rises / runs)
    null_probabilities = 4 * error * slopes / np.abs(runs)
    eligible = np.flatnonzero((slopes >= MIN_OTHER_ROWS) & (null_probabilities <= MAX_NULL_PROBABILITY))
    is_integer = np.abs(slopes[eligible] * runs[eligible] - rises[eligible]) <= 2 * error * slopes[eligible]
    distinct, counts = np.unique(slopes[eligible[is_integer]], return_counts=True)
    if len(distinct) and not is_binary:
        # Any rounded measurement in the target's range has some integer slopes, and must not trigger a full pass.
        indices, is_match = search_sorted(slopes[eligible], distinct)
        expected = np.bincount(indices[is_match], null_probabilities[eligible[is_match]])
        is_significant = pdtrc(counts - 1, expected) <= MAX_LINE_P_VALUE
        distinct, counts = distinct[is_significant], counts[is_significant]
    return distinct[argsort_descending(counts)]


def _has_balanced_sums(line: _CategoryLine, values: Floats, targets: Floats, error: float) -> bool:
    """On a category's line, the values and the targets have equal sums if all its rows were sampled."""
    return bool(abs((values - targets)[line.contains_rows(values, targets)].mean()) <= error)


def _sum_line_targets(
    lines: Mapping[_Candidate, Sequence[Sequence[_CategoryLine]]], target: Target, segment_count: int, rows: Rows
) -> dict[_Candidate, list[Floats]]:
    """Return, per candidate and probe, sums of the targets on each line, with shape (lines, powers 0-2, segments)."""
    target_values = target.read_values(rows)
    classes = {candidate.class_index for candidate in lines}
    indicators = {class_index: compute_indicator(target_values, class_index) for class_index in classes}

    def sum_powers(candidate: _Candidate, line: _CategoryLine) -> list[Floats]:
        targets = indicators[candidate.class_index]
        indices = np.flatnonzero(line.contains_rows(rows.get_numbers(candidate.column), targets))
        segment_ids, targets = rows.segment_ids[indices], targets[indices]
        return [np.bincount(segment_ids, targets**power, segment_count).astype(np.float64) for power in range(3)]

    return {
        candidate: [np.array([sum_powers(candidate, line) for line in alternatives]) for alternatives in probe_lines]
        for candidate, probe_lines in lines.items()
    }


def _test_candidate(
    candidate: _Candidate,
    scope: FitScope,
    probe_lines: Sequence[Sequence[_CategoryLine]],
    sums: Sequence[Floats],
    target: Target,
) -> FitArtifact | None:
    held_out_ids, scope_ids = list(scope.held_out_segments), list(scope.segment_ids)
    # Several probes may belong to one category, which counts once.
    p_values: dict[tuple[float, ...], float] = {}
    unmatched_count = 0
    for lines, probe_sums in zip(probe_lines, sums, strict=True):
        matches = {
            tuple(scope_sums.tolist()): p_value
            for line, line_sums in zip(lines, probe_sums, strict=True)
            if line_sums[0, held_out_ids].any()
            and (p_value := _test_line(line, scope_sums := line_sums[:, scope_ids].sum(axis=1), candidate.is_binary))
        }
        p_values |= dict(list(matches.items())[:1])
        unmatched_count += not matches and bool(probe_sums[:, 0, held_out_ids].any())
    checked_count = len(p_values) + unmatched_count
    if not p_values or len(p_values) < MIN_MATCHED_FRACTION * checked_count:
        return None
    evidence = EncodingEvidence("leave-one-out", target.name, len(p_values), checked_count)
    log_p_value = log(comb(checked_count, len(p_values))) + sum(map(log, p_values.values()))
    return FitArtifact(candidate.column, scope, "target-encoded", evidence, log_p_value)


def _test_line(line: _CategoryLine, sums: Floats, is_binary: bool) -> float | None:
    """Return the null probability of the line's predicted row count and total, or None if `sums` contradict them."""
    row_count, total, sum_of_squares = sums.tolist()
    # Categories with equal counts share a line.
    merged_count, remainder = divmod(int(row_count), line.other_count + 1)
    if remainder or not merged_count or abs(total - merged_count * line.total) > merged_count * line.tolerance:
        return None
    # An integer, such as a row count or a sum of binary targets, matches within 0.5.
    tolerance = max(merged_count * line.tolerance, 0.5 if is_binary else 0)
    total_std = max(sum_of_squares - total**2 / row_count, 0) ** 0.5
    count_probability = max(compute_hit_probability(0.5, row_count**0.5), 1 / (line.other_count + 1))
    return min(line.alternative_count * count_probability * compute_hit_probability(tolerance, total_std), 1)
