"""The signatures of the public functions, and their errors for wrong arguments."""

import inspect

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.model_selection import GroupKFold, KFold

import leakcheck
from leakcheck import audit, check, score, split
from leakcheck.api.arguments import SpecKeys
from leakcheck.spec.model import DataSettings, Spec

FRAME = pd.DataFrame({"x": np.arange(40.0), "y": np.arange(40) % 2})
X, Y = FRAME[["x"]].to_numpy(), FRAME.y.to_numpy()
TABLE = {"table": FRAME, "target": "y"}


def test_keyword_parameters_match_spec_keys():
    assert set(SpecKeys.__annotations__) == {*Spec.__struct_fields__, *DataSettings.__struct_fields__} - {"origin"}


@pytest.mark.parametrize("function", [audit, check, score, split])
def test_every_parameter_is_typed_and_documented(function):
    documented_names = {name for line in function.__doc__.splitlines() for name in line.split(", ")}
    parameters = inspect.signature(function).parameters
    assert set(parameters) <= documented_names
    assert all(parameter.annotation is not parameter.empty for parameter in parameters.values())
    assert function is check or set(SpecKeys.__annotations__) <= set(parameters)


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (audit, {"spec": FRAME, "target": "y"}, "`spec`, the first argument, .* not DataFrame.*table=data"),
        (split, {"spec": pl.from_pandas(FRAME)}, "`spec`, the first argument"),
        (audit, {"X": X}, r"Pass `table=\(X, y\)`"),
        (audit, {"selct": "x"}, "unknown key 'selct'. Did you mean 'select'"),
        (audit, {"train": {"x": [1]}}, "`train` must be .* not dict"),
        (audit, {"train": FRAME.x}, "`train` must be .* not Series"),
        (audit, {"train": (X, Y, Y)}, "`train` must be .* not tuple of 3 items"),
        (audit, {"train": pa.table([[1], [2]], names=["a", "a"])}, "`train` has two columns with the same name"),
        (audit, {"train": scipy.sparse.coo_array(Y)}, "`train` is sparse, so it must be"),
        (audit, {"train": pl.DataFrame}, "`train` must be"),
        (audit, {"train": pl.LazyFrame({"x": [1]}).select("z")}, "`train` cannot be read"),
        (audit, {"train": pl.DataFrame({"x": []})}, "the train frame: there are no rows"),
        (audit, {"train": (X, Y[1:])}, "`train`: X has 40 rows, but 'y' has 39 values"),
        (audit, {"train": (X[1:], Y)}, "`train`: X has 39 rows"),
        (audit, {"train": (X, np.c_[Y, Y])}, r"`train\[1\]` has the shape \(40, 2\)"),
        (audit, {"train": (FRAME, Y), "target": "y"}, "X already has 'y'"),
        (audit, {"train": (X, FRAME), "target": "y"}, "'x' has no role"),
        (audit, {"train": (X, Y), "group": Y[1:]}, "'group' has 39 values"),
        (audit, {"train": scipy.sparse.eye_array(300), "test": X}, "`test` is not a matrix with the 300 columns"),
        (audit, TABLE | {"group": pl.Series(["a"] * 40)}, "`group` takes a column's name"),
        (audit, {"train": (X, Y), "test": (np.c_[Y, X], Y)}, "column count: 1 in `train` and 2 in `test`"),
        (audit, {"train": (X, FRAME[[]])}, r"`train\[1\]` has no columns"),
        (audit, {"data": FRAME}, "`data` must be a mapping"),
        (audit, {"train": {"database_env": "DB", "table": "postgresql://u:secret@h/d"}}, "^(?!.*secret).*take no URI"),
        (audit, TABLE | {"group": Y + 7}, "`group` takes a column's name"),
        (audit, {"train": FRAME, "test": []}, "`test` is an empty list"),
        (audit, TABLE | {"select": 3}, "`select` must be"),
        (audit, TABLE | {"limits": 3}, "`limits` must be"),
        (audit, TABLE | {"scheduler": object()}, "`scheduler` must be"),
        (audit, TABLE | {"cv": 5}, "`cv` must be a splitter"),
        (audit, TABLE | {"cv": KFold}, "`cv` must be .* not a class"),
        (audit, TABLE | {"cv": GroupKFold(2)}, "`cv`: GroupKFold cannot split .* `group`"),
        (audit, TABLE | {"cv": []}, "`cv` has no folds"),
        (audit, TABLE | {"cv": Y}, "`cv`: fold 1 is not a pair"),
        (audit, TABLE | {"cv": [([0], [40])]}, "fold 1 must be integers from 0 to 39"),
        (audit, TABLE | {"cv": [([[0], [1, 2]], [3])]}, "fold 1 must be integers"),
        (audit, TABLE | {"cv": [([0], [])]}, "fold 1 has an empty"),
        (audit, TABLE | {"cv": [([0, 1], [1, 2])]}, "fold 1 trains on 1 row of its own test set"),
        (audit, TABLE | {"cv": KFold(), "fold_column": "x"}, "`cv` and `fold_column` are mutually exclusive"),
        (check, {"paths": FRAME.x}, "`paths` must be"),
        (score, TABLE | {"folds": KFold(5)}, "`folds` must be an integer, not KFold. Pass .* as `cv`"),
        (score, TABLE | {"folds": 2, "cv": KFold()}, "`folds` and `cv` are mutually exclusive"),
        (score, TABLE | {"unlock_holdout": "no"}, "`unlock_holdout` must be True or False"),
        (split, TABLE | {"test_size": "large"}, "`test_size`: 'large' is not"),
        (split, TABLE | {"test_size": "none"}, "Give `test_size`, `validation_size` or `folds`"),
        (split, TABLE | {"folds": 0}, "`folds` is 0"),
        (split, {"table": "table.csv"}, "`table` names files"),
        (split, {"train": FRAME, "test": pl.from_pandas(FRAME)}, "The splits cannot be concatenated"),
    ],
)
def test_wrong_argument_is_named(function, arguments, expected):
    with pytest.raises(leakcheck.InputError, match=expected):
        function(**arguments)


def test_score_does_not_suggest_unlocking_unlabeled_test_set():
    scores = score(train=FRAME, test=FRAME[["x"]], target="y", folds=2)
    assert "unlock" not in repr(scores)
    assert scores.to_dict()["notes"][1:].count("The test set has no values of y, so it cannot be scored.") == 1
