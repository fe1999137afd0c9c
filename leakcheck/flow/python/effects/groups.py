"""Effect handlers for group-by operations, including those whose groups are periods of time."""

import ast
import re
from collections.abc import Sequence

from msgspec.structs import replace

from leakcheck.flow.calls import find_library_descriptions
from leakcheck.flow.python.call import CallContext, register_effect
from leakcheck.flow.python.code_values import FunctionValue
from leakcheck.flow.python.columns import get_column, get_source_columns, with_column
from leakcheck.flow.python.constants import get_string
from leakcheck.flow.python.dispatch import call_table_method, call_value
from leakcheck.flow.python.effects import apply_effect
from leakcheck.flow.python.effects.statistics import apply_statistic
from leakcheck.flow.python.operands import as_data
from leakcheck.flow.python.periods import END_LABEL_KEY, create_period_taints, mark_time_offset
from leakcheck.flow.python.sequences import collapse_sequences
from leakcheck.flow.python.taints import (
    LAST_ROW_FLAG,
    PERIOD_FLAG,
    TOTAL_FLAG,
    ColumnTaint,
    PredictionTaint,
    exclude_taints,
    filter_taints,
    list_temporal_taints,
)
from leakcheck.flow.python.traversal import collect_data, collect_strings, collect_taints
from leakcheck.flow.python.values import (
    AbstractValue,
    ConstantValue,
    DataValue,
    DictValue,
    ExternalValue,
    PartialValue,
    SequenceValue,
    create_aggregate,
    with_taint,
    with_taints,
)
from leakcheck.flow.row_sets import create_row_set
from leakcheck.flow.taints import PERIOD_KEY, FittedState, TaintSet, TemporalTaint

_FUNCTION_BY_OHLC_COLUMN = {"open": "first", "high": "max", "low": "min", "close": "last"}
# pandas labels a bin with its end by default for these frequencies, which may have a multiple and an anchor.
_END_LABELED_FREQUENCY = r"\d*(B?[MQYA]E?|W)(-\w+)?"


@register_effect("per-group")
def _apply_group_transform(call: CallContext) -> AbstractValue:
    """Interpret `transform`, which broadcasts a function of each group back to its rows."""
    data, function = call.data, call.get_argument("func", 1)
    if data.data_kind == "window":
        return apply_statistic(call)
    # Each row receives the statistic of its own period, however the periods are labeled.
    data = replace(data, group_columns=data.group_columns - {END_LABEL_KEY})
    ungrouped = replace(data, data_kind=data.ungrouped_kind, view_of=None)
    name = get_string(function)
    if name and any(
        description.does in ("statistic", "count", "spread", "extreme", "ranking")
        for description in find_library_descriptions(f".{name}")
    ):
        result = apply_statistic(replace(call, name=f".{name}", args=[data], kwargs={}))
        result = with_taints(result, frozenset([TOTAL_FLAG] if name == "sum" else []))
    elif name:
        result = call_table_method(call.interpreter, ungrouped, name, [], {})
    else:
        result = _call_group_function(call, function, ungrouped)
    if isinstance(result, DataValue) and result.rows == data.rows:
        return replace(result, group_columns=frozenset(), view_of=None)
    taints = exclude_taints(collect_taints(result), ColumnTaint, PredictionTaint)
    return DataValue(data.rows, ungrouped.data_kind, name=data.name, taints=taints)


def _call_group_function(call: CallContext, function: AbstractValue | None, group: DataValue) -> AbstractValue:
    """Return the result of `function` on `group`, which represents each group of `call.data`."""
    if not isinstance(function, FunctionValue | ExternalValue | PartialValue):
        return group
    if isinstance(function, ExternalValue) and function.name in ("builtins.list", "numpy.array", "numpy.asarray"):
        return collapse_sequences(group, group.group_columns)
    # Without groups, pandas first tries the function on each element.
    with call.interpreter.enter_row_scope(call.data.data_kind == "column"):
        result = call_value(call.interpreter, function, [group], {})
    if LAST_ROW_FLAG not in result.taints:
        return result
    return replace(
        result, taints=result.taints - {LAST_ROW_FLAG} | create_period_taints(group, "last()", call.location)
    )


@register_effect("regroup")
def _apply_aggregation(call: CallContext) -> AbstractValue:
    """Interpret `agg` or a pivot, which returns a new table of statistics."""
    data = call.data
    if data.data_kind == "window":
        table = as_data(apply_statistic(call))
        for expression in collect_data(*call.args[1:]):  # Polars' aggregations of each window.
            table = with_column(table, expression.name, expression)
        return table
    fitted_taints = filter_taints(collect_taints(*call.other_arguments), FittedState)
    if data.data_kind == "aggregate" or fitted_taints:
        table = DataValue(
            create_row_set(),
            "table" if data.data_kind == "grouped" else "aggregate",
            taints=collect_taints(data) | fitted_taints,
        )
    else:
        table = as_data(
            apply_statistic(replace(call, args=[replace(data, data_kind="grouped"), *call.other_arguments], kwargs={}))
        )
    # The output names of named aggregations, by which they are selected after a join.
    names = [name for name, value in call.kwargs.items() if isinstance(value, SequenceValue) and value.is_tuple]
    names += [expression.name for expression in collect_data(*call.args[1:]) if expression.name]
    table = replace(table, column_taints={name: frozenset([ColumnTaint(name, table.schema_id)]) for name in names})
    return _mark_period_columns(call, table)


def _mark_period_columns(call: CallContext, table: DataValue) -> DataValue:
    """Return `table`, the result of `agg`, with a period's look-ahead on only those columns that have one."""
    outputs: dict[object, AbstractValue] = {value.name: value for value in collect_data(*call.args[1:])}
    outputs |= call.kwargs.items()
    for argument in call.args[1:]:
        outputs |= argument.entries if isinstance(argument, DictValue) else {}
    if call.label == "ohlc()":
        outputs = {name: ConstantValue(function) for name, function in _FUNCTION_BY_OHLC_COLUMN.items()}
    period_taints: dict[object, TaintSet] = {}
    for name, output in (outputs or {None: SequenceValue(list(call.args[1:]))}).items():
        if isinstance(output, DataValue):
            period_taints[name] = frozenset(list_temporal_taints(output.taints, "period"))
        elif functions := collect_strings(output):
            period_taints[name] = create_period_taints(call.data, f"{functions[-1]}()", call.location)
    own_taints = frozenset(list_temporal_taints(table.taints - call.data.taints, "period"))
    table = replace(table, taints=table.taints - own_taints)
    for name, taints in period_taints.items():
        if taints and isinstance(name, str):
            table.column_taints = table.column_taints | {name: get_column(table, name).taints - table.taints | taints}
        else:
            table.taints |= taints
    return table


@register_effect("group", "time-group")
def _apply_group(call: CallContext) -> AbstractValue:
    data = call.data
    if data.data_kind == "aggregate":
        return data
    keys = [*call.args[1:], *filter(None, [call.kwargs.get("by")])]
    group_columns = _get_group_columns(data, [call.interpreter.bind_expression(key, data) for key in keys])
    if call.effect == "time-group":
        label = call.get_constant("label") or (
            "right" if re.fullmatch(_END_LABELED_FREQUENCY, get_string(call.get_argument("rule", 1)) or "") else "left"
        )
        group_columns |= data.group_columns | {PERIOD_KEY} | ({END_LABEL_KEY} if label == "right" else set())
    return replace(data, data_kind="grouped", group_columns=group_columns, view_of=None)


def _get_group_columns(table: DataValue, keys: Sequence[AbstractValue]) -> frozenset[str]:
    """Return the source columns of the group-by `keys`, and PERIOD_KEY if one of them is a period."""
    columns = [get_column(table, name) for name in collect_strings(*keys)] + collect_data(*keys)
    is_period = any(PERIOD_FLAG in column.taints - table.taints for column in columns)
    return frozenset([PERIOD_KEY] if is_period else []).union(*map(get_source_columns, columns))


@register_effect("period")
def _apply_period(call: CallContext) -> AbstractValue:
    """Interpret the truncation of times to periods, as in `.dt.floor("h")` or `Grouper(freq="D")`."""
    data, unit = call.data, get_string(call.get_argument("freq", 1) or call.get_argument("every"))
    if call.label == "Grouper":
        is_end_labeled = call.get_constant("label") == "right" or re.fullmatch(_END_LABELED_FREQUENCY, unit or "")
        return create_aggregate(frozenset([] if is_end_labeled else [PERIOD_FLAG]))
    if call.label == "truncate()" and data.data_kind in ("table", "column", "unknown"):
        return apply_effect("take", call)  # In pandas, this selects a range of rows.
    if call.label == "offset_by()":
        return mark_time_offset(ast.Add(), with_taint(data.detach_view(), PERIOD_FLAG))
    if call.label == "strftime()":
        is_period = "%y" in (unit or "").lower() and "%S" not in (unit or "")
    else:
        is_period = not (call.label == "normalize()" and unit)  # With an argument, it normalizes Unicode text.
    return (
        with_taint(data.detach_view(), PERIOD_FLAG) if is_period and data.data_kind != "table" else data.detach_view()
    )


@register_effect("over")
def _apply_partition(call: CallContext) -> AbstractValue:
    """Interpret Polars' `over`, which evaluates the statistics and windows of its receiver within each group."""
    data, table = call.data, call.interpreter.context_table
    if table is None:
        return data.detach_view()
    keys = [*call.args[1:], *filter(None, [call.kwargs.get("partition_by")])]
    grouped = replace(data, rows=table.rows, group_columns=_get_group_columns(table, keys))
    taints = set(data.taints)
    for taint in data.taints - collect_taints(table):
        if isinstance(taint, FittedState | TemporalTaint):
            taints ^= {taint, replace(taint, group_columns=taint.group_columns | grouped.group_columns)}
        if isinstance(taint, FittedState) and data.data_kind == "aggregate":
            columns = frozenset(ColumnTaint(name, table.schema_id) for name in taint.columns)
            taints |= create_period_taints(replace(grouped, taints=columns), taint.name, taint.location)
    return replace(data, fitted_state=None, taints=frozenset(taints), view_of=None)
