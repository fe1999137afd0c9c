"""A test for whether a point is collinear with two of its neighbors, as the points that SMOTE generates are."""

import numpy as np

from leakcheck.stats.arrays import Floats, Ints, argsort_descending

# This many pairs of neighbors, those with the most parallel directions, are tested against the rounding errors.
MAX_CHECKED_PAIRS = 3
# The significance level of one point, after a Bonferroni correction for all pairs of its neighbors.
MAX_COLLINEAR_P_VALUE = 0.01
# Grid points are collinear at simple fractions of a segment, whereas SMOTE draws its fraction uniformly.
GRID_DENOMINATORS = np.arange(1, 13)
# If this fraction of the neighbors are on the line, the columns are linearly dependent.
MAX_COLLINEAR_FRACTION = 0.5
# Another neighbor is on the line if its cosine distance is at most this many times the pair's.
MAX_MISALIGNMENT_RATIO = 4
# Smaller differences between cosines are floating-point error.
COSINE_TOLERANCE = 1e-9
# Each of two values may be off by its error bound in either direction. This many bounds separate them for certain.
MIN_SEPARATION_FACTOR = 4
# At any precision, an interpolation fraction farther than this from a simple fraction is not on a grid.
GRID_TOLERANCE = 1e-3
# The search radius comes from this many points per requested neighbor, which leaves few candidates to sort.
BOUNDING_POINTS_PER_NEIGHBOR = 40


def find_nearest_neighbors(points: Floats, probes: Floats, count: int) -> Ints:
    """Return, for each of `probes`, the indices of its `count` nearest `points` by Euclidean distance."""
    if len(points) <= count:
        return np.tile(np.arange(len(points)), (len(probes), 1))
    distances = (-2 * probes) @ points.T
    distances += np.einsum("ij,ij->i", points, points)
    # The nearest points of a subsample bound the search radius, which avoids a selection over all points.
    subsample = distances[:, :: max(len(points) // (BOUNDING_POINTS_PER_NEIGHBOR * count), 1)]
    neighbor_indices = []
    for probe_distances, max_distance in zip(distances, np.partition(subsample, count, axis=1)[:, count], strict=True):
        candidates = np.flatnonzero(probe_distances <= max_distance)
        neighbor_indices.append(candidates[np.argsort(probe_distances[candidates], kind="stable")[:count]])
    return np.array(neighbor_indices, np.int64).reshape(len(probes), count)


def find_collinear_pair(point: Floats, neighbors: Floats, errors: Floats, origin: Floats) -> tuple[int, int] | None:
    """Return the indices of two `neighbors` that are significantly collinear with `point`, or None.

    The columns must have comparable scales. `errors` holds the error bound of each column. A line through
    `origin`, the row of zeros, does not count: normalizing rows, as TF-IDF does, puts equal counts on one.
    """
    offsets = neighbors - point
    eligible = np.flatnonzero((np.abs(offsets) > MIN_SEPARATION_FACTOR * errors).any(axis=1))
    if len(eligible) < 2:
        return None
    directions = offsets[eligible] / np.linalg.norm(offsets[eligible], axis=1, keepdims=True)
    cosines = np.abs(directions @ directions.T)
    cosines[np.diag_indices(len(eligible))] = 0
    partners = cosines.argmax(axis=1)
    best_cosines = cosines[np.arange(len(eligible)), partners]
    for first in argsort_descending(best_cosines)[: 2 * MAX_CHECKED_PAIRS : 2]:
        pair = int(eligible[first]), int(eligible[partners[first]])
        p_value = _compute_collinear_p_value(np.array([point, *neighbors[list(pair)]]), errors) * len(eligible) ** 2
        min_cosine = 1 - MAX_MISALIGNMENT_RATIO * (1 - best_cosines[first]) - COSINE_TOLERANCE
        is_aligned = cosines[first] >= min_cosine
        is_radial = abs(directions[first] @ (point - origin)) >= min_cosine * np.linalg.norm(point - origin)
        if p_value <= MAX_COLLINEAR_P_VALUE and is_aligned.mean() < MAX_COLLINEAR_FRACTION and not is_radial:
            return pair
    return None


def _compute_collinear_p_value(triple: Floats, errors: Floats) -> float:
    """Return the null probability that the middle of three points is this close to the line, or 1 if it is off it."""
    widths = np.ptp(triple, axis=0) / errors
    axis = int(widths.argmax())
    start, middle, end = triple[np.argsort(triple[:, axis])]
    fraction = (middle - start)[axis] / (end - start)[axis]
    fraction_error = 2 / widths[axis]
    if (np.abs(start + fraction * (end - start) - middle) > 2 * errors + fraction_error * np.abs(end - start)).any():
        return 1.0
    multiples = fraction * GRID_DENOMINATORS
    grid_distances = np.abs(multiples - np.rint(multiples)) / GRID_DENOMINATORS
    if grid_distances[0] <= 2 * fraction_error or grid_distances.min() <= min(fraction_error, GRID_TOLERANCE):
        return 1.0
    probabilities = MIN_SEPARATION_FACTOR / np.maximum(np.delete(widths, axis), 1) + 2 * fraction_error
    return float(np.prod(np.minimum(probabilities, 1)))
