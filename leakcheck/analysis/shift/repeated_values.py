"""Classifies a value that many current rows repeat: a default, an imputed statistic, a constant, or no fault."""

from typing import Literal

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.identifiers import are_integers
from leakcheck.analysis.shift.units import compute_ks_distance, compute_ks_margin
from leakcheck.core.patterns import compile_lazily
from leakcheck.stats.arrays import Floats, Hashes

# A default value is rare in the reference rows below the first fraction, and their usual value above the second.
MAX_RARE_FRACTION = 0.02
MIN_USUAL_FRACTION = 0.5
# A value that is not rare is a fault in part of the rows only if they are this many, and it is not common.
MIN_LARGE_FRACTION = 0.2
MAX_UNCOMMON_FRACTION = 0.15
# A column whose adjacent rows are equal this much more often than by chance (Cohen's kappa) describes a period or a
# group, as an interest rate does, and is expected to be constant within one.
MIN_PERSISTENCE = 0.5
# A count has this many levels, and a rounded measurement has the second number, on a grid that is this full.
MIN_COUNT_LEVELS = 5
MIN_MEASUREMENT_LEVELS = 20
MIN_GRID_OCCUPANCY = 0.3
# Integers are a quantity, and not codes, if the outer fifth of their range at one end holds under this fraction.
MAX_TAIL_FRACTION = 0.08
# Beside a default value, the other values keep their distribution to within this Kolmogorov-Smirnov distance.
MAX_REMAINDER_DISTANCE = 0.08
# Or else the value is this many times as frequent as each adjacent one.
MIN_NEIGHBOR_RATIO = 20
# An imputed mean or median may come from other rows, so it matches within this many standard deviations.
MAX_IMPUTATION_ERROR = 0.05

_SENTINEL_NUMBER = compile_lazily(
    r"-?(0|inf|9{3,}(\.9+)?|32767|32768|65535|2147483647|2147483648|4294967295)|-(1|9|99)"
)
_PLACEHOLDER_TEXT = compile_lazily(
    r"(?i)[\W_]*(unknown|unk|undefined|unspecified|unavailable|unset|missing|default|null|none|nil|nan|n[/.]?a|error"
    r"|not[ _](available|set|found|provided|specified)|no[ _]data|0|-1|-?999+)?[\W_]*"
)

type RepeatKind = Literal["default", "mean", "median", "constant"]


class RepeatStats(Struct, frozen=True):
    """The frequency of the value that grew most, and the structure of its column."""

    reference_fraction: float
    current_fraction: float
    is_collapsed: bool
    is_continuous: bool
    # Whether the column describes a period or a group, so that a short sample is expected to repeat one value.
    is_periodic: bool

    @property
    def is_rare(self) -> bool:
        return self.reference_fraction < MAX_RARE_FRACTION

    @property
    def is_widespread(self) -> bool:
        """Whether the value now holds far more rows than a change of population would give it."""
        if self.is_collapsed:
            return self.reference_fraction < MIN_USUAL_FRACTION
        increase = self.current_fraction - self.reference_fraction
        return self.reference_fraction < MAX_UNCOMMON_FRACTION and increase >= MIN_LARGE_FRACTION


def is_persistent(hashes: Hashes, level_fractions: Floats) -> bool:
    """Return whether the ordered `hashes`, whose levels have `level_fractions`, come in runs."""
    chance_agreement = float(level_fractions @ level_fractions)
    agreement = np.count_nonzero(hashes[1:] == hashes[:-1]) / max(len(hashes) - 1, 1)
    return bool(agreement - chance_agreement > MIN_PERSISTENCE * (1 - chance_agreement))


def classify_label(label: str | None, repeated: RepeatStats) -> RepeatKind | None:
    """Classify a category, a text, or a vector, for which `label` is None."""
    if label is not None and _PLACEHOLDER_TEXT.fullmatch(label):
        is_level = label.isdigit() and repeated.reference_fraction > 0
        is_fault = repeated.is_rare or (repeated.is_widespread and not repeated.is_periodic)
        return "default" if is_fault and not is_level else None
    # One customer or one product can dominate a sample, but not one of its free texts or vectors.
    is_content = label is None or " " in label
    is_fault = is_content and repeated.is_continuous and repeated.is_rare and repeated.is_widespread
    return "constant" if is_fault and not repeated.is_periodic else None


def classify_number(value: float, reference: Floats, current: Floats, repeated: RepeatStats) -> RepeatKind | None:
    """Classify `value`, given the finite `reference` and `current` values of its column."""
    if not len(reference):
        return None
    is_sentinel, levels = bool(_SENTINEL_NUMBER.fullmatch(f"{value + 0.0:.12g}")), np.unique(reference)
    if is_sentinel and not repeated.reference_fraction and (value or len(levels) > 1):
        # Zero is the next value of a quantity that falls, so it must be a spike.
        return "default" if value or _is_spike(value, reference, current, repeated) else None
    is_default_of_period = (
        is_sentinel and repeated.is_rare and len(levels) > MIN_MEASUREMENT_LEVELS and repeated.is_collapsed
    )
    if repeated.is_periodic and not (is_default_of_period and not are_integers(levels)):
        return None
    # Dividing by the largest magnitude keeps sums and differences from overflowing.
    scale = max(float(np.abs(levels).max()), 1e-300)
    scaled, scaled_levels = reference / scale, levels / scale
    is_quantity = len(levels) >= MIN_COUNT_LEVELS and (not are_integers(levels) or _has_tail(scaled))
    is_measurement = repeated.is_continuous or (is_quantity and _is_dense_grid(scaled_levels))
    tolerance = MAX_IMPUTATION_ERROR * float(scaled.std()) * scale
    is_mean = abs(value - float(scaled.mean()) * scale) <= tolerance
    is_median = abs(value - float(np.median(scaled)) * scale) <= tolerance
    # One level of a count in every row may be a subpopulation, such as families with two children.
    is_partly_imputed_count = is_quantity and are_integers(levels) and not repeated.is_collapsed
    kind: RepeatKind
    if is_sentinel and (is_quantity or is_measurement):
        kind = "default"
    elif is_mean and (is_measurement or len(levels) >= MIN_MEASUREMENT_LEVELS or not repeated.reference_fraction):
        kind = "mean"
    elif is_median and (is_measurement or len(levels) >= MIN_MEASUREMENT_LEVELS or is_partly_imputed_count):
        kind = "median"
    elif is_measurement and repeated.is_widespread:
        kind = "constant"
    else:
        return None
    if (
        value
        and is_measurement
        and repeated.is_rare
        and repeated.is_widespread
        and _is_isolated(value, levels, current)
    ):
        return kind
    return (
        kind
        if (repeated.is_rare or repeated.is_widespread) and _is_spike(value, reference, current, repeated)
        else None
    )


def _is_spike(value: float, reference: Floats, current: Floats, repeated: RepeatStats) -> bool:
    """Return whether `value` replaced other values at random. A real decline of a count moves the others too."""
    reference_others, current_others = np.sort(reference[reference != value]), np.sort(current[current != value])
    if repeated.is_collapsed or not (len(reference_others) and len(current_others)):
        return True
    margin = compute_ks_margin(len(reference_others), len(current_others))
    return compute_ks_distance(reference_others, current_others) <= margin + MAX_REMAINDER_DISTANCE


def _is_isolated(value: float, levels: Floats, current: Floats) -> bool:
    """Return whether `value` is far more frequent than the adjacent `levels`, as after capping or rounding."""
    neighbors = [*levels[levels < value][-1:], *levels[levels > value][:1]]
    neighbor_count = max((np.count_nonzero(current == neighbor) for neighbor in neighbors), default=0)
    return bool(np.count_nonzero(current == value) > MIN_NEIGHBOR_RATIO * neighbor_count)


def _has_tail(values: Floats) -> bool:
    low, high = values.min(), values.max()
    margin = (high - low) / 5
    return bool(min(np.mean(values <= low + margin), np.mean(values >= high - margin)) < MAX_TAIL_FRACTION)


def _is_dense_grid(levels: Floats) -> bool:
    """Return whether the sorted `levels` come from a rounded measurement, and not from a few stores or cities."""
    steps = np.diff(levels)
    return len(levels) >= MIN_MEASUREMENT_LEVELS and bool(np.mean(steps < 1.01 * steps.min()) >= MIN_GRID_OCCUPANCY)
