"""Estimate a pair's significance empirically, by scoring one of its rows (the probe) against a null sample."""

import math
from collections.abc import Mapping, Sequence
from copy import replace
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.overlap.record import RecordSchema, compute_row_fingerprints, hash_normalized_values
from leakcheck.analysis.overlap.record_comparison import RecordComparator, RecordStats
from leakcheck.stats.arrays import (
    Bools,
    Floats,
    Hashes,
    Ints,
    argsort_descending,
    find_first_occurrences,
    search_sorted,
)
from leakcheck.stats.bloom_filter import BloomFilter
from leakcheck.stats.hashing import MISSING_HASH, hash_uniform
from leakcheck.stats.information import ScoreTail
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows, concatenate_rows

# The size of the null sample. A wide table gets fewer rows, to stay within the value count.
MAX_NULL_SAMPLE_ROWS = 3_000
MAX_NULL_SAMPLE_VALUES = 100_000
# The sample also takes about this many rows for each of a probe's values in the most selective columns.
ROWS_PER_SHARED_VALUE = 60
MAX_SHARED_VALUE_COLUMNS = 6
# A probe's cluster is its nearest neighbors, up to this many, that precede the largest gap in the scores.
MAX_CLUSTER_NEIGHBORS = 24
# The table has group structure if enough probes have same-group rows, separated by a gap of these bits.
MIN_GROUPED_PROBE_FRACTION = 0.15
MIN_GROUPED_PROBES = 3
MIN_GROUP_GAP_BITS = 12
# A pair with this significance is well separated from any group.
MIN_ISOLATED_PAIR_BITS = 20


def estimate_significance_bits(
    dataset: Dataset,
    record_schema: RecordSchema,
    record_stats: RecordStats,
    left: Ints,
    right: Ints,
    is_single_source: bool,
) -> Floats:
    """Return, for each pair of positions, -log2 of the expected number of rows that match `left` as well by chance.

    If `is_single_source`, group structure around some probes lowers the significance of all pairs.
    """
    pair_rows = dataset.fetch(np.concatenate([left, right]), record_stats.names)
    probes, partners = np.searchsorted(pair_rows.positions, [left, right])
    sample_size = min(MAX_NULL_SAMPLE_ROWS, MAX_NULL_SAMPLE_VALUES / len(record_stats.field_stats))
    rate = min(sample_size / record_schema.row_count, 1)
    null_sample = _draw_null_sample(dataset, record_schema, record_stats, pair_rows.take(probes), rate)
    rows = concatenate_rows([pair_rows, null_sample])
    comparator, fingerprints = record_stats.build_comparator(rows), compute_row_fingerprints(rows, record_stats.names)
    # Equal rows count as one neighbor.
    null_indices = len(pair_rows) + find_first_occurrences(fingerprints[len(pair_rows) :])
    if not len(null_indices):
        return np.zeros(len(left))
    observed = comparator.compare_pairs(probes, partners)
    null_agreement = comparator.compare_pairs(probes[:, None], null_indices)
    permuted_tails = [
        ScoreTail.from_sorted_scores(-np.sort(-scores)) for scores in null_agreement.permute_fields().score
    ]
    mean_scale = float(np.mean([tail.scale for tail in permuted_tails]))
    field_bits = np.array([agreement.evidence_bits for agreement in observed.agreements]).T

    bits, varying_masks = np.zeros(len(left)), []
    for index, null_scores in enumerate(null_agreement.score):
        score, pair_fingerprints = observed.score[index], fingerprints[[probes[index], partners[index]]]
        unequal = np.flatnonzero(~np.isin(fingerprints[null_indices], pair_fingerprints))
        nearest = unequal[argsort_descending(null_scores[unequal])]
        cluster = _find_neighbor_cluster(comparator, probes[index], score, null_indices[nearest], null_scores[nearest])
        permuted_tail = replace(permuted_tails[index], scale=mean_scale)
        outer_tail = ScoreTail.from_sorted_scores(null_scores[nearest[cluster.size :]])
        outer_bits = outer_tail.compute_significance_bits(score, permuted_tail)
        if cluster.is_varying.any():
            # Within a group only the varying fields are evidence, and they may be correlated too.
            outer_bits = min(outer_bits, field_bits[index] @ cluster.is_varying / 2 - math.log2(cluster.size))
            if cluster.gap_bits >= MIN_GROUP_GAP_BITS:
                varying_masks.append(cluster.is_varying)
        full_tail = ScoreTail.from_sorted_scores(null_scores[nearest])
        bits[index] = max(outer_bits, full_tail.compute_significance_bits(score, permuted_tail))
    bits -= math.log2(len(null_sample) / len(null_indices) / rate)
    # Near-duplicates that are mostly isolated are a different population from the few pairs inside groups.
    is_homogeneous = is_single_source and (np.array_equal(left, right) or np.median(bits) < MIN_ISOLATED_PAIR_BITS)
    if is_homogeneous and len(varying_masks) >= max(MIN_GROUPED_PROBE_FRACTION * len(left), MIN_GROUPED_PROBES):
        # An isolated pair may be a group of two.
        bits = np.minimum(bits, field_bits @ (np.mean(varying_masks, axis=0) >= 0.5))
    return bits


class _NeighborCluster(Struct, frozen=True):
    """A probe's nearest neighbors: further near-duplicates if no field varies, and otherwise same-group rows."""

    size: int
    gap_bits: float
    # One entry per field.
    is_varying: Bools


def _find_neighbor_cluster(
    comparator: RecordComparator, probe: int, pair_score: float, neighbors: Ints, neighbor_scores: Floats
) -> _NeighborCluster:
    """Cut `neighbors`, which are sorted by descending score, at the largest gap."""
    gaps = -np.diff(np.append(pair_score, neighbor_scores[: MAX_CLUSTER_NEIGHBORS + 1]))
    if not len(gaps) or not (size := int(gaps.argmax())):
        return _NeighborCluster(0, 0, np.zeros(len(comparator.field_comparators), bool))
    agreement = comparator.compare_pairs(np.full(size, probe), neighbors[:size])
    is_varying = (agreement.field_similarities * agreement.weights).sum(axis=1) < agreement.weights.sum(axis=1) / 2
    is_required = [not stats.field.is_optional for stats in agreement.field_stats]
    return _NeighborCluster(size, float(gaps[size]), is_varying & is_required)


def _draw_null_sample(
    dataset: Dataset, record_schema: RecordSchema, record_stats: RecordStats, probes: Rows, rate: float
) -> Rows:
    """Sample rows at `rate`, and oversample those that share a rare value with a probe, which it would mostly miss."""
    comparators = [
        comparator
        for comparator in record_stats.build_comparator(probes).field_comparators
        if comparator.stats.field.match_probability * record_schema.row_count >= 1
    ]
    comparators.sort(key=lambda comparator: comparator.stats.field.match_probability)
    value_rates = {}
    for comparator in comparators[:MAX_SHARED_VALUE_COLUMNS]:
        hashes, first_indices = np.unique(comparator.hashes, return_index=True)
        expected_counts = comparator.frequencies[first_indices] * record_schema.row_count
        rates = (hashes != MISSING_HASH) * ROWS_PER_SHARED_VALUE / expected_counts
        value_rates[comparator.stats.field.name] = hashes, rates
    sample_partition = partial(_sample_partition, record_schema.segment_ids, rate, value_rates)
    return dataset.fold(sample_partition, concatenate_rows, record_stats.names)


def _sample_partition(
    segment_ids: Sequence[int], rate: float, value_rates: Mapping[str, tuple[Hashes, Floats]], rows: Rows
) -> Rows:
    uniform_draws = hash_uniform(rows.positions, 0)
    is_sampled = uniform_draws < rate
    for name, (hashes, rates) in value_rates.items():
        row_hashes = hash_normalized_values(rows, name)
        members = BloomFilter.from_sorted_keys(hashes).find_members(row_hashes)
        indices, is_shared = search_sorted(row_hashes[members], hashes)
        is_sampled[members] |= is_shared & (uniform_draws[members] < rates[indices])
    return rows.take(is_sampled & rows.is_in_segments(segment_ids))
