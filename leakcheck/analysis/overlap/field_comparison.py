"""Compare two values of one column, and weight their agreement by how rare it is between unrelated rows."""

from copy import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray
lazy from rapidfuzz import process
lazy from rapidfuzz.distance import OSA

from leakcheck.analysis.overlap.field_stats import CHARACTERS_PER_EDIT, MAX_COMPARED_MAGNITUDE, FieldStats
from leakcheck.analysis.overlap.record import hash_normalized_values, normalize_numbers
from leakcheck.analysis.overlap.strings import MAX_NAME_CHARACTERS, TermSets, normalize_text
from leakcheck.stats.arrays import Bools, Floats, Hashes, Ints
from leakcheck.stats.interpolation_search import count_smaller_values
from leakcheck.tables.rows import Rows

# A near-duplicate is assumed to differ in about 1 column in 8, so a mismatch costs log2(8) bits.
MISMATCH_PENALTY_BITS = 3.0
# Every row has a nearest neighbor, so a near match is weaker evidence than its probability suggests.
NEAR_MATCH_PENALTY_BITS = 4.0
# The fraction of rows between two numbers at which their similarity is 1, and at which it is 0.
RANK_DISTANCE_RANGE = (0.04, 0.16)
# Minimum rank distance per median absolute deviation. Next to the median, one deviation spans 0.25 of the rows.
RANK_FRACTION_PER_MAD = 0.15
# The term overlap of two texts at which their similarity is 0, and at which it is 1.
TERM_OVERLAP_RANGE = (0.2, 0.85)
# The similarity of two strings that differ by a typo: one edit per `CHARACTERS_PER_EDIT`, within the two limits.
TYPO_SIMILARITY = 0.9
MAX_EDIT_DISTANCE = 2
MAX_EDIT_DISTANCE_LENGTH = 64
# A text that occurs in this fraction of the rows is boilerplate, whatever its length.
MIN_BOILERPLATE_FRACTION = 0.01


class FieldAgreement(Struct, frozen=True):
    """The comparison of one field. Each array has one entry per row pair."""

    is_equal: Bools
    # From 0 to 1.
    similarity: Floats
    # The match weight: the evidence that the rows are the same record. It is negative for a mismatch.
    evidence_bits: Floats
    # The weight that equal values would have, and 0 where either value is missing.
    exact_match_bits: Floats
    # For a continuous field, the probability that a random row is at least as close.
    near_match_probability: Floats | None = None

    def rotate_pairs(self, shift: int) -> FieldAgreement:
        """Roll the arrays that determine the score by `shift` along their last axis."""
        probability = self.near_match_probability
        return replace(
            self,
            evidence_bits=np.roll(self.evidence_bits, shift, -1),
            exact_match_bits=np.roll(self.exact_match_bits, shift, -1),
            near_match_probability=None if probability is None else np.roll(probability, shift, -1),
        )


class FieldComparator(Struct, frozen=True, dict=True):
    """Compares one field between pairs of `rows`.

    `left` and `right` are row indices: both of shape (pairs,), or (m, 1) and (n,) for all m * n pairs.
    """

    stats: FieldStats
    rows: Rows

    @cached_property
    def hashes(self) -> Hashes:
        return hash_normalized_values(self.rows, self.stats.field.name)

    @cached_property
    def frequencies(self) -> Floats:
        if self.stats.is_continuous:
            lower, upper = self._rank_bounds
            return self.stats.frequencies.convert_counts(upper - lower)
        hashes, inverse = np.unique(self.hashes, return_inverse=True)
        return self.stats.frequencies.get_probabilities(hashes)[inverse]

    @cached_property
    def information_bits(self) -> Floats:
        """The self-information of each value, and 0 for a missing one."""
        bits = -np.log2(self.frequencies)
        if self.stats.is_fuzzy_text and self.stats.field.column.kind != "category":
            text_bits = np.where(self.frequencies < MIN_BOILERPLATE_FRACTION, self._terms.text_bits[self._codes], 0)
            bits = np.maximum(bits, text_bits)
        elif self.stats.field.column.kind == "vector":
            # A lower bound: each nonzero component of a rare vector holds one bit.
            nonzero_counts = np.count_nonzero(self.rows.get_vectors(self.stats.field.name), axis=1)
            bits = np.maximum(bits, np.where(self.frequencies < MIN_BOILERPLATE_FRACTION, nonzero_counts, 0))
        return np.where(self.rows.is_missing(self.stats.field.name), 0, bits)

    def compare_pairs(self, left: Ints, right: Ints) -> FieldAgreement:
        """Return the similarity and the match weight of each pair."""
        values = self._normalized_values if self.stats.is_continuous else self.hashes
        is_equal = values[left] == values[right]
        exact_bits = np.minimum(self.information_bits[left], self.information_bits[right])
        probability = None
        if self.stats.is_continuous:
            similarity, probability = self._compare_numbers(left, right)
            inexact_bits = np.maximum(
                -np.log2(probability) - NEAR_MATCH_PENALTY_BITS, (similarity - 1) * MISMATCH_PENALTY_BITS
            )
        elif self.stats.is_fuzzy_text:
            similarity = self._compare_texts(left, right)
            # The part that two long texts share may be boilerplate, so it only offsets the penalty.
            max_bits = np.where(self._is_name[left] & self._is_name[right], np.inf, 0)
            inexact_bits = np.minimum(similarity * exact_bits - MISMATCH_PENALTY_BITS, max_bits)
        else:
            similarity, inexact_bits = np.zeros(is_equal.shape), np.full(is_equal.shape, -MISMATCH_PENALTY_BITS)
        bits = np.where(is_equal, exact_bits, inexact_bits * (exact_bits > 0))
        return FieldAgreement(is_equal, np.where(is_equal, 1, similarity), bits, exact_bits, probability)

    def is_within_edit_distance(self, left: Ints, other: FieldComparator, right: Ints) -> Bools:
        """Return whether the texts at `left` and those of `other` at `right` differ only by typos (OSA distance)."""
        left_codes, right_codes = self._codes[left], other._codes[right]
        options: dict[str, Any] = {"scorer": OSA.distance, "score_cutoff": MAX_EDIT_DISTANCE}
        if left_codes.ndim > 1:
            edits = process.cdist(self._short_texts[left_codes[:, 0]], other._short_texts, **options)[:, right_codes]
        else:
            edits = process.cpdist(self._short_texts[left_codes], other._short_texts[right_codes], **options)
        left_lengths, right_lengths = self._lengths[left_codes], other._lengths[right_codes]
        max_edits = np.minimum(np.maximum(left_lengths, right_lengths) // CHARACTERS_PER_EDIT, MAX_EDIT_DISTANCE)
        is_within: Bools = (edits <= max_edits) & (left_lengths > 0) & (right_lengths > 0)
        return is_within

    def _compare_numbers(self, left: Ints, right: Ints) -> tuple[Floats, Floats]:
        """Return the similarity and the near-match probability of each pair."""
        lower, upper = self._rank_bounds
        rank_gaps = np.maximum(lower[left], lower[right]) - np.minimum(upper[left], upper[right])
        distance = rank_gaps / max(self.stats.rank_table[1][-1], 1)
        # Two outliers have few rows between them however far apart they are, so their scaled distance counts too.
        distance = np.maximum(distance, self._compute_scaled_distances(left, right))
        left_frequency, right_frequency = self.frequencies[left], self.frequencies[right]
        # The frequency is subtracted because adjacent values of a low-cardinality column are not similar.
        low, high = RANK_DISTANCE_RANGE
        similarity = np.clip((high - distance - np.minimum(left_frequency, right_frequency)) / (high - low), 0, 1)
        # The probability is two-sided.
        probability = 2 * (distance + 1 / len(self.stats.reference_rows)) + left_frequency + right_frequency
        return similarity, np.minimum(probability, 1)

    def _compare_texts(self, left: Ints, right: Ints) -> Floats:
        """Return the similarity of each pair, from term overlap and edit distance."""
        left_codes, right_codes = self._codes[left], self._codes[right]
        if left_codes.ndim > 1:
            shared_bits = self._terms.tabulate_shared_bits(left_codes[:, 0])[:, right_codes]
        else:
            shared_bits = self._terms.sum_shared_bits(left_codes, right_codes)
        # One version often extends the other, so the shorter text has more weight in the denominator.
        left_bits, right_bits = self._terms.text_bits[left_codes], self._terms.text_bits[right_codes]
        total_bits = np.minimum(left_bits, right_bits) ** 0.75 * np.maximum(left_bits, right_bits) ** 0.25
        low, high = TERM_OVERLAP_RANGE
        similarity: Floats = np.clip((shared_bits / total_bits.clip(1e-9) - low) / (high - low), 0, 1)
        if self.stats.prose_tokenizer:
            return similarity
        return np.asarray(np.maximum(similarity, TYPO_SIMILARITY * self.is_within_edit_distance(left, self, right)))

    @cached_property
    def _normalized_values(self) -> Floats:
        return normalize_numbers(self.rows.get_numbers(self.stats.field.name))

    @cached_property
    def _rank_bounds(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """The number of reference values that are less than each value, and less than or equal to it."""
        (distinct_values, ranks), values = self.stats.rank_table, self._normalized_values
        indices = count_smaller_values(distinct_values[:-1], values)
        return ranks.take(indices), ranks.take(indices + (distinct_values.take(indices) == values))

    def _compute_scaled_distances(self, left: Ints, right: Ints) -> Floats:
        """Return the distances on an arcsinh scale, which is linear near the median and logarithmic in the tails."""
        (median, mad), values = self.stats.median_and_mad, self.rows.get_numbers(self.stats.field.name)

        def scale_values(indices: Ints) -> Floats:
            clipped = np.maximum(np.fmin(values[indices], MAX_COMPARED_MAGNITUDE), -MAX_COMPARED_MAGNITUDE)
            return np.asarray(np.arcsinh((clipped - median) / mad) * RANK_FRACTION_PER_MAD)

        if left.ndim > 1:
            return np.abs(scale_values(left) - scale_values(right))
        # Near-duplicates are equal in most columns, so only the rows of the unequal pairs are scaled.
        distances, unequal = np.zeros(len(left)), np.flatnonzero(values[left] != values[right])
        left, right, is_used, scaled = left[unequal], right[unequal], np.zeros(len(values), bool), np.empty(len(values))
        is_used[left] = is_used[right] = True
        scaled[is_used] = scale_values(np.flatnonzero(is_used))
        distances[unequal] = np.abs(scaled[left] - scaled[right])
        return distances

    @cached_property
    def _codes(self) -> Ints:
        return self.rows.get_categories(self.stats.field.name).codes.astype(np.int64) % len(self._texts)

    @cached_property
    def _texts(self) -> pa.Array:
        """The dictionary, followed by an empty string for missing values."""
        texts = self.rows.get_categories(self.stats.field.name).dictionary
        return pa.concat_arrays([texts, pa.array([""], texts.type)])

    @cached_property
    def _is_name(self) -> Bools:
        """Whether each row's value is short enough for a partial match to be evidence."""
        is_short: Bools = np.asarray(pc.utf8_length(self._texts))[self._codes] <= MAX_NAME_CHARACTERS
        return is_short & self.stats.is_name

    @cached_property
    def _normalized_texts(self) -> pa.Array:
        return normalize_text(self._texts)

    @cached_property
    def _lengths(self) -> Ints:
        """The length of each text, or 0 if it is too long for the edit distance."""
        lengths = np.asarray(pc.utf8_length(self._normalized_texts), np.int64)
        return np.where(lengths <= MAX_EDIT_DISTANCE_LENGTH, lengths, 0)

    @cached_property
    def _short_texts(self) -> NDArray[np.object_]:
        return np.where(self._lengths > 0, self._normalized_texts.to_numpy(zero_copy_only=False), "")

    @cached_property
    def _terms(self) -> TermSets:
        return self.stats.term_weights.encode_texts(self._texts)
