"""Calls a scikit-learn splitter on the training rows, with the arguments that `cross_val_score` would give it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from typing import Any

lazy import pandas as pd

from leakcheck.core.errors import InputError
from leakcheck.execution.workers import identity
from leakcheck.readers.arrays import PairFrame
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Ints
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.pandas_conversion import convert_to_pandas
from leakcheck.tables.rows import concatenate_rows
from leakcheck.tables.table import InputFrames


def iter_splitter_folds(spec: Spec, train: Dataset, positions: Ints, frames: InputFrames, seed: int) -> Iterator[Any]:
    """Yield the folds of the splitter `frames.cv` on the rows of `train`, which are at `positions`."""
    splitter = frames.cv
    if getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True):
        splitter = copy(splitter)
        splitter.random_state = seed
    X, columns = _load_training_data(spec, train, positions, frames)
    y = columns[spec.target].to_numpy() if spec.target else None
    groups = None
    # A splitter that is configured with its own `group`, as `Backtests` is, would change its folds if given others.
    if spec.group and not hasattr(splitter, "group"):
        names = list(spec.group)
        keys = columns.groupby(names, dropna=False).ngroup() if len(names) > 1 else columns[names[0]]
        groups = (keys.rank(method="dense", na_option="bottom") if keys.hasnans else keys).to_numpy()
    try:
        folds = iter(_call_without_groups_warning(splitter.split, X, y, groups))
        while (fold := _call_without_groups_warning(next, folds, None)) is not None:
            yield fold
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        missing_keys = [f"`{key}`" for key, value in (("target", y), ("group", groups)) if value is None]
        hint = f" If it needs {' or '.join(missing_keys)}, declare that." if missing_keys else ""
        raise InputError(f"`cv`: {type(splitter).__name__} cannot split the training rows: {error}{hint}") from error


def _call_without_groups_warning(function: Callable[..., Any], *arguments: Any) -> Any:
    """Any splitter gets `groups`, since a custom one may use them without declaring so."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        return function(*arguments)


def _load_training_data(spec: Spec, train: Dataset, positions: Ints, frames: InputFrames) -> tuple[Any, pd.DataFrame]:
    """Return X, and a frame with the target and group columns.

    Group splitters sort the labels, so those keep the user's types. From files, X has the declared and date columns.
    """
    fields, frame = train.table.fields, frames.by_source.get(train.table.sources[0])
    declared_names = {name for name, _, role in spec.iter_declared_columns() if role not in ("feature", "unused")}
    names = [name for name, field in fields.items() if name in declared_names or field.storage_type == "date"]
    columns = convert_to_pandas(concatenate_rows(train.scan(identity, names)), [fields[name] for name in names])
    for name in spec.group:
        if fields[name].storage_type == "label":
            with suppress(ValueError):
                columns[name] = pd.to_numeric(columns[name])
    if frame is None:
        return columns, columns
    X = frame.to_model_input()
    originals = dict(frame.columns) if isinstance(frame, PairFrame) else {}
    if isinstance(X, pd.DataFrame):
        originals |= {str(name): values for name, values in X.items()}
    for name in spec.group:
        if name in originals and pd.api.types.infer_dtype(originals[name]) == "string":
            columns[name] = originals[name].to_numpy()[positions]
    if len(positions) < X.shape[0]:
        X = X.iloc[positions] if isinstance(X, pd.DataFrame) else X[positions]
    return X, columns
