"""Timelines and time series charts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from math import inf
from statistics import median

from leakcheck.core.text import format_count, format_number
from leakcheck.findings import EventTimelineData, TimelineSpan
from leakcheck.output.html.axes import draw_x_axis, draw_y_axis, fit_scale, format_axis_value
from leakcheck.output.html.canvas import CHART_WIDTH, Chart, ChartLabel, LinearScale, align_margins, truncate_to_width
from leakcheck.output.html.labels import truncate_labels
from leakcheck.results.overview import PeriodSeries, TimeOverview

MAX_TRACKS = 24
# A period is thin if it has under this fraction of the median period's values, and fewer than this many.
THIN_PERIOD_FRACTION = 0.35
MAX_THIN_PERIOD_ROWS = 200
# A span with any other role is drawn as flagged.
_STYLED_ROLES = ("train", "validation", "test", "deploy", "gap", "hole")


def draw_timeline(
    tracks: Mapping[str, Sequence[TimelineSpan]], is_time: bool = True, shared_scale: LinearScale | None = None
) -> Chart:
    """Return one row of spans per track. With `shared_scale`, it has no axis, and aligns with charts below it."""
    # The latest tracks are drawn, and `describe_span` gives all of them as text.
    chart = Chart(f"Timeline of {format_count(len(tracks), 'track')}, whose dates are listed below")
    if len(tracks) > MAX_TRACKS:
        chart.caption = f"Drawn: the last {MAX_TRACKS} of {len(tracks):,}."
        tracks = dict(list(tracks.items())[-MAX_TRACKS:])
    bounds = [end for spans in tracks.values() for span in spans for end in (span.start, span.end)]
    scale = shared_scale or fit_scale(bounds, margin=0.01)
    for label, (name, spans) in zip(truncate_labels(tracks, 130), tracks.items(), strict=True):
        chart.add_left_label(chart.height + 10, label, "strong")
        chart.draw_box("track", 0, CHART_WIDTH, chart.height + 3, 14)
        for span in spans[:MAX_TRACKS]:
            style = f"span {span.role if span.role in _STYLED_ROLES else 'flagged'}"
            left, right = scale(span.start), scale(span.end)
            chart.draw_box(style, left, max(right, left + 3), chart.height + 3, 14)
            if len(spans) > 1 and span.role != name:
                chart.legend.setdefault(style, get_role_name(span))
        chart.height += 22
    if shared_scale is None:
        draw_x_axis(chart, scale, chart.height + 4, is_time)
    return chart


def get_role_name(span: TimelineSpan) -> str:
    """Return the name of the span in a legend or a list."""
    return "no rows" if span.role == "hole" else span.role


def describe_span(span: TimelineSpan, is_time: bool) -> str:
    """Return the span's dates, its row count and its remarks."""
    start, end = (format_axis_value(bound, is_time) for bound in (span.start, span.end))
    return "; ".join(
        [f"{start} to {end}", *[format_count(span.row_count, "row")] * bool(span.row_count), *span.remarks]
    )


def draw_event_timeline(data: EventTimelineData) -> Chart:
    """Return a stacked histogram of events by their offset from the row's time, which a vertical line marks."""
    series = {
        "span train": ("read, available in time", data.read_counts),
        "span late": ("read, not yet available", data.late_counts),
        "span unused": ("not read", data.unused_counts),
    }
    totals = [sum(counts) for counts in zip(data.read_counts, data.late_counts, data.unused_counts, strict=True)]
    x_scale, y_scale = LinearScale(data.edges[0], data.edges[-1]), LinearScale(0, max(totals), 150, 24)
    chart = Chart("; ".join(f"{name}: {sum(counts):,}" for name, counts in series.values()), height=y_scale.start)
    draw_y_axis(chart, y_scale, max_ticks=4)
    for index, (start, end) in enumerate(pairwise(data.edges)):
        inset, stacked_count = (x_scale(end) - x_scale(start)) * 0.08, 0
        for style, (name, counts) in series.items():
            if counts[index]:
                bottom, top = y_scale(stacked_count), y_scale(stacked_count := stacked_count + counts[index])
                tooltip = f"{start:g} to {end:g} {data.unit}: {counts[index]:,} {name}"
                chart.draw_box(style, x_scale(start) + inset, x_scale(end) - inset, top, bottom - top, tooltip)
    chart.legend = {style: name for style, (name, counts) in series.items() if any(counts)}
    chart.draw_line("line origin", (x_scale(0), 18), (x_scale(0), y_scale.start))
    origin = truncate_to_width(data.origin, 130)
    chart.labels.append(ChartLabel("middle strong", x_scale(0), 12, origin))
    draw_x_axis(chart, x_scale, chart.height, False)
    chart.labels.append(
        ChartLabel("middle", CHART_WIDTH / 2, chart.height + 12, f"{data.unit or 'offset'} from {origin}")
    )
    chart.height += 18
    return chart


def draw_time_overview(overview: TimeOverview) -> list[Chart]:
    """Return the timeline, the row counts and the target's series, as stacked charts with one x axis."""
    charts = [draw_timeline(overview.tracks, overview.is_time, _build_time_scale(overview)), _draw_row_counts(overview)]
    titles = truncate_labels((f"{series.name}, {series.statistic_name}" for series in overview.targets), 260)
    for title, series in zip(titles, overview.targets, strict=True):
        charts.append(_add_title(_draw_series(overview, series, 26, 80 if titles[1:] else 110), title))
    draw_x_axis(charts[-1], _build_time_scale(overview), charts[-1].height, overview.is_time, max_ticks=9)
    align_margins(*charts)
    for chart in charts[1:]:
        charts[0].legend |= chart.legend
    return charts


def draw_period_series(overview: TimeOverview, series: PeriodSeries) -> Chart:
    """Return a small chart of one column's statistic per period."""
    chart = _draw_series(overview, series, 4, 68)
    # The target's line also breaks where targets are hidden or not yet known.
    if series not in overview.targets:
        _shade_empty_periods(chart, overview, (value is None for value in series.values), 0)
    draw_x_axis(chart, _build_time_scale(overview), chart.height, overview.is_time, max_ticks=4)
    chart.left_margin = max(chart.left_margin, 40)
    return chart


def _build_time_scale(overview: TimeOverview) -> LinearScale:
    return LinearScale(overview.edges[0], overview.edges[-1])


def _add_title(chart: Chart, title: str) -> Chart:
    chart.labels.append(ChartLabel("strong", 0, 14, title))
    return chart


def _draw_row_counts(overview: TimeOverview) -> Chart:
    totals = [sum(counts) for counts in zip(*overview.row_counts.values(), strict=True)]
    x_scale, y_scale = _build_time_scale(overview), LinearScale(0, max(totals), 100, 28)
    chart = Chart(f"Rows per {overview.period_name}: from {min(totals):,} to {max(totals):,}", height=y_scale.start)
    draw_y_axis(chart, y_scale, max_ticks=3)
    for index, (start, end) in enumerate(pairwise(overview.edges)):
        inset, stacked_count = (x_scale(end) - x_scale(start)) * 0.1, 0
        left, right = x_scale(start) + inset, x_scale(end) - inset
        for split, counts in overview.row_counts.items():
            if counts[index]:
                bottom, top = y_scale(stacked_count), y_scale(stacked_count := stacked_count + counts[index])
                chart.draw_line(f"column {split}", (left, bottom), (left, top), (right, top), (right, bottom))
    _shade_empty_periods(chart, overview, (not total for total in totals), y_scale.end)
    if chart.boxes:
        chart.legend["span hole"] = "no rows"
    if "unused" in overview.row_counts:
        chart.legend["span unused"] = "not used"
    return _add_title(chart, truncate_to_width(f"Rows per {overview.period_name}", 260))


def _draw_series(overview: TimeOverview, series: PeriodSeries, top: float, bottom: float) -> Chart:
    values = merge_thin_periods(series.values, series.value_counts)
    present_values = [value for value in values if value is not None]
    # An axis fitted tightly to the means would make noise look like change.
    center = median(present_values or [0])
    deviation_bounds = [
        min(max(center + sign * series.deviation, min([0, *present_values])), 1 if series.is_fraction else inf)
        for sign in (-1, 1)
    ]
    y_scale = fit_scale([*present_values, *deviation_bounds], bottom, top, margin=0.08)
    extent = (
        f"from {format_number(min(present_values))} to {format_number(max(present_values))}"
        if present_values
        else "no values"
    )
    chart = Chart(f"{series.name}, {series.statistic_name}, per {overview.period_name}: {extent}", height=bottom)
    draw_y_axis(chart, y_scale, is_fraction=series.is_fraction, max_ticks=3)
    draw_period_line(chart, "time-series", overview.edges, values, y_scale)
    return chart


def merge_thin_periods(means: Sequence[float | None], counts: Sequence[int]) -> list[float | None]:
    """Give each period with far fewer values than usual, and a neighbor of it, the mean of them together."""
    min_count = min(THIN_PERIOD_FRACTION * median([count for count in counts if count] or [0]), MAX_THIN_PERIOD_ROWS)
    merged = list(means)
    for first, last in iter_true_runs(
        mean is not None and count > 0 for mean, count in zip(means, counts, strict=True)
    ):
        starts, pending_count = [first], 0
        for index in range(first, last):
            if (pending_count := pending_count + counts[index]) >= min_count:
                starts, pending_count = [*starts, index + 1], 0
        # The last thin periods join the group before them.
        for start, stop in pairwise([*(starts[:-1] or starts), last]):
            total = sum(counts[start:stop])
            mean = sum((means[index] or 0) * (counts[index] / total) for index in range(start, stop))
            merged[start:stop] = [mean] * (stop - start)
    return merged


def draw_period_line(
    chart: Chart, style: str, edges: Sequence[float], values: Sequence[float | None], y_scale: LinearScale
) -> None:
    """Draw a line through the center of each period, with a break wherever a value is None."""
    x_scale = LinearScale(edges[0], edges[-1])
    for first, last in iter_true_runs(value is not None for value in values):
        run = [
            (x_scale((edges[index] + edges[index + 1]) / 2), y_scale(values[index] or 0))
            for index in range(first, last)
        ]
        chart.draw_line(f"{'line' if len(run) > 1 else 'dot'} {style}", *run)


def _shade_empty_periods(chart: Chart, overview: TimeOverview, is_empty: Iterable[bool], top: float) -> None:
    x_scale = _build_time_scale(overview)
    for first, last in iter_true_runs(is_empty):
        chart.draw_box("hole", x_scale(overview.edges[first]), x_scale(overview.edges[last]), top, chart.height - top)


def iter_true_runs(flags: Iterable[bool]) -> Iterator[tuple[int, int]]:
    """Yield the half-open index range of each run of true flags."""
    start = 0
    for flag, run in groupby(flags):
        end = start + len(list(run))
        if flag:
            yield start, end
        start = end
