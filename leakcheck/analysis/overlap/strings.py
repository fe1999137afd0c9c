"""The normalization and the weighted terms by which record linkage compares strings."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.analysis.overlap.text.tokens import HashedTokens, Tokenizer
from leakcheck.stats.arrays import Floats, Hashes, Ints, concatenate_ranges, sort_distinct
from leakcheck.stats.hashing import hash_strings

# A longer string is no name, title or address. Only this much of it is read, and a partial match is no evidence.
MAX_NAME_CHARACTERS = 200
# Each character is in three trigrams. The divisor is slightly larger because words are correlated.
_TRIGRAM_REDUNDANCY = 4
_TERM_HASH_BITS = 18
_MAX_SAMPLED_CHARACTERS = 1_000_000
_MIN_SAMPLED_TEXTS = 100
# Bounds the memory of a comparison of long texts.
_TERMS_PER_BATCH = 500_000


def normalize_text(texts: pa.Array) -> pa.Array:
    """Reduce `texts` to lowercase letters, digits and single spaces, without accents."""
    # A pattern with Unicode classes takes milliseconds to compile.
    texts, word_class = pc.utf8_lower(_truncate_texts(texts)), "a-z0-9"
    if pc.all(pc.string_is_ascii(texts)).as_py() is False:
        texts, word_class = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKD"), r"\p{Mn}+", ""), r"\pL\pN"
    separator_pattern = f"[^{word_class} ][^{word_class}]*| [^{word_class}]+"
    return pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, separator_pattern, " "))


def hash_tokens(texts: pa.Array) -> tuple[Hashes, Ints]:
    """Return the hashes of the tokens of each text, and each text's offset. Every text has a token."""
    texts = _truncate_texts(texts)
    if pc.all(pc.string_is_ascii(texts)).as_py() is False:
        # Chinese and Japanese have no spaces between words, so each character is a token.
        texts = pc.replace_substring_regex(texts, r"([\p{Han}\p{Hiragana}\p{Katakana}])", r"\1 ")
    token_lists = pc.ascii_split_whitespace(texts)
    encoded = token_lists.flatten().dictionary_encode()
    tokens = pc.replace_substring(normalize_text(encoded.dictionary), " ", "")
    hashes = hash_strings(tokens.to_numpy(zero_copy_only=False))
    return hashes[np.asarray(encoded.indices)], np.asarray(token_lists.offsets, np.int64)[:-1]


def _truncate_texts(texts: pa.Array) -> pa.Array:
    return pc.utf8_slice_codeunits(texts, 0, MAX_NAME_CHARACTERS)


class TermWeights(Struct, frozen=True):
    """The inverse document frequency, in bits, of each hashed term."""

    bits: Floats
    # For prose, whose terms are the tokens of the whole value. Without it, they are character trigrams.
    tokenizer: Tokenizer | None

    @staticmethod
    def from_texts(texts: pa.Array, row_counts: Ints, tokenizer: Tokenizer | None) -> TermWeights:
        """Estimate the weights from the distinct `texts` and the row count of each."""
        lengths = np.asarray(pc.binary_length(texts if tokenizer else _truncate_texts(texts)))
        step = min(lengths.sum() // _MAX_SAMPLED_CHARACTERS, len(texts) // _MIN_SAMPLED_TEXTS) + 1
        sampled = np.arange(0, len(texts), step)
        text_indices, term_ids = _hash_terms(texts.take(sampled), tokenizer)
        row_counts = row_counts[sampled]
        document_counts = np.bincount(term_ids, row_counts[text_indices], 1 << _TERM_HASH_BITS)
        bits = np.log2((row_counts.sum() + 1) / np.maximum(document_counts, 2))
        return TermWeights(bits.clip(0) / (1 if tokenizer else _TRIGRAM_REDUNDANCY), tokenizer)

    def encode_texts(self, texts: pa.Array) -> TermSets:
        """Return the distinct terms of each of `texts`."""
        text_indices, term_ids = _hash_terms(texts, self.tokenizer)
        return TermSets(text_indices, term_ids, np.searchsorted(text_indices, np.arange(len(texts) + 1)), self.bits)


class TermSets(Struct, frozen=True, dict=True):
    """A binary matrix of texts by weighted terms. Importing SciPy's sparse arrays would take longer than using it."""

    # One entry per term of each text, sorted by text and then by term.
    text_indices: Ints
    term_ids: Ints
    # The index of each text's first entry, followed by the entry count.
    offsets: Ints
    term_bits: Floats

    @cached_property
    def text_bits(self) -> Floats:
        """The total weight of each text's terms."""
        return np.bincount(self.text_indices, self.term_bits[self.term_ids], len(self.offsets) - 1).astype(float)

    def sum_shared_bits(self, left: Ints, right: Ints) -> Floats:
        """Return the weight of the terms that each text at `left` shares with the corresponding one at `right`."""
        lengths = np.diff(self.offsets)
        batch_count = (lengths[left].sum() + lengths[right].sum()) // _TERMS_PER_BATCH + 1
        sums = []
        for batch in np.array_split(np.array([left, right]), batch_count, axis=1):
            texts, pair_ids = batch.ravel(), np.tile(np.arange(batch.shape[1]), 2)
            term_ids = self.term_ids[concatenate_ranges(self.offsets[texts], lengths[texts])]
            # Each side is already sorted, so a stable sort only merges the two.
            packed = np.sort(np.repeat(pair_ids, lengths[texts]) << _TERM_HASH_BITS | term_ids, kind="stable")
            shared_pair_ids, shared_term_ids = _unpack_terms(packed[1:][packed[1:] == packed[:-1]])
            sums.append(np.bincount(shared_pair_ids, self.term_bits[shared_term_ids], batch.shape[1]))
        return np.concatenate(sums, dtype=float)

    def tabulate_shared_bits(self, probes: Ints) -> Floats:
        """Return the weight of the terms that each text at `probes` shares with every text, one row per probe."""
        table = np.zeros((len(probes), len(self.offsets) - 1))
        for row, probe in zip(table, probes, strict=True):
            is_shared = np.zeros(len(self.term_bits), bool)
            is_shared[self.term_ids[self.offsets[probe] : self.offsets[probe + 1]]] = True
            entries = np.flatnonzero(is_shared[self.term_ids])
            row[:] = np.bincount(self.text_indices[entries], self.term_bits[self.term_ids[entries]], len(row))
        return table


def _hash_terms(texts: pa.Array, tokenizer: Tokenizer | None) -> tuple[Ints, Ints]:
    """Return the distinct (text index, term id) pairs in sorted order, as two arrays."""
    blocks = map(_pack_tokens, tokenizer.iter_blocks(texts)) if tokenizer else [_pack_trigrams(normalize_text(texts))]
    return _unpack_terms(np.concatenate(list(map(sort_distinct, blocks))))


def _unpack_terms(packed: Ints) -> tuple[Ints, Ints]:
    return packed >> _TERM_HASH_BITS, packed & ((1 << _TERM_HASH_BITS) - 1)


def _pack_tokens(text: HashedTokens) -> Ints:
    term_ids = (text.tokens >> np.uint64(64 - _TERM_HASH_BITS)).view(np.int64)
    return np.repeat(text.value_indices, text.unit_lengths) << _TERM_HASH_BITS | term_ids


def _pack_trigrams(texts: pa.Array) -> Ints:
    space, empty = pa.scalar(" ", pa.large_string()), pa.scalar("", pa.large_string())
    padded = pc.binary_join_element_wise(space, texts.cast(pa.large_string()), space, empty)
    lengths = np.asarray(pc.utf8_length(padded))
    code_points = np.frombuffer("".join(padded.to_pylist()).encode("utf-32-le"), np.uint32)
    text_indices = np.repeat(np.arange(len(texts)), lengths)
    hashes = (
        code_points[:-2] * np.uint32(0x9E3779B1)
        + code_points[1:-1] * np.uint32(0x85EBCA77)
        + code_points[2:] * np.uint32(0xC2B2AE3D)
    )
    packed: Ints = text_indices[2:] << _TERM_HASH_BITS | hashes >> np.uint32(32 - _TERM_HASH_BITS)
    return packed[text_indices[:-2] == text_indices[2:]]
