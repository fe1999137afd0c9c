"""Evaluates window functions: whether their frame holds earlier rows, the current row or later rows."""

import re
from math import inf
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace
from sqlglot import exp

from leakcheck.flow.name_heuristics import is_time_like_name
from leakcheck.flow.point_in_time.reads import OTHER_ROW_TIME, RowRead, get_event_variable, is_event_time, is_source_key
from leakcheck.flow.point_in_time.terms import (
    NO_FACTS,
    SECONDS_PER_DAY,
    Facts,
    OpaqueCondition,
    Term,
    Variable,
    compare_terms,
    find_upper_bounds,
)
from leakcheck.flow.sql.aggregates import ExpressionEvaluator, unwrap_aggregate
from leakcheck.flow.sql.relations import NO_READS, ColumnLineage, create_opaque_term, restrict_reads
from leakcheck.flow.sql.scopes import Scope

# These depend on the size of the whole partition.
_DISTRIBUTION_TYPES = (exp.Ntile, exp.PercentRank, exp.CumeDist)
_RANKING_TYPES = (exp.RowNumber, exp.Rank, exp.DenseRank, *_DISTRIBUTION_TYPES)
# A column with such a name may increase with time, and may identify rows of a single time.
_IDENTIFIER_NAME = re.compile(r"(?:id|seq|sequence|number|num|no|index|idx|key|step|year|version|rn)$")


class _Frame(Struct, frozen=True):
    """The offsets of a frame's first and last rows from the current row, in sort order."""

    start: float
    end: float
    # Whether the offsets are seconds. Otherwise they are rows, or have no known unit.
    is_in_seconds: bool = False
    excludes_current_row: bool = False


def apply_window(node: exp.Window, scope: Scope, evaluate: ExpressionEvaluator) -> ColumnLineage:
    """Return the result of the window function `node`."""
    clauses = _resolve_clauses(node, scope)
    function, argument = unwrap_aggregate(node.this, scope, evaluate)
    partition = [evaluate(key, scope) for key in clauses.get("partition_by", ())]
    sort_keys = clauses["order"].expressions if "order" in clauses else []
    sort_columns = [evaluate(key, scope) for key in sort_keys]
    reads = argument.reads
    if isinstance(function, _RANKING_TYPES) and sort_columns and sort_columns[0].reads:
        reads = sort_columns[0].reads
    frame = _get_frame(function, clauses.get("spec"), bool(sort_keys), scope, evaluate)
    direction = _get_time_direction(sort_keys, sort_columns, scope)
    if (
        isinstance(function, exp.Min)
        and argument.term.plus
        and _is_time(argument.term.plus, scope)
        and frame.start <= 0 <= frame.end
    ):
        frame, direction = _Frame(-inf, 0), "ascending"  # The earliest time is never later than the row's own.
    elif not sort_keys and isinstance(function, exp.RowNumber | exp.Lag):
        frame, direction = _Frame(-inf, -1), "unknown"
    latest_offset = -frame.start if direction == "descending" else frame.end
    kind: Literal["partition", "forward"] | None = None
    if (frame.start, frame.end) == (-inf, inf) or (direction is None and (frame.start or frame.end)):
        kind = "partition"
    elif direction == "unknown":
        kind = "forward" if frame.end > 0 and not sort_keys[0].args.get("desc") else None
    elif latest_offset > 0:
        kind = "forward"
    has_current_row = frame.start <= 0 <= frame.end and not frame.excludes_current_row
    location, result = scope.statement.locate_node(node), set()
    for read in restrict_reads(reads, scope.rows.facts):
        located = replace(read, location=location, is_location_final=True)
        if read.is_target and has_current_row:
            result.add(located if read.kind in ("row", "aggregate") else read)
        elif read.is_target and not kind and frame.is_in_seconds:
            result.add(replace(located, lag_seconds=read.lag_seconds - latest_offset))
        elif not read.is_target or read.kind in ("partition", "forward"):
            result.add(read)
        if kind and (facts := _infer_partition_facts(read, partition, kind, scope)) is not None:
            facts |= {OpaqueCondition(None)} if direction == "unknown" and kind == "forward" else NO_FACTS
            result.add(replace(located, kind=kind, facts=facts))
    return ColumnLineage(create_opaque_term(), frozenset(result))


def subtract_own_target(total: ColumnLineage, value: ColumnLineage) -> list[ColumnLineage]:
    """Return the operands of `total - value`. A row's target cancels out of a sum that includes it."""
    scans = {read.scan for read in value.reads if read.is_target and read.kind == "row" and not read.is_location_final}
    own_reads = {read for read in total.reads if read.is_target and read.scan in scans and read.is_location_final}
    own_reads = {read for read in own_reads if read.kind in ("row", "aggregate") and not read.lag_seconds}
    if not own_reads:
        return [total, value]
    return [replace(total, reads=total.reads - own_reads), replace(value, reads=NO_READS)]


def _resolve_clauses(node: exp.Window, scope: Scope) -> dict[str, exp.Expr]:
    """Return the clauses of `node`, with those of the named windows that it extends."""
    clauses: dict[str, exp.Expr] = {}
    window: exp.Window | None = node
    for _ in range(len(scope.named_windows) + 1):
        if window:
            clauses = {key: value for key, value in window.args.items() if value} | clauses
            window = scope.named_windows.get(window.alias.lower())
    return clauses


def _get_frame(
    function: exp.Expr, frame: exp.Expr | None, is_ordered: bool, scope: Scope, evaluate: ExpressionEvaluator
) -> _Frame:
    if isinstance(function, exp.Lag | exp.Lead):
        amount = evaluate(function.args["offset"], scope).term if function.args.get("offset") else Term(offset=1)
        offset = (amount.offset if amount.is_number else 1) * (1 if isinstance(function, exp.Lead) else -1)
        return _Frame(offset, offset)
    if isinstance(function, _DISTRIBUTION_TYPES) or not (is_ordered or frame):
        return _Frame(-inf, inf)
    if frame is None or isinstance(function, _RANKING_TYPES):
        return _Frame(-inf, 0)
    offsets, is_in_seconds = [], False
    for key in ("start", "end"):
        bound, sign = frame.args.get(key), -1 if frame.text(f"{key}_side").lower() == "preceding" else 1
        if isinstance(bound, exp.Expr):
            term = evaluate(bound, scope).term
            is_in_seconds |= term.is_constant and not term.is_number
            offsets.append(sign * (term.offset if term.is_constant else 1))
        else:
            offsets.append(sign * inf if str(bound).lower() == "unbounded" else 0)
    start, end = offsets
    # The first row of a frame that starts before the current row is never a later one.
    end = min(end, 0) if isinstance(function, exp.FirstValue) and start <= 0 else end
    return _Frame(start, end, is_in_seconds, frame.text("exclude").lower() in ("current row", "group"))


def _get_time_direction(
    keys: list[exp.Expr], columns: list[ColumnLineage], scope: Scope
) -> Literal["ascending", "descending", "unknown"] | None:
    """Return the direction of time in the sort order: unknown if a key may increase with time, None if none can."""
    for key, column in zip(keys, columns, strict=True):
        times = [origin for origin in column.origins if _is_time(origin, scope)]
        if times or _is_time(Variable(key.this.name.lower()), scope):
            if column.term.plus and column.term.minus:  # An age decreases with the time that it is measured from.
                return "unknown" if not is_event_time(column.term.minus) else _get_direction(key, is_reversed=True)
            return _get_direction(key, is_reversed=column.term.minus is not None)
        if not (column.origins and all(_is_entity_key(origin, scope) for origin in column.origins)):
            names = [key.this.name.lower(), *(origin.name for origin in column.origins)]
            return "unknown" if not column.reads or any(map(_IDENTIFIER_NAME.search, names)) else None
    return "unknown" if keys else None


def _get_direction(key: exp.Expr, is_reversed: bool) -> Literal["ascending", "descending"]:
    return "descending" if bool(key.args.get("desc")) != is_reversed else "ascending"


def _infer_partition_facts(read: RowRead, partition: list[ColumnLineage], kind: str, scope: Scope) -> Facts | None:
    """Return what holds for the other rows of a partition, or None if they have the current row's time."""
    event, facts = get_event_variable(read.scan), NO_FACTS
    row_id = {name.lower() for name in scope.evaluation.spec.id} - {
        name.lower() for name in scope.evaluation.spec.group
    }
    variables = [column.term.plus for column in partition if column.term.plus]
    if row_id and row_id <= {variable.name for variable in variables}:
        return None
    bounds = find_upper_bounds(event, read.facts)
    for column in partition:
        if (variable := column.term.plus) and (_is_time(variable, scope) or variable in bounds):
            if column.term.granularity <= SECONDS_PER_DAY:
                return None
            period_end = replace(column.term, offset=column.term.offset + column.term.granularity)
            facts |= compare_terms(Term(OTHER_ROW_TIME), period_end, False) or NO_FACTS
    # The rows of a source that were filtered by time, or that share a parent's ID, may all precede the prediction.
    is_filtered = len(bounds) > 1 or OpaqueCondition(event) in read.facts or OpaqueCondition(None) in read.facts
    has_parent = any(_IDENTIFIER_NAME.search(key.name) and not _is_entity_key(key, scope) for key in variables)
    is_per_prediction = read.kind == "aggregate" and any(
        variable.name == scope.evaluation.time_name for variable in bounds if variable != event
    )
    if has_parent or (is_filtered and not (is_per_prediction and kind == "forward")):
        facts |= {OpaqueCondition(OTHER_ROW_TIME)}
    return facts


def _is_time(variable: Variable, scope: Scope) -> bool:
    return variable.name == scope.evaluation.time_name or is_event_time(variable) or is_time_like_name(variable.name)


def _is_entity_key(variable: Variable, scope: Scope) -> bool:
    return is_source_key(variable) or variable.name in scope.evaluation.label_names
