"""Detects whether one sample is another in different units."""

import numpy as np
from msgspec import Struct

from leakcheck.core.grids import MAX_MAGNITUDE
from leakcheck.stats.arrays import Floats

# A conversion is suggested only at this Kolmogorov-Smirnov distance or more, and only if it removes most of it.
MIN_KS_DISTANCE = 0.4
MAX_REMAINING_FRACTION = 0.25
# A converted value may have this relative error, since the factors and the data are both rounded.
ROUNDING_TOLERANCE = 0.002
# A population can differ by a smaller factor than this, as incomes do between countries. Such a conversion is
# conclusive only if it fits closely, on enough rows, and the two samples hardly overlap.
MIN_CONCLUSIVE_FACTOR = 7
MAX_CLOSE_FIT_DISTANCE = 0.03
MIN_CONCLUSIVE_ROWS = 20
MIN_DISJOINT_DISTANCE = 0.8
# A larger factor needs this many rows if the samples overlap, since some conversion fits any small skewed sample.
MIN_OVERLAPPING_ROWS = 100
# With more overlap, a conversion is suspected only if it fits within sampling error, on this many rows.
MIN_EXACT_FIT_ROWS = 200
# Any two levels are some multiple of each other, so a conversion needs more distinct values.
MIN_DISTINCT_VALUES = 5
# The levels of the quantiles at which two samples are compared.
KS_FRACTIONS = np.linspace(0.025, 0.975, 39)


class UnitConversion(Struct, frozen=True):
    """The affine map `result = source * factor + offset`."""

    source_unit: str
    result_unit: str
    factor: float
    offset: float = 0.0

    def to_inverse(self) -> UnitConversion:
        """Return the conversion from `result_unit` to `source_unit`."""
        return UnitConversion(self.result_unit, self.source_unit, 1 / self.factor, -self.offset / self.factor)


_FORWARD_CONVERSIONS = (
    UnitConversion("centimetres", "millimetres", 10),
    UnitConversion("fractions", "percentages", 100),
    UnitConversion("kilograms", "grams", 1e3),
    UnitConversion("millions", "units", 1e6),
    UnitConversion("seconds", "nanoseconds", 1e9),
    UnitConversion("inches", "centimetres", 2.54),
    UnitConversion("metres", "feet", 3.2808),
    UnitConversion("miles", "kilometres", 1.6093),
    UnitConversion("kilograms", "pounds", 2.2046),
    UnitConversion("square metres", "square feet", 10.764),
    UnitConversion("weeks", "days", 7),
    UnitConversion("years", "months", 12),
    UnitConversion("days", "hours", 24),
    UnitConversion("minutes", "seconds", 60),
    UnitConversion("years", "days", 365.25),
    UnitConversion("hours", "seconds", 3600),
    UnitConversion("degrees Celsius", "Fahrenheit", 1.8, 32),
    UnitConversion("degrees Celsius", "kelvins", 1, 273.15),
)
UNIT_CONVERSIONS = (*_FORWARD_CONVERSIONS, *(conversion.to_inverse() for conversion in _FORWARD_CONVERSIONS))


class UnitChange(Struct, frozen=True):
    """A `conversion` of `fraction` of the current values. Unless `is_conclusive`, the population may have changed."""

    conversion: UnitConversion
    fraction: float
    is_conclusive: bool


def find_unit_change(reference: Floats, current: Floats) -> UnitChange | None:
    """Return the conversion of all of `current`, or else of its values beyond one end of `reference`. Both are sorted.

    Zeros are ignored, since a factor does not change them.
    """
    reference, current = reference[reference != 0], current[current != 0]
    if not len(reference):
        return None
    for subset in (current, current[current > reference[-1]], current[current < reference[0]]):
        if len(np.unique(subset)) >= MIN_DISTINCT_VALUES and (conversion := find_unit_conversion(reference, subset)):
            is_conclusive = _is_conclusive(conversion, reference, subset)
            # The tail of a shifted distribution can resemble a conversion, but is not separated from the rest.
            if is_conclusive and (subset is current or _is_separated(subset, reference)):
                return UnitChange(conversion, len(subset) / len(current), is_conclusive)
            has_rows = min(len(reference), len(subset)) >= MIN_EXACT_FIT_ROWS
            if subset is current and has_rows and _compute_excess_distance(conversion, reference, subset) <= 0:
                return UnitChange(conversion, 1.0, is_conclusive)
    return None


def _is_conclusive(conversion: UnitConversion, reference: Floats, current: Floats) -> bool:
    if min(len(reference), len(current)) < MIN_CONCLUSIVE_ROWS:
        return False
    is_disjoint = compute_ks_distance(reference, current) >= MIN_DISJOINT_DISTANCE
    if max(conversion.factor, 1 / conversion.factor) >= MIN_CONCLUSIVE_FACTOR:
        return is_disjoint or min(len(reference), len(current)) >= MIN_OVERLAPPING_ROWS
    return is_disjoint and _compute_excess_distance(conversion, reference, current) <= MAX_CLOSE_FIT_DISTANCE


def _compute_excess_distance(conversion: UnitConversion, reference: Floats, current: Floats) -> float:
    """Return the distance that remains after `conversion`, minus what sampling explains."""
    with np.errstate(over="ignore"):
        distance = compute_ks_distance(reference * conversion.factor + conversion.offset, current)
    return distance - compute_ks_margin(len(reference), len(current))


def _is_separated(outliers: Floats, reference: Floats) -> bool:
    """Return whether the median of `outliers` is farther from `reference` than their interquartile range, in logs."""
    bound = reference[-1] if outliers[0] > reference[-1] else reference[0]
    low, median, high = np.log(np.abs(outliers[np.array([1, 2, 3]) * len(outliers) // 4]))
    return bool(abs(median - np.log(abs(bound))) > abs(high - low))


def compute_ks_margin(reference_size: int, current_size: int) -> float:
    """Return the Kolmogorov-Smirnov distance that two samples of one distribution exceed with probability 0.01."""
    return float(1.63 * np.sqrt(1 / reference_size + 1 / current_size))


def find_unit_conversion(reference: Floats, current: Floats) -> UnitConversion | None:
    """Return the conversion that best maps `reference` onto `current`, or None if none fits. Both are sorted."""
    if (original_distance := compute_ks_distance(reference, current)) < MIN_KS_DISTANCE:
        return None
    factors, offsets = np.array([(conversion.factor, conversion.offset) for conversion in UNIT_CONVERSIONS]).T[
        ..., None
    ]
    with np.errstate(over="ignore"):
        distances = _compare_quantiles(_get_quantiles(reference) * factors + offsets, current)
    is_match = distances.min() <= MAX_REMAINING_FRACTION * original_distance
    return UNIT_CONVERSIONS[int(distances.argmin())] if is_match else None


def compute_ks_distance(reference: Floats, current: Floats) -> float:
    """Return the Kolmogorov-Smirnov distance on a grid of quantiles, with a tolerance for rounding.

    Both inputs are sorted.
    """
    return float(_compare_quantiles(_get_quantiles(reference), current))


def _get_quantiles(sorted_values: Floats) -> Floats:
    quantiles: Floats = sorted_values[(KS_FRACTIONS * len(sorted_values)).astype(int)]
    return quantiles


def _compare_quantiles(quantiles: Floats, current: Floats) -> Floats:
    """Return the distance of `current` from each row of `quantiles`, which are at `KS_FRACTIONS`."""
    quantiles = np.clip(quantiles, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    tolerances = np.abs(quantiles) * ROUNDING_TOLERANCE
    lower_cdf = np.searchsorted(current, quantiles - tolerances, side="left") / len(current)
    upper_cdf = np.searchsorted(current, quantiles + tolerances, side="right") / len(current)
    distances: Floats = np.maximum(lower_cdf - KS_FRACTIONS, KS_FRACTIONS - upper_cdf).max(axis=-1)
    return distances
