"""Computes the type statistics of raw columns."""

from collections.abc import Sequence
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from leakcheck.core.grids import SECONDS_PER_DAY
from leakcheck.readers.dates import parse_dates
from leakcheck.readers.numbers import PLACEHOLDER_PATTERN, is_boolean, is_numeric_code, match_regex, parse_numbers
from leakcheck.readers.raw import RawChunk, RawColumn, RawLists, RawNumbers, RawStrings, RawTimestamps
from leakcheck.readers.serialized import TRUNCATED_LIST_PATTERN
from leakcheck.stats.arrays import Bools, Floats, Ints
from leakcheck.tables.list_stats import compute_list_stats
from leakcheck.tables.type_stats import MAX_UNPARSED_STRINGS, NO_POSITION, ChunkTypeStats, ParseCounts, TypeStats

# Unparsed strings are truncated to this length, so that a very long value is not copied into every `TypeStats`.
MAX_UNPARSED_LENGTH = 1000
# No number or date takes more bytes than this, so a longer string is not parsed.
MAX_PARSED_BYTES = 80
# Smaller integers may be the levels of a category, as in 0, 1, 2, "3+".
MIN_MEASUREMENT_VALUE = 100
# A float holds every integer of this many digits exactly.
MAX_EXACT_DIGITS = 15
# For a smaller dictionary, the test for plain digits costs more than it saves.
MIN_DIGIT_TEST_ENTRIES = 500
# Stands for each string that is too long to parse.
_UNPARSABLE_STRING = "text"


def compute_type_stats(date_format: str | None, raw_chunk: RawChunk) -> ChunkTypeStats:
    """Return the type statistics of each column of `raw_chunk`."""
    columns = raw_chunk.columns
    strings = {
        name: column
        for name, column in columns.items()
        if isinstance(column, RawStrings) and (date_format or not _has_many_integers(column))
    }
    string_stats = dict(zip(strings, _compute_string_stats(list(strings.values()), date_format), strict=True))
    column_stats = {
        name: string_stats.get(name) or _compute_column_stats(column, date_format) for name, column in columns.items()
    }
    return ChunkTypeStats(raw_chunk.file_index, raw_chunk.row_count, column_stats)


def _compute_column_stats(raw_column: RawColumn, date_format: str | None) -> TypeStats:
    match raw_column:
        case RawStrings():
            return _compute_digit_stats(raw_column)
        case RawLists():
            return _compute_list_column_stats(raw_column, date_format)
        case _:
            return _compute_scalar_stats(raw_column)


def _compute_scalar_stats(raw_column: RawNumbers | RawTimestamps) -> TypeStats:
    values = raw_column.values if isinstance(raw_column, RawNumbers) else raw_column.seconds
    is_missing = np.isnan(values)
    count = len(values) - int(np.count_nonzero(is_missing))
    first_position = int(is_missing.argmin()) if count else NO_POSITION
    all_parsed = ParseCounts(count, count)
    none_parsed = ParseCounts(first_failure_positions=(first_position, first_position))
    stats = TypeStats(
        non_missing_count=count, numbers=none_parsed, dates=none_parsed, converted_count=count * raw_column.is_from_text
    )
    if isinstance(raw_column, RawTimestamps):
        time_of_day_count = int(np.count_nonzero(_is_non_integer(values / SECONDS_PER_DAY)))
        timezone_count = count * raw_column.has_timezone
        return replace(stats, dates=all_parsed, timezone_count=timezone_count, time_of_day_count=time_of_day_count)
    non_integer_count = int(np.count_nonzero(_is_non_integer(values)))
    # A number in a binary format is no evidence of the file's decimal separator.
    numbers = ParseCounts(count, count - non_integer_count) if raw_column.is_from_text else all_parsed
    measurement_count = int(np.count_nonzero(np.abs(values) >= MIN_MEASUREMENT_VALUE))
    return replace(stats, numbers=numbers, non_integer_count=non_integer_count, measurement_count=measurement_count)


def _compute_string_stats(columns: Sequence[RawStrings], date_format: str | None) -> list[TypeStats]:
    """Parse the dictionaries of all `columns` together, since Arrow compiles a pattern in each call."""
    if not columns:
        return []
    entries = pa.concat_arrays([column.dictionary for column in columns])
    bounds = np.cumsum([0, *(len(column.dictionary) for column in columns)])
    row_counts = np.concatenate([column.count_entries() for column in columns])
    sizes = np.asarray(pc.binary_length(entries))
    is_truncated = np.array(pc.or_(pc.ends_with(entries, "]"), pc.ends_with(entries, ")")))
    is_truncated[is_truncated] = match_regex(entries.filter(is_truncated), TRUNCATED_LIST_PATTERN)
    is_long = sizes > MAX_PARSED_BYTES
    strings = pc.if_else(is_long, _UNPARSABLE_STRING, entries) if is_long.any() else entries
    is_placeholder = match_regex(strings, PLACEHOLDER_PATTERN)

    def sum_by_column(entry_values: Bools | Ints) -> list[int]:
        totals = np.append(0, np.cumsum(row_counts * entry_values))
        sums: list[int] = np.diff(totals[bounds]).tolist()
        return sums

    def find_first_failures(values: Floats) -> list[int]:
        is_failure = np.isnan(values) & ~is_placeholder
        return [
            _find_first_row(column, is_failure[start:end]) if failure_count else NO_POSITION
            for column, (start, end), failure_count in zip(
                columns, pairwise(bounds), sum_by_column(is_failure), strict=True
            )
        ]

    def count_parsed(default_values: Floats, alternate_values: Floats) -> list[ParseCounts]:
        is_ambiguous = (default_values < alternate_values) | (default_values > alternate_values)
        counts = map(sum_by_column, (~np.isnan(default_values), ~np.isnan(alternate_values), is_ambiguous))
        positions = zip(find_first_failures(default_values), find_first_failures(alternate_values), strict=True)
        return list(map(ParseCounts, *counts, positions, strict=True))

    point_values, comma_values = parse_numbers(strings, "."), parse_numbers(strings, ",")
    number_values = np.fmin(point_values, comma_values)
    dates = parse_dates(strings, date_format)
    date_values = np.fmin(dates.day_first, dates.month_first)
    is_unparsed = np.isnan(number_values) & np.isnan(date_values) & ~is_placeholder
    values_by_field: dict[str, Sequence[Any]] = {
        "unparsed_strings": _take_first_strings(entries, np.flatnonzero(is_unparsed), bounds),
        "non_missing_count": sum_by_column(np.ones_like(is_long)),
        "truncated_count": sum_by_column(is_truncated),
        "byte_count": sum_by_column(sizes),
        "placeholder_count": sum_by_column(is_placeholder),
        "numbers": count_parsed(point_values, comma_values),
        "dates": count_parsed(dates.day_first, dates.month_first),
        "non_integer_count": sum_by_column(_is_non_integer(number_values)),
        "measurement_count": sum_by_column(np.abs(number_values) >= MIN_MEASUREMENT_VALUE),
        "numeric_code_count": sum_by_column(is_numeric_code(strings)),
        "comma_count": sum_by_column(match_regex(strings, "^[^A-Za-z]*,") & ~np.isnan(number_values)),
        "boolean_count": sum_by_column(is_boolean(strings)),
        "timezone_count": sum_by_column(dates.has_timezone & ~np.isnan(date_values)),
        "time_of_day_count": sum_by_column(_is_non_integer(date_values / SECONDS_PER_DAY)),
    }
    return [
        TypeStats(**{name: values[index] for name, values in values_by_field.items()}) for index in range(len(columns))
    ]


def _find_first_row(column: RawStrings, is_selected_entry: Bools) -> int:
    """Return the index of the first row that has one of the selected dictionary entries."""
    if column.codes[0] >= 0 and is_selected_entry[column.codes[0]]:
        return 0
    return int(np.append(is_selected_entry, False)[column.codes].argmax())


def _take_first_strings(entries: pa.Array, indices: Ints, bounds: Ints) -> list[frozenset[str]]:
    """Return for each interval of `bounds` the first `MAX_UNPARSED_STRINGS` + 1 of the `entries` at `indices`."""
    starts = np.searchsorted(indices, bounds)
    groups = [indices[start:end][: MAX_UNPARSED_STRINGS + 1] for start, end in pairwise(starts)]
    prefixes = iter(pc.utf8_slice_codeunits(entries.take(np.concatenate(groups)), 0, MAX_UNPARSED_LENGTH).to_pylist())
    return [frozenset(islice(prefixes, len(group))) for group in groups]


def _has_many_integers(column: RawStrings) -> bool:
    return (
        len(column.dictionary) >= MIN_DIGIT_TEST_ENTRIES
        and pc.max(pc.binary_length(column.dictionary)).as_py() <= MAX_EXACT_DIGITS
        and bool(pc.all(pc.ascii_is_decimal(column.dictionary)).as_py())
    )


def _compute_digit_stats(raw_column: RawStrings) -> TypeStats:
    """Return the statistics of unsigned integers, as ids usually are, many times faster than the patterns would."""
    strings, row_counts = raw_column.dictionary, raw_column.count_entries()
    sizes = np.asarray(pc.binary_length(strings))
    count, first_position = int(row_counts.sum()), int((raw_column.codes >= 0).argmax())
    is_code = np.asarray(pc.starts_with(strings, "0")) & (sizes > 1)
    is_measurement = np.asarray(strings.cast(pa.int64())) >= MIN_MEASUREMENT_VALUE
    return TypeStats(
        non_missing_count=count,
        byte_count=int(row_counts @ sizes),
        numbers=ParseCounts(count, count),
        dates=ParseCounts(first_failure_positions=(first_position, first_position)),
        measurement_count=int(row_counts[is_measurement].sum()),
        numeric_code_count=int(row_counts[is_code].sum()),
    )


def _compute_list_column_stats(raw_column: RawLists, date_format: str | None) -> TypeStats:
    lists = compute_list_stats(raw_column)
    # A list of one number can be read as that number.
    number_count = lists.length_counts[1]
    position = min((position for length, position in lists.first_positions.items() if length != 1), default=NO_POSITION)
    numbers = ParseCounts(number_count, number_count, first_failure_positions=(position, position))
    stats = TypeStats(non_missing_count=lists.count, numbers=numbers, lists=lists, byte_count=raw_column.values.nbytes)
    return stats + _compute_string_stats([raw_column.others], date_format)[0] if raw_column.others else stats


def _is_non_integer(values: Floats) -> Bools:
    return np.floor(values) < values
