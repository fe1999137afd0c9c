"""The `concept-shift` rule: a change in the distribution of the target given the features."""

from collections.abc import Generator, Iterator, Sequence

import numpy as np
from msgspec.structs import asdict

from leakcheck.analysis.shift.basis import standardize_matrix
from leakcheck.analysis.shift.concept import MAX_CLASSES, ConceptDrift, ConceptDriftDetector
from leakcheck.analysis.shift.drift_terms import MAX_PAIR_FUNCTIONS, MAX_TRIPLE_FUNCTIONS
from leakcheck.analysis.shift.expansions import BasisExpansions
from leakcheck.analysis.shift.incidents.feature_counts import FeaturePeriodCounts, PeriodCounts
from leakcheck.analysis.shift.incidents.incident import Incident, exclude_incidents
from leakcheck.analysis.shift.marginals import Marginals
from leakcheck.analysis.shift.subgroups.concept_shifts import find_subgroup_drift
from leakcheck.analysis.shift.subgroups.localization import SUBGROUP_ALPHA_FRACTION
from leakcheck.checks import check
from leakcheck.checks.data._period_coverage import report_unscanned_features, report_unscanned_rows
from leakcheck.checks.data._shift_coverage import (
    count_examined_rows,
    report_column_limit,
    report_low_power,
    report_search_limit,
    report_skipped_columns,
    report_skipped_folds,
)
from leakcheck.checks.data._shift_messages import (
    QUINTILE_LABELS,
    describe_missing_target,
    format_comparison,
    format_reference_name,
    format_split_pair,
)
from leakcheck.checks.data._subgroup_messages import add_subgroup, report_omitted_subgroups
from leakcheck.core.facts import Lazy
from leakcheck.core.options import RunOptions
from leakcheck.core.text import format_count, format_list
from leakcheck.findings import BarChartData, Examined, Finding, Skipped
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.target import Target
lazy from leakcheck.analysis.shift.incidents.concept_incidents import MIN_SCANNED_ROWS, propose_concept_incidents
lazy from leakcheck.checks.data._incident_messages import describe_incident

MIN_LABELED_ROWS = 20
# Each test of a period fits models.
MAX_TESTED_INCIDENTS = 4


@check("concept-shift")
def check_concept_shift(
    target: Target,
    expansions: BasisExpansions,
    marginals: Marginals,
    period_counts: PeriodCounts,
    dataset: Dataset,
    redactor: Lazy[Redactor],
    options: RunOptions,
    alpha: float,
    min_effect: float,
) -> Iterator[Finding | Examined | Skipped]:
    """Report a changed relationship between the features and the target, with one finding per sample pair."""
    detectors, skips = [], []
    for expansion in expansions.by_sample_pair.values():
        detector = ConceptDriftDetector.from_expansion(expansion, target)
        if min(detector.design.sample_sizes) >= MIN_LABELED_ROWS:
            detectors.append(detector)
        else:
            skips.append(_report_too_few_rows(detector))
    yield from skips
    if not detectors:
        return
    pair_alpha = alpha / len(detectors)
    examined_indices = {}
    for detector in detectors:
        sample_pair = detector.expansion.sample_pair
        if not len(detector.basis.feature_indices):
            yield Skipped(
                f"{format_split_pair(sample_pair.split_pair)} have no varying feature in common", cause="inapplicable"
            )
            continue
        examined_indices[sample_pair] = detector.expansion.sample_row_indices
        yield from _report_limits(detector, marginals, pair_alpha)
        scan_alpha = pair_alpha * period_counts.get_scan_fraction(sample_pair)
        subgroup_alpha = pair_alpha * SUBGROUP_ALPHA_FRACTION
        yield from report_unscanned_rows(sample_pair, period_counts, dataset)
        dated = list[Incident]()
        if counts := period_counts.by_sample_pair.get(sample_pair):
            dated = yield from _scan_periods(counts, target, scan_alpha, min_effect, options.seed)
        if dated:
            remainder = exclude_incidents(dated)
            if not (
                remainder
                and _can_compare(detector := ConceptDriftDetector.from_sample_pair(remainder, target, options.seed))
            ):
                continue
        search = find_subgroup_drift(detector, subgroup_alpha, min_effect, options.seed)
        yield from report_omitted_subgroups("shifts", search.omitted_names)
        if local := search.found:
            finding = _build_finding(local.drifts, local.detector, dataset)
            yield add_subgroup(finding, local.subgroup, detector.expansion.sample_pair, redactor.get())
        elif drifts := detector.detect_drifts(pair_alpha - scan_alpha - subgroup_alpha, min_effect, options.seed):
            yield _build_finding(drifts, detector, dataset)
    yield count_examined_rows(examined_indices, dataset)
    yield from report_skipped_folds(list(expansions.by_sample_pair), dataset)


def _scan_periods(
    counts: FeaturePeriodCounts, target: Target, alpha: float, min_effect: float, seed: int
) -> Generator[Finding | Skipped, None, list[Incident]]:
    """Report and return the proposed periods that neither covariate nor target shift explains."""
    pair, tested, confirmed, omitted = counts.scanner.sample_pair, list[Incident](), list[Incident](), list[Incident]()
    is_labeled = ~np.isnan(target.read_values(pair.sample)[pair.row_indices])
    if min(pair.design.take(is_labeled).sample_sizes) < MIN_SCANNED_ROWS:
        reason = f"{format_split_pair(pair.split_pair)} need {MIN_SCANNED_ROWS} labeled rows each"
        yield Skipped(f"{reason} to be scanned by period", splits=pair.split_pair.splits[-1:], cause="search-limit")
        return []
    yield from report_unscanned_features(counts)
    for incident in propose_concept_incidents(counts, target, alpha, min_effect):
        is_known = any(set(incident.run.periods) & set(other.run.periods) for other in confirmed)
        if is_known or any(map(incident.is_same_as, tested + omitted)):
            continue
        if len(tested) >= MAX_TESTED_INCIDENTS:
            omitted.append(incident)
            continue
        tested.append(incident)
        description = describe_incident(incident, seed)
        detector = ConceptDriftDetector.from_sample_pair(description.sample_pair, target, seed)
        if not _can_compare(detector):
            omitted.append(incident)
        elif drifts := detector.detect_drifts(alpha, min_effect, seed):
            confirmed.append(incident)
            yield description.add_to_finding(_build_finding(drifts, detector, counts.scanner.dataset))
    if omitted:
        yield Skipped(
            f"the scan of {pair.split_pair.current_name} left {format_count(len(omitted), 'suspect period')} untested, "
            f"since it tests {MAX_TESTED_INCIDENTS} at most, of {MIN_LABELED_ROWS} labeled rows or more; "
            "audit a shorter time range",
            cause="search-limit",
        )
    return confirmed


def _can_compare(detector: ConceptDriftDetector) -> bool:
    return min(detector.design.sample_sizes) >= MIN_LABELED_ROWS and bool(len(detector.basis.feature_indices))


def _report_limits(detector: ConceptDriftDetector, marginals: Marginals, alpha: float) -> Iterator[Skipped]:
    sample_pair = detector.expansion.sample_pair
    yield from report_low_power(detector.design, sample_pair.split_pair, alpha)
    yield from report_skipped_columns(sample_pair)
    yield from report_column_limit(sample_pair, marginals)
    for order, max_columns in (("two-way", MAX_PAIR_FUNCTIONS), ("three-way", MAX_TRIPLE_FUNCTIONS)):
        if len(set(detector.basis.source_indices)) > max_columns:
            yield report_search_limit(f"{order} interactions", max_columns)
    if len(detector.target.classes) > MAX_CLASSES:
        yield Skipped(
            f"only the {MAX_CLASSES} most frequent classes of {detector.target.name} were tested; "
            "to test another, audit a target that indicates it"
        )


def _report_too_few_rows(detector: ConceptDriftDetector) -> Skipped:
    split_pair = detector.expansion.sample_pair.split_pair
    if not detector.design.sample_sizes[1]:
        reason = describe_missing_target(split_pair, detector.target)
        return Skipped(reason, splits=split_pair.splits[-1:], cause="undeclared")
    reason = f"{format_split_pair(split_pair)} need {MIN_LABELED_ROWS} labeled rows each to be compared"
    return Skipped(reason, splits=split_pair.splits[-1:])


def _build_finding(drifts: Sequence[ConceptDrift], detector: ConceptDriftDetector, dataset: Dataset) -> Finding:
    expansion, split_pair = detector.expansion, detector.expansion.sample_pair.split_pair
    # A change in specific features is more actionable than a global one.
    reported = [drift for drift in drifts if drift.drift_type in ("feature", "shape", "interaction")] or drifts[:1]
    names = expansion.get_column_names(tuple(index for drift in reported for index in drift.function_indices))
    return Finding(
        _describe_drift(reported[0], names, detector),
        location=dataset.get_split_location(split_pair.splits[-1]),
        splits=split_pair.splits,
        columns=names,
        details=_describe_correlation(reported[0], detector),
        evidence={
            "changes": [
                {
                    "kind": drift.drift_type,
                    "columns": list(expansion.get_column_names(drift.function_indices)),
                    **asdict(drift.evidence),
                }
                for drift in drifts
            ]
        },
        exhibit=_build_quintile_chart(reported[0], detector),
    )


def _describe_drift(drift: ConceptDrift, names: Sequence[str], detector: ConceptDriftDetector) -> str:
    is_increase = drift.evidence.effect > 0
    change = {
        "level": f"is {'higher' if is_increase else 'lower'} for the same features",
        "noise": f"is {'harder' if is_increase else 'easier'} to predict from the features",
        "strength": f"depends on the features {'more' if is_increase else 'less'} strongly",
    }.get(drift.drift_type, f"depends on {format_list(names)} differently")
    return f"{detector.target.name} {change} {format_comparison(detector.expansion.sample_pair.split_pair)}"


def _is_univariate_numeric(drift: ConceptDrift, detector: ConceptDriftDetector) -> bool:
    """Return whether `drift` relates one numeric feature to a numeric or binary target."""
    return (
        drift.drift_type in ("feature", "shape")
        and detector.target.task != "multiclass"
        and detector.expansion.get_marginal(drift.function_indices[0]).aspect == "values"
    )


def _describe_correlation(drift: ConceptDrift, detector: ConceptDriftDetector) -> tuple[str, ...]:
    """Return one detail line if `drift` is linear in one numeric feature, or else none."""
    if not _is_univariate_numeric(drift, detector) or drift.drift_type == "shape":
        return ()
    if detector.basis.is_nonlinear[index := drift.function_indices[0]]:
        return ()
    split_pair, is_current = detector.expansion.sample_pair.split_pair, detector.design.is_current
    matrix = np.column_stack([detector.basis.matrix[:, index], detector.standardized_responses[0]])
    reference, current = (standardize_matrix(matrix[mask]).prod(axis=1).mean() for mask in (~is_current, is_current))
    return (
        f"its correlation with {detector.expansion.get_marginal(index).name} is {current:z.2f} in "
        f"{split_pair.current_name}, against {reference:z.2f} in {format_reference_name(split_pair)}",
    )


def _build_quintile_chart(drift: ConceptDrift, detector: ConceptDriftDetector) -> BarChartData | None:
    """Plot the mean target in each quintile of the feature that has rows in both samples."""
    if not _is_univariate_numeric(drift, detector):
        return None
    marginal = detector.expansion.get_marginal(drift.function_indices[0])
    split_pair = detector.expansion.sample_pair.split_pair
    # Missing values get one more bin, which is then dropped.
    quintiles = np.append((marginal.binned.midranks * len(QUINTILE_LABELS)).astype(int), len(QUINTILE_LABELS))
    bar_ids = 2 * quintiles[marginal.binned.codes[detector.row_indices]] + detector.design.is_current
    counts, sums = (
        np.bincount(bar_ids, weights, 2 * len(QUINTILE_LABELS) + 2).reshape(-1, 2)[:-1]
        for weights in (None, detector.response_columns[0])
    )
    displayed = np.flatnonzero(counts.all(axis=1) & np.isfinite(sums).all(axis=1))
    reference, current = (sums[displayed] / counts[displayed]).T.tolist()
    return BarChartData(
        f"Mean {detector.target.name} by {marginal.name}",
        tuple(QUINTILE_LABELS[index] for index in displayed),
        {format_reference_name(split_pair): tuple(reference), split_pair.current_name: tuple(current)},
        is_fraction=detector.target.task == "binary",
    )
