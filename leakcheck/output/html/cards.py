"""The contents of a finding's card, apart from the charts."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from operator import not_

from msgspec import Struct

from leakcheck.core.text import format_list, format_number
from leakcheck.findings import SEVERITY_RANKS, BarChartData, Finding, Location, PipelineDiagram, RowPairTable
from leakcheck.output.formatting import isolate_right_to_left
from leakcheck.output.html.canvas import truncate_text
from leakcheck.output.html.markup import escape_verbatim
from leakcheck.results.overview import ColumnSummary, Overview, PeriodSeries
from leakcheck.spec.model import REASON_PLACEHOLDER
from leakcheck.spec.quoting import quote_yaml, quote_yaml_list

MAX_TOP_CARDS = 4
MAX_DISTRIBUTIONS = 4
# Further details, and further lines of code, are collapsed.
MAX_SHOWN_LINES = 12
# A smaller change in the missing fraction is reported only as text.
MIN_MISSING_FRACTION_CHANGE = 0.03
MAX_PAIR_COLUMNS = 14
# If at least this many columns match in every pair, they share one table row.
MIN_COLUMNS_TO_COLLAPSE = 4
# Characters of source code before the highlighted range.
MAX_CONTEXT_LENGTH = 160


class FindingCard(Struct, frozen=True):
    """A finding, with its 1-based number on the page."""

    number: int
    finding: Finding
    # The count of earlier findings of the same rule, and the number of that rule's first finding.
    index_in_rule: int
    first_number_in_rule: int


class CodeLine(Struct, frozen=True):
    """A source line, divided around its highlighted range."""

    location: Location
    before: str
    highlighted: str
    after: str
    is_primary: bool


def build_cards(findings: Sequence[Finding]) -> list[FindingCard]:
    """Number `findings` in order."""
    counts_by_rule: Counter[str] = Counter()
    first_numbers: dict[str, int] = {}
    cards = []
    for number, finding in enumerate(findings, 1):
        cards.append(
            FindingCard(number, finding, counts_by_rule[finding.rule], first_numbers.setdefault(finding.rule, number))
        )
        counts_by_rule[finding.rule] += 1
    return cards


def select_top_cards(cards: Iterable[FindingCard]) -> list[FindingCard]:
    """Return the most severe cards for the summary, preferring distinct rules within a severity."""
    ranked = sorted(cards, key=lambda card: (-SEVERITY_RANKS[card.finding.severity], card.index_in_rule))
    return sorted(ranked[:MAX_TOP_CARDS], key=lambda card: card.number)


def partition_code_lines(lines: Sequence[CodeLine]) -> tuple[list[CodeLine], list[CodeLine]]:
    """Return the lines to show, which include the primary one, and the lines to collapse."""
    is_shown = [index < MAX_SHOWN_LINES or line.is_primary for index, line in enumerate(lines)]
    return list(compress(lines, is_shown)), list(compress(lines, map(not_, is_shown)))


def select_distributions(finding: Finding, overview: Overview | None) -> list[ColumnSummary]:
    """Return the distributions of a finding's columns, if it compares splits and has no chart of its own."""
    if overview is None or finding.exhibit or len(finding.splits) < 2:
        return []
    if finding.incident_periods and finding.rule != "extrapolation":
        return []  # The whole split's distribution would dilute the incident.
    return _select_flagged(
        finding, [column for column in overview.columns if finding.splits[-1] in column.missing_fractions]
    )


def build_missing_bars(column: ColumnSummary) -> BarChartData | None:
    """Return bars of the missing fraction per split, which a histogram cannot show, if it has changed."""
    if max(column.missing_fractions.values()) - min(column.missing_fractions.values()) < MIN_MISSING_FRACTION_CHANGE:
        return None
    series = {split: (fraction,) for split, fraction in column.missing_fractions.items()}
    return BarChartData(f"Rows in which {column.name} is missing", ("missing",), dict(series), is_fraction=True)


def select_period_series(finding: Finding, overview: Overview | None) -> list[PeriodSeries]:
    """Return the time series for a shift within one split, such as between backtests."""
    time_overview = overview and overview.time_overview
    if not time_overview or finding.exhibit or len(finding.splits) > 1 or not finding.rule.endswith("-shift"):
        return []
    return _select_flagged(finding, [*reversed(time_overview.targets), *time_overview.features])


def _select_flagged[T: (ColumnSummary, PeriodSeries)](finding: Finding, summaries: Sequence[T]) -> list[T]:
    by_name = {
        summary.source_name if isinstance(summary, ColumnSummary) else summary.name: summary for summary in summaries
    }
    return [by_name[name] for name in finding.columns if name in by_name][:MAX_DISTRIBUTIONS]


def build_code_lines(finding: Finding) -> list[CodeLine]:
    """Return the finding's source lines in file order, unless a pipeline diagram already shows them."""
    if isinstance(finding.exhibit, PipelineDiagram):
        return []
    locations = [location for location in (finding.location, *finding.related) if location.source and location.line]
    locations.sort(
        key=lambda location: (location.path != finding.location.path, location.cell or 0, location.line or 0)
    )
    return [_build_code_line(location, is_primary=location is finding.location) for location in locations]


def _build_code_line(location: Location, is_primary: bool) -> CodeLine:
    source = location.source or ""
    start = location.column - 1 if location.column else len(source) - len(source.lstrip())
    end = location.end_column - 1 if location.end_column else len(source)
    before = source[:start].lstrip()
    before = before if len(before) <= MAX_CONTEXT_LENGTH else f"…{before[-MAX_CONTEXT_LENGTH:]}"
    before, highlighted, after = map(escape_verbatim, (before, source[start:end], source[end:]))
    return CodeLine(location, before, highlighted, after, is_primary)


def build_pair_table_rows(table: RowPairTable) -> tuple[list[tuple[str, int]], int]:
    """Return the (label, column index) of each table row, and the count of omitted columns."""
    names, indices = [truncate_text(name, 40) for name in table.columns], range(len(table.columns))
    matching = [index for index in indices if all(pair.agreement[index] == "same" for pair in table.pairs)]
    if len(matching) < MIN_COLUMNS_TO_COLLAPSE or any(pair.values for pair in table.pairs):
        matching = []
    other_rows = [(names[index], index) for index in sorted(set(indices) - set(matching))]
    collapsed_rows = (
        [(format_list([names[index] for index in matching], MAX_PAIR_COLUMNS), matching[0])] if matching else []
    )
    return collapsed_rows + other_rows[:MAX_PAIR_COLUMNS], len(other_rows[MAX_PAIR_COLUMNS:])


def build_accept_snippet(finding: Finding) -> tuple[str, str]:
    """Return an instruction, and the comment or YAML that accepts `finding`."""
    location = finding.location
    if location.line and not (location.path or "").endswith((".yaml", ".yml")) and not finding.splits:
        instruction = "Put this at the end of the highlighted line, and write your reason after it."
        return instruction, f"# leakcheck: ignore[{finding.rule}]"
    filters = {"columns": finding.columns, "splits": finding.splits}
    lines = [f"{key}:{_format_yaml_sequence(names)}" for key, names in filters.items() if names]
    entry = "\n    ".join([f"rule: {finding.rule}", *lines, f"reason: {REASON_PLACEHOLDER}"])
    instruction = (
        "Add this to the end of the spec, after any other `accept` block. "
        "The `reason` is a placeholder: the finding stands until you replace it."
    )
    # The final newline lets a second block be pasted directly after it.
    return instruction, f"accept:\n  - {entry}\n"


def _format_yaml_sequence(names: Sequence[str]) -> str:
    """Return the value of a key in an `accept` entry. On one line, right-to-left names would display in reverse."""
    if isolate_right_to_left(text := quote_yaml_list(names)) == text:
        return f" {text}"
    return "".join(f"\n      - {quote_yaml(name)}" for name in names)


def iter_evidence_values(finding: Finding) -> Iterator[tuple[str, str]]:
    """Yield a label and the formatted value for each scalar in `finding.evidence`."""
    for key, value in finding.evidence.items():
        scalar = finding.evidence_texts.get(key, value.tolist() if hasattr(value, "tolist") else value)
        if isinstance(scalar, float) and scalar == scalar:
            yield key.replace("_", " "), format_number(scalar)
        elif isinstance(scalar, bool | str):
            yield key.replace("_", " "), str(scalar)
        elif isinstance(scalar, int):
            yield key.replace("_", " "), f"{scalar:,}"
