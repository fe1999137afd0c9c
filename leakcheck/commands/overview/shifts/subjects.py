"""The shifts that findings report, each with its counts per period and the periods in which it is drawn."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.incidents.feature_counts import FeaturePeriodCounts
from leakcheck.analysis.shift.incidents.marginal_incidents import MarginalCounts
from leakcheck.analysis.shift.incidents.measures import build_measure
from leakcheck.analysis.shift.incidents.region_incidents import flag_rows
from leakcheck.analysis.shift.incidents.scanner import PeriodScanner
from leakcheck.analysis.shift.marginals import Marginal
from leakcheck.analysis.shift.periods import TimeAxis
from leakcheck.checks.data.target_shift import bin_target, read_target_values
from leakcheck.core.text import format_number
from leakcheck.findings import Finding
from leakcheck.results.overview import IncidentSpan
from leakcheck.stats.arrays import Floats, Ints
from leakcheck.stats.interval_scan import PeriodHistograms
from leakcheck.tables.target import Target

# Periods are merged until there are at most this many, or they have this many rows on average.
MIN_GROUPS, MAX_GROUPS = 12, 60
ROWS_PER_GROUP = 100


class ShiftSubject(Struct, frozen=True, eq=False, dict=True):
    """One column's shift in `finding`. Concept shift has no `counts`, and extrapolation has no `entry`."""

    finding: Finding
    name: str
    scanner: PeriodScanner
    # The periods of the incident, or None if the whole split shifted.
    periods: range | None
    evidence: dict[str, Any]
    entry: MarginalCounts | None = None
    # Of shape (current periods + reference periods, bins).
    counts: Floats | None = None

    @property
    def extent(self) -> range:
        return self.periods or range(self.scanner.axis.period_count)

    @cached_property
    def group_bounds(self) -> Ints:
        """The first period of each merged period, then the period count. An incident is never merged with others."""
        axis, pair = self.scanner.axis, self.scanner.sample_pair
        row_count = self.scanner.dataset.size(pair.split_pair.current_segments)
        group_ids = axis.group_periods(int(np.clip(row_count // ROWS_PER_GROUP, MIN_GROUPS, MAX_GROUPS)))
        starts = np.flatnonzero(np.diff(group_ids, prepend=-1))
        return np.union1d(starts, [self.extent.start, self.extent.stop, axis.period_count])

    @property
    def edges(self) -> tuple[float, ...]:
        """`group_bounds` as axis coordinates."""
        return tuple(get_axis_coordinate(self.scanner, int(bound)) for bound in self.group_bounds)

    @property
    def incidents(self) -> tuple[IncidentSpan, ...]:
        if not self.periods:
            return ()
        bounds = (self.evidence[key] for key in ("onset", "end"))
        texts = dict.fromkeys(bound if isinstance(bound, str) else format_number(bound) for bound in bounds)
        start, end = (get_axis_coordinate(self.scanner, bound) for bound in (self.periods.start, self.periods.stop))
        return (IncidentSpan(start, end, " to ".join(texts)),)

    @cached_property
    def histograms(self) -> PeriodHistograms:
        """The counts of the current periods, and those that the reference rows and their cycles predict."""
        assert self.counts is not None
        if self.entry:
            histograms = self.scanner.predict_histograms(self.counts, self.entry.marginal.binned.codes)
        else:
            histograms = PeriodHistograms.from_baseline(self.counts, np.array([[1.0, 0.0]]))
        return histograms.take(slice(self.scanner.axis.period_count))

    @cached_property
    def bin_changes(self) -> Floats:
        """The change in each bin's fraction of the rows of `extent`."""
        sums = self.histograms.take(slice(self.extent.start, self.extent.stop)).sum_all()
        changes: Floats = sums.fractions[0] - sums.baseline_fractions[0]
        return changes

    @cached_property
    def gained_bins(self) -> Floats:
        """The indicator of the bins that gained rows. For ordered bins, it is the side of an edge that gained most."""
        changes = self.bin_changes
        if not (self.entry and self.entry.measure.is_ordered):
            return (changes > 0).astype(float)
        cumulative = np.cumsum(np.append(0, changes))
        # Both tails gain if the spread grows, and the bins between them if it shrinks.
        low, high, indices = int(cumulative.argmin()), int(cumulative.argmax()), np.arange(len(changes))
        is_inside = (indices >= low) & (indices < high) if low < high else (indices >= low) | (indices < high)
        flags: Floats = is_inside.astype(float)
        return flags

    def sum_groups(self, values: Floats) -> Floats:
        """Return the sum over each merged period of `values`, which has one entry per current period."""
        return np.add.reduceat(values, self.group_bounds[:-1])


def get_axis_coordinate(scanner: PeriodScanner, period: int) -> float:
    """Return the local time at which `period` starts, or its index if the periods are files."""
    return scanner.axis.grid.edges[period] if isinstance(scanner.axis, TimeAxis) else float(period)


def iter_subjects(
    findings: Sequence[Finding], counts: FeaturePeriodCounts, target: Target | None
) -> Iterator[ShiftSubject]:
    """Yield the shifts of `findings` that can be counted per period."""
    scanner = counts.scanner
    entries = {(entry.marginal.name, entry.marginal.aspect): entry for entry in counts.marginal_counts}
    target_entry = None
    for finding in findings:
        for name, periods, evidence in _iter_columns(finding):
            subject = partial(ShiftSubject, finding, scanner=scanner, periods=periods, evidence=evidence)
            if finding.rule == "feature-shift" and (entry := entries.get((name, evidence.get("aspect", "values")))):
                yield subject(name, entry=entry, counts=entry.counts)
            elif finding.rule == "target-shift" and target:
                target_entry = target_entry or _count_target(scanner, target)
                yield subject(target.name, entry=target_entry, counts=target_entry.counts)
            elif finding.rule == "concept-shift" and target:
                yield subject(target.name)
            elif finding.rule == "extrapolation" and finding.flagged:
                encode = partial(flag_rows, [np.asarray(finding.flagged.positions)])
                yield subject(name, counts=scanner.count_bins(encode, [2], ())[0])


def _iter_columns(finding: Finding) -> Iterator[tuple[str, range | None, dict[str, Any]]]:
    """Yield the column, the incident and the evidence of each shift that `finding` reports."""
    evidence, all_periods = finding.evidence, [range(*bounds) for bounds in finding.incident_periods]
    if "incidents" in evidence:
        for periods, incident in zip(all_periods, evidence["incidents"], strict=True):
            yield incident["column"], periods, incident
    elif "by_column" in evidence:
        yield from ((name, None, column_evidence) for name, column_evidence in evidence["by_column"].items())
    # All rows together would dilute a shift within one segment.
    elif "segment" not in evidence or not finding.message.startswith("where "):
        yield next(iter(finding.columns), ""), next(iter(all_periods), None), evidence


def _count_target(scanner: PeriodScanner, target: Target) -> MarginalCounts:
    pair = scanner.sample_pair
    binned = bin_target(read_target_values(target, pair.sample)[pair.row_indices], pair, target)
    measure = build_measure((target.name,), partial(read_target_values, target), binned)
    marginal = Marginal(target.name, "values" if binned.levels is None else "levels", binned)
    return MarginalCounts(marginal, measure, scanner.count_measures([measure], [binned.codes])[0])
