"""Time arithmetic, and the difference constraints (`x <= y + c`) that comparisons of times imply."""

from collections.abc import Iterable
from enum import IntEnum

from msgspec import Struct
from msgspec.structs import replace

from leakcheck.findings import Location
from leakcheck.spec.sources import SourceSettings

SECONDS_PER_DAY = 86_400
# A month is 30 days and a year 12 such months, so that offsets in months and years cancel exactly.
SECONDS_BY_UNIT: dict[str, float] = {
    "microsecond": 1e-6,
    "millisecond": 1e-3,
    "second": 1,
    "minute": 60,
    "hour": 3600,
    "day": SECONDS_PER_DAY,
    "week": 7 * SECONDS_PER_DAY,
    "month": 30 * SECONDS_PER_DAY,
    "quarter": 90 * SECONDS_PER_DAY,
    "year": 360 * SECONDS_PER_DAY,
}
# A strict inequality is stored as a non-strict one that is this many seconds tighter.
STRICT_MARGIN = 2**-10


class OffsetPrecision(IntEnum):
    """How well an offset is known. Arithmetic keeps the highest value."""

    EXACT = 0
    UNITLESS = 1  # A bare number, read as days. Only its sign is certain.
    GUESSED = 2  # An unknown amount, assumed to be positive.


class TableScan(Struct, eq=False):
    """One reference to a table. Two references to the same table range over its rows independently."""

    table: str
    source: SourceSettings | None = None


class Variable(Struct, frozen=True):
    """A column of a scan, or without `scan` a parameter or a computed value. `name` is lowercase."""

    name: str
    scan: TableScan | None = None


# Date literals are offsets from EPOCH. NOW is the time at which the query runs, which no event exceeds.
EPOCH, NOW = Variable("<epoch>"), Variable("<now>")


class Term(Struct, frozen=True):
    """The linear expression `plus - minus + offset`. Without variables it is a duration, or a bare number."""

    plus: Variable | None = None
    minus: Variable | None = None
    # In seconds, except in a bare number.
    offset: float = 0
    # The seconds that a bare number's 1 stands for when it is added to this term. None if unknown.
    unit: float | None = None
    precision: OffsetPrecision = OffsetPrecision.EXACT
    # The length in seconds of the period to whose start the value was truncated.
    granularity: float = 0

    @property
    def is_constant(self) -> bool:
        return self.plus is None and self.minus is None

    @property
    def is_number(self) -> bool:
        return self.is_constant and self.unit is None


class Constraint(Struct, frozen=True):
    """The fact `lower <= upper + slack`, from the comparison at `location`."""

    lower: Variable
    upper: Variable
    slack: float = 0
    precision: OffsetPrecision = OffsetPrecision.EXACT
    location: Location | None = None


class OpaqueCondition(Struct, frozen=True):
    """A condition that was not understood, and may bound `variable` from above. None stands for every variable."""

    variable: Variable | None


type Facts = frozenset[Constraint | OpaqueCondition]
NO_FACTS: Facts = frozenset()


def create_duration(seconds: float, precision: OffsetPrecision = OffsetPrecision.EXACT) -> Term:
    """Return the term of an interval."""
    return Term(offset=seconds, unit=1, precision=precision)


def negate_term(term: Term) -> Term:
    """Return `-term`."""
    return replace(term, plus=term.minus, minus=term.plus, offset=-term.offset)


def add_terms(left: Term, right: Term) -> Term | None:
    """Return `left + right`, or None if it has several variables of one sign."""
    if left.is_number and not right.is_number:
        left, right = right, left
    if right.is_number and not left.is_number:
        precision = OffsetPrecision.UNITLESS if right.offset and not left.unit else OffsetPrecision.EXACT
        seconds = right.offset * (left.unit or SECONDS_PER_DAY)
        right = Term(offset=seconds, precision=max(precision, right.precision))
    plus = [variable for variable in (left.plus, right.plus) if variable and variable not in (left.minus, right.minus)]
    minus = [variable for variable in (left.minus, right.minus) if variable and variable not in (left.plus, right.plus)]
    if len(plus) > 1 or len(minus) > 1:
        return None
    return Term(
        plus[0] if plus else None,
        minus[0] if minus else None,
        left.offset + right.offset,
        right.unit if left.is_constant else left.unit,
        max(left.precision, right.precision),
        max(left.granularity, right.granularity),
    )


def multiply_terms(left: Term, right: Term) -> Term | None:
    """Return `left * right`, or None unless it is linear. An unknown factor of a duration is guessed to be 1."""
    term, factor = (left, right) if right.is_number or (left.is_constant and left.unit) else (right, left)
    if not factor.is_number:
        if not term.is_constant or not term.unit or factor.is_constant or (factor.plus and factor.minus):
            return None
        return create_duration(term.offset if factor.plus else -term.offset, OffsetPrecision.GUESSED)
    if term.is_constant:
        return replace(term, offset=term.offset * factor.offset, precision=max(term.precision, factor.precision))
    if not factor.offset or not (term.unit or (term.plus and term.minus)):
        return None
    scaled = replace(term, unit=term.unit and term.unit / abs(factor.offset))
    return scaled if factor.offset > 0 else negate_term(scaled)


def compare_terms(lower: Term, upper: Term, is_strict: bool, location: Location | None = None) -> Facts | None:
    """Return the facts of `lower <= upper`, or of `lower < upper` if `is_strict`. None if they are not linear."""
    difference = add_terms(upper, negate_term(lower))
    if difference is None:
        return None
    if difference.is_constant:
        return NO_FACTS
    slack, precision = difference.offset - STRICT_MARGIN * is_strict, difference.precision
    # The period that starts at a time also holds later rows, unless that time stands for the period's end.
    if lower.granularity > SECONDS_PER_DAY and not is_strict:
        slack += lower.granularity
        precision = max(precision, OffsetPrecision.EXACT if upper.granularity else OffsetPrecision.GUESSED)
    return frozenset([Constraint(difference.minus or EPOCH, difference.plus or EPOCH, slack, precision, location)])


def equate_terms(left: Term, right: Term) -> Facts:
    """Return the facts that `left` and `right` are the same value under two names."""
    left, right = replace(left, granularity=0), replace(right, granularity=0)
    return (compare_terms(left, right, False) or NO_FACTS) | (compare_terms(right, left, False) or NO_FACTS)


def disjoin_facts(left: Facts, right: Facts) -> Facts:
    """Return the facts that hold if `left` or `right` does."""
    facts = set(left & right)
    left, right = left - facts, right - facts
    # The tightest constraint of each side on each pair of variables.
    first, second = (
        {
            (fact.lower, fact.upper): fact
            for fact in sorted((fact for fact in side if isinstance(fact, Constraint)), key=lambda fact: -fact.slack)
        }
        for side in (left, right)
    )
    shared = {max(first[pair], second[pair], key=lambda fact: fact.slack) for pair in first.keys() & second.keys()}
    # A variable that the sides bound differently has a bound, but not one of these.
    facts |= shared | (set(map(_make_opaque, left)) & set(map(_make_opaque, right))) - set(map(_make_opaque, shared))
    return frozenset(facts | ((left | right) & {OpaqueCondition(None)}))


def find_upper_bounds(start: Variable, facts: Iterable[Constraint | OpaqueCondition]) -> dict[Variable, Constraint]:
    """Return the tightest constraint from `start` to each variable that bounds it, by Bellman-Ford.

    The location of each is that of the comparison with the most slack on its path.
    """
    edges: dict[Variable, list[Constraint]] = {}
    for fact in facts:
        if isinstance(fact, Constraint):
            edges.setdefault(fact.lower, []).append(fact)
    bounds, frontier = {start: Constraint(start, start)}, {start}
    for _ in range(len(edges) + 1):  # Contradictory conditions form a negative cycle, which never converges.
        improved = set()
        for variable in frontier:
            for edge in edges.get(variable, ()):
                path, known = bounds[variable], bounds.get(edge.upper)
                slack, precision = path.slack + edge.slack, max(path.precision, edge.precision)
                if edge.upper != start and (known is None or (slack, precision) < (known.slack, known.precision)):
                    location = edge.location if edge.slack > path.slack else path.location
                    bounds[edge.upper] = Constraint(start, edge.upper, slack, precision, location or edge.location)
                    improved.add(edge.upper)
        if not (frontier := improved):
            break
    return bounds


def _make_opaque(fact: Constraint | OpaqueCondition) -> OpaqueCondition:
    return OpaqueCondition(fact.lower) if isinstance(fact, Constraint) else fact
