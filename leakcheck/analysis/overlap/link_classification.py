"""Distinguish near-duplicates from distinct rows of one group.

Two visits of a patient, two occupants of a car and two years of a county also agree significantly. As a population,
such pairs are less similar, differ consistently in some column, and occur within splits as well as across them.
"""

import math

import numpy as np
from msgspec import Struct

from leakcheck.analysis.overlap.pair_scoring import ScoredPairs
from leakcheck.analysis.overlap.record_comparison import STATE_CLOSE, STATE_DIFFERS, STATE_MISSING, RecordStats
from leakcheck.analysis.overlap.significance import MatchTester
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Bools, Floats

# A field varies if the pairs' chance-corrected agreement in it (kappa) is below this.
MIN_AGREEMENT_KAPPA = 0.4
# A field in which most unrelated rows agree is uninformative.
MAX_MATCH_PROBABILITY = 0.8
# The approximate probability that unrelated rows are close in a continuous field.
NULL_NEAR_MATCH_PROBABILITY = 0.2
# A field is discriminative if it varies among at least this many same-group pairs, and rarely between duplicates.
MIN_SAME_GROUP_PAIRS = 5
MAX_DUPLICATE_MISMATCH_RATE = 0.05
# Fewer pairs are harder to classify, so each halving below this count requires one more bit.
MIN_UNPENALIZED_PAIRS = 128


class MatchThreshold(Struct, frozen=True):
    """Lower bounds on similarity and significance. Same-group rows often reach one, but rarely both."""

    min_similarity: float
    min_bits: float

    def is_met_by(self, similarity: Floats | float, bits: Floats | float) -> Bools:
        """Return whether both bounds are reached, elementwise."""
        return np.asarray((similarity >= self.min_similarity) & (bits >= self.min_bits))


# Thresholds on the median pair for: certain links with no varying field, certain links with one, and likely links.
DUPLICATE_THRESHOLD = MatchThreshold(0.9, 16)
VARYING_DUPLICATE_THRESHOLD = MatchThreshold(0.9, 30)
LIKELY_DUPLICATE_THRESHOLD = MatchThreshold(0.75, 25)
# A single pair among same-group pairs is a likely link if it reaches this threshold and differs in no field.
SINGLE_PAIR_THRESHOLD = MatchThreshold(0.95, 28)


def classify_links(
    pairs: ScoredPairs, bits: Floats, naive_matches: ScoredPairs, tester: MatchTester, spec: Spec
) -> tuple[Bools, Bools]:
    """Return which of the significant `pairs` are likely near-duplicates, and which are certain ones.

    `naive_matches` is the superset of `pairs` that would be significant if the fields were independent.
    """
    all_true = np.ones(len(pairs), bool)
    if not len(pairs):
        return all_true, all_true
    record_stats = tester.record_stats
    is_varying = _find_varying_fields(pairs, record_stats) | _find_varying_fields(naive_matches, record_stats)
    # Selection penalty: where many rows are similar by coincidence, the best few probably are too.
    bits = bits - math.log2(len(naive_matches) / len(pairs))
    medians = (
        float(np.median(pairs.similarity)),
        float(np.median(bits)) - max(math.log2(MIN_UNPENALIZED_PAIRS / len(pairs)), 0),
    )
    is_forecast = spec.predicts_later_period and not spec.predicts_new_groups
    if is_forecast and is_varying[np.equal(record_stats.names, spec.time or "")].any():
        # A forecast is expected to see the same entity again at a later time.
        is_certain = is_likely = ~all_true
    elif (is_certain := _find_two_source_links(pairs, tester)).any():
        is_likely = is_certain
    else:
        threshold = VARYING_DUPLICATE_THRESHOLD if is_varying.any() else DUPLICATE_THRESHOLD
        is_certain = all_true & threshold.is_met_by(*medians)
        is_similar = pairs.similarity >= LIKELY_DUPLICATE_THRESHOLD.min_similarity
        is_likely = is_certain | (LIKELY_DUPLICATE_THRESHOLD.is_met_by(*medians) & is_similar)
    has_mismatch = (pairs.states[:, ~record_stats.is_optional] == STATE_DIFFERS).any(axis=1)
    has_mismatch |= (pairs.states[:, is_varying] == STATE_CLOSE).any(axis=1)
    return is_likely | (SINGLE_PAIR_THRESHOLD.is_met_by(pairs.similarity, bits) & ~has_mismatch), is_certain


def _find_varying_fields(pairs: ScoredPairs, record_stats: RecordStats) -> Bools:
    """Return a mask of the required fields in which `pairs` agree little more often than unrelated rows."""
    present_counts = (pairs.states != STATE_MISSING).sum(axis=0)
    observed = 1 - (pairs.states == STATE_DIFFERS).sum(axis=0) / np.maximum(present_counts, 1)
    expected = np.array(
        [
            max(stats.field.match_probability, NULL_NEAR_MATCH_PROBABILITY * stats.is_continuous)
            for stats in record_stats.field_stats
        ]
    )
    is_varying: Bools = (observed - expected < MIN_AGREEMENT_KAPPA * (1 - expected)) & (
        expected < MAX_MATCH_PROBABILITY
    )
    return is_varying & ~record_stats.is_optional


def _find_two_source_links(pairs: ScoredPairs, tester: MatchTester) -> Bools:
    """If nearly all of the most similar pairs cross segments, return a mask of those and of comparable pairs."""
    best_pairs = pairs.take(pairs.is_mutual_best())
    best_pairs = best_pairs.take(np.lexsort((-best_pairs.score, -best_pairs.similarity.round(2))))
    if not (prefix_length := tester.detect_two_sources(best_pairs.is_cross_segment)[0]):
        return np.zeros(len(pairs), bool)
    top_pairs, same_segment_pairs = best_pairs.take(np.arange(prefix_length)), pairs.take(~pairs.is_cross_segment)
    first_decile, median = np.quantile(top_pairs.similarity, [0.1, 0.5])
    # Similarity has a long lower tail, so the cutoff is several decile-to-median distances below the decile.
    is_link = pairs.similarity >= float(first_decile) - 4 * max(float(median - first_decile), 0.01)
    if len(same_segment_pairs) >= MIN_SAME_GROUP_PAIRS:
        # Pairs within a source show where same-group rows differ, such as the names of two restaurants in one hotel.
        is_stable = (top_pairs.states == STATE_DIFFERS).mean(axis=0) <= MAX_DUPLICATE_MISMATCH_RATE
        is_discriminative = _find_varying_fields(same_segment_pairs, tester.record_stats) & is_stable
        is_link &= (pairs.similarity >= median) | ~(pairs.states[:, is_discriminative] == STATE_DIFFERS).any(axis=1)
    return is_link
