"""Reversed pairs: rows that are equal once two columns, or two blocks of columns, are exchanged.

Between independent rows, a reversed match is never more probable than an equal one (Cauchy-Schwarz), whatever
the dependence between the columns. So the reversed matches are tested against the equal ones.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from operator import itemgetter

import numpy as np
from msgspec import Struct

from leakcheck.analysis.overlap.column_swaps import find_column_swaps
from leakcheck.analysis.overlap.cross_split import find_cross_split_partners
from leakcheck.analysis.overlap.duplicate_candidates import DuplicateCandidates
from leakcheck.analysis.overlap.duplicates import Duplicates
from leakcheck.analysis.overlap.record import RecordSchema, compute_row_fingerprints, hash_normalized_values
from leakcheck.core.facts import UnavailableError, fact
from leakcheck.execution.workers import Handle
from leakcheck.stats.arrays import Hashes, Ints, find_first_occurrences, sum_elementwise
from leakcheck.stats.hashing import MISSING_HASH
from leakcheck.stats.information import compute_binomial_tail_bits, compute_poisson_tail_bits
from leakcheck.tables.column_values import CategoryColumn
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.hash_join import KeyedRows, select_duplicate_keys
from leakcheck.tables.layout import Comparison
from leakcheck.tables.rows import Rows
lazy from leakcheck.analysis.overlap.duplicate_crossing import MIN_TARGET_KAPPA
lazy from leakcheck.analysis.overlap.duplicate_excess import EXPECTATION_MARGIN, MIN_EXCESS_RATIO

# Pairs are kept from this significance, about 1 in 1,000. The check applies its own `alpha`.
MIN_SIGNIFICANCE_BITS = 10
# With this many records in both orders, a sample gives the ratio of reversed to equal matches.
MIN_SAMPLED_RECORDS = 200


class ReversedPairs(Struct, frozen=True):
    """The rows that occur in both orders, sorted so that those of one record are adjacent."""

    rows: KeyedRows
    # The pairs of columns that are exchanged, the most informative first.
    swapped_columns: tuple[tuple[str, str], ...]
    # Minus log2 of the p-value of their count.
    significance_bits: float
    # True if the target confirms that the order does not matter.
    is_certain: bool

    def find_cross_split_pairs(self, comparison: Comparison) -> tuple[Ints, Ints]:
        """Return the positions of the held-out rows whose reverse is a training row, and of such a row for each."""
        rows, is_reversed = self.rows, self.rows.payload["is_reversed"]
        held_out, train = find_cross_split_partners(rows, comparison)
        # A partner in the same order is replaced by one among the rows of the other order.
        for order in (True, False):
            if len(pending := held_out[(is_reversed[held_out] == order) & (is_reversed[train] == order)]):
                indices = np.union1d(pending, np.flatnonzero(is_reversed != order))
                found, partners = indices[np.array(find_cross_split_partners(rows.take(indices), comparison))]
                is_valid = (is_reversed[found] == order) & (is_reversed[partners] != order)
                train[np.searchsorted(held_out, found[is_valid])] = partners[is_valid]
        is_opposite = is_reversed[held_out] != is_reversed[train]
        return rows.positions[held_out[is_opposite]], rows.positions[train[is_opposite]]


class _Matches(Struct, frozen=True):
    """The records that occur in both orders under one choice of columns."""

    # Handles to each bucket's rows and counts. Chance matches grow with the table, so they stay on the workers.
    buckets: list[Handle]
    # The number of row pairs in opposite orders, and in the same order other than known duplicates.
    reversed_pair_count: int
    equal_pair_count: int
    # The number of records in both orders, of those whose first two targets are present, and are equal.
    record_count: int
    labeled_count: int
    same_target_count: int


@fact
def find_reversed_pairs(
    dataset: Dataset, schema: RecordSchema, candidates: DuplicateCandidates, duplicates: Duplicates
) -> ReversedPairs:
    """Test whole records and then, if the target can confirm them, only the exchanged columns.

    Raises `UnavailableError` if neither is significant.
    """
    if swaps := find_column_swaps(dataset, schema):
        target = schema.target_field
        target_name = target.name if target else None
        swapped = dict(swaps) | {second: first for first, second in swaps}
        whole_record = {name: name for name in schema.content_columns} | swapped
        for counterparts in [whole_record, swapped] if target_name and swapped != whole_record else [whole_record]:
            # A row and its reverse are equal in the columns that are not exchanged.
            if candidates.unique_columns and set(candidates.unique_columns) <= counterparts.keys() - swapped.keys():
                continue
            if _has_mostly_equal_matches(schema, counterparts):
                continue
            matches = _find_matches(dataset, schema, counterparts, target_name, duplicates.rows.positions)
            bits = _compute_significance_bits(matches, schema, swaps[0], target.match_probability if target else 1)
            if bits >= MIN_SIGNIFICANCE_BITS:
                rows = KeyedRows.concatenate(dataset.workers.gather_results(itemgetter(0), matches.buckets))
                return ReversedPairs(rows.sort_by_key(), tuple(swaps), bits, bool(matches.labeled_count))
    raise UnavailableError("no rows are reversed pairs")


def _has_mostly_equal_matches(schema: RecordSchema, counterparts: Mapping[str, str]) -> bool:
    """Return whether the reference sample suffices to show that reversed matches are no commoner than equal ones."""
    keyed_rows = _emit_symmetric_keys(
        counterparts, None, schema.segment_ids, np.empty(0, np.int64), schema.distinct_rows
    )
    reversed_count, equal_count, record_count = _match_bucket(select_duplicate_keys([keyed_rows]))[1][:3]
    return bool(record_count >= MIN_SAMPLED_RECORDS and equal_count >= reversed_count)


def _compute_significance_bits(
    matches: _Matches, schema: RecordSchema, names: tuple[str, str], target_probability: float
) -> float:
    """Return the significance of `matches`, or 0 if they are chance or have their own targets."""
    record_count, labeled_count = matches.record_count, matches.labeled_count
    if not record_count or matches.equal_pair_count > matches.reversed_pair_count:
        return 0
    # Both counts are scaled to records, since the pairs of one record are not independent.
    equal_count = math.ceil(matches.equal_pair_count * record_count / matches.reversed_pair_count)
    bits = compute_binomial_tail_bits(record_count, record_count + equal_count, 0.5)
    expected_count = _estimate_chance_count(schema, names) + equal_count
    # Two numbers may be correlated, which makes that estimate too low to test against.
    if isinstance(schema.reference_rows.columns[names[0]], CategoryColumn):
        bits = max(bits, compute_poisson_tail_bits(record_count, EXPECTATION_MARGIN * expected_count))
    if not labeled_count:
        return bits if record_count >= MIN_EXCESS_RATIO * expected_count else 0
    if labeled_count - matches.same_target_count > (1 - MIN_TARGET_KAPPA) * (1 - target_probability) * labeled_count:
        return 0
    # A target that is a symmetric function of the pair always agrees, so the count must be an excess by itself too.
    target_bits = compute_binomial_tail_bits(matches.same_target_count, labeled_count, target_probability)
    if record_count < MIN_EXCESS_RATIO * expected_count:
        return min(bits, target_bits)
    return bits + min(bits, target_bits)


def _estimate_chance_count(schema: RecordSchema, names: tuple[str, str]) -> float:
    """Return the expected number of reversed pairs if the two columns `names` are independent."""
    rows = schema.reference_rows
    first, second = (np.sort(hash_normalized_values(rows, name)) for name in names)
    cross_pair_count = np.sum(np.searchsorted(first, second, "right") - np.searchsorted(first, second))
    # The other columns may be functions of the pair, so they are no evidence.
    return float(math.comb(schema.row_count, 2) * ((cross_pair_count + 1) / len(rows) ** 2) ** 2)


def _find_matches(
    dataset: Dataset, schema: RecordSchema, counterparts: Mapping[str, str], target: str | None, duplicates: Ints
) -> _Matches:
    emit_keys = partial(_emit_symmetric_keys, counterparts, target, schema.segment_ids, duplicates)
    buckets = dataset.held_join(emit_keys, _match_bucket, [*counterparts, *filter(None, [target])])
    return _Matches(buckets, *sum_elementwise(dataset.workers.gather_results(itemgetter(1), buckets)).tolist())


def _emit_symmetric_keys(
    counterparts: Mapping[str, str], target: str | None, segment_ids: Sequence[int], duplicates: Ints, rows: Rows
) -> KeyedRows:
    rows = rows.take(rows.is_in_segments(segment_ids))
    swapped = {name: other for name, other in counterparts.items() if name != other}
    shared = compute_row_fingerprints(rows, [name for name in counterparts if name not in swapped])
    forward, backward = (shared + compute_row_fingerprints(rows, list(names)) for names in (swapped, swapped.values()))
    targets: Hashes = hash_normalized_values(rows, target) if target else np.full(len(rows), MISSING_HASH)
    payload = {
        "is_reversed": backward < forward,
        "target": targets,
        "is_duplicate": np.isin(rows.positions, duplicates),
    }
    keyed_rows = KeyedRows(np.minimum(forward, backward), rows.positions, rows.segment_ids, payload)
    return keyed_rows.take(np.flatnonzero(forward != backward))


def _match_bucket(rows: KeyedRows) -> tuple[KeyedRows, Ints]:
    """Return the rows of the records that occur in both orders, and the counts of `_Matches`."""
    sizes, is_reversed = rows.compute_block_sizes(), rows.payload["is_reversed"]
    # Each record has two adjacent slots, one per order.
    slots = 2 * np.repeat(np.arange(len(sizes)), sizes) + is_reversed
    order_counts = np.bincount(slots, minlength=2 * len(sizes)).reshape(-1, 2)
    chance_counts = np.bincount(slots[~rows.payload["is_duplicate"]])
    targets = np.full(2 * len(sizes), MISSING_HASH)
    targets[np.unique(slots)] = rows.payload["target"][find_first_occurrences(slots)]
    has_both = order_counts.all(axis=1)
    first, second = targets.reshape(-1, 2)[has_both].T
    is_labeled = (first != MISSING_HASH) & (second != MISSING_HASH)
    counts = [
        order_counts.prod(axis=1).sum(),
        chance_counts @ (chance_counts - 1) // 2,
        has_both.sum(),
        is_labeled.sum(),
        (is_labeled & (first == second)).sum(),
    ]
    return rows.take(np.flatnonzero(np.repeat(has_both, sizes))), np.array(counts)
