"""Recognizes the columns of a study design, which give a row's subject, site or date.

Such a column may determine the target although neither was computed from the other, as when subjects are
numbered by treatment arm. A person must decide whether that is a leak.
"""

import numpy as np

from leakcheck.analysis.target.development_sample import MAX_NUMERIC_CODES, DevelopmentSample
from leakcheck.stats.arrays import Floats, Ints, find_first_occurrences, select_finite
from leakcheck.stats.ordering import compute_decrease_fraction, count_mapping_errors, encode_levels
from leakcheck.stats.uniformity import compute_effective_count, has_uniform_counts

# Subcategories of the target have a few frequent values and a long tail, while groups are many and similar in size.
# These bound the effective group count, in total and per target level.
MIN_GROUPS = 12
MIN_GROUPS_PER_TARGET_LEVEL = 4
# With fewer rows per group, any column is constant within most groups.
MIN_ROWS_PER_GROUP = 2
# An attribute of numbered groups changes between consecutive numbers this often. Bins of a measurement do not.
MIN_ATTRIBUTE_CHANGE_RATE = 0.25
# Years look like sequence numbers, but a trend along them is a trend in time.
YEAR_RANGE = range(1200, 2101)
# A random split leaves at least this fraction of consecutive years in the development rows.
MIN_YEAR_COVERAGE = 0.5
# A series that reverses in a larger fraction of its steps is too irregular for an unrelated one to match.
MAX_REVERSAL_FRACTION = 0.02


def is_grouping(codes: Ints, levels: Ints) -> bool:
    """Return whether `codes`, which each map to one of the target's `levels`, are groups and not subcategories."""
    codes_per_level = np.bincount(levels[find_first_occurrences(codes)])
    # If only one level has several codes, the target is an indicator of single codes, like a one-hot column.
    is_many_to_one = np.count_nonzero(codes_per_level > 1) > 1
    min_groups = max(MIN_GROUPS, MIN_GROUPS_PER_TARGET_LEVEL * len(codes_per_level))
    return bool(is_many_to_one) and compute_effective_count(np.bincount(codes)) >= min_groups


def is_sequence_column(sample: DevelopmentSample, name: str) -> bool:
    """Return whether the column's numbers or dates were assigned in sequence, and not measured."""
    column, values = sample.columns[name], sample.values[name]
    if sample.is_categorical(name):
        return False
    if column.storage_type == "date":
        return len(np.unique(select_finite(values))) > MAX_NUMERIC_CODES and has_uniform_counts(select_finite(values))
    return column.kind == "id" or are_sequence_numbers(values, sample)


def are_sequence_numbers(column: Floats, sample: DevelopmentSample) -> bool:
    """Return whether `column` holds integers that are years, have uniform counts, or identify groups."""
    values = select_finite(column)
    distinct = np.unique(values)
    if len(distinct) <= MAX_NUMERIC_CODES or (np.rint(distinct) != distinct).any():
        return False
    has_repeats = len(values) >= MIN_ROWS_PER_GROUP * len(distinct)
    # The uniformity test has little power on a short table, but few measurements cover a range of years once each.
    is_yearly = are_years(distinct) and len(values) == len(distinct) > MIN_YEAR_COVERAGE * float(np.ptp(distinct))
    return (
        is_yearly
        or has_uniform_counts(values)
        or (
            has_repeats
            and any(
                _is_group_attribute(sample.values[name], column) for name in sample.list_group_constant_features(column)
            )
        )
    )


def _is_group_attribute(attribute: Floats, group_numbers: Floats) -> bool:
    """Return whether `attribute` is constant within each group and unordered across them, like a patient's sex."""
    is_present = np.isfinite(attribute + group_numbers)
    if 2 * is_present.sum() < len(group_numbers):
        return False
    group_ids, (levels, counts) = encode_levels(group_numbers[is_present])[0], encode_levels(attribute[is_present])
    if len(counts) < 2 or count_mapping_errors(group_ids, levels):
        return False
    steps = np.diff(levels[find_first_occurrences(group_ids)])
    return bool(2 * min((steps > 0).mean(), (steps < 0).mean()) >= MIN_ATTRIBUTE_CHANGE_RATE)


def are_years(values: Floats) -> bool:
    """Return whether every non-missing value is within `YEAR_RANGE`."""
    return not ((values < YEAR_RANGE.start) | (values >= YEAR_RANGE.stop)).any()


def find_time_columns(sample: DevelopmentSample) -> list[str]:
    """Return the declared time column, or else the date and year columns that have no missing value."""
    declared = [name for name, column in sample.columns.items() if column.role == "time"]
    return declared or [
        name
        for name, values in sample.values.items()
        if not np.isnan(values).any()
        and (sample.columns[name].storage_type == "date" or (are_years(values) and is_sequence_column(sample, name)))
    ]


def is_target_monotonic_in_time(sample: DevelopmentSample) -> bool:
    """Return whether the target trends in one direction, as a population does, without being a sequence number."""
    time_arrays = [sample.values[name] for name in find_time_columns(sample)]
    is_monotonic = any(
        compute_decrease_fraction(sign * times, sample.target_values) <= MAX_REVERSAL_FRACTION
        for times in time_arrays
        if len(np.unique(select_finite(times))) > MAX_NUMERIC_CODES
        for sign in (1, -1)
    )
    return is_monotonic and not are_sequence_numbers(sample.target_values, sample)
