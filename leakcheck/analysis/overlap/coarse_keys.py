"""Detect small tables whose columns are computed from a few coarse ones, so that rows are equal by coincidence.

The coarse columns are then a key of the distinct rows, and no two rows show that the other columns cannot vary.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, combinations, combinations_with_replacement

import numpy as np

from leakcheck.analysis.overlap.duplicate_candidates import DuplicateCandidates
from leakcheck.analysis.overlap.duplicate_excess import (
    MIN_ROWS_PER_COLUMN,
    compute_adjusted_r_squared,
    count_equal_pairs,
    estimate_match_probabilities,
    is_small_table,
    rank_values,
)
from leakcheck.analysis.overlap.record import RecordSchema, hash_normalized_values
from leakcheck.stats.arrays import Hashes
from leakcheck.stats.hashing import combine_hashes
from leakcheck.stats.information import compute_binomial_tail_bits, compute_poisson_tail_bits

# A key is sought among this many of the coarsest columns, in subsets of these sizes.
MAX_KEY_CANDIDATES = 8
KEY_SIZES = (2, 3, 4)
# In a coarse column, this fraction of the rows share their value with another row.
MIN_REPEATED_FRACTION = 0.5
# One pair of distinct rows may share a key per this many repeated records.
RECORDS_PER_EXCEPTION = 3
# A key explains the repeats unless they exceed its coincidences by these bits, or fall short by this z-score.
MAX_EXCESS_BITS = 9
MAX_DEFICIT_Z_SCORE = 2.5
# Columns are not a key by chance if this many distinct pairs should have shared them. They may be one by design,
# though, if the repeats favor crossing segments by these bits, as three of three do.
MIN_MISSING_PAIRS = 5
MAX_CROSSING_BITS = 3.5
# Otherwise a quadratic in their ranks must predict the other columns this well, except for this much information.
MIN_R_SQUARED = 0.7
MAX_UNPREDICTED_BITS = 2


def is_explained_by_coarse_key(schema: RecordSchema, candidates: DuplicateCandidates) -> bool:
    """Return whether a few columns determine the others, and coincidences in those explain `candidates`."""
    count = candidates.fingerprint_count
    crossing_bits = compute_binomial_tail_bits(candidates.crossing_pair_count, count, schema.cross_segment_probability)
    if not is_small_table(schema) or crossing_bits > MAX_EXCESS_BITS:
        return False
    return any(
        (missing_count >= MIN_MISSING_PAIRS and crossing_bits < MAX_CROSSING_BITS)
        or _predicts_other_columns(schema, key)
        for key, missing_count in _iter_plausible_keys(schema, count, MAX_EXCESS_BITS - crossing_bits)
    )


def _iter_plausible_keys(schema: RecordSchema, count: int, max_bits: float) -> Iterator[tuple[list[str], float]]:
    """Yield each key that could have `count` coincidences, with the number of those that the distinct rows lack."""
    rows = schema.distinct_rows
    probabilities = estimate_match_probabilities(schema)
    names = sorted(probabilities, key=probabilities.__getitem__)[-MAX_KEY_CANDIDATES:]
    hashes = {name: hash_normalized_values(rows, name) for name in names}
    names = [name for name in names if _is_coarse(hashes[name])]
    panel_keys: list[set[str]] = []
    for key in chain.from_iterable(combinations(names, size) for size in KEY_SIZES):
        expected_count = _estimate_repeated_count(schema.row_count, math.prod(map(probabilities.__getitem__, key)))
        excess_bits = compute_poisson_tail_bits(count, expected_count)
        if excess_bits > max_bits or any(panel_key.issubset(key) for panel_key in panel_keys):
            continue
        exception_count = count_equal_pairs(combine_hashes(map(hashes.__getitem__, key), len(rows)))
        if round(exception_count) > count // RECORDS_PER_EXCEPTION:
            continue
        if count < expected_count - MAX_DEFICIT_Z_SCORE * math.sqrt(expected_count):
            # These columns are unique by design, so they have no coincidences.
            panel_keys.append(set(key))
        else:
            yield list(key), expected_count - 2 * exception_count


def _is_coarse(hashes: Hashes) -> bool:
    """A measurement also has a high match probability if it is often missing or zero, but few of its rows repeat."""
    counts = np.unique(hashes, return_counts=True)[1]
    return bool(counts[counts > 1].sum() >= MIN_REPEATED_FRACTION * len(hashes))


def _estimate_repeated_count(row_count: int, match_probability: float) -> float:
    """Approximate the expected number of values that occur more than once, if all are equally likely."""
    return math.comb(row_count, 2) * match_probability * math.exp(-2 / 3 * row_count * match_probability)


def _predicts_other_columns(schema: RecordSchema, key: Sequence[str]) -> bool:
    rows = schema.distinct_rows
    ranks = [np.ones(len(rows)), *(rank_values(rows, name) for name in key)]
    predictors = np.column_stack([first * second for first, second in combinations_with_replacement(ranks, 2)])
    if len(rows) < MIN_ROWS_PER_COLUMN * predictors.shape[1]:
        return False
    unpredicted_bits = (
        field.information_bits
        for field in schema.required_fields
        if field.name not in key
        and compute_adjusted_r_squared(predictors, rank_values(rows, field.name)) < MIN_R_SQUARED
    )
    return all(total <= MAX_UNPREDICTED_BITS for total in accumulate(unpredicted_bits))
