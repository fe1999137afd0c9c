"""Renders the Jinja templates of the report."""

import hashlib
from base64 import b64encode
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import override

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined
from jinja2.bccache import Bucket
from markupsafe import Markup

from leakcheck.core.text import format_count, format_list, format_percent
from leakcheck.core.version import VERSION
from leakcheck.findings import SEVERITY_RANKS, SKIPPED_SOURCE_RULE
from leakcheck.output import estimates, forecast_tables, formatting
from leakcheck.output.html import (
    cards,
    charts,
    estimate_charts,
    loss_charts,
    markup,
    name_lists,
    scatter,
    shift_charts,
    summary,
    time_charts,
)
from leakcheck.output.html.canvas import CHART_WIDTH, truncate_text
from leakcheck.results.result import Result
from leakcheck.spec import catalog

TEMPLATES_DIRECTORY = Path(import_module("leakcheck.templates").__path__[0])
MAX_PAGE_BYTES = 500_000
# The budgets are multiplied by the first of these with which the page fits.
BUDGET_SCALES = (1, 0.7, 0.4, 0.2, 0.05)
# The size limit of each list.
SECTION_BUDGETS_KB = {
    "cards": 135,
    "brief_cards": 35,
    "finding_list": 10,
    "card_names": 50,
    "row_names": 3,
    "row_additions": 7,
    "verified": 8,
    "time_series": 60,
    "columns": 75,
    "heatmap": 30,
    "column_names": 50,
    "names": 8,
    "losses": 16,
    "tracks": 14,
    "card_tracks": 8,
    "skipped": 12,
    "inputs": 8,
}


def render_html(result: Result) -> str:
    """Return `result` as a self-contained HTML page."""
    for budget_scale in BUDGET_SCALES:
        template = _create_environment(budget_scale).get_template("report.html")
        page = template.render(result=result, overview=result.overview)
        if len(page.encode(errors="replace")) < MAX_PAGE_BYTES:
            break
    return page


def take_within_budget[T](
    items: Iterable[T], macro: Callable[[T], Markup], section: str, fraction: float = 1, *, budget_scale: float
) -> list[tuple[T, Markup]]:
    """Return (item, markup) for the longest prefix of `items` that fits in `fraction` of the budget of `section`."""
    remaining_bytes, rendered = SECTION_BUDGETS_KB[section] * 1000 * fraction * budget_scale, []
    for item in items:
        markup = macro(item)
        if (remaining_bytes := remaining_bytes - len(markup.encode(errors="replace"))) < 0:
            break
        rendered.append((item, markup))
    return rendered


_FILTERS = (
    markup.escape_verbatim,
    markup.truncate_path,
    markup.render_inline_code,
    markup.render_message,
    markup.render_sentence,
    truncate_text,
    format_count,
    format_list,
    format_percent,
)


class _BytecodeCache(FileSystemBytecodeCache):
    @override
    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):  # A full temporary directory must not cost the report.
            super().dump_bytecode(bucket)


def _open_bytecode_cache() -> _BytecodeCache | None:
    """Return a cache in Jinja's private temporary directory, since compiling takes longer than rendering.

    Files in the package's own directory would outlast an uninstall, and then hide an editable install.
    """
    try:
        return _BytecodeCache(pattern=f"leakcheck.%s.{Path(__file__).stat().st_mtime_ns}.cache")
    except OSError, RuntimeError:  # The directory cannot be created, or belongs to another user.
        return None


@cache
def _create_environment(budget_scale: float) -> Environment:
    environment = Environment(
        bytecode_cache=_open_bytecode_cache(),
        loader=FileSystemLoader(TEMPLATES_DIRECTORY),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=markup.finalize_value,
        optimized=False,
    )
    style, chart_style, script = (
        (TEMPLATES_DIRECTORY / name).read_text(encoding="utf-8") for name in ("report.css", "charts.css", "report.js")
    )
    environment.filters |= {function.__name__: function for function in _FILTERS}
    environment.filters["take_within_budget"] = partial(take_within_budget, budget_scale=budget_scale)
    environment.globals |= {
        "cards": cards,
        "name_lists": name_lists,
        "charts": charts,
        "loss_charts": loss_charts,
        "estimates": estimates,
        "estimate_charts": estimate_charts,
        "formatting": formatting,
        "forecast_tables": forecast_tables,
        "scatter": scatter,
        "shift_charts": shift_charts,
        "time_charts": time_charts,
        "summaries": summary,
        "load_rule": catalog.load_rule,
        "style": Markup(style + chart_style),
        "script": Markup(script),
        "script_hash": b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "SEVERITY_RANKS": SEVERITY_RANKS,
        "SKIPPED_SOURCE_RULE": SKIPPED_SOURCE_RULE,
        "VERSION": VERSION,
        "CHART_WIDTH": CHART_WIDTH,
    }
    return environment
