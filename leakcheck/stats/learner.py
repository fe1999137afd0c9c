"""A fast regressor for any table: ridge regression, then trees on its residuals.

It minimizes squared error. `targets` has one column for a numeric or binary target, and otherwise one per class,
so for classification that error is the Brier score.
"""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
from msgspec import Struct
lazy from sklearn.tree import ExtraTreeRegressor
lazy from threadpoolctl import ThreadpoolController

from leakcheck.stats.additive import bin_columns, compute_bin_gains, select_top_columns
from leakcheck.stats.arrays import Bools, Floats, Ints, Matrix, argsort_descending
from leakcheck.stats.boosting import BoostedTrees, fit_boosted_trees
from leakcheck.stats.ridge import fit_ridge

# A fit keeps only the most informative columns and categories, which bounds its cost on wide tables.
MAX_COLUMNS = 40
MAX_INDICATORS = 100
# The linear model clips this fraction of each tail, so that a few outliers cannot dominate it.
WINSORIZED_FRACTION = 0.002
# Boosting holds out rows for early stopping, which a smaller sample cannot spare.
MIN_BOOSTING_ROWS = 400


class _ExtraTrees:
    """Extremely randomized trees, equal to `ExtraTreesRegressor` on finite float32 input.

    It skips input validation and `Parallel`, so threads can fit it without `WARNING_FILTERS_LOCK`.
    """

    def __init__(
        self, inputs: Matrix, targets: Floats, weights: Floats, tree_count: int, min_samples_leaf: int, seed: int
    ) -> None:
        seeds = np.random.RandomState(seed).randint(np.iinfo(np.int32).max, size=tree_count)
        self._trees = [
            ExtraTreeRegressor(max_features=0.4, min_samples_leaf=min_samples_leaf, random_state=tree_seed)
            for tree_seed in seeds.tolist()
        ]
        # Equal weights would only put scikit-learn on a slower code path.
        sample_weight = weights if np.ptp(weights) else None
        for tree in self._trees:
            tree.fit(inputs, targets, sample_weight, check_input=False)

    def predict(self, inputs: Matrix) -> Floats:
        total = sum(tree.predict(inputs, check_input=False) for tree in self._trees)
        return np.asarray(total) / len(self._trees)


class _LinearTransform(Struct, frozen=True):
    """Builds the linear model's inputs: standardized numbers, category and missing indicators, and a constant."""

    numeric_columns: Ints
    lows: Matrix
    highs: Matrix
    means: Matrix
    stds: Matrix
    # For each indicator: its column, and the code that it tests for, which is -1 for a missing value.
    indicator_columns: Ints
    indicator_codes: Matrix
    is_categorical: Bools

    def __call__(self, matrix: Matrix) -> Matrix:
        numbers = (np.clip(matrix[:, self.numeric_columns], self.lows, self.highs) - self.means) / self.stds
        numbers[np.isnan(numbers)] = 0
        indicators = _compute_codes(matrix, self.is_categorical)[:, self.indicator_columns] == self.indicator_codes
        return np.hstack([numbers, indicators, np.ones((len(matrix), 1), np.float32)], dtype=np.float32)


class RidgeTreeRegressor(Struct, frozen=True):
    """A fitted ridge regression plus trees on its residuals. Predictions are clipped to the training range."""

    # The columns of the feature matrix that the model reads.
    selected_columns: Ints
    linear_transform: _LinearTransform
    coefficients: Floats
    trees: _ExtraTrees | BoostedTrees
    target_mins: Floats
    target_maxes: Floats

    def predict(self, matrix: Matrix) -> Floats:
        """Return predictions of shape (rows, targets)."""
        return self.predict_from_selected(matrix[:, self.selected_columns])

    def predict_from_selected(self, matrix: Matrix) -> Floats:
        """Like `predict`, for a `matrix` that has only the `selected_columns`."""
        if not len(matrix):
            return np.empty((0, len(self.target_mins)))
        with limit_to_one_thread():
            linear_predictions = self.linear_transform(matrix) @ self.coefficients
            corrections = self.trees.predict(_build_tree_inputs(matrix, linear_predictions)).reshape(len(matrix), -1)
        scale = _compute_scale(self.target_mins, self.target_maxes)
        predictions: Floats = self.target_mins + (linear_predictions + corrections) * scale
        return predictions.clip(self.target_mins, self.target_maxes)


def limit_to_one_thread() -> AbstractContextManager[object]:
    """Limit BLAS to one thread. Small fits gain nothing from more, which busy-wait on a loaded machine."""
    limit: AbstractContextManager[object] = _get_threadpool_controller().limit(limits=1)
    return limit


def fit_regressor(
    matrix: Matrix,
    is_categorical: Bools,
    targets: Floats,
    seed: int,
    is_fully_grown: bool = False,
    row_weights: Floats | None = None,
) -> RidgeTreeRegressor:
    """Fit `targets`, of shape (rows, targets), on `matrix`, which has NaN for a missing value.

    With `is_fully_grown`, the trees are fully grown, so they benefit from duplicated rows as a random forest does.
    """
    target_mins, target_maxes = targets.min(axis=0), targets.max(axis=0)
    # Trees use float32, which would lose precision at a large offset and overflow at a large scale.
    targets = (targets - target_mins) / _compute_scale(target_mins, target_maxes)
    row_weights = np.ones(len(matrix)) if row_weights is None else row_weights / row_weights.mean()
    selected_columns = _select_informative_columns(matrix, is_categorical, targets)
    matrix = matrix[:, selected_columns]
    transform = _fit_linear_transform(matrix, is_categorical[selected_columns], targets)
    with limit_to_one_thread():
        inputs = transform(matrix)
        coefficients = fit_ridge(inputs, targets, row_weights)
        linear_predictions = inputs @ coefficients
        tree_inputs = _build_tree_inputs(matrix, linear_predictions)
        trees = _fit_trees(tree_inputs, targets - linear_predictions, row_weights, seed, is_fully_grown)
    return RidgeTreeRegressor(selected_columns, transform, coefficients, trees, target_mins, target_maxes)


def _compute_scale(target_mins: Floats, target_maxes: Floats) -> float:
    return float((target_maxes - target_mins).max()) or 1.0


def _fit_trees(
    inputs: Matrix, targets: Floats, weights: Floats, seed: int, is_fully_grown: bool
) -> _ExtraTrees | BoostedTrees:
    row_count, target_count = targets.shape
    if is_fully_grown:
        return _ExtraTrees(inputs, targets, weights, tree_count=30, min_samples_leaf=1, seed=seed)
    if target_count > 1 or row_count < MIN_BOOSTING_ROWS:
        min_samples_leaf = max(3, round(row_count**0.5 / 3))
        return _ExtraTrees(inputs, targets, weights, tree_count=15, min_samples_leaf=min_samples_leaf, seed=seed)
    return fit_boosted_trees(inputs, targets[:, 0], weights, seed)


def _build_tree_inputs(matrix: Matrix, linear_predictions: Floats) -> Matrix:
    """Append `linear_predictions`, so that trees can fit a nonlinear link. Missing values sort below all others."""
    return np.hstack([np.where(np.isnan(matrix), np.float32(-1e16), matrix), linear_predictions], dtype=np.float32)


@cache
def _get_threadpool_controller() -> Any:
    """It sees the libraries that are loaded at the first call, which include NumPy's BLAS."""
    return ThreadpoolController()


def _select_informative_columns(matrix: Matrix, is_categorical: Bools, targets: Floats) -> Ints:
    if matrix.shape[1] <= MAX_COLUMNS:
        return np.arange(matrix.shape[1])
    return np.sort(select_top_columns(bin_columns(matrix, is_categorical), targets, MAX_COLUMNS))


def _compute_codes(matrix: Matrix, is_categorical: Bools) -> Matrix:
    """Return -1 for a missing value, the code for a category, and 0 for a number."""
    return np.where(np.isnan(matrix), np.float32(-1), matrix * is_categorical)


def _fit_linear_transform(matrix: Matrix, is_categorical: Bools, targets: Floats) -> _LinearTransform:
    is_missing = np.isnan(matrix)
    numeric_columns = np.flatnonzero(~is_categorical & ~is_missing.all(axis=0))
    sorted_values = np.sort(matrix[:, numeric_columns], axis=0)
    present_counts = len(matrix) - is_missing.sum(axis=0)[numeric_columns]
    tail_counts = (present_counts * WINSORIZED_FRACTION).astype(int)
    lows, highs = sorted_values[[tail_counts, present_counts - 1 - tail_counts], np.arange(len(numeric_columns))]
    clipped = np.clip(sorted_values, lows, highs).astype(np.float64)
    means, stds = np.nanmean(clipped, axis=0), np.nanstd(clipped, axis=0)

    coded_columns = np.flatnonzero(is_categorical | is_missing.any(axis=0))
    codes = _compute_codes(matrix[:, coded_columns], is_categorical[coded_columns]).T.astype(np.int64) + 1
    gains = compute_bin_gains(codes, targets - targets.mean(axis=0))
    best_cells = argsort_descending(gains.ravel())[: min(MAX_INDICATORS, np.count_nonzero(gains))]
    coded_indices, bin_ids = np.divmod(best_cells, gains.shape[1])
    return _LinearTransform(
        numeric_columns,
        lows,
        highs,
        means.astype(np.float32),
        np.where(stds > 1e-20, stds, 1).astype(np.float32),
        coded_columns[coded_indices],
        (bin_ids - 1).astype(np.float32),
        is_categorical,
    )
