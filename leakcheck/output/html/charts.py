"""Bar charts, histograms and leak impact bars."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from leakcheck.core.text import format_list, format_number, format_percent
from leakcheck.findings import BarChartData, Finding, LeakImpact
from leakcheck.output.html.axes import draw_x_axis, draw_y_axis, fit_scale, format_axis_value
from leakcheck.output.html.canvas import (
    CHART_WIDTH,
    LINE_HEIGHT,
    MAX_SERIES,
    Chart,
    ChartLabel,
    LinearScale,
    assign_series_styles,
    is_drawable,
)
from leakcheck.output.html.labels import truncate_labels
from leakcheck.results.overview import ColumnSummary, HistogramData, Overview, PeriodSeries, SplitDistribution

MAX_BARS = 20
# The rules that are named above a column's chart.
MAX_MARKS = 3
# The axis extends by at most this multiple of the histogram's width to reach an extreme value.
MAX_AXIS_EXTENSION = 8


def draw_bar_chart(chart_data: BarChartData, is_small: bool = False) -> Chart:
    """Return horizontal bars, grouped by label. The series names are drawn beside the bars of the first group."""
    series = dict(list(chart_data.series.items())[:MAX_SERIES])
    labels, styles = chart_data.labels[:MAX_BARS], assign_series_styles(series)
    format_value = format_percent if chart_data.is_fraction else format_number
    # The (series name, value) of each bar, per label.
    groups = [
        [(name, values[index]) for name, values in series.items() if is_drawable(values[index])]
        for index in range(len(labels))
    ]
    all_values = [0, *(value for group in groups for _, value in group)]
    x_scale = LinearScale(min(all_values), max(all_values) or float(min(all_values) == 0))
    descriptions = (
        f"{label}: {', '.join(f'{name} {format_value(value)}' for name, value in group)}"
        for label, group in zip(truncate_labels(labels, 260), groups, strict=True)
    )
    chart = Chart(f"{chart_data.title}. {'; '.join(descriptions)}")
    short_labels = truncate_labels(labels, 90 if is_small else 150)
    series_labels = dict(zip(series, truncate_labels(series, 90), strict=True))
    # A legend has room for long names, but needs a style for each.
    if 1 < len(series) == len(set(styles.values())) and list(series_labels.values()) != list(series):
        chart.legend, series_labels = {f"bar {style}": name for name, style in styles.items()}, {}
    is_cut = len(series) < len(chart_data.series) or len(labels) < len(chart_data.labels)
    if is_cut or (not is_small and short_labels != list(labels)) or series_labels.keys() - series_labels.values():
        lines = [
            f"{label}{f', {name}' * (len(series) > 1)}: {format_value(values[index])}"
            for index, label in enumerate(chart_data.labels)
            for name, values in chart_data.series.items()
            if is_drawable(values[index])
        ]
        chart.text_lists[f"{sum(map(len, groups)):,} of {len(lines):,} drawn: list all" if is_cut else "Full names"] = (
            lines
        )
    row_height, gap = (12, 6) if is_small else (LINE_HEIGHT, 10) if len(series) > 1 else (18, 6)
    for label, group in zip(short_labels, groups, strict=True):
        top = chart.height
        chart.add_left_label(top + row_height * len(group) / 2, label, "strong")
        for index, (name, value) in enumerate(group):
            y = top + index * row_height
            style = styles[name]
            if len(series) == 1 and name != style:
                # The second of two bars shows the remaining rows, for comparison.
                style = "train" if top and len(labels) == 2 else "flagged"
            chart.draw_box(f"bar {style}", x_scale(0), x_scale(value), y + 1.5, row_height - 3)
            is_named = series_labels and not top and (len(series) > 1 or name == style)
            series_label = f" {series_labels[name]}" if is_named else ""
            chart.add_right_label(
                x_scale(max(value, 0)),
                y + row_height / 2,
                format_value(value) + series_label,
                style if series_label else "",
            )
        chart.height += row_height * max(len(group), 1) + gap
    chart.draw_line("axis", (x_scale(0), 0), (x_scale(0), chart.height - gap))
    return chart


def draw_histogram(name: str, histogram: HistogramData, is_small: bool, shade_out_of_range: bool) -> Chart:
    """Return the splits' overlaid histograms, with a labeled box plot of each below them."""
    medians = (
        f"{split} {format_axis_value(distribution.percentiles[2], histogram.is_time)}"
        for split, distribution in histogram.splits.items()
    )
    chart = Chart(f"The distribution of {name}. Medians: {', '.join(medians)}")
    bottom, row_height = (60, 12) if is_small else (132, 17)
    x_scale, extremes = LinearScale(histogram.edges[0], histogram.edges[-1]), _find_undrawn_extremes(histogram)
    if shade_out_of_range and extremes:
        reach = MAX_AXIS_EXTENSION * (x_scale.high - x_scale.low)
        reached = (min(max(value, x_scale.low - reach), x_scale.high + reach) for value, _ in extremes)
        x_scale = fit_scale([x_scale.low, x_scale.high, *reached], margin=0.01)
    undrawn = [
        f"{format_axis_value(value, histogram.is_time)} in {split}"
        for value, split in extremes
        if not x_scale.low <= value <= x_scale.high
    ]
    chart.caption = f"Beyond the axis: {' and '.join(undrawn)}." if undrawn else ""
    y_scale = LinearScale(
        0,
        max(fraction for distribution in histogram.splits.values() for fraction in distribution.bin_fractions),
        bottom,
        4,
    )
    if not is_small:
        draw_y_axis(chart, y_scale, is_fraction=True)
    if shade_out_of_range and histogram.reference_range:
        for edge, end in zip(map(x_scale, histogram.reference_range), (0, CHART_WIDTH), strict=True):
            # A region narrower than one bin is only the outermost bin's padding.
            if abs(edge - end) > CHART_WIDTH / len(histogram.edges):
                chart.draw_box("out-of-range", edge, end, 0, bottom)
                chart.draw_line("guide", (edge, 0), (edge, bottom))
                chart.legend["out-of-range"] = f"outside the range of {format_list(list(histogram.splits)[:-1])}"
    for value, split in extremes if shade_out_of_range else ():
        x, is_high = x_scale(value), value > histogram.edges[0]
        chart.draw_line(f"dot {split}", (x, bottom - 5))
        text = format_axis_value(value, histogram.is_time)
        text = text if x_scale.low <= value <= x_scale.high else f"{text} →" if is_high else f"← {text}"
        chart.labels.append(ChartLabel(f"{'end' * is_high} {split}", x, bottom - 18, text))
    for index, (split, distribution) in enumerate(histogram.splits.items()):
        box_y = bottom + row_height * (index + 1)
        if distribution.bin_fractions:
            bins = zip(pairwise(histogram.edges), distribution.bin_fractions, strict=True)
            outline = [(x_scale(edge), y_scale(fraction)) for bin_edges, fraction in bins for edge in bin_edges]
            chart.draw_line(f"outline {split}", (outline[0][0], bottom), *outline, (outline[-1][0], bottom))
        else:
            chart.draw_line(f"line {split}", *((x_scale(distribution.percentiles[2]), level) for level in (4, box_y)))
        _draw_box_plot(chart, split, distribution, x_scale, box_y, row_height / 2, histogram.is_time)
    draw_x_axis(
        chart,
        x_scale,
        bottom + row_height * (len(histogram.splits) + 1),
        histogram.is_time,
        max_ticks=4 if is_small else 7,
    )
    return chart


def _find_undrawn_extremes(histogram: HistogramData) -> list[tuple[float, str]]:
    """Return the least and the greatest value, each with its split, if it lies outside the bins."""
    bounds = [(value, split) for split, summary in histogram.splits.items() for value in summary.bounds or ()]
    lows, highs = (
        [entry for entry in bounds if entry[0] < histogram.edges[0]],
        [entry for entry in bounds if entry[0] > histogram.edges[-1]],
    )
    return [select(entries) for select, entries in ((min, lows), (max, highs)) if entries]


def _draw_box_plot(
    chart: Chart,
    split: str,
    distribution: SplitDistribution,
    x_scale: LinearScale,
    y: float,
    height: float,
    is_time: bool,
) -> None:
    low, lower, median, upper, high = map(x_scale, distribution.percentiles)
    tooltip = "{}: the middle half is {} to {}, and the median {}".format(
        split, *(format_axis_value(distribution.percentiles[index], is_time) for index in (1, 3, 2))
    )
    chart.draw_box(f"range {split}", lower, upper, y - height / 2, height, tooltip)
    chart.draw_line(split, (low, y), (lower, y))
    chart.draw_line(split, (upper, y), (high, y))
    chart.draw_line(f"median {split}", (median, y - height / 2), (median, y + height / 2))
    chart.add_left_label(y, split, split)


def sort_by_height(
    figures: Sequence[tuple[ColumnSummary | PeriodSeries, str]],
) -> list[tuple[ColumnSummary | PeriodSeries, str]]:
    """Sort histograms first, then bar charts by bar count, so that a grid's rows have even heights."""

    def count_labels(summary: ColumnSummary | PeriodSeries) -> int:
        distribution = summary.distribution if isinstance(summary, ColumnSummary) else None
        return len(distribution.labels) if isinstance(distribution, BarChartData) else 0

    return sorted(figures, key=lambda figure: count_labels(figure[0]))


def index_findings_by_column(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    """Return, for each column, the first of `findings` of each of a few rules that name it."""
    by_column: dict[str, list[Finding]] = {}
    for finding in findings:
        for name in finding.columns:
            marks = by_column.setdefault(name, [])
            if len(marks) < MAX_MARKS and all(mark.rule != finding.rule for mark in marks):
                marks.append(finding)
    return by_column


def list_undrawn_features(overview: Overview, drawn: Iterable[ColumnSummary | PeriodSeries]) -> list[str]:
    """Return the features that have no chart among `drawn`."""
    names = {summary.source_name if isinstance(summary, ColumnSummary) else summary.name for summary in drawn}
    return [name for name in overview.feature_names if name not in names]


def draw_impact_bars(impact: LeakImpact) -> tuple[Chart, Chart]:
    """Return two bars on one scale: the score as split with its inflation hatched, and the leak-free score."""
    # The chance level is 0.5 for AUC, and 0 for R².
    chance_level = 0.5 if impact.measure == "AUC" else 0.0
    x_scale = LinearScale(chance_level, 1)
    as_split = Chart(f"{impact.as_split:.2f}, of which the leak adds {impact.score_inflation:.2f}", height=10)
    without = Chart(f"{impact.without:.2f}, where chance scores {chance_level:g} and the best is 1", height=10)
    for chart, score in ((as_split, impact.as_split), (without, impact.without)):
        chart.draw_box("bar-background", 0, CHART_WIDTH, 0, 10)
        chart.draw_box("leak-free", 0, x_scale(min(score, impact.without)), 0, 10)
    as_split.draw_box("inflation", x_scale(impact.without), x_scale(max(impact.without, impact.as_split)), 0, 10)
    without.labels += [
        ChartLabel("", 0, 22, f"{chance_level:g} is chance"),
        ChartLabel("end", CHART_WIDTH, 22, "1 is perfect"),
    ]
    return as_split, without
