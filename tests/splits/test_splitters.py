"""`cv` audits and scores a splitter's own folds, and `Backtests` follows scikit-learn's protocol."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
from sklearn import model_selection as selection
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LassoCV, Ridge

import leakcheck
from leakcheck import Backtests
from leakcheck.commands.python_inputs import load_inputs
from leakcheck.core.options import RunOptions
from leakcheck.engine.providers import create_facts
from leakcheck.splits import splitter_layout
from leakcheck.tables.dataset import Dataset


@pytest.fixture
def frame(rng):
    x = rng.normal(size=120)
    columns = {"x": x, "y": (x + rng.normal(size=120) > 0).astype(int), "who": rng.integers(0, 30, 120)}
    return pd.DataFrame(columns | {"at": pd.date_range("2020-01-01", periods=120)})


@pytest.fixture
def long_frame(frame):
    """Return enough rows for two backtests."""
    return pd.concat([frame] * 8, ignore_index=True).assign(at=pd.date_range("2020-01-01", periods=960))


def list_audited_folds(cv, **keys):
    spec, frames = load_inputs(None, keys, cv)
    dataset = create_facts(spec, RunOptions(), frames).get(Dataset)
    rows = dataset.fetch(np.arange(dataset.table.row_count), ())
    return [
        [rows.positions[rows.is_in_segments(ids)].tolist() for ids in (fold.train_segments, fold.held_out_segments)]
        for fold in dataset.layout.comparisons[0].folds
    ]


@pytest.mark.parametrize(
    "cv",
    [
        selection.ShuffleSplit(8, train_size=0.5, test_size=0.2, random_state=1),
        selection.RepeatedStratifiedKFold(random_state=1),
        selection.TimeSeriesSplit(3, gap=5, max_train_size=20),
        selection.LeaveOneOut(),
        selection.GroupKFold(4),
        selection.StratifiedGroupKFold(3, shuffle=True, random_state=1),
        selection.LeaveOneGroupOut(),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_audited_folds_equal_splitters_folds(frame, cv):
    with warnings.catch_warnings(action="ignore"):
        folds = list(cv.split(frame, frame.y, frame.who))
    expected = [[sorted(train), sorted(test)] for train, test in folds]
    frame.to_csv("table.csv", index=False)
    for table in (frame, "table.csv"):
        assert list_audited_folds(cv, table=table, target="y", group="who") == expected
    assert list_audited_folds(iter(folds), train=frame, test=frame) == expected


def test_backtests_are_audited_as_configured(long_frame):
    cv = Backtests("at", count=2)
    expected = [[train.tolist(), test.tolist()] for train, test in cv.split(long_frame)]
    assert list_audited_folds(cv, table=pa.table(long_frame), group="who") == expected


def test_indices_count_only_training_rows(frame):
    table = frame.assign(part=["test", "train"] * 60)
    assert list_audited_folds([([0, 1], [2])], table=table, split_column="part") == [[[1, 3], [5]]]


def test_unseeded_splitter_is_reproducible_and_unchanged(frame):
    cv = selection.KFold(shuffle=True)
    assert list_audited_folds(cv, table=frame) == list_audited_folds(cv, table=frame)
    assert cv.random_state is None


def test_overlap_counts_rows_that_some_fold_leaks(frame):
    folds = list(selection.ShuffleSplit(4, train_size=0.1, test_size=0.2, random_state=0).split(frame))
    leaked = {row for train, test in folds for row in test if frame.who[row] in set(frame.who[train])}
    report = leakcheck.audit(table=frame, group="who", cv=folds, select="group-overlap")
    assert set(report.rows.row - 1) == leaked


def test_time_order_depends_on_splitter(frame):
    keys = {"table": frame, "time": "at", "select": "train-after-test"}
    assert leakcheck.audit(cv=selection.TimeSeriesSplit(), **keys)
    assert not leakcheck.audit(cv=selection.KFold(), **keys)


def test_omitted_folds_are_reported(frame, monkeypatch):
    monkeypatch.setattr(splitter_layout, "MAX_SEGMENTS", 11)
    report = leakcheck.audit(table=frame, cv=selection.LeaveOneOut(), select="duplicate-rows")
    assert "only the first 10 folds" in report.skipped[0].reason
    assert not report.to_dict()["passed"]


def test_repeated_folds_match_cross_val_score_and_do_not_narrow_interval(frame):
    folds, X, y = list(selection.KFold(3).split(frame)), frame[["who"]], frame.x
    expected = -selection.cross_val_score(Ridge(), X, y, cv=folds, scoring="neg_mean_squared_error").mean()
    once, repeated = (
        leakcheck.score(table=(X, y), models=Ridge(), cv=cv).scores.query("model == 'Ridge' and loss == 'mse'").iloc[-1]
        for cv in (folds, folds * 4)
    )
    assert repeated.value == pytest.approx(expected)
    assert repeated.high == pytest.approx(once.high, rel=0.01)


def test_backtests_work_inside_estimators_that_convert_features(long_frame):
    X, y = long_frame.set_index("at")[["x", "who"]], long_frame.set_index("at").y
    expected = LassoCV(alphas=2, cv=list(Backtests(count=2).split(X))).fit(X, y).mse_path_
    assert np.array_equal(LassoCV(alphas=2, cv=Backtests(X.index, count=2)).fit(X, y).mse_path_, expected)
    with sklearn.config_context(enable_metadata_routing=True):
        model = LassoCV(alphas=2, cv=Backtests(count=2)).fit(X, y, time=X.index, groups=np.arange(960))
    assert np.array_equal(model.mse_path_, expected)
    selector = SequentialFeatureSelector(Ridge(), n_features_to_select=1, cv=Backtests(count=2)).fit(X, y)
    assert selector.get_feature_names_out().tolist() == ["x"]
    with pytest.raises(leakcheck.InputError, match=r"write `time=X\.index`"):
        LassoCV(cv=Backtests(count=2)).fit(X, y)


@pytest.mark.parametrize(
    ("length", "text"),
    [
        (pd.DateOffset(months=1, days=2), "P1M2D"),
        (2 * pd.offsets.Week(), "P2W"),
        (pd.DateOffset(12), "P12D"),
        (np.timedelta64(12, "D").astype("timedelta64[ns]"), "PT288H"),
    ],
)
def test_backtests_take_numpy_integers_and_offsets(frame, length, text):
    expected = Backtests("at", count=2, validation=text).plan(frame)
    assert Backtests("at", count=np.int64(2), validation=length, seed=np.int32(0)).plan(frame) == expected


@pytest.mark.parametrize("offset", [pd.offsets.MonthEnd(), pd.DateOffset(month=3), -pd.DateOffset(days=3)])
def test_offset_without_fixed_length_is_refused(frame, offset):
    with pytest.raises(leakcheck.InputError, match="is not a duration"):
        Backtests("at", gap=offset).plan(frame)
