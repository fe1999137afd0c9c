"""Row orders that could predict the target: by each id column, and by position in the files."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.models.development import DevelopmentSet
from leakcheck.readers.numbers import match_regex
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Floats, Ints, find_run_starts
from leakcheck.stats.ordering import compute_correlation, compute_midranks
from leakcheck.stats.trends import MIN_TREND_ROWS, find_oversampled_start
from leakcheck.tables.column_values import CategoryColumn, NumberColumn
from leakcheck.tables.columns import Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.target import Target
lazy from leakcheck.analysis.target.design_columns import are_years
lazy from leakcheck.stats.confidence_intervals import assign_time_blocks

# Two orders with this correlation are the same. A trend along the declared time is left to the shift rules.
MIN_ORDER_CORRELATION = 0.9
# Durations such as "2:31:38" are distinct strings, but are measured and not assigned.
_DURATION_PATTERN = r"^\d+(:\d\d){1,2}(\.\d+)?$"


class RowOrder(Struct, frozen=True):
    """Indices of development rows, sorted by the id `column`, or else as the files of `split` store them."""

    row_indices: Ints
    split: str = "train"
    column: str | None = None


def iter_id_orders(development: DevelopmentSet, columns: Columns) -> Iterator[RowOrder]:
    """Yield the sort orders of the declared id and group columns, and of id-like features but years and times."""
    for column in columns:
        if column.role in ("id", "group") or (column.role == "feature" and column.kind == "id"):
            ids = development.rows.columns[column.name]
            if column.role == "feature" and isinstance(ids, NumberColumn) and are_years(ids.values):
                continue
            if isinstance(ids, CategoryColumn) and match_regex(ids.dictionary, _DURATION_PATTERN).all():
                continue
            for sort_keys in _iter_string_sort_keys(ids) if isinstance(ids, CategoryColumn) else [ids.values]:
                indices = np.flatnonzero(~np.isnan(sort_keys))
                yield RowOrder(indices[np.argsort(sort_keys[indices], kind="stable")], column=column.name)


def _iter_string_sort_keys(ids: CategoryColumn) -> Iterator[Floats]:
    """Yield each row's key in lexicographic order, then in shortlex order, which sorts embedded numbers."""
    ranks = pc.rank(ids.dictionary).to_numpy().astype(float)
    yield ids.map_to_rows(ranks)
    lengths = pc.utf8_length(ids.dictionary).to_numpy()
    if len(np.unique(lengths)) > 1:
        yield ids.map_to_rows(ranks + lengths * float(len(lengths)))


def iter_file_orders(development: DevelopmentSet, dataset: Dataset) -> Iterator[RowOrder]:
    """Yield the stored order of each development split."""
    for split in ("train", "validation"):
        if segment_ids := dataset.layout.parts_of(split):
            yield RowOrder(np.flatnonzero(development.rows.is_in_segments(segment_ids)), split)


def select_informative_rows(indices: Ints, development: DevelopmentSet, target: Target, spec: Spec) -> Ints:
    """Return the `indices` to test for a trend: none if they follow the declared time, and no oversampled tail."""
    if len(indices) < MIN_TREND_ROWS:
        return indices
    if spec.time and _is_nearly_sorted(compute_midranks(development.rows.get_numbers(spec.time)[indices])):
        return indices[:0]
    if target.task != "numeric":
        indices = indices[: find_oversampled_start(development.target_values[indices].astype(np.int64))]
    # The rows of a group are often adjacent and share a target value, so each run counts once.
    for group_ids in development.group_ids:
        indices = indices[find_run_starts(group_ids[indices])]
    return indices


def subtract_period_means(responses: Floats, development: DevelopmentSet, spec: Spec) -> Floats:
    """Center `responses`, of shape (rows, outputs), within each time block.

    Concatenated time series are partly in time order, so their seasonality would look like an order leak.
    """
    if not spec.time:
        return responses
    block_ids = assign_time_blocks(development.rows.get_numbers(spec.time))
    sums = np.column_stack([np.bincount(block_ids, column) for column in responses.T])
    residuals: Floats = responses - sums[block_ids] / np.bincount(block_ids)[block_ids, None]
    return residuals


def is_redundant_order(order: RowOrder, reported: RowOrder) -> bool:
    """Return whether `order` sorts by the same id as `reported`, or is a file order that follows that id."""
    if order.column or not reported.column:
        return order.column is not None and order.column == reported.column
    shared_indices = reported.row_indices[np.isin(reported.row_indices, order.row_indices)]
    return len(shared_indices) > 1 and _is_nearly_sorted(shared_indices.astype(float))


def _is_nearly_sorted(values: Floats) -> bool:
    """Return whether `values` are close to ascending or descending order."""
    return abs(compute_correlation(values, np.arange(len(values), dtype=float))) >= MIN_ORDER_CORRELATION
