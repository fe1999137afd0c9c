"""A table of orders, snapshots of its customers, and features computed from them with plain pandas."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2023-01-01")
DAY = pd.Timedelta(days=1)


def generate_orders(rng, customer_count=200, snapshot_count=2):
    """Return `snapshot_count` rows per customer, and a year of their orders."""
    customers = np.repeat(np.arange(customer_count), rng.poisson(rng.gamma(3, 8, customer_count)))
    orders = pd.DataFrame(
        {
            "customer": customers,
            "at": START + pd.to_timedelta(rng.integers(0, 365 * 86_400, len(customers)), unit="s"),
            "amount": rng.lognormal(3, 0.8, len(customers)).round(2),
            "status": rng.choice(["paid", "refunded", "void"], len(customers), p=[0.6, 0.25, 0.15]),
        }
    )
    offsets = pd.to_timedelta(rng.integers(150 * 86_400, 300 * 86_400, customer_count * snapshot_count), unit="s")
    return pd.DataFrame(
        {"customer": np.tile(np.arange(customer_count), snapshot_count), "cutoff": START + offsets}
    ), orders


def aggregate_orders(rows, orders, column, function, start=-np.inf, end=np.inf, query=None):
    """Aggregate `column` from `start` up to `end` days after each row's cutoff. An empty window gives NaN."""
    pairs = rows[["customer", "cutoff"]].reset_index(names="row").merge(orders, on="customer").sort_values("at")
    pairs = pairs[((pairs["at"] - pairs.cutoff) / DAY).between(start, end, inclusive="left")]
    return (pairs.query(query) if query else pairs).groupby("row")[column].agg(function).reindex(rows.index)


def declare_orders(path, **settings):
    """Return the spec keys for rows from `generate_orders`, with the orders at `path`."""
    return {"time": "cutoff", "sources": {"orders": {"path": path, "key": "customer", "time": "at", **settings}}}
