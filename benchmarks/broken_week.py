"""Breaks one week of a dated table in six ways, and reports whether the audit names that week.

python benchmarks/broken_week.py TABLE.csv --time COLUMN --number COLUMN --category COLUMN [--features COLUMN...]

The earlier half of the rows is train, and the rest is deploy. The week is drawn from `--seed`.
"""

import argparse

import numpy as np
import pandas as pd

import leakcheck

# The onset and the end may each be off by this many days.
MAX_ERROR_DAYS = 2
NUMBER_FAULTS = {
    "zero": lambda values, rng: values * 0,
    "missing": lambda values, rng: values * np.nan,
    "stuck": lambda values, rng: values * 0 + values.dropna().iloc[0],
    "ten times": lambda values, rng: values * 10,
    "-999 in 30%": lambda values, rng: values.mask(rng.random(len(values)) < 0.3, -999),
}
CATEGORY_FAULTS = {"renamed categories": lambda values, rng: "new " + values}


def is_week_named(rows: pd.DataFrame, time_name: str, column: str, start: pd.Timestamp) -> bool:
    """Return whether a warning on `column` gives the week from `start` as its period."""
    train, deploy = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    report = leakcheck.audit(train=train, deploy=deploy, time=time_name, select=["feature-shift", "extrapolation"])
    bounds = {"onset": start, "end": start + pd.Timedelta(days=6)}
    return any(
        all(abs((pd.Timestamp(finding.evidence[key]) - time).days) <= MAX_ERROR_DAYS for key, time in bounds.items())
        for finding in report.findings
        if finding.severity != "note" and column in finding.columns and "onset" in finding.evidence
    )


def main() -> None:
    """Print one line for each fault."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table")
    for option in ("--time", "--number", "--category"):
        parser.add_argument(option, required=True)
    parser.add_argument("--features", nargs="*", default=[])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rows = pd.read_csv(options.table, usecols=[options.time, options.number, options.category, *options.features])
    rows[options.time] = pd.to_datetime(rows[options.time], utc=True).dt.tz_localize(None)
    rows = rows.astype({options.number: float, options.category: str}).sort_values(options.time, kind="stable")
    rng, times = np.random.default_rng(options.seed), rows[options.time]
    start = times.iloc[int(len(rows) * rng.uniform(0.55, 0.9))].normalize()
    is_broken = times.between(start, start + pd.Timedelta(days=7), inclusive="left")
    for column, faults in ((options.number, NUMBER_FAULTS), (options.category, CATEGORY_FAULTS)):
        for name, modify in faults.items():
            broken = rows.copy()
            broken.loc[is_broken, column] = modify(rows[column][is_broken], rng)
            is_named = is_week_named(broken, options.time, column, start)
            print(f"{start:%Y-%m-%d}, {column}, {name}: {'named' if is_named else 'MISSED'}", flush=True)


if __name__ == "__main__":
    main()
