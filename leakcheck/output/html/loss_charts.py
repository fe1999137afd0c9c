"""Charts of each model's loss beside the baseline's."""

from collections.abc import Sequence
from itertools import batched, groupby

from leakcheck.core.text import format_list, format_number
from leakcheck.findings import Finding
from leakcheck.output.html.axes import draw_x_axis, draw_y_axis, fit_scale
from leakcheck.output.html.canvas import (
    CHART_WIDTH,
    LINE_HEIGHT,
    Chart,
    LinearScale,
    align_margins,
    assign_series_styles,
)
from leakcheck.output.html.labels import truncate_labels
from leakcheck.output.html.time_charts import draw_period_line, merge_thin_periods
from leakcheck.results.scorecard import BASELINE_MODEL, POOLED_SPLIT, LossOverTime, ModelScore, Scorecard

# The number of distinct series styles, apart from the baseline's.
MODELS_PER_CHART = 3
MAX_MODELS = 9
# The dot plot omits the oldest splits beyond this many dots.
MAX_DOTS = 66
# Wide enough for "seasonal-naive".
MAX_LABEL_PIXELS = 100


def list_models(scorecard: Scorecard, findings: Sequence[Finding]) -> list[str]:
    """Return the models that are not baselines. If some cannot be drawn, those that `findings` name come first."""
    baselines, named = _list_baselines(scorecard), [finding.evidence.get("model") for finding in findings]
    models = list(dict.fromkeys(score.model for score in scorecard.scores if score.model not in baselines))
    return models if len(models) <= MAX_MODELS else sorted(models, key=lambda model: model not in named)


def group_scores(scorecard: Scorecard) -> list[list[ModelScore]]:
    """Return the main loss of every model, by split."""
    scores = (score for score in scorecard.scores if score.loss == scorecard.main_loss)
    return [list(group) for _, group in groupby(scores, lambda score: score.split)]


def format_split(split: str) -> str:
    """Return the name of a split in a chart or a list."""
    return "all together" if split == POOLED_SPLIT else split


def draw_loss_by_split(scorecard: Scorecard, models: Sequence[str]) -> Chart:
    """Return a dot plot of each loss with its 95% interval."""
    styles, all_groups = _assign_model_styles(scorecard, models[:MAX_MODELS]), group_scores(scorecard)
    groups = [drawn for group in all_groups if (drawn := [score for score in group if score.model in styles])]
    max_group_count = MAX_DOTS // max(map(len, groups), default=1)
    groups = groups if len(groups) <= max_group_count else [*groups[: max_group_count - 1], groups[-1]]
    x_scale = fit_scale(bound for group in groups for score in group for bound in _get_interval(score))
    chart = Chart(f"{scorecard.main_loss} loss of each model on each set of rows, as listed below")
    omissions = [
        f"{drawn_count:,} of {count:,} {noun}"
        for drawn_count, count, noun in (
            (len(models[:MAX_MODELS]), len(models), "models"),
            (len(groups), len(all_groups), "sets of rows"),
        )
        if drawn_count < count
    ]
    chart.caption = f"Drawn: {' and '.join(omissions)}." if omissions else ""
    labels = dict(zip(styles, truncate_labels(styles, MAX_LABEL_PIXELS), strict=True))
    split_labels = truncate_labels((format_split(group[0].split) for group in groups), 90)
    for split_label, group in zip(split_labels, groups, strict=True):
        top = chart.height
        if top:
            chart.draw_line("grid", (0, top), (CHART_WIDTH, top))
        chart.add_left_label(top + 6 + LINE_HEIGHT * len(group) / 2, split_label, "strong")
        for index, score in enumerate(group):
            y, style = top + 6 + LINE_HEIGHT * (index + 0.5), styles[score.model]
            chart.draw_line(style, *((x_scale(bound), y) for bound in _get_interval(score)))
            chart.draw_line(f"dot estimate {style}", (x_scale(score.value), y))
            chart.add_right_label(CHART_WIDTH, y, f"{format_number(score.value)} {labels[score.model]}", style)
        chart.height += 12 + LINE_HEIGHT * len(group)
    draw_x_axis(chart, x_scale, chart.height, max_ticks=5)
    return chart


def draw_losses_over_time(scorecard: Scorecard, over_time: LossOverTime, models: Sequence[str]) -> list[Chart]:
    """Return charts on one scale, each with the loss per period of a few `models` and of the best baseline."""
    # The baselines share a style, so only the best is drawn.
    baseline = min(
        _list_baselines(scorecard),
        key=lambda model: sum(
            (loss or 0) * count for loss, count in zip(over_time.losses[model], over_time.row_counts, strict=True)
        ),
    )
    models = [model for model in models[:MAX_MODELS] if model in over_time.losses]
    losses = {model: merge_thin_periods(over_time.losses[model], over_time.row_counts) for model in (baseline, *models)}
    present_losses = {model: [value for value in values if value is not None] for model, values in losses.items()}
    labels, bottom = dict(zip(losses, truncate_labels(losses, MAX_LABEL_PIXELS), strict=True)), 170
    x_scale = LinearScale(over_time.edges[0], over_time.edges[-1])
    y_scale = fit_scale((value for values in present_losses.values() for value in values), bottom, 6, margin=0.15)
    styles, charts = _assign_model_styles(scorecard, models), []
    for batch in batched(models, MODELS_PER_CHART, strict=False) if models else [()]:
        names = (baseline, *batch)
        chart = Chart(f"{scorecard.main_loss} loss over time, for {format_list(names)}")
        draw_y_axis(chart, y_scale, max_ticks=5)
        for model in names:
            draw_period_line(chart, styles[model], over_time.edges, losses[model], y_scale)
        chart.add_series_labels(
            (y_scale(present_losses[model][-1]), labels[model], styles[model])
            for model in names
            if present_losses[model]
        )
        draw_x_axis(chart, x_scale, bottom, is_time=bool(over_time.period_name), max_ticks=5)
        charts.append(chart)
    align_margins(*charts)
    return charts


def _assign_model_styles(scorecard: Scorecard, models: Sequence[str]) -> dict[str, str]:
    """Give the baselines one style, and cycle `models` through the others."""
    baseline_style, *model_styles = assign_series_styles(map(str, range(MODELS_PER_CHART + 1))).values()
    styles = {model: model_styles[index % MODELS_PER_CHART] for index, model in enumerate(models)}
    return dict.fromkeys(_list_baselines(scorecard), baseline_style) | styles


def _list_baselines(scorecard: Scorecard) -> list[str]:
    return [BASELINE_MODEL, *scorecard.naive_models]


def _get_interval(score: ModelScore) -> tuple[float, float]:
    return (score.value, score.value) if score.low is None or score.high is None else (score.low, score.high)
