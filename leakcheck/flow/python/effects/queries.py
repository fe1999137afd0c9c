"""Effect handlers for the SQL that a script runs, and for the durations in its time arithmetic."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from leakcheck.core.file_discovery import SETTINGS_SUFFIXES, SQL_SUFFIX, to_absolute_path
from leakcheck.findings import Location
from leakcheck.flow.point_in_time.classification import classify_read
from leakcheck.flow.point_in_time.reads import ReadTaint, RowRead
from leakcheck.flow.python.call import CallContext, register_effect
from leakcheck.flow.python.constants import get_string
from leakcheck.flow.python.dispatch import call_unknown
from leakcheck.flow.python.effects import apply_effect
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.taints import ColumnTaint, GapTaint
from leakcheck.flow.python.traversal import collect_taints
from leakcheck.flow.python.values import (
    UNKNOWN_SUBSTRING,
    AbstractValue,
    ConstantValue,
    DataValue,
    create_unknown,
    has_data_kind,
)
from leakcheck.flow.row_sets import create_row_set
from leakcheck.flow.taints import TaintSet, get_next_id, list_taints
lazy from leakcheck.flow.python.frameworks.stores import read_database_table
lazy from leakcheck.flow.python.source_joins import create_wildcard_name
lazy from leakcheck.flow.sql.catalog import describe_error
lazy from leakcheck.flow.sql.outputs import QueryOutput
lazy from leakcheck.flow.sql.text import UNKNOWN_IDENTIFIER, SqlError

_QUERY_PATTERN = r"(?is)\bselect\b.*\bfrom\b|^\s*+from\s++[\w'\"]"
_CLAUSE_START = r"(?i)(?<=\S) (?=(?:from|join|where|and) )"
# The steps that are charged per character of SQL, at the ratio of their running times.
_STEPS_PER_CHARACTER = 0.25


@register_effect("query")
def _apply_query(call: CallContext) -> AbstractValue:
    """Interpret a call that takes SQL. `DataFrame.query` has the same name, and takes a filter instead."""
    if ".read_" in call.name and (stored := read_database_table(call.interpreter, call.first_argument)):
        return stored
    texts = filter(None, map(get_string, call.all_arguments))
    text = next((text for text in texts if "from" in text.lower() and re.search(_QUERY_PATTERN, text)), None)
    if text is None:
        if call.name.endswith(".query"):
            return apply_effect("take", call)
        is_reader = call.name.rpartition(".")[2].startswith("read_")
        return apply_effect("read", call) if is_reader else call_unknown(call.interpreter, call.args, call.kwargs)
    interpreter = call.interpreter
    # Reads of one text return the same rows, as reads of one file do.
    table = apply_effect("read", call) if "read_" in call.name else DataValue(create_row_set(), "table")
    assert isinstance(table, DataValue)
    table = replace(table, container_type="frame")
    # Without the spec's `time`, only a window can be shown to read later rows.
    if interpreter.spec.time or re.search(r"(?i)\bover\b", text):
        interpreter.charge_steps(int(len(text) * _STEPS_PER_CHARACTER))
        table = _run_query(call, text, table)
    interpreter.last_query_result = table
    return table


@register_effect("fetch")
def _apply_fetch(call: CallContext) -> AbstractValue:
    """Return the rows of a query's result, or of a cursor, which holds those of the last query."""
    if has_data_kind(call.first_argument, "table"):
        return call.first_argument.detach_view()
    result = call.interpreter.last_query_result
    return result.detach_view() if result else call_unknown(call.interpreter, call.args, call.kwargs)


@register_effect("view")
def _apply_view(call: CallContext) -> AbstractValue:
    """Name the result of a query, so that later queries can read it."""
    names = list(filter(None, map(get_string, call.all_arguments)))
    for table in call.all_arguments:
        if names and isinstance(table, DataValue):
            _bind_table(call.interpreter, names[0], table)
    return create_unknown()


@register_effect("text")
def _apply_text(call: CallContext) -> AbstractValue:
    """Return the text of an SQL file, relative to the script, the project root or the working directory."""
    interpreter, name = call.interpreter, get_string(call.first_argument) or ""
    if name.endswith(SETTINGS_SUFFIXES):  # Its parser receives the path, as it does for an open file.
        return call.first_argument
    if name.endswith(SQL_SUFFIX):
        name = name.rpartition(UNKNOWN_SUBSTRING)[2].lstrip("/") if UNKNOWN_SUBSTRING in name else name
        directories = [Path(interpreter.frames[-1].cell.path).parent, interpreter.queries.root, Path()]
        for directory in directories:
            if cells := interpreter.queries.reader.read_cells(to_absolute_path(directory / name)):
                interpreter.text_lines.append((cells[0], 1, len(cells[0].lines)))
                interpreter.script.source_paths.add(cells[0].path)
                return ConstantValue("\n".join(cells[0].lines))
    return call_unknown(interpreter, call.args, call.kwargs)


def _run_query(call: CallContext, text: str, table: DataValue) -> DataValue:
    interpreter, queries = call.interpreter, call.interpreter.queries
    is_listed = to_absolute_path(Path(interpreter.script.path)) in queries.listed_paths
    # Adjacent literals form one line of SQL. Each clause gets a line of its own, to be found in its literal.
    text = "\n".join(
        line if re.search("--|#|//", line) else re.sub(_CLAUSE_START, "\n", line) for line in text.split("\n")
    )
    locate_line = cache(_create_line_locator(interpreter, text, call.location))
    for name in dict.fromkeys(re.findall(r"(?i)\b(?:from|join)\s++(\w+)", text)):  # DuckDB reads variables as tables.
        scope = next((scope for scope in interpreter.scope.iter_scopes() if name in scope.variables), None)
        if scope and "read_" not in call.name and isinstance(value := scope.variables[name], DataValue):
            _bind_table(interpreter, name, value)
    try:
        statements = queries.catalog.add_text(text.replace(UNKNOWN_SUBSTRING, UNKNOWN_IDENTIFIER), locate_line)
        if is_listed:
            queries.script_statements += statements
        if not statements or statements[-1].table:
            return table
        output = queries.catalog.evaluate_statement(statements[-1])
    except SqlError as error:
        if not interpreter.spec.time:
            return table
        # A query that is assembled at run time may be valid.
        gap = describe_error(error, call.location, None if UNKNOWN_SUBSTRING in text else "warning")
        interpreter.gaps += [gap] if is_listed else []
        return replace(table, taints=table.taints | {GapTaint(gap)})
    table = _convert_output(interpreter, output, table)
    queries.record_result(
        table.schema_id, statements[-1], {taint.read.scan for taint in list_taints(collect_taints(table), ReadTaint)}
    )
    return table


def _bind_table(interpreter: Interpreter, name: str, table: DataValue) -> None:
    """Make `table` the SQL table `name`. If Python filtered or joined its rows, their conditions are unknown to SQL."""
    queries = interpreter.queries
    scans = {taint.read.scan for taint in list_taints(collect_taints(table), ReadTaint)}
    if scans & queries.refined_scans:
        queries.catalog.hide_table(name)
    elif statement := queries.results.get(table.schema_id):
        queries.catalog.define_table(name, statement)


def _convert_output(interpreter: Interpreter, output: QueryOutput, table: DataValue) -> DataValue:
    """Return `table` with the reads of the columns of `output` that are not yet known to precede the prediction."""
    spec, terms = interpreter.spec, frozenset(output.terms.items())
    time = output.time if output.is_time_certain else None

    def convert_reads(reads: frozenset[RowRead], name: str) -> TaintSet:
        if time:
            return frozenset(
                ReadTaint(read, terms, time, name, True) for read in reads if classify_read(read, time, spec)
            )
        # The prediction time is in another table, which a later join brings.
        return frozenset(
            ReadTaint(read, terms, None, name, is_attached=read.kind != "row")
            for read in reads
            if (read.scan.source and not read.is_target) or read.kind == "forward"
        )

    table = replace(table, schema_id=get_next_id())
    columns = {
        name: convert_reads(output.reads.get(key, frozenset()), name) | {ColumnTaint(name, table.schema_id)}
        for key, name in output.column_names.items()
    }
    if unknown_reads := convert_reads(output.reads["*"], ""):
        label_names = filter(None, (spec.target, spec.time, *spec.group, *spec.id))
        columns = {name: frozenset([ColumnTaint(name, table.schema_id)]) for name in label_names} | columns
        columns[create_wildcard_name()] = unknown_reads
    table.column_taints = columns
    if time or any(taint.is_attached for taint in list_taints(collect_taints(table), ReadTaint)):
        return table
    # The rows are those of a source, which any later aggregation counts.
    return replace(table, taints=table.taints | convert_reads(output.row_reads, ""))


def _create_line_locator(interpreter: Interpreter, text: str, default: Location) -> Callable[[int], Location]:
    """Return a function from a line of `text` to the most similar line of a string literal or an SQL file."""
    query_lines = [line.strip() for line in text.split("\n")]
    query_words = [frozenset(re.findall(r"\w+", line)) for line in query_lines]
    all_words = frozenset[str]().union(*query_words)
    spans = list(dict.fromkeys(reversed(interpreter.text_lines)))

    def locate_line(index: int) -> Location:
        best_score, best_location, words = (0.5, 0, 0), default, query_words[min(index, len(query_lines) - 1)]
        for cell, first_line, last_line in spans:
            lines = cell.lines[first_line - 1 : last_line]
            shared_count = len(all_words.intersection(re.findall(r"\w+", " ".join(lines))))
            for offset, line in enumerate(lines):
                similarity = len(words.intersection(re.findall(r"\w+", line))) / (len(words) or 1)
                if (score := (similarity, shared_count, -abs(offset - index))) > best_score:
                    best_score, best_location = score, cell.locate_span(first_line + offset)
        return best_location

    return locate_line
