"""Chart axes, with ticks at round values."""

import math
from collections.abc import Iterable

from leakcheck.core.grids import (
    MAX_MAGNITUDE,
    SECONDS_PER_DAY,
    SECONDS_PER_MONTH,
    build_calendar_grid,
    build_numeric_grid,
    to_datetime,
)
from leakcheck.core.text import format_number
from leakcheck.output.html.canvas import CHART_WIDTH, Chart, ChartLabel, LinearScale, estimate_text_width

AXIS_HEIGHT = 24
_MAGNITUDE_SUFFIXES = ((1e9, "bn"), (1e6, "M"), (1e3, "k"))


def draw_x_axis(chart: Chart, scale: LinearScale, y: float, is_time: bool = False, max_ticks: int = 7) -> None:
    """Draw the axis at `y`, and set the chart's height to end below it."""
    chart.draw_line("axis", (0, y), (CHART_WIDTH, y))
    ticks = _build_ticks(scale.low, scale.high, max_ticks, is_time)
    for index, (value, text) in enumerate(ticks.items()):
        x = scale(value)
        chart.draw_line("axis", (x, y), (x, y + 4))
        # CSS hides the minor labels on a narrow chart.
        minor_style = "minor" if index % 2 and sum(len(label) + 3 for label in ticks.values()) > 30 else ""
        chart.labels.append(ChartLabel(f"middle {minor_style}", x, y + 14, text))
        chart.widen_right_margin(x, estimate_text_width(text) / 2)
    chart.height = y + AXIS_HEIGHT


def draw_y_axis(
    chart: Chart, scale: LinearScale, is_time: bool = False, is_fraction: bool = False, max_ticks: int = 4
) -> None:
    """Draw horizontal grid lines, with their labels in the left margin."""
    for value, text in _build_ticks(scale.low, scale.high, max_ticks, is_time, is_fraction).items():
        chart.draw_line("grid", (0, scale(value)), (CHART_WIDTH, scale(value)))
        chart.add_left_label(scale(value), text)


def fit_scale(values: Iterable[float], start: float = 0, end: float = CHART_WIDTH, margin: float = 0.04) -> LinearScale:
    """Return a scale that covers `values`, padded at both ends by the fraction `margin` of their range."""
    sorted_values = sorted(values) or [0]
    low, high = (min(max(bound, -MAX_MAGNITUDE), MAX_MAGNITUDE) for bound in (sorted_values[0], sorted_values[-1]))
    padding = (high - low) * margin or abs(low) * 1e-3 or 1
    return LinearScale(low - padding, high + padding, start, end)


def format_axis_value(value: float, is_time: bool) -> str:
    """Format a number, or a timestamp in Unix seconds if `is_time`."""
    if not is_time:
        return format_number(value)
    timestamp = to_datetime(value)
    return f"{timestamp.day} {timestamp:%b} {timestamp.year}" + (
        f", {timestamp:%H:%M}" if value % SECONDS_PER_DAY else ""
    )


def _build_ticks(low: float, high: float, max_ticks: int, is_time: bool, is_fraction: bool = False) -> dict[float, str]:
    grid = (build_calendar_grid if is_time else build_numeric_grid)(low, high, max_ticks)
    values = [edge for edge in grid.edges if low <= edge <= high]
    if len(values) < 2 and low < high and max_ticks < 12:
        return _build_ticks(low, high, max_ticks + 2, is_time, is_fraction)
    if is_time:
        return {value: _format_time_tick(value, grid.step, value == values[0]) for value in values}
    if is_fraction:
        return {value: f"{100 * value:.4g}%" for value in values}
    return {value: _format_number_tick(value, grid.step, max(abs(low), abs(high))) for value in values}


def _format_time_tick(value: float, step: float, is_first: bool) -> str:
    timestamp = to_datetime(value)
    if step >= 12 * SECONDS_PER_MONTH:
        return str(timestamp.year)
    if step >= SECONDS_PER_MONTH:
        return f"{timestamp:%b} {timestamp.year}"
    if step >= SECONDS_PER_DAY or value % SECONDS_PER_DAY == 0:
        return f"{timestamp.day} {timestamp:%b}" + (f" {timestamp.year}" if is_first else "")
    return f"{timestamp:%H:%M}" if step >= 60 else f"{timestamp:%H:%M:%S}"


def _format_number_tick(value: float, step: float, max_magnitude: float) -> str:
    if value == 0:
        return "0"
    if not 1e-5 < max_magnitude < 1e13:
        text = f"{value:.13g}"
    else:
        # A four-digit value may be a year, so it gets no thousands separator or suffix.
        unit, suffix = next(
            (entry for entry in _MAGNITUDE_SUFFIXES if max_magnitude >= 1e4 and step >= entry[0] / 2), (1, "")
        )
        decimals = max(0, -math.floor(math.log10(step / unit) + 1e-9))
        text = f"{value / unit:{',' if max_magnitude >= 1e4 else ''}.{decimals}f}{suffix}"
    return text.replace("-", "\N{MINUS SIGN}")
