"""The heatmap of shifts by column and period, and the chart of one shift over time."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby

from leakcheck.core.text import format_number, format_percent
from leakcheck.findings import Finding
from leakcheck.output.html.axes import AXIS_HEIGHT, draw_x_axis, draw_y_axis, fit_scale
from leakcheck.output.html.canvas import CHART_WIDTH, Chart, ChartLabel, LinearScale
from leakcheck.output.html.labels import truncate_labels
from leakcheck.output.html.time_charts import iter_true_runs
from leakcheck.results.overview import HeatmapCell, HeatmapRow, IncidentSpan, ShiftHistory, ShiftOverview

# The fractions of moved rows at which the shade steps, and each shade's name.
SHADE_BOUNDS = (0.1, 0.25, 0.5)
SHADE_NAMES = ("under 10% of rows moved", "10 to 25%", "25 to 50%", "over 50%")
# One period of hundreds would otherwise be under a pixel wide on a phone.
MIN_INCIDENT_WIDTH = 12
ROW_HEIGHT = 20
VISIBLE_ROW_COUNT = 20
# Two file names of this width fit beside each other on a phone.
MAX_FILE_LABEL_PIXELS = 110
RULE_QUALIFIERS = {"target-shift": "target", "concept-shift": "given the features", "extrapolation": "unseen values"}


def count_subjects(finding: Finding) -> int:
    """Return the number of shifts that `finding` reports."""
    return len(finding.evidence.get("incidents") or finding.evidence.get("by_column") or [finding])


def order_rows(rows: Sequence[HeatmapRow]) -> list[HeatmapRow]:
    """Move the `VISIBLE_ROW_COUNT` rows with the largest shifts to the front, and otherwise keep the order."""

    def get_size(row: HeatmapRow) -> tuple[bool, float]:
        return row.rule != "feature-shift", max((cell.moved_fraction or 0 for cell in row.cells), default=0)

    largest = set(sorted(rows, key=get_size, reverse=True)[:VISIBLE_ROW_COUNT])
    return sorted(rows, key=lambda row: row not in largest)


def build_heatmap_legend(shift: ShiftOverview) -> Chart:
    """Return a chart that has only the legend of the heatmap."""
    legend = {f"shade-{index}": name for index, name in enumerate(SHADE_NAMES)}
    if any(cell.moved_fraction is None for row in shift.rows for cell in row.cells):
        legend["hole"] = "the relationship changed"
    if any(row.incidents for row in shift.rows):
        legend["incident"] = "incident"
    return Chart("", legend=legend)


def draw_heatmap_row(shift: ShiftOverview, row: HeatmapRow) -> Chart:
    """Return a strip with one box per run of equal shade, and an outline around each incident."""
    fractions = [cell.moved_fraction for cell in row.cells if cell.moved_fraction is not None]
    chart = Chart(f"Up to {format_percent(max(fractions))} of rows moved" if fractions else "Changed", ROW_HEIGHT)
    scale, runs = LinearScale(shift.start, shift.end), list[tuple[str, float, float]]()
    for style, cells in groupby(row.cells, _get_cell_style):
        for cell in cells:
            is_adjacent = runs and runs[-1][::2] == (style, cell.start)
            runs.append((style, runs.pop()[1] if is_adjacent else cell.start, cell.end))
    for style, start, end in runs:
        chart.draw_box(style, *_widen_span(scale(start), scale(end)), 0, ROW_HEIGHT)
    for incident in row.incidents:
        chart.draw_box("incident", *_widen_span(scale(incident.start), scale(incident.end)), 0, ROW_HEIGHT)
    return chart


def draw_heatmap_axis(shift: ShiftOverview) -> Chart:
    """Return the x axis that the rows of the heatmap share."""
    chart = Chart(f"The periods of {shift.split}")
    _draw_period_axis(chart, shift, 1, max_ticks=7)
    chart.right_margin = 0
    return chart


def draw_history(shift: ShiftOverview, history: ShiftHistory, is_small: bool) -> Chart:
    """Return a step chart of the history and its band, with the reference value and the incident marked."""
    top, bottom = (6, 76) if is_small else (6, 140)
    values = [value for value in history.values if value is not None]
    bounds = [value for value in (*history.lows, *history.highs, history.reference_value) if value is not None]
    x_scale = LinearScale(shift.start, shift.end)
    y_scale = fit_scale([*bounds, *[0] * history.is_fraction], bottom, top)
    format_value = format_percent if history.is_fraction else format_number
    extent = f"from {format_value(min(values))} to {format_value(max(values))}" if values else "no values"
    chart = Chart(f"{history.name}, {history.statistic_name}, per period of {shift.split}: {extent}")
    draw_y_axis(chart, y_scale, is_fraction=history.is_fraction, max_ticks=3 if is_small else 5)
    for incident in history.incidents:
        _mark_incident(chart, incident, x_scale, bottom)
    xs = [x_scale(edge) for edge in history.edges]
    for first, last in iter_true_runs(value is not None for value in history.values):
        lows, centers, highs = (
            list(_iter_steps(xs[first : last + 1], series[first:last], y_scale))
            for series in (history.lows, history.values, history.highs)
        )
        chart.draw_steps("band", [*highs, *reversed(lows)])
        chart.draw_steps("line time-series", centers)
    if not is_small:
        chart.legend["band"] = history.band_name
    if history.reference_value is not None:
        chart.draw_line("guide", *((x, y_scale(history.reference_value)) for x in (0, CHART_WIDTH)))
        chart.legend["guide"] = f"{format_value(history.reference_value)} in {shift.reference_name}"
    _draw_period_axis(chart, shift, bottom, max_ticks=4 if is_small else 7)
    return chart


def _get_cell_style(cell: HeatmapCell) -> str:
    return "hole" if cell.moved_fraction is None else f"shade-{bisect_right(SHADE_BOUNDS, cell.moved_fraction)}"


def _widen_span(left: float, right: float) -> tuple[float, float]:
    padding = max(MIN_INCIDENT_WIDTH - (right - left), 0) / 2
    return left - padding, right + padding


def _mark_incident(chart: Chart, incident: IncidentSpan, x_scale: LinearScale, bottom: float) -> None:
    left, right = _widen_span(x_scale(incident.start), x_scale(incident.end))
    chart.draw_box("incident-area", left, right, 0, bottom)
    chart.legend["incident-area"] = incident.label
    chart.description += f". Incident: {incident.label}"


def _iter_steps(
    xs: Sequence[float], values: Sequence[float | None], y_scale: LinearScale
) -> Iterator[tuple[float, float]]:
    for index, value in enumerate(values):
        yield from ((x, y_scale(value or 0)) for x in xs[index : index + 2])


def _draw_period_axis(chart: Chart, shift: ShiftOverview, y: float, max_ticks: int) -> None:
    scale = LinearScale(shift.start, shift.end)
    if not shift.file_names:
        draw_x_axis(chart, scale, y, shift.is_time, max_ticks)
        return
    chart.draw_line("axis", (0, y), (CHART_WIDTH, y))
    for index in range(0, len(shift.file_names) + 1, len(shift.file_names) // 60 + 1):
        chart.draw_line("axis", (scale(index), y), (scale(index), y + 4))
    first, last = truncate_labels([shift.file_names[0], shift.file_names[-1]], MAX_FILE_LABEL_PIXELS)
    chart.labels += [ChartLabel("", 0, y + 14, first), ChartLabel("end", CHART_WIDTH, y + 14, last)]
    chart.height = y + AXIS_HEIGHT
