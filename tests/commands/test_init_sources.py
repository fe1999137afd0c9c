"""`init` on projects of several tables, and on nested columns."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import leakcheck
from leakcheck.commands.init.previews import load_preview
from leakcheck.spec.load import load_spec
from leakcheck.spec.sources import JoinKey, SourceSettings

CHURN = Path(__file__).parents[2] / "examples/churn"
CUTOFFS = pd.to_datetime(["2024-03-01", "2024-06-01", "2024-09-01"])
CUSTOMER_KEY = JoinKey.parse("customer_id")


@pytest.fixture
def snapshots(rng):
    rows = pd.MultiIndex.from_product([CUTOFFS, range(1, 201)], names=["cutoff", "customer_id"]).to_frame(index=False)
    features = {"spend": rng.gamma(2, 50, 600), "visits": rng.poisson(5, 600), "plan": rng.choice(["a", "b"], 600)}
    return rows.assign(**features, churned=rng.integers(0, 2, 600))


@pytest.fixture
def orders(rng):
    return pd.DataFrame(
        {
            "id": np.arange(1, 1501),
            "product_id": rng.integers(1, 150, 1500),
            "customer_id": rng.integers(1, 201, 1500),
            "ordered_at": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 8000, 1500), unit="h"),
            "price": rng.gamma(2, 20, 1500),
            "plan": rng.choice(["a", "b"], 1500),
        }
    )


@pytest.fixture
def customers():
    return pd.DataFrame({"customer_id": range(1, 201), "joined": pd.date_range("2023-01-01", periods=200), "plan": "a"})


def run_init(cli, files, *arguments):
    """Save `files`, which map paths to frames or text, run `init`, and return its spec."""
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            Path(name).write_text(content)
        elif name.endswith(".jsonl"):
            content.to_json(name, orient="records", lines=True)
        else:
            content.to_parquet(name) if name.endswith(".parquet") else content.to_csv(name, index=False)
    run = cli("init", *arguments)
    assert run.status == 0, run.err
    return load_spec(Path())


@pytest.mark.parametrize(("version", "error_count"), [("leaky", 2), ("repaired", 0)])
def test_init_then_audit_finds_unbounded_window(cli, version, error_count):
    shutil.copytree(CHURN / "data", "data")
    for name in ("train.csv", "test.csv", "features.sql"):
        shutil.copy(CHURN / version / name, name)
    spec = run_init(cli, {})
    assert (list(spec.sources), spec.code, spec.predicts) == (["orders", "tickets"], ("features.sql",), "later-period")
    findings = leakcheck.audit(Path(), select=["look-ahead", "group-overlap", "train-after-test"]).findings
    assert [finding.rule for finding in findings] == ["look-ahead"] * error_count


@pytest.mark.parametrize(
    ("table_name", "source_name"),
    [
        ("churn.csv", "orders.csv"),
        ("churn.csv", "test_results.csv"),
        ("churn.csv", "training_sessions.csv"),
        ("data/churn.parquet", "data/orders.parquet"),
        ("data/processed/churn.parquet", "data/raw/orders.parquet"),
    ],
)
def test_event_table_is_a_source_and_lookup_table_is_not(cli, snapshots, orders, customers, table_name, source_name):
    labels = snapshots[["customer_id", "cutoff", "churned"]]
    files = {table_name: snapshots, source_name: orders, "customers.csv": customers, "labels.csv": labels}
    spec = run_init(cli, files)
    assert (spec.data.table, spec.data.train, spec.data.test) == ((table_name,), (), ())
    assert list(spec.sources.values()) == [SourceSettings(CUSTOMER_KEY, "ordered_at", (source_name,))]
    assert (spec.target, spec.time, spec.group) == ("churned", "cutoff", ("customer_id",))


def test_lookup_table_alone_is_not_a_split(cli, snapshots, customers):
    spec = run_init(cli, {"churn.csv": snapshots, "customers.csv": customers})
    assert (spec.data.table, spec.sources) == (("churn.csv",), {})


@pytest.mark.parametrize("prefix", ["", "C"])
def test_key_is_found_under_another_name(cli, snapshots, orders, prefix):
    snapshots["who"] = prefix + snapshots.pop("customer_id").astype(str)
    orders["buyer_id"] = prefix + orders.pop("customer_id").astype(str)
    spec = run_init(cli, {"churn.csv": snapshots, "orders.csv": orders})
    assert spec.sources["orders"].key == JoinKey(("buyer_id",), ("who",))
    assert (spec.group, spec.predicts) == (("who",), "later-period")


def test_composite_key(cli, snapshots, orders):
    tables = {
        name: rows.assign(store=rows.customer_id % 10, sku=rows.customer_id // 10).drop(columns="customer_id")
        for name, rows in {"demand.csv": snapshots, "orders.csv": orders}.items()
    }
    spec = run_init(cli, tables)
    assert set(spec.sources["orders"].key.source_columns) == set(spec.group) == {"store", "sku"}
    assert spec.predicts == "later-period"


@pytest.mark.parametrize(("name", "available_at"), [("loaded_at", "loaded_at"), ("shipped_at", None)])
def test_later_date_is_available_at_only_if_named_like_a_load_time(cli, snapshots, orders, name, available_at):
    orders.insert(0, name, orders.ordered_at + pd.Timedelta(days=2))
    orders.insert(0, "joined", pd.Timestamp("2020-01-01") + pd.to_timedelta(orders.customer_id, unit="D"))
    source = run_init(cli, {"churn.csv": snapshots, "orders.csv": orders}).sources["orders"]
    assert (source.time, source.available_at) == ("ordered_at", available_at)
    assert f"available_at: {name}" in Path("leakcheck.yaml").read_text()


def test_partition_date_is_not_the_event_time(cli, snapshots, orders):
    months = orders.groupby(orders.ordered_at.dt.strftime("%Y-%m-01"))
    parts = {f"data/orders/month={month}/part-0.parquet": rows for month, rows in months}
    spec = run_init(cli, {"churn.csv": snapshots, **parts})
    assert spec.sources == {"orders": SourceSettings(CUSTOMER_KEY, "ordered_at", ("data/orders",))}


def test_table_with_no_matching_key_is_not_a_split(cli, snapshots, orders):
    events = orders[["customer_id", "ordered_at"]].assign(customer_id=orders.customer_id + 5000)
    spec = run_init(cli, {"churn.csv": snapshots, "orders.csv": events})
    assert (spec.data.table, spec.sources) == (("churn.csv",), {})


def test_shards_are_one_source(cli, snapshots, orders):
    shards = {f"data/orders_{month}.csv": rows for month, rows in orders.groupby(orders.ordered_at.dt.month)}
    spec = run_init(cli, {"data/train.csv": snapshots[:400], "data/test.csv": snapshots[400:], **shards})
    assert spec.sources == {"orders": SourceSettings(CUSTOMER_KEY, "ordered_at", ("data/orders_*.csv",))}


def test_one_snapshot_has_a_time_but_predicts_no_later_period(cli, snapshots, orders):
    spec = run_init(cli, {"train.csv": snapshots[:150], "test.csv": snapshots[150:200], "orders.csv": orders})
    assert (spec.time, spec.predicts_later_period, list(spec.sources)) == ("cutoff", False, ["orders"])


@pytest.mark.parametrize(("is_disjoint", "predicts"), [(False, "later-period"), (True, None)])
def test_snapshots_predict_later_period_if_customers_recur(cli, snapshots, is_disjoint, predicts):
    test = snapshots[400:].assign(customer_id=snapshots.customer_id + 1000 * is_disjoint)
    assert run_init(cli, {"train.csv": snapshots[:400], "test.csv": test}).predicts == predicts


def test_irregular_visits_are_not_snapshots(cli, orders):
    assert run_init(cli, {"train.csv": orders[:1000], "test.csv": orders[1000:]}).predicts_new_groups


def test_sql_that_reads_a_source_is_code(cli, snapshots, orders):
    queries = {
        "sql/stage.sql": "create table recent as select * from shop.orders",
        "sql/features.sql": "select * from labels join\n recent using (customer_id)",
        "sql/schema.sql": "create table orders (id int)",
        "dbt/dbt_project.yml": "name: shop",
        "dbt/models/staging/stg.sql": "select * from {{ source('shop', 'orders') }}",
        "dbt/target/compiled/stg.sql": "select * from orders",
    }
    spec = run_init(cli, {"churn.csv": snapshots, "orders.csv": orders, **queries})
    assert spec.code == ("dbt/models", "sql/features.sql", "sql/stage.sql")


def test_named_sql_file_is_code(cli, snapshots):
    assert run_init(cli, {"a.csv": snapshots, "a.sql": "select 1"}, "a.csv", "a.sql").code == ("a.sql",)


def test_preview_reads_a_prefix():
    pd.DataFrame({"a": np.zeros(2_500_000, np.int8), "b": np.int8(1)}).to_parquet("huge.parquet")
    assert 100_000 < len(load_preview([Path("huge.parquet")], {}).rows) <= 1_000_000


@pytest.fixture
def texts(rng):
    return [" ".join(np.char.mod("w%d", rng.integers(0, 3000, 20))) for _ in range(200)]


def test_struct_field_is_a_group(cli, rng, texts):
    metadata = [{"user": f"U{index % 40}"} for index in range(200)]
    rows = pd.DataFrame({"text": texts, "meta": metadata, "label": rng.integers(0, 2, 200)})
    spec = run_init(cli, {"rows.jsonl": rows.assign(embedding=rng.normal(size=(200, 8)).tolist())})
    assert (spec.group, spec.target) == (("meta.user",), "label")


def test_chat_metadata_is_not_a_target(cli, rng, texts):
    messages = [[{"role": "user", "content": text}] for text in texts]
    rows = pd.DataFrame({"messages": messages, "length": rng.integers(10, 90, 200)})
    assert run_init(cli, {"chats.jsonl": rows}).target is None


def test_corpus_and_test_set_may_have_different_text_columns(cli, rng, texts):
    train = pd.DataFrame({"document": texts[:150], "quality": rng.random(150)})
    spec = run_init(cli, {"train.jsonl": train, "test.jsonl": pd.DataFrame({"question": texts[140:]})})
    findings = leakcheck.audit(Path(), select=["schema-mismatch", "linked-records"]).findings
    assert spec.target is None
    assert [(finding.rule, finding.count) for finding in findings if finding.severity != "note"] == [
        ("linked-records", 10)
    ]
