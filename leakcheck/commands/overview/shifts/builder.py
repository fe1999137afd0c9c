"""Builds the heatmap and the charts over time of each split that has periods and a shift finding.

Only the shifts that a rule reported are shaded, so the heatmap has the audit's own false-alarm rate.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice, pairwise
from pathlib import PurePath

import numpy as np

from leakcheck.analysis.shift.incidents.feature_counts import FeaturePeriodCounts, PeriodCounts
from leakcheck.analysis.shift.periods import FileAxis, PeriodAxis
from leakcheck.core.facts import Facts
from leakcheck.core.options import RunOptions
from leakcheck.core.text import format_list
from leakcheck.findings import Finding
from leakcheck.results.overview import HeatmapCell, HeatmapRow, ShiftHistory, ShiftOverview
from leakcheck.stats.interval_scan import Intervals
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.target import Target
lazy from leakcheck.commands.overview.shifts.histories import RateQuantity, RowQuantity, build_histories
lazy from leakcheck.commands.overview.shifts.quantities import choose_quantity
lazy from leakcheck.commands.overview.shifts.residuals import choose_residual_quantity
lazy from leakcheck.commands.overview.shifts.subjects import ShiftSubject, get_axis_coordinate, iter_subjects

# A finding that lists many columns gets this many charts.
MAX_HISTORIES_PER_FINDING = 12
# A cell's difference from the mean of its shift is reduced by this many standard errors (soft thresholding).
NOISE_STANDARD_ERRORS = 3
# The Kolmogorov-Smirnov distance of n unshifted rows is about this over the square root of n.
DISTANCE_BIAS = 0.8
# A period with less than this fraction of its shift's mean size is not shaded.
MIN_RELATIVE_SIZE = 0.2


def build_shift_overviews(facts: Facts, findings: Sequence[Finding]) -> tuple[ShiftOverview, ...]:
    """Return an overview for each sample pair with periods that one of the shift `findings` is about."""
    period_counts = facts.get_optional(PeriodCounts)
    overviews = []
    for pair, counts in period_counts.by_sample_pair.items() if period_counts else ():
        if pair_findings := [finding for finding in findings if finding.splits == pair.split_pair.splits]:
            overviews.append(_build_shift_overview(facts, pair_findings, counts))
    return tuple(overviews)


def _build_shift_overview(facts: Facts, findings: Sequence[Finding], counts: FeaturePeriodCounts) -> ShiftOverview:
    scanner, target, redactor = counts.scanner, facts.get_optional(Target), facts.get(Redactor)
    subjects = list(iter_subjects(findings, counts, target))
    quantities = list[tuple[ShiftSubject, RateQuantity | RowQuantity]]()
    for _, finding_subjects in groupby(subjects, lambda subject: id(subject.finding)):
        for subject in islice(finding_subjects, MAX_HISTORIES_PER_FINDING):
            # A note on a few far rows has no course over time.
            if subject.finding.rule == "extrapolation" and subject.finding.severity == "note":
                continue
            if subject.counts is not None:
                quantities.append((subject, choose_quantity(subject, target, redactor)))
            elif target and (residual := choose_residual_quantity(subject, counts.marginal_counts, target, redactor)):
                quantities.append((subject, residual))
    histories: dict[str, tuple[ShiftHistory, ...]] = {}
    for (subject, _), history in zip(quantities, build_histories(quantities, facts.get(RunOptions).seed), strict=True):
        histories[subject.finding.message] = (*histories.get(subject.finding.message, ()), history)
    named = {name for finding in findings if finding.rule == "feature-shift" for name in finding.columns}
    counted_names = {subject.name for subject in subjects if subject.entry}
    # A segment's column comes last in `columns`.
    shifted_names = (
        name
        for finding in findings
        if finding.rule == "feature-shift" and finding.severity != "note"
        for name in finding.columns[: -1 if "segment" in finding.evidence else None]
    )
    split_pair = scanner.sample_pair.split_pair
    return ShiftOverview(
        split_pair.current_name,
        format_list(split_pair.reference_names),
        get_axis_coordinate(scanner, 0),
        get_axis_coordinate(scanner, scanner.axis.period_count),
        bool(scanner.time_column and scanner.time_column.is_datetime),
        _list_file_names(scanner.axis),
        _build_heatmap_rows([subject for subject in subjects if subject.finding.severity != "note"]),
        tuple({entry.marginal.name: 0 for entry in counts.marginal_counts if entry.marginal.name not in named}),
        tuple(name for name in dict.fromkeys(shifted_names) if name not in counted_names),
        histories,
    )


def _list_file_names(axis: PeriodAxis) -> tuple[str, ...]:
    """Return the name of a file of each period, or nothing if the periods are times."""
    if not isinstance(axis, FileAxis):
        return ()
    periods, indices = np.unique(axis.file_periods, return_index=True)
    return tuple(PurePath(axis.files[index].name).name for index in indices[periods >= 0])


def _build_heatmap_rows(subjects: Sequence[ShiftSubject]) -> tuple[HeatmapRow, ...]:
    """Return one row per rule and column: those with incidents first, by onset, so that common causes line up."""
    by_row: dict[tuple[str, str], list[ShiftSubject]] = {}
    for subject in sorted(subjects, key=lambda subject: (not subject.periods, subject.extent.start)):
        rule = subject.finding.rule
        name = format_list(subject.finding.columns, 3) if rule == "extrapolation" else subject.name
        by_row.setdefault((name, rule), []).append(subject)
    return tuple(
        HeatmapRow(
            name,
            rule,
            tuple(cell for subject in row_subjects for cell in _iter_cells(subject)),
            tuple(incident for subject in row_subjects for incident in subject.incidents),
            is_pooled=not row_subjects[-1].periods,
        )
        for (name, rule), row_subjects in by_row.items()
    )


def _iter_cells(subject: ShiftSubject) -> Iterator[HeatmapCell]:
    """Yield the fraction of the rows that moved, in each merged period of the shift."""
    extent = subject.extent
    if subject.counts is None:
        start, stop = (get_axis_coordinate(subject.scanner, bound) for bound in (extent.start, extent.stop))
        yield HeatmapCell(start, stop, None)
        return
    histograms, gained_bins = subject.histograms, subject.gained_bins
    sizes, mean = subject.sum_groups(histograms.sizes), float(subject.bin_changes @ gained_bins)
    denominators = np.maximum(sizes, 1)
    gains = subject.sum_groups(histograms.compute_residual_sums(gained_bins)) / denominators
    # Under a cycle, the rows of some phases move across other bin edges. A distance is biased upward by noise.
    groups = Intervals(subject.group_bounds[:-1], subject.group_bounds[1:], sizes)
    is_ordered = bool(subject.entry and subject.entry.measure.is_ordered)
    distances = histograms.sum_intervals(groups).compute_distances(is_ordered) - DISTANCE_BIAS / np.sqrt(denominators)
    deviations = np.maximum(gains, distances) - mean
    rates = np.clip(subject.sum_groups(histograms.expected @ gained_bins) / denominators + mean, 0, 1)
    noise = NOISE_STANDARD_ERRORS * np.sqrt(rates * (1 - rates) / denominators)
    fractions = mean + deviations - np.clip(deviations, -noise, noise)
    is_shaded = np.isin(subject.group_bounds[:-1], extent) & (sizes > 0) & (fractions > MIN_RELATIVE_SIZE * mean)
    for (start, end), fraction, is_cell in zip(pairwise(subject.edges), fractions.tolist(), is_shaded, strict=True):
        if is_cell:
            yield HeatmapCell(start, end, round(fraction, 4))
