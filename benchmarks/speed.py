"""Times whole processes of leakcheck and its peers: python benchmarks/speed.py DIRECTORY [--only BENCHMARK...]

DIRECTORY receives the tables and the peers' environments, about 5 GB, and can be reused. The benchmark `on_dask`
needs the `dask` extra. If BASELINE_PYTHON names an interpreter with another version of leakcheck, `shapes` and
`hook` time that too.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

from peers import build_peer_environment, install_peer

BENCHMARKS_DIRECTORY = Path(__file__).resolve().parent
LEAKCHECK = [sys.executable, "-m", "leakcheck"]
AUDIT_ARGUMENTS = ["audit", "--html", "report.html"]
AUDIT = [*LEAKCHECK, *AUDIT_ARGUMENTS]
BACKTESTS_SPEC = "data: {table: [train.parquet, test.parquet]}\ntarget: y\ntime: at\nbacktests: {count: %d}\n"
FROM_PYTHON = """
import pandas as pd, leakcheck
train, test = map(pd.read_parquet, ["train.parquet", "test.parquet"])
leakcheck.audit(train=train, test=test, target="y").to_html("report.html")
"""
# Allow bytecode caching, or a checkout might be recompiled on every run, unlike an installed package.
ENVIRONMENT = {**build_peer_environment(), "PYTHONDONTWRITEBYTECODE": ""}
# A command is repeated until it has run this often or this long, and the median is reported.
ROUND_COUNT = 3
MAX_RUNS = 5
MAX_TOTAL_SECONDS = 10
LARGE_ROW_COUNTS = (10**6, 10**7, 10**8)


@dataclass(frozen=True)
class Timing:
    """Wall-clock time and peak resident memory."""

    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.{3 if self.seconds < 1 else 2}f} s, {self.gigabytes:.2f} GB"


def measure_command(command: Sequence[object], directory: Path, setup: Callable[[], object] = lambda: None) -> Timing:
    """Return the median time and maximum memory of `command`, calling `setup` before each run."""
    runs: list[Timing] = []
    while len(runs) < MAX_RUNS and sum(run.seconds for run in runs) < MAX_TOTAL_SECONDS:
        setup()
        runs.append(_measure_run(command, directory))
    return _summarize_runs(runs)


def measure_alternately(commands: Sequence[Sequence[object]], directory: Path) -> list[Timing]:
    """Time `commands` in turn for `ROUND_COUNT` rounds, so that a change in the machine's speed affects all of them."""
    rounds = [[_measure_run(command, directory) for command in commands] for _ in range(ROUND_COUNT)]
    return [_summarize_runs(runs) for runs in zip(*rounds, strict=True)]


def _measure_run(command: Sequence[object], directory: Path) -> Timing:
    with (directory / "log.txt").open("w") as log:
        start_time = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=directory, env=ENVIRONMENT, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    timing = Timing(time.perf_counter() - start_time, usage.ru_maxrss * 1024 / 1e9)
    if os.waitstatus_to_exitcode(status) > 1 or "Traceback" in (directory / "log.txt").read_text():
        sys.exit(f"{command} failed: see {directory / 'log.txt'}")
    return timing


def _summarize_runs(runs: Sequence[Timing]) -> Timing:
    return Timing(statistics.median(run.seconds for run in runs), max(run.gigabytes for run in runs))


def prepare_project(
    root: Path,
    table_name: str,
    row_count: int,
    suffix: str = ".parquet",
    duplicate_fraction: float = 0,
    extra_spec: str = "",
) -> Path:
    """Write a spec, and its tables unless they exist, and return their directory."""
    directory = root / f"{table_name}-{row_count}-{duplicate_fraction}{suffix.replace('.', '-')}"
    if not (directory / "leakcheck.yaml").exists():
        # A child's peak memory starts from its parent's, so this process must stay small.
        with get_context("spawn").Pool(1) as pool:
            pool.apply(_write_tables, (directory, table_name, row_count, suffix, duplicate_fraction))
    (directory / "leakcheck.yaml").write_text(
        f"data: {{train: train{suffix}, test: test{suffix}}}\ntarget: y\n{extra_spec}"
    )
    return directory


def _write_tables(directory: Path, table_name: str, row_count: int, suffix: str, duplicate_fraction: float) -> None:
    import tables

    tables.write_split(directory, getattr(tables, f"generate_{table_name}"), row_count, suffix, duplicate_fraction)


def print_row(*values: object) -> None:
    """Print one row of a Markdown table."""
    print("|", " | ".join(map(str, values)), "|", flush=True)


def print_header(*values: str) -> None:
    """Start a Markdown table."""
    print()
    print_row(*values)
    print("|---" * len(values) + "|")


def measure_beside_peers(root: Path) -> None:
    """Time an audit of clean data by leakcheck and by each peer."""
    print_header("Rows", "leakcheck", "Evidently", "Deepchecks", "Times Evidently's speed")
    for row_count in (10**4, 10**5, 10**6):
        directory = prepare_project(root, "mixed", row_count)
        files = ["train.parquet", "test.parquet", "peer.html"]
        evidently_command, deepchecks_command = (
            [install_peer(peer, root / "peers"), BENCHMARKS_DIRECTORY / "peer_audit.py", peer, *files]
            for peer in ("evidently", "deepchecks")
        )
        timing, evidently = measure_alternately([[*AUDIT, "--no-cache"], evidently_command], directory)
        deepchecks = measure_command(deepchecks_command, directory)
        print_row(f"{row_count:,}", timing, evidently, deepchecks, f"{evidently.seconds / timing.seconds:.1f}")


def compare_with_baseline(arguments: Sequence[str], directory: Path) -> list[object]:
    """Return the timing of leakcheck with `arguments` and, if BASELINE_PYTHON is set, the baseline's and the ratio."""
    command = [*LEAKCHECK, *arguments]
    if not (baseline_python := os.environ.get("BASELINE_PYTHON")):
        return [measure_command(command, directory), "", ""]
    timing, baseline = measure_alternately([command, [baseline_python, *command[1:]]], directory)
    return [timing, baseline, f"{baseline.seconds / timing.seconds:.1f}"]


def measure_shapes(root: Path) -> None:
    """Time audits of the shapes that cost most for their size."""
    print_header("Audit of", "Rows", "leakcheck", "Baseline", "Times its speed")
    cases = [
        ("784 pixels, ten classes", "images", 3_000, ".parquet"),
        ("2,500 numeric columns", "wide", 2_000, ".parquet"),
        ("2,000 numeric columns, ten backtests", "wide_with_time", 2_000, ".parquet"),
        ("2,000 categorical columns, from CSV", "survey", 2_000, ".csv"),
        ("Half the test rows near-duplicates", "with_near_duplicates", 500_000, ".parquet"),
        ("A shifted feature, from JSON Lines", "shifted", 200_000, ".jsonl"),
    ]
    for name, table_name, row_count, suffix in cases:
        directory = prepare_project(root, table_name, row_count, suffix)
        if table_name == "wide_with_time":
            (directory / "leakcheck.yaml").write_text(BACKTESTS_SPEC % 10)
        print_row(name, f"{row_count:,}", *compare_with_baseline([*AUDIT_ARGUMENTS, "--no-cache"], directory))


def measure_formats(root: Path) -> None:
    """Time audits in which decoding the files is the largest cost."""
    print_header("Audit of", "Rows", "Time and memory")
    cases = [
        ("The clean table, from CSV", "mixed", 10**6, ".csv"),
        ("Ten columns of day-first dates and times, from CSV", "with_date_strings", 10**5, ".csv"),
        ("2,000 categorical columns, from Parquet", "survey", 2_000, ".parquet"),
        ("2,500 numeric columns, from JSON Lines", "wide", 2_000, ".jsonl"),
    ]
    for name, table_name, row_count, suffix in cases:
        directory = prepare_project(root, table_name, row_count, suffix)
        print_row(name, f"{row_count:,}", measure_command([*AUDIT, "--no-cache"], directory))


def measure_hard_inputs(root: Path) -> None:
    """Time audits of leaky, wide and text-heavy data."""
    print_header("Audit of", "Rows", "Time and memory")
    cases = [
        ("Leaky data, with score inflation estimates", "with_proxy", 10**6, 0.02, ""),
        ("Half the test rows duplicated from train", "mixed", 10**6, 0.5, ""),
        ("8 coarse columns, with coincidental duplicates", "coarse", 10**6, 0, ""),
        ("Half the rows in one group", "with_one_huge_group", 10**6, 0, "group: customer"),
        ("A random split of dated rows", "with_time", 10**6, 0, "time: at"),
        ("20,000 columns", "very_wide", 2_000, 0, ""),
        ("1 KB of text in each row", "with_long_text", 10**5, 0, ""),
    ]
    for name, table_name, row_count, duplicate_fraction, extra_spec in cases:
        print_row(
            name,
            f"{row_count:,}",
            measure_command(
                [*AUDIT, "--no-cache"],
                prepare_project(
                    root, table_name, row_count, duplicate_fraction=duplicate_fraction, extra_spec=extra_spec
                ),
            ),
        )


def measure_other_commands(root: Path) -> None:
    """Time a cached audit, the Python API, `init`, `split` and `score`."""
    print_header("Command", "10,000 rows", "1,000,000 rows")
    commands = {
        "`audit`, cached": AUDIT,
        "`leakcheck.audit` on frames": [sys.executable, "-c", FROM_PYTHON],
        "`init`": [*LEAKCHECK, "init", "train.parquet", "test.parquet"],
        "`split`, 4 backtests": [*LEAKCHECK, "split", "backtests.yaml"],
        "`score`, 4 backtests": [*LEAKCHECK, "score", "backtests.yaml"],
    }
    for name, command in commands.items():
        timings = []
        for row_count in (10**4, 10**6):
            directory = prepare_project(root, "with_time", row_count)
            (directory / "backtests.yaml").write_text(BACKTESTS_SPEC % 4)
            spec = directory / "leakcheck.yaml"
            timings.append(
                measure_command(command, directory, spec.unlink)
                if name == "`init`"
                else measure_command(command, directory)
            )
        print_row(name, *(f"{timing.seconds:.2f} s" for timing in timings))


def measure_hook(root: Path) -> None:
    """Time `leakcheck check`, which the pre-commit hook runs."""
    print_header("`check` of", "leakcheck", "Baseline", "Times its speed")
    directory = root / "code"
    directory.mkdir(exist_ok=True)
    for index in range(1000):
        shutil.copy(
            BENCHMARKS_DIRECTORY.parent / "examples/readmission" / ("leaky", "repaired")[index % 2] / "train.py",
            directory / f"{index}.py",
        )
    print_row("One script", *compare_with_baseline(["check", "0.py"], directory))
    print_row("1,000 scripts", *compare_with_baseline(["check", "."], directory))
    package_directory = root / "package"
    shutil.copytree(Path(find_spec("sklearn").origin).parent, package_directory / "sklearn", dirs_exist_ok=True)
    print_row("scikit-learn's source", *compare_with_baseline(["check", "."], package_directory))


def measure_streaming(root: Path) -> None:
    """Time audits of large tables on one machine."""
    print_header("Rows", "Time and memory")
    for row_count in LARGE_ROW_COUNTS:
        print_row(f"{row_count:,}", measure_command([*AUDIT, "--no-cache"], prepare_project(root, "narrow", row_count)))


def measure_on_dask(root: Path) -> None:
    """Time audits of large tables on a local Dask cluster."""
    print_header("Rows", "Time, and the client's memory")
    directories = {row_count: prepare_project(root, "narrow", row_count) for row_count in LARGE_ROW_COUNTS[:-1]}
    command = [sys.executable, BENCHMARKS_DIRECTORY / "two_workers.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cluster:
        address = cluster.stdout.readline().strip()
        for row_count, directory in directories.items():
            print_row(f"{row_count:,}", measure_command([*AUDIT, "--no-cache", "--scheduler", address], directory))


if __name__ == "__main__":
    functions = (
        measure_beside_peers,
        measure_shapes,
        measure_formats,
        measure_hard_inputs,
        measure_other_commands,
        measure_hook,
        measure_streaming,
        measure_on_dask,
    )
    benchmarks = {function.__name__.removeprefix("measure_"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=list(benchmarks))
    arguments = parser.parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)
    for name in arguments.only:
        benchmarks[name](arguments.directory.resolve())
