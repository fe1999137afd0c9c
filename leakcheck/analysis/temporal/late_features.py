"""Find the rows in which a feature was recorded after the outcome time or the prediction time."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.core.facts import fact
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Bools, Floats, Ints
from leakcheck.tables.columns import Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows, SegmentIds
from leakcheck.tables.sample import Sample
from leakcheck.tables.target import Target
from leakcheck.tables.time_columns import TimeColumn, TimeColumns
lazy from leakcheck.analysis.temporal.ties import TieAssociation, find_tie_association

# The largest UTC offset. It is the tolerance for an undeclared date when only one of two columns has a timezone.
MAX_UTC_OFFSET_SECONDS = 14 * 3600


class FeatureTimeSource(Struct, frozen=True):
    """Features, and the column of their recording time. An undeclared date feature is its own time column."""

    features: tuple[str, ...]
    time_column: TimeColumn
    is_declared: bool


class LateRows(Struct, frozen=True):
    """The comparison of one time source with one deadline, in the rows where any of its features has a value."""

    time_source: FeatureTimeSource
    deadline: TimeColumn
    positions: Ints
    segment_ids: SegmentIds
    delays: Floats
    # The features that have a value in some late row.
    late_features: tuple[str, ...]
    compared_count: int
    # The rows in which either time is missing, and those in which a date without a time leaves the order unknown.
    missing_time_count: int
    same_day_count: int

    @property
    def late_fraction(self) -> float:
        return len(self.positions) / max(self.compared_count, 1)


class LateFeatures(Struct, frozen=True):
    """One entry per time source and deadline. A row in `after_outcome` is not repeated in `after_prediction`."""

    after_outcome: tuple[LateRows, ...]
    after_prediction: tuple[LateRows, ...]
    # The features that have no time source, and are not under `known_in_advance`.
    untimed_names: tuple[str, ...] = ()


@fact
def find_late_features(dataset: Dataset, time_columns: TimeColumns, columns: Columns, spec: Spec) -> LateFeatures:
    """Compare every declared feature time and date feature with `outcome_time` and `time`, in one scan."""
    deadlines = [column for column in (time_columns.outcome_time, time_columns.time) if column and not column.is_empty]
    sources = _list_time_sources(spec, time_columns, columns, any(deadline.is_datetime for deadline in deadlines))
    if not (sources and deadlines):
        return LateFeatures((), ())
    names = {name for source in sources for name in (*source.features, source.time_column.name)}
    names |= {deadline.name for deadline in deadlines}
    partitions = dataset.scan(partial(_find_late_rows, sources, deadlines), names)
    results = [_merge_late_rows(partials) for partials in zip(*partitions, strict=True)]
    stride, timed_names = len(deadlines), names.union(spec.known_in_advance)
    return LateFeatures(
        tuple(late_rows for late_rows in results[::stride] if late_rows.deadline.name == spec.outcome_time),
        tuple(late_rows for late_rows in results[stride - 1 :: stride] if late_rows.deadline.name == spec.time),
        tuple(column.name for column in columns.features() if column.name not in timed_names),
    )


def find_target_ties(result: LateRows, sample: Sample, target: Target) -> TieAssociation | None:
    """Test on development rows whether features that were recorded exactly at the deadline coincide with the target."""
    rows, source = sample.rows.take(sample.rows.is_in_segments(sample.layout.development_segments)), result.time_source
    has_value = np.logical_or.reduce([~rows.is_missing(name) for name in source.features])
    is_tie = has_value & (source.time_column.read_times(rows) == result.deadline.read_times(rows))
    return find_tie_association(is_tie, target.read_values(rows), target)


def _list_time_sources(
    spec: Spec, time_columns: TimeColumns, columns: Columns, include_undeclared: bool
) -> list[FeatureTimeSource]:
    features_by_time: dict[str, list[str]] = {}
    for feature, time_name in spec.feature_times.items():
        if feature not in spec.not_features:
            features_by_time.setdefault(time_name, []).append(feature)
    return [
        FeatureTimeSource(tuple(features), time_columns.by_name[time_name], is_declared=True)
        for time_name, features in features_by_time.items()
    ] + [
        FeatureTimeSource((column.name,), time_columns.by_name[column.name], is_declared=False)
        for column in columns.features("date")
        if include_undeclared and column.name not in {*spec.known_in_advance, *spec.feature_times}
    ]


def _find_late_rows(
    sources: Sequence[FeatureTimeSource], deadlines: Sequence[TimeColumn], rows: Rows
) -> list[LateRows]:
    """Return one result per (source, deadline), in row-major order. A row is late for at most one deadline."""
    deadline_values = [
        (deadline, times := deadline.read_times(rows), deadline.compute_upper_bounds(times)) for deadline in deadlines
    ]
    results = []
    for source in sources:
        recorded_times = source.time_column.read_times(rows)
        recorded_bounds = source.time_column.compute_upper_bounds(recorded_times)
        has_value = {name: ~rows.is_missing(name) for name in source.features}
        # A missing value leaks nothing, however late its recording time is.
        is_pending: Bools = np.logical_or.reduce(list(has_value.values()))
        for deadline, deadline_times, deadline_bounds in deadline_values:
            tolerance = MAX_UTC_OFFSET_SECONDS * (
                not source.is_declared and source.time_column.field.has_timezone != deadline.field.has_timezone
            )
            is_late = is_pending & (recorded_times > deadline_bounds + tolerance)
            compared_count = np.count_nonzero(is_pending & ~np.isnan(recorded_times + deadline_times))
            results.append(
                LateRows(
                    source,
                    deadline,
                    rows.positions[is_late],
                    rows.segment_ids[is_late],
                    recorded_times[is_late] - deadline_times[is_late],
                    late_features=tuple(name for name, mask in has_value.items() if mask[is_late].any()),
                    compared_count=int(compared_count),
                    missing_time_count=int(np.count_nonzero(is_pending) - compared_count),
                    same_day_count=int(np.count_nonzero(is_pending & ~is_late & (recorded_bounds > deadline_times))),
                )
            )
            is_pending = is_pending & ~is_late
    return results


def _merge_late_rows(results: Sequence[LateRows]) -> LateRows:
    source = results[0].time_source
    return LateRows(
        source,
        results[0].deadline,
        np.concatenate([result.positions for result in results]),
        np.concatenate([result.segment_ids for result in results]),
        np.concatenate([result.delays for result in results]),
        tuple(name for name in source.features if any(name in result.late_features for result in results)),
        sum(result.compared_count for result in results),
        sum(result.missing_time_count for result in results),
        sum(result.same_day_count for result in results),
    )
