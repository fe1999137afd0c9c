"""A reference table, its writers, and a reader of any input as plain values."""

from pathlib import Path

import numpy as np
import pandas as pd
from fact_helpers import create_test_facts, to_comparable

from leakcheck.tables.column_values import CategoryColumn
from leakcheck.tables.sample import Sample


def build_clean_frame(row_count=40):
    """Return the reference frame, which has a string, an integer, two float and a timestamp column."""
    rng = np.random.default_rng(5)
    return pd.DataFrame(
        {
            "ward": rng.choice(["east", "west, old wing", "crèche"], row_count),
            "age": rng.integers(20, 90, row_count),
            "cost": (rng.random(row_count) * 9000).round(2),
            "dose": np.where(np.arange(row_count) % 7 == 3, np.nan, rng.normal(size=row_count).round(3)),
            "seen at": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 400_000, row_count), unit="min"),
        }
    )


def read_columns(train, **keys):
    """Return each column's values: numbers, Unix seconds or strings."""
    rows = create_test_facts(train=train, **keys).get(Sample).rows
    return {
        name.lower().replace("_", " "): [
            None if code < 0 else column_values.dictionary[code].as_py() for code in column_values.codes
        ]
        if isinstance(column_values, CategoryColumn)
        else to_comparable(column_values.values)
        for name, column_values in rows.columns.items()
    }


def write_text_file(text, name="t.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def read_csv_column(*values, **read_options):
    """Return `values` as they are read from one quoted CSV column."""
    text = "n;x\n" if read_options.pop("semicolons", False) else "n,x\n"
    text += "".join(f'{index}{text[1]}"{value}"\n' for index, value in enumerate(values))
    return read_columns(write_text_file(text), read=read_options)["x"]


def format_csv(frame=None, **options):
    return (build_clean_frame() if frame is None else frame).to_csv(index=False, **options)


WRITERS = {
    **{f"t.csv.{suffix}": lambda frame, path: frame.to_csv(path, index=False) for suffix in ("gz", "bz2", "xz", "zip")},
    "t.TSV": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "t.parquet": lambda frame, path: (
        frame.astype({"ward": "category"}).set_axis(frame.age.astype(str).tolist()).to_parquet(path)
    ),
    "t.parquet.gzip": lambda frame, path: frame.to_parquet(path, compression="gzip"),
    "t.feather": lambda frame, path: frame.to_feather(path),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "t.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
}
