"""A blocked Bloom filter of hashes. All the bits of a key lie in one word, so a lookup is one cache miss at most."""

from typing import Self

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import Hashes, Ints, find_run_starts
from leakcheck.stats.hashing import mix_hash

# With 4 bits set per key, this load gives under 1% false positives.
KEYS_PER_WORD = 4
_BITS_PER_KEY = 4
# A key's low bits select one of this many precomputed words, which fit in the L1 cache.
_PATTERN_COUNT = 4096
_PATTERNS = np.bitwise_or.reduce(
    [np.uint64(1) << (mix_hash(np.arange(_PATTERN_COUNT), salt) >> np.uint64(58)) for salt in range(_BITS_PER_KEY)]
)


class BloomFilter(Struct, frozen=True):
    """A set of uniformly distributed keys, with false positives but no false negatives."""

    # The length is a power of two, and a key's high bits index it.
    words: Hashes

    @classmethod
    def from_sorted_keys(cls, keys: Hashes, min_word_count: int = 2) -> Self:
        """Return a filter of `keys`, which must be sorted. A larger `min_word_count` gives fewer false positives."""
        return cls(build_filter_slice(choose_word_count(len(keys), min_word_count), 1, keys))

    def find_members(self, keys: Hashes) -> Ints:
        """Return the indices of the `keys` that may be in the set."""
        indices, patterns = _locate_keys(keys, len(self.words))
        words = self.words.take(indices, mode="clip")
        words &= patterns
        return np.flatnonzero(words == patterns)


def choose_word_count(key_count: int, min_word_count: int) -> int:
    """Return the length of a filter for `key_count` keys."""
    return 1 << (max(key_count // KEYS_PER_WORD, min_word_count, 2) - 1).bit_length()


def build_filter_slice(word_count: int, slice_count: int, sorted_keys: Hashes) -> Hashes:
    """Return one of `slice_count` equal slices of a filter's words, given the keys whose high bits select it."""
    words = np.zeros(word_count // slice_count, np.uint64)
    indices, patterns = _locate_keys(sorted_keys, word_count)
    starts = find_run_starts(indices)
    words[indices[starts] % len(words)] = np.bitwise_or.reduceat(patterns, starts)
    return words


def _locate_keys(keys: Hashes, word_count: int) -> tuple[Ints, Hashes]:
    """Return the word index and the bit pattern of each key."""
    indices = (keys >> np.uint64(65 - word_count.bit_length())).view(np.int64)
    return indices, _PATTERNS.take(keys.view(np.int64) & (_PATTERN_COUNT - 1), mode="clip")
