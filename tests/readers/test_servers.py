"""PostgreSQL and an S3-compatible store, on real servers. The tests share them, so they are in one module."""

import json
import uuid
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from distributed import LocalCluster
from projects import build_leaky_table
from servers import ACCESS_KEY, HTTP_OPTIONS, PASSWORD, ROLE, SECRET_KEY, execute_statements
from stored_tables import (
    RULES,
    audit_findings,
    list_cache_entries,
    read_all_outputs,
    write_postgresql,
    write_spec,
    write_sqlite,
)

import leakcheck
from leakcheck.tables import table as table_module

AUDIT = ("audit", "--select", "duplicate-rows", "--format", "json")
KEYS = {"split_column": "split", "target": "y", "group": "who", "time": "at"}


def write_object(store, key, content):
    with store.open_output_stream(f"lake/{key}", compression=None) as stream:
        stream.write(content)
    return f"s3://lake/{key}"


def build_query(query):
    return {"database_env": "WAREHOUSE", "query": query}


@pytest.mark.usefixtures("without_score_inflation")
def test_leaky_table_gives_identical_findings_from_every_location(rng, warehouse, store):
    frame = build_leaky_table(rng, 300)
    frame.to_parquet("rows.parquet")
    # The writer would store several batches in any order.
    write_deltalake("delta", pa.table(frame).combine_chunks())
    for path in Path("delta").rglob("*.*"):
        write_object(store, f"a b/{path}", path.read_bytes())
    expected = audit_findings(table="rows.parquet", **KEYS)
    for location in (
        write_sqlite(frame, "rows"),
        write_postgresql(frame, 'Leaky "rows"; --', warehouse),
        write_object(store, "rows.parquet", frame.to_parquet()),
        "delta",
        "s3://lake/a b/delta",
    ):
        assert audit_findings(table=location, **KEYS) == expected, location
    with pytest.raises(leakcheck.InputError, match="Name the whole table, s3://lake/a b/delta"):
        leakcheck.audit(train="s3://lake/a b/delta/*.parquet")


def test_postgresql_types_match_their_values_in_a_file(warehouse):
    execute_statements(warehouse, "CREATE SCHEMA ml", "CREATE TYPE ml.mood AS ENUM ('sad', 'ok')")
    execute_statements(
        warehouse,
        """CREATE TABLE ml.typed AS SELECT
            md5(g::text)::uuid AS who, (g / 8.0)::numeric(9, 3) AS price, 10::numeric ^ 19 + g AS big,
            jsonb_build_object('a', g, 'b', 'v' || g % 3) AS meta, ARRAY[g, g * 0.5] AS pair, ARRAY['t' || g] AS tags,
            (ARRAY['sad', 'ok'])[g % 2 + 1]::ml.mood AS mood, ('10.0.0.' || g)::inet AS host, g::money AS fee,
            ARRAY[g::money, 0.5::money] AS fees,
            CASE WHEN g = 1 THEN 'infinity' ELSE timestamptz '2024-01-01 02:00+02' + g * interval '1 hour' END AS at
        FROM generate_series(1, 60) AS g""",
    )
    identifiers = [text for (text,) in execute_statements(warehouse, "SELECT who::text FROM ml.typed")]
    records = [
        {
            "who": str(uuid.UUID(identifier)),
            "price": Decimal(g) / 8,
            "big": str(10**19 + g),
            "meta": {"a": g, "b": f"v{g % 3}"},
            "pair": [g, g / 2],
            "tags": [f"t{g}"],
            "mood": ["sad", "ok"][g % 2],
            "host": f"10.0.0.{g}",
            "fees": [g, 0.5],
            "fee": g,
            "at": None if g == 1 else pd.Timestamp("2024-01-01", tz="UTC") + pd.Timedelta(hours=g),
        }
        for g, identifier in enumerate(identifiers, 1)
    ]
    pd.DataFrame(records).to_parquet("typed.parquet")
    keys = {"test": "typed.parquet", "group": "who", "time": "at"}
    actual = audit_findings(train={"database_env": "WAREHOUSE", "table": "ml.typed"}, **keys)
    assert actual == audit_findings(train="typed.parquet", **keys)
    assert ("duplicate-rows", 60) in [(finding["rule"], finding["count"]) for finding in actual[1]]


def test_postgresql_query_that_writes_fails_and_changes_nothing(warehouse):
    execute_statements(
        warehouse,
        "CREATE TABLE kept AS SELECT 1 AS x",
        "CREATE SEQUENCE counter",
        "CREATE FUNCTION clear_kept() RETURNS int LANGUAGE sql AS 'DELETE FROM kept RETURNING x'",
    )
    for query in (
        "DELETE FROM kept",
        "DELETE FROM kept RETURNING x",
        "WITH gone AS (DELETE FROM kept RETURNING x) SELECT * FROM gone",
        "SELECT 1; COMMIT; DELETE FROM kept",
        "SELECT clear_kept()",
        "SELECT nextval('counter')",
    ):
        with pytest.raises(leakcheck.InputError, match="SELECT"):
            leakcheck.audit(train=build_query(query))
    assert execute_statements(warehouse, "SELECT x, nextval('counter') FROM kept") == [(1, 1)]


def test_dropped_connection_is_an_error(warehouse):
    # The first megabytes arrive before the query ends its own session.
    query = """SELECT repeat('x', 1000), CASE WHEN g = 20000 THEN pg_terminate_backend(pg_backend_pid()) END
        FROM generate_series(1, 30000) AS g; -- ends early"""
    with pytest.raises(leakcheck.InputError, match="connection was lost"):
        leakcheck.audit(train=build_query(query))


@pytest.mark.usefixtures("without_score_inflation")
def test_no_part_of_server_uri_reaches_an_output(cli, rng, warehouse, monkeypatch):
    location = write_postgresql(build_leaky_table(rng, 300), "visits", warehouse)
    write_spec({"table": location, "split_column": "split"}, target="y", group="who")
    runs = [
        cli("audit", "--select", RULES, "--html", "r.html", "--rows", "rows.csv", "--write-baseline", "base.json"),
        cli("audit", "--select", RULES, "--format", "sarif", "--baseline", "base.json"),
        cli("score", "--folds", "2", "--unlock-holdout"),
        cli("split", "--out", "parts", "--assignment", "assignment.csv"),
    ]
    assert [run.status for run in runs] == [0] * 4, runs
    assert (Path("leakcheck-holdout.json").exists(), list_cache_entries()) == (True, [])
    assert set(pd.read_csv("rows.csv").path) == {"db://$WAREHOUSE/visits"}
    port = urlsplit(warehouse).port
    for old, new, cause in (
        (PASSWORD, f"{PASSWORD}x", "refused the role or the password"),
        ("template1", "template1x", "database does not exist"),
        (f":{port}", ":1", "cannot be reached"),
        (PASSWORD, f"{PASSWORD}%zz", "URI is invalid"),
        ("postgresql", "mysql", "does not hold a PostgreSQL URI"),
    ):
        monkeypatch.setenv("WAREHOUSE", warehouse.replace(old, new))
        runs.append(cli("audit"))
        assert (runs[-1].status, cause in runs[-1].err) == (2, True), runs[-1].err
    text = read_all_outputs(*runs)
    assert [part for part in (ROLE, PASSWORD, "127.0.0.1", f":{port}", "template1") if part in text] == []


def test_every_format_is_read_from_object_store(rng, store):
    frame = build_leaky_table(rng, 90).drop(columns="at")
    writers = {
        **dict.fromkeys(("csv", "csv.gz", "csv.xz", "csv.zip"), lambda path: frame.to_csv(path, index=False)),
        "jsonl": lambda path: frame.to_json(path, orient="records", lines=True),
        "xlsx": lambda path: frame.to_excel(path, index=False),
        "feather": frame.to_feather,
    }
    for suffix, write_frame in writers.items():
        write_frame(path := Path(f"rows.{suffix}"))
        uri = write_object(store, f"a b/100%{path}", path.read_bytes())
        report = leakcheck.audit(train=uri, test=frame, select="duplicate-rows")
        assert report.findings[0].count == len(frame), suffix


@pytest.mark.usefixtures("without_score_inflation")
def test_globs_and_directories_select_same_rows_on_threads_and_dask(rng, store):
    frame = build_leaky_table(rng, 300)
    frame.to_parquet("parts", partition_cols=["split"], basename_template="part-{i}.parquet")
    Path("parts/_temporary").mkdir()
    frame.to_parquet("parts/_temporary/part.parquet")
    for index in range(2):
        frame[index * 150 : index * 150 + 150].to_csv(f"parts/rows-{index}.csv", index=False)
    for path in Path("parts").rglob("*.*"):
        write_object(store, path, path.read_bytes())
    options = {"processes": False, "n_workers": 1, "protocol": "tcp://", "host": "127.0.0.1"}
    with LocalCluster(**options, **HTTP_OPTIONS) as cluster:
        for pattern, scheduler in (
            ("parts/", cluster.scheduler_address),
            ("**/rows-?.csv", cluster.scheduler_address),
            ("p*/*.csv", None),
        ):
            actual = audit_findings("group-overlap", table=f"s3://lake/{pattern}", scheduler=scheduler, **KEYS)
            assert actual == audit_findings("group-overlap", table=pattern, **KEYS)


def test_object_is_cached_by_its_version(cli, store, monkeypatch):
    write_spec({"train": write_object(store, "t.csv", b"x,y\n1,2\n3,4\n")})
    assert cli(*AUDIT).json["splits"][0]["rows"] == 2
    with monkeypatch.context() as patch:
        patch.setattr(table_module, "load_partitions", None)
        assert cli(*AUDIT).json["splits"][0]["rows"] == 2
    write_object(store, "t.csv", b"x,y\n123,456\n")
    assert cli(*AUDIT).json["splits"][0]["rows"] == 1
    load_partitions = table_module.load_partitions

    def load_during_upload(*arguments):
        write_object(store, "t.csv", b"x,y\n5,6\n")
        return load_partitions(*arguments)

    monkeypatch.setattr(table_module, "load_partitions", load_during_upload)
    assert "replaced while it was being read" in cli(*AUDIT, "--no-cache").err


def test_credentials_in_object_uri_never_reach_an_output(cli, rng, store, minio_server, monkeypatch):
    frame = build_leaky_table(rng, 200)
    write_object(store, "t.csv", frame.to_csv(index=False).encode())
    write_object(store, "bad.parquet", b"PAR1 truncated")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    uri = f"s3://{ACCESS_KEY}:{SECRET_KEY}@lake/t.csv?endpoint_override={minio_server[0]}&region=us-east-1"
    sources = {"events": {"path": uri, "key": "who", "time": "at"}}
    write_spec({"train": uri, "test": uri}, time="at", sources=sources)
    runs = [
        cli("audit", "--select", RULES, "--html", "r.html", "--rows", "rows.csv", "--write-baseline", "base.json"),
        *(cli("audit", "--select", RULES, "--format", name) for name in ("json", "sarif", "github")),
        cli("split", "--out", "parts"),
    ]
    assert [run.status for run in runs] == [0, 1, 1, 1, 0], runs
    assert set(pd.read_csv("rows.csv").path) == {"s3://lake/t.csv"}
    assert json.loads(runs[1].out)["findings"]
    for old, new, cause in (
        ("t.csv", "u.csv", "no object matches s3://lake/u.csv"),
        ("t.csv", "bad.parquet", "s3://lake/bad.parquet: corrupt"),
        ("@lake/t", "@pond/*", "no object matches"),
        ("@lake", "x@lake", "denied access"),
        ("region", "colour", "not a valid URI"),
    ):
        runs.append(cli("audit", "--train", uri.replace(old, new)))
        assert (runs[-1].status, cause in runs[-1].err) == (2, True), runs[-1].err
    text = read_all_outputs(*runs)
    assert [part for part in (ACCESS_KEY, *SECRET_KEY.split("/")[1:], "127.0.0.1") if part in text] == []
