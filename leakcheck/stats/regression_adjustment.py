"""Regression adjustment: the mean that a residual is expected to have in rows whose features have shifted."""

from typing import Self

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import Bools, Floats, Ints, Matrix, argsort_descending

# The inputs whose means differ most are kept: one per this many rows, up to the maximum.
ROWS_PER_INPUT = 25
MAX_INPUTS = 20
# A categorical column gives an indicator for each of its first codes.
MAX_INDICATORS = 5
# Numbers are clipped to these quantiles, so that an outlier cannot dominate a slope.
WINSORIZED_FRACTION = 0.005
RIDGE_PENALTY = 1.0


class RegressionAdjustment(Struct, frozen=True):
    """A linear model of a residual, on inputs that are standardized in the reference rows."""

    current_inputs: Floats
    coefficients: Floats
    covariance: Floats

    @classmethod
    def fit(cls, reference: Matrix, residuals: Floats, current: Matrix, is_categorical: Bools) -> Self:
        """Fit `residuals` on the encoded rows `reference`, with White's heteroscedasticity-consistent covariance."""
        matrix = np.vstack([reference, current])
        numbers = matrix[:, ~is_categorical]
        # A missing number takes the encoder's center, which is 0.
        filled = np.nan_to_num(numbers)
        bounds = np.quantile(filled[: len(reference)], [WINSORIZED_FRACTION, 1 - WINSORIZED_FRACTION], axis=0)
        indicators = [matrix[:, is_categorical] == code for code in range(MAX_INDICATORS)]
        inputs = np.hstack([np.clip(filled, *bounds), np.isnan(numbers), *indicators], dtype=float)
        means, stds = inputs[: len(reference)].mean(axis=0), inputs[: len(reference)].std(axis=0)
        inputs = (inputs - means)[:, stds > 0] / stds[stds > 0]
        max_count = min(len(reference) // ROWS_PER_INPUT, MAX_INPUTS)
        selected = argsort_descending(np.abs(inputs[len(reference) :].mean(axis=0)))[:max_count]
        reference_inputs, current_inputs = np.split(inputs[:, selected], [len(reference)])
        gram = reference_inputs.T @ reference_inputs + RIDGE_PENALTY * np.eye(len(selected))
        influences = np.linalg.solve(gram, reference_inputs.T) * (residuals - residuals.mean())
        return cls(current_inputs, influences.sum(axis=1), influences @ influences.T)

    def draw_means(self, subsets: list[Ints], draw_count: int, design_effect: float, seed: int) -> Floats:
        """Return the mean residual of each subset of the current rows: its estimate, then `draw_count` draws of it."""
        input_means = np.array([self.current_inputs[indices].sum(axis=0) / max(len(indices), 1) for indices in subsets])
        errors = np.sqrt(design_effect * np.maximum(((input_means @ self.covariance) * input_means).sum(axis=1), 0))
        z_scores = np.append(0, np.random.default_rng(seed).standard_normal(draw_count))
        return np.asarray(input_means @ self.coefficients + z_scores[:, None] * errors)
