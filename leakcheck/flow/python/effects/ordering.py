"""Effect handlers that sort, reverse, shuffle and sample rows."""

from msgspec.structs import replace

from leakcheck.flow.name_heuristics import is_date_name, is_time_like_name
from leakcheck.flow.python.call import CallContext, register_effect
from leakcheck.flow.python.code_values import FunctionValue
from leakcheck.flow.python.columns import attach_fitted_columns, get_column, get_source_columns, is_parsed_date
from leakcheck.flow.python.containers import get_loop_element
from leakcheck.flow.python.control_flow import interpret_loop
from leakcheck.flow.python.dispatch import call_value
from leakcheck.flow.python.model_selection import mark_scores_as_repeated, record_best_selection
from leakcheck.flow.python.operands import as_data
from leakcheck.flow.python.row_filters import get_sampling_method, reverse_rows, with_rows
from leakcheck.flow.python.taints import (
    DESCENDING_FLAG,
    RANKED_FLAG,
    ShuffleTaint,
    SortTaint,
    exclude_taints,
    filter_taints,
    list_temporal_taints,
)
from leakcheck.flow.python.traversal import collect_strings, collect_taints
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    ColumnNamesValue,
    ConstantValue,
    DataValue,
    DictValue,
    SequenceValue,
    create_aggregate,
    with_taints,
)
from leakcheck.flow.row_sets import TEST, create_row_set, restrict_rows
from leakcheck.flow.taints import NO_TAINTS, FittedState, TemporalTaint


@register_effect("reorder")
def _apply_reorder(call: CallContext) -> AbstractValue:
    """Interpret `reverse`, or `sort_index`, which sorts by time if the rows are indexed by it."""
    data = call.data
    if call.is_across_columns:
        return data.detach_view()
    if "reverse" in call.name or "flip" in call.name:
        return reverse_rows(data.detach_view())
    data = replace(data, taints=data.taints - {DESCENDING_FLAG}, view_of=None)
    return reverse_rows(data) if call.get_constant("ascending") is False else data


@register_effect("sample")
def _apply_sample(call: CallContext) -> AbstractValue:
    data = call.data
    if not data.can_have_rows or isinstance(call.first_argument, ConstantValue):
        data = DataValue(create_row_set(), "positions")
    if 1 in (call.get_constant("frac"), call.get_constant("fraction")):
        return _mark_shuffled(data)
    seed = call.get_constant("random_state")
    method = get_sampling_method(data)
    split_operation = call.interpreter.create_split(
        method,
        ("sample", data.rows, seed) if seed is not None else None,
        columns=get_source_columns(data) if method == "group" else frozenset(),
    )
    return _mark_shuffled(with_rows(data, restrict_rows(data.rows, split_operation, TEST)))


@register_effect("shuffle")
def _apply_shuffle(call: CallContext) -> AbstractValue:
    if isinstance(call.first_argument, ConstantValue) or call.data.data_kind in ("length", "aggregate"):
        return _mark_shuffled(DataValue(create_row_set(), "positions"))
    # The other arguments of a method, such as a buffer size, are not data.
    arrays = [] if call.name.startswith(".") else call.args
    shuffled: list[AbstractValue] = [_mark_shuffled(as_data(arg)) for arg in arrays or [call.first_argument]]
    return shuffled[0] if len(shuffled) == 1 else SequenceValue(shuffled)


def _mark_shuffled(data: DataValue) -> DataValue:
    return with_rows(replace(data, taints=data.taints - {DESCENDING_FLAG}), data.rows, frozenset([ShuffleTaint()]))


@register_effect("sort", "index")
def _apply_sort(call: CallContext) -> AbstractValue:
    first_argument, key = call.first_argument, call.kwargs.get("key")
    if isinstance(first_argument, ColumnNamesValue):
        if isinstance(key, FunctionValue):
            return with_taints(first_argument, filter_taints(evaluate_sort_keys(call, key).taints, FittedState))
        return first_argument
    names = collect_strings(*call.other_arguments)
    data = attach_fitted_columns(call.data, names)
    keys = [get_column(data, name) for name in names[:1]] or [data]
    if (
        key is None
        and isinstance(first_argument, SequenceValue)
        and isinstance(record := get_loop_element(first_argument), SequenceValue)
    ):
        keys = [as_data(item) for item in record.items[:1]]
    elif isinstance(key, FunctionValue):
        keys = [evaluate_sort_keys(call, key)]
    # A list with literal numbers, such as candidate thresholds, is not a list of scores.
    is_grid = (
        key is None
        and isinstance(first_argument, SequenceValue)
        and any(isinstance(item, ConstantValue) and isinstance(item.value, float) for item in first_argument.items)
    )
    sort_taints = (
        record_best_selection(call.interpreter, collect_taints(*keys), call.location)
        if call.effect == "sort" and not is_grid
        else NO_TAINTS
    )
    if isinstance(first_argument, SequenceValue | DictValue):
        items = (
            first_argument.items if isinstance(first_argument, SequenceValue) else [get_loop_element(first_argument)]
        )
        return SequenceValue(
            list(items),
            is_exact=False,
            taints=first_argument.taints
            | sort_taints
            | filter_taints(collect_taints(*keys), FittedState)
            | {RANKED_FLAG},
        )
    if data.data_kind == "aggregate":
        ranking_taints = sort_taints | filter_taints(collect_taints(*keys), FittedState) | {RANKED_FLAG}
        return with_taints(data, ranking_taints if call.effect == "sort" else NO_TAINTS)
    date_taints = list_temporal_taints(collect_taints(*keys[: len(names)]) - data.taints, "dated")
    if date_taints or any(map(is_time_like_name, names)):
        sort_taints |= {TemporalTaint("ordered", call.label, call.location)}
    if call.effect == "index":
        return replace(
            data,
            column_taints={**data.column_taints, **dict.fromkeys(names, NO_TAINTS)},
            taints=data.taints | sort_taints,
        )
    taints = exclude_taints(data.taints, ShuffleTaint, SortTaint) - {DESCENDING_FLAG} | sort_taints
    if names and data.data_kind == "table":
        taints |= {SortTaint(tuple(collect_strings(call.get_argument("by", 1) or NONE_VALUE, *call.args[2:]) or names))}
    if _is_sorted_by_descending_time(call, names):
        taints |= {DESCENDING_FLAG}
    return replace(data, stacked_row_sets=(), taints=taints, view_of=None)


def _is_sorted_by_descending_time(call: CallContext, names: list[str]) -> bool:
    """Return whether the first of the sort keys `names` that is a time is sorted in descending order."""
    spec = call.interpreter.spec
    times = {spec.time, *(source.time for source in spec.sources.values())}
    # A name such as `days_since_order` or `time_spent` is a duration, which may decrease with time.
    indices = [
        index
        for index, name in enumerate(names)
        if name in times or is_date_name(name) or name.endswith("_at") or is_parsed_date(call.data, name)
    ]
    parameter = "descending" if "descending" in call.kwargs else "ascending"
    order = call.kwargs.get(parameter)
    if not indices or order is None:
        return False
    if isinstance(order, SequenceValue):
        order = order.items[indices[0]] if indices[0] < len(order.items) else None
    return isinstance(order, ConstantValue) and bool(order.value) == (parameter == "descending")


def evaluate_sort_keys(call: CallContext, key: FunctionValue) -> DataValue:
    """Call the `key` function of a sort or a maximum on every element, and return an aggregate of the results."""
    interpreter, node, results = call.interpreter, call.interpreter.node, []
    evaluation_count = len(interpreter.graph.evaluations)
    interpret_loop(
        interpreter, call.first_argument, lambda element: results.append(call_value(interpreter, key, [element], {}))
    )
    interpreter.node = node
    taints = collect_taints(*results)
    return create_aggregate(
        mark_scores_as_repeated(taints) if len(interpreter.graph.evaluations) > evaluation_count else taints
    )
