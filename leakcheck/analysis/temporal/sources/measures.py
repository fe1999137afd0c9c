"""The measures that are tried for a source, from the types and values of its columns."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import replace
from itertools import islice

import numpy as np
from msgspec import Struct

from leakcheck.analysis.temporal.sources.definitions import TIME_AGGREGATES, Aggregate, CategoryFilter, Measure
from leakcheck.analysis.temporal.sources.loading import encode_values
from leakcheck.analysis.temporal.sources.sampling import SourceSample
from leakcheck.stats.arrays import Floats, argsort_descending, select_finite
from leakcheck.stats.information import compute_match_probability
from leakcheck.tables.schema import Field

# A string column with more levels is not matched to recoded levels, and is filtered only on its frequent ones.
MAX_CATEGORY_LEVELS = 32
# Those are at most this many levels, each with enough sampled events to identify a window.
MAX_SPARSE_LEVELS = 100
MIN_LEVEL_EVENTS = 15
# A number column with at most this many values may be a code.
MAX_CODE_LEVELS = 8
# Scoring one measure in every window of the grid takes about 3 ms.
MAX_SCREENED_MEASURES = 500
# A column describes a state if consecutive events of a key agree this much more than by chance (Cohen's kappa).
MIN_STATE_AGREEMENT = 0.5

# These rank nearly as the exact time and the mean do, which are the likelier definitions.
_UNSCREENED_AGGREGATES = ("days_since_last", "median")


class MeasureCatalog(Struct, frozen=True):
    """The unfiltered measures of a source and its filters, each with the simplest first."""

    unfiltered: list[Measure]
    filters: list[CategoryFilter]
    # The filters on columns with many levels. They share few events, so none is a neighbor of another.
    sparse_filters: list[CategoryFilter]
    # The columns whose value persists from one event of a key to the next, such as a plan or an address.
    state_columns: frozenset[str]
    time_columns: frozenset[str]

    @property
    def size(self) -> int:
        return len(self.unfiltered) * (1 + len(self.filters) + len(self.sparse_filters))

    def list_screened(self) -> list[Measure]:
        """Return the measures that are scored in every window of the grid, the likeliest first.

        Each of the others correlates with one of them, and is tried when that is refined.
        """
        equalities = [category for category in self.filters if category.operator == "is"]
        negations = [category for category in self.filters if category.operator == "is not"]
        filtered = (
            replace(measure, filter=category)
            for categories, aggregates in (
                (equalities, ("count", "since_last", "sum")),
                (self.sparse_filters, ("count",)),
                (equalities, ("mean",)),
                (negations, ("count", "since_last", "sum")),
                (self.sparse_filters, ("since_last", "mean")),
            )
            for measure in self.unfiltered
            if measure.aggregate in aggregates
            for category in categories
            if category.column != measure.column
        )
        unfiltered = [measure for measure in self.unfiltered if measure.aggregate not in _UNSCREENED_AGGREGATES]
        fractions = [Measure("fraction", filter=category) for category in equalities]
        return list(islice([*unfiltered, *fractions, *filtered], MAX_SCREENED_MEASURES))

    def list_neighbors(self, measure: Measure) -> list[Measure]:
        """Return the measures that differ from `measure` only in their aggregate, or only in their filter."""
        is_fraction = measure.aggregate == "fraction"
        # Every sum correlates with the count, and so does every other aggregate under a sparse filter.
        is_count, is_sparse = measure.aggregate in ("count", "any"), measure.filter in self.sparse_filters
        neighbors = [
            *(replace(measure, filter=category) for category in (*([] if is_fraction else [None]), *self.filters)),
            *(
                replace(other, filter=measure.filter)
                for other in self.unfiltered
                if other.column in (None, measure.column) or (is_count and (is_sparse or other.aggregate == "sum"))
            ),
        ]
        return sorted(
            dict.fromkeys(neighbors),
            key=lambda other: (bool(other.filter), other.aggregate not in ("count", "any"), other != measure),
        )


def build_catalog(sample: SourceSample, fields: Mapping[str, Field], key_columns: Collection[str]) -> MeasureCatalog:
    """List what can be computed from the columns of `sample`. `fields` is the source's schema."""
    history, index = sample.history, sample.history.get_index()
    is_datetime, event_time = history.columns.row_time.is_datetime, history.columns.event_time
    measures = [Measure("count"), Measure("any")]
    measures += [Measure(aggregate) for aggregate in TIME_AGGREGATES if is_datetime or "days" not in aggregate]
    measures += [Measure("last", event_time), Measure("first", event_time)]
    time_columns = frozenset(filter(None, [event_time, history.columns.available_at]))
    filters: list[CategoryFilter] = []
    sparse_filters: list[CategoryFilter] = []
    state_columns = set(time_columns)
    for name, values in history.events.payload.items():
        distinct, counts = np.unique(select_finite(values), return_counts=True)
        if name in (*key_columns, event_time) or not len(distinct):
            continue
        measures += _iter_column_measures(fields[name], values, distinct)
        is_label = fields[name].storage_type == "label"
        if len(distinct) > (MAX_CATEGORY_LEVELS if is_label else MAX_CODE_LEVELS):
            frequent = argsort_descending(counts)[:MAX_SPARSE_LEVELS]
            levels = distinct[frequent[counts[frequent] >= MIN_LEVEL_EVENTS]]
            sparse_filters += _list_equalities(sample, name, levels) if is_label else []
        elif len(distinct) > 1 or np.isnan(values).any():
            filters += _iter_filters(_list_equalities(sample, name, distinct), is_ordered=not is_label)
        if _is_state(index.read_column(name), index.sort_keys.real):
            state_columns.add(name)
    filters.sort(key=lambda category: category.operator != "is")
    return MeasureCatalog(measures, filters, sparse_filters, frozenset(state_columns), time_columns)


def _list_equalities(sample: SourceSample, name: str, levels: Floats) -> list[CategoryFilter]:
    """Return a filter for each of `levels`, which are encoded values of the column `name`."""
    column = sample.event_rows.columns[name]
    distinct, first_indices = np.unique(encode_values(column), return_index=True)
    indices = first_indices[np.searchsorted(distinct, levels)]
    return [
        CategoryFilter(name, level, column.format_value(index))
        for level, index in zip(levels.tolist(), indices.tolist(), strict=True)
    ]


def _iter_filters(equalities: Sequence[CategoryFilter], is_ordered: bool) -> Iterator[CategoryFilter]:
    """Yield a column's ascending `equalities`, and each other filter on it that keeps different events."""
    yield from equalities
    if len(equalities) > 2:
        yield from (replace(category, operator="is not") for category in equalities)
    if is_ordered:
        yield from (replace(category, operator="is at least") for category in equalities[2:-1])
        yield from (replace(category, operator="is at most") for category in equalities[1:-2])


def _iter_column_measures(field: Field, values: Floats, distinct: Floats) -> Iterator[Measure]:
    has_missing, is_label = np.isnan(values).any(), field.storage_type == "label"
    selectors: list[Aggregate] = ["last", "first", "latest"] if has_missing else ["last", "first"]
    is_categorical = is_label and len(distinct) <= MAX_CATEGORY_LEVELS
    yield from (Measure(aggregate, field.name, is_categorical=is_categorical) for aggregate in selectors)
    aggregates: list[Aggregate] = ["count"] if has_missing else []
    if field.storage_type == "number":
        aggregates += ["sum", "mean", "median", "std"]
    if not is_label:
        aggregates += ["max", "min"]
    # Where nearly all values differ, the distinct count is the count.
    if field.storage_type != "date" and len(distinct) < len(values) and (distinct == np.floor(distinct)).all():
        aggregates.append("distinct")
    yield from (Measure(aggregate, field.name) for aggregate in aggregates)


def _is_state(values: Floats, block_ids: Floats) -> bool:
    values, block_ids = values[~np.isnan(values)], block_ids[~np.isnan(values)]
    is_repeated = (values[1:] == values[:-1])[block_ids[1:] == block_ids[:-1]]
    chance = compute_match_probability(values)
    return bool(len(is_repeated)) and bool(is_repeated.mean() - chance >= MIN_STATE_AGREEMENT * (1 - chance))
