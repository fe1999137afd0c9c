"""Compares a feature with a definition's values, up to rounding and an affine or monotone link function."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from leakcheck.analysis.temporal.series.definitions import LinkKind
from leakcheck.stats.arrays import Bools, Floats, find_run_starts
from leakcheck.stats.precision import Precision

# Relative to the spread of a definition's values, this covers the error of prefix sums and of float32 storage.
RELATIVE_TOLERANCE = 1e-6
# Widens the rounding error of the feature, for the error of the fitted slope and intercept.
AFFINE_TOLERANCE_FACTOR = 1.25
# With a standard deviation of fewer rounding errors, almost any line would pass within rounding of the feature.
MIN_SPREAD_IN_ERRORS = 6
# A running median of this width removes isolated mismatches from a monotone link.
MEDIAN_WIDTH = 5


class AffineLink(Struct, frozen=True):
    """feature = slope * value + intercept, to within the feature's `precision` and the values' `error`."""

    slope: float
    intercept: float
    precision: Precision
    error: float

    @property
    def kind(self) -> LinkKind:
        return "identity" if (self.slope, self.intercept) == (1, 0) else "affine"

    @property
    def is_rounded_fit(self) -> bool:
        """Whether the line was fitted, and holds only to within a rounding error."""
        return self.kind == "affine" and self.precision.half_step > 0

    def match_rows(self, values: Floats, feature: Floats) -> Bools:
        """Return a mask of the rows in which the link holds."""
        tolerance = AFFINE_TOLERANCE_FACTOR * self.precision.compute_error_bound(feature) + abs(self.slope) * self.error
        return np.abs(self.slope * values + self.intercept - feature) <= tolerance


class LogLink(Struct, frozen=True):
    """feature = log(value + `offset`), to within the feature's `precision` and the values' `error`."""

    offset: int
    precision: Precision
    error: float
    kind: LinkKind = "logarithm"

    def match_rows(self, values: Floats, feature: Floats) -> Bools:
        """Return a mask of the rows in which the link holds."""
        arguments = values + self.offset
        tolerance = AFFINE_TOLERANCE_FACTOR * self.precision.compute_error_bound(feature) + self.error / arguments
        return (np.abs(np.log(arguments) - feature) <= tolerance) & (arguments > self.error)


class MonotoneLink(Struct, frozen=True):
    """`sign` * feature lies between the levels of the knots on either side of the value."""

    sign: int
    knots: Floats
    # Non-decreasing, with one for each knot, between an infinite one at each end.
    levels: Floats
    # The values' error less their floating-point tolerance. It is negative for exact values, which then match a knot.
    margin: float
    kind: LinkKind = "monotone"

    def match_rows(self, values: Floats, feature: Floats) -> Bools:
        """Return a mask of the rows in which the link holds."""
        lower = self.levels[np.searchsorted(self.knots, values - self.margin, "right")]
        upper = self.levels[np.searchsorted(self.knots, values + self.margin) + 1]
        signed, tolerance = self.sign * feature, RELATIVE_TOLERANCE * np.abs(feature)
        is_between = (np.minimum(lower, upper) - tolerance <= signed) & (signed <= np.maximum(lower, upper) + tolerance)
        return is_between & np.isfinite(values)


type Link = AffineLink | LogLink | MonotoneLink


def fit_links(
    values: Floats, feature: Floats, precision: Precision, error: float, allow_monotone: bool = True
) -> Iterator[Link]:
    """Yield the identity, an affine link, a logarithm if plausible, and a monotone link. Some rows may mismatch.

    `values` and `feature` are finite and not empty. `error` is that of `values`.
    """
    tolerance = RELATIVE_TOLERANCE * float(values.std()) + 1e-12 * float(np.abs(values).mean())
    is_coarse = feature.std() < MIN_SPREAD_IN_ERRORS * precision.half_step
    exact_precision = Precision(0, 0, precision.relative_tolerance)
    # A flag or a small count is exact, and not a rounded fraction.
    yield AffineLink(
        1, 0, exact_precision if is_coarse and precision.half_step >= 0.5 else precision, error + tolerance
    )
    order = np.argsort(values)
    values, feature = values[order], feature[order]
    if values[-1] - values[0] <= tolerance:
        return
    yield AffineLink(*_fit_line(values, feature), exact_precision if is_coarse else precision, error + tolerance)
    middle = len(values) // 2
    for offset in () if is_coarse else (1, 0):
        link = LogLink(offset, precision, error + tolerance)
        if link.match_rows(values[middle : middle + MEDIAN_WIDTH], feature[middle : middle + MEDIAN_WIDTH]).any():
            yield link
    if allow_monotone:
        yield _fit_monotone_link(values, feature, error, tolerance)


def _fit_line(values: Floats, feature: Floats) -> tuple[float, float]:
    """Return the slope and intercept by least trimmed squares, starting from the fit to all rows."""
    is_kept, slope, intercept = np.ones(len(values), bool), 0.0, 0.0
    for _ in range(5):
        kept_values, kept_feature = values[is_kept], feature[is_kept]
        centered = kept_values - kept_values.mean()
        if not (variation := centered @ centered) > 0 or kept_values[0] == kept_values[-1]:
            break
        slope = float(centered @ kept_feature / variation)
        intercept = float(kept_feature.mean() - slope * kept_values.mean())
        residuals = np.abs(slope * values + intercept - feature)
        is_inlier = residuals <= 2.5 * np.median(residuals)
        if (is_inlier == is_kept).all():
            break
        is_kept = is_inlier
    return slope, intercept


def _fit_monotone_link(values: Floats, feature: Floats, error: float, tolerance: float) -> MonotoneLink:
    """Put a knot at each distinct one of the sorted `values`, at the running median of the feature."""
    knot_ids = np.cumsum(np.append(0, np.diff(values) > tolerance))
    starts = find_run_starts(knot_ids)
    levels = feature[np.lexsort((feature, knot_ids))][starts + np.diff(starts, append=len(values)) // 2]
    padded = np.pad(levels, MEDIAN_WIDTH // 2, "edge")
    levels = np.sort(np.lib.stride_tricks.sliding_window_view(padded, MEDIAN_WIDTH))[:, MEDIAN_WIDTH // 2]
    sign = 1 if (levels - levels.mean()) @ np.arange(len(levels)) >= 0 else -1
    levels = np.concatenate([[-np.inf], np.sort(sign * levels), [np.inf]])
    return MonotoneLink(sign, values[starts], levels, error - tolerance)
