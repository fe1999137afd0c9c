"""The series that a target encoder may have averaged: the target, or a one-vs-rest class indicator."""

import numpy as np

from leakcheck.stats.arrays import MAX_MAGNITUDE, Floats, argsort_descending
from leakcheck.tables.target import Target

# An encoding of one class correlates most with that class. The next few are tested too, to allow for sampling noise.
MAX_CANDIDATE_CLASSES = 6

# The index of the class of an indicator, or None for the target values themselves.
type ClassIndex = int | None


def select_classes(target: Target, target_values: Floats, feature_values: Floats) -> list[ClassIndex]:
    """Return None, and for a multiclass `target` the classes that correlate most with `feature_values`."""
    if target.task != "multiclass":
        return [None]
    is_valid = np.isfinite(target_values + feature_values)
    if not is_valid.any():
        return [None]
    codes, values = target_values[is_valid].astype(np.int64), feature_values[is_valid]
    counts = np.bincount(codes)
    scores = np.bincount(codes, values - values.mean()) ** 2 / (counts * (len(codes) - counts)).clip(1)
    return [None, *argsort_descending(scores)[:MAX_CANDIDATE_CLASSES].tolist()]


def compute_indicator(target_values: Floats, class_index: ClassIndex) -> Floats:
    """Return the series for `class_index`, with NaN where the target is missing or too large to square."""
    values = target_values if class_index is None else target_values == class_index
    return np.where(np.abs(target_values) < MAX_MAGNITUDE, values, np.nan)
