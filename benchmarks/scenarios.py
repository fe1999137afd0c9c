"""Clean datasets, and datasets with one injected distribution shift, as arguments of `leakcheck.audit`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from tables import Rng, generate_mixed

AuditArguments = dict[str, Any]
Scenario = Callable[[Rng, int], AuditArguments]

TRAIN_FRACTION = 0.75


def sample_bernoulli(rng: Rng, logits: Any) -> np.ndarray:
    """Return 0 or 1 for each of `logits`."""
    return (logits + rng.logistic(size=len(logits)) > 0).astype(int)


def generate_customers(rng: Rng, row_count: int) -> pd.DataFrame:
    """Return nine related columns of several types, and a binary churn target."""
    wealth, usage, size = rng.normal(size=(3, row_count))
    table = pd.DataFrame(
        {
            "age": (45 + 8 * wealth + rng.normal(0, 8, row_count)).round(),
            "spend": np.exp(4 + 0.5 * wealth + rng.normal(0, 0.5, row_count)).round(2),
            "length": (60 + 10 * size).round(1),
            "width": (30 + 4 * size + rng.normal(0, 2, row_count)).round(1),
            "calls": rng.poisson(np.exp(0.8 + 0.4 * usage)),
            "rating": rng.normal(size=row_count).round(3),
            "wait": np.where(rng.random(row_count) < 0.05, np.nan, rng.gamma(2, 4, row_count).round(2)),
            "channel": rng.choice(["web", "shop", "phone", "agent"], row_count, p=[0.45, 0.3, 0.15, 0.1]),
            "tier": np.where(wealth + rng.normal(size=row_count) > 0.7, "gold", "plain"),
        }
    )
    return table.assign(y=sample_bernoulli(rng, 0.8 * table.rating - 0.6 * wealth + 0.5 * usage - 0.8))


def split_table(table: pd.DataFrame, **arguments: Any) -> AuditArguments:
    """Split `table` in row order, and add `arguments`."""
    train_size = int(len(table) * TRAIN_FRACTION)
    return {"train": table[:train_size], "test": table[train_size:], "target": "y", **arguments}


def generate_narrow(rng: Rng, row_count: int) -> AuditArguments:
    """Independent rows of `generate_customers`."""
    return split_table(generate_customers(rng, row_count))


def generate_thirty_columns(rng: Rng, row_count: int) -> AuditArguments:
    """Independent rows of 30 mixed columns."""
    return split_table(generate_mixed(rng, row_count))


def generate_wide(rng: Rng, row_count: int) -> AuditArguments:
    """200 numeric columns in 10 correlated blocks."""
    values = rng.normal(size=(row_count, 200)) + rng.normal(size=(row_count, 10)).repeat(20, axis=1) / 2
    table = pd.DataFrame(values.round(4)).add_prefix("gene_")
    return split_table(table.assign(y=sample_bernoulli(rng, table.gene_0 - table.gene_50)))


def generate_skewed(rng: Rng, row_count: int) -> AuditArguments:
    """Heavy tails, many zeros and rare categories, with a heavy-tailed target."""
    table = generate_customers(rng, row_count).assign(
        claim=rng.pareto(1.2, row_count).round(3),
        change=rng.standard_t(2, row_count).round(3),
        refund=np.where(rng.random(row_count) < 0.92, 0, rng.lognormal(2, 1.5, row_count).round(2)),
        product=[f"item {item_id}" for item_id in rng.zipf(1.4, row_count) % 2000],
    )
    return split_table(table.assign(y=(table.spend**0.5 * rng.lognormal(0, 1, row_count)).round(2)))


def generate_coarse(rng: Rng, row_count: int) -> AuditArguments:
    """Survey answers, so that rows are often equal by coincidence, with a three-class target."""
    mood = rng.normal(size=row_count)
    answers = {f"q{index}": np.clip(3 + mood + rng.normal(size=row_count), 1, 5).round() for index in range(6)}
    votes = np.array(["no", "maybe", "yes"])[np.digitize(mood + rng.normal(size=row_count), [-0.5, 0.8])]
    return split_table(pd.DataFrame(answers).assign(y=votes))


def generate_grouped(rng: Rng, row_count: int) -> AuditArguments:
    """Patients with unequal numbers of visits, split by patient."""
    weights = rng.lognormal(0, 0.7, row_count // int(rng.choice([4, 10, 25]) if row_count > 500 else 4))
    patient = np.sort(rng.choice(len(weights), row_count, p=weights / weights.sum()))
    latent = rng.normal(size=(len(weights), 6))[patient]
    table = pd.DataFrame((latent[:, :4] + rng.normal(size=(row_count, 4)) * [0.3, 0.6, 1, 2]).round(3))
    table = table.add_prefix("lab_").assign(
        age=(55 + 12 * latent[:, 4]).round(),
        clinic=rng.choice(list("ABCDE"), len(weights))[patient],
        patient=rng.permutation(len(weights))[patient],
        y=sample_bernoulli(rng, latent[:, 0] + 1.5 * latent[:, 5]),
    )
    is_train = patient < len(weights) * TRAIN_FRACTION
    return {"train": table[is_train], "test": table[~is_train], "target": "y", "group": "patient"}


def generate_autocorrelated(rng: Rng, row_count: int) -> AuditArguments:
    """Hourly readings from stationary AR(1) processes, split by time."""
    autocorrelation = rng.choice([0.5, 0.8, 0.9, 0.95])
    shocks = rng.normal(size=(row_count + 500, 7)) * np.sqrt(1 - autocorrelation**2)
    latent = lfilter([1], [1, -autocorrelation], shocks, axis=0)[500:]
    table = pd.DataFrame(
        {
            "at": pd.date_range("2015-01-01", periods=row_count, freq="h"),
            "heat": (15 + 5 * latent[:, 0]).round(2),
            "dew": (8 + 3 * latent[:, 0] + 2 * latent[:, 1]).round(2),
            "wind": np.exp(1 + latent[:, 2] / 2).round(2),
            "pressure": (1010 + 6 * latent[:, 3] + rng.normal(0, 4, row_count)).round(1),
            "sky": np.array(["clear", "cloudy", "wet"])[np.digitize(latent[:, 4], [-0.3, 0.7])],
            "y": (100 + 8 * latent[:, 0] - 5 * latent[:, 2] + 5 * latent[:, 5] + rng.normal(0, 8, row_count)).round(2),
        }
    )
    return split_table(table, time="at")


def generate_three_samples(rng: Rng, row_count: int) -> AuditArguments:
    """Validation, test and deploy splits from the training distribution."""
    table, fifth = generate_customers(rng, row_count), row_count // 5
    return {
        "train": table[: 3 * fifth],
        "validation": table[3 * fifth : 4 * fifth],
        "test": table[4 * fifth :],
        "deploy": generate_customers(rng, row_count // 2).drop(columns="y"),
        "target": "y",
    }


def generate_folds(rng: Rng, row_count: int) -> AuditArguments:
    """One table with five random folds."""
    table = generate_customers(rng, row_count).assign(fold=rng.permutation(row_count) % 5)
    return {"table": table, "fold_column": "fold", "target": "y"}


CLEAN: dict[str, Scenario] = {
    "narrow": generate_narrow,
    "30 mixed columns": generate_thirty_columns,
    "200 columns": generate_wide,
    "skewed": generate_skewed,
    "coarse": generate_coarse,
    "grouped": generate_grouped,
    "autocorrelated": generate_autocorrelated,
    "validation, test and deploy": generate_three_samples,
    "five folds": generate_folds,
}


def build_shifted_scenario(build_columns: Callable[[Rng, pd.DataFrame], dict[str, Any]]) -> Scenario:
    """Return the narrow scenario, with the test columns that `build_columns` returns replaced."""

    def generate_shifted(rng: Rng, row_count: int) -> AuditArguments:
        arguments = generate_narrow(rng, row_count)
        return {**arguments, "test": arguments["test"].assign(**build_columns(rng, arguments["test"]))}

    return generate_shifted


def generate_target_shift(rng: Rng, row_count: int) -> AuditArguments:
    """The narrow scenario, with the negative class undersampled in test."""
    arguments, candidates = generate_narrow(rng, row_count), generate_customers(rng, row_count)
    return {
        **arguments,
        "test": candidates[(candidates.y == 1) | (rng.random(row_count) < 0.4)][: len(arguments["test"])],
    }


def _draw_mask(rng: Rng, table: pd.DataFrame, fraction: float) -> np.ndarray:
    return rng.random(len(table)) < fraction


SHIFTED: dict[str, Scenario] = {
    "mean up by 0.35 standard deviations": build_shifted_scenario(lambda rng, test: {"age": test.age + 4}),
    "mean up by 0.7 standard deviations": build_shifted_scenario(lambda rng, test: {"age": test.age + 8}),
    "spread doubled": build_shifted_scenario(
        lambda rng, test: {"age": 2 * test.age - 45 + rng.integers(0, 2, len(test))}
    ),
    "20% of a column missing": build_shifted_scenario(
        lambda rng, test: {"spend": test.spend.mask(_draw_mask(rng, test, 0.2))}
    ),
    "a new category in 10% of rows": build_shifted_scenario(
        lambda rng, test: {"channel": test.channel.mask(_draw_mask(rng, test, 0.1), "app")}
    ),
    "two columns decorrelated": build_shifted_scenario(
        lambda rng, test: {"width": rng.permutation(test.width.to_numpy())}
    ),
    "target rate from 34% to 56%": generate_target_shift,
    "a feature's effect reversed": build_shifted_scenario(lambda rng, test: {"rating": -test.rating}),
}
