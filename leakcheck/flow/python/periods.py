"""Statistics of a period of time, such as a day's last price, which are known only when the period ends."""

import ast

from msgspec.structs import replace

from leakcheck.findings import Location
from leakcheck.flow.name_heuristics import is_time_like_name
from leakcheck.flow.python.columns import get_source_columns
from leakcheck.flow.python.taints import OFFSET_FLAG, PERIOD_FLAG, list_temporal_taints
from leakcheck.flow.python.values import DataValue, map_taints
from leakcheck.flow.taints import NO_TAINTS, PERIOD_KEY, FittedState, Taint, TaintSet, TemporalTaint

# The pseudo-column among group-by columns that marks each period as labeled with its end.
END_LABEL_KEY = "\2end"


def is_period_attribute(data: DataValue, name: str) -> bool:
    """Return whether `data.name` truncates times to periods, as `.dt.date` and `.index.year` do."""
    is_accessor = data.data_kind == "positions" or (data.data_kind == "item" and data.name is not None)
    return is_accessor and name in ("year", "date")


def mark_time_offset(op: ast.operator, result: DataValue) -> DataValue:
    """Return `result` of an arithmetic operator. A time or a period plus an offset may lie in another period."""
    is_time = (
        PERIOD_FLAG in result.taints
        or result.data_kind == "positions"
        or bool(result.name and list_temporal_taints(result.taints, "period"))
        or is_time_like_name(result.name or "")
    )
    if not is_time:
        return result
    offset_taints = {OFFSET_FLAG} if isinstance(op, (ast.Add, ast.Sub)) else set()
    return replace(result, taints=result.taints - {PERIOD_FLAG} | offset_taints)


def create_period_taints(data: DataValue, function: str, location: Location) -> TaintSet:
    """Return the look-ahead taint of the statistic `function` of `data`, if its groups are periods."""
    # A key that is only named like a time may be the rows' own time. Only `last` shows that such rows have an order.
    is_period = PERIOD_KEY in data.group_columns or (
        function == "last()" and any(map(is_time_like_name, data.group_columns))
    )
    if not is_period or function == "first()" or END_LABEL_KEY in data.group_columns:
        return NO_TAINTS
    name = f"{function} of a whole period"
    return frozenset([TemporalTaint("period", name, location, get_source_columns(data), rows=data.rows)])


def remove_period_taints(data: DataValue) -> DataValue:
    """Return `data` without its statistics of periods, given that each row receives only completed periods."""
    return map_taints(data, lambda taints: frozenset(taint for taint in taints if not _is_period_taint(taint)))


def _is_period_taint(taint: Taint) -> bool:
    if isinstance(taint, FittedState):
        return PERIOD_KEY in taint.group_columns
    return isinstance(taint, TemporalTaint) and taint.kind == "period"
