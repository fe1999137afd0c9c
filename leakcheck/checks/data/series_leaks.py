"""Features whose saved values equal a window, shift or calendar statistic that reads values not yet known."""

from collections.abc import Iterator, Sequence
from math import log

from msgspec import Struct
from msgspec.structs import replace

from leakcheck.analysis.temporal.series.definitions import CalendarDefinition, LeakCause, SeriesLeak
from leakcheck.analysis.temporal.series.leaks import MIN_CONSECUTIVE_ROWS, SeriesLeaks
from leakcheck.checks import check
from leakcheck.checks.data._finding_limits import split_ranked_items
from leakcheck.core.facts import InapplicableError, Lazy, fact
from leakcheck.core.text import format_count, format_list, format_percent
from leakcheck.findings import CheckReport, Examined, Finding, FlaggedRows, LeakImpact, Skipped
from leakcheck.models.leak_impact import ImpactContext
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import subsample_evenly
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.row_references import locate_rows
from leakcheck.tables.target import Target
from leakcheck.tables.time_columns import TimeColumn, TimeColumns
lazy from leakcheck.analysis.temporal.series.grids import MAX_WIDTH
lazy from leakcheck.analysis.temporal.series.later_features import MAX_SOURCES
lazy from leakcheck.analysis.temporal.series.target_search import MAX_VALUE_SCREENED_FEATURES
lazy from leakcheck.checks.data._series_messages import build_evidence_chart, describe_leak
lazy from leakcheck.models.feature_impact import estimate_feature_impact

# Further features of one cause share the last finding, so that a wide table does not flood the report.
MAX_FINDINGS = 5

_FIXES: dict[LeakCause, str] = {
    "own-target": "compute it from earlier rows only, for example with shift(1) before the window",
    "later-target": "compute it from earlier rows only: a positive shift, then a trailing window",
    "recent-target": "shift {source} by at least the horizon, {horizon}, before computing it",
    "later-feature": (
        "use a trailing window or a backward difference; "
        "or, if later values of {source} are known at the time, list it under `known_in_advance`"
    ),
}
_CALENDAR_FIX = "use the previous period's value, or learn it from the training rows only"


class SeriesReporter(Struct, frozen=True):
    """The facts that both rules' findings are built from."""

    result: SeriesLeaks
    time_column: TimeColumn
    dataset: Dataset
    spec: Spec
    redactor: Lazy[Redactor]
    impact_context: Lazy[ImpactContext]

    def report_coverage(self) -> Iterator[Examined | Skipped]:
        """Report the rows that were searched."""
        result = self.result
        if not result.searched_count:
            raise InapplicableError(
                f"the series are too short: {MIN_CONSECUTIVE_ROWS} rows must follow another row of their series"
            )
        yield Examined(result.searched_count, "dated row", result.dated_count)
        if undated_count := int(self.dataset.segment_sizes.sum()) - result.dated_count:
            yield Skipped(f"{format_count(undated_count, 'row')} with {self.time_column.describe_missing()}")
        if result.untried_keys:
            yield Skipped(
                f"windows were not sought within each {format_list(result.untried_keys)}; "
                "if one of these identifies a series, set `group`",
                cause="undeclared",
            )
        if names := result.vector_names:
            yield Skipped(
                f"the components of {format_list(names)} were not compared with windows; store them as columns",
                columns=names,
                cause="search-limit",
            )
        if count := result.unscreened_count:
            yield Skipped(
                f"{format_count(count, 'feature')} beyond the {MAX_VALUE_SCREENED_FEATURES} likeliest were compared "
                "with windows of the target only by the directions of their changes; "
                "to compare their values, list others under `not_features`",
                cause="search-limit",
            )

    def report_leaks(self, cause: LeakCause, alpha: float) -> Iterator[Finding]:
        """Report the significant leaks of `cause`. They mask each other, so the first has the joint inflation."""
        known = set(self.spec.known_in_advance) if cause == "later-feature" else set()
        leaks = [
            leak
            for leak in self.result.leaks
            if leak.cause == cause and leak.log_p_value <= log(alpha) and known.isdisjoint([leak.feature, leak.source])
        ]
        if not leaks:
            return
        impact = estimate_feature_impact(self.impact_context.get(), [leak.feature for leak in leaks])
        separate, remaining = split_ranked_items(leaks, MAX_FINDINGS)
        for index, leak in enumerate(separate):
            yield self._build_finding(leak, None if index else impact)
        if remaining:
            yield self._combine_findings(remaining)

    def _build_finding(self, leak: SeriesLeak, impact: LeakImpact | None) -> Finding:
        definition, match_count = describe_leak(leak, self.time_column), len(leak.positions)
        rows = format_count(leak.compared_count, "sampled row" if leak.is_sampled else "row")
        extent = (
            "all" if match_count >= leak.compared_count else f"{format_percent(match_count / leak.compared_count)} of"
        )
        details = [f"this holds in {extent} {rows}"]
        if leak.cause == "recent-target":
            details = [f"in {extent} {rows}, that is more recent than the horizon of {self.spec.horizon} allows"]
        if undeclared := [name for name in leak.key if name not in self.spec.group]:
            details.append(f"the series were inferred from {format_list(undeclared)}, which `group` does not list")
        fix = _CALENDAR_FIX if isinstance(leak.definition, CalendarDefinition) else _FIXES[leak.cause]
        splits = tuple(dict.fromkeys(locate_rows(self.dataset, subsample_evenly(leak.positions, 1000)).split))
        splits = tuple(split for split in self.dataset.layout.splits if split in splits)
        can_show = self.redactor.get().can_show_columns(leak.feature, leak.source)
        return Finding(
            definition,
            severity="warning" if leak.cause == "later-feature" else "error",
            location=self.dataset.get_split_location(splits[0]),
            splits=splits,
            columns=(leak.feature,),
            count=None if leak.is_sampled else match_count,
            details=tuple(details),
            fix=fix.format(source=leak.source, horizon=self.spec.horizon),
            evidence={
                "kind": leak.cause,
                "source": leak.source,
                "series": list(leak.key),
                "statistic": leak.definition.statistic,
                "rows_checked": leak.compared_count,
                "rows_agreeing": match_count,
            },
            price=impact,
            exhibit=build_evidence_chart(leak) if can_show else None,
            flagged=FlaggedRows(leak.positions),
        )

    def _combine_findings(self, leaks: Sequence[SeriesLeak]) -> Finding:
        names = tuple(leak.feature for leak in leaks)
        return replace(
            self._build_finding(leaks[0], None),
            message=f"{format_count(len(names), 'more feature')} read unknown values: {format_list(names)}",
            columns=names,
            count=None,
            details=(),
            evidence={"claims": [describe_leak(leak, self.time_column) for leak in leaks]},
            exhibit=None,
            flagged=None,
        )


@fact
def build_series_reporter(
    time_columns: TimeColumns,
    result: SeriesLeaks,
    dataset: Dataset,
    spec: Spec,
    redactor: Lazy[Redactor],
    impact_context: Lazy[ImpactContext],
) -> SeriesReporter:
    """Raises `UnavailableError` without `time`."""
    return SeriesReporter(result, time_columns.require_time(), dataset, spec, redactor, impact_context)


@check("target-in-features")
def check_own_target_in_window(reporter: SeriesReporter, target: Target, alpha: float) -> Iterator[CheckReport]:
    """Report the features that are computed from the row's own target and from other rows'."""
    yield from reporter.report_leaks("own-target", alpha)
    yield from reporter.report_coverage()


@check("look-ahead")
def check_later_rows_in_window(reporter: SeriesReporter, spec: Spec, alpha: float) -> Iterator[CheckReport]:
    """Report the features that are computed from later rows, or from targets within `horizon`."""
    for cause in ("later-target", "recent-target", "later-feature"):
        # The check of source tables has the other half of the rule's error rate.
        yield from reporter.report_leaks(cause, alpha / 2)
    yield from reporter.report_coverage()
    if count := reporter.result.unsearched_source_count:
        yield Skipped(
            f"windows over later rows were sought for the target and {MAX_SOURCES} features, but not for the other "
            f"{count:,}; audit those by listing some under `not_features`"
        )
    if (step_count := reporter.result.horizon_steps) > MAX_WIDTH:
        yield Skipped(
            f"`horizon` spans {step_count:,} steps of a series, and windows that end over {MAX_WIDTH} steps earlier "
            "were not sought; check the code, or audit at a coarser interval"
        )
    if spec.horizon and not reporter.time_column.is_datetime:
        yield Skipped(f"`horizon` does not apply to the plain numbers in {spec.time}; set `read.date_format`")
