"""Effect handlers for the column expressions of Polars and pandas, such as `col("a")` and selectors."""

from msgspec.structs import replace

from leakcheck.flow.python.call import CallContext, register_effect
from leakcheck.flow.python.columns import get_column, select_columns, widen_columns
from leakcheck.flow.python.constants import get_string
from leakcheck.flow.python.taints import mark_columns_inexact
from leakcheck.flow.python.traversal import collect_data, collect_strings, collect_taints
from leakcheck.flow.python.values import (
    UNKNOWN_SUBSTRING,
    AbstractValue,
    ColumnNamesValue,
    DataValue,
    SequenceValue,
    create_aggregate,
)

_NAME_PATTERNS = {"by_name()": "{name}", "starts_with()": "{name}{any}", "ends_with()": "{any}{name}"}


@register_effect("column")
def _apply_column(call: CallContext) -> AbstractValue:
    """Interpret `pl.col("a")`, or the construction of a Series."""
    context_table, first_argument = call.interpreter.context_table, call.get_argument("X", 0)
    if context_table and not isinstance(first_argument, DataValue):
        if any(name.startswith("^") for name in collect_strings(*call.args)):  # A regular expression.
            return widen_columns(context_table)
        return select_columns(
            context_table,
            SequenceValue(list(call.args))
            if len(call.args) > 1
            else first_argument or ColumnNamesValue(is_complete=True),
        )
    if call.label[0].islower():
        call.interpreter.frames[-1].unbound_column_count += 1
    data = call.data if first_argument else create_aggregate()
    return replace(data, name=get_string(call.get_argument("name")) or data.name, view_of=None)


@register_effect("selector")
def _apply_selector(call: CallContext) -> AbstractValue:
    """Interpret a Polars selector, such as `numeric()`, which selects an unknown subset of the columns."""
    table, names = call.interpreter.context_table, collect_strings(*call.args)
    if table is None:
        return _defer_expression(call)
    # The result of an expression replaces the selected columns, so it is named by their pattern.
    pattern = _NAME_PATTERNS.get(call.label) if len(names) == 1 else None
    selected = select_columns(table, SequenceValue(list(call.args))) if call.label == "by_name()" else table
    return replace(widen_columns(selected), name=pattern and pattern.format(name=names[0], any=UNKNOWN_SUBSTRING))


@register_effect("horizontal")
def _apply_horizontal(call: CallContext) -> AbstractValue:
    """Interpret a function of several columns of each row, such as `sum_horizontal("a", "b")`."""
    table, inputs = call.interpreter.context_table, [*call.args, *filter(None, [call.kwargs.get("exprs")])]
    columns = [data for data in collect_data(*inputs) if data.can_have_rows]
    if table:
        columns += [get_column(table, name) for name in collect_strings(*inputs)]
    if not columns:
        return (
            create_aggregate()
            if table or not collect_strings(*inputs) + collect_data(*inputs)
            else _defer_expression(call)
        )
    taints = mark_columns_inexact(collect_taints(*columns, *inputs))
    return DataValue(columns[0].rows, "column", name=columns[0].name, taints=taints)


@register_effect("affix")
def _apply_affix(call: CallContext) -> AbstractValue:
    """Interpret the addition of a prefix or a suffix to column names."""
    data, affix = call.data, get_string(next(iter(call.other_arguments), None)) or UNKNOWN_SUBSTRING
    if not (call.interpreter.context_table or data.name or data.fitted_state):
        return data.detach_view()
    name = data.name or UNKNOWN_SUBSTRING
    return replace(data, name=affix + name if "prefix" in call.name else name + affix, view_of=None)


def _defer_expression(call: CallContext) -> DataValue:
    """Return a placeholder for an expression that has no table yet. The interpreter evaluates it again with one."""
    call.interpreter.frames[-1].unbound_column_count += 1
    return create_aggregate()
