"""Dated streams of rows, clean or with one incident, as arguments of `leakcheck.audit`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from tables import Rng

DEPLOY_START = pd.Timestamp("2025-01-06")
LATENT_COUNT = 6
TRAIN_FRACTION = 0.75


@dataclass(frozen=True)
class Stream:
    """The size and dependence of a stream. Fractions are of a latent variable's variance."""

    period_count: int = 40
    reference_period_count: int = 30
    period_days: int = 7
    rows_per_period: int = 500
    # Deployment has this multiple of the rows per period.
    volume_ratio: float = 1
    cycle_fraction: float = 0
    slow_fraction: float = 0
    # The lag-one correlation of the slow component, from one day to the next.
    daily_correlation: float = 0.8
    has_outcomes: bool = False


def generate_rows(rng: Rng, stream: Stream) -> pd.DataFrame:
    """Return the stream's rows in time order: six features and a binary target."""
    reference_days, deploy_days = np.array([stream.reference_period_count, stream.period_count]) * stream.period_days
    deploy_size = round(stream.period_count * stream.rows_per_period * stream.volume_ratio)
    reference = rng.uniform(-reference_days, 0, stream.reference_period_count * stream.rows_per_period)
    days = np.sort(np.append(reference, rng.uniform(0, deploy_days, deploy_size)))
    correlation = stream.daily_correlation ** (1 / 24)
    hours = ((days + reference_days) * 24).astype(int)
    shocks = rng.normal(size=(hours[-1] + 1, LATENT_COUNT)) * np.sqrt(1 - correlation**2)
    shocks[0] = rng.normal(size=LATENT_COUNT)
    slow = lfilter([1], [1, -correlation], shocks, axis=0)[hours]
    is_weekend = (days % 7 >= 5)[:, None]
    cycles = np.sin(2 * np.pi * (days[:, None] + rng.random(LATENT_COUNT))) + (is_weekend - 2 / 7) * 1.57
    noise_fraction = 1 - stream.cycle_fraction - stream.slow_fraction
    latent = np.sqrt(stream.cycle_fraction) * cycles + np.sqrt(stream.slow_fraction) * slow
    latent += np.sqrt(noise_fraction) * rng.normal(size=latent.shape)
    logits = latent[:, 0] - 0.8 * latent[:, 1] + 0.5 * latent[:, 2] - 0.5
    return pd.DataFrame(
        {
            "at": DEPLOY_START + pd.to_timedelta((days * 86_400).astype(int), unit="s"),
            "rating": latent[:, 0].round(4),
            "spend": np.exp(4 + 0.6 * latent[:, 1]).round(2),
            "age": (45 + 10 * latent[:, 2]).round(),
            "calls": rng.poisson(np.exp(1 + 0.4 * latent[:, 3])),
            "wait": np.where(rng.random(len(days)) < 0.07, np.nan, (20 + 3 * latent[:, 4]).round(2)),
            "channel": np.array(["web", "shop", "phone", "agent"])[np.digitize(latent[:, 5], [0, 0.8, 1.4])],
            "y": (logits + rng.logistic(size=len(days)) > 0).astype(int),
        }
    )


def split_stream(rows: pd.DataFrame, has_outcomes: bool) -> dict[str, Any]:
    """Divide `rows` into train, test and deploy by time."""
    development, deploy = rows[rows["at"] < DEPLOY_START], rows[rows["at"] >= DEPLOY_START]
    train_size = int(len(development) * TRAIN_FRACTION)
    return {
        "train": development[:train_size],
        "test": development[train_size:],
        "deploy": deploy if has_outcomes else deploy.drop(columns="y"),
        "target": "y",
        "time": "at",
    }


def draw_clean_stream(rng: Rng) -> Stream:
    """Return a stream of 4 to 200 days or weeks, with cycles, autocorrelation, both or neither."""
    period_count = round(float(np.exp(rng.uniform(np.log(4), np.log(200)))))
    return Stream(
        period_count,
        reference_period_count=int(rng.choice([14, 30, 60])),
        period_days=int(rng.choice([1, 7])),
        rows_per_period=int(rng.choice([24, 100, 400])),
        volume_ratio=float(rng.choice([0.5, 1, 1, 4])) if period_count < 60 else 1,
        cycle_fraction=float(rng.choice([0, 0.1, 0.3])),
        slow_fraction=float(rng.choice([0, 0.03, 0.2, 0.65])),
        daily_correlation=float(rng.choice([0.05, 0.5, 0.8, 0.9])),
        has_outcomes=bool(rng.integers(2)),
    )


def generate_slow_series(rng: Rng) -> dict[str, Any]:
    """Return 200 to 1,000 daily rows with a lag-one correlation of 0.97 to 0.99: under 15 independent ones."""
    day_count = int(rng.choice([200, 400, 1000]))
    stream = Stream(day_count // 4, day_count * 3 // 4, 1, 1, 1, 0, 0.99, float(rng.choice([0.97, 0.98, 0.99])), True)
    return split_stream(generate_rows(rng, stream), has_outcomes=True)


@dataclass(frozen=True)
class IncidentKind:
    """`modify` returns new values for the rows in the incident, given their elapsed fraction of it."""

    column: str
    # None lasts until the end.
    period_count: int | None
    modify: Callable[[Rng, pd.Series, np.ndarray], Any]


INCIDENTS = {
    "a week of zeros": IncidentKind("calls", 1, lambda rng, values, _: 0),
    "a week with 20% missing": IncidentKind(
        "spend", 1, lambda rng, values, _: values.mask(rng.random(len(values)) < 0.2)
    ),
    "a week 0.4 deviations higher": IncidentKind("rating", 1, lambda rng, values, _: values + 0.4),
    "two weeks with 1.6 times the spread": IncidentKind("rating", 2, lambda rng, values, _: values * 1.6),
    "a step of 0.3 deviations": IncidentKind("age", None, lambda rng, values, _: values + 3),
    "a drift to 0.6 deviations": IncidentKind("rating", None, lambda rng, values, elapsed: values + 0.6 * elapsed),
    "shifts that cancel out": IncidentKind(
        "rating", 6, lambda rng, values, elapsed: values + np.where(elapsed < 0.5, 0.4, -0.4)
    ),
    "a category disappears": IncidentKind("channel", 3, lambda rng, values, _: values.replace("agent", "web")),
}


def inject_incident(rng: Rng, rows: pd.DataFrame, stream: Stream, kind: IncidentKind, start: int) -> pd.DataFrame:
    """Return `rows` with an incident from the deployment period `start`."""
    periods = ((rows["at"] - DEPLOY_START) / pd.Timedelta(days=stream.period_days)).to_numpy()
    elapsed = (periods - start) / (kind.period_count or stream.period_count - start)
    is_inside, rows = (elapsed >= 0) & (elapsed < 1), rows.copy()
    rows.loc[is_inside, kind.column] = kind.modify(rng, rows[kind.column][is_inside], elapsed[is_inside])
    return rows
