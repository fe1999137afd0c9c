"""Estimates a model's scores on rows that have its predictions and no outcomes.

Each row gets one number, its signal: the predicted probability, or else the error that a model of the held-out errors
expects. A curve from signal to outcome is fitted on held-out rows, and applied to a histogram of the unlabeled signals.
"""

from collections.abc import Callable, Sequence
from copy import replace
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.evaluation.evaluator import Evaluator, PredictionSet
from leakcheck.analysis.evaluation.predictions import read_saved_predictions
from leakcheck.core.facts import UnavailableError
from leakcheck.findings import ScoreInterval
from leakcheck.models.encoding import FeatureEncoder, fit_feature_encoder
from leakcheck.models.reference import MAX_FIT_ROWS
from leakcheck.stats.arrays import Floats, Ints, subsample_evenly, sum_elementwise
from leakcheck.stats.calibration import (
    CalibrationCurve,
    compute_binned_auc,
    compute_binned_brier_score,
    fit_calibration_curve,
)
from leakcheck.stats.confidence_intervals import compute_margin_of_error
from leakcheck.stats.hashing import hash_uniform
from leakcheck.stats.learner import RidgeTreeRegressor, fit_regressor
from leakcheck.stats.regression_adjustment import RegressionAdjustment
from leakcheck.tables.columns import Column
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows
from leakcheck.tables.target import Target

# The curve needs this many held-out rows, and this many of each outcome.
MIN_CALIBRATION_ROWS = 100
MIN_OUTCOME_ROWS = 10
# The histogram has this many quantile bins, cut again by as many bins of equal width.
BIN_COUNT = 48
DRAW_COUNT = 400
# Probabilities are clipped to this distance from 0 and 1 before the logit.
MIN_PROBABILITY = 1e-4
# Labeled rows contradict the curve if they differ from it by this many standard errors.
MISFIT_Z_SCORE = 3.5
# Variances square the squared errors, which must not overflow.
MAX_SQUARED_ERROR = 1e100
# Later digits are below the error of the draws.
SCORE_DIGITS = 4


class _PredictionReader(Struct, frozen=True):
    """Reads the predictions of rows that have no target, by lending them the target of `labeled_row`."""

    column: str
    target: Target
    is_inverted: bool
    labeled_row: Rows

    def __call__(self, rows: Rows) -> Floats:
        outcomes = self.labeled_row.columns[self.target.name].take(np.zeros(len(rows), np.int64))
        labeled = replace(rows, columns={**rows.columns, self.target.name: outcomes})
        return read_saved_predictions(labeled, self.column, self.target, self.is_inverted).values


class _ErrorModel(Struct, frozen=True):
    """Two models of the absolute error, each fitted on the half of the held-out rows that the other one scores."""

    encoder: FeatureEncoder
    regressors: Sequence[RidgeTreeRegressor]
    seed: int

    def __call__(self, rows: Rows) -> Floats:
        matrix, halves = self.encoder.encode_rows(rows), _assign_halves(rows, self.seed)
        errors = np.empty(len(rows))
        for half, regressor in enumerate(self.regressors):
            errors[halves == half] = regressor.predict(matrix[halves == half])[:, 0]
        return errors


def _assign_halves(rows: Rows, seed: int) -> Ints:
    return (hash_uniform(rows.positions, seed) * 2**20).astype(np.int64) % 2


class ScoreEstimator(Struct, frozen=True):
    """The calibration of one model's predictions in the column `column`."""

    column: str
    target: Target
    read_signals: Callable[[Rows], Floats]
    signal_columns: tuple[str, ...]
    # The first and last bins hold the signals outside the held-out range.
    edges: Floats
    bin_signals: Floats
    # Maps signals to the input of `curve`.
    transform: Callable[[Floats], Floats]
    curve: CalibrationCurve
    design_effect: float
    # An error model is noisy, so the curve understates how far errors follow a shifted feature. This adds the rest.
    adjustment: RegressionAdjustment | None

    @property
    def is_probability(self) -> bool:
        """Whether the signal is a probability, and not an expected error."""
        return self.adjustment is None

    def count_rows(
        self, dataset: Dataset, assign_periods: Callable[[Rows], Ints], period_columns: Sequence[str], period_count: int
    ) -> Ints:
        """Return the unlabeled deploy rows that have a prediction, with shape (periods, bins), in one pass."""
        count = partial(
            _count_partition,
            replace(self, adjustment=None),
            dataset.layout.parts_of("deploy"),
            assign_periods,
            period_count,
        )
        return dataset.fold(count, sum_elementwise, {self.target.name, *self.signal_columns, *period_columns})

    def estimate_scores(self, counts: Ints, subsets: list[Ints], seed: int) -> list[dict[str, ScoreInterval]]:
        """Return the scores of each row of `counts` (periods, bins), with 95% prediction intervals.

        `subsets` index the sampled unlabeled rows of each period.
        """
        inputs = self.transform(self.bin_signals)
        draws = self.curve.draw_totals(inputs, counts, DRAW_COUNT, self.design_effect, seed)
        totals = np.concatenate([(counts * self.curve.predict(inputs))[None], draws])
        if self.adjustment:
            losses = totals.sum(axis=-1) / np.maximum(counts.sum(axis=-1), 1)
            losses += self.adjustment.draw_means(subsets, DRAW_COUNT, self.design_effect, seed + 1)
            name, max_loss = ("error rate", 1) if self.curve.is_binary else ("mean squared error", np.inf)
            scores = {name: np.clip(losses, 0, max_loss)}
        else:
            brier_scores = compute_binned_brier_score(totals, counts, self.bin_signals)
            scores = {"AUC": compute_binned_auc(totals, counts), "Brier score": brier_scores}
        return [
            {name: interval for name, values in scores.items() if (interval := _summarize_draws(values[:, period]))}
            for period in range(len(counts))
        ]

    def is_contradicted(self, rows: Rows, is_inverted: bool) -> bool:
        """Return whether the outcomes of `rows`, if any, disagree with the curve by more than the error of both."""
        rows = rows.take(~np.isnan(self.target.read_values(rows)) & ~rows.is_missing(self.column))
        if len(rows) < MIN_CALIBRATION_ROWS:
            return False
        responses = self.target.read_values(rows)
        if not self.is_probability:
            errors = read_saved_predictions(rows, self.column, self.target, is_inverted).squared_errors
            responses = np.sign(errors) if self.curve.is_binary else errors
        bins = np.searchsorted(self.edges, self.read_signals(rows), "right")
        counts, observed = (np.bincount(bins, weights, len(self.bin_signals)) for weights in (None, responses))
        inputs = self.transform(self.bin_signals)
        draws = self.curve.draw_totals(inputs, counts[None].astype(np.int64), DRAW_COUNT, self.design_effect, 0)[:, 0]
        # The level of the outcomes, and their slope along the signal.
        contrasts = np.column_stack([np.ones(len(inputs)), inputs - np.average(inputs, weights=counts)])
        expected = draws @ contrasts
        return bool(
            (np.abs(observed @ contrasts - expected.mean(axis=0)) > MISFIT_Z_SCORE * expected.std(axis=0)).any()
        )


def _count_partition(
    estimator: ScoreEstimator,
    segments: tuple[int, ...],
    assign_periods: Callable[[Rows], Ints],
    period_count: int,
    rows: Rows,
) -> Ints:
    rows = rows.take(
        rows.is_in_segments(segments) & rows.is_missing(estimator.target.name) & ~rows.is_missing(estimator.column)
    )
    bin_count = len(estimator.bin_signals)
    if not len(rows):
        return np.zeros((period_count, bin_count), np.int64)
    cells = assign_periods(rows) * bin_count + np.searchsorted(estimator.edges, estimator.read_signals(rows), "right")
    return np.bincount(cells, minlength=period_count * bin_count).reshape(period_count, bin_count)


def _summarize_draws(values: Floats) -> ScoreInterval | None:
    """The first of `values` is the expected score. Return None if it, or a tenth of the draws, is undefined."""
    if not np.isfinite(values[0]) or np.isfinite(values).mean() < 0.9:
        return None
    low, high = np.quantile(values[1:][np.isfinite(values[1:])], [0.025, 0.975], method="weibull")
    bounded = values[0], min(low, values[0]), max(high, values[0])
    return ScoreInterval(*(float(f"{value:.{SCORE_DIGITS}g}") for value in bounded))


def fit_score_estimator(
    model: str, held_out: PredictionSet, features: Sequence[Column], unlabeled_rows: Rows, evaluator: Evaluator
) -> ScoreEstimator:
    """Calibrate `model` on `held_out`, all of whose rows it predicts. Raises `UnavailableError` with too few errors."""
    dataset, target, name = evaluator.dataset, evaluator.target, evaluator.spec.predictions[model]
    predictions, is_binary = held_out.predictions[model], target.task != "numeric"
    is_probability = target.task == "binary" and not np.isin(predictions.values, (0, 1)).all()
    responses = predictions.squared_errors
    if is_binary:
        responses = held_out.target_values if is_probability else np.sign(responses)
    if np.count_nonzero(responses) < MIN_OUTCOME_ROWS or (is_binary and (responses == 0).sum() < MIN_OUTCOME_ROWS):
        outcomes = "rows of each class" if is_probability else "wrong and right predictions"
        raise UnavailableError(f"calibration needs {MIN_OUTCOME_ROWS} held-out {outcomes}")
    if responses.max() > MAX_SQUARED_ERROR:
        raise UnavailableError(f"the held-out errors of {name} are too large to compute with")
    reader: _PredictionReader | _ErrorModel
    transform: Callable[[Floats], Floats]
    if is_probability:
        labeled_row = dataset.fetch(held_out.positions[:1], [target.name])
        reader = _PredictionReader(name, target, evaluator.is_inverted(name), labeled_row)
        signals, columns, transform = predictions.values, [name], _compute_logits
    else:
        inputs = [*features, evaluator.columns.get()[name]]
        rows = dataset.fetch(held_out.positions, columns := [column.name for column in inputs])
        rows = rows.take(np.searchsorted(rows.positions, held_out.positions))
        reader = _fit_error_model(rows, inputs, np.sqrt(responses), evaluator.seed)
        signals, transform = reader(rows), partial(_compute_shifted_logs, float(np.sqrt(responses).mean()))
    curve = fit_calibration_curve(transform(signals), responses, is_binary)
    residuals, adjustment = responses - curve.predict(transform(signals)), None
    if isinstance(reader, _ErrorModel):
        reference, current = map(reader.encoder.encode_rows, (rows, unlabeled_rows))
        adjustment = RegressionAdjustment.fit(reference, residuals, current, reader.encoder.is_categorical)
    clustered, independent = (compute_margin_of_error(residuals, ids, 0.025) for ids in (held_out.clusterings, []))
    design_effect = (clustered / independent) ** 2 if independent else 1.0
    binning = _bin_signals(signals)
    return ScoreEstimator(name, target, reader, tuple(columns), *binning, transform, curve, design_effect, adjustment)


def _fit_error_model(rows: Rows, inputs: Sequence[Column], errors: Floats, seed: int) -> _ErrorModel:
    encoder, halves = fit_feature_encoder(inputs, rows), _assign_halves(rows, seed)
    subsets = (subsample_evenly(np.flatnonzero(halves != half), MAX_FIT_ROWS) for half in range(2))
    regressors = [
        fit_regressor(encoder.encode_rows(rows.take(indices)), encoder.is_categorical, errors[indices, None], seed)
        for indices in subsets
    ]
    return _ErrorModel(encoder, regressors, seed)


def _compute_logits(probabilities: Floats) -> Floats:
    clipped = np.clip(probabilities, MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    return np.log(clipped / (1 - clipped))


def _compute_shifted_logs(mean_error: float, errors: Floats) -> Floats:
    """An expected error may be zero, so a tenth of the mean is added."""
    return np.log(errors / mean_error + 0.1)


def _bin_signals(signals: Floats) -> tuple[Floats, Floats]:
    """Return the edges, and each bin's mean held-out signal, or else its midpoint."""
    fractions = np.linspace(0, 1, BIN_COUNT + 1)[:-1]
    low, high = signals.min(), np.nextafter(signals.max(), np.inf)
    edges = np.unique([*np.quantile(signals, fractions, method="lower"), *(low + fractions * (high - low)), high])
    bins = np.searchsorted(edges, signals, "right")
    counts, sums = (np.bincount(bins, weights, len(edges) + 1) for weights in (None, signals))
    midpoints = np.concatenate([edges[:1], (edges[:-1] + edges[1:]) / 2, edges[-1:]])
    return edges, np.where(counts > 0, sums / np.maximum(counts, 1), midpoints)
