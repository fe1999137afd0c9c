"""Rows that equal another row. With low-cardinality columns that is every row, so they are annotated in place."""

from collections.abc import Callable, Sequence
from copy import replace
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.overlap.cross_split import find_cross_split_partners
from leakcheck.analysis.overlap.record import RecordSchema, compute_row_fingerprints
from leakcheck.core.facts import fact
from leakcheck.stats.arrays import Hashes, find_run_starts, search_sorted
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.hash_join import KeyedRows
from leakcheck.tables.layout import Comparison
from leakcheck.tables.rows import Rows

# Annotations of such a row: its fingerprint, the row count of that fingerprint, and its rank among them in its segment.
FINGERPRINT_KEY, DUPLICATE_COUNT_KEY, RANK_IN_SEGMENT_KEY = "fingerprint", "duplicate_count", "rank_in_segment"
# Whether it is the first row with its fingerprint, and if so whether the second is in another segment.
IS_FIRST_KEY, IS_CROSS_SEGMENT_KEY = "is_first", "is_cross_segment"
# The screening columns hold these bits more than independent ones would need.
SCREENING_MARGIN_BITS = 10


class DuplicateCandidates(Struct, frozen=True):
    """Equal rows, before any significance test."""

    annotated_dataset: Dataset
    # The number of fingerprints that occur more than once.
    fingerprint_count: int
    # The number of those that occur exactly twice, in different segments.
    crossing_pair_count: int
    # For each comparison, the number of held-out rows that equal a training row.
    cross_split_counts: tuple[int, ...]
    # If known, columns that no two rows share all values in.
    unique_columns: tuple[str, ...] = ()

    def fetch_by_fingerprint(self, fingerprints: Hashes) -> KeyedRows:
        """Return the rows with the sorted `fingerprints`, ordered by fingerprint and then by position."""
        select_rows = partial(_select_by_fingerprint, fingerprints)
        return self.annotated_dataset.fold(select_rows, KeyedRows.concatenate, ()).sort_by_key()


@fact
def find_duplicate_candidates(dataset: Dataset, record_schema: RecordSchema) -> DuplicateCandidates:
    """Find the train, validation and test rows that are equal in all content columns."""
    names = record_schema.content_columns
    select_rows = partial(_select_segments, record_schema.segment_ids if names else ())
    # Equal rows are equal in any columns, so a few selective ones exclude most rows.
    if 0 < len(screened_names := _select_screening_columns(record_schema)) <= len(names) // 2:
        candidates = find_equal_rows(dataset, screened_names, select_rows)
        if not candidates.fingerprint_count:
            return replace(candidates, unique_columns=tuple(screened_names))
        return find_equal_rows(candidates.annotated_dataset, names, _select_candidates)
    return find_equal_rows(dataset, names, select_rows)


def _select_screening_columns(schema: RecordSchema) -> list[str]:
    """Return the fewest columns in which no two rows should agree by chance, or none if there are no such columns."""
    fields = [field for field in schema.all_fields if not field.is_optional]
    # Long strings and vectors are slow to hash.
    fields.sort(key=lambda field: (field.column.kind in ("text", "vector"), field.match_probability))
    total_bits = np.cumsum([field.information_bits for field in fields])
    count = np.searchsorted(total_bits, 2 * np.log2(schema.row_count) + SCREENING_MARGIN_BITS) + 1
    return [field.name for field in fields[:count]] if count <= len(fields) else []


def find_equal_rows(dataset: Dataset, names: Sequence[str], select_rows: Callable[[Rows], Rows]) -> DuplicateCandidates:
    """Find the rows that are equal in the columns `names`, among those that `select_rows` returns."""
    handles = dataset.held_join(partial(_emit_fingerprints, names, select_rows), _annotate_blocks, names)
    counts = dataset.workers.gather_results(partial(_count_candidates, dataset.layout.comparisons), handles)
    fingerprint_count, crossing_pair_count, *cross_split_counts = map(sum, zip(*counts, strict=True))
    return DuplicateCandidates(
        dataset.marked(handles), fingerprint_count, crossing_pair_count, tuple(cross_split_counts)
    )


def _select_segments(segment_ids: Sequence[int], rows: Rows) -> Rows:
    return rows.take(rows.is_in_segments(segment_ids))


def _select_candidates(rows: Rows) -> Rows:
    return rows.take(rows.annotations[DUPLICATE_COUNT_KEY] > 0)


def _emit_fingerprints(names: Sequence[str], select_rows: Callable[[Rows], Rows], rows: Rows) -> KeyedRows:
    rows = select_rows(rows)
    return KeyedRows(compute_row_fingerprints(rows, names), rows.positions, rows.segment_ids)


def _annotate_blocks(rows: KeyedRows) -> KeyedRows:
    starts, sizes = rows.find_block_starts(), rows.compute_block_sizes()
    is_first, is_cross_segment = np.zeros((2, len(rows.keys)), bool)
    is_first[starts], is_cross_segment[starts] = True, rows.segment_ids[starts] != rows.segment_ids[starts + 1]
    block_segment_codes = rows.encode_block_and_segment()
    order = np.argsort(block_segment_codes, kind="stable")
    run_starts = find_run_starts(block_segment_codes[order])
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.repeat(run_starts, np.diff(run_starts, append=len(order)))
    annotations = {FINGERPRINT_KEY: rows.keys, DUPLICATE_COUNT_KEY: np.repeat(sizes, sizes), RANK_IN_SEGMENT_KEY: ranks}
    return replace(rows, payload={**annotations, IS_FIRST_KEY: is_first, IS_CROSS_SEGMENT_KEY: is_cross_segment})


def _count_candidates(comparisons: Sequence[Comparison], rows: KeyedRows) -> list[int]:
    """Return the fingerprint count and the crossing pair count, then the cross-split row count of each comparison."""
    return [
        int(rows.payload[IS_FIRST_KEY].sum()),
        int(np.sum(rows.payload[IS_CROSS_SEGMENT_KEY] & (rows.payload[DUPLICATE_COUNT_KEY] == 2))),
        *(len(find_cross_split_partners(rows, comparison)[0]) for comparison in comparisons),
    ]


def _select_by_fingerprint(fingerprints: Hashes, rows: Rows) -> KeyedRows:
    indices, keys = np.flatnonzero(rows.annotations[DUPLICATE_COUNT_KEY]), rows.annotations[FINGERPRINT_KEY]
    indices = indices[search_sorted(keys[indices], fingerprints)[1]] if len(fingerprints) else indices[:0]
    return KeyedRows(keys[indices], rows.positions[indices], rows.segment_ids[indices])
