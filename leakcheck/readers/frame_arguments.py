"""Converts the Python objects that were passed as data to `Frame`s."""

import os
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
lazy import narwhals as nw
lazy import pandas as pd
lazy from scipy.sparse import issparse

from leakcheck.core.errors import InputError
from leakcheck.core.text import format_list
from leakcheck.readers.arrays import ArrayFrame, PairFrame, parse_array_columns
from leakcheck.readers.frames import ArrowFrame, Frame, PandasFrame
from leakcheck.readers.sparse import SKETCH_DIMENSION, SparseProjection
from leakcheck.spec.model import DATA_SOURCE_KEYS, Spec

DEFAULT_TARGET_NAME = "y"


def resolve_frames(
    spec: Spec, objects: Mapping[str, Any], row_values: Mapping[str, Any] = frozendict()
) -> tuple[Spec, dict[str, Frame]]:
    """Return a frame for each of `objects`, and `spec` with the target that any `(X, y)` pair implies.

    `row_values` are further columns for the pairs. Raises `InputError` for an object that is no table.
    """
    pairs = {key: value for key, value in objects.items() if key in DATA_SOURCE_KEYS and is_pair(value)}
    frames = {
        key: _wrap_object(key, pairs[key][0] if key in pairs else value, key in pairs) for key, value in objects.items()
    }
    frames |= _project_sparse_frames(spec, {key: frames[key] for key in DATA_SOURCE_KEYS if key in frames})
    _require_equal_widths({key: frames[key] for key in DATA_SOURCE_KEYS if key in pairs})
    for key in [key for key in DATA_SOURCE_KEYS if key in pairs and pairs[key][1] is not None]:
        y, feature_names = pairs[key][1], frames[key].column_names
        columns = _read_label_columns(key, y)
        if len(columns) == 1:
            ((name, values),) = columns.items()
            spec = replace(spec, target=spec.target or _choose_target_name(name, feature_names))
            columns = {str(spec.target): values}
        columns |= {name: convert_to_series(name, values) for name, values in row_values.items()}
        _validate_pair_columns(key, spec, list(columns), feature_names)
        frames[key] = PairFrame(key, frames[key], y, columns)
    return spec, frames


def is_pair(value: object) -> bool:
    """Return whether `value` is an `(X, y)` pair, as opposed to a tuple of paths."""
    return isinstance(value, tuple) and len(value) == 2 and not isinstance(value[0], str | os.PathLike)


def convert_to_series(argument_name: str, values: Any) -> pd.Series[Any]:
    """Return the one-dimensional `values` as a series with a default index. Raises `InputError` for anything else."""
    if isinstance(wrapper := nw.from_native(values, pass_through=True, allow_series=True), nw.Series):
        return wrapper.to_pandas().reset_index(drop=True)
    if isinstance(values, pa.Array):
        return convert_to_series(argument_name, pa.chunked_array([values]))
    if not isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        values = np.array(values, object) if isinstance(values, list | tuple) else np.asarray(values)
        if values.ndim != 1 and values.shape[1:] != (1,):
            raise InputError(f"`{argument_name}` has the shape {values.shape}. Give one value for each row.")
        if values.dtype.kind == "V":
            raise InputError(f"`{argument_name}` is a structured array. Pass `pandas.DataFrame(array)`.")
        values = values.ravel()
    return pd.Series(values).infer_objects()


def _wrap_object(key: str, value: Any, is_features: bool) -> Frame:
    """Return the frame for `value`. The X of a pair, for which `is_features` is set, may also be a series or a list."""
    if isinstance(value, pd.DataFrame):
        return PandasFrame(value)
    try:
        is_series = isinstance(nw.from_native(value, pass_through=True, allow_series=True), nw.Series)
    except nw.exceptions.DuplicateError:
        raise InputError(f"`{key}` has two columns with the same name. Rename one of them.") from None
    if ArrowFrame.is_supported(value) and not is_series:
        return ArrowFrame(key, value)
    if is_features and (is_series or isinstance(value, Sequence)):
        return ArrayFrame(value if is_series else list(value))
    if issparse(value) and (value.ndim != 2 or value.dtype.kind == "c"):
        raise InputError(f"`{key}` is sparse, so it must be a two-dimensional matrix of real numbers.")
    if (issparse(value) or hasattr(value, "__array__")) and not is_series and np.ndim(value):
        if getattr(getattr(value, "dtype", None), "kind", None) == "V":
            raise InputError(f"`{key}` is a structured array. Pass `pandas.DataFrame(array)`.")
        return ArrayFrame(value)
    actual = type(value).__name__ + (f" of {len(value):,} items" if isinstance(value, list | tuple) else "")
    hint = " For a mapping from split names to frames, use `data=`." if isinstance(value, Mapping) else ""
    raise InputError(
        f"`{key}` must be a path, a frame, an Arrow stream, an array or an (X, y) tuple, not {actual}.{hint}"
    )


def _project_sparse_frames(spec: Spec, frames: Mapping[str, Frame]) -> dict[str, Frame]:
    """Return `frames` with one shared projection if any is a wide sparse matrix, or else no frames."""
    matrices = {key: frame.native for key, frame in frames.items() if isinstance(frame, ArrayFrame)}
    wide_keys = [key for key, matrix in matrices.items() if issparse(matrix) and matrix.shape[-1] > SKETCH_DIMENSION]
    if not wide_keys:
        return {}
    width = matrices[wide_keys[0]].shape[-1]
    for key in frames:
        if key not in matrices or np.shape(matrices[key])[1:] != (width,):
            raise InputError(
                f"`{key}` is not a matrix with the {width:,} columns of `{wide_keys[0]}`. "
                "Transform every split with the same fitted encoder."
            )
    declared_indices = parse_array_columns([name for name, _, _ in spec.iter_declared_columns()], width)
    projection = SparseProjection.from_matrices(list(matrices.values()), declared_indices)
    return {key: ArrayFrame(matrix, projection) for key, matrix in matrices.items()}


def _require_equal_widths(frames: Mapping[str, Frame]) -> None:
    """Raise `InputError` if the arrays among `frames` differ in width, since their columns are matched by index."""
    widths = {key: len(frame.column_names) for key, frame in frames.items() if isinstance(frame, ArrayFrame)}
    if len(set(widths.values())) > 1:
        listed_widths = format_list([f"{width:,} in `{key}`" for key, width in widths.items()])
        raise InputError(
            f"The arrays X differ in their column count: {listed_widths}. "
            "Transform every split with the same fitted encoder."
        )


def _read_label_columns(key: str, y: Any) -> dict[str, pd.Series[Any]]:
    """Return the columns of `y`, which is one value per row or an eager frame. An unnamed one has an empty name."""
    if isinstance(wrapper := nw.from_native(y, pass_through=True), nw.DataFrame):
        if not wrapper.columns:
            raise InputError(f"`{key}[1]` has no columns. Give the target's values as y.")
        return {str(name): values for name, values in wrapper.to_pandas().reset_index(drop=True).items()}
    series = convert_to_series(f"{key}[1]", y)
    return {series.name if isinstance(series.name, str) else "": series}


def _choose_target_name(name: str, feature_names: Sequence[str]) -> str:
    """Return `name` or the default, numbered if X has such a column. That column is then audited as a feature."""
    name, taken_names = name or DEFAULT_TARGET_NAME, {feature.casefold() for feature in feature_names}
    candidates = (f"{name}_{number}" if number else name for number in count())
    return next(candidate for candidate in candidates if candidate.casefold() not in taken_names)


def _validate_pair_columns(key: str, spec: Spec, names: Sequence[str], feature_names: Sequence[str]) -> None:
    if shared_names := [repr(name) for name in names if name in feature_names]:
        raise InputError(
            f"`{key}` is an (X, y) tuple, and X already has {format_list(shared_names)}. "
            "Drop that from X, or pass X alone."
        )
    declared_names = {name for name, _, _ in spec.iter_declared_columns()}
    if undeclared_names := [repr(name) for name in names if name not in declared_names]:
        raise InputError(
            f"`{key}`: y has several columns, and {format_list(undeclared_names)} has no role. "
            "Name each under `target`, `group`, `time` or `not_features`."
        )
