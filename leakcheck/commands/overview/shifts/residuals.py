"""Chooses the quantity that shows concept shift: the residual of an additive model, in the rows where it moved most."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.incidents.marginal_incidents import MarginalCounts
from leakcheck.commands.overview.shifts.histories import RowQuantity
from leakcheck.commands.overview.shifts.quantities import format_category
from leakcheck.commands.overview.shifts.subjects import ShiftSubject
from leakcheck.core.text import format_number
from leakcheck.stats.additive import MAX_COLUMNS, fit_bin_means, select_top_columns
from leakcheck.stats.arrays import Bools, Floats, Ints
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.rows import Rows
from leakcheck.tables.target import Target

LEVEL_NAMES = ("low", "medium", "high")
MAX_CONDITION_COLUMNS = 3
# Ordered bins are merged into this many for the model.
MODEL_BIN_COUNT = 12


class _AdditiveModel(Struct, frozen=True):
    """Predicts the target, or the indicator of each of `classes`, from the bins of `entries`."""

    target: Target
    classes: Ints | None
    entries: Sequence[MarginalCounts]
    tables: Sequence[Floats] = ()

    def read_responses(self, rows: Rows) -> Floats:
        values = self.target.read_values(rows)[:, None]
        return values if self.classes is None else np.where(np.isnan(values), np.nan, values == self.classes)

    def predict(self, rows: Rows) -> Floats:
        codes = (_assign_groups(entry, rows, MODEL_BIN_COUNT) for entry in self.entries)
        predictions: Floats = np.sum([table[group] for table, group in zip(self.tables, codes, strict=True)], axis=0)
        return predictions


def choose_residual_quantity(
    subject: ShiftSubject, entries: Sequence[MarginalCounts], target: Target, redactor: Redactor
) -> RowQuantity | None:
    """Return the mean residual in the cell of the finding's columns where it changed most significantly."""
    scanner, change = subject.scanner, subject.evidence["changes"][0]
    pair, entries = scanner.sample_pair, [entry for entry in entries if not entry.marginal.is_flag]
    rows = pair.sample.take(pair.row_indices)
    is_labeled = ~np.isnan(target.read_values(rows))
    is_reference = is_labeled & ~pair.design.is_current
    if not entries:
        return None
    with np.errstate(all="ignore"):
        model = _fit_model(target, entries, rows.take(is_reference))
        predictions = model.predict(rows)
        residuals = model.read_responses(rows) - predictions
    # The finding names the features of its first change that has any.
    by_name = {entry.marginal.name: entry for entry in entries}
    conditions = [by_name[name] for name in subject.finding.columns if name in by_name][:MAX_CONDITION_COLUMNS]
    kind = "feature" if conditions else change["kind"]
    prediction_edges = np.quantile(predictions[is_reference], [1 / 3, 2 / 3], axis=0) if kind == "strength" else None
    assign_cells = partial(_assign_cells, model, conditions, prediction_edges)
    is_shifted = is_labeled & np.isin(scanner.sample_periods, subject.extent)
    residuals = np.abs(residuals) if kind == "noise" else residuals
    all_cells = [assign_cells(rows, index) for index in range(residuals.shape[1])]
    cell_count = max(int(cells.max()) for cells in all_cells) + 1
    z_scores = [
        _compute_z_scores(column, cells, cell_count, is_reference, is_shifted)
        for column, cells in zip(residuals.T, all_cells, strict=True)
    ]
    response_index, cell = divmod(int(np.argmax(z_scores)), cell_count)

    def read_residuals(rows: Rows) -> Floats:
        with np.errstate(all="ignore"):
            values = (model.read_responses(rows) - model.predict(rows))[:, response_index]
        return np.where(assign_cells(rows, response_index) == cell, abs(values) if kind == "noise" else values, np.nan)

    name, example = target.name, rows.take(all_cells[response_index] == cell)
    if target.task == "multiclass":
        row_count = np.sum(target.read_values(rows) == response_index)
        name += f" is {redactor.format_target_value(target, response_index, row_count)}"
    phrases = [_describe_group(subject, entry, example, redactor) for entry in conditions]
    phrases += [f"the prediction is {LEVEL_NAMES[cell]}"] if kind == "strength" else []
    statistic_name = f"mean {'absolute ' * (kind == 'noise')}residual of an additive model"
    statistic_name += f", where {' and '.join(phrases)}" if phrases else ""
    columns = (target.name, *(entry.marginal.name for entry in (*model.entries, *conditions)))
    return RowQuantity(name, statistic_name, columns, read_residuals, is_mean=True)


def _fit_model(target: Target, entries: Sequence[MarginalCounts], rows: Rows) -> _AdditiveModel:
    classes = np.arange(len(target.classes)) if target.task == "multiclass" else None
    responses = _AdditiveModel(target, classes, ()).read_responses(rows)
    groups = [_assign_groups(entry, rows, MODEL_BIN_COUNT) for entry in entries]
    selected = select_top_columns(groups, responses, MAX_COLUMNS).tolist()
    fitted = fit_bin_means([groups[index] for index in selected], responses, np.arange(len(responses)))
    # A group that the reference rows lack gets an effect of 0.
    tables = [np.pad(table, ((0, MODEL_BIN_COUNT + 2 - len(table)), (0, 0))) for table in fitted]
    tables[0] += responses.mean(axis=0)
    return _AdditiveModel(target, classes, [entries[index] for index in selected], tables)


def _assign_groups(entry: MarginalCounts, rows: Rows, group_count: int) -> Ints:
    """Return quantile groups, or the most frequent categories and then the others. Missing values come last."""
    if entry.measure.is_ordered:
        groups = (entry.marginal.binned.midranks * group_count).astype(np.int64)
    else:
        groups = np.minimum(np.arange(entry.measure.bin_count), group_count)
    row_groups: Ints = np.append(groups, group_count + 1)[entry.measure.assign_bins(rows)]
    return row_groups


def _assign_cells(
    model: _AdditiveModel, conditions: Sequence[MarginalCounts], edges: Floats | None, rows: Rows, response_index: int
) -> Ints:
    if edges is not None:
        return np.searchsorted(edges[:, response_index], model.predict(rows)[:, response_index])
    cells = np.zeros(len(rows), np.int64)
    for entry in conditions:
        group_count = _get_condition_group_count(entry)
        cells = cells * (group_count + 2) + _assign_groups(entry, rows, group_count)
    return cells


def _get_condition_group_count(entry: MarginalCounts) -> int:
    return len(LEVEL_NAMES) if entry.measure.is_ordered else min(MODEL_BIN_COUNT, entry.measure.bin_count - 1)


def _compute_z_scores(residuals: Floats, cells: Ints, cell_count: int, *masks: Bools) -> Floats:
    """Return each cell's absolute difference in mean residual between two `masks`, over its relative standard error.

    An empty cell gets -1, so that it is never the maximum.
    """
    sizes = np.array([np.bincount(cells[mask], minlength=cell_count) for mask in masks])
    means = np.array([np.bincount(cells[mask], residuals[mask], cell_count) for mask in masks]) / np.maximum(sizes, 1)
    z_scores: Floats = np.abs(means[1] - means[0]) * np.sqrt(sizes.prod(axis=0) / np.maximum(sizes.sum(axis=0), 1))
    return np.where(sizes.any(axis=0), z_scores, -1)


def _describe_group(subject: ShiftSubject, entry: MarginalCounts, rows: Rows, redactor: Redactor) -> str:
    """Describe the group of `entry` that all of `rows` are in."""
    name, binned, group_count = entry.marginal.name, entry.marginal.binned, _get_condition_group_count(entry)
    group = int(_assign_groups(entry, rows, group_count)[0])
    if group >= group_count:
        return f"{name} is {'missing' if group > group_count else 'a less frequent category'}"
    if entry.marginal.aspect == "values" and len(values := np.unique(rows.get_numbers(name))) == 1:
        return f"{name} is {redactor.format_category(name, format_number(values[0]), len(rows))}"
    if binned.levels is None:
        return f"{'the length of ' * (entry.marginal.aspect == 'length')}{name} is {LEVEL_NAMES[group]}"
    row_count = binned.counts[:, group].sum()
    return f"{name} is {format_category(subject, name, int(binned.levels[group]), row_count, redactor)}"
