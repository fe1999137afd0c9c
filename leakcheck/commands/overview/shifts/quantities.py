"""Chooses the quantity that shows a shift in one column: a rate, or else the median with a band."""

from functools import partial

import numpy as np

from leakcheck.analysis.shift.incidents.measures import read_lengths
from leakcheck.analysis.shift.marginals import MISSING_FLAG
from leakcheck.checks.data._finding_limits import MAX_CATEGORY_CHARACTERS
from leakcheck.checks.data._shift_messages import MIN_VANISHED_ROWS
from leakcheck.commands.overview.shifts.histories import BAND_LEVELS, RateQuantity, RowQuantity
from leakcheck.commands.overview.shifts.subjects import ShiftSubject
from leakcheck.core.text import format_number
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.rows import Rows
from leakcheck.tables.target import Target

# One value shows a shift if it has this fraction of the rows that moved.
MIN_VALUE_FRACTION = 0.6
# If fewer rows move, the median and its band barely change. More are needed if they move into a tail.
MIN_MEDIAN_MOVED_FRACTION = 0.1
MIN_TAIL_MOVED_FRACTION = 0.3
# A category has vanished if it keeps less than this fraction of its expected rows.
MAX_VANISHED_FRACTION = 0.05


def choose_quantity(subject: ShiftSubject, target: Target | None, redactor: Redactor) -> RateQuantity | RowQuantity:
    """Return the quantity that moved in a feature, the target, or the rows outside the reference support."""
    name = subject.name
    if not subject.entry:
        return RateQuantity("Rows outside the values seen", "fraction of rows", np.array([0.0, 1.0]))
    marginal = subject.entry.marginal
    if marginal.aspect == MISSING_FLAG:
        return RateQuantity(name, "fraction that is missing", np.array([0.0, 1.0]))
    if marginal.aspect == "length":
        return RowQuantity(name, "median length", (name,), partial(read_lengths, name))
    if not redactor.can_show_columns(name):
        return RateQuantity(name, "fraction in the values that became more frequent", subject.gained_bins)
    if marginal.aspect == "levels":
        return _choose_category(subject, target if subject.finding.rule == "target-shift" else None, redactor)
    return _choose_numeric_quantity(subject, redactor)


def format_category(subject: ShiftSubject, name: str, level: int, row_count: float, redactor: Redactor) -> str:
    """Return the quoted category at `level` of the sample's dictionary, or a placeholder."""
    category = subject.scanner.sample_pair.sample.get_categories(name).dictionary[level].as_py()
    return redactor.format_category(name, repr(category[:MAX_CATEGORY_CHARACTERS]), row_count)


def _choose_category(subject: ShiftSubject, target: Target | None, redactor: Redactor) -> RateQuantity:
    assert subject.entry
    binned, histograms = subject.entry.marginal.binned, subject.histograms
    assert binned.levels is not None
    observed, expected = (counts[subject.extent].sum(axis=0) for counts in (histograms.observed, histograms.expected))
    # A category that vanished is the cause, even if the others gained more rows from it. Ties go to the rarer one.
    is_vanished = (observed <= MAX_VANISHED_FRACTION * expected) & (expected >= MIN_VANISHED_ROWS)
    index = int(np.argmax(np.abs(subject.bin_changes) * (1 + is_vanished) * (1 - 1e-6 * expected / expected.sum())))
    label = "one of the rare categories"
    if index < len(binned.levels):
        level, row_count = int(binned.levels[index]), binned.counts[:, index].sum()
        if not target:
            label = format_category(subject, subject.name, level, row_count, redactor)
        else:
            is_known = level < len(target.classes)
            label = redactor.format_target_value(target, level, row_count) if is_known else "a new class"
    return RateQuantity(subject.name, f"fraction that is {label}", np.eye(len(expected))[index])


def _choose_numeric_quantity(subject: ShiftSubject, redactor: Redactor) -> RateQuantity | RowQuantity:
    assert subject.entry
    name, binned, changes = subject.name, subject.entry.marginal.binned, subject.bin_changes
    assert binned.edges is not None
    values, moved_fraction = subject.scanner.sample_pair.get_numbers(name), changes @ subject.gained_bins
    # Ties go to the rarer value.
    index = int(np.argmax(np.abs(changes) * (1 - 1e-6 * binned.pooled_fractions)))
    bin_values = values[binned.codes == index]
    is_one_value = len(np.unique(bin_values)) == 1 and redactor.can_show_category(name, len(bin_values))
    if is_one_value and abs(changes[index]) >= MIN_VALUE_FRACTION * moved_fraction:
        return RateQuantity(name, f"fraction that is {format_number(bin_values[0])}", np.eye(len(changes))[index])
    edge_index = int(np.argmax(np.abs(np.cumsum(changes)[:-1])))
    is_tail = not BAND_LEVELS[0] < binned.fractions[0, : edge_index + 1].sum() < BAND_LEVELS[-1]
    if moved_fraction >= (MIN_TAIL_MOVED_FRACTION if is_tail else MIN_MEDIAN_MOVED_FRACTION):
        return RowQuantity(name, "median", (name,), partial(Rows.get_numbers, name=name))
    statistic_name = f"fraction above {format_number(values[(binned.codes >= 0) & (binned.codes <= edge_index)].max())}"
    return RateQuantity(name, statistic_name, (np.arange(len(changes)) > edge_index) * 1.0)
