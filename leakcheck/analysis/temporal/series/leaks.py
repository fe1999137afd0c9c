"""Searches every plausible division into series for features that read unknown values of the table itself."""

import numpy as np
from msgspec import Struct, field

from leakcheck.analysis.temporal.series.definitions import SeriesLeak
from leakcheck.analysis.temporal.sources.audit import SourceAudit
from leakcheck.core.facts import InapplicableError, Lazy, fact
from leakcheck.core.options import RunOptions
from leakcheck.spec.model import Spec
from leakcheck.tables.columns import Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.sample import Sample
from leakcheck.tables.target import Target
from leakcheck.tables.time_columns import TimeColumns
lazy from leakcheck.analysis.temporal.series.calendar_cells import find_constant_cells
lazy from leakcheck.analysis.temporal.series.calendar_statistics import find_calendar_leak
lazy from leakcheck.analysis.temporal.series.keys import list_series_keys
lazy from leakcheck.analysis.temporal.series.panel import sample_panel
lazy from leakcheck.analysis.temporal.series.panel_search import PanelSearch

# With fewer rows that follow another of their series, even an exact match is not significant.
MIN_CONSECUTIVE_ROWS = 40
# After the likeliest key, another is searched only if at most this fraction of its rows tie in time.
MAX_TIED_FRACTION = 0.25


class SeriesLeaks(Struct):
    """The candidate leaks, with at most one per feature. Each check applies its own significance level to them."""

    leaks: list[SeriesLeak] = field(default_factory=list)
    # The rows that were searched within the likeliest key, or 0 if the series are too short, and the dated rows.
    searched_count: int = 0
    dated_count: int = 0
    # The features that were not tried as the source of another feature.
    unsearched_source_count: int = 0
    # The features that were compared with the target's windows only by the directions of their changes.
    unscreened_count: int = 0
    # The length of `horizon` in steps of a series, if its times are regular.
    horizon_steps: int = 0
    # The columns that may identify series, and were not tried as keys.
    untried_keys: tuple[str, ...] = ()
    # The vector features, whose components are not searched.
    vector_names: tuple[str, ...] = ()


@fact
def find_series_leaks(
    dataset: Dataset,
    time_columns: TimeColumns,
    columns: Lazy[Columns],
    sample: Lazy[Sample],
    optional_target: Lazy[Target],
    grouping: Grouping,
    spec: Spec,
    options: RunOptions,
    source_audit: Lazy[SourceAudit],
) -> SeriesLeaks:
    """Raises `UnavailableError` without `time` or without numeric features."""
    time_column, target = time_columns.require_time(), optional_target.get_optional()
    has_labels = target is not None and columns.get()[target.name].storage_type == "label"
    features = [column for column in columns.get().features() if column.distinct_count > 1]
    numeric_names = [column.name for column in features if column.storage_type == "number"]
    label_names = [column.name for column in features if has_labels and column.kind == "category"]
    if not (names := list(dict.fromkeys(numeric_names + label_names))):
        raise InapplicableError("the data has no numeric feature that varies; check `not_features`")
    sample_rows = sample.get().rows
    sample_rows = sample_rows.take(~np.isnan(time_column.read_times(sample_rows)))
    keys, untried_keys = list_series_keys(sample_rows, time_column.name, grouping.columns, columns.get())
    vector_names = tuple(column.name for column in features if column.kind == "vector")
    result, explained_names = SeriesLeaks(untried_keys=tuple(untried_keys), vector_names=vector_names), set[str]()
    # A feature that a source explains needs no search, unless it may hold a target within `horizon`.
    if not spec.horizon and (audit := source_audit.get_optional()):
        explained_names.update(audit.list_explained_features())
    numeric_names = [name for name in numeric_names if name not in explained_names]
    # Statistics are undefined in some rows, which every comparison excludes.
    with np.errstate(all="ignore"):
        if target and numeric_names:
            for name, cells in find_constant_cells(sample_rows, time_column, keys, numeric_names).items():
                if leak := find_calendar_leak(dataset, target, name, cells, len(names), options.seed):
                    result.leaks.append(leak)
        for key in keys:
            read_names = [*names, target.name] if target else names
            panel = sample_panel(dataset, time_column, key, read_names, sample_rows, options.seed)
            result.dated_count = panel.population_size
            has_previous = panel.row_numbers > 0
            if np.count_nonzero(has_previous) < MIN_CONSECUTIVE_ROWS:
                continue
            # Tied rows interleave several series, and a column of the calendar then seems to follow their levels.
            tie_fraction = np.mean(np.diff(panel.times)[has_previous[1:]] == 0)
            if result.searched_count and tie_fraction > MAX_TIED_FRACTION:
                continue
            if not key and (panel.is_regular or tie_fraction == 1):  # The table is one series, or one snapshot.
                result.untried_keys = ()
            result.searched_count = result.searched_count or len(panel)
            explained_names.update(leak.feature for leak in result.leaks)
            search = PanelSearch(panel, time_column, target, spec.horizon, explained_names)
            result.leaks += search.find_leaks(names, options.seed)
            result.unsearched_source_count = max(result.unsearched_source_count, search.unsearched_source_count)
            result.unscreened_count = max(result.unscreened_count, search.unscreened_count)
            result.horizon_steps = max(result.horizon_steps, search.horizon_steps)
    return result
