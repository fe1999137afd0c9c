"""Infers the columns that join another table to the labelled one, from the overlap of their values."""

from collections.abc import Iterator, Sequence

import numpy as np

from leakcheck.analysis.temporal.sources.loading import compute_join_keys
from leakcheck.commands.init.name_patterns import is_group_name
from leakcheck.commands.init.previews import TablePreview
from leakcheck.commands.init.spec_template import normalize_name
from leakcheck.spec.sources import JoinKey
from leakcheck.stats.arrays import Hashes
from leakcheck.stats.hashing import MISSING_HASH, combine_hashes
from leakcheck.tables.columns import is_id_name
from leakcheck.tables.rows import Rows

# A column that is not named like an id, and has fewer distinct values, is a category.
MIN_UNNAMED_KEY_VALUES = 50
# Shared values, as a fraction of the smaller set. It is low, since two previews of huge tables share few keys.
MIN_CONTAINMENT = 0.02
# Small integers overlap by chance, so those of different names need this Jaccard index.
MIN_INTEGER_JACCARD = 0.5
# Integers that fill less of their range than this are not counts, and do not overlap by chance.
MAX_SPARSE_DENSITY = 0.01
# The bounds of two samples of one id differ by at most this fraction of its range.
MAX_RANGE_DIFFERENCE = 0.02
# A further key column must multiply the distinct (key, dates) combinations of the labelled table by this much.
MIN_COMPOSITE_GAIN = 1.2


def infer_join_key(other: TablePreview, labelled: TablePreview) -> JoinKey | None:
    """Return the key that joins `other` to `labelled`, or None if no identifiers overlap."""
    pairs = [(name, table_name) for _, name, table_name in sorted(_iter_matches(other, labelled), reverse=True)]
    identifiers = [pair for pair in pairs if _is_identifier(labelled, pair[1]) or _has_key_name(pair[0])]
    if not identifiers:
        return None
    key = dict(identifiers[:1])
    # The key is extended only while the labelled table has several rows for one key and time.
    dates = labelled.list_columns("date")
    for name, table_name in pairs:
        if name in key or table_name in key.values() or not (dates and _is_same_name(name, table_name)):
            continue
        columns = [*key.values(), *dates]
        gain = _count_rows(labelled.rows, [*columns, table_name]) / _count_rows(labelled.rows, columns)
        if gain >= MIN_COMPOSITE_GAIN:
            key[name] = table_name
    return JoinKey.parse(key)


def list_distinct_keys(rows: Rows, names: Sequence[str]) -> Hashes:
    """Return the hashes of the distinct, complete combinations of the columns `names`."""
    keys = np.unique(compute_join_keys(names, rows))
    return keys[keys != MISSING_HASH]


def _count_rows(rows: Rows, names: Sequence[str]) -> int:
    """Return the number of distinct rows of the columns `names`, in which a missing value is a value."""
    return len(np.unique(combine_hashes(map(rows.hash_column, names), len(rows))))


def _iter_matches(other: TablePreview, labelled: TablePreview) -> Iterator[tuple[float, str, str]]:
    """Yield (score, column of `other`, column of `labelled`) for the pairs whose overlap is not a coincidence."""
    table_keys, other_keys = _collect_candidates(labelled), _collect_candidates(other)
    for name, keys in other_keys.items():
        for table_name, candidate_keys in table_keys.items():
            is_same_name = _is_same_name(name, table_name)
            is_integer = other.fields[name].storage_type == "number"
            has_key_names = _has_key_name(name) + _has_key_name(table_name)
            if is_integer and not (has_key_names or is_same_name):
                continue
            shared_count = len(np.intersect1d(keys, candidate_keys, assume_unique=True))
            if shared_count < max(MIN_CONTAINMENT * min(len(keys), len(candidate_keys)), 2):
                continue
            jaccard = shared_count / (len(keys) + len(candidate_keys) - shared_count)
            if (
                is_same_name
                or not is_integer
                or jaccard >= MIN_INTEGER_JACCARD
                or _is_sparse(other, name, len(keys))
                or (has_key_names == 2 and _has_same_range(other, name, labelled, table_name))
            ):
                # Each table may number its own rows in a column `id`.
                is_row_id = len(keys) == len(other.rows) and normalize_name(name) == "id"
                yield shared_count * jaccard * (1 + is_same_name) / (1 + 4 * is_row_id), name, table_name


def _collect_candidates(preview: TablePreview) -> dict[str, Hashes]:
    """Return the distinct values of each column of strings or integers."""
    names = preview.list_columns("label")
    for name in preview.list_columns("number"):
        values = preview.rows.get_numbers(name)
        names += [] if (np.floor(values) < values).any() else [name]
    return {name: list_distinct_keys(preview.rows, [name]) for name in names}


def _is_sparse(preview: TablePreview, name: str, distinct_count: int) -> bool:
    values = preview.rows.get_numbers(name)
    return bool(distinct_count < MAX_SPARSE_DENSITY * (np.nanmax(values) - np.nanmin(values)))


def _has_same_range(other: TablePreview, name: str, labelled: TablePreview, table_name: str) -> bool:
    """Return whether two integer columns span one range, as a sample of the ids and all of them do."""
    if labelled.fields[table_name].storage_type != "number":
        return False
    columns = other.rows.get_numbers(name), labelled.rows.get_numbers(table_name)
    bounds = np.array([[np.nanmin(values), np.nanmax(values)] for values in columns])
    return bool(np.ptp(bounds, axis=0).max() <= MAX_RANGE_DIFFERENCE * np.ptp(bounds))


def _is_identifier(preview: TablePreview, name: str) -> bool:
    return _has_key_name(name) or preview.count_values(name) >= MIN_UNNAMED_KEY_VALUES


def _has_key_name(name: str) -> bool:
    return is_id_name(name) or is_group_name(name)


def _is_same_name(first: str, second: str) -> bool:
    return normalize_name(first) == normalize_name(second)
