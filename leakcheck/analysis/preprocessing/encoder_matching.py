"""Matches a column's values against the outputs of common target encoders."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from msgspec import Struct
lazy from scipy.special import betaln

from leakcheck.analysis.preprocessing.artifacts import EncodingMethod
from leakcheck.stats.arrays import Bools, Floats, select_finite
from leakcheck.stats.precision import round_significant

# Categories with equal counts get the same encoded value, and look like one. Up to this many may be merged.
MAX_MERGED_CATEGORIES = 6
# An encoder must reproduce this fraction of the values that a fit on training rows does not explain.
MIN_MATCHED_FRACTION = 0.5
# Each encoded value implies a smoothing weight. The weights of this many values are tried.
MAX_IMPLIED_WEIGHTS = 12
# Common settings of sigmoid smoothing: the row count at the midpoint, and the width.
SIGMOID_MIDPOINTS = (0, 1, 2, 5, 10, 20, 50, 100)
SIGMOID_WIDTHS = (0.3, 0.5, 1, 2, 5, 10, 20, 100)
# Simple fractions such as 1/2 occur naturally, and often equal the mean of a few binary targets by coincidence.
SIMPLE_DENOMINATORS = np.arange(1, 21)
# Prices and salaries are often rounded to a divisor of this.
MAX_ROUNDING_UNIT = 10**6


class LevelSums(Struct, frozen=True, dict=True):
    """For each distinct value: its row count, and the sum and sum of squares of its rows' targets."""

    row_counts: Floats
    sums: Floats
    square_sums: Floats

    @cached_property
    def means(self) -> Floats:
        return self.sums / self.row_counts

    @cached_property
    def variances(self) -> Floats:
        return np.maximum(self.square_sums / self.row_counts - self.means**2, 0)


class EncoderMatch(Struct, frozen=True):
    """An encoding method that reproduces a column's values."""

    method: EncodingMethod
    # The number of values that `method` reproduces from the whole scope, but not from its training rows.
    matched_count: int
    log_p_value: float


class _Encoder(Struct, frozen=True):
    method: EncodingMethod
    # Shape (settings, merge counts, values): the encoding fitted on the whole scope, and on its training rows.
    scope_values: Floats
    train_values: Floats
    # The derivative of the encoded value with respect to the target mean.
    slope: Floats | float = 1.0
    # The number of parameters that were fitted to the observed values.
    parameter_count: int = 0


def match_encoder(
    values: Floats, errors: Floats, scope_sums: LevelSums, train_sums: LevelSums, prior: float, variance: float
) -> EncoderMatch | None:
    """Return the encoder that most significantly reproduces `values` from `scope_sums`, within `errors`.

    `scope_sums` covers a `FitScope`, the rows that the encoder may have been fitted on, and `train_sums` only its
    training rows. `prior` and `variance` are the target's mean and variance in that scope.
    """
    with np.errstate(all="ignore"):
        # The standard deviation that the held-out rows add to each mean.
        drift = np.sqrt(scope_sums.variances * (scope_sums.row_counts - train_sums.row_counts)) / scope_sums.row_counts
        is_informative = drift > 1e-7 * np.abs(scope_sums.means)
        matches = [
            _test_encoder(encoder, values, errors, drift, is_informative)
            for encoder in _iter_encoders(values, errors, scope_sums, train_sums, prior, variance, is_informative)
        ]
    return min(filter(None, matches), key=lambda match: match.log_p_value, default=None)


def _iter_encoders(
    values: Floats,
    errors: Floats,
    scope_sums: LevelSums,
    train_sums: LevelSums,
    prior: float,
    variance: float,
    is_informative: Bools,
) -> Iterator[_Encoder]:
    if not is_informative.any():
        return
    yield _Encoder("mean", scope_sums.means[None, None], train_sums.means[None, None])
    # A smoothed mean lies between its category's mean and the prior.
    lows, highs = np.minimum(scope_sums.means, prior) - 2 * errors, np.maximum(scope_sums.means, prior) + 2 * errors
    if _has_enough_matches((lows <= values) & (values <= highs) & is_informative, is_informative):
        yield from _iter_smoothed_encoders(values, scope_sums, train_sums, prior, variance, is_informative)
    yield _fit_rescaled_encoder("rescaled mean", values, scope_sums.means, train_sums.means, 1, is_informative)
    for pseudocount in (0, 0.5, 1) if 0 < prior < 1 and (scope_sums.sums == scope_sums.square_sums).all() else ():
        scope_values, train_values = (
            np.log((sums.sums + pseudocount) / (sums.row_counts - sums.sums + pseudocount))
            for sums in (scope_sums, train_sums)
        )
        yield _fit_rescaled_encoder(
            "log odds", values, scope_values, train_values, 1 / scope_sums.variances, is_informative
        )


def _has_enough_matches(is_close: Bools, is_informative: Bools) -> bool:
    """`_test_encoder` implies this, since it needs at least half of the informative values to be eligible."""
    return bool(np.count_nonzero(is_close) >= MIN_MATCHED_FRACTION * np.count_nonzero(is_informative) / 2)


def _iter_smoothed_encoders(
    values: Floats, scope_sums: LevelSums, train_sums: LevelSums, prior: float, variance: float, is_informative: Bools
) -> Iterator[_Encoder]:
    merge_counts = np.arange(1, MAX_MERGED_CATEGORIES + 1)[:, None]
    implied_weights = (scope_sums.row_counts * (scope_sums.means - values) / (values - prior))[is_informative]
    candidate_weights = {
        round_significant(weight, digit_count)
        for weight in implied_weights[implied_weights > 0][:MAX_IMPLIED_WEIGHTS]
        for digit_count in (2, 12)
    }
    weights = np.array(sorted(candidate_weights) or [1.0])[:, None, None] * merge_counts
    midpoints, widths = (grid.reshape(-1, 1, 1) for grid in np.meshgrid(SIGMOID_MIDPOINTS, SIGMOID_WIDTHS))
    # The m-estimate, sigmoid and empirical Bayes encoders, each with its number of fitted parameters.
    blends: tuple[tuple[int, Callable[[LevelSums], Floats]], ...] = (
        (1, lambda sums: sums.row_counts / (sums.row_counts + weights)),
        (0, lambda sums: 1 / (1 + np.exp((midpoints - sums.row_counts / merge_counts) / widths))),
        (0, lambda sums: 1 / (1 + merge_counts[None] * sums.variances / (sums.row_counts * variance))),
    )
    for parameter_count, compute_weight in blends:
        scope_values, train_values = (
            prior + compute_weight(sums) * (sums.means - prior) for sums in (scope_sums, train_sums)
        )
        yield _Encoder("smoothed mean", scope_values, train_values, compute_weight(scope_sums), parameter_count)


def _fit_rescaled_encoder(
    method: EncodingMethod,
    values: Floats,
    scope_values: Floats,
    train_values: Floats,
    slope: Floats | float,
    is_informative: Bools,
) -> _Encoder:
    """Fit a linear rescaling with the Theil-Sen estimator, which is robust to a few merged categories."""
    x, y = scope_values[is_informative], values[is_informative]
    scale = _compute_median(select_finite((y[:, None] - y) / (x[:, None] - x)))
    intercept = _compute_median(y - scale * x)
    scope_values, train_values = ((intercept + scale * inputs)[None, None] for inputs in (scope_values, train_values))
    return _Encoder(method, scope_values, train_values, abs(scale) * slope, 2)


def _compute_median(values: Floats) -> float:
    """Equal to `np.median`, which has a high overhead for so few `values`. It is NaN if there are none."""
    ordered = np.sort(values)
    if not len(ordered) or np.isnan(ordered[-1]):
        return np.nan
    return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def _test_encoder(
    encoder: _Encoder, values: Floats, errors: Floats, drift: Floats, is_informative: Bools
) -> EncoderMatch | None:
    tolerance = errors * (1 + encoder.parameter_count)
    is_close = (np.abs(encoder.scope_values - values) <= tolerance) & is_informative
    if not _has_enough_matches(is_close, is_informative):
        return None
    setting = int(is_close.any(axis=1).sum(axis=1).argmax())
    matches_train = (np.abs(encoder.train_values[setting] - values) <= tolerance).any(axis=0) & is_informative
    is_matched = is_close[setting].any(axis=0) & ~matches_train
    eligible_count = int((is_informative & ~matches_train).sum())
    matched_count = int(is_matched.sum())
    if (
        matched_count <= encoder.parameter_count
        or matched_count < MIN_MATCHED_FRACTION * eligible_count
        or matches_train.sum() > eligible_count
    ):
        return None
    slope = np.broadcast_to(encoder.slope, encoder.scope_values.shape)[setting, 0]
    multiples = values * SIMPLE_DENOMINATORS[:, None]
    is_simple = np.abs(multiples - np.rint(multiples)) <= 1e-6
    fraction_probabilities = np.where(is_simple, 1 / SIMPLE_DENOMINATORS[:, None], 0)
    # In an integer column every value is a simple fraction, so coincidences are on round numbers instead.
    roundness = np.gcd((values % MAX_ROUNDING_UNIT).astype(np.int64), MAX_ROUNDING_UNIT)
    coincidences = np.where(errors >= 0.5, roundness / (slope * drift), fraction_probabilities.max(axis=0))
    probabilities = np.maximum(is_close.shape[1] * tolerance / (slope * drift), coincidences)[is_matched]
    # Each fitted parameter explains one match. The p-value is corrected for the choice of setting and of values.
    log_p_value = np.log(np.sort(np.clip(probabilities, 1e-12, 1))[encoder.parameter_count :]).sum()
    log_beta = betaln(matched_count + 1, eligible_count - matched_count + 1)
    log_multiplicity = np.log(len(is_close) / (eligible_count + 1)) - log_beta
    return EncoderMatch(encoder.method, matched_count, float(log_p_value + log_multiplicity))
