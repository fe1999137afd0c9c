"""Scores the neighbors of text embeddings by their margin over the local density.

The null is the Poisson process of `local_density`. A paraphrase leaves a smaller gap than a near-duplicate vector does,
so the dimension is estimated from all queries together, and the density around both vectors of a pair.
"""

import math

import numpy as np
from msgspec import Struct
from numpy.lib.stride_tricks import sliding_window_view

from leakcheck.analysis.overlap.vectors.entries import Cell
from leakcheck.stats.arrays import Floats, Ints

# The most paraphrases of one passage that can be found.
MAX_PARAPHRASES = 8
# A distance is compared with those of this many later neighbors. More would reach beyond a narrow topic.
MARGIN_NEIGHBORS = 2
# The dimension is estimated from the neighbors of these ranks, from 1. The nearest two may be paraphrases.
FIRST_SPACING_RANK, NEIGHBOR_COUNT = 3, 12
# The dimension varies between regions, which turns the exponential tail into a Lomax tail of about this shape.
TAIL_SHAPE = 20
# The inverse of the highest intrinsic dimension. It applies if most distances are equal.
MIN_TAIL_SCALE = 0.005


class Margins(Struct, frozen=True):
    """The nearest neighbors of some vectors, in arrays of shape (vectors, MAX_PARAPHRASES)."""

    neighbors: Ints
    # The log ratio of the distances to the later neighbors, of both vectors, to the distance between the two.
    values: Floats
    # For each vector, Hill's estimate of the inverse of the intrinsic dimension.
    inverse_dimensions: Floats


def compute_margins(cell: Cell, vector_ids: Ints) -> Margins:
    """Return the margins of the neighbors of `vector_ids`."""
    neighbors, distances = cell.index.find_neighbors(vector_ids, NEIGHBOR_COUNT)
    neighbors = neighbors[:, :MAX_PARAPHRASES]
    partners, inverse = np.unique(neighbors, return_inverse=True)
    partner_neighbors, partner_distances = cell.index.find_neighbors(partners, NEIGHBOR_COUNT)
    partner_scales = compute_scales(partner_distances)[inverse, np.arange(MAX_PARAPHRASES)]
    margins = (compute_scales(distances) + partner_scales) / 2 - np.log(distances[:, :MAX_PARAPHRASES])
    # A neighbor that is nearer than a paraphrase is one too.
    margins = np.maximum.accumulate(margins[:, ::-1], axis=1)[:, ::-1]
    # A training text rephrases only its nearest held-out text, not the others that resemble that one.
    is_query = np.isin(partner_neighbors, cell.queries)
    nearest_queries = partner_neighbors[np.arange(len(partners)), is_query.argmax(axis=1)]
    is_claimed = (is_query.any(axis=1) & ~np.isin(partners, cell.queries))[inverse]
    is_claimed &= (nearest_queries[inverse] != vector_ids[:, None]) & np.isin(vector_ids, cell.queries)[:, None]
    return Margins(neighbors, np.where(is_claimed, 0, margins), estimate_inverse_dimensions(distances))


def estimate_inverse_dimensions(distances: Floats) -> Floats:
    """Return Hill's estimate for each row of `distances`, which has `NEIGHBOR_COUNT` columns."""
    spacings = np.diff(np.log(distances)) * np.arange(1, NEIGHBOR_COUNT)
    return np.asarray(spacings[:, FIRST_SPACING_RANK - 1 :].mean(axis=1))


def compute_scales(distances: Floats) -> Floats:
    """Return, for each rank, the mean log distance of the `MARGIN_NEIGHBORS` after it."""
    scales: Floats = sliding_window_view(np.log(distances[:, 1:]), MARGIN_NEIGHBORS, axis=1).mean(axis=2)
    return scales[:, :MAX_PARAPHRASES]


def compute_margin_bits(margins: Floats, inverse_dimensions: Floats) -> Floats:
    """Return minus log2 of the probability that an unrelated nearest neighbor has each of `margins`."""
    scale = max(float(np.median(inverse_dimensions)), MIN_TAIL_SCALE)
    return TAIL_SHAPE * np.log1p(margins.clip(0) / scale / TAIL_SHAPE) / math.log(2)
