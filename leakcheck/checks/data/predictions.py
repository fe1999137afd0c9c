"""Checks on the models' own predictions: overfitting, no gain over the baseline, and unequal row coverage."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import permutations

import numpy as np
from msgspec.structs import replace

from leakcheck.analysis.evaluation.evaluator import EvaluationOptions, PredictionSet, SplitPredictions
from leakcheck.analysis.evaluation.losses import get_primary_loss_name
from leakcheck.analysis.evaluation.naive_forecasts import NaiveForecasts
from leakcheck.analysis.evaluation.predictions import round_score
from leakcheck.checks import check
from leakcheck.core.facts import Lazy, UnavailableError, UndeclaredError
from leakcheck.core.text import format_count, format_list, format_number
from leakcheck.findings import BarChartData, CheckReport, Examined, Finding, FlaggedRows, Skipped
from leakcheck.results.scorecard import BASELINE_MODEL, POOLED_SPLIT
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Bools, Ints, sum_elementwise
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows
lazy from leakcheck.checks.data._baselines import compare_with_baselines
lazy from leakcheck.stats.confidence_intervals import is_significantly_larger

_NO_PREDICTIONS = "no model's predictions are declared; set `predictions`"


@check("overfit")
def check_overfit(
    spec: Spec, scoring: EvaluationOptions, lazy_splits: Lazy[SplitPredictions], alpha: float, min_excess: float
) -> Iterator[CheckReport]:
    """Report each model with a lower training loss than an alternative, and a significantly higher held-out loss."""
    splits, held_out_sets = _require_held_out_sets(spec, scoring, lazy_splits)
    train = splits.train and splits.train.common_rows
    if not (train and train.model_names):
        raise UndeclaredError("there are no predictions for the training rows")
    yield from _report_coverage(splits)
    if untested := [model for model in _list_models(held_out_sets) if model not in train.predictions]:
        yield Skipped(f"no training row has a prediction from {format_list(untested)}; save those predictions too")
    candidates = [
        (subset, model, alternative)
        for subset in held_out_sets
        for model, alternative in permutations([name for name in subset.predictions if name in train.predictions], 2)
        if model != BASELINE_MODEL and _compute_loss(train, model) < _compute_loss(train, alternative)
    ]
    candidates.sort(key=lambda candidate: -_compute_loss(candidate[0], candidate[2]))
    best_alternatives = {}
    for subset, model, alternative in candidates:
        errors, other_errors = (subset.predictions[name].squared_errors for name in (model, alternative))
        is_worse = _compute_loss(subset, model) > (1 + min_excess) * _compute_loss(subset, alternative)
        if is_worse and is_significantly_larger(errors, other_errors, subset.clusterings, alpha / len(candidates)):
            best_alternatives[model] = subset, alternative  # The lowest loss is sorted last.
    loss_name = get_primary_loss_name(splits.target)
    for model, (subset, alternative) in best_alternatives.items():
        losses = {name: (_compute_loss(train, name), _compute_loss(subset, name)) for name in (model, alternative)}
        split_label = _format_split(subset)
        finding = Finding(
            f"{model} fits the training rows better than {alternative}, yet is significantly worse on {split_label}",
            details=tuple(
                f"{loss_name} of {name}: {format_number(train_loss)} on train, {format_number(loss)} on {split_label}"
                for name, (train_loss, loss) in losses.items()
            ),
            evidence={"model": model, "rival": alternative, "loss": loss_name, "train_and_held_out": losses},
            exhibit=BarChartData(f"The {loss_name} of each model", ("train", split_label), dict(losses)),
        )
        yield _locate_finding(finding, model, subset, spec)


@check("no-better-than-baseline")
def check_no_better_than_baseline(
    spec: Spec,
    scoring: EvaluationOptions,
    lazy_splits: Lazy[SplitPredictions],
    lazy_forecasts: Lazy[NaiveForecasts],
    min_gain: float,
) -> Iterator[CheckReport]:
    """Report each model whose held-out loss is not significantly below every baseline's."""
    splits, held_out_sets = _require_held_out_sets(spec, scoring, lazy_splits)
    yield from _report_coverage(splits)
    forecasts = None
    try:
        forecasts = lazy_forecasts.get()
    except UnavailableError as reason:
        if spec.horizon is not None and splits.target.task == "numeric":
            yield Skipped(f"there is no naive forecast, since {reason}")
    # Each model is tested once, on the last set that it predicts.
    last_sets = {model: subset for subset in held_out_sets for model in subset.model_names}
    for model, subset in last_sets.items():
        loss_name, split_label = get_primary_loss_name(splits.target), _format_split(subset)
        if finding := compare_with_baselines(model, subset, forecasts, loss_name, split_label, min_gain):
            yield _locate_finding(finding, model, subset, spec)


@check("unequal-comparison")
def check_unequal_comparison(spec: Spec, dataset: Dataset, scoring: EvaluationOptions) -> Iterator[CheckReport]:
    """Report held-out rows that only some models predict. It reads only missingness, so it reveals no test score."""
    if scoring.is_score_command and not spec.predictions:
        # A model that leakcheck fits predicts every row.
        yield Examined(len(scoring.estimators) or 1, "model")
        return
    if len(spec.predictions) < 2:
        raise UndeclaredError("there is only one model" if spec.predictions else _NO_PREDICTIONS)
    models, columns = list(spec.predictions), list(spec.predictions.values())
    scanned_columns = {*columns, *filter(None, [spec.target])}
    comparisons = {comparison.held_out_name: comparison for comparison in dataset.require_comparisons()}
    for name, comparison in comparisons.items():
        yield Examined(dataset.size(comparison.held_out_segments), f"{comparison.splits[-1]} row")
        find_missing = partial(_find_missing_predictions, comparison.held_out_segments, columns, spec.target)
        prediction_counts = dataset.fold(partial(_count_predictions, find_missing), sum_elementwise, scanned_columns)
        # Only the selected model needs predictions for the test rows.
        is_compared = prediction_counts > 0 if name == "test" else np.ones(len(models), bool)
        partials = dataset.scan(partial(_find_partly_predicted_rows, find_missing, is_compared), scanned_columns)
        positions, is_missing = map(np.concatenate, zip(*partials, strict=True))
        if row_count := len(positions):
            counts = [f"{prediction_counts[index]:,} by {models[index]}" for index in np.flatnonzero(is_compared)]
            yield Finding(
                f"{format_count(row_count, 'row')} of {name} can be scored for only some of the models",
                location=dataset.get_split_location(comparison.splits[-1]),
                splits=comparison.splits[-1:],
                columns=tuple(columns[index] for index in np.flatnonzero(is_compared & is_missing.any(axis=0))),
                count=row_count,
                details=(f"rows predicted: {format_list(counts)}",),
                evidence={"rows_by_model": dict(zip(models, prediction_counts.tolist(), strict=True))},
                flagged=FlaggedRows(positions),
            )


def _find_missing_predictions(
    segment_ids: tuple[int, ...], columns: Sequence[str], target: str | None, rows: Rows
) -> tuple[Ints, Bools]:
    """Return the positions of the rows that can be scored, and their missing mask of shape (rows, models)."""
    is_held_out = rows.is_in_segments(segment_ids)
    rows = rows.take(is_held_out & ~rows.is_missing(target) if target else is_held_out)
    return rows.positions, np.column_stack([rows.is_missing(name) for name in columns])


def _count_predictions(find_missing: partial[tuple[Ints, Bools]], rows: Rows) -> Ints:
    return np.asarray(np.count_nonzero(~find_missing(rows)[1], axis=0))


def _find_partly_predicted_rows(
    find_missing: partial[tuple[Ints, Bools]], is_compared: Bools, rows: Rows
) -> tuple[Ints, Bools]:
    positions, is_missing = find_missing(rows)
    is_partial = is_missing[:, is_compared].any(axis=1) & ~is_missing[:, is_compared].all(axis=1)
    return positions[is_partial], is_missing[is_partial]


def _require_held_out_sets(
    spec: Spec, scoring: EvaluationOptions, lazy_splits: Lazy[SplitPredictions]
) -> tuple[SplitPredictions, list[PredictionSet]]:
    """Return all predictions, and the common rows of each held-out set that has a model. Raises if none has."""
    if not (spec.predictions or scoring.is_score_command):
        raise UndeclaredError(_NO_PREDICTIONS)
    splits = lazy_splits.get()
    common_sets = (subset.common_rows for subset in splits.held_out)
    if not (held_out_sets := [subset for subset in common_sets if subset and subset.model_names]):
        raise UnavailableError("no validation row or fold has a prediction, and the test set is locked")
    return splits, held_out_sets


def _list_models(sets: Iterable[PredictionSet]) -> list[str]:
    return list(dict.fromkeys(model for subset in sets for model in subset.model_names))


def _report_coverage(splits: SplitPredictions) -> Iterator[Examined | Skipped]:
    scored_sets = [subset for subset in splits.held_out if subset.common_rows.model_names]
    dropped_count = sum(len(subset) - len(subset.common_rows) for subset in scored_sets)
    population_size = sum(subset.population_size for subset in scored_sets) - dropped_count
    yield Examined(sum(len(subset.common_rows) for subset in scored_sets), "held-out row", population_size)
    if dropped_count:
        yield Skipped(
            f"not every model has a prediction for {format_count(dropped_count, 'held-out row')}; "
            "save the missing predictions"
        )
    scored_models = _list_models(subset.common_rows for subset in scored_sets)
    if unscored := [model for model in _list_models(splits.held_out) if model not in scored_models]:
        yield Skipped(f"no validation row or fold has a prediction from {format_list(unscored)}; save some")


def _locate_finding(finding: Finding, model: str, subset: PredictionSet, spec: Spec) -> Finding:
    """Return `finding`, attributed to the rows of `subset` and to the spec key of a model with saved predictions."""
    is_saved = model in spec.predictions
    return replace(
        finding,
        location=spec.origin.locate_key("predictions", model) if is_saved else finding.location,
        splits=("train" if subset.name == POOLED_SPLIT else subset.name,),
        columns=(spec.predictions[model],) if is_saved else (),
        count=len(subset),
    )


def _compute_loss(subset: PredictionSet, model: str) -> float:
    return round_score(subset.predictions[model].squared_errors.mean())


def _format_split(subset: PredictionSet) -> str:
    return "the held-out rows" if subset.name == POOLED_SPLIT else subset.name
