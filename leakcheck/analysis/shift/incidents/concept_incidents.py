"""Proposes the periods in which the target depends differently on the features, from an additive model's residuals."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.concept import MAX_CLASSES
from leakcheck.analysis.shift.incidents.feature_counts import FeaturePeriodCounts
from leakcheck.analysis.shift.incidents.incident import Incident
from leakcheck.analysis.shift.incidents.marginal_incidents import MarginalCounts
from leakcheck.analysis.shift.incidents.measures import BinnedMeasure, Codes
from leakcheck.stats.additive import fit_bin_means, select_top_columns
from leakcheck.stats.arrays import Bools, Floats, Ints, argsort_descending
from leakcheck.stats.bins import assign_bins
from leakcheck.stats.interval_scan import IntervalHistograms
from leakcheck.stats.interval_tests import Contrasts
from leakcheck.tables.rows import Rows
from leakcheck.tables.target import Target

# The features that tell the most about the target. Each is counted once more per response.
MAX_SCANNED_FEATURES = 24
# A feature, the prediction and the residual are each divided into this many groups.
GROUP_COUNT = 6
# A numeric target is winsorized at these quantiles.
WINSORIZED_FRACTION = 0.01
MIN_SCANNED_ROWS = 100


class _Feature(Struct, frozen=True):
    measure: BinnedMeasure
    # The group of each bin, and lastly that of a missing value.
    groups: Ints

    def assign_groups(self, rows: Rows) -> Ints:
        return self.groups[self.measure.assign_bins(rows)]


class _ResidualModel(Struct, frozen=True):
    """An additive model of each response: the target, or the indicator of one of `classes`."""

    target: Target
    classes: Ints | None
    bounds: tuple[float, float]
    features: tuple[_Feature, ...]
    # Arrays of shape (groups, responses), one per feature. The intercept is in the first.
    tables: tuple[Floats, ...] = ()
    # Of shape (responses, GROUP_COUNT - 1).
    prediction_edges: Floats | None = None
    residual_edges: Floats | None = None

    def read_responses(self, rows: Rows) -> Floats:
        values = self.target.read_values(rows)[:, None]
        if self.classes is None:
            low, high = self.bounds
            return (np.clip(values, low, high) / 2 - low / 2) / (high / 2 - low / 2)
        return np.where(np.isnan(values), np.nan, values == self.classes)

    def predict(self, groups: Sequence[Ints]) -> Floats:
        predictions = sum(table[indices] for table, indices in zip(self.tables, groups, strict=True))
        return np.clip(predictions, 0, 1)

    def assign_cells(self, rows: Rows) -> Iterator[Codes]:
        """For each response, yield the cell of the residual and the prediction, then of it and each feature."""
        assert self.prediction_edges is not None and self.residual_edges is not None
        groups = [feature.assign_groups(rows) for feature in self.features]
        predictions = self.predict(groups)
        for index, residuals in enumerate((self.read_responses(rows) - predictions).T):
            offsets = assign_bins(residuals, self.residual_edges[index]).astype(np.int64) * (GROUP_COUNT + 1)
            prediction_groups = assign_bins(predictions[:, index], self.prediction_edges[index]).astype(np.int64)
            for indices in (prediction_groups, *groups):
                yield np.maximum(offsets + indices, -1)


def propose_concept_incidents(
    feature_counts: FeaturePeriodCounts, target: Target, alpha: float, min_effect: float
) -> list[Incident]:
    """Return the runs in which the residuals covary with a feature or the prediction, the most significant first.

    Covariate shift and target shift can do that too, so each run needs a test for concept shift.
    Each sample must have `MIN_SCANNED_ROWS` labeled rows.
    """
    scanner, pair = feature_counts.scanner, feature_counts.scanner.sample_pair
    if not (fitted := _fit_model(feature_counts, target)):
        return []
    model, residual_means = fitted
    sample_cells = [cells[pair.row_indices] for cells in model.assign_cells(pair.sample)]
    columns = [target.name, *(name for feature in model.features for name in feature.measure.columns)]
    all_counts = scanner.count_bins(model.assign_cells, [GROUP_COUNT * (GROUP_COUNT + 1)] * len(sample_cells), columns)
    incidents = []
    for index, (counts, cells) in enumerate(zip(all_counts, sample_cells, strict=True)):
        response_index, term_index = divmod(index, len(model.features) + 1)
        is_ordered = not term_index or model.features[term_index - 1].measure.is_ordered
        has_level = not term_index and target.task == "numeric"
        scores = _build_scores(counts, residual_means[response_index], is_ordered, has_level)
        # Half of alpha is for the predictions, and half for the features.
        term_alpha = alpha / len(residual_means) / 2 / (len(model.features) if term_index else 1)
        is_large = partial(_is_large_effect, scores, min_effect)
        if search := scanner.plan_search(counts, cells, Contrasts(scores, has_bin_tests=False), term_alpha, is_large):
            incidents += [
                Incident.from_run(scanner, run, search.dependence.current, False) for run in search.find_runs()
            ]
    return sorted(incidents, key=lambda incident: incident.run.p_value)


def _fit_model(feature_counts: FeaturePeriodCounts, target: Target) -> tuple[_ResidualModel, Floats] | None:
    """Return a model of both samples, so that it overfits both alike, and the mean of each group of its residuals."""
    pair = feature_counts.scanner.sample_pair
    values = target.read_values(pair.sample)[pair.row_indices]
    is_labeled = ~np.isnan(values)
    entries = [entry for entry in feature_counts.marginal_counts if not entry.marginal.is_flag]
    if not entries:
        return None
    classes, bounds = None, (0.0, 1.0)
    if target.task == "multiclass":
        classes = argsort_descending(np.bincount(values[is_labeled].astype(int)))[:MAX_CLASSES]
    elif target.task == "numeric":
        low, high = np.quantile(values[is_labeled], [WINSORIZED_FRACTION, 1 - WINSORIZED_FRACTION], method="nearest")
        bounds = (float(low), float(high)) if low < high else (float(np.nanmin(values)), float(np.nanmax(values)))
    if bounds[0] / 2 == bounds[1] / 2:
        return None
    features = [_Feature(entry.measure, _group_bins(entry)) for entry in entries]
    groups = [
        feature.groups[entry.marginal.binned.codes[is_labeled]]
        for feature, entry in zip(features, entries, strict=True)
    ]
    model = _ResidualModel(target, classes, bounds, ())
    responses = model.read_responses(pair.sample)[pair.row_indices[is_labeled]]
    selected = select_top_columns(groups, responses, MAX_SCANNED_FEATURES).tolist()
    groups = [groups[index] for index in selected]
    tables = [
        np.pad(table, ((0, GROUP_COUNT + 1 - len(table)), (0, 0)))
        for table in fit_bin_means(groups, responses, np.arange(len(responses)))
    ]
    tables[0] += responses.mean(axis=0)
    model = _ResidualModel(target, classes, bounds, tuple(features[index] for index in selected), tuple(tables))
    predictions = model.predict(groups)
    residuals, quantiles = responses - predictions, np.arange(1, GROUP_COUNT) / GROUP_COUNT
    residual_edges = np.quantile(residuals, quantiles, axis=0).T
    if target.task != "numeric":
        # The residuals of a rare class are the only positive ones, and need a group of their own.
        residual_edges[np.arange(len(residual_edges)), np.abs(residual_edges - 1e-9).argmin(axis=1)] = 1e-9
    residual_groups = list(map(assign_bins, residuals.T, residual_edges, strict=True))
    means = [
        np.bincount(indices, column, GROUP_COUNT) / np.maximum(np.bincount(indices, minlength=GROUP_COUNT), 1)
        for indices, column in zip(residual_groups, residuals.T, strict=True)
    ]
    prediction_edges = np.quantile(predictions, quantiles, axis=0).T
    return _ResidualModel(
        target, classes, bounds, model.features, model.tables, prediction_edges, residual_edges
    ), np.array(means)


def _group_bins(entry: MarginalCounts) -> Ints:
    """Merge ordered bins into groups of similar size, or else all but the most frequent categories."""
    if not entry.measure.is_ordered:
        return np.append(np.minimum(np.arange(entry.measure.bin_count), GROUP_COUNT - 1), GROUP_COUNT)
    return np.append((entry.marginal.binned.midranks * GROUP_COUNT).astype(np.int64), GROUP_COUNT)


def _build_scores(counts: Floats, residual_means: Floats, is_ordered: bool, has_level: bool) -> Floats:
    """Return standardized products of the residual with a line and a parabola of the groups, or with each group."""
    totals = counts.sum(axis=0).reshape(GROUP_COUNT, -1)
    fractions, indices = totals.sum(axis=0) / max(totals.sum(), 1), np.arange(GROUP_COUNT + 1)
    line = np.where(indices < GROUP_COUNT, indices - fractions[:-1] @ indices[:-1] / max(fractions[:-1].sum(), 1e-9), 0)
    functions = np.array([line, line * line]) if is_ordered else np.eye(GROUP_COUNT + 1)[fractions > 0]
    functions -= (functions @ fractions)[:, None]
    scores = [np.outer(residual_means, function).ravel() for function in functions]
    if has_level:
        scores += [np.repeat(residual_means, GROUP_COUNT + 1), np.repeat(np.abs(residual_means), GROUP_COUNT + 1)]
    cell_fractions, matrix = totals.ravel() / max(totals.sum(), 1), np.array(scores)
    matrix -= (matrix @ cell_fractions)[:, None]
    variances: Floats = (matrix * matrix) @ cell_fractions
    standardized: Floats = matrix / variances.clip(min=1e-12)[:, None] ** 0.5
    return standardized


def _is_large_effect(scores: Floats, min_effect: float, sums: IntervalHistograms) -> Bools:
    is_large: Bools = np.abs((sums.fractions - sums.baseline_fractions) @ scores.T).max(axis=1) >= min_effect
    return is_large
