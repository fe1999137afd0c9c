"""Split texts into hashed tokens, with NumPy operations on their Arrow buffers.

A unit is a value or, in a list or chat, one of its parts. Units are matched independently of each other.
Unlike `stats.words`, which keeps a vocabulary of a sample, this never builds a string, so it can read whole corpora.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.stats.arrays import Bools, Hashes, Ints
from leakcheck.tables.column_values import PART_SEPARATOR
lazy from leakcheck.analysis.overlap.text.folding import Bytes, fold_non_ascii

# Tokens per shingle. A text of eight words keeps one shingle after any one edit, and few shingles are stock phrases.
SHINGLE_LENGTH = 4
# The intermediate arrays of a block of this many bytes stay in the CPU cache.
BLOCK_BYTES = 2**19

_WORD_BYTES = 8
_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD6E8FEB86659FD93], np.uint64)
_PREFIX_MASKS = np.array([2 ** (8 * length) - 1 for length in range(_WORD_BYTES + 1)], np.uint64)


class Tokenizer(Struct, frozen=True):
    """How to split the values of one column."""

    # For unspaced sequences such as DNA, the mean characters per token. For text it is 0, and tokens are words.
    chunk_length: int = 0

    def iter_blocks(self, texts: pa.Array) -> Iterator[HashedTokens]:
        """Tokenize consecutive blocks of `texts`, which has no nulls. `value_indices` refer to all of `texts`."""
        block_ids = np.cumsum(np.asarray(pc.binary_length(texts)) + 1) // BLOCK_BYTES
        for start, end in pairwise([0, *(np.flatnonzero(np.diff(block_ids)) + 1).tolist(), len(texts)]):
            yield self._tokenize_block(texts[start:end], start)

    def tokenize_texts(self, texts: pa.Array) -> HashedTokens:
        """Tokenize all of `texts`, which has no nulls."""
        return HashedTokens.concatenate(list(self.iter_blocks(texts)))

    def _tokenize_block(self, texts: pa.Array, first_index: int) -> HashedTokens:
        empty, separator = (pa.scalar(text, pa.large_string()) for text in ("", PART_SEPARATOR))
        terminated = pc.binary_join_element_wise(texts.cast(pa.large_string()), empty, separator)
        offsets = np.frombuffer(terminated.buffers()[1], np.int64, len(texts) + 1)
        data = np.frombuffer(terminated.buffers()[2], np.uint8, offsets[-1])
        unit_ends = np.flatnonzero(data == ord(PART_SEPARATOR))
        value_indices = np.searchsorted(offsets[1:], unit_ends, "right")
        if self.chunk_length:
            data, starts, ends = _find_chunks(data, self.chunk_length)
        else:
            if data.max(initial=0) >= 0x80:
                data = fold_non_ascii(data)
                unit_ends = np.flatnonzero(data == ord(PART_SEPARATOR))
            data, starts, ends = _find_words(data)
        return HashedTokens(
            _hash_tokens(data, starts, ends),
            np.append(0, np.searchsorted(starts, unit_ends)),
            value_indices + first_index,
            np.arange(len(value_indices)) - np.searchsorted(value_indices, value_indices),
        )


class HashedTokens(Struct, frozen=True):
    """The token hashes of consecutive units."""

    tokens: Hashes
    # The index of each unit's first token, followed by the token count.
    unit_offsets: Ints
    # For each unit, the index of its value, and its index among that value's parts.
    value_indices: Ints
    part_indices: Ints

    @staticmethod
    def concatenate(blocks: Sequence[HashedTokens]) -> HashedTokens:
        """Return the units of all `blocks`, in order."""
        return HashedTokens(
            np.concatenate([block.tokens for block in blocks]),
            np.cumsum(np.concatenate([[0], *(block.unit_lengths for block in blocks)])),
            np.concatenate([block.value_indices for block in blocks]),
            np.concatenate([block.part_indices for block in blocks]),
        )

    @property
    def unit_lengths(self) -> Ints:
        return np.diff(self.unit_offsets)

    def hash_shingles(self) -> tuple[Hashes, Bools]:
        """Return the hash of the shingle that starts at each token, and whether that shingle ends within its unit."""
        # The extra entries absorb the negative indices of short units at the start.
        is_complete = np.ones(len(self.tokens) + SHINGLE_LENGTH, bool)
        for distance in range(1, SHINGLE_LENGTH):
            is_complete[self.unit_offsets[1:] - distance] = False
        return hash_ngrams(self.tokens, SHINGLE_LENGTH), is_complete[: len(self.tokens)]


def hash_ngrams(tokens: Hashes, length: int) -> Hashes:
    """Return the hash of the `length` tokens from each index on. The last few hashes cover fewer tokens."""
    hashes = tokens.copy()
    for offset in range(1, length):
        hashes *= _MULTIPLIERS[3]
        hashes[:-offset] += tokens[offset:]
    return hashes


def _find_words(data: Bytes) -> tuple[Bytes, Ints, Ints]:
    """Return `data` in lowercase, and the start and end of each run of letters and digits."""
    is_letter = (data | 0x20) - np.uint8(ord("a")) < 26
    is_word = np.zeros(len(data) + 1, bool)
    is_word[1:] = is_letter | (data - np.uint8(ord("0")) < 10) | (data >= 0x80)
    edges = np.flatnonzero(is_word[1:] != is_word[:-1])
    return data | is_letter.view(np.uint8) * np.uint8(0x20), edges[::2].copy(), edges[1::2]


def _find_chunks(data: Bytes, chunk_length: int) -> tuple[Bytes, Ints, Ints]:
    """Like `_find_words`, but a token ends where a hash of the last few bytes says so (content-defined chunking)."""
    is_separator = data == ord(PART_SEPARATOR)
    data = data | ((data - np.uint8(ord("A")) < 26).view(np.uint8) * np.uint8(0x20))
    # The window must have enough distinct values to end one token in `chunk_length`.
    window_length = min(chunk_length // 2 + 1, 4)
    padded = np.append(np.full(3, ord(PART_SEPARATOR), np.uint8), data)
    windows = np.ndarray(len(data), "<u4", padded, strides=(1,)) >> np.uint32(32 - 8 * window_length)
    is_last = windows * np.uint32(0x9E3779B1) < 2**32 // chunk_length
    # A window that reaches into the previous unit must not end a token.
    for distance in range(1, window_length):
        is_last &= padded[3 - distance : len(padded) - distance] != ord(PART_SEPARATOR)
    is_last[:-1] |= is_separator[1:]
    ends = np.flatnonzero(is_last | is_separator) + 1
    is_token = ~is_separator[ends - 1]
    return data, np.append(0, ends)[:-1][is_token], ends[is_token]


def _hash_tokens(data: Bytes, starts: Ints, ends: Ints) -> Hashes:
    """Hash each token's first 8 bytes and, if it is longer, its middle and last 8 bytes and its length."""
    words = np.ndarray(len(data), "<u8", np.append(data, np.zeros(_WORD_BYTES, np.uint8)), strides=(1,))
    lengths = ends - starts
    hashes: Hashes = words[starts]
    hashes &= _PREFIX_MASKS.take(lengths, mode="clip")
    long_indices = np.flatnonzero(lengths > _WORD_BYTES)
    last_starts = ends[long_indices] - _WORD_BYTES
    tails = words[last_starts] * _MULTIPLIERS[1] + words[(starts[long_indices] + last_starts) // 2] * _MULTIPLIERS[2]
    hashes[long_indices] += (tails ^ tails >> np.uint64(32)) + lengths[long_indices].view(np.uint64)
    hashes *= _MULTIPLIERS[0]
    hashes ^= hashes >> np.uint64(32)
    return hashes
