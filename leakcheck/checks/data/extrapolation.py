"""The `extrapolation` rule: rows outside the support of the reference rows."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from leakcheck.analysis.shift.alignment import LevelAlignment
from leakcheck.analysis.shift.expansions import BasisExpansions
from leakcheck.analysis.shift.incidents.feature_counts import PeriodCounts
from leakcheck.analysis.shift.incidents.incident import Incident
from leakcheck.analysis.shift.joint_regions import MAX_CONSTRAINT_COLUMNS, JointRegions, find_joint_regions
from leakcheck.analysis.shift.loss_estimates import LossContext, estimate_out_of_support_loss
from leakcheck.analysis.shift.marginal_regions import Region, UnseenCategory, find_marginal_regions
from leakcheck.analysis.shift.marginals import Marginals
from leakcheck.analysis.shift.out_of_support import (
    MIN_TYPICAL_FRACTION,
    OutOfSupportRows,
    RegionCount,
    RegionTest,
    find_out_of_support_rows,
)
from leakcheck.analysis.shift.sample_pairs import SamplePair, SamplePairs
from leakcheck.analysis.shift.time_trends import find_time_trend
from leakcheck.analysis.shift.vectors import MAX_REFERENCE_VECTORS, IsolatedVectors, find_isolated_region
from leakcheck.checks import check
from leakcheck.checks.data._extrapolation_messages import (
    MAX_DETAILS,
    TREND_FIX,
    cite_farthest_rows,
    describe_counts,
    describe_region,
    describe_time_trend,
    explain_note,
    report_counters,
)
from leakcheck.checks.data._period_coverage import report_unscanned_rows
from leakcheck.checks.data._shift_coverage import report_column_limit, report_search_limit, report_skipped_folds
from leakcheck.checks.data._shift_messages import (
    build_scatter_chart,
    format_reference_name,
    format_split_pair,
    get_loss_name,
)
from leakcheck.core.facts import Lazy
from leakcheck.core.options import RunOptions
from leakcheck.core.text import format_count, format_number, format_percent, pluralize
from leakcheck.findings import Examined, Finding, FlaggedRows, ScatterChartData, Skipped
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Ints
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.profile import Profile
from leakcheck.tables.redaction import Redactor
lazy from leakcheck.analysis.shift.incidents.region_incidents import find_region_incidents
lazy from leakcheck.checks.data._incident_messages import describe_incident

# Above this expected rate, as for a postal code, unseen categories are listed only if their count is significant.
MAX_EXPECTED_UNSEEN_FRACTION = 0.02

# A region's count, with its p-value if that is significant.
type _RegionResult = tuple[RegionCount, float | None]


@check("extrapolation")
def check_extrapolation(
    sample_pairs: SamplePairs,
    dataset: Dataset,
    alignment: LevelAlignment,
    profile: Profile,
    redactor: Redactor,
    marginals: Lazy[Marginals],
    expansions: Lazy[BasisExpansions],
    period_counts: PeriodCounts,
    loss_context: LossContext,
    options: RunOptions,
    spec: Spec,
    alpha: float,
    min_share: float,
    min_overshoot: float,
) -> Iterator[Finding | Examined | Skipped]:
    """Report the out-of-support rows of deploy, or else of each held-out split, as a note unless significant."""
    pairs = [pair for pair in sample_pairs.primary_pairs if pair.split_pair.is_deploy] or sample_pairs.primary_pairs
    examined_segments = set[int]()
    yield from report_skipped_folds(pairs, dataset)
    for sample_pair in pairs:
        split_pair, segments = sample_pair.split_pair, sample_pair.split_pair.current_segments
        yield from report_counters(sample_pair, dataset, profile, alignment, redactor)
        vector_names = [column.name for column in sample_pair.features if column.kind == "vector"]
        vector_regions = {name: find_isolated_region(name, sample_pair, options.seed) for name in vector_names}
        yield from _report_vector_limits(vector_regions, sample_pair)
        marginal_regions = find_marginal_regions(sample_pair, dataset, profile)
        if not (marginal_regions := [*marginal_regions, *filter(None, vector_regions.values())]):
            if not vector_names:
                yield Skipped(
                    f"{format_split_pair(split_pair)} have no numeric or categorical feature in common",
                    cause="inapplicable",
                )
            continue
        examined_segments.update(segments)
        yield from report_unscanned_rows(sample_pair, period_counts, dataset)
        yield from report_column_limit(sample_pair, marginals.get())
        if sum(column.kind == "number" for column in sample_pair.features) > MAX_CONSTRAINT_COLUMNS:
            yield report_search_limit("linear constraints", MAX_CONSTRAINT_COLUMNS)
        joint_regions = find_joint_regions(expansions.get().by_sample_pair[sample_pair])
        yield from _report_joint_limits(joint_regions, sample_pair)
        regions = [*marginal_regions, *(joint_regions.regions if joint_regions else ())]
        outside = find_out_of_support_rows(regions, segments, dataset, alignment)
        # Alpha is divided equally among counts, distances and any periods.
        scanner = period_counts.get_scanner(sample_pair)
        test_alpha = alpha / len(pairs) / len(regions) / (3 if scanner else 2)
        pair_marginals = marginals.get().by_sample_pair[sample_pair]
        test = RegionTest(sample_pair, pair_marginals, dataset.size(segments), test_alpha, min_share, min_overshoot)
        incidents = find_region_incidents(scanner, outside, test) if scanner else {}
        results = [
            (count, incidents[index].run.p_value if index in incidents else test.find_significant_p_value(count))
            for index, count in enumerate(outside.region_counts)
            if count.row_count
        ]
        dated = max(incidents, key=lambda index: outside.region_counts[index].row_count, default=None)
        dated_region = None if dated is None else (outside.region_counts[dated].region, incidents[dated])
        reported = [(count, p_value) for count, p_value in results if p_value or not _is_expected(count.region)]
        if len(reported) < len(results):
            outside = find_out_of_support_rows([count.region for count, _ in reported], segments, dataset, alignment)
        if reported:
            finding = _build_finding(test, spec.time, outside, reported, dataset, redactor, loss_context)
            yield _add_period(finding, *dated_region, redactor, options.seed) if dated_region else finding
    yield Examined(dataset.size(examined_segments))


def _add_period(finding: Finding, region: Region, incident: Incident, redactor: Redactor, seed: int) -> Finding:
    description = describe_incident(incident, seed)
    finding = description.add_to_finding(finding)
    detail = f"{describe_region(region, redactor)} mainly {description.period_phrase}"
    return replace(finding, details=(detail, *finding.details))


def _report_joint_limits(regions: JointRegions | None, sample_pair: SamplePair) -> Iterator[Skipped]:
    if regions is None and len(sample_pair.features) > 1:
        reference_name = format_reference_name(sample_pair.split_pair)
        reason = f"there are too few rows or groups in {reference_name} to check combinations of values"
        yield Skipped(reason, cause="search-limit")
    elif regions and regions.omitted_pair_count:
        yield Skipped(
            f"empty regions were not sought in {format_count(regions.omitted_pair_count, 'less dependent pair')} of "
            "columns; to search those, list the others under `not_features`",
            cause="search-limit",
        )


def _report_vector_limits(regions: Mapping[str, IsolatedVectors | None], sample_pair: SamplePair) -> Iterator[Skipped]:
    reference_name = format_reference_name(sample_pair.split_pair)
    for name, region in regions.items():
        if region is None:
            reason = f"{name} has too few distinct vectors or groups in {reference_name} to estimate their density"
            yield Skipped(reason, columns=(name,))
        elif sample_pair.design.sample_sizes[0] > MAX_REFERENCE_VECTORS:
            reason = f"the density of {name} was estimated on {MAX_REFERENCE_VECTORS:,} rows of {reference_name}"
            yield Skipped(reason, is_sampling=True, columns=(name,))


def _is_expected(region: Region) -> bool:
    return isinstance(region, UnseenCategory) and region.expected_fraction > MAX_EXPECTED_UNSEEN_FRACTION


def _build_finding(
    test: RegionTest,
    time_column: str | None,
    outside: OutOfSupportRows,
    results: Sequence[_RegionResult],
    dataset: Dataset,
    redactor: Redactor,
    loss_context: LossContext,
) -> Finding:
    sample_pair, split_pair, row_count = test.sample_pair, test.sample_pair.split_pair, len(outside.positions)
    fraction = row_count / dataset.size(split_pair.current_segments)
    find_trend = partial(find_time_trend, sample_pair=sample_pair, time_column=time_column)
    # A steady trend takes deploy outside with certainty, however few independent periods there are.
    min_trend_rows = MIN_TYPICAL_FRACTION * test.current_row_count if split_pair.is_deploy else np.inf
    significant = [
        (count, p_value)
        for count, p_value in results
        if p_value or (count.row_count >= min_trend_rows and (trend := find_trend(count.region)) and trend.is_steady)
    ]
    ranked = sorted(significant or results, key=lambda result: (-result[0].row_count, -result[0].max_distance))
    if not significant:
        ranked.sort(key=lambda result: not test.is_far(result[0]))
    counts = [count for count, _ in ranked]
    trending = [count for count in counts[: MAX_DETAILS if significant else 1] if find_trend(count.region)]
    clause, fix = ("", None) if significant else explain_note(counts, fraction, test)
    message = (
        f"{format_count(row_count, 'row')} of {split_pair.current_name} ({format_percent(fraction)}) "
        f"{pluralize(row_count, 'lies', 'lie')} outside the values seen in {format_reference_name(split_pair)}"
    )
    loss_details, loss_evidence = (
        _describe_loss(sample_pair, outside.positions, loss_context) if significant else ((), {})
    )
    details = [*describe_counts(counts, outside, redactor), cite_farthest_rows(outside, dataset)]
    reasons = np.array(
        [describe_region(count.region, redactor) if count.row_count else "" for count in outside.region_counts], object
    )
    return Finding(
        message if significant else f"{message}, {clause}",
        severity="error" if significant else "note",
        location=dataset.get_split_location(split_pair.splits[-1]),
        splits=split_pair.splits,
        columns=tuple(dict.fromkeys(name for count in counts for name in count.region.columns)),
        count=row_count,
        details=(*details, *map(describe_time_trend, trending), *loss_details),
        fix=TREND_FIX.format(name=counts[0].region.columns[0]) if trending and trending[0] is counts[0] else fix,
        evidence={
            "share": fraction,
            "regions": [_build_evidence(count, p_value, redactor) for count, p_value in ranked],
            **({"grows_with_time": [count.region.columns[0] for count in trending]} if trending else {}),
            **loss_evidence,
        },
        exhibit=_build_region_chart(counts[0].region, sample_pair, redactor) if significant else None,
        flagged=FlaggedRows(outside.positions, reasons=reasons[outside.region_indices], distances=outside.distances),
    )


def _describe_loss(
    sample_pair: SamplePair, positions: Ints, loss_context: LossContext
) -> tuple[tuple[str, ...], dict[str, object]]:
    """Return the details and evidence for the loss on the rows at `positions`. Both are empty without an estimate."""
    if not (losses := estimate_out_of_support_loss(loss_context, sample_pair, positions)):
        return (), {}
    inside_loss, outside_loss = losses
    loss_name = get_loss_name(loss_context.target.get())
    detail = (
        f"the reference model's {loss_name} is {format_number(outside_loss)} on these rows, "
        f"and {format_number(inside_loss)} on the others"
    )
    return (detail,), {"loss": {"loss": loss_name, "inside": inside_loss, "outside": outside_loss}}


def _build_region_chart(region: Region, sample_pair: SamplePair, redactor: Redactor) -> ScatterChartData | None:
    if len(region.columns) < 2:
        return None
    is_current = sample_pair.design.is_current
    is_outside = is_current & region.contains_rows(sample_pair)
    series_masks = {format_reference_name(sample_pair.split_pair): ~is_current, "outside": is_outside}
    return build_scatter_chart(region.columns, series_masks, sample_pair, redactor)


def _build_evidence(count: RegionCount, p_value: float | None, redactor: Redactor) -> dict[str, object]:
    return {
        "columns": list(count.region.columns),
        "reason": describe_region(count.region, redactor),
        "rows": count.row_count,
        "usual_share": count.region.expected_fraction,
        "farthest": count.max_distance,
        **({"p_value": p_value} if p_value else {}),
    }
