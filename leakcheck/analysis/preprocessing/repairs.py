"""Recovers the values that a column would have if its scaler or imputer had been fitted on the training rows."""

from functools import partial

import numpy as np

from leakcheck.analysis.preprocessing.artifacts import FitArtifact, ImputationEvidence
from leakcheck.models.preprocessing_impact import ColumnRepair
from leakcheck.stats.arrays import Floats, select_finite
from leakcheck.tables.rows import Rows


def build_repair(artifact: FitArtifact, sample_rows: Rows) -> ColumnRepair | None:
    """Return the function that maps the saved values to the valid ones, or None if the saved data lacks them."""
    is_train = sample_rows.is_in_segments(artifact.scope.train_segments)
    train_values = select_finite(sample_rows.get_numbers(artifact.column)[is_train])
    if isinstance(evidence := artifact.evidence, ImputationEvidence):
        measured_values = train_values[train_values != evidence.fill_value]
        if not len(measured_values):
            return None
        statistic = measured_values.mean() if evidence.statistic == "mean" else np.median(measured_values)
        return partial(_replace_value, evidence.fill_value, float(statistic))
    # A split that was scaled alone has lost its offset and scale relative to the training rows.
    if artifact.scope.is_held_out_only or not len(train_values) or not train_values.std():
        return None
    # Every scaler is an affine map, which the reference model's own standardization makes equivalent to this one.
    return partial(_standardize_values, float(train_values.mean()), float(train_values.std()))


def _replace_value(old_value: float, new_value: float, values: Floats) -> Floats:
    return np.where(values == old_value, new_value, values)


def _standardize_values(mean: float, std: float, values: Floats) -> Floats:
    return (values - mean) / std
