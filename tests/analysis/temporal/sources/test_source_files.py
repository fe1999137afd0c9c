"""Sources as inputs: their errors, the cache, output protection, `split` and Dask."""

from pathlib import Path

import pytest
import yaml
from distributed import LocalCluster
from servers import HTTP_OPTIONS
from support.events import aggregate_orders, declare_orders, generate_orders

import leakcheck

AUDIT = ("audit", "--select", "look-ahead", "--format", "json")


@pytest.fixture
def orders(rng):
    rows, orders = generate_orders(rng, 100)
    orders = orders[["customer", "at"]]
    rows.assign(visits=aggregate_orders(rows, orders, "at", "count", -30)).to_csv("rows.csv", index=False)
    orders.to_csv("orders.csv", index=False)
    spec = {
        "data": {"table": "rows.csv"},
        "group": "customer",
        "predicts": "new-groups",
        **declare_orders("orders.csv"),
    }
    Path("leakcheck.yaml").write_text(yaml.safe_dump(spec))
    return orders


@pytest.mark.parametrize(
    ("corrupt", "expected"),
    [
        (lambda orders: orders.rename(columns={"customer": "buyer"}), "orders.csv has no column 'customer'"),
        (lambda orders: orders.assign(at="soon"), "'at' cannot be parsed as dates"),
        (lambda orders: orders.assign(at=7), "'at' holds plain numbers and 'cutoff' holds dates"),
        (lambda orders: orders.assign(at=orders["at"].dt.tz_localize("UTC")), "Set `read.timezone`"),
        (lambda orders: orders.assign(customer=orders.customer + 1000), "no customer of the source 'orders' matches"),
    ],
)
def test_unusable_source_is_rejected_with_its_line(cli, orders, corrupt, expected):
    corrupt(orders).to_csv("orders.csv", index=False)
    result = cli(*AUDIT)
    assert result.status == 2
    assert expected in result.err
    assert "leakcheck.yaml, line" in result.err


def test_source_is_tracked_by_cache_and_protected(cli, orders):
    assert cli(*AUDIT).status == 1
    orders[orders["at"] < "2023-05-01"].to_csv("orders.csv", index=False)
    assert cli(*AUDIT).status == 0
    assert "this input would be overwritten" in cli(*AUDIT, "--rows", "orders.csv", "--force").err


def test_split_keeps_sources(cli, orders):
    assert cli("split", "--out", "out/split").status == 0
    [finding] = leakcheck.audit("out/split", select="look-ahead").findings
    assert finding.columns == ("visits",)


def test_cluster_result_equals_local_result(orders):
    local = leakcheck.audit(select="look-ahead")
    options = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", **HTTP_OPTIONS}
    with LocalCluster(n_workers=2, **options) as cluster:
        limits = {"partition_rows": 700, "keys_per_bucket": 1500}
        remote = leakcheck.audit(select="look-ahead", scheduler=cluster.scheduler_address, limits=limits)
    assert remote.to_dict() == local.to_dict()
    assert remote.rows.equals(local.rows)
    assert len(local.rows)
