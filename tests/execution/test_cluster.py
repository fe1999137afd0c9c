"""Tests on a real Dask cluster of two worker processes, on the loopback interface."""

import os
import signal
import socket
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from distributed import LocalCluster
from projects import build_leaky_table
from servers import HTTP_OPTIONS

import leakcheck
from leakcheck.execution.cluster import DaskWorkers

SPEC = "data: {train: train.parquet, test: test.csv}\ntarget: y\ngroup: who\ntime: at\n"
AUDIT_ARGUMENTS = ("audit", "--format", "json", "--no-cache", "--rows", "rows.csv")
LIMITS = {"chunk_rows": 300, "keys_per_bucket": 1500, "merge_fan_in": 3, "pairs_per_bucket": 2000}


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", **HTTP_OPTIONS}
    with LocalCluster(**options) as local_cluster:
        yield local_cluster


@pytest.fixture
def project():
    frame = build_leaky_table(np.random.default_rng(3), 2000).drop(columns="fold")
    frame[frame.split == "train"].drop(columns="split").to_parquet("train.parquet", row_group_size=500)
    frame[frame.split == "test"].drop(columns="split").to_csv("test.csv", index=False)
    Path("leakcheck.yaml").write_text(SPEC)


def run_audit(cli, *options):
    run = cli(*AUDIT_ARGUMENTS, *options)
    assert run.status == 1
    return run.json, Path("rows.csv").read_text()


def test_flagged_rows_are_available_after_disconnect(cluster, project):
    local = leakcheck.audit("leakcheck.yaml", select="duplicate-rows")
    remote = leakcheck.audit(
        "leakcheck.yaml", scheduler=cluster.scheduler_address, select="duplicate-rows", limits=LIMITS
    )
    assert len(remote.rows) == len(local.rows) > 0


def test_cluster_output_equals_local_output_although_a_worker_is_killed(cli, cluster, project, monkeypatch):
    shuffle_to_buckets, killed_pids = DaskWorkers.shuffle_to_buckets, []

    def kill_worker_and_shuffle(self, *arguments):
        if not killed_pids:
            busiest_worker = max(cluster.scheduler.workers.values(), key=lambda worker: len(worker.has_what))
            assert busiest_worker.has_what
            killed_pids.append(cluster.workers[busiest_worker.name].pid)
            os.kill(killed_pids[0], signal.SIGKILL)
        return shuffle_to_buckets(self, *arguments)

    monkeypatch.setattr(DaskWorkers, "shuffle_to_buckets", kill_worker_and_shuffle)
    limits = [f"--limit={name}={value}" for name, value in LIMITS.items()]
    assert run_audit(cli, *limits, "--scheduler", cluster.scheduler_address) == run_audit(cli)
    assert killed_pids


def test_unreachable_scheduler_is_an_input_error(cli, project):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        run = cli(
            *AUDIT_ARGUMENTS,
            "--limit=connect_timeout_seconds=0.2",
            "--scheduler",
            f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}",
        )
    assert run.status == 2
    assert "cannot connect to a Dask cluster" in run.err


def test_adaptive_cluster_without_workers_scales_up():
    frame = pl.DataFrame({"code": [f"code-{index}" for index in range(100)], "x": np.sqrt(np.arange(100))})
    with LocalCluster(n_workers=0, processes=False, protocol="tcp://", host="127.0.0.1", **HTTP_OPTIONS) as empty:
        empty.adapt(minimum=0, maximum=1, interval="50ms")
        keys = {"group": "code", "select": "group-overlap", "scheduler": empty.scheduler_address}
        assert leakcheck.audit(train=frame, test=frame[:30], **keys).findings[0].count == 30
