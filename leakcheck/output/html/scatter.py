"""Scatter plots and line charts."""

import math
from collections.abc import Mapping, Sequence
from statistics import median

from leakcheck.core.grids import SECONDS_PER_DAY
from leakcheck.core.text import format_list
from leakcheck.findings import ScatterChartData
from leakcheck.output.html.axes import draw_x_axis, draw_y_axis, fit_scale
from leakcheck.output.html.canvas import (
    CHART_WIDTH,
    LINE_HEIGHT,
    MAX_SERIES,
    Chart,
    ChartLabel,
    LinearScale,
    assign_series_styles,
    is_drawable,
    truncate_to_width,
)
from leakcheck.output.html.labels import truncate_labels

MAX_POINTS = 600
PLOT_TOP, PLOT_BOTTOM = 26, 236
# Within this fraction of the axis from the diagonal, it is hard to see which side a point is on.
NEAR_DIAGONAL_FRACTION = 0.25
_DELAY_TICKS = {
    "1 min": 60,
    "1 hour": 3600,
    "1 day": SECONDS_PER_DAY,
    "1 week": 7 * SECONDS_PER_DAY,
    "30 days": 30 * SECONDS_PER_DAY,
    "1 year": 365 * SECONDS_PER_DAY,
}

PointSeries = Mapping[str, Sequence[tuple[float, float]]]


def draw_scatter_chart(chart_data: ScatterChartData) -> Chart:
    """Return the chart, with at most `MAX_POINTS` evenly spaced points of each series."""
    series: PointSeries = {
        name: [point for point in points[:: -(-len(points) // MAX_POINTS) or 1] if is_drawable(*point)]
        for name, points in list(chart_data.series.items())[-MAX_SERIES:]
    }
    xs, ys = ([point[axis] for points in series.values() for point in points] for axis in range(2))
    chart = Chart(
        f"{chart_data.title}. {chart_data.y_label} against {chart_data.x_label}, for {format_list(list(series))}"
    )
    y_label = chart_data.y_label
    if chart_data.has_diagonal and chart_data.y_is_time and _is_near_diagonal(xs, ys):
        x_scale, y_label = fit_scale(xs), f"{chart_data.y_label}, before or after {chart_data.x_label}"
        series, y_scale = _convert_to_delays(chart, series)
    else:
        shared_values = xs + ys if chart_data.has_diagonal else None
        x_scale, y_scale = fit_scale(shared_values or xs), fit_scale(shared_values or ys, PLOT_BOTTOM, PLOT_TOP)
        draw_y_axis(chart, y_scale, chart_data.y_is_time, max_ticks=5)
        if chart_data.has_diagonal:
            chart.draw_line("guide", (x_scale.start, y_scale.start), (x_scale.end, y_scale.end))
    draw_x_axis(chart, x_scale, PLOT_BOTTOM, chart_data.x_is_time, max_ticks=6)
    scaled = {
        name: [(x_scale(point[0]), y_scale(point[1])) for point in points] for name, points in series.items() if points
    }
    _draw_series(chart, scaled, chart_data.is_line_chart)
    chart.labels.append(ChartLabel("strong", 0, 8, f"↑ {truncate_to_width(y_label, 310)}", -round(chart.left_margin)))
    chart.labels.append(
        ChartLabel("strong end", CHART_WIDTH, chart.height + 8, f"{truncate_to_width(chart_data.x_label, 260)} →")
    )
    chart.height += 18
    return chart


def _draw_series(chart: Chart, series: PointSeries, is_line_chart: bool) -> None:
    styles = assign_series_styles(series)
    if series and (last_name := list(series)[-1]) != styles[last_name]:
        styles[last_name] = "flagged"
    for name, points in series.items():
        if is_line_chart:
            chart.draw_line(f"line {styles[name]}", *points)
            continue
        for point in points:
            chart.draw_line(f"dot {styles[name]}", point)
        if len(series) > 1:
            chart.legend[f"dot {styles[name]}"] = name
    if is_line_chart and len(series) > 1:
        labels = zip(truncate_labels(series, 100), series.items(), strict=True)
        chart.add_series_labels((points[-1][1], label, styles[name]) for label, (name, points) in labels)


def _is_near_diagonal(xs: Sequence[float], ys: Sequence[float]) -> bool:
    delays = [abs(y - x) for x, y in zip(xs, ys, strict=True)]
    return bool(delays) and 0 < max(delays) < NEAR_DIAGONAL_FRACTION * (max(xs) - min(xs))


def _convert_to_delays(chart: Chart, series: PointSeries) -> tuple[PointSeries, LinearScale]:
    """Draw a y axis of delays, and return the points as (x, y - x), with the scale of that axis.

    Delays are transformed with asinh, so that hours late are visible beside weeks early.
    """
    median_delays = (median(abs(y - x) for x, y in points) for points in series.values() if points)
    unit = max(min(filter(None, median_delays), default=0) / 4, 1)
    delays = {name: [(x, math.asinh((y - x) / unit)) for x, y in points] for name, points in series.items()}
    y_scale = fit_scale(
        [0, *(delay for points in delays.values() for _, delay in points)], PLOT_BOTTOM, PLOT_TOP, margin=0.08
    )
    chart.draw_line("guide", (0, y_scale(0)), (CHART_WIDTH, y_scale(0)))
    chart.add_left_label(y_scale(0), "same time", "strong")
    for sign, direction in ((1, "after"), (-1, "before")):
        tick_y = y_scale(0)
        for label, seconds in _DELAY_TICKS.items():
            delay = sign * math.asinh(seconds / unit)
            if y_scale.low <= delay <= y_scale.high and abs(y_scale(delay) - tick_y) >= LINE_HEIGHT:
                tick_y = y_scale(delay)
                chart.draw_line("grid", (0, tick_y), (CHART_WIDTH, tick_y))
                chart.add_left_label(tick_y, f"{label} {direction}")
    return delays, y_scale
