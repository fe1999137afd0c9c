"""Every kind of frame and array gives the results of a pandas frame."""

from decimal import Decimal

import datasets
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import scipy.sparse
from fact_helpers import create_test_facts, to_comparable
from projects import build_leaky_table
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import leakcheck
from leakcheck.readers import batches
from leakcheck.tables.rows import concatenate_rows
from leakcheck.tables.table import Table

RULES = ("duplicate-rows", "group-overlap", "train-after-test")


def to_polars(table):
    return pl.from_arrow(table).with_columns(pl.col("^region$").cast(pl.Enum(["south", "north", "east"])))


CONVERTERS = {
    "polars": to_polars,
    "polars-lazy": lambda table: to_polars(table).lazy(),
    "arrow": lambda table: table,
    "arrow-views": lambda table: pa.table(to_polars(table)),
    "arrow-batch": lambda table: table.combine_chunks().to_batches()[0],
    "arrow-reader": lambda table: pa.RecordBatchReader.from_batches(table.schema, iter(table.to_batches(7))),
    "arrow-dataset": ds.dataset,
    "duckdb": lambda table: duckdb.connect().from_arrow(table),
    "hugging-face": lambda table: datasets.Dataset(table.take(np.arange(len(table))[::-1])).select(
        range(len(table))[::-1]
    ),
}
with_converters = pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)


@pytest.fixture(scope="module")
def leaky_frame():
    frame = build_leaky_table(np.random.default_rng(0), 300).drop(columns="fold")
    return frame.assign(
        region=frame.region.astype("category"),
        day=frame["at"].dt.date,
        at=frame["at"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        price=[Decimal(f"{income:.2f}") for income in frame.income],
        wait=pd.to_timedelta(frame.age, unit="min"),
        is_adult=(frame.age > 30).astype("boolean").mask(frame.age == 40),
        meta=[{"size": age, "tags": ["a", f"t{age % 3}"]} if age % 7 else None for age in frame.age],
        embedding=[[age / 7, 0.5] for age in frame.age],
    )


@pytest.fixture(scope="module")
def leaky_table(leaky_frame):
    table = pa.Table.from_pandas(leaky_frame).replace_schema_metadata()
    # Half of the missing scores are NaN, and half are null.
    is_null = leaky_frame.score.isna().to_numpy() & (np.arange(len(table)) % 2 == 0)
    return table.set_column(4, "score", pa.array(leaky_frame.score.to_numpy(), mask=is_null))


def load_values(data):
    table = create_test_facts(table=data, limits={"chunk_rows": 200}).get(Table)
    rows = concatenate_rows(table.scan_partitions(lambda rows: rows))
    return {name: to_comparable(column.compute_hashes()) for name, column in rows.columns.items()}


def summarize_findings(**keys):
    report = leakcheck.audit(**keys)
    assert not report.faults
    return [(finding.rule, finding.message, finding.details) for finding in report.findings]


def get_duplicate_count(**keys):
    return sum(finding.count for finding in leakcheck.audit(select="duplicate-rows", **keys).findings)


@with_converters
def test_values_equal_those_of_pandas(leaky_frame, leaky_table, convert):
    assert load_values(convert(leaky_table)) == load_values(leaky_frame)


def test_findings_equal_those_of_pandas(leaky_frame, leaky_table):
    keys = {"split_column": "split", "group": "who", "time": "at", "select": RULES}
    expected = summarize_findings(table=leaky_frame, **keys)
    assert {rule for rule, _, _ in expected} == set(RULES)
    assert summarize_findings(table=to_polars(leaky_table).lazy(), **keys) == expected


@with_converters
def test_split_returns_given_type(leaky_table, convert):
    table = leaky_table.select(["who", "region"])[:15]
    data = convert(table)
    splits = leakcheck.split(table=data, group="who", predicts="new-groups")
    assert list(splits) == ["train", "test"]
    for name, rows in splits.items():
        assert type(rows) is type(data)
        if isinstance(data, pl.DataFrame | pa.Table | pa.RecordBatch):
            assert rows.schema == data.schema
        assert load_values(rows) == load_values(table.take(splits.indices[name]))


def test_one_shot_reader_survives_second_pass(monkeypatch):
    monkeypatch.setattr(batches, "MAX_SPOOLED_BYTES", 100)
    # The first chunk is cast to numbers, and is read again once the column proves to be text.
    table = pa.table({"code": [str(index) for index in range(200)] + [f"c{index}" for index in range(400)]})
    assert load_values(CONVERTERS["arrow-reader"](table)) == load_values(table)


def test_interrupted_stream_is_an_error():
    batch = pa.record_batch({"x": [1, 2]})

    def iter_batches():
        yield batch
        raise ConnectionError("secret")

    with pytest.raises(leakcheck.InputError, match=r"^`train` cannot be read") as error:
        leakcheck.audit(train=pa.RecordBatchReader.from_batches(batch.schema, iter_batches()))
    assert "secret" not in str(error.value)


def test_polars_types_without_arrow_equivalent_keep_their_values():
    frame = pl.DataFrame([pl.Series("a", [1, 2], pl.Int128), pl.Series("b", [{"x": 1}, {"x": 2}], pl.Object)])
    assert load_values(frame) == load_values(pd.DataFrame({"a": [1, 2], "b": [{"x": 1}, {"x": 2}]}))


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, scipy.sparse.coo_array, scipy.sparse.csc_matrix])
def test_pair_equals_frame_with_target(rng, convert):
    X, y = rng.normal(size=(30, 2)) * (rng.random((30, 2)) < 0.7), rng.choice(["no", "yes"], 30)
    expected = load_values(pd.DataFrame({"x0": X[:, 0], "x1": X[:, 1], "y": y}))
    assert load_values((convert(X), pl.Series(y))) == expected


def test_target_left_in_features_is_audited_as_feature(rng):
    frame = pd.DataFrame({"x": rng.normal(size=200), "label": rng.normal(size=200)})
    (finding,) = leakcheck.audit(train=(frame, frame.label), select="target-derived").findings
    assert "label" in finding.columns


def test_pair_takes_groups_by_row_or_in_label_frame(rng):
    X, labels = rng.normal(size=(200, 2)), pd.DataFrame({"y": rng.integers(0, 2, 200), "who": np.arange(200) % 50})
    keys = {"target": "y", "group": "who", "select": "group-overlap"}
    assert leakcheck.audit(train=(X[:150], labels[:150]), test=(X[150:], labels[150:]), **keys).findings[0].count == 50
    splits = leakcheck.split(table=(X, labels.y), group=labels.who.to_numpy())
    (X_train, y_train), test_indices = splits["train"], splits.indices["test"]
    assert np.array_equal(X_train, X[y_train.index])
    assert set(labels.who[y_train.index]).isdisjoint(labels.who[test_indices])


def test_wide_sparse_matrix_is_sketched(rng):
    X = scipy.sparse.random_array((400, 1_000_000), density=2e-5, rng=rng, format="csr")
    X = scipy.sparse.hstack([scipy.sparse.random_array((400, 64), density=0.1, rng=rng), X[:, 64:]], "csr")
    # These rows differ from the training rows in one sketched value.
    edited = X[:10]
    edited.data[edited.indptr[1:] - 1] += 0.01
    test = scipy.sparse.vstack([X[280:], edited], "coo")
    report = leakcheck.audit(train=X[:300], test=test, select=["duplicate-rows", "feature-shift"])
    assert [(finding.rule, finding.count) for finding in report.findings] == [("duplicate-rows", 20)]
    assert [item.rule for item in report.skipped if "64 of the 1,000,000 sparse" in item.reason] == ["feature-shift"]


def test_one_hot_rows_that_match_by_chance_are_no_overlap(rng):
    blocks = [scipy.sparse.eye_array(size).tocsr()[rng.zipf(1.3, 2500) % size] for size in (2000, 300, 20, 5)]
    X = scipy.sparse.hstack(blocks, "csr")
    assert not leakcheck.audit(train=X[:2000], test=X[2000:], select=["duplicate-rows", "linked-records"]).findings


def test_rescaled_rows_are_not_taken_for_interpolated_rows(rng):
    y = np.arange(600) % 3 == 0
    # As in TF-IDF, short documents have equal counts and differ only in their norm.
    counts = np.where(y[:, None], rng.integers(1, 3, (600, 4)), rng.integers(1, 50, (600, 4)))
    X = counts / rng.uniform(1, 2, (600, 1))
    assert leakcheck.audit(train=(X[:400], y[:400]), test=(X[400:], y[400:]), select="resampling-before-split")


def test_score_gives_estimators_the_users_arrays(rng):
    y = np.arange(60) % 2
    texts = [f"word{label} word{noise}" for label, noise in zip(y, rng.integers(2, 900, 60), strict=True)]
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression())
    wide = scipy.sparse.csr_array((np.ones(60), (np.arange(60), 5000 + y)))
    for X, model in [(texts, pipeline), (wide, pipeline[-1]), (pl.DataFrame({"x": y * 2.0}).lazy(), pipeline[-1])]:
        scores = leakcheck.score(table=(X, y), models={"model": model}, folds=2).scores
        assert scores.query("model == 'model' and loss == 'auc'").value.min() == 1


def test_split_pools_splits_and_keeps_duplicates_together(rng):
    frame = pl.DataFrame(rng.normal(size=(200, 4)))
    splits = leakcheck.split(train=frame[:150], test=frame[120:], test_size=0.3, folds=2)
    assert len(splits["train"]) + len(splits["test"]) == 230
    assert get_duplicate_count(**splits) == 0
    assert get_duplicate_count(table=pl.concat([frame[:150], frame[120:]]), cv=splits.cv) == 0
    assert sorted(np.concatenate([held_out for _, held_out in splits.cv])) == splits.indices["train"].tolist()


def test_split_equals_command(cli, leaky_frame):
    frame = leaky_frame[["at", "age", "income", "y"]]
    frame.to_parquet("table.parquet")
    arguments = ("--table", "table.parquet", "--target", "y", "--time", "at", "--folds", "2")
    document = cli("split", *arguments, "--format", "json", "--assignment", "rows.csv").json
    splits, assignment = leakcheck.split(table=frame, target="y", time="at", folds=2), pd.read_csv("rows.csv")
    assert splits.to_dict() == document
    pd.testing.assert_frame_equal(splits["test"], frame[assignment.split == "test"])
    assert splits.cv[1][1].tolist() == assignment.index[assignment.backtest_2 == "validation"].tolist()


def test_list_of_arrays_with_unequal_widths():
    rows = [np.arange(2.0 * (index % 3 + 1)).reshape(2, -1) + index for index in range(40)]
    labels = np.arange(40) % 2
    report = leakcheck.audit(train=(rows[:30], labels[:30]), test=(rows[25:], labels[25:]), select="duplicate-rows")
    assert "5 rows of test are also in train" in report.to_text(verbose=True).replace(" (33%)", "")
