"""Splits a sample of texts into words, and counts the texts that contain each word or n-gram."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.stats.arrays import Bools, Floats, Hashes, Ints, find_run_starts
from leakcheck.stats.hashing import hash_strings, mix_hash

# The word at both ends of each text. It is also the separator between the messages of a chat.
BOUNDARY = "\x1e"
# Each character of these scripts, which have no spaces, is a word. So is each symbol, such as an emoji.
SINGLE_CHARACTER_WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{So}]"
# Maps every ASCII byte but letters and digits to a space.
_BYTE_TABLE = bytes(byte if byte > 127 or chr(byte).isalnum() or chr(byte) == BOUNDARY else 32 for byte in range(256))
# A sample of long texts keeps this many, and truncates each instead.
MIN_SAMPLED_TEXTS = 200
# A term three standard errors from no difference keeps half of its weight.
SHRINKAGE_CHI_SQUARE = 9


class TokenizedTexts(Struct, frozen=True, dict=True):
    """The lowercase words of all texts in one sequence. A token is one occurrence of a word."""

    vocabulary: pa.Array
    # For each token: its index in `vocabulary`, and its text.
    word_ids: Ints
    text_indices: Ints
    text_count: int

    @cached_property
    def is_boundary(self) -> Bools:
        # Every text starts with `BOUNDARY`, so it is the first word of the vocabulary.
        is_boundary: Bools = self.word_ids == 0
        return is_boundary

    @cached_property
    def word_hashes(self) -> Hashes:
        """One hash per entry of `vocabulary`."""
        return hash_strings(self.vocabulary.to_numpy(zero_copy_only=False))

    def hash_ngrams(self, length: int) -> Hashes:
        """Return for each token the hash of the `length` words that end at it, or of fewer at the start of a text."""
        hashes = mix_hash(self.word_ids)
        is_continuation = self.text_indices[1:] == self.text_indices[:-1]
        for _ in range(length - 1):
            hashes = mix_hash(self.word_ids.astype(np.uint64) + np.append(np.uint64(0), hashes[:-1] * is_continuation))
        return hashes

    def count_words(self, token_mask: Bools) -> TermMatrix:
        """Return the words of each text, from the tokens in `token_mask`."""
        return TermMatrix.from_tokens(self.word_ids[token_mask], self.text_indices[token_mask], self.text_count)


class TermMatrix(Struct, frozen=True):
    """A sparse binary matrix of terms by texts, with one entry for each term that a text contains."""

    term_ids: Ints
    text_indices: Ints
    text_count: int

    @staticmethod
    def from_tokens(term_ids: Ints, text_indices: Ints, text_count: int) -> TermMatrix:
        """Create the matrix from one `term_ids` and `text_indices` entry per occurrence."""
        keys = np.sort(term_ids << 32 | text_indices)
        keys = keys[find_run_starts(keys)]
        return TermMatrix(keys >> 32, keys & 0xFFFFFFFF, text_count)

    def sum_by_term(self, text_values: Floats | Bools) -> Floats:
        """Return for each term the sum of `text_values` over the texts that contain it."""
        return np.bincount(self.term_ids, text_values[self.text_indices]).astype(float)

    def sum_by_text(self, term_values: Floats) -> Floats:
        """Return for each text the sum of `term_values` over its terms."""
        return np.bincount(self.text_indices, term_values[self.term_ids], self.text_count).astype(float)

    def fit_discriminant(self, is_positive: Bools, is_negative: Bools) -> Floats:
        """Return term weights that score the texts in `is_positive` above those in `is_negative`.

        A weight is the difference of the term's two rates over its standard deviation, as in a nearest centroid
        classifier. It is shrunk by its significance, so that many unrelated terms do not mask a few related ones.
        """
        sizes = np.maximum([[is_positive.sum()], [is_negative.sum()]], 1)
        counts = np.array([self.sum_by_term(is_positive), self.sum_by_term(is_negative)])
        differences = np.subtract(*(counts / sizes))
        pooled_rates = (counts.sum(axis=0) + 1) / (sizes.sum() + 2)
        variances = pooled_rates * (1 - pooled_rates)
        chi_squares = differences**2 / variances / (1 / sizes).sum()
        weights: Floats = differences / np.sqrt(variances) * chi_squares / (chi_squares + SHRINKAGE_CHI_SQUARE)
        return weights


def tokenize_texts(texts: pa.Array) -> TokenizedTexts:
    """Split `texts`, which has no nulls, at whitespace and punctuation."""
    texts = pc.utf8_lower(texts.cast(pa.large_string()))
    if (is_unicode := pc.invert(pc.string_is_ascii(texts))).true_count:
        spaced = pc.replace_substring_regex(texts.filter(is_unicode), r"[^\x00-\x7f\PP]|[^\x00-\x7f\PZ]", " ")
        spaced = pc.replace_substring_regex(spaced, SINGLE_CHARACTER_WORD, r" \0 ")
        texts = pc.replace_with_mask(texts, is_unicode, spaced)
    boundary, space = pa.scalar(BOUNDARY, texts.type), pa.scalar(" ", texts.type)
    texts = pc.replace_substring(texts, BOUNDARY, f" {BOUNDARY} ")
    _, offsets, data = pc.binary_join_element_wise(boundary, texts, boundary, space).buffers()
    texts = pa.LargeStringArray.from_buffers(len(texts), offsets, pa.py_buffer(bytes(data).translate(_BYTE_TABLE)))
    word_lists = pc.ascii_split_whitespace(texts)
    words = pc.dictionary_encode(word_lists.flatten())
    word_ids, text_indices = words.indices.to_numpy().astype(np.int64), pc.list_parent_indices(word_lists).to_numpy()
    return TokenizedTexts(words.dictionary, word_ids, text_indices, len(texts))


def join_words(words: Iterable[str]) -> str:
    """Return `words` as a phrase, with no space after a character of a script that has none."""
    return str(pc.replace_substring_regex(" ".join(words), f"({SINGLE_CHARACTER_WORD}) ", r"\1").as_py())


def truncate_texts(texts: pa.Array, max_characters: int) -> pa.Array:
    """Remove the middle of each text that has more than `max_characters` characters."""
    is_long = pc.greater(pc.utf8_length(texts), max_characters)
    long_texts, half = texts.filter(is_long), max_characters // 2
    ends = pc.utf8_slice_codeunits(long_texts, 0, half), pc.utf8_slice_codeunits(long_texts, -half)
    return pc.replace_with_mask(texts, is_long, pc.binary_join_element_wise(*ends, pa.scalar(" ", texts.type)))


class TextSample(Struct, frozen=True):
    """The texts that fit a size limit, and how many of them were truncated."""

    texts: pa.Array
    truncated_count: int


def sample_texts(dictionary: pa.Array, codes: Ints, max_bytes: int, max_characters: int) -> TextSample:
    """Return the longest prefix of `dictionary[codes]` within `max_bytes`, but at least `MIN_SAMPLED_TEXTS`."""
    sizes = np.minimum(pc.binary_length(dictionary).to_numpy()[codes], max_characters)
    count = max(int(np.searchsorted(np.cumsum(sizes), max_bytes)), MIN_SAMPLED_TEXTS)
    texts = dictionary.take(codes[:count])
    truncated_count = pc.greater(pc.utf8_length(texts), max_characters).true_count
    return TextSample(truncate_texts(texts, max_characters), truncated_count)
