"""Histogram gradient boosting for squared error, on a few thousand rows.

It follows scikit-learn's `HistGradientBoostingRegressor`, whose import takes ten times as long as such a fit.
"""

from math import ceil

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import Floats, Ints, Matrix, find_run_starts

# A few shallow trees capture what a linear model misses, and a strong penalty keeps them from fitting noise.
MAX_TREES = 30
MAX_LEAVES = 8
MAX_BINS = 32
MIN_LEAF_ROWS = 20
LEARNING_RATE = 0.3
L2_PENALTY = 20
# Boosting stops when this many trees have not lowered the loss on this fraction of the rows.
MAX_TREES_WITHOUT_GAIN = 3
VALIDATION_FRACTION = 0.2
# Smaller relative differences, between two gains or two sums of weights, are floating-point error.
RELATIVE_TOLERANCE = 1e-12


class _Tree(Struct, frozen=True):
    # Each is a (leaf, column, threshold). The rows of the leaf that exceed the threshold form the next leaf.
    splits: list[tuple[int, int, np.float64]]
    leaf_values: Floats

    def predict(self, columns: Floats) -> Floats:
        leaf_ids = np.zeros(columns.shape[1], np.int8)
        for new_leaf, (leaf, column, threshold) in enumerate(self.splits, 1):
            leaf_ids += ((leaf_ids == leaf) & (columns[column] > threshold)) * np.int8(new_leaf - leaf)
        return self.leaf_values.take(leaf_ids)


class BoostedTrees(Struct, frozen=True):
    """A fitted sum of trees."""

    intercept: float
    trees: tuple[_Tree, ...]

    def predict(self, inputs: Matrix) -> Floats:
        """Return one prediction per row of `inputs`."""
        columns, predictions = np.ascontiguousarray(inputs.T, float), np.full(len(inputs), self.intercept)
        for tree in self.trees:
            predictions += tree.predict(columns)
        return predictions


def fit_boosted_trees(inputs: Matrix, targets: Floats, weights: Floats, seed: int) -> BoostedTrees:
    """Fit `targets` on `inputs`, which has shape (rows, columns) and no NaN. `weights` must be positive."""
    split_seed = np.random.RandomState(seed).randint(np.iinfo(np.uint32).max, dtype=np.uint64)
    order = np.random.RandomState(split_seed).permutation(len(targets))
    columns, targets, weights = inputs[order].T.astype(float, order="C"), targets[order], weights[order]
    validation_count = ceil(VALIDATION_FRACTION * len(order))
    validation, train = slice(validation_count), slice(validation_count, None)
    grower = _TreeGrower(columns[:, train], weights[train])
    intercept = float(np.average(targets[train], weights=weights[train]))
    residuals, trees = targets - intercept, list[_Tree]()
    losses = [weights[validation] @ residuals[validation] ** 2]
    while len(trees) < MAX_TREES:
        trees.append(grower.grow_tree(residuals[train]))
        residuals -= trees[-1].predict(columns)
        losses.append(weights[validation] @ residuals[validation] ** 2)
        recent_losses = losses[-MAX_TREES_WITHOUT_GAIN - 1 :]
        if len(trees) >= MAX_TREES_WITHOUT_GAIN and min(recent_losses) == recent_losses[0]:
            break
    return BoostedTrees(intercept, tuple(trees))


def _find_thresholds(values: Floats, weights: Floats) -> Floats:
    """Return the midpoints of the distinct `values` if they are few, and otherwise weighted quantiles."""
    order = np.argsort(values)
    values, cumulative = values[order], np.cumsum(weights[order])
    if len(distinct := values[find_run_starts(values)]) <= MAX_BINS:
        return (distinct[:-1] + distinct[1:]) / 2
    levels = cumulative[-1] * np.arange(1, MAX_BINS) / MAX_BINS
    lower, upper = (np.searchsorted(cumulative, levels * (1 + sign * RELATIVE_TOLERANCE)) for sign in (-1, 1))
    return np.unique((values[lower] + values[upper]) / 2)


class _TreeGrower:
    """Grows trees best leaf first. A leaf's sums of rows, weights and residuals are cumulative over the bins."""

    def __init__(self, columns: Floats, weights: Floats) -> None:
        self._columns, self._weights, self._is_weighted = columns, weights, bool((weights != 1).any())
        self._thresholds = [_find_thresholds(values, weights) for values in columns]
        bin_ids = [np.searchsorted(*pair) for pair in zip(self._thresholds, columns, strict=True)]
        # Shape (rows, columns): an index into the flattened histogram.
        self._cells = np.column_stack(bin_ids) + np.arange(len(columns)) * MAX_BINS
        self._root_sizes = self._sum_sizes(self._cells, weights)

    def grow_tree(self, residuals: Floats) -> _Tree:
        weighted = residuals * self._weights
        leaf_rows: list[Ints] = [np.arange(len(residuals))]
        leaf_sums = [np.array([*self._root_sizes, _sum_by_bin(self._cells, weighted)])]
        best_splits, splits = [_find_best_split(leaf_sums[0])], list[tuple[int, int, np.float64]]()
        while len(leaf_rows) < MAX_LEAVES:
            leaf = max(range(len(best_splits)), key=lambda index: best_splits[index][0])
            gain, column, bin_id = best_splits[leaf]
            if gain <= 0:
                break
            splits.append((leaf, column, threshold := self._thresholds[column][bin_id]))
            is_above = self._columns[column][leaf_rows[leaf]] > threshold
            lower, upper = leaf_rows[leaf][~is_above], leaf_rows[leaf][is_above]
            # Only the smaller child is summed. The other is the parent less that.
            smaller = min(lower, upper, key=len)
            cells = self._cells.take(smaller, axis=0)
            sums = np.array([*self._sum_sizes(cells, self._weights[smaller]), _sum_by_bin(cells, weighted[smaller])])
            other_sums = leaf_sums[leaf] - sums
            lower_sums, upper_sums = (sums, other_sums) if smaller is lower else (other_sums, sums)
            leaf_rows[leaf], leaf_sums[leaf], best_splits[leaf] = lower, lower_sums, _find_best_split(lower_sums)
            leaf_rows.append(upper)
            leaf_sums.append(upper_sums)
            best_splits.append(_find_best_split(upper_sums))
        _, weights, totals = np.array([sums[:, 0, -1] for sums in leaf_sums]).T
        return _Tree(splits, LEARNING_RATE * totals / (weights + L2_PENALTY))

    def _sum_sizes(self, cells: Ints, weights: Floats) -> tuple[Floats, Floats]:
        row_counts = _sum_by_bin(cells, None)
        return row_counts, _sum_by_bin(cells, weights) if self._is_weighted else row_counts


def _sum_by_bin(cells: Ints, values: Floats | None) -> Floats:
    """Return the sums of `values`, or the row counts, up to each bin. The shape is (columns, `MAX_BINS`)."""
    column_count = cells.shape[1]
    sums = np.bincount(cells.ravel(), None if values is None else values.repeat(column_count), column_count * MAX_BINS)
    return np.asarray(sums.reshape(column_count, MAX_BINS).cumsum(axis=1), float)


def _find_best_split(sums: Floats) -> tuple[float, int, int]:
    """Return the gain, column and last lower bin of a leaf's best split. The gain is 0 if it has none."""
    (row_counts, weights, totals), (row_count, weight, total) = sums, sums[:, 0, -1].tolist()
    scores = totals**2 / (weights + L2_PENALTY) + (total - totals) ** 2 / (weight + L2_PENALTY - weights)
    scores *= (row_counts >= MIN_LEAF_ROWS) & (row_counts <= row_count - MIN_LEAF_ROWS)
    best_score = float(scores.max())
    column, bin_id = divmod(int((scores >= best_score * (1 - RELATIVE_TOLERANCE)).argmax()), MAX_BINS)
    return max(best_score - total**2 / (weight + L2_PENALTY), 0), column, bin_id
