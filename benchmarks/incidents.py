"""Measures the period scan: its false alarms, and its power and speed beside NannyML and Evidently.

python benchmarks/incidents.py clean [--audits 100] [--seed 0]
python benchmarks/incidents.py power --peers DIRECTORY [--seed 0]
python benchmarks/incidents.py speed --peers DIRECTORY
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from peers import build_peer_environment, install_peer
from streams import (
    DEPLOY_START,
    INCIDENTS,
    Stream,
    draw_clean_stream,
    generate_rows,
    generate_slow_series,
    inject_incident,
    split_stream,
)

import leakcheck

PEERS = ("nannyml", "evidently")
POWER_STREAMS = {
    "independent": Stream(),
    "dependent": Stream(cycle_fraction=0.2, slow_fraction=0.01, daily_correlation=0.5),
}
CLEAN_STREAM_COUNT = 40
RUNS_PER_INCIDENT = 4
# Of the 40 weeks. It leaves room for the longest incident.
START_WEEKS = range(5, 33)
SPEED_STREAM = Stream(52, 13, rows_per_period=1_000_000 // 52)
SPEED_REPEATS = 3


def measure_false_alarms(audit_count: int, seed: int) -> None:
    """Audit clean streams with every rule. Every fourth is a short, slow series."""
    audit_counts, alarm_counts = Counter[str](), Counter[str]()
    for index in range(audit_count):
        rng, kind = np.random.default_rng([seed, index]), "streams" if index % 4 else "short, slow series"
        if kind == "streams":
            stream = draw_clean_stream(rng)
            report = leakcheck.audit(**split_stream(generate_rows(rng, stream), stream.has_outcomes))
        else:
            report = leakcheck.audit(**generate_slow_series(rng))
        alarms = [f"{finding.rule}: {finding.message}" for finding in report.findings if finding.severity != "note"]
        alarms += [f"{error.rule}: {error.error}" for error in report.faults]
        audit_counts[kind] += 1
        alarm_counts[kind] += bool(alarms)
        for alarm in alarms:
            print(f"audit {index}, {kind}: {alarm}", flush=True)
    for kind, count in audit_counts.items():
        print(f"{kind}: {alarm_counts[kind]} of {count} audits warn")


def save_stream(rows: pd.DataFrame, directory: Path) -> dict[str, str]:
    """Write the features of `rows` for a peer, and return the same files as arguments of `leakcheck.audit`."""
    directory.mkdir(parents=True)
    features, is_deploy = rows.drop(columns="y"), rows["at"] >= DEPLOY_START
    paths = {"train": str(directory / "reference.parquet"), "deploy": str(directory / "deploy.parquet")}
    features[~is_deploy].to_parquet(paths["train"], index=False)
    features[is_deploy].to_parquet(paths["deploy"], index=False)
    return paths


def run_peer(peer: str, peers_directory: Path, streams_directory: Path) -> dict[str, dict[str, list[float]]]:
    """Return the peer's weekly scores of each stream."""
    output_path, script = streams_directory.with_suffix(".json"), Path(__file__).with_name("peer_periods.py")
    command = [install_peer(peer, peers_directory), script, peer, streams_directory, output_path]
    subprocess.run(command, check=True, env=build_peer_environment())
    return json.loads(output_path.read_text())


def list_warnings(paths: dict[str, str]) -> list[leakcheck.Finding]:
    """Return the warnings and errors of `feature-shift`."""
    findings = leakcheck.audit(**paths, time="at", select="feature-shift").findings
    return [finding for finding in findings if finding.severity != "note"]


def is_within_weeks(finding: leakcheck.Finding, weeks: range) -> bool:
    """Return whether `finding` names a period that overlaps `weeks`."""
    if "onset" not in finding.evidence:
        return False
    first, last = ((pd.Timestamp(finding.evidence[key]) - DEPLOY_START).days // 7 for key in ("onset", "end"))
    return first < weeks.stop and last >= weeks.start


def measure_power(stream: Stream, peers_directory: Path, directory: Path, seed: int) -> None:
    """Print the incidents that each tool finds. A peer's threshold is set in hindsight, to equal our false alarms."""
    alarm_count, incidents, found = 0, {}, {tool: Counter[str]() for tool in ("leakcheck", *PEERS)}
    for index in range(CLEAN_STREAM_COUNT):
        rows = generate_rows(np.random.default_rng([seed, 0, index]), stream)
        alarm_count += bool(list_warnings(save_stream(rows, directory / f"clean-{index}")))
    for index, (name, kind) in enumerate(list(INCIDENTS.items()) * RUNS_PER_INCIDENT):
        rng = np.random.default_rng([seed, 1, index])
        start = int(rng.choice(START_WEEKS))
        weeks = range(start, start + kind.period_count if kind.period_count else stream.period_count)
        rows = inject_incident(rng, generate_rows(rng, stream), stream, kind, start)
        findings = list_warnings(save_stream(rows, directory / f"incident-{index}"))
        found["leakcheck"][name] += any(
            kind.column in item.columns and is_within_weeks(item, weeks) for item in findings
        )
        incidents[f"incident-{index}"] = name, weeks
    for peer in PEERS:
        scores = run_peer(peer, peers_directory, directory)
        clean = {
            key: np.array([scores[f"clean-{index}"][key] for index in range(CLEAN_STREAM_COUNT)])
            for key in scores["clean-0"]
        }

        def standardize_scores(key: str, values: np.ndarray, clean: dict[str, np.ndarray] = clean) -> np.ndarray:
            return (values - clean[key].mean()) / max(clean[key].std(), 1e-9)

        maxima = np.max([standardize_scores(key, values).max(axis=1) for key, values in clean.items()], axis=0)
        threshold = np.sort(maxima)[-alarm_count - 1]
        for stream_name, (name, weeks) in incidents.items():
            keys = [key for key in clean if key.startswith(f"{INCIDENTS[name].column}:")]
            top = max(standardize_scores(key, np.array(scores[stream_name][key])[weeks]).max() for key in keys)
            found[peer][name] += bool(top > threshold)
    print(
        f"False alarms: {alarm_count} of {CLEAN_STREAM_COUNT}\n\n| Incident | {' | '.join(found)} |\n|---|---|---|---|"
    )
    for name in INCIDENTS:
        print(f"| {name} | {' | '.join(str(counts[name]) for counts in found.values())} |")
    print(f"| all {len(incidents)} | {' | '.join(str(counts.total()) for counts in found.values())} |", flush=True)


def measure_speed(peers_directory: Path, directory: Path) -> None:
    """Print each tool's best time, from starting its process to its result, on a million rows in 52 weeks."""
    rng = np.random.default_rng(0)
    rows = inject_incident(rng, generate_rows(rng, SPEED_STREAM), SPEED_STREAM, INCIDENTS["a week of zeros"], 20)
    paths = save_stream(rows, directory / "stream")
    command = [sys.executable, "-m", "leakcheck", "audit", "--no-cache", "--time", "at"]
    command += ["--train", paths["train"], "--deploy", paths["deploy"]]
    runs = {
        "leakcheck, feature-shift": lambda: subprocess.run(
            [*command, "--select", "feature-shift"], capture_output=True, check=True
        ),
        "leakcheck, every rule": lambda: subprocess.run(command, capture_output=True, check=True),
        **{peer: lambda peer=peer: run_peer(peer, peers_directory, directory) for peer in PEERS},
    }
    seconds = {tool: [] for tool in runs}
    for _ in range(SPEED_REPEATS):
        for tool, run in runs.items():
            start = time.perf_counter()
            run()
            seconds[tool].append(time.perf_counter() - start)
    for tool, durations in seconds.items():
        print(f"| {tool} | {min(durations):.2f} s |")


def main() -> None:
    """Run one measurement."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurement", choices=["clean", "power", "speed"])
    parser.add_argument("--peers", type=Path, default=Path("../leakcheck-benchmarks/peers"))
    parser.add_argument("--audits", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if options.measurement == "clean":
            measure_false_alarms(options.audits, options.seed)
        elif options.measurement == "speed":
            measure_speed(options.peers, Path(directory, "speed"))
        else:
            for name, stream in POWER_STREAMS.items():
                print(f"\n{name} rows")
                measure_power(stream, options.peers, Path(directory, name), options.seed)


if __name__ == "__main__":
    main()
