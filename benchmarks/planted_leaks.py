"""Plants one leak in a shuffled public table. Each function returns None if the table cannot hold its leak."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from public_tables import PublicTable

DUPLICATE_FRACTION = 0.1
# A column with fewer distinct values is a code or a rating, which would not be standardized or summed.
MIN_DISTINCT_VALUES = 10
# A proxy's noise, in standard deviations of a numeric target, and as the fraction of class labels that are redrawn.
PROXY_NOISE = 0.1
REDRAWN_FRACTION = 0.04
# The fraction of one class, or of the upper half of a numeric target, in which a later event is recorded.
RECORDED_FRACTION = 0.7
PLANTED_COLUMN = "planted"

Splits = tuple[pd.DataFrame, pd.DataFrame]
Rng = np.random.Generator


def split_rows(rows: pd.DataFrame) -> Splits:
    """Return the first 75% of the rows, and the rest."""
    train_size = len(rows) * 3 // 4
    return rows[:train_size], rows[train_size:]


def is_continuous(values: pd.Series) -> bool:
    """Return whether `values` are finite numbers, with at least `MIN_DISTINCT_VALUES` distinct ones."""
    is_numeric = pd.api.types.is_numeric_dtype(values)
    return is_numeric and values.nunique() >= MIN_DISTINCT_VALUES and not np.isinf(values).any()


def list_continuous_features(table: PublicTable) -> list[str]:
    return [name for name, values in table.rows.items() if name != table.target and is_continuous(values)]


def add_duplicates(table: PublicTable, rng: Rng) -> Splits | None:
    """Add training rows to test."""
    # If the table already has duplicates, a planted one looks coincidental, or is already reported.
    if table.rows.drop(columns=table.target).duplicated().mean() > 0.01:
        return None
    train, test = split_rows(table.rows)
    return train, pd.concat([test, train.sample(max(int(len(test) * DUPLICATE_FRACTION), 3), random_state=rng)])


def derive_target(table: PublicTable, rng: Rng) -> Splits | None:
    """Replace the target with an arithmetic function of two features."""
    names = [name for name in list_continuous_features(table) if table.rows[name].notna().mean() > 0.9]
    if len(names) < 2:
        return None
    first, second = (table.rows[name] for name in rng.choice(names, 2, replace=False))
    formulas = [first + second, first - second, first * second, first / second.where(second != 0)]
    return split_rows(table.rows.assign(**{table.target: formulas[rng.integers(len(formulas))]}))


def apply_pooled_scaler(table: PublicTable, rng: Rng) -> Splits | None:
    """Standardize the continuous features before the split."""
    if not (names := list_continuous_features(table)):
        return None
    features = table.rows[names]
    return split_rows(table.rows.assign(**((features - features.mean()) / features.std(ddof=0))))


def add_noisy_proxy(table: PublicTable, rng: Rng) -> Splits | None:
    """Add a copy of the target, with Gaussian noise or with some labels redrawn."""
    y = table.rows[table.target]
    if is_continuous(y):
        proxy = y + rng.normal(0, PROXY_NOISE * y.std(), len(y))
    else:
        proxy = y.mask(rng.random(len(y)) < REDRAWN_FRACTION, y.sample(frac=1, random_state=rng, ignore_index=True))
    return split_rows(table.rows.assign(**{PLANTED_COLUMN: proxy}))


def add_later_event(table: PublicTable, rng: Rng) -> Splits | None:
    """Add a column that is present only in rows of the second most frequent class, or above the median."""
    y = table.rows[table.target]
    is_eligible = y > y.median() if is_continuous(y) else y == y.value_counts().index[1]
    is_recorded = is_eligible & (rng.random(len(y)) < RECORDED_FRACTION)
    amounts = np.where(is_recorded, rng.gamma(2, 9, len(y)).round(2), np.nan)
    return split_rows(table.rows.assign(**{PLANTED_COLUMN: amounts}))


@dataclass(frozen=True)
class PlantedLeak:
    """One of `rules` must report the result of `plant`, and name `column` if there is one."""

    plant: Callable[[PublicTable, Rng], Splits | None]
    rules: tuple[str, ...]
    column: str | None = None


PLANTED_LEAKS = {
    "duplicates": PlantedLeak(add_duplicates, ("duplicate-rows",)),
    "derived-target": PlantedLeak(derive_target, ("target-derived",)),
    "pooled-scaler": PlantedLeak(apply_pooled_scaler, ("preprocessing-on-held-out",)),
    "noisy-proxy": PlantedLeak(add_noisy_proxy, ("target-proxy", "target-derived"), PLANTED_COLUMN),
    "later-event": PlantedLeak(add_later_event, ("target-proxy", "target-derived"), PLANTED_COLUMN),
}
