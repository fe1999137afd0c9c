"""Lays out a forecast's scores on the last held-out set as tables of text, for the terminal and the report."""

from itertools import groupby, islice
from typing import NamedTuple

from leakcheck.core.text import format_number
from leakcheck.results.scorecard import MAX_LISTED_SERIES, POOLED_SPLIT, ModelScore, Scorecard


class ScoreTable(NamedTuple):
    """Formatted cells. The first of each row is its label."""

    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    caption: str


def build_forecast_table(scorecard: Scorecard) -> ScoreTable | None:
    """Return each model's MASE and WAPE with their intervals, or None if the rows are not series."""
    if not (scores := [score for score in scorecard.scores if score.loss in ("mase", "wape")]):
        return None
    split = scores[-1].split
    rows: list[tuple[str, ...]] = []
    for model, model_scores in groupby((score for score in scores if score.split == split), lambda score: score.model):
        cells = {score.loss: format_loss(score) for score in model_scores}
        rows.append((model, cells.get("mase", ""), cells.get("wape", "")))
    caption = (
        f"On {_format_split(split)}, with 95% intervals. MASE divides each absolute error by the one-step naive error "
        "of its series in training. WAPE divides their sum by that of the absolute target values."
    )
    return ScoreTable(("model", "MASE", "WAPE"), rows, caption)


def build_series_table(scorecard: Scorecard) -> ScoreTable | None:
    """Return each model's MASE in the first `MAX_LISTED_SERIES` series, or None if there is no series score."""
    if not scorecard.series_scores:
        return None
    split = scorecard.series_scores[-1].split
    groups = groupby((score for score in scorecard.series_scores if score.split == split), lambda score: score.series)
    scores_by_series = [list(group) for _, group in islice(groups, MAX_LISTED_SERIES)]
    models = list(dict.fromkeys(score.model for score in scores_by_series[0]))
    rows = []
    for scores in scores_by_series:
        cells = {score.model: format_number(score.value) for score in scores if score.loss == "mase"}
        rows.append((scores[0].series, f"{scores[0].rows:,}", *(cells.get(model, "") for model in models)))
    caption = (
        f"Up to {MAX_LISTED_SERIES} series on {_format_split(split)}, "
        f"first those where {models[0]} does worst against {scorecard.naive_models[0]} in squared error."
    )
    return ScoreTable(("mase by series", "rows", *models), rows, caption)


def format_loss(score: ModelScore) -> str:
    """Return the loss, with its 95% interval if it has one."""
    interval = format_loss_interval(score)
    return format_number(score.value) + (f" ({interval})" if interval else "")


def format_loss_interval(score: ModelScore) -> str:
    """Return the 95% interval, or an empty string if there is none or its bounds print alike."""
    if score.low is None or score.high is None:
        return ""
    low, high = format_number(score.low), format_number(score.high)
    return f"{low} to {high}" if low != high else ""


def _format_split(split: str) -> str:
    return "the held-out rows" if split == POOLED_SPLIT else split
