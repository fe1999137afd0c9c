"""The state of a query's evaluation, and the resolution of column names."""

from collections.abc import Callable, Mapping, Set

from msgspec import Struct, field
from sqlglot import exp

from leakcheck.flow.point_in_time.terms import TableScan
from leakcheck.flow.sql.parsing import Statement
from leakcheck.flow.sql.relations import Reads, Relation
from leakcheck.flow.sql.text import SqlError
from leakcheck.spec.model import Spec

# The expressions that one output table may evaluate. A CTE or a model is evaluated at each reference to it.
# The longest public feature queries take under a tenth of this.
MAX_EVALUATION_STEPS = 200_000
_ITEMS_PER_STEP = 64


class Evaluation(Struct):
    """What the queries behind one output table share."""

    spec: Spec
    # Returns the statements that write a table, given its name and the statement that reads it.
    find_definitions: Callable[[str, Statement], list[Statement]]
    evaluate_query: Callable[[exp.Expr, Scope], Relation]
    # The columns that belong to the audited table, where a name could also be that of a source's column.
    label_names: frozenset[str]
    # The tables whose rows a script has filtered by conditions that the queries do not show.
    hidden_tables: Set[str]
    # The statements that were evaluated, and those of them that are in progress.
    statements: dict[Statement, None] = field(default_factory=dict)
    stack: list[Statement] = field(default_factory=list)
    scans: list[TableScan] = field(default_factory=list)
    step_count: int = 0

    @property
    def time_name(self) -> str:
        return (self.spec.time or "").lower()

    @property
    def target_name(self) -> str:
        return (self.spec.target or "").lower()

    def charge_reads(self, reads: Reads, item_count: int = 0) -> None:
        """Charge one step, and the cost of copying `reads` and `item_count` other items."""
        self.charge_steps(
            1 + len(reads) // 2 + (item_count + sum(len(read.facts) for read in reads)) // _ITEMS_PER_STEP
        )

    def charge_steps(self, step_count: int = 1) -> None:
        """Add `step_count` to the total, and raise `SqlError` if it exceeds the limit."""
        self.step_count += step_count
        if self.step_count > MAX_EVALUATION_STEPS:
            cause = f"the analysis of the SQL stopped at its limit of {MAX_EVALUATION_STEPS:,} steps"
            raise SqlError(cause, "split the query, or list fewer of its models under `code`")


class CommonTable(Struct, frozen=True):
    """A CTE, with the scope that it is defined in."""

    node: exp.CTE
    scope: Scope


class Scope(Struct):
    """The names that are visible in one SELECT. `parent` is the scope that a correlated subquery refers to."""

    evaluation: Evaluation
    statement: Statement
    common_tables: Mapping[str, CommonTable] = field(default_factory=dict)
    parent: Scope | None = None
    tables: dict[str, Relation] = field(default_factory=dict)
    # The facts and the reads of the joined rows. It has no columns.
    rows: Relation = field(default_factory=Relation)
    # The output columns that later expressions may refer to.
    aliases: dict[str, exp.Expr] = field(default_factory=dict)
    named_windows: dict[str, exp.Window] = field(default_factory=dict)

    def create_child(self, is_correlated: bool) -> Scope:
        """Return the scope of a nested query, which sees this scope's tables only if `is_correlated`."""
        return Scope(self.evaluation, self.statement, self.common_tables, self if is_correlated else self.parent)

    def evaluate_subquery(self, query: exp.Expr) -> Relation:
        """Return the rows of the correlated subquery `query`, with its conditions moved into its columns."""
        return self.evaluation.evaluate_query(query, self.create_child(is_correlated=True)).restrict_to(frozenset())
