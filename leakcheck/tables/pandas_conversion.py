"""Converts typed rows to pandas, for the user's estimators and splitters."""

from collections.abc import Iterable

import numpy as np
lazy import pandas as pd

from leakcheck.tables.column_values import TimestampColumn, VectorColumn
from leakcheck.tables.rows import Rows
from leakcheck.tables.schema import Field


def convert_to_pandas(rows: Rows, fields: Iterable[Field]) -> pd.DataFrame:
    """Return the columns `fields` of `rows`, with one column per component of a vector."""
    frames = [_convert_column(rows, field) for field in fields]
    return pd.concat(frames, axis=1) if frames else pd.DataFrame(index=range(len(rows)))


def _convert_column(rows: Rows, field: Field) -> pd.DataFrame:
    column = rows.columns[field.name]
    if isinstance(column, VectorColumn):
        return pd.DataFrame(column.values, columns=[f"{field.name}.{index}" for index in range(field.dimension)])
    if isinstance(column, TimestampColumn):
        times = pd.to_datetime(np.round(column.values * 1e6), unit="us", utc=field.has_timezone, errors="coerce")
        return pd.DataFrame({field.name: times})
    return pd.DataFrame({field.name: column.to_numpy()})
