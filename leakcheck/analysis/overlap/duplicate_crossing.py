"""Test equal rows that are not rare, as in a panel or a design, by their segments and their targets.

Under a random split, the two rows of a coincidence are in one segment at a known rate, whatever their values.
"""

from copy import replace
from functools import partial

import numpy as np

from leakcheck.analysis.overlap.duplicate_candidates import DUPLICATE_COUNT_KEY, FINGERPRINT_KEY, DuplicateCandidates
from leakcheck.analysis.overlap.duplicate_excess import MIN_EXCESS_RATIO, compute_agreement_rate, estimate_repeat_range
from leakcheck.analysis.overlap.record import ComparisonField, RecordSchema, hash_normalized_values
from leakcheck.stats.arrays import Hashes, Ints
from leakcheck.stats.hashing import MISSING_HASH
from leakcheck.stats.information import compute_binomial_tail_bits, compute_match_probability
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.hash_join import KeyedRows
from leakcheck.tables.rows import Rows

# The evidence of fewer pairs would rest on the target, which may be a function of the features.
MIN_PAIR_COUNT = 3
# The repeats within segments may predict this many coincidences per listed pair.
MAX_COINCIDENCE_FRACTION = 0.25
# A copy keeps its target, and a new observation has its own. Copies reach this chance-corrected agreement.
MIN_TARGET_KAPPA = 0.8
# Splits that were deduplicated separately, or that each run one design, overlap within this factor of chance.
CHANCE_OVERLAP_FACTOR = 1.5
# Enough pairs to show that they belong to a few entities.
MAX_INSPECTED_PAIRS = 500


def find_crossing_copies(schema: RecordSchema, candidates: DuplicateCandidates, known_keys: Hashes) -> list[KeyedRows]:
    """Return the pairs that cross segments and agree in the target, with their significance as the payload `bits`.

    The list is empty if too many of the pairs outside `known_keys` would be coincidences.
    """
    target, probability = schema.target_field, schema.cross_segment_probability
    within_count = candidates.fingerprint_count - candidates.crossing_pair_count
    min_count = within_count * probability / (1 - probability) / MAX_COINCIDENCE_FRACTION
    if not target or candidates.crossing_pair_count < max(min_count, MIN_PAIR_COUNT):
        return []
    low, high = (count * probability for count in estimate_repeat_range(schema))
    if low / CHANCE_OVERLAP_FACTOR <= candidates.crossing_pair_count <= high * CHANCE_OVERLAP_FACTOR:
        return []
    dataset = candidates.annotated_dataset
    rows = dataset.fold(partial(_select_pairs, target.name), KeyedRows.concatenate, [target.name]).sort_by_key()
    first_targets, second_targets = rows.payload["target"].reshape(-1, 2).T
    is_crossing = rows.segment_ids[::2] != rows.segment_ids[1::2]
    is_labeled = is_crossing & (first_targets != MISSING_HASH) & (second_targets != MISSING_HASH)
    is_copy = is_labeled & (first_targets == second_targets)
    differing_count = int(is_labeled.sum() - is_copy.sum())
    if differing_count > (1 - MIN_TARGET_KAPPA) * (1 - target.match_probability) * is_labeled.sum():
        return []
    rows = rows.take(np.flatnonzero(is_copy.repeat(2)))
    if is_copy.sum() < MIN_PAIR_COUNT or np.isin(rows.keys[::2], known_keys, invert=True).sum() < min_count:
        return []
    count = _count_independent_pairs(dataset, schema, rows.positions[1::2])
    bits = compute_binomial_tail_bits(count, count + within_count, probability)
    bits += compute_binomial_tail_bits(count, count + differing_count, _estimate_target_agreement(schema, target))
    return [replace(rows, payload={"bits": np.full(len(rows.keys), schema.convert_count_bits(bits, is_copy.sum()))})]


def _select_pairs(target_name: str, rows: Rows) -> KeyedRows:
    rows = rows.take(rows.annotations[DUPLICATE_COUNT_KEY] == 2)
    payload = {"target": hash_normalized_values(rows, target_name)}
    return KeyedRows(rows.annotations[FINGERPRINT_KEY], rows.positions, rows.segment_ids, payload)


def _count_independent_pairs(dataset: Dataset, schema: RecordSchema, positions: Ints) -> int:
    """Return the pair count, or the value count of a column in which the rows at `positions` are concentrated.

    Two patients with equal attributes are one coincidence, however many visits they have.
    """
    rows = dataset.fetch(positions[:MAX_INSPECTED_PAIRS], [field.name for field in schema.fields])
    counts = [len(positions)]
    for field in schema.fields:
        hashes = rows.hash_column(field.name)
        is_concentrated = compute_match_probability(hashes) >= MIN_EXCESS_RATIO * field.match_probability
        value_count = len(np.unique(hashes))
        if field.column.role == "group" or (is_concentrated and 2 * value_count <= len(rows)):
            counts.append(value_count)
    return min(counts)


def _estimate_target_agreement(schema: RecordSchema, target: ComparisonField) -> float:
    """Return the highest rate of equal targets among distinct rows: overall, or given one equal column."""
    rows = schema.distinct_rows
    targets = hash_normalized_values(rows, target.name)
    rates = [compute_agreement_rate(rows.hash_column(field.name), targets) for field in schema.required_fields]
    return max(target.match_probability, 1 / len(rows), *rates)
