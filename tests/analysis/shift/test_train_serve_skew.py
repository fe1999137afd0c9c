"""Rows with one id are compared value by value, and only if the id names the same row."""

import numpy as np
import pandas as pd
import pytest

import leakcheck

RULE = "train-serve-skew"
ROW_COUNT = 400
START = pd.Timestamp("2024-01-01")


def build_frame(rng, row_count=ROW_COUNT):
    return pd.DataFrame(
        {
            "ref": np.arange(row_count),
            "price": rng.gamma(9, 500, row_count).round(2),
            "speed": rng.normal(size=row_count),
            "height": rng.normal(170, 9, row_count),
            "visits": rng.poisson(3, row_count),
            "load": np.where(rng.random(row_count) < 0.2, np.nan, rng.random(row_count)),
            "city": rng.choice(["Lyon", "Sète", "Le Mans"], row_count),
            "joined": START - pd.to_timedelta(rng.integers(0, 10**8, row_count), unit="s"),
            "embedding": list(rng.normal(size=(row_count, 16))),
        }
    )


def audit_skew(train, deploy, **spec):
    report = leakcheck.audit(train=train, deploy=deploy, id="ref", select=RULE, **spec)
    assert report.faults == []
    return report


def list_kinds(report):
    return {finding.columns[0]: finding.evidence.get("kind") for finding in report.findings}


def test_precision_formatting_and_time_zones_are_no_skew(rng):
    train = build_frame(rng)
    deploy = train.sample(200, random_state=0).pipe(
        lambda rows: rows.assign(
            price=np.char.mod("%.3g", rows.price).astype(float),
            speed=rows.speed.round(1),
            height=rows.height.astype("float16").astype(float),
            load=rows.load.astype("float32"),
            city=rows.city.str.normalize("NFD").str.replace(" ", "  "),
            joined=rows.joined + pd.Timedelta(hours=5.5),
            embedding=[vector.astype("float16").astype(float) for vector in rows.embedding],
        )
    )
    assert RULE in audit_skew(train, deploy).to_dict()["passed"]


@pytest.mark.parametrize(
    ("name", "transform", "kind", "phrase"),
    [
        ("price", lambda values: (values * 1.2).round(2), "factor", "times 1.2,"),
        ("visits", lambda values: values + 1, "offset", "plus 1,"),
        ("height", lambda values: values * 1.8 + 32, "linear", "times 1.8 plus 32,"),
        ("speed", lambda values: values + np.sin(values.index) / 3, "noise", "by a median of"),
        ("speed", lambda values: values.round(), "rounded", "multiples of 1"),
        ("visits", lambda values: values * 0, "constant", "replaced by 0"),
        ("price", lambda values: values.mask(values.index % 10 == 0), "missing", "in 10% of the 400 rows"),
        ("load", lambda values: values.fillna(0), "filled", "has a value in deploy"),
        ("city", lambda values: values.replace("Lyon", "LYON"), "recoded", "from 'Lyon' to 'LYON'"),
        ("joined", lambda values: values - pd.Timedelta(days=1), "offset", "minus 1 day,"),
        ("embedding", lambda values: values.map(np.flip), "other values", "another value"),
    ],
)
def test_difference_is_classified(rng, name, transform, kind, phrase):
    train = build_frame(rng)
    report = audit_skew(train, train.assign(**{name: transform(train[name])}))
    assert list_kinds(report) == {name: kind}
    assert phrase in report.findings[0].message
    assert report.findings[0].exhibit is not None


def test_few_differing_rows_are_a_note(rng):
    train = build_frame(rng)
    (finding,) = audit_skew(train, train.assign(visits=train.visits + (train.ref < 2))).findings
    assert (finding.severity, finding.evidence["by_column"]) == ("note", {"visits": 2})


def test_row_numbers_that_restart_are_not_compared(rng):
    train, deploy = (build_frame(rng).sort_values("price").assign(ref=range(ROW_COUNT)) for _ in range(2))
    report = audit_skew(train, deploy)
    assert report.findings == []
    assert RULE not in report.to_dict()["passed"]


def test_later_state_of_an_entity_is_not_compared(rng):
    train = build_frame(rng).assign(at=START)
    later = train.assign(visits=train.visits + 1, at=START + pd.to_timedelta(rng.integers(1, 60, ROW_COUNT), unit="D"))
    for spec in ({"time": "at"}, {"not_features": ["at"]}):
        report = audit_skew(train, later, **spec)
        assert report.findings == []
        assert RULE not in report.to_dict()["passed"]


def test_many_irregular_changes_without_time_are_a_later_state(rng):
    train = build_frame(rng)
    changes = {name: train[name] * rng.normal(1, 0.05, ROW_COUNT) for name in ("price", "speed", "height", "load")}
    assert audit_skew(train, train.assign(**changes)).findings == []
    assert len(audit_skew(train.assign(at=START), train.assign(**changes, at=START), time="at").findings) == 4


def test_repeated_ids_are_paired_by_time(rng):
    train = build_frame(rng).assign(ref=np.arange(ROW_COUNT) % 20, at=pd.date_range(START, periods=ROW_COUNT, freq="h"))
    later = build_frame(rng).assign(ref=train.ref, at=train["at"] + pd.Timedelta(days=90))
    deploy = pd.concat([train[100:200].assign(speed=rng.normal(size=100)), later])
    (finding,) = audit_skew(train, deploy, time="at").findings
    assert (finding.columns, finding.count) == (("speed",), 100)
    assert audit_skew(train, deploy, not_features=["at"]).findings == []


def test_unique_ids_are_paired_across_time_zones_and_latency(rng):
    train = build_frame(rng).assign(at=pd.date_range(START, periods=ROW_COUNT, freq="h"))
    deploy = train.assign(at=train["at"] + pd.Timedelta(hours=2, seconds=3), visits=train.visits + 1)
    assert list_kinds(audit_skew(train, deploy, time="at")) == {"visits": "offset"}


def test_result_does_not_depend_on_partitions_or_buckets(rng):
    train = build_frame(rng, 1200)
    deploy = train.assign(speed=train.speed + rng.normal(0, 0.3, 1200))
    limits = {"partition_rows": 500, "keys_per_bucket": 2000, "merge_fan_in": 2}
    assert audit_skew(train, deploy, limits=limits).findings == audit_skew(train, deploy).findings != []
