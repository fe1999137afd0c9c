"""Effect handlers for operations that treat each row independently."""

import ast

from msgspec.structs import replace

from leakcheck.flow.point_in_time.reads import ReadTaint
from leakcheck.flow.python.call import CallContext, register_effect
from leakcheck.flow.python.code_values import FunctionValue
from leakcheck.flow.python.columns import (
    attach_fitted_columns,
    get_column,
    get_source_columns,
    widen_columns,
    with_column,
)
from leakcheck.flow.python.completeness import can_be_complete
from leakcheck.flow.python.constants import get_string, get_truth_value
from leakcheck.flow.python.dispatch import call_table_method, call_value
from leakcheck.flow.python.operands import as_data, combine_row_wise
from leakcheck.flow.python.periods import remove_period_taints
from leakcheck.flow.python.residuals import create_residual_taints
from leakcheck.flow.python.row_filters import find_indicator_subsets, invert_subsets
from leakcheck.flow.python.sequences import stack_series
from leakcheck.flow.python.taints import (
    MISSING_MASK_FLAG,
    OFFSET_FLAG,
    RANKED_FLAG,
    SQUARE_ROOT_FLAG,
    ColumnTaint,
    ImputationTaint,
    exclude_statistics,
    exclude_taints,
    filter_taints,
    limit_to_warning,
    list_temporal_taints,
    mark_columns_inexact,
    resolve_vector_taints,
)
from leakcheck.flow.python.time_terms import get_term, negate_mask, with_term
from leakcheck.flow.python.traversal import collect_data, collect_strings, collect_taints
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    ColumnNamesValue,
    ConstantValue,
    DataValue,
    DictValue,
    ExternalValue,
    IndexerValue,
    NetworkValue,
    PartialValue,
    SequenceValue,
    create_aggregate,
    create_unknown,
    has_data_kind,
    map_taints,
    with_taint,
    with_taints,
)
from leakcheck.flow.taints import NO_TAINTS, FittedState, TemporalTaint, get_next_id, list_taints
lazy from leakcheck.flow.python.comparisons import apply_comparison
lazy from leakcheck.flow.python.source_aggregations import rename_statistic

_CONTAINER_TYPES = {"list": "list", "tensor": "tensor"}
_COMPARISON_OPERATORS: dict[str, type[ast.cmpop]] = {
    "eq": ast.Eq,
    "equal": ast.Eq,
    "ne": ast.NotEq,
    "le": ast.LtE,
    "gt": ast.Gt,
    "ge": ast.GtE,
}


@register_effect("array", "list", "tensor")
def _apply_conversion(call: CallContext) -> AbstractValue:
    result = apply_keep(call)
    if isinstance(result, DataValue):
        result = stack_series(call.first_argument, result)
        if result.container_type == "list" and result.data_kind == "column":
            result = replace(result, name=None)  # Its cells may be lists, which become a second axis.
        return replace(result, container_type=_CONTAINER_TYPES.get(call.effect, "array"))
    return result


@register_effect("keep")
def apply_keep(call: CallContext) -> AbstractValue:
    """Return the primary argument, with its rows and taints unchanged."""
    first_argument = call.first_argument
    if isinstance(first_argument, NetworkValue) or (
        isinstance(first_argument, ColumnNamesValue | ConstantValue) and not call.interpreter.context_table
    ):
        return first_argument
    if isinstance(first_argument, SequenceValue) and (
        collect_strings(first_argument) or not collect_data(first_argument)
    ):
        return replace(first_argument, items=list(first_argument.items))
    if isinstance(first_argument, DataValue | SequenceValue | ConstantValue):
        # As in `reset_index(name="orders")`.
        if (call.interpreter.spec.sources or call.data.fitted_state) and (
            name := get_string(call.get_argument("name"))
        ):
            series = replace(attach_fitted_columns(call.data, [name]), name=name, view_of=None)
            return rename_statistic(series, name) if call.interpreter.spec.sources else series
        return replace(attach_fitted_columns(call.data, collect_strings(*call.other_arguments)), view_of=None)
    return replace(first_argument)


@register_effect("combine")
def _apply_combine(call: CallContext) -> AbstractValue:
    if isinstance(call.first_argument, ColumnNamesValue):
        return ColumnNamesValue(taints=call.first_argument.taints)
    data, fill_values = call.data, call.get_argument("value", 1)
    if (
        isinstance(fill_values, DictValue)
        and data.data_kind == "table"
        and all(isinstance(key, str) for key in fill_values.entries)
    ):
        for name, fill_value in fill_values.entries.items():  # One fill value per column.
            data = with_column(data, str(name), combine_row_wise([get_column(data, str(name)), fill_value]))
        return data
    others = [
        as_data(other) if isinstance(other, SequenceValue) and collect_data(other) else other
        for other in call.other_arguments
    ]
    # These keep the rows where their condition is false.
    if call.name == ".mask":
        others = list(map(negate_mask, others))
    elif (
        data.data_kind == "mask"
        and others
        and isinstance(others[0], ConstantValue | ExternalValue)
        and not get_truth_value(others[0])
    ):
        data = negate_mask(data)
    is_difference = call.name.endswith(("sub", "subtract"))
    residuals = create_residual_taints(data, *others[:1], needs_target=not is_difference)
    return with_taints(combine_row_wise([data, *others]), residuals)


@register_effect("fill")
def _apply_fill(call: CallContext) -> AbstractValue:
    data = call.data
    if call.name == ".fillna" and data.get_completeness() == "proven":
        return data.detach_view()
    if call.name == ".fillna" and (can_be_complete(data) or _is_filled_by_label(call.interpreter.node)):
        kwargs = {name: _limit_fill_value(value) for name, value in call.kwargs.items()}
        call = replace(call, args=[call.args[0], *map(_limit_fill_value, call.args[1:])], kwargs=kwargs)
    return with_taints(
        _apply_combine(call),
        frozenset(map(ImputationTaint, list_taints(collect_taints(*call.other_arguments), FittedState))),
    )


def _is_filled_by_label(node: ast.AST) -> bool:
    """Return whether `node` is `fillna(column.mode())`. That Series is aligned by label, so it fills only row 0."""
    match node:
        case ast.Call(args=[ast.Call(func=ast.Attribute(attr="mode"))]):
            return True
    return False


def _limit_fill_value(value: AbstractValue) -> AbstractValue:
    """Return the fill `value`, or a dict of them, with its fitted states limited to warnings."""
    if isinstance(value, DictValue):
        entries = {
            key: entry if isinstance(entry, DictValue) else _limit_fill_value(entry)
            for key, entry in value.entries.items()
        }
        return replace(value, entries=entries)
    return map_taints(value, limit_to_warning) if isinstance(value, DataValue) else value


@register_effect("compare")
def _apply_compare(call: CallContext) -> AbstractValue:
    # Any other predicate, such as `between`, is treated as an inequality.
    operator = _COMPARISON_OPERATORS.get(call.name.rpartition(".")[2], ast.Lt)
    bounds = [
        bound for name in ("left", "lower_bound", "right", "upper_bound", "other") if (bound := call.kwargs.get(name))
    ]
    operands = [*call.args, *bounds] or [NONE_VALUE]
    if "between" in call.name and call.interpreter.context_table:  # Polars reads a string bound as a column.
        operands = [
            get_column(call.interpreter.context_table, name) if (name := get_string(operand)) else operand
            for operand in operands[:3]
        ]
    return apply_comparison(call.interpreter, operator, operands)


@register_effect("root")
def _apply_square_root(call: CallContext) -> AbstractValue:
    return with_taint(call.data.detach_view(), SQUARE_ROOT_FLAG)


@register_effect("blanks")
def _apply_missing_mask(call: CallContext) -> AbstractValue:
    mask = apply_comparison(call.interpreter, ast.Is, [call.data, NONE_VALUE])
    subsets = invert_subsets(call.interpreter, mask.mask_subsets) if "not" in call.name else mask.mask_subsets
    # After a left join, a column of the right table is missing in the rows that did not match.
    subsets = find_indicator_subsets(call.interpreter, call.data, "left_only", "not" in call.name) or subsets
    return replace(
        mask,
        mask_subsets=subsets,
        column_taints={},
        schema_id=get_next_id(),
        taints=mark_columns_inexact(filter_taints(mask.taints, ColumnTaint, ReadTaint)) | {MISSING_MASK_FLAG},
    )


@register_effect("dates")
def _apply_dates(call: CallContext) -> AbstractValue:
    dated = TemporalTaint("dated", call.label, call.location, get_source_columns(call.data))
    return with_taint(call.data.detach_view(), dated)


@register_effect("cells")
def _apply_element_accessor(call: CallContext) -> AbstractValue:
    """Interpret an accessor such as `.str` or `.dt`, whose methods are elementwise."""
    data = (
        with_term(call.data, get_term(call.interpreter, call.data))
        if call.name == ".dt" and call.interpreter.spec.time
        else call.data
    )
    # The column holds times, so a bound that was subtracted from it only fixes the calendar.
    taints = exclude_statistics(data.taints, "min()", "max()") if call.name == ".dt" else data.taints
    return replace(data, data_kind="item", taints=taints, view_of=None)


@register_effect("each-row", "each-column")
def _apply_iteration(call: CallContext) -> AbstractValue:
    if call.data.data_kind == "aggregate" or call.data.fitted_state:
        name = ColumnNamesValue(taints=call.data.taints if RANKED_FLAG in call.data.taints else NO_TAINTS)
        return SequenceValue(
            [SequenceValue([name, create_aggregate(collect_taints(call.data))], is_tuple=True)], is_exact=False
        )
    data = call.data
    pair: list[AbstractValue] = [create_aggregate(data_kind="counter"), replace(data, data_kind="item", view_of=None)]
    if data.data_kind == "table" and call.effect == "each-column":
        pair = [ColumnNamesValue(), widen_columns(data)]
    return SequenceValue([SequenceValue(pair, is_tuple=True)], is_exact=False)


@register_effect("locate")
def _apply_locate(call: CallContext) -> AbstractValue:
    return IndexerValue(call.data)


@register_effect("apply")
def _apply_user_function(call: CallContext) -> AbstractValue:
    """Interpret `apply` or `map`, which calls a function on each element, row, column or group."""
    data, function = call.data, call.get_argument("func", 1) or call.get_argument("arg")
    extra_kwargs = {name: value for name, value in call.kwargs.items() if name not in ("axis", "func", "args", "arg")}
    if data.data_kind in ("grouped", "window"):
        return call_table_method(call.interpreter, data, "transform", call.args[1:], extra_kwargs)
    if not isinstance(function, FunctionValue | ExternalValue | PartialValue):
        combined = combine_row_wise([data, *call.other_arguments])
        # A period plus an offset looks up the statistic of another period.
        return remove_period_taints(combined) if OFFSET_FLAG in data.taints else combined
    is_per_row = call.is_across_columns or data.data_kind != "table" or "map" in call.name
    argument = replace(data, data_kind="item", view_of=None) if is_per_row else data.detach_view()
    extra_args = call.kwargs.get("args")
    args = [argument, *(extra_args.items if isinstance(extra_args, SequenceValue) else [])]
    with call.interpreter.enter_row_scope(is_per_row):
        result = call_value(call.interpreter, function, args, extra_kwargs)
    if not is_per_row:
        result = with_taints(result, resolve_vector_taints(result.taints, data.schema_id))  # It received one column.
        return result if has_data_kind(result, "aggregate") else combine_row_wise([data, result])
    # Slices of one cell, such as the k-mers of a string, relate no two rows.
    cell_windows = list_temporal_taints(collect_taints(result) - collect_taints(data), "lag")
    if data.data_kind == "table" and call.is_across_columns:
        taints = mark_columns_inexact(as_data(result).taints).difference(cell_windows)
        return DataValue(data.rows, "column", taints=taints)
    # Only a function that makes no calls is certain to be a plain recoding of the element.
    is_recoding = not isinstance(function, FunctionValue) or not any(
        isinstance(node, ast.Call) for node in ast.walk(function.node)
    )
    taints = data.taints | exclude_taints(collect_taints(result), ColumnTaint).difference(cell_windows)
    return replace(data, taints=taints if is_recoding else mark_columns_inexact(taints), view_of=None)


@register_effect("pipe")
def _apply_pipe(call: CallContext) -> AbstractValue:
    function = call.get_argument("func", 1)
    if function:
        return call_value(call.interpreter, function, [call.first_argument, *call.args[2:]], call.kwargs)
    return create_unknown()
