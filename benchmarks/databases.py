"""Measures an audit of a large table in PostgreSQL, on a server that it starts on loopback.

Usage: python benchmarks/databases.py [ROW_COUNT]
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import adbc_driver_postgresql.dbapi
import numpy as np
import pyarrow as pa
from tables import generate_mixed

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from servers import start_postgresql

# The rows are generated in batches, since on Linux a child process inherits its parent's peak RSS.
BATCH_ROWS = 250_000


def load_tables(uri: str, row_count: int) -> int:
    """Create the tables `train` and `test`, with a quarter of the rows in the latter. Return the column count."""
    rng = np.random.default_rng(0)
    with adbc_driver_postgresql.dbapi.connect(uri, autocommit=True) as connection, connection.cursor() as cursor:
        for index in range(row_count // BATCH_ROWS):
            table = pa.Table.from_pandas(generate_mixed(rng, BATCH_ROWS), preserve_index=False)
            cursor.adbc_ingest("test" if index % 4 == 3 else "train", table, mode="create_append")
    return table.num_columns


def measure_audit(uri: str, directory: Path) -> None:
    """Print the row count, the CPU time and the peak RSS of `leakcheck audit`, without the server's."""
    data = {name: {"database_env": "WAREHOUSE_URI", "table": name} for name in ("train", "test")}
    (directory / "leakcheck.yaml").write_text(json.dumps({"data": data, "target": "y"}))
    command = [sys.executable, "-m", "leakcheck", "audit", str(directory), "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"WAREHOUSE_URI": uri}) as process:
        row_count = sum(split["rows"] for split in json.load(process.stdout)["splits"])
        usage = os.wait4(process.pid, 0)[2]
    print(f"{row_count:,} rows: {usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss / 2**20:.2f} GB")


if __name__ == "__main__":
    with start_postgresql() as server_uri, TemporaryDirectory() as temporary_directory:
        print(f"{load_tables(server_uri, int(sys.argv[1]) if sys.argv[1:] else 10**7)} columns", flush=True)
        measure_audit(server_uri, Path(temporary_directory))
