"""The check for SMOTE or random oversampling that was applied before the split."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from leakcheck.analysis.overlap.cross_split import find_cross_split_partners
from leakcheck.analysis.overlap.duplicates import Duplicates
from leakcheck.analysis.preprocessing.feature_space import FeatureSpace, build_feature_space
from leakcheck.analysis.preprocessing.fit_scopes import NumericFeatures
from leakcheck.analysis.preprocessing.oversampling import (
    MAX_DISTINCT_TARGET_VALUES,
    CollinearRows,
    count_sampled_classes,
    detect_interpolated_rows,
)
from leakcheck.checks import check
from leakcheck.checks.data._comparisons import report_dropped_backtests
from leakcheck.core.facts import InapplicableError, Lazy
from leakcheck.core.options import RunOptions
from leakcheck.core.text import format_count, format_list, format_percent
from leakcheck.findings import BarChartData, Examined, Finding, FlaggedRows, LeakImpact, Skipped
from leakcheck.models.leak_impact import ImpactContext, get_largest_fold
from leakcheck.splits.backtests.plan import BacktestPlan
from leakcheck.stats.two_sample import compute_excess_p_value
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.layout import Comparison
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.sample import Sample
from leakcheck.tables.target import Target
lazy from leakcheck.analysis.preprocessing.synthetic_rows import MAX_ROW_COUNT, find_synthetic_rows
lazy from leakcheck.models.overlap_impact import estimate_pair_impact
lazy from leakcheck.models.preprocessing_impact import estimate_synthetic_row_impact

# A class was oversampled if this fraction of its held-out rows have a training duplicate, and that fraction is
# this many times the one in the control class, which is the least duplicated class.
MIN_DUPLICATE_FRACTION = 0.3
MIN_RATIO_TO_CONTROL_CLASS = 8
# Some classes, such as spam, have natural duplicates. So the finding is an error only from this fraction, or if
# the class sizes are equal within this relative tolerance.
CERTAIN_DUPLICATE_FRACTION = 0.7
CLASS_BALANCE_TOLERANCE = 0.1


@check("resampling-before-split")
def check_resampling_before_split(
    dataset: Dataset,
    features: NumericFeatures,
    target: Target,
    options: RunOptions,
    sample: Sample,
    redactor: Lazy[Redactor],
    duplicates: Lazy[Duplicates],
    impact_context: Lazy[ImpactContext],
    backtest_plan: Lazy[BacktestPlan],
    alpha: float,
) -> Iterator[Finding | Examined | Skipped]:
    """Report held-out rows that an oversampler interpolated or duplicated."""
    comparisons = dataset.require_comparisons()
    class_count = len(count_sampled_classes(features, target)[0])
    if class_count > MAX_DISTINCT_TARGET_VALUES and target.task == "numeric":
        raise InapplicableError("`target` is continuous, so it has no classes to oversample")
    if not 2 <= class_count <= MAX_DISTINCT_TARGET_VALUES:
        yield Skipped(
            f"the sampled rows have {format_count(class_count, 'class', 'classes')}, and the data is searched "
            f"for oversampling with 2 to {MAX_DISTINCT_TARGET_VALUES}; check the code instead"
        )
        return
    space = build_feature_space(features, target)
    # Each comparison has two tests: SMOTE and random oversampling.
    test_alpha = alpha / (2 * len(comparisons))
    for comparison in comparisons:
        if space and (results := list(detect_interpolated_rows(features, space, comparison, test_alpha, options.seed))):
            finding = _build_smote_finding(results, comparison, target, dataset, redactor.get())
            yield replace(
                finding, price=_estimate_smote_impact(impact_context.get(), features, space, results, comparison)
            )
        else:
            yield from _check_random_oversampling(
                comparison, target, dataset, sample, duplicates.get(), redactor, impact_context, test_alpha
            )
    yield Examined(len(comparisons), "comparison")
    yield from report_dropped_backtests(backtest_plan)
    if features.bounds and not space:
        yield Skipped(
            "SMOTE shows only in two or more continuous features without missing values, "
            "and the data has fewer; check the code instead",
            cause="inapplicable",
        )


def _estimate_smote_impact(
    context: ImpactContext,
    features: NumericFeatures,
    space: FeatureSpace,
    results: list[CollinearRows],
    comparison: Comparison,
) -> LeakImpact | None:
    dataset = features.dataset
    if dataset.table.row_count > MAX_ROW_COUNT:
        return None
    rows = dataset.fetch(np.arange(dataset.table.row_count))
    is_synthetic = find_synthetic_rows(rows, features, space, [result.target_value for result in results])
    if is_synthetic is None:
        return None
    return estimate_synthetic_row_impact(context, get_largest_fold(dataset, comparison), rows, is_synthetic)


def _build_smote_finding(
    results: list[CollinearRows], comparison: Comparison, target: Target, dataset: Dataset, redactor: Redactor
) -> Finding:
    positions = np.concatenate([result.positions for result in results])
    partner_positions = np.concatenate([result.partner_positions for result in results])
    probe_count = sum(result.probe_count for result in results)
    cross_split_count = sum(result.cross_split_count for result in results)
    is_exhaustive = all(result.is_exhaustive for result in results)
    class_names = [redactor.format_target_value(target, result.target_value, result.probe_count) for result in results]
    return Finding(
        f"{len(positions):,} of {format_count(probe_count, 'row' if is_exhaustive else 'sampled row')} "
        f"of {comparison.held_out_name} with {target.name} = {format_list(class_names)} "
        "are collinear with two other rows of their class, as in the output of SMOTE",
        location=dataset.get_split_location(comparison.splits[-1]),
        splits=comparison.splits,
        count=len(positions) if is_exhaustive else None,
        details=(f"{cross_split_count:,} of them are collinear with a row of {comparison.train_name}",),
        evidence={"step": "interpolated", "rows_tried": probe_count, "compared": list(results[0].columns)},
        flagged=FlaggedRows(positions, partner_positions, ["on one line"] * len(positions)),
    )


def _check_random_oversampling(
    comparison: Comparison,
    target: Target,
    dataset: Dataset,
    sample: Sample,
    duplicates: Duplicates,
    redactor: Lazy[Redactor],
    impact_context: Lazy[ImpactContext],
    alpha: float,
) -> Iterator[Finding]:
    """Report the classes whose held-out rows have training duplicates far more often than the control class's."""
    held_out_indices, partner_indices = find_cross_split_partners(duplicates.rows, comparison)
    positions = duplicates.rows.positions[held_out_indices]
    rows = sample.rows.select_columns([target.name]).take(sample.rows.is_in_segments(comparison.held_out_segments))
    rows = rows.take(~np.isnan(target.read_values(rows)))
    classes, class_ids, sizes = np.unique(target.read_values(rows), return_inverse=True, return_counts=True)
    if not len(positions) or len(classes) < 2:
        return
    duplicate_counts = np.bincount(class_ids, np.isin(rows.positions, positions))
    fractions = duplicate_counts / sizes
    control = int(np.argmin((duplicate_counts + 1) / sizes))
    min_fraction = max(MIN_DUPLICATE_FRACTION, MIN_RATIO_TO_CONTROL_CLASS * fractions[control])
    oversampled = [
        index
        for index in np.flatnonzero((fractions >= min_fraction) & (sizes <= sizes[control] * 2))
        if compute_excess_p_value(
            duplicate_counts[control], int(sizes[control]), duplicate_counts[index], int(sizes[index])
        )
        <= alpha / len(sizes)
    ]
    if not oversampled:
        return
    fraction = duplicate_counts[oversampled].sum() / sizes[oversampled].sum()
    format_class = redactor.get().format_target_value
    names = [format_class(target, value, size) for value, size in zip(classes, sizes, strict=True)]
    is_balanced = np.allclose(sizes[oversampled], sizes[control], rtol=CLASS_BALANCE_TOLERANCE)
    partner_positions = duplicates.rows.positions[partner_indices]
    yield Finding(
        f"{format_percent(fraction)} of the rows of {comparison.held_out_name} with {target.name} = "
        f"{format_list([names[index] for index in oversampled])} are also in {comparison.train_name}, "
        f"against {format_percent(fractions[control])} with {target.name} = {names[control]}",
        severity="error" if is_balanced or fraction >= CERTAIN_DUPLICATE_FRACTION else "warning",
        location=dataset.get_split_location(comparison.splits[-1]),
        splits=comparison.splits,
        count=len(positions),
        details=("random oversampling duplicates the rows of minority classes, and not those of the majority class",),
        evidence={"step": "copied", "share": round(float(fraction), 4)},
        price=estimate_pair_impact(impact_context.get(), comparison, positions, partner_positions, "the duplicates"),
        exhibit=BarChartData(
            "Rows with a duplicate, by class", tuple(names), {comparison.held_out_name: tuple(fractions.tolist())}, True
        ),
        flagged=FlaggedRows(positions, partner_positions, ["copied"] * len(positions)),
    )
