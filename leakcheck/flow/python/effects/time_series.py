"""Effect handlers for operations that read earlier or later rows."""

import math
import re

from msgspec.structs import replace

from leakcheck.flow.python.call import CallContext, EffectHandler, register_effect
from leakcheck.flow.python.columns import get_source_columns
from leakcheck.flow.python.constants import get_equality_key, get_string
from leakcheck.flow.python.periods import remove_period_taints
from leakcheck.flow.python.progressions import remove_window_overlap
from leakcheck.flow.python.taints import (
    DESCENDING_FLAG,
    FORWARD_FILLED_FLAG,
    FORWARD_WINDOW_FLAG,
    TOTAL_FLAG,
    ColumnTaint,
    PredictionTaint,
    ResidualTaint,
    VectorTaint,
    exclude_taints,
    filter_taints,
    list_temporal_taints,
    mark_columns_inexact,
    resolve_vector_taints,
)
from leakcheck.flow.python.traversal import collect_taints, walk_values
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    DataValue,
    create_aggregate,
    has_data_kind,
    map_taints,
    with_taint,
    with_taints,
)
from leakcheck.flow.row_sets import TRAIN, get_subsets
from leakcheck.flow.taints import FittedState, TemporalKind, TemporalTaint, list_taints

# These return a window object, whose statistic is a separate call.
_WINDOW_CONSTRUCTORS = ("rolling()", "expanding()", "ewm()")


def restrict_to_row_axis(handler: EffectHandler) -> EffectHandler:
    """Return a handler that applies `handler` only if the operation's axis is that of the rows."""

    def apply_along_rows(call: CallContext) -> AbstractValue:
        data, axis = call.data, call.get_constant("axis")
        if call.name == ".diff" and data.container_type == "tensor" and not call.get_argument("axis"):
            axis = -1
        # A method of a named column of an unknown element, such as `frames[0]["close"]`, still reads other rows.
        is_one_row = data.data_kind == "item" and not (data.name and call.name.startswith("."))
        if not is_one_row and (axis in (None, 0, "index", "rows") or (axis == -1 and _is_vector(data))):
            return handler(call)
        result = replace(data, taints=mark_columns_inexact(data.taints), view_of=None)
        if call.label in _WINDOW_CONSTRUCTORS and not is_one_row:
            return replace(result, data_kind="window")
        if is_one_row or axis != -1:
            return result
        new_taints = list_taints(handler(call).taints - data.taints, TemporalTaint)
        return with_taints(result, frozenset(VectorTaint(taint, data.schema_id) for taint in new_taints))

    return apply_along_rows


def _is_vector(data: DataValue) -> bool:
    return data.data_kind in ("column", "mask", "grouped") and data.name is not None


@register_effect("shift")
@restrict_to_row_axis
def _apply_shift(call: CallContext) -> AbstractValue:
    """Each row receives the values of another row, so column taints are removed."""
    data = map_taints(call.data, lambda taints: exclude_taints(taints, ColumnTaint))
    shifted = DataValue(
        data.rows,
        _remove_grouping(data).data_kind,
        data.column_taints,
        name=data.name,
        group_columns=_remove_grouping(data).group_columns,
        taints=data.taints,
    )
    if _has_negative_periods(call) != _is_descending(data):
        name = "a shift after a descending sort" if _is_descending(data) else "a negative shift"
        periods = call.get_constant("periods", 1) or call.get_constant("n") or 1
        lead_row_count = abs(periods) if isinstance(periods, int) else math.inf
        return add_temporal_taint(call, shifted, "ahead", name, lead_row_count)
    # A lag may cancel an earlier look-ahead.
    shifted.taints = shifted.taints.difference(list_temporal_taints(shifted.taints, "ahead"))
    return add_temporal_taint(call, remove_period_taints(shifted), "lag", "a lag")


@register_effect("change")
@restrict_to_row_axis
def _apply_change(call: CallContext) -> AbstractValue:
    data = _remove_grouping(call.data)
    if data.data_kind in ("aggregate", "item"):
        return data
    # A difference still depends on the row's own value, but is no longer a recoding of it.
    data.taints = mark_columns_inexact(exclude_taints(data.taints, PredictionTaint, ResidualTaint))
    if _has_negative_periods(call) != _is_descending(data):
        return add_temporal_taint(call, data, "ahead", "a difference from a later row")
    return add_temporal_taint(call, data, "lag", "a difference from an earlier row")


@register_effect("window", "centred-window")
@restrict_to_row_axis
def _apply_window(call: CallContext) -> AbstractValue:
    data, table = replace(call.data, data_kind="window", view_of=None), call.interpreter.context_table
    is_window_object = call.label in _WINDOW_CONSTRUCTORS
    if table and call.data.data_kind == "aggregate":
        # Polars' `mean().rolling(...)` evaluates the statistic in each window, and not on the whole column.
        taints = data.taints - (filter_taints(data.taints, FittedState) - collect_taints(table))
        data, is_window_object = DataValue(table.rows, "window", name=data.name, taints=taints), False
    if call.get_constant("closed") == "left":
        data.taints = exclude_taints(data.taints, ColumnTaint)
    if size := call.get_argument("window_shape"):
        return _create_sliding_windows(call, get_equality_key(size))
    if call.effect == "centred-window" and not is_growing_prefix(data):
        data = add_temporal_taint(call, data, "ahead", "a centered window")
    elif _is_forward_window(call):
        data = add_temporal_taint(call, data, "ahead", "a forward window")
    elif _is_descending(data):
        data = add_temporal_taint(call, data, "ahead", "a window after a descending sort")
    else:
        data = add_temporal_taint(call, data, "lag", "a window")
    if is_window_object:
        return data
    # Other functions compute the window and its statistic in one call, as Polars' rolling_mean does.
    data_kind = (
        data.ungrouped_kind if call.data.data_kind in ("aggregate", "grouped", "unknown") else call.data.data_kind
    )
    return replace(_remove_grouping(data), data_kind=data_kind, taints=mark_columns_inexact(data.taints))


def _create_sliding_windows(call: CallContext, size: object) -> DataValue:
    """Return the windows of `size` rows as rows of their own. They overlap, even within one group."""
    window_size = size if isinstance(size, int) else None
    taint = TemporalTaint("lag", "a sliding window", call.location, window_size=window_size)
    taints = resolve_vector_taints(mark_columns_inexact(call.data.taints), call.data.schema_id) | {taint}
    windows = replace(call.data, taints=taints, view_of=None)
    return remove_window_overlap(windows, call.get_argument("step"))


@register_effect("forward-window")
def _apply_forward_indexer(call: CallContext) -> AbstractValue:
    return create_aggregate(frozenset([FORWARD_WINDOW_FLAG]))


def _is_forward_window(call: CallContext) -> bool:
    """Return whether a pandas indexer, or Polars' `offset`, moves the end of the window past its row."""
    offset, period = (
        re.fullmatch(r"(-?\d{1,15})([a-z]+)", get_string(call.get_argument(name)) or "")
        for name in ("offset", "period")
    )
    if not offset:
        return FORWARD_WINDOW_FLAG in collect_taints(*call.other_arguments)
    return int(offset[1]) >= 0 or bool(period and period[2] == offset[2] and int(offset[1]) + int(period[1]) > 0)


def is_growing_prefix(data: DataValue) -> bool:
    """Return whether `data` ends at a loop variable, as the history of each step of a walk-forward loop does."""
    return any(
        subset.split_operation.is_positional and subset.split_operation.is_loop_dependent and subset.name == TRAIN
        for subset in get_subsets(data.rows)
    )


@register_effect("running")
@restrict_to_row_axis
def _apply_running(call: CallContext) -> AbstractValue:
    data = _remove_grouping(call.data)
    if _is_descending(data) != (call.get_constant("reverse") is True):
        data = add_temporal_taint(call, data, "ahead", "a running total in descending order of time")
    return replace(data, taints=exclude_taints(data.taints, ColumnTaint) | {TOTAL_FLAG})


@register_effect("forward-fill")
@restrict_to_row_axis
def _apply_forward_fill(call: CallContext) -> AbstractValue:
    data = _remove_grouping(call.data)
    if _is_descending(data):
        return add_temporal_taint(call, data, "backward-fill", "a forward fill after a descending sort")
    return with_taint(data, FORWARD_FILLED_FLAG)


@register_effect("backward-fill", "interpolate")
@restrict_to_row_axis
def _apply_backward_fill(call: CallContext) -> AbstractValue:
    data = _remove_grouping(call.data)
    # After a forward fill, a lag or a window, only leading values are still missing.
    if FORWARD_FILLED_FLAG in data.taints or list_temporal_taints(data.taints, "lag"):
        return data
    if call.effect == "backward-fill" and _is_descending(data):
        return data
    if call.effect == "interpolate":
        return with_taint(add_temporal_taint(call, data, "interpolation", "interpolation"), FORWARD_FILLED_FLAG)
    return add_temporal_taint(call, data, "backward-fill", "a backward fill")


def _is_descending(data: DataValue) -> bool:
    return DESCENDING_FLAG in data.taints


def _has_negative_periods(call: CallContext) -> bool:
    """Return whether any of the periods of a shift or a difference is negative. pandas accepts a list of them."""
    periods = call.get_argument("periods", 1) or call.get_argument("n") or call.get_argument("shift")
    is_negative = any(
        (isinstance(count := get_equality_key(value), int) and count < 0) or has_data_kind(value, "negative")
        for value in walk_values(periods or NONE_VALUE)
    )
    return is_negative != (get_string(call.get_argument("freq")) or "").startswith("-")


def _remove_grouping(data: DataValue) -> DataValue:
    """Return the per-row result of an operation on `data`. One group of a table keeps its group-by columns."""
    if data.data_kind not in ("grouped", "window"):
        return data.detach_view()
    return replace(data, data_kind=data.ungrouped_kind, group_columns=frozenset(), view_of=None)


def add_temporal_taint(
    call: CallContext, data: DataValue, kind: TemporalKind, name: str, lead_row_count: float = 0
) -> DataValue:
    """Return `data` with a temporal taint of `kind`, which findings call `name`."""
    taint = TemporalTaint(
        kind,
        name,
        call.location,
        get_source_columns(call.data),
        is_window=call.effect.endswith("window"),
        group_columns=call.data.group_columns,
        rows=call.data.rows if kind == "smoothing" else None,
        lead_row_count=lead_row_count,
    )
    return with_taint(data, taint)
