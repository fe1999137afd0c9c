"""The sets of columns that may identify a series: the declared groups, and undeclared keys of a panel."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from leakcheck.stats.arrays import Hashes
from leakcheck.stats.hashing import combine_hashes
from leakcheck.tables.columns import Column, Columns
from leakcheck.tables.rows import Rows

type SeriesKey = tuple[str, ...]

# A column whose values have fewer rows each, on average, identifies rows and not series.
MIN_ROWS_PER_SERIES = 3
# A key separates the series if it leaves at most this fraction of the ties in time, which allows some duplicate rows.
MAX_TIE_FRACTION = 0.02
# Pairs are formed among this many columns, those with the fewest values.
MAX_PAIRED_COLUMNS = 12
# Each key costs one search.
MAX_UNDECLARED_KEYS = 2


def list_series_keys(
    rows: Rows, time_column: str, group_columns: Sequence[str], columns: Columns
) -> tuple[list[SeriesKey], list[str]]:
    """Return the keys to search within, the likeliest first. They include the empty key, which is the whole table.

    If neither `group_columns` nor ties in time show the series, also return the other columns that could identify them.
    """
    declared = [tuple(group_columns), *((name,) for name in group_columns)]
    candidates = [column for column in columns if column.name not in group_columns and _can_be_key(column, rows)]
    candidates.sort(key=lambda column: column.distinct_count)
    tie_count = _count_ties(rows, (time_column, *group_columns))
    undeclared: list[SeriesKey] = []
    if tie_count > MAX_TIE_FRACTION * _count_ties(rows, (time_column,)):
        base_keys = combine_hashes(map(rows.hash_column, (time_column, *group_columns)), len(rows))
        extension = next(_find_separating_columns(rows, base_keys, tie_count, candidates), ())
        undeclared = [(*group_columns, *extension)] if extension else []
    untried_names: list[str] = []
    if not (undeclared or group_columns):
        # Events with their own timestamps show no key. The finest categories are the likeliest entities.
        labels = [column for column in candidates if column.storage_type == "label" or column.name.endswith("id")]
        declared += [(column.name,) for column in labels[::-1][:MAX_UNDECLARED_KEYS]]
        untried_names = [column.name for column in candidates[::-1] if (column.name,) not in declared]
    return list(dict.fromkeys([*undeclared, *declared, ()])), untried_names


def compute_series_keys(key: SeriesKey, rows: Rows) -> Hashes:
    """Return one hash per row, equal within a series."""
    return combine_hashes(map(rows.hash_column, key), len(rows))


def _can_be_key(column: Column, rows: Rows) -> bool:
    if column.role not in ("feature", "id", "unused") or column.storage_type not in ("label", "number"):
        return False
    if not 2 <= column.distinct_count <= len(rows) / MIN_ROWS_PER_SERIES:
        return False
    return column.storage_type == "label" or not (np.floor(values := rows.get_numbers(column.name)) < values).any()


def _count_ties(rows: Rows, key: SeriesKey) -> int:
    return _count_repeats(compute_series_keys(key, rows))


def _count_repeats(hashes: Hashes) -> int:
    return int(np.count_nonzero(np.diff(np.sort(hashes)) == 0))


def _find_separating_columns(
    rows: Rows, base_keys: Hashes, tie_count: int, candidates: Sequence[Column]
) -> Iterator[SeriesKey]:
    """Yield the columns and pairs that remove the ties of `base_keys`, those that give the fewest series first."""
    subsets = [*combinations(candidates, 1), *combinations(candidates[:MAX_PAIRED_COLUMNS], 2)]
    for subset in sorted(subsets, key=lambda subset: np.prod([column.distinct_count for column in subset])):
        key = tuple(column.name for column in subset)
        series_keys = compute_series_keys(key, rows)
        if _count_repeats(combine_hashes([base_keys, series_keys], len(rows))) <= MAX_TIE_FRACTION * tie_count:
            yield key
