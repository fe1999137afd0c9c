"""Estimates each model's scores in deploy from its predictions, where the outcomes are not known yet."""

from collections.abc import Iterator, Sequence
from copy import replace

import numpy as np
from msgspec import Struct

from leakcheck.analysis.evaluation.evaluator import (
    MAX_AUDIT_ROWS,
    Evaluator,
    PredictionSet,
    concatenate_prediction_sets,
    get_outer_fold,
)
from leakcheck.analysis.shift.data_faults import diagnose_data_fault
from leakcheck.analysis.shift.obstacles import MAX_OUTSIDE_FRACTION, MIN_SHIFTED_ROWS, ObstacleFinder
from leakcheck.analysis.shift.periods import FileAxis, PeriodAxis, Periods, TimeAxis
from leakcheck.core.facts import Lazy, UnavailableError, fact
from leakcheck.findings import PeriodEstimate, ScoreEstimate
from leakcheck.models.encoding import select_model_features
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Ints, subsample_evenly
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import Sample
from leakcheck.tables.target import Target
lazy from leakcheck.analysis.evaluation.unlabeled_scores import (
    MIN_CALIBRATION_ROWS,
    ScoreEstimator,
    fit_score_estimator,
)
lazy from leakcheck.checks.data._loss_messages import describe_obstacle

# A year has weekly estimates. Periods are merged until they have this many rows on average.
MAX_PERIODS = 60
MIN_ROWS_PER_PERIOD = 50
# These fractions of the labeled rows test the calibration. The latest ones are the most like the unlabeled ones.
RECENT_FRACTIONS = (1, 0.25, 0.05)
# The predictions of a period are searched for a data fault against this many held-out ones.
MAX_COMPARED_ROWS = 2_000


class _ReportedPeriods(Struct, frozen=True):
    """The periods that get an estimate each. One more, the last, holds the rows without a period."""

    axis: PeriodAxis | None
    # For each period of `axis`, and then for none, the index of the reported period.
    indices: Ints

    @property
    def count(self) -> int:
        return int(self.indices[-1]) + 1

    def __call__(self, rows: Rows) -> Ints:
        return self.indices[self.axis.assign_periods(rows) if self.axis else np.full(len(rows), -1)]

    def format_start(self, period: int) -> str:
        """Return the first time or the first file of a reported period."""
        first = int(np.argmax(self.indices == period))
        if isinstance(self.axis, FileAxis):
            return self.axis.files[int(np.argmax(self.axis.file_periods == first))].name
        assert isinstance(self.axis, TimeAxis)
        # The grid is in local time already.
        local_column = replace(self.axis.time_column, timezone=None)
        return local_column.format_time(self.axis.grid.edges[first]).removesuffix(" UTC")


class DeployScores(Struct, frozen=True):
    """An estimate, or the cause of having none, for each model that predicts unlabeled deploy rows."""

    estimates: tuple[ScoreEstimate, ...]


@fact
def estimate_deploy_scores(
    spec: Spec,
    dataset: Dataset,
    sample: Sample,
    target: Lazy[Target],
    evaluator: Lazy[Evaluator],
    finder: Lazy[ObstacleFinder],
    periods: Lazy[Periods],
) -> DeployScores:
    """Estimate the scores for the whole of deploy and per period."""
    if not (spec.predictions and spec.target and target.get_optional()):
        return DeployScores(())
    is_unlabeled = sample.rows.is_in_segments(dataset.layout.parts_of("deploy")) & sample.rows.is_missing(spec.target)
    models = [model for model, name in spec.predictions.items() if (is_unlabeled & ~sample.rows.is_missing(name)).any()]
    return DeployScores(tuple(_iter_estimates(models, evaluator.get(), finder.get(), periods.get())) if models else ())


def _iter_estimates(
    models: Sequence[str], evaluator: Evaluator, finder: ObstacleFinder, periods: Periods
) -> Iterator[ScoreEstimate]:
    dataset, sample_pair = evaluator.dataset, finder.sample_pair
    rows = sample_pair.sample.take(sample_pair.row_indices[sample_pair.design.is_current])
    axis = periods.by_sample_pair.get(sample_pair)
    max_count = int(
        np.clip(dataset.size(sample_pair.split_pair.current_segments) // MIN_ROWS_PER_PERIOD, 1, MAX_PERIODS)
    )
    indices = axis.group_periods(max_count) if axis and max_count > 1 else np.empty(0, np.int64)
    reported = _ReportedPeriods(axis if len(indices) else None, np.append(indices, indices.max(initial=-1) + 1))
    causes = _find_period_causes(finder, reported(rows), reported.count)
    for model in models:
        try:
            yield _estimate_model(model, evaluator, finder, rows, reported, causes)
        except UnavailableError as reason:
            yield ScoreEstimate(model, withheld=str(reason))


def _find_period_causes(finder: ObstacleFinder, period_ids: Ints, period_count: int) -> list[str | None]:
    """Return why each period has no estimate. The periods without a cause of their own are then examined together."""
    obstacles = finder.find_obstacles(period_ids, period_count)
    is_remaining = np.array([obstacle is None for obstacle in obstacles])[period_ids]
    if period_count > 1 and (pooled_obstacle := finder.find_obstacles(np.where(is_remaining, 0, -1), 1)[0]):
        obstacles = [obstacle or pooled_obstacle for obstacle in obstacles]
    return [describe_obstacle(obstacle) if obstacle else None for obstacle in obstacles]


def _select_held_out_rows(model: str, evaluator: Evaluator) -> PredictionSet:
    """Return the first of validation, the folds and test on which `model` predicts enough rows."""
    layout = evaluator.dataset.layout
    folds = next((comparison.folds for comparison in layout.comparisons if comparison.splits == ("train",)), ())
    candidates = {
        "validation": [get_outer_fold(layout, "validation")],
        "train": folds,
        "test": [get_outer_fold(layout, "test")],
    }
    for name, split_folds in candidates.items():
        sets = [evaluator.predict_fold(fold, MAX_AUDIT_ROWS / len(split_folds)) for fold in split_folds if fold]
        if sets := list(filter(None, sets)):
            pooled = concatenate_prediction_sets(name, sets)
            held_out = replace(pooled, predictions={model: pooled.predictions[model]}).common_rows
            if held_out.predictions and len(held_out) >= MIN_CALIBRATION_ROWS:
                return held_out
    raise UnavailableError(
        f"calibration needs {MIN_CALIBRATION_ROWS} held-out rows with an outcome and a prediction; "
        "save the predictions for validation or test"
    )


def _estimate_model(
    model: str,
    evaluator: Evaluator,
    finder: ObstacleFinder,
    deploy_rows: Rows,
    reported: _ReportedPeriods,
    period_causes: Sequence[str | None],
) -> ScoreEstimate:
    dataset, target, column = evaluator.dataset, evaluator.target, evaluator.spec.predictions[model]
    held_out, is_inverted = _select_held_out_rows(model, evaluator), evaluator.is_inverted(column)
    features = select_model_features(finder.sample_pair.features)
    unlabeled_rows = deploy_rows.take(deploy_rows.is_missing(target.name) & ~deploy_rows.is_missing(column))
    estimator = fit_score_estimator(model, held_out, features, unlabeled_rows, evaluator)
    labeled_indices = np.flatnonzero(~np.isnan(target.read_values(deploy_rows)))
    for fraction in RECENT_FRACTIONS:
        indices = labeled_indices[int(len(labeled_indices) * (1 - fraction)) :]
        if estimator.is_contradicted(deploy_rows.take(indices), is_inverted):
            raise UnavailableError(f"the outcomes known in deploy contradict the calibration on {held_out.name}")
    counts = estimator.count_rows(dataset, reported, reported.axis.columns if reported.axis else (), reported.count)
    held_out_rows = dataset.fetch(subsample_evenly(held_out.positions, MAX_COMPARED_ROWS), [column])
    period_ids, predicted_rows = reported(unlabeled_rows), unlabeled_rows.select_columns([column])
    subsets = [np.flatnonzero(period_ids == period) for period in range(reported.count)]
    causes = [
        cause or _examine_predictions(estimator, period_counts, held_out_rows, predicted_rows.take(indices))
        for cause, period_counts, indices in zip(period_causes, counts, subsets, strict=True)
    ]
    *period_scores, scores = estimator.estimate_scores(
        np.vstack([counts, counts.sum(axis=0)]), [*subsets, np.arange(len(unlabeled_rows))], evaluator.seed
    )
    row_counts = counts.sum(axis=1).tolist()
    estimates = tuple(
        PeriodEstimate(reported.format_start(period), row_counts[period], {} if cause else period_scores[period], cause)
        for period, cause in enumerate(causes[:-1])
        if row_counts[period]
    )
    withheld = next((cause for cause, row_count in zip(causes, row_counts, strict=True) if cause and row_count), None)
    return ScoreEstimate(model, sum(row_counts), held_out.name, {} if withheld else scores, withheld, estimates)


def _examine_predictions(estimator: ScoreEstimator, counts: Ints, held_out_rows: Rows, rows: Rows) -> str | None:
    """Return why the predictions of one period, with the histogram `counts`, are unlike the held-out ones."""
    name = estimator.column
    fault = diagnose_data_fault(name, held_out_rows.columns[name], rows.columns[name])
    if fault and fault.affected_fraction * len(rows) >= MIN_SHIFTED_ROWS:
        return f"the predictions in {name} have a data fault"
    outside_count, row_count = int(counts[0] + counts[-1]), int(counts.sum())
    if estimator.target.task == "numeric":
        known, values = held_out_rows.get_numbers(name), rows.get_numbers(name)
        if np.isinf(values).any():
            return f"some predictions in {name} are infinite"
        outside_count, row_count = int(((values < known.min()) | (values > known.max())).sum()), len(values)
    elif not estimator.is_probability:
        return None
    is_outside = outside_count >= max(MAX_OUTSIDE_FRACTION * row_count, MIN_SHIFTED_ROWS)
    return f"the predictions in {name} lie outside their held-out range" if is_outside else None
