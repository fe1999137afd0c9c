"""A smooth calibration curve with draws of its error, and the scores that it implies for binned predictions.

The curve is a generalized linear model on a linear spline: logistic for a 0 or 1 response, and Gamma with a log link
for a squared error. Unlike isotonic regression it does not overfit the ranking, and its error has a normal limit.
"""

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import Floats, Ints

# The spline gets one knot per this many rows of the rarer outcome, up to the maximum.
ROWS_PER_KNOT = 60
MAX_KNOTS = 6
# The precision of the prior on each coefficient of the standardized input. It keeps separable classes finite.
PRIOR_PRECISION = 0.05
MAX_ITERATIONS = 50
MAX_STEP = 2.0
# Far beyond the linear predictor of any real curve, but its exponential is finite.
MAX_LINEAR_PREDICTOR = 30


class CalibrationCurve(Struct, frozen=True):
    """The mean response as a function of an input. Beyond the fitted inputs it is constant."""

    is_binary: bool
    # The lowest input, the interior knots, and the highest input.
    knots: Floats
    # The responses are divided by this.
    scale: float
    coefficients: Floats
    covariance: Floats
    # The variance of a response, over that of a Bernoulli or an exponential variable with its mean.
    dispersion: float

    def predict(self, inputs: Floats) -> Floats:
        """Return the mean response at each of `inputs`."""
        return self.scale * _apply_inverse_link(_expand(inputs, self.knots) @ self.coefficients, self.is_binary)

    def draw_totals(self, inputs: Floats, counts: Ints, draw_count: int, design_effect: float, seed: int) -> Floats:
        """Draw the sums of the responses, with shape (draws, periods, bins), for `counts` (periods, bins) of `inputs`.

        Each draw has its own curve and its own outcomes. `design_effect` multiplies the variance of both.
        """
        rng = np.random.default_rng(seed)
        errors = rng.multivariate_normal(np.zeros(len(self.coefficients)), self.covariance, draw_count, method="eigh")
        linear = (self.coefficients + errors * np.sqrt(design_effect)) @ _expand(inputs, self.knots).T
        means = _apply_inverse_link(linear, self.is_binary)[:, None, :]
        variance_factor = self.dispersion * design_effect
        if not self.is_binary:
            return np.asarray(self.scale * rng.gamma(counts / variance_factor, means * variance_factor))
        effective_counts = np.ceil(counts / variance_factor).astype(np.int64)
        return np.asarray(rng.binomial(effective_counts, means) * (counts / np.maximum(effective_counts, 1)))


def fit_calibration_curve(inputs: Floats, responses: Floats, is_binary: bool) -> CalibrationCurve:
    """Fit by Fisher scoring. `responses` are 0 or 1 if `is_binary`, and otherwise nonnegative with a positive mean."""
    rarer_inputs = inputs[responses == (responses.mean() < 0.5)] if is_binary else inputs
    knot_count = min(len(rarer_inputs) // ROWS_PER_KNOT, MAX_KNOTS)
    fractions = np.arange(1, knot_count + 1) / (knot_count + 1)
    interior = (np.quantile(inputs, fractions) + np.quantile(rarer_inputs, fractions)) / 2 if knot_count else []
    knots = np.unique([inputs.min(), *interior, inputs.max()])
    basis, scale = _expand(inputs, knots), 1.0 if is_binary else float(responses.mean())
    responses, penalty = responses / scale, PRIOR_PRECISION * np.eye(basis.shape[1])
    coefficients = np.zeros(basis.shape[1])
    for _ in range(MAX_ITERATIONS):
        means = _apply_inverse_link(basis @ coefficients, is_binary)
        weights = means * (1 - means) if is_binary else np.ones(len(means))
        residuals = responses - means if is_binary else responses / means - 1
        information = (basis.T * weights) @ basis + penalty
        step = np.linalg.solve(information, basis.T @ residuals - penalty @ coefficients)
        coefficients += step * MAX_STEP / max(np.abs(step).max(), MAX_STEP)
        if np.abs(step).max() < 1e-8:
            break
    dispersion = 1.0 if is_binary else max(float(residuals @ residuals) / len(residuals), 1e-6)
    return CalibrationCurve(is_binary, knots, scale, coefficients, dispersion * np.linalg.inv(information), dispersion)


def _expand(inputs: Floats, knots: Floats) -> Floats:
    """Return a constant, the input, and one hinge per interior knot, in units of a sixth of the range."""
    clipped, unit = np.clip(inputs, knots[0], knots[-1]), (knots[-1] - knots[0]) / 6 or 1.0
    hinges = np.maximum(clipped[:, None] - knots[1:-1], 0)
    return np.column_stack([np.ones(len(inputs)), (clipped - knots.mean()) / unit, hinges / unit])


def _apply_inverse_link(linear: Floats, is_binary: bool) -> Floats:
    odds: Floats = np.exp(np.clip(linear, -MAX_LINEAR_PREDICTOR, MAX_LINEAR_PREDICTOR))
    return odds / (1 + odds) if is_binary else odds


def compute_binned_auc(positives: Floats, counts: Ints) -> Floats:
    """Return the AUC over the last axis, whose bins are in ascending order of score. It is NaN with only one class."""
    negatives = counts - positives
    concordant = (positives * (negatives.cumsum(axis=-1) - negatives / 2)).sum(axis=-1)
    pair_counts = positives.sum(axis=-1) * negatives.sum(axis=-1)
    return np.asarray(concordant / np.where(pair_counts > 0, pair_counts, np.nan))


def compute_binned_brier_score(positives: Floats, counts: Ints, probabilities: Floats) -> Floats:
    """Return the Brier score over the last axis, where each bin predicts one of `probabilities`."""
    total = positives @ (1 - 2 * probabilities) + counts @ probabilities**2
    return np.asarray(total / np.maximum(counts.sum(axis=-1), 1))
