"""Scores candidate aggregates against features by rank, which any monotone transform preserves."""

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import Floats
from leakcheck.stats.ordering import compute_midranks

# Scores are rounded, so that equal candidates tie whatever the order of the floating-point operations.
SCORE_DECIMALS = 10


class RankedFeatures(Struct, frozen=True):
    """Features with shape (row count, feature count). A missing value has 0 in both arrays."""

    # Centered, with unit norm.
    ranks: Floats
    is_present: Floats

    @classmethod
    def from_values(cls, features: list[Floats]) -> RankedFeatures:
        """Rank each of `features`, which must have two distinct values."""
        is_present = ~np.isnan(np.array(features))
        ranks = np.zeros(is_present.shape)
        for index, (values, mask) in enumerate(zip(features, is_present, strict=True)):
            ranks[index, mask] = compute_midranks(values[mask]) - 0.5
        return cls(ranks.T / (np.linalg.norm(ranks, axis=1) + 1e-300), is_present.T * 1.0)

    def score_candidates(self, candidates: Floats, is_categorical: bool) -> Floats:
        """Return the fraction of each feature's rank variance that each row of `candidates` explains.

        An undefined aggregate is a level of its own, since any value may fill it. If `is_categorical`, every value
        is, and the score is the correlation ratio.
        """
        is_undefined = np.isnan(candidates)
        if is_categorical:
            masks = [is_undefined, *(candidates == level for level in np.unique(candidates[~is_undefined]))]
            scores = sum((mask @ self.ranks) ** 2 / np.maximum(mask @ self.is_present, 1) for mask in masks)
        else:
            scores = self._compute_r_squared(_rank_rows(candidates))
            if is_undefined.any():
                scores += self._compute_r_squared(is_undefined * 1.0)
        rounded: Floats = np.round(np.minimum(scores, 1), SCORE_DECIMALS)
        return rounded

    def _compute_r_squared(self, candidates: Floats) -> Floats:
        """Return the squared Pearson correlations, over the rows in which each feature is present."""
        sums, counts = candidates @ self.is_present, self.is_present.sum(axis=0)
        variances = candidates**2 @ self.is_present - sums**2 / counts
        scores: Floats = (candidates @ self.ranks) ** 2 / np.maximum(variances, 1e-3)
        return scores


def _rank_rows(candidates: Floats) -> Floats:
    """Return twice the centered midranks within each row, with 0 for NaN."""
    row_count, width = candidates.shape
    # The low bits of each value are replaced by its index, so that a plain sort gives the order. That also makes sums
    # that differ only by rounding equal.
    index_mask = (1 << max(width.bit_length(), 16)) - 1
    is_undefined = np.isnan(candidates)
    bits = np.where(is_undefined, np.inf, candidates + 0.0).view(np.int64) + index_mask // 2
    packed = np.sort((bits ^ ((bits >> 63) & np.iinfo(np.int64).max)) & ~index_mask | np.arange(width)).ravel()
    is_run_start = np.append(True, (packed[1:] ^ packed[:-1]) & ~index_mask != 0)
    is_run_start[::width] = True
    starts = np.flatnonzero(is_run_start)
    sizes = np.diff(starts, append=len(packed))
    ranks = np.empty(len(packed))
    row_offsets = np.repeat(np.arange(row_count) * width, width)
    ranks[(packed & index_mask) + row_offsets] = np.repeat(2 * (starts % width) + sizes, sizes)
    centered: Floats = ranks.reshape(candidates.shape) - (width - is_undefined.sum(axis=1, keepdims=True))
    centered[is_undefined] = 0
    return centered
