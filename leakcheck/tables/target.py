"""The target column: its task type, its classes, and its numeric encoding."""

from collections import ChainMap
from functools import partial
from itertools import islice
from typing import Literal

import numpy as np
from msgspec import Struct

from leakcheck.core.facts import UnavailableError, UndeclaredError, fact
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Floats, Hashes, search_sorted
from leakcheck.stats.hashing import mark_first_occurrences
from leakcheck.tables.column_values import NumberColumn, TimestampColumn
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows

# A string column with more distinct values is an identifier, not a set of classes.
MAX_TARGET_CLASSES = 1000
# From this many distinct values on, one with nearly a value per row is free text, such as the answer to a question.
MIN_FREE_TEXT_VALUES = 20
MIN_FREE_TEXT_DISTINCT_FRACTION = 0.8

POSITIVE_LABELS = ("yes", "y", "true", "t", "positive", "pos", "1")


class Target(Struct, frozen=True):
    """The target. A number column with more than two distinct values is numeric, even if they are class codes."""

    name: str
    task: Literal["binary", "multiclass", "numeric"]
    # The classes of the development rows, in order. For a binary target the second is the positive one.
    classes: tuple[str, ...]
    class_hashes: Hashes
    is_date: bool = False

    def format_value(self, value: float) -> str:
        """Return a `value` from `read_values` as text. For a numeric target, it may also be a threshold."""
        return _format_number(value, self.is_date) if self.task == "numeric" else self.classes[int(value)]

    def read_values(self, rows: Rows) -> Floats:
        """Return each row's number or class index, with NaN for a missing value, an infinity or an unknown class."""
        if self.task == "numeric":
            numbers = rows.get_numbers(self.name)
            return np.where(np.isfinite(numbers), numbers, np.nan)
        order = np.argsort(self.class_hashes)
        indices, is_known = search_sorted(rows.hash_column(self.name), self.class_hashes[order])
        return np.where(is_known, order[indices], np.nan)


@fact
def infer_target(dataset: Dataset, spec: Spec) -> Target:
    """Infer the task and the classes from the development rows. Raises `UnavailableError` without a usable target."""
    if not (name := spec.target):
        raise UndeclaredError("no target is declared; set `target`")
    field = dataset.table.fields[name]
    is_date = field.storage_type == "date"
    hash_by_value = dataset.fold(
        partial(_find_distinct_values, name, dataset.layout.development_segments), _merge_distinct_values, [name]
    )
    if len(hash_by_value) < 2:
        raise UnavailableError(f"`target` has {'one value' if hash_by_value else 'no values'} in the development rows")
    if field.storage_type != "label" and len(hash_by_value) > 2:
        return Target(name, "numeric", (), np.empty(0, np.uint64), is_date)
    if len(hash_by_value) > MAX_TARGET_CLASSES:
        raise UnavailableError(f"`target` has more than {MAX_TARGET_CLASSES:,} distinct classes")
    min_free_text_count = MIN_FREE_TEXT_DISTINCT_FRACTION * dataset.size(dataset.layout.development_segments)
    if len(hash_by_value) >= max(MIN_FREE_TEXT_VALUES, min_free_text_count):
        raise UnavailableError("`target` differs in nearly every row, so it holds neither classes nor numbers")
    sorted_values = sorted(
        hash_by_value, key=lambda value: (len(hash_by_value) == 2 and str(value).lower() in POSITIVE_LABELS, value)
    )
    classes = tuple(
        value if isinstance(value, str) else str(bool(value)) if field.is_boolean else _format_number(value, is_date)
        for value in sorted_values
    )
    hashes = np.array([hash_by_value[value] for value in sorted_values], np.uint64)
    return Target(name, "binary" if len(hash_by_value) == 2 else "multiclass", classes, hashes)


def _format_number(value: float, is_date: bool) -> str:
    return TimestampColumn(np.array([value])).format_value(0) if is_date else f"{value:g}"


def _find_distinct_values(name: str, segments: tuple[int, ...], rows: Rows) -> dict[str | float, int]:
    """Return the hash of each distinct value in `segments`, for at most `MAX_TARGET_CLASSES` + 1 values."""
    column = rows.columns[name]
    is_valid = np.isfinite(column.values) if isinstance(column, NumberColumn) else ~column.is_missing()
    indices = np.flatnonzero(is_valid & rows.is_in_segments(segments))
    hashes = rows.hash_column(name)[indices]
    is_first = mark_first_occurrences(hashes)
    values = column.take(indices[is_first][: MAX_TARGET_CLASSES + 1]).to_numpy()
    return dict(zip(values.tolist(), hashes[is_first].tolist(), strict=False))


def _merge_distinct_values(partials: list[dict[str | float, int]]) -> dict[str | float, int]:
    return dict(islice(ChainMap(*partials).items(), MAX_TARGET_CLASSES + 1))
