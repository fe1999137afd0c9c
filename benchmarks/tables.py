"""Table generators for the speed benchmark."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

Rng = np.random.Generator
TableGenerator = Callable[[Rng, int], pd.DataFrame]

# Large files are written in chunks, to limit memory use.
CHUNK_ROWS = 500_000
TEST_FRACTION = 0.25


def generate_mixed(rng: Rng, row_count: int) -> pd.DataFrame:
    """30 correlated columns: 15 measurements (some skewed or with missing values), 6 counts, 8 categories, a target."""
    latent = rng.normal(size=(6, row_count))
    table: dict[str, object] = {}
    for index in range(15):
        values = 0.6 * latent[index % 6] + rng.normal(size=row_count)
        values = np.exp(values + 5).round(2) if index % 3 == 0 else (50 + 10 * values).round(index % 3 + 1)
        table[f"measure_{index}"] = np.where(rng.random(row_count) < 0.05 * (index % 4 == 0), np.nan, values)
    for index in range(6):
        table[f"count_{index}"] = rng.poisson(np.exp(0.5 * index + 0.3 * latent[index]))
    for index, level_count in enumerate((2, 3, 4, 6, 10, 20, 50, 200)):
        level = level_count / (1 + np.exp(1 - 0.5 * latent[index % 6] - rng.normal(size=row_count)))
        table[f"kind_{index}"] = np.array([f"level {code}" for code in range(level_count)])[level.astype(int)]
    table["y"] = (latent[0] - 0.7 * latent[1] + 0.5 * latent[2] + rng.logistic(size=row_count) > 0.5).astype(int)
    return pd.DataFrame(table)


def generate_narrow(rng: Rng, row_count: int) -> pd.DataFrame:
    """12 columns of the mixed table, so that 100 million rows fit on a small disk."""
    return generate_mixed(rng, row_count).filter(regex="measure_[0-5]$|count_[45]|kind_[357]|y")


def generate_wide(rng: Rng, row_count: int, feature_count: int = 2_500) -> pd.DataFrame:
    """Numeric features and a target."""
    table = pd.DataFrame(rng.normal(size=(row_count, feature_count)).round(4)).add_prefix("gene_")
    return table.assign(y=(table.gene_0 + table.gene_1 + rng.logistic(size=row_count) > 0).astype(int))


def generate_very_wide(rng: Rng, row_count: int) -> pd.DataFrame:
    """20,000 numeric features and a target."""
    return generate_wide(rng, row_count, 20_000)


def generate_wide_with_time(rng: Rng, row_count: int) -> pd.DataFrame:
    """2,000 numeric features, a target and random timestamps."""
    return generate_wide(rng, row_count, 2_000).assign(at=_generate_times(rng, row_count))


def generate_survey(rng: Rng, row_count: int) -> pd.DataFrame:
    """2,000 questions with 3 to 9 answers each, and an unrelated target."""
    answers = np.array(["never", "rarely", "sometimes", "often", "always", "yes", "no", "unsure", "refused"])
    codes = rng.integers(0, 3 + np.arange(2_000) % 7, (row_count, 2_000))
    return pd.DataFrame(answers[codes]).add_prefix("question_").assign(y=rng.integers(0, 2, row_count))


def generate_images(rng: Rng, row_count: int) -> pd.DataFrame:
    """Flattened 28 by 28 images of ten classes. Each class has noise within its own mask, and zeros outside it."""
    masks, classes = rng.integers(0, 2, (10, 28 * 28)), rng.integers(0, 10, row_count)
    pixels = rng.integers(0, 256, (row_count, 28 * 28)) * masks[classes]
    return pd.DataFrame(pixels).add_prefix("pixel_").assign(y=classes)


def generate_shifted(rng: Rng, row_count: int) -> pd.DataFrame:
    """The mixed table, where one measurement is half a standard deviation higher in the test rows."""
    table = generate_mixed(rng, row_count)
    table.loc[row_count - int(row_count * TEST_FRACTION) :, "measure_1"] += 6
    return table


def generate_with_long_text(rng: Rng, row_count: int) -> pd.DataFrame:
    """The mixed table, plus 150 words (about 1 KB) per row."""
    letters = np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz"), (20_000, 6))
    vocabulary = np.array(["".join(word) for word in letters], object)
    return generate_mixed(rng, row_count).assign(
        note=[" ".join(row) for row in vocabulary[rng.zipf(1.2, (row_count, 150)) % 20_000]]
    )


def generate_with_proxy(rng: Rng, row_count: int) -> pd.DataFrame:
    """The mixed table, plus a feature that is present only in the positive class."""
    table = generate_mixed(rng, row_count)
    return table.assign(
        refund=np.where(table.y * rng.random(row_count) > 0.5, rng.gamma(2, 9, row_count).round(2), np.nan)
    )


def generate_with_one_huge_group(rng: Rng, row_count: int) -> pd.DataFrame:
    """The mixed table, plus a group column in which one group has half of the rows."""
    return generate_mixed(rng, row_count).assign(
        customer=np.where(rng.random(row_count) < 0.5, 0, rng.integers(1, 10**12, row_count))
    )


def generate_with_time(rng: Rng, row_count: int) -> pd.DataFrame:
    """The mixed table, plus random timestamps."""
    return generate_mixed(rng, row_count).assign(at=_generate_times(rng, row_count))


def generate_with_date_strings(rng: Rng, row_count: int) -> pd.DataFrame:
    """The mixed table, plus ten columns of random times such as 31/01/2024 09:30."""
    dates = {f"date_{index}": _generate_times(rng, row_count).strftime("%d/%m/%Y %H:%M") for index in range(10)}
    return generate_mixed(rng, row_count).assign(**dates)


def _generate_times(rng: Rng, row_count: int) -> pd.DatetimeIndex:
    return pd.Timestamp("2022") + pd.to_timedelta(rng.integers(0, 10**8, row_count), unit="s")


def generate_with_near_duplicates(rng: Rng, row_count: int) -> pd.DataFrame:
    """The mixed table, where half of the test rows are training rows with noise in every measurement."""
    table = generate_mixed(rng, row_count)
    duplicates = table[: int(row_count * TEST_FRACTION / 2)].copy()
    for name, values in duplicates.filter(like="measure").items():
        duplicates[name] = (values * rng.normal(1, 0.002, len(duplicates))).round(3)
    return pd.concat([table[: -len(duplicates)], duplicates], ignore_index=True)


def generate_coarse(rng: Rng, row_count: int) -> pd.DataFrame:
    """So few distinct values that nearly every row has coincidental duplicates."""
    return generate_mixed(rng, row_count).filter(regex="count_[0-3]|kind_[134]|y")


def write_split(
    directory: Path,
    generate_table: TableGenerator,
    row_count: int,
    suffix: str,
    duplicate_fraction: float = 0,
    seed: int = 0,
) -> None:
    """Write the train and test files. `duplicate_fraction` of the test rows are duplicates of training rows."""
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    chunk_sizes = [min(CHUNK_ROWS, row_count - start) for start in range(0, row_count, CHUNK_ROWS)]
    writers: dict[str, pq.ParquetWriter] = {}
    for index, size in enumerate(chunk_sizes):
        table = generate_table(rng, size)
        train_size = size - int(size * TEST_FRACTION)
        duplicate_count = int((size - train_size) * duplicate_fraction)
        splits = {
            "train": table[:train_size],
            "test": pd.concat([table[:duplicate_count], table[train_size + duplicate_count :]]),
        }
        for name, split in splits.items():
            path = directory / f"{name}{suffix}"
            if suffix == ".csv":
                split.to_csv(path, index=False, header=index == 0, mode="a" if index else "w")
            elif suffix == ".jsonl":
                split.to_json(path, orient="records", lines=True, mode="a" if index else "w")
            else:
                arrow_table = pa.Table.from_pandas(split, preserve_index=False)
                writers[name] = writers.get(name) or pq.ParquetWriter(path, arrow_table.schema)
                writers[name].write_table(arrow_table)
    for writer in writers.values():
        writer.close()
