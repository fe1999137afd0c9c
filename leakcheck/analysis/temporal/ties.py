"""Tests whether the rows in which a recorded time equals the row's own time coincide with a target value."""

from math import comb

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import Bools, Floats
from leakcheck.tables.target import Target

# Ties are common where times are coarse, but then equally so in every class.
MIN_RATE_DIFFERENCE = 0.5
# The result is only a note, so it takes no share of the false alarm rate, and needs strong evidence instead.
MAX_P_VALUE = 1e-6


class TieAssociation(Struct, frozen=True):
    """The fraction of tied rows in one class of the target, and among the other rows."""

    # A class index. For a numeric target, 1 for the rows above the median and 0 for the rest.
    target_class: int
    class_row_count: int
    class_rate: float
    other_rate: float


def find_tie_association(is_tie: Bools, target_values: Floats, target: Target) -> TieAssociation | None:
    """Return the class in which ties are most in excess, if a bound on Fisher's exact test rejects chance."""
    is_tie, classes = is_tie[~np.isnan(target_values)], target_values[~np.isnan(target_values)]
    if not is_tie.any():
        return None
    class_ids = (classes > np.median(classes) if target.task == "numeric" else classes).astype(np.int64)
    sizes, tie_counts = np.bincount(class_ids), np.bincount(class_ids, is_tie)
    rates, other_rates = (
        tie_counts / np.maximum(sizes, 1),
        (is_tie.sum() - tie_counts) / np.maximum(len(is_tie) - sizes, 1),
    )
    index = int(np.argmax((rates - other_rates) * (sizes < len(is_tie))))
    if sizes[index] == len(is_tie) or rates[index] - other_rates[index] < MIN_RATE_DIFFERENCE:
        return None
    size, tie_count, total_tie_count = int(sizes[index]), int(tie_counts[index]), int(is_tie.sum())
    # The hypergeometric probabilities decrease beyond the observed one, so the tail is at most this.
    probability = (
        comb(size, tie_count)
        * comb(len(is_tie) - size, total_tie_count - tie_count)
        / comb(len(is_tie), total_tie_count)
    )
    if probability * (size - tie_count + 1) * len(sizes) > MAX_P_VALUE:
        return None
    return TieAssociation(index, size, float(rates[index]), float(other_rates[index]))
