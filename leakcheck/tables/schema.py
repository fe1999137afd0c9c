"""The inferred storage type of each column."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, field

StorageType = Literal["number", "date", "label", "vector"]


class ParseFailures(Struct, frozen=True):
    """The values that do not parse as their column's storage type, and are read as missing."""

    count: int
    # The position of the first of them.
    first_position: int


class Field(Struct, frozen=True):
    """The schema of one column. The storage type "label" is a dictionary-encoded string."""

    name: str
    storage_type: StorageType
    # Whether a number column was written as true and false.
    is_boolean: bool = False
    # Whether a date column has no time of day, so that a value stands for the whole day.
    is_date_only: bool = False
    # Whether a date column's time zone is known, from the data or `read.timezone`. Otherwise it is read as UTC.
    has_timezone: bool = False
    # The sources in which the column has another type, with that type. The column is missing in their rows.
    type_conflicts: Mapping[str, StorageType] = field(default_factory=dict)
    parse_failures: ParseFailures | None = None
    # The length of each value of a vector column, and 0 for any other.
    dimension: int = 0
    # The sources in `type_conflicts` that have vectors, with their dimension.
    conflicting_dimensions: Mapping[str, int] = field(default_factory=dict)
    # By source, the number of lists that were saved abbreviated with "...", so that their values are lost.
    truncated_counts: Mapping[str, int] = field(default_factory=dict)
    # For lists of token ids, the id that pads them. It is dropped.
    padding_value: float | None = None
    # Whether numeric lists of varying length, such as audio samples, are represented by their digest.
    is_digest: bool = False
    # For a string column, the total size of its values as they were read.
    byte_count: int = 0
