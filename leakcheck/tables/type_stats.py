"""Mergeable counts of the types and formats that each column's values can be parsed as."""

import sys
from itertools import islice
from operator import add

from msgspec import Struct
from msgspec.structs import astuple, replace

from leakcheck.tables.list_stats import ListStats

NO_POSITION = sys.maxsize

# Up to this many distinct strings among measurements are annotations, such as "<0.1". More make it a string column.
MAX_UNPARSED_STRINGS = 3
# Shared by all columns without lists, so that it is pickled once per partition.
_NO_LISTS = ListStats()


class ParseCounts(Struct, frozen=True):
    """Counts of the values that parse in the default format (decimal point, or day first) and in the alternate one."""

    default_count: int = 0
    alternate_count: int = 0
    # Values that parse in both formats with different results, such as 1,234 or 01/02/2024.
    ambiguous_count: int = 0
    # The position of the first value that fails to parse, in each format.
    first_failure_positions: tuple[int, int] = (NO_POSITION, NO_POSITION)

    def __add__(self, other: ParseCounts) -> ParseCounts:
        default_position, alternate_position = map(
            min, self.first_failure_positions, other.first_failure_positions, strict=True
        )
        return ParseCounts(
            self.default_count + other.default_count,
            self.alternate_count + other.alternate_count,
            self.ambiguous_count + other.ambiguous_count,
            (default_position, alternate_position),
        )

    def shift_positions(self, offset: int) -> ParseCounts:
        """Return a copy with `offset` added to the failure positions."""
        default_position, alternate_position = self.first_failure_positions
        return replace(self, first_failure_positions=(default_position + offset, alternate_position + offset))

    @property
    def max_count(self) -> int:
        return max(self.default_count, self.alternate_count)


class TypeStats(Struct, frozen=True):
    """Counts of one column's values by the properties that decide its type. They are merged by addition."""

    # Any `MAX_UNPARSED_STRINGS` + 1 of the distinct strings that are no number, date or placeholder.
    unparsed_strings: frozenset[str] = frozenset()
    non_missing_count: int = 0
    placeholder_count: int = 0
    numbers: ParseCounts = ParseCounts()
    dates: ParseCounts = ParseCounts()
    non_integer_count: int = 0
    measurement_count: int = 0
    numeric_code_count: int = 0
    comma_count: int = 0
    boolean_count: int = 0
    timezone_count: int = 0
    time_of_day_count: int = 0
    # Values that were cast from strings while they were read, so that their original text is lost.
    converted_count: int = 0
    lists: ListStats = _NO_LISTS
    # Strings that are an abbreviated list, such as [0.1 0.2 ... 0.9].
    truncated_count: int = 0
    # The total size of the strings and the lists.
    byte_count: int = 0

    @property
    def value_count(self) -> int:
        """The number of values that are neither missing nor a placeholder."""
        return self.non_missing_count - self.placeholder_count

    def __add__(self, other: TypeStats) -> TypeStats:
        if not (self.non_missing_count and other.non_missing_count):
            return self if self.non_missing_count else other
        strings, *counts = astuple(self)
        other_strings, *other_counts = astuple(other)
        all_strings = frozenset(islice(strings | other_strings, MAX_UNPARSED_STRINGS + 1))
        return TypeStats(all_strings, *map(add, counts, other_counts, strict=True))

    def shift_positions(self, offset: int) -> TypeStats:
        """Return a copy with `offset` added to the positions."""
        numbers, dates = self.numbers.shift_positions(offset), self.dates.shift_positions(offset)
        return replace(self, numbers=numbers, dates=dates, lists=self.lists.shift_positions(offset))


class ChunkTypeStats(Struct, frozen=True):
    """The type statistics of each column of one chunk."""

    file_index: int
    row_count: int
    column_stats: dict[str, TypeStats]
