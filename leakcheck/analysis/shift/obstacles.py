"""Evidence against the assumption of every loss estimate without outcomes: that only the population has changed."""

from collections.abc import Collection, Iterator, Sequence
from copy import replace
from functools import cached_property
from itertools import groupby
from typing import Literal

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.concept import ConceptDriftDetector
from leakcheck.analysis.shift.data_faults import MIN_FAULT_FRACTION, DataFault
from leakcheck.analysis.shift.expansions import BasisExpansions
from leakcheck.analysis.shift.marginals import Marginals
from leakcheck.analysis.shift.moments import CrossMoments, find_moment_changes
from leakcheck.analysis.shift.reliance import FeatureReliance
from leakcheck.analysis.shift.sample_pairs import SamplePair, SamplePairs
from leakcheck.core.facts import Lazy, UndeclaredError, fact
from leakcheck.core.options import RunOptions
from leakcheck.spec.model import Spec
from leakcheck.spec.thresholds import resolve_thresholds
from leakcheck.stats.arrays import Bools, Floats, Ints, select_finite, subsample_evenly
from leakcheck.stats.bins import BinnedColumn
from leakcheck.tables.columns import Column
from leakcheck.tables.target import Target
lazy from leakcheck.analysis.shift.fault_confirmation import infer_shift_cause, review_fault_candidates

# A column is examined in a period if a bin, or the bins below an edge, moved by this z-score and this many rows.
MIN_SHIFT_Z_SCORE = 4.5
MIN_SHIFTED_ROWS = 5
# The probability that a clean sample loses an estimate to a chance change of dependence.
DEPENDENCE_ALPHA = 0.005
# The dependence and the concept are tested on at least this many rows.
MIN_TESTED_ROWS = 20
# Each period is compared with at most this many reference rows.
MAX_REFERENCE_ROWS = 6_000
# No held-out row shows the loss outside the range of a column, so at most this fraction of the rows may lie there.
MAX_OUTSIDE_FRACTION = 0.1


class Obstacle(Struct, frozen=True):
    """A reason to withhold an estimate. `fault` is set for that kind, and may be inconclusive."""

    kind: Literal["fault", "dependence", "range", "concept"]
    columns: tuple[str, ...] = ()
    fault: DataFault | None = None


class ObstacleFinder(Struct, frozen=True, dict=True):
    """Examines the deploy rows of `sample_pair`, as a whole or per period."""

    sample_pair: SamplePair
    marginals: Marginals
    expansions: BasisExpansions
    spec: Spec
    seed: int
    target: Target
    reliance: Lazy[FeatureReliance]

    @cached_property
    def overall_obstacle(self) -> Obstacle | None:
        """The first obstacle in the whole of deploy."""
        return self.find_obstacles(np.zeros(self.sample_pair.design.sample_sizes[1], np.int64), 1)[0]

    def find_obstacles(self, period_ids: Ints, period_count: int) -> list[Obstacle | None]:
        """Return the first obstacle in each period. `period_ids` has one entry per current row, or -1 to omit it."""
        shifted_names: list[list[str]] = [[] for _ in range(period_count)]
        reference_size = self.sample_pair.design.sample_sizes[0]
        for marginal in self.marginals.by_sample_pair[self.sample_pair]:
            for period in np.flatnonzero(
                find_shifted_periods(marginal.binned, reference_size, period_ids, period_count)
            ):
                shifted_names[period].append(marginal.name)
        obstacles = [
            self._examine_period(period_ids == period, names, DEPENDENCE_ALPHA / period_count)
            for period, names in enumerate(shifted_names)
        ]
        # This test fits a model, so it pools each run of periods in which a column is shifted.
        for name in dict.fromkeys(name for names in shifted_names for name in names):
            is_pending = [
                name in names and not obstacle for names, obstacle in zip(shifted_names, obstacles, strict=True)
            ]
            for run in _iter_runs(is_pending) if self._is_relied_on([name]) else ():
                if infer_shift_cause(name, self._select_rows(np.isin(period_ids, run))) == "feed":
                    obstacles[run[0] : run[-1] + 1] = [Obstacle("dependence", (name,))] * len(run)
        return [obstacle or self._concept_obstacle for obstacle in obstacles]

    def _examine_period(self, is_selected: Bools, shifted_names: Sequence[str], alpha: float) -> Obstacle | None:
        if not is_selected.any():
            return None
        period_pair = self._select_rows(is_selected)
        # Vectors have no binned values to screen.
        names = [*shifted_names, *(column.name for column in period_pair.features if column.kind == "vector")]
        for name, fault in review_fault_candidates(dict.fromkeys(names, period_pair)).items():
            # One level in every row is usually one country or one product.
            if fault.is_conclusive or (fault.kind != "constant" and self._is_relied_on([name])):
                return Obstacle("fault", (name,), fault)
        for column in (*period_pair.features, *period_pair.identifiers):
            if _is_outside_range(column, period_pair) and self._is_relied_on([column.name]):
                return Obstacle("range", (column.name,))
        return self._find_dependence_change(is_selected, shifted_names, alpha)

    def _find_dependence_change(
        self, is_selected: Bools, shifted_names: Sequence[str], alpha: float
    ) -> Obstacle | None:
        expansion = self.expansions.by_sample_pair[self.sample_pair]
        is_kept = np.concatenate([np.ones(self.sample_pair.design.sample_sizes[0], bool), is_selected])[
            expansion.row_indices
        ]
        is_current = is_kept & expansion.design.is_current
        if is_current.sum() < MIN_TESTED_ROWS or len(set(expansion.basis.feature_indices)) < 2:
            return None
        is_stable = np.array([marginal.name not in shifted_names for marginal in expansion.marginals], bool)
        for change in find_moment_changes(
            expansion.reference_moments,
            CrossMoments(expansion.basis.take_rows(is_current)),
            expansion.design.take(is_kept),
            is_stable[expansion.basis.source_indices],
            alpha,
            resolve_thresholds(self.spec, "joint-shift")["min_change"],
        ):
            if self._is_relied_on(names := expansion.get_column_names(change.function_indices)):
                return Obstacle("dependence", names)
        return None

    @cached_property
    def _concept_obstacle(self) -> Obstacle | None:
        """Concept shift between any two labeled splits, at the thresholds of its rule."""
        thresholds = resolve_thresholds(self.spec, "concept-shift")
        for expansion in self.expansions.by_sample_pair.values():
            detector = ConceptDriftDetector.from_expansion(expansion, self.target)
            is_testable = min(detector.design.sample_sizes) >= MIN_TESTED_ROWS and len(detector.basis.feature_indices)
            if is_testable and detector.detect_drifts(thresholds["alpha"], thresholds["min_effect"], self.seed):
                return Obstacle("concept")
        return None

    def _select_rows(self, is_selected: Bools) -> SamplePair:
        pair, reference_size = self.sample_pair, self.sample_pair.design.sample_sizes[0]
        reference_indices = subsample_evenly(np.arange(reference_size), MAX_REFERENCE_ROWS)
        indices = np.concatenate([reference_indices, reference_size + np.flatnonzero(is_selected)])
        return replace(pair, row_indices=pair.row_indices[indices], design=pair.design.take(indices))

    def _is_relied_on(self, names: Collection[str]) -> bool:
        reliance = self.reliance.get_optional()
        return not reliance or any(map(reliance.list_reliant_models, names))


@fact
def build_obstacle_finder(
    sample_pairs: SamplePairs,
    marginals: Marginals,
    expansions: BasisExpansions,
    spec: Spec,
    options: RunOptions,
    target: Target,
    reliance: Lazy[FeatureReliance],
) -> ObstacleFinder:
    """Return the finder for deploy. Raises `UnavailableError` without that split."""
    if not (sample_pair := next((pair for pair in sample_pairs.all_pairs if pair.split_pair.is_deploy), None)):
        raise UndeclaredError("there is no deployment sample; add `data.deploy`")
    return ObstacleFinder(sample_pair, marginals, expansions, spec, options.seed, target, reliance)


def find_shifted_periods(binned: BinnedColumn, reference_size: int, period_ids: Ints, period_count: int) -> Bools:
    """Return a mask of the periods whose histogram differs from that of the reference rows, if rows are independent."""
    codes, bin_count = binned.codes[reference_size:], binned.counts.shape[1]
    is_counted = (codes >= 0) & (period_ids >= 0)
    counts = np.bincount(period_ids[is_counted] * bin_count + codes[is_counted], minlength=period_count * bin_count)
    table = np.vstack([binned.counts[0], counts.reshape(period_count, bin_count)])
    sizes = np.maximum(table.sum(axis=1, keepdims=True), 1)
    if binned.edges is not None:
        table = np.hstack([table, table.cumsum(axis=1)])
    changes = np.abs(table[1:] / sizes[1:] - table[0] / sizes[0])
    pooled = (table[1:] + table[0]) / (sizes[1:] + sizes[0])
    errors = np.sqrt(pooled * (1 - pooled) * (1 / sizes[1:] + 1 / sizes[0]))
    min_fractions: Floats = (MIN_SHIFTED_ROWS / sizes[1:]).clip(min=MIN_FAULT_FRACTION)
    significant_changes: Floats = MIN_SHIFT_Z_SCORE * errors
    min_changes = np.maximum(significant_changes, min_fractions)
    is_shifted: Bools = np.asarray((changes >= min_changes).any(axis=1))
    return is_shifted


def _iter_runs(mask: Sequence[bool]) -> Iterator[list[int]]:
    return (list(run) for is_set, run in groupby(range(len(mask)), mask.__getitem__) if is_set)


def _is_outside_range(column: Column, sample_pair: SamplePair) -> bool:
    """Return whether too many current rows are past the reference range, or in an unseen category."""
    reference_size, current_size = sample_pair.design.sample_sizes
    if column.kind == "number":
        reference, current = np.split(sample_pair.get_numbers(column.name), [reference_size])
        finite = select_finite(reference)
        count = float(((current < finite.min(initial=np.inf)) | (current > finite.max(initial=-np.inf))).sum())
    elif column.kind == "category":
        codes = sample_pair.get_codes(column.name) + 1
        reference_counts = np.bincount(codes[:reference_size], minlength=codes.max() + 1)
        # Good-Turing: categories that were seen once predict the rate of unseen ones.
        expected_count = (reference_counts == 1).sum() * current_size / reference_size
        count = float((reference_counts[codes[reference_size:]] == 0).sum() - expected_count)
    else:
        return False
    return count >= max(MAX_OUTSIDE_FRACTION * current_size, MIN_SHIFTED_ROWS)
