"""Effect handlers for state that is fitted without a `fit` call: means, quantiles, counts and extremes."""

import ast

from msgspec.structs import replace

from leakcheck.findings import Severity
from leakcheck.flow.name_heuristics import is_calendar_field_name, is_date_name, is_identifier_name, is_size_name
from leakcheck.flow.python.call import CallContext, register_effect
from leakcheck.flow.python.code_values import FunctionValue
from leakcheck.flow.python.columns import get_source_columns, is_parsed_date
from leakcheck.flow.python.containers import get_loop_element
from leakcheck.flow.python.effects.models import apply_metric
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.manual_scores import is_scoring_reduction, record_residual_score, record_row_count_score
from leakcheck.flow.python.model_selection import (
    create_prediction_statistics,
    is_running_extremum,
    mark_scores_as_repeated,
    record_best_selection,
)
from leakcheck.flow.python.operands import as_data, combine_row_wise
from leakcheck.flow.python.periods import create_period_taints
from leakcheck.flow.python.taints import (
    FOLD_STD_FLAG,
    MISSING_COUNT_FLAG,
    MISSING_MASK_FLAG,
    RANKED_FLAG,
    ColumnTaint,
    LoopVariableTaint,
    PredictionTaint,
    ScoreTaint,
    VectorTaint,
    exclude_taints,
    filter_taints,
    get_guards,
    mark_columns_inexact,
)
from leakcheck.flow.python.traversal import collect_data, collect_strings, collect_taints
from leakcheck.flow.python.values import (
    AbstractValue,
    ColumnNamesValue,
    DataKind,
    DataValue,
    DictValue,
    SequenceValue,
    create_aggregate,
    has_data_kind,
    with_taint,
    with_taints,
)
from leakcheck.flow.row_sets import create_row_set
from leakcheck.flow.taints import NO_TAINTS, FittedState, FittedStateKind, ModelSelection, get_next_id, list_taints
lazy from leakcheck.flow.python.effects.ordering import evaluate_sort_keys


@register_effect("statistic", "count")
def apply_statistic(call: CallContext) -> AbstractValue:
    """Interpret a reduction. Across rows it creates a fitted state, and over residuals it is a metric."""
    data = call.data
    if data.data_kind == "window":
        return replace(data, data_kind=data.ungrouped_kind, taints=mark_columns_inexact(data.taints))
    if is_scoring_reduction(data, call.is_across_columns) and (score := record_residual_score(call.interpreter, data)):
        return with_taints(score, create_prediction_statistics(call.interpreter, data))
    if call.name == ".count" and (score := record_row_count_score(call.interpreter, data)):
        return score
    if _is_within_one_row(call):
        data = replace(data, data_kind="item")
    elif operands := _list_elementwise_operands(call):
        return combine_row_wise(operands)
    is_within_rows = data.data_kind == "item" or (call.is_across_columns and data.data_kind != "aggregate")
    if is_within_rows and data.data_kind != "grouped":
        data_kind: DataKind = data.data_kind if data.data_kind in ("mask", "item") else "column"
        return replace(
            data,
            data_kind=data_kind,
            column_taints={},
            schema_id=get_next_id(),
            name=None,
            taints=mark_columns_inexact(exclude_taints(collect_taints(data), VectorTaint)),
            view_of=None,
        )
    propagated_taints = filter_taints(
        data.taints, FittedState, ScoreTaint, ModelSelection, LoopVariableTaint
    ) | filter_taints(collect_taints(data), ScoreTaint)
    propagated_taints |= create_prediction_statistics(call.interpreter, data)
    if not _is_fitted_statistic(call, data):
        propagated_taints |= {MISSING_COUNT_FLAG} if MISSING_MASK_FLAG in data.taints else NO_TAINTS
        return create_aggregate(propagated_taints | (data.taints & {RANKED_FLAG, MISSING_COUNT_FLAG}))
    fitted_state = _create_fitted_state(call, data)
    # Group statistics are a new table, which may itself be used as the dataset.
    data_kind = "table" if data.data_kind == "grouped" else "aggregate"
    return DataValue(
        create_row_set(),
        data_kind,
        name=data.name,
        fitted_state=fitted_state,
        taints=propagated_taints | {fitted_state} | create_period_taints(data, call.label, call.location),
    )


def _is_within_one_row(call: CallContext) -> bool:
    """Return whether code that runs once per row reduces a list of that row's values, as in `sum([row.a, row.b])`."""
    if not (call.interpreter.is_per_row and isinstance(call.first_argument, SequenceValue)):
        return False
    data_kinds = {data.data_kind for data in collect_data(call.first_argument) if data.can_have_rows}
    return bool(data_kinds) and data_kinds <= {"item", "mask"}


def _list_elementwise_operands(call: CallContext) -> list[DataValue]:
    """Return the columns that `sum([a, b])` or `mean([a, b], axis=0)` combines row by row, or else an empty list."""
    is_along_list = call.name == "builtins.sum" or call.get_constant("axis") == 0
    if not (is_along_list and isinstance(call.first_argument, SequenceValue)):
        return []
    operands = collect_data(call.first_argument)
    is_aligned = all(data.data_kind in ("column", "mask") and data.rows == operands[0].rows for data in operands)
    return operands if is_aligned else []


def _is_fitted_statistic(call: CallContext, data: DataValue) -> bool:
    """Return whether the statistic leaks row values. Counts of missing or distinct values are only structural."""
    if data.data_kind in ("aggregate", "length", "counter", "negative", "empty", "keys", "positions"):
        return False
    if data.data_kind == "grouped":  # A group's minimum date precedes all its rows, unlike its maximum.
        return not (call.label == "min()" and _is_date_column(data))
    if call.effect == "extreme" and (is_calendar_field_name(data.name or "") or _is_assigned_to_size(call.interpreter)):
        return False
    return not (call.effect == "count" or MISSING_MASK_FLAG in data.taints or _is_date_column(data))


def _is_assigned_to_size(interpreter: Interpreter) -> bool:
    """Return whether the current statement computes a size, as `max_len = lengths.max()` does."""
    match interpreter.statement:
        case ast.Assign(targets=[ast.Name(id=name)]):
            return is_size_name(name)
    return False


def _is_date_column(data: DataValue) -> bool:
    """Return whether `data` is a date column. Its range only fixes the calendar, which is known in advance."""
    return is_parsed_date(data, data.name) or is_date_name(data.name or "")


def _create_fitted_state(call: CallContext, data: DataValue, kind: FittedStateKind = "preprocessing") -> FittedState:
    related_columns = [
        argument for argument in collect_data(*call.other_arguments) if argument.data_kind in ("column", "unknown")
    ]
    columns = data.group_columns.union(
        *map(get_source_columns, [data, *related_columns]), collect_strings(*call.other_arguments)
    )
    for other in call.other_arguments:
        if isinstance(other, DictValue):
            columns |= {key for key in other.entries if isinstance(key, str)}
    if data.data_kind == "grouped" and not any(isinstance(other, DictValue) for other in call.other_arguments):
        columns |= {
            taint.name for taint in list_taints(collect_taints(data), ColumnTaint) if taint.schema_id != data.schema_id
        }
    # An axis whose value is unknown may be that of the columns.
    is_axis_unknown = has_data_kind(call.kwargs.get("axis"), "unknown", "aggregate", "item")
    max_severity: Severity = "note" if is_axis_unknown or _is_reshape(call) else "error"
    guards = get_guards(call.interpreter.conditions)
    return FittedState(
        kind, call.label, call.location, data.rows, columns, data.group_columns, max_severity, guards=guards
    )


def _is_reshape(call: CallContext) -> bool:
    """Return whether `call` pivots to one row per entity, so that each cell may come from a single row."""
    return call.label.startswith("pivot") and any(map(is_identifier_name, collect_strings(*call.other_arguments)))


@register_effect("ranking")
def _apply_ranking(call: CallContext) -> AbstractValue:
    return with_taint(apply_statistic(call), RANKED_FLAG)


@register_effect("cross-table")
def _apply_cross_table(call: CallContext) -> AbstractValue:
    """Interpret a contingency table. One of predictions against targets is a confusion matrix, and so a metric."""
    return apply_metric(call) if list_taints(collect_taints(*call.args), PredictionTaint) else apply_statistic(call)


@register_effect("spread")
def _apply_dispersion(call: CallContext) -> AbstractValue:
    result = apply_statistic(call)
    return with_taint(result, FOLD_STD_FLAG) if _contains_fold_scores(call.data) else result


@register_effect("standard-error")
def _apply_standard_error(call: CallContext) -> AbstractValue:
    if _contains_fold_scores(call.data):
        call.interpreter.graph.standard_error_locations.append(call.location)
    return apply_statistic(call)


def _contains_fold_scores(data: DataValue) -> bool:
    return any(
        taint.evaluation.split_operation and taint.evaluation.split_operation.is_cross_validation
        for taint in list_taints(collect_taints(data), ScoreTaint)
    )


@register_effect("extreme", "best-place")
def _apply_extremum(call: CallContext) -> AbstractValue:
    """Interpret `min`, `max`, `argmin` or `argmax`, which over scores is a model selection."""
    interpreter, first_argument, key = call.interpreter, call.first_argument, call.kwargs.get("key")
    is_variadic = call.name.startswith("builtins.") and len(call.args) > 1
    candidates = SequenceValue(list(call.args)) if is_variadic else first_argument
    if isinstance(key, FunctionValue):
        candidates = evaluate_sort_keys(call, key)
    returns_value = call.effect == "extreme" and not key and not isinstance(first_argument, DictValue)
    score_taints = NO_TAINTS if returns_value and _is_display_argument(interpreter) else collect_taints(candidates)
    if is_variadic and is_running_extremum(interpreter):
        score_taints = mark_scores_as_repeated(score_taints)
    selection = record_best_selection(
        interpreter, score_taints, interpreter.get_location(), is_score_read=returns_value, is_score_only=returns_value
    )
    if is_variadic:
        return with_taints(combine_row_wise(call.args), selection)
    if isinstance(first_argument, DictValue | ColumnNamesValue) or (key and not isinstance(first_argument, DataValue)):
        return with_taints(
            get_loop_element(first_argument),
            selection | filter_taints(collect_taints(first_argument, candidates), FittedState),
        )
    result = apply_statistic(call)
    if as_data(result).data_kind == "aggregate":
        return with_taints(result, selection | {RANKED_FLAG})
    return with_taints(result, selection)


def _is_display_argument(interpreter: Interpreter) -> bool:
    """Return whether the value is only passed to a method statement, as in `ax.set_ylim(0, max(scores))`."""
    match interpreter.statement:
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr=name)) as outer_call):
            return outer_call is not interpreter.node and name not in ("append", "info", "write")
    return False


@register_effect("importance")
def _apply_importance(call: CallContext) -> AbstractValue:
    fitted_state = _create_fitted_state(call, call.data, "supervised-step")
    return create_aggregate(frozenset([fitted_state]))
