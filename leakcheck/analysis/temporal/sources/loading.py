"""Loads a source through the audit's readers, and encodes its events and the audited rows for a join."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.analysis.temporal.sources.event_index import JoinColumns
from leakcheck.core.errors import InputError
from leakcheck.core.facts import Facts
from leakcheck.spec.model import Spec
from leakcheck.spec.source_specs import build_source_spec
from leakcheck.spec.sources import JoinKey, format_frame_key
from leakcheck.stats.arrays import MAX_MAGNITUDE, Floats, Hashes
from leakcheck.stats.hashing import MISSING_HASH, combine_hashes, hash_numbers
from leakcheck.tables.column_values import CategoryColumn, ColumnValues, NumberColumn
from leakcheck.tables.hash_join import KeyedRows
from leakcheck.tables.rows import Rows
from leakcheck.tables.table import InputFrames, Table
from leakcheck.tables.time_columns import TimeColumn, TimeColumns

# The integers that a float holds exactly.
_INTEGER_PATTERN = r"^-?[0-9]{1,15}$"


class JoinEncoder(Struct, frozen=True):
    """Converts partitions to `KeyedRows` whose payload is floats. It omits rows without a key or a time."""

    key: JoinKey
    row_time: TimeColumn
    event_time: TimeColumn
    available_at: TimeColumn | None

    @property
    def columns(self) -> JoinColumns:
        return JoinColumns(self.row_time, self.event_time.name, self.available_at.name if self.available_at else None)

    def encode_rows(self, names: Sequence[str], rows: Rows) -> KeyedRows:
        """Encode the columns `names` and the time of audited `rows`."""
        return _encode_partition(rows, self.key.table_columns, names, self.row_time, {})

    def encode_events(self, names: Sequence[str], rows: Rows) -> KeyedRows:
        """Encode the columns `names` and the times of source `rows`. A missing `available_at` is the event's time."""
        available_times = {}
        if self.available_at:
            times = self.available_at.read_times(rows)
            available_times[self.available_at.name] = np.where(np.isnan(times), self.event_time.read_times(rows), times)
        return _encode_partition(rows, self.key.source_columns, names, self.event_time, available_times)


class EventSource(Struct, frozen=True):
    """A loaded source. In `scope`, the facts about the data describe this source instead of the audited table."""

    name: str
    scope: Facts
    table: Table
    encoder: JoinEncoder


@contextmanager
def _use_system_allocator() -> Iterator[None]:
    """Arrow's default allocator keeps the decoding buffers of finished threads, which adds half a source's size."""
    previous_pool = pa.default_memory_pool()
    pa.set_memory_pool(pa.system_memory_pool())
    try:
        yield
    finally:
        pa.set_memory_pool(previous_pool)


@_use_system_allocator()
def load_source(facts: Facts, name: str) -> EventSource:
    """Read the source `name`. Raises `InputError` if it lacks a declared column, or its times are unusable."""
    spec, row_time = facts.get(Spec), facts.get(TimeColumns).require_time()
    settings, table_fields = spec.sources[name], facts.get(Table).fields
    frame = facts.get(InputFrames).by_source.get(format_frame_key(name))
    frames = InputFrames({} if frame is None else {"train": frame})
    try:
        # Numeric keys load much faster as numbers, but a key that is not one must keep its text.
        scope = facts.derive(build_source_spec(spec, name), frames)
        fields = scope.get(Table).fields
        if text_keys := [
            column
            for column, table_column in zip(settings.key.source_columns, settings.key.table_columns, strict=True)
            if table_fields[table_column].storage_type == "label"
            and (fields[column].parse_failures or fields[column].storage_type == "date")
        ]:
            scope = facts.derive(build_source_spec(spec, name, text_keys), frames)
        time_columns = scope.get(TimeColumns).by_name
    except InputError as error:
        raise InputError(str(error).replace("the train frame", f"the {name} frame")) from None
    event_time, available_at = time_columns[settings.time], time_columns.get(settings.available_at or "")
    for key, column in (("time", event_time), ("available_at", available_at)):
        if column and (problem := _describe_incomparable_times(column, row_time)):
            raise spec.origin.build_error(("sources", name, key), f"in the source {name!r}, {problem}")
    return EventSource(name, scope, scope.get(Table), JoinEncoder(settings.key, row_time, event_time, available_at))


def _describe_incomparable_times(column: TimeColumn, row_time: TimeColumn) -> str | None:
    if column.is_empty:
        return f"every row has {column.describe_missing()}. Name the column that holds the times."
    if column.is_datetime != row_time.is_datetime:
        numbers, dates = (row_time, column) if column.is_datetime else (column, row_time)
        return (
            f"{column.name!r} cannot be compared with {row_time.name!r}: {numbers.name!r} holds plain numbers and "
            f'{dates.name!r} holds dates. Save both as dates, or set `read.date_format`, as in "%Y%m%d".'
        )
    if column.field.has_timezone != row_time.field.has_timezone:
        naive = row_time if column.field.has_timezone else column
        return (
            f"{column.name!r} cannot be compared with {row_time.name!r}: only one has a time zone. "
            f"Set `read.timezone` to the time zone of {naive.name!r}."
        )
    return None


def compute_join_keys(names: Sequence[str], rows: Rows) -> Hashes:
    """Return one hash of the columns `names` per row, or `MISSING_HASH` if any is missing. 7 matches "7" and "007"."""
    hashes: list[Hashes] = [_hash_key_column(rows.columns[name]) for name in names]
    if len(hashes) == 1:
        return hashes[0]
    keys = combine_hashes(hashes, len(rows))
    keys[np.min(hashes, axis=0) == MISSING_HASH] = MISSING_HASH
    return keys


def _hash_key_column(column: ColumnValues) -> Hashes:
    if not isinstance(column, CategoryColumn):
        return column.compute_hashes()
    is_integer = pc.match_substring_regex(column.dictionary, _INTEGER_PATTERN)
    numbers = pc.if_else(is_integer, column.dictionary, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    entry_hashes = np.where(np.isnan(numbers), column.dictionary_hashes, hash_numbers(numbers))
    hashes: Hashes = np.append(entry_hashes, MISSING_HASH)[column.codes]
    return hashes


def is_encodable(column: ColumnValues) -> bool:
    """Return whether `encode_values` accepts `column`."""
    return isinstance(column, NumberColumn | CategoryColumn)


def encode_values(column: ColumnValues) -> Floats:
    """Return numbers up to `MAX_MAGNITUDE` as they are, a string as the top 52 bits of its hash, and otherwise NaN."""
    if isinstance(column, CategoryColumn):
        return column.map_to_rows(column.dictionary_hashes >> np.uint64(12))
    assert isinstance(column, NumberColumn)
    values = column.values
    if max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)) <= MAX_MAGNITUDE:
        return values
    return np.where(np.abs(values) > MAX_MAGNITUDE, np.nan, values)


def _encode_partition(
    rows: Rows, key_columns: Sequence[str], names: Sequence[str], time: TimeColumn, other_times: dict[str, Floats]
) -> KeyedRows:
    keys, times = compute_join_keys(key_columns, rows), time.read_times(rows)
    payload = {name: encode_values(rows.columns[name]) for name in names} | other_times | {time.name: times}
    keyed_rows = KeyedRows(keys, rows.positions, rows.segment_ids, payload)
    is_usable = (keys != MISSING_HASH) & ~np.isnan(times)
    return keyed_rows if is_usable.all() else keyed_rows.take(np.flatnonzero(is_usable))
