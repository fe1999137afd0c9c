"""Evaluates the output of a statement: its prediction time, and the rows that each of its columns reads."""

from collections.abc import Callable, Iterator, Set

from msgspec import Struct
from msgspec.structs import replace
from sqlglot import exp

from leakcheck.findings import Location
from leakcheck.flow.feature_tables import FutureRead
from leakcheck.flow.point_in_time.classification import classify_read, is_explicitly_later
from leakcheck.flow.point_in_time.reads import PredictionTime, RowRead
from leakcheck.flow.point_in_time.sources import list_exempt_names, list_label_names
from leakcheck.flow.point_in_time.terms import NO_FACTS, Term
from leakcheck.flow.sql.parsing import Statement
from leakcheck.flow.sql.queries import evaluate_query
from leakcheck.flow.sql.relations import ANY_COLUMN, create_opaque_term, find_column, restrict_reads
from leakcheck.flow.sql.scopes import Evaluation
from leakcheck.flow.sql.tables import evaluate_statement
from leakcheck.flow.sql.text import SqlError
from leakcheck.spec.model import Spec


class QueryOutput(Struct):
    """The result of one statement. Unknown columns are listed under ANY_COLUMN."""

    location: Location
    # The statement, and those whose tables it reads.
    statements: list[Statement]
    # Whether it reads several tables, none of which is a source.
    has_unknown_joins: bool
    # The reads of each column that may be a feature.
    reads: dict[str, frozenset[RowRead]]
    terms: dict[str, Term]
    # Each known column's name as the query spells it, by its lowercase name.
    column_names: dict[str, str]
    row_reads: frozenset[RowRead]
    filter_reads: frozenset[RowRead]
    # None if it has no `time` column.
    time: PredictionTime | None
    # False if only a `*` may hold the `time` column, and no statement names it or the target.
    is_time_certain: bool
    # Whether it has the target or a key, as the audited table does and a summary of that table does not.
    has_row_labels: bool

    def classify_reads(self, spec: Spec) -> Iterator[FutureRead]:
        """Yield the reads that can reach past the prediction time."""
        time = self.time or PredictionTime(create_opaque_term())
        verdicts: dict[RowRead, FutureRead | None] = {}
        for name, reads in self.reads.items():
            for read in reads:
                if read not in verdicts:
                    verdicts[read] = classify_read(read, time, spec)
                if future_read := verdicts[read]:
                    yield replace(future_read, feature=name)
        for read in self.filter_reads:
            future_read = classify_read(read, time, spec) if read.scan.source else None
            if future_read and future_read.proof == "proven" and not is_explicitly_later(read, time):
                yield replace(future_read, cause="row-filter", proof="likely")


def evaluate_output(
    statement: Statement,
    spec: Spec,
    find_definitions: Callable[[str, Statement], list[Statement]],
    hidden_tables: Set[str],
) -> QueryOutput:
    """Return the output of `statement`. Raises `SqlError` past a limit."""
    evaluation = Evaluation(spec, find_definitions, evaluate_query, list_label_names(spec), hidden_tables)
    try:
        relation = evaluate_statement(statement, evaluation)
        time, target = (
            find_column([relation], name, evaluation.label_names) if name else None
            for name in (evaluation.time_name, evaluation.target_name)
        )
        unknown_columns = [wildcard.get_column(ANY_COLUMN) for wildcard in relation.wildcards]
    except RecursionError:
        raise SqlError("the SQL is nested too deeply to be analyzed", "split it into several statements") from None
    time = time or relation.unselected_time
    facts = relation.facts | (time.facts if time else NO_FACTS)
    target_tables = {read.scan.table for read in target.reads} if target else set()
    reads = {name: column.reads for name, column in relation.columns.items()}
    reads[ANY_COLUMN] = frozenset(read for column in unknown_columns for read in column.reads)
    known_scans = {read.scan for name in reads for read in reads[name] if not read.is_guessed}
    known_scans.update(read.scan for read in (relation.target_reads if target else ()))
    exempt_names = list_exempt_names(spec)

    def is_relevant(read: RowRead) -> bool:
        # A guess counts only for a table that is joined for no other column. A column of the target's name is not
        # the target if the query computes another one.
        is_other_target = read.is_target and target and read.scan.table not in target_tables
        return not (is_other_target or (read.is_guessed and read.scan in known_scans))

    spellings = {
        identifier.name.lower(): identifier.name
        for other in reversed(evaluation.statements)
        for identifier in other.query.find_all(exp.Identifier)
    }
    return QueryOutput(
        statement.locate_node(next(iter(getattr(statement.query, "selects", ())), statement.query)),
        list(evaluation.statements),
        len({scan.table for scan in evaluation.scans}) > 1 and not any(scan.source for scan in evaluation.scans),
        {
            name: restrict_reads(frozenset(filter(is_relevant, column_reads)), facts)
            for name, column_reads in reads.items()
            if name not in exempt_names
        },
        {name: column.term for name, column in relation.columns.items()},
        {name: spellings.get(name, name) for name in relation.columns},
        restrict_reads(relation.row_reads, facts),
        restrict_reads(relation.filter_reads, facts),
        PredictionTime(time.term, time.origins) if time else None,
        evaluation.time_name in spellings or evaluation.target_name in spellings,
        bool(relation.wildcards)
        or not (keys := evaluation.label_names - {evaluation.time_name})
        or not (keys.isdisjoint(relation.columns) and (spec.sources or spec.group or target is None)),
    )
