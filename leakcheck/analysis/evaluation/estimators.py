"""Fits clones of the user's scikit-learn estimators on each fold's training rows."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct
lazy import pandas as pd
lazy from scipy.sparse import issparse, vstack
lazy from sklearn.base import clone, is_classifier

from leakcheck.core.facts import fact
from leakcheck.core.text import format_list
from leakcheck.models.development import select_labeled_rows
from leakcheck.readers.arrays import PairFrame, parse_array_columns
from leakcheck.readers.frames import Series
from leakcheck.readers.headers import is_within
from leakcheck.stats.arrays import Floats, Ints
from leakcheck.tables.columns import Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows, concatenate_rows
from leakcheck.tables.table import InputFrames, Table
from leakcheck.tables.target import Target
lazy from leakcheck.tables.pandas_conversion import convert_to_pandas


class EstimatorInputs(Struct, frozen=True):
    """Every labeled row, in memory. `y` has the original class labels, and `target_values` their encoding."""

    rows: Rows
    # A DataFrame, or a dense or sparse array.
    X: Any
    y: Series
    target_values: Floats
    target: Target

    def fit_estimator(self, estimator: Any, train_segments: Iterable[int], seed: int) -> Callable[[Ints], Floats]:
        """Fit a clone of `estimator`, and return a function from row positions to predictions."""
        model = clone(estimator)
        # An unseeded model would predict differently in each run, and count as changed in the holdout record.
        unseeded = [key for key, value in model.get_params().items() if key.endswith("random_state") and value is None]
        model.set_params(**dict.fromkeys(unseeded, seed))
        is_train = self.rows.is_in_segments(train_segments)
        try:
            model.fit(self.X[is_train], self.y[is_train] if is_classifier(model) else self.target_values[is_train])
        except (ValueError, TypeError) as error:
            is_frame = isinstance(self.X, pd.DataFrame)
            features = format_list(self.X.columns.tolist()) if is_frame else f"an array of shape {self.X.shape}"
            error.add_note(
                f"leakcheck gave {type(model).__name__} these features, unchanged: {features}. "
                "Encode or impute them in a Pipeline, or exclude some with `not_features`."
            )
            raise
        return partial(self._predict_probabilities if is_classifier(model) else self._predict_values, model)

    def _take_features(self, positions: Ints) -> Any:
        return getattr(self.X, "iloc", self.X)[self.rows.find_indices(positions)]

    def _predict_values(self, model: Any, positions: Ints) -> Floats:
        return np.asarray(model.predict(self._take_features(positions)), float).reshape(len(positions))

    def _predict_probabilities(self, model: Any, positions: Ints) -> Floats:
        X = self._take_features(positions)
        if hasattr(model, "predict_proba"):
            outputs = model.predict_proba(X)
        else:
            outputs = np.asarray(model.predict(X)).reshape(-1, 1) == model.classes_
        # A fold's training rows may lack a class, which then has probability 0.
        is_first = ~self.y.duplicated().to_numpy()
        class_id_by_label = dict(zip(self.y[is_first], self.target_values[is_first].astype(int), strict=True))
        probabilities = np.zeros((len(positions), len(self.target.classes)))
        np.add.at(probabilities.T, [class_id_by_label[label] for label in model.classes_], np.transpose(outputs))
        return probabilities[:, 1] if self.target.task == "binary" else probabilities


@fact
def build_estimator_inputs(dataset: Dataset, columns: Columns, target: Target, frames: InputFrames) -> EstimatorInputs:
    """Load the labeled rows: from the user's own arrays or frames if they have every column, or else as a DataFrame."""
    features, table = [column.name for column in columns.features()], dataset.table
    select_rows = partial(select_labeled_rows, target, dataset.layout.parts_of("train", "validation", "test"))
    rows = concatenate_rows(dataset.scan(select_rows, [target.name]))
    user_frames = [frames.by_source.get(source) for source in table.sources if source != "deploy"]
    inputs = [frame.to_model_input() for frame in user_frames if frame] if all(user_frames) else []
    inputs = [item.rename(columns=str) if isinstance(item, pd.DataFrame) else item for item in inputs]
    frame_names = _replace_fields_with_objects(features, table)
    if inputs and not any(isinstance(item, pd.DataFrame) for item in inputs):
        X = _stack_arrays(inputs, [column.name for column in columns if column.role != "feature"])[rows.positions]
    elif _have_columns(inputs, frame_names):  # They keep their dtypes, by which a pipeline may select columns.
        X = pd.concat([item[frame_names] for item in inputs]).iloc[rows.positions]
    else:
        feature_rows = concatenate_rows(dataset.scan(select_rows, [*features, target.name]))
        X = convert_to_pandas(feature_rows, [table.fields[name] for name in features])
    labels = [
        frame.columns if isinstance(frame, PairFrame) else item
        for frame, item in zip(user_frames, inputs, strict=False)
    ]
    if _have_columns(labels, [target.name]):
        y = pd.concat([item[target.name] for item in labels]).iloc[rows.positions]
    else:
        y = convert_to_pandas(rows, [table.fields[target.name]])[target.name]
    if isinstance(X, pd.DataFrame):
        y = y.set_axis(X.index)
    # Booleans with a missing value have dtype object, which no classifier accepts.
    return EstimatorInputs(rows, X, y.infer_objects(), target.read_values(rows), target)


def _have_columns(tables: Sequence[Any], names: Sequence[str]) -> bool:
    return bool(tables) and all(isinstance(table, pd.DataFrame | dict) and set(names) <= set(table) for table in tables)


def _stack_arrays(arrays: Sequence[Any], excluded_names: Sequence[str]) -> Any:
    """Return the rows of all `arrays`, without the columns `excluded_names`. Sparse arrays stay sparse."""
    X = vstack(arrays, "csr") if any(map(issparse, arrays)) else np.concatenate(arrays)
    excluded = parse_array_columns(excluded_names, X.shape[1]) if X.ndim == 2 else []
    return X[:, np.delete(np.arange(X.shape[1]), excluded)] if excluded else X


def _replace_fields_with_objects(features: Sequence[str], table: Table) -> list[str]:
    """Return `features` with each outermost object in place of its fields, if all of them are features."""
    others = table.fields.keys() - set(features)
    parents = [name for name in sorted(table.nested_columns) if not any(is_within(other, [name]) for other in others)]
    return list(
        dict.fromkeys(next((parent for parent in parents if is_within(name, [parent])), name) for name in features)
    )
