"""Assign rows to splits or folds at random, keeping each connected component together."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from leakcheck.splits.allocation import allocate_components, assign_quantile_strata
from leakcheck.splits.components import compute_component_ids
from leakcheck.stats.arrays import Floats, Ints, compute_ordinal_ranks
from leakcheck.stats.hashing import SeedOffset
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import GroupKeyFunction
from leakcheck.tables.rows import Rows
from leakcheck.tables.target import Target

UNASSIGNED = -1


def assign_random_splits(
    dataset: Dataset,
    key_functions: Sequence[GroupKeyFunction],
    fractions: Floats,
    target: Target | None,
    stratify: bool,
    seed: int,
) -> Ints:
    """Return each position's index into `fractions`, or `UNASSIGNED` if the row is unused or its target is missing."""
    partials = dataset.scan(partial(_read_labeled_rows, target), [target.name] if target else [])
    positions, target_values = map(np.concatenate, zip(*partials, strict=True))
    component_ids = compute_component_ids(dataset, key_functions)[positions]
    strata = np.zeros(len(positions), np.int64)
    if target and stratify:
        strata = _assign_strata(target_values, component_ids, target)
    split_indices = np.full(dataset.table.row_count, UNASSIGNED)
    split_indices[positions] = allocate_components(component_ids, strata, fractions, seed + SeedOffset.SPLIT_ASSIGNMENT)
    return split_indices


def _read_labeled_rows(target: Target | None, rows: Rows) -> tuple[Ints, Floats]:
    target_values = target.read_values(rows) if target else np.zeros(len(rows))
    is_labeled = ~np.isnan(target_values)
    return rows.positions[is_labeled], target_values[is_labeled]


def _assign_strata(target_values: Floats, component_ids: Ints, target: Target) -> Ints:
    if target.task == "numeric":
        component_means = np.bincount(component_ids, target_values) / np.maximum(np.bincount(component_ids), 1)
        return assign_quantile_strata(component_means[component_ids])
    # A rarer class has a higher stratum, so that a component is stratified by its rarest class.
    classes = target_values.astype(np.int64)
    return compute_ordinal_ranks(-np.bincount(classes))[classes]
