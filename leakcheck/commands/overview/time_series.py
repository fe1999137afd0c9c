"""Aggregates row counts, the target and the features by period. All rows are read, so an empty period is real."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.periods import build_time_grid
from leakcheck.analysis.temporal.periods import TimeRanges
from leakcheck.commands.overview.distributions import sort_finite
from leakcheck.commands.overview.tracks import build_tracks
from leakcheck.core.facts import Facts
from leakcheck.core.grids import MAX_MAGNITUDE, Grid
from leakcheck.results.overview import PeriodSeries, TimeOverview
from leakcheck.splits.backtests.plan import BacktestPlan
from leakcheck.stats.arrays import Floats, Ints, argsort_descending, select_finite, sum_elementwise
from leakcheck.tables.column_values import CategoryColumn
from leakcheck.tables.columns import Column
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.layout import UNUSED_SEGMENT, Layout
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import Sample
from leakcheck.tables.target import Target
from leakcheck.tables.time_columns import TimeColumn

MIN_PERIODS, MAX_PERIODS = 12, 130
# With fewer rows per period, a mean is mostly noise and a period can be empty by chance.
ROWS_PER_PERIOD = 30
MAX_FEATURES = 30
MAX_CLASSES = 6
# Enough rows to choose the range of a y axis.
DEVIATION_SAMPLE_ROWS = 2_000


class _Measure(Struct, frozen=True):
    """One number per row, whose mean in each period is plotted."""

    name: str
    statistic_name: str
    read_values: Callable[[Rows], Floats]
    is_fraction: bool = False


def build_time_overview(
    facts: Facts, columns: Sequence[Column], hidden_splits: Sequence[str], min_category_rows: int
) -> TimeOverview | None:
    """Return the time charts' data for `columns`, or None if there are under two distinct times.

    The targets of `hidden_splits` are omitted, as is a category with fewer than `min_category_rows` rows.
    """
    dataset, sample, time_ranges = facts.get(Dataset), facts.get(Sample).rows, facts.get_optional(TimeRanges)
    if time_ranges is None or not (
        grid := _build_period_grid(time_ranges.time_column, sample, dataset.table.row_count)
    ):
        return None
    layout, time_column, target = dataset.layout, time_ranges.time_column, facts.get_optional(Target)
    target_measures = []
    if target and any(column.role == "target" for column in columns):
        target_measures = _build_target_measures(target, layout.parts_of(*hidden_splits), sample, min_category_rows)
    features = [column for column in columns if column.role == "feature" and column.kind != "date"]
    measures = [
        *target_measures,
        *filter(None, (_build_feature_measure(column, sample, min_category_rows) for column in features)),
    ]
    measures = measures[: len(target_measures) + MAX_FEATURES]
    # Scan the whole table, since the unused rows in a gap between splits are not missing data.
    aggregate = partial(_aggregate_periods, layout, time_column, np.array(grid.edges), measures)
    counts_by_segment, counts, sums = dataset.table.reduce_partitions(aggregate, sum_elementwise)
    counts_by_split = {split: counts_by_segment[list(layout.parts_of(split))].sum(axis=0) for split in layout.splits}
    subsample = sample.take(np.arange(0, len(sample), len(sample) // DEVIATION_SAMPLE_ROWS + 1))
    series = [_build_period_series(*arguments, subsample) for arguments in zip(measures, counts, sums, strict=True)]
    return TimeOverview(
        time_column.name,
        time_column.is_datetime,
        grid.edges,
        grid.period_name or f"{grid.step:g} of {time_column.name}".removeprefix("1 of "),
        {
            name: tuple(row_counts.tolist())
            for name, row_counts in {**counts_by_split, "unused": counts_by_segment[-1]}.items()
            if row_counts.any()
        },
        dataset.table.row_count - int(counts_by_segment.sum()),
        build_tracks(layout, time_ranges, facts.get_optional(BacktestPlan)),
        tuple(series[: len(target_measures)]),
        tuple(series[len(target_measures) :]),
        max(len(target.classes) - MAX_CLASSES, 0) if target and target_measures else 0,
    )


def _build_period_grid(time_column: TimeColumn, sample: Rows, row_count: int) -> Grid | None:
    max_count = int(np.clip(row_count // ROWS_PER_PERIOD, MIN_PERIODS, MAX_PERIODS))
    times = np.unique(sort_finite(time_column.read_times(sample)))
    return build_time_grid(time_column, times, max_count, (time_column.min_time, time_column.max_time))


def _build_target_measures(
    target: Target, hidden_segments: tuple[int, ...], sample: Rows, min_category_rows: int
) -> list[_Measure]:
    """Return the mean of a numeric target, the positive class's fraction, or that of each most frequent class."""
    if not target.classes:
        return [_Measure(target.name, "mean", partial(_read_visible_targets, target, hidden_segments))]
    class_ids = select_finite(_read_visible_targets(target, hidden_segments, sample)).astype(np.int64)
    counts = np.bincount(class_ids, minlength=len(target.classes))
    can_show = (counts >= min_category_rows) | (not isinstance(sample.columns[target.name], CategoryColumn))
    return [
        _Measure(
            target.name,
            f"fraction that is {target.classes[index]}" if can_show[index] else "fraction in a rare class",
            partial(_read_class_indicator, target, hidden_segments, index),
            is_fraction=True,
        )
        for index in ([1] if target.task == "binary" else argsort_descending(counts)[:MAX_CLASSES].tolist())
    ]


def _build_feature_measure(column: Column, sample: Rows, min_category_rows: int) -> _Measure | None:
    values = sample.columns[column.name]
    if not isinstance(values, CategoryColumn):
        return _Measure(column.name, "mean", partial(Rows.get_numbers, name=column.name))
    counts = values.count_values()
    if counts.max(initial=0) < min_category_rows:
        return None
    mode_code = int(counts.argmax())
    read_indicator = partial(_read_category_indicator, column.name, int(values.dictionary_hashes[mode_code]))
    return _Measure(
        column.name, f"fraction that is {values.dictionary[mode_code].as_py()}", read_indicator, is_fraction=True
    )


def _read_visible_targets(target: Target, hidden_segments: tuple[int, ...], rows: Rows) -> Floats:
    # Unused rows may be in the holdout's period, and would reveal its targets.
    return np.where(np.isin(rows.segment_ids, (UNUSED_SEGMENT, *hidden_segments)), np.nan, target.read_values(rows))


def _read_class_indicator(target: Target, hidden_segments: tuple[int, ...], class_id: int, rows: Rows) -> Floats:
    values = _read_visible_targets(target, hidden_segments, rows)
    return np.where(np.isnan(values), np.nan, values == class_id)


def _read_category_indicator(name: str, category_hash: int, rows: Rows) -> Floats:
    categories = rows.get_categories(name)
    return categories.map_to_rows(categories.dictionary_hashes == np.uint64(category_hash))


def _aggregate_periods(
    layout: Layout, time_column: TimeColumn, edges: Floats, measures: Sequence[_Measure], rows: Rows
) -> tuple[Ints, Floats, Floats]:
    """Return each segment's row counts (unused rows last), and each measure's counts and sums.

    Each array has one column per period.
    """
    rows = Rows(rows.positions, layout.assign_segments(rows), rows.columns)
    # The first and last bins collect the rows outside all periods.
    bin_count, bin_ids = len(edges) + 1, np.searchsorted(edges, time_column.read_times(rows), side="right")
    segment_count = len(layout.segments) + 1
    counts_by_segment = np.bincount(
        rows.segment_ids.astype(np.int64) % segment_count * bin_count + bin_ids, minlength=segment_count * bin_count
    )
    counts, sums = np.zeros((2, len(measures), bin_count))
    row_counts = np.bincount(bin_ids, minlength=bin_count)
    for index, measure in enumerate(measures):
        values = measure.read_values(rows)
        invalid_indices = np.flatnonzero(~(np.abs(values) < MAX_MAGNITUDE))
        if len(invalid_indices):
            values = values.copy()
            values[invalid_indices] = 0
        counts[index] = row_counts - np.bincount(bin_ids[invalid_indices], minlength=bin_count)
        sums[index] = np.bincount(bin_ids, values, bin_count)
    return counts_by_segment.reshape(segment_count, bin_count)[:, 1:-1], counts[:, 1:-1], sums[:, 1:-1]


def _build_period_series(measure: _Measure, counts: Floats, sums: Floats, sample: Rows) -> PeriodSeries:
    # Rounded, since the last digits of a sum depend on the partitions.
    means = [float(f"{total / count:.8g}") if count else None for count, total in zip(counts, sums, strict=True)]
    values = sort_finite(measure.read_values(sample))
    # The mean absolute deviation cannot overflow, and is less sensitive to outliers than the standard deviation.
    deviation = float(np.abs(values - values[len(values) // 2]).mean()) if len(values) else 0.0
    value_counts = tuple(counts.astype(int).tolist())
    return PeriodSeries(
        measure.name, measure.statistic_name, tuple(means), value_counts, deviation, measure.is_fraction
    )
