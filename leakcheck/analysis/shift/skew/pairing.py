"""Pairs each deployment row with the development row that has its id and its time, by a hash join."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.core.grids import SECONDS_PER_DAY
from leakcheck.execution.workers import Handle, map_reduce
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Bools, Floats, Ints, sum_elementwise
from leakcheck.stats.hashing import MISSING_HASH, combine_hashes
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.hash_join import KeyedRows
from leakcheck.tables.rows import Rows

# Every UTC offset is a multiple of 15 minutes, and at most 14 hours.
TIME_ZONE_STEP_SECONDS = 15 * 60
MAX_TIME_ZONE_SECONDS = 14 * 3600
# A serving log may stamp a request this much later than the development table does.
MAX_LATENCY_SECONDS = 60
# A bucket's rows are fetched with all their features, so this many values count as one join key.
VALUES_PER_KEY = 4


class _BucketPairs(Struct, frozen=True):
    """Positions of shape (2, pairs): the development rows, then the deployment rows."""

    # Pairs with one id and one time.
    exact: Ints
    # Pairs whose id occurs once on each side, and whose times are unknown or differ only as two clocks do.
    approximate: Ints
    # The deployment rows whose id occurs in development.
    shared_count: int


class RowPairing(Struct, frozen=True):
    """The pairs of each join bucket, which stay on the workers."""

    # Each holds positions of shape (2, pairs): the development rows, then the deployment rows.
    buckets: Sequence[Handle]
    pair_count: int
    # The deployment rows whose id occurs in development, paired or not.
    shared_count: int
    # Whether the declared time confirms that the rows of a pair are one prediction.
    has_time: bool


def join_rows_by_id(dataset: Dataset, spec: Spec, values_per_row: int) -> RowPairing:
    """Join deployment with all other splits on `spec.id`. `values_per_row` determines the bucket count."""
    time_column = spec.time if spec.time and dataset.has_column("deploy", spec.time) else None
    is_datetime = bool(time_column and dataset.table.fields[time_column].storage_type == "date")
    buckets = dataset.held_join(
        partial(_emit_ids, spec.id, time_column),
        partial(_match_bucket, dataset.layout.parts_of("deploy"), is_datetime),
        {*spec.id, *filter(None, [time_column])},
        max(values_per_row // VALUES_PER_KEY, 1),
    )
    counts = map_reduce(dataset.workers, _count_pairs, sum_elementwise, buckets)
    exact_count, approximate_count, shared_count = counts.tolist()
    # If most ids repeat or return later, they name entities, and the approximate pairs are coincidences.
    use_approximate = 2 * approximate_count > shared_count
    selected = dataset.workers.map_handles(partial(_select_pairs, use_approximate), buckets)
    return RowPairing(selected, exact_count + use_approximate * approximate_count, shared_count, bool(time_column))


def are_equal_timestamps(first: Floats, second: Floats, tolerance_seconds: float = 1) -> Bools:
    """Return which Unix times are equal within the tolerance, in some time zone, or if one is cut to its date."""
    differences = np.abs(first - second)
    remainders = differences - np.rint(differences / TIME_ZONE_STEP_SECONDS) * TIME_ZONE_STEP_SECONDS
    is_offset = (np.abs(remainders) < tolerance_seconds) & (differences < MAX_TIME_ZONE_SECONDS + tolerance_seconds)
    return is_offset | _is_truncated(first, second, SECONDS_PER_DAY)


def _is_truncated(first: Floats, second: Floats, step: float) -> Bools:
    """Return where one value is the other rounded down to a multiple of `step`."""
    is_truncated: Bools = np.floor(np.maximum(first, second) / step) * step == np.minimum(first, second)
    return is_truncated


def _emit_ids(id_columns: Sequence[str], time_column: str | None, rows: Rows) -> KeyedRows:
    hashes = [rows.hash_column(name) for name in id_columns]
    times = rows.get_numbers(time_column) if time_column else np.full(len(rows), np.nan)
    payload = {"time": np.where(np.isfinite(times), times, np.nan)}
    keyed_rows = KeyedRows(combine_hashes(hashes, len(rows)), rows.positions, rows.segment_ids, payload)
    has_id = np.any([column != MISSING_HASH for column in hashes], axis=0)
    return keyed_rows.take(np.flatnonzero(has_id))


def _match_bucket(deploy_segments: tuple[int, ...], is_datetime: bool, entries: KeyedRows) -> _BucketPairs:
    entries = entries.take(np.lexsort((entries.payload["time"], entries.keys)))
    sizes, times = entries.compute_block_sizes(), entries.payload["time"]
    block_ids, is_deploy = np.repeat(np.arange(len(sizes)), sizes), np.isin(entries.segment_ids, deploy_segments)
    development_counts = np.bincount(block_ids[~is_deploy], minlength=len(sizes))
    development, deploy = np.flatnonzero(~is_deploy), np.flatnonzero(is_deploy & (development_counts[block_ids] > 0))

    def is_same_prediction(first: Ints, second: Ints) -> Bools:
        is_equal: Bools = times[first] == times[second]
        if is_datetime:
            is_equal |= _is_truncated(times[first], times[second], 1)
        return is_equal & (block_ids[first] == block_ids[second])

    # The development rows that are adjacent to each deployment row, in the order of id and time.
    following = np.searchsorted(development, deploy)
    before, after = np.maximum(following - 1, 0), np.minimum(following, len(development) - 1)
    is_after = is_same_prediction(development[after], deploy) | (block_ids[development[before]] != block_ids[deploy])
    nearest = np.where(is_after, after, before)
    partners = development[nearest]
    # Several development rows with one id and time leave the partner unknown.
    equals_next = is_same_prediction(development[:-1], development[1:])
    is_repeated = np.append(equals_next, False) | np.append(False, equals_next)
    is_exact = is_same_prediction(partners, deploy) & ~is_repeated[nearest]
    is_near = np.isnan(times[partners] - times[deploy])
    if is_datetime:
        is_near |= are_equal_timestamps(times[partners], times[deploy], MAX_LATENCY_SECONDS)
    is_approximate = is_near & ~is_exact & (sizes[block_ids[deploy]] == 2)
    positions = entries.positions[np.array([partners, deploy])]
    return _BucketPairs(positions[:, is_exact], positions[:, is_approximate], len(deploy))


def _count_pairs(pairs: _BucketPairs) -> Ints:
    return np.array([pairs.exact.shape[1], pairs.approximate.shape[1], pairs.shared_count])


def _select_pairs(use_approximate: bool, pairs: _BucketPairs) -> Ints:
    return np.hstack([pairs.exact, pairs.approximate]) if use_approximate else pairs.exact
