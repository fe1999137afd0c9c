"""An incident, and the rows and files that it holds."""

from collections.abc import Sequence
from copy import replace
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.incidents.scanner import PeriodScanner
from leakcheck.analysis.shift.periods import PeriodAxis, TimeAxis, find_file_indices
from leakcheck.analysis.shift.sample_pairs import SamplePair
from leakcheck.readers.source_file import SourceFile
from leakcheck.stats.arrays import Floats
from leakcheck.stats.hashing import SeedOffset, hash_uniform
from leakcheck.stats.interval_scan import PeriodHistograms
from leakcheck.stats.run_search import Run
from leakcheck.tables.rows import Rows, concatenate_rows

# An incident with fewer rows in the audit's sample gets a sample of its own, of this size.
INCIDENT_SAMPLE_ROWS = 4_000
# An onset is an estimate, so a file with less than this fraction of the largest file's incident rows is not named.
MIN_FILE_FRACTION = 0.4


class Incident(Struct, frozen=True):
    """A run of the periods of `scanner`."""

    scanner: PeriodScanner
    run: Run
    row_count: int
    # Whether it lasts until the last current row.
    is_ongoing: bool
    distance: float

    @staticmethod
    def from_run(scanner: PeriodScanner, run: Run, histograms: PeriodHistograms, is_ordered: bool) -> Incident:
        """Describe `run`, which was found in the current periods' `histograms`."""
        sums = histograms.take(slice(run.periods.start, run.periods.stop)).sum_all()
        is_ongoing = not histograms.sizes[run.periods.stop :].any()
        return Incident(scanner, run, int(sums.sizes[0]), is_ongoing, float(sums.compute_distances(is_ordered)[0]))

    def is_same_as(self, other: Incident) -> bool:
        """Return whether the two incidents share most of the periods of each."""
        periods, other_periods = self.run.periods, other.run.periods
        return 2 * len(set(periods) & set(other_periods)) > max(len(periods), len(other_periods))


class IncidentRows(Struct, frozen=True):
    """Where the rows of an incident are, and a sample pair whose current rows are among them."""

    sample_pair: SamplePair
    row_count: int
    # In the order of their first rows' periods.
    files: tuple[SourceFile, ...]
    # The first and last time, or None if the periods are files.
    time_range: tuple[float, float] | None


def locate_incident(incident: Incident, seed: int) -> IncidentRows:
    """Find the files and times of `incident`, and sample its rows. Reference rows of the same time replace the rest."""
    scanner, periods = incident.scanner, incident.run.periods
    pair, axis, dataset = scanner.sample_pair, scanner.axis, scanner.dataset
    files = dataset.table.files
    counts, first_keys, last_keys = dataset.fold(
        partial(_summarize_files, axis, periods, files), _merge_summaries, axis.columns
    )
    named = np.flatnonzero(counts >= MIN_FILE_FRACTION * counts.max())
    is_reference = (
        ~pair.design.is_current if (concurrent := scanner.find_concurrent_rows(periods)) is None else concurrent
    )
    is_inside = (scanner.sample_periods >= periods.start) & (scanner.sample_periods < periods.stop)
    rows, row_count = pair.sample.take(np.sort(pair.row_indices[is_reference | is_inside])), int(counts.sum())
    if is_inside.sum() < min(row_count, INCIDENT_SAMPLE_ROWS / 2):
        drawn = dataset.fold(
            partial(_draw_rows, axis, periods, INCIDENT_SAMPLE_ROWS / row_count, seed), concatenate_rows
        )
        rows = concatenate_rows(
            [pair.sample.take(np.sort(pair.row_indices[is_reference])), scanner.alignment.align_rows(drawn)]
        )
        rows = rows.take(np.argsort(rows.positions))
    reference_count = (
        dataset.size(pair.split_pair.reference_segments) * is_reference.sum() // pair.design.sample_sizes[0]
    )
    return IncidentRows(
        pair.replace_rows(rows, (int(reference_count), row_count)),
        row_count,
        tuple(files[index] for index in named[np.argsort(first_keys[named], kind="stable")]),
        (float(first_keys.min()), float(last_keys.max())) if isinstance(axis, TimeAxis) else None,
    )


def exclude_incidents(incidents: Sequence[Incident]) -> SamplePair | None:
    """Return the sample pair of `incidents` without their rows, or None if it would have no current row."""
    scanner, periods = incidents[0].scanner, [period for incident in incidents for period in incident.run.periods]
    pair, is_retained = scanner.sample_pair, ~np.isin(scanner.sample_periods, periods)
    design = pair.design.take(is_retained)
    return replace(pair, row_indices=pair.row_indices[is_retained], design=design) if design.sample_sizes[1] else None


def rename_current_rows(sample_pair: SamplePair, current_name: str) -> SamplePair:
    """Return `sample_pair` with `current_name` as the name of its current rows in messages."""
    return replace(sample_pair, split_pair=replace(sample_pair.split_pair, current_name=current_name))


def _summarize_files(axis: PeriodAxis, periods: range, files: tuple[SourceFile, ...], rows: Rows) -> list[Floats]:
    """Return each file's count of rows in `periods`, and their least and greatest time, or else period."""
    row_periods = axis.assign_periods(rows)
    is_inside = (row_periods >= periods.start) & (row_periods < periods.stop)
    keys = axis.time_column.read_times(rows) if isinstance(axis, TimeAxis) else row_periods.astype(float)
    file_indices = find_file_indices(files, rows)[is_inside]
    first_keys, last_keys = np.full(len(files), np.inf), np.full(len(files), -np.inf)
    np.minimum.at(first_keys, file_indices, keys[is_inside])
    np.maximum.at(last_keys, file_indices, keys[is_inside])
    return [np.bincount(file_indices, minlength=len(files)).astype(float), first_keys, last_keys]


def _merge_summaries(partials: list[list[Floats]]) -> list[Floats]:
    counts, first_keys, last_keys = zip(*partials, strict=True)
    return [np.sum(counts, axis=0), np.min(first_keys, axis=0), np.max(last_keys, axis=0)]


def _draw_rows(axis: PeriodAxis, periods: range, rate: float, seed: int, rows: Rows) -> Rows:
    row_periods = axis.assign_periods(rows)
    is_drawn = hash_uniform(rows.positions, seed + SeedOffset.INCIDENT) < rate
    return rows.take(is_drawn & (row_periods >= periods.start) & (row_periods < periods.stop))
