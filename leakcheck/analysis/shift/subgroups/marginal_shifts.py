"""Finds the features, or the target, whose distribution changed in one subgroup only."""

from collections.abc import Iterable, Mapping, Sequence
from copy import replace

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.marginals import MISSING_FLAG, Marginal, Marginals
from leakcheck.analysis.shift.sample_pairs import SamplePair, SamplePairs
from leakcheck.analysis.shift.subgroups.localization import SUBGROUP_ALPHA_FRACTION, iter_candidates, localize_shift
from leakcheck.analysis.shift.subgroups.score_tables import ScoreTables
from leakcheck.core.facts import fact
from leakcheck.spec.model import Spec
from leakcheck.spec.thresholds import resolve_thresholds
from leakcheck.stats.arrays import Bools
from leakcheck.stats.bins import BinnedColumn
from leakcheck.stats.dependence import SamplingDesign
from leakcheck.stats.histogram_tests import ShiftTestResult, run_shift_test
from leakcheck.stats.interval_scan import MIN_RATE_CHANGE, ShiftSize
from leakcheck.stats.subgroups import Subgroup, SubgroupColumn, SubgroupScan

# Within a range, a shift in the column itself moves all that correlate with it. This distance rules the range out.
MAX_RANGE_COLUMN_DISTANCE = 0.05
# A value belongs to a subgroup if that holds this fraction of its rows.
MAX_EXCLUSIVE_FRACTION = 0.9
# The p-value below which a distance is taken to be real, where that can only prevent a finding.
MAX_STABLE_P_VALUE = 1e-3


class SubgroupShift(Struct, frozen=True):
    """A shift within `subgroup`. `marginal` and `sample_pair` hold only its rows."""

    subgroup: Subgroup
    marginal: Marginal
    sample_pair: SamplePair
    # Corrected for the number of candidate subgroups.
    test_result: ShiftTestResult
    # The distance in the other rows.
    outside_distance: float
    # Whether the values that changed occur only in the subgroup, so that the other rows could not have shifted.
    is_confounded: bool


class SubgroupSearch(Struct, frozen=True):
    """The shifts of one sample pair, the most significant first, and the columns that defined no subgroup."""

    sample_pair: SamplePair
    shifts: tuple[SubgroupShift, ...]
    omitted_names: tuple[str, ...]


class FeatureSubgroupShifts(Struct, frozen=True):
    """The search among the features of each primary sample pair, by its `SplitPair.splits`."""

    by_splits: Mapping[tuple[str, ...], SubgroupSearch]


@fact
def find_feature_subgroup_shifts(sample_pairs: SamplePairs, marginals: Marginals, spec: Spec) -> FeatureSubgroupShifts:
    """Search with the thresholds of `feature-shift`, which reports the result. `joint-shift` omits what it explains."""
    thresholds = resolve_thresholds(spec, "feature-shift")
    alpha = thresholds["alpha"] * SUBGROUP_ALPHA_FRACTION / len(sample_pairs.primary_pairs)
    searches = {}
    for sample_pair in sample_pairs.primary_pairs:
        pair_marginals = marginals.by_sample_pair[sample_pair]
        subjects = [marginal for marginal in pair_marginals if marginal.aspect in ("values", "levels", MISSING_FLAG)]
        searches[sample_pair.split_pair.splits] = find_subgroup_shifts(
            subjects, sample_pair, pair_marginals, alpha, thresholds["min_distance"], thresholds["min_ratio"]
        )
    return FeatureSubgroupShifts(searches)


def plan_scan(sample_pair: SamplePair, marginals: Iterable[Marginal], score_count: int) -> SubgroupScan:
    """Return the scan of the categorical and numeric features among `marginals`, for scores and their squares."""
    binned = {marginal.name: marginal.binned for marginal in marginals if marginal.aspect in ("values", "levels")}
    counts = {column.name: column.distinct_count for column in sample_pair.features if column.name in binned}
    return SubgroupScan.from_columns(
        counts,
        lambda name: SubgroupColumn(name, binned[name], counts[name]),
        2 * score_count,
        len(sample_pair.row_indices),
    )


def find_subgroup_shifts(
    subjects: Sequence[Marginal],
    sample_pair: SamplePair,
    marginals: Iterable[Marginal],
    alpha: float,
    min_distance: float,
    min_ratio: float,
) -> SubgroupSearch:
    """Return at most one shift for each column of `subjects`, in the subgroups that `marginals` define."""

    def is_large(binned: BinnedColumn) -> bool:
        size = ShiftSize(binned.is_ordered, min_distance, min_ratio, MIN_RATE_CHANGE)
        return binned.is_comparable and bool(size.is_large(binned.as_interval)[0])

    design = sample_pair.design
    scores = ScoreTables.from_marginals(subjects)
    scan = plan_scan(sample_pair, marginals, scores.count)
    candidate_count = len(scan.column_indices)
    test_alpha = alpha / max(candidate_count * len(subjects), 1)
    shifts: dict[str, SubgroupShift] = {}
    for score_index, candidate in iter_candidates(scan, scores.iter_moments(scan, design.sample_sizes)):
        subject = scores.get_subject(score_index)
        # A shifted column changes the rows that its own bins hold, and so every column that depends on it.
        if subject.name in shifts or candidate.column.name in shifts:
            continue
        # The p-value is that of the candidate, which unlike the adjusted subgroup was not fitted to the rows.
        if not (result := _run_shift_test(subject.binned, candidate.row_mask, design, test_alpha)):
            continue
        subgroup = localize_shift(scores.compute_row_scores(score_index), candidate, design)
        if subgroup is None or not is_stable_subgroup(subgroup, sample_pair):
            continue
        rows, is_current = subgroup.row_mask, design.is_current
        inside, outside = (subject.binned.take_rows(mask, is_current) for mask in (rows, ~rows))
        if is_large(inside) and not (is_large(outside) and _has_changed(outside, is_current[~rows])):
            shifts[subject.name] = SubgroupShift(
                subgroup,
                replace(subject, binned=inside),
                replace(sample_pair, row_indices=sample_pair.row_indices[rows], design=design.take(rows)),
                result._replace(p_value=result.p_value * candidate_count),
                outside.distance if outside.is_comparable else 0.0,
                _is_confounded(subject.binned, rows, is_current),
            )
    return SubgroupSearch(sample_pair, tuple(shifts.values()), scan.omitted_names)


def is_stable_subgroup(subgroup: Subgroup, sample_pair: SamplePair) -> bool:
    """Return whether `subgroup` means the same in both samples: a level, or a range of a column without a shift."""
    if not subgroup.column.is_ordered:
        return True
    binned, is_current = subgroup.column.binned, sample_pair.design.is_current
    subsets = (binned, is_current), (binned.take_rows(subgroup.row_mask, is_current), is_current[subgroup.row_mask])
    return not any(
        subset.is_comparable
        and subset.distance >= MAX_RANGE_COLUMN_DISTANCE
        and _has_changed(subset, is_subset_current)
        for subset, is_subset_current in subsets
    )


def _is_confounded(binned: BinnedColumn, row_mask: Bools, is_current: Bools) -> bool:
    """Return whether the bins that lost rows inside `row_mask` had almost no reference rows outside it."""
    reference, current = (
        np.bincount(binned.codes[row_mask & mask] + 1, minlength=binned.counts.shape[1] + 1)[1:]
        for mask in (~is_current, is_current)
    )
    losses = np.maximum(reference / reference.sum() - current / current.sum(), 0)
    return bool(losses @ (reference / np.maximum(binned.counts[0], 1)) > MAX_EXCLUSIVE_FRACTION * losses.sum())


def _run_shift_test(binned: BinnedColumn, rows: Bools, design: SamplingDesign, alpha: float) -> ShiftTestResult | None:
    """Return the result for the mask `rows`, if it is significant."""
    subset = binned.take_rows(rows, design.is_current)
    result = run_shift_test(subset, design.take(rows), alpha) if subset.is_comparable else None
    return result if result and result.p_value < alpha else None


def _has_changed(binned: BinnedColumn, is_current: Bools) -> bool:
    return run_shift_test(binned, SamplingDesign(is_current), 0).p_value < MAX_STABLE_P_VALUE
