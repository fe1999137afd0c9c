"""Builds the scorecard: every loss of every model, on the rows that all models predict."""

from collections.abc import Iterator, Sequence

import numpy as np

from leakcheck.analysis.evaluation.evaluator import (
    EvaluationOptions,
    PredictionSet,
    SplitPredictions,
    concatenate_prediction_sets,
)
from leakcheck.analysis.evaluation.naive_forecasts import NaiveForecasts
from leakcheck.analysis.evaluation.predictions import Predictions, round_score
from leakcheck.core.facts import Lazy
from leakcheck.core.grids import SECONDS_PER_DAY, build_calendar_grid, build_numeric_grid
from leakcheck.core.text import format_count, format_list, pluralize
from leakcheck.results.scorecard import MAX_LISTED_SERIES, LossOverTime, ModelScore, Scorecard, SeriesScore
from leakcheck.stats.arrays import Floats
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.target import Target
from leakcheck.tables.time_columns import TimeColumn, TimeColumns
lazy from leakcheck.analysis.evaluation.forecast_losses import SeriesScorer, describe_forecasts, iter_forecast_scores
lazy from leakcheck.stats.confidence_intervals import compute_loss_interval
lazy from leakcheck.stats.metrics import compute_auc

MAX_PERIODS = 16


def get_primary_loss_name(target: Target) -> str:
    """Return the usual name of the mean squared error for the target's task."""
    return "mse" if target.task == "numeric" else "brier"


def build_scorecard(
    splits: SplitPredictions,
    dataset: Dataset,
    time_columns: TimeColumns,
    grouping: Grouping,
    scoring: EvaluationOptions,
    lazy_forecasts: Lazy[NaiveForecasts],
    redactor: Lazy[Redactor],
) -> Scorecard:
    """Return the scores of each split and fold, and the held-out loss over time and by series."""
    target, forecasts = splits.target, lazy_forecasts.get_optional()
    train_sets = [splits.train] if splits.train and splits.train.common_rows.model_names else []
    scores: list[ModelScore] = []
    for subset in (*train_sets, *splits.folds, *splits.held_out):
        common, is_train = subset.common_rows, subset is splits.train
        common = forecasts.extend_set(common) if forecasts and not is_train else common
        scores += _iter_mean_losses(common, target, with_intervals=not is_train)
        if forecasts and common and not is_train:
            scores += iter_forecast_scores(common, forecasts.get_scales(common))
        # The pooled training rows of several fits have no single ranking.
        if target.task == "binary" and not (is_train and splits.folds):
            scores += _compute_pooled_aucs(common, scores) if subset is splits.pooled else _iter_aucs(common)
    notes = list(_describe_missing_predictions(splits))
    series_scores: list[SeriesScore] = []
    if forecasts:
        common_sets = [forecasts.extend_set(subset.common_rows) for subset in splits.held_out if subset.common_rows]
        notes += describe_forecasts(forecasts, common_sets)
        # An audit's report lists only a few series.
        max_series = None if scoring.is_score_command else MAX_LISTED_SERIES
        for common in common_sets if grouping.columns else ():
            series_scores += SeriesScorer(forecasts, dataset, grouping, redactor.get()).iter_scores(common, max_series)
    return Scorecard(
        tuple(scores),
        get_primary_loss_name(target),
        _compute_loss_over_time(splits.held_out, time_columns.time, forecasts) if time_columns.time else None,
        is_holdout_locked=splits.test is None and "test" in dataset.layout.splits,
        notes=tuple(notes),
        naive_models=forecasts.model_names if forecasts else (),
        series_scores=tuple(series_scores),
    )


def _describe_missing_predictions(splits: SplitPredictions) -> Iterator[str]:
    for subset in splits.held_out:
        if absent_models := [model for model in subset.model_names if model not in subset.common_rows.predictions]:
            yield f"No row of {subset.name} has a prediction from {format_list(absent_models)}."
        if count := len(subset) - len(subset.common_rows):
            yield (
                f"{format_count(count, 'row')} of {subset.name} {pluralize(count, 'is', 'are')} excluded for every "
                "model, because one model's prediction is missing there."
            )


def _compute_row_losses(predictions: Predictions, y: Floats, target: Target) -> dict[str, Floats]:
    losses, values = {get_primary_loss_name(target): predictions.squared_errors}, predictions.values
    if target.task != "numeric" and ((values >= 0) & (values <= 1)).all():
        true_class_probabilities = np.where(y == 1, values, 1 - values) if target.task == "binary" else values
        losses["log_loss"] = -np.log(np.maximum(true_class_probabilities, np.finfo(float).eps))
    if target.task != "multiclass":
        losses |= {"mse": predictions.squared_errors, "mae": np.abs(values - y)}
    return losses


def _iter_mean_losses(subset: PredictionSet, target: Target, with_intervals: bool) -> Iterator[ModelScore]:
    for model, predictions in subset.predictions.items() if subset else ():
        for loss_name, row_losses in _compute_row_losses(predictions, subset.target_values, target).items():
            interval = compute_loss_interval(row_losses, subset.clusterings) if with_intervals else None
            estimates = [float(row_losses.mean()), *(interval or ())]
            for name, power in {loss_name: 1, **({"rmse": 0.5} if loss_name == "mse" else {})}.items():
                value, *bounds = (round_score(estimate**power) + 0.0 for estimate in estimates)
                yield ModelScore(model, subset.name, name, value, len(subset), *bounds)


def _iter_aucs(subset: PredictionSet) -> Iterator[ModelScore]:
    for model, predictions in subset.predictions.items() if subset else ():
        if not np.isnan(auc := compute_auc(subset.target_values, predictions.values, np.ones((1, len(subset))))[0]):
            yield ModelScore(model, subset.name, "auc", round_score(auc), len(subset))


def _compute_pooled_aucs(pooled: PredictionSet, fold_scores: Sequence[ModelScore]) -> list[ModelScore]:
    """Average the folds' AUCs by row count. Rows are not ranked across folds, since each fit has its own scale."""
    pooled_scores = []
    for model in pooled.predictions:
        if aucs := [score for score in fold_scores if (score.model, score.loss) == (model, "auc")]:
            row_count = sum(score.rows for score in aucs)
            mean_auc = round_score(sum(score.value * score.rows for score in aucs) / row_count)
            pooled_scores.append(ModelScore(model, pooled.name, "auc", mean_auc, row_count))
    return pooled_scores


def _compute_loss_over_time(
    sets: Sequence[PredictionSet], time_column: TimeColumn, forecasts: NaiveForecasts | None
) -> LossOverTime | None:
    pooled = concatenate_prediction_sets("", sets).common_rows if sets else None
    if not pooled or pooled.times is None or not (has_time := ~np.isnan(pooled.times)).any():
        return None
    times = time_column.to_local_time(pooled.times[has_time])
    pooled = forecasts.extend_set(pooled) if forecasts else pooled
    if time_column.is_datetime:
        min_step = SECONDS_PER_DAY * time_column.field.is_date_only
        grid = build_calendar_grid(times.min(), times.max(), MAX_PERIODS, min_step)
    else:
        grid = build_numeric_grid(times.min(), times.max(), MAX_PERIODS, int((times == np.floor(times)).all()))
    period_ids = np.searchsorted(grid.edges[1:-1], times, side="right")
    row_counts = np.bincount(period_ids, minlength=len(grid.edges) - 1)
    losses = {}
    for model, predictions in pooled.predictions.items():
        totals = np.bincount(period_ids, predictions.squared_errors[has_time], len(row_counts))
        periods = zip(totals, row_counts, strict=True)
        losses[model] = tuple(round_score(total / count) if count else None for total, count in periods)
    return LossOverTime(grid.edges, grid.period_name, tuple(row_counts.tolist()), losses)
