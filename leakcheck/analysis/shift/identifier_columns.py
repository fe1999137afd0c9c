"""Finds the undeclared columns of group ids, and the times and counters, among the features of two samples."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from leakcheck.analysis.shift.identifiers import (
    MIN_DISTINCT_IDS,
    PROBE_COUNT,
    are_categorical_group_ids,
    are_numeric_group_ids,
    is_time_like,
    screen_numeric_identifiers,
)
from leakcheck.stats.arrays import Ints, select_finite, subsample_evenly
from leakcheck.tables.column_values import CategoryColumn
from leakcheck.tables.columns import Column
from leakcheck.tables.rows import Rows


def find_groups_and_times(
    columns: Sequence[Column], sample: Rows, reference: Ints, current: Ints, is_time_ordered: bool
) -> tuple[list[str], list[str]]:
    """Return the names of the `columns` that hold group ids, and of those that are times or counters."""
    names = [column.name for column in columns if column.kind == "number"]
    reference_probes, current_probes = (subsample_evenly(indices, PROBE_COUNT) for indices in (reference, current))
    indices = np.concatenate([reference_probes, current_probes])
    probes = np.array([sample.get_numbers(name)[indices] for name in names]).reshape(-1, len(indices))
    may_be_group, may_be_time = screen_numeric_identifiers(*np.hsplit(probes, [len(reference_probes)]))
    excluded = set(compress(names, ~may_be_group))
    group_names = (column.name for column in columns if column.name not in excluded)
    time_names = compress(names, may_be_time)
    return (
        [name for name in group_names if _is_group_column(name, sample, reference, current)],
        [name for name in time_names if _is_time_column(name, sample, reference, current, is_time_ordered)],
    )


def _is_group_column(name: str, sample: Rows, reference: Ints, current: Ints) -> bool:
    values = sample.columns[name]
    if isinstance(values, CategoryColumn):
        has_enough = len(values.dictionary) >= MIN_DISTINCT_IDS
        return has_enough and are_categorical_group_ids(values.take(reference), values.take(current))
    numbers = sample.get_numbers(name)
    subsets = select_finite(numbers[reference]), select_finite(numbers[current])
    return all(map(len, subsets)) and are_numeric_group_ids(*subsets)


def _is_time_column(name: str, sample: Rows, reference: Ints, current: Ints, is_time_ordered: bool) -> bool:
    subsets = select_finite(sample.get_numbers(name)[reference]), select_finite(sample.get_numbers(name)[current])
    return all(map(len, subsets)) and is_time_like(name, *subsets, is_time_ordered)
