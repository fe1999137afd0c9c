"""Call dispatch: to project code, to the effect handler of a call description, or to the model of unknown code."""

import ast
from collections.abc import Sequence

from msgspec.structs import replace

from leakcheck.flow.calls import find_library_descriptions
from leakcheck.flow.graph import ModelFit
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.code_values import ClassValue, FunctionValue
from leakcheck.flow.python.columns import widen_columns
from leakcheck.flow.python.completeness import infer_completeness
from leakcheck.flow.python.constants import get_equality_key
from leakcheck.flow.python.effects import apply_effect
from leakcheck.flow.python.frameworks import call_framework
from leakcheck.flow.python.functions import call_function, create_instance
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.operands import as_data, combine_row_wise
from leakcheck.flow.python.taints import DESCENDING_FLAG
from leakcheck.flow.python.traversal import collect_data, collect_taints, flatten_estimator, walk_values
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    ConstantValue,
    DataValue,
    EstimatorValue,
    ExternalValue,
    PartialValue,
    create_aggregate,
    create_unknown,
    has_data_kind,
    with_taints,
)
from leakcheck.flow.row_sets import TRAIN, get_sources, merge_row_sets, remove_subsets_by_method, restrict_rows
from leakcheck.flow.taints import NO_TAINTS
from leakcheck.spec.calls import CallDescription
lazy from leakcheck.flow.python.effects.builtins import BUILTIN_HANDLERS
lazy from leakcheck.flow.python.source_aggregations import track_aggregation
lazy from leakcheck.flow.python.table_writes import update_in_place
lazy from leakcheck.flow.python.time_terms import map_reads

# Most functions of these libraries are equivalent to a table method: np.mean(x) is x.mean().
_ARRAY_LIBRARIES = ("numpy", "pandas", "polars", "scipy", "statistics", "math", "torch", "tensorflow", "builtins")

_AGGREGATING_EFFECTS = ("statistic", "count", "spread", "extreme", "ranking", "regroup", "per-group")

# Each layer of a deep network adds one unknown split. Discarding the earlier ones causes no false overlap.
MAX_UNKNOWN_SPLITS = 16


def call_value(
    interpreter: Interpreter, callee: AbstractValue, args: Sequence[AbstractValue], kwargs: dict[str, AbstractValue]
) -> AbstractValue:
    """Interpret `callee(*args, **kwargs)`. A description under `calls` overrides a project function's body."""
    if type(callee) is ExternalValue:
        return _call_external(CallContext(interpreter, callee.name, args, kwargs))
    find_descriptions = interpreter.project_calls.find_project_function
    match callee:
        case FunctionValue() if not interpreter.spec.calls:
            return call_function(interpreter, callee, args, kwargs)
        case FunctionValue(node=ast.FunctionDef(name=name)) | ClassValue(name=name) if (
            descriptions := find_descriptions(name)
        ):
            if isinstance(callee, FunctionValue):
                interpreter.called_functions.add(callee.node)
            return _apply_description(CallContext(interpreter, name, args, kwargs), descriptions) or call_unknown(
                interpreter, args, kwargs
            )
        case FunctionValue():
            return call_function(interpreter, callee, args, kwargs)
        case ClassValue():
            return create_instance(interpreter, callee, args, kwargs)
        case PartialValue():
            return callee.call(args, kwargs)
        case EstimatorValue(effect="preprocessing" | "vocabulary") if args:  # An adapted Keras layer.
            return with_taints(as_data(args[0]).detach_view(), callee.fitted_taints)
    return call_unknown(interpreter, [*args, callee] if isinstance(callee, EstimatorValue) else args, kwargs)


def call_table_method(
    interpreter: Interpreter,
    data: AbstractValue,
    name: str,
    args: Sequence[AbstractValue],
    kwargs: dict[str, AbstractValue],
) -> AbstractValue:
    """Interpret `data.name(*args, **kwargs)` by its description, or else as unknown code."""
    if isinstance(data, DataValue) and data.lazy_expression:
        return create_aggregate()  # The whole expression is evaluated again once it has a table.
    call = CallContext(interpreter, f".{name}", [data, *args], kwargs)
    if result := _apply_description(call, interpreter.find_descriptions(call.name)):
        return result
    if has_data_kind(data, "item"):
        return combine_row_wise(call.args)
    return _propagate_through_unknown_call(interpreter, call.args, kwargs)


def call_unknown(
    interpreter: Interpreter, args: Sequence[AbstractValue], kwargs: dict[str, AbstractValue]
) -> AbstractValue:
    """Interpret a call of code that is neither in the project nor described."""
    if isinstance(interpreter.statement, ast.Expr) and interpreter.statement.value is interpreter.node:
        # A call whose result is discarded may mutate its table arguments.
        for data in args:
            if has_data_kind(data, "table"):
                data.schema_id, data.completeness = widen_columns(data).schema_id, {}
    return _propagate_through_unknown_call(interpreter, args, kwargs)


def _propagate_through_unknown_call(
    interpreter: Interpreter, args: Sequence[AbstractValue], kwargs: dict[str, AbstractValue]
) -> DataValue:
    """Assume that unknown code fits nothing, and returns a subset of the rows of its arguments."""
    values = [*args, *kwargs.values()]
    nested_values = list(walk_values(*values))
    for estimator in [value for value in nested_values if isinstance(value, EstimatorValue)]:
        if estimator.fit:
            if _can_score(interpreter, estimator.fit, values):
                interpreter.graph.escaped_fits.add(estimator.fit)
            interpreter.script.escaped_fits.append(estimator.fit)
        interpreter.script.passes_model_to_unknown_code |= any(
            isinstance(member, EstimatorValue) and (member.effect == "model" or member.fit is not None)
            for member in flatten_estimator(estimator)
        )
    all_data = [value for value in nested_values if isinstance(value, DataValue)]
    row_data = [data for data in all_data if data.can_have_rows]
    # It may also sort the rows, or bound their times.
    inputs = [
        map_reads(data, lambda taint: None if taint.read.kind == "row" else taint)
        for data in all_data
        if data.taints or data.column_taints
    ]
    taints = collect_taints(*map(widen_columns, inputs)) - {DESCENDING_FLAG} if inputs else NO_TAINTS
    if not row_data:
        return create_aggregate(taints) if taints else create_unknown()
    tables = [data for data in row_data if data.data_kind != "unknown" or data.taints] or row_data
    if all(data.data_kind == "item" for data in tables):
        return DataValue(tables[0].rows, "item", taints=taints)
    rows = merge_row_sets(data.rows for data in tables)
    if (
        sum(subset.split_operation.method == "unknown" for member in rows for subset in member.subsets)
        > MAX_UNKNOWN_SPLITS
    ):
        rows = remove_subsets_by_method(rows, "unknown")
    return DataValue(restrict_rows(rows, interpreter.create_split("unknown"), TRAIN), taints=taints)


def _can_score(interpreter: Interpreter, fit: ModelFit, arguments: Sequence[AbstractValue]) -> bool:
    """Return False if the program holds rows out from `fit`, and `arguments` include no rows but those of `fit`."""
    sources = get_sources(fit.rows) & interpreter.graph.split_sources
    return not sources or any(
        data.rows != fit.rows and (data.data_kind == "table" or sources & get_sources(data.rows))
        for data in collect_data(*arguments)
    )


def _call_external(call: CallContext) -> AbstractValue:
    is_overridden = call.interpreter.project_calls.find_by_name(call.name)
    return (None if is_overridden else call_framework(call)) or call_described(call)


def call_described(call: CallContext) -> AbstractValue:
    """Interpret a call of a library function by its description, or else as unknown code."""
    library, short_name = call.name.partition(".")[0], call.name.rpartition(".")[2]
    descriptions = call.interpreter.find_descriptions(call.name)
    if (
        not descriptions
        and library in ("builtins", "collections", "functools", "itertools", "types")
        and short_name in BUILTIN_HANDLERS
    ):
        return BUILTIN_HANDLERS[short_name](call)
    if not descriptions and library in _ARRAY_LIBRARIES:
        descriptions = find_library_descriptions(f".{short_name}")
    return _apply_description(call, descriptions) or call_unknown(call.interpreter, call.args, call.kwargs)


def _apply_description(call: CallContext, descriptions: Sequence[CallDescription]) -> AbstractValue | None:
    """Apply the effect of the first of `descriptions` that matches `call`, or return None if none does."""
    for description in descriptions:
        call = replace(call, parameter_names=description.takes, effect=description.does)
        if call.is_described_by(description):
            kwargs: dict[str, AbstractValue] = {}
            if description.assume:
                call.assumed_names = frozenset(description.assume.keys() - call.kwargs.keys())
                kwargs = {name: ConstantValue(value) for name, value in description.assume.items()}
            call.kwargs = kwargs | call.kwargs
            in_place = call.kwargs.pop("inplace", NONE_VALUE)
            result = apply_effect(description.does, call)
            if call.interpreter.spec.time and description.does in _AGGREGATING_EFFECTS:
                result = track_aggregation(call, result)
            if isinstance(result, DataValue) and (known := infer_completeness(call, result)) != result.completeness:
                result = replace(result, completeness=known)
            if (
                in_place is not NONE_VALUE
                and get_equality_key(in_place) == 1
                and isinstance(call.first_argument, DataValue)
                and isinstance(result, DataValue)
            ):
                update_in_place(call.interpreter, call.first_argument, result)
            return result
    return None
