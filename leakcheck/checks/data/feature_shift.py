"""The `feature-shift` rule: a change in the marginal distribution of a feature."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby

from msgspec import Struct

from leakcheck.analysis.shift.content import compare_contents
from leakcheck.analysis.shift.cycles import find_pooled_shifts, is_time_field
from leakcheck.analysis.shift.incidents.feature_counts import PeriodCounts
from leakcheck.analysis.shift.incidents.marginal_incidents import MarginalIncidents, find_marginal_incidents
from leakcheck.analysis.shift.loss_estimates import LossContext
from leakcheck.analysis.shift.marginals import MISSING_FLAG, Aspect, Marginal, Marginals
from leakcheck.analysis.shift.sample_pairs import SamplePair, SamplePairs
from leakcheck.analysis.shift.subgroups.localization import SUBGROUP_ALPHA_FRACTION
from leakcheck.analysis.shift.subgroups.marginal_shifts import FeatureSubgroupShifts
from leakcheck.analysis.shift.vocabulary import WordChange
from leakcheck.checks import check
from leakcheck.checks.data._deploy_scores import DeployScores
from leakcheck.checks.data._finding_limits import split_ranked_items
from leakcheck.checks.data._period_coverage import report_unscanned_content, report_unscanned_rows
from leakcheck.checks.data._shift_coverage import (
    count_examined_rows,
    report_content_limits,
    report_low_power,
    report_pooled_categories,
    report_skipped_columns,
    report_skipped_folds,
)
from leakcheck.checks.data._shift_messages import (
    INCONCLUSIVE_SHIFT_FIX,
    describe_importance,
    describe_marginal_shift,
    describe_row_dependence,
    describe_word_changes,
    format_reference_name,
    format_split_pair,
)
from leakcheck.checks.data._subgroup_messages import merge_feature_subgroups
from leakcheck.core.facts import Lazy, UnavailableError
from leakcheck.core.options import RunOptions
from leakcheck.core.text import format_count, format_list, pluralize
from leakcheck.findings import Examined, Finding, ScoreEstimate, Skipped
from leakcheck.stats.histogram_tests import ShiftTestResult
from leakcheck.stats.interval_scan import MIN_RATE_CHANGE, ShiftSize
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.time_columns import TimeColumns
lazy from leakcheck.analysis.shift.fault_confirmation import find_data_faults
lazy from leakcheck.checks.data._fault_messages import mark_data_fault
lazy from leakcheck.checks.data._feature_incidents import iter_incident_findings
lazy from leakcheck.checks.data._loss_messages import add_loss_estimate

# With more shifted columns than this, the last finding lists all the remaining ones.
MAX_FINDINGS = 8
# A rate of missing values that changes by `min_ratio` must also change by this fraction of the rows.
MIN_MISSING_RATE_CHANGE = 0.02
# A category of this fraction of the rows counts if it vanishes.
MIN_VANISHED_FRACTION = 0.01


class _FeatureShift(Struct, frozen=True):
    """A shift that would be significant for independent rows. `is_significant` allows for the design effect."""

    sample_pair: SamplePair
    marginal: Marginal
    test_result: ShiftTestResult
    is_significant: bool
    word_changes: tuple[WordChange, ...]


@check("feature-shift")
def check_feature_shift(
    sample_pairs: SamplePairs,
    marginals: Marginals,
    subgroup_shifts: FeatureSubgroupShifts,
    period_counts: PeriodCounts,
    dataset: Dataset,
    time_columns: Lazy[TimeColumns],
    redactor: Lazy[Redactor],
    loss_context: LossContext,
    deploy_scores: Lazy[DeployScores],
    options: RunOptions,
    alpha: float,
    min_distance: float,
    min_ratio: float,
) -> Iterator[Finding | Examined | Skipped | ScoreEstimate]:
    """Report features whose distribution differs, with a note for those that row dependence could explain."""
    if not any(pair.features or pair.identifiers for pair in sample_pairs.all_pairs):
        raise UnavailableError("the splits have no feature in common")
    yield count_examined_rows({pair: pair.row_indices for pair in sample_pairs.all_pairs if pair.features}, dataset)
    yield from report_skipped_folds(sample_pairs.all_pairs, dataset)
    alpha *= 1 - SUBGROUP_ALPHA_FRACTION
    for splits, comparison_pairs in groupby(sample_pairs.all_pairs, key=lambda pair: pair.split_pair.splits):
        shifts, incidents = list[_FeatureShift](), list[MarginalIncidents]()
        for sample_pair in comparison_pairs:
            contents = compare_contents(sample_pair, options.seed)
            word_changes = {content.name: content.word_changes for content in contents}
            pair_marginals = marginals.by_sample_pair[sample_pair]
            pair_marginals += tuple(marginal for content in contents for marginal in content.marginals)
            pair_alpha = sample_pairs.allocate_alpha(sample_pair, alpha)
            scan_alpha = pair_alpha * period_counts.get_scan_fraction(sample_pair)
            test_alpha = (pair_alpha - scan_alpha) / max(len(pair_marginals), 1)
            sizes = {
                marginal: _get_shift_size(marginal.aspect, marginal.binned.is_ordered, min_distance, min_ratio)
                for marginal in pair_marginals
            }
            if counts := period_counts.by_sample_pair.get(sample_pair):
                entries = [(entry, sizes[entry.marginal]) for entry in counts.marginal_counts]
                incidents += find_marginal_incidents(counts.scanner, entries, scan_alpha)
                yield from report_unscanned_content(sample_pair)
            yield from report_unscanned_rows(sample_pair, period_counts, dataset)
            shifts += [
                _FeatureShift(
                    sample_pair, marginal, result, result.p_value < test_alpha, word_changes.get(marginal.name, ())
                )
                for marginal, result in _test_marginals(sizes, sample_pair, time_columns, test_alpha)
            ]
            yield from _report_limits(sample_pair, pair_marginals, test_alpha)
            yield from report_content_limits(contents, sample_pair, test_alpha)
        dated = list(iter_incident_findings(incidents, redactor.get(), loss_context)) if incidents else []
        yield from dated
        explained = {result.marginal for result in incidents if not result.is_remainder_shifted}
        # Keep each column's highest-ranked shift.
        shifts.sort(key=_rank_shift)
        largest = list({shift.marginal.name: shift for shift in shifts if shift.marginal not in explained}.values())
        significant = [shift for shift in largest if shift.is_significant]
        findings = _iter_findings(significant, dated, dataset, redactor.get(), loss_context) if significant else ()
        dated_names = {result.marginal.name for result in incidents}
        yield from merge_feature_subgroups(findings, subgroup_shifts, splits, dated_names, dataset, redactor)
        if inconclusive := [shift for shift in largest if not shift.is_significant]:
            yield _build_inconclusive_note(inconclusive, dataset)
    yield from deploy_scores.get().estimates


def _rank_shift(shift: _FeatureShift) -> tuple[bool, bool, float, bool]:
    """Prefer a significant shift, then a vector's norm, which moves its scores, then the larger and more specific."""
    aspect, distance = shift.marginal.aspect, round(shift.marginal.binned.distance, 2)
    return shift.is_significant, aspect == "norm", distance, aspect != "vocabulary"


@cache
def _get_shift_size(aspect: Aspect, is_ordered: bool, min_distance: float, min_ratio: float) -> ShiftSize:
    min_change = MIN_MISSING_RATE_CHANGE if aspect == MISSING_FLAG else MIN_RATE_CHANGE
    min_vanished_fraction = MIN_VANISHED_FRACTION if aspect == "levels" else 1
    return ShiftSize(is_ordered, min_distance, min_ratio, min_change, min_vanished_fraction)


def _test_marginals(
    sizes: Mapping[Marginal, ShiftSize], sample_pair: SamplePair, time_columns: Lazy[TimeColumns], alpha: float
) -> Iterator[tuple[Marginal, ShiftTestResult]]:
    """Yield the large shifts that independent rows would prove, and that the calendar does not explain."""
    marginals, columns = list(sizes), [marginal.binned for marginal in sizes]
    for index, result in find_pooled_shifts(columns, list(sizes.values()), sample_pair, time_columns, alpha).items():
        if not is_time_field(marginals[index], sample_pair, time_columns.get().time):
            yield marginals[index], result


def _report_limits(sample_pair: SamplePair, marginals: Sequence[Marginal], alpha: float) -> Iterator[Skipped]:
    yield from report_low_power(sample_pair.design, sample_pair.split_pair, alpha)
    yield from report_skipped_columns(sample_pair)
    for marginal in marginals:
        yield from report_pooled_categories(marginal.name, marginal.binned, MIN_RATE_CHANGE)


def _iter_findings(
    shifts: Sequence[_FeatureShift],
    dated: Sequence[Finding],
    dataset: Dataset,
    redactor: Redactor,
    loss_context: LossContext,
) -> Iterator[Finding]:
    """Yield the findings: data faults first, then in descending order of feature importance and of distance."""
    model = loss_context.model.get_optional()
    importances = model.feature_importances if model else {}
    faults = find_data_faults({shift.marginal.name: shift.sample_pair for shift in shifts})
    ranked = sorted(
        shifts,
        key=lambda shift: (
            shift.marginal.name not in faults,
            -round(importances.get(shift.marginal.name, 0), 2),
            -shift.marginal.binned.distance,
        ),
    )
    separate, remaining = split_ranked_items(ranked, MAX_FINDINGS)
    for shift in separate:
        finding, split_pair = _build_finding(shift, importances, dataset, redactor), shift.sample_pair.split_pair
        if fault := faults.get(shift.marginal.name):
            sample_names = split_pair.current_name, format_reference_name(split_pair)
            finding = mark_data_fault(finding, fault, *sample_names, redactor, loss_context.reliance.get_optional())
        # The other splits are labeled, so their loss can be measured directly.
        elif model and split_pair.is_deploy and shift is ranked[0]:
            shifted = [other.marginal for other in ranked]
            finding = add_loss_estimate(finding, shift.sample_pair, shifted, dated, loss_context)
        yield finding
    if remaining:
        split_pair, names = remaining[0].sample_pair.split_pair, [shift.marginal.name for shift in remaining]
        yield Finding(
            f"{format_count(len(remaining), 'more column')} differ between {format_split_pair(split_pair)}: "
            f"{format_list(names)}",
            location=dataset.get_split_location(split_pair.splits[-1]),
            splits=split_pair.splits,
            columns=tuple(names),
            evidence={"by_column": {shift.marginal.name: _build_evidence(shift, importances) for shift in remaining}},
        )


def _build_finding(
    shift: _FeatureShift, importances: Mapping[str, float], dataset: Dataset, redactor: Redactor
) -> Finding:
    name, split_pair = shift.marginal.name, shift.sample_pair.split_pair
    description = describe_marginal_shift(shift.marginal, shift.sample_pair, redactor)
    details = description.details + describe_word_changes(
        name, shift.word_changes if shift.marginal.aspect == "vocabulary" else (), split_pair, redactor
    )
    return Finding(
        description.message,
        location=dataset.get_split_location(split_pair.splits[-1]),
        splits=split_pair.splits,
        columns=(name,),
        details=details + describe_importance(name, importances),
        evidence=_build_evidence(shift, importances),
        exhibit=description.chart_data,
    )


def _build_evidence(shift: _FeatureShift, importances: Mapping[str, float]) -> dict[str, object]:
    name = shift.marginal.name
    return {
        "aspect": shift.marginal.aspect,
        **shift.test_result.build_evidence(shift.marginal.binned),
        **({"reliance": importances[name]} if name in importances else {}),
    }


def _build_inconclusive_note(shifts: Sequence[_FeatureShift], dataset: Dataset) -> Finding:
    split_pair, names = shifts[0].sample_pair.split_pair, [shift.marginal.name for shift in reversed(shifts)]
    return Finding(
        f"{format_list(names)} {pluralize(len(names), 'differs', 'differ')} between {format_split_pair(split_pair)}, "
        f"but {describe_row_dependence(shifts[0].sample_pair.design)}",
        severity="note",
        location=dataset.get_split_location(split_pair.splits[-1]),
        splits=split_pair.splits,
        columns=tuple(names),
        fix=INCONCLUSIVE_SHIFT_FIX,
        evidence={"by_column": {shift.marginal.name: _build_evidence(shift, {}) for shift in shifts}},
    )
