"""The `target-shift` rule: a change in the distribution of the target."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from leakcheck.analysis.shift.cycles import find_pooled_shifts
from leakcheck.analysis.shift.incidents.feature_counts import PeriodCounts
from leakcheck.analysis.shift.incidents.marginal_incidents import (
    MarginalIncidents,
    count_marginals,
    find_marginal_incidents,
)
from leakcheck.analysis.shift.incidents.measures import build_measure
from leakcheck.analysis.shift.incidents.scanner import PeriodScanner
from leakcheck.analysis.shift.marginals import Marginal, Marginals
from leakcheck.analysis.shift.sample_pairs import SamplePair, SamplePairs
from leakcheck.analysis.shift.subgroups.localization import SUBGROUP_ALPHA_FRACTION
from leakcheck.analysis.shift.subgroups.marginal_shifts import SubgroupShift, find_subgroup_shifts
from leakcheck.checks import check
from leakcheck.checks.data._period_coverage import report_unscanned_rows
from leakcheck.checks.data._shift_coverage import (
    count_examined_rows,
    report_low_power,
    report_pooled_categories,
    report_skipped_folds,
)
from leakcheck.checks.data._shift_messages import (
    INCONCLUSIVE_SHIFT_FIX,
    ShiftDescription,
    describe_category_shift,
    describe_missing_target,
    describe_numeric_shift,
    describe_row_dependence,
    format_comparison,
)
from leakcheck.checks.data._subgroup_messages import merge_subgroup_shifts
from leakcheck.core.facts import Lazy
from leakcheck.core.options import RunOptions
from leakcheck.findings import Examined, Finding, Skipped
from leakcheck.stats.arrays import Floats
from leakcheck.stats.bins import BinnedColumn, bin_categories, bin_numbers
from leakcheck.stats.interval_scan import MIN_RATE_CHANGE, ShiftSize
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.rows import Rows
from leakcheck.tables.target import Target
from leakcheck.tables.time_columns import TimeColumns
lazy from leakcheck.checks.data._incident_messages import describe_incident

# Among many classes or values, a rate that changes by `min_ratio` must also change by this fraction of the rows.
MIN_RATE_CHANGES = {"binary": 0, "multiclass": 0.01, "numeric": MIN_RATE_CHANGE}


@check("target-shift")
def check_target_shift(
    sample_pairs: SamplePairs,
    marginals: Marginals,
    target: Target,
    period_counts: PeriodCounts,
    dataset: Dataset,
    time_columns: Lazy[TimeColumns],
    redactor: Lazy[Redactor],
    options: RunOptions,
    alpha: float,
    min_distance: float,
    min_ratio: float,
) -> Iterator[Finding | Examined | Skipped]:
    """Report a target whose distribution differs, as a note if row dependence could explain it."""
    candidates, examined_indices, searches = [], {}, {}
    subgroup_alpha = alpha * SUBGROUP_ALPHA_FRACTION / len(sample_pairs.primary_pairs)
    alpha *= 1 - SUBGROUP_ALPHA_FRACTION
    size = ShiftSize(target.task == "numeric", min_distance, min_ratio, MIN_RATE_CHANGES[target.task])
    for sample_pair in sample_pairs.all_pairs:
        split_pair, pair_alpha = sample_pair.split_pair, sample_pairs.allocate_alpha(sample_pair, alpha)
        if (values := _get_target_values(sample_pair, target)) is None:
            yield Skipped(
                describe_missing_target(split_pair, target), splits=split_pair.splits[-1:], cause="undeclared"
            )
            continue
        yield from report_low_power(sample_pair.design.take(~np.isnan(values)), split_pair, pair_alpha)
        binned = bin_target(values, sample_pair, target)
        examined_indices[sample_pair] = sample_pair.row_indices
        yield from report_pooled_categories(target.name, binned, MIN_RATE_CHANGES["multiclass"])
        yield from report_unscanned_rows(sample_pair, period_counts, dataset)
        if not binned.is_comparable:
            continue
        subject = Marginal(target.name, "values" if binned.levels is None else "levels", binned)
        scan_alpha = pair_alpha * period_counts.get_scan_fraction(sample_pair)
        pair_alpha -= scan_alpha
        if located := _scan_periods(subject, period_counts.get_scanner(sample_pair), target, size, scan_alpha):
            yield from _iter_incident_findings(located, target, redactor.get(), options.seed)
            if not located.is_remainder_shifted:
                continue
        if sample_pair in sample_pairs.primary_pairs:
            searches[split_pair.splits] = find_subgroup_shifts(
                [subject], sample_pair, marginals.by_sample_pair[sample_pair], subgroup_alpha, min_distance, min_ratio
            )
        if not (result := find_pooled_shifts([binned], [size], sample_pair, time_columns, pair_alpha).get(0)):
            continue
        description = _describe_shift(values, binned, sample_pair, target, redactor.get())
        is_significant = result.p_value < pair_alpha
        finding = Finding(
            description.message,
            severity="error" if is_significant else "note",
            location=dataset.get_split_location(split_pair.splits[-1]),
            splits=split_pair.splits,
            columns=(target.name,),
            details=description.details + (() if is_significant else (describe_row_dependence(sample_pair.design),)),
            fix=None if is_significant else INCONCLUSIVE_SHIFT_FIX,
            evidence=result.build_evidence(binned),
            exhibit=description.chart_data,
        )
        candidates.append((result.p_value, finding))
    yield count_examined_rows(examined_indices, dataset)
    yield from report_skipped_folds(sample_pairs.all_pairs, dataset)
    # Of several folds or backtests, only the one with the lowest p-value is reported.
    candidates.sort(key=lambda candidate: -candidate[0])
    findings = {finding.splits: [finding] for _, finding in candidates}

    def describe_subgroup_shift(shift: SubgroupShift) -> ShiftDescription:
        values = target.read_values(shift.sample_pair.sample)[shift.sample_pair.row_indices]
        return _describe_shift(values, shift.marginal.binned, shift.sample_pair, target, redactor.get())

    for splits, search in searches.items():
        yield from merge_subgroup_shifts(findings.pop(splits, ()), search, describe_subgroup_shift, dataset, redactor)
    yield from (finding for (finding,) in findings.values())


def _scan_periods(
    subject: Marginal, scanner: PeriodScanner | None, target: Target, size: ShiftSize, alpha: float
) -> MarginalIncidents | None:
    if not scanner:
        return None
    measure = build_measure((target.name,), partial(read_target_values, target), subject.binned)
    entries = [(entry, size) for entry in count_marginals(scanner, {subject: measure})]
    return next(iter(find_marginal_incidents(scanner, entries, alpha)), None)


def _iter_incident_findings(
    located: MarginalIncidents, target: Target, redactor: Redactor, seed: int
) -> Iterator[Finding]:
    for incident in located.incidents:
        description = describe_incident(incident, seed)
        pair = description.sample_pair
        shift = ShiftDescription(f"{target.name} is distributed differently {format_comparison(pair.split_pair)}")
        if (values := _get_target_values(pair, target)) is not None and (
            binned := bin_target(values, pair, target)
        ).is_comparable:
            shift = _describe_shift(values, binned, pair, target, redactor)
        finding = Finding(
            shift.message,
            splits=pair.split_pair.splits,
            columns=(target.name,),
            details=shift.details,
            exhibit=shift.chart_data,
        )
        yield description.add_to_finding(finding)


def read_target_values(target: Target, rows: Rows) -> Floats:
    """Return the target of each row. The classes that the development rows lack form one additional class."""
    values = target.read_values(rows)
    if target.task != "numeric":
        values[np.isnan(values) & ~rows.is_missing(target.name)] = len(target.classes)
    return values


def _get_target_values(sample_pair: SamplePair, target: Target) -> Floats | None:
    """Return the target of each row, or None if either sample has none."""
    values = read_target_values(target, sample_pair.sample)[sample_pair.row_indices]
    return values if np.bincount(sample_pair.design.is_current, ~np.isnan(values), 2).all() else None


def bin_target(values: Floats, sample_pair: SamplePair, target: Target) -> BinnedColumn:
    """Return the histograms of `values`, which are the targets of the rows of `sample_pair`."""
    if target.task == "numeric":
        return bin_numbers(values, sample_pair.design.is_current)
    return bin_categories(np.nan_to_num(values, nan=-1).astype(np.int64), sample_pair.design.is_current)


def _describe_shift(
    values: Floats, binned: BinnedColumn, sample_pair: SamplePair, target: Target, redactor: Redactor
) -> ShiftDescription:
    if binned.levels is None:
        return describe_numeric_shift(target.name, values, binned, sample_pair, redactor)
    class_names = [(*target.classes, "(a new class)")[class_id] for class_id in binned.levels]
    return describe_category_shift(target.name, class_names, binned, sample_pair.split_pair, redactor)
