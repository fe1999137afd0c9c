"""Tables for tests that need findings."""

import numpy as np
import pandas as pd


def build_leaky_table(rng, count):
    """Return a randomly split table with overlapping groups, duplicate rows and a shifted column."""
    frame = pd.DataFrame(
        {
            "who": [f"person-{person_index}" for person_index in rng.integers(0, count // 3, count)],
            "at": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 9000, count), unit="h"),
            "age": rng.integers(20, 90, count),
            "income": rng.lognormal(10, 0.5, count).round(2),
            "score": np.where(rng.random(count) < 0.1, np.nan, rng.normal(size=count).round(4)),
            "region": rng.choice(["north", "south", "east"], count),
        }
    )
    frame["y"] = (frame.age / 20 + rng.normal(size=count) > 3).astype(int)
    frame["split"] = rng.choice(["train", "test", "unused"], count, p=[0.7, 0.27, 0.03])
    frame.loc[frame.split == "test", "age"] += 15
    duplicates = frame[frame.split == "train"].head(count // 50).assign(split="test")
    frame = pd.concat([frame, duplicates], ignore_index=True)
    return frame.assign(fold=rng.integers(0, 3, len(frame)))
