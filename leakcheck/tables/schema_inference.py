"""Infers one storage type per column from the type statistics of all files, and each file's format for it."""

from collections.abc import Iterable, Mapping, Sequence
from copy import replace
from functools import cached_property
from typing import get_args

from msgspec import Struct

from leakcheck.core.errors import InputError
from leakcheck.readers.headers import is_within
from leakcheck.readers.source_file import SourceFile
from leakcheck.spec.model import Spec
from leakcheck.spec.read_options import SERIAL_DATE_FORMAT, ReadOptions
from leakcheck.tables.schema import Field, ParseFailures, StorageType
from leakcheck.tables.type_stats import MAX_UNPARSED_STRINGS, ParseCounts, TypeStats

# Up to this fraction of a column's values may fail to parse without changing its type.
MAX_PARSE_FAILURE_FRACTION = 0.02
# A single parse failure is also tolerated, once this many values parse.
MIN_PARSED_FOR_ONE_FAILURE = 5


class ParsePlan(Struct, frozen=True):
    """How to parse one column of one file. Without a `storage_type`, all of its values are missing."""

    storage_type: StorageType | None
    # A decimal comma, or the month before the day.
    is_alternate_format: bool = False


class InferredSchema(Struct, frozen=True):
    """The field of each column, and for each file the parse plan of each column."""

    fields: Mapping[str, Field]
    parse_plans: Sequence[Mapping[str, ParsePlan]]


def get_identifier_columns(spec: Spec) -> set[str]:
    """Return the declared columns that must be read as strings, since 007 is not 7 and no digit may be lost."""
    roles = ("group", "id", "split_column", "fold_column")
    return {name for name, _, role in spec.iter_declared_columns() if role in roles} - set(spec.time_columns)


def infer_read_options(spec: Spec, file_stats: Sequence[Mapping[str, TypeStats]]) -> ReadOptions:
    """Return `spec.read`, with the format of date serials if a declared time holds numbers where dates are expected."""
    all_stats = [stats[name] for stats in file_stats for name in spec.time_columns if name in stats]
    expects_dates = spec.gap or spec.horizon or any(stats.dates.max_count for stats in all_stats)
    if expects_dates and not spec.read.date_format and any(stats.measurement_count for stats in all_stats):
        return replace(spec.read, date_format=SERIAL_DATE_FORMAT)
    return spec.read


def infer_schema(
    spec: Spec, files: Sequence[SourceFile], file_stats: Sequence[Mapping[str, TypeStats]]
) -> InferredSchema:
    """Infer the schema from `file_stats`, which has the statistics by column of each of `files`.

    Raises `InputError` if a number format, date format or time zone is ambiguous.
    """
    names = dict.fromkeys(name for file in files for name in file.columns)
    identifier_columns = get_identifier_columns(spec)
    fields = {
        name: Field(name, "label") if name in identifier_columns else _infer_field(name, spec, files, file_stats)
        for name in names
    }
    format_resolver = _FormatResolver(spec, files, file_stats, fields)
    parse_plans = [
        {
            name: ParsePlan(field.storage_type, format_resolver.is_alternate_format(file_index, name))
            if name in file_stats[file_index] and file.source not in field.type_conflicts
            else ParsePlan(None)
            for name, field in fields.items()
        }
        for file_index, file in enumerate(files)
    ]
    fields = {
        name: replace(field, parse_failures=failures)
        if (failures := _count_parse_failures(field, file_stats, parse_plans))
        else field
        for name, field in fields.items()
    }
    return InferredSchema(fields, parse_plans)


def _infer_field(
    name: str, spec: Spec, files: Sequence[SourceFile], file_stats: Sequence[Mapping[str, TypeStats]]
) -> Field:
    stats_by_source: dict[str, TypeStats] = {}
    for file, stats_by_column in zip(files, file_stats, strict=True):
        if name in stats_by_column and stats_by_column[name].non_missing_count:
            stats = _select_best_format(stats_by_column[name])
            stats_by_source[file.source] = stats_by_source.get(file.source, TypeStats()) + stats
    prefer_dates = name in spec.time_columns
    first_stats = next(iter(stats_by_source.values()), TypeStats())
    type_conflicts = {
        source: _infer_storage_type(name, stats, prefer_dates)
        for source, stats in stats_by_source.items()
        if stats is not first_stats and _has_type_conflict(name, first_stats, stats, prefer_dates)
    }
    total_stats = sum((stats for source, stats in stats_by_source.items() if source not in type_conflicts), TypeStats())
    storage_type, lists = _infer_storage_type(name, total_stats, prefer_dates), total_stats.lists
    has_mixed_timezones = 0 < total_stats.timezone_count < total_stats.dates.max_count
    if storage_type == "date" and has_mixed_timezones and not spec.read.timezone:
        raise InputError(
            f"{files[0].name}: some times in {name!r} have a time zone and some have none. "
            "Set `read.timezone` to the time zone of the latter."
        )
    return Field(
        name,
        storage_type,
        is_boolean=storage_type == "number" and 0 < total_stats.boolean_count == total_stats.numbers.max_count,
        is_date_only=storage_type == "date" and not total_stats.time_of_day_count and not total_stats.timezone_count,
        has_timezone=storage_type == "date" and bool(total_stats.timezone_count or spec.read.timezone),
        type_conflicts=type_conflicts,
        dimension=lists.dimension if storage_type == "vector" else 0,
        conflicting_dimensions={
            source: stats_by_source[source].lists.dimension
            for source, other in type_conflicts.items()
            if other == "vector"
        },
        truncated_counts={
            source: stats.truncated_count for source, stats in stats_by_source.items() if stats.truncated_count
        },
        padding_value=lists.padding_value if lists.are_tokens(name) else None,
        is_digest=storage_type == "label" and lists.has_fractions,
        byte_count=total_stats.byte_count if storage_type == "label" else 0,
    )


def _select_best_format(stats: TypeStats) -> TypeStats:
    """Return a file's statistics under its own best format, since formats may differ between files."""
    numbers, dates = stats.numbers.max_count, stats.dates.max_count
    return replace(stats, numbers=ParseCounts(numbers, numbers), dates=ParseCounts(dates, dates))


def _infer_storage_type(name: str, stats: TypeStats, prefer_dates: bool) -> StorageType:
    if not (value_count := stats.value_count):
        return "label" if stats.non_missing_count else "number"
    if stats.lists.count > value_count / 2:
        return (
            "vector" if stats.lists.are_vectors(name) else "number" if max(stats.lists.length_counts) == 1 else "label"
        )
    # A declared time column is never a code, even with values such as the month 01 or nanoseconds.
    number_count = stats.numbers.max_count - (
        0 if stats.non_integer_count or prefer_dates else stats.numeric_code_count
    )
    has_few_unparsed_strings = len(stats.unparsed_strings) <= MAX_UNPARSED_STRINGS

    def is_parsable(parsed_count: int, allows_annotations: bool) -> bool:
        max_failure_count = max(MAX_PARSE_FAILURE_FRACTION * value_count, parsed_count >= MIN_PARSED_FOR_ONE_FAILURE)
        return value_count - parsed_count <= max_failure_count or (
            allows_annotations and has_few_unparsed_strings and parsed_count > value_count / 2
        )

    is_measurement = (
        bool(stats.non_integer_count or stats.measurement_count) and number_count == stats.numbers.max_count
    )
    is_number = is_parsable(number_count, is_measurement)
    is_date = is_parsable(stats.dates.max_count, not stats.numbers.max_count)
    return "date" if is_date and (prefer_dates or not is_number) else "number" if is_number else "label"


def _has_type_conflict(name: str, first_stats: TypeStats, other_stats: TypeStats, prefer_dates: bool) -> bool:
    """Return whether one source has numbers, dates or vectors of one dimension, and the other almost none."""
    if not (first_stats.value_count and other_stats.value_count):
        return False
    first_type = _infer_storage_type(name, first_stats, prefer_dates)
    storage_types = {first_type, _infer_storage_type(name, other_stats, prefer_dates)}
    if first_stats.lists.count and other_stats.lists.count:
        return storage_types == {"vector"} and first_stats.lists.dimension != other_stats.lists.dimension
    if len(storage_types) == 1:
        return False
    if "label" not in storage_types:
        return True
    string_stats = first_stats if first_type == "label" else other_stats
    parsed_count = string_stats.dates.max_count if "date" in storage_types else string_stats.numbers.max_count
    max_fraction = MAX_PARSE_FAILURE_FRACTION if string_stats is other_stats else 0
    return parsed_count <= max_fraction * string_stats.non_missing_count


class _FormatResolver(Struct, frozen=True, dict=True):
    """Chooses between the default format (decimal point, day first) and the alternate one."""

    spec: Spec
    files: Sequence[SourceFile]
    file_stats: Sequence[Mapping[str, TypeStats]]
    fields: Mapping[str, Field]

    def is_alternate_format(self, file_index: int, name: str) -> bool:
        storage_type = self.fields[name].storage_type
        if storage_type in ("label", "vector"):
            return False
        counts = _get_parse_counts(self.file_stats[file_index][name], storage_type)
        if storage_type == "number" and self.spec.read.decimal:
            return self.spec.read.decimal == ","
        if counts.default_count != counts.alternate_count or not counts.ambiguous_count:
            return counts.alternate_count > counts.default_count
        # Evidence is tried in order: the same column in all files, then all columns of the same file.
        column_stats = (stats[name] for stats in self.file_stats if name in stats)
        if len(preferences := _collect_preferences(column_stats, storage_type)) != 1:
            preferences = self._file_preferences[file_index][storage_type]
        return True in preferences if len(preferences) == 1 else self._resolve_ambiguity(file_index, name, storage_type)

    @cached_property
    def _file_preferences(self) -> list[dict[StorageType, set[bool]]]:
        return [
            {
                storage_type: _collect_preferences(
                    (stats for name, stats in by_column.items() if self.fields[name].storage_type == storage_type),
                    storage_type,
                )
                for storage_type in get_args(StorageType)
            }
            for by_column in self.file_stats
        ]

    def _resolve_ambiguity(self, file_index: int, name: str, storage_type: StorageType) -> bool:
        """Return whether to use the alternate format if the data gives no evidence, or raise `InputError`."""
        subject, date_format = f"{self.files[file_index].name}: the column {name!r}", self.spec.read.date_format or ""
        if storage_type == "date" and "%d" in date_format and "%m" in date_format:
            return date_format.index("%m") < date_format.index("%d")
        if is_within(name, self.spec.not_features) and name not in self.spec.time_columns:
            return False  # No check reads this column.
        if storage_type == "date":
            raise InputError(
                f"{subject} is ambiguous: its dates can be read day first or month first. "
                'Set `read.date_format` to "%d/%m/%Y" or "%m/%d/%Y".'
            )
        if not (self.file_stats[file_index][name].comma_count or self.files[file_index].delimiter == ";"):
            return False  # 1.234 has a decimal point, unless semicolons suggest a European file.
        raise InputError(
            f"{subject} is ambiguous: 1,234 and 1.234 may have a decimal or a thousands separator. "
            'Set `read.decimal` to "." or ",".'
        )


def _collect_preferences(column_stats: Iterable[TypeStats], storage_type: StorageType) -> set[bool]:
    """Return the formats (True for alternate) in which more values of one of the columns parse."""
    parse_counts = (_get_parse_counts(stats, storage_type) for stats in column_stats)
    return {
        counts.alternate_count > counts.default_count
        for counts in parse_counts
        if counts.alternate_count != counts.default_count
    }


def _get_parse_counts(stats: TypeStats, storage_type: StorageType) -> ParseCounts:
    return stats.dates if storage_type == "date" else stats.numbers


def _count_parse_failures(
    field: Field, file_stats: Sequence[Mapping[str, TypeStats]], parse_plans: Sequence[Mapping[str, ParsePlan]]
) -> ParseFailures | None:
    name, failures = field.name, []
    for stats_by_column, plan in zip(file_stats, (plans[name] for plans in parse_plans), strict=True):
        if plan.storage_type == "vector":
            stats = stats_by_column[name]
            if failure_count := stats.value_count - stats.lists.length_counts[field.dimension]:
                positions = [
                    position for length, position in stats.lists.first_positions.items() if length != field.dimension
                ]
                failures.append(
                    ParseFailures(failure_count, min(positions, default=stats.numbers.first_failure_positions[0]))
                )
        elif plan.storage_type in ("number", "date"):
            stats = stats_by_column[name]
            counts = _get_parse_counts(stats, plan.storage_type)
            parsed_count = counts.alternate_count if plan.is_alternate_format else counts.default_count
            if failure_count := stats.value_count - parsed_count:
                failures.append(ParseFailures(failure_count, counts.first_failure_positions[plan.is_alternate_format]))
    return ParseFailures(sum(failure.count for failure in failures), failures[0].first_position) if failures else None
