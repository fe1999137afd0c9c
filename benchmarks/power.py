"""Measures how often leakcheck, Evidently and Deepchecks report shift on the same clean and shifted splits.

python benchmarks/power.py PEERS_DIRECTORY [--runs 10] [--seed 0]
"""

import argparse
import json
import subprocess
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from peers import REQUIREMENTS, build_peer_environment, install_peer
from scenarios import CLEAN, SHIFTED, AuditArguments

import leakcheck

SIZES = (400, 4_000)
SCENARIOS = {f"none: {name}": CLEAN[name] for name in ("narrow", "grouped", "autocorrelated")} | SHIFTED
RULES = ("feature-shift", "joint-shift", "target-shift", "concept-shift", "extrapolation")


def save_splits(arguments: AuditArguments, directory: Path) -> None:
    """Save the splits without the group and time columns, which the peers would report as drift."""
    directory.mkdir()
    roles = [arguments[role] for role in ("group", "time") if role in arguments]
    for split in ("train", "test"):
        arguments[split].drop(columns=roles).to_csv(directory / f"{split}.csv", index=False)


def run_peer(peer: str, peers_directory: Path, cases_directory: Path) -> dict[str, dict[str, bool]]:
    """Return, for each case's directory name, whether each of the peer's tests reports shift."""
    script, output_path = Path(__file__).with_name("peer_shift.py"), cases_directory / f"{peer}.json"
    command = [install_peer(peer, peers_directory), script, peer, cases_directory, output_path]
    process = subprocess.run(command, env=build_peer_environment(), capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(f"{peer} failed:\n{process.stderr[-2000:]}")
    return json.loads(output_path.read_text())


def main() -> None:
    """Print the alarm counts as a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="the directory to install the peers in, or that contains them")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cases = [(name, row_count) for name in SCENARIOS for row_count in SIZES for _ in range(options.runs)]
    alarms: dict[str, Counter[tuple[str, int]]] = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for index, (name, row_count) in enumerate(cases):
            arguments = SCENARIOS[name](np.random.default_rng([options.seed, index]), row_count)
            alarms["leakcheck"][name, row_count] += not leakcheck.audit(**arguments, select=RULES).passes("warning")
            save_splits(arguments, Path(temporary_directory, str(index)))
        for peer in REQUIREMENTS:
            for index, case_alarms in run_peer(peer, options.peers, Path(temporary_directory)).items():
                for tool, has_alarm in case_alarms.items():
                    alarms[tool][cases[int(index)]] += has_alarm
    print(f"Alarms in {options.runs} runs, at {' / '.join(f'{row_count:,}' for row_count in SIZES)} rows\n")
    print(f"| Shift | {' | '.join(alarms)} |\n|---|{'---|' * len(alarms)}")
    for name in SCENARIOS:
        entries = (" / ".join(str(counts[name, row_count]) for row_count in SIZES) for counts in alarms.values())
        print(f"| {name} | {' | '.join(entries)} |")


if __name__ == "__main__":
    main()
