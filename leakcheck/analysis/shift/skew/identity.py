"""Tests whether equal ids name the same rows, and not unrelated rows or later states of one entity."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from msgspec import Struct
lazy from scipy.special import bdtrc

from leakcheck.analysis.shift.skew.comparison import PairComparison, take_pair_values
from leakcheck.analysis.shift.skew.differences import Difference
from leakcheck.analysis.shift.skew.equality import Tolerance, are_equal_values
from leakcheck.stats.ordering import compute_correlation, compute_midranks
from leakcheck.stats.two_sample import MeanDifference
from leakcheck.tables.column_values import ColumnValues, NumberColumn, TimestampColumn
from leakcheck.tables.rows import Rows

type PairIdentity = Literal["same rows", "unrelated", "later state"]

# A column agrees from this Cohen's kappa on, and is related from this rank correlation on.
MIN_ASSOCIATION = 0.5
# A column that agrees more often in unrelated rows says little about a pair.
MAX_CHANCE_AGREEMENT = 0.9
# The chance agreement is measured on this many cyclic shifts of the pairs.
SHIFT_COUNT = 4
# Time changes many of an entity's features irregularly, and a fault in serving few. Beyond both limits, or half of
# the columns, the pairs are taken for later states.
MAX_CHANGED_COLUMNS = 3
MAX_CHANGED_FRACTION = 1 / 3
# A date that moves forward in this fraction of its differing pairs, and not by a constant, shows elapsed time.
MIN_LATER_FRACTION = 0.95


class _ColumnAssociation(Struct, frozen=True):
    """How the two values of a pair are associated in one column, relative to unrelated rows."""

    p_value: float
    # Whether they are mostly equal, or one is a fixed function of the other.
    is_preserved: bool
    is_informative: bool


def infer_pair_identity(
    comparison: PairComparison, differences: Mapping[str, Difference], rows: Rows, has_time: bool, alpha: float
) -> PairIdentity:
    """Classify the pairs, of which `rows` holds the sampled ones. `differences` covers the columns that differ."""
    positions = comparison.pairs.positions
    values = {name: take_pair_values(rows, name, positions) for name in comparison.tolerances}
    associations = [
        _measure_association(*values[name], tolerance, differences.get(name))
        for name, tolerance in comparison.tolerances.items()
    ]
    if min(association.p_value for association in associations) * len(associations) > alpha:
        return "unrelated"
    if has_time:
        return "same rows"
    is_changed = [not association.is_preserved for association in associations if association.is_informative]
    changed_count, column_count = sum(is_changed), len(is_changed)
    has_many_changes = 2 * changed_count > column_count or changed_count > max(
        MAX_CHANGED_COLUMNS, MAX_CHANGED_FRACTION * column_count
    )
    has_elapsed_time = any(_is_later(*values[name]) for name in differences if differences[name].kind == "noise")
    return "later state" if has_elapsed_time or has_many_changes else "same rows"


def _is_later(development: ColumnValues, deploy: ColumnValues) -> bool:
    if not (isinstance(development, TimestampColumn) and isinstance(deploy, TimestampColumn)):
        return False
    later_count, earlier_count = (deploy.values > development.values).sum(), (deploy.values < development.values).sum()
    return bool(later_count >= max(MIN_LATER_FRACTION * (later_count + earlier_count), len(deploy.values) / 2))


def _measure_association(
    development: ColumnValues, deploy: ColumnValues, tolerance: Tolerance, difference: Difference | None
) -> _ColumnAssociation:
    is_equal = are_equal_values(development, deploy, tolerance)
    pair_count, equal_count = len(is_equal), int(is_equal.sum())
    shifts = np.unique(np.arange(1, SHIFT_COUNT + 1) * pair_count // (SHIFT_COUNT + 1))
    shifted_indices = [np.roll(np.arange(pair_count), shift) for shift in shifts]
    chance_count = sum(are_equal_values(development, deploy.take(order), tolerance).sum() for order in shifted_indices)
    chance = float((chance_count + 1) / (len(shifts) * pair_count + 2))
    is_agreeing = (equal_count / pair_count - chance) / (1 - chance) >= MIN_ASSOCIATION
    p_value = float(bdtrc(equal_count - 1, pair_count, chance)) if is_agreeing else 1.0
    if isinstance(development, NumberColumn) and isinstance(deploy, NumberColumn):
        is_present = np.isfinite(development.values) & np.isfinite(deploy.values)
        ranks = [compute_midranks(column.values[is_present]) for column in (development, deploy)]
        if is_present.any() and abs(correlation := compute_correlation(*ranks)) >= MIN_ASSOCIATION:
            p_value = min(p_value, MeanDifference(correlation * (is_present.sum() - 1) ** 0.5).compute_p_value())
    is_mapped = bool(difference and difference.is_invertible)
    if is_mapped and not is_agreeing and _has_two_values(development):
        # The pairs that differ in a two-valued column always look recoded.
        is_mapped = equal_count <= (1 - MAX_CHANCE_AGREEMENT) * pair_count
    is_lost = bool(difference and difference.kind in ("missing", "filled", "constant")) and not is_agreeing
    return _ColumnAssociation(p_value, is_agreeing or is_mapped, chance <= MAX_CHANCE_AGREEMENT and not is_lost)


def _has_two_values(column: ColumnValues) -> bool:
    return len(np.unique(column.compute_hashes()[~column.is_missing()])) <= 2
