"""Exact duplicates: the equal rows that are statistically significant."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.overlap.duplicate_candidates import (
    DUPLICATE_COUNT_KEY,
    FINGERPRINT_KEY,
    DuplicateCandidates,
    find_equal_rows,
)
from leakcheck.analysis.overlap.record import (
    ComparisonField,
    RecordSchema,
    compute_row_fingerprints,
    is_sequence_column,
)
from leakcheck.analysis.overlap.record_comparison import RecordStats
from leakcheck.analysis.overlap.significance import MatchTester
from leakcheck.core.facts import fact
from leakcheck.stats.arrays import Bools, Floats, Hashes, argsort_descending, find_first_occurrences, sum_elementwise
from leakcheck.tables.hash_join import KeyedRows
from leakcheck.tables.rows import Rows
lazy from leakcheck.analysis.overlap.coarse_keys import is_explained_by_coarse_key
lazy from leakcheck.analysis.overlap.duplicate_crossing import find_crossing_copies
lazy from leakcheck.analysis.overlap.duplicate_excess import compute_excess_bits
lazy from leakcheck.analysis.overlap.duplicate_significance import (
    CONCLUSIVE_BITS,
    score_first_rows,
    select_significant_rows,
)

# Ids that restart in each file collide by chance. Real ids come with equal features at least this often.
MIN_ID_AGREEMENT_FRACTION = 0.9
# Enough for significance at any row count.
MAX_JOINT_EVIDENCE_BITS = 64.0


class Duplicates(Struct, frozen=True):
    """Significant duplicates, sorted so that equal rows are adjacent, with the significance of each row."""

    rows: KeyedRows
    significance_bits: Floats


@fact
def find_duplicates(tester: MatchTester, candidates: DuplicateCandidates) -> Duplicates:
    """Test `candidates` on the content columns, and retest the rest with their ids or target."""
    results = [KeyedRows(np.empty(0, np.uint64), np.empty(0, np.int64), np.empty(0, np.int16), {"bits": np.empty(0)})]
    schema, count = tester.record_schema, candidates.fingerprint_count
    if count and not is_explained_by_coarse_key(schema, candidates):
        min_bits = schema.convert_count_bits(min(compute_excess_bits(schema, count), MAX_JOINT_EVIDENCE_BITS), count)
        results = [select_significant_rows(tester, schema.content_columns, candidates, min_bits)]
    if len(significant_keys := np.unique(results[0].keys)) < count:
        for fields in _list_optional_field_sets(schema):
            results += _test_with_optional_fields(tester, candidates, fields, significant_keys)
    rows = KeyedRows.concatenate(results)
    # Two retests may find the same row. The first has the larger blocks.
    rows = rows.take(find_first_occurrences(rows.positions))
    if count and not (len(significant_keys) == count and rows.payload["bits"].min() >= CONCLUSIVE_BITS):
        rows = KeyedRows.concatenate([rows, *find_crossing_copies(schema, candidates, significant_keys)])
        rows = rows.take(argsort_descending(rows.payload["bits"]))
        rows = rows.take(find_first_occurrences(rows.positions))
    rows = rows.sort_by_key()
    return Duplicates(rows, rows.payload["bits"])


def _list_optional_field_sets(schema: RecordSchema) -> list[list[ComparisonField]]:
    """Return the fields of each retest: the sequences, all ids and, without ids, the target."""
    fields = [field for field in schema.fields if field.is_optional and field.is_high_cardinality]
    ids = [field for field in fields if field.column.role not in ("target", "group")]
    sequences = [field for field in ids if is_sequence_column(field.column, schema.reference_rows)]
    targets = [field for field in fields if field.column.role == "target"]
    return list(filter(None, [sequences if sequences != ids else [], ids or targets]))


def _test_with_optional_fields(
    tester: MatchTester, candidates: DuplicateCandidates, fields: Sequence[ComparisonField], significant_keys: Hashes
) -> list[KeyedRows]:
    """Retest the inconclusive candidates that are also equal in `fields`."""
    id_names = [field.name for field in fields if field.column.role != "target"]
    names = [*tester.record_schema.content_columns, *(field.name for field in fields)]
    refined = find_equal_rows(candidates.annotated_dataset, names, partial(_select_inconclusive, significant_keys))
    if not refined.fingerprint_count:
        return []
    joint_bits = _compute_joint_id_bits(tester, candidates, refined, id_names, significant_keys) if id_names else 0
    return [select_significant_rows(tester, names, refined, joint_bits)]


def _compute_joint_id_bits(
    tester: MatchTester,
    candidates: DuplicateCandidates,
    refined: DuplicateCandidates,
    id_names: Sequence[str],
    significant_keys: Hashes,
) -> float:
    """Return the pooled evidence of `refined` if repeated ids nearly always have equal features, and else 0."""
    emit_keys = partial(_emit_id_keys, id_names, tester.record_schema.segment_ids, significant_keys)
    repeated_id_count = sum(candidates.annotated_dataset.join(emit_keys, _count_inconclusive, id_names))
    record_stats = tester.record_stats.select_fields(tester.record_schema.content_columns)
    row_count, bits = refined.annotated_dataset.fold(
        partial(_sum_rows_and_bits, record_stats), sum_elementwise, record_stats.names
    )
    is_consistent = row_count >= MIN_ID_AGREEMENT_FRACTION * repeated_id_count
    return min(float(bits), MAX_JOINT_EVIDENCE_BITS) if is_consistent else 0


def _sum_rows_and_bits(record_stats: RecordStats, rows: Rows) -> Floats:
    scores = score_first_rows(record_stats, (), rows).payload["score"]
    return np.array([np.count_nonzero(rows.annotations[DUPLICATE_COUNT_KEY]), np.sum(scores - 1)])


def _is_inconclusive(significant_keys: Hashes, rows: Rows) -> Bools:
    is_candidate: Bools = rows.annotations[DUPLICATE_COUNT_KEY] > 0
    return is_candidate & ~np.isin(rows.annotations[FINGERPRINT_KEY], significant_keys)


def _select_inconclusive(significant_keys: Hashes, rows: Rows) -> Rows:
    return rows.take(_is_inconclusive(significant_keys, rows))


def _emit_id_keys(
    id_names: Sequence[str], segment_ids: Sequence[int], significant_keys: Hashes, rows: Rows
) -> KeyedRows:
    rows = rows.take(rows.is_in_segments(segment_ids))
    payload = {"is_inconclusive": _is_inconclusive(significant_keys, rows)}
    return KeyedRows(compute_row_fingerprints(rows, id_names), rows.positions, rows.segment_ids, payload)


def _count_inconclusive(keyed_rows: KeyedRows) -> int:
    return int(keyed_rows.payload["is_inconclusive"].sum())
