"""Exact nearest-neighbor search by Euclidean distance, as blocked matrix products."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import Floats, Ints, Matrix, subsample_evenly

# The size of a temporary array, which bounds the memory of a search.
MAX_BATCH_VALUES = 2**22
# A float32 product has a relative error near 1e-6. A squared distance below this fraction of the squared norm is
# therefore recomputed from the difference of the two vectors.
MIN_RELIABLE_FRACTION = 1e-3
# Enough vectors to estimate a center and a scale.
SCALER_SAMPLE_SIZE = 255
# Scaled components are clipped to this, so that a sum of their squares fits a float32.
MAX_COMPONENT = 1e15


def iter_batches(item_count: int, values_per_item: int) -> Iterator[slice]:
    """Yield slices of `item_count` items, each with about `MAX_BATCH_VALUES` values. There is at least one."""
    batch_size = max(MAX_BATCH_VALUES // max(values_per_item, 1), 1)
    for start in range(0, max(item_count, 1), batch_size):
        yield slice(start, start + batch_size)


def iter_distance_scores(queries: Matrix, references: Matrix) -> Iterator[tuple[slice, Matrix]]:
    """Yield batches of `queries`, and a score for each reference: half of (squared distance - query's squared norm)."""
    half_norms = compute_squared_norms(references) / 2
    for batch in iter_batches(len(queries), len(references)):
        scores = queries[batch] @ references.T
        yield batch, np.subtract(half_norms, scores, out=scores)


def find_nearest(queries: Matrix, references: Matrix, count: int) -> tuple[Ints, Matrix]:
    """Return the indices of the `count` nearest `references` of each query, unsorted, and their squared distances."""
    indices, squares = np.empty((len(queries), count), np.int64), np.empty((len(queries), count), np.float32)
    for batch, scores in iter_distance_scores(queries, references):
        indices[batch] = scores.argmin(1)[:, None] if count == 1 else np.argpartition(scores, count - 1)[:, :count]
        squares[batch] = 2 * np.take_along_axis(scores, indices[batch], 1)
    return indices, squares + compute_squared_norms(queries)[:, None]


class VectorScaler(Struct, frozen=True):
    """Centers and scales vectors, so that their float32 products neither overflow nor lose precision to an offset."""

    center: Matrix
    # A power of two scales without rounding.
    exponent: int

    @classmethod
    def from_vectors(cls, vectors: Matrix) -> Self:
        """Estimate the center and the scale by medians."""
        sample = subsample_evenly(vectors, SCALER_SAMPLE_SIZE).astype(np.float64)
        center = np.median(sample, axis=0)
        return cls(center.astype(np.float32), -int(np.frexp(np.median(np.abs(sample - center).max(axis=1)))[1]))

    def scale_vectors(self, vectors: Matrix) -> Matrix:
        """Return a centered and scaled copy of `vectors`."""
        with np.errstate(over="ignore"):
            scaled: Matrix = np.ldexp(vectors - self.center, self.exponent)
        return scaled.clip(-MAX_COMPONENT, MAX_COMPONENT, out=scaled)


class NeighborIndex:
    """Distinct, finite vectors. Distances are in an arbitrary unit, so only their ratios have meaning."""

    def __init__(self, vectors: Matrix) -> None:
        self.vectors = VectorScaler.from_vectors(vectors).scale_vectors(vectors)

    def __len__(self) -> int:
        return len(self.vectors)

    def sample_ids(self, count: int) -> Ints:
        """Return the first ids, which are a random sample if the vectors are in hash order."""
        return np.arange(min(count, len(self)))

    def find_neighbors(self, queries: Ints, count: int, candidates: Ints | None = None) -> tuple[Ints, Floats]:
        """Return the `count` nearest other vectors of each index in `queries`, nearest first, and their distances.

        With `candidates`, only the vectors at those indices are searched.
        """
        references = self.vectors if candidates is None else self.vectors[candidates]
        indices, approximations = find_nearest(self.vectors[queries], references, min(count + 1, len(references)))
        indices = indices if candidates is None else candidates[indices]
        squares = approximations.astype(np.float64)
        limits = MIN_RELIABLE_FRACTION * compute_squared_norms(self.vectors[queries])
        rows, ranks = np.nonzero(squares <= limits[:, None])
        for batch in iter_batches(len(rows), self.vectors.shape[1]):
            offsets = self.compute_offsets(queries[rows[batch]], indices[rows[batch], ranks[batch]])
            squares[rows[batch], ranks[batch]] = np.einsum("ij,ij->i", offsets, offsets, dtype=np.float64)
        # The query sorts last. Equal distances sort by index, as they are common among bit vectors.
        squares[indices == queries[:, None]] = np.inf
        order = np.lexsort((indices, squares))[:, :-1]
        squares = np.take_along_axis(squares, order, 1).clip(np.finfo(np.float32).tiny)
        return np.take_along_axis(indices, order, 1), np.sqrt(squares)

    def compute_offsets(self, origins: Ints, targets: Ints) -> Matrix:
        """Return the vectors at `targets` minus those at `origins`. The two index arrays broadcast."""
        return self.vectors[targets] - self.vectors[origins]


def compute_squared_norms(vectors: Matrix) -> Matrix:
    """Return the squared Euclidean norm of each row."""
    squared_norms: Matrix = np.einsum("ij,ij->i", vectors, vectors)
    return squared_norms
