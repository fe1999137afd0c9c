"""Evaluates scalar expressions, conditions and aggregates as abstract columns."""

from collections.abc import Sequence

from msgspec.structs import replace
from sqlglot import exp

from leakcheck.flow.point_in_time.terms import (
    NO_FACTS,
    Facts,
    OpaqueCondition,
    Term,
    Variable,
    compare_terms,
    disjoin_facts,
)
from leakcheck.flow.sql.aggregates import AGGREGATE_WRAPPERS, apply_aggregate, is_aggregate, unwrap_aggregate
from leakcheck.flow.sql.conditions import COMPARISON_TYPES, compare_columns, create_condition
from leakcheck.flow.sql.dates import DATE_FUNCTION_PREFIX, compute_term, parse_literal, split_unit
from leakcheck.flow.sql.relations import (
    ANY_COLUMN,
    NO_READS,
    ColumnLineage,
    combine_columns,
    create_opaque_term,
    find_column,
    restrict_reads,
)
from leakcheck.flow.sql.scopes import Scope
from leakcheck.flow.sql.text import UNKNOWN_IDENTIFIER
from leakcheck.flow.sql.windows import apply_window, subtract_own_target

# Nodes whose value is that of their first operand, as far as order and truth are concerned.
_TRANSPARENT_TYPES = (exp.Paren, exp.Cast, exp.Alias, exp.AtTimeZone, exp.Where, exp.Having, exp.Qualify, exp.Ordered)
_ORDER_PRESERVING_TYPES = (exp.Coalesce, exp.Floor, exp.Round, exp.Nullif)
_ANY_CONDITION: Facts = frozenset([OpaqueCondition(None)])


def evaluate_expression(node: exp.Expr, scope: Scope) -> ColumnLineage:
    """Return the abstract value of `node`."""
    column = _evaluate_node(node, scope)
    scope.evaluation.charge_reads(column.reads, len(column.facts_if_true) + len(column.origins))
    return column


def _evaluate_node(node: exp.Expr, scope: Scope) -> ColumnLineage:
    while isinstance(node, _TRANSPARENT_TYPES):
        node = node.this
    if isinstance(node, exp.Column):
        return resolve_column(node.name.lower(), node.table.lower(), scope)
    if isinstance(node, exp.Literal):
        return ColumnLineage(parse_literal(node) or create_opaque_term(node.name))
    if isinstance(node, exp.Placeholder | exp.Parameter):
        return ColumnLineage(Term(Variable(f":{node.name.lower()}")) if node.name not in "?s" else create_opaque_term())
    if isinstance(node, exp.Window):
        return apply_window(node, scope, evaluate_expression)
    if is_aggregate(node) or isinstance(node, AGGREGATE_WRAPPERS):
        return apply_aggregate(*unwrap_aggregate(node, scope, evaluate_expression), scope)
    if isinstance(node, exp.Case | exp.If):
        return _evaluate_case(node, scope)
    return _evaluate_subquery(node, scope) or _evaluate_condition(node, scope) or _evaluate_function(node, scope)


def resolve_column(name: str, table: str, scope: Scope) -> ColumnLineage:
    """Return the column `name` of `table`, or of any visible table if `table` is empty."""
    if name.startswith(UNKNOWN_IDENTIFIER):
        term = create_opaque_term() if name == UNKNOWN_IDENTIFIER else Term(Variable(name))
        return ColumnLineage(term, facts_if_true=_ANY_CONDITION, facts_if_false=_ANY_CONDITION)
    label_names, scopes = scope.evaluation.label_names, [scope]
    while parent := scopes[-1].parent:
        scopes.append(parent)
    if table:
        relation = next((outer.tables[table] for outer in scopes if table in outer.tables), None)
        # Without such a table, `table` is a column and `name` one of its fields.
        column = find_column([relation], name, label_names) if relation else resolve_column(table, "", scope)
        return column or ColumnLineage(create_opaque_term())
    relations = list(scope.tables.values())
    if name in scope.aliases and not any(name in relation.columns for relation in relations):
        aliases = {alias: node for alias, node in scope.aliases.items() if alias != name}
        return evaluate_expression(scope.aliases[name], replace(scope, aliases=aliases))
    if name == scope.evaluation.time_name:  # A source in a subquery does not hide the outer query's time.
        relations = [relation for outer in scopes for relation in outer.tables.values()]
    column = find_column(relations, name, label_names)
    return column or (resolve_column(name, "", scope.parent) if scope.parent else ColumnLineage(create_opaque_term()))


def _evaluate_subquery(node: exp.Expr, scope: Scope) -> ColumnLineage | None:
    query = node.this if isinstance(node, exp.Exists) else node.args.get("query") if isinstance(node, exp.In) else node
    if not isinstance(query, exp.Query):
        return None
    relation = scope.evaluate_subquery(query)
    if isinstance(node, exp.Exists):
        return ColumnLineage(create_opaque_term(), relation.row_reads)
    column = next(iter(relation.columns.values()), None) or ColumnLineage(create_opaque_term())
    column = replace(column, reads=column.reads or relation.row_reads)
    if not isinstance(node, exp.In):
        return column
    member = evaluate_expression(node.this, scope)
    equality = compare_columns(exp.EQ, member, column, None).facts_if_true
    return ColumnLineage(
        create_opaque_term(), member.reads | restrict_reads(column.reads, equality), facts_if_true=equality
    )


def _evaluate_condition(node: exp.Expr, scope: Scope) -> ColumnLineage | None:
    if isinstance(node, exp.Connector):
        return _evaluate_connector(node, scope)
    if isinstance(node, exp.Not):
        operand = evaluate_expression(node.this, scope)
        return replace(operand, facts_if_true=operand.facts_if_false, facts_if_false=operand.facts_if_true)
    if isinstance(node, exp.Is):
        operand = evaluate_expression(node.this, scope)
        if isinstance(node.expression, exp.Boolean):
            condition = compare_columns(exp.EQ, operand, ColumnLineage(Term(offset=node.expression.this)), None)
        else:
            condition = ColumnLineage(
                create_opaque_term(), operand.reads, operand.origins, facts_if_false=operand.facts
            )
        if node.args.get("negate"):
            return replace(condition, facts_if_true=condition.facts_if_false, facts_if_false=condition.facts_if_true)
        return condition
    if isinstance(node, exp.Between):
        value, low, high = (evaluate_expression(node.args[key], scope) for key in ("this", "low", "high"))
        location = scope.statement.locate_node(node.args["high"])
        bounds = [compare_columns(exp.GTE, value, low, location), compare_columns(exp.LTE, value, high, location)]
        return _conjoin_conditions(bounds)
    if isinstance(node, COMPARISON_TYPES):
        return _evaluate_comparison(node, scope)
    return ColumnLineage(Term(offset=node.this)) if isinstance(node, exp.Boolean) else None


def _evaluate_comparison(node: exp.Expr, scope: Scope) -> ColumnLineage:
    right, location = evaluate_expression(node.expression, scope), scope.statement.locate_node(node)
    if isinstance(node.this, exp.Abs) and isinstance(node, exp.LT | exp.LTE):
        value, negated = (evaluate_expression(operand, scope) for operand in (node.this.this, -node.this.this))
        return _conjoin_conditions([compare_columns(type(node), side, right, location) for side in (value, negated)])
    return compare_columns(type(node), evaluate_expression(node.this, scope), right, location)


def _evaluate_connector(node: exp.Connector, scope: Scope) -> ColumnLineage:
    nodes = list(node.flatten())
    operands = [evaluate_expression(operand, scope) for operand in nodes]
    if isinstance(node, exp.And):
        return _conjoin_conditions(operands)
    # In `event.id IS NULL OR bound`, the first operand only keeps the rows that an outer join did not match.
    bounds = [
        operand.facts_if_true
        for operand, child in zip(operands, nodes, strict=True)
        if not (isinstance(child, exp.Is) and isinstance(child.expression, exp.Null) and not child.args.get("negate"))
    ]
    facts_if_false = NO_FACTS.union(*(operand.facts_if_false for operand in operands))
    return replace(
        combine_columns(operands), facts_if_true=_disjoin_alternatives(bounds), facts_if_false=facts_if_false
    )


def _conjoin_conditions(operands: Sequence[ColumnLineage]) -> ColumnLineage:
    facts_if_true = NO_FACTS.union(*(operand.facts_if_true for operand in operands))
    return create_condition(
        operands, facts_if_true, _disjoin_alternatives([operand.facts_if_false for operand in operands])
    )


def _disjoin_alternatives(alternatives: Sequence[Facts]) -> Facts:
    facts = alternatives[0] if alternatives else NO_FACTS
    for alternative in alternatives[1:]:
        facts = disjoin_facts(facts, alternative)
    return facts


def _evaluate_case(node: exp.Case | exp.If, scope: Scope) -> ColumnLineage:
    """Each branch reads its rows under its condition. A branch that only supplies a default reads none."""
    is_case = isinstance(node, exp.Case)
    branches = [(branch.this, branch.args["true"]) for branch in (node.args["ifs"] if is_case else [node])]
    branches.append((None, node.args.get("default" if is_case else "false") or exp.Null()))
    subject = evaluate_expression(node.this, scope) if is_case and node.this else None
    has_computed_branch = any(value.find(exp.Column) for _, value in branches)
    results, earlier_facts, condition_reads, default_facts = [], NO_FACTS, NO_READS, []
    for condition_node, value_node in branches:
        facts = earlier_facts
        if condition_node:
            condition = evaluate_expression(condition_node, scope)
            condition = compare_columns(exp.EQ, subject, condition, None) if subject else condition
            facts, earlier_facts = facts | condition.facts_if_true, facts | condition.facts_if_false
            condition_reads |= condition.reads
        value = evaluate_expression(value_node, scope)
        is_empty = isinstance(value_node, exp.Null) or (value.term.is_number and not value.term.offset)
        is_constant = not value_node.find(exp.Column)
        if is_empty or (is_constant and (has_computed_branch or (not condition_node and value_node.is_string))):
            default_facts.append(facts)
        else:
            results.append(replace(value, reads=value.reads | condition_reads).restrict_to(facts))
    if len(results) != 1:
        return combine_columns(results)
    term = create_opaque_term() if results[0].term.is_constant else results[0].term
    is_null_elsewhere = all(isinstance(value, exp.Null) or value.find(exp.Column) for _, value in branches)
    facts = results[0].facts if is_null_elsewhere and has_computed_branch else NO_FACTS
    return ColumnLineage(
        term, results[0].reads, results[0].origins, facts, results[0].facts, _disjoin_alternatives(default_facts)
    )


def _evaluate_function(node: exp.Expr, scope: Scope) -> ColumnLineage:
    children = [child for child in node.iter_expressions() if not isinstance(child, exp.Identifier | exp.DataType)]
    is_date_function = isinstance(node, exp.Anonymous) and node.name.startswith(DATE_FUNCTION_PREFIX)
    if is_date_function:
        children = split_unit(node.name.removeprefix(DATE_FUNCTION_PREFIX), children)[1]
    if isinstance(node, exp.Star):
        return resolve_column(ANY_COLUMN, "", scope)
    values = {id(child): evaluate_expression(child, scope) for child in children}
    operands = list(values.values())
    if isinstance(node, exp.Mul):  # A product with an indicator is zero outside the indicator's rows.
        facts = NO_FACTS.union(*(operand.facts_if_true for operand in operands)) - _ANY_CONDITION
        operands = [replace(operand, reads=restrict_reads(operand.reads, facts)) for operand in operands]
    if isinstance(node, exp.Sub):
        operands = subtract_own_target(*operands)
    if isinstance(node, _ORDER_PRESERVING_TYPES):
        return replace(values[id(node.this)], reads=combine_columns(operands).reads)
    term = compute_term(node, lambda child: values[id(child)].term)
    column = combine_columns(operands, term)
    if term is None:
        column = replace(
            column, term=create_opaque_term((node.key, node.name, *(operand.term for operand in operands)))
        )
    if isinstance(node, exp.Least | exp.Greatest):
        pairs = [(column.term, operand.term)[:: 1 if isinstance(node, exp.Least) else -1] for operand in operands]
        facts = NO_FACTS.union(*(compare_terms(lower, upper, False) or NO_FACTS for lower, upper in pairs))
        return replace(column, facts=facts)
    if isinstance(node, exp.Func | exp.Overlaps) and not is_date_function:  # As a condition, it may be any bound.
        facts = frozenset(map(OpaqueCondition, column.origins))
        return replace(column, facts_if_true=facts, facts_if_false=facts) if len(column.origins) > 1 else column
    return column
