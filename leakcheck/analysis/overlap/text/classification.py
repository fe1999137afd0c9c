"""Decide which aligned pairs are matches, of which kind, and how significant."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from leakcheck.analysis.overlap.text.alignment import Alignments, align_pairs
from leakcheck.analysis.overlap.text.candidates import Candidates
from leakcheck.analysis.overlap.text.corpus import CorpusStats
from leakcheck.analysis.overlap.text.shingles import decode_unit_ids
from leakcheck.analysis.overlap.text.text_columns import MIN_PROSE_TOKENS, MIN_SENTENCE_TOKENS, TextColumn
from leakcheck.analysis.overlap.value_matches import MatchKind, ValueMatches
from leakcheck.stats.arrays import Bools, Floats, Ints
from leakcheck.stats.hashing import MISSING_HASH
from leakcheck.tables.rows import Rows

# The words of real text depend on each other, so a passage has only about this fraction of its tokens' information.
INFORMATION_FRACTION = 0.7
# An error needs significance even at this fraction, which allows for formulaic language.
CERTAIN_INFORMATION_FRACTION = 0.45
# The coverage of both units for an edited text, and of either for a contained one: for a match, and for an error.
MIN_EDITED_COVERAGE, MIN_CERTAIN_EDITED_COVERAGE = 0.55, 0.7
MIN_CONTAINED_COVERAGE, MIN_CERTAIN_CONTAINED_COVERAGE = 0.75, 0.85
# Otherwise a shared passage needs this many tokens, which exceeds a quoted sentence.
MIN_PASSAGE_TOKENS = 40
# A shorter passage suffices between chunks, or if it is this much of both units, as a question beside its answer is.
# Those passages are errors, and so is a long one that is this much of either unit.
MIN_SHORT_PASSAGE_TOKENS = 18
MIN_PASSAGE_COVERAGE = 0.25
# Units that share one passage with this fraction of their shared tokens overlap. Edits are more scattered.
MIN_PASSAGE_FRACTION = 0.8
# A text that this many rows or texts repeat, beside other content, may be a group or a stock phrase.
MIN_REPEATED_COUNT = 3


class ClassifiedPairs(Struct, frozen=True):
    """Matches with the held-out row on the left, and how often their texts repeat exactly."""

    matches: ValueMatches
    part_indices: Ints
    # Whether either text is repeated by several rows that have other content too.
    is_repeated: Bools
    # The number of rows with the held-out text in its own segment.
    side_copy_counts: Ints
    # Whether further texts have the shared part, and whether the pair also differs as the rows of a template do.
    is_frequent: Bools
    may_be_template: Bools


class PairClassifier(Struct, frozen=True):
    """Verifies the candidates of one bucket."""

    columns: tuple[TextColumn, ...]
    corpus: CorpusStats
    group_columns: Sequence[str]
    # The names of the features that have values in every split.
    content_columns: Sequence[str]
    row_count: int
    # The significance that a single match needs.
    min_bits: float

    def classify_bucket(self, bucket: tuple[Candidates, Rows]) -> ClassifiedPairs:
        """Return the matches among the candidates, given the rows that they refer to."""
        candidates, rows = bucket
        pairs, payload = candidates.pairs, candidates.pairs.payload
        if not len(pairs.keys):
            indices, mask = pairs.positions, np.empty(0, bool)
            return ClassifiedPairs(ValueMatches.create_empty(), indices, mask, indices, mask, mask)
        aligned = align_pairs(self.columns, self.corpus, candidates, rows)
        positions, part_indices, column_ids = decode_unit_ids(pairs.positions)
        other_positions, _, other_column_ids = decode_unit_ids(payload["partner_id"])
        indices, other_indices = np.searchsorted(rows.positions, [positions, other_positions])
        kinds, similarity, is_match, is_certain = _classify_alignments(aligned, payload["is_equal"])
        chance_bits = np.log2(self.row_count)
        is_certain &= CERTAIN_INFORMATION_FRACTION * aligned.shared_bits - chance_bits >= self.min_bits

        is_prose = np.array([column.is_prose for column in self.columns])[column_ids]
        has_sentences = np.array([column.mean_length >= MIN_SENTENCE_TOKENS for column in self.columns])[column_ids]
        is_in_all_splits = np.array([column.is_in_all_splits for column in self.columns])
        has_other_columns = np.array([bool({*self.content_columns} - {column.name}) for column in self.columns])
        is_same_column = column_ids == other_column_ids
        is_long = np.maximum(aligned.own_lengths, aligned.other_lengths) >= MIN_PROSE_TOKENS
        is_pair_task = ~is_same_column & is_in_all_splits[column_ids] & is_in_all_splits[other_column_ids]
        # Similar titles and equal addresses may belong to distinct records, which only the other columns can tell.
        is_left_to_linkage = is_same_column & ~is_prose & ~is_long & has_other_columns[column_ids]
        is_match &= ~is_left_to_linkage | (has_sentences & (kinds != MatchKind.EDITED_TEXT))
        for name in self.group_columns:
            keys = rows.hash_column(name)
            is_match &= (keys[indices] != keys[other_indices]) | (keys[indices] == MISSING_HASH)

        has_other_content = aligned.is_part | has_other_columns[column_ids]
        is_repeated = has_other_content & (payload["copy_count"] >= MIN_REPEATED_COUNT)
        is_quoted = (
            has_other_content & (aligned.min_text_counts > MIN_REPEATED_COUNT) & (kinds != MatchKind.EDITED_TEXT)
        )
        # Training data often answers one question several times, whereas a repeated answer may be a stock reply.
        is_question = ~aligned.is_last_part | ~is_in_all_splits[column_ids]
        may_be_template = aligned.is_frequent & aligned.may_have_slot & ~aligned.is_dovetail
        is_certain &= ~is_pair_task & ~may_be_template & (is_question | ~(is_repeated | is_quoted))
        matches = ValueMatches(
            positions,
            other_positions,
            pairs.segment_ids,
            rows.segment_ids[other_indices],
            column_ids,
            other_column_ids,
            kinds,
            similarity,
            INFORMATION_FRACTION * (aligned.shared_bits + aligned.order_bits) - chance_bits,
            is_certain,
        )
        side_copy_counts = payload["side_copy_count"].astype(np.int64)
        return ClassifiedPairs(
            matches.take(is_match),
            part_indices[is_match],
            is_repeated[is_match],
            side_copy_counts[is_match],
            aligned.is_frequent[is_match],
            may_be_template[is_match],
        )


def _classify_alignments(aligned: Alignments, is_equal: Bools) -> tuple[Ints, Floats, Bools, Bools]:
    """Return each pair's kind and similarity, whether it is similar enough to match, and whether for an error."""
    low, high = np.sort([aligned.own_coverage, aligned.other_coverage], axis=0)
    may_be_short = aligned.is_dovetail | (low >= MIN_PASSAGE_COVERAGE)
    has_passage = aligned.passage_length >= np.where(may_be_short, MIN_SHORT_PASSAGE_TOKENS, MIN_PASSAGE_TOKENS)
    is_one_passage = has_passage & (aligned.passage_length >= MIN_PASSAGE_FRACTION * aligned.shared_length)
    is_edited = (low >= MIN_EDITED_COVERAGE) & ~(is_one_passage & (low < MIN_CERTAIN_CONTAINED_COVERAGE))
    is_contained = high >= MIN_CONTAINED_COVERAGE
    kinds = np.select(
        [is_equal, is_edited, is_contained],
        [MatchKind.SAME_TEXT, MatchKind.EDITED_TEXT, MatchKind.CONTAINED_TEXT],
        MatchKind.OVERLAPPING_TEXT,
    )
    is_certain = (
        (low >= MIN_CERTAIN_EDITED_COVERAGE)
        | (high >= MIN_CERTAIN_CONTAINED_COVERAGE)
        | (has_passage & (aligned.is_dovetail | (high >= MIN_PASSAGE_COVERAGE)))
    )
    similarity = np.select([is_equal, is_edited], [1, low], high)
    return kinds, similarity, is_equal | is_edited | is_contained | has_passage, is_certain
