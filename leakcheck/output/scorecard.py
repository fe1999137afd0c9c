"""Renders a scorecard as text and as JSON."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import msgspec

from leakcheck.core.grids import SECONDS_PER_DAY, to_datetime
from leakcheck.core.text import format_number
from leakcheck.output.forecast_tables import build_series_table, format_loss_interval
from leakcheck.output.formatting import escape_unprintable, format_prose
from leakcheck.output.json import serialize_result
from leakcheck.output.text import render_text
from leakcheck.output.text_table import align_columns
from leakcheck.results.result import Result
from leakcheck.results.scorecard import LossOverTime, Scorecard

# The secondary losses in the text table. Other classification losses restate the Brier score, and are only in JSON.
_SECONDARY_LOSSES = {"mse": ("rmse", "mae", "mase", "wape"), "brier": ("log_loss", "auc")}
_LOCKED_NOTE = "The test set is locked. When the audit passes and your model is final, open it with --unlock-holdout."


def serialize_scores(scorecard: Scorecard, result: Result) -> dict[str, Any]:
    """Return the JSON document of `leakcheck score`."""
    result_document = {key: value for key, value in serialize_result(result).items() if key not in ("splits", "inputs")}
    over_time = scorecard.over_time and [
        {"start": start, "rows": row_count, "losses": losses}
        for start, row_count, losses in _iter_periods(scorecard.over_time)
    ]
    return {
        "version": result_document["version"],
        "scores": msgspec.to_builtins(list(scorecard.scores)),
        "main_loss": scorecard.main_loss,
        "over_time": over_time,
        **({"series": msgspec.to_builtins(list(scorecard.series_scores))} if scorecard.naive_models else {}),
        "holdout_locked": scorecard.is_holdout_locked,
        "notes": list(scorecard.notes),
        **result_document,
    }


def render_scores(scorecard: Scorecard, result: Result, use_color: bool = False) -> str:
    """Return the loss tables and notes, followed by the findings."""
    blocks = [
        _render_score_table(scorecard),
        list(_render_period_table(scorecard)),
        _render_series_table(scorecard),
        [*scorecard.notes, *([_LOCKED_NOTE] if scorecard.is_holdout_locked else [])],
    ]
    tables = "".join("\n".join(map(format_prose, block)) + "\n\n" for block in blocks if block)
    return tables + render_text(result, use_color, is_verbose=True)


def _render_score_table(scorecard: Scorecard) -> list[str]:
    secondary_losses = [
        loss for loss in _SECONDARY_LOSSES[scorecard.main_loss] if any(score.loss == loss for score in scorecard.scores)
    ]
    lines = [("split", "model", "rows", scorecard.main_loss, "95% interval", *secondary_losses)]
    for split, scores in groupby(scorecard.scores, lambda score: score.split):
        scores_by_key = {(score.model, score.loss): score for score in scores}
        for index, main_score in enumerate(
            score for score in scores_by_key.values() if score.loss == scorecard.main_loss
        ):
            values = [
                format_number(score.value) if (score := scores_by_key.get((main_score.model, loss))) else ""
                for loss in secondary_losses
            ]
            lines.append(
                (
                    "" if index else split,
                    main_score.model,
                    f"{main_score.rows:,}",
                    format_number(main_score.value),
                    format_loss_interval(main_score),
                    *values,
                )
            )
    return align_columns(lines, "<<>><" + ">" * len(secondary_losses)) if scorecard.scores else []


def _render_series_table(scorecard: Scorecard) -> list[str]:
    if not (table := build_series_table(scorecard)):
        return []
    lines = [tuple(map(escape_unprintable, line)) for line in (table.header, *table.rows)]
    return [*align_columns(lines, "<" + ">" * (len(table.header) - 1)), table.caption]


def _render_period_table(scorecard: Scorecard) -> Iterator[str]:
    if scorecard.over_time and len(periods := list(_iter_periods(scorecard.over_time))) > 1:
        lines = [
            (
                f"{start:.15g}" if isinstance(start, float) else start,
                f"{row_count:,}",
                *map(format_number, losses.values()),
            )
            for start, row_count, losses in periods
        ]
        header = (
            f"{scorecard.main_loss} by {scorecard.over_time.period_name or 'time'}",
            "rows",
            *scorecard.over_time.losses,
        )
        yield from align_columns([header, *lines], "<" + ">" * (len(header) - 1))


def _iter_periods(over_time: LossOverTime) -> Iterator[tuple[str | float, int, dict[str, float]]]:
    """Yield the start, row count and losses of each non-empty period. A start is a local ISO time, or a number."""
    has_whole_days = all(edge % SECONDS_PER_DAY == 0 for edge in over_time.edges)
    for index, (edge, row_count) in enumerate(zip(over_time.edges, over_time.row_counts, strict=False)):
        losses = {model: loss for model, series in over_time.losses.items() if (loss := series[index]) is not None}
        start = to_datetime(edge).isoformat()[: 10 if has_whole_days else 19] if over_time.period_name else float(edge)
        if row_count:
            yield start, row_count, losses
