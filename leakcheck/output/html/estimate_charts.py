"""The chart of a score that was estimated per period without outcomes."""

from leakcheck.findings import ScoreEstimate
from leakcheck.output.html.axes import draw_y_axis, fit_scale
from leakcheck.output.html.canvas import CHART_WIDTH, Chart, ChartLabel
from leakcheck.output.html.labels import truncate_labels

PLOT_TOP, PLOT_BOTTOM = 8, 150


def draw_estimate_chart(estimate: ScoreEstimate, score_name: str) -> Chart:
    """Return one interval per period. A period whose estimate was withheld is hatched."""
    chart = Chart(f"The estimated {score_name} of {estimate.model} in each period")
    intervals = [period.scores[score_name] for period in estimate.periods if score_name in period.scores]
    y_scale = fit_scale(
        [bound for interval in intervals for bound in (interval.low, interval.high)], PLOT_BOTTOM, PLOT_TOP
    )
    draw_y_axis(chart, y_scale, False, max_ticks=4)
    width = CHART_WIDTH / len(estimate.periods)
    for index, period in enumerate(estimate.periods):
        if period.withheld:
            chart.draw_box(
                "hole",
                index * width,
                (index + 1) * width,
                PLOT_TOP,
                PLOT_BOTTOM - PLOT_TOP,
                f"{period.start}: {period.withheld}",
            )
        elif interval := period.scores.get(score_name):
            x = (index + 0.5) * width
            chart.draw_line("line deploy", (x, y_scale(interval.low)), (x, y_scale(interval.high)))
            chart.draw_line("dot deploy", (x, y_scale(interval.mean)))
    first, last = truncate_labels([estimate.periods[0].start, estimate.periods[-1].start], 140)
    chart.labels += [ChartLabel("", 0, PLOT_BOTTOM + 14, first), ChartLabel("end", CHART_WIDTH, PLOT_BOTTOM + 14, last)]
    chart.height = PLOT_BOTTOM + 26
    return chart
