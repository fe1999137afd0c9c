"""The feature tables that queries and scripts build, and their reads of rows from after the prediction time."""

from typing import Literal

from msgspec import Struct

from leakcheck.findings import Location

# unbounded, late-bound: the time of a source has no upper bound at the prediction time, or a later one.
# late-arrival: only its `available_at` has none. row-filter: an unbounded subquery selects the rows.
# forward-window, whole-partition: a window holds later rows.
# own-target, short-lag: the target is read within `horizon`.
type FutureReadCause = Literal[
    "unbounded",
    "late-bound",
    "late-arrival",
    "row-filter",
    "forward-window",
    "whole-partition",
    "own-target",
    "short-lag",
]
# likely: an amount or a column's table was guessed. undecided: a bound cannot be compared with the prediction time.
type ProofLevel = Literal["proven", "likely", "undecided"]


class FutureRead(Struct, frozen=True):
    """A read of the rows of `table`, timed by `time_column`, that can reach past the prediction time."""

    cause: FutureReadCause
    location: Location
    table: str
    time_column: str
    proof: ProofLevel
    # How far a late bound follows the prediction time, or a short lag precedes it. None if unknown.
    seconds: int | None = None
    feature: str = ""


class FeatureTable(Struct):
    """A table that the spec's `code` builds, whose columns are features unless the spec says otherwise."""

    location: Location
    # The files that hold its queries.
    paths: set[str]
    future_reads: list[FutureRead]
    # Whether it joins tables, none of which is among the spec's `sources`.
    has_unknown_joins: bool = False
