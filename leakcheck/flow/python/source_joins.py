"""Follows the rows of the spec's `sources` from their files through the joins of pandas and Polars."""

from msgspec.structs import replace

from leakcheck.flow.point_in_time.reads import ReadTaint, RowRead, is_primary_key
from leakcheck.flow.point_in_time.sources import find_source
from leakcheck.flow.point_in_time.terms import (
    NO_FACTS,
    Facts,
    OpaqueCondition,
    TableScan,
    Term,
    Variable,
    compare_terms,
    equate_terms,
)
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.columns import get_column
from leakcheck.flow.python.taints import ColumnTaint, exclude_taints, filter_taints
from leakcheck.flow.python.time_terms import define_time_column, get_condition, get_term, map_reads, restrict_read
from leakcheck.flow.python.traversal import collect_strings, collect_taints
from leakcheck.flow.python.values import NONE_VALUE, UNKNOWN_SUBSTRING, AbstractValue, DataValue, with_taint
from leakcheck.flow.taints import NO_TAINTS, get_next_id, list_taints


def mark_source_table(call: CallContext, table: DataValue, name: str) -> DataValue:
    """Return `table`, which was read from the file or the table `name`, with a read if that is a source."""
    spec = call.interpreter.spec
    if not (spec.time and (source_name := find_source(spec, name))):
        return table
    source = spec.sources[source_name]
    scan = TableScan(source_name, source)
    names = [name.lower() for name in (source.time, source.available_at) if name]
    terms = frozenset((name, Term(Variable(name, scan))) for name in names)
    taint = ReadTaint(RowRead(scan, call.location), terms)
    # A filter that the reader applies may be any bound.
    facts = frozenset([OpaqueCondition(None)] if "filters" in call.kwargs else [])
    return with_taint(table, replace(taint, read=replace(taint.read, facts=facts)))


def create_wildcard_name() -> str:
    """Return a new key of `column_taints` that matches the name of every column of unknown origin."""
    return f"{UNKNOWN_SUBSTRING}{get_next_id()}{UNKNOWN_SUBSTRING}"


def track_join(call: CallContext, left: DataValue, right: DataValue, joined: DataValue) -> DataValue:
    """Return `joined`, with the reads of `right` attached to the rows of `left` under the join's condition."""
    interpreter, spec = call.interpreter, call.interpreter.spec
    if not list_taints(collect_taints(joined), ReadTaint):
        return joined
    facts = _get_join_facts(call, left, right) | define_time_column(interpreter, left)
    right_reads = list_taints(collect_taints(right), ReadTaint)

    def attach_read(taint: ReadTaint) -> ReadTaint | None:
        is_right = taint in right_reads
        if not taint.read.is_location_final and (is_right or not right_reads):
            taint = replace(taint, read=replace(taint.read, location=call.location, is_location_final=True))
        if not is_right:
            return restrict_read(interpreter, taint, facts)
        if _is_lookup(call, taint, left) or not (renamed := _rename_time_column(call, taint, right)):
            return None
        return restrict_read(interpreter, replace(renamed, is_attached=True), facts)

    label_names = [spec.target, spec.time, *spec.group, *spec.id, *call.get_key_names("left_on")]
    label_names += [name for source in spec.sources.values() for name in source.key.table_columns]
    # These columns are not among those of unknown origin.
    columns = {
        name: exclude_taints(get_column(left, name).taints - left.taints, ReadTaint)
        for name in label_names
        if name and not joined.column_taints.get(name) and name not in left.column_taints
    }
    if row_reads := filter_taints(right.taints, ReadTaint):
        columns[create_wildcard_name()] = row_reads
    return map_reads(replace(joined, column_taints=joined.column_taints | columns), attach_read)


def _is_lookup(call: CallContext, taint: ReadTaint, left: DataValue) -> bool:
    """Return whether a source is joined by another column than its key, to rows whose time it may share."""
    source = taint.read.scan.source
    if not source or taint.read.kind != "row" or _is_asof_join(call):
        return False
    keys = set(call.get_key_names("right_on")) - set(source.key.source_columns)
    left_sources = [other.read.scan.source for other in list_taints(collect_taints(left), ReadTaint)]
    has_same_time = any(other and other.time == source.time for other in left_sources)
    return bool(keys) and (has_same_time or any(is_primary_key(key.lower(), taint.read.scan.table) for key in keys))


def _rename_time_column(call: CallContext, taint: ReadTaint, right: DataValue) -> ReadTaint | None:
    """Return `taint` with the suffixes that a join adds if both tables have a column named `time`.

    Return None if the two times are joined, or cannot be told apart.
    """
    time, terms = call.interpreter.spec.time or "", dict(taint.terms)
    if taint.time or (event_term := terms.pop(time.lower(), None)) is None:
        return taint
    if _get_direction(call) in ("forward", "nearest"):
        return replace(taint, terms=frozenset())
    default_suffixes = ["_x", "_y"] if "merge" in call.name else ["", "_right"]
    suffixes = collect_strings(call.get_argument("suffixes") or NONE_VALUE) or default_suffixes
    is_renamed = right.column_taints.get(time) == NO_TAINTS or any(
        "suffix" in name for name in call.kwargs.keys() - {"suffixes"}
    )
    if time in call.get_key_names("right_on") or is_renamed or len(suffixes) != 2 or not suffixes[1]:
        return None
    terms |= {f"{time}{suffixes[0]}".lower(): Term(Variable(time.lower())), f"{time}{suffixes[1]}".lower(): event_term}
    return replace(taint, terms=frozenset(terms.items()))


def _get_join_facts(call: CallContext, left: DataValue, right: DataValue) -> Facts:
    """Return what the keys of a join imply about its rows' times."""
    interpreter, facts = call.interpreter, NO_FACTS
    for left_name, right_name in zip(call.get_key_names("left_on"), call.get_key_names("right_on"), strict=False):
        left_term = get_term(interpreter, get_column(left, left_name)).term
        right_term = get_term(interpreter, _get_original_column(right, right_name)).term
        if left_term is None or right_term is None:
            facts |= {OpaqueCondition(None)}
        elif not _is_asof_join(call):
            facts |= equate_terms(left_term, right_term)
        elif (direction := _get_direction(call)) in (None, "backward"):
            facts |= compare_terms(right_term, left_term, False, call.location) or {OpaqueCondition(None)}
        elif direction not in ("forward", "nearest"):
            facts |= {OpaqueCondition(None)}
    if call.name.endswith("join_where"):
        facts = facts.union(*(get_condition(condition).facts_if_true for condition in call.args[2:]))
    return facts


def _get_original_column(table: DataValue, name: str) -> AbstractValue:
    """Return the column `name` without that name, if it was renamed or computed from others."""
    column = get_column(table, name)
    others = frozenset(taint for taint in column.taints if getattr(taint, "name", None) != name)
    return AbstractValue(taints=others) if list_taints(others, ColumnTaint) else column


def _is_asof_join(call: CallContext) -> bool:
    return call.name.endswith("_asof")


def _get_direction(call: CallContext) -> object:
    return call.get_constant("direction") or call.get_constant("strategy")
