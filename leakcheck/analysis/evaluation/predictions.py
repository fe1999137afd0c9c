"""One model's predictions: read from the user's column, or computed from the training mean."""

from collections.abc import Iterable, Sequence
from copy import replace
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.core.facts import UnavailableError, fact
from leakcheck.models.reference import compute_squared_errors
from leakcheck.stats.arrays import Bools, Floats, Ints, sum_elementwise
from leakcheck.tables.column_values import CategoryColumn, NumberColumn
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows
from leakcheck.tables.target import POSITIVE_LABELS, Target

# A linear model's probabilities may lie this far outside [0, 1]. Values beyond that are margins or log odds.
PROBABILITY_TOLERANCE = 1.0
# A negative correlation with the target of this many standard errors shows probabilities to be of the other class.
MIN_INVERSION_Z_SCORE = 3
# Errors are clipped to this, so that the sum of their squares does not overflow.
MAX_ABSOLUTE_ERROR = 1e140
# Later digits depend on the order of summation.
SCORE_DIGITS = 12


def round_score(value: float) -> float:
    """Round to `SCORE_DIGITS` significant digits."""
    return float(f"{value:.{SCORE_DIGITS}g}")


class Predictions(Struct, frozen=True):
    """Two arrays of shape (rows,), both NaN for a row without a prediction."""

    # The number, or the probability of the positive class. For a multiclass target, that of the true class.
    values: Floats
    squared_errors: Floats

    @staticmethod
    def from_model_output(y: Floats, outputs: Floats) -> Predictions:
        """Build from `outputs` of shape (rows,), or probabilities of shape (rows, classes)."""
        if outputs.ndim == 1:
            clipped = np.clip(outputs, y - MAX_ABSOLUTE_ERROR, y + MAX_ABSOLUTE_ERROR)
            return Predictions(clipped, compute_squared_errors(y, clipped))
        return Predictions(outputs[np.arange(len(y)), y.astype(np.intp)], compute_squared_errors(y, outputs))

    @staticmethod
    def concatenate(partials: Sequence[Predictions]) -> Predictions:
        """Join the rows of `partials`, in order."""
        values = np.concatenate([predictions.values for predictions in partials])
        return Predictions(values, np.concatenate([predictions.squared_errors for predictions in partials]))

    @property
    def is_present(self) -> Bools:
        return ~np.isnan(self.squared_errors)

    def __getitem__(self, mask: Bools) -> Predictions:
        return Predictions(self.values[mask], self.squared_errors[mask])


class MeanPredictor(Struct, frozen=True):
    """The baseline model, which predicts the mean target value of any set of training segments."""

    target: Target
    # The labeled rows of each segment.
    row_counts: Ints
    # The sum of the target, of shape (segments, 1), or the class counts, of shape (segments, classes).
    target_sums: Floats

    def predict_mean(self, train_segments: Iterable[int], y: Floats) -> Predictions | None:
        """Return the predictions for rows with target values `y`, or None if no training row is labeled."""
        segment_ids = list(train_segments)
        if not (row_count := self.row_counts[segment_ids].sum()):
            return None
        mean = self.target_sums[segment_ids].sum(axis=0) / row_count
        if self.target.task != "multiclass":
            return Predictions.from_model_output(y, np.full(len(y), mean[0]))
        true_class_probabilities = mean[y.astype(np.intp)]
        return Predictions(true_class_probabilities, 1 - 2 * true_class_probabilities + (mean**2).sum())


@fact
def fit_mean_predictor(dataset: Dataset, target: Target) -> MeanPredictor:
    """Sum the target by segment, in one scan."""
    sum_partition = partial(_sum_target_by_segment, target, len(dataset.segment_sizes))
    return MeanPredictor(target, *dataset.fold(sum_partition, sum_elementwise, [target.name]))


def _sum_target_by_segment(target: Target, segment_count: int, rows: Rows) -> tuple[Ints, Floats]:
    y = target.read_values(rows)
    segment_ids, y = rows.segment_ids[~np.isnan(y)].astype(np.intp), y[~np.isnan(y)]
    sums: Ints | Floats
    if target.task == "multiclass":
        class_count = len(target.classes)
        sums = np.bincount(segment_ids * class_count + y.astype(np.intp), minlength=segment_count * class_count)
    else:
        sums = np.bincount(segment_ids, y, segment_count)
    return np.bincount(segment_ids, minlength=segment_count), sums.reshape(segment_count, -1).astype(float)


def read_saved_predictions(rows: Rows, name: str, target: Target, is_inverted: bool) -> Predictions:
    """Read the column `name`, which holds numbers, class labels, or probabilities of the positive class.

    If `is_inverted`, the probabilities are of the negative class. Raises `UnavailableError` for other content.
    """
    y, column, is_present = target.read_values(rows), rows.columns[name], ~rows.is_missing(name)
    if target.task != "numeric":
        class_ids = target.read_values(replace(rows, columns={target.name: column}))
        is_class = ~np.isnan(class_ids)
        if is_class[is_present].all() or (isinstance(column, CategoryColumn) and is_class.any()):
            # A label that is no class of the development rows is a wrong prediction.
            correct = np.where(is_present, class_ids == y, np.nan)
            if target.task == "multiclass":
                return Predictions(correct, 2 * (1 - correct))
            return Predictions.from_model_output(y, np.where(correct == 1, y, 1 - y + correct))
    if not isinstance(column, NumberColumn) or target.task == "multiclass":
        expected = "numbers" if target.task == "numeric" else f"the classes of {target.name}"
        raise UnavailableError(f"the predictions in {name} are not {expected}; check `predictions`")
    values = column.values
    if target.task == "binary" and not isinstance(rows.columns[target.name], CategoryColumn):
        values = _rescale_to_probabilities(values, target)
    if target.task == "binary" and (np.abs(values[is_present] - 0.5) > 0.5 + PROBABILITY_TOLERANCE).any():
        raise UnavailableError(f"the predictions in {name} are not probabilities; save values from 0 to 1")
    return Predictions.from_model_output(y, 1 - values if is_inverted else values)


def _rescale_to_probabilities(values: Floats, target: Target) -> Floats:
    """Map a regression on numeric classes, such as -1 and 1, to [0, 1] if more `values` then lie in that range."""
    if target.classes == ("False", "True"):
        return values
    low, high = map(float, target.classes)
    scaled = (values - low) / (high - low or 1)
    unscaled_count, scaled_count = (np.count_nonzero(np.abs(array - 0.5) <= 0.5) for array in (values, scaled))
    return scaled if scaled_count > unscaled_count else values


def are_probabilities_inverted(rows: Rows, name: str, target: Target) -> bool:
    """Return whether the column `name` holds probabilities of the negative class.

    With labels such as "churned" and "stayed", only the correlation with the target shows which class is meant.
    """
    is_ambiguous = target.task == "binary" and target.classes[1].lower() not in POSITIVE_LABELS
    has_string_classes = isinstance(rows.columns[target.name], CategoryColumn)
    if not (is_ambiguous and has_string_classes) or isinstance(rows.columns[name], CategoryColumn):
        return False
    pairs = np.array([target.read_values(rows), rows.get_numbers(name)])
    pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
    if pairs.shape[1] < 2 or not np.ptp(pairs, axis=1).all():
        return False
    return bool(np.corrcoef(pairs[0], pairs[1])[0, 1] * pairs.shape[1] ** 0.5 < -MIN_INVERSION_Z_SCORE)
