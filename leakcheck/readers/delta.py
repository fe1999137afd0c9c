"""The reader for Delta tables, which applies the log: removed files, deletion vectors and column mapping."""

import os
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import parse_qsl, unquote

import pyarrow as pa
lazy from deltalake import DeltaTable

from leakcheck.core.errors import InputError
from leakcheck.core.inputs import format_path
from leakcheck.core.uris import split_uri
from leakcheck.readers.batches import iter_reader_tables
from leakcheck.readers.data_files import DeltaSnapshot
from leakcheck.readers.object_paths import ObjectPath

# With several partitions, the order of the rows would differ between runs.
_SESSION_CONFIG = {"datafusion.execution.target_partitions": "1"}


def read_delta(snapshot: DeltaSnapshot) -> Iterator[pa.Table]:
    """Yield the rows of `snapshot`, at least one table of them."""
    path, name = snapshot.path, format_path(snapshot.path)
    if not find_spec("deltalake"):
        raise InputError(f'{name}: a Delta table needs deltalake. Install the `delta` extra: pip install ".[delta]"')
    try:
        table = DeltaTable(
            path.absolute() if isinstance(path, Path) else re.sub("^gcs:", "gs:", str(path)),
            int(snapshot.commit.stem),
            None if isinstance(path, Path) else _build_storage_options(path),
        )
        # A shallow clone's log may name any location, to which the user did not ask to connect.
        file_paths = pa.chunked_array(table.get_add_actions().column("path")).to_pylist()
        if any(re.match(r"(?!file:/(?:[^/]|//))[\w+.-]+:/", file_path) for file_path in file_paths):
            raise InputError(f"{name}: this Delta table refers to files in another store. Name the original table.")
        yield from iter_reader_tables(pa.RecordBatchReader.from_stream(table.scan(session_config=_SESSION_CONFIG)))
    except InputError:
        raise
    except Exception as error:  # The message may quote a row or a signed URL.
        raise InputError(
            f"{name}: cannot be read as a Delta table ({type(error).__name__}). Check that its files exist and are "
            "readable, and that deltalake supports its reader features."
        ) from None


def _build_storage_options(path: ObjectPath) -> dict[str, str]:
    """Return deltalake's equivalents of the credentials and the parameters in an S3 URI."""
    scheme, user, password, _, query = split_uri(path.origin_uri)
    if scheme != "s3://":
        if query:
            raise InputError(f"{path}: deltalake ignores this URI's query. Remove it, and set environment variables.")
        return {"skip_signature": "true"} if user == "anonymous" else {}
    parameters = dict(parse_qsl(query))
    endpoint = parameters.get("endpoint_override") or os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")
    if endpoint and "://" not in endpoint:
        endpoint = f"{parameters.get('scheme', 'https')}://{endpoint}"
    options = {
        "aws_access_key_id": unquote(user),
        "aws_secret_access_key": unquote(password),
        "aws_region": path.filesystem.region,
        "aws_endpoint_url": endpoint,
        "allow_http": "true" if endpoint and endpoint.startswith("http://") else None,
    }
    return {key: value for key, value in options.items() if value}
