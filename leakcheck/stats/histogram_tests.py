"""Tests several contrasts of a column's two histograms, with a weighted Bonferroni correction."""

from collections.abc import Iterator, Sequence
from copy import replace
from typing import NamedTuple

import numpy as np
from msgspec import Struct
lazy from scipy.special import ndtri

from leakcheck.stats.arrays import Floats, Ints
from leakcheck.stats.autocorrelation import DesignEffect
from leakcheck.stats.bins import BinnedColumn
from leakcheck.stats.dependence import SamplingDesign
from leakcheck.stats.histograms import Histograms, iter_histogram_blocks
from leakcheck.stats.interval_scan import ShiftSize
from leakcheck.stats.two_sample import compute_binned_differences, compute_p_values

# The fractions of alpha for the three global contrasts. The single bins and edges share the rest.
ORDERED_WEIGHTS = (0.3, 0.15, 0.15)
CATEGORY_WEIGHTS = (0.05, 0.1, 0.45)


class ShiftTestResult(NamedTuple):
    """The p-values of one column: assuming independent rows (naive), and corrected by `design_effect`."""

    naive_p_value: float
    p_value: float
    design_effect: DesignEffect

    def build_evidence(self, binned: BinnedColumn) -> dict[str, object]:
        """Return the `evidence` entries that every shift finding has."""
        return {
            "distance": binned.distance,
            "p_value": float(self.p_value),
            "design_effect": float(self.design_effect.factor),
            "rows_compared": binned.counts.sum(axis=1).astype(int).tolist(),
        }


class HistogramTest(Struct, frozen=True):
    """The contrasts of one column, or of a block of columns along the first axis of the first three arrays."""

    # Shape (contrasts, bins).
    scores: Floats
    z_scores: Floats
    skewness: Floats
    # Each contrast's fraction of alpha, and its fitted parameters.
    weights: Floats
    parameter_counts: Ints

    @staticmethod
    def from_histograms(histograms: Histograms) -> HistogramTest:
        """Compute the contrasts of comparable `histograms`."""
        scores, weights, parameter_counts = _build_contrasts(histograms)
        return HistogramTest(scores, *compute_binned_differences(histograms.counts, scores), weights, parameter_counts)

    def take_column(self, index: int) -> HistogramTest:
        """Return the test of one column of a block."""
        return replace(self, scores=self.scores[index], z_scores=self.z_scores[index], skewness=self.skewness[index])

    def compute_p_values(self, effect: DesignEffect | None = None) -> Floats:
        """Return each contrast's adjusted p-value, which may exceed 1. Without `effect`, the rows are independent."""
        return compute_p_values(self.z_scores, self.skewness, self.parameter_counts, effect) / self.weights

    def correct_for_dependence(self, binned: BinnedColumn, design: SamplingDesign, alpha: float) -> ShiftTestResult:
        """Return the result for the column `binned`.

        Row dependence can only raise the p-value, so it is estimated only if the naive p-value is below `alpha`.
        """
        if (naive_p_value := min(float(self.compute_p_values().min()), 1.0)) >= alpha:
            return ShiftTestResult(naive_p_value, naive_p_value, DesignEffect())
        is_present = binned.codes >= 0
        codes, design = binned.codes[is_present], design.take(is_present)
        # The first contrast's effect bounds the others: the score of a rare bin can hide the column's autocorrelation.
        first = design.estimate_design_effect(self.scores[0][codes])
        first = first._replace(factor=max(first.factor, binned.get_min_factor(design)))
        results = []
        for index, p_value in enumerate(self.compute_p_values(first).tolist()):
            effect = first
            if index and p_value < alpha:
                own = design.estimate_design_effect(self.scores[index][codes])
                effect = DesignEffect(
                    max(first.factor, own.factor), min(first.degrees_of_freedom, own.degrees_of_freedom)
                )
            results.append((float(self.compute_p_values(effect)[index]), effect))
        p_value, effect = min(results)
        return ShiftTestResult(naive_p_value, min(p_value, 1.0), effect)


def run_shift_test(binned: BinnedColumn, design: SamplingDesign, alpha: float) -> ShiftTestResult:
    """Test one comparable column."""
    return HistogramTest.from_histograms(binned).correct_for_dependence(binned, design, alpha)


def screen_shifts(
    columns: Sequence[BinnedColumn], sizes: Sequence[ShiftSize], alpha: float
) -> dict[int, HistogramTest]:
    """Return the tests of the `columns` that shifted by their `sizes`, at `alpha` for independent rows, by index."""
    indices_by_size: dict[ShiftSize, list[int]] = {}
    for index, size in enumerate(sizes):
        indices_by_size.setdefault(size, []).append(index)
    tests = {
        indices[offset]: test
        for size, indices in indices_by_size.items()
        for offset, test in _iter_shifted_columns([columns[index] for index in indices], size, alpha)
    }
    return dict(sorted(tests.items()))


def _iter_shifted_columns(
    columns: Sequence[BinnedColumn], size: ShiftSize, alpha: float
) -> Iterator[tuple[int, HistogramTest]]:
    for block in iter_histogram_blocks(columns):
        if (is_large := size.is_large(block.as_interval)[:, 0]).any():
            test = HistogramTest.from_histograms(block)
            is_shifted = is_large & (test.compute_p_values().min(axis=1) < alpha)
            yield from ((block.indices[row], test.take_column(row)) for row in np.flatnonzero(is_shifted).tolist())


def _build_contrasts(histograms: Histograms) -> tuple[Floats, Floats, Ints]:
    """Return the scores, weights and parameter counts of three global contrasts, and of the strongest local one.

    A local contrast indicates one bin, or all bins below an edge.
    """
    bin_count, pooled, midranks = histograms.bin_count, histograms.pooled_fractions, histograms.midranks
    indicators = np.eye(bin_count)
    first_bin = np.broadcast_to(indicators[0], pooled.shape)
    if bin_count == 2:
        return first_bin[..., None, :], np.ones(1), np.ones(1, np.int64)
    changes = histograms.fractions[..., 1, :] - histograms.fractions[..., 0, :]
    if histograms.is_ordered:
        normal_scores, weights = ndtri(midranks), ORDERED_WEIGHTS
        scores, local_scores = [normal_scores, np.abs(normal_scores)], np.vstack([indicators, np.tri(bin_count)[1:-2]])
    else:
        scores, local_scores, weights = [first_bin, midranks], indicators, CATEGORY_WEIGHTS
    rates = pooled @ local_scores.T
    local_statistics = (changes @ local_scores.T) ** 2 / np.maximum(rates * (1 - rates), 1e-30)
    # The difference of the third score's means is proportional to Pearson's chi-squared statistic.
    scores += [changes / pooled, local_scores[local_statistics.argmax(axis=-1)]]
    all_weights = np.append(weights, (1 - sum(weights)) / len(local_scores))
    return np.stack(scores, axis=-2), all_weights, np.array([1, 1, bin_count - 1, 1])
