"""Encodes a text or a vector as a few numbers. Similar values get similar projections, so a model can memorize them."""

from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.stats.arrays import Floats, Matrix, argsort_descending, make_finite, subsample_evenly
from leakcheck.stats.words import TermMatrix, TokenizedTexts, tokenize_texts, truncate_texts
from leakcheck.tables.column_values import CategoryColumn, VectorColumn
from leakcheck.tables.rows import Rows

# Among some thousand unrelated rows, the cosine of this many projections seldom exceeds 0.65.
PROJECTION_COUNT = 32
# A text also gets an indicator for each of this many frequent words.
VOCABULARY_SIZE = 60
# Word frequencies and principal components are estimated from this many rows.
FIT_SAMPLE_SIZE = 1_000
# Long texts are truncated to share this many characters, but each keeps the minimum.
MAX_TOTAL_CHARACTERS = 3_000_000
MIN_TEXT_CHARACTERS = 300
# A word in a larger fraction of the texts is a stop word or part of a template, so it does not identify a text.
MAX_HASHED_WORD_FRACTION = 0.05
# Rounds of subspace iteration, which need only approximate the principal components.
POWER_ITERATIONS = 2


class TextEncoder(Struct, frozen=True):
    """Encodes a text as signed hashes of its rarer words, an indicator per frequent word, and its log length."""

    name: str
    max_characters: int
    vocabulary: pa.Array
    stop_words: pa.Array

    @classmethod
    def fit(cls, name: str, column: CategoryColumn) -> Self:
        """Learn the frequent words. The indicators are for those whose presence varies most."""
        max_characters = max(MAX_TOTAL_CHARACTERS // max(len(column.dictionary), 1), MIN_TEXT_CHARACTERS)
        texts = column.dictionary.take(subsample_evenly(np.argsort(column.dictionary_hashes), FIT_SAMPLE_SIZE))
        tokens, matrix = _count_words(texts, max_characters)
        fractions = np.bincount(matrix.term_ids) / max(len(texts), 1)
        vocabulary = tokens.vocabulary.take(argsort_descending(fractions * (1 - fractions))[:VOCABULARY_SIZE])
        stop_words = tokens.vocabulary.take(np.flatnonzero(fractions > MAX_HASHED_WORD_FRACTION))
        return cls(name, max_characters, vocabulary, stop_words)

    @property
    def width(self) -> int:
        return PROJECTION_COUNT + len(self.vocabulary) + 1

    def encode_rows(self, rows: Rows) -> Matrix:
        """Return a matrix of shape (`width`, rows)."""
        column = rows.get_categories(self.name)
        tokens, matrix = _count_words(column.dictionary, self.max_characters)
        # The extra last text is for a missing value, whose code is -1.
        encoded = np.zeros((len(column.dictionary) + 1, self.width), np.float32)
        hashes = tokens.word_hashes
        buckets, signs = (hashes % np.uint64(PROJECTION_COUNT)).astype(np.int64), np.sign(hashes.view(np.int64))
        signs[pc.is_in(tokens.vocabulary, self.stop_words).to_numpy(zero_copy_only=False)] = 0
        cells = matrix.text_indices * PROJECTION_COUNT + buckets[matrix.term_ids]
        sums = np.bincount(cells, signs[matrix.term_ids], len(encoded) * PROJECTION_COUNT).reshape(len(encoded), -1)
        encoded[:, :PROJECTION_COUNT] = _normalize_rows(sums)
        ranks = pc.index_in(tokens.vocabulary, self.vocabulary).fill_null(-1).to_numpy()[matrix.term_ids]
        encoded[matrix.text_indices[ranks >= 0], PROJECTION_COUNT + ranks[ranks >= 0]] = 1
        encoded[:, -1] = np.append(np.log1p(pc.utf8_length(column.dictionary).to_numpy()), np.nan)
        return encoded[column.codes].T


class VectorEncoder(Struct, frozen=True):
    """Encodes a vector as its leading principal components, whitened so that its noise identifies it too."""

    name: str
    center: Floats
    # Shape (`PROJECTION_COUNT`, dimension). Rows beyond the rank of the data are zero.
    components: Floats
    width = PROJECTION_COUNT

    @classmethod
    def fit(cls, name: str, column: VectorColumn) -> Self:
        """Estimate the components by randomized subspace iteration."""
        indices = subsample_evenly(np.flatnonzero(~column.is_missing()), FIT_SAMPLE_SIZE)
        vectors = make_finite(column.values[indices]).astype(float)
        center, components = vectors.sum(axis=0) / max(len(vectors), 1), np.zeros((cls.width, vectors.shape[1]))
        vectors -= center
        basis = np.random.default_rng(0).normal(size=components.shape).T
        for _ in range(POWER_ITERATIONS):
            basis = np.linalg.qr(vectors.T @ (vectors @ basis))[0]
        variances, rotation = np.linalg.eigh((vectors @ basis).T @ (vectors @ basis) / max(len(vectors), 1))
        is_used = variances > 1e-10 * variances.max()
        components[: is_used.sum()] = (basis @ rotation[:, is_used] / np.sqrt(variances[is_used] * cls.width)).T[::-1]
        return cls(name, center, components)

    def encode_rows(self, rows: Rows) -> Floats:
        """Return a matrix of shape (`width`, rows)."""
        projections = (
            self.components @ make_finite(rows.get_vectors(self.name)).T - self.components @ self.center[:, None]
        )
        clipped: Floats = projections.clip(-1e15, 1e15)
        clipped[:, rows.is_missing(self.name)] = np.nan
        return clipped


def _count_words(texts: pa.Array, max_characters: int) -> tuple[TokenizedTexts, TermMatrix]:
    tokens = tokenize_texts(truncate_texts(texts, max_characters))
    return tokens, tokens.count_words(~tokens.is_boundary)


def _normalize_rows(matrix: Floats) -> Floats:
    normalized: Floats = matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1)
    return normalized
