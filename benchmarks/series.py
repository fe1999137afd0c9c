"""Measures false alarms and misses of the search for features that read the table's own series.

python benchmarks/series.py [--clean 104] [--leaky 13] [--seed 0]

Each table has one of several kinds of target, as one series or a panel, and features with random widths and rounding.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import leakcheck

type Transform = Callable[[pd.Series], pd.Series]

RULES = ["look-ahead", "target-in-features", "window-overlap"]
MAX_ALARM_RATE = 0.01
# A leaky feature that changes in fewer rows is not searched, and is not counted.
MIN_CHANGE_COUNT = 10
# Each maps a generator, the day numbers and standard normal noise, both of shape (series, days), to a target.
TARGETS: dict[str, Callable[[np.random.Generator, np.ndarray, np.ndarray], np.ndarray]] = {
    "noise": lambda rng, days, noise: draw_levels(rng, days) + 10 * noise,
    "random walk": lambda rng, days, noise: 200 + draw_levels(rng, days) + noise.cumsum(axis=1),
    "trend": lambda rng, days, noise: draw_levels(rng, days) + 2 * days + noise / 2,
    "growth": lambda rng, days, noise: draw_levels(rng, days) * np.exp(0.004 * days + 0.02 * noise),
    "weekly": lambda rng, days, noise: draw_levels(rng, days) + 30 * np.sin(days * 2 * np.pi / 7) + 0.3 * noise,
    "smooth": lambda rng, days, noise: draw_levels(rng, days) + 30 * np.sin(days * 2 * np.pi / 60) + 0.05 * noise,
    "skewed": lambda rng, days, noise: np.exp(3 + noise),
    "count": lambda rng, days, noise: rng.poisson(2, days.shape),
    "intermittent": lambda rng, days, noise: rng.poisson(5, days.shape) * (noise > 0.8),
    "binary": lambda rng, days, noise: 1 * (noise > 0.5),
    "rare binary": lambda rng, days, noise: 1 * (noise > 1.9),
    "regimes": lambda rng, days, noise: (noise > 1.5).cumsum(axis=1) % 2,
    "steps": lambda rng, days, noise: draw_levels(rng, days) + (noise * (rng.random(days.shape) < 0.06)).cumsum(axis=1),
}


def draw_levels(rng: np.random.Generator, days: np.ndarray) -> np.ndarray:
    """Return one level per series."""
    return rng.uniform(50, 150, (len(days), 1))


def generate_table(rng: np.random.Generator, kind: str, series_count: int, day_count: int) -> pd.DataFrame:
    """Return a target `y` of `kind`, a measurement `x` and a transaction `amount`."""
    series, days = np.indices((series_count, day_count))
    measurements = rng.normal(size=days.shape)
    columns = {
        "store": series,
        "day": np.datetime64("2021-01-01") + (rng.integers(365) + days).astype("timedelta64[D]"),
        "y": TARGETS[kind](rng, days, rng.normal(size=days.shape)).round(2),
        "x": (200 + (measurements.cumsum(axis=1) if rng.random() < 0.5 else measurements)).round(2),
        "amount": rng.normal(0, 80, days.shape).round(2),
    }
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


def list_target_transforms(rng: np.random.Generator, max_width: int) -> dict[str, Transform]:
    """Return statistics that include the row's own value, which a shift makes valid."""
    short, medium, long = (int(rng.integers(*bounds)) for bounds in ((3, 9), (9, 32), (32, max_width)))
    factor = rng.uniform(0.03, 0.7)
    return {
        "rolling mean": lambda y: y.rolling(short).mean(),
        "long rolling mean": lambda y: y.rolling(long, min_periods=1).mean(),
        "rolling sum": lambda y: y.rolling(medium).sum(),
        "rolling min": lambda y: y.rolling(short, min_periods=1).min(),
        "rolling max": lambda y: y.rolling(medium).max(),
        "rolling median": lambda y: y.rolling(short).median(),
        "rolling std": lambda y: y.rolling(medium).std(),
        "long rolling std": lambda y: y.rolling(long).std(),
        "mean by duration": lambda y: y.rolling(f"{medium}D").mean(),
        "log of mean": lambda y: np.log1p(y.rolling(medium).mean()),
        "mean of log": lambda y: np.log1p(y).rolling(short).mean(),
        "expanding mean": lambda y: y.expanding().mean(),
        "expanding std": lambda y: y.expanding().std(),
        "cumsum": lambda y: y.cumsum(),
        "ewm by span": lambda y: y.ewm(span=long).mean(),
        "ewm by alpha": lambda y: y.ewm(alpha=factor, adjust=False).mean(),
        "ewm by halflife": lambda y: y.ewm(halflife=short).mean(),
        "log of ewm": lambda y: np.log1p(y.ewm(span=medium).mean()),
        "diff": lambda y: y.diff(),
        "pct_change": lambda y: y.pct_change(short),
        "diff of log": lambda y: np.log1p(y).diff(),
        "deviation": lambda y: y - y.rolling(medium).mean(),
    }


def apply_transform(table: pd.DataFrame, transform: Transform, column: str = "y") -> np.ndarray:
    """Apply `transform` to each series of `column`. `table` is sorted by store and day."""
    return np.concatenate([transform(rows[column]) for _, rows in table.set_index("day").groupby("store")])


def build_valid_features(rng: np.random.Generator, table: pd.DataFrame, lag: int) -> dict[str, Any]:
    """Return a random half of a set of features that read only targets at least `lag` rows old."""
    dates, features = table.day.dt, dict[str, Any]()
    for name, transform in list_target_transforms(rng, 60).items():
        features[f"shifted {name}"] = apply_transform(table, lambda y, f=transform: f(y).shift(lag))
        if rng.random() < 0.3:
            features[f"{name} of x"] = apply_transform(table, transform, "x")
    features |= {f"y{step}": apply_transform(table, lambda y, k=lag + step: y.shift(k)) for step in (0, 1, 6)}
    features |= {
        "x2": apply_transform(table, lambda x: x.shift(2).bfill(), "x"),
        "balance": 1000 + apply_transform(table, pd.Series.cumsum, "amount") - table.amount * rng.integers(2),
        "spent": apply_transform(table, lambda amount: amount.abs().cumsum() - amount.abs(), "amount"),
        "size": table.amount.abs(),
        "weekday": dates.day_of_week,
        "day of month": dates.day,
        "month": dates.month,
        "month end": 1 * dates.is_month_end,
        "sine": np.sin(dates.day_of_year / 365 * 2 * np.pi),
        "cosine": np.cos(dates.day_of_year / 365 * 2 * np.pi),
        "row number": table.groupby("store").cumcount(),
    }
    return {name: values for name, values in features.items() if rng.random() < 0.5}


def build_leaky_features(rng: np.random.Generator, table: pd.DataFrame, lag: int) -> dict[str, Any]:
    """Return features that read the row's own target, a target under `lag` rows old, or a later value."""
    width, lead = int(rng.integers(3, 15)), int(rng.integers(1, 8))
    max_width = min(365, len(table) // table.store.nunique() // 2)
    transforms = list_target_transforms(rng, max_width) | {
        "lead": lambda y: y.shift(-lead),
        "diff(-1)": lambda y: y.diff(-1),
        "forward return": lambda y: y.shift(-lead) / y - 1,
        "centered mean": lambda y: y.rolling(width, center=True).mean(),
        "forward sum": lambda y: y.rolling(width).sum().shift(-width),
    }
    if lag > 1:
        recent = int(rng.integers(1, lag))
        for name in ("rolling mean", "rolling max", "rolling std", "expanding mean", "ewm by alpha", "diff"):
            transforms[f"recent {name}"] = lambda y, f=transforms[name]: f(y).shift(recent)
        transforms["recent lag"] = lambda y: y.shift(recent)
    features = {name: apply_transform(table, transform) for name, transform in transforms.items()}
    for name, frequency, statistic in (("monthly mean", "M", "mean"), ("weekly sum", "W", "sum")):
        features[name] = table.groupby(["store", table.day.dt.to_period(frequency)]).y.transform(statistic)
    features["centered mean of x"] = apply_transform(table, lambda x: x.rolling(width, center=True).mean(), "x")
    features["diff(-1) of x"] = apply_transform(table, lambda x: x.diff(-1), "x")
    return features


def audit_table(rng: np.random.Generator, table: pd.DataFrame, is_leaky: bool) -> tuple[list[str], dict[str, str]]:
    """Add features and audit `table`. Return the leaky features that count, and a message for each reported column."""
    lag = int(rng.choice([1, 1, 7]))
    leaky = build_leaky_features(rng, table, lag) if is_leaky else {}
    features = pd.DataFrame(build_valid_features(rng, table, lag) | leaky).replace([np.inf, -np.inf], np.nan)
    table = pd.concat([table, features.round(rng.choice([3, 4, 15]))], axis=1)
    table = table[table.day >= table.day.min() + pd.Timedelta(days=rng.choice([0, 14]))]
    is_train = table.day <= table.day.quantile(0.8)
    keys: dict[str, Any] = {"group": "store"} if table.store.nunique() > 1 else {}
    keys |= {"horizon": f"P{lag}D"} if lag > 1 else {}
    report = leakcheck.audit(
        train=table[is_train],
        test=table[~is_train],
        target="y",
        time="day",
        predicts="later-period",
        select=RULES,
        **keys,
    )
    change_counts = (table.groupby("store")[list(leaky)].diff().abs() > 0).sum()
    messages = {error.rule: error.error for error in report.faults}
    for finding in report.findings:
        claims = finding.evidence.get("claims") or [finding.message] * len(finding.columns)
        messages |= dict(zip(finding.columns, claims, strict=True)) or {finding.rule: finding.message}
    messages = {
        name: text for name, text in messages.items() if name not in leaky or change_counts[name] >= MIN_CHANGE_COUNT
    }
    return [name for name in leaky if change_counts[name] >= MIN_CHANGE_COUNT], messages


def main() -> int:
    """Print the results per kind of target, and return 1 if the rate of false alarms exceeds `MAX_ALARM_RATE`."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clean", type=int, default=8 * len(TARGETS), help="audits without leaky features")
    parser.add_argument("--leaky", type=int, default=len(TARGETS), help="audits with leaky features")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    counts = {kind: Counter[str]() for kind in TARGETS}
    for is_leaky, audit_count in ((False, options.clean), (True, options.leaky)):
        for index in range(audit_count):
            rng, kind = np.random.default_rng([options.seed, is_leaky, index]), list(TARGETS)[index % len(TARGETS)]
            series_count = int(rng.integers(3, 9)) if index % 2 else 1
            row_count = int(rng.integers(700, 1800) if is_leaky else rng.integers(200, 1000))
            table = generate_table(rng, kind, series_count, max(row_count // series_count, 70 + 30 * is_leaky))
            leaky_names, messages = audit_table(rng, table, is_leaky)
            missed = [name for name in leaky_names if name not in messages]
            alarms = [message for name, message in messages.items() if name not in leaky_names]
            if missed or alarms:
                print(f"audit {index}, {kind}, {series_count} series: missed {missed}, false {alarms}", flush=True)
            counts[kind].update(leaks=len(leaky_names), found=len(leaky_names) - len(missed))
            counts[kind].update({} if is_leaky else {"audits": 1, "alarms": len(alarms[:1])})
    counts["all"] = sum(counts.values(), Counter[str]())
    print("\n| Target | Clean audits | With a finding | Leaky features | Found |\n|---|---|---|---|---|")
    for kind, count in counts.items():
        print(f"| {kind} | {count['audits']} | {count['alarms']} | {count['leaks']} | {count['found']} |")
    return int(counts["all"]["alarms"] > MAX_ALARM_RATE * options.clean)


if __name__ == "__main__":
    raise SystemExit(main())
