"""Finds the subgroup in which the relationship between the features and the target changed."""

from collections.abc import Iterator
from copy import replace

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.basis import standardize_matrix
from leakcheck.analysis.shift.concept import ConceptDrift, ConceptDriftDetector
from leakcheck.analysis.shift.subgroups.localization import CellMoments, iter_candidates, localize_shift
from leakcheck.analysis.shift.subgroups.marginal_shifts import is_stable_subgroup, plan_scan
from leakcheck.stats.arrays import Bools, Floats, argsort_descending
from leakcheck.stats.cell_sums import CellSums
from leakcheck.stats.ridge import compute_ridge_residuals
from leakcheck.stats.subgroups import MAX_RANGE_ROWS, Subgroup, SubgroupScan

# The screening model uses the basis functions that correlate most with the target.
MAX_SCREENING_FUNCTIONS = 40
# The slope on this many of those is screened, besides that on the model's prediction.
SCREENED_SLOPES = 4
# Each verification fits models.
MAX_VERIFIED_SUBGROUPS = 2


class SubgroupDrift(Struct, frozen=True):
    """The changes that `detector` finds in the rows of `subgroup`, whose own rows are those of the sample pair."""

    subgroup: Subgroup
    detector: ConceptDriftDetector
    drifts: list[ConceptDrift]


class SubgroupDriftSearch(Struct, frozen=True):
    """The subgroup that changed, if any, and the columns that defined no subgroup."""

    found: SubgroupDrift | None
    omitted_names: tuple[str, ...]


def find_subgroup_drift(
    detector: ConceptDriftDetector, alpha: float, min_effect: float, seed: int
) -> SubgroupDriftSearch:
    """Screen a linear model's residuals in every subgroup, then run the full test in the best ones."""
    scores = np.array([score for y in detector.standardized_responses for score in _compute_scores(y, detector)])
    scan = plan_scan(detector.expansion.sample_pair, detector.expansion.marginals, len(scores))
    return SubgroupDriftSearch(_verify_candidates(detector, scores, scan, alpha, min_effect, seed), scan.omitted_names)


def _verify_candidates(
    detector: ConceptDriftDetector, scores: Floats, scan: SubgroupScan, alpha: float, min_effect: float, seed: int
) -> SubgroupDrift | None:
    sample_pair = detector.expansion.sample_pair
    columns = {column.name: column for column in scan.columns}
    labeled_columns = (
        replace(column, binned=replace(column.binned, codes=column.binned.codes[detector.row_indices]))
        for column in scan.columns
    )
    scan = replace(scan, columns=tuple(labeled_columns), range_stride=-(-len(detector.row_indices) // MAX_RANGE_ROWS))
    verified_count = 0
    for index, candidate in iter_candidates(scan, _iter_moments(scores, scan, detector)):
        if not (localized := localize_shift(scores[index], candidate, detector.design)):
            continue
        subgroup = Subgroup(columns[candidate.column.name], localized.bin_mask)
        if not is_stable_subgroup(subgroup, sample_pair):
            continue
        inside = _take_rows(detector, candidate.row_mask)
        if drifts := inside.detect_drifts(alpha, min_effect, seed, len(scan.column_indices)):
            has_other_drift = _take_rows(detector, ~localized.row_mask).detect_drifts(alpha, min_effect, seed)
            return None if has_other_drift else SubgroupDrift(subgroup, inside, drifts)
        if (verified_count := verified_count + 1) >= MAX_VERIFIED_SUBGROUPS:
            break
    return None


def _iter_moments(scores: Floats, scan: SubgroupScan, detector: ConceptDriftDetector) -> Iterator[CellMoments]:
    powers = np.vstack([np.ones(scores.shape[1]), scores, scores * scores])
    moments = CellSums.from_scan(scan, detector.design.sample_sizes).sum_weights(powers)
    yield CellMoments(range(len(scores)), [""] * len(scores), *np.split(moments, [1, 1 + len(scores)], axis=2))


def _compute_scores(y: Floats, detector: ConceptDriftDetector) -> list[Floats]:
    """Return scores whose mean is the error of a slope, or for a numeric target also of the intercept."""
    matrix = detector.basis.matrix
    indices = argsort_descending(np.abs(y.astype(np.float32) @ matrix))[:MAX_SCREENING_FUNCTIONS]
    (residuals,) = compute_ridge_residuals(matrix[:, indices], [y])
    terms = [y - residuals, *matrix[:, indices[:SCREENED_SLOPES]].T]
    return [residuals * term for term in terms] + [residuals] * (detector.target.task == "numeric")


def _take_rows(detector: ConceptDriftDetector, row_mask: Bools) -> ConceptDriftDetector:
    """Return the detector of these rows. The basis is standardized again, since the tests rely on that."""
    basis = detector.basis.take_rows(row_mask)
    return replace(
        detector,
        row_indices=detector.row_indices[row_mask],
        design=detector.design.take(row_mask),
        basis=replace(basis, matrix=standardize_matrix(basis.matrix)),
        target_values=detector.target_values[row_mask],
    )
