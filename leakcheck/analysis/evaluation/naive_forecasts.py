"""The naive and seasonal naive forecasts of the held-out rows, from one join on the series key."""

from collections.abc import Sequence
from copy import replace
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.evaluation.evaluator import PredictionSet, SplitPredictions, get_outer_fold
from leakcheck.analysis.evaluation.predictions import MeanPredictor, Predictions
from leakcheck.analysis.evaluation.seasons import (
    MIN_REGULAR_FRACTION,
    Season,
    count_intervals,
    infer_step,
    list_seasons,
)
from leakcheck.core.facts import UnavailableError, fact
from leakcheck.core.grids import SECONDS_PER_MONTH
from leakcheck.core.text import format_count
from leakcheck.execution.workers import Handle
from leakcheck.results.scorecard import BASELINE_MODEL
from leakcheck.spec.durations import Duration
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Floats, Ints, search_sorted
from leakcheck.stats.hashing import combine_hashes, hash_numbers
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.hash_join import KeyedRows
from leakcheck.tables.layout import Fold, Layout
from leakcheck.tables.time_columns import TimeColumn, TimeColumns
lazy from leakcheck.analysis.evaluation.series_history import (
    SeriesHistory,
    SeriesReader,
    combine_group_keys,
    sort_by_series_and_time,
)

_MODEL_NAMES = ("naive", "seasonal-naive")


class NaiveForecasts(Struct, frozen=True):
    """The forecasts and MASE scales of every held-out row that is scored."""

    # The naive forecast's name and, with a `season`, the seasonal one's.
    model_names: tuple[str, ...]
    time_column: TimeColumn
    step: float
    season: Season | None
    # None if one step was assumed.
    horizon: Duration | None
    # Sorted. They index the last axis of the arrays below, which are NaN where a series has no usable history.
    positions: Ints
    # Of shape (models, rows): from all earlier rows, and from the training rows alone.
    rolling_values: Floats
    fixed_origin_values: Floats
    # The in-sample error of the one-step naive forecast on the training rows of the row's series.
    scales: Floats

    def predict_rows(self, subset: PredictionSet, is_fixed_origin: bool = False) -> dict[str, Predictions]:
        """Predict every row: the seasonal forecast falls back to the naive one, and that to the training mean."""
        values = (self.fixed_origin_values if is_fixed_origin else self.rolling_values)[:, self._find_indices(subset)]
        outputs, predictions = subset.predictions[BASELINE_MODEL].values, {}
        for model, model_values in zip(self.model_names, values, strict=True):
            outputs = np.where(np.isnan(model_values), outputs, model_values)
            predictions[model] = Predictions.from_model_output(subset.target_values, outputs)
        return predictions

    def extend_set(self, subset: PredictionSet) -> PredictionSet:
        """Return the held-out `subset` with these forecasts as further models."""
        return replace(subset, predictions={**subset.predictions, **self.predict_rows(subset)}) if subset else subset

    def get_scales(self, subset: PredictionSet) -> Floats:
        """Return each row's MASE scale, which is 0 for a constant series and NaN for a new one."""
        return self.scales[self._find_indices(subset)]

    def count_rows_without_history(self, subset: PredictionSet) -> int:
        """Return the number of rows for which the naive forecast is the training mean."""
        return int(np.isnan(self.rolling_values[0, self._find_indices(subset)]).sum())

    def describe_model(self, model: str) -> str:
        """Return a noun phrase for the value that the forecast `model` repeats."""
        is_seasonal = self.season and model != self.model_names[0]
        return "the last known value" + (f" for the same {self.season.name}" if self.season and is_seasonal else "")

    def format_horizon(self) -> str:
        """Return the declared horizon, or else the time step."""
        if self.horizon:
            return str(self.horizon)
        if self.season and self.season.seconds is None:
            return format_count(round(self.step / SECONDS_PER_MONTH), "month")
        return self.time_column.format_duration(self.step) if self.time_column.is_datetime else "one step"

    def describe_horizon_setting(self) -> str:
        """Return the instruction that declares the horizon, which applies only to dates."""
        return "set `horizon`" if self.time_column.is_datetime else "set `horizon` and `read.date_format`"

    def _find_indices(self, subset: PredictionSet) -> Ints:
        return np.searchsorted(self.positions, subset.positions)


@fact
def build_naive_forecasts(
    spec: Spec,
    dataset: Dataset,
    splits: SplitPredictions,
    grouping: Grouping,
    time_columns: TimeColumns,
    mean_predictor: MeanPredictor,
) -> NaiveForecasts:
    """Return the forecasts. Raises `UnavailableError` unless the development rows form regular series."""
    time_column, layout = time_columns.require_time(), dataset.layout
    if splits.target.task != "numeric" or not splits.held_out:
        raise UnavailableError("naive forecasts need a numeric target and held-out rows")
    if not spec.predicts_later_period and spec.horizon is None:
        raise UnavailableError("the model does not predict a later period; set `predicts` or `horizon`")
    not_series = f"the rows are not series with one row per step of {time_column.name}; list their key under `group`"
    # This spares the join for most tables that are not series.
    if (development_set := splits.train or splits.pooled or splits.validation) and _is_mostly_tied(development_set):
        raise UnavailableError(not_series)
    horizon, development_ids = spec.horizon if time_column.is_datetime else None, layout.development_segments
    segment_ids = (*development_ids, *(layout.parts_of("test") if splits.test else ()))
    reader = SeriesReader(splits.target, grouping, time_column, time_columns.outcome_time, horizon, segment_ids)
    buckets = dataset.held_join(reader.emit_rows, sort_by_series_and_time, reader.column_names)
    histograms = dataset.workers.gather_results(partial(_count_intervals, time_column, development_ids), buckets)
    intervals, counts = map(np.concatenate, zip(*histograms, strict=True))
    step = infer_step(intervals, counts, int(mean_predictor.row_counts[list(development_ids)].sum()))
    if step is None:
        raise UnavailableError(not_series)
    season = _select_season(dataset, buckets, time_column, step) if time_column.is_datetime else None
    seasons = [None, season] if season else [None]
    positions = np.unique(np.concatenate([subset.positions for subset in splits.held_out]))
    forecast = partial(_predict_bucket, time_column, seasons, _list_folds(layout), development_ids, positions)
    results = np.full((2 * len(seasons) + 1, len(positions)), np.nan)
    for indices, bucket_results in dataset.workers.gather_results(forecast, buckets):
        results[:, indices] = bucket_results
    user_models = {model for subset in splits.held_out for model in subset.predictions}
    names = tuple(_make_name_unique(name, user_models) for name in _MODEL_NAMES[: len(seasons)])
    rolling_values, fixed_origin_values = np.split(results[:-1], 2)
    return NaiveForecasts(
        names, time_column, step, season, horizon, positions, rolling_values, fixed_origin_values, results[-1]
    )


def _is_mostly_tied(subset: PredictionSet) -> bool:
    if subset.times is None:
        return False
    # The training rows of several folds repeat.
    indices = np.unique(subset.positions, return_index=True)[1]
    keys = combine_hashes([combine_group_keys(subset.group_keys), hash_numbers(subset.times)], len(subset))[indices]
    return len(np.unique(keys)) < MIN_REGULAR_FRACTION * len(keys)


def _make_name_unique(name: str, used_names: set[str]) -> str:
    return _make_name_unique(f"{BASELINE_MODEL}-{name}", used_names) if name in used_names else name


def _list_folds(layout: Layout) -> list[Fold]:
    inner_folds = [
        fold for comparison in layout.comparisons if comparison.splits == ("train",) for fold in comparison.folds
    ]
    return [*inner_folds, *filter(None, (get_outer_fold(layout, split) for split in ("validation", "test")))]


def _count_intervals(time_column: TimeColumn, segment_ids: tuple[int, ...], rows: KeyedRows) -> tuple[Floats, Ints]:
    history = SeriesHistory(rows, time_column)
    return count_intervals(history.compute_intervals(history.mask_sources(segment_ids)))


def _select_season(dataset: Dataset, buckets: Sequence[Handle], time_column: TimeColumn, step: float) -> Season | None:
    """Return the season with the lowest absolute error on the development rows, among those that repeat there."""
    if not (seasons := list_seasons(step)):
        return None
    measure = partial(_measure_seasons, time_column, seasons, dataset.layout.development_segments)
    errors, row_counts = np.sum(dataset.workers.gather_results(measure, buckets), axis=0)
    return seasons[int(np.argmin(np.where(row_counts > 0, errors, np.inf)))] if row_counts.any() else None


def _measure_seasons(
    time_column: TimeColumn, seasons: Sequence[Season], segment_ids: tuple[int, ...], rows: KeyedRows
) -> Floats:
    """Return each season's total absolute error, and the number of rows that it forecasts without the fallback."""
    history = SeriesHistory(rows, time_column)
    is_source = history.mask_sources(segment_ids)
    naive, *seasonal = (history.build_index(season).find_latest_values(is_source) for season in (None, *seasons))
    is_missing = np.isnan(np.array(seasonal))
    errors = np.abs(np.where(is_missing, naive, seasonal) - rows.payload["value"])
    return np.array([np.nansum(errors[:, is_source], axis=1), (~is_missing[:, is_source]).sum(axis=1)])


def _predict_bucket(
    time_column: TimeColumn,
    seasons: Sequence[Season | None],
    folds: Sequence[Fold],
    development_ids: tuple[int, ...],
    positions: Ints,
    rows: KeyedRows,
) -> tuple[Ints, Floats]:
    """Return indices into `positions`, and the stacked rolling values, fixed-origin values and scales of those rows."""
    history = SeriesHistory(rows, time_column)
    as_of_indexes = [history.build_index(season) for season in seasons]
    indices, is_scored = search_sorted(rows.positions, positions)
    results = np.full((2 * len(seasons) + 1, int(is_scored.sum())), np.nan)
    for fold in folds:
        is_held_out = is_scored & history.mask_segments(fold.held_out_segments)
        if not is_held_out.any():
            continue
        # Only test rows read test rows, so unlocking them changes no other score.
        is_visible = history.mask_sources({*development_ids, *fold.held_out_segments})
        is_train = history.mask_sources(fold.train_segments)
        values = [
            index.find_latest_values(is_source)[is_held_out]
            for is_source in (is_visible, is_train)
            for index in as_of_indexes
        ]
        results[:, is_held_out[is_scored]] = [*values, history.compute_scales(is_train)[is_held_out]]
    return indices[is_scored], results
