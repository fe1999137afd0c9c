"""The significance of each set of equal rows, from one whole value or from all of its fields."""

import math
from collections.abc import Sequence
from copy import replace
from functools import partial

import numpy as np

from leakcheck.analysis.overlap.duplicate_candidates import (
    DUPLICATE_COUNT_KEY,
    FINGERPRINT_KEY,
    IS_CROSS_SEGMENT_KEY,
    IS_FIRST_KEY,
    DuplicateCandidates,
)
from leakcheck.analysis.overlap.record_comparison import RecordStats
from leakcheck.analysis.overlap.significance import (
    FALSE_DISCOVERY_RATE,
    STRICT_CROSS_SEGMENT_FRACTION,
    MatchCandidates,
    MatchTester,
)
from leakcheck.analysis.overlap.value_information import ValueModel, iter_value_models
from leakcheck.execution.workers import map_reduce
from leakcheck.stats.arrays import Floats, Hashes, Ints, argsort_descending, find_first_occurrences, sum_elementwise
from leakcheck.stats.information import apply_benjamini_hochberg, build_bits_histogram, compute_min_discovery_bits
from leakcheck.tables.hash_join import KeyedRows
from leakcheck.tables.rows import Rows

# Candidates that each have this significance from one value need no comparison with other rows.
CONCLUSIVE_BITS = 36
# Cross-segment evidence applies only to candidates that pass at this false discovery rate. A factorial design
# that is run once per split also crosses segments, but repeats no more often than chance predicts.
CANDIDATE_DISCOVERY_RATE = 0.125
# The log2 likelihood ratio, against a random 75/25 split, of three pairs that each have a row in both splits.
MIN_DUPLICATE_CROSSING_BITS = 4


def select_significant_rows(
    tester: MatchTester, names: Sequence[str], candidates: DuplicateCandidates, min_bits: float
) -> KeyedRows:
    """Return the significant candidates, with their significance (at least `min_bits`) as the payload `bits`."""
    models = list(iter_value_models(tester.record_schema, names, candidates.fingerprint_count))
    keys, bits = _test_whole_values(tester, models, candidates)
    if len(keys) < candidates.fingerprint_count or bits.min() < CONCLUSIVE_BITS:
        tester = tester.select_fields(names)
        # `min_bits` alone may make every candidate significant, however common its values.
        include_all = (
            2**min_bits * FALSE_DISCOVERY_RATE * candidates.fingerprint_count >= tester.record_schema.row_count
        )
        first_rows = _filter_first_rows(tester, models, candidates, include_all)
        keys = np.append(keys, first_rows.keys)
        bits = np.append(bits, _compute_significance_bits(tester, first_rows, candidates.fingerprint_count))
    order = argsort_descending(bits)
    best = order[find_first_occurrences(keys[order])]
    keys, bits = keys[best], np.maximum(bits[best], min_bits)
    is_significant = tester.is_significant(bits)
    rows = candidates.fetch_by_fingerprint(keys[is_significant])
    return replace(rows, payload={"bits": np.repeat(bits[is_significant], rows.compute_block_sizes())})


def _test_whole_values(
    tester: MatchTester, models: Sequence[ValueModel], candidates: DuplicateCandidates
) -> tuple[Hashes, Floats]:
    """Return the fingerprints that one string or vector value makes significant, and their significance."""
    if not models:
        return np.empty(0, np.uint64), np.empty(0)
    score_rows = partial(_score_whole_values, models)
    first_rows = candidates.annotated_dataset.fold(score_rows, KeyedRows.concatenate, [model.name for model in models])
    bits = first_rows.payload["score"] - np.log2(tester.record_schema.row_count)
    bits = _apply_selection_penalty(tester, bits, candidates.fingerprint_count)
    is_significant = tester.is_significant(bits)
    return first_rows.keys[is_significant], bits[is_significant]


def _score_whole_values(models: Sequence[ValueModel], rows: Rows) -> KeyedRows:
    rows = rows.take(rows.annotations[IS_FIRST_KEY])
    # Two such columns may hold the same information, as a molecule and its fingerprint do.
    score = np.max([model.compute_bits(rows) for model in models], axis=0)
    return KeyedRows(rows.annotations[FINGERPRINT_KEY], rows.positions, rows.segment_ids, {"score": score})


def _filter_first_rows(
    tester: MatchTester, models: Sequence[ValueModel], candidates: DuplicateCandidates, include_all: bool
) -> KeyedRows:
    """Return the first row of each fingerprint whose score could be significant, or of all if `include_all`."""
    dataset, row_count = candidates.annotated_dataset, tester.record_schema.row_count
    handles = dataset.held_scan(partial(score_first_rows, tester.record_stats, models), tester.record_stats.names)
    histogram = map_reduce(dataset.workers, partial(_build_score_histogram, row_count), sum_elementwise, handles)
    min_bits = compute_min_discovery_bits(histogram, row_count, CANDIDATE_DISCOVERY_RATE)
    filter_rows = partial(_filter_by_score, 0 if include_all else min_bits + np.log2(row_count))
    return map_reduce(dataset.workers, filter_rows, KeyedRows.concatenate, handles).sort_by_key()


def _compute_significance_bits(tester: MatchTester, first_rows: KeyedRows, fingerprint_count: int) -> Floats:
    positions, payload = first_rows.positions, first_rows.payload
    matches = MatchCandidates(
        positions,
        positions,
        payload["score"],
        similarity=np.ones(len(positions)),
        is_cross_segment=payload[IS_CROSS_SEGMENT_KEY],
        is_mutual_best=payload[DUPLICATE_COUNT_KEY] == 2,
    )
    bits = _add_cross_segment_evidence(tester, matches, tester.compute_significance_bits(matches))
    return _apply_selection_penalty(tester, bits, fingerprint_count)


def _apply_selection_penalty(tester: MatchTester, bits: Floats, fingerprint_count: int) -> Floats:
    """Lower `bits` where most candidates are coincidences, since the rarest few then probably are too."""
    significant_count = np.count_nonzero(tester.is_significant(bits))
    return bits - math.log2(fingerprint_count / significant_count) if significant_count else bits


def _add_cross_segment_evidence(tester: MatchTester, matches: MatchCandidates, bits: Floats) -> Floats:
    """Return `bits`, increased for matches that are individually inconclusive but repeat only across segments."""
    row_count = tester.record_schema.row_count
    is_eligible = (
        apply_benjamini_hochberg(matches.score - np.log2(row_count), row_count, CANDIDATE_DISCOVERY_RATE)
        & matches.is_mutual_best
    )
    ranked = np.flatnonzero(is_eligible)[argsort_descending(matches.score[is_eligible])]
    prefix_length, prefix_bits = tester.detect_two_sources(
        matches.is_cross_segment[ranked], STRICT_CROSS_SEGMENT_FRACTION, MIN_DUPLICATE_CROSSING_BITS
    )
    prefix = ranked[:prefix_length]
    adjusted = bits.copy()
    adjusted[prefix] = np.where(tester.is_significant(bits)[prefix], bits[prefix], bits[prefix].clip(0) + prefix_bits)
    return adjusted


def score_first_rows(record_stats: RecordStats, models: Sequence[ValueModel], rows: Rows) -> KeyedRows:
    """Return the first row of each fingerprint, with its match score against itself."""
    rows = rows.take(rows.annotations[IS_FIRST_KEY])
    comparators = record_stats.build_comparator(rows).field_comparators if len(rows) else ()
    score, model_by_name = np.zeros(len(rows)), {model.name: model for model in models}
    for comparator in comparators:
        # Term weights assume independent terms, which overstates a mutant or a template.
        if model := model_by_name.get(name := comparator.stats.field.name):
            score += np.maximum(model.compute_bits(rows), -np.log2(comparator.frequencies)) * ~rows.is_missing(name)
        else:
            score += comparator.information_bits
    payload = {"score": score} | {key: rows.annotations[key] for key in (IS_CROSS_SEGMENT_KEY, DUPLICATE_COUNT_KEY)}
    return KeyedRows(rows.annotations[FINGERPRINT_KEY], rows.positions, rows.segment_ids, payload)


def _build_score_histogram(row_count: int, first_rows: KeyedRows) -> Ints:
    return build_bits_histogram(first_rows.payload["score"] - np.log2(row_count))


def _filter_by_score(min_score: float, first_rows: KeyedRows) -> KeyedRows:
    return first_rows.take(np.flatnonzero(first_rows.payload["score"] >= min_score))
