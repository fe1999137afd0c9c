"""Checks whether an id, or the order of the rows, predicts the target."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from leakcheck.analysis.target.derivations import TargetDerivations
from leakcheck.analysis.target.row_order import (
    RowOrder,
    is_redundant_order,
    iter_file_orders,
    iter_id_orders,
    select_informative_rows,
    subtract_period_means,
)
from leakcheck.checks import check
from leakcheck.core.facts import Lazy, UnavailableError
from leakcheck.core.text import format_list, format_percent
from leakcheck.findings import BarChartData, CheckReport, Examined, Finding, Skipped
from leakcheck.models.development import DevelopmentSet
from leakcheck.models.leak_impact import MAX_IMPACT_ESTIMATES, ImpactContext
from leakcheck.models.reference import encode_one_hot_classes
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Floats, Ints, find_run_starts
from leakcheck.stats.ordering import compute_midranks
from leakcheck.stats.trends import INTERVAL_COUNT, MIN_TREND_ROWS, TrendTestResult, run_trend_test
from leakcheck.tables.columns import Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.target import Target
lazy from leakcheck.models.feature_impact import estimate_feature_impact

# Bounds memory, since each class is a dense one-hot column over the development rows.
MAX_CLASSES = 100
_SORTED_FILE_DETAIL = "the rows are sorted by the target, which affects only folds or batches that take them in order"


@check("order-leak")
def check_order_leak(
    development: DevelopmentSet,
    columns: Columns,
    target: Target,
    dataset: Dataset,
    spec: Spec,
    redactor: Redactor,
    derivations: Lazy[TargetDerivations],
    impact_context: Lazy[ImpactContext],
    alpha: float,
    min_explained: float,
) -> Iterator[CheckReport]:
    """Report each order along which the target has a trend that the declared time does not explain."""
    orders = [*iter_id_orders(development, columns), *iter_file_orders(development, dataset)]
    if len(development.rows) < MIN_TREND_ROWS:
        raise UnavailableError(f"fewer than {MIN_TREND_ROWS} development rows have a target value")
    response_names, responses = _encode_target(development.target_values, target, redactor)
    residuals = subtract_period_means(responses, development, spec)
    # Bonferroni correction for two tests per order.
    test_alpha, significant_orders = alpha / (2 * len(orders)), list[RowOrder]()
    index_arrays = [select_informative_rows(order.row_indices, development, target, spec) for order in orders]
    yield from _report_coverage(orders, index_arrays, development, target)
    for order, indices in zip(orders, index_arrays, strict=True):
        if len(indices) < MIN_TREND_ROWS or any(is_redundant_order(order, other) for other in significant_orders):
            continue
        weights = development.weights[indices]
        trend = run_trend_test(responses[indices], weights)
        has_trend = (
            trend.p_value <= test_alpha
            and trend.explained_variance >= min_explained
            and run_trend_test(residuals[indices], weights).explained_variance >= min_explained
        )
        if has_trend or trend.rank_sum_p_value <= test_alpha:
            significant_orders.append(order)
            if order.column and _is_in_target_formula(order.column, derivations.get()):
                continue
            finding = _build_finding(order, trend, response_names, target, dataset)
            if not order.column and _is_sorted_by_target(development.target_values[order.row_indices], target):
                finding = replace(finding, severity="note", details=(_SORTED_FILE_DETAIL,))
            # A declared id, or the row order, is not a feature that a model could drop.
            if (
                order.column
                and columns[order.column].role == "feature"
                and len(significant_orders) <= MAX_IMPACT_ESTIMATES
            ):
                finding = replace(finding, price=estimate_feature_impact(impact_context.get(), [order.column]))
            yield finding


def _report_coverage(
    orders: Sequence[RowOrder], index_arrays: Sequence[Ints], development: DevelopmentSet, target: Target
) -> Iterator[Examined | Skipped]:
    # An order without indices is not skipped: it follows the declared time, which the rule permits.
    untested = [order for order, indices in zip(orders, index_arrays, strict=True) if 0 < len(indices) < MIN_TREND_ROWS]
    if len(untested) < len(orders):
        yield Examined(len(development.rows), "development row", development.population_size)
    if untested:
        names = format_list(list(dict.fromkeys(order.column or f"the rows in {order.split}" for order in untested)))
        units = "rows or groups" if development.group_ids else "rows"
        yield Skipped(
            f"the order of {names} was not tested, which needs at least {MIN_TREND_ROWS} {units}", cause="inapplicable"
        )
    if len(target.classes) > MAX_CLASSES:
        yield Skipped(
            f"only the {MAX_CLASSES} most frequent of {len(target.classes):,} classes were tested; "
            "merge rare classes to test them"
        )


def _encode_target(y: Floats, target: Target, redactor: Redactor) -> tuple[list[str], Floats]:
    """Return the names and the values, of shape (rows, outputs), of the target's rank or class indicators."""
    if target.task == "numeric":
        return [f"rank of {target.name}"], compute_midranks(y)[:, None]
    indicators, class_ids = encode_one_hot_classes(y, MAX_CLASSES) if target.task == "multiclass" else (y[:, None], [1])
    names = [
        f"fraction with {target.name} = {redactor.format_target_value(target, class_id, row_count)}"
        for class_id, row_count in zip(class_ids, indicators.sum(axis=0), strict=True)
    ]
    return names, indicators


def _is_sorted_by_target(y: Floats, target: Target) -> bool:
    """Return whether `y` is monotonic, or has one run per class."""
    if target.task == "numeric":
        return bool((np.diff(y) >= 0).all() or (np.diff(y) <= 0).all())
    return len(find_run_starts(y)) == len(np.unique(y))


def _is_in_target_formula(name: str, derivations: TargetDerivations) -> bool:
    """Return whether the target is computed from the column, which `target-derived` already reports."""
    return any(leak.is_exact and leak.kind == "formula" and name in leak.columns for leak in derivations.leaks)


def _build_finding(
    order: RowOrder, trend: TrendTestResult, response_names: list[str], target: Target, dataset: Dataset
) -> Finding:
    widest_index = int(np.ptp(trend.interval_means, axis=0).argmax())
    response_name, means = response_names[widest_index], trend.interval_means[:, widest_index].round(4)
    subject = order.column or f"the order of the rows in {order.split}"
    return Finding(
        f"{subject} predicts {target.name}: along it, the {response_name} "
        f"ranges from {format_percent(means.min())} to {format_percent(means.max())}",
        location=dataset.get_split_location(order.split),
        splits=(order.split,),
        columns=(order.column,) if order.column else (),
        fix=None if order.column else "shuffle the rows before any split or fold, unless their order is time",
        evidence={
            "explained": round(max(trend.explained_variance, 0), 4),
            "p_value": float(f"{min(trend.p_value, trend.rank_sum_p_value):.3g}"),
        },
        exhibit=BarChartData(
            f"{target.name} along {subject}, in {INTERVAL_COUNT} equal intervals",
            tuple(str(index + 1) for index in range(INTERVAL_COUNT)),
            {response_name: tuple(means.tolist())},
            is_fraction=True,
        ),
    )
