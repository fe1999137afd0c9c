"""Describes a feature's recovered definition in the user's terms, and charts its events."""

from math import isinf

import numpy as np

from leakcheck.analysis.temporal.sources.definitions import (
    AFTER_TIME,
    BEFORE_TIME,
    DEADLINE,
    MONTH_ANCHORS,
    Bound,
    Definition,
    Measure,
    Window,
)
from leakcheck.analysis.temporal.sources.loading import EventSource, encode_values
from leakcheck.analysis.temporal.sources.timeline import EventOffsets
from leakcheck.analysis.temporal.sources.transforms import LinearTransform, Transform
from leakcheck.core.grids import SECONDS_BY_UNIT, build_numeric_grid
from leakcheck.core.text import format_count
from leakcheck.findings import EventTimelineData
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.sample import Sample
from leakcheck.tables.time_columns import TimeColumn

MAX_CHART_BINS = 60
# The chart extends this fraction beyond the events that the feature reads, to show those that it does not.
CHART_MARGIN = 0.25
# A fitted slope within this of 1 is 1.
SLOPE_TOLERANCE = 1e-3

_MEASURE_TEMPLATES = {
    "any": "any({source}{filter})",
    "fraction": "the fraction of {source}{filter}",
    "latest": "last({column}{filter})",
    "distinct": "count(distinct {column}{filter})",
    "since_last": "the time since last({time}{filter})",
    "since_first": "the time since first({time}{filter})",
    "days_since_last": "the days since last({time}{filter})",
    "span": "the time from the first to the last of {source}{filter}",
    "distinct_days": "count(distinct days of {time}{filter})",
}


def describe_definition(definition: Definition, source: EventSource) -> str:
    """Return a phrase to follow a feature's name, as in "equals count(orders) up to cutoff"."""
    measure = _describe_measure(definition.measure, source)
    return f"{_describe_transform(definition.transform, measure)} {_describe_window(definition.window, source)}"


def _describe_measure(measure: Measure, source: EventSource) -> str:
    condition = ""
    if category := measure.filter:
        redactor, rows = source.scope.get(Redactor), source.scope.get(Sample).rows
        row_count = np.count_nonzero(encode_values(rows.columns[category.column]) == category.value)
        label = redactor.format_category(category.column, category.label, row_count)
        condition = f" where {category.column} {category.operator} {label}"
    return _MEASURE_TEMPLATES.get(measure.aggregate, "{aggregate}({column}{filter})").format(
        aggregate=measure.aggregate,
        source=source.name,
        column=f"{source.name}.{measure.column}" if measure.column else source.name,
        time=f"{source.name}.{source.encoder.event_time.name}",
        filter=condition,
    )


def _describe_transform(transform: Transform, measure: str) -> str:
    if isinstance(transform, LinearTransform):
        linked = measure if transform.name == "linear" else f"{transform.name}({measure})"
        is_unscaled = max(abs(transform.slope - 1), abs(transform.intercept) / transform.deviation) < SLOPE_TOLERANCE
        return f"{'equals' if is_unscaled else 'is a linear function of'} {linked}"
    prefixes = {"monotone": "is a monotone function of", "lookup": "is a recoding of"}
    return f"{prefixes.get(transform.name, 'equals')} {measure}"


def _describe_window(window: Window, source: EventSource) -> str:
    row_time, available_at = source.encoder.row_time, source.encoder.available_at
    is_filtered = bool(available_at and not window.is_by_availability)
    start, end = window.start, window.end
    if window.available_by and not is_filtered and end.anchor == "time" and end.offset > 0:
        end = window.available_by
    if isinf(start.offset) and isinf(end.offset):
        text = "over all time"
    elif isinf(end.offset):
        text = f"from {describe_bound(start, row_time)} with no upper bound"
    elif isinf(start.offset):
        text = f"up to {describe_bound(end, row_time)}"
    else:
        end_text = describe_bound(end, row_time)
        is_relative = start.anchor == end.anchor == "time" and end.offset
        text = f"from {describe_bound(start, row_time)} to "
        text += end_text.removesuffix(f" {row_time.name}") if is_relative else end_text
    if available_at and window.is_by_availability:
        return f"{text}, by {available_at.name}"
    return f"{text}, as available at {row_time.name}" if window.available_by and is_filtered else text


def describe_bound(bound: Bound, row_time: TimeColumn) -> str:
    """Return one end of a window, as in "180 days before cutoff"."""
    if bound.anchor == "fixed":
        return row_time.format_time(bound.offset)
    if bound in (BEFORE_TIME, AFTER_TIME, DEADLINE):
        return row_time.name
    is_row_time = bound.anchor in ("time", "months")
    origin = row_time.name if is_row_time else f"the start of the {bound.anchor} of {row_time.name}"
    if not bound.offset:
        return origin
    size = abs(bound.offset)
    duration = format_count(int(size), "month") if bound.anchor in MONTH_ANCHORS else _format_offset(size, row_time)
    return f"{duration} {'before' if bound.offset < 0 else 'after'} {origin}"


def _format_offset(size: float, row_time: TimeColumn) -> str:
    """Return `size` exactly if it is a whole number of at most a few hundred units, and otherwise rounded."""
    for unit, seconds in SECONDS_BY_UNIT.items() if row_time.is_datetime else ():
        if size % seconds == 0 and (unit == "day" or size / seconds < 300):
            return format_count(int(size / seconds), unit)
    return f"about {row_time.format_duration(size)}" if row_time.is_datetime else f"{size:.15g}"


def build_timeline(feature: str, events: EventOffsets, source: EventSource) -> EventTimelineData | None:
    """Return a histogram of `events` around the row's time, or None if the sample has no late row."""
    if not events.is_read.any():
        return None
    row_time = source.encoder.row_time
    low, high = np.quantile(events.offsets[events.is_read], [0.005, 0.995]).tolist()
    margin = CHART_MARGIN * (max(high, 0) - min(low, 0))
    low, high = min(low, 0) - margin, max(high, 0) + margin
    units = SECONDS_BY_UNIT if row_time.is_datetime else {"": 1}
    unit, size = next(((unit, size) for unit, size in units.items() if high - low >= 5 * size), [*units.items()][-1])
    offsets = events.offsets / size
    is_whole = bool((offsets == np.floor(offsets)).all())
    edges = build_numeric_grid(low / size, high / size, MAX_CHART_BINS, min_step=int(is_whole)).edges
    masks = (events.is_read & ~events.is_late, events.is_read & events.is_late, ~events.is_read)
    # A bin holds its upper edge, so that an event at the row's time is drawn before it.
    read, late, unused = (
        tuple(np.histogram(-offsets[mask], -np.array(edges[::-1]))[0][::-1].tolist()) for mask in masks
    )
    return EventTimelineData(
        f"Events of {source.name} around {row_time.name}, in {format_count(events.row_count, 'sampled row')} "
        f"where {feature} is late",
        row_time.name,
        f"{unit}s" if unit else "",
        edges,
        read,
        late,
        unused,
    )
