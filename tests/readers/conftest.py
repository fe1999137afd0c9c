import os

import pytest
from servers import ACCESS_KEY, SECRET_KEY, start_minio, start_postgresql


@pytest.fixture(scope="session")
def postgresql_server():
    with start_postgresql() as uri:
        yield uri


@pytest.fixture(scope="session")
def minio_server():
    with start_minio() as server:
        yield server


@pytest.fixture
def warehouse(postgresql_server, monkeypatch):
    """The URI of a PostgreSQL server, which WAREHOUSE holds too."""
    monkeypatch.setenv("WAREHOUSE", postgresql_server)
    return postgresql_server


@pytest.fixture
def store(minio_server, monkeypatch):
    """A client of an S3 server. The environment holds its endpoint and credentials, and no others."""
    endpoint, filesystem = minio_server
    for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_EC2_METADATA_DISABLED"]:
        monkeypatch.delenv(name)
    settings = {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": ACCESS_KEY, "SECRET_ACCESS_KEY": SECRET_KEY}
    for name, value in (settings | {"REGION": "us-east-1"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    filesystem.delete_dir_contents("lake")
    return filesystem
