"""Convert a backtest plan to segments and comparisons, so that every rule runs on each backtest and the holdout."""

from copy import replace

import numpy as np

from leakcheck.splits.backtests.plan import Backtest, BacktestPlan
from leakcheck.splits.backtests.windows import TimeWindow
from leakcheck.splits.derived_layouts import split_train_segment
from leakcheck.tables.layout import UNUSED_SEGMENT, Comparison, Fold, Layout, Segment


def build_backtest_layout(declared_layout: Layout, plan: BacktestPlan) -> Layout:
    """Return a layout in which the holdout is the `test` split, and all earlier rows are `train`.

    A segment is the rows that the same backtests train on and the same backtest evaluates.
    """
    runnable = [backtest for backtest in plan.backtests if plan.is_runnable(backtest)]
    holdout = plan.holdout
    backtests = [*runnable, holdout] if holdout else runnable
    # For each grid cell: the 1-based number of the backtest that evaluates it, and a bit for each that trains on it.
    evaluator_ids = np.zeros(len(plan.cell_counts), np.int64)
    train_bitmasks = np.zeros(len(plan.cell_counts), np.int64)
    for index, backtest in enumerate(backtests):
        evaluator_ids[plan.mask_window_cells(backtest.held_out)] = index + 1
        train_bitmasks |= plan.mask_window_cells(backtest.train).astype(np.int64) << index
    # Rows of the holdout period are never development data, even if the holdout does not evaluate them.
    is_holdout_period = plan.cell_coordinates.times >= (holdout.held_out.start if holdout else np.inf)
    is_used = (plan.cell_counts > 0) & ~(is_holdout_period & (evaluator_ids == 0))
    signatures, inverse = np.unique((evaluator_ids << len(backtests) | train_bitmasks)[is_used], return_inverse=True)
    id_by_cell = np.full(len(plan.cell_counts), UNUSED_SEGMENT, np.int16)
    id_by_cell[is_used] = inverse

    def list_segments(window: TimeWindow) -> tuple[int, ...]:
        return tuple(np.unique(id_by_cell[plan.mask_window_cells(window) & is_used]).tolist())

    def build_fold(backtest: Backtest) -> Fold:
        return Fold(backtest.name, list_segments(backtest.train), list_segments(backtest.held_out))

    by_evaluator = [Segment("train"), *(Segment("train", backtest.name) for backtest in runnable), Segment("test")]
    segments = [by_evaluator[signature >> len(backtests)] for signature in signatures]
    if not any(segment.split == "train" for segment in segments):
        raise plan.spec.origin.build_error(("backtests", "holdout"), "`holdout` covers every row. Shorten it.")
    comparisons = []
    if runnable:
        folds = tuple(map(build_fold, runnable))
        comparisons.append(Comparison("their training windows", "the backtests", ("train",), folds))
    if holdout and (fold := replace(build_fold(holdout), name="test")).train_segments and fold.held_out_segments:
        comparisons.append(Comparison("train", "test", ("train", "test"), (fold,)))
    return split_train_segment(declared_layout, segments, comparisons, plan.grid, id_by_cell)
