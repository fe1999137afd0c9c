"""MASE and WAPE, over all rows and per series."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from leakcheck.analysis.evaluation.evaluator import PredictionSet
from leakcheck.analysis.evaluation.naive_forecasts import NaiveForecasts
from leakcheck.analysis.evaluation.predictions import Predictions, round_score
from leakcheck.analysis.evaluation.series_history import combine_group_keys
from leakcheck.core.text import format_count, pluralize
from leakcheck.results.scorecard import ModelScore, SeriesScore
from leakcheck.stats.arrays import MAX_MAGNITUDE, Bools, Floats, Ints
from leakcheck.stats.confidence_intervals import assign_time_blocks, compute_loss_interval, compute_means_by_group
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.row_references import locate_rows

# A smaller divisor counts as 0, since the quotient could overflow.
MIN_DIVISOR = 1 / MAX_MAGNITUDE


def iter_forecast_scores(subset: PredictionSet, scales: Floats) -> Iterator[ModelScore]:
    """Yield each model's MASE (Hyndman and Koehler, 2006) and WAPE, on the rows where they are defined."""
    for model, predictions in subset.predictions.items():
        group_ids = np.zeros(len(subset), np.int64)
        for loss_name, (is_defined, row_losses) in _compute_row_losses(subset, predictions, scales, group_ids).items():
            if len(row_losses):
                interval = compute_loss_interval(row_losses, [ids[..., is_defined] for ids in subset.clusterings])
                value, *bounds = map(round_score, (row_losses.mean(), *(interval or ())))
                yield ModelScore(model, subset.name, loss_name, value, len(row_losses), *bounds)


def _compute_row_losses(
    subset: PredictionSet, predictions: Predictions, scales: Floats, group_ids: Ints
) -> dict[str, tuple[Bools, Floats]]:
    """Return for each loss a mask of the rows that have it, and their terms, whose mean in a group is its loss.

    WAPE is a ratio of two sums, so its terms are those of the delta method, which gives them the ratio's variance.
    """
    errors = np.abs(predictions.values - subset.target_values)
    magnitudes = np.minimum(np.abs(subset.target_values), MAX_MAGNITUDE)
    mean_errors, mean_magnitudes = (
        (np.bincount(group_ids, values) / np.bincount(group_ids))[group_ids] for values in (errors, magnitudes)
    )
    has_scale, has_volume = scales > MIN_DIVISOR, mean_magnitudes > MIN_DIVISOR
    divisors = np.where(has_volume, mean_magnitudes, 1)
    ratios = mean_errors / divisors
    wape_terms = ratios + (errors - ratios * magnitudes) / divisors
    return {"mase": (has_scale, errors[has_scale] / scales[has_scale]), "wape": (has_volume, wape_terms[has_volume])}


def describe_forecasts(forecasts: NaiveForecasts, subsets: list[PredictionSet]) -> Iterator[str]:
    """Yield notes on the naive forecasts, and on the rows of `subsets` that lack a history or a MASE scale."""
    definitions = ", and ".join(f"`{name}` repeats {forecasts.describe_model(name)}" for name in forecasts.model_names)
    yield f"At a horizon of {forecasts.format_horizon()}, {definitions}."
    if forecasts.horizon is None:
        yield f"That horizon is assumed. If the model predicts further ahead, {forecasts.describe_horizon_setting()}."
    for subset in subsets:
        if count := forecasts.count_rows_without_history(subset):
            yield (
                f"{format_count(count, 'row')} of {subset.name} {pluralize(count, 'has', 'have')} no known earlier "
                "value, so the naive forecast there is the training mean."
            )
        scales, keys = forecasts.get_scales(subset), combine_group_keys(subset.group_keys)
        causes = {"fewer than two training rows": np.isnan(scales), "constant training values": scales <= MIN_DIVISOR}
        for cause, mask in causes.items():
            if mask.any():
                rows, series_count = format_count(int(mask.sum()), "row"), len(np.unique(keys[mask]))
                yield f"`mase` omits {rows} of {subset.name}, in {series_count:,} series with {cause}."


class SeriesScorer(Struct, frozen=True):
    """Scores each series of a held-out set."""

    forecasts: NaiveForecasts
    dataset: Dataset
    grouping: Grouping
    redactor: Redactor

    def iter_scores(self, subset: PredictionSet, max_series: int | None) -> Iterator[SeriesScore]:
        """Yield the scores of up to `max_series` series, first those in which the first model trails `naive` most."""
        _, first_indices, series_ids = np.unique(
            combine_group_keys(subset.group_keys), return_index=True, return_inverse=True
        )
        first_model, naive = (
            subset.predictions[name] for name in (subset.model_names[0], self.forecasts.model_names[0])
        )
        gains = np.bincount(series_ids, naive.squared_errors - first_model.squared_errors)
        selected_ids = np.lexsort((first_indices, gains))[:max_series]
        names = self._format_names(subset.positions[first_indices[selected_ids]])
        block_ids = assign_time_blocks(np.zeros(len(subset)) if subset.times is None else subset.times)
        scales, estimates = self.forecasts.get_scales(subset), {}
        for model, predictions in subset.predictions.items():
            losses = {"mse": (np.ones(len(subset), bool), predictions.squared_errors)}
            losses |= _compute_row_losses(subset, predictions, scales, series_ids)
            for loss_name, (mask, row_losses) in losses.items():
                means = compute_means_by_group(row_losses, series_ids[mask], len(first_indices), block_ids[mask])
                estimates[model, loss_name] = means[:, selected_ids].T.tolist()
        for index, name in enumerate(names):
            for (model, loss_name), series_estimates in estimates.items():
                row_count, mean, *interval = series_estimates[index]
                if row_count:
                    bounds = map(round_score, interval if interval[0] > 0 else ())
                    yield SeriesScore(
                        model, subset.name, loss_name, round_score(mean), int(row_count), *bounds, series=name
                    )

    def _format_names(self, positions: Ints) -> list[str]:
        """Return the group values of the rows at `positions`, or references to those rows if the values are private."""
        if not self.redactor.can_show_columns(*self.grouping.columns):
            return [f"series of {reference}" for reference in locate_rows(self.dataset, positions).format_references()]
        rows = self.dataset.fetch(positions, self.grouping.columns)
        return [
            ", ".join(rows.columns[name].format_value(index) for name in self.grouping.columns)
            for index in np.searchsorted(rows.positions, positions).tolist()
        ]
