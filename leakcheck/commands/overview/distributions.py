"""Summarizes a column's distribution in each split, on shared bins."""

from collections.abc import Callable, Mapping
from copy import replace

import numpy as np

from leakcheck.core.grids import MAX_MAGNITUDE, SECONDS_PER_DAY, build_calendar_grid, build_numeric_grid
from leakcheck.findings import BarChartData
from leakcheck.results.overview import HistogramData, SplitDistribution
from leakcheck.stats.arrays import Floats, Ints, find_run_starts, sort_distinct
from leakcheck.tables.column_values import CategoryColumn
from leakcheck.tables.columns import Column
from leakcheck.tables.rows import Rows

# A numeric column with at most this many distinct values holds codes or flags, and is drawn as bars.
MAX_BARS = 6
# Fewer bins hide the shape, and more show only noise.
MIN_BINS, MAX_BINS = 12, 48
# The histogram of fewer values is a few spikes, which would dominate the y axis.
MIN_HISTOGRAM_VALUES = 20
# A tail of this fraction is trimmed if it would compress the other values into a few bins.
TAIL_FRACTION = 0.005
# A category that train lacks ranks like a training category that is this many times as frequent.
UNSEEN_CATEGORY_WEIGHT = 10
QUANTILE_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)


def summarize_distribution(
    column: Column,
    rows: Rows,
    indices_by_split: Mapping[str, Ints],
    reference_range: tuple[float, float] | None,
    min_category_rows: int,
) -> HistogramData | BarChartData | None:
    """Return a histogram or bars, or None if there is no value, or no category with `min_category_rows` rows.

    `indices_by_split` indexes `rows`. `reference_range` is the column's range in all splits but the last.
    """
    column_values = rows.columns[column.name]
    if isinstance(column_values, CategoryColumn):
        counts = {
            split: replace(column_values, codes=column_values.codes[indices]).count_values()
            for split, indices in indices_by_split.items()
        }
        return _build_bars(column.name, counts, lambda code: column_values.dictionary[code].as_py(), min_category_rows)
    numbers = rows.get_numbers(column.name)
    sorted_by_split = {split: sort_finite(numbers[indices]) for split, indices in indices_by_split.items()}
    if not (sorted_by_split := {split: values for split, values in sorted_by_split.items() if len(values)}):
        return None
    distinct = sort_distinct(np.concatenate([values[find_run_starts(values)] for values in sorted_by_split.values()]))
    if len(distinct) > MAX_BARS or column.kind == "date":
        return _build_histogram(column, sorted_by_split, distinct, reference_range)
    counts = {
        split: np.bincount(np.searchsorted(distinct, values), minlength=len(distinct))
        for split, values in sorted_by_split.items()
    }
    labels = [str(bool(value)) if column.field.is_boolean else f"{value:.12g}" for value in distinct]
    return _build_bars(column.name, counts, labels.__getitem__, min_category_rows, keep_order=True)


def sort_finite(values: Floats) -> Floats:
    """Return the sorted values whose magnitude is below `MAX_MAGNITUDE`, so that differences cannot overflow."""
    return np.sort(values[np.abs(values) < MAX_MAGNITUDE])


def compute_trimmed_range(sorted_values: Floats) -> tuple[float, float]:
    """Return the range of `sorted_values`, without tail values that are over half its trimmed width away."""
    low, high = _get_quantiles(sorted_values, (TAIL_FRACTION, 1 - TAIL_FRACTION))
    max_distance = (high - low) / 2 or np.inf
    return (
        float(sorted_values[np.searchsorted(sorted_values, low - max_distance)]),
        float(sorted_values[np.searchsorted(sorted_values, high + max_distance, side="right") - 1]),
    )


def _get_quantiles(sorted_values: Floats, levels: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(float(sorted_values[round(level * (len(sorted_values) - 1))]) for level in levels)


def _build_histogram(
    column: Column, sorted_by_split: Mapping[str, Floats], distinct: Floats, reference_range: tuple[float, float] | None
) -> HistogramData:
    lows, highs = zip(*map(compute_trimmed_range, sorted_by_split.values()), strict=True)
    sizes = [len(values) for values in sorted_by_split.values()]
    min_size = min((size for size in sizes if size >= MIN_HISTOGRAM_VALUES), default=max(sizes))
    bin_count = int(np.clip(2 * min_size**0.45, MIN_BINS, MAX_BINS))
    if column.kind == "date":
        edges = build_calendar_grid(
            min(lows), max(highs), bin_count, SECONDS_PER_DAY if column.field.is_date_only else 0
        ).edges
    else:
        # Bins narrower than the values' resolution would alternate between full and empty.
        edges, step, _ = build_numeric_grid(min(lows), max(highs), bin_count, float(np.median(np.diff(distinct))))
        if step == 1 and not (distinct % 1).any():
            edges = tuple(edge - 0.5 for edge in edges)  # Center each integer in its bin.
    distributions = {
        split: SplitDistribution(
            _compute_fractions(np.diff(np.searchsorted(values, edges)), len(values)) if len(values) >= min_size else (),
            _get_quantiles(values, QUANTILE_LEVELS),
        )
        for split, values in sorted_by_split.items()
    }
    return HistogramData(edges, distributions, reference_range, is_time=column.kind == "date")


def _build_bars(
    title: str,
    counts: Mapping[str, Ints],
    get_label: Callable[[int], str],
    min_category_rows: int,
    keep_order: bool = False,
) -> BarChartData | None:
    if not (counts := {split: split_counts for split, split_counts in counts.items() if split_counts.any()}):
        return None
    count_matrix = np.array(list(counts.values()))
    totals = count_matrix.sum(axis=1)
    priorities = (count_matrix / totals[:, None]).max(axis=0) * np.where(count_matrix[0], 1, UNSEEN_CATEGORY_WEIGHT)
    displayable = np.flatnonzero(count_matrix.sum(axis=0) >= min_category_rows)
    # A bar for "1 more" would take as much space as that category's own bar.
    max_bar_count = MAX_BARS + (np.count_nonzero(priorities) == MAX_BARS + 1)
    selected = (
        displayable if keep_order else displayable[np.argsort(-priorities[displayable], kind="stable")][:max_bar_count]
    )
    if not len(selected):
        return None
    labels, bar_counts = [get_label(int(code)) for code in selected], count_matrix[:, selected]
    if omitted_count := np.count_nonzero(priorities) - len(selected):
        labels.append(f"({omitted_count:,} more)")
        bar_counts = np.column_stack([bar_counts, totals - bar_counts.sum(axis=1)])
    series = {
        split: _compute_fractions(row, total) for split, row, total in zip(counts, bar_counts, totals, strict=True)
    }
    return BarChartData(title, tuple(labels), series, is_fraction=True)


def _compute_fractions(counts: Ints, total: int) -> tuple[float, ...]:
    return tuple(np.round(counts / total, 5).tolist())
