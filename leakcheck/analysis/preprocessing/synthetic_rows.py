"""Tells the rows that SMOTE generated from the original ones: a generated row lies between two rows of its class."""

from collections.abc import Callable, Collection

import numpy as np
from numpy.typing import NDArray

from leakcheck.analysis.preprocessing.feature_space import (
    MAX_TESTED_COLUMNS,
    NEIGHBOR_COUNT,
    FeatureSpace,
    find_neighbor_indices,
)
from leakcheck.analysis.preprocessing.fit_scopes import NumericFeatures
from leakcheck.execution.workers import map_in_threads
from leakcheck.stats.arrays import Bools, Floats, Ints, subsample_evenly
from leakcheck.stats.learner import limit_to_one_thread
from leakcheck.tables.rows import Rows

# The neighbor search is quadratic. A sample would not do, since it omits the rows that a row lies between.
MAX_ROW_COUNT = 30_000
# These bound the memory of the distances, and of the products of each row's neighbors.
SEARCH_CHUNK_SIZE = 128
CHUNK_SIZE = 32
# Each pass tests the rows that are left. It has a neighbor count, and searches all rows or only those left. The first
# is cheap and settles most rows. The last finds the far endpoint of a row whose nearest neighbors are all on one side.
SEARCH_PASSES = ((NEIGHBOR_COUNT // 5, True), (NEIGHBOR_COUNT, True), (2 * NEIGHBOR_COUNT, False))
# In standard deviations. With a smaller error bound, floating-point cancellation would dominate the distances.
MIN_ERROR = 1e-5
# A neighbor has a direction only if it is this many times the tolerance away.
MIN_SEPARATION_FACTOR = 2
# This many rows of the other classes are tested. If more than this fraction seem generated, the columns are too few
# or too coarse to tell.
CONTROL_ROW_COUNT = 256
MAX_CONTROL_FRACTION = 0.1


def find_synthetic_rows(
    rows: Rows, features: NumericFeatures, space: FeatureSpace, oversampled_classes: Collection[float]
) -> Bools | None:
    """Return the mask of the generated `rows`, or None if chance would put many original rows in it."""
    points, y = space.compute_points(rows), space.target.read_values(rows)
    is_finite = np.isfinite(points).all(axis=1)
    magnitudes = np.abs(points[is_finite] * space.scales + space.centers).max(axis=0, keepdims=True)
    errors = np.maximum(space.compute_errors(features, magnitudes)[0, :MAX_TESTED_COLUMNS], MIN_ERROR)
    control_indices = np.flatnonzero(is_finite & ~np.isin(y, list(oversampled_classes)))
    probes = points[subsample_evenly(control_indices, CONTROL_ROW_COUNT)]
    if not len(probes):
        return None
    if _is_between(space, probes, points[control_indices], errors, NEIGHBOR_COUNT).mean() > MAX_CONTROL_FRACTION:
        return None
    is_synthetic = np.zeros(len(rows), bool)
    for target_value in oversampled_classes:
        is_in_class = is_finite & (y == target_value)
        for neighbor_count, searches_all_rows in SEARCH_PASSES:
            indices = np.flatnonzero(is_in_class & ~is_synthetic)
            candidates = points[is_in_class] if searches_all_rows else points[indices]
            is_synthetic[indices] = _is_between(space, points[indices], candidates, errors, neighbor_count)
        indices = np.flatnonzero(is_in_class & ~is_synthetic)
        is_synthetic[indices] = _is_copy(space, points[indices], errors)
    return is_synthetic


def _is_between(space: FeatureSpace, probes: Floats, points: Floats, errors: Floats, neighbor_count: int) -> Bools:
    """Return whether each of `probes` is within the rounding `errors` of a segment between two of `points`."""
    squared_tolerance = _compute_tolerance(errors) ** 2

    def test_chunk(_: Ints, offsets: Floats) -> Bools:
        products = offsets @ offsets.transpose(0, 2, 1)
        squared_norms = np.einsum("ijj->ij", products)
        # Few pairs of neighbors are on opposite sides of a probe.
        probe_ids, first_ids, second_ids = np.nonzero(products < 0)
        first, second = squared_norms[probe_ids, first_ids], squared_norms[probe_ids, second_ids]
        product = products[probe_ids, first_ids, second_ids]
        # The triangle's height over its base is twice its area divided by the base.
        is_on_line = first * second - product**2 <= squared_tolerance * (first + second - 2 * product)
        is_separated = np.minimum(first, second) > MIN_SEPARATION_FACTOR**2 * squared_tolerance
        return np.bincount(probe_ids[is_on_line & is_separated], minlength=len(offsets)) > 0

    return _test_neighbors(test_chunk, space, probes, points, errors, neighbor_count)


def _is_copy(space: FeatureSpace, points: Floats, errors: Floats) -> Bools:
    """Return whether each of `points` is too near an earlier one to have a direction from it.

    SMOTE generates such rows beside an endpoint, and between two equal rows. Two of them may be on opposite sides.
    """
    max_distance = 2 * MIN_SEPARATION_FACTOR * _compute_tolerance(errors)

    def find_first_near(indices: Ints, offsets: Floats) -> Ints:
        is_near = np.linalg.norm(offsets, axis=2) <= max_distance
        return np.asarray(np.where(is_near, indices, len(points)).min(axis=1))

    return _test_neighbors(find_first_near, space, points, points, errors, NEIGHBOR_COUNT) < np.arange(len(points))


def _compute_tolerance(errors: Floats) -> float:
    """In units of `errors`, a row and a segment are each off by at most 1 in each column."""
    return float(2 * len(errors) ** 0.5)


def _test_neighbors[Scalar: np.generic](
    test_chunk: Callable[[Ints, Floats], NDArray[Scalar]],
    space: FeatureSpace,
    probes: Floats,
    points: Floats,
    errors: Floats,
    neighbor_count: int,
) -> NDArray[Scalar]:
    """Apply `test_chunk` to the indices of the probes' nearest `points`, and their offsets in units of `errors`."""

    def search_chunk(searched: Floats) -> NDArray[Scalar]:
        neighbor_indices, results = find_neighbor_indices(space, points, searched, neighbor_count), []
        for start in range(0, len(searched), CHUNK_SIZE):
            chunk, indices = searched[start : start + CHUNK_SIZE], neighbor_indices[start : start + CHUNK_SIZE]
            results.append(
                test_chunk(indices, (points[indices, : len(errors)] - chunk[:, None, : len(errors)]) / errors)
            )
        return np.concatenate(results)

    chunks = (probes[start : start + SEARCH_CHUNK_SIZE] for start in range(0, len(probes), SEARCH_CHUNK_SIZE))
    with limit_to_one_thread():
        return np.concatenate(map_in_threads(search_chunk, chunks))
