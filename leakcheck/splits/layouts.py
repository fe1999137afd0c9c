"""Provide the final layout: the declared splits, and any folds or backtests within `train`."""

from msgspec.structs import replace

from leakcheck.core.facts import Lazy, UndeclaredError
from leakcheck.core.options import RunOptions
from leakcheck.spec.backtests import BacktestSettings, WindowExtent
from leakcheck.spec.model import Spec
from leakcheck.splits.backtests.plan import BacktestPlan, plan_backtests
from leakcheck.splits.declared_layout import DeclaredLayout
from leakcheck.splits.derived_layouts import merge_splits
from leakcheck.splits.splitter_layout import SplitterLayout
from leakcheck.tables.dataset import build_dataset
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.layout import Layout
from leakcheck.tables.table import Table
from leakcheck.tables.time_columns import TimeColumns
lazy from leakcheck.splits.backtests.layout import build_backtest_layout


def build_layout(
    spec: Spec, declared: DeclaredLayout, plan: Lazy[BacktestPlan], splitter_layout: Lazy[SplitterLayout]
) -> Layout:
    """Return the declared layout, subdivided by the folds of `cv` or by the backtests, if there are any."""
    if folds := splitter_layout.get_optional():
        return folds.layout
    return build_backtest_layout(declared.layout, plan.get()) if spec.backtests else declared.layout


def plan_declared_backtests(
    spec: Spec,
    declared: DeclaredLayout,
    table: Table,
    grouping: Grouping,
    time_columns: Lazy[TimeColumns],
    options: RunOptions,
) -> BacktestPlan:
    """Plan the spec's `backtests` on the training rows."""
    if not spec.backtests:
        raise UndeclaredError("no backtests are declared; set `backtests`")
    dataset = build_dataset(table, merge_splits(declared.layout, "train"))
    settings = resolve_backtest_settings(spec, declared.layout)
    return plan_backtests(dataset, spec, settings, time_columns.get(), grouping.split_constraints, options.seed)


def resolve_backtest_settings(spec: Spec, declared_layout: Layout) -> BacktestSettings:
    """Return the spec's backtest settings, without a holdout window if `declared_layout` already holds rows out."""
    settings = spec.backtests or BacktestSettings()
    if spec.data.fold_column:
        problem = "`backtests` and `fold_column` are mutually exclusive. Keep one of them."
        raise spec.origin.build_error(("backtests",), problem)
    if not declared_layout.comparisons:
        return settings
    if settings.holdout:
        problem = "other rows are held out already. Remove `holdout`, or name all the rows as one `table`."
        raise spec.origin.build_error(("backtests", "holdout"), problem)
    return replace(settings, holdout=WindowExtent())
