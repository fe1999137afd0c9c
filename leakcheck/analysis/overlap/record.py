"""The columns that make up a record, and the normalization that defines equal values."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from leakcheck.core.facts import fact
from leakcheck.core.options import RunOptions
from leakcheck.spec.model import SPLIT_NAMES
from leakcheck.stats.arrays import Floats, Hashes, Ints
from leakcheck.stats.hashing import (
    MISSING_HASH,
    SeedOffset,
    combine_hashes,
    hash_numbers,
    hash_strings,
    hash_uniform,
    mark_first_occurrences,
)
from leakcheck.stats.information import compute_match_probability
from leakcheck.tables.column_values import CategoryColumn, NumberColumn, VectorColumn
from leakcheck.tables.columns import Column, Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.identifier_detection import are_identifier_strings
from leakcheck.tables.profile import Profile
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import Sample

# Enough rows to estimate value frequencies down to 1 in 20,000.
MAX_REFERENCE_ROWS = 20_000
# The most informative columns are compared: the default count, or more until they total `MIN_COMPARED_BITS`.
DEFAULT_COMPARED_COLUMNS = 48
MIN_COMPARED_BITS = 80
MAX_COMPARED_COLUMNS = 300
# A column in which 1 random pair in 20 agrees holds classes, not measurements or names.
HIGH_CARDINALITY_PROBABILITY = 0.05
# A column is nearly constant if random pairs agree in it at this rate.
MIN_CONSTANT_PROBABILITY = 0.8
# Above this magnitude, float32 cannot represent every integer.
_MAX_FLOAT32_INTEGER = 2.0**24
# A molecule in SMILES notation, with a ring. Its case tells benzene, c1ccccc1, from cyclohexane, C1CCCCC1.
_SMILES_TOKENS = r"(\[[^\] ]+\]|Br|Cl|[BCNOPSFIbcnops\d()=#/\\.%:-])*"
_SMILES_PATTERN = rf"^{_SMILES_TOKENS}[CNOScnos\]][1-9]{_SMILES_TOKENS}[Cc]{_SMILES_TOKENS}[1-9]{_SMILES_TOKENS}$"


class ComparisonField(Struct, frozen=True):
    """A column by which records are compared."""

    column: Column
    # The probability that two random rows are equal in this column.
    match_probability: float
    # True for an id, the target or an unused column: agreement is evidence, but duplicates may differ there.
    is_optional: bool

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def information_bits(self) -> float:
        return -math.log2(max(self.match_probability, 1 / MAX_REFERENCE_ROWS))

    @property
    def is_high_cardinality(self) -> bool:
        return self.match_probability < HIGH_CARDINALITY_PROBABILITY


class RecordSchema(Struct, frozen=True, dict=True):
    """The comparison fields of a dataset, with a reference sample for their value frequencies."""

    # The columns in which exact duplicates are equal: the features and the time, without ids.
    content_columns: tuple[str, ...]
    # The fields that are compared, and all eligible ones.
    fields: tuple[ComparisonField, ...]
    all_fields: tuple[ComparisonField, ...]
    # A sample of the train, validation and test rows, then the segments and total row count of those splits.
    reference_rows: Rows
    segment_ids: tuple[int, ...]
    row_count: int
    # The probability that two random rows are in different segments.
    cross_segment_probability: float

    @property
    def required_fields(self) -> list[ComparisonField]:
        """The compared fields in which duplicates are equal."""
        return [field for field in self.fields if not field.is_optional]

    @cached_property
    def uncompared_fields(self) -> list[ComparisonField]:
        """The varying content columns that a wide table has beyond `fields`."""
        compared_names = {field.name for field in self.fields}
        return [
            field
            for field in self.all_fields
            if not field.is_optional and field.match_probability < 1 and field.name not in compared_names
        ]

    @property
    def target_field(self) -> ComparisonField | None:
        """The target, unless it is constant."""
        targets = (field for field in self.all_fields if field.column.role == "target")
        return next((field for field in targets if field.match_probability < 1), None)

    @cached_property
    def distinct_rows(self) -> Rows:
        """`reference_rows` without exact duplicates."""
        fingerprints = compute_row_fingerprints(self.reference_rows, [field.name for field in self.required_fields])
        return self.reference_rows.take(mark_first_occurrences(fingerprints))

    @property
    def sampling_weight(self) -> float:
        """The number of dataset rows per reference row."""
        return self.row_count / len(self.reference_rows)

    def convert_count_bits(self, bits: float, record_count: int) -> float:
        """Return the significance per record at which Benjamini-Hochberg on `record_count` records has `bits`."""
        return bits + math.log2(self.row_count / record_count) if bits else 0


@fact
def build_record_schema(
    dataset: Dataset, columns: Columns, profile: Profile, sample: Sample, options: RunOptions
) -> RecordSchema:
    """Select the comparison fields among the columns that have values in every split except `deploy`."""
    layout = dataset.layout
    splits = [split for split in layout.splits if split in SPLIT_NAMES[:3]]
    segment_ids, split_segments = layout.parts_of(*splits), [layout.parts_of(split) for split in splits]
    split_sizes = list(map(dataset.size, split_segments))
    is_reference = sample.rows.is_in_segments(segment_ids)
    uniform_draws = hash_uniform(sample.rows.positions, options.seed + SeedOffset.RECORD_REFERENCE)
    rows = sample.rows.take(is_reference & (uniform_draws * is_reference.sum() < MAX_REFERENCE_ROWS))
    split_indices = [np.flatnonzero(rows.is_in_segments(segments)) for segments in split_segments]
    eligible = [
        column
        for column in columns
        if column.role in ("feature", "time", "target", "id", "group", "unused")
        and all(profile.blank(column.name, ids) < size for ids, size in zip(split_segments, split_sizes, strict=True))
    ]
    probabilities = {column.name: _compute_column_match_probability(rows, column.name) for column in eligible}
    eligible = [
        column for column in eligible if not _is_split_marker(column, probabilities[column.name], rows, split_indices)
    ]
    content_columns = dict.fromkeys(
        [
            column.name
            for column in eligible
            if column.role == "time" or (column.role == "feature" and column.kind != "id")
        ]
        or [column.name for column in eligible if is_sequence_column(column, rows)]
        or [column.name for column in eligible if column.role == "feature"]
    )
    fields = tuple(
        ComparisonField(column, probabilities[column.name], column.name not in content_columns) for column in eligible
    )
    row_count = dataset.size(segment_ids)
    fractions = dataset.segment_sizes[list(segment_ids)] / row_count
    compared_fields, cross_probability = _select_informative_fields(fields), float(1 - fractions @ fractions)
    return RecordSchema(
        tuple(content_columns), compared_fields, fields, rows, segment_ids, row_count, cross_probability
    )


def get_raw_values(rows: Rows, name: str) -> NDArray[Any]:
    """Return an array that is equal where column `name` is, with missing values equal. Numbers are not hashed."""
    column = rows.columns[name]
    if isinstance(column, NumberColumn):
        return np.fmin(column.values, np.inf)
    return column.codes if isinstance(column, CategoryColumn) else column.compute_hashes()


def _compute_column_match_probability(rows: Rows, name: str) -> float:
    return compute_match_probability(get_raw_values(rows, name))


def _is_split_marker(column: Column, match_probability: float, rows: Rows, split_indices: Sequence[Ints]) -> bool:
    """Return whether `column` merely tells a held-out split from train, as a file name or a partition key does."""
    if column.role not in ("feature", "unused") or not HIGH_CARDINALITY_PROBABILITY <= match_probability < 1:
        return False
    values = get_raw_values(rows, column.name)
    train = values[split_indices[0]]
    for held_out in (values[indices] for indices in split_indices[1:] if len(indices)):
        if held_out[0] in train or np.isin(held_out, train).any():
            continue
        # A number with several values in a split is a year or a measurement rather than the name of a shard.
        probability = min(compute_match_probability(train), compute_match_probability(held_out))
        if column.storage_type == "label" or probability >= MIN_CONSTANT_PROBABILITY:
            return True
    return False


def is_sequence_column(column: Column, rows: Rows) -> bool:
    """Return whether `column` is a feature that is as unique as an id but holds content, such as a peptide."""
    if (column.role, column.kind, column.storage_type) != ("feature", "id", "label"):
        return False
    return not are_identifier_strings(column.name, rows.get_categories(column.name).dictionary)


def _select_informative_fields(fields: Sequence[ComparisonField]) -> tuple[ComparisonField, ...]:
    ranked = sorted(
        (field for field in fields if field.match_probability < 1), key=lambda field: field.match_probability
    )
    required_count = np.searchsorted(np.cumsum([field.information_bits for field in ranked]), MIN_COMPARED_BITS)
    names = {field.name for field in ranked[: np.clip(required_count, DEFAULT_COMPARED_COLUMNS, MAX_COMPARED_COLUMNS)]}
    return tuple(field for field in fields if field.name in names)


def _normalize_strings(dictionary: pa.Array) -> pa.Array:
    """Return `dictionary` in lowercase, with each run of whitespace collapsed to one space."""
    data = np.frombuffer(dictionary.buffers()[2] or b"", np.uint8)
    is_ascii = data.max(initial=0) < 0x80
    strings = pc.ascii_lower(dictionary) if is_ascii else pc.utf8_lower(dictionary)
    # Scanning the bytes for control characters and double spaces is ten times faster than the regex.
    if is_ascii and data.min(initial=0x20) >= 0x20 and not ((data[1:] | data[:-1]) == 0x20).any():
        return strings
    # Replacing each single space too would be ten times slower.
    return pc.replace_substring_regex(strings, r"[\s\x{a0}]{2,}|[^\S ]|\x{a0}", " ")


def normalize_numbers(values: Floats) -> Floats:
    """Round `values` to float32 precision, so that the stored dtype does not matter. Large values stay exact."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32).astype(np.float64)
    is_large = np.abs(values) >= _MAX_FLOAT32_INTEGER
    return np.where(is_large, values, rounded) if is_large.any() else rounded


def hash_normalized_values(rows: Rows, name: str) -> Hashes:
    """Hash column `name` so that values that differ only in case, whitespace or float precision are equal."""
    column = rows.columns[name]
    if isinstance(column, VectorColumn):
        return column.compute_hashes()
    if not isinstance(column, CategoryColumn):
        return hash_numbers(normalize_numbers(column.values))
    strings = _normalize_strings(column.dictionary)
    changed_indices = np.flatnonzero(np.asarray(pc.not_equal(strings, column.dictionary)))
    if not len(changed_indices):
        return column.compute_hashes()
    is_case_sensitive = pc.match_substring_regex(column.dictionary.take(changed_indices), _SMILES_PATTERN)
    changed_indices = changed_indices[~np.asarray(is_case_sensitive)]
    hashes = np.append(column.dictionary_hashes, MISSING_HASH)
    hashes[changed_indices] = hash_strings(strings.take(changed_indices).to_numpy(zero_copy_only=False))
    return hashes.take(column.codes)


def compute_row_fingerprints(rows: Rows, names: Sequence[str]) -> Hashes:
    """Return one hash per row, of its normalized values in the columns `names`."""
    return combine_hashes((hash_normalized_values(rows, name) for name in names), len(rows))
