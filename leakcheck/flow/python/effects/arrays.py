"""Effect handlers that change the shape of an array, and so which of its axes holds the rows."""

import math

from msgspec.structs import replace

from leakcheck.flow.python.call import CallContext, register_effect
from leakcheck.flow.python.columns import widen_columns
from leakcheck.flow.python.constants import get_equality_key
from leakcheck.flow.python.effects import apply_effect
from leakcheck.flow.python.effects.row_wise import apply_keep
from leakcheck.flow.python.linear_models import transpose_matrix
from leakcheck.flow.python.sequences import collapse_sequences, stack_series, unstack_series
from leakcheck.flow.python.taints import (
    AxisSwapTaint,
    VectorTaint,
    exclude_taints,
    filter_taints,
    list_temporal_taints,
    resolve_vector_taints,
)
from leakcheck.flow.python.traversal import collect_taints
from leakcheck.flow.python.values import (
    AbstractValue,
    ColumnNamesValue,
    DataValue,
    SequenceValue,
    has_data_kind,
    map_taints,
    with_taint,
)
from leakcheck.flow.taints import NO_TAINTS, FittedState, TemporalTaint, list_taints


@register_effect("repeat")
def _apply_repeat(call: CallContext) -> AbstractValue:
    """Interpret `repeat` or `tile`, which is oversampling only if it repeats along the first axis."""
    if call.data.data_kind == "item" or not _is_repeating_rows(call):
        return apply_keep(call)
    return apply_effect(
        "resampling", replace(call, args=[call.data], kwargs={}, parameter_names=(), effect="resampling")
    )


def _is_repeating_rows(call: CallContext) -> bool:
    data, counts = call.data, _get_dimensions(call, "reps")
    is_tensor_repeat = call.name == ".repeat" and (
        data.container_type == "tensor" or len(counts) > 2 or (len(counts) == 2 and get_equality_key(counts[0]) == 1)
    )
    if not (is_tensor_repeat or call.label == "tile()"):
        # Without an axis, NumPy flattens its input first.
        axis = call.get_constant("axis", 2)
        return axis == 0 or (axis is None and data.data_kind not in ("table", "unknown"))
    # There is one count per axis. Fewer counts than axes apply to the last ones.
    if len(counts) == 1:
        return is_tensor_repeat or data.data_kind in ("column", "positions")
    return bool(counts) and get_equality_key(counts[0]) != 1


@register_effect("reshape")
def _apply_reshape(call: CallContext) -> AbstractValue:
    result, shape = apply_keep(call), _get_dimensions(call, "shape")
    if not isinstance(result, DataValue) or len(shape) < 2 or result.data_kind in ("item", "aggregate"):
        return result
    sizes = [get_equality_key(size) for size in shape]
    if sizes[1:] == [1]:
        return replace(result, taints=resolve_vector_taints(result.taints, result.schema_id))
    if sizes[0] == 1 or _is_row_preserving(result, shape):
        return result
    # An array of sequences is no longer one named column, so its last axis is not that of its rows.
    if any(taint.group_columns for taint in list_taints(collect_taints(result), TemporalTaint)):
        # The groups are the sequences, so other lags also lie within one, except at its first steps.
        result = map_taints(result, lambda taints: taints.difference(list_temporal_taints(taints, "lag")))
    return replace(collapse_sequences(result), name=None)


def _is_row_preserving(data: DataValue, shape: list[AbstractValue]) -> bool:
    """Return whether each row of `data` is still one entry of the first axis after a reshape to `shape`."""
    if has_data_kind(shape[0], "length"):
        return shape[0].rows == data.rows
    column_count = 1 if data.data_kind == "column" else sum(map(bool, data.column_taints.values()))
    row_sizes = [size for size in map(get_equality_key, shape[1:]) if size != 1]
    if not row_sizes:
        return True
    if len(row_sizes) > 1:
        return math.prod(size if isinstance(size, int) else math.nan for size in row_sizes) == column_count
    # With one axis of size 1, as in (-1, 1, k), the other holds the columns.
    return column_count != 1 and (len(shape) > 2 or row_sizes == [column_count])


def _get_dimensions(call: CallContext, parameter: str) -> list[AbstractValue]:
    """Return the per-axis sizes of `parameter`, which are passed as one tuple or as separate arguments."""
    arguments = list(call.args[1:]) or list(filter(None, [call.kwargs.get(parameter)]))
    return arguments[0].items if arguments and isinstance(arguments[0], SequenceValue) else arguments


@register_effect("new-axis")
def _apply_new_axis(call: CallContext) -> AbstractValue:
    """Interpret `numpy.stack`, which makes each of its inputs one entry of a new axis."""
    if isinstance(call.first_argument, ColumnNamesValue):
        return call.first_argument
    # The cells of one column are arrays, such as the result of a function of each group.
    if isinstance(call.first_argument, DataValue):
        return widen_columns(collapse_sequences(call.data))
    return widen_columns(call.data if call.get_constant("axis", 1) else stack_series(call.first_argument, call.data))


@register_effect("transpose")
def _apply_transpose(call: CallContext) -> AbstractValue:
    """Interpret a transposition. What was computed between two of them was computed within each row."""
    data = call.data
    if data.data_kind not in ("table", "unknown"):
        return data.detach_view()
    # The last axis of a transposed table is that of its rows.
    row_taints = resolve_vector_taints(filter_taints(data.taints, VectorTaint), data.schema_id)
    data = unstack_series(transpose_matrix(data))
    if call.other_arguments:
        return data
    transpositions = list_taints(data.taints, AxisSwapTaint)
    if not transpositions:
        return with_taint(data, AxisSwapTaint(filter_taints(data.taints, FittedState, TemporalTaint)))
    previous_taints = NO_TAINTS.union(*(taint.previous_taints for taint in transpositions))
    taints = exclude_taints(data.taints, AxisSwapTaint, FittedState, TemporalTaint) | previous_taints | row_taints
    return replace(data, taints=taints)
