"""Tells a broken data feed from a change of population, from one column's reference and current values.

No function here tests significance: the caller has already shown that the two samples differ.
"""

from typing import Literal

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.identifiers import is_named_as_calendar_field
from leakcheck.analysis.shift.units import UnitConversion, find_unit_change
from leakcheck.stats.arrays import Bools, search_sorted, select_finite
from leakcheck.tables.column_values import CategoryColumn, ColumnValues, NumberColumn
lazy from leakcheck.analysis.shift.repeated_values import (
    MIN_USUAL_FRACTION,
    RepeatKind,
    RepeatStats,
    classify_label,
    classify_number,
    is_persistent,
)

# A fault affects at least this fraction of the rows, and multiplies the odds of its value by this ratio.
MIN_FAULT_FRACTION = 0.05
MIN_ODDS_RATIO = 5
# A column has collapsed if one value holds this fraction of the rows that have a value.
MIN_COLLAPSED_FRACTION = 0.995
# A column is continuous if this fraction of its rows have a value of their own.
MIN_SINGLETON_FRACTION = 0.1

type FaultKind = Literal["missing", "unit"] | RepeatKind


class DataFault(Struct, frozen=True):
    """The column `name` is missing, holds `value`, or is in another unit, in `current_fraction` of the rows."""

    name: str
    kind: FaultKind
    reference_fraction: float
    current_fraction: float
    current_row_count: int
    # None for missing values, vectors and changes of unit.
    value: float | str | None = None
    conversion: UnitConversion | None = None
    # False if a change of population could give the same values. Only the other columns can then confirm the fault.
    is_conclusive: bool = True

    @property
    def affected_fraction(self) -> float:
        """The fraction of the current rows whose value is wrong."""
        return self.current_fraction - self.reference_fraction


def diagnose_data_fault(name: str, reference: ColumnValues, current: ColumnValues) -> DataFault | None:
    """Return the fault that explains how `current` differs from `reference`, or None if there is no proof of one.

    `reference` must be in time order, or else in row order. Either may be a uniform sample.
    """
    fault = find_fault_candidate(name, reference, current)
    return fault if fault and fault.is_conclusive else None


def find_fault_candidate(name: str, reference: ColumnValues, current: ColumnValues) -> DataFault | None:
    """Like `diagnose_data_fault`, but return an inconclusive fault if there is no other."""
    is_reference_missing, is_current_missing = reference.is_missing(), current.is_missing()
    if is_reference_missing.all() or not len(is_current_missing):
        return None
    candidates = [_find_missing_fault(name, is_reference_missing, is_current_missing)]
    if not is_current_missing.all():
        candidates += [_find_repeated_value(name, reference, current), _find_unit_fault(name, reference, current)]
    faults = filter(None, candidates)
    return max(faults, key=lambda fault: (fault.is_conclusive, fault.affected_fraction), default=None)


def _is_large_increase(reference_fraction: float, current_fraction: float) -> bool:
    current_odds, reference_odds = (
        current_fraction * (1 - reference_fraction),
        reference_fraction * (1 - current_fraction),
    )
    return (
        current_fraction - reference_fraction >= MIN_FAULT_FRACTION and current_odds >= MIN_ODDS_RATIO * reference_odds
    )


def _find_missing_fault(name: str, is_reference_missing: Bools, is_current_missing: Bools) -> DataFault | None:
    reference_fraction, current_fraction = float(is_reference_missing.mean()), float(is_current_missing.mean())
    if not _is_large_increase(reference_fraction, current_fraction):
        return None
    is_conclusive = reference_fraction < MIN_USUAL_FRACTION
    row_count = len(is_current_missing)
    return DataFault(name, "missing", reference_fraction, current_fraction, row_count, is_conclusive=is_conclusive)


def _find_unit_fault(name: str, reference: ColumnValues, current: ColumnValues) -> DataFault | None:
    if not (isinstance(reference, NumberColumn) and isinstance(current, NumberColumn)):
        return None
    change = find_unit_change(np.sort(select_finite(reference.values)), np.sort(select_finite(current.values)))
    if not change or change.fraction < MIN_FAULT_FRACTION:
        return None
    row_count = len(current.values)
    return DataFault(name, "unit", 0.0, change.fraction, row_count, None, change.conversion, change.is_conclusive)


def _find_repeated_value(name: str, reference: ColumnValues, current: ColumnValues) -> DataFault | None:
    """Diagnose the value whose fraction of the rows grew most."""
    reference_hashes, current_hashes = reference.compute_hashes(), current.compute_hashes()
    present_hashes, present_indices = reference_hashes[~reference.is_missing()], np.flatnonzero(~current.is_missing())
    levels, level_counts = np.unique(present_hashes, return_counts=True)
    hashes, first_indices, counts = np.unique(current_hashes[present_indices], return_index=True, return_counts=True)
    level_indices, is_seen = search_sorted(hashes, levels)
    reference_fractions = np.where(is_seen, level_counts[level_indices], 0) / len(reference_hashes)
    top = int(np.argmax(counts / len(current_hashes) - reference_fractions))
    reference_fraction, current_fraction = float(reference_fractions[top]), float(counts[top] / len(current_hashes))
    if counts[top] < 2 or not _is_large_increase(reference_fraction, current_fraction):
        return None
    repeated = RepeatStats(
        reference_fraction,
        current_fraction,
        is_collapsed=bool(counts[top] >= MIN_COLLAPSED_FRACTION * len(present_indices)),
        is_continuous=bool((level_counts == 1).sum() >= MIN_SINGLETON_FRACTION * len(present_hashes)),
        is_periodic=is_named_as_calendar_field(name)
        or is_persistent(present_hashes, level_counts / len(present_hashes)),
    )
    row_index = int(present_indices[first_indices[top]])
    value: float | str | None = None
    if isinstance(reference, NumberColumn) and isinstance(current, NumberColumn):
        value = float(current.values[row_index])
        kind = classify_number(value, select_finite(reference.values), select_finite(current.values), repeated)
    else:
        value = current.format_value(row_index) if isinstance(current, CategoryColumn) else None
        kind = classify_label(value, repeated)
    # A column that is stuck at one of its usual levels looks like a deployment in one country.
    if not (kind or (repeated.is_collapsed and reference_fraction and not repeated.is_periodic)):
        return None
    row_count = len(current_hashes)
    return DataFault(name, kind or "constant", reference_fraction, current_fraction, row_count, value, None, bool(kind))
