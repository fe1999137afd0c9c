"""Follows the rows of the spec's `sources` through the aggregations of pandas and Polars."""

from msgspec.structs import replace

from leakcheck.flow.feature_tables import FeatureTable
from leakcheck.flow.point_in_time.classification import classify_taint
from leakcheck.flow.point_in_time.reads import OTHER_ROW_TIME, ReadTaint, get_event_variable
from leakcheck.flow.point_in_time.sources import list_exempt_names, list_label_names
from leakcheck.flow.point_in_time.terms import Term, Variable
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.columns import get_column
from leakcheck.flow.python.constants import get_string
from leakcheck.flow.python.source_joins import create_wildcard_name
from leakcheck.flow.python.taints import ColumnTaint
from leakcheck.flow.python.time_terms import define_time_column, get_condition, get_term, map_reads, restrict_read
from leakcheck.flow.python.traversal import collect_data, collect_strings, collect_taints
from leakcheck.flow.python.values import NONE_VALUE, UNKNOWN_SUBSTRING, AbstractValue, DataValue, SequenceValue
from leakcheck.flow.taints import NO_TAINTS, TaintSet, list_taints


def rename_statistic(series: DataValue, name: str) -> DataValue:
    """Return `series`, a statistic per group, with its reads in the column `name` instead of in any column."""
    keys = [
        key
        for key, taints in series.column_taints.items()
        if UNKNOWN_SUBSTRING in key and list_taints(taints, ReadTaint)
    ]
    if len(keys) != 1:
        return series
    columns = {key: taints for key, taints in series.column_taints.items() if key not in keys}
    reads = frozenset(replace(taint, feature=name) for taint in list_taints(series.column_taints[keys[0]], ReadTaint))
    return replace(series, column_taints=columns | {name: reads | {ColumnTaint(name, series.schema_id)}})


def describe_written_table(call: CallContext, table: DataValue) -> FeatureTable | None:
    """Return the future reads of the aggregates in `table`, if it has the `time` column and reads a source."""
    spec = call.interpreter.spec
    if spec.time not in table.column_taints or not list_taints(collect_taints(table), ReadTaint):
        return None
    target_reads = {taint.read for taint in list_taints(table.column_taints.get(spec.target or "", ()), ReadTaint)}
    exempt_names = list_exempt_names(spec)
    # A row that is not aggregated yet may still be filtered by the code that reads the file.
    future_reads = [
        classify_taint(taint, spec)
        for name, taints in table.column_taints.items()
        for taint in list_taints(taints, ReadTaint)
        if name.lower() not in exempt_names and taint.read.kind != "row"
        if taint.feature or taint.read not in target_reads
    ]
    return FeatureTable(call.location, {call.interpreter.script.path}, list(filter(None, future_reads)))


def track_aggregation(call: CallContext, result: AbstractValue) -> AbstractValue:
    """Return `result`, a statistic of the rows of `call.data`, with the reads of those rows."""
    interpreter, data = call.interpreter, call.data
    if not isinstance(result, DataValue) or data.data_kind in ("window", "item"):
        return result
    if result.rows == data.rows:
        return _track_group_transform(call, result) if call.effect == "per-group" else result
    if not list_taints(collect_taints(data, *call.other_arguments), ReadTaint):
        return result
    if data.data_kind != "grouped" and not interpreter.context_table:
        # `value_counts` and a pivot group by themselves. Any other statistic of a whole table is preprocessing.
        keys = (
            {data.name or ""}
            if call.effect == "ranking"
            else set(collect_strings(call.get_argument("index") or NONE_VALUE))
        )
        if list_label_names(interpreter.spec).isdisjoint(map(str.lower, keys)):
            return result
        data = replace(data, data_kind="grouped", group_columns=frozenset(keys))
        call = replace(call, args=[data], kwargs={})
    result = map_reads(result, lambda taint: None)
    if interpreter.context_table and call.effect != "regroup":  # A Polars expression.
        return replace(result, taints=result.taints | _aggregate_reads(call, data, call.label, data.name or ""))
    inputs: dict[str, AbstractValue] = {}
    for name, value in [*((value.name, value) for value in collect_data(*call.args[1:])), *call.kwargs.items()]:
        if name and isinstance(value, SequenceValue) and (strings := collect_strings(value)):
            inputs[name] = _select_input(data, strings[0], _is_custom_function(value.items[1:]))
        elif name and isinstance(value, DataValue):
            inputs[name] = value if list_taints(value.taints, ReadTaint) else data
    columns = {
        name: _aggregate_reads(call, value, _get_function_name(call, name), name) for name, value in inputs.items()
    }
    if not inputs:
        columns = {create_wildcard_name(): _aggregate_reads(call, data, call.label)}
        columns |= dict.fromkeys(data.group_columns, NO_TAINTS)
    columns = {
        name: taints | (result.column_taints.get(name, NO_TAINTS) if name in inputs else _get_own_taints(result, name))
        for name, taints in columns.items()
    }
    return replace(result, column_taints=result.column_taints | columns)


def _track_group_transform(call: CallContext, result: DataValue) -> DataValue:
    """Return `result` with the reads of a statistic, such as `transform("sum")`, that each row of a group receives."""
    function = get_string(call.get_argument("func", 1))
    if function is None or list_taints(result.taints, ReadTaint):
        return result
    reads = set()
    for taint in list_taints(_aggregate_reads(call, call.data, f"{function}()"), ReadTaint):
        # A later bound on one row's time does not bound the others of its group, unless the group is of one time.
        source = taint.read.scan.source
        if source and call.data.group_columns <= {*source.key.source_columns, call.interpreter.spec.time}:
            reads.add(replace(taint, terms=frozenset((name, Term(OTHER_ROW_TIME)) for name, _ in taint.terms)))
    return replace(result, taints=result.taints.union(reads))


def _get_own_taints(table: DataValue, name: str) -> TaintSet:
    return NO_TAINTS if UNKNOWN_SUBSTRING in name else get_column(table, name).taints - table.taints


def _select_input(data: DataValue, name: str, is_custom: bool) -> AbstractValue:
    """Return the column that a named aggregation reads. A function of the project may filter it."""
    column = get_column(data, name)
    return map_reads(
        column, lambda taint: None if is_custom and taint.read.kind == "row" and taint.is_attached else taint
    )


def _is_custom_function(functions: list[AbstractValue]) -> bool:
    return bool(functions) and not collect_strings(*functions)


def _get_function_name(call: CallContext, name: str) -> str:
    """Return the label of the function of the named aggregation `name`."""
    return "".join(collect_strings(call.kwargs.get(name, NONE_VALUE))[1:]) + "()"


def _aggregate_reads(call: CallContext, value: AbstractValue, function: str, feature: str = "") -> TaintSet:
    """Return the reads of `function` of `value`, per group of `call.data`."""
    interpreter, data = call.interpreter, call.data
    facts = get_condition(value).facts_if_true | define_time_column(interpreter, data)
    time_name, reads = (interpreter.spec.time or "").lower(), set()
    group_names = {name.lower() for name in data.group_columns}
    input_name = get_term(interpreter, value).variables
    for taint in list_taints(collect_taints(value), ReadTaint):
        event_name = get_event_variable(taint.read.scan).name
        if taint.read.kind == "row":
            # A source that has the time column without a join holds the predicted rows themselves.
            if not taint.is_attached and not taint.read.is_location_final and time_name in group_names:
                continue
            is_earliest = function == "min()" and Variable(event_name) in input_name
            is_joined = taint.read.is_location_final
            location = taint.read.location if is_joined else call.location
            kind = "earliest" if is_earliest else "aggregate"
            read = replace(taint.read, kind=kind, location=location, is_location_final=True)
            taint = restrict_read(interpreter, replace(taint, read=read, is_attached=True, feature=feature), facts)
            # Later filters see only the keys of the groups, among which the rows' time may be.
            if event_name == time_name and time_name not in group_names and not is_joined:
                taint = replace(taint, terms=frozenset())
        reads.add(taint)
    return frozenset(reads)
