"""The kinds, roles and sample of nested, vector and long text columns, and the commands on them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fact_helpers import create_test_facts
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import leakcheck
from leakcheck.readers import chunks
from leakcheck.tables.columns import Columns
from leakcheck.tables.sample import Sample
from leakcheck.tables.table import Table


def build_reviews(rng, row_count=200):
    vectors = rng.normal(size=(row_count, 8))
    meta = [{"product": f"p{index % 40}", "stars": int(rng.integers(5))} for index in range(row_count)]
    return pd.DataFrame({"meta": meta, "vector": vectors.tolist(), "y": (vectors[:, 0] > 0).astype(int)})


def generate_strings(rng, alphabet, length, row_count=40):
    return ["".join(rng.choice(list(alphabet), length)) for _ in range(row_count)]


def audit_schema(train, test, **keys):
    return leakcheck.audit(train=train, test=test, target="y", select=["schema-mismatch"], **keys).findings


def test_string_kinds(rng):
    frame = pd.DataFrame(
        {
            "thai": generate_strings(rng, "กขคงจฉชซญดตถทน", 40),
            "minified": generate_strings(rng, "abc(){};=", 300),
            "lines": generate_strings(rng, "abcd\n\t", 60),
            "passage": generate_strings(rng, "abcd ", 900, 1) * 40,
            "tags": [[f"t{tag}" for tag in rng.choice(50, 3)] for _ in range(40)],
            "input_ids": rng.integers(2, 200, (40, 16)).tolist(),
            "attention_mask": [[1] * (index % 9 + 1) + [0] * (9 - index % 9) for index in range(40)],
            "pixels": list(rng.integers(256, size=(40, 4, 4), dtype=np.uint8)),
            "audio": [rng.normal(size=20 + index) for index in range(40)],
        }
    )
    kinds = {column.name: column.kind for column in create_test_facts(train=frame).get(Columns)}
    assert kinds == dict.fromkeys(["thai", "minified", "lines", "passage", "input_ids"], "text") | {
        "tags": "category",
        "attention_mask": "number",
        "pixels": "vector",
        "audio": "digest",
    }


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"not_features": "meta", "group": "meta.product"}, {"meta.product": "group", "meta.stars": "unused"}),
        ({"id": "meta"}, {"meta": "id"}),
    ],
)
def test_parent_covers_its_fields(rng, keys, expected):
    columns = create_test_facts(train=build_reviews(rng)[["meta"]], **keys).get(Columns)
    assert {column.name: column.role for column in columns} == expected


def test_partitions_and_sample_are_bounded_by_bytes(rng, monkeypatch):
    monkeypatch.setattr(chunks, "PARTITION_BYTES", 20_000)
    facts = create_test_facts(
        limits={"sample_bytes": 50_000}, train=pd.DataFrame({"text": generate_strings(rng, "abcd ", 1000, 200)})
    )
    assert facts.get(Table).scan_partitions(len) == [25] * 8
    assert 30 < len(facts.get(Sample).rows) < 70


def test_rare_field_that_one_file_lacks_is_no_mismatch(rng):
    frame = build_reviews(rng)
    frame.meta[0]["note"] = "returned"
    assert not audit_schema(frame[:150], frame[150:])


def test_changed_dimension_is_reported(rng):
    frame = build_reviews(rng)
    [finding] = audit_schema(frame[:150], frame[150:].assign(vector=rng.normal(size=(50, 12)).tolist()))
    assert finding.message == "vector contains vectors of dimension 8 in train, but vectors of dimension 12 in test"
    frame.at[3, "vector"] = [0.5] * 12
    [finding] = audit_schema(frame[:150], frame[150:])
    assert finding.message == "1 value of vector is not a vector of dimension 8, and is read as missing"
    assert "row 4 " in finding.details[0]


def test_abbreviated_numpy_repr_is_reported(rng):
    frame = build_reviews(rng, 30).assign(vector=list(rng.normal(size=(30, 1536))))
    frame[:20].to_parquet("train.parquet")
    frame[20:].to_csv("test.csv", index=False)
    [finding] = audit_schema("train.parquet", "test.csv")
    assert 'in 10 rows of test, vector is an array that was printed with "..."' in finding.message


def test_split_by_field_writes_objects_unchanged(rng, cli):
    frame = build_reviews(rng)
    frame.to_parquet("rows.parquet")
    Path("leakcheck.yaml").write_text("data: {train: rows.parquet}\ntarget: y\ngroup: meta.product\n")
    assert cli("split", "--out", "out").status == 0
    splits = [pd.read_parquet(path) for path in sorted(Path("out").glob("*.parquet"))]
    assert sum(len({meta["product"] for meta in split.meta}) for split in splits) == 40
    written, original = (json.loads(rows.to_json(orient="records")) for rows in (pd.concat(splits), frame))
    assert sorted(written, key=str) == sorted(original, key=str)


def test_score_gives_estimator_the_components_of_a_files_vectors(rng):
    frame = build_reviews(rng)
    frame[:150].to_parquet("train.parquet")
    frame[150:].to_parquet("test.parquet")
    result = leakcheck.score(
        models={"m": LogisticRegression()},
        unlock_holdout=True,
        train="train.parquet",
        test="test.parquet",
        target="y",
        not_features=["meta"],
    )
    assert result.scores.set_index(["model", "split", "loss"]).value["m", "test", "log_loss"] < 0.3


def test_score_gives_estimator_a_frames_own_objects(rng):
    frame = build_reviews(rng)
    model = make_pipeline(FunctionTransformer(lambda X: X["meta"]), DictVectorizer(), LogisticRegression())
    result = leakcheck.score(models={"m": model}, unlock_holdout=True, train=frame[:150], test=frame[150:], target="y")
    assert "m" in set(result.scores.model)


@pytest.mark.parametrize("is_vector", [False, True])
def test_target_with_a_value_per_row_is_not_classes(rng, is_vector):
    answers = list(rng.random((120, 16))) if is_vector else [f"the answer is {index}" for index in range(120)]
    frame = pd.DataFrame({"x": rng.random(120), "answer": answers})
    report = leakcheck.audit(train=frame[:90], test=frame[90:], target="answer", select="target-shift")
    assert not report.findings
    assert "`target` differs in nearly every row" in str(report)


def test_vector_as_time_is_refused(rng):
    frame = pd.DataFrame({"at": list(rng.random((40, 16)))})
    with pytest.raises(leakcheck.InputError, match="'at' cannot be parsed as dates or as numbers"):
        leakcheck.audit(train=frame[:30], test=frame[30:], time="at")
