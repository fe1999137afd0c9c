"""Explanations other than leakage for a feature that predicts the target almost perfectly."""

import re
from collections.abc import Callable, Collection
from copy import replace
from functools import cached_property

import numpy as np
from msgspec import Struct

from leakcheck.analysis.target.development_sample import MAX_LEVELS, DevelopmentSample
from leakcheck.analysis.target.leaks import NoisyTarget, PureSubset, SubgroupLeak, TargetLeak
from leakcheck.analysis.target.proxies import MIN_ROWS
from leakcheck.execution.workers import identity
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Floats, find_run_starts
from leakcheck.stats.ordering import compute_correlation, compute_midranks, compute_residuals
from leakcheck.tables.column_values import NumberColumn
from leakcheck.tables.grouping import Grouping, compute_group_keys
from leakcheck.tables.sample import Sample
lazy from leakcheck.analysis.target.design_columns import YEAR_RANGE, find_time_columns
lazy from leakcheck.analysis.target.related_measurements import (
    has_sibling_measurements,
    is_end_of_gradient,
    is_explained_by_category,
)
lazy from leakcheck.analysis.target.residual_autocorrelation import is_random_walk_along_target
lazy from leakcheck.analysis.target.series_neighbors import (
    MAX_CANDIDATE_ROWS,
    MAX_COLUMNS,
    RankNeighborSearch,
    find_panel_columns,
    pair_consecutive_rows,
)

# A distance is 1 minus the absolute correlation with the target. The lagged target explains a near-duplicate of
# the target, unless the feature is this many times closer to it.
MAX_LAG_DISTANCE_RATIO = 3
# A noisy copy is no closer to the previous target than to its own. A lag is closer, even if a split removed some rows.
MAX_PANEL_LAG_RATIO = 0.7
# The nearest neighbor is only roughly the adjacent period, so its target may be further, up to an absolute limit.
MAX_NEIGHBOR_DISTANCE_RATIO = 10
MAX_NEIGHBOR_DISTANCE = 0.06
# The noise of a copy is independent between neighbors, while the difference of two series persists.
MIN_RESIDUAL_CORRELATION = 0.35
# Neighbors differ in missingness only where the recording of a series starts or stops.
MAX_MISSINGNESS_MISMATCH = 0.03
# The recording of a column starts once and stops once.
MAX_MISSINGNESS_TRANSITIONS = 2
# A column identifies disjoint groups if a smaller fraction of the test rows has a category seen in development.
MAX_SEEN_CATEGORY_FRACTION = 0.5
# A measurement depends on both a feature and the target from this partial correlation with each on.
MIN_COLLIDER_CORRELATION = 0.4

# Maps values to the scale on which a feature is close to the target: their ranks, or themselves.
type Scale = Callable[[Floats], Floats]


class BenignCauses(Struct, frozen=True, dict=True):
    """Tests the leaks found in `sample`. `table_sample` supplies the test rows' categories."""

    sample: DevelopmentSample
    table_sample: Sample
    grouping: Grouping
    spec: Spec
    # The columns of all candidate leaks, which must not explain each other.
    leaking_columns: Collection[str]

    def has_explanation(self, leak: TargetLeak) -> bool:
        """Return whether time, other measurements, a group split or the choice of a subgroup explains `leak`."""
        sample, name = self.sample, leak.columns[0]
        if isinstance(relation := leak.relation, SubgroupLeak):
            inside = replace(self, sample=sample.take(relation.subgroup.row_mask))
            return self._is_subgroup_of_collider(name, relation) or inside.has_explanation(relation.leak)
        if leak.kind == "near copy" and self._is_target_in_earlier_year(name):
            return True
        is_continuous = sample.target.task == "numeric" and len(sample.target_levels[1]) > MAX_LEVELS
        if leak.is_missingness_leak:
            return (
                any(self._is_missing_for_period(name, time) for time in self._time_columns)
                or (is_continuous and self._is_missing_in_neighbors(name))
                or (isinstance(relation, PureSubset) and self._is_missing_by_other_column(relation))
            )
        if leak.kind == "recoding":
            return self._has_unseen_test_categories(name)
        if leak.kind == "near copy" and isinstance(sample.development.rows.columns[name], NumberColumn):
            # Classes that change with an undeclared date may have been collected one after the other, which is a leak.
            time_columns = self._time_columns if self.spec.time or sample.target.task == "numeric" else []
            is_linear = isinstance(relation, NoisyTarget) and relation.metric == "correlation"
            scale: Scale = identity if is_linear else compute_midranks
            return any(self._is_lagged_target_as_close(name, time, scale) for time in time_columns) or (
                is_continuous
                and (
                    self._is_lag_in_panel(name, scale)
                    or self._shares_trend_with_target(name, scale)
                    or self._has_structured_residuals(name, is_linear)
                )
            )
        return False

    @cached_property
    def _time_columns(self) -> list[str]:
        return find_time_columns(self.sample)

    @cached_property
    def _panel_columns(self) -> tuple[str, str] | None:
        return find_panel_columns(self.sample, self._time_columns)

    @cached_property
    def _neighbor_search(self) -> RankNeighborSearch:
        return RankNeighborSearch(self.sample)

    @cached_property
    def _measurements(self) -> list[str]:
        """The numbers and dates that correlate most with the target, other than `leaking_columns`."""
        return [name for name in self._neighbor_search.ranks if name not in self.leaking_columns]

    @cached_property
    def _categories(self) -> list[str]:
        """The categories and codes with the fewest values, other than `leaking_columns`."""
        counts = {name: column.distinct_count for name, column in self.sample.columns.items()}
        names = [name for name, count in counts.items() if 1 < count <= MAX_LEVELS and name not in self.leaking_columns]
        return sorted(names, key=counts.__getitem__)[:MAX_COLUMNS]

    def _has_structured_residuals(self, name: str, is_linear: bool) -> bool:
        """Return whether the column deviates from the target as a series or a sibling measurement does."""
        rows = np.flatnonzero(~np.isnan(self.sample.values[name][:MAX_CANDIDATE_ROWS]))
        if len(rows) < MIN_ROWS:
            return False
        values, y = self.sample.values[name][rows], self.sample.target_values[rows]
        others = (self._neighbor_search.ranks[other][rows] for other in self._measurements)
        return is_random_walk_along_target(values, y) or has_sibling_measurements(values, y, others, is_linear)

    def _is_missing_by_other_column(self, subset: PureSubset) -> bool:
        sample = self.sample
        # A category that predicts a range of the target is no proxy, so neither is missingness that follows it.
        categories = self._categories if subset.target_condition.operator in ("<=", ">") else []
        return is_end_of_gradient(sample, subset, map(sample.values.__getitem__, self._measurements)) or (
            is_explained_by_category(sample, subset, map(sample.values.__getitem__, categories))
        )

    def _is_target_in_earlier_year(self, name: str) -> bool:
        """Return whether the column is a lag of the target in a table with one column per year, as "gdp_2019" is."""
        if not (target_match := re.fullmatch(r"(\D*)(\d{4})(\D*)", self.sample.target.name)):
            return False
        prefix, target_year, suffix = target_match.groups()
        pattern = re.compile(rf"{re.escape(prefix)}(\d{{1,9}}){re.escape(suffix)}")
        years = {other: int(match[1]) for other in self.sample.columns if (match := pattern.fullmatch(other))}
        # Numbers outside `YEAR_RANGE` show that the columns of a wide table are merely counted.
        return name in years and years[name] < int(target_year) and all(year in YEAR_RANGE for year in years.values())

    def _is_missing_for_period(self, name: str, time_column: str) -> bool:
        """Return whether the column, sorted by `time_column`, switches between missing and present at most twice."""
        is_missing = np.isnan(self.sample.values[name])[np.argsort(self.sample.values[time_column], kind="stable")]
        return len(find_run_starts(is_missing)) - 1 <= MAX_MISSINGNESS_TRANSITIONS

    def _is_missing_in_neighbors(self, name: str) -> bool:
        """Return whether a row's nearest neighbor has nearly its target, and nearly always its missingness."""
        y, is_missing = self.sample.target_values, np.isnan(self.sample.values[name])
        rows, neighbors = self._neighbor_search.find_neighbors(name)
        return (
            len(rows) >= MIN_ROWS
            and _compute_distance(y[neighbors], y[rows]) <= MAX_NEIGHBOR_DISTANCE
            and float(np.mean(is_missing[rows] != is_missing[neighbors])) <= MAX_MISSINGNESS_MISMATCH
        )

    def _has_unseen_test_categories(self, name: str) -> bool:
        """Return whether most test rows have a new category, so that the column cannot inflate the test score."""
        rows = self.table_sample.rows.select_columns([name])
        test_rows = rows.take(rows.is_in_segments(self.table_sample.layout.parts_of("test")))
        is_seen = np.isin(test_rows.hash_column(name), self.sample.development.rows.hash_column(name))
        return bool(len(test_rows) and is_seen.mean() < MAX_SEEN_CATEGORY_FRACTION)

    def _is_lagged_target_as_close(self, name: str, time_column: str, scale: Scale) -> bool:
        """Return whether the previous target value, a legitimate feature, correlates with the target about as well."""
        sample, series_keys = self.sample, np.zeros(len(self.sample), np.uint64)
        y, values = sample.target_values, sample.values[name]
        if self.grouping.columns:
            series_keys = compute_group_keys(self.grouping.columns, sample.development.rows)[sample.row_indices]
        rows, previous = pair_consecutive_rows(sample, series_keys, sample.values[time_column], values)
        if not len(rows):
            return False
        feature_distance = _compute_distance(values[rows], y[rows], scale)
        return _compute_distance(y[previous], y[rows], scale) <= MAX_LAG_DISTANCE_RATIO * feature_distance

    def _is_lag_in_panel(self, name: str, scale: Scale) -> bool:
        """Return whether the column is closer to the previous target of its inferred series than to the target."""
        if not self._panel_columns:
            return False
        y, values = self.sample.target_values, self.sample.values[name]
        series_keys, times = (self.sample.values[column] for column in self._panel_columns)
        rows, previous = pair_consecutive_rows(self.sample, series_keys, times, values)
        if len(rows) < MIN_ROWS:
            return False
        feature_distance = _compute_distance(values[rows], y[rows], scale)
        return _compute_distance(values[rows], y[previous], scale) < MAX_PANEL_LAG_RATIO * feature_distance

    def _shares_trend_with_target(self, name: str, scale: Scale) -> bool:
        """Return whether a row's nearest neighbor has nearly its target, and deviates from it in the same way."""
        y, values = self.sample.target_values, self.sample.values[name]
        rows, neighbors = self._neighbor_search.find_neighbors(name)
        is_present = ~np.isnan(values)
        is_paired = is_present[rows] & is_present[neighbors]
        if is_paired.sum() < MIN_ROWS:
            return False
        rows, neighbors = rows[is_paired], neighbors[is_paired]
        feature, target = scale(values[is_present]), scale(y[is_present])
        correlation, residuals = compute_correlation(feature, target), np.zeros(len(y))
        residuals[is_present] = compute_midranks(np.sign(correlation) * feature / feature.std() - target / target.std())
        max_distance = min(MAX_NEIGHBOR_DISTANCE_RATIO * (1 - abs(correlation)), MAX_NEIGHBOR_DISTANCE)
        return (
            _compute_distance(y[neighbors], y[rows], scale) <= max_distance
            and compute_correlation(residuals[rows], residuals[neighbors]) >= MIN_RESIDUAL_CORRELATION
        )

    def _is_subgroup_of_collider(self, name: str, leak: SubgroupLeak) -> bool:
        """Return whether the subgroup is a range of a measurement that depends on both the column and the target.

        Berkson's paradox: at a medium weight, the large species is female and the small one is male.
        """
        column, is_outside = leak.subgroup.column, ~leak.subgroup.row_mask
        if not column.is_ordered:
            return False
        measurement, feature, y = (
            compute_midranks(np.nan_to_num(values[is_outside], nan=np.inf))
            for values in (self.sample.values[column.name], self.sample.values[name], self.sample.target_values)
        )
        return all(
            abs(compute_correlation(compute_residuals(measurement, other), compute_residuals(cause, other)))
            >= MIN_COLLIDER_CORRELATION
            for cause, other in ((feature, y), (y, feature))
        )


def _compute_distance(predictor: Floats, y: Floats, scale: Scale = compute_midranks) -> float:
    return 1 - abs(compute_correlation(scale(predictor), scale(y)))
