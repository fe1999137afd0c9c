"""Dates that are used directly as features."""

from collections.abc import Iterator

from leakcheck.checks import check
from leakcheck.core.text import format_list, pluralize
from leakcheck.findings import Examined, Finding
from leakcheck.spec.model import Spec
from leakcheck.tables.columns import Columns
from leakcheck.tables.dataset import Dataset


@check("raw-date-feature")
def check_raw_date_feature(columns: Columns, dataset: Dataset, spec: Spec) -> Iterator[Finding | Examined]:
    """Report the date features that are not constant."""
    yield Examined(len(columns.features()), "feature")
    if names := tuple(column.name for column in columns.features("date") if column.distinct_count > 1):
        yield Finding(
            f"{format_list(names)} {pluralize(len(names), 'is a raw date', 'are raw dates')} among the features",
            location=dataset.get_split_location("train"),
            columns=names,
            fix=f"use the duration from {spec.time} instead, such as the days between it and {names[0]}"
            if spec.time
            else None,
        )
