"""Measure how much of their information two units share, without boilerplate."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from leakcheck.analysis.overlap.text.candidates import MAX_UNDISCOUNTED_RECORDS, Candidates, compute_discounts
from leakcheck.analysis.overlap.text.corpus import CorpusStats, compute_order_bits
from leakcheck.analysis.overlap.text.shingles import encode_unit_ids, select_values
from leakcheck.analysis.overlap.text.templates import MAX_SIMILAR_VERSIONS, MAX_TEXT_COUNT, PairDifferences
from leakcheck.analysis.overlap.text.text_columns import TextColumn
from leakcheck.analysis.overlap.text.tokens import SHINGLE_LENGTH, HashedTokens
from leakcheck.analysis.overlap.text.windows import Windows, find_shared_tokens
from leakcheck.stats.arrays import Bools, Floats, Ints, concatenate_ranges, find_first_occurrences, find_run_starts
from leakcheck.stats.hashing import mix_hash
from leakcheck.tables.rows import Rows

# A token is shared if it lies in a shared n-gram: of 2 tokens up to the first of these lengths, of 3 up to the second,
# and of 4 beyond. Unrelated texts then share few tokens at any length.
NGRAM_LENGTH_LIMITS = (100, 1_000)
# A token weighs at most this much in the coverage. A misspelled word is rare, but no more important for that.
MAX_COVERAGE_BITS = 6
# Texts that differ only in a prefix or suffix of at most this many tokens, and this fraction, may be versions.
MAX_AFFIX_TOKENS, MAX_AFFIX_FRACTION = 6, 0.15
# Up to this many shared boilerplate tokens are a stock phrase, such as "What was the name of the". More are a template.
MAX_STOCK_TOKENS = 6
# A passage reaches a unit's edge if it ends within this many tokens of it, since a cut may split a word.
EDGE_TOKENS = 2


class Alignments(Struct, frozen=True):
    """The comparison of each candidate pair. "Own" refers to the held-out unit, and "other" to its partner."""

    own_lengths: Ints
    other_lengths: Ints
    # The fraction of each unit's discounted information that the other has too.
    own_coverage: Floats
    other_coverage: Floats
    # The discounted information of the distinct shared tokens.
    shared_bits: Floats
    # The information in their order, if they are the whole held-out unit but for boilerplate.
    order_bits: Floats
    # The discounted token count of all shared tokens, and of the longest shared passage.
    shared_length: Floats
    passage_length: Floats
    # Whether that passage ends one unit and starts the other, as between consecutive chunks.
    is_dovetail: Bools
    # Whether further texts have most of what the pair shares.
    is_frequent: Bools
    # Whether both units have tokens of their own, and either has a passage of them, as the rows of a template do.
    may_have_slot: Bools
    # The number of texts that share even the rarest token of the held-out unit.
    min_text_counts: Floats
    # Whether the held-out unit is one of several parts, and whether it is the last.
    is_part: Bools
    is_last_part: Bools


def align_pairs(columns: Sequence[TextColumn], corpus: CorpusStats, candidates: Candidates, rows: Rows) -> Alignments:
    """Compare the pairs of `candidates`, of which there is at least one. `rows` has the rows of both sides."""
    text, unit_ids = _tokenize_rows(columns, rows)
    order = np.argsort(unit_ids, kind="stable")
    pairs, frequent = candidates.pairs, candidates.frequent_shingles
    own_units, other_units, frequent_units = (
        order[np.searchsorted(unit_ids[order], ids)]
        for ids in (pairs.positions, pairs.payload["partner_id"], frequent.positions)
    )
    offsets, lengths = text.unit_offsets, text.unit_lengths
    is_stop = corpus.find_stop_tokens(text)
    shingle_starts = offsets[frequent_units] + frequent.payload["offset"]
    text_counts, side_counts = (
        _spread_counts(is_stop, shingle_starts, frequent.payload[key]) for key in ("text_count", "side_text_count")
    )
    min_text_counts = _find_unit_minima(text_counts, text, own_units)
    # A passage is boilerplate only beside rarer text. A question that many documents quote is still that question,
    # whereas a license that is all of one file recurs among the held-out files.
    is_rare_on_own_side = _find_unit_minima(side_counts, text, own_units) <= MAX_UNDISCOUNTED_RECORDS
    affix_lengths = (lengths[own_units] * MAX_AFFIX_FRACTION).astype(np.int64).clip(max=MAX_AFFIX_TOKENS)
    body_counts = _find_unit_minima(text_counts, text, own_units, affix_lengths)
    version_counts = np.maximum(
        np.maximum(
            np.where(is_rare_on_own_side, min_text_counts, 0),
            np.where(body_counts <= MAX_SIMILAR_VERSIONS, body_counts, 0),
        ),
        pairs.payload["version_count"].clip(max=MAX_TEXT_COUNT),
    )
    token_bits = corpus.get_token_bits(text.tokens) * ~is_stop
    bits = token_bits.clip(max=MAX_COVERAGE_BITS)

    shifts = (pairs.payload["partner_offset"] - pairs.payload["offset"]).astype(np.int64)
    own = Windows.from_overlap(offsets[own_units], lengths[own_units], -shifts, lengths[other_units])
    other = Windows.from_overlap(offsets[other_units], lengths[other_units], shifts, lengths[own_units])
    own_lengths, other_lengths = lengths[own_units], lengths[other_units]
    min_lengths = np.minimum(own_lengths, other_lengths)
    ngram_lengths = 2 + np.searchsorted(NGRAM_LENGTH_LIMITS, min_lengths)
    is_own_shared, is_other_shared = find_shared_tokens(text.tokens, own, other, ngram_lengths)

    own_bits, own_counts = bits[own.token_indices], text_counts[own.token_indices]
    shared_weights = own_bits * is_own_shared
    differences = PairDifferences.from_windows(text.tokens, bits, own, other)
    version_counts = differences.correct_version_counts(version_counts, own_counts, side_counts[own.token_indices])

    whole = Windows.from_ranges(offsets[own_units], lengths[own_units])
    whole_discounts = compute_discounts(text_counts[whole.token_indices], version_counts[whole.pair_indices])
    own_total = whole.sum_by_pair(bits[whole.token_indices] * whole_discounts)
    discounts = compute_discounts(own_counts, version_counts[own.pair_indices])
    shared_total = own.sum_by_pair(shared_weights * discounts)
    frequent_total = own.sum_by_pair(shared_weights * discounts * (own_counts > MAX_UNDISCOUNTED_RECORDS))
    unit_bits = np.add.reduceat(np.append(bits, 0), offsets[:-1])
    other_total = unit_bits[other_units] - other.sum_by_pair(bits[other.token_indices] * is_other_shared) + shared_total
    # A repeated token is evidence once.
    is_first = np.zeros(len(own_bits), bool)
    shared_indices = np.flatnonzero(is_own_shared)
    token_keys = text.tokens[own.token_indices[shared_indices]] + mix_hash(own.pair_indices[shared_indices])
    is_first[shared_indices[find_first_occurrences(token_keys)]] = True

    passage_length, first_tokens, last_tokens = _find_longest_passages(own, is_own_shared, discounts)
    head, tail = first_tokens - offsets[own_units], offsets[own_units + 1] - 1 - last_tokens
    other_head, other_tail = head + shifts, other_lengths - shifts - own_lengths + tail
    is_verbatim = own.sum_by_pair(own_bits * discounts * ~differences.own.is_gap) >= own_total - 1e-6
    stock_counts = own.sum_by_pair((1 - discounts) * is_first)
    ordered_counts = own.sum_by_pair(discounts * is_first) + stock_counts * (stock_counts <= MAX_STOCK_TOKENS)
    is_last_part = np.append(text.part_indices[1:], 0)[own_units] == 0
    return Alignments(
        own_lengths,
        other_lengths,
        (shared_total / own_total.clip(1e-9)).clip(0, 1).round(6),
        (shared_total / other_total.clip(1e-9)).clip(0, 1).round(6),
        own.sum_by_pair(token_bits[own.token_indices] * discounts * is_first),
        compute_order_bits(ordered_counts) * is_verbatim,
        own.sum_by_pair(discounts * is_own_shared),
        passage_length,
        (np.maximum(head, other_tail) <= EDGE_TOKENS) | (np.maximum(tail, other_head) <= EDGE_TOKENS),
        frequent_total > shared_total / 2,
        differences.may_have_slots(discounts > 0),
        min_text_counts,
        (text.part_indices[own_units] > 0) | ~is_last_part,
        is_last_part,
    )


def _tokenize_rows(columns: Sequence[TextColumn], rows: Rows) -> tuple[HashedTokens, Ints]:
    """Return the units of all `columns`, and their ids."""
    texts, unit_ids = [], []
    for column_id, column in enumerate(columns):
        row_indices, values = select_values(rows, column.name, np.ones(len(rows), bool))
        texts.append(text := column.tokenizer.tokenize_texts(values))
        unit_ids.append(encode_unit_ids(rows.positions[row_indices[text.value_indices]], text.part_indices, column_id))
    return HashedTokens.concatenate(texts), np.concatenate(unit_ids)


def _spread_counts(is_stop: Bools, shingle_starts: Ints, shingle_counts: Ints) -> Floats:
    """Return, for each token, the highest count among the shingles that cover it."""
    counts = np.where(is_stop, np.inf, 1)
    for offset in range(SHINGLE_LENGTH):
        counts[shingle_starts + offset] = np.maximum(counts[shingle_starts + offset], shingle_counts)
    return counts


def _find_unit_minima(values: Floats, text: HashedTokens, units: Ints, margins: Ints | int = 0) -> Floats:
    """Return the minimum of `values` in each of `units`, without `margins` tokens at each end."""
    starts, lengths = text.unit_offsets[units] + margins, text.unit_lengths[units] - 2 * margins
    return np.minimum.reduceat(values[concatenate_ranges(starts, lengths)], np.cumsum(lengths) - lengths)


def _find_longest_passages(windows: Windows, is_shared: Bools, discounts: Floats) -> tuple[Floats, Ints, Ints]:
    """Return the discounted length, first token and last token of each pair's longest run of shared tokens."""
    starts = windows.find_runs(is_shared)
    lengths = np.add.reduceat(discounts * is_shared, starts)
    order = np.lexsort((-lengths, windows.pair_indices[starts]))
    longest = order[find_run_starts(windows.pair_indices[starts][order])]
    ends = np.append(starts[1:], len(is_shared))
    return lengths[longest], windows.token_indices[starts[longest]], windows.token_indices[ends[longest] - 1]
