"""Collects every model's predictions, with the target values, for each split and fold."""

from collections.abc import Callable, Mapping, Sequence
from copy import replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np
from msgspec import Struct, field

from leakcheck.analysis.evaluation.estimators import EstimatorInputs
from leakcheck.analysis.evaluation.predictions import (
    MeanPredictor,
    Predictions,
    are_probabilities_inverted,
    read_saved_predictions,
)
from leakcheck.core.facts import Lazy, fact
from leakcheck.core.options import RunOptions
from leakcheck.models.encoding import select_model_features
from leakcheck.models.reference import MAX_FIT_ROWS, ReferenceModel, fit_reference_model
from leakcheck.results.scorecard import BASELINE_MODEL, POOLED_SPLIT
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Bools, Floats, Hashes, Ints
from leakcheck.stats.hashing import SeedOffset, hash_uniform
from leakcheck.stats.strata import FIT_ROWS_PER_STRATUM
from leakcheck.tables.columns import Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import Grouping, encode_groups
from leakcheck.tables.layout import Fold, Layout
from leakcheck.tables.rare_target_rows import Oversampler, StratumCounts
from leakcheck.tables.rows import Rows, concatenate_rows
from leakcheck.tables.sample import Sample
from leakcheck.tables.target import Target
from leakcheck.tables.time_columns import TimeColumns
lazy from leakcheck.stats.confidence_intervals import assign_time_blocks

REFERENCE_MODEL_NAME = "reference"
# An audit scores about this many held-out rows of a split, or of all folds together. `score` takes them all.
MAX_AUDIT_ROWS = 100_000
# For a rare target value that sample grows by up to this factor, which bounds the client's memory.
MAX_SAMPLE_GROWTH = 20
# With folds, an estimator's training loss is computed on about this many rows per fold.
MAX_FOLD_TRAIN_ROWS = 2_000


class EvaluationOptions(Struct, frozen=True):
    """The options of `score`. An audit uses the defaults, which keep the test set locked."""

    is_score_command: bool = False
    is_test_unlocked: bool = False
    estimators: Mapping[str, Any] = field(default_factory=dict)


@fact
def get_default_evaluation_options() -> EvaluationOptions:
    """Return the options of an audit."""
    return EvaluationOptions()


class PredictionSet(Struct, frozen=True, dict=True):
    """Labeled rows of one split or fold, with the predictions of each model and of the baseline."""

    name: str
    positions: Ints
    target_values: Floats
    # From `Grouping.compute_keys`, transposed to shape (rows, group columns).
    group_keys: Hashes
    times: Floats | None
    predictions: Mapping[str, Predictions]
    # The number of labeled rows that these were sampled from.
    population_size: int

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def model_names(self) -> list[str]:
        """The models other than the baseline."""
        return [model for model in self.predictions if model != BASELINE_MODEL]

    @cached_property
    def common_rows(self) -> PredictionSet:
        """The rows that every model predicts. A model without any prediction is dropped."""
        by_model = {model: values for model, values in self.predictions.items() if values.is_present.any()}
        masks = [np.ones(len(self), bool), *(predictions.is_present for predictions in by_model.values())]
        is_common: Bools = np.logical_and.reduce(masks)
        return replace(
            self,
            positions=self.positions[is_common],
            target_values=self.target_values[is_common],
            group_keys=self.group_keys[is_common],
            times=None if self.times is None else self.times[is_common],
            predictions={model: predictions[is_common] for model, predictions in by_model.items()},
        )

    @cached_property
    def clusterings(self) -> list[Ints]:
        """Clusters whose errors may correlate: by each group column, by each pair of them, and by time block.

        If several folds hold out one row, its errors are a cluster too.
        """
        group_ids = encode_groups(self.group_keys.T)
        pairs = [np.array(pair) for pair in combinations(group_ids, 2)]
        has_repeats = not np.diff(np.sort(self.positions)).all()
        row_ids = [np.unique(self.positions, return_inverse=True)[1]] if has_repeats else []
        return group_ids + pairs + row_ids + ([] if self.times is None else [assign_time_blocks(self.times)])


def concatenate_prediction_sets(name: str, sets: Sequence[PredictionSet]) -> PredictionSet:
    """Pool the rows of one or more `sets`, which must have the same models."""

    def concatenate_field(field_name: str) -> Any:
        arrays = [getattr(subset, field_name) for subset in sets]
        return None if arrays[0] is None else np.concatenate(arrays)

    positions, y, group_keys, times = map(concatenate_field, ("positions", "target_values", "group_keys", "times"))
    predictions = {
        model: Predictions.concatenate([subset.predictions[model] for subset in sets]) for model in sets[0].predictions
    }
    population_size = sum(subset.population_size for subset in sets)
    return PredictionSet(name, positions, y, group_keys, times, predictions, population_size)


class SplitPredictions(Struct, frozen=True):
    """The predictions for each split that has any."""

    target: Target
    # Rows that the models were trained on.
    train: PredictionSet | None
    # Each fold or backtest, and all of them together.
    folds: tuple[PredictionSet, ...]
    pooled: PredictionSet | None
    validation: PredictionSet | None
    # None while the test set is locked.
    test: PredictionSet | None

    @property
    def held_out(self) -> list[PredictionSet]:
        """The nonempty sets among the pooled folds, validation and test, in that order."""
        return [subset for subset in (self.pooled, self.validation, self.test) if subset]


def get_outer_fold(layout: Layout, split: str) -> Fold | None:
    """Return the fold that holds out `split`, if the layout has that split."""
    return next(
        (comparison.folds[0] for comparison in layout.comparisons if comparison.splits == ("train", split)), None
    )


class Evaluator(Struct, frozen=True):
    """Predicts any fold: from saved predictions and estimators, or else with the reference model."""

    dataset: Dataset
    target: Target
    spec: Spec
    grouping: Grouping
    estimators: Mapping[str, Any]
    seed: int
    columns: Lazy[Columns]
    time_columns: Lazy[TimeColumns]
    sample: Lazy[Sample]
    stratum_counts: Lazy[StratumCounts]
    mean_predictor: Lazy[MeanPredictor]
    estimator_inputs: Lazy[EstimatorInputs]
    # Fitted models by name and training segments.
    _model_cache: dict[tuple[str, tuple[int, ...]], Any] = field(default_factory=dict)

    @property
    def has_user_models(self) -> bool:
        return bool(self.spec.predictions or self.estimators)

    def predict_fold(self, fold: Fold, max_rows: float, include_saved: bool = True) -> PredictionSet:
        """Predict a uniform sample of about `max_rows` held-out rows. `include_saved` adds `spec.predictions`."""
        spec, target, time_column = self.spec, self.target, self.time_columns.get().time
        train_segments, held_out_segments = fold.train_segments, fold.held_out_segments
        draw_rows = self._build_sampler(held_out_segments, self._compute_row_limit(held_out_segments, max_rows))
        time_names = [time_column.name] if time_column else []
        names = {target.name, *self.grouping.columns, *spec.predictions.values(), *time_names}
        rows = self.dataset.fold(draw_rows, concatenate_rows, names)
        y, group_keys = target.read_values(rows), self.grouping.compute_keys(rows).T
        baseline = self.mean_predictor.get().predict_mean(train_segments, y)
        if baseline is None or not len(rows):
            return PredictionSet(fold.name, rows.positions[:0], y[:0], group_keys[:0], None, {}, 0)
        predictions = {
            model: read_saved_predictions(rows, column, target, self.is_inverted(column))
            for model, column in spec.predictions.items()
            if include_saved
        }
        for model, estimator in self.estimators.items():
            fit = partial(self.estimator_inputs.get().fit_estimator, estimator, seed=self.seed)
            predict = self._get_or_fit_model(model, train_segments, fit)
            predictions[model] = Predictions.from_model_output(y, predict(rows.positions))
        if not self.has_user_models and select_model_features(self.columns.get()):
            reference_model = self._get_or_fit_model(REFERENCE_MODEL_NAME, train_segments, self._fit_reference_model)
            predict = partial(_predict_sampled_rows, reference_model, draw_rows)
            predictions[REFERENCE_MODEL_NAME] = self.dataset.fold(
                predict, Predictions.concatenate, [target.name, *reference_model.used_names]
            )
        predictions[BASELINE_MODEL] = baseline
        times = time_column.read_times(rows) if time_column and not time_column.is_empty else None
        population_size = int(self.mean_predictor.get().row_counts[list(held_out_segments)].sum())
        return PredictionSet(fold.name, rows.positions, y, group_keys, times, predictions, population_size)

    def _build_sampler(self, segment_ids: tuple[int, ...], max_rows: float) -> Callable[[Rows], Rows]:
        rate = max_rows / max(self.dataset.size(segment_ids), 1)
        return partial(_sample_labeled_rows, self.target, segment_ids, rate, self.seed)

    def _get_or_fit_model(self, name: str, segment_ids: tuple[int, ...], fit: Callable[[tuple[int, ...]], Any]) -> Any:
        if (name, segment_ids) not in self._model_cache:
            self._model_cache[name, segment_ids] = fit(segment_ids)
        return self._model_cache[name, segment_ids]

    def _fit_reference_model(self, segment_ids: tuple[int, ...]) -> ReferenceModel:
        uniform_rates = np.full(len(self.dataset.segment_sizes), MAX_FIT_ROWS / max(self.dataset.size(segment_ids), 1))
        oversampler = self.stratum_counts.get().plan_oversampling(
            uniform_rates, [segment_ids], FIT_ROWS_PER_STRATUM, MAX_FIT_ROWS // 2
        )
        draw_rows = partial(_draw_with_oversampling, self._build_sampler(segment_ids, MAX_FIT_ROWS), oversampler)
        positions = self.dataset.fold(draw_rows, concatenate_rows, [self.target.name]).positions
        # The sample of a small table has every row, which saves a pass over all columns for each fold.
        features, sample_rows = select_model_features(self.columns.get()), self.sample.get().rows
        indices = sample_rows.find_indices(positions)
        rows = sample_rows.take(indices) if len(indices) == len(positions) else self.dataset.fetch(positions)
        return fit_reference_model(rows, features, self.target, self.seed, oversampler.compute_weights(rows))

    def _compute_row_limit(self, segment_ids: tuple[int, ...], max_rows: float) -> float:
        """Return `max_rows`, increased for saved predictions to sample `FIT_ROWS_PER_STRATUM` of the rarest stratum."""
        row_count = self.dataset.size(segment_ids)
        if not self.spec.predictions or row_count <= max_rows:
            return max_rows
        counts = self.stratum_counts.get().count_rows(segment_ids)
        required_rows = row_count * FIT_ROWS_PER_STRATUM / int(counts[counts > 0].min(initial=row_count))
        return min(max(max_rows, required_rows), MAX_SAMPLE_GROWTH * max_rows)

    def is_inverted(self, column: str) -> bool:
        """Apply `are_probabilities_inverted` to the development rows, or to all rows if those have no prediction."""
        if self.dataset.table.fields[self.target.name].storage_type != "label":
            return False
        rows = self.sample.get().rows.select_columns([column, self.target.name])
        development_rows = rows.take(rows.is_in_segments(self.dataset.layout.development_segments))
        rows = rows if development_rows.is_missing(column).all() else development_rows
        return are_probabilities_inverted(rows, column, self.target)


@fact
def build_evaluator(
    dataset: Dataset,
    target: Target,
    spec: Spec,
    grouping: Grouping,
    scoring: EvaluationOptions,
    options: RunOptions,
    columns: Lazy[Columns],
    time_columns: Lazy[TimeColumns],
    sample: Lazy[Sample],
    stratum_counts: Lazy[StratumCounts],
    mean_predictor: Lazy[MeanPredictor],
    estimator_inputs: Lazy[EstimatorInputs],
) -> Evaluator:
    """Return the evaluator. Raises `InputError` if a model's name is reserved or used twice."""
    if BASELINE_MODEL in (*spec.predictions, *scoring.estimators):
        message = f"{BASELINE_MODEL!r} is the name of the training mean, which is always scored. Rename this model."
        raise spec.origin.build_error(("predictions", BASELINE_MODEL), message)
    if duplicate_names := [model for model in scoring.estimators if model in spec.predictions]:
        message = f"{duplicate_names[0]!r} names both saved predictions and one of `models`. Rename one of them."
        raise spec.origin.build_error(("predictions", duplicate_names[0]), message)
    lazy_facts = columns, time_columns, sample, stratum_counts, mean_predictor, estimator_inputs
    return Evaluator(dataset, target, spec, grouping, scoring.estimators, options.seed, *lazy_facts)


@fact
def predict_splits(
    dataset: Dataset, target: Target, scoring: EvaluationOptions, evaluator: Evaluator
) -> SplitPredictions:
    """Predict the folds or backtests, the training rows, the validation set and, if unlocked, the test set."""
    layout, max_rows = dataset.layout, np.inf if scoring.is_score_command else MAX_AUDIT_ROWS
    folds = next((comparison.folds for comparison in layout.comparisons if comparison.splits == ("train",)), ())
    fold_sets = [evaluator.predict_fold(fold, max_rows / len(folds)) for fold in folds]
    if folds:
        # Saved predictions are then out of fold, so only estimators have a training loss.
        train_folds = [replace(fold, held_out_segments=fold.train_segments) for fold in folds if scoring.estimators]
        train_sets = [evaluator.predict_fold(fold, MAX_FOLD_TRAIN_ROWS, include_saved=False) for fold in train_folds]
    else:
        train_fold = Fold("train", layout.parts_of("train"), layout.parts_of("train"))
        train_sets = [evaluator.predict_fold(train_fold, max_rows)] if evaluator.has_user_models else []
    fold_sets, train_sets = list(filter(None, fold_sets)), list(filter(None, train_sets))
    validation_fold = get_outer_fold(layout, "validation")
    test_fold = get_outer_fold(layout, "test") if scoring.is_test_unlocked else None
    return SplitPredictions(
        target,
        concatenate_prediction_sets("train", train_sets) if train_sets else None,
        tuple(fold_sets),
        concatenate_prediction_sets(POOLED_SPLIT, fold_sets) if fold_sets else None,
        evaluator.predict_fold(validation_fold, max_rows) if validation_fold else None,
        evaluator.predict_fold(test_fold, max_rows) if test_fold else None,
    )


def _sample_labeled_rows(target: Target, segment_ids: tuple[int, ...], rate: float, seed: int, rows: Rows) -> Rows:
    is_selected = rows.is_in_segments(segment_ids) & ~np.isnan(target.read_values(rows))
    if rate < 1:
        is_selected &= hash_uniform(rows.positions, seed + SeedOffset.SCORING) < rate
    return rows.take(is_selected)


def _draw_with_oversampling(draw_uniform: Callable[[Rows], Rows], oversampler: Oversampler, rows: Rows) -> Rows:
    return rows.take(np.isin(rows.positions, draw_uniform(rows).positions) | oversampler.select_rows(rows))


def _predict_sampled_rows(model: ReferenceModel, draw_rows: Callable[[Rows], Rows], rows: Rows) -> Predictions:
    rows = draw_rows(rows)
    return Predictions.from_model_output(model.target.read_values(rows), model.predict(rows))
