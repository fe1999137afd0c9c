"""Evaluates aggregate functions: which rows they read, and how their result relates to those rows' times."""

from collections.abc import Callable

from msgspec.structs import replace
from sqlglot import exp

from leakcheck.flow.point_in_time.reads import is_event_time
from leakcheck.flow.point_in_time.terms import NO_FACTS, NOW, Term, compare_terms, find_upper_bounds
from leakcheck.flow.sql.conditions import read_true_rows
from leakcheck.flow.sql.relations import ColumnLineage, Reads, combine_columns, create_opaque_term, restrict_reads
from leakcheck.flow.sql.scopes import Scope

type ExpressionEvaluator = Callable[[exp.Expr, Scope], ColumnLineage]

AGGREGATE_WRAPPERS = (exp.Filter, exp.IgnoreNulls, exp.RespectNulls, exp.WithinGroup)
# These return one of their inputs, however often a join repeats it.
_SELECTING_TYPES = (exp.Max, exp.Min, exp.AnyValue, exp.First, exp.Last)


def is_aggregate(node: exp.Expr) -> bool:
    """Return whether `node` calls an aggregate function. SQLite's `max(a, b)` is scalar."""
    return isinstance(node, exp.AggFunc | exp.List) and not (isinstance(node, exp.Max | exp.Min) and node.expressions)


def unwrap_aggregate(node: exp.Expr, scope: Scope, evaluate: ExpressionEvaluator) -> tuple[exp.Expr, ColumnLineage]:
    """Return the function inside the FILTER and ordering clauses of `node`, and its arguments as one column."""
    # An argument refers to an input column, even if an aggregate has been given the same name.
    aliases = {name: value for name, value in scope.aliases.items() if not value.find(exp.AggFunc, exp.Window)}
    scope, facts, nodes = replace(scope, aliases=aliases), NO_FACTS, []
    while isinstance(node, AGGREGATE_WRAPPERS):
        if isinstance(node, exp.Filter):
            facts |= evaluate(node.expression, scope).facts_if_true
        elif isinstance(node, exp.WithinGroup):
            nodes += node.expression.expressions
        node = node.this
    for child in node.iter_expressions():
        child = child.this if isinstance(child, exp.Order | exp.IgnoreNulls) and child.this else child
        nodes += child.expressions if isinstance(child, exp.Distinct) else [child]
    arguments = [evaluate(child, scope) for child in nodes if not isinstance(child, exp.Star | exp.Identifier)]
    # A mean or a count also depends on the rows for which its argument is zero or false.
    counts_zeros = isinstance(node, exp.Avg | exp.Count)
    if not counts_zeros:
        arguments = list(map(read_true_rows, arguments))
    argument = arguments[0] if len(arguments) == 1 else combine_columns(arguments)
    if len(arguments) > 1:  # A row is skipped if any argument is null.
        facts = facts.union(*(other.facts for other in arguments))
    has_zero_default = (
        isinstance(node.this, exp.Case) and (default := node.this.args.get("default")) and default.is_number
    )
    reads = argument.reads
    counts_joined_rows = (
        isinstance(node, exp.Count)
        and isinstance(node.this, exp.Column)
        and not any(read.scan.source for read in reads)
    )
    if not reads or counts_joined_rows or (counts_zeros and has_zero_default):
        reads |= scope.rows.row_reads
    if not isinstance(node, _SELECTING_TYPES):
        reads = _resolve_guessed_reads(reads)
    return node, replace(argument, reads=reads).restrict_to(facts)


def apply_aggregate(function: exp.Expr, argument: ColumnLineage, scope: Scope) -> ColumnLineage:
    """Return the result of `function` over the rows of a group."""
    facts = scope.rows.facts | argument.facts
    variable = argument.term.plus if not argument.term.minus else None
    is_earliest = isinstance(function, exp.Min) and is_event_time(variable)
    reads = frozenset(
        replace(read, kind="earliest" if is_earliest else "aggregate", is_location_final=True)
        if read.kind == "row" and (read.scan.source or not isinstance(function, _SELECTING_TYPES))
        else read
        for read in restrict_reads(argument.reads, scope.rows.facts)
    )
    if (
        isinstance(function, exp.Max)
        and variable
        and is_event_time(variable)
        and len(find_upper_bounds(variable, facts)) == 1
    ):
        return ColumnLineage(replace(argument.term, plus=NOW), reads)  # No event is later than the latest.
    if isinstance(function, exp.Min):
        term: Term = create_opaque_term()
        return ColumnLineage(term, reads, facts=facts | (compare_terms(term, argument.term, False) or NO_FACTS))
    if isinstance(function, _SELECTING_TYPES):
        return ColumnLineage(argument.term, reads, argument.origins, facts)
    return ColumnLineage(create_opaque_term(), reads)


def _resolve_guessed_reads(reads: Reads) -> Reads:
    """A sum over joined rows depends on the rows of a join's only source, whichever table holds its argument."""
    if len({read.scan for read in reads if read.is_guessed and read.scan.source}) != 1:
        return reads
    return frozenset(replace(read, is_guessed=False) if read.scan.source else read for read in reads)
