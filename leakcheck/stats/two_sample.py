"""Two-sample tests of a score's mean, with p-values that stay valid far into the tail.

One alpha is divided among hundreds of columns, so each test runs at a level of about 1e-6. A permutation test
cannot reach that level, and the normal approximation underestimates the tail of a skewed score there.
"""

import numpy as np
from msgspec import Struct
lazy from scipy.special import betainc, chdtrc, fdtrc, ndtri

from leakcheck.stats.arrays import Bools, Floats, Ints, Matrix
from leakcheck.stats.autocorrelation import DesignEffect
from leakcheck.stats.dependence import SamplingDesign

# No p-value is reported as zero.
MIN_P_VALUE = 1e-300


class MeanDifference(Struct, frozen=True):
    """The z-score of a difference of means, assuming independent rows, and the skewness of that statistic."""

    z_score: float
    skewness: float = 0.0
    # The number of parameters of a score that was fitted to the observed difference, and otherwise 1.
    parameter_count: int = 1

    def compute_p_value(self, design_effect: DesignEffect | None = None) -> float:
        """Return the two-sided p-value."""
        return float(compute_p_values(self.z_score, self.skewness, self.parameter_count, design_effect))


def compute_p_values(
    z_scores: Floats | float, skewness: Floats | float, parameter_counts: Ints | int, design_effect: DesignEffect | None
) -> Floats:
    """Return two-sided p-values. The long tail of a skewed statistic is bounded as in Bernstein's inequality."""
    factor, degrees_of_freedom = design_effect or DesignEffect()
    statistics = z_scores**2 / factor / (1 + np.maximum(z_scores * skewness, 0) / 3)
    if np.isinf(degrees_of_freedom):
        tails = chdtrc(parameter_counts, statistics)
    else:
        tails = fdtrc(parameter_counts, degrees_of_freedom, statistics / parameter_counts)
    p_values: Floats = np.maximum(tails, MIN_P_VALUE)
    return p_values


def compute_binned_differences(counts: Floats, scores: Floats) -> tuple[Floats, Floats]:
    """Return the z-score and skewness of each row of `scores` (contrasts, bins), given `counts` (2, bins).

    Both may have a leading axis of columns.
    """
    reference_counts, current_counts = np.moveaxis(counts, -2, 0)
    reference_size, current_size = (values.sum(axis=-1, keepdims=True) for values in (reference_counts, current_counts))
    pooled_fractions = (reference_counts + current_counts) / (reference_size + current_size)
    centered = scores - np.matvec(scores, pooled_fractions)[..., None]
    squares = centered * centered
    stds = np.sqrt(np.maximum(np.matvec(squares, pooled_fractions), 1e-30))
    changes = current_counts / current_size - reference_counts / reference_size
    z_scores = np.matvec(centered, changes) / stds / np.sqrt(1 / reference_size + 1 / current_size)
    score_skewness = np.matvec(squares * centered, pooled_fractions) / stds**3
    return z_scores, score_skewness * _compute_skewness_factor(reference_size, current_size)


def compute_mean_difference(score: Floats, design: SamplingDesign) -> MeanDifference:
    """Compare the means of `score`. The variances may differ, so use the larger of the pooled and Welch estimates."""
    reference_size, current_size = design.sample_sizes
    centered = score - score.mean()
    pooled_variance = centered @ centered / len(score)
    if not (pooled_variance and reference_size and current_size):
        return MeanDifference(0.0)
    welch_variance = ((design.center_within_samples(score) * design.contrast_weights) ** 2).sum()
    variance = max(pooled_variance * (1 / reference_size + 1 / current_size), welch_variance)
    score_skewness = (centered * centered) @ centered / len(score) / pooled_variance**1.5
    skewness = score_skewness * _compute_skewness_factor(reference_size, current_size)
    return MeanDifference(float(score @ design.contrast_weights / np.sqrt(variance)), float(skewness))


def compute_column_z_scores(matrix: Matrix, is_current: Bools) -> Floats:
    """Return the z-score of the difference of means for each column of `matrix`, which must have variance 1."""
    contrast = (is_current - is_current.mean()).astype(np.float32)
    z_scores: Floats = (contrast @ matrix / np.sqrt(contrast @ contrast)).astype(float)
    return z_scores


def _compute_skewness_factor(reference_size: Floats | float, current_size: Floats | float) -> Floats:
    """Return the skewness of a difference of means, divided by the skewness of the score."""
    return np.asarray((1 / current_size**2 - 1 / reference_size**2) / (1 / reference_size + 1 / current_size) ** 1.5)


def compute_excess_p_value(
    reference_events: float, reference_size: float, current_events: float, current_size: float
) -> float:
    """Return the one-sided conditional binomial p-value for a higher event rate in the current sample."""
    if not current_events:
        return 1.0
    current_fraction = current_size / (reference_size + current_size)
    return max(float(betainc(current_events, reference_events + 1, current_fraction)), MIN_P_VALUE)


def compute_critical_z(p_value: float) -> float:
    """Return the absolute z-score whose two-sided p-value is `p_value`."""
    return float(-ndtri(p_value / 2))
