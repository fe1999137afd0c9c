"""Finds paraphrases that are not significant singly, but are far more numerous across the splits than chance allows.

A text's margin is measured among the other side's texts alone, so similar held-out texts do not mask each other. The
threshold bounds the local false discovery rate, against the larger of two null counts: that of the Poisson process,
and that which the close pairs among the held-out texts predict if rows were assigned to the splits at random.
"""

import math

import numpy as np
from msgspec import Struct
lazy from scipy.special import bdtrc, pdtrc

from leakcheck.analysis.overlap.vectors.entries import MIN_VECTOR_COUNT, Cell
from leakcheck.analysis.overlap.vectors.paraphrase_scores import (
    MARGIN_NEIGHBORS,
    NEIGHBOR_COUNT,
    compute_margin_bits,
    compute_scales,
    estimate_inverse_dimensions,
)
from leakcheck.stats.arrays import Bools, Floats, Ints, argsort_descending
from leakcheck.stats.neighbors import NeighborIndex

# However many texts are rephrased, a pair needs this tail probability by itself.
MIN_CANDIDATE_BITS = -math.log2(0.06)
# The significance of the number of pairs, at the best threshold. A finding needs a stricter test of its own.
EXCESS_ALPHA = 0.01
# At the threshold, a pair is twice as likely to be a paraphrase as not.
MAX_LOCAL_FALSE_DISCOVERY_RATE = 1 / 3
# A training text counts toward the null unless it is within this fraction of the distance to the nearest held-out text.
# Otherwise, of three equally similar texts, the one in the training split would be taken for a paraphrase.
MAX_PARAPHRASE_DISTANCE_RATIO = 0.9


class ExcessPairs(Struct, frozen=True):
    """The ids of held-out vectors, and of their training paraphrases."""

    held_out: Ints
    partners: Ints
    # The pairs that are too close for the Poisson process, but are left out since a random split may explain them.
    ambiguous_count: int = 0


def find_excess_pairs(cell: Cell, held_out_segments: tuple[int, ...]) -> ExcessPairs:
    """Return the pairs above the best threshold, or none if chance explains their number."""
    index, is_held_out = cell.index, cell.is_in_segments(held_out_segments)
    held_out, training = np.flatnonzero(is_held_out), np.flatnonzero(~is_held_out)
    if min(len(held_out), len(training)) < MIN_VECTOR_COUNT:
        return ExcessPairs(held_out[:0], training[:0])
    neighbors, distances = index.find_neighbors(held_out, NEIGHBOR_COUNT, training)
    partners, inverse_dimensions = neighbors[:, 0], estimate_inverse_dimensions(distances)
    bits = compute_margin_bits(_compute_mutual_margins(index, held_out, partners, distances), inverse_dimensions)
    candidates = argsort_descending(bits)[: np.count_nonzero(bits >= MIN_CANDIDATE_BITS)]
    thresholds = bits[candidates]

    # The same statistic within the held-out side, where a close pair is not a leak.
    own_neighbors, own_distances = index.find_neighbors(held_out, MARGIN_NEIGHBORS + 1, held_out)
    own_margins = _compute_mutual_margins(index, held_out, own_neighbors[:, 0], own_distances)
    # No split would separate two chunks of one row.
    own_margins[cell.first_positions[held_out] == cell.first_positions[own_neighbors[:, 0]]] = 0
    own_bits = compute_margin_bits(own_margins, inverse_dimensions)
    is_distinctly_closer = distances[candidates, 0] < MAX_PARAPHRASE_DISTANCE_RATIO * own_distances[candidates, 0]
    paraphrase_ids = partners[candidates[is_distinctly_closer]]
    odds = _estimate_training_odds(index, is_held_out, held_out[own_bits >= MIN_CANDIDATE_BITS], paraphrase_ids)
    own_counts = len(own_bits) - np.searchsorted(np.sort(own_bits), thresholds)

    # Each array has one entry per threshold. A held-out pair is counted twice, and a cross-split pair once.
    counts, poisson_counts = np.arange(1, len(candidates) + 1), len(held_out) * np.exp2(-thresholds)
    split_p_values = bdtrc(counts - 1, counts + own_counts // 2, 2 * odds / (2 * odds + 1))
    is_excess = (np.maximum(pdtrc(counts - 1, poisson_counts), split_p_values) < EXCESS_ALPHA).any()
    false_counts = np.maximum(poisson_counts, (own_counts + 1) * odds) * (1 - len(candidates) / len(held_out))
    gains = np.append(0, counts - false_counts / MAX_LOCAL_FALSE_DISCOVERY_RATE)
    selected = candidates[: gains.argmax() if is_excess else 0]
    close_count = int((counts - poisson_counts / MAX_LOCAL_FALSE_DISCOVERY_RATE).max(initial=0))
    return ExcessPairs(held_out[selected], partners[selected], max(close_count - len(selected), 0))


def _compute_mutual_margins(index: NeighborIndex, held_out: Ints, partners: Ints, distances: Floats) -> Floats:
    """Return the margin of each of `held_out` to its partner, or 0 if that has a nearer held-out vector."""
    partner_neighbors, partner_distances = index.find_neighbors(partners, MARGIN_NEIGHBORS + 1, held_out)
    scales = (compute_scales(distances)[:, 0] + compute_scales(partner_distances)[:, 0]) / 2
    return np.where(partner_neighbors[:, 0] == held_out, scales - np.log(distances[:, 0]), 0)


def _estimate_training_odds(index: NeighborIndex, is_held_out: Bools, vector_ids: Ints, paraphrase_ids: Ints) -> float:
    """Return the ratio of training to held-out vectors around `vector_ids`, without each one's nearest held-out one."""
    neighbors = index.find_neighbors(vector_ids, MARGIN_NEIGHBORS + 1)[0]
    is_neighbor_held_out = is_held_out[neighbors]
    is_counted = ~np.isin(neighbors, paraphrase_ids)
    skipped_ranks = np.where(is_neighbor_held_out.any(axis=1), is_neighbor_held_out.argmax(axis=1), -1)
    is_counted[np.arange(len(neighbors)), skipped_ranks] = False
    training_count, held_out_count = np.bincount(is_neighbor_held_out[is_counted], minlength=2).tolist()
    return float((training_count + 1) / (held_out_count + 1))
