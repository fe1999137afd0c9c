"""Finds the subgroup in which a score's mean differs between two samples, while it is stable in the other rows.

Differences are taken within each cell and then summed, as in the Cochran-Mantel-Haenszel test, so a change in the
cells' frequencies has no effect.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from leakcheck.stats.arrays import Bools, Floats
from leakcheck.stats.dependence import SamplingDesign
from leakcheck.stats.subgroups import Subgroup, SubgroupScan

# Each rule spends this fraction of its alpha on subgroups.
SUBGROUP_ALPHA_FRACTION = 0.15
# A subgroup needs this many rows in each sample.
MIN_ROWS = 20
# A candidate is tested from this z-score on, which is below any critical value after the correction.
MIN_SCREENING_Z_SCORE = 4.0
# At most this many candidates are tested for each score, and in all.
MAX_CANDIDATES_PER_SCORE = 3
MAX_CANDIDATES = 200
# Two differences, or a difference and zero, are distinct from this z-score on.
MIN_DISTINCT_Z_SCORE = 3.0
# The same for any one of the many cells outside a subgroup.
MIN_CELL_Z_SCORE = 3.5
# Outside a subgroup, a difference under this fraction of the one inside counts as none, even if it is significant.
MAX_OUTSIDE_FRACTION = 0.25
# A larger subgroup is the rule and not the exception.
MAX_ROW_FRACTION = 0.75


class _Differences(Struct, frozen=True):
    """Additive statistics of differences of means. The difference of a union of cells is `totals / weights`."""

    totals: Floats
    weights: Floats
    variances: Floats

    @staticmethod
    def from_sums(counts: Floats, sums: Floats, squares: Floats) -> _Differences:
        """The first axis of each argument is the sample: reference, then current."""
        row_counts, means = np.maximum(counts.sum(axis=0), 1), sums / np.maximum(counts, 1)
        weights = counts[0] * counts[1] / row_counts
        variances = np.maximum(squares.sum(axis=0) - sums.sum(axis=0) ** 2 / row_counts, 0) / row_counts
        return _Differences(weights * (means[1] - means[0]), weights, weights * variances)

    def sum_cells(self, masks: NDArray[Any]) -> _Differences:
        """Return the statistics of the union of the cells in each of `masks`."""
        return _Differences(masks @ self.totals, masks @ self.weights, masks @ self.variances)

    @property
    def means(self) -> Floats:
        return self.totals / np.maximum(self.weights, 1e-9)

    @property
    def z_scores(self) -> Floats:
        return self.totals / np.sqrt(self.variances + 1e-3)

    def compute_contrast(self, other: _Differences) -> Floats:
        """Return the z-score by which `means` exceed those of `other`, in the direction of their own sign."""
        variances = [(side.variances + 1e-3) / np.maximum(side.weights, 1e-9) ** 2 for side in (self, other)]
        contrast: Floats = (self.means - other.means) * np.sign(self.totals) / np.sqrt(variances[0] + variances[1])
        return contrast


class CellMoments(Struct, frozen=True):
    """The sums of some scores in each cell of a scan. The shape is (2, cells, scores), or one wide for `counts`."""

    # The caller's index of each score, and the name of its own column, which defines no subgroup for it.
    score_indices: Sequence[int]
    score_names: Sequence[str]
    counts: Floats
    sums: Floats
    squares: Floats


def iter_candidates(scan: SubgroupScan, blocks: Iterable[CellMoments]) -> Iterator[tuple[int, Subgroup]]:
    """Yield the index of a score and a subgroup in which it may have shifted, by descending z-score.

    `blocks` is not read if `scan` has no candidate.
    """
    if not len(scan.column_indices):
        return
    tested_counts = Counter[int]()
    for _, candidate_index, score_index in sorted(found for block in blocks for found in _screen_scores(scan, block)):
        if tested_counts[score_index] < MAX_CANDIDATES_PER_SCORE:
            tested_counts[score_index] += 1
            yield score_index, scan.get_candidate(candidate_index)
            if tested_counts.total() >= MAX_CANDIDATES:
                return


def _screen_scores(scan: SubgroupScan, block: CellMoments) -> Iterator[tuple[float, int, int]]:
    """Return minus the absolute z-score, the candidate's index and the score's, wherever a score has moved."""
    counts = block.counts
    cells = _Differences.from_sums(counts, block.sums, block.squares)
    statistics = [scan.sum_by_candidate(values) for values in (cells.totals, cells.weights, cells.variances)]
    inside, outside = (_Differences(*side) for side in zip(*statistics, strict=True))
    row_counts = np.minimum(scan.sum_by_candidate(counts[0])[0], scan.sum_by_candidate(counts[1])[0])
    is_eligible = (row_counts >= MIN_ROWS) & ~scan.is_own_column(block.score_names)
    is_eligible &= (np.abs(inside.z_scores) >= MIN_SCREENING_Z_SCORE) & (outside.weights > 0)
    is_eligible &= inside.compute_contrast(outside) >= MIN_DISTINCT_Z_SCORE
    candidate_indices, score_indices = np.nonzero(is_eligible)
    keys = -np.abs(inside.z_scores[is_eligible])
    return zip(
        keys.tolist(), candidate_indices.tolist(), np.take(block.score_indices, score_indices).tolist(), strict=True
    )


def localize_shift(score: Floats, candidate: Subgroup, design: SamplingDesign) -> Subgroup | None:
    """Return `candidate` adjusted to the bins in which `score` shifted, or None if it shifted elsewhere too."""
    column, bin_count = candidate.column, len(candidate.bin_mask)
    bin_ids = column.binned.codes % np.int64(bin_count) + bin_count * design.is_current
    counts, sums, squares = (
        np.bincount(bin_ids, weights, 2 * bin_count).reshape(2, -1).astype(float) for weights in (None, score, score**2)
    )
    bins = _Differences.from_sums(counts, sums, squares)
    # Dependent rows make every cell look different, which must not be taken for a shift outside the subgroup.
    scale = design.take(candidate.row_mask).estimate_design_effect(score[candidate.row_mask]).factor ** 0.5
    if column.is_ordered:
        bin_mask = _find_best_range(bins, candidate.bin_mask)
        # The true bound lies within a bin, so the adjacent bins may hold shifted rows.
        is_outside = np.append(np.convolve(bin_mask, np.ones(3), "same")[:-1] == 0, True)
    else:
        bin_mask = _add_shifted_levels(bins, candidate, scale)
        is_outside = ~bin_mask
    inside, outside = bins.sum_cells(bin_mask), bins.sum_cells(is_outside)
    cells = bins.sum_cells((column.cell_ids == np.arange(column.cell_count)[:, None]) & is_outside)
    has_shifted_cell = (np.abs(cells.z_scores) >= MIN_CELL_Z_SCORE * scale) & (
        np.abs(cells.means) > MAX_OUTSIDE_FRACTION * abs(inside.means)
    )
    # Totals, not means: if only the dependence changed, the other rows make up for the whole shift.
    has_shifted_rest = abs(outside.z_scores) >= MIN_DISTINCT_Z_SCORE * scale and (
        abs(outside.totals) > MAX_OUTSIDE_FRACTION * abs(inside.totals)
    )
    is_confined = (
        inside.weights <= MAX_ROW_FRACTION * bins.weights.sum()
        and inside.compute_contrast(outside) >= MIN_DISTINCT_Z_SCORE * scale
        and not (has_shifted_rest or has_shifted_cell.any())
    )
    return Subgroup(column, bin_mask) if is_confined else None


def _find_best_range(bins: _Differences, candidate_mask: Bools) -> Bools:
    """Return the run of bins that overlaps the candidate and has the highest z-score in its direction."""
    indices = np.arange(len(candidate_mask))
    starts, ends = np.triu_indices(len(indices) - 1)
    masks = (starts[:, None] <= indices) & (indices <= ends[:, None])
    masks = masks[(masks & candidate_mask).any(axis=1)]
    z_scores = bins.sum_cells(masks).z_scores * np.sign(candidate_mask @ bins.totals)
    best_mask: Bools = masks[z_scores.argmax()]
    return best_mask


def _add_shifted_levels(bins: _Differences, candidate: Subgroup, scale: float) -> Bools:
    """Return the candidate's level, and the others that shifted in the same direction and by a similar amount."""
    mean = bins.sum_cells(candidate.bin_mask).means
    is_shifted = (bins.z_scores * np.sign(mean) >= MIN_DISTINCT_Z_SCORE * scale) & (
        np.abs(bins.means) > MAX_OUTSIDE_FRACTION * abs(mean)
    )
    bin_mask: Bools = candidate.bin_mask | (is_shifted & candidate.column.candidates.any(axis=0))
    return bin_mask
