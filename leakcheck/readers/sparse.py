"""Reduces a wide sparse matrix to a few dense columns and a CountSketch of the others (Charikar et al., 2002)."""

from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
lazy from scipy.sparse import csr_array

from leakcheck.stats.arrays import Floats, Ints
from leakcheck.stats.hashing import hash_uniform, mix_hash

SKETCH_COLUMN = "X"
# Cosine similarities have a standard error of 1/16 at this dimension. A matrix that is no wider is read in full.
SKETCH_DIMENSION = 256
# The columns with the most nonzero values are read one by one.
DENSE_COLUMN_COUNT = 64
# With fewer nonzero components, a bucket collision or one shared category makes two sketches nearly equal.
MIN_COMPARABLE_COMPONENTS = 16
# Weights vary by up to this fraction, so that two columns in one bucket never give equal sketches.
WEIGHT_JITTER = 0.1
# In a sketch, a missing value is this multiple of its column's largest magnitude, which no present value can equal.
_MISSING_PLACEHOLDER = -1.5


def to_canonical_csr(matrix: Any) -> csr_array:
    """Return a float64 copy of `matrix` with sorted, distinct indices, so that equal rows are summed in one order."""
    rows = csr_array(matrix, dtype=np.float64, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


class SparseProjection(Struct, frozen=True):
    """The reduction of all splits of one matrix. Equal rows have equal sketches, and similar rows similar ones."""

    # The sorted indices of the columns that are read one by one.
    dense_indices: Ints
    # For each column: its largest finite magnitude, its component in the sketch, and its signed weight there.
    scales: Floats
    buckets: Ints
    weights: Floats

    @classmethod
    def from_matrices(cls, matrices: Sequence[Any], declared_indices: Collection[int]) -> Self:
        """Plan the reduction. The densest columns and `declared_indices` are read one by one, and the rest sketched.

        Columns are chosen from all splits together and without the target, so the choice biases no later test.
        """
        width = matrices[0].shape[1]
        nonzero_counts, scales = np.zeros(width, np.int64), np.zeros(width)
        for rows in map(to_canonical_csr, matrices):
            nonzero_counts += np.bincount(rows.indices, minlength=width)
            np.maximum.at(scales, rows.indices, np.nan_to_num(np.abs(rows.data), posinf=0))
        densest = np.argsort(-nonzero_counts, kind="stable")[:DENSE_COLUMN_COUNT]
        indices = np.arange(width)
        signs = np.where(hash_uniform(indices, 1) < 0.5, -1, 1)
        weights = signs * (1 - WEIGHT_JITTER * hash_uniform(indices, 2))
        dense_indices = np.union1d(densest, np.array(list(declared_indices), int))
        # A column that is read twice would count twice as evidence for a duplicate.
        weights[dense_indices] = 0
        buckets = (mix_hash(indices) % np.uint64(SKETCH_DIMENSION)).astype(np.int64)
        return cls(dense_indices, np.where(scales, scales, 1), buckets, weights)

    @property
    def width(self) -> int:
        return len(self.weights)

    def compute_sketch(self, rows: csr_array) -> NDArray[np.float32]:
        """Return the sketches of the canonical `rows`, of shape (rows, `SKETCH_DIMENSION`)."""
        scaled = rows.data / self.scales[rows.indices]
        values = np.where(np.isfinite(scaled), scaled, _MISSING_PLACEHOLDER) * self.weights[rows.indices]
        shape = (rows.shape[0], SKETCH_DIMENSION)
        return csr_array((values, self.buckets[rows.indices], rows.indptr), shape).toarray().astype(np.float32)
