"""Decides whether the rows that a value reads can be later than the prediction time."""

from msgspec.structs import replace

from leakcheck.findings import Location
from leakcheck.flow.feature_tables import FutureRead, FutureReadCause, ProofLevel
from leakcheck.flow.name_heuristics import is_time_like_name
from leakcheck.flow.point_in_time.reads import (
    OTHER_ROW_TIME,
    UNION_TABLE,
    PredictionTime,
    ReadTaint,
    RowRead,
    get_event_variable,
    is_primary_key,
    is_source_key,
)
from leakcheck.flow.point_in_time.terms import (
    EPOCH,
    NO_FACTS,
    NOW,
    SECONDS_BY_UNIT,
    SECONDS_PER_DAY,
    STRICT_MARGIN,
    Constraint,
    Facts,
    OffsetPrecision,
    OpaqueCondition,
    TableScan,
    Term,
    Variable,
    find_upper_bounds,
)
from leakcheck.spec.model import Spec

# Offsets under half a second come from strict inequalities and rounding.
_TOLERANCE_SECONDS = 0.5


def classify_taint(taint: ReadTaint, spec: Spec) -> FutureRead | None:
    """Return why the read of `taint` can reach past the prediction time, or None if it cannot or that is undecided."""
    name = (spec.time or "").lower()
    time = taint.time or PredictionTime(dict(taint.terms).get(name) or Term(Variable(name)))
    future_read = classify_read(taint.read, time, spec) if taint.is_attached else None
    if future_read is None or future_read.proof == "undecided":
        return None
    return replace(future_read, feature=taint.feature, proof=future_read.proof if taint.is_certain else "likely")


def classify_read(read: RowRead, time: PredictionTime, spec: Spec) -> FutureRead | None:
    """Return why `read` can reach past `time`, or None if it cannot."""
    if read.kind in ("partition", "forward"):
        return _classify_window_read(read, time)
    if read.is_target:
        return _classify_target_read(read, time, spec)
    is_own_scan = any(origin.scan is read.scan for origin in time.origins)
    if is_own_scan and read.kind == "row":
        return None
    if read.scan.source:
        return _classify_source_read(read, time, spec, is_own_scan)
    # A table that is joined to itself is its own source.
    origin = _find_origin_in_table(read.scan, time)
    if origin is None or is_own_scan:
        return None
    event = Variable(origin.name, read.scan)
    if not (future_read := _classify_event(read, event, time, spec)) or future_read.proof == "undecided":
        return None
    if future_read.cause == "unbounded" and not _is_after(event, time, read.facts):
        return _create_future_read(read, "unbounded", event, "likely") if read.kind == "aggregate" else None
    return future_read


def is_explicitly_later(read: RowRead, time: PredictionTime) -> bool:
    """Return whether `read` is of a source's rows from `time` onward only, as the read of a target is."""
    source = read.scan.source
    return source is not None and _is_after(Variable(source.time.lower(), read.scan), time, read.facts)


def _classify_window_read(read: RowRead, time: PredictionTime) -> FutureRead | None:
    is_on_predicted_rows = read.is_target or any(origin.scan is read.scan for origin in time.origins)
    if not (is_on_predicted_rows or read.scan.source or read.kind == "forward"):
        return None
    bound = _find_time_bound(OTHER_ROW_TIME, time, read.facts)
    if bound and bound.slack < _TOLERANCE_SECONDS:
        return None
    if OpaqueCondition(OTHER_ROW_TIME) in read.facts and not is_on_predicted_rows:
        return None
    cause: FutureReadCause = "forward-window" if read.kind == "forward" else "whole-partition"
    # The later rows of a table that is neither a source nor the audited one may be known in advance.
    is_other_table = time.origins and not (read.is_target or read.scan.source or _find_origin_in_table(read.scan, time))
    proof: ProofLevel = "likely" if is_other_table or OpaqueCondition(None) in read.facts else "proven"
    return _create_future_read(read, cause, get_event_variable(read.scan), proof)


def _classify_target_read(read: RowRead, time: PredictionTime, spec: Spec) -> FutureRead | None:
    origin = _find_origin_in_table(read.scan, time)
    event = Variable(origin.name, read.scan) if origin else get_event_variable(read.scan)
    if not (origin or read.scan.source):
        event = Variable((spec.time or "").lower(), read.scan)
    if bound := _find_time_bound(event, time, read.facts, includes_period=False):
        lag_seconds = read.lag_seconds - bound.slack
        if lag_seconds >= STRICT_MARGIN / 2:
            is_short = (
                bound.precision == OffsetPrecision.EXACT and lag_seconds < _get_horizon(spec) - _TOLERANCE_SECONDS
            )
            return _create_future_read(read, "short-lag", event, "proven", lag_seconds) if is_short else None
    elif read.lag_seconds:
        return None
    opaque_scans = {fact.variable and fact.variable.scan for fact in read.facts if isinstance(fact, OpaqueCondition)}
    if origin != event and (read.scan in opaque_scans or OpaqueCondition(None) in read.facts):
        return None  # The condition may exclude the row itself.
    if _is_after(event, time, read.facts, min_gap=STRICT_MARGIN / 2):
        return _create_future_read(read, "unbounded", event, "proven")
    is_ordered = any(
        isinstance(fact, Constraint) and fact.lower.scan is read.scan and fact.upper.scan and fact.slack < 0
        for fact in read.facts
    )
    if not bound and (is_ordered or _can_be_bounded(event, time, read.facts, spec)):
        return None
    return _create_future_read(read, "own-target", event, "proven")


def _classify_source_read(read: RowRead, time: PredictionTime, spec: Spec, is_own_scan: bool) -> FutureRead | None:
    assert read.scan.source
    event, available_at = get_event_variable(read.scan), read.scan.source.available_at
    future_read = _classify_event(read, event, time, spec)
    if is_own_scan:  # The source's own rows hold the prediction time, so only an explicit offset is evidence.
        return future_read if future_read and future_read.cause == "late-bound" else None
    if not available_at or read.kind == "earliest":
        return future_read
    arrival = Variable(available_at.lower(), read.scan)
    late_arrival = _classify_event(read, arrival, time, spec, excluded=event)
    if late_arrival is None or late_arrival.cause == "late-bound":
        return late_arrival  # An event is available no earlier than it happens.
    return future_read or _create_future_read(read, "late-arrival", arrival, late_arrival.proof)


def _classify_event(
    read: RowRead, event: Variable, time: PredictionTime, spec: Spec, excluded: Variable | None = None
) -> FutureRead | None:
    """Classify `read` by the bounds on `event`. A bound on the `excluded` column is no evidence about it."""
    facts = read.facts | _infer_link_facts(event, time, read.facts)
    bound = _find_time_bound(event, time, facts)
    if bound and bound.slack < _TOLERANCE_SECONDS:
        return None
    is_after = _is_after(event, time, facts)
    # A date literal proves nothing about a time that varies by row.
    if bound and (
        time.term.plus == EPOCH or _is_pinned(time, facts) or _find_time_bound(event, time, _drop_dates(facts))
    ):
        is_unproven = bound.precision == OffsetPrecision.GUESSED or (not is_after and _has_opaque_bound(event, facts))
        seconds = bound.slack if bound.precision == OffsetPrecision.EXACT else None
        proof: ProofLevel = "likely" if is_unproven else "proven"
        return _create_future_read(read, "late-bound", event, proof, seconds, bound.location)
    facts = read.facts | {fact for fact in facts if isinstance(fact, OpaqueCondition)}
    is_undecided = not is_after and (read.kind == "earliest" or _can_be_bounded(event, time, facts, spec, excluded))
    return _create_future_read(read, "unbounded", event, "undecided" if is_undecided else "proven")


def _find_time_bound(
    event: Variable, time: PredictionTime, facts: Facts, includes_period: bool = True
) -> Constraint | None:
    """Return the tightest constraint `event <= time + slack`. A truncated time can include its whole period."""
    variable = time.term.plus
    if variable is None:
        return None
    bound = find_upper_bounds(event, facts | {Constraint(event, NOW)} if variable == NOW else facts).get(variable)
    if bound is None:
        return None
    slack = bound.slack - time.term.offset - time.term.granularity * includes_period
    return Constraint(event, variable, slack, max(bound.precision, time.term.precision), bound.location)


def _is_after(event: Variable, time: PredictionTime, facts: Facts, min_gap: float = -_TOLERANCE_SECONDS) -> bool:
    """Return whether `facts` imply that `event` is at least `min_gap` seconds after `time`."""
    bound = time.term.plus and find_upper_bounds(time.term.plus, facts).get(event)
    return bool(bound and -(bound.slack + time.term.offset) >= min_gap)


def _is_pinned(time: PredictionTime, facts: Facts) -> bool:
    """Return whether `facts` equate `time` with one date."""
    if time.term.plus is None:
        return False
    upper, lower = (
        find_upper_bounds(time.term.plus, facts).get(EPOCH),
        _find_time_bound(EPOCH, PredictionTime(Term(time.term.plus)), facts),
    )
    return bool(upper and lower and upper.slack + lower.slack < _TOLERANCE_SECONDS)


def _drop_dates(facts: Facts) -> Facts:
    return frozenset(fact for fact in facts if not isinstance(fact, Constraint) or fact.upper != EPOCH)


def _has_opaque_bound(event: Variable, facts: Facts) -> bool:
    return any(OpaqueCondition(variable) in facts for variable in (None, *find_upper_bounds(event, facts)))


def _can_be_bounded(
    event: Variable, time: PredictionTime, facts: Facts, spec: Spec, excluded: Variable | None = None
) -> bool:
    """Return whether `event` has an upper bound that cannot be compared with `time`, or a proxy of it has one."""
    outcome_time = (spec.outcome_time or "").lower()
    bounds = find_upper_bounds(event, facts)
    if _has_opaque_bound(event, facts) or any(
        variable != NOW and variable.scan is not event.scan and variable.name != outcome_time
        for variable in bounds
        if not (variable.scan and variable.scan.table == UNION_TABLE)
    ):
        # Being equal to the latest event, or before the outcome, is no bound at the prediction time.
        return NOW not in bounds or _has_opaque_bound(event, facts)
    undated_facts = _drop_dates(facts)
    for fact in facts:
        variable = fact.lower if isinstance(fact, Constraint) else fact.variable
        if variable is None or variable.scan is not event.scan or variable in (event, excluded):
            continue
        if isinstance(fact, OpaqueCondition) or fact.upper == EPOCH:
            if is_time_like_name(variable.name) and excluded is None:
                return True
        elif _find_time_bound(variable, time, undated_facts):
            return True
    return False


def _infer_link_facts(event: Variable, time: PredictionTime, facts: Facts) -> Facts:
    """Return what the joins on other columns than the time and the source's key imply about `event`."""
    scan, inferred = event.scan, set[Constraint | OpaqueCondition]()
    links = [
        fact
        for fact in facts
        if isinstance(fact, Constraint) and fact.lower.scan is scan and fact.upper.scan not in (None, scan)
    ]
    bounded = {fact.lower for fact in facts if isinstance(fact, Constraint)}
    is_joined_by_key = any(is_source_key(link.lower) for link in links)
    for link in links:
        name, other = link.lower.name, link.upper.scan
        if not (scan and other) or name == event.name or is_source_key(link.lower) or other.table == UNION_TABLE:
            continue
        is_row_id = is_primary_key(name, scan.table)
        is_same_name = name == link.upper.name
        is_equality = not link.slack and any(
            isinstance(fact, Constraint) and (fact.lower, fact.upper, fact.slack) == (link.upper, link.lower, 0)
            for fact in facts
        )
        if not is_equality:  # IDs may increase with time.
            inferred |= {OpaqueCondition(event)} if is_same_name and name.endswith("id") else NO_FACTS
        elif is_row_id and is_same_name and other.table == scan.table:  # Both are the same row.
            inferred.add(Constraint(event, Variable(event.name, other)))
        elif is_row_id and (not is_joined_by_key or _find_origin_in_table(other, time)):
            inferred.add(OpaqueCondition(event))  # A row usually exists before another refers to it.
        elif is_same_name and Variable(event.name, other) in {get_event_variable(other), *bounded}:
            inferred.add(OpaqueCondition(event))  # Both may copy the time of one parent row.
    return frozenset(inferred)


def _find_origin_in_table(scan: TableScan, time: PredictionTime) -> Variable | None:
    """Return the column that `time` comes from, if it is in the table of `scan`."""
    origins = [origin for origin in time.origins if origin.scan and origin.scan.table == scan.table]
    return min(origins, key=lambda origin: (origin.scan is not scan, origin.name), default=None)


def _get_horizon(spec: Spec) -> float:
    """Return the spec's `horizon` in seconds."""
    if not (horizon := spec.horizon):
        return 0
    return horizon.months * SECONDS_BY_UNIT["month"] + horizon.days * SECONDS_PER_DAY + horizon.seconds


def _create_future_read(
    read: RowRead,
    cause: FutureReadCause,
    event: Variable,
    proof: ProofLevel,
    seconds: float | None = None,
    location: Location | None = None,
) -> FutureRead:
    proof = "likely" if read.is_guessed and proof == "proven" else proof
    rounded_seconds = None if seconds is None else round(seconds)
    return FutureRead(cause, location or read.location, read.scan.table, event.name, proof, rounded_seconds)
