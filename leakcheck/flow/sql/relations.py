"""The abstract domain of the SQL front end: columns, relations, and the names that a SELECT can see."""

from collections.abc import Callable, Hashable, Iterable, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from leakcheck.flow.point_in_time.reads import RowRead
from leakcheck.flow.point_in_time.terms import NO_FACTS, Facts, Term, Variable
from leakcheck.flow.taints import get_next_id

type Reads = frozenset[RowRead]
NO_READS: Reads = frozenset()
# The name under which a wildcard is asked for any of its unknown columns.
ANY_COLUMN = "*"


class ColumnLineage(Struct, frozen=True):
    """What is statically known about a column or an expression."""

    term: Term
    reads: Reads = NO_READS
    # The table columns of the same row that it is computed from.
    origins: frozenset[Variable] = frozenset()
    # What holds wherever it is not null, such as the condition of the outer join that it comes from.
    facts: Facts = NO_FACTS
    # For a condition or an indicator, what holds where it is true or nonzero, and where it is false or zero.
    facts_if_true: Facts = NO_FACTS
    facts_if_false: Facts = NO_FACTS

    def restrict_to(self, facts: Facts) -> ColumnLineage:
        """Return this column on the rows that satisfy `facts`, and null on the others."""
        return replace(self, reads=restrict_reads(self.reads, facts), facts=self.facts | facts) if facts else self


class Wildcard(Struct, frozen=True):
    """The columns of a table whose schema is unknown, except `excluded`."""

    get_column: Callable[[str], ColumnLineage]
    is_source: bool
    excluded: frozenset[str] = frozenset()


class Relation(Struct, frozen=True):
    """The rows of a table or a query. Column names are lowercase."""

    columns: dict[str, ColumnLineage] = field(default_factory=dict)
    wildcards: tuple[Wildcard, ...] = ()
    # What holds in every row.
    facts: Facts = NO_FACTS
    # The reads that determine which rows exist, and so what `COUNT(*)` is.
    row_reads: Reads = NO_READS
    # The reads of the subqueries in a WHERE clause.
    filter_reads: Reads = NO_READS
    # The reads that a target computed in the query had, before it became a table of its own.
    target_reads: Reads = NO_READS
    # The prediction time of the rows, where the query uses it but does not select it.
    unselected_time: ColumnLineage | None = None

    def map_columns(self, function: Callable[[ColumnLineage], ColumnLineage]) -> Relation:
        """Return this relation with `function` applied to each column, known or not."""
        wildcards = tuple(
            replace(wildcard, get_column=_compose_functions(function, wildcard.get_column))
            for wildcard in self.wildcards
        )
        columns = {name: function(column) for name, column in self.columns.items()}
        return replace(self, columns=columns, wildcards=wildcards)

    def restrict_to(self, facts: Facts) -> Relation:
        """Return this relation with `facts` and its own facts moved into its columns, as an outer join needs."""
        facts |= self.facts
        restricted = self.map_columns(lambda column: column.restrict_to(facts))
        row_reads, filter_reads = restrict_reads(self.row_reads, facts), restrict_reads(self.filter_reads, facts)
        return replace(restricted, facts=NO_FACTS, row_reads=row_reads, filter_reads=filter_reads)


def create_opaque_term(key: Hashable = None) -> Term:
    """Return a term that is unrelated to any other, except those of an equal `key` that is not None."""
    return Term(Variable(f"<{get_next_id() if key is None else hash(key)}>"))


def combine_columns(operands: Iterable[ColumnLineage], term: Term | None = None) -> ColumnLineage:
    """Return the result of a function of `operands`."""
    operands = list(operands)
    reads = NO_READS.union(*(operand.reads for operand in operands))
    origins = frozenset[Variable]().union(*(operand.origins for operand in operands))
    facts = NO_FACTS.union(*(operand.facts for operand in operands)) if term else NO_FACTS
    return ColumnLineage(term or create_opaque_term(), reads, origins, facts)


def restrict_reads(reads: Reads, facts: Facts) -> Reads:
    """Return `reads` with `facts` added. A condition on a row does not restrict the other rows of its window."""
    if not facts:
        return reads
    return frozenset(
        read if read.kind in ("partition", "forward") else replace(read, facts=read.facts | facts) for read in reads
    )


def find_column(relations: Sequence[Relation], name: str, label_names: frozenset[str]) -> ColumnLineage | None:
    """Return the column `name` of the first of `relations` that has it, or None if none can.

    If several unknown schemas may have it, one of `label_names` is taken from the first table that is not a source.
    Any other name is guessed to read them all.
    """
    for relation in relations:
        if name in relation.columns:
            return relation.columns[name]
    wildcards = [wildcard for relation in relations for wildcard in relation.wildcards if name not in wildcard.excluded]
    if len(wildcards) <= 1 or name in label_names:
        return min(wildcards, key=lambda wildcard: wildcard.is_source).get_column(name) if wildcards else None
    candidates = [wildcard.get_column(name) for wildcard in sorted(wildcards, key=lambda item: not item.is_source)]
    column = combine_columns(candidates, candidates[0].term)
    return replace(column, reads=frozenset(replace(read, is_guessed=True) for read in column.reads))


def _compose_functions(
    outer: Callable[[ColumnLineage], ColumnLineage], inner: Callable[[str], ColumnLineage]
) -> Callable[[str], ColumnLineage]:
    return lambda name: outer(inner(name))
