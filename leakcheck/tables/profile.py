"""Missing-value counts and bounds of every column, over all rows."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from math import isnan

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from leakcheck.core.facts import fact
from leakcheck.stats.arrays import Floats, Ints, find_run_starts
from leakcheck.stats.blockwise import iter_block_slices, stack_columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows


class Profile(Struct, frozen=True):
    """By column name, arrays with one entry per segment. Bounds cover the finite values, and are NaN without any."""

    missing_counts: Mapping[str, Ints]
    min_values: Mapping[str, Floats]
    max_values: Mapping[str, Floats]

    def blank(self, name: str, segments: Iterable[int]) -> int:
        """Return the number of missing values of the column `name` in `segments`."""
        counts: list[int] = self.missing_counts[name].tolist()
        return sum(counts[segment] for segment in segments)

    def get_bounds(self, name: str, segments: Iterable[int]) -> tuple[float, float] | None:
        """Return the minimum and maximum of the column `name` in `segments`, or None if it has no finite value."""
        lows, highs = self.min_values[name].tolist(), self.max_values[name].tolist()
        present = [segment for segment in segments if not isnan(lows[segment])]
        return (min(map(lows.__getitem__, present)), max(map(highs.__getitem__, present))) if present else None


class _ProfileMatrices(Struct, frozen=True):
    """The arrays of a `Profile`, with shape (columns, segments). Only numeric columns have bounds."""

    missing_counts: Ints
    min_values: Floats
    max_values: Floats


@fact
def compute_profile(dataset: Dataset) -> Profile:
    """Profile every column in one pass over the dataset."""
    fields = dataset.table.fields
    numeric_names = [name for name, field in fields.items() if field.storage_type in ("number", "date")]
    matrices = dataset.fold(partial(_profile_partition, len(dataset.layout.segments), numeric_names), _merge_matrices)
    return Profile(
        dict(zip(fields, matrices.missing_counts, strict=True)),
        dict(zip(numeric_names, matrices.min_values, strict=True)),
        dict(zip(numeric_names, matrices.max_values, strict=True)),
    )


def _merge_matrices(partials: list[_ProfileMatrices]) -> _ProfileMatrices:
    missing_counts, min_values, max_values = zip(*map(astuple, partials), strict=True)
    return _ProfileMatrices(np.sum(missing_counts, axis=0), np.fmin.reduce(min_values), np.fmax.reduce(max_values))


def _profile_partition(segment_count: int, numeric_names: Sequence[str], rows: Rows) -> _ProfileMatrices:
    missing_counts = np.zeros((len(rows.columns), segment_count), np.int64)
    for index, column in enumerate(rows.columns.values()):
        if np.count_nonzero(is_missing := column.is_missing()):
            missing_counts[index] = np.bincount(rows.segment_ids.compress(is_missing), minlength=segment_count)
    is_grouped = (rows.segment_ids[1:] >= rows.segment_ids[:-1]).all()
    order = slice(None) if is_grouped else np.argsort(rows.segment_ids, kind="stable")
    starts = find_run_starts(segment_ids := rows.segment_ids[order])
    bounds = np.full((2, len(numeric_names), segment_count), np.nan)
    for columns in iter_block_slices(len(numeric_names) if len(rows) else 0, len(rows)):
        block = stack_columns([rows.get_numbers(name)[order] for name in numeric_names[columns]])
        bounds[:, columns, segment_ids[starts]] = _compute_finite_bounds(block, starts)
    return _ProfileMatrices(missing_counts, bounds[0], bounds[1])


def _compute_finite_bounds(block: Floats, starts: Ints) -> Floats:
    """Return the minima and the maxima of the runs of rows from `starts`, with shape (2, columns, runs)."""
    bounds = np.array([np.fmin.reduceat(block, starts, axis=1), np.fmax.reduceat(block, starts, axis=1)])
    if np.isinf(bounds).any():
        return _compute_finite_bounds(np.where(np.isinf(block), np.nan, block), starts)
    return bounds
