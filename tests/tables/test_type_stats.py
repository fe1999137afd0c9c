"""The type statistics of a chunk."""

import pyarrow as pa
import pytest

from leakcheck.readers.raw import RawChunk, encode_strings
from leakcheck.tables.type_counting import MIN_DIGIT_TEST_ENTRIES, compute_type_stats


def compute_column_stats(columns, date_format=None):
    raw_columns = {name: encode_strings(pa.array(values, pa.large_string())) for name, values in columns.items()}
    return compute_type_stats(date_format, RawChunk(0, 0, 0, raw_columns)).column_stats


@pytest.mark.parametrize("values", [[None, "0", "7", "007", "100", "7"], ["20240101", "9" * 15], [None]])
def test_statistics_of_digits_equal_those_from_the_patterns(values):
    columns = {"id": values + list(map(str, range(MIN_DIGIT_TEST_ENTRIES)))}
    # With a date format, every string is matched against the patterns.
    assert compute_column_stats(columns) == compute_column_stats(columns, "%d.%m.%Y")


def test_statistics_of_a_column_do_not_depend_on_other_columns(rng):
    values = [None, "a", "b", "?", "1,5", "1.234", "007", "$5", "true", "01/02/2024", "2024-01-01T10:00Z", "9" * 90]
    columns = {f"c{index}": list(rng.choice(values, rng.integers(1, 9))) for index in range(40)}
    separate_stats = {name: compute_column_stats({name: column})[name] for name, column in columns.items()}
    assert compute_column_stats(columns) == separate_stats
