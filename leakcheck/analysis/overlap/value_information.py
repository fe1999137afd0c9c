"""The information of a whole string or vector, which can far exceed what its frequency in a sample shows."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Self

import numpy as np
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from leakcheck.analysis.overlap.record import (
    ComparisonField,
    RecordSchema,
    compute_row_fingerprints,
    hash_normalized_values,
)
from leakcheck.stats.arrays import Floats, Hashes, find_first_occurrences, search_sorted
from leakcheck.stats.character_model import MAX_FITTED_LENGTH, CharacterModel
from leakcheck.stats.hashing import MISSING_HASH
from leakcheck.tables.column_values import CategoryColumn
from leakcheck.tables.rows import Rows

# Enough for significance at any row count.
MAX_VALUE_BITS = 64.0
# The sample sizes of the two models, which keep a fit near a tenth of a second.
MAX_FITTED_CHARACTERS = 80_000
MAX_FITTED_VECTORS = 500
# Most texts reach `MAX_VALUE_BITS` within this prefix. The others are scored again on ever longer ones.
INITIAL_PREFIX_LENGTH = 64
STRINGS_PER_BATCH = 500
# Words and names come from a lexicon that a sample covers poorly, so their code length is about twice too long.
LEXICON_DISCOUNT = 0.5
# Strings of letters are words, not sequences, if the preceding characters shorten their code to this fraction.
MAX_LEXICON_CODE_RATIO = 0.95
# A value in this fraction of the rows is a placeholder or a class, whatever its length.
MIN_COMMON_FRACTION = 0.01
# With fewer distinct values per row, a column of short strings is a category. A full copy of a table has 0.5.
MIN_DISTINCT_FRACTION = 0.3
# A value that also repeats in unequal rows identifies a record only if that explains few of the equal rows.
MAX_EXPLAINED_FRACTION = 0.125


class _StringModel(Struct, frozen=True):
    character_model: CharacterModel
    # Sorted.
    fitted_hashes: Hashes
    discount: float

    @classmethod
    def from_column(cls, column: CategoryColumn, is_heavy_tailed: bool) -> Self:
        order = np.argsort(column.dictionary_hashes)
        lengths = np.asarray(pc.utf8_length(column.dictionary)).clip(max=MAX_FITTED_LENGTH)
        fitted = order[np.cumsum(lengths[order]) <= MAX_FITTED_CHARACTERS]
        strings = column.dictionary.take(fitted).to_pylist()
        model = CharacterModel.from_strings(strings)
        prefixes = [string[:INITIAL_PREFIX_LENGTH] for string in strings[:STRINGS_PER_BATCH]]
        code_lengths = model.compute_bits(prefixes, np.ones(len(prefixes), bool)).sum(axis=1)
        is_alphabetic = 2 * sum(map(str.isalpha, prefixes)) > len(prefixes)
        has_lexicon = (
            is_heavy_tailed
            or (is_alphabetic and code_lengths[2:].min() < MAX_LEXICON_CODE_RATIO * code_lengths[:2].min())
            or 2 * sum(" " in prefix for prefix in prefixes) > len(prefixes)
        )
        return cls(model, column.dictionary_hashes[fitted], LEXICON_DISCOUNT if has_lexicon else 1)

    def compute_bits(self, rows: Rows, name: str) -> Floats:
        column = rows.get_categories(name)
        is_fitted = search_sorted(column.dictionary_hashes, self.fitted_hashes)[1]
        lengths = np.asarray(pc.utf8_length(column.dictionary))
        bits, pending, prefix_length = np.zeros(len(lengths)), np.arange(len(lengths)), INITIAL_PREFIX_LENGTH
        while len(pending):
            for batch in map(np.array, batched(pending, STRINGS_PER_BATCH, strict=False)):
                prefixes = pc.utf8_slice_codeunits(column.dictionary.take(batch), 0, prefix_length).to_pylist()
                bits[batch] = self.discount * self.character_model.compute_bits(prefixes, is_fitted[batch]).min(axis=0)
            pending = pending[(bits[pending] < MAX_VALUE_BITS) & (lengths[pending] > prefix_length)]
            prefix_length *= 4
        return column.map_to_rows(bits, 0)


class _VectorModel(Struct, frozen=True):
    """Only components that differ from their median count, so a one-hot vector has the information of its index."""

    medians: NDArray[np.float32]
    # For each component, minus log2 of the probability that another vector has the same non-median value.
    component_bits: Floats

    @classmethod
    def from_vectors(cls, vectors: NDArray[np.float32]) -> Self:
        ordered = np.sort(np.nan_to_num(vectors), axis=0)
        medians, ranks = ordered[len(ordered) // 2], np.arange(len(ordered))[:, None]
        is_run_start = np.vstack([np.ones_like(medians, bool), ordered[1:] != ordered[:-1]])
        earlier_equal_counts = ranks - np.maximum.accumulate(ranks * is_run_start, axis=0)
        is_other = ordered != medians
        mean_equal_count = (2 * (earlier_equal_counts * is_other).sum(axis=0) + 1) / is_other.sum(axis=0).clip(1)
        return cls(medians, -np.log2((mean_equal_count + 1) / (len(ordered) + 1)))

    def compute_bits(self, rows: Rows, name: str) -> Floats:
        bits: Floats = (np.nan_to_num(rows.get_vectors(name)) != self.medians) @ self.component_bits
        return bits


class ValueModel(Struct, frozen=True):
    """Estimates the information of the values of one column that are rare in the reference sample."""

    name: str
    model: _StringModel | _VectorModel
    # The hashes of the missing value and of the common ones.
    common_hashes: Hashes

    def compute_bits(self, rows: Rows) -> Floats:
        """Return minus log2 of the probability that an unrelated row has the same value, or 0 for a common one."""
        is_common = np.isin(hash_normalized_values(rows, self.name), self.common_hashes)
        return np.where(is_common, 0, self.model.compute_bits(rows, self.name).clip(max=MAX_VALUE_BITS))


def iter_value_models(schema: RecordSchema, names: Sequence[str], repeated_count: int) -> Iterator[ValueModel]:
    """Yield a model for each string or vector column among `names` whose values identify records.

    `repeated_count` is the number of records that occur more than once in the columns `names`.
    """
    fields = [field for field in schema.fields if field.name in names]
    for field in fields:
        if field.column.storage_type in ("label", "vector") and field.column.role != "target":
            other_probability = np.prod([other.match_probability for other in fields if other is not field])
            max_pair_count = MAX_EXPLAINED_FRACTION * repeated_count * (1 / max(other_probability, 1e-30) - 1)
            if model := _fit_value_model(schema, field, names, max_pair_count):
                yield model


def _fit_value_model(
    schema: RecordSchema, field: ComparisonField, names: Sequence[str], max_pair_count: float
) -> ValueModel | None:
    """Return None for a category, or if over `max_pair_count` pairs of unequal rows share a rare value."""
    rows = schema.reference_rows.select_columns(names)
    hashes = hash_normalized_values(rows, field.name)
    values, first_indices, counts = np.unique(hashes, return_index=True, return_counts=True)
    # Two of a value's rows are the pair under test.
    is_rare = (counts - 2 < MIN_COMMON_FRACTION * len(rows)) & (values != MISSING_HASH)
    min_distinct_fraction = 0 if field.column.kind in ("text", "vector") else MIN_DISTINCT_FRACTION
    if is_rare.sum() <= min_distinct_fraction * np.count_nonzero(hashes != MISSING_HASH):
        return None
    record_hashes = hashes[find_first_occurrences(compute_row_fingerprints(rows, names))]
    record_counts = np.bincount(np.searchsorted(values, record_hashes), minlength=len(values))[is_rare]
    if record_counts @ (record_counts - 1) / 2 * schema.sampling_weight**2 > max_pair_count:
        return None
    common_hashes = np.append(values[~is_rare], MISSING_HASH)
    if field.column.kind == "vector":
        vectors = rows.get_vectors(field.name)[first_indices[values != MISSING_HASH][:MAX_FITTED_VECTORS]]
        return ValueModel(field.name, _VectorModel.from_vectors(vectors), common_hashes)
    # Under Zipf's law a few values make most of the equal pairs. The commonest may be a mere placeholder.
    tail_counts = np.sort(counts[values != MISSING_HASH])[:-1]
    is_heavy_tailed = bool(tail_counts @ (tail_counts - 1) * len(tail_counts) > 2 * tail_counts.sum() ** 2)
    return ValueModel(
        field.name, _StringModel.from_column(rows.get_categories(field.name), is_heavy_tailed), common_hashes
    )
