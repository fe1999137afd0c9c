"""The assignment of each row to a split or fold.

Rows are grouped into row classes, whose members have the same assignment in every scheme.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from operator import attrgetter

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from leakcheck.core.errors import InputError
from leakcheck.spec.durations import Duration
from leakcheck.spec.model import SPLIT_NAMES
from leakcheck.splits.backtests.plan import Backtest, BacktestPlan
from leakcheck.splits.random_assignment import UNASSIGNED
from leakcheck.stats.arrays import Ints
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows

StringArray = NDArray[np.str_]

# The last row classes of every scheme hold the rows that no split can use. Their ids are negative.
UNUSABLE_REASONS = ("no time", "no outcome", "not among the rows to split")
_NO_TIME, _NO_OUTCOME, _EXCLUDED = -3, -2, -1


class SplitScheme(Struct, frozen=True):
    """For each row class: its split, the reason if that split is "unused", and its fold."""

    split_names: StringArray
    unused_reasons: StringArray
    fold_names: StringArray
    gap: Duration | None = None

    @staticmethod
    def from_assignments(
        assignments: Sequence[str] | StringArray, folds: Sequence[str] = (), gap: Duration | None = None
    ) -> SplitScheme:
        """Build a scheme from one entry per row class: a split name, or the reason why the class is unused."""
        all_assignments = np.append(assignments, UNUSABLE_REASONS)
        is_used = np.isin(all_assignments, SPLIT_NAMES)
        fold_names = np.array([*folds, *[""] * (len(all_assignments) - len(folds))])
        return SplitScheme(
            np.where(is_used, all_assignments, "unused"), np.where(is_used, "", all_assignments), fold_names, gap
        )


class SplitAssignment(Struct, frozen=True):
    """The row class of each row, and the schemes that map row classes to splits."""

    # The row class of each position.
    row_class_ids: Ints
    main_scheme: SplitScheme
    # With backtests, one scheme per runnable backtest and one for the refit.
    backtest_schemes: Mapping[str, SplitScheme]

    def count_rows(self, labels: StringArray) -> dict[str, int]:
        """Return the row count of each distinct non-empty label. `labels` has one entry per row class."""
        counts = np.bincount(self.row_class_ids % len(labels), minlength=len(labels))
        counts_by_label = {str(label): int(counts[labels == label].sum()) for label in dict.fromkeys(labels) if label}
        return {label: row_count for label, row_count in counts_by_label.items() if row_count}

    def require_rows(self, *splits: str) -> None:
        """Raise `InputError` if the main scheme leaves any of `splits` empty."""
        sizes = self.count_rows(self.main_scheme.split_names)
        if empty_splits := [split for split in splits if split not in sizes]:
            unused = ", ".join(
                f"{reason}: {row_count:,}"
                for reason, row_count in self.count_rows(self.main_scheme.unused_reasons).items()
            )
            raise InputError(
                f"No row is left for {empty_splits[0]}{f' ({unused})' if unused else ''}. Change the sizes or "
                "`gap`; or, if the model is for known groups, set `predicts: later-period`."
            )


def assign_by_split_index(
    dataset: Dataset, split_indices: Ints, splits: Sequence[str], folds: Sequence[str]
) -> SplitAssignment:
    """Build the assignment from `split_indices`, which holds an index into `splits` and `folds` per position."""
    row_class_ids = np.full(dataset.table.row_count, _EXCLUDED)
    positions = np.concatenate(dataset.scan(attrgetter("positions"), ()))
    row_class_ids[positions] = np.where(split_indices[positions] == UNASSIGNED, _NO_OUTCOME, split_indices[positions])
    return SplitAssignment(row_class_ids, SplitScheme.from_assignments(splits, folds), {})


def assign_by_backtests(dataset: Dataset, plan: BacktestPlan) -> SplitAssignment:
    """Build one scheme per runnable backtest, one for the refit, and a main one for the holdout."""
    schemes = {
        backtest.name: SplitScheme.from_assignments(_assign_cells(plan, backtest, "validation"), gap=backtest.gap)
        for backtest in plan.backtests
        if plan.is_runnable(backtest)
    }
    unused_reasons = np.where(
        plan.refit.contains_times(plan.cell_coordinates.times), "thinned out", "outside the training window"
    )
    schemes["refit"] = SplitScheme.from_assignments(
        np.where(plan.mask_window_cells(plan.refit), "train", unused_reasons)
    )
    if plan.holdout:
        main_scheme = SplitScheme.from_assignments(_assign_cells(plan, plan.holdout, "test"), gap=plan.holdout.gap)
    else:
        main_scheme = SplitScheme.from_assignments(["train"] * len(plan.cell_counts))
    return SplitAssignment(_compute_row_classes(dataset, plan), main_scheme, schemes)


def assign_by_time(dataset: Dataset, plan: BacktestPlan) -> SplitAssignment:
    """Assign rows by one or two cutoffs. Validation rows guide model selection, so they too must precede test."""
    oldest, *holdouts = plan.backtests_with_holdout
    assignments = _assign_cells(plan, oldest, "test" if oldest is plan.holdout else "validation")
    for holdout in holdouts:
        holdout_assignments = _assign_cells(plan, holdout, "test")
        assignments = np.where(holdout_assignments == "train", assignments, holdout_assignments)
    return SplitAssignment(
        _compute_row_classes(dataset, plan), SplitScheme.from_assignments(assignments, gap=oldest.gap), {}
    )


def _assign_cells(plan: BacktestPlan, backtest: Backtest, held_out_split: str) -> StringArray:
    """Return the split name or the unused reason of each cell of `plan.grid`."""
    times, train = plan.cell_coordinates.times, backtest.train
    conditions = {
        "train": plan.mask_window_cells(train),
        held_out_split: plan.mask_window_cells(backtest.held_out),
        "group or record seen earlier": backtest.held_out.contains_times(times),
        "after the held-out window": times >= backtest.held_out.end,
        "in the gap": times >= train.end,
        "outside the training window": times < train.start,
        "outcome not yet known": plan.cell_coordinates.outcome_times > train.outcome_deadline,
    }
    return np.select(list(conditions.values()), list(conditions), "thinned out")


def _compute_row_classes(dataset: Dataset, plan: BacktestPlan) -> Ints:
    row_class_ids = np.full(dataset.table.row_count, _EXCLUDED)
    for positions, cell_ids in dataset.scan(partial(_classify_partition, plan), plan.grid.coordinate_reader.columns):
        row_class_ids[positions] = cell_ids
    return row_class_ids


def _classify_partition(plan: BacktestPlan, rows: Rows) -> tuple[Ints, Ints]:
    cell_ids, target = plan.grid(rows), plan.spec.target
    cell_ids[np.isnan(plan.time_column.read_times(rows))] = _NO_TIME
    if target:
        cell_ids[rows.is_missing(target)] = _NO_OUTCOME
    return rows.positions, cell_ids
