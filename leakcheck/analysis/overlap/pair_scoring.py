"""Fetch and score the candidate pairs."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple
from numpy.typing import NDArray

from leakcheck.analysis.overlap.duplicate_candidates import DUPLICATE_COUNT_KEY, FINGERPRINT_KEY
from leakcheck.analysis.overlap.field_comparison import FieldComparator
from leakcheck.analysis.overlap.record_comparison import RecordAgreement, RecordStats, get_max_weight
from leakcheck.execution.workers import Handle, map_reduce, zip_handles
from leakcheck.stats.arrays import Bools, Floats, Ints, argsort_descending, compute_dense_ranks, find_first_occurrences
from leakcheck.stats.hashing import MISSING_HASH
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows, SegmentIds

# A comparison takes about 2 KB per pair.
PAIRS_PER_BATCH = 50_000
# Rows that differ in most of their information are distinct records, however rare the shared values are.
MIN_PAIR_SIMILARITY = 0.4


class ScoredPairs(Struct, frozen=True):
    """Row pairs, by position, with their comparison results. Each array has one entry per pair."""

    left: Ints
    right: Ints
    left_segment_ids: SegmentIds
    right_segment_ids: SegmentIds
    score: Floats
    similarity: Floats
    # Whether either row equals a third row.
    has_exact_duplicate: Bools
    # Indices into `AGREEMENT_STATES`, with shape (pairs, fields).
    states: NDArray[np.int8]

    def __len__(self) -> int:
        return len(self.left)

    @property
    def is_cross_segment(self) -> Bools:
        return np.not_equal(self.left_segment_ids, self.right_segment_ids)

    def take(self, selector: Bools | Ints) -> ScoredPairs:
        """Return the pairs that the mask or indices `selector` select."""
        return ScoredPairs(*(values[selector] for values in astuple(self)))

    @staticmethod
    def create_empty(field_count: int) -> ScoredPairs:
        """Return zero pairs, with the dtypes and shapes that `concatenate` needs."""
        positions, segment_ids, floats = np.empty(0, np.int64), np.empty(0, np.int16), np.empty(0)
        states = np.empty((0, field_count), np.int8)
        return ScoredPairs(positions, positions, segment_ids, segment_ids, floats, floats, np.empty(0, bool), states)

    @staticmethod
    def concatenate(batches: Sequence[ScoredPairs]) -> ScoredPairs:
        """Return the pairs of all `batches`, in order."""
        return ScoredPairs(*map(np.concatenate, zip(*map(astuple, batches), strict=True)))

    def is_mutual_best(self) -> Bools:
        """Return, for each pair, whether neither row is in a pair with a higher score."""
        order = argsort_descending(self.score)
        row_ids = compute_dense_ranks(np.concatenate([self.left, self.right])).reshape(2, -1)
        best_ranks = find_first_occurrences(row_ids[:, order].T) // 2
        is_best: Bools = (order[best_ranks][row_ids] == np.arange(len(self))).all(axis=0)
        return is_best


def score_pairs(
    annotated_dataset: Dataset,
    record_stats: RecordStats,
    buckets: Sequence[Handle],
    min_score: float,
    group_columns: Sequence[str],
) -> ScoredPairs:
    """Return the pairs in `buckets` that are similar but not equal, reach `min_score`, and share no declared group."""
    row_handles = annotated_dataset.held_fetch(np.ravel, buckets, {*record_stats.names, *group_columns})
    score_bucket = partial(_score_bucket, record_stats, min_score, group_columns)
    pairs = map_reduce(
        annotated_dataset.workers, score_bucket, ScoredPairs.concatenate, zip_handles(buckets, row_handles)
    )
    return pairs.take(np.lexsort((pairs.right, pairs.left)))


def _score_bucket(
    record_stats: RecordStats, min_score: float, group_columns: Sequence[str], bucket: tuple[Ints, Rows]
) -> ScoredPairs:
    pair_positions, rows = bucket
    indices = np.searchsorted(rows.positions, pair_positions)
    left_keys, right_keys = rows.annotations[FINGERPRINT_KEY][indices]
    indices = indices[:, (left_keys != right_keys) | (rows.annotations[DUPLICATE_COUNT_KEY][indices[0]] == 0)]
    for name in group_columns:
        left_keys, right_keys = rows.hash_column(name)[indices]
        indices = indices[:, (left_keys != right_keys) | (left_keys == MISSING_HASH)]
    batches = np.array_split(indices, indices.shape[1] // PAIRS_PER_BATCH + 1, axis=1)
    scored = (
        _score_batch(record_stats, rows, _screen_pairs(record_stats, min_score, rows, batch)) for batch in batches
    )
    return ScoredPairs.concatenate(
        [pairs.take((pairs.score >= min_score) & (pairs.similarity >= MIN_PAIR_SIMILARITY)) for pairs in scored]
    )


def _screen_pairs(record_stats: RecordStats, min_score: float, rows: Rows, indices: Ints) -> Ints:
    """Return the pairs that are kept if their text fields, which are slow to compare, match."""
    text_stats = [stats for stats in record_stats.field_stats if stats.is_fuzzy_text]
    if len(text_stats) in (0, len(record_stats.field_stats)):
        return indices
    non_text_stats = RecordStats(tuple(stats for stats in record_stats.field_stats if not stats.is_fuzzy_text))
    agreement = compare_rows(non_text_stats, rows, indices)
    is_similar = agreement.compute_similarity(sum(map(get_max_weight, text_stats))) >= MIN_PAIR_SIMILARITY
    # The information of a category is known without reading its text.
    if any(stats.field.column.kind != "category" for stats in text_stats):
        return indices[:, is_similar]
    left_rows = rows.select_columns(stats.field.name for stats in text_stats).take(indices[0])
    max_text_bits = sum(FieldComparator(stats, left_rows).information_bits for stats in text_stats)
    return indices[:, is_similar & (agreement.score + max_text_bits >= min_score)]


def _score_batch(record_stats: RecordStats, rows: Rows, indices: Ints) -> ScoredPairs:
    if not indices.size:
        return ScoredPairs.create_empty(len(record_stats.field_stats))
    agreement = compare_rows(record_stats, rows, indices)
    has_duplicate = rows.annotations[DUPLICATE_COUNT_KEY][indices].max(axis=0) > 0
    left, right = rows.positions[indices]
    left_segments, right_segments = rows.segment_ids[indices]
    score, similarity = agreement.score, agreement.compute_similarity()
    return ScoredPairs(left, right, left_segments, right_segments, score, similarity, has_duplicate, agreement.states.T)


def compare_rows(record_stats: RecordStats, rows: Rows, indices: Ints) -> RecordAgreement:
    """Compare the pairs of `rows` at `indices`, which has shape (2, pairs). The other rows are not encoded."""
    is_used = np.zeros(len(rows), bool)
    is_used[indices] = True
    left, right = (np.cumsum(is_used) - 1)[indices]
    return record_stats.build_comparator(rows.select_columns(record_stats.names).take(is_used)).compare_pairs(
        left, right
    )
