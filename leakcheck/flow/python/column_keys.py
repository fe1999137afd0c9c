"""Subscripts and lists that name columns."""

from leakcheck.flow.python.constants import get_string
from leakcheck.flow.python.taints import ColumnOriginTaint, ColumnTaint, UncertainTaint, exclude_taints
from leakcheck.flow.python.traversal import collect_taints, walk_values
from leakcheck.flow.python.values import AbstractValue, ColumnNamesValue, DataValue, SequenceValue, SliceValue
from leakcheck.flow.taints import TaintSet, TemporalTaint


def get_literal_names(key: AbstractValue) -> list[str] | None:
    """Return the column names in `key`, or None unless all of them are string constants."""
    items = key.items if isinstance(key, SequenceValue) else [key]
    names = [name for item in items if (name := get_string(item)) is not None]
    return names if len(names) == len(items) and (names or (isinstance(key, SequenceValue) and key.is_exact)) else None


def get_column_names(table: DataValue) -> ColumnNamesValue:
    """Return the names of all the columns of `table`."""
    origin = ColumnOriginTaint(table.schema_id, frozenset(table.column_taints))
    dropped_names = frozenset(name for name, taints in table.column_taints.items() if not taints)
    return ColumnNamesValue(dropped_names, is_complete=True, taints=frozenset([origin]))


def get_column_key_taints(key: AbstractValue) -> TaintSet:
    """Return the taints that flow from `key` into the columns that it selects."""
    return exclude_taints(collect_taints(key), ColumnTaint, TemporalTaint, UncertainTaint, ColumnOriginTaint)


def is_column_key(key: AbstractValue) -> bool:
    """Return whether the subscript `key` names columns."""
    elements = [value for value in walk_values(key) if not isinstance(value, SequenceValue)]
    return any(isinstance(value, ColumnNamesValue) or get_string(value) is not None for value in elements) and not any(
        isinstance(value, SliceValue) for value in elements
    )
