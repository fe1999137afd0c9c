"""Groups, declared or inferred, that occur in both training and held-out rows."""

from collections.abc import Iterator

from msgspec.structs import replace

from leakcheck.analysis.overlap.cross_split import find_group_overlaps
from leakcheck.analysis.overlap.group_inference import InferredGroup, should_separate_inferred_group
from leakcheck.analysis.overlap.group_keys import GroupKey, PartKey
from leakcheck.analysis.overlap.group_search import GroupCandidate
from leakcheck.analysis.overlap.record import RecordSchema
from leakcheck.checks import check
from leakcheck.checks.data._comparisons import list_compared_segments, report_dropped_backtests
from leakcheck.checks.data._overlap import build_overlap_finding
from leakcheck.core.facts import InapplicableError, Lazy
from leakcheck.core.text import format_count, format_list
from leakcheck.findings import BarChartData, Examined, Finding, FlaggedRows, Skipped
from leakcheck.models.leak_impact import ImpactContext
from leakcheck.spec.model import Spec
from leakcheck.splits.backtests.plan import BacktestPlan
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.profile import Profile
lazy from leakcheck.models.overlap_impact import estimate_group_impact


@check("group-overlap")
def check_group_overlap(
    dataset: Dataset,
    spec: Spec,
    grouping: Grouping,
    profile: Lazy[Profile],
    inferred_group: Lazy[InferredGroup],
    record_schema: Lazy[RecordSchema],
    impact_context: Lazy[ImpactContext],
    backtest_plan: Lazy[BacktestPlan],
    alpha: float,
) -> Iterator[Finding | Examined | Skipped]:
    """Report the overlap of each declared group column, and of the best inferred group."""
    dataset.require_comparisons()  # Without held-out rows, the group search is unnecessary.
    if spec.predicts and not spec.predicts_new_groups:
        raise InapplicableError(f"`predicts: {spec.predicts}` allows a group to be in several splits")
    for name in grouping.columns:
        for finding in _report_overlaps(dataset, impact_context, GroupKey((name,))):
            yield _annotate_declared_finding(finding, spec)
        yield from _report_declared_coverage(name, dataset, profile.get())
    inferred = inferred_group.get()
    for finding in _report_inferred_groups(dataset, impact_context, inferred, alpha):
        yield replace(
            finding,
            severity="warning" if should_separate_inferred_group(grouping, spec) else "note",
            fix=f"{finding.fix}; if the model is meant for these same groups, say so with `predicts`",
        )
    if not grouping.columns:
        yield from _report_search_coverage(inferred, dataset, record_schema.get(), alpha)
    yield from report_dropped_backtests(backtest_plan)


def _report_inferred_groups(
    dataset: Dataset, impact_context: Lazy[ImpactContext], inferred: InferredGroup, alpha: float
) -> Iterator[Finding]:
    reported = set()
    if (candidate := inferred.candidate) and _is_significant_across_segments(candidate, alpha):
        for finding in _report_overlaps(dataset, impact_context, candidate.key):
            reported.add((finding.splits, finding.count))
            yield _annotate_inferred_finding(finding, candidate)
    if key := inferred.text_key:
        for finding in _report_overlaps(dataset, impact_context, key):
            # The candidate may be the id of the same text.
            if (finding.splits, finding.count) not in reported:
                explanation = f"{key.columns[0]} holds long texts that each recur in a few otherwise different rows"
                fix = f"split by {key.columns[0]}, as `leakcheck split` does"
                yield replace(finding, details=(explanation, *finding.details), fix=fix)


def _is_significant_across_segments(candidate: GroupCandidate, alpha: float) -> bool:
    return candidate.is_cross_segment and candidate.p_value < alpha


def _report_declared_coverage(name: str, dataset: Dataset, profile: Profile) -> Iterator[Examined | Skipped]:
    segment_ids = list_compared_segments(dataset)
    missing_count = profile.blank(name, segment_ids)
    yield Examined(dataset.size(segment_ids) - missing_count)
    if missing_count:
        yield Skipped(f"{format_count(missing_count, 'row')} with no {name}; fill in the missing values")


def _report_search_coverage(
    inferred: InferredGroup, dataset: Dataset, record_schema: RecordSchema, alpha: float
) -> Iterator[Examined | Skipped]:
    if not inferred.is_searched:
        yield Skipped(
            "no group is declared, and there are too few distinct rows or features to infer one; "
            "if rows share a person or site, set `group`",
            cause="undeclared",
        )
        return
    yield Examined(len(record_schema.reference_rows), total=record_schema.row_count)
    if uncompared_count := len(record_schema.uncompared_fields):
        yield Skipped(
            f"the search for an undeclared group used the {len(record_schema.fields)} most varied columns, and "
            f"{format_count(uncompared_count, 'other column')} only for ids of small groups with similar targets; "
            "if rows share a person or site, set `group`",
            cause="search-limit",
        )
    keys = [other.key for other in inferred.alternatives if _is_significant_across_segments(other, alpha)]
    if names := [key.columns[0] for key in keys if any(map(len, find_group_overlaps(dataset, key)))]:
        yield Skipped(
            f"only the clearest undeclared group was checked, and {format_list(names)} may also identify one; "
            "set `group`"
        )


def _report_overlaps(dataset: Dataset, impact_context: Lazy[ImpactContext], key: GroupKey) -> Iterator[Finding]:
    part, names = "part of " * isinstance(key, PartKey), format_list(key.columns)
    verbs = f"shares {part}its {names} with", f"share {part}their {names} with"
    for comparison, overlap in zip(dataset.require_comparisons(), find_group_overlaps(dataset, key), strict=True):
        if not len(overlap):
            continue
        flagged = FlaggedRows(overlap.positions, overlap.partner_positions)
        yield replace(
            build_overlap_finding(dataset, comparison, flagged, *verbs),
            columns=key.columns,
            details=(f"{format_count(overlap.group_count, 'group')} on both sides",),
            evidence={"shared_groups": overlap.group_count},
            exhibit=BarChartData(
                f"Rows of {comparison.held_out_name}, by their group",
                (f"also in {comparison.train_name}", "new"),
                {"rows": (len(overlap), dataset.size(comparison.held_out_segments) - len(overlap))},
            ),
            price=estimate_group_impact(impact_context.get(), comparison, key, "the shared groups"),
        )


def _annotate_declared_finding(finding: Finding, spec: Spec) -> Finding:
    hint = "if the model is meant for these same groups, set `predicts` to later-period or independent-rows"
    return finding if spec.predicts else replace(finding, details=(*finding.details, hint))


def _annotate_inferred_finding(finding: Finding, candidate: GroupCandidate) -> Finding:
    name, similarity = candidate.columns[0], f"its rows are similar in {format_list(candidate.similar_columns)}"
    if isinstance(key := candidate.key, PartKey):
        explanation = f"part of {name} acts as an id: {similarity}"
        fix = (
            f"use `leakcheck split`, or add the column `df[{name!r}].str.extract(r'{key.pattern}')`, "
            "declare it as `group` and split by it"
        )
    elif candidate.is_id:
        explanation = f"{name} acts as an id: {similarity}"
        fix = f"declare `group: {name}` and split by it"
    else:
        explanation = "these columns repeat together while others change, as one person's or site's would"
        fix = "add the id that these rows share and split by it, or use `leakcheck split`"
    evidence = {**finding.evidence, "closeness_of_features": round(candidate.feature_similarity, 2)}
    if candidate.target_similarity is not None:
        evidence["closeness_of_outcome"] = round(candidate.target_similarity, 2)
    return replace(finding, details=(explanation, *finding.details), fix=fix, evidence=evidence)
