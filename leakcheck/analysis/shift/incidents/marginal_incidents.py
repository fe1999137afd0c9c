"""Finds the incidents in the distribution of each feature, or of the target."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.cycles import is_time_field
from leakcheck.analysis.shift.incidents.incident import Incident
from leakcheck.analysis.shift.incidents.measures import BinnedMeasure
from leakcheck.analysis.shift.incidents.scanner import PeriodScanner, build_contrasts
from leakcheck.analysis.shift.marginals import Marginal
from leakcheck.analysis.shift.periods import FileAxis, TimeAxis
from leakcheck.stats.arrays import Bools, Floats
from leakcheck.stats.blockwise import iter_uniform_blocks
from leakcheck.stats.interval_scan import PeriodHistograms, ShiftSize, build_intervals
from leakcheck.stats.run_search import Run, RunSearch
from leakcheck.stats.two_sample import MIN_P_VALUE
lazy from leakcheck.analysis.shift.incidents.breaks import Break, find_breaks

# A number gets this fraction of its alpha for breaks.
BREAK_ALPHA_FRACTION = 0.3
# Below this design effect, the histogram scan finds whatever a break would show.
MIN_BREAK_DESIGN_EFFECT = 2
# Files partition a column if they tell this fraction of its entropy, or it of theirs, and its total is unchanged.
MIN_PARTITION_INFORMATION = 0.6
MAX_PARTITION_DISTANCE = 0.1


class MarginalCounts(Struct, frozen=True):
    """The period counts of one marginal."""

    marginal: Marginal
    measure: BinnedMeasure
    counts: Floats


class MarginalIncidents(Struct, frozen=True):
    """The incidents of one marginal, the most significant first."""

    marginal: Marginal
    incidents: tuple[Incident, ...]
    # Whether the periods outside them differ from the reference rows too.
    is_remainder_shifted: bool


def count_marginals(scanner: PeriodScanner, measures: Mapping[Marginal, BinnedMeasure]) -> list[MarginalCounts]:
    """Count every row by period, for each of `measures` that is not a field of the declared time."""
    measures = {
        marginal: measure
        for marginal, measure in measures.items()
        if not is_time_field(marginal, scanner.sample_pair, scanner.time_column)
    }
    sample_codes = (marginal.binned.codes for marginal in measures)
    all_counts = scanner.count_measures(list(measures.values()), sample_codes) if measures else []
    return list(map(MarginalCounts, measures, measures.values(), all_counts, strict=True))


def find_marginal_incidents(
    scanner: PeriodScanner, sizes: Sequence[tuple[MarginalCounts, ShiftSize]], alpha: float
) -> list[MarginalIncidents]:
    """Scan each marginal, with the size at which its shift counts. `alpha` is for all of them together."""
    alpha /= max(len(sizes), 1)
    searches = {}
    for entry, size in compress(sizes, _screen_counts([entry for entry, _ in sizes], scanner, alpha)):
        contrasts = build_contrasts(entry.counts, entry.measure.is_ordered)
        scan_alpha = alpha * (1 - BREAK_ALPHA_FRACTION * _can_break(entry.marginal, scanner))
        binned = entry.marginal.binned
        min_factor = binned.get_min_factor(scanner.sample_pair.design)
        if search := scanner.plan_search(entry.counts, binned.codes, contrasts, scan_alpha, size.is_large, min_factor):
            searches[entry.marginal] = search
    slow_names = [
        marginal.name
        for marginal, search in searches.items()
        if _can_break(marginal, scanner) and search.estimate_level_factor() >= MIN_BREAK_DESIGN_EFFECT
    ]
    breaks = find_breaks(scanner, slow_names, alpha * BREAK_ALPHA_FRACTION)
    results = (
        _collect_incidents(
            scanner, marginal, search, breaks.get(marginal.name, ()) if marginal.aspect == "values" else ()
        )
        for marginal, search in searches.items()
    )
    return [result for result in results if result.incidents]


def _screen_counts(entries: Sequence[MarginalCounts], scanner: PeriodScanner, alpha: float) -> Bools:
    """Return a mask of the `entries` in which a search at `alpha` may find a run."""
    period_count, is_candidate = scanner.axis.period_count, np.zeros(len(entries), bool)
    keys = [(entry.measure.bin_count, entry.measure.is_ordered) for entry in entries]
    column_size = max((bin_count for bin_count, _ in keys), default=0) * len(build_intervals(period_count).starts)
    for (_, is_ordered), indices in iter_uniform_blocks(keys, column_size):
        counts = np.array([entries[index].counts for index in indices])
        current, baseline = counts[:, :period_count], counts[:, period_count:].sum(axis=1, keepdims=True)
        is_candidate[indices] = build_contrasts(counts, is_ordered).screen_columns(current, baseline, alpha)
    return is_candidate


def find_partition_column(scanner: PeriodScanner, entries: Sequence[MarginalCounts]) -> str | None:
    """Return a column by whose values the files divide the rows, so that they are not periods, or None."""
    if not isinstance(scanner.axis, FileAxis):
        return None
    for entry in entries:
        current, reference = np.split(entry.counts, [scanner.axis.period_count])
        if entry.marginal.is_flag or not (current.any() and reference.any()):
            continue
        sums = PeriodHistograms.from_baseline(current, reference.sum(axis=0, keepdims=True)).sum_all()
        entropies = [_compute_entropy(counts) for counts in (current.sum(axis=0), current.sum(axis=1), current.ravel())]
        is_informative = entropies[0] + entropies[1] - entropies[2] > MIN_PARTITION_INFORMATION * min(entropies[:2]) > 0
        has_new_bin = (sums.fractions > 3 * sums.baseline_fractions + 0.01).any()
        if (
            is_informative
            and not has_new_bin
            and sums.compute_distances(entry.measure.is_ordered)[0] < MAX_PARTITION_DISTANCE
        ):
            return entry.marginal.name
    return None


def _compute_entropy(counts: Floats) -> float:
    fractions = counts[counts > 0] / counts.sum()
    return -float(fractions @ np.log(fractions))


def _can_break(marginal: Marginal, scanner: PeriodScanner) -> bool:
    return marginal.aspect == "values" and isinstance(scanner.axis, TimeAxis)


def _collect_incidents(
    scanner: PeriodScanner, marginal: Marginal, search: RunSearch, breaks: Sequence[Break]
) -> MarginalIncidents:
    histograms, runs = search.dependence.current, list[Run]()
    break_runs = (_convert_break(found, search) for found in sorted(breaks, key=lambda found: -len(found.periods)))
    # A break has exact boundaries, so it takes precedence over a run that it mostly covers.
    for run in (*filter(None, break_runs), *search.find_runs()):
        is_covered = any(2 * len(set(run.periods) & set(other.periods)) > len(run.periods) for other in runs)
        if not is_covered and scanner.is_confirmed(run, marginal.binned.codes, search.alpha):
            runs.append(run)
    is_ordered = marginal.binned.edges is not None
    incidents = tuple(Incident.from_run(scanner, run, histograms, is_ordered) for run in runs)
    return MarginalIncidents(marginal, incidents, bool(runs) and search.is_remainder_shifted(runs))


def _convert_break(found: Break, search: RunSearch) -> Run | None:
    """Return `found` as a run, if it differs by a large amount from as many periods on each side."""
    histograms, periods = search.dependence.current, found.periods
    is_flank = np.zeros(len(histograms.sizes), bool)
    is_flank[max(periods.start - len(periods), 0) : periods.stop + len(periods)] = True
    is_flank[periods] = False
    if not histograms.sizes[is_flank].any():
        return None
    sums = histograms.rebase(is_flank).take(slice(periods.start, periods.stop)).sum_all()
    score = np.sign(sums.fractions[0] - sums.baseline_fractions[0])
    return Run(periods, score, max(found.p_value, MIN_P_VALUE), 1.0) if search.is_large(sums)[0] else None
