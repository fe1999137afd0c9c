"""Detects panel data, in which each unit (a person, a firm) has at most one row per period."""

from collections.abc import Collection
from math import comb

import numpy as np

from leakcheck.commands.init import name_patterns
from leakcheck.commands.init.spec_template import InferredSetting, tokenize_name
from leakcheck.commands.init.time_roles import is_in_every_split
from leakcheck.core.facts import Facts
from leakcheck.spec.quoting import quote_yaml
from leakcheck.stats.hashing import mix_hash
from leakcheck.stats.information import compute_match_probability
from leakcheck.tables.columns import Column, Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import Sample

# A collision is two rows with the same unit and period. Their absence is evidence only if chance predicts this many.
MIN_EXPECTED_COLLISIONS = 15
# Observed over expected collisions. It tolerates a few duplicate records.
MAX_COLLISION_RATIO = 0.03
# Each period column is tested against every other column.
MAX_PERIOD_COLUMNS = 6


def infer_panel_group(facts: Facts, assigned_columns: Collection[str], min_group_count: int) -> InferredSetting | None:
    """Return a `group` setting for the column that identifies the panel's units, regardless of its name."""
    dataset, rows = facts.get(Dataset), facts.get(Sample).rows
    features = facts.get(Columns).features()
    columns = [column for column in features if column.name not in assigned_columns and column.distinct_count > 1]
    periods = [column.name for column in columns if _is_period_column(column)][:MAX_PERIOD_COLUMNS]
    units = [
        column
        for column in (columns if periods else ())
        if column.distinct_count >= min_group_count
        and not _is_period_column(column)
        and _is_discrete(column, rows)
        and is_in_every_split(column.name, dataset)
    ]
    # A measurement of a unit can be collision-free too, so columns with fewer distinct values are tried first.
    for unit in sorted(units, key=lambda column: column.distinct_count):
        for period in periods:
            if _is_unique_per_period(rows, unit.name, period):
                return InferredSetting("group", [unit.name], f"each has one row for each {quote_yaml(period)}")
    return None


def _is_period_column(column: Column) -> bool:
    return column.kind == "date" or not name_patterns.PERIOD_WORDS.isdisjoint(tokenize_name(column.name))


def _is_discrete(column: Column, rows: Rows) -> bool:
    if column.storage_type == "label":
        return True
    if column.storage_type == "vector":
        return False
    values = rows.get_numbers(column.name)
    return not (np.floor(values) < values).any()


def _is_unique_per_period(rows: Rows, unit: str, period: str) -> bool:
    is_present = ~(rows.is_missing(unit) | rows.is_missing(period))
    units, periods = rows.hash_column(unit)[is_present], rows.hash_column(period)[is_present]
    expected_rate = compute_match_probability(units) * compute_match_probability(periods)
    pair_count = comb(len(units), 2)
    observed_rate = compute_match_probability(mix_hash(units) ^ periods)
    return (
        expected_rate * pair_count >= MIN_EXPECTED_COLLISIONS and observed_rate <= MAX_COLLISION_RATIO * expected_rate
    )
