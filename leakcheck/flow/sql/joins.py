"""Evaluates a FROM clause: its tables, and the rows that each join condition restricts."""

from collections.abc import Sequence

from msgspec.structs import replace
from sqlglot import exp

from leakcheck.findings import Location
from leakcheck.flow.point_in_time.reads import is_source_key
from leakcheck.flow.point_in_time.terms import NO_FACTS, Constraint, Facts, OpaqueCondition
from leakcheck.flow.sql.conditions import compare_columns
from leakcheck.flow.sql.expressions import evaluate_expression
from leakcheck.flow.sql.relations import (
    NO_READS,
    ColumnLineage,
    Reads,
    Relation,
    Wildcard,
    combine_columns,
    find_column,
    restrict_reads,
)
from leakcheck.flow.sql.scopes import Scope
from leakcheck.flow.sql.tables import evaluate_table, rename_columns


def add_joined_tables(first: exp.Expr, joins: Sequence[exp.Expr], scope: Scope) -> None:
    """Add the table `first` and the tables of `joins` to `scope`, with the conditions that join them."""
    # Where rows meet the prediction time, their bound belongs.
    time_name = scope.evaluation.time_name
    select = first.parent_select
    meets_time = bool(joins and select and any(node.name.lower() == time_name for node in select.find_all(exp.Column)))
    pending = [exp.Join(this=None), *joins]
    for index, join in enumerate(pending):
        node = first if index == 0 else join.this if isinstance(join, exp.Join) else join
        while isinstance(node, exp.Subquery) and isinstance(node.this, exp.Table) and not node.args.get("pivots"):
            node = node.this  # A parenthesized join.
        pending[index + 1 : index + 1] = node.args.get("joins") or ()
        name = (node.alias or node.name).lower() or f"<{index}>"
        relation = _evaluate_item(node, scope, meets_time or scope.parent is not None)
        _join_relation(name if name not in scope.tables else f"<{index}>", relation, join, node, scope)


def _evaluate_item(node: exp.Expr, scope: Scope, is_location_final: bool) -> Relation:
    query = node.this if isinstance(node, exp.Lateral | exp.Subquery) else None
    if isinstance(node, exp.Table):
        relation = _move_reads(evaluate_table(node, scope), scope.statement.locate_node(node), is_location_final)
    elif isinstance(query, exp.Query):
        relation = scope.evaluation.evaluate_query(query, scope.create_child(is_correlated=bool(scope.tables)))
    else:  # VALUES, UNNEST or a table function, whose columns depend on its arguments.
        arguments = node.walk(prune=lambda child: isinstance(child, exp.Query))
        operands = [
            evaluate_expression(child, scope) for child in arguments if isinstance(child, exp.Column | exp.Query)
        ]
        names = [*node.alias_column_names, node.alias]
        relation = Relation({name.lower(): combine_columns(operands) for name in names if name})
        return replace(relation, wildcards=() if node.alias_column_names else (_create_wildcard(operands),))
    return apply_pivot(relation) if node.args.get("pivots") else rename_columns(relation, node.alias_column_names)


def apply_pivot(relation: Relation) -> Relation:
    """Return a pivot of `relation`. The names of the new columns, and the rows that each reads, are not followed."""
    opaque = relation.restrict_to(frozenset([OpaqueCondition(None)]))
    return replace(opaque, wildcards=(_create_wildcard(list(opaque.columns.values())),))


def _create_wildcard(operands: Sequence[ColumnLineage]) -> Wildcard:
    return Wildcard(lambda name: combine_columns(operands), is_source=True)


def _move_reads(relation: Relation, location: Location, is_final: bool) -> Relation:
    """Return `relation` with its reads at `location`, except those whose location is final."""

    def move_reads(reads: Reads) -> Reads:
        return frozenset(
            read
            if read.is_location_final
            else replace(read, location=location, is_location_final=is_final and not read.is_target)
            for read in reads
        )

    moved = relation.map_columns(lambda column: replace(column, reads=move_reads(column.reads)))
    return replace(moved, row_reads=move_reads(relation.row_reads))


def _join_relation(name: str, relation: Relation, join: exp.Expr, node: exp.Expr, scope: Scope) -> None:
    left_tables, left_rows = dict(scope.tables), scope.rows
    scope.tables[name] = relation
    scope.evaluation.charge_steps(len(relation.columns) + len(left_tables) // 4)
    scope.evaluation.charge_reads(left_rows.row_reads | relation.row_reads, len(left_rows.facts))
    facts, key_reads = _evaluate_join_condition(join, list(left_tables.values()), relation, scope)
    side, kind = join.text("side").upper(), join.text("kind").upper()
    if left_tables:
        # The joined row is chosen by its key, and a constant of it shows whether there is one.
        key_reads = frozenset(read for read in key_reads if read.scan.source)
        row_reads = relation.row_reads
        relation = relation.map_columns(lambda column: replace(column, reads=(column.reads or row_reads) | key_reads))
    if kind in ("SEMI", "ANTI"):
        filter_reads = restrict_reads(relation.row_reads, relation.facts | facts)
        scope.tables, scope.rows = left_tables, replace(left_rows, filter_reads=left_rows.filter_reads | filter_reads)
        return
    if side in ("LEFT", "FULL") or node.args.get("cross_apply") is False:
        relation, facts = relation.restrict_to(facts), facts if side == "FULL" else NO_FACTS
    if side in ("RIGHT", "FULL"):
        left_tables = {key: table.restrict_to(facts | left_rows.facts) for key, table in left_tables.items()}
        left_rows, facts = left_rows.restrict_to(facts), NO_FACTS
    scope.tables = left_tables | {name: relation}
    scope.rows = Relation(
        facts=left_rows.facts | relation.facts | facts,
        row_reads=left_rows.row_reads | relation.row_reads,
        filter_reads=left_rows.filter_reads | relation.filter_reads,
        target_reads=left_rows.target_reads | relation.target_reads,
        unselected_time=left_rows.unselected_time or relation.unselected_time,
    )


def _evaluate_join_condition(
    join: exp.Expr, left_tables: list[Relation], right: Relation, scope: Scope
) -> tuple[Facts, Reads]:
    """Return the facts of the condition of `join`, and the reads of the left columns that it looks up."""
    facts, pairs, label_names = NO_FACTS, [], scope.evaluation.label_names
    for condition in filter(None, map(join.args.get, ("on", "match_condition"))):
        facts |= evaluate_expression(condition, scope).facts_if_true
        for equality in condition.find_all(exp.EQ):
            if isinstance(equality.this, exp.Column) and isinstance(equality.expression, exp.Column):
                pairs += [evaluate_expression(side, scope) for side in (equality.this, equality.expression)]
    names = [identifier.name.lower() for identifier in join.args.get("using") or ()]
    if join.text("method").upper() == "NATURAL":
        facts |= {OpaqueCondition(None)} if right.wildcards else NO_FACTS
        names = [name for name in right.columns if any(name in table.columns for table in left_tables)]
    for name in names:
        left_column, right_column = find_column(left_tables, name, label_names), find_column([right], name, label_names)
        if left_column and right_column:
            # The last column of an ASOF join's USING is the time, of which the right side's is not later.
            is_time = join.text("method").upper() == "ASOF" and name == names[-1] and "match_condition" not in join.args
            facts |= compare_columns(exp.GTE if is_time else exp.EQ, left_column, right_column, None).facts_if_true
            pairs.append(left_column)
    right_scans = {read.scan for read in right.row_reads}
    keys = [column for column in pairs if not _is_entity_or_time(column, scope)]
    key_reads = NO_READS.union(*(column.reads for column in keys))
    return facts, frozenset(read for read in key_reads if read.scan not in right_scans and not read.is_target)


def _is_entity_or_time(column: ColumnLineage, scope: Scope) -> bool:
    """Return whether `column` identifies the predicted row. A source's key does not if another column joined it."""
    joined = {
        fact.lower for fact in column.facts | scope.rows.facts if isinstance(fact, Constraint) and fact.upper.scan
    }
    return any(
        origin in joined or all(other.scan is not origin.scan for other in joined)
        for origin in column.origins
        if is_source_key(origin) or origin.name in scope.evaluation.label_names
    )
