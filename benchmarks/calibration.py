"""Measures the false-alarm rate of audits of clean data, with every rule enabled.

python benchmarks/calibration.py [--audits 540] [--seed 0]
"""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scenarios import CLEAN

import leakcheck

# Each scenario cycles through these row counts. Small audits are the cheapest, and the most prone to false alarms.
SIZES = (200, 300, 1_000, 500, 3_000, 200, 10_000, 300, 1_000, 2_000, 500, 30_000, 200, 5_000, 100_000)
MAX_ALARM_RATE = 0.02


@dataclass(frozen=True)
class Trial:
    """One audit of clean data, and its warnings and errors."""

    scenario: str
    row_count: int
    index: int
    alarms: list[str]


def run_trials(audit_count: int, seed: int, sizes: Sequence[int] = SIZES) -> Iterator[Trial]:
    """Audit the clean scenarios in rotation. An internal error in a rule counts as an alarm."""
    for index in range(audit_count):
        round_index, scenario_index = divmod(index, len(CLEAN))
        scenario, row_count = list(CLEAN)[scenario_index], sizes[round_index % len(sizes)]
        report = leakcheck.audit(**CLEAN[scenario](np.random.default_rng([seed, index]), row_count))
        alarms = [f"{finding.rule}: {finding.message}" for finding in report.findings if finding.severity != "note"]
        yield Trial(scenario, row_count, index, alarms + [f"{error.rule}: {error.error}" for error in report.faults])


def main() -> int:
    """Print the alarms per scenario, and return 1 if their rate exceeds `MAX_ALARM_RATE`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--audits", type=int, default=4 * len(CLEAN) * len(SIZES))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    audit_counts, alarm_counts = Counter[str](), Counter[str]()
    for trial in run_trials(options.audits, options.seed):
        audit_counts[trial.scenario] += 1
        alarm_counts[trial.scenario] += bool(trial.alarms)
        for alarm in trial.alarms:
            print(f"audit {trial.index}, {trial.scenario}, {trial.row_count:,} rows: {alarm}", flush=True)
    print("\n| Clean data | Audits | With a warning |\n|---|---|---|")
    for scenario in audit_counts:
        print(f"| {scenario} | {audit_counts[scenario]} | {alarm_counts[scenario]} |")
    alarm_rate = alarm_counts.total() / audit_counts.total()
    print(f"| all | {audit_counts.total()} | {alarm_counts.total()} ({alarm_rate:.1%}) |")
    return int(alarm_rate > MAX_ALARM_RATE)


if __name__ == "__main__":
    raise SystemExit(main())
