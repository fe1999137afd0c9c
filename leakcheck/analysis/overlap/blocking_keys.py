"""Choose blocking keys, so that near-duplicates fall in the same block.

A key combines coarse features of a few columns, just enough that unrelated rows rarely collide. A near-duplicate
differs in some columns, so a plan has several keys, on different columns.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import numpy as np
from msgspec import Struct

from leakcheck.analysis.overlap.blocking_features import BlockingFeature, KeyEncoder, iter_features
from leakcheck.analysis.overlap.field_stats import FieldStats
from leakcheck.analysis.overlap.link_classification import DUPLICATE_THRESHOLD
from leakcheck.analysis.overlap.pair_scoring import compare_rows
from leakcheck.analysis.overlap.record import DEFAULT_COMPARED_COLUMNS, RecordSchema
from leakcheck.analysis.overlap.record_comparison import RecordStats
from leakcheck.analysis.overlap.significance import compute_min_score
from leakcheck.analysis.overlap.strings import hash_tokens
from leakcheck.stats.arrays import Bools, Hashes, Ints, subsample_evenly
from leakcheck.stats.hashing import argsort_hashes, combine_hashes
from leakcheck.tables.rows import Rows

# The rows of a larger block are not compared under that key.
MAX_BLOCK_SIZE = 40
# Up to this many reference rows may share a value by coincidence, or as duplicates of one record.
MAX_INCIDENTAL_BLOCK_SIZE = 6
# A key may leave this fraction of the rows in oversized blocks, since other keys cover them.
MAX_OVERSIZED_FRACTION = 0.1
# A feature that retains more than this fraction of the pairs only lowers recall.
MAX_RETAINED_PAIR_FRACTION = 0.8
# A smaller pair count in the reference sample does not extrapolate to the whole table.
MIN_PAIRS_FOR_ESTIMATE = 12
# A key on sufficiently rare tokens may generate this many pairs, regardless of its budget.
MAX_TEXT_KEY_PAIRS = 6_000
# Columns with at least this much information have equal priority.
MAX_COLUMN_PRIORITY_BITS = 12
# A token in more than this fraction of the rows is a stop word.
MIN_STOP_WORD_FRACTION = 0.02
# Near-duplicates do not count against a key's budget, up to the larger of these two capacities.
LINK_CAPACITY_PER_ROW = 0.2
MIN_LINK_CAPACITY = 20_000
# Enough pairs to tell whether most are near-duplicates.
INSPECTED_PAIRS = 32


type BlockingKey = tuple[BlockingFeature, ...]


class BlockingPlan(Struct, frozen=True):
    """The keys of one search, and the stop word hashes of each text column."""

    keys: tuple[BlockingKey, ...]
    stop_words: dict[str, Hashes]


class BlockingPlanner(Struct, frozen=True):
    """Builds randomized keys and evaluates them on the reference sample. Successive plans differ."""

    field_stats: tuple[FieldStats, ...]
    encoder: KeyEncoder
    # The number of dataset rows per reference row.
    sampling_weight: float
    rng: np.random.Generator
    # Returns which pairs of `encoder.rows`, given as indices of shape (2, pairs), are near-duplicates.
    match_pairs: Callable[[Ints], Bools]
    # The number of dataset pairs that a key may generate beyond its budget, if they are near-duplicates.
    link_capacity: float
    # False for the rows of `encoder.rows` that turned out to be near-duplicates of others.
    is_distinct: Bools

    @staticmethod
    def from_record_schema(record_schema: RecordSchema, record_stats: RecordStats, seed: int) -> BlockingPlanner:
        """Return a planner for the most informative fields other than the target and the groups."""
        eligible = [stats for stats in record_stats.field_stats if stats.field.column.role not in ("target", "group")]
        selected = tuple(sorted(eligible, key=lambda stats: stats.field.match_probability)[:DEFAULT_COMPARED_COLUMNS])
        stop_words = {stats.field.name: _find_stop_words(stats) for stats in selected if stats.is_multiword}
        rows = record_schema.distinct_rows
        return BlockingPlanner(
            selected,
            KeyEncoder(rows.select_columns(stats.field.name for stats in selected), stop_words),
            record_schema.sampling_weight,
            np.random.default_rng(seed),
            partial(_match_pairs, record_stats, rows, compute_min_score(record_schema.row_count)),
            max(LINK_CAPACITY_PER_ROW * record_schema.row_count, MIN_LINK_CAPACITY),
            np.ones(len(rows), bool),
        )

    def estimate_excluded_links(self) -> float:
        """Return the number of dataset pairs that the near-duplicates excluded so far represent."""
        return int(np.count_nonzero(~self.is_distinct)) * self.sampling_weight**2

    def build_plan(self, key_count: int, pair_budget: float) -> BlockingPlan:
        """Return up to `key_count` keys, each of which generates about `pair_budget` candidate pairs."""
        # Informative columns come first, and each use lowers a column's priority.
        priorities = np.minimum([stats.field.information_bits for stats in self.field_stats], MAX_COLUMN_PRIORITY_BITS)
        names, use_counts = [stats.field.name for stats in self.field_stats], np.zeros(len(self.field_stats))
        keys = []
        for key_index in range(key_count):
            order = np.argsort((use_counts + self.rng.random(len(use_counts))) / priorities)
            features = iter_features([self.field_stats[index] for index in order], key_index % 2 == 0, self.rng)
            if key := self._build_key(features, pair_budget):
                keys.append(key)
                use_counts += np.isin(names, [feature.column for feature in key])
        return BlockingPlan(tuple(keys), self.encoder.stop_words)

    def _build_key(self, features: Iterator[BlockingFeature], pair_budget: float) -> BlockingKey:
        """Add `features` greedily until the estimated pair count fits `pair_budget`. Return () if it never does."""
        encoder, weight = self.encoder, self.sampling_weight
        # Only the rows that still share a block are refined.
        indices = np.flatnonzero(self.is_distinct)
        row_count, hashes, is_unchecked = len(indices), np.zeros(len(indices), np.uint64), False
        key: list[BlockingFeature] = []
        pair_count = row_count * (row_count - 1) / 2
        estimated_pairs, independent_pairs = np.inf, pair_count * weight**2
        for feature in features:
            refined_hashes = combine_hashes([hashes, encoder.encode_feature(feature, indices)], len(indices))
            block_sizes = np.unique(refined_hashes, return_counts=True)[1]
            block_pairs = block_sizes * (block_sizes - 1) / 2
            retained_pairs = float(block_pairs.sum())
            if retained_pairs < MIN_PAIRS_FOR_ESTIMATE and weight > 1:
                expected_pairs = pair_count * max(encoder.compute_match_probability(feature), 1 / row_count)
                retained_pairs = max(retained_pairs, min(expected_pairs, MIN_PAIRS_FOR_ESTIMATE))
            if retained_pairs > MAX_RETAINED_PAIR_FRACTION * pair_count and feature.minhash_salt is None:
                if is_unchecked and self._exclude_near_duplicates(indices, hashes, pair_count):
                    return self._build_key(chain(key, [feature], features), pair_budget)
                is_unchecked = False
                continue
            key.append(feature)
            hashes, pair_count, is_unchecked = refined_hashes, retained_pairs, True
            is_oversized = block_sizes > max(MAX_BLOCK_SIZE / weight, MAX_INCIDENTAL_BLOCK_SIZE)
            estimated_pairs = (pair_count - block_pairs[is_oversized].sum()) * weight**2
            # Pairs that share several tokens are mostly true matches, which a longer key would separate.
            if feature.column in encoder.stop_words:
                independent_pairs *= encoder.compute_match_probability(feature)
            max_pairs = max(pair_budget, MAX_TEXT_KEY_PAIRS) if independent_pairs <= pair_budget else pair_budget
            if estimated_pairs <= max_pairs and block_sizes[is_oversized].sum() <= MAX_OVERSIZED_FRACTION * row_count:
                return tuple(key)
            if 2 * np.count_nonzero(block_sizes == 1) > len(indices):
                is_shared = np.empty(len(indices), bool)
                is_shared[argsort_hashes(hashes)] = np.repeat(block_sizes > 1, block_sizes)
                indices, hashes = indices[is_shared], hashes[is_shared]
        return tuple(key) if estimated_pairs <= pair_budget else ()

    def _exclude_near_duplicates(self, indices: Ints, hashes: Hashes, pair_count: float) -> bool:
        """Clear `is_distinct` for the near-duplicates in the blocks of `hashes`, if they are most of the pairs there.

        They would otherwise count against the budget, and the key would grow until it separates them.
        """
        if pair_count * self.sampling_weight**2 + self.estimate_excluded_links() > self.link_capacity:
            return False
        order = argsort_hashes(hashes)
        starts = np.flatnonzero(np.diff(hashes[order]) == 0)
        pairs = indices[order[np.array([starts, starts + 1])]]
        if not len(starts) or self.match_pairs(subsample_evenly(pairs.T, INSPECTED_PAIRS).T).mean() < 0.5:
            return False
        self.is_distinct[pairs[1, self.match_pairs(pairs)]] = False
        return True


def _match_pairs(record_stats: RecordStats, rows: Rows, min_score: float, indices: Ints) -> Bools:
    pairs = compare_rows(record_stats, rows, indices)
    return DUPLICATE_THRESHOLD.min_similarity <= pairs.compute_similarity() * (pairs.score >= min_score)


def _find_stop_words(stats: FieldStats) -> Hashes:
    categories = stats.reference_rows.get_categories(stats.field.name)
    tokens, starts = hash_tokens(categories.dictionary)
    vocabulary, inverse = np.unique(tokens, return_inverse=True)
    token_counts = np.bincount(inverse, np.repeat(categories.count_values(), np.diff(starts, append=len(tokens))))
    return vocabulary[token_counts > max(MIN_STOP_WORD_FRACTION * len(categories.codes), MAX_INCIDENTAL_BLOCK_SIZE)]
