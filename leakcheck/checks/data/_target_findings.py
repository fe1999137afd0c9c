"""Builds the findings of target leaks, with their score inflation, chart and fix."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from leakcheck.analysis.target.leaks import SubgroupLeak, TargetLeak
from leakcheck.analysis.target.text_leaks import TextLeak, TextLeakSearch
from leakcheck.checks.data._finding_limits import split_ranked_items
from leakcheck.checks.data._target_values import SampleValueFormatter
from leakcheck.checks.data._text_leaks import estimate_text_impact
from leakcheck.core.facts import Lazy
from leakcheck.core.text import format_count, format_list, format_percent
from leakcheck.findings import BarChartData, Finding, LeakImpact
from leakcheck.models.leak_impact import MAX_IMPACT_ESTIMATES, ImpactContext
from leakcheck.spec.model import Spec
from leakcheck.tables.dataset import Dataset
lazy from leakcheck.checks.data._target_charts import MAX_CHART_BARS, build_leak_chart
lazy from leakcheck.checks.data._target_messages import describe_leak, format_formula
lazy from leakcheck.models.feature_impact import estimate_feature_impact

# Further leaks share the last finding, so that a wide table does not flood the report.
MAX_FINDINGS = 5
# The clauses of these kinds give their own row count.
KINDS_WITH_EXTENT = ("state", "near copy", "phrase", "number", "segment", "class fill")
IMPUTATION_FIX = "impute without the target, inside the model's pipeline, or leave the values missing"
DECLARE_OR_DROP_FIX = (
    "if it identifies subjects, sites or periods, declare it as `group` or `time` and split by it; "
    "if it was derived from the target, or the target from it, drop it"
)
REMOVE_FROM_TEXT_FIX = (
    "remove that part of the text if it is written after the prediction is made, "
    "or else list the column under `known_in_advance`"
)


def report_leaks(
    leaks: Iterable[TargetLeak], formatter: SampleValueFormatter, dataset: Dataset, impact_context: Lazy[ImpactContext]
) -> Iterator[Finding]:
    """Yield at most `MAX_FINDINGS` findings, the most significant leak first."""
    ranked = sorted(leaks, key=lambda leak: leak.log_p_value)
    separate, remaining = split_ranked_items(ranked, MAX_FINDINGS)
    for rank, leak in enumerate(separate):
        finding = _build_finding(leak, formatter, _estimate_impact(ranked, rank, impact_context.get()))
        yield _locate_finding(finding, dataset)
    if columns := list_leak_columns(remaining):
        finding = Finding(
            f"{format_count(len(columns), 'more column')} leak {formatter.sample.target.name}: {format_list(columns)}",
            columns=columns,
            evidence={"claims": [describe_leak(formatter, leak) for leak in remaining]},
        )
        yield _locate_finding(finding, dataset)


def report_text_leaks(
    text_leaks: Iterable[tuple[TextLeakSearch, TextLeak]],
    formatter: SampleValueFormatter,
    dataset: Dataset,
    impact_context: Lazy[ImpactContext],
) -> Iterator[Finding]:
    """Yield one finding for each text column with a leak."""
    for rank, (search, text_leak) in enumerate(text_leaks):
        impact = estimate_text_impact(search, text_leak, impact_context) if rank < MAX_IMPACT_ESTIMATES else None
        yield _locate_finding(_build_text_finding(search, text_leak.leak, formatter, impact), dataset)


def _build_text_finding(
    search: TextLeakSearch, leak: TargetLeak, formatter: SampleValueFormatter, impact: LeakImpact | None
) -> Finding:
    finding = _build_finding(leak, formatter, impact)
    is_hidden = leak.kind == "phrase" and not formatter.redactor.can_show_columns(search.name)
    return replace(
        finding,
        count=finding.count if len(search.sample) == len(formatter.sample) else None,
        details=("`--show-values` shows the words",) if is_hidden else (),
        fix=REMOVE_FROM_TEXT_FIX,
    )


def report_important_features(
    importances: dict[str, float], spec: Spec, dataset: Dataset, min_importance: float
) -> Iterator[Finding]:
    """Yield a note on the features with at least `min_importance`, if there are any."""
    important = {
        name: importance
        for name, importance in importances.items()
        if importance >= min_importance and name not in spec.known_in_advance
    }
    if important:
        names, values = zip(*list(importances.items())[:MAX_CHART_BARS], strict=True)
        finding = Finding(
            f"a simple model of {spec.target} gives a high feature importance to {format_list(list(important))}",
            severity="note",
            columns=tuple(important),
            fix="check that it is known when the prediction is made, then list it under `known_in_advance`",
            evidence={"kind": "reliance", "reliance": important},
            exhibit=BarChartData("Feature importance", names, {"development rows": values}, is_fraction=True),
        )
        yield _locate_finding(finding, dataset)


def _build_finding(leak: TargetLeak, formatter: SampleValueFormatter, impact: LeakImpact | None) -> Finding:
    is_sampled = len(formatter.sample) != formatter.sample.development.population_size
    message = describe_leak(formatter, leak)
    if leak.kind not in KINDS_WITH_EXTENT:
        rows = format_count(leak.row_count, "sampled development row" if is_sampled else "development row")
        extent = (
            "all" if leak.match_count == leak.row_count else f"{format_percent(leak.match_count / leak.row_count)} of"
        )
        message += f" in {extent} {rows}"
    evidence = {"kind": leak.kind, "rows_checked": leak.row_count, "rows_agreeing": leak.match_count}
    formula, columns = format_formula(formatter, leak), leak.columns
    segment: dict[str, object] = {}
    if isinstance(leak.relation, SubgroupLeak):
        columns += (leak.relation.subgroup.column.name,)
        segment = {"segment": {"column": columns[-1], "condition": formatter.format_subgroup(leak.relation.subgroup)}}
    return Finding(
        message,
        columns=columns,
        count=None if is_sampled else leak.match_count,
        details=tuple(
            f"this is the component of {name} at index {index}"
            for name, index in formatter.sample.components.items()
            if name in leak.columns
        ),
        evidence=evidence | ({"formula": formula} if formula else {}) | segment,
        price=impact,
        exhibit=build_leak_chart(formatter, leak),
        fix=DECLARE_OR_DROP_FIX if leak.is_design_column else IMPUTATION_FIX if leak.kind == "class fill" else None,
    )


def _estimate_impact(ranked: Sequence[TargetLeak], rank: int, context: ImpactContext) -> LeakImpact | None:
    """Return the score inflation of `ranked[rank]`.

    Leaks are redundant with each other, so the first is estimated with all of them removed. A later one has an
    estimate only if the others do not mask it.
    """
    if rank == 0:
        return estimate_feature_impact(context, list_leak_columns(ranked))
    impact = estimate_feature_impact(context, ranked[rank].columns) if rank < MAX_IMPACT_ESTIMATES else None
    return impact if impact and impact.low > 0 else None


def list_leak_columns(leaks: Iterable[TargetLeak]) -> tuple[str, ...]:
    """Return the distinct columns of `leaks`, in order."""
    return tuple(dict.fromkeys(name for leak in leaks for name in leak.columns))


def _locate_finding(finding: Finding, dataset: Dataset) -> Finding:
    """Return `finding`, attributed to the development splits."""
    layout = dataset.layout
    splits = tuple(dict.fromkeys(layout.segments[segment_id].split for segment_id in layout.development_segments))
    return replace(finding, location=dataset.get_split_location("train"), splits=splits)
