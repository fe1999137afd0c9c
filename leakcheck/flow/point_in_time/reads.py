"""The rows that a value was computed from."""

import re
from typing import Literal

from msgspec import Struct

from leakcheck.findings import Location
from leakcheck.flow.point_in_time.terms import NO_FACTS, Facts, TableScan, Term, Variable
from leakcheck.flow.taints import Taint

# The table of the output columns of a union, which only rename those of its branches.
UNION_TABLE = "<union>"
# The time of any row in a window's frame.
OTHER_ROW_TIME = Variable("<row>")


class RowRead(Struct, frozen=True):
    """A value's dependence on the rows of `scan` that satisfy `facts`."""

    scan: TableScan
    location: Location
    facts: Facts = NO_FACTS
    # earliest: only the first of the rows' times. partition and forward: the rows of a window that includes later ones.
    kind: Literal["row", "aggregate", "earliest", "partition", "forward"] = "row"
    # Whether the column that is read is the target.
    is_target: bool = False
    # For the target, the seconds by which a window's frame ends before its row.
    lag_seconds: float = 0
    # Whether the column may belong to another table of the join.
    is_guessed: bool = False
    # Whether `location` is the line to change. Until then it moves to each later reference to the rows.
    is_location_final: bool = False


class PredictionTime(Struct, frozen=True):
    """The value of a table's `time` column, and the table columns that it is computed from."""

    term: Term
    origins: frozenset[Variable] = frozenset()


class ReadTaint(Taint, frozen=True, eq=True):
    """A Python value depends on `read`. It is classified when it reaches a model, since a later filter may bound it."""

    read: RowRead
    # The term of each column of the table that is a function of the read rows' times.
    terms: frozenset[tuple[str, Term]] = frozenset()
    # The prediction time of the query that it comes from. By default it is the table's `time` column.
    time: PredictionTime | None = None
    # The column that it was first given to. Empty if it may be in any column of unknown origin.
    feature: str = ""
    # Whether the rows were joined to others or aggregated. Until then they may be the predicted rows themselves.
    is_attached: bool = False
    # False if the tainted column may have been dropped.
    is_certain: bool = True


def get_event_variable(scan: TableScan) -> Variable:
    """Return the time of the rows of `scan`, or a placeholder if it is not a source."""
    return Variable(scan.source.time.lower() if scan.source else "<time>", scan)


def is_event_time(variable: Variable | None) -> bool:
    """Return whether `variable` is the time of the rows of its scan."""
    return bool(variable and variable.scan and variable == get_event_variable(variable.scan))


def is_source_key(variable: Variable) -> bool:
    """Return whether `variable` is a column that joins its source to the audited table."""
    source = variable.scan and variable.scan.source
    return bool(source and variable.name in map(str.lower, source.key.source_columns))


def is_primary_key(column: str, table: str) -> bool:
    """Return whether `column` is named as the primary key of `table` is, such as `id` or `order_id` in `orders`."""
    return column.replace("_", "") in ("id", f"{re.sub('_|s$', '', table.lower())}id")
