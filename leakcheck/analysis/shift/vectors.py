"""Scores the rows of a vector column by direction and by isolation, and finds the region far from every known vector.

Half of the rows define each score, and the other half are scored, so a score is tested like a numeric column.
"""

from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.empty_regions import compute_conformal_threshold
from leakcheck.analysis.shift.joint_regions import FALSE_POSITIVE_RATE, MIN_CALIBRATION_ROWS, ScoredRegion
from leakcheck.analysis.shift.sample_pairs import SamplePair
from leakcheck.stats.arrays import Bools, Floats, Ints, Matrix, make_finite
from leakcheck.stats.neighbors import compute_squared_norms, find_nearest, iter_batches, iter_distance_scores
from leakcheck.tables.rows import Rows

# Distances are computed between all sampled rows, so this bounds time and memory.
MAX_VECTORS_PER_SAMPLE = 2_000
MAX_REFERENCE_VECTORS = 4_000
# A vector's local scale is its distance to this neighbor.
SCALE_NEIGHBOR_RANK = 5
# A vector is a near duplicate of one that is this much closer than its neighbor of this rank, which exceeds the
# number of augmented versions that one record usually has.
MAX_DUPLICATE_DISTANCE_RATIO = 0.5
DUPLICATE_NEIGHBOR_RANK = 30
# Norms are rounded to this step in their log, so that unit vectors stay equal at any precision.
LOG_NORM_STEP = 0.01
# Squared distances below this fraction of the squared norm are float32 rounding errors.
SQUARED_DISTANCE_TOLERANCE = 1e-5


class _IsolationModel(Struct, frozen=True):
    """Reference vectors, centered to preserve float32 precision, and the local scale at each."""

    center: Matrix
    anchors: Matrix
    scales: Matrix

    @staticmethod
    def from_vectors(vectors: Matrix) -> _IsolationModel:
        center = np.median(vectors, axis=0)
        anchors = vectors - center
        _, squares = find_nearest(anchors, anchors, SCALE_NEIGHBOR_RANK + 1)
        scales = np.sqrt(squares.max(axis=1, initial=0))
        return _IsolationModel(center, anchors, np.maximum(scales, np.finfo(np.float32).tiny))

    def compute_isolation(self, vectors: Matrix) -> Floats:
        """Return each vector's distance to its nearest anchor, over the local scale at that anchor."""
        scores = np.empty(len(vectors))
        for batch in iter_batches(len(vectors), max(self.anchors.shape)):
            block = vectors[batch] - self.center
            nearest = find_nearest(block, self.anchors, 1)[0][:, 0]
            # A direct difference does not depend on the rounding of the block's matrix product.
            distances = np.linalg.norm((block - self.anchors[nearest]).astype(float), axis=1)
            scores[batch] = distances / self.scales[nearest]
        return scores


@dataclass(frozen=True)
class IsolatedVectors(ScoredRegion):
    """The vectors that are far from every sampled reference vector, relative to the local density."""

    model: _IsolationModel

    def score_rows(self, rows: Rows) -> Floats:
        vectors = rows.get_vectors(self.columns[0])
        return np.where(rows.is_missing(self.columns[0]), 0, self.model.compute_isolation(make_finite(vectors)))


class VectorComparison(Struct, frozen=True):
    """Each score has one entry per row of the sample pair, with NaN for a row that is not tested."""

    # The projection on the difference between the two samples' means.
    direction_scores: Floats
    isolation_scores: Floats
    read_count: int


def compute_vector_norms(name: str, rows: Rows) -> Floats:
    """Return the rounded Euclidean norm of the column `name` in each row, or NaN for a missing value."""
    vectors = make_finite(rows.get_vectors(name))
    norms = np.sqrt(compute_squared_norms(vectors).astype(float))
    with np.errstate(divide="ignore"):
        log_norms: Floats = np.log(norms)
    rounded: Floats = np.exp(np.rint(log_norms / LOG_NORM_STEP) * LOG_NORM_STEP)
    masked: Floats = np.where(rows.is_missing(name), np.nan, rounded)
    return masked


def compare_vectors(name: str, sample_pair: SamplePair, seed: int) -> VectorComparison:
    """Score the vectors of the column `name`, higher for those that are unlike the reference sample."""
    is_present = ~sample_pair.sample.is_missing(name)[sample_pair.row_indices]
    drawn = sample_pair.draw_balanced_indices(is_present, MAX_VECTORS_PER_SAMPLE, seed)
    indices, vectors = _take_distinct_vectors(name, sample_pair, drawn, seed)
    is_fit, is_current = sample_pair.is_classifier_fit[indices], sample_pair.design.is_current[indices]
    direction_scores, isolation_scores = np.full((2, len(is_present)), np.nan)
    reference, current = vectors[is_fit & ~is_current], vectors[is_fit & is_current]
    if len(reference) > SCALE_NEIGHBOR_RANK:
        isolation_scores[indices[~is_fit]] = _IsolationModel.from_vectors(reference).compute_isolation(vectors[~is_fit])
    if len(reference) and len(current):
        variances = vectors[is_fit].var(axis=0, dtype=float)
        differences = current.mean(axis=0, dtype=float) - reference.mean(axis=0, dtype=float)
        direction = np.divide(differences, variances, where=variances > 0, out=np.zeros_like(variances))
        direction_scores[indices[~is_fit]] = vectors[~is_fit] @ direction
    return VectorComparison(direction_scores, isolation_scores, len(drawn))


def find_isolated_region(name: str, sample_pair: SamplePair, seed: int) -> IsolatedVectors | None:
    """Return the region with a split-conformal threshold, or None if there are too few distinct reference vectors."""
    is_usable = ~sample_pair.sample.is_missing(name)[sample_pair.row_indices] & ~sample_pair.design.is_current
    drawn = sample_pair.draw_balanced_indices(is_usable, MAX_REFERENCE_VECTORS, seed)
    indices, vectors = _take_distinct_vectors(name, sample_pair, drawn, seed)
    is_fit = sample_pair.design.split_in_half()[indices]
    if min(is_fit.sum(), (~is_fit).sum()) < MIN_CALIBRATION_ROWS:
        return None
    model = _IsolationModel.from_vectors(vectors[is_fit])
    scores = model.compute_isolation(vectors[~is_fit])
    threshold = compute_conformal_threshold(scores, FALSE_POSITIVE_RATE)
    expected_fraction = ((scores > threshold).sum() + 1) / (len(scores) + 1)
    return IsolatedVectors(
        (name,), threshold, model, expected_fraction=float(expected_fraction), calibration_row_count=len(scores)
    )


def _take_distinct_vectors(name: str, sample_pair: SamplePair, indices: Ints, seed: int) -> tuple[Ints, Matrix]:
    """Return `indices` and their vectors, with one of each set of near duplicates. A random order decides which."""
    indices = np.random.default_rng(seed).permutation(indices)
    vectors = make_finite(sample_pair.sample.get_vectors(name)[sample_pair.row_indices[indices]])
    if len(vectors) <= DUPLICATE_NEIGHBOR_RANK:
        return indices, vectors
    is_distinct = _mask_first_versions(vectors - np.median(vectors, axis=0))
    return indices[is_distinct], vectors[is_distinct]


def _mask_first_versions(vectors: Matrix) -> Bools:
    """Return a mask of the `vectors` that are far from all those before them."""
    norms, is_distinct = compute_squared_norms(vectors), np.empty(len(vectors), bool)
    for batch, scores in iter_distance_scores(vectors, vectors):
        is_earlier = np.tri(len(scores), len(vectors), batch.start - 1, dtype=bool)
        nearest_earlier = 2 * scores.min(axis=1, where=is_earlier, initial=np.inf) + norms[batch]
        scores.partition(DUPLICATE_NEIGHBOR_RANK, axis=1)
        limits = MAX_DUPLICATE_DISTANCE_RATIO**2 * (2 * scores[:, DUPLICATE_NEIGHBOR_RANK] + norms[batch])
        is_distinct[batch] = nearest_earlier > np.maximum(limits, SQUARED_DISTANCE_TOLERANCE * norms[batch])
    return is_distinct
