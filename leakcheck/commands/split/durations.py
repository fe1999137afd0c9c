"""Converts date features to day offsets from the prediction time, for `--durations`."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from leakcheck.analysis.temporal.late_features import LateFeatures
from leakcheck.core.facts import Facts
from leakcheck.core.grids import SECONDS_PER_DAY
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Floats
from leakcheck.tables.columns import Columns
from leakcheck.tables.rows import Rows
from leakcheck.tables.table import Table
from leakcheck.tables.time_columns import TimeColumn, TimeColumns


def compute_day_offsets(facts: Facts) -> tuple[dict[str, Floats], list[str]]:
    """Return each date feature's offsets by position, and the names of the late dates.

    Late dates are not converted, so that the audit still reports them.
    """
    time_columns, late_features = facts.get(TimeColumns), facts.get(LateFeatures)
    if not (time_columns.time and time_columns.time.is_datetime):
        raise facts.get(Spec).origin.build_error(("time",), "--durations needs a `time` column of dates. Name one.")
    results = (*late_features.after_outcome, *late_features.after_prediction)
    late_names = {name for result in results if not result.time_source.is_declared for name in result.late_features}
    names = [column.name for column in facts.get(Columns).features("date") if column.name not in late_names]
    partials = facts.get(Table).scan_partitions(
        partial(_compute_partition_offsets, time_columns.time, [time_columns.by_name[name] for name in names])
    )
    offsets = {name: np.concatenate([arrays[index] for arrays in partials]) for index, name in enumerate(names)}
    return offsets, sorted(late_names)


def _compute_partition_offsets(time: TimeColumn, dates: Sequence[TimeColumn], rows: Rows) -> list[Floats]:
    # Local time keeps whole days whole across daylight saving changes. Six decimals preserve the seconds.
    prediction_times = time.to_local_time(time.read_times(rows))
    return [
        np.round((date.to_local_time(date.read_times(rows)) - prediction_times) / SECONDS_PER_DAY, 6) for date in dates
    ]
