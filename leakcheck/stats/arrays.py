"""Array type aliases, and small operations that NumPy lacks."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
Matrix = NDArray[np.float32]

# Larger values are treated as undefined, because products of their squares would overflow.
MAX_MAGNITUDE = 1e70


def select_finite(values: Floats) -> Floats:
    """Return `values` without NaN and infinities."""
    return values[np.isfinite(values)]


def make_finite(vectors: Matrix) -> Matrix:
    """Return `vectors` with 0 for NaN, clipped so that their squared distances fit float32."""
    return np.clip(np.where(np.isnan(vectors), np.float32(0), vectors), -1e15, 1e15)


def subsample_evenly[Scalar: np.generic](values: NDArray[Scalar], max_count: int) -> NDArray[Scalar]:
    """Return at most `max_count` evenly spaced rows of `values`."""
    return values[:: len(values) // max_count + 1]


def argsort_descending(values: NDArray[Any]) -> Ints:
    """Return the descending argsort of `values`. It is stable, so ties resolve identically on every machine."""
    return np.argsort(-values, kind="stable")


def compute_ordinal_ranks(values: NDArray[Any]) -> Ints:
    """Return each value's index in a stable ascending sort."""
    return np.argsort(np.argsort(values, kind="stable"))


def compute_ranks_within_groups(group_ids: Ints) -> Ints:
    """Return for each entry the number of earlier entries with the same group id."""
    sizes = np.bincount(group_ids)
    return compute_ordinal_ranks(group_ids) - (np.cumsum(sizes) - sizes)[group_ids]


def compute_dense_ranks(values: NDArray[Any]) -> Ints:
    """Return each value's index among the sorted distinct values, which numbers groups from 0."""
    return np.unique(values, return_inverse=True)[1]


def find_first_occurrences(values: NDArray[Any]) -> Ints:
    """Return the first index of each distinct value, in ascending order of value."""
    return np.unique(values, return_index=True)[1]


def find_run_starts(values: NDArray[Any]) -> Ints:
    """Return the first index of each run of equal values."""
    is_start = np.ones(len(values), bool)
    is_start[1:] = values[1:] != values[:-1]
    return is_start.nonzero()[0]


def sort_distinct[Scalar: np.generic](values: NDArray[Scalar]) -> NDArray[Scalar]:
    """Return the sorted distinct `values`, several times faster than `np.unique`, which hashes before it sorts."""
    sorted_values = np.sort(values)
    return sorted_values[find_run_starts(sorted_values)]


def search_sorted[Scalar: np.generic](queries: NDArray[Scalar], sorted_values: NDArray[Scalar]) -> tuple[Ints, Bools]:
    """Return each query's index in `sorted_values`, and whether it is present. Every index is in bounds."""
    indices = np.searchsorted(sorted_values[:-1], queries)
    return indices, sorted_values[indices] == queries


def sort_by_bucket(bucket_ids: NDArray[np.integer], bucket_count: int) -> tuple[Ints, list[slice]]:
    """Return the stable argsort of `bucket_ids`, and one slice of it per bucket."""
    # NumPy uses radix sort for integers of up to 16 bits.
    bucket_ids = bucket_ids.astype(np.min_scalar_type(bucket_count))
    ends = np.cumsum(np.bincount(bucket_ids, minlength=bucket_count)).tolist()
    return np.argsort(bucket_ids, kind="stable"), list(map(slice, [0, *ends], ends, strict=False))


def sum_elementwise[T](partials: list[T]) -> T:
    """Return the elementwise sum of arrays, or of identically nested dicts, lists and tuples of arrays."""
    first: Any = partials[0]
    total: Any
    if isinstance(first, dict):
        total = {key: sum_elementwise([cast(Any, partial)[key] for partial in partials]) for key in first}
    elif isinstance(first, list | tuple):
        total = type(first)(sum_elementwise(list(items)) for items in zip(*cast(Any, partials), strict=True))
    else:
        total = np.sum(cast(Any, partials), axis=0)
    return cast(T, total)


def concatenate_ranges(starts: Ints, lengths: Ints) -> Ints:
    """Return `arange(start, start + length)` for each of `starts` and `lengths`, concatenated."""
    return np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths)
