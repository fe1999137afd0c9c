"""The token ranges that are compared in each pair of units, and the n-grams that they share."""

import numpy as np
from msgspec import Struct

from leakcheck.analysis.overlap.text.tokens import SHINGLE_LENGTH, hash_ngrams
from leakcheck.stats.arrays import Bools, Floats, Hashes, Ints, compute_dense_ranks, concatenate_ranges, find_run_starts
from leakcheck.stats.hashing import mix_hash


class Windows(Struct, frozen=True):
    """One range of tokens per pair, concatenated."""

    token_indices: Ints
    pair_indices: Ints
    pair_count: int

    @staticmethod
    def from_ranges(starts: Ints, lengths: Ints) -> Windows:
        """Select `lengths` tokens from each of `starts`."""
        return Windows(concatenate_ranges(starts, lengths), np.repeat(np.arange(len(starts)), lengths), len(starts))

    @staticmethod
    def from_overlap(starts: Ints, lengths: Ints, shifts: Ints, other_lengths: Ints) -> Windows:
        """Select the tokens of each unit near its partner, which starts `shifts` tokens after the unit's start."""
        first, last = (shifts - other_lengths // 2).clip(0), np.minimum(shifts + other_lengths * 3 // 2, lengths)
        is_comparable = lengths <= 2 * other_lengths
        first, last = np.where(is_comparable, 0, first), np.where(is_comparable, lengths, last)
        return Windows.from_ranges(starts + first, last - first)

    def take(self, mask: Bools) -> Windows:
        """Select the tokens in `mask`."""
        return Windows(self.token_indices[mask], self.pair_indices[mask], self.pair_count)

    def hash_ngrams(self, tokens: Hashes, ngram_lengths: Ints) -> tuple[Ints, Hashes]:
        """Return the index and the hash of each n-gram. Only n-grams of the same pair can have equal hashes."""
        window_tokens, lengths = tokens[self.token_indices], ngram_lengths[self.pair_indices]
        hashes = mix_hash(self.pair_indices)
        for length in np.unique(ngram_lengths).tolist():
            hashes += hash_ngrams(window_tokens, length) * (lengths == length)
        last_indices = np.arange(len(hashes)) + lengths - 1
        starts = np.flatnonzero(np.append(self.pair_indices, [-1] * SHINGLE_LENGTH)[last_indices] == self.pair_indices)
        return starts, hashes[starts]

    def mark_ngrams(self, starts: Ints, ngram_lengths: Ints) -> Bools:
        """Return a mask of the tokens in the n-grams at `starts`."""
        is_covered = np.zeros(len(self.token_indices), bool)
        is_covered[concatenate_ranges(starts, ngram_lengths[self.pair_indices[starts]])] = True
        return is_covered

    def sum_by_pair(self, values: Floats | Bools) -> Floats:
        """Return the sum of `values`, which has one entry per token, in each window."""
        return np.bincount(self.pair_indices, values, self.pair_count).astype(float)

    def find_runs(self, mask: Bools) -> Ints:
        """Return the start of each run of equal values of `mask` within a window."""
        return find_run_starts(self.pair_indices * 2 + mask)


def find_shared_tokens(tokens: Hashes, own: Windows, other: Windows, ngram_lengths: Ints) -> tuple[Bools, Bools]:
    """Return, for each side, a mask of the tokens in an n-gram that the other side has too."""
    (own_starts, own_hashes), (other_starts, other_hashes) = (
        windows.hash_ngrams(tokens, ngram_lengths) for windows in (own, other)
    )
    ngram_ids = compute_dense_ranks(np.append(own_hashes, other_hashes))
    own_ids, other_ids = np.split(ngram_ids, [len(own_hashes)])
    return (
        own.mark_ngrams(own_starts[np.isin(own_ids, other_ids, kind="table")], ngram_lengths),
        other.mark_ngrams(other_starts[np.isin(other_ids, own_ids, kind="table")], ngram_lengths),
    )
