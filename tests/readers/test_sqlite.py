"""Tables and queries in SQLite, and local Delta tables."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake
from events import aggregate_orders, declare_orders, generate_orders
from projects import build_leaky_table
from stored_tables import audit_findings, execute_sqlite, list_cache_entries, write_spec, write_sqlite

import leakcheck
from leakcheck.readers import sqlite
from leakcheck.readers.data_files import find_data_files
from leakcheck.readers.delta import read_delta
from leakcheck.spec.load import load_spec
from leakcheck.spec.origin import SpecOrigin

AUDIT = ("audit", "--select", "duplicate-rows", "--format", "json")
KEYS = {"split_column": "split", "target": "y", "group": "who", "time": "at"}


def test_dynamic_types_give_same_findings_as_csv(rng, monkeypatch):
    monkeypatch.setattr(sqlite, "MAX_BATCH_ROWS", 50)
    frame = build_leaky_table(rng, 300).astype(object)
    frame["at"] = frame["at"].map(str)
    frame.loc[:120, "score"] = None
    frame.loc[60:110, "income"] = 7
    frame.loc[200, "age"] = "N/A"
    frame["code"] = [2**60 + index % 7 if index < 250 else 0.5 for index in range(len(frame))]
    with closing(sqlite3.connect("shop.db")) as connection, connection:
        connection.execute(f'CREATE TABLE "a.b ""c"";" ({", ".join(frame.columns)})')
        connection.executemany(f'INSERT INTO "a.b ""c"";" VALUES ({", ".join("?" * frame.shape[1])})', frame.values)
    frame.to_csv("rows.csv", index=False)
    location = {"database": "shop.db", "table": 'a.b "c";'}
    assert audit_findings(table=location, **KEYS) == audit_findings(table="rows.csv", **KEYS)


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM t RETURNING *",
        "SELECT 1; DROP TABLE t",
        "VACUUM INTO 'copy.db'",
        "ATTACH 'copy.db' AS other",
        "PRAGMA user_version = 3",
    ],
)
def test_query_that_writes_fails_and_changes_nothing(query):
    execute_sqlite("CREATE TABLE t (x); INSERT INTO t VALUES (1), (2)")
    content = Path("shop.db").read_bytes()
    with pytest.raises(leakcheck.InputError, match="Give one SELECT statement"):
        leakcheck.audit(train={"database": "shop.db", "query": query})
    assert [path.read_bytes() for path in Path().iterdir()] == [content]


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ({"database": "shop.db", "table": "order"}, "Did you mean 'orders'"),
        ({"database": "shop.db", "query": 'SELECT "nope" FROM orders'}, "no such column"),
        ({"database": "shop.db", "table": "orders"}, "no rows"),
        ({"database": "shops.db", "table": "orders"}, "Did you mean 'shop.db'"),
        ({"database": "leakcheck.yaml", "table": "orders"}, "not a SQLite database"),
        ({"database": "shop.db"}, "either `table` or `query`"),
        ({"database": "postgresql://me:hunter2@127.0.0.1/db", "table": "t"}, "`database_env`"),
        ({"database_env": "postgresql://me:hunter2@127.0.0.1/db", "table": "t"}, "not its value"),
        ({"database_env": "UNSET_WAREHOUSE", "table": "t"}, "UNSET_WAREHOUSE is not set"),
        ("postgresql://me:hunter2@127.0.0.1/db", "database_env: VARIABLE"),
        ("shop.db", "{database: shop.db, table: NAME}"),
    ],
)
def test_invalid_location_gets_its_cause(cli, location, message):
    execute_sqlite("CREATE TABLE orders (x)")
    write_spec({"train": location})
    run = cli("audit")
    assert (run.status, message in run.err, "hunter2" in run.err) == (2, True, False), run.err


@pytest.mark.parametrize("command", ["audit", "init", "check"])
def test_uri_given_as_local_path_is_redacted(cli, command):
    run = cli(command, "postgresql://me:hunter2@127.0.0.1/db")
    assert (run.status, "hunter2" in run.err + run.out) == (2, False), run.err


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("train: [s3://id:a/b@x/t,s3://id:c@y/u]", "train: [s3://x/t,s3://y/u]"),
        ("{train: gs://x/t?.csv, test: s3://y/a b?k=v}", "{train: gs://x/t?.csv, test: s3://y/a b}"),
        ("train: 'abfs://box@me.dfs.core.windows.net/t?sv=1&sig=s'", "train: 'abfs://box@me.dfs.core.windows.net/t'"),
        (
            "train: s3://x/user@example/t.csv  # postgresql://me@host",
            "train: s3://x/user@example/t.csv  # postgresql://...",
        ),
    ],
)
def test_spec_line_is_quoted_without_credentials(line, expected):
    assert SpecOrigin(Path("leakcheck.yaml"), line, {("data",): 1}).locate_key("data").source == expected


def test_cache_follows_write_ahead_log_and_skips_views_and_queries(cli, rng):
    frame = build_leaky_table(rng, 100)
    write_spec({"train": write_sqlite(frame, "t")})
    with closing(sqlite3.connect("shop.db", autocommit=True)) as writer:
        writer.executescript("PRAGMA journal_mode = WAL; CREATE VIEW v AS SELECT * FROM t")
        assert cli(*AUDIT).json == cli(*AUDIT).json
        assert len(list_cache_entries()) == 1
        content = Path("shop.db").read_bytes()
        writer.execute("DELETE FROM t WHERE rowid > 60")
        assert Path("shop.db").read_bytes() == content
        assert cli(*AUDIT).json["splits"][0]["rows"] == 60
    for relation in ({"table": "v"}, {"query": "SELECT * FROM t"}):
        write_spec({"train": {"database": "shop.db", **relation}})
        assert cli(*AUDIT).json["splits"][0]["rows"] == 60
    assert len(list_cache_entries()) == 2


def test_source_in_database_is_audited(rng):
    rows, orders = generate_orders(rng, 60)
    rows["spend"] = aggregate_orders(rows, orders, "amount", "sum")
    orders.to_parquet("orders.parquet")
    actual, expected = (
        audit_findings("look-ahead", train=rows, **declare_orders(path))
        for path in (write_sqlite(orders, "orders"), "orders.parquet")
    )
    assert actual == expected


def test_split_writes_the_rows_that_it_planned(cli, rng):
    write_sqlite(frame := build_leaky_table(rng, 200).drop(columns=["split", "fold"]), "t")
    write_spec({"table": {"database": "shop.db", "query": "SELECT * FROM t ORDER BY random()"}}, group="who")
    assert cli("split", "--out", "parts").status == 0
    train, test = (pd.read_parquet(f"parts/{name}.parquet") for name in ("train", "test"))
    assert (len(train) + len(test), set(train.who) & set(test.who)) == (len(frame), set())


def test_hook_audits_staged_database_and_skips_remote_inputs(cli, rng, monkeypatch):
    monkeypatch.delenv("WAREHOUSE", raising=False)
    remote = {"database_env": "WAREHOUSE", "table": "t"}
    local = write_sqlite(build_leaky_table(rng, 100), "t")
    sources = {"events": {"path": remote, "key": "who", "time": "at"}}
    write_spec({"train": local, "test": local}, time="at", sources=sources)
    run = cli("staged", "shop.db", "--select", "duplicate-rows,look-ahead")
    assert (run.status, "the source 'events' of leakcheck.yaml was not checked" in run.out) == (1, True)
    write_spec({"train": local, "test": remote})
    run = cli("staged", "leakcheck.yaml")
    assert (run.status, "the data of leakcheck.yaml was not checked" in run.out) == (0, True)
    assert cli("check", "leakcheck.yaml").status == 0
    assert "WAREHOUSE is not set" in cli("staged", "leakcheck.yaml", "--connect").err


def test_delta_table_is_read_as_of_its_latest_commit(cli, rng):
    frame = build_leaky_table(rng, 200)
    write_deltalake("lake", frame, partition_by="region")
    write_spec({"train": "lake"})
    assert cli(*AUDIT).json["splits"][0]["rows"] == len(frame)
    DeltaTable("lake").delete("age > 50")
    assert cli(*AUDIT).json["splits"][0]["rows"] == (frame.age <= 50).sum()
    Path(DeltaTable("lake").file_uris()[0]).unlink()
    assert "cannot be read as a Delta table" in cli(*AUDIT, "--no-cache").err


def test_init_names_the_whole_delta_table(cli, rng):
    for mode in ("error", "overwrite"):
        write_deltalake("lake", build_leaky_table(rng, 30).drop(columns="split"), mode=mode)
    DeltaTable("lake").delete("age > 50")
    assert cli("init", "lake").status == 0
    assert load_spec(Path("leakcheck.yaml")).data.table == ("lake",)


def test_files_of_delta_table_are_not_read_without_its_log(monkeypatch):
    write_deltalake("lake/t", pd.DataFrame({"x": [1], "day": [1]}), partition_by="day")
    (part,) = Path("lake").rglob("*.parquet")
    Path("link.parquet").symlink_to(part)
    Path("lake/t/notes.csv").write_text("x,y\n1,2\n")
    assert len(find_data_files(load_spec(None, {"train": ["lake/*", "lake/t/notes.csv"]}))) == 2
    for location in ("lake", "lake/t/day=1", "lake/t/*", "lake/**", "lake/t/*/*.parquet", part, "link.parquet"):
        with pytest.raises(leakcheck.InputError, match=r"include deleted rows. Name the whole table, lake/t\."):
            leakcheck.audit(train=location)
    monkeypatch.chdir(part.parent)
    with pytest.raises(leakcheck.InputError, match="include deleted rows"):
        leakcheck.audit(train="*.parquet")


@pytest.mark.parametrize(("name", "log"), [("Hudi", ".hoodie/1.commit"), ("Iceberg", "metadata/v1.metadata.json")])
def test_files_of_other_table_formats_are_refused(name, log):
    pd.DataFrame({"x": [1], "day": [1]}).to_parquet("t/data", partition_cols=["day"])
    Path("t/metadata").mkdir()
    assert find_data_files(load_spec(None, {"train": "t"}))
    Path("t", log).parent.mkdir(exist_ok=True)
    Path("t", log).touch()
    for location in ("t", "t/data/*/*.parquet"):
        with pytest.raises(leakcheck.InputError, match=f"inside the {name} table t,"):
            leakcheck.audit(train=location)


def test_delta_rows_keep_their_order_between_runs():
    for start in range(0, 60, 10):
        write_deltalake("lake", pd.DataFrame({"x": range(start, start + 10)}), mode="append")
    (snapshot,) = find_data_files(load_spec(None, {"train": "lake"}))
    orders = {tuple(x for table in read_delta(snapshot) for x in table["x"].to_pylist()) for _ in range(5)}
    assert [sorted(order) for order in orders] == [list(range(60))]


def test_delta_log_cannot_name_another_store():
    write_deltalake("lake", pd.DataFrame({"x": [1]}))
    commit = next(Path("lake/_delta_log").glob("*.json"))
    commit.write_text(commit.read_text().replace('"path":"', '"path":"http://127.0.0.1:1/'))
    with pytest.raises(leakcheck.InputError, match="files in another store"):
        leakcheck.audit(train="lake")


@pytest.mark.parametrize(("module", "extra"), [("delta", "delta"), ("postgresql", "postgresql")])
def test_missing_driver_gets_its_install_command(cli, monkeypatch, module, extra):
    monkeypatch.setattr(f"leakcheck.readers.{module}.find_spec", lambda name: None)
    monkeypatch.setenv("WAREHOUSE", "postgresql://127.0.0.1:1/db")
    write_deltalake("lake", pd.DataFrame({"x": [1]}))
    write_spec({"train": "lake" if module == "delta" else {"database_env": "WAREHOUSE", "table": "t"}})
    assert f'pip install ".[{extra}]"' in cli("audit").err
