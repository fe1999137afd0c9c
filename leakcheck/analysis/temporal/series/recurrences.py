"""Exponentially weighted means, expanding means and cumulative sums, recognized by their recurrences.

A recurrence relates a feature to its own previous value, so it holds even if the first rows were dropped.
"""

from collections.abc import Sequence

import numpy as np
lazy from scipy.optimize import least_squares

from leakcheck.analysis.temporal.series.definitions import UNBOUNDED, OffsetWindow, WindowDefinition
from leakcheck.analysis.temporal.series.grids import WIDTHS
from leakcheck.analysis.temporal.series.links import RELATIVE_TOLERANCE
from leakcheck.analysis.temporal.series.matching import (
    MIN_AGREEMENT,
    MIN_PARTIAL_AGREEMENT,
    MIN_TESTED_ROWS,
    Feature,
    Match,
    measure_agreement,
)
from leakcheck.analysis.temporal.series.screening import FeatureScreen
from leakcheck.analysis.temporal.series.window_statistics import WindowStatistics
from leakcheck.stats.arrays import Floats, Ints
from leakcheck.stats.blockwise import iter_block_slices

# The partial R² that both the source and the previous value need. It is 1 for constant weights.
MIN_PARTIAL_R_SQUARED = 0.6
# An unscaled running mean always moves toward the new value. A near-copy of the source usually does too.
MIN_CONCORDANCE = 0.95
# A relative change in the weight of the latest value above this says nothing about the offset.
MAX_GAIN_CHANGE = 0.125
# The weights depend on the number of earlier rows, which gaps make inexact. This is relative to the row's change.
WEIGHT_TOLERANCE = 0.01
# The numbers of dropped first rows from which the fit starts. The last gives constant weights.
START_OFFSETS = (1e4, 1.0, 30.0)
# Above this the feature is a near-copy of the source, which the target rules report.
MAX_SMOOTHING_FACTOR = 0.95
# A mean is expanding if its oldest weight is within this fraction of its newest.
MAX_EXPANDING_DECAY = 0.05
# Below this agreement the next start is tried, since the first rows may hold much of the evidence.
MIN_FINAL_AGREEMENT = 0.995
# A seasonal source repeats to within the tolerance, so the residuals must be smaller than at each of these lags.
SEASONAL_LAGS = (1, *WIDTHS)
MAX_RESIDUAL_RATIO = 0.95


def propose_recurrences(screen: FeatureScreen, source: WindowStatistics, ends: Sequence[int]) -> dict[str, int]:
    """Return for each feature that may be a running statistic of `source` the one of `ends` that fits it best."""
    lags = [screen.read_features(offset) for offset in (0, -1, -2)]
    table = np.empty((len(ends), len(screen.names)))
    for scores, end in zip(table, ends, strict=True):
        latest, earlier = screen.panel.read_offsets(source.values, np.array([[end], [end - 1]]), "rows", screen.anchors)
        for block in iter_block_slices(len(scores), 2 * len(latest)):
            scores[block] = _score_recurrences(lags[0][block], lags[1][block], lags[2][block], latest, earlier)
    screen.tested_count += table.size
    return {
        screen.names[index]: ends[int(table[:, index].argmax())] for index in np.flatnonzero(table.max(axis=0)).tolist()
    }


def _score_recurrences(current: Floats, previous: Floats, older: Floats, latest: Floats, earlier: Floats) -> Floats:
    """Return 0 for each feature that is no running statistic of the source, and else up to 2.

    The first three arrays hold the features at lags 0 to 2, with shape (features, anchors). The others hold the source.
    """
    is_present = np.isfinite(current + previous + latest)
    is_change = is_present & (current != previous)
    is_concordant = is_change & ((current - previous) * (latest - current) >= 0)
    concordance = np.count_nonzero(is_concordant, axis=1) / np.count_nonzero(is_change, axis=1)
    counts = np.count_nonzero(is_present, axis=1, keepdims=True)
    arrays = (np.where(is_present, array, 0) for array in (current, previous, latest))
    new, old, entering = (is_present * (array - array.sum(axis=1, keepdims=True) / counts) for array in arrays)
    r_squared = np.minimum(
        _compute_partial_r_squared(new, entering, old), _compute_partial_r_squared(new, old, entering)
    )
    scores: Floats = np.fmax(
        r_squared * (r_squared >= MIN_PARTIAL_R_SQUARED), concordance * (concordance >= MIN_CONCORDANCE)
    )
    scores[np.isnan(scores)] = 0
    if len(rows := np.flatnonzero(scores)):
        gains = (current[rows] - previous[rows]) / (latest - previous[rows])
        old_gains = (previous[rows] - older[rows]) / (earlier - older[rows])
        # The weight of the latest value barely changes from row to row, unless the source has the wrong offset.
        scores[rows] += 1 - np.fmin(np.abs(gains / old_gains - 1), MAX_GAIN_CHANGE).mean(axis=1) / MAX_GAIN_CHANGE
    return scores


def _compute_partial_r_squared(response: Floats, predictor: Floats, control: Floats) -> Floats:
    """Return the squared partial correlation of each row of the centered `response` and `predictor`."""
    response, predictor = (
        array - control * (np.vecdot(array, control) / np.vecdot(control, control))[:, None]
        for array in (response, predictor)
    )
    variations = np.vecdot(response, response) * np.vecdot(predictor, predictor)
    r_squared: Floats = np.vecdot(response, predictor) ** 2 / variations
    return r_squared


def match_recurrence(feature: Feature, source: WindowStatistics, end: int) -> tuple[Match, Floats] | None:
    """Match a running statistic up to the offset `end`.

    Also return the result of the recurrence on the source one row earlier, in the form of `match_alternative`.
    """
    panel, window = feature.panel, OffsetWindow(-UNBOUNDED, end)
    latest, earlier = panel.shift_values(source.values, end), panel.shift_values(source.values, end - 1)
    changes = feature.values - feature.previous_values
    is_adjacent = (np.diff(panel.ticks, prepend=0) == 1) | (not panel.is_regular)
    rows = feature.select_tested_rows(np.isfinite(changes + latest) & is_adjacent)
    if feature.is_change[rows].sum() < MIN_TESTED_ROWS:
        return None
    rounding_errors = 2 * feature.precision.compute_error_bound(feature.values) + RELATIVE_TOLERANCE * feature.spread
    if feature.precision.half_step >= 0.5 and not source.rounding_error:
        # An integer count of an integer source is exact, and a tolerance of 1 would accept any binary source.
        rounding_errors = rounding_errors / 3

    def build_match(
        definition: WindowDefinition, slope: float, intercept: float, gains: Floats, is_mean: bool
    ) -> tuple[Match, Floats]:
        def predict_changes(values: Floats, indices: Ints = panel.indices) -> Floats:
            return gains[indices] * (slope * values + intercept - is_mean * feature.previous_values[indices])

        tolerance = rounding_errors + gains * abs(slope) * source.rounding_error + WEIGHT_TOLERANCE * np.abs(changes)
        is_match = np.abs(predict_changes(latest) - changes) <= tolerance
        is_identity = abs(slope - 1) <= WEIGHT_TOLERANCE and abs(intercept) <= WEIGHT_TOLERANCE * np.std(latest[rows])
        values = feature.previous_values + predict_changes(latest)
        agreement = measure_agreement(feature, rows, is_match[rows])
        if agreement >= MIN_PARTIAL_AGREEMENT:
            lagged = panel.read_offsets(source.values, end - np.array(SEASONAL_LAGS)[:, None], "rows", rows)
            # On a trend, a lag differs from the latest value by a constant, which the intercept would absorb.
            offsets = lagged - latest[rows]
            lagged -= np.nansum(offsets, axis=1, keepdims=True) / np.isfinite(offsets).sum(axis=1, keepdims=True)
            residuals = np.abs(predict_changes(np.vstack([latest[rows], lagged]), rows) - changes[rows])
            if _has_better_lag(np.minimum(residuals, 2 * tolerance[rows])):
                agreement = 0
        match = Match(definition, values, "identity" if is_identity else "affine", is_match, rows, agreement)
        errors = np.abs(predict_changes(earlier) - changes)
        return match, np.where(np.isnan(errors), np.nan, errors <= tolerance)[rows]

    slope, intercept = np.linalg.lstsq(np.column_stack([latest[rows], np.ones(len(rows))]), changes[rows])[0]
    best = build_match(WindowDefinition("sum", window), slope, intercept, np.ones(len(panel)), is_mean=False)
    # The number of values that each row's statistic covers, if no first rows were dropped.
    row_numbers = np.maximum(panel.row_numbers + 1 + min(end, 0), 2)
    for start_offset in START_OFFSETS:
        if best[0].agreement >= MIN_FINAL_AGREEMENT:
            break
        factor, offset, slope, intercept = _fit_running_mean(feature, latest, row_numbers, rows, start_offset)
        if factor <= MAX_SMOOTHING_FACTOR:
            is_expanding = factor * (row_numbers.max() + offset) <= MAX_EXPANDING_DECAY
            definition = WindowDefinition("mean", window) if is_expanding else WindowDefinition("ewm", window, factor)
            result = build_match(definition, slope, intercept, _compute_gains(factor, row_numbers + offset), True)
            best = max(best, result, key=lambda item: item[0].agreement)
    # With a free slope, a recurrence fits part of any smooth series.
    min_agreement = MIN_PARTIAL_AGREEMENT if best[0].link_kind == "identity" else MIN_AGREEMENT
    return best if best[0].agreement >= min_agreement else None


def _has_better_lag(residuals: Floats) -> bool:
    """Return whether a later row of `residuals` is about as small as the first, in most of its columns."""
    is_present = np.isfinite(residuals[1:])
    own_totals, lag_totals = (np.where(is_present, item, 0).sum(axis=1) for item in (residuals[0], residuals[1:]))
    return bool(((own_totals >= MAX_RESIDUAL_RATIO * lag_totals) & (is_present.mean(axis=1) > 0.5)).any())


def _compute_gains(smoothing_factor: float, counts: Floats) -> Floats:
    """Return the weight of the latest of `counts` values. As the factor nears 0 it is that of an expanding mean."""
    gains: Floats = smoothing_factor / -np.expm1(counts * np.log1p(-smoothing_factor))
    return gains


def _fit_running_mean(
    feature: Feature, latest: Floats, row_numbers: Ints, rows: Ints, start_offset: float
) -> tuple[float, float, float, float]:
    """Return the smoothing factor, the number of dropped first rows, and the slope and intercept of the source."""
    previous, latest, row_numbers = feature.previous_values[rows], latest[rows], row_numbers[rows]
    changes = feature.values[rows] - previous
    design = np.column_stack([latest - latest.mean(), np.ones(len(rows))])
    scale = np.abs(changes).mean()

    def fit_source(parameters: Floats) -> tuple[Floats, Floats]:
        """Solve for the linear parameters (variable projection), and return them with the residuals."""
        gains = _compute_gains(parameters[0], row_numbers + parameters[1])
        coefficients = np.linalg.lstsq(design * gains[:, None], changes + gains * previous)[0]
        return coefficients, (gains * (design @ coefficients - previous) - changes) / scale

    def compute_residuals(parameters: Floats) -> Floats:
        return fit_source(parameters)[1]

    bounds = ([1e-9, -1], [1 - 1e-9, 1e7])
    fit = least_squares(compute_residuals, [0.05, start_offset], bounds=bounds, x_scale="jac", max_nfev=30)
    slope, center = fit_source(fit.x)[0]
    return float(fit.x[0]), float(fit.x[1]), float(slope), float(center - slope * latest.mean())
