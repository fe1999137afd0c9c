"""Compare two rows in all fields. The score is a sum of frequency-based match weights, as in Fellegi-Sunter."""

from collections.abc import Iterator, Sequence
from copy import replace
from functools import cached_property
from itertools import permutations
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from leakcheck.analysis.overlap.field_comparison import (
    MISMATCH_PENALTY_BITS,
    TYPO_SIMILARITY,
    FieldAgreement,
    FieldComparator,
)
from leakcheck.analysis.overlap.field_stats import FieldStats
from leakcheck.analysis.overlap.record import RecordSchema
from leakcheck.analysis.overlap.text.text_columns import TextColumns
from leakcheck.core.facts import fact
from leakcheck.stats.arrays import Bools, Floats, Ints
from leakcheck.tables.rows import Rows

# A field's weight in the similarity is capped, so that no single field decides it. Free text carries more information.
MAX_FIELD_WEIGHT_BITS = 10.0
MAX_TEXT_WEIGHT_BITS = 20.0
# Swapped values, such as given and family name, are detected among this many fuzzy text fields.
MAX_SWAPPABLE_FIELDS = 6

AGREEMENT_STATES: tuple[Literal["same", "close", "differs", "blank"], ...] = ("same", "close", "differs", "blank")
STATE_SAME, STATE_CLOSE, STATE_DIFFERS, STATE_MISSING = range(len(AGREEMENT_STATES))


class RecordStats(Struct, frozen=True):
    """The reference distribution of each compared field."""

    field_stats: tuple[FieldStats, ...]

    @property
    def names(self) -> list[str]:
        return [stats.field.name for stats in self.field_stats]

    @property
    def is_optional(self) -> Bools:
        return np.array([stats.field.is_optional for stats in self.field_stats], bool)

    def select_fields(self, names: Sequence[str]) -> RecordStats:
        """Return the statistics of the fields in `names`, in their original order."""
        return RecordStats(tuple(stats for stats in self.field_stats if stats.field.name in names))

    def build_comparator(self, rows: Rows) -> RecordComparator:
        """Return a comparator for pairs of `rows`."""
        return RecordComparator(tuple(FieldComparator(stats, rows) for stats in self.field_stats))


@fact
def build_record_stats(record_schema: RecordSchema, text_columns: TextColumns) -> RecordStats:
    """Return the statistics of the compared fields. Nothing is computed until two rows are compared."""
    rows = record_schema.reference_rows
    tokenizers = {column.name: column.tokenizer for column in text_columns.columns if column.is_prose}
    return RecordStats(
        tuple(
            FieldStats(field, rows.select_columns([field.name]), tokenizers.get(field.name))
            for field in record_schema.fields
        )
    )


class RecordComparator(Struct, frozen=True):
    """Compares pairs of rows in all fields."""

    field_comparators: tuple[FieldComparator, ...]

    def compare_pairs(self, left: Ints, right: Ints) -> RecordAgreement:
        """Compare the rows at `left` and `right` pairwise, or in all combinations if `left` has shape (m, 1)."""
        comparators = self.field_comparators
        agreements = [comparator.compare_pairs(left, right) for comparator in comparators]
        text_indices = [index for index, comparator in enumerate(comparators) if comparator.stats.is_name]
        for index, other_index in permutations(text_indices[:MAX_SWAPPABLE_FIELDS], 2):
            is_cross_match = comparators[index].is_within_edit_distance(left, comparators[other_index], right)
            agreements[index] = _adjust_for_swap(agreements[index], is_cross_match & ~agreements[other_index].is_equal)
        return RecordAgreement(tuple(comparator.stats for comparator in comparators), tuple(agreements))


def get_max_weight(stats: FieldStats) -> float:
    """Return the cap, in bits, on the field's weight in the similarity."""
    return MAX_TEXT_WEIGHT_BITS if stats.field.column.kind == "text" else MAX_FIELD_WEIGHT_BITS


def _adjust_for_swap(agreement: FieldAgreement, is_swapped: Bools) -> FieldAgreement:
    """Score a value that was found in another field as a match with a typo."""
    swapped_bits = np.maximum(agreement.evidence_bits, agreement.exact_match_bits - MISMATCH_PENALTY_BITS)
    return replace(
        agreement,
        similarity=np.maximum(agreement.similarity, TYPO_SIMILARITY * is_swapped),
        evidence_bits=np.where(is_swapped, swapped_bits, agreement.evidence_bits),
    )


class RecordAgreement(Struct, frozen=True, dict=True):
    """The agreement of row pairs in each field."""

    field_stats: tuple[FieldStats, ...]
    agreements: tuple[FieldAgreement, ...]

    def __iter__(self) -> Iterator[tuple[FieldStats, FieldAgreement]]:
        return zip(self.field_stats, self.agreements, strict=True)

    def permute_fields(self) -> RecordAgreement:
        """Simulate independent fields by rotating each along the right-hand rows by a different offset."""
        rotated = (agreement.rotate_pairs(shift) for shift, agreement in enumerate(self.agreements))
        return RecordAgreement(self.field_stats, tuple(rotated))

    @cached_property
    def score(self) -> Floats:
        """The evidence, in bits, that each pair is the same record, assuming independent fields."""
        other_bits, numeric_bits, distance, dimensions = (np.zeros(self.agreements[0].is_equal.shape) for _ in range(4))
        for stats, agreement in self:
            if stats.field.is_optional:
                other_bits += np.maximum(agreement.evidence_bits, 0)
            elif agreement.near_match_probability is None or not stats.field.is_high_cardinality:
                other_bits += agreement.evidence_bits
            else:
                numeric_bits += agreement.evidence_bits
                distance += agreement.near_match_probability * (agreement.exact_match_bits > 0)
                dimensions += agreement.exact_match_bits > 0
        # Noise perturbs all continuous fields at once. k uniform variables sum to under t with probability t^k / k!.
        log_factorials = np.cumsum(np.log2(np.arange(len(self.field_stats) + 1).clip(1)))
        joint_bits = log_factorials[dimensions.astype(int)] - dimensions * np.log2(np.maximum(distance, 1e-12))
        score: Floats = other_bits + np.maximum(numeric_bits, joint_bits - 1)
        return score

    @cached_property
    def weights(self) -> Floats:
        """The capped exact-match weights, with shape (fields, pairs)."""
        return np.array([np.minimum(agreement.exact_match_bits, get_max_weight(stats)) for stats, agreement in self])

    @cached_property
    def field_similarities(self) -> Floats:
        """Shape (fields, pairs)."""
        return np.array([agreement.similarity for agreement in self.agreements])

    def compute_similarity(self, extra_matched_weight: float = 0) -> Floats:
        """Return each pair's weighted mean similarity, counting `extra_matched_weight` as exact agreement."""
        is_optional = np.array([[stats.field.is_optional] for stats in self.field_stats])
        matched_weights = self.field_similarities * self.weights
        total_weight = np.where(is_optional, matched_weights, self.weights).sum(axis=0) + extra_matched_weight
        similarity: Floats = (matched_weights.sum(axis=0) + extra_matched_weight) / total_weight.clip(1e-9)
        return similarity

    @property
    def states(self) -> NDArray[np.int8]:
        """Indices into `AGREEMENT_STATES`, with shape (fields, pairs)."""
        is_equal = np.array([agreement.is_equal for agreement in self.agreements])
        conditions = [self.weights == 0, is_equal, self.field_similarities >= 0.5]
        return np.select(conditions, [STATE_MISSING, STATE_SAME, STATE_CLOSE], STATE_DIFFERS).astype(np.int8)
