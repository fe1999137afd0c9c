"""Detects undeclared id, group and time columns, which differ between splits by design and not by shift.

`reference` and `current` are one column's values in the two samples, each in time order or row order.
"""

import numpy as np
import pyarrow.compute as pc

from leakcheck.core.patterns import compile_lazily
from leakcheck.stats.arrays import Bools, Floats, Hashes
from leakcheck.tables.column_values import CategoryColumn

# A column with fewer distinct values is categorical, whatever its name and however new its values are.
MIN_DISTINCT_IDS = 20
MIN_CURRENT_GROUPS = 5
# A column holds group ids if its values nearly always repeat within a split, and nearly never across splits.
MIN_MATCH_FRACTION = 0.95
MIN_ROWS_PER_GROUP = 2
# A counter is evenly spaced: its quantiles deviate from a line by less than this fraction of its range.
MAX_COUNTER_DEVIATION = 0.08
# This many rows of each sample rule out most columns.
PROBE_COUNT = 8
# From 1995 to 2049, in Unix seconds, milliseconds, microseconds or nanoseconds.
UNIX_TIME_RANGES = tuple((8e8 * 1000**power, 2.5e9 * 1000**power) for power in range(4))

_ID_NAME = compile_lazily(r"(?i:(^|[\W_])(id|uuid|guid)$)|[a-z](Id|ID)$")
_TIME_NAME = compile_lazily(
    r"(?i)(?<!per.)(?<![a-z])(year|yr|quarter|month|week|day|date|period|timestamp)(?![a-z])|^(time|ts?)$|_at$"
)
_CALENDAR_NAME = compile_lazily(
    r"(?i)(?<!per.)(?<![a-z])(year|yr|quarter|season|month|mnth|week|weekday|dow|dayof[a-z]+|day|hour|hr)(?![a-z])"
)


def is_named_as_calendar_field(name: str) -> bool:
    """Return whether a column has the name of a field of a date, such as `month` or `hour_sin`."""
    return bool(_CALENDAR_NAME.search(name))


def is_named_as_time(name: str) -> bool:
    """Return whether a column has the name of a time or of a period, such as `year` or `created_at`."""
    return bool(_TIME_NAME.search(name))


def is_named_as_id(name: str, distinct_count: int) -> bool:
    """Return whether a column has the name of an id, and enough distinct values to be one."""
    return distinct_count >= MIN_DISTINCT_IDS and bool(_ID_NAME.search(name))


def screen_numeric_identifiers(reference_probes: Floats, current_probes: Floats) -> tuple[Bools, Bools]:
    """Return masks of the columns that may be group ids, and times. Each row holds a few values of one column."""
    reference, current = (np.where(np.isinf(probes), np.nan, probes) for probes in (reference_probes, current_probes))
    has_fractions: Bools = (np.floor(current) < current).any(axis=1)
    is_overlapping: Bools = np.fmin.reduce(current, axis=1) < np.fmax.reduce(reference, axis=1)
    return ~has_fractions, ~is_overlapping


def are_categorical_group_ids(reference: CategoryColumn, current: CategoryColumn) -> bool:
    """Return whether the categories repeat within `reference`, and nearly all those of `current` are new."""
    if len(reference.dictionary) < MIN_DISTINCT_IDS:
        return False
    if not _are_group_ids(reference.compute_hashes(), current.compute_hashes()):
        return False
    # The same categories in another letter case are a data error, not new groups.
    return not pc.any(pc.is_in(pc.utf8_lower(current.dictionary), pc.utf8_lower(reference.dictionary))).as_py()


def are_numeric_group_ids(reference: Floats, current: Floats) -> bool:
    """Return whether `current` holds new integers inside the range of `reference`, as a measurement would not."""
    return (
        are_integers(current)
        and _are_group_ids(reference, current)
        and are_integers(reference)
        and bool(np.mean((reference.min() < current) & (current < reference.max())) > 0.5)
    )


def is_time_like(name: str, reference: Floats, current: Floats, is_time_ordered: bool) -> bool:
    """Return whether `current` continues from where `reference` ends, as a time or a counter does."""
    if not current.min() >= reference.max() < current.max() and not current.min() > reference.max():
        return False
    is_integer = are_integers(reference) and are_integers(current)
    if any(start < reference.min() and current.max() < end for start, end in UNIX_TIME_RANGES) and is_integer:
        return True
    half_range = max(reference.max() / 2 - reference.min() / 2, 1)
    if current.min() / 2 - reference.max() / 2 > half_range:
        return False
    if is_named_as_time(name):
        return True
    values = np.concatenate([reference, current])
    is_increasing = bool((values[1:] >= values[:-1]).all()) and len(np.unique(reference)) > 2
    return is_increasing and (is_time_ordered or _is_evenly_spaced(reference))


def is_date_component(values: Floats, unix_seconds: Floats) -> bool:
    """Return whether `values` are the year, quarter, month, week or day of `unix_seconds`."""
    is_present = np.isfinite(values + unix_seconds)
    if not is_present.any():
        return False
    timestamps = unix_seconds[is_present].astype("datetime64[s]")
    days, months, years = (timestamps.astype(f"datetime64[{unit}]") for unit in "DMY")
    month, day = (months - years).astype(float), (days - years).astype(float)
    # Each component, with a tolerance for another time zone or week numbering.
    components = (
        (years.astype(float) + 1970, 0),
        (month // 3 + 1, 0),
        (month + 1, 0),
        (day // 7 + 1, 1),
        (day + 1, 1),
        ((days - months).astype(float) + 1, 1),
    )
    return any(
        np.mean(np.abs(values[is_present] - component) <= tolerance) >= MIN_MATCH_FRACTION
        for component, tolerance in components
    )


def _is_evenly_spaced(values: Floats) -> bool:
    line = np.linspace(values[0], values[-1], len(values))
    step = (values[-1] - values[0]) / len(np.unique(values))
    return bool(np.abs(values - line).max() <= step + MAX_COUNTER_DEVIATION * (values[-1] - values[0]))


def are_integers(values: Floats) -> bool:
    """Return whether every one of `values` is a whole number."""
    return bool((np.floor(values) == values).all())


def _are_group_ids(reference: Floats | Hashes, current: Floats | Hashes) -> bool:
    if (current[:PROBE_COUNT, None] == reference).any(axis=1).all():
        return False
    group_count = len(np.unique(reference))
    return (
        MIN_DISTINCT_IDS <= group_count <= len(reference) / MIN_ROWS_PER_GROUP
        and len(np.unique(current)) >= MIN_CURRENT_GROUPS
        and bool(np.mean(~np.isin(current, reference)) >= MIN_MATCH_FRACTION)
    )
