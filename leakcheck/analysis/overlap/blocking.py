"""Generate candidate pairs by blocking, without comparing all pairs. The pairs stay on the workers."""

from collections.abc import Sequence
from functools import partial
from itertools import batched

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from leakcheck.analysis.overlap.blocking_features import KeyEncoder
from leakcheck.analysis.overlap.blocking_keys import MAX_BLOCK_SIZE, BlockingPlan
from leakcheck.analysis.overlap.duplicate_candidates import RANK_IN_SEGMENT_KEY
from leakcheck.analysis.overlap.record import RecordSchema
from leakcheck.execution.workers import Handle
from leakcheck.stats.arrays import Ints, concatenate_ranges, sort_by_bucket, sort_distinct
from leakcheck.stats.hashing import combine_hashes
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.hash_join import KeyedRows
from leakcheck.tables.rows import Rows

# Only this many equal rows per segment are blocked. Thousands would make each of their blocks oversized.
MAX_DUPLICATES_PER_SEGMENT = 3
# Fewer pairs do not justify a separate thread.
MIN_PAIRS_PER_BUCKET = 4_000


class CandidatePairs(Struct, frozen=True):
    """The result of one blocking search."""

    # Handles of position arrays with shape (2, pairs), the smaller position first. No pair occurs twice.
    buckets: list[Handle]
    # The number of rows that were in an oversized block under at least half of the keys.
    oversized_block_rows: int
    # Handles of the pairs from this search and all earlier ones.
    seen_pairs: list[Handle]


class _PairBucket(Struct, frozen=True):
    """Each pair is encoded as `smaller_position * row_count + larger_position`."""

    new_pairs: Ints
    seen_pairs: Ints
    # A position occurs once for each key under which its block was oversized.
    oversized_positions: Ints


def find_candidate_pairs(
    annotated_dataset: Dataset, record_schema: RecordSchema, plan: BlockingPlan, seen_pairs: Sequence[Handle]
) -> CandidatePairs:
    """Return the pairs that share a key of `plan` and are not in `seen_pairs`.

    `annotated_dataset` must come from `DuplicateCandidates`.
    """
    workers, row_count = annotated_dataset.workers, annotated_dataset.table.row_count
    enumerate_pairs, handles = partial(_enumerate_pairs, row_count), list[Handle]()
    # A large table is joined on one key at a time, so that it spills the entries of only one.
    for keys in batched(plan.keys, max(workers.limits.keys_per_bucket // row_count, 1), strict=False):
        names = sorted({feature.column for key in keys for feature in key})
        emit_keys = partial(_emit_blocking_keys, replace(plan, keys=keys), record_schema.segment_ids)
        handles += annotated_dataset.held_join(emit_keys, enumerate_pairs, names, len(keys))
    handles += workers.map_handles(_mark_as_seen, list(seen_pairs))
    entry_count = sum(workers.gather_results(_count_entries, handles))
    bucket_count = max(
        entry_count // workers.limits.pairs_per_bucket + 1,
        min(workers.count_threads(), entry_count // MIN_PAIRS_PER_BUCKET),
    )
    partition = partial(_partition_pairs, row_count, bucket_count)
    handles = workers.shuffle_to_buckets(partition, _merge_buckets, handles, bucket_count)
    oversized_count = sum(workers.gather_results(partial(_count_oversized_rows, len(plan.keys) / 2), handles))
    buckets = workers.map_handles(partial(_decode_pairs, row_count), list(handles))
    return CandidatePairs(buckets, oversized_count, handles)


def _emit_blocking_keys(plan: BlockingPlan, segment_ids: Sequence[int], rows: Rows) -> KeyedRows:
    is_within_limit = rows.annotations[RANK_IN_SEGMENT_KEY] < MAX_DUPLICATES_PER_SEGMENT
    rows = rows.take(rows.is_in_segments(segment_ids) & is_within_limit)
    encoder = KeyEncoder(rows, plan.stop_words)
    keys = [
        combine_hashes(map(encoder.encode_feature, key), len(rows)) + np.uint64(key_index)
        for key_index, key in enumerate(plan.keys)
    ]
    return KeyedRows(np.concatenate(keys), np.tile(rows.positions, len(keys)), np.tile(rows.segment_ids, len(keys)))


def _enumerate_pairs(row_count: int, keyed_rows: KeyedRows) -> _PairBucket:
    """Return all pairs within each block that is not oversized."""
    starts, sizes = keyed_rows.find_block_starts(), keyed_rows.compute_block_sizes()
    is_oversized = np.repeat(sizes > MAX_BLOCK_SIZE, sizes)
    indices = np.arange(len(keyed_rows.keys))
    partner_counts = np.where(is_oversized, 0, np.repeat(starts + sizes, sizes) - indices - 1)
    left, right = np.repeat(indices, partner_counts), concatenate_ranges(indices + 1, partner_counts)
    pairs = sort_distinct(keyed_rows.positions[left] * row_count + keyed_rows.positions[right])
    return _PairBucket(pairs, pairs[:0], keyed_rows.positions[is_oversized])


def _mark_as_seen(bucket: _PairBucket) -> _PairBucket:
    seen_pairs = np.append(bucket.seen_pairs, bucket.new_pairs)
    return _PairBucket(bucket.new_pairs[:0], seen_pairs, bucket.oversized_positions[:0])


def _count_entries(bucket: _PairBucket) -> int:
    return len(bucket.new_pairs) + len(bucket.seen_pairs) + len(bucket.oversized_positions)


def _partition_pairs(row_count: int, bucket_count: int, bucket: _PairBucket) -> list[_PairBucket]:
    """Partition by the smaller position, so that a row with several partners is fetched once."""

    def partition_values(values: Ints, positions: Ints) -> list[Ints]:
        order, slices = sort_by_bucket(positions % bucket_count, bucket_count)
        return list(map(values[order].__getitem__, slices))

    new_pairs = partition_values(bucket.new_pairs, bucket.new_pairs // row_count)
    seen_pairs = partition_values(bucket.seen_pairs, bucket.seen_pairs // row_count)
    oversized_positions = partition_values(bucket.oversized_positions, bucket.oversized_positions)
    return list(map(_PairBucket, new_pairs, seen_pairs, oversized_positions, strict=True))


def _merge_buckets(buckets: list[_PairBucket]) -> _PairBucket:
    """Concatenate `buckets`, and drop the new pairs that are repeated or already seen."""
    new_pairs = np.concatenate([bucket.new_pairs for bucket in buckets])
    seen_pairs = np.concatenate([bucket.seen_pairs for bucket in buckets])
    new_pairs = np.setdiff1d(sort_distinct(new_pairs), seen_pairs, assume_unique=True)
    return _PairBucket(new_pairs, seen_pairs, np.concatenate([bucket.oversized_positions for bucket in buckets]))


def _count_oversized_rows(min_key_count: float, bucket: _PairBucket) -> int:
    return int(np.sum(np.unique(bucket.oversized_positions, return_counts=True)[1] >= min_key_count))


def _decode_pairs(row_count: int, bucket: _PairBucket) -> Ints:
    return np.array(np.divmod(bucket.new_pairs, row_count))
