"""Evaluates the tables that a FROM clause names: CTEs, other statements' outputs, sources and unknown tables."""

from collections.abc import Sequence

from msgspec.structs import replace
from sqlglot import exp

from leakcheck.flow.point_in_time.reads import UNION_TABLE, RowRead
from leakcheck.flow.point_in_time.sources import find_source, get_table_name
from leakcheck.flow.point_in_time.terms import NO_FACTS, OpaqueCondition, TableScan, Term, Variable, equate_terms
from leakcheck.flow.sql.parsing import Statement
from leakcheck.flow.sql.relations import (
    NO_READS,
    ColumnLineage,
    Relation,
    Wildcard,
    combine_columns,
    find_column,
    restrict_reads,
)
from leakcheck.flow.sql.scopes import Evaluation, Scope


def evaluate_statement(statement: Statement, evaluation: Evaluation) -> Relation:
    """Return the rows of the query of `statement`."""
    evaluation.statements[statement] = None
    evaluation.stack.append(statement)
    relation = evaluation.evaluate_query(statement.query, Scope(evaluation, statement))
    evaluation.stack.pop()
    if statement.is_incomplete:
        relation = replace(relation, facts=relation.facts | {OpaqueCondition(None)})
    return rename_columns(relation, statement.column_names)


def evaluate_table(node: exp.Table, scope: Scope) -> Relation:
    """Return the rows of the table, file or CTE that `node` names."""
    evaluation = scope.evaluation
    path = node.this.find(exp.Literal) if isinstance(node.this, exp.Func) else None  # As in read_csv('orders.csv').
    text = path.name if path else node.name
    if not node.db and (common_table := scope.common_tables.get(text.lower())):
        relation = evaluation.evaluate_query(common_table.node.this, common_table.scope.create_child(False))
        return rename_columns(relation, common_table.node.alias_column_names)
    if text.lower() in evaluation.hidden_tables:
        return _scan_table(TableScan(text.lower()), node, scope)
    if source_name := find_source(evaluation.spec, text, ".".join(part.name for part in node.parts)):
        return _scan_table(TableScan(source_name, evaluation.spec.sources[source_name]), node, scope)
    name = get_table_name(text)
    definitions = [
        other for other in evaluation.find_definitions(name, scope.statement) if other not in evaluation.stack
    ]
    if definitions:
        return concatenate_relations([evaluate_statement(other, evaluation) for other in definitions], scope)
    return _scan_table(TableScan(name), node, scope)


def rename_columns(relation: Relation, names: Sequence[str]) -> Relation:
    """Return `relation` with its first columns renamed to `names`, unless their order is unknown."""
    if not names or relation.wildcards:
        return relation
    new_names = [*map(str.lower, names), *list(relation.columns)[len(names) :]]
    return replace(relation, columns=dict(zip(new_names, relation.columns.values(), strict=False)))


def concatenate_relations(branches: Sequence[Relation], scope: Scope, is_by_name: bool = False) -> Relation:
    """Return the union of `branches`. Each output column is a new variable, equal in each branch to that branch's."""
    if len(branches) == 1:
        return branches[0]
    evaluation = scope.evaluation
    if not is_by_name and not branches[0].wildcards:
        branches = [rename_columns(branch, list(branches[0].columns)) for branch in branches]
    names = list(dict.fromkeys(name for branch in branches for name in branch.columns))
    has_wildcards = any(branch.wildcards for branch in branches)
    if has_wildcards:
        names = list(dict.fromkeys([*names, *filter(None, [evaluation.time_name])]))
    scan = TableScan(UNION_TABLE)
    branch_facts = []
    for branch in branches:
        evaluation.charge_steps(len(names))
        columns = {name: find_column([branch], name, evaluation.label_names) for name in names}
        equalities = [
            equate_terms(Term(Variable(name, scan)), column.term) | column.facts
            for name, column in columns.items()
            if column and not column.term.is_constant and (column.origins or name == evaluation.time_name)
        ]
        branch_facts.append(branch.facts.union(*equalities))
    pairs = list(zip(branches, branch_facts, strict=True))

    def concatenate_columns(name: str) -> ColumnLineage:
        candidates = [(find_column([branch], name, evaluation.label_names), facts) for branch, facts in pairs]
        columns = [replace(column, reads=restrict_reads(column.reads, facts)) for column, facts in candidates if column]
        granularity = max((column.term.granularity for column in columns), default=0)
        return replace(combine_columns(columns), term=Term(Variable(name, scan), granularity=granularity))

    is_source = all(wildcard.is_source for branch in branches for wildcard in branch.wildcards)
    return Relation(
        {name: concatenate_columns(name) for name in names if any(name in branch.columns for branch in branches)},
        (Wildcard(concatenate_columns, is_source),) if has_wildcards else (),
        row_reads=NO_READS.union(*(restrict_reads(branch.row_reads, facts) for branch, facts in pairs)),
        filter_reads=NO_READS.union(*(restrict_reads(branch.filter_reads, facts) for branch, facts in pairs)),
    )


def _scan_table(scan: TableScan, node: exp.Table, scope: Scope) -> Relation:
    evaluation = scope.evaluation
    evaluation.scans.append(scan)
    read = RowRead(scan, scope.statement.locate_node(node))
    known_in_advance = {name.lower() for name in evaluation.spec.known_in_advance}
    # A column that the query renames to the target is the target too.
    target_names = {evaluation.target_name, *scope.statement.renamed_columns.get(evaluation.target_name, ())}

    def get_column(name: str) -> ColumnLineage:
        variable = Variable(name, scan)
        reads = [] if name in known_in_advance else [replace(read, is_target=name in target_names)]
        return ColumnLineage(Term(variable), frozenset(reads), frozenset([variable]))

    source = scan.source
    names = [name.lower() for name in (source.time, source.available_at) if name] if source else []
    wildcard = Wildcard(get_column, is_source=source is not None)
    return Relation({name: get_column(name) for name in names}, (wildcard,), NO_FACTS, frozenset([read]))
