"""Tracks time arithmetic and time comparisons on columns, and applies the comparisons to the rows that were read."""

import ast
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from leakcheck.flow.point_in_time.reads import ReadTaint
from leakcheck.flow.point_in_time.terms import (
    NO_FACTS,
    Constraint,
    Facts,
    OpaqueCondition,
    Term,
    Variable,
    add_terms,
    compare_terms,
    disjoin_facts,
    equate_terms,
    multiply_terms,
    negate_term,
)
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.taints import MISSING_MASK_FLAG, ColumnTaint, exclude_taints
from leakcheck.flow.python.values import AbstractValue, ConstantValue, DataValue
from leakcheck.flow.taints import Taint, TaintSet, get_next_id, list_taints


class TermTaint(Taint, frozen=True, eq=True):
    """The value equals `term`, whose variables are column names. If None, it is another function of `variables`."""

    term: Term | None
    variables: frozenset[Variable] = frozenset()


class ConditionTaint(Taint, frozen=True, eq=True):
    """The value is a mask, or depends on one, with these facts where it is true and where it is false."""

    facts_if_true: Facts
    facts_if_false: Facts

    def negate_condition(self) -> ConditionTaint:
        return ConditionTaint(self.facts_if_false, self.facts_if_true)


def get_term(interpreter: Interpreter, value: AbstractValue) -> TermTaint:
    """Return the term of `value`. A column that was not computed from others is a variable of its own name."""
    if isinstance(value, ConstantValue) and isinstance(value.value, (int, float)):
        return TermTaint(Term(offset=value.value))
    time = Variable((interpreter.spec.time or "").lower())
    columns, terms = list_taints(value.taints, ColumnTaint), list_taints(value.taints, TermTaint)
    names = {Variable(column.name.lower()) for column in columns}
    if isinstance(value, DataValue) and value.name and not terms:
        names.add(Variable(value.name.lower()))
    variables = frozenset(names).union(*(taint.variables for taint in terms))
    if len(terms) == 1 and (time not in names or time in terms[0].variables):
        return terms[0]
    if len(terms) > 1 or (len(names) > 1 and not terms and not all(column.is_exact for column in columns)):
        return TermTaint(None, variables)
    # A column that was renamed, or assigned to the time column, has several names.
    source_times = {
        Variable(name.lower())
        for source in interpreter.spec.sources.values()
        for name in (source.time, source.available_at)
        if name
    }
    variable = min(names, key=lambda name: (name != time, name not in source_times, name.name), default=None)
    variable = variable or Variable(f"<{get_next_id()}>")
    return TermTaint(Term(variable), frozenset([variable]))


def with_term[V: AbstractValue](value: V, term: TermTaint) -> V:
    """Return `value` with `term` in place of the terms of its operands."""
    return replace(value, taints=exclude_taints(value.taints, TermTaint) | {term})


def track_operator(
    interpreter: Interpreter, op: ast.operator, left: AbstractValue, right: AbstractValue, result: AbstractValue
) -> AbstractValue:
    """Return `result` with the term or the condition of `left op right`."""
    if not (interpreter.spec.time and isinstance(result, DataValue)) or result.data_kind == "table":
        return result
    if isinstance(op, (ast.BitAnd, ast.BitOr)):
        first, second = get_condition(left), get_condition(right)
        if isinstance(op, ast.BitAnd):
            return _with_condition(result, _conjoin_conditions(first, second))
        # In `time.isna() | bound`, the first operand only keeps the rows that a left join did not match.
        if (MISSING_MASK_FLAG in left.taints) != (MISSING_MASK_FLAG in right.taints):
            return _with_condition(result, second if MISSING_MASK_FLAG in left.taints else first)
        negation = _conjoin_conditions(first.negate_condition(), second.negate_condition())
        return _with_condition(result, negation.negate_condition())
    operands = get_term(interpreter, left), get_term(interpreter, right)
    term = _apply_operator(op, operands[0].term, operands[1].term)
    if isinstance(op, ast.Mult) and term is None:  # A product with a mask is zero outside the mask's rows.
        return result
    return with_term(result, TermTaint(term, operands[0].variables | operands[1].variables))


def track_comparison(
    interpreter: Interpreter, op: type[ast.cmpop], operands: Sequence[AbstractValue], mask: DataValue
) -> DataValue:
    """Return `mask` with the facts of its comparison. Three operands are a value and the bounds of `between`."""
    if not interpreter.spec.time or len(operands) < 2:
        return mask
    value, *bounds = (get_term(interpreter, operand) for operand in operands[:3])
    location = interpreter.get_location()

    def order_terms(lower: TermTaint, upper: TermTaint, is_strict: bool) -> Facts:
        facts = compare_terms(lower.term, upper.term, is_strict, location) if lower.term and upper.term else None
        hidden = lower.variables | (upper.variables if len(upper.variables) > 1 else frozenset())
        return frozenset(map(OpaqueCondition, hidden)) if facts is None else facts

    def create_condition(lower: TermTaint, upper: TermTaint, is_strict: bool) -> ConditionTaint:
        return ConditionTaint(order_terms(lower, upper, is_strict), order_terms(upper, lower, not is_strict))

    if len(bounds) == 2:
        condition = _conjoin_conditions(
            create_condition(bounds[0], value, False), create_condition(value, bounds[1], False)
        )
    elif op in (ast.Lt, ast.LtE, ast.Gt, ast.GtE):
        lower, upper = (value, bounds[0]) if op in (ast.Lt, ast.LtE) else (bounds[0], value)
        condition = create_condition(lower, upper, op in (ast.Lt, ast.Gt))
    elif op in (ast.Eq, ast.NotEq):
        condition = ConditionTaint(
            order_terms(value, bounds[0], False) | order_terms(bounds[0], value, False), NO_FACTS
        )
        condition = condition if op is ast.Eq else condition.negate_condition()
    else:
        condition = ConditionTaint(NO_FACTS, NO_FACTS)
    return _with_condition(mask, condition)


def get_condition(value: AbstractValue) -> ConditionTaint:
    """Return the conjunction of the conditions that `value` depends on."""
    condition = ConditionTaint(NO_FACTS, NO_FACTS)
    for index, other in enumerate(list_taints(value.taints, ConditionTaint)):
        condition = _conjoin_conditions(condition, other) if index else other
    return condition


def negate_mask[V: AbstractValue](mask: V) -> V:
    """Return `mask` with its condition negated."""
    has_condition = bool(list_taints(mask.taints, ConditionTaint))
    return _with_condition(mask, get_condition(mask).negate_condition()) if has_condition else mask


def map_reads(data: DataValue, function: Callable[[ReadTaint], ReadTaint | None]) -> DataValue:
    """Return `data` with `function` applied to each of its reads. It removes a read by returning None."""

    def map_taints(taints: TaintSet) -> TaintSet:
        if not (reads := list_taints(taints, ReadTaint)):
            return taints
        return taints.difference(reads).union(filter(None, map(function, reads)))

    columns = {name: map_taints(taints) for name, taints in data.column_taints.items()}
    return replace(data, taints=map_taints(data.taints), column_taints=columns)


def restrict_reads(interpreter: Interpreter, data: DataValue, facts: Facts) -> DataValue:
    """Return `data` with `facts`, which are about its column names, added to each of its reads."""
    return map_reads(data, lambda taint: restrict_read(interpreter, taint, facts)) if facts else data


def restrict_read(
    interpreter: Interpreter, taint: ReadTaint, facts: Iterable[Constraint | OpaqueCondition]
) -> ReadTaint:
    """Return `taint` with `facts` added, each column name being replaced by its term in the read rows."""
    if taint.read.kind in ("partition", "forward"):
        return taint
    terms, translated = dict(taint.terms), set[Constraint | OpaqueCondition]()
    time_name = (interpreter.spec.time or "").lower()
    for fact in facts:
        name = (fact.lower if isinstance(fact, Constraint) else fact.variable or Variable("")).name
        # A column that is bounded and has no known term may be another time of the same rows.
        lower = terms.get(name) or Term(
            Variable(name, None if name == time_name or name[:1] == "<" else taint.read.scan)
        )
        if isinstance(fact, OpaqueCondition):
            translated.update(map(OpaqueCondition, filter(None, (lower.plus, lower.minus))) if name else [fact])
            continue
        upper = terms.get(fact.upper.name) or Term(fact.upper)
        upper = replace(upper, offset=upper.offset + fact.slack, precision=max(upper.precision, fact.precision))
        constraints = compare_terms(lower, upper, False, fact.location)
        translated.update(map(OpaqueCondition, (lower.plus, upper.minus)) if constraints is None else constraints)
    interpreter.queries.refined_scans.add(taint.read.scan)
    return replace(taint, read=replace(taint.read, facts=taint.read.facts | translated))


def mark_rows_filtered(interpreter: Interpreter, data: DataValue) -> DataValue:
    """Return `data` after a row filter that is not understood, which may bound the rows that are not yet aggregated."""
    condition = [OpaqueCondition(None)]
    return map_reads(
        data, lambda taint: restrict_read(interpreter, taint, condition) if taint.read.kind == "row" else taint
    )


def define_time_column(interpreter: Interpreter, table: DataValue) -> Facts:
    """Return the facts that equate the time column of `table` with what the code assigned to it."""
    name = interpreter.spec.time or ""
    taints = table.column_taints.get(name, frozenset())
    inputs = frozenset(taint for taint in taints if not (isinstance(taint, ColumnTaint) and taint.name == name))
    if not list_taints(inputs, ColumnTaint):
        return NO_FACTS
    definition, time = get_term(interpreter, AbstractValue(taints=inputs)), Term(Variable(name.lower()))
    return (
        equate_terms(definition.term, time)
        if definition.term
        else frozenset(map(OpaqueCondition, definition.variables))
    )


def _apply_operator(op: ast.operator, left: Term | None, right: Term | None) -> Term | None:
    if left is None or right is None:
        return None
    match op:
        case ast.Add():
            return add_terms(left, right)
        case ast.Sub():
            return add_terms(left, negate_term(right))
        case ast.Mult():
            return multiply_terms(left, right)
        case ast.Div() | ast.FloorDiv() if right.is_constant and right.offset > 0:
            if right.unit:
                return replace(left, unit=right.offset)
            return multiply_terms(left, replace(right, offset=1 / right.offset))
    return None


def _conjoin_conditions(first: ConditionTaint, second: ConditionTaint) -> ConditionTaint:
    facts_if_false = disjoin_facts(first.facts_if_false, second.facts_if_false)
    return ConditionTaint(first.facts_if_true | second.facts_if_true, facts_if_false)


def _with_condition[V: AbstractValue](mask: V, condition: ConditionTaint) -> V:
    return replace(mask, taints=exclude_taints(mask.taints, ConditionTaint, TermTaint) | {condition})
