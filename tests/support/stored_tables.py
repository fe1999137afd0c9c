"""Writes frames to databases and specs, and compares audits of them."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import adbc_driver_postgresql.dbapi
import pyarrow as pa

import leakcheck

RULES = "duplicate-rows,group-overlap,train-after-test,schema-mismatch"


def write_sqlite(frame, table, path="shop.db"):
    with closing(sqlite3.connect(path)) as connection:
        frame.to_sql(table, connection, index=False, if_exists="replace")
    return {"database": path, "table": table}


def execute_sqlite(script, path="shop.db"):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def write_postgresql(frame, table, uri):
    with adbc_driver_postgresql.dbapi.connect(uri, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest(table, pa.Table.from_pandas(frame, preserve_index=False), mode="replace")
    return {"database_env": "WAREHOUSE", "table": table}


def write_spec(data, **keys):
    Path("leakcheck.yaml").write_text(json.dumps({"data": data, **keys}, indent=1))


def audit_findings(select=RULES, **keys):
    """Return the splits and the findings of an audit as JSON values, without the paths."""
    document = leakcheck.audit(select=select.split(","), **keys).to_dict()
    assert document["findings"]
    return document["splits"], [finding | {"path": None} for finding in document["findings"]]


def list_cache_entries():
    return sorted(Path(".leakcheck_cache").glob("[0-9a-f]*"))


def read_all_outputs(*runs):
    """Return what `runs` printed, and every file under the working directory but the spec."""
    paths = [path for path in Path().rglob("*") if path.is_file() and path != Path("leakcheck.yaml")]
    return "".join([*(run.out + run.err for run in runs), *(path.read_text("latin-1") for path in paths)])
