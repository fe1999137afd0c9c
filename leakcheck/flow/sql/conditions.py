"""Turns a comparison of two columns into the facts that hold where it is true, and where it is false."""

from collections.abc import Sequence

from msgspec.structs import replace
from sqlglot import exp

from leakcheck.findings import Location
from leakcheck.flow.point_in_time.terms import NO_FACTS, Facts, OpaqueCondition, compare_terms
from leakcheck.flow.sql.relations import ColumnLineage, combine_columns, restrict_reads

COMPARISON_TYPES = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.EQ, exp.NullSafeEQ, exp.NEQ)
# A number that a function of a time is compared with is a year or a date key from here on, and below it a weekday or
# an hour, which bounds nothing.
_MIN_YEAR = 1900


def compare_columns(
    operator: type[exp.Expr], left: ColumnLineage, right: ColumnLineage, location: Location | None
) -> ColumnLineage:
    """Return the condition `left operator right`, where `operator` is one of COMPARISON_TYPES."""
    if operator in (exp.GT, exp.GTE):
        left, right, operator = right, left, exp.LT if operator is exp.GT else exp.LTE
    if operator in (exp.LT, exp.LTE):
        facts_if_true = _order_columns(left, right, operator is exp.LT, location)
        facts_if_false = _order_columns(right, left, operator is exp.LTE, location)
        if left.term.is_number and (left.term.offset > 0 or (left.term.offset == 0 and operator is exp.LT)):
            facts_if_true |= right.facts_if_true if not right.origins or right.facts else NO_FACTS
    else:
        facts_if_true = _order_columns(left, right, False, location) | _order_columns(right, left, False, location)
        # An inequality of two columns can exclude a row itself from a join.
        facts_if_false = NO_FACTS if not (left.origins and right.origins) else _exclude_row(left, right)
        if right.term.is_number:  # An indicator is compared with 0 or 1.
            is_true = bool(right.term.offset)
            facts_if_true |= left.facts_if_true if is_true else left.facts_if_false
            facts_if_false |= left.facts_if_false if is_true else left.facts_if_true
        if operator is exp.NEQ:
            facts_if_true, facts_if_false = facts_if_false, facts_if_true
    known_facts = left.facts | right.facts  # A comparison with null is neither true nor false.
    return create_condition([left, right], facts_if_true | known_facts, facts_if_false | known_facts)


def create_condition(operands: Sequence[ColumnLineage], facts_if_true: Facts, facts_if_false: Facts) -> ColumnLineage:
    """Return a condition on `operands`. As a value, it reads the rows that satisfy it."""
    column = combine_columns(operands)
    return replace(column, facts_if_true=facts_if_true, facts_if_false=facts_if_false)


def read_true_rows(column: ColumnLineage) -> ColumnLineage:
    """Return `column` as the argument of a sum or a count, to which a row where it is false adds nothing."""
    return replace(column, reads=restrict_reads(column.reads, column.facts_if_true))


def _order_columns(lower: ColumnLineage, upper: ColumnLineage, is_strict: bool, location: Location | None) -> Facts:
    """Return the facts of `lower <= upper`. The columns within a function that is not linear may be bounded too."""
    facts = compare_terms(lower.term, upper.term, is_strict, location)
    hidden = set(lower.origins) if facts is None else lower.origins - {lower.term.plus, lower.term.minus}
    if upper.term.is_number and upper.term.offset < _MIN_YEAR and len(lower.origins) == 1:
        hidden = set()
    if len(upper.origins) > 1:  # A function of two times may decrease in either.
        hidden |= upper.origins - ({upper.term.plus} if facts is None else {upper.term.plus, upper.term.minus})
    return (facts or NO_FACTS).union(map(OpaqueCondition, hidden))


def _exclude_row(left: ColumnLineage, right: ColumnLineage) -> Facts:
    names = {origin.name for origin in left.origins} & {origin.name for origin in right.origins}
    return frozenset(
        OpaqueCondition(replace(origin, name="<row>"))
        for origin in left.origins | right.origins
        if origin.name in names
    )
