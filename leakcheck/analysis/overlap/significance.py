"""Test whether unrelated rows could agree as well as a pair does, allowing for dependent columns.

A pair's score assumes independent columns, which overstates the evidence. So the significance of a few pairs
(the probes) is estimated empirically, and that of the others is interpolated by score.
"""

from collections.abc import Sequence
from copy import replace

import numpy as np
from msgspec import Struct
from numpy.lib.stride_tricks import sliding_window_view

from leakcheck.analysis.overlap.record import RecordSchema
from leakcheck.analysis.overlap.record_comparison import RecordStats
from leakcheck.core.facts import fact
from leakcheck.stats.arrays import Bools, Floats, Ints, argsort_descending
from leakcheck.stats.information import apply_benjamini_hochberg, find_max_likelihood_prefix
from leakcheck.tables.dataset import Dataset
lazy from leakcheck.analysis.overlap.null_distribution import estimate_significance_bits

# The expected fraction of the reported pairs that are coincidences.
FALSE_DISCOVERY_RATE = 0.005
# Enough to interpolate significance as a function of the score.
MAX_PROBES = 36
# Pairs come from two sources if this fraction of them cross segments, with a likelihood ratio of at least 2^15.
MIN_CROSS_SEGMENT_FRACTION = 0.9
MIN_CROSS_SEGMENT_BITS = 15
# Pairs that are significant on that evidence alone must cross segments almost without exception.
STRICT_CROSS_SEGMENT_FRACTION = 0.995


class MatchCandidates(Struct, frozen=True):
    """Row pairs to test, by position. Each array has one entry per pair."""

    left: Ints
    right: Ints
    score: Floats
    similarity: Floats
    is_cross_segment: Bools
    # Whether each row is the other's only or best match.
    is_mutual_best: Bools


class MatchTester(Struct, frozen=True):
    """Significance tests for row pairs of one dataset."""

    dataset: Dataset
    record_schema: RecordSchema
    record_stats: RecordStats

    def select_fields(self, names: Sequence[str]) -> MatchTester:
        """Return a tester that compares only the fields in `names`."""
        return replace(self, record_stats=self.record_stats.select_fields(names))

    def compute_significance_bits(self, pairs: MatchCandidates) -> Floats:
        """Return, for each pair, -log2 of the expected number of rows that match its left row as well by chance."""
        naive_bits = pairs.score - np.log2(self.record_schema.row_count)
        bits = np.zeros(len(pairs.score))
        screened = np.flatnonzero(self.is_significant(naive_bits))
        if not len(screened):
            return bits
        screened = screened[argsort_descending(pairs.score[screened])]
        ranked = screened[pairs.is_mutual_best[screened]]
        is_single_source = not self.detect_two_sources(pairs.is_cross_segment[ranked])[0]
        bits[screened] = np.minimum(self._estimate_from_probes(pairs, screened, is_single_source), naive_bits[screened])
        # Coincidences are independent of the split, so an excess of cross-segment pairs is further evidence.
        for order in (ranked[argsort_descending(pairs.similarity[ranked].round(2))], ranked):
            length, prefix_bits = self.detect_two_sources(pairs.is_cross_segment[order], STRICT_CROSS_SEGMENT_FRACTION)
            prefix = order[:length]
            if length and self.is_significant(bits)[prefix].mean() < MIN_CROSS_SEGMENT_FRACTION:
                bits[prefix] = np.minimum(bits[prefix].clip(0) + prefix_bits, naive_bits[prefix])
        return bits

    def is_significant(self, bits: Floats) -> Bools:
        """Apply Benjamini-Hochberg to `bits` at `FALSE_DISCOVERY_RATE`, with one test per dataset row."""
        return apply_benjamini_hochberg(bits, self.record_schema.row_count, FALSE_DISCOVERY_RATE)

    def detect_two_sources(
        self,
        is_cross_segment: Bools,
        cross_fraction: float = MIN_CROSS_SEGMENT_FRACTION,
        min_bits: float = MIN_CROSS_SEGMENT_BITS,
    ) -> tuple[int, float]:
        """Return the length and the evidence of the prefix of pairs that cross segments too often for a random split.

        `cross_fraction` is the rate under the alternative hypothesis. Below `min_bits`, the result is (0, 0.0).
        """
        null_fraction = self.record_schema.cross_segment_probability
        length, bits = find_max_likelihood_prefix(is_cross_segment, null_fraction, cross_fraction)
        return (length, bits) if bits >= min_bits else (0, 0.0)

    def _estimate_from_probes(self, pairs: MatchCandidates, indices: Ints, is_single_source: bool) -> Floats:
        """Return the significance of the pairs at `indices`, which are sorted by descending score."""
        probes = indices[_select_probes(pairs.score[indices])]
        left, right = pairs.left[probes], pairs.right[probes]
        probe_bits = estimate_significance_bits(
            self.dataset, self.record_schema, self.record_stats, left, right, is_single_source
        )
        if len(probes) == len(indices):
            return probe_bits
        smoothed = np.median(sliding_window_view(np.pad(probe_bits, 2, "reflect"), 5), axis=1)
        return np.asarray(np.interp(pairs.score[indices], pairs.score[probes][::-1], smoothed[::-1]))


def compute_min_score(row_count: int) -> float:
    """Return the score, in bits, below which a pair among `row_count` rows is discarded."""
    return float(np.log2(row_count / FALSE_DISCOVERY_RATE))


@fact
def build_match_tester(dataset: Dataset, record_schema: RecordSchema, record_stats: RecordStats) -> MatchTester:
    """Return a tester on all compared fields."""
    return MatchTester(dataset, record_schema, record_stats)


def _select_probes(scores: Floats) -> Ints:
    """Return indices into the descending `scores` that are evenly spaced by log rank, by rank and by log score."""
    pair_count, grid_size = len(scores), MAX_PROBES // 3
    if pair_count <= MAX_PROBES:
        return np.arange(pair_count)
    by_score = np.searchsorted(-scores, -np.geomspace(scores[0], scores[-1], grid_size)).clip(max=pair_count - 1)
    ranks = [np.geomspace(1, pair_count, grid_size) - 1, np.linspace(0, pair_count - 1, grid_size), by_score]
    return np.unique(np.concatenate(ranks).round().astype(np.int64))
