"""Evaluates SELECT statements, set operations and CTEs as relations."""

from collections.abc import Iterator

from msgspec.structs import replace
from sqlglot import exp

from leakcheck.flow.point_in_time.reads import RowRead
from leakcheck.flow.point_in_time.terms import Facts, OpaqueCondition, TableScan, Term, Variable, equate_terms
from leakcheck.flow.sql.aggregates import is_aggregate
from leakcheck.flow.sql.expressions import evaluate_expression, resolve_column
from leakcheck.flow.sql.joins import add_joined_tables, apply_pivot
from leakcheck.flow.sql.relations import ColumnLineage, Relation, Wildcard, find_column, restrict_reads
from leakcheck.flow.sql.scopes import CommonTable, Scope
from leakcheck.flow.sql.tables import concatenate_relations


def evaluate_query(node: exp.Expr, scope: Scope) -> Relation:
    """Return the rows of the query `node`. `scope` is new, and has no tables yet."""
    scope.evaluation.charge_steps()
    for cte in node.args["with_"].expressions if node.args.get("with_") else ():
        scope = replace(scope, common_tables={**scope.common_tables, cte.alias.lower(): CommonTable(cte, scope)})
    if isinstance(node, exp.Subquery | exp.Paren):
        return evaluate_query(node.this, scope)
    if isinstance(node, exp.Union):
        branches = [evaluate_query(branch, scope.create_child(False)) for branch in _iter_union_branches(node)]
        return concatenate_relations(branches, scope, is_by_name=bool(node.args.get("by_name")))
    if isinstance(node, exp.SetOperation):
        # The second operand of EXCEPT or INTERSECT selects the rows of the first.
        kept, other = (evaluate_query(side, scope.create_child(False)) for side in (node.this, node.expression))
        reads = restrict_reads(other.row_reads | other.filter_reads, other.facts | _equate_times(kept, other, scope))
        return replace(kept, filter_reads=kept.filter_reads | reads)
    if isinstance(node, exp.Pivot):
        add_joined_tables(node.this, [], scope := scope.create_child(False))
        return apply_pivot(next(iter(scope.tables.values())))
    return _evaluate_select(node, scope.create_child(False)) if isinstance(node, exp.Select) else Relation()


def _equate_times(left: Relation, right: Relation, scope: Scope) -> Facts:
    """Return the facts that matching rows have one prediction time. Without such a column, any bound may hold."""
    name, label_names = scope.evaluation.time_name, scope.evaluation.label_names
    left_time, right_time = (find_column([relation], name, label_names) for relation in (left, right))
    if left_time and right_time:
        return equate_terms(left_time.term, right_time.term)
    return frozenset([OpaqueCondition(None)])


def _iter_union_branches(node: exp.Expr) -> Iterator[exp.Expr]:
    later_branches = []
    while isinstance(node, exp.Union):
        later_branches.append(node.expression)
        node = node.this
    yield node
    yield from reversed(later_branches)


def _evaluate_select(node: exp.Select, scope: Scope) -> Relation:
    if from_clause := node.args.get("from_"):
        add_joined_tables(from_clause.this, [*node.args.get("laterals", ()), *(node.args.get("joins") or ())], scope)
    scope.named_windows = {window.name.lower(): window for window in node.args.get("windows") or ()}
    aliases = {
        name: projection.this
        for projection in node.expressions
        if isinstance(projection, exp.Alias)
        and (name := projection.alias.lower())
        not in {column.name.lower() for column in projection.find_all(exp.Column)}
    }
    if where := node.args.get("where"):
        row_aliases = {name: value for name, value in aliases.items() if not value.find(exp.AggFunc, exp.Window)}
        _apply_filter(where, replace(scope, aliases=row_aliases), scope)
    columns: dict[str, ColumnLineage] = {}
    wildcards: list[Wildcard] = []
    for index, projection in enumerate(node.expressions):
        if projection.is_star and isinstance(projection, exp.Star | exp.Column):
            expanded = _expand_star(projection, scope)
            columns, wildcards = columns | expanded.columns | columns, [*wildcards, *expanded.wildcards]
            continue
        name = projection.alias_or_name.lower() if isinstance(projection, exp.Alias | exp.Column | exp.Cast) else ""
        columns[name if name and name not in columns else f"{name or 'column'} {index + 1}"] = evaluate_expression(
            projection, scope
        )
        if name in aliases:
            scope.aliases[name] = aliases[name]
    for clause in filter(None, map(node.args.get, ("having", "qualify"))):
        _apply_filter(clause, scope, scope)
    is_grouped = node.args.get("group") or any(
        is_aggregate(child) and not child.find_ancestor(exp.Window)
        for projection in node.expressions
        for child in projection.walk(prune=lambda child: isinstance(child, exp.Query))
    )
    rows = _group_rows(columns, scope) if is_grouped else scope.rows
    if target := columns.get(scope.evaluation.target_name):
        columns[scope.evaluation.target_name] = _define_target(node, columns, scope)
        rows = replace(rows, target_reads=rows.target_reads | target.reads)
    unselected_time = _find_unselected_time(node, scope, has_target=target is not None)
    return replace(rows, columns=columns, wildcards=tuple(wildcards), unselected_time=unselected_time)


def _find_unselected_time(node: exp.Select, scope: Scope, has_target: bool) -> ColumnLineage | None:
    """Return the time of the input rows of `node`, if it names that column or selects the target beside it."""
    name = scope.evaluation.time_name
    mentions = [column for column in node.find_all(exp.Column) if column.name.lower() == name]
    if mention := next((column for column in mentions if column.table.lower() in ("", *scope.tables)), None):
        column = find_column(
            [table for alias, table in scope.tables.items() if mention.table.lower() in ("", alias)],
            name,
            scope.evaluation.label_names,
        )
    else:
        column = find_column(list(scope.tables.values()), name, scope.evaluation.label_names) if has_target else None
    if column and not any(origin.scan and origin.scan.source for origin in column.origins):
        return column
    return scope.rows.unselected_time if has_target else None


def _apply_filter(clause: exp.Expr, clause_scope: Scope, scope: Scope) -> None:
    """Restrict the rows of `scope` to those that satisfy `clause`."""
    condition = evaluate_expression(clause, clause_scope)
    rows = replace(scope.rows, facts=scope.rows.facts | condition.facts_if_true)
    for subquery in clause.walk(prune=lambda child: isinstance(child, exp.Query)):
        if isinstance(subquery, exp.Exists) or (isinstance(subquery, exp.In) and subquery.args.get("query")):
            rows = replace(rows, filter_reads=rows.filter_reads | evaluate_expression(subquery, clause_scope).reads)
    scope.rows = rows
    # Keeping an entity's latest row, by its rank, makes every column of that row depend on the later rows.
    rank_reads = frozenset(read for read in condition.reads if read.kind == "forward" and read.scan.source)
    if rank_reads:

        def add_rank_reads(column: ColumnLineage) -> ColumnLineage:
            scans = {read.scan for read in column.reads}
            return replace(column, reads=column.reads | {read for read in rank_reads if read.scan in scans})

        scope.tables = {name: table.map_columns(add_rank_reads) for name, table in scope.tables.items()}


def _expand_star(projection: exp.Expr, scope: Scope) -> Relation:
    star = projection.this if isinstance(projection, exp.Column) else projection
    table = projection.text("table").lower()
    relations = [relation for name, relation in scope.tables.items() if table in ("", name)]
    columns = {name: column for relation in reversed(relations) for name, column in relation.columns.items()}
    columns = {name: columns[name] for relation in relations for name in relation.columns}
    scope.evaluation.charge_steps(len(columns) // 4)
    excluded = {column.name.lower() for column in star.args.get("except_") or ()}
    for alias in [*(star.args.get("replace") or ()), *(star.args.get("rename") or ())]:
        columns[alias.alias.lower()] = evaluate_expression(alias, scope)
    excluded.update(alias.this.name.lower() for alias in star.args.get("rename") or ())
    wildcards = [wildcard for relation in relations for wildcard in relation.wildcards]
    return Relation(
        {name: column for name, column in columns.items() if name not in excluded},
        tuple(replace(wildcard, excluded=wildcard.excluded | excluded) for wildcard in wildcards),
    )


def _group_rows(columns: dict[str, ColumnLineage], scope: Scope) -> Relation:
    """Return the rows of a grouped query, whose existence depends only on the tables that its keys come from."""
    for name, column in columns.items():
        # A key that may come from either table of a join is one of the rows that are predicted.
        guesses = {read for read in column.reads if read.is_guessed and read.kind == "row"}
        columns[name] = replace(column, reads=column.reads - guesses)
    key_scans = {read.scan for column in columns.values() for read in column.reads if read.kind == "row"}
    return replace(scope.rows, row_reads=frozenset(read for read in scope.rows.row_reads if read.scan in key_scans))


def _define_target(node: exp.Select, columns: dict[str, ColumnLineage], scope: Scope) -> ColumnLineage:
    """Return the target column of `node`. One that is computed here reads a table of its own, with one row per row.

    The rows that it is computed from may be in the future. What matters is which rows' targets a feature reads.
    """
    evaluation = scope.evaluation
    column = columns[evaluation.target_name]
    if column.reads and all(read.is_target and read.kind == "row" for read in column.reads):
        return column
    scan = TableScan(f"<target {id(node)}>")
    time = columns.get(evaluation.time_name) or resolve_column(evaluation.time_name, "", scope)
    facts = equate_terms(Term(Variable(evaluation.time_name, scan)), time.term)
    read = RowRead(scan, scope.statement.locate_node(node.expressions[0]), facts, is_target=True)
    return ColumnLineage(Term(Variable(evaluation.target_name, scan)), frozenset([read]))
