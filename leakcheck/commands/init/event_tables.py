"""Recognizes an event table, which has several dated rows for a key of the labelled table."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct

from leakcheck.commands.init import name_patterns
from leakcheck.commands.init.join_keys import list_distinct_keys
from leakcheck.commands.init.previews import TablePreview
from leakcheck.commands.init.spec_template import tokenize_name
from leakcheck.commands.init.time_roles import is_later
from leakcheck.spec.sources import JoinKey
from leakcheck.tables.rows import Rows

# Distinct (key, time) pairs per key. It is near 1, since the preview of a huge table holds few events of each key.
MIN_TIMES_PER_KEY = 1.01
# A date that is present in a smaller fraction of rows than the most complete one is not the event's time.
MIN_RELATIVE_COMPLETENESS = 0.95


class EventTable(Struct, frozen=True):
    """A proposed entry of `sources`."""

    paths: Sequence[Path]
    key: JoinKey
    time: str
    available_at: str | None
    # A later date that is not named like a load time. It may be a second event, such as a delivery.
    later_date: str | None


def infer_event_table(preview: TablePreview, key: JoinKey) -> EventTable | None:
    """Return the source that `preview` is, or None if no date varies within `key`."""
    rows, times_per_key, present_counts = preview.rows, {}, {}
    for name in preview.list_columns("date"):
        dated_rows = rows.select_columns([*key.source_columns, name]).take(~rows.is_missing(name))
        key_count = len(list_distinct_keys(dated_rows, key.source_columns))
        times_per_key[name] = len(list_distinct_keys(dated_rows, [*key.source_columns, name])) / max(key_count, 1)
        present_counts[name] = len(dated_rows)
    if not (dates := [name for name, ratio in times_per_key.items() if ratio >= MIN_TIMES_PER_KEY]):
        return None
    min_count = MIN_RELATIVE_COMPLETENESS * max(present_counts[name] for name in dates)
    complete_dates = [name for name in dates if present_counts[name] >= min_count]
    event_dates = [name for name in complete_dates if not _is_load_time(name)]
    complete_dates = [
        name for name in complete_dates if not any(_is_truncation(rows, name, other) for other in event_dates)
    ]
    # An event precedes its loading, its updates and its consequences.
    time = min(
        complete_dates, key=lambda name: (sum(is_later(rows, name, other) for other in dates), _is_load_time(name))
    )
    later_dates = [
        name
        for name in dates
        if preview.fields[name].has_timezone == preview.fields[time].has_timezone and is_later(rows, name, time)
    ]
    available_at = next(filter(_is_load_time, later_dates), None)
    later_date = later_dates[0] if later_dates and not available_at else None
    return EventTable(preview.paths, key, time, available_at, later_date)


def _is_truncation(rows: Rows, name: str, other_name: str) -> bool:
    """Return whether the date `name` is the start of the day, month or year of `other_name`, as a partition is."""
    is_present = ~(rows.is_missing(name) | rows.is_missing(other_name))
    times, other_times = (rows.get_numbers(each)[is_present].astype("datetime64[s]") for each in (name, other_name))
    is_equal = (np.array_equal(times, other_times.astype(f"datetime64[{unit}]")) for unit in "DMY")
    return not np.array_equal(times, other_times) and any(is_equal)


def _is_load_time(name: str) -> bool:
    return not name_patterns.LOAD_TIME_WORDS.isdisjoint(tokenize_name(name))
