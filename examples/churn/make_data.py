"""Writes the example's synthetic tables, and runs each version's features.sql on them: python make_data.py"""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

EXAMPLE_DIRECTORY = Path(__file__).parent
START, END = pd.Timestamp("2023-07-01"), pd.Timestamp("2025-01-01")
CUTOFFS = pd.to_datetime(["2024-01-01", "2024-05-01", "2024-09-01"])
OUTCOME_WINDOW = pd.Timedelta(days=90)
CUSTOMER_COUNT = 4000
MAX_LIFETIME_DAYS = 1500

rng = np.random.default_rng(7)


def generate_customers() -> pd.DataFrame:
    # No saved column holds this. Satisfied customers order more, complain less and stay longer.
    satisfaction = rng.normal(size=CUSTOMER_COUNT)
    lifetime_days = rng.exponential(200 * np.exp(1.4 * satisfaction)).clip(max=MAX_LIFETIME_DAYS)
    # Customers have long been joining at a steady rate, so the population is the same at every cutoff.
    joined_at = END - pd.to_timedelta(rng.integers(0, (END - START).days + MAX_LIFETIME_DAYS, CUSTOMER_COUNT), unit="D")
    customers = pd.DataFrame(
        {
            "customer_id": [f"C{number}" for number in rng.choice(9000, CUSTOMER_COUNT, replace=False) + 1000],
            "satisfaction": satisfaction,
            "joined_at": joined_at,
            "cancelled_at": joined_at + pd.to_timedelta(np.ceil(lifetime_days), unit="D"),
        }
    )
    return customers[(customers.joined_at < CUTOFFS[-1]) & (customers.cancelled_at > CUTOFFS[0])]


def generate_events(customers: pd.DataFrame, mean_counts: pd.Series, time_column: str) -> pd.DataFrame:
    """Draw a Poisson process for each customer, from joining to cancellation."""
    rows = customers.loc[customers.index.repeat(rng.poisson(mean_counts))]
    rows[time_column] = START + pd.to_timedelta(rng.integers(0, (END - START).days, len(rows)), unit="D")
    rows = rows[rows[time_column].between(rows.joined_at, rows.cancelled_at)]
    return rows[["customer_id", time_column]].sort_values([time_column, "customer_id"], ignore_index=True)


def build_labels(customers: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each cutoff and each customer who is subscribed then."""
    rows = pd.DataFrame({"cutoff": CUTOFFS}).merge(customers, how="cross")
    rows = rows[rows.cutoff.between(rows.joined_at, rows.cancelled_at, inclusive="neither")]
    rows["churned"] = (rows.cancelled_at <= rows.cutoff + OUTCOME_WINDOW).astype(int)
    return rows[["customer_id", "cutoff", "churned"]]


customers = generate_customers()
orders = generate_events(customers, 11 * np.exp(0.3 * customers.satisfaction), "ordered_at")
orders["amount"] = rng.lognormal(3.6, 0.4, len(orders)).round(2)
tickets = generate_events(customers, 6 * np.exp(-0.9 * customers.satisfaction), "opened_at")
tickets["topic"] = rng.choice(["billing", "delivery", "quality"], len(tickets))

with closing(sqlite3.connect(":memory:")) as database:
    for name, table in {"labels": build_labels(customers), "orders": orders, "tickets": tickets}.items():
        path = EXAMPLE_DIRECTORY / "data" / f"{name}.csv"
        table.to_csv(path, index=False)
        pd.read_csv(path).to_sql(name, database, index=False)
    for version in ("leaky", "repaired"):
        directory = EXAMPLE_DIRECTORY / version
        features = pd.read_sql((directory / "features.sql").read_text(), database)
        is_test = pd.to_datetime(features.cutoff) == CUTOFFS[-1]
        features[~is_test].to_csv(directory / "train.csv", index=False)
        features[is_test].to_csv(directory / "test.csv", index=False)
