"""The standardized columns in which SMOTE is sought, and the nearest neighbors of a few rows in them."""

from collections.abc import Sequence
from functools import partial
from itertools import compress

import numpy as np
from msgspec import Struct

from leakcheck.analysis.preprocessing.collinearity import find_nearest_neighbors
from leakcheck.analysis.preprocessing.fit_scopes import NumericFeatures
from leakcheck.stats.arrays import Bools, Floats, Ints, subsample_evenly
from leakcheck.stats.blockwise import BLOCK_VALUES, iter_block_slices, mask_run_starts
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows, concatenate_rows
from leakcheck.tables.target import Target

# Collinearity is tested in this many columns. Any one that was computed after oversampling would hide it.
MAX_TESTED_COLUMNS = 10
# In a few columns of a wide table, a row's endpoints are not among its nearest neighbors. So neighbors are sought in up
# to this many columns, as far as the table has at most this many values in them.
MAX_COLUMNS = 100
MAX_SEARCHED_VALUES = 2_000_000
# A column's standard deviation must be this many times its error bound for collinearity to be detectable.
MIN_RESOLUTION = 30
# The resolution is estimated from this many values.
RESOLUTION_SAMPLE_SIZE = 2_000
NEIGHBOR_COUNT = 60
# An upper bound on the error of a squared distance in float32, relative to the squared norms of its two points.
FLOAT32_DISTANCE_ERROR = 1e-5


class FeatureSpace(Struct, frozen=True):
    """The standardized columns in which neighbors are sought. Collinearity is tested in the first of them."""

    names: tuple[str, ...]
    centers: Floats
    scales: Floats
    target: Target

    @property
    def metric_weights(self) -> Floats:
        """The factors of the coordinates in two metrics, of standardized and of original units."""
        return np.array([np.ones(len(self.scales)), self.scales / self.scales.max()])

    def compute_points(self, rows: Rows) -> Floats:
        """Return the standardized coordinates of `rows`, with shape (rows, columns)."""
        return (np.array([rows.get_numbers(name) for name in self.names]).T - self.centers) / self.scales

    def compute_errors(self, features: NumericFeatures, values: Floats) -> Floats:
        """Return the standardized error bounds of the saved `values`, which have shape (rows, columns)."""
        columns = zip(self.names, values.T, strict=True)
        errors = np.array([features.precisions[name].compute_error_bound(column) for name, column in columns]).T
        # An oversampler that preserves an integer dtype truncates instead of rounding, which doubles the error.
        scaled: Floats = errors * [1 + features.is_integer(name) for name in self.names] / self.scales + 1e-9
        return scaled

    def select_class_rows(self, rows: Rows, target_value: float) -> Rows:
        """Return the rows that have `target_value` and finite coordinates."""
        class_rows = rows.select_columns(self.names).take(self.target.read_values(rows) == target_value)
        return class_rows.take(np.all([np.isfinite(class_rows.get_numbers(name)) for name in self.names], axis=0))


def build_feature_space(features: NumericFeatures, target: Target) -> FeatureSpace | None:
    """Select the columns with the highest resolution, or return None if fewer than two are usable.

    Oversamplers reject missing values, so columns that have any are excluded.
    """
    column_stats: dict[str, tuple[float, float, float, float]] = {}
    indices = subsample_evenly(np.arange(len(features.sample.rows)), RESOLUTION_SAMPLE_SIZE)
    for block_names, block in features.iter_blocks(list(features.bounds), indices):
        is_complete = np.isfinite(block).all(axis=1)
        values = np.sort(block[is_complete])
        statistics = values.mean(axis=1), values.std(axis=1), mask_run_starts(values).sum(axis=1)
        for name, column, mean, scale, distinct_count in zip(
            compress(block_names, is_complete), values, *statistics, strict=True
        ):
            if scale:
                error = features.precisions[name].compute_error_bound(np.asarray(max(-column[0], column[-1])))
                resolution = float(scale / error)
                column_stats[name] = (min(resolution, 1e6) * distinct_count, resolution, mean, scale)
    names = [name for name in column_stats if column_stats[name][1] >= MIN_RESOLUTION]
    names.sort(key=lambda name: -column_stats[name][0])
    # A vector beside numeric columns may not have been given to the oversampler.
    if len(stored_names := [name for name in names if name not in features.vector_names]) >= 2:
        names = stored_names
    names = names[: np.clip(MAX_SEARCHED_VALUES // features.dataset.table.row_count, MAX_TESTED_COLUMNS, MAX_COLUMNS)]
    if len(names) < 2:
        return None
    _, _, centers, scales = np.array([column_stats[name] for name in names]).T
    return FeatureSpace(tuple(names), centers, scales, target)


def find_neighbor_indices(space: FeatureSpace, points: Floats, probes: Floats, count: int = NEIGHBOR_COUNT) -> Ints:
    """Search in both metrics, since the oversampler may have used either."""
    return np.hstack(
        [find_nearest_neighbors(points * weights, probes * weights, count) for weights in space.metric_weights]
    )


def fetch_neighbor_rows(
    dataset: Dataset,
    sample_rows: Rows,
    space: FeatureSpace,
    target_value: float,
    segment_ids: Sequence[int],
    probes: Floats,
) -> Rows:
    """Return the rows of one class in `segment_ids` that are among the nearest neighbors of any of `probes`."""
    sampled = space.select_class_rows(sample_rows, target_value)
    sampled = sampled.take(sampled.is_in_segments(segment_ids))
    if len(sample_rows) == dataset.segment_sizes.sum():
        return _select_neighbor_rows(space, probes, sampled)
    # The neighbors in the sample bound the distance of those in the table.
    points, squared_radii = space.compute_points(sampled), np.full((2, len(probes)), np.inf)
    if len(points) > NEIGHBOR_COUNT:
        farthest = find_neighbor_indices(space, points, probes)[:, NEIGHBOR_COUNT - 1 :: NEIGHBOR_COUNT].T
        squared_radii = (((points[farthest] - probes) * space.metric_weights[:, None]) ** 2).sum(axis=2)
    search = partial(_select_partition_neighbors, space, target_value, segment_ids, probes, squared_radii)
    neighbors: Rows = dataset.fold(search, partial(_merge_neighbors, space, probes), [*space.names, space.target.name])
    return neighbors


def _select_partition_neighbors(
    space: FeatureSpace,
    target_value: float,
    segment_ids: Sequence[int],
    probes: Floats,
    squared_radii: Floats,
    rows: Rows,
) -> Rows:
    indices = np.flatnonzero((space.target.read_values(rows) == target_value) & rows.is_in_segments(segment_ids))
    nearby_rows = rows.take(indices[_mask_nearby_rows(space, probes, squared_radii, rows, indices)])
    return _select_neighbor_rows(space, probes, space.select_class_rows(nearby_rows, target_value))


@np.errstate(over="ignore", invalid="ignore")
def _mask_nearby_rows(space: FeatureSpace, probes: Floats, squared_radii: Floats, rows: Rows, indices: Ints) -> Bools:
    """Return a mask of `indices` that includes every row within a radius of a probe. It takes one float32 product."""
    dimension, squared_weights = len(space.names), space.metric_weights**2
    # The coordinates of the rows, then their squared norm in each metric.
    terms = np.empty((dimension + 2, len(indices)), np.float32)
    for index, name in enumerate(space.names):
        terms[index] = (rows.get_numbers(name).take(indices) - space.centers[index]) * (1 / space.scales[index])
    norm_weights = squared_weights * (1 - FLOAT32_DISTANCE_ERROR)
    terms[dimension:] = norm_weights.astype(np.float32) @ terms[:dimension] ** 2
    # There is one row for each metric and probe.
    probe_factors = (-2 * squared_weights[:, None] * probes).reshape(-1, dimension)
    factors = np.hstack([probe_factors, np.eye(2).repeat(len(probes), axis=0)])
    limits = (squared_radii - norm_weights @ probes.T**2).reshape(-1, 1)
    factors, limits = factors.astype(np.float32), limits.astype(np.float32)
    is_far = np.empty(len(indices), bool)
    for block in iter_block_slices(len(indices), len(factors), 4 * BLOCK_VALUES):
        is_far[block] = (factors @ terms[:, block] > limits).all(axis=0)
    return ~is_far


def _merge_neighbors(space: FeatureSpace, probes: Floats, partials: list[Rows]) -> Rows:
    return _select_neighbor_rows(space, probes, concatenate_rows(partials))


def _select_neighbor_rows(space: FeatureSpace, probes: Floats, rows: Rows) -> Rows:
    return rows.take(np.unique(find_neighbor_indices(space, space.compute_points(rows), probes)))
