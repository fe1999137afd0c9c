"""Applies a split's assignment to the frames that were passed from Python."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
lazy import narwhals as nw
lazy import pandas as pd
lazy from datasets import concatenate_datasets
lazy from scipy.sparse import issparse, vstack

from leakcheck.commands.split.assignment import SplitScheme
from leakcheck.commands.split.planning import SplitResult
from leakcheck.core.errors import InputError
from leakcheck.stats.arrays import Ints
from leakcheck.tables.table import InputFrames, Table


def find_split_positions(split: SplitResult, name: str, scheme: SplitScheme | None = None) -> Ints:
    """Return the positions of the rows that `scheme`, by default the main one, assigns to the split `name`."""
    is_selected = (scheme or split.assignment.main_scheme).split_names == name
    return np.flatnonzero(is_selected[split.assignment.row_class_ids])


def list_fold_positions(split: SplitResult) -> list[tuple[Ints, Ints]]:
    """Return the training and validation positions of each fold or backtest."""
    assignment, train = split.assignment, find_split_positions(split, "train")
    fold_names = assignment.main_scheme.fold_names
    class_ids = assignment.row_class_ids[train]
    folds = [(train[class_ids != class_id], train[class_ids == class_id]) for class_id in np.flatnonzero(fold_names)]
    return folds + [
        (find_split_positions(split, "train", scheme), find_split_positions(split, "validation", scheme))
        for name, scheme in assignment.backtest_schemes.items()
        if name != "refit"
    ]


def take_input_rows(split: SplitResult, positions: Ints) -> Any:
    """Return the rows at the sorted `positions`, in the type of the objects that were split."""
    frames, selections = split.facts.get(InputFrames).by_source, []
    for file in split.facts.get(Table).files:
        start, end = np.searchsorted(positions, [file.start_position, file.start_position + file.row_count])
        selections.append(frames[file.source].take_rows(positions[start:end] - file.start_position))
    try:
        return selections[0] if len(selections) == 1 else _concatenate_objects(selections)
    except Exception as error:  # Each library raises its own types.
        raise InputError(
            f"The splits cannot be concatenated ({type(error).__name__}). "
            "Give them one type and the same columns, or pass all rows as `table`."
        ) from error


def _concatenate_objects(objects: Sequence[Any]) -> Any:
    first = objects[0]
    if len(set(map(type, objects))) > 1:
        raise TypeError("the objects have different types")
    if isinstance(first, tuple):
        return tuple(map(_concatenate_objects, zip(*objects, strict=True)))
    if isinstance(first, list):
        return [*items for items in objects]
    if isinstance(first, np.ndarray):
        return np.concatenate(objects)
    if issparse(first):
        return vstack(objects, first.format)
    if isinstance(first, pd.DataFrame | pd.Series):
        return pd.concat(objects)
    if hasattr(first, "flatten_indices"):
        return concatenate_datasets(list(objects))
    wrappers = [nw.from_native(item, pass_through=True, allow_series=True) for item in objects]
    if isinstance(wrappers[0], nw.Series):
        return nw.concat([wrapper.to_frame() for wrapper in wrappers])[:, 0].to_native()
    if isinstance(wrappers[0], nw.DataFrame | nw.LazyFrame):
        return nw.concat(wrappers, how="diagonal").to_native()
    return pa.concat_tables(item.to_table() if hasattr(item, "scanner") else pa.table(item) for item in objects)
