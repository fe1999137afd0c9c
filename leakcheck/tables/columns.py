"""The inferred kind and the declared role of each column."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Literal

import numpy as np
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.core.facts import fact
from leakcheck.readers.headers import UNNAMED_PREFIX, is_within
from leakcheck.readers.lists import PART_SEPARATOR
from leakcheck.readers.nested_text import DIGEST_PATTERN
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Floats, Ints, select_finite, sort_distinct, subsample_evenly
from leakcheck.tables.column_values import CategoryColumn, TimestampColumn, VectorColumn
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import Sample
from leakcheck.tables.schema import Field, StorageType
from leakcheck.tables.table import Table

# A digest stands for a binary value or an array of varying length, of which only equality is known.
ColumnKind = Literal["number", "category", "text", "date", "id", "vector", "digest"]

# With fewer rows, all-distinct values are no evidence of an id or of text.
MIN_ROWS_TO_INFER_KIND = 20
# Below 1, so that an id column with some duplicate rows is still an id.
MIN_ID_DISTINCT_FRACTION = 0.9
# Multi-word strings are text if most are distinct, or if they are as long as sentences.
MIN_TEXT_DISTINCT_FRACTION = 0.5
MIN_SENTENCE_WORDS = 6
MIN_SENTENCE_DISTINCT_FRACTION = 0.05
# Strings of this mean length are text even if they repeat, as a passage does, or have no spaces, as minified code.
MIN_DOCUMENT_CHARACTERS = 200
# A string of this size is neither a document nor a digest.
MAX_LABEL_BYTES = 64
# The kind of a string column is inferred from a prefix of this many of its rows.
INSPECTED_ROWS = 1_000
INSPECTED_CHARACTERS = 400
# Integers are serial numbers if measurements of the same range would collide this many times more often.
MIN_ID_COLLISION_RATIO = 8

# The approximate characters per word in the scripts that are written without spaces.
_WORD_LENGTHS = {r"[\p{Han}\p{Hiragana}]": 2, r"[\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]": 5}
_ID_NAME = re.compile(rf"(?i:(^|[\W_])(id|uuid|guid|key|index|idx|rownames?)$)|[a-z](Id|ID)$|^{UNNAMED_PREFIX}\d")


class Column(Struct, frozen=True):
    """A column's metadata. An `id` or `category` may be stored as numbers, so read it by `storage_type`."""

    field: Field
    kind: ColumnKind
    # "feature", or its role in the spec: "target", "group", "id", "time", "outcome_time", "feature_time", "prediction",
    # "split_column", "fold_column" or "unused". An undeclared column that train lacks is "unused".
    role: str
    # Among the sampled training rows.
    distinct_count: int

    @property
    def name(self) -> str:
        return self.field.name

    @property
    def storage_type(self) -> StorageType:
        return self.field.storage_type


class Columns(Struct, frozen=True):
    """All columns, in table order."""

    by_name: Mapping[str, Column]

    def __getitem__(self, name: str) -> Column:
        return self.by_name[name]

    def __iter__(self) -> Iterator[Column]:
        return iter(self.by_name.values())

    def features(self, *kinds: ColumnKind) -> list[Column]:
        """Return the features of `kinds`, or of any kind. They include undeclared id and date columns."""
        return [column for column in self if column.role == "feature" and (not kinds or column.kind in kinds)]

    def has_other_text(self, names: Collection[str]) -> bool:
        """Return whether the columns `names` of a split hold text, but in none of the text columns of train."""
        roles = {column.role for column in self if column.kind == "text" and column.name in names}
        return "unused" in roles and "feature" not in roles and bool(self.features("text"))


@fact
def describe_columns(table: Table, sample: Sample, spec: Spec) -> Columns:
    """Assign each column its role from the spec, and infer its kind from the sampled training rows, if any."""
    declared_roles = {name: role for name, _, role in reversed(list(spec.iter_declared_columns())) if role != "feature"}
    train_columns = {name for file in table.files if file.source == table.sources[0] for name in file.columns}
    train = sample.select_splits("train")
    # A real column named "a.b" is not a field of a column "a".
    excluded = [name for name in spec.not_features if name in table.nested_columns]
    features = {name for name in train_columns if not is_within(name, excluded)}
    roles = {name: declared_roles.get(name, "feature" if name in features else "unused") for name in table.fields}
    return Columns(
        {name: _describe_column(field, roles[name], train, sample.rows) for name, field in table.fields.items()}
    )


def _describe_column(field: Field, role: str, train: Rows, all_rows: Rows) -> Column:
    column_values = train.columns[field.name]
    kind: ColumnKind
    if isinstance(column_values, CategoryColumn):
        distinct_count = int(np.count_nonzero(column_values.count_values()))
        strings = column_values if distinct_count else all_rows.get_categories(field.name)
        kind = "id" if role in ("group", "id") else "category" if role == "target" else _infer_string_kind(strings)
    elif isinstance(column_values, VectorColumn):
        distinct_count, kind = len(np.unique(column_values.compute_hashes()[~column_values.is_missing()])), "vector"
    else:
        values = select_finite(column_values.values)
        distinct_count = len(sort_distinct(values))
        is_id = role == "feature" and _are_serial_numbers(field.name, values, distinct_count)
        kind = "date" if isinstance(column_values, TimestampColumn) else "id" if is_id else "number"
    return Column(field, kind, role, distinct_count)


def _infer_string_kind(strings: CategoryColumn) -> ColumnKind:
    codes = strings.codes[strings.codes >= 0]
    if not len(codes):
        return "category"
    # With few rows, all-distinct values are no evidence.
    distinct_fraction = np.count_nonzero(strings.count_values()) / len(codes) * (len(codes) >= MIN_ROWS_TO_INFER_KIND)
    is_varied = distinct_fraction > MIN_SENTENCE_DISTINCT_FRACTION or len(codes) < MIN_ROWS_TO_INFER_KIND
    if not is_varied and np.asarray(pc.binary_length(strings.dictionary)).max() <= MAX_LABEL_BYTES:
        return "category"
    inspected_codes, inverse = np.unique(subsample_evenly(codes, INSPECTED_ROWS), return_inverse=True)
    prefixes = pc.utf8_slice_codeunits(strings.dictionary.take(inspected_codes), 0, INSPECTED_CHARACTERS)

    def count_matches(pattern: str) -> Ints:
        return np.asarray(pc.count_substring_regex(prefixes, pattern))[inverse]

    if count_matches(DIGEST_PATTERN).mean() > 0.5:
        return "digest"
    word_counts = 1.0 + count_matches(r"\s+")
    if not pc.all(pc.string_is_ascii(prefixes)).as_py():
        word_counts += sum(count_matches(pattern) / length for pattern, length in _WORD_LENGTHS.items())
    is_long = np.asarray(pc.utf8_length(prefixes))[inverse].mean() >= MIN_DOCUMENT_CHARACTERS
    if is_long or (word_counts.mean() >= MIN_SENTENCE_WORDS and is_varied):
        return "text"
    if count_matches(PART_SEPARATOR).any():
        return "category"
    if np.mean(word_counts > 1) > 0.5 and distinct_fraction > MIN_TEXT_DISTINCT_FRACTION:
        return "text"
    return "id" if distinct_fraction >= MIN_ID_DISTINCT_FRACTION else "category"


def is_id_name(name: str) -> bool:
    """Return whether `name` is a conventional name for an id or index column."""
    return bool(_ID_NAME.search(name))


def _are_serial_numbers(name: str, values: Floats, distinct_count: int) -> bool:
    row_count = len(values)
    if (
        row_count < MIN_ROWS_TO_INFER_KIND
        or distinct_count < MIN_ID_DISTINCT_FRACTION * row_count
        or (np.floor(values) < values).any()
    ):
        return False
    # Measurements would be densest in the interquartile range, so the expected collisions are counted there.
    low, high = np.quantile(values, [0.25, 0.75])
    expected_collisions = (row_count / 2) ** 2 / (2 * float(high - low + 1))
    is_increasing = bool((np.diff(values) > 0).all()) and expected_collisions >= 1
    return (
        is_id_name(name)
        or is_increasing
        or expected_collisions >= MIN_ID_COLLISION_RATIO * (row_count - distinct_count + 1)
    )
