"""Writes the example's data. Every patient is invented: python make_data.py"""

from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent
START = pd.Timestamp("2023-01-01")
TEST_START, TEST_END, END = map(pd.Timestamp, ("2024-07-01", "2025-01-01", "2025-03-01"))
FOLLOW_UP = pd.Timedelta(days=30)

rng = np.random.default_rng(11)


def hours(low: float, high: float, count: int) -> pd.TimedeltaIndex:
    return pd.to_timedelta(rng.uniform(low, high, count), unit="h").round("min")


def patients(count: int) -> pd.DataFrame:
    male = rng.random(count) < 0.48
    height = rng.normal(163 + 13 * male, 6.5)
    return pd.DataFrame(
        {
            "patient_id": [f"P{number}" for number in rng.choice(90_000, count, replace=False) + 10_000],
            "age": rng.normal(67, 13, count).clip(19, 99).astype(int),
            "sex": np.where(male, "male", "female"),
            "height_cm": height.round().astype(int),
            "weight_kg": (rng.lognormal(3.28, 0.15, count) * (height / 100) ** 2).round(1),
            "ward": rng.choice(["cardiology", "respiratory", "surgery", "renal"], count, p=[0.35, 0.3, 0.2, 0.15]),
            # No column records this. A model can learn it only by recognising the patient.
            "frailty": rng.normal(size=count),
            "first_seen": START + hours(-200 * 24, (END - START).days * 24, count),
        }
    )


def stays(people: pd.DataFrame) -> pd.DataFrame:
    rows = people.loc[people.index.repeat(rng.integers(1, 7, len(people)))].reset_index(drop=True)
    count = len(rows)
    since_first = pd.Series(hours(32 * 24, 50 * 24, count)).groupby(rows.patient_id).cumsum()
    renal = rows.ward == "renal"
    rows["discharged_at"] = rows.first_seen + since_first
    rows["days_in_hospital"] = 1 + rng.negative_binomial(3, 0.42, count)
    rows["medications"] = rng.poisson(3 + rows.age / 14)
    rows["haemoglobin"] = pd.Series(rng.normal(12.8, 1.6, count).round(1)).mask(rng.random(count) < 0.06)
    rows["creatinine"] = rng.lognormal(0.05 + 0.45 * renal, 0.3).round(2)
    rows["creatinine_at"] = rows.discharged_at - hours(2, 24, count)
    risk = (
        -1.9
        + 0.05 * (rows.age - 67)
        + 0.2 * (rows.days_in_hospital - 5)
        + 1.8 * np.log(rows.creatinine)
        + 2.4 * rows.frailty
    )
    rows["readmitted"] = (rng.random(count) < 1 / (1 + np.exp(-risk))).astype(int)
    rows["outcome_at"] = rows.discharged_at + hours(48, 30 * 24, count).where(rows.readmitted == 1, FOLLOW_UP)
    rows = rows[rows.discharged_at.between(START, END)].sort_values("discharged_at", ignore_index=True)
    rows.insert(0, "stay_id", [f"S{number}" for number in rng.permutation(len(rows)) + 50_000])
    return rows.drop(columns=["frailty", "first_seen"])


def leaky(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    rows = rows.copy()
    # The export took each patient's latest test, which is sometimes from the readmission itself.
    late = (rows.readmitted == 1) & (rng.random(len(rows)) < 0.35)
    rows.loc[late, "creatinine_at"] = rows.outcome_at[late] + hours(1, 12, late.sum())
    rows.loc[late, "creatinine"] = (rows.creatinine[late] * rng.uniform(1.3, 1.9, late.sum())).round(2)
    # One month was loaded twice, under new stay ids.
    again = rows[rows.discharged_at.between("2023-10-01", "2023-11-01")]
    again = again.assign(stay_id=[f"S{70_000 + number}" for number in range(len(again))])
    rows = pd.concat([rows, again]).sample(frac=1, random_state=rng)
    cut = len(rows) * 3 // 4
    return {"train": rows[:cut], "test": rows[cut:]}


def repaired(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    test = rows[rows.discharged_at >= TEST_START]
    earlier = rows[rows.discharged_at < TEST_START - FOLLOW_UP]
    return {"train": earlier[~earlier.patient_id.isin(test.patient_id)], "test": test}


everything = stays(patients(1000))
known = everything[everything.discharged_at < TEST_END]
deploy = everything[everything.discharged_at >= TEST_END].drop(columns=["readmitted", "outcome_at"])
for version in (leaky, repaired):
    folder = HERE / version.__name__ / "data"
    folder.mkdir(exist_ok=True)
    for name, table in {**version(known), "deploy": deploy}.items():
        table.to_csv(folder / f"{name}.csv", index=False, date_format="%Y-%m-%d %H:%M")
known.to_csv(HERE / "backtests" / "stays.csv", index=False, date_format="%Y-%m-%d %H:%M")
