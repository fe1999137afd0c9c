"""Encodes features as a model's input matrix, without reading the target."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import (
    Bools,
    Floats,
    Hashes,
    Ints,
    Matrix,
    compute_ranks_within_groups,
    search_sorted,
    select_finite,
    subsample_evenly,
)
from leakcheck.stats.blockwise import iter_blocks
from leakcheck.tables.column_values import NumberColumn, VectorColumn
from leakcheck.tables.columns import Column
from leakcheck.tables.rows import Rows
lazy from leakcheck.models.content_encoding import PROJECTION_COUNT, TextEncoder, VectorEncoder

# With one more code for all other categories, this fits the 255 bins of scikit-learn's boosted trees.
MAX_CATEGORIES = 250
# A numeric column's center and scale need only be approximate.
SCALE_SAMPLE_SIZE = 200


class _NumberEncoder(Struct, frozen=True):
    """Centers and scales before the cast to float32, which would lose precision at a large offset."""

    name: str
    center: float
    scale: float
    width = 1


class _CategoryEncoder(Struct, frozen=True):
    """Encodes a category as its frequency rank. Rare and unseen categories share the last code."""

    name: str
    # Sorted, and never empty.
    category_hashes: Hashes
    codes: Ints
    other_code: int
    width = 1

    def encode_rows(self, rows: Rows) -> Floats:
        column = rows.get_categories(self.name)
        indices, is_seen = search_sorted(column.dictionary_hashes, self.category_hashes)
        return column.map_to_rows(np.where(is_seen, self.codes[indices], self.other_code))


type _ColumnEncoder = _NumberEncoder | _CategoryEncoder | TextEncoder | VectorEncoder


class FeatureEncoder(Struct, frozen=True, dict=True):
    """Maps a number or a category to one matrix column, and a text or vector to several. A missing value is NaN."""

    encoders: tuple[_ColumnEncoder, ...]

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(encoder.name for encoder in self.encoders)

    @cached_property
    def feature_indices(self) -> Ints:
        """For each matrix column, the index of its feature in `feature_names`."""
        return np.repeat(np.arange(len(self.encoders)), [encoder.width for encoder in self.encoders])

    @cached_property
    def is_categorical(self) -> Bools:
        """The mask of the matrix columns that hold codes, from 0 to `MAX_CATEGORIES`."""
        is_category: Bools = np.array([isinstance(encoder, _CategoryEncoder) for encoder in self.encoders], bool)
        return is_category[self.feature_indices]

    @cached_property
    def projection_columns(self) -> Ints:
        """The matrix columns of the projections, which are the first columns of each text and vector feature."""
        is_projected = np.array([isinstance(encoder, TextEncoder | VectorEncoder) for encoder in self.encoders], bool)
        ranks = compute_ranks_within_groups(self.feature_indices)
        return np.flatnonzero(is_projected[self.feature_indices] & (ranks < PROJECTION_COUNT))

    def encode_rows(self, rows: Rows) -> Matrix:
        """Return a float32 matrix of shape (rows, matrix columns)."""
        columns = np.empty((len(self.feature_indices), len(rows)), np.float32)
        start, numbers = 0, list[tuple[int, _NumberEncoder]]()
        for encoder in self.encoders:
            if isinstance(encoder, _NumberEncoder):
                numbers.append((start, encoder))
            else:
                columns[start : start + encoder.width] = encoder.encode_rows(rows)
            start += encoder.width
        for entries, block in iter_blocks(numbers, lambda entry: rows.get_numbers(entry[1].name), len(rows)):
            centers, scales = np.array([(number.center, number.scale) for _, number in entries]).T[:, :, None]
            with np.errstate(over="ignore"):
                block -= centers
                block /= scales
            columns[[index for index, _ in entries]] = block.clip(-1e15, 1e15, out=block)
        return columns.T

    def select_columns(self, columns: Ints) -> tuple[FeatureEncoder, Ints]:
        """Return the encoder of only the features that have the matrix `columns`, and their indices in its matrix."""
        used_features = np.unique(self.feature_indices[columns])
        retained_columns = np.flatnonzero(np.isin(self.feature_indices, used_features))
        encoder = FeatureEncoder(tuple(self.encoders[index] for index in used_features))
        return encoder, np.searchsorted(retained_columns, columns)


def select_model_features(columns: Iterable[Column]) -> list[Column]:
    """Return the features that the reference model uses: all but ids, raw dates and digests."""
    return [column for column in columns if column.role == "feature" and column.kind not in ("id", "date", "digest")]


def fit_feature_encoder(features: Sequence[Column], rows: Rows) -> FeatureEncoder:
    """Learn the scales, categories and vocabularies of `features` from `rows`."""
    names = [feature.name for feature in features if isinstance(rows.columns[feature.name], NumberColumn)]
    numbers = {encoder.name: encoder for encoder in _iter_number_encoders(names, rows)}
    return FeatureEncoder(tuple(numbers.get(feature.name) or _fit_other_encoder(feature, rows) for feature in features))


def _iter_number_encoders(names: Sequence[str], rows: Rows) -> Iterator[_NumberEncoder]:
    def read_subsample(name: str) -> Floats:
        values = subsample_evenly(rows.get_numbers(name), SCALE_SAMPLE_SIZE)
        # Missing values must not crowd the others out. Only such a column is read in full.
        if not np.isfinite(values).all():
            values = subsample_evenly(select_finite(rows.get_numbers(name)), SCALE_SAMPLE_SIZE)
        return np.concatenate([values, padding[len(values) :]])

    padding = np.full(SCALE_SAMPLE_SIZE, np.nan)
    for block_names, sample in iter_blocks(names, read_subsample, SCALE_SAMPLE_SIZE):
        sample.sort()
        counts = np.count_nonzero(~np.isnan(sample), axis=1)
        order_statistics = sample[np.arange(len(sample)), [0 * counts, counts // 2, counts - 1]]
        lows, medians, highs = np.where(counts > 0, order_statistics, 0).tolist()
        for name, low, median, high in zip(block_names, lows, medians, highs, strict=True):
            yield _NumberEncoder(name, median, high / 2 - low / 2 or 1.0)


def _fit_other_encoder(feature: Column, rows: Rows) -> _ColumnEncoder:
    if isinstance(vectors := rows.columns[feature.name], VectorColumn):
        return VectorEncoder.fit(feature.name, vectors)
    column = rows.get_categories(feature.name)
    if feature.kind == "text":
        return TextEncoder.fit(feature.name, column)
    counts = column.count_values()
    top_codes = np.lexsort((column.dictionary_hashes, -counts))[:MAX_CATEGORIES]
    # The last entry stands for all other categories.
    hashes = np.append(column.dictionary_hashes[top_codes[counts[top_codes] > 1]], np.uint64(0))
    order = np.argsort(hashes, kind="stable")
    return _CategoryEncoder(feature.name, hashes[order], order, len(hashes) - 1)
