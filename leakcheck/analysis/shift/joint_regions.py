"""Multivariate regions that lie within every column's range, but contain no reference row.

The regions are fitted on half of the reference rows. The other half, which shares no group with the first,
calibrates their threshold (split conformal), so that in-distribution rows are seldom flagged for any distribution.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from msgspec import Struct, structs

from leakcheck.analysis.shift.empty_regions import (
    LinearConstraint,
    compute_conformal_threshold,
    find_linear_constraints,
    score_empty_cells,
)
from leakcheck.analysis.shift.expansions import BasisExpansion
from leakcheck.analysis.shift.feature_dependence import FeatureDependence
from leakcheck.analysis.shift.incidents.measures import assign_levels
from leakcheck.analysis.shift.marginal_regions import MAX_DISTANCE, Region
from leakcheck.analysis.shift.marginals import Marginal
from leakcheck.analysis.shift.sample_pairs import SamplePair
from leakcheck.stats.arrays import Floats, Hashes, Ints
from leakcheck.stats.bins import BinCodes, assign_bins, find_frequent_levels
from leakcheck.tables.rows import Rows

# Target fraction of in-distribution rows that each of the two region types flags, so that the total is under 1%.
FALSE_POSITIVE_RATE = 0.004
# With n calibration rows, the guaranteed rate is max(`FALSE_POSITIVE_RATE`, 1 / n). This caps it at 1% per type.
MIN_CALIBRATION_ROWS = 100
# Floors on the thresholds: an empty region's expected row count under independence, and a violation's z-score.
MIN_EXPECTED_ROWS = 12
MIN_VIOLATION_Z_SCORE = 5
# Limits on the size of a grid.
MAX_AXIS_CATEGORIES = 120
MAX_GRID_CELLS = 50_000
# Linear constraints are searched among the most dependent numeric columns that have few missing values.
MAX_CONSTRAINT_COLUMNS = 100
ROWS_PER_COEFFICIENT = 10
MAX_MISSING_FRACTION = 0.2
MAX_CONSTRAINTS = 10
# The square of a value up to this is still finite.
MAX_ABSOLUTE_VALUE = 1e100


class _GridAxis(Struct, frozen=True):
    """A numeric column with its bin `edges`, or a categorical one with its most frequent `category_hashes`."""

    name: str
    bin_count: int
    # If a whole group shares a value, empty regions arise as easily as if the group were one row.
    design_effect: float
    edges: Floats | None = None
    category_hashes: Hashes | None = None

    def encode_rows(self, rows: Rows) -> BinCodes:
        """Return each row's bin, or -1 for a missing value."""
        if self.edges is not None:
            return assign_bins(rows.get_numbers(self.name), self.edges)
        assert self.category_hashes is not None
        # A rare category has too few rows to model, so it is treated as missing.
        return assign_levels(rows.get_categories(self.name), self.category_hashes, -1)


@dataclass(frozen=True)
class ScoredRegion(Region):
    """The rows whose score exceeds `threshold`. A distance is the score divided by it, and so exceeds 1."""

    threshold: float

    @abstractmethod
    def score_rows(self, rows: Rows) -> Floats:
        """Return each row's anomaly score."""

    def find_members(self, rows: Rows) -> tuple[Ints, Floats]:
        scores = self.score_rows(rows)
        indices = np.flatnonzero(scores > self.threshold)
        return indices, np.minimum(scores[indices] / self.threshold, MAX_DISTANCE)


@dataclass(frozen=True)
class EmptyRegion(ScoredRegion):
    """The cells of a grid that hold far fewer reference rows than independent columns would put there."""

    axes: tuple[_GridAxis, ...]
    cell_scores: Floats

    def score_rows(self, rows: Rows) -> Floats:
        scores: Floats = self.cell_scores[tuple(axis.encode_rows(rows) for axis in self.axes)]
        return scores


@dataclass(frozen=True)
class ConstraintViolation(ScoredRegion):
    """The rows that violate a linear constraint that the reference rows satisfy."""

    constraint: LinearConstraint
    # Products and ratios are linear on the log scale.
    is_log_scale: bool

    def score_rows(self, rows: Rows) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.array([_get_scaled_values(rows, name, self.is_log_scale) for name in self.columns])
            sums = self.constraint.weights @ values
        residuals: Floats = np.nan_to_num(np.abs(sums + self.constraint.offset), posinf=0)
        return residuals


class JointRegions(Struct, frozen=True):
    """The regions of several columns, and the number of dependent pairs that were not searched for one."""

    regions: tuple[Region, ...]
    omitted_pair_count: int


def find_joint_regions(expansion: BasisExpansion) -> JointRegions | None:
    """Return the calibrated regions, or None if there are too few reference rows or groups."""
    sample_pair = expansion.sample_pair
    reference_indices = expansion.row_indices[~expansion.design.is_current]
    is_fit = sample_pair.design.split_in_half()[reference_indices]
    if min(is_fit.sum(), (~is_fit).sum()) < MIN_CALIBRATION_ROWS:
        return None
    marginals = expansion.marginals
    is_usable = np.array([marginal.aspect in ("values", "levels") for marginal in marginals], bool)
    dependence = FeatureDependence(expansion.reference_moments, is_usable)
    column_sets = [*dependence.dependent_pairs, *dependence.find_dependent_triples()]
    numeric_names = [
        marginals[index].name for index in dependence.ranked_columns if marginals[index].aspect == "values"
    ]
    numeric_names = numeric_names[: min(MAX_CONSTRAINT_COLUMNS, int(is_fit.sum()) // ROWS_PER_COEFFICIENT)]
    axes = {index: _build_axis(marginals[index], sample_pair) for index in set[int]().union(*column_sets)}

    sample = sample_pair.sample.select_columns({*numeric_names, *(axis.name for axis in axes.values())})
    fit_rows, calibration_rows = (
        sample.take(np.sort(sample_pair.row_indices[reference_indices[mask]])) for mask in (is_fit, ~is_fit)
    )
    grids = [[axes[index] for index in column_set] for column_set in column_sets]
    empty_regions = list(_iter_empty_regions(grids, fit_rows))
    violations = [
        *_iter_violation_regions(numeric_names, fit_rows, is_log_scale=False),
        *_iter_violation_regions(numeric_names, fit_rows, is_log_scale=True),
    ]
    return JointRegions(
        (*_calibrate_regions(empty_regions, calibration_rows), *_calibrate_regions(violations, calibration_rows)),
        len(dependence.ranked_pairs) - len(dependence.dependent_pairs),
    )


def _build_axis(marginal: Marginal, sample_pair: SamplePair) -> _GridAxis:
    name, binned, design = marginal.name, marginal.binned, structs.replace(sample_pair.design, block_ids=None)
    design_effect = design.estimate_design_effect(binned.compute_row_ranks()).factor if design.groupings else 1
    if binned.levels is None:
        return _GridAxis(name, len(binned.pooled_fractions), design_effect, edges=binned.edges)
    categories = sample_pair.sample.get_categories(name)
    codes = find_frequent_levels(categories.count_values(), MAX_AXIS_CATEGORIES)
    return _GridAxis(name, len(codes), design_effect, category_hashes=categories.dictionary_hashes[codes])


def _iter_empty_regions(grids: Sequence[Sequence[_GridAxis]], rows: Rows) -> Iterator[EmptyRegion]:
    distinct_axes = {axis.name: axis for axes in grids for axis in axes}
    codes = {name: axis.encode_rows(rows) for name, axis in distinct_axes.items()}
    for axes in grids:
        bin_counts = [axis.bin_count for axis in axes]
        if 0 < prod(bin_counts) <= MAX_GRID_CELLS:
            is_numeric = [axis.category_hashes is None for axis in axes]
            scores = score_empty_cells([codes[axis.name] for axis in axes], bin_counts, is_numeric, MIN_EXPECTED_ROWS)
            scores /= min(axis.design_effect for axis in axes)
            if scores.max() > MIN_EXPECTED_ROWS:
                yield EmptyRegion(tuple(axis.name for axis in axes), MIN_EXPECTED_ROWS, tuple(axes), scores)


def _iter_violation_regions(names: Sequence[str], rows: Rows, is_log_scale: bool) -> Iterator[ConstraintViolation]:
    """Fit constraints on complete rows. Each of `names` is included, in order, if most rows stay complete."""
    columns, is_complete = {}, np.ones(len(rows), bool)
    for name in names:
        values = _get_scaled_values(rows, name, is_log_scale)
        stays_complete = is_complete & (np.abs(values) < MAX_ABSOLUTE_VALUE)
        if stays_complete.mean() >= 1 - MAX_MISSING_FRACTION:
            columns[name], is_complete = values, stays_complete
    if len(included_names := list(columns)) > 1:
        matrix = np.column_stack(list(columns.values()))[is_complete]
        for constraint in find_linear_constraints(matrix)[:MAX_CONSTRAINTS]:
            constrained_names = tuple(included_names[index] for index in constraint.column_indices)
            yield ConstraintViolation(constrained_names, MIN_VIOLATION_Z_SCORE, constraint, is_log_scale)


def _get_scaled_values(rows: Rows, name: str, is_log_scale: bool) -> Floats:
    values = rows.get_numbers(name)
    return np.log(np.where(values > 0, values, np.nan)) if is_log_scale else values


def _calibrate_regions[R: ScoredRegion](regions: Sequence[R], rows: Rows) -> list[R]:
    """Give all `regions` one threshold, so that together they flag at most `FALSE_POSITIVE_RATE` of `rows`."""
    if not regions:
        return []
    scores = np.array([region.score_rows(rows) for region in regions])
    threshold = max(regions[0].threshold, compute_conformal_threshold(scores.max(axis=0), FALSE_POSITIVE_RATE))
    return [
        replace(region, threshold=threshold, expected_fraction=fraction, calibration_row_count=len(rows))
        for region, fraction in zip(regions, (scores > threshold).mean(axis=1).tolist(), strict=True)
    ]
