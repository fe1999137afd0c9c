"""The `joint-shift` rule: a change in the dependence between features whose marginals are stable."""

from collections.abc import Iterator, Sequence

import numpy as np

from leakcheck.analysis.shift.expansions import BasisExpansion, BasisExpansions
from leakcheck.analysis.shift.marginals import Marginals
from leakcheck.analysis.shift.moments import MAX_TRIPLE_FUNCTIONS, MomentChange, find_moment_changes
from leakcheck.analysis.shift.subgroups.marginal_shifts import FeatureSubgroupShifts, SubgroupSearch
from leakcheck.checks import check
from leakcheck.checks.data._shift_coverage import (
    count_examined_rows,
    report_column_limit,
    report_low_power,
    report_search_limit,
    report_skipped_columns,
    report_skipped_folds,
)
from leakcheck.checks.data._shift_messages import (
    build_scatter_chart,
    format_comparison,
    format_reference_name,
    format_split_pair,
)
from leakcheck.core.facts import InapplicableError
from leakcheck.core.text import format_list
from leakcheck.findings import Examined, Finding, Skipped
from leakcheck.stats.arrays import Bools
from leakcheck.stats.histogram_tests import screen_shifts
from leakcheck.stats.interval_scan import ShiftSize
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.redaction import Redactor

# At this distance and p-value a column has a marginal shift, which by itself changes its dependence on others.
MIN_MARGINAL_DISTANCE = 0.1
MAX_MARGINAL_P_VALUE = 1e-4
# A dependence that changes sign is called reversed only if it is this strong in both samples.
MIN_REVERSED_CORRELATION = 0.1
MAX_DETAILS = 4


@check("joint-shift")
def check_joint_shift(
    expansions: BasisExpansions,
    marginals: Marginals,
    subgroup_shifts: FeatureSubgroupShifts,
    dataset: Dataset,
    redactor: Redactor,
    alpha: float,
    min_change: float,
) -> Iterator[Finding | Examined | Skipped]:
    """Report pairs and triples of features whose dependence differs, with one finding per sample pair."""
    if all(len(set(expansion.basis.feature_indices)) < 2 for expansion in expansions.by_sample_pair.values()):
        raise InapplicableError("the splits have fewer than two varying features in common")
    pair_alpha = alpha / len(expansions.by_sample_pair)
    examined_indices = {}
    for sample_pair, expansion in expansions.by_sample_pair.items():
        split_pair = sample_pair.split_pair
        yield from report_skipped_columns(sample_pair)
        if len(set(expansion.basis.feature_indices)) < 2:
            yield Skipped(
                f"{format_split_pair(split_pair)} have fewer than two varying features in common", cause="inapplicable"
            )
            continue
        examined_indices[sample_pair] = expansion.sample_row_indices
        yield from report_low_power(expansion.design, split_pair, pair_alpha)
        yield from report_column_limit(sample_pair, marginals)
        if len(set(expansion.basis.source_indices)) > MAX_TRIPLE_FUNCTIONS:
            yield report_search_limit("three-way dependencies", MAX_TRIPLE_FUNCTIONS)
        is_stable = _find_stable_functions(expansion, subgroup_shifts.by_splits[split_pair.splits])
        if changes := find_moment_changes(
            expansion.reference_moments, expansion.current_moments, expansion.design, is_stable, pair_alpha, min_change
        ):
            yield _build_finding(_deduplicate_changes(changes, expansion), expansion, dataset, redactor)
    yield count_examined_rows(examined_indices, dataset)
    yield from report_skipped_folds(list(expansions.by_sample_pair), dataset)


def _find_stable_functions(expansion: BasisExpansion, search: SubgroupSearch) -> Bools:
    """Return a mask of the basis functions whose column has no marginal shift, in all rows or a subgroup."""
    columns = [marginal.binned for marginal in expansion.marginals]
    # Only the distance counts, since no rate can change by more than 1.
    sizes = [ShiftSize(column.is_ordered, MIN_MARGINAL_DISTANCE, 1, np.inf) for column in columns]
    shifted_names = {shift.marginal.name for shift in search.shifts}
    shifted_names |= {expansion.marginals[index].name for index in screen_shifts(columns, sizes, MAX_MARGINAL_P_VALUE)}
    is_stable: Bools = np.array([marginal.name not in shifted_names for marginal in expansion.marginals], bool)
    return is_stable[expansion.basis.source_indices]


def _deduplicate_changes(
    changes: Sequence[MomentChange], expansion: BasisExpansion
) -> dict[tuple[str, ...], MomentChange]:
    """Return the first change for each set of columns, omitting triples that contain a changed pair."""
    by_columns: dict[tuple[str, ...], MomentChange] = {}
    for change in changes:
        names = expansion.get_column_names(change.function_indices)
        if not any(set(previous_names) <= set(names) for previous_names in by_columns):
            by_columns[names] = change
    return by_columns


def _build_finding(
    changes: dict[tuple[str, ...], MomentChange], expansion: BasisExpansion, dataset: Dataset, redactor: Redactor
) -> Finding:
    split_pair, is_current = expansion.sample_pair.split_pair, expansion.sample_pair.design.is_current
    message, *details = (_describe_change(change, expansion) for change in changes.values())
    series_masks = {format_reference_name(split_pair): ~is_current, split_pair.current_name: is_current}
    return Finding(
        message,
        location=dataset.get_split_location(split_pair.splits[-1]),
        splits=split_pair.splits,
        columns=tuple(dict.fromkeys(name for names in changes for name in names)),
        details=tuple(details[:MAX_DETAILS]),
        evidence={
            "relations": [
                {
                    "columns": list(names),
                    "known": change.reference_mean,
                    "later": change.current_mean,
                    "p_value": change.p_value,
                }
                for names, change in changes.items()
            ]
        },
        exhibit=build_scatter_chart(next(iter(changes)), series_masks, expansion.sample_pair, redactor),
    )


def _describe_change(change: MomentChange, expansion: BasisExpansion) -> str:
    split_pair, indices = expansion.sample_pair.split_pair, change.function_indices
    names = format_list(expansion.get_column_names(indices))
    reference, current = change.reference_mean, change.current_mean
    is_numeric_pair = [expansion.get_marginal(index).aspect for index in indices] == ["values", "values"]
    if is_numeric_pair and not expansion.basis.is_nonlinear[list(indices)].any():
        return (
            f"the rank correlation of {names} is {current:z.2f} in {split_pair.current_name}, "
            f"against {reference:z.2f} in {format_reference_name(split_pair)}"
        )
    if reference * current < 0 and min(abs(reference), abs(current)) > MIN_REVERSED_CORRELATION:
        trend = f"reversed in {split_pair.current_name} relative to {format_reference_name(split_pair)}"
    else:
        trend = f"{'weaker' if abs(current) < abs(reference) else 'stronger'} {format_comparison(split_pair)}"
    return f"the dependence between {names} is {trend}, though their marginal distributions are stable"
