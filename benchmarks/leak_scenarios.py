"""Clean tables of any size, and the functions that plant one leak in each. Its share of the rows is constant."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scenarios import TRAIN_FRACTION, generate_customers
from scipy.spatial import KDTree
from tables import Rng

MEASUREMENTS = ["spend", "length", "width", "rating"]
# The fraction of all rows that are test rows and copies of training rows.
COPIED_FRACTION = 0.025
SERIES_KEYS = frozendict(group="store", time="day", predicts="later-period")

type LeakPlanter = Callable[[Rng, pd.DataFrame], pd.DataFrame]


@dataclass(frozen=True)
class PlantedLeak:
    """`plant` adds the leak to the rows of `generate`. The first `TRAIN_FRACTION` of them are the training rows."""

    rule: str
    generate: Callable[[Rng, int], pd.DataFrame]
    plant: LeakPlanter
    # A column that the finding must name.
    column: str | None = None
    spec_keys: frozendict[str, Any] = frozendict()


def generate_words(rng: Rng, shape: Any, vocabulary_size: int) -> np.ndarray:
    """Return random words of seven letters, whose frequencies follow Zipf's law."""
    vocabulary = rng.choice(list("abcdefghiklmnoprstuvw"), (vocabulary_size, 7)).view("U7").ravel()
    weights = 1 / np.arange(3, vocabulary_size + 3)
    return rng.choice(vocabulary, shape, p=weights / weights.sum())


def generate_measurements(rng: Rng, row_count: int) -> pd.DataFrame:
    """Return ten independent numbers, and a random target."""
    return pd.DataFrame(rng.normal(size=(row_count, 10))).add_prefix("x").assign(y=rng.integers(0, 2, row_count))


def generate_people(rng: Rng, row_count: int) -> pd.DataFrame:
    """Return names, addresses, birth dates and heights, and a random target."""
    sizes = {"given": 2000, "family": 20_000, "street": 9000, "town": 500}
    return pd.DataFrame({name: generate_words(rng, row_count, size) for name, size in sizes.items()}).assign(
        born=pd.Timestamp("1940-01-01") + pd.to_timedelta(rng.integers(0, 22_000, row_count), "D"),
        height=rng.normal(170, 9, row_count).round(1),
        y=rng.integers(0, 2, row_count),
    )


def generate_reviews(rng: Rng, row_count: int) -> pd.DataFrame:
    """Return texts of 24 words, and a random target."""
    texts = list(map(" ".join, generate_words(rng, (row_count, 24), 5000).tolist()))
    return pd.DataFrame({"review": texts, "y": rng.integers(0, 2, row_count)})


def generate_visits(rng: Rng, row_count: int) -> pd.DataFrame:
    """Return five consecutive, similar visits per patient."""
    patients = np.arange(row_count) // 5
    effects = rng.normal(size=(patients[-1] + 1, 5))[patients] + rng.normal(0, 0.4, (row_count, 5))
    table = pd.DataFrame(effects[:, :4].round(3)).add_prefix("lab_")
    return table.assign(patient_id=np.char.mod("P%d", patients), y=(effects[:, 4] > 0).astype(int))


def generate_sales(rng: Rng, row_count: int) -> pd.DataFrame:
    """Return daily sales by store, in time order. Both the stores and the days grow with `row_count`."""
    days, stores = np.divmod(np.arange(row_count), int(row_count**0.5 / 6))
    return pd.DataFrame(
        {
            "store": np.char.mod("s%d", stores),
            "day": pd.Timestamp("2010-01-01") + pd.to_timedelta(days, "D"),
            "visits": rng.normal(500, 40, row_count).round(),
            "y": (100 + 20 * (stores % 7) + rng.normal(0, 10, row_count)).round(2),
        }
    )


def make_copier(edit_rows: Callable[[pd.DataFrame], pd.DataFrame]) -> LeakPlanter:
    """Return a planter that replaces the last rows with edited copies of the first."""

    def copy_rows(rng: Rng, table: pd.DataFrame) -> pd.DataFrame:
        copy_count = int(COPIED_FRACTION * len(table))
        return pd.concat([table[:-copy_count], edit_rows(table[:copy_count])], ignore_index=True)

    return copy_rows


def shuffle_rows(rng: Rng, table: pd.DataFrame) -> pd.DataFrame:
    return table.sample(frac=1, random_state=rng, ignore_index=True)


def derive_target(rng: Rng, table: pd.DataFrame) -> pd.DataFrame:
    costs = rng.gamma(9, 6, len(table)).round(2)
    return table.assign(cost=costs, y=(table.spend - costs).round(2))


def add_proxy(rng: Rng, table: pd.DataFrame) -> pd.DataFrame:
    is_refunded = (table.y == 1) & (rng.random(len(table)) < 0.6)
    return table.assign(refund=np.where(is_refunded, rng.gamma(2, 9, len(table)).round(2), np.nan))


def standardize_all_rows(rng: Rng, table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(**(table[MEASUREMENTS] - table[MEASUREMENTS].mean()) / table[MEASUREMENTS].std())


def impute_all_rows(rng: Rng, table: pd.DataFrame) -> pd.DataFrame:
    return table.fillna({"wait": table.wait.mean()})


def encode_all_rows(rng: Rng, table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(shop=table.groupby(rng.integers(0, len(table) // 20, len(table))).y.transform("mean"))


def oversample_all_rows(rng: Rng, table: pd.DataFrame) -> pd.DataFrame:
    """Keep a fifth of the positive rows, and replace the others by SMOTE."""
    majority, minority = table[table.y == 0], table[table.y == 1][::5]
    points = minority.select_dtypes("float").dropna(axis=1)
    values = points.to_numpy()
    starts = rng.integers(0, len(minority), len(table) - len(majority) - len(minority))
    ends = KDTree(values[:, :10]).query(values[:, :10], 6)[1][starts, rng.integers(1, 6, len(starts))]
    interpolated = values[starts] + rng.random((len(starts), 1)) * (values[ends] - values[starts])
    synthetic = minority.iloc[starts].assign(**dict(zip(points, interpolated.T, strict=True)))
    return shuffle_rows(rng, pd.concat([majority, minority, synthetic]))


def add_later_target(rng: Rng, table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(trend=table.groupby("store").y.shift(-3))


def add_target_window(rng: Rng, table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(trend=table.groupby("store").y.transform(lambda y: y.rolling(7).mean()).round(3))


def shift_feature(rng: Rng, table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(age=table.age + 12 * (table.index >= TRAIN_FRACTION * len(table)))


LEAKS = {
    "exact duplicates": PlantedLeak("duplicate-rows", generate_customers, make_copier(lambda rows: rows)),
    "near-duplicates": PlantedLeak("linked-records", generate_measurements, make_copier(lambda rows: rows.round(2))),
    "linked records": PlantedLeak(
        "linked-records",
        generate_people,
        make_copier(lambda rows: rows.assign(given=rows.given.str[:-1], street=rows.street + "e")),
    ),
    "edited texts": PlantedLeak(
        "linked-records",
        generate_reviews,
        make_copier(lambda rows: rows.assign(review="Really, " + rows.review.str[8:] + " indeed!")),
    ),
    "declared group": PlantedLeak("group-overlap", generate_visits, shuffle_rows, None, frozendict(group="patient_id")),
    "undeclared group": PlantedLeak("group-overlap", generate_visits, shuffle_rows, "patient_id"),
    "derived target": PlantedLeak("target-derived", generate_customers, derive_target, "cost"),
    "proxy": PlantedLeak("target-proxy", generate_customers, add_proxy, "refund"),
    "pooled scaler": PlantedLeak("preprocessing-on-held-out", generate_customers, standardize_all_rows, "spend"),
    "pooled imputer": PlantedLeak("preprocessing-on-held-out", generate_customers, impute_all_rows, "wait"),
    "target encoding": PlantedLeak("supervised-step-on-held-out", generate_customers, encode_all_rows, "shop"),
    "oversampling": PlantedLeak("resampling-before-split", generate_measurements, oversample_all_rows),
    "later target": PlantedLeak("look-ahead", generate_sales, add_later_target, "trend", SERIES_KEYS),
    "target in its window": PlantedLeak("target-in-features", generate_sales, add_target_window, "trend", SERIES_KEYS),
    "shuffled time": PlantedLeak("train-after-test", generate_sales, shuffle_rows, None, SERIES_KEYS),
    "feature shift": PlantedLeak("feature-shift", generate_customers, shift_feature, "age"),
}
