"""Describes a feature's recovered definition in the user's terms."""

import numpy as np

from leakcheck.analysis.temporal.series.definitions import (
    UNBOUNDED,
    CalendarDefinition,
    OffsetWindow,
    SeriesLeak,
    WindowDefinition,
)
from leakcheck.core.grids import SECONDS_BY_UNIT, SECONDS_PER_DAY
from leakcheck.core.text import format_count, format_list
from leakcheck.findings import ScatterChartData
from leakcheck.stats.arrays import subsample_evenly
from leakcheck.tables.time_columns import TimeColumn

# Per series of the chart.
MAX_CHART_POINTS = 150

_STATISTIC_NAMES = {"min": "minimum", "max": "maximum", "std": "standard deviation", "unknown": "statistic"}
_LINK_PHRASES = {
    "identity": "equals",
    "affine": "is a rescaling of",
    "logarithm": "is the logarithm of",
    "monotone": "is a monotone function of",
}
_CONTRAST_TEMPLATES = {
    "deviation": "{source} minus its mean over {window}",
    "relative": "{source} divided by its mean over {window}",
    "z-score": "the z-score of {source} against {window}",
}
# The range of days in which a regular interval is this calendar unit.
_CALENDAR_UNIT_DAYS = {"month": (28, 31), "quarter": (89, 92), "year": (365, 366)}


def describe_leak(leak: SeriesLeak, time_column: TimeColumn) -> str:
    """Return a clause such as "mean7 equals the mean of y over this row and the 6 before it, within store"."""
    definition = leak.definition
    scope = f", within {format_list(leak.key)}" if leak.key else ""
    if isinstance(definition, CalendarDefinition):
        period = time_column.name if definition.period == "time" else definition.period
        name = _STATISTIC_NAMES.get(definition.statistic, definition.statistic)
        text = f"the {name} of {leak.source} over all rows of the same {period}"
    else:
        text = _WindowFormatter(leak, definition, time_column).describe_definition()
    return f"{leak.feature} {_LINK_PHRASES[leak.link_kind]} {text}{scope}"


class _WindowFormatter:
    def __init__(self, leak: SeriesLeak, definition: WindowDefinition, time_column: TimeColumn) -> None:
        self._leak, self._definition, self._time_column = leak, definition, time_column
        self._source = f"log1p({leak.source})" if definition.is_source_logged else leak.source

    def describe_definition(self) -> str:
        source, statistic, window = self._source, self._definition.statistic, self._definition.window
        if statistic in ("difference", "ratio"):
            last, first = (self._describe_value(offset) for offset in (window.end, window.start))
            return f"{last} {'minus' if statistic == 'difference' else 'divided by'} {first}"
        if template := _CONTRAST_TEMPLATES.get(statistic):
            return template.format(source=f"this row's {source}", window=self._describe_window(window))
        if window.width == 1:
            return self._describe_value(window.end)
        if factor := self._definition.smoothing_factor:
            name = f"exponentially weighted mean (span {2 / factor - 1:.3g})"
        else:
            name = _STATISTIC_NAMES.get(statistic, statistic)
        return f"{'a' if statistic == 'unknown' else 'the'} {name} of {source} over {self._describe_window(window)}"

    def _describe_value(self, offset: int) -> str:
        source = self._source
        return f"{source} {self._describe_offset(offset)}" if offset else f"this row's {source}"

    def _describe_offset(self, offset: int) -> str:
        return f"{self._format_length(abs(offset))} {'later' if offset > 0 else 'earlier'}"

    def _describe_window(self, window: OffsetWindow) -> str:
        start, end = window.start, window.end
        if start == -UNBOUNDED:
            if end in (0, -1):
                return "this row and all before it" if end == 0 else "all earlier rows"
            return f"all rows up to {self._describe_offset(end)}"
        if end == UNBOUNDED:
            return "this row and all after it" if start == 0 else "all later rows"
        if window.unit == "rows" and start <= 0 <= end:
            sides = [f"the {count} {side} it" for count, side in ((-start, "before"), (end, "after")) if count]
            return format_list(["this row", *sides])
        if end == 0:
            return f"the {self._format_length(window.width)} up to and including this row"
        if end == -1 or start == 1:
            return f"the {self._format_length(window.width)} {'before' if end < 0 else 'after'} this row"
        if start == 0:
            return f"the {self._format_length(window.width)} from this row on"
        if start < 0 < end and abs(start + end) <= 1:
            return f"the {self._format_length(window.width)} centered on this row"
        return f"the window from {self._describe_offset(start)} to {self._describe_offset(end)}"

    def _format_length(self, count: int) -> str:
        tick_length = self._leak.tick_length
        if self._definition.window.unit == "rows":
            return format_count(count, "row")
        if not self._time_column.is_datetime:
            return f"{count * tick_length:g} in {self._time_column.name}"
        for unit, (low, high) in _CALENDAR_UNIT_DAYS.items():
            if low <= tick_length / SECONDS_PER_DAY <= high:
                return format_count(count, unit)
        seconds = count * tick_length
        unit = next((unit for unit, length in SECONDS_BY_UNIT.items() if seconds % length == 0), "")
        return format_count(int(seconds // SECONDS_BY_UNIT[unit]), unit) if unit else f"{seconds:g} seconds"


def build_evidence_chart(leak: SeriesLeak) -> ScatterChartData:
    """Plot the feature against its definition, which gives a curve, and against the nearest alternative."""
    examples = leak.examples
    alternative = "a period earlier" if isinstance(leak.definition, CalendarDefinition) else "a row earlier"
    series = {}
    for name, values in (
        (f"the same, {alternative}", examples.alternative_values),
        ("as defined", examples.definition_values),
    ):
        points = np.column_stack([values, examples.feature_values])
        points = subsample_evenly(points[np.isfinite(points).all(axis=1)], MAX_CHART_POINTS)
        series[name] = tuple((x, y) for x, y in points.tolist())
    return ScatterChartData(
        f"{leak.feature} against its recovered definition", f"recomputed from {leak.source}", leak.feature, series
    )
