"""Tell the rows of one template from the versions of one text, by where a pair of them differs.

Versions differ in scattered tokens, whereas each row of a template has a contiguous passage of its own.
"""

import numpy as np
from msgspec import Struct

from leakcheck.analysis.overlap.text.tokens import SHINGLE_LENGTH
from leakcheck.analysis.overlap.text.windows import Windows, find_shared_tokens
from leakcheck.stats.arrays import Bools, Floats, Hashes

# A gap is a run of tokens in no shared shingle. A token in it is novel if no gap of the partner has that token.
# A gap is a passage if it has this many novel tokens, with this fraction of its information. Edits are seldom so dense.
MIN_PASSAGE_NOVEL_TOKENS, MIN_PASSAGE_NOVEL_FRACTION = 3, 0.7
# Long passages on one subject have many words in common, so a gap of this many tokens needs no such fraction.
MIN_LONG_GAP_TOKENS = 25
# A unit differs in passages if they hold more than this fraction of its novel tokens.
MIN_FRACTION_IN_PASSAGES = 0.6
# A token is rare if it is in under this fraction of the texts that have its pair's shared tokens.
RARE_COUNT_FRACTION = 0.75
# Up to this many texts may be versions of one record even if they diverge somewhere. More are a template.
MAX_SIMILAR_VERSIONS = 16
# A partner is an edited version if it lacks this many scattered tokens that most of the other texts have.
MIN_PARTNER_EDITS = 3
# The finite stand-in for the count of a stop shingle, or of versions that never diverge.
MAX_TEXT_COUNT = 2**31


class Gaps(Struct, frozen=True):
    """How the units on one side of the pairs differ from their partners. Masks have one entry per window token."""

    windows: Windows
    is_gap: Bools
    is_novel: Bools
    bits: Floats

    def count_novel_tokens(self, is_counted: Bools | bool = True) -> Floats:
        """Return the number of novel tokens in each unit, among those in `is_counted`."""
        return self.windows.sum_by_pair(self.is_novel & is_counted)

    def has_passages(self, is_rare: Bools | bool = True) -> Bools:
        """Return whether each unit differs mostly in passages that have a token in `is_rare`."""
        starts = self.windows.find_runs(self.is_gap)
        novel_counts, novel_bits, gap_bits = (
            np.add.reduceat(values, starts) for values in (self.is_novel, self.bits * self.is_novel, self.bits)
        )
        is_long = np.diff(starts, append=len(self.is_gap)) >= MIN_LONG_GAP_TOKENS
        is_dense = novel_bits >= MIN_PASSAGE_NOVEL_FRACTION * gap_bits
        is_passage = (novel_counts >= MIN_PASSAGE_NOVEL_TOKENS) & (is_dense | is_long)
        is_passage &= np.logical_or.reduceat(self.is_novel & is_rare, starts)
        passage_counts = np.bincount(self.windows.pair_indices[starts], novel_counts * is_passage)
        return np.greater(passage_counts, MIN_FRACTION_IN_PASSAGES * self.count_novel_tokens())


class PairDifferences(Struct, frozen=True):
    """The gaps of the held-out units and of their partners. Arguments per token refer to the held-out windows."""

    own: Gaps
    other: Gaps

    @staticmethod
    def from_windows(tokens: Hashes, bits: Floats, own: Windows, other: Windows) -> PairDifferences:
        """Compare each pair of windows. `bits` has the information of each of `tokens`."""
        ones = np.ones(own.pair_count, np.int64)
        is_own_gap, is_other_gap = (~mask for mask in find_shared_tokens(tokens, own, other, SHINGLE_LENGTH * ones))
        is_present = find_shared_tokens(tokens, own.take(is_own_gap), other.take(is_other_gap), ones)
        is_own_novel, is_other_novel = is_own_gap.copy(), is_other_gap.copy()
        is_own_novel[is_own_gap], is_other_novel[is_other_gap] = ~is_present[0], ~is_present[1]
        return PairDifferences(
            Gaps(own, is_own_gap, is_own_novel, bits[own.token_indices]),
            Gaps(other, is_other_gap, is_other_novel, bits[other.token_indices]),
        )

    def correct_version_counts(self, version_counts: Floats, text_counts: Floats, side_counts: Floats) -> Floats:
        """Return the texts per record for each pair, which is `version_counts` unless the pair shows otherwise.

        `text_counts` has the number of texts with each token, and `side_counts` the number in the unit's own segment.
        """
        shared_counts, is_recurring = self._average_shared(text_counts), self._average_shared(side_counts).round() > 1
        is_rare = text_counts < RARE_COUNT_FRACTION * shared_counts[self.own.windows.pair_indices]
        has_own_passages, has_other_passages = self.own.has_passages(is_rare), self.other.has_passages()
        # If only one unit has a passage, it may quote the other, whereas a template recurs among the held-out texts.
        has_short_slot = has_other_passages & is_recurring & (self.own.count_novel_tokens(is_rare) > 0)
        is_quotation = has_own_passages & (~is_recurring | (self.other.count_novel_tokens() == 0))
        is_edited = ~has_own_passages & (self.own.count_novel_tokens(~is_rare) >= MIN_PARTNER_EDITS)
        is_one_record = (is_quotation | is_edited) & ~has_other_passages & (shared_counts <= MAX_SIMILAR_VERSIONS)
        version_counts = np.where(has_own_passages | has_short_slot, 1, version_counts)
        return np.where(is_one_record, np.maximum(shared_counts, version_counts), version_counts)

    def may_have_slots(self, has_weight: Bools) -> Bools:
        """Return whether the held-out unit has novel tokens in `has_weight`, and either unit has passages."""
        has_short_slot = self.other.has_passages() & (self.own.count_novel_tokens(has_weight) > 0)
        return np.logical_or(has_short_slot, self.own.has_passages(has_weight))

    def _average_shared(self, counts: Floats) -> Floats:
        """Return the geometric mean of `counts` over each pair's shared tokens, weighted by information."""
        weights, windows = self.own.bits * ~self.own.is_gap, self.own.windows
        log_sums = windows.sum_by_pair(weights * np.log2(counts.clip(max=MAX_TEXT_COUNT)))
        return np.exp2(log_sums / windows.sum_by_pair(weights).clip(1e-9))
