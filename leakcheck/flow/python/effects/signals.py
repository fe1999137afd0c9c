"""The effect handler for decompositions and smoothers, whose every output depends on the whole series."""

from collections.abc import Sequence

from msgspec.structs import replace

from leakcheck.flow.python.call import CallContext, register_effect
from leakcheck.flow.python.code_values import ClassValue, InstanceValue
from leakcheck.flow.python.effects.time_series import add_temporal_taint, is_growing_prefix, restrict_to_row_axis
from leakcheck.flow.python.taints import mark_columns_inexact
from leakcheck.flow.python.traversal import collect_taints
from leakcheck.flow.python.values import AbstractValue, PartialValue
from leakcheck.flow.taints import get_next_id

# The methods that apply a decomposer or a smoother to a series, and those that return its last result.
_DECOMPOSING_METHODS = ("__call__", "emd", "eemd", "ceemdan", "smooth", "fit_transform")
_RESULT_METHODS = ("get_imfs_and_residue", "get_imfs_and_trend")


@register_effect("decomposition")
def _apply_decomposition(call: CallContext) -> AbstractValue:
    """Decompose the primary argument. A class that is constructed without a series receives it in a method."""
    if call.label[0].isupper() and not call.data.can_have_rows:
        return _create_decomposer(call)
    return _decompose_series(call)


@restrict_to_row_axis
def _decompose_series(call: CallContext) -> AbstractValue:
    data = replace(call.data, taints=mark_columns_inexact(call.data.taints), view_of=None)
    if not data.can_have_rows or is_growing_prefix(data):
        return data
    # A column has the same rows and taints under every attribute, such as `.trend`, and in every component.
    taints = mark_columns_inexact(collect_taints(data))
    series = replace(data, data_kind="column", column_taints={}, schema_id=get_next_id(), taints=taints)
    return add_temporal_taint(call, series, "smoothing", f"{call.label} of the whole series")


def _create_decomposer(constructor: CallContext) -> InstanceValue:
    decomposer = InstanceValue(ClassValue(constructor.label, []))

    def decompose_argument(args: Sequence[AbstractValue], kwargs: dict[str, AbstractValue]) -> AbstractValue:
        result = _decompose_series(CallContext(constructor.interpreter, constructor.label, args, kwargs))
        decomposer.attributes |= dict.fromkeys(_RESULT_METHODS, PartialValue(lambda args, kwargs: result))
        return result

    decomposer.attributes |= dict.fromkeys(_DECOMPOSING_METHODS, PartialValue(decompose_argument))
    return decomposer
