"""The reference model, a fast substitute for the user's own, and its cross-validation on the development rows."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct

from leakcheck.core.facts import UnavailableError, fact
from leakcheck.core.options import RunOptions
from leakcheck.models.development import FOLD_COUNT, DevelopmentSet
from leakcheck.models.encoding import FeatureEncoder, fit_feature_encoder, select_model_features
from leakcheck.stats.arrays import Floats, Ints, Matrix, argsort_descending, compute_ordinal_ranks
from leakcheck.stats.learner import RidgeTreeRegressor, fit_regressor
from leakcheck.stats.strata import subsample_stratified
from leakcheck.tables.columns import Column, Columns
from leakcheck.tables.rows import Rows
from leakcheck.tables.target import Target

# So small a model gains little from more rows, and each row costs time.
MAX_FIT_ROWS = 4_000
# Only the most frequent classes are modeled. The others are predicted at their prior.
MAX_MODELED_CLASSES = 20
# Rows per fold on which each feature is permuted.
PERMUTATION_IMPORTANCE_ROWS = 120


class ReferenceModel(Struct, frozen=True, dict=True):
    """Predicts the number, the probability of the positive class, or one probability per class."""

    target: Target
    encoder: FeatureEncoder
    regressor: RidgeTreeRegressor
    # Empty unless the task is multiclass: the classes that `regressor` predicts, and the frequency of every class.
    modeled_classes: Ints
    class_priors: Floats

    @property
    def used_names(self) -> tuple[str, ...]:
        """The features that `predict` reads."""
        return self._selection[0].feature_names

    @cached_property
    def _selection(self) -> tuple[FeatureEncoder, Ints]:
        return self.encoder.select_columns(self.regressor.selected_columns)

    def predict(self, rows: Rows) -> Floats:
        """Return predictions of shape (rows,), or (rows, classes) for a multiclass target."""
        encoder, columns = self._selection
        return self._convert_outputs(self.regressor.predict_from_selected(encoder.encode_rows(rows)[:, columns]))

    def predict_matrix(self, matrix: Matrix) -> Floats:
        """Like `predict`, for rows that `encoder` has encoded."""
        return self._convert_outputs(self.regressor.predict(matrix))

    def _convert_outputs(self, outputs: Floats) -> Floats:
        if self.target.task != "multiclass":
            return outputs[:, 0]
        probabilities = np.tile(self.class_priors, (len(outputs), 1))
        probabilities[:, self.modeled_classes] = outputs + 1e-9
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities


def fit_reference_model(
    rows: Rows, features: Sequence[Column], target: Target, seed: int, weights: Floats | None = None
) -> ReferenceModel:
    """Fit on a subsample of the `rows` that have a target value. `weights` are needed if they are oversampled."""
    y = target.read_values(rows)
    labeled_indices = np.flatnonzero(~np.isnan(y))
    if len(labeled_indices) < 2:
        raise UnavailableError("too few rows have a target value to fit the reference model")
    weights = np.ones(len(rows)) if weights is None else weights
    indices, fit_weights = _select_fit_rows(labeled_indices, rows.positions, y, weights, target, seed)
    fit_rows = (
        rows if len(indices) == len(rows) else rows.select_columns(column.name for column in features).take(indices)
    )
    encoder = fit_feature_encoder(features, fit_rows)
    return fit_model_on_matrix(encoder.encode_rows(fit_rows), y[indices], fit_weights, encoder, target, seed)


def _select_fit_rows(
    candidates: Ints, positions: Ints, y: Floats, weights: Floats, target: Target, seed: int
) -> tuple[Ints, Floats]:
    """Return about `MAX_FIT_ROWS` of the indices in `candidates`, and their weights in the fit."""
    indices, subsample_weights = subsample_stratified(
        MAX_FIT_ROWS, positions[candidates], y[candidates], len(target.classes), seed
    )
    return candidates[indices], weights[candidates[indices]] * subsample_weights


def fit_model_on_matrix(
    matrix: Matrix,
    y: Floats,
    weights: Floats,
    encoder: FeatureEncoder,
    target: Target,
    seed: int,
    use_deep_trees: bool = False,
) -> ReferenceModel:
    """Fit on every row of `matrix`, from `encoder`. Deep trees memorize their training rows, as a forest does."""
    responses, modeled_classes, class_priors = y[:, None], np.empty(0, np.int64), np.empty(0)
    if target.task == "multiclass":
        class_priors = np.bincount(y.astype(int), weights, len(target.classes)) / weights.sum()
        responses, modeled_classes = encode_one_hot_classes(y)
    regressor = fit_regressor(matrix, encoder.is_categorical, responses, seed, use_deep_trees, weights)
    return ReferenceModel(target, encoder, regressor, modeled_classes, class_priors)


def encode_one_hot_classes(y: Floats, max_classes: int = MAX_MODELED_CLASSES) -> tuple[Floats, Ints]:
    """Return indicators of the most frequent classes, of shape (rows, classes), and the ids of those classes."""
    class_ids = argsort_descending(np.bincount(y.astype(int)))[:max_classes]
    return (y[:, None] == class_ids).astype(float), class_ids


def compute_squared_errors(y: Floats, predictions: Floats) -> Floats:
    """Return each row's squared error, which for classes is the Brier score. `y` is from `Target.read_values`."""
    if predictions.ndim == 1:
        return (y - predictions) ** 2
    errors = ((predictions - (y[:, None] == np.arange(predictions.shape[1]))) ** 2).sum(axis=1)
    return np.where(np.isnan(y), np.nan, errors)


class CrossValidatedModel(Struct, frozen=True, dict=True):
    """One model per fold, fitted on the other folds. `predictions` are out of fold, for `development.rows`."""

    development: DevelopmentSet
    encoder: FeatureEncoder
    matrix: Matrix
    fold_models: tuple[ReferenceModel, ...]
    predictions: Floats
    seed: int

    @cached_property
    def feature_importances(self) -> Mapping[str, float]:
        """For each feature, the fraction of the predictions' variance that permuting it changes."""
        changes, variance = np.zeros(len(self.encoder.feature_names)), 0.0
        # Dividing by the largest magnitude keeps the squares from overflowing.
        scale = float(np.abs(self.development.target_values).max()) or 1
        for fold_id, model in enumerate(self.fold_models):
            fold_rows, regressor = np.flatnonzero(self.development.fold_ids == fold_id), model.regressor
            indices = np.random.default_rng(self.seed).permutation(fold_rows)[:PERMUTATION_IMPORTANCE_ROWS]
            feature_indices = self.encoder.feature_indices[regressor.selected_columns]
            used_features = np.unique(feature_indices)
            inputs = self.matrix[np.ix_(indices, regressor.selected_columns)]
            permuted = np.roll(inputs, 1, axis=0)
            # No feature has the index -1, so the first variant is unchanged.
            variants = [np.where(feature_indices == feature, permuted, inputs) for feature in (-1, *used_features)]
            outputs = regressor.predict_from_selected(np.vstack(variants)).reshape(len(variants), len(indices), -1)
            outputs = outputs / scale
            changes[used_features] += ((outputs[1:] - outputs[0]) ** 2).sum(axis=2).mean(axis=1) / 2
            variance += outputs[0].var(axis=0).sum()
        fractions: Floats = changes / (variance or 1)
        return dict(zip(self.encoder.feature_names, fractions.clip(max=1).tolist(), strict=True))


@fact
def fit_cross_validated_model(
    development: DevelopmentSet, columns: Columns, target: Target, options: RunOptions
) -> CrossValidatedModel:
    """Cross-validate the reference model on all of its features."""
    if not (features := select_model_features(columns)):
        raise UnavailableError("there are no features for a model to learn from")
    return cross_validate(development, features, target, options.seed)


def cross_validate(
    development: DevelopmentSet, features: Sequence[Column], target: Target, seed: int
) -> CrossValidatedModel:
    """Fit the reference model on `features`, once per fold of `development`."""
    rows, y, fold_ids = development.rows, development.target_values, development.fold_ids
    encoder = fit_feature_encoder(features, rows)
    matrix = encoder.encode_rows(rows)
    models, fold_predictions = [], []
    for fold_id in range(FOLD_COUNT):
        train_indices = np.flatnonzero(fold_ids != fold_id)
        indices, weights = _select_fit_rows(train_indices, rows.positions, y, development.weights, target, seed)
        models.append(fit_model_on_matrix(matrix[indices], y[indices], weights, encoder, target, seed))
        fold_predictions.append(models[-1].predict_matrix(matrix[fold_ids == fold_id]))
    predictions = np.concatenate(fold_predictions)[compute_ordinal_ranks(fold_ids)]
    return CrossValidatedModel(development, encoder, matrix, tuple(models), predictions, seed)
