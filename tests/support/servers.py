"""Starts PostgreSQL and MinIO on loopback. A test is skipped if its server's program is not installed."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import adbc_driver_postgresql.dbapi
import pytest
from pyarrow.fs import S3FileSystem

STARTUP_TIMEOUT_SECONDS = 60
ROLE, PASSWORD = "auditor7", "pw-4f1d9c"
ACCESS_KEY, SECRET_KEY = "key-id-77", "sk/9e2b+41a7"
# For `LocalCluster`. Its scheduler serves HTTP even without a dashboard, and two clusters cannot share port 8787.
HTTP_OPTIONS = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}


def find_program(name):
    """Return the path of a server's program. With LEAKCHECK_REQUIRE_SERVERS set, its absence fails the test."""
    debian_directories = map(str, Path("/usr/lib/postgresql").glob("*/bin"))
    if not (path := shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *debian_directories]))):
        (pytest.fail if os.environ.get("LEAKCHECK_REQUIRE_SERVERS") else pytest.skip)(f"{name} is not on PATH")
    return Path(path)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def execute_statements(uri, *statements):
    """Run `statements` on a writable connection, and return the rows of the last one."""
    with adbc_driver_postgresql.dbapi.connect(uri, autocommit=True) as connection, connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
        return cursor.fetchall()


@contextmanager
def start_postgresql():
    """Yield the URI of a new server."""
    initdb, port = find_program("initdb").resolve(), find_free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with TemporaryDirectory() as directory:
        Path(directory, "password").write_text(PASSWORD)
        if user:
            shutil.chown(directory, user)
        options = ["-U", ROLE, "--pwfile=password", "-A", "password", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([initdb, "-D", "data", *options], cwd=directory, user=user, check=True, capture_output=True)
        command = [initdb.with_name("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        uri = f"postgresql://{ROLE}:{PASSWORD}@127.0.0.1:{port}/template1"
        with _run_server(command, lambda: execute_statements(uri, "SELECT 1"), cwd=directory, user=user):
            yield uri


@contextmanager
def start_minio():
    """Yield the endpoint of a new S3 server, and a client for it. It has one bucket, `lake`."""
    minio, address = find_program("minio"), f"127.0.0.1:{find_free_port()}"
    filesystem = S3FileSystem(
        access_key=ACCESS_KEY,
        secret_key=SECRET_KEY,
        endpoint_override=f"http://{address}",
        region="us-east-1",
        allow_bucket_creation=True,
    )
    with TemporaryDirectory() as directory:
        settings = {"ROOT_USER": ACCESS_KEY, "ROOT_PASSWORD": SECRET_KEY, "UPDATE": "off", "BROWSER": "off"}
        environment = {f"MINIO_{name}": value for name, value in settings.items()} | {"HOME": directory}
        command = [minio, "server", "--quiet", "--address", address, Path(directory, "data")]
        with _run_server(command, lambda: filesystem.create_dir("lake"), env=environment):
            yield f"http://{address}", filesystem


@contextmanager
def _run_server(command, send_request, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as process:
        try:
            _wait_until_ready(process, send_request)
            yield
        finally:
            process.send_signal(signal.SIGINT)


def _wait_until_ready(process, send_request):
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while True:
        try:
            return send_request()
        except OSError, adbc_driver_postgresql.dbapi.Error:
            if process.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
