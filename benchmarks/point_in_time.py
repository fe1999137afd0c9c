"""Times `look-ahead` beside timefence: python benchmarks/point_in_time.py DIRECTORY [--rows N]

Ten features hold the latest value of a column of an event table, which has five events per row. Three of them are read
7 days late. timefence is given the ten definitions, and leakcheck only the event table. DIRECTORY receives the tables
and timefence's environment, about 1 GB, and can be reused.
"""

import argparse
import json
import sys
from multiprocessing import get_context
from pathlib import Path

from peers import install_peer
from speed import LEAKCHECK, measure_command, print_header, print_row
lazy import numpy as np
lazy import pandas as pd

FEATURES = [f"f{index}" for index in range(10)]
LEAKY_FEATURES = FEATURES[:3]
SPEC = """\
data: {train: train.parquet}
target: y
time: cutoff
group: user
predicts: later-period
sources:
  events: {path: events.parquet, key: user, time: event_at}
"""
TIMEFENCE_AUDIT = f"""
import json, pathlib, timefence
source = timefence.Source("events.parquet", keys=["user"], timestamp="event_at")
features = [timefence.Feature(source, columns=[name], name=name, on_duplicate="keep_any") for name in {FEATURES}]
report = timefence.audit("train.parquet", features, keys=["user"], label_time="cutoff")
pathlib.Path("timefence.json").write_text(json.dumps(sorted(report.leaky_features)))
"""


def write_project(directory: Path, row_count: int) -> None:
    """Write the events, the training table and the spec."""
    rng = np.random.default_rng(0)

    def generate_keys(count: int, first_day: int, last_day: int, time_column: str) -> pd.DataFrame:
        offsets = np.sort(rng.integers(first_day * 86_400 * 10**6, last_day * 86_400 * 10**6, count))
        times = np.datetime64("2024-01-01", "us") + offsets.astype("timedelta64[us]")
        return pd.DataFrame({"user": rng.integers(0, row_count // 5, count), time_column: times})

    events = generate_keys(5 * row_count, 0, 360, "event_at")
    events[FEATURES] = rng.normal(size=(len(events), len(FEATURES)))
    labels = generate_keys(row_count, 120, 330, "cutoff").assign(y=rng.integers(0, 2, row_count))

    def join_latest(delay_days: int) -> pd.DataFrame:
        left = labels.assign(event_at=labels.cutoff + np.timedelta64(delay_days, "D"))
        return pd.merge_asof(left, events, on="event_at", by="user", allow_exact_matches=False).drop(columns="event_at")

    table = join_latest(0)
    table[LEAKY_FEATURES] = join_latest(7)[LEAKY_FEATURES]
    events.to_parquet(directory / "events.parquet")
    table.to_parquet(directory / "train.parquet")
    (directory / "leakcheck.yaml").write_text(SPEC)


def main() -> None:
    """Print each tool's time, memory and reported features."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rows", type=int, default=10**6, help="rows of the training table")
    arguments = parser.parse_args()
    root = arguments.directory.resolve()
    directory = root / f"point-in-time-{arguments.rows}"
    if not (directory / "leakcheck.yaml").exists():
        directory.mkdir(parents=True, exist_ok=True)
        # A child's peak memory starts from its parent's, so the tables are built in another process.
        process = get_context("spawn").Process(target=write_project, args=(directory, arguments.rows))
        process.start()
        process.join()
    peer_python = install_peer("timefence", root / "peers", sys.executable)
    print_header("Tool", "Time and memory", "Reported as leaky")
    timing = measure_command([*LEAKCHECK, "audit", "--select=look-ahead", "--no-cache", "--format=json"], directory)
    findings = json.loads((directory / "log.txt").read_text())["findings"]
    print_row("leakcheck", timing, ", ".join(sorted(name for finding in findings for name in finding["columns"])))
    timing = measure_command([peer_python, "-c", TIMEFENCE_AUDIT], directory)
    print_row("timefence", timing, ", ".join(json.loads((directory / "timefence.json").read_text())))


if __name__ == "__main__":
    main()
