"""The design effect of a difference between a reference and a current sample whose rows are dependent.

Rows of one group or one time block are correlated. A difference of means then has a larger variance than over
independent rows, by a factor that is estimated within each sample.
"""

from collections.abc import Sequence
from copy import replace
from functools import cached_property

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import Bools, Floats, Ints
from leakcheck.stats.autocorrelation import BlockSeries, DesignEffect, scale_factors
from leakcheck.stats.hashing import hash_uniform

# Summing the reference rows into about this many blocks makes weak, long-range correlation detectable.
BLOCK_COUNT = 256
# The z-scores at which autocorrelation is accepted, along a declared time column and along plain row order.
MIN_TIME_ORDER_Z_SCORE = 1.5
MIN_ROW_ORDER_Z_SCORE = 2.5
STRONG_AUTOCORRELATION_Z_SCORE = 4.0
# A file that was sorted and then split resembles long-range autocorrelation, but is a real shift. So correlation
# in row order is accepted only if the effective sample size stays above this.
MIN_EFFECTIVE_SAMPLE_SIZE = 30
# The maximum correlation length, as a fraction of the rows, for row order and for the current sample.
SHORT_MEMORY_FRACTION = 0.015
# A table is slow if this fraction of its columns have fewer effective rows than this. A slow component then has too few
# excursions to show in a noisy column, up to this design effect.
MIN_SLOW_FRACTION = 0.3
MAX_SLOW_SAMPLE_SIZE = 100
HIDDEN_SLOW_FACTOR = 4.0
# The same for a table whose columns show any autocorrelation together. One shifted column adds at most this z-score.
HIDDEN_FACTOR = 2.5
MAX_COLUMN_Z_SCORE = 2.5
# `split_in_half` divides each sample into this many blocks, and alternates them between the halves.
HALF_SPLIT_BLOCK_COUNT = 12


class SamplingDesign(Struct, frozen=True, dict=True):
    """The sample, groups and block of each row. A score is an array with one number per row."""

    # The reference rows come first, and each sample is in time or row order.
    is_current: Bools
    # Each array has one group id per row, from 0. A group may have rows in both samples.
    groupings: tuple[Ints, ...] = ()
    # Each row's block of consecutive rows, numbered from 0 within its sample.
    block_ids: Ints | None = None
    # Whether the blocks follow a declared time column instead of row order.
    is_time_ordered: bool = False
    # Whether to correct for autocorrelation in time even if the score shows none.
    is_autocorrelation_assumed: bool = False
    # The design effect of the table's slow columns, or 1 if it has too few of them. See `with_table_dependence`.
    slow_factor: float = 1.0
    # The least design effect of any column.
    hidden_factor: float = 1.0
    # Each row's phase in a cycle, from 0. Differences between phases are then no autocorrelation.
    phase_ids: Ints | None = None

    @cached_property
    def sample_sizes(self) -> tuple[int, int]:
        """The row counts of the reference sample and the current one."""
        current_size = int(np.count_nonzero(self.is_current))
        return len(self.is_current) - current_size, current_size

    @cached_property
    def contrast_weights(self) -> Floats:
        """The weights whose dot product with a score is its current mean minus its reference mean."""
        reference_size, current_size = self.sample_sizes
        return np.where(self.is_current, 1 / max(current_size, 1), -1 / max(reference_size, 1))

    def take(self, selection: Bools | Ints) -> SamplingDesign:
        """Return the design of the rows in `selection`, a mask or indices."""
        groupings = tuple(group_ids[selection] for group_ids in self.groupings)
        block_ids = None if self.block_ids is None else self.block_ids[selection]
        phase_ids = None if self.phase_ids is None else self.phase_ids[selection]
        return replace(
            self, is_current=self.is_current[selection], groupings=groupings, block_ids=block_ids, phase_ids=phase_ids
        )

    def with_table_dependence(self, scores: Sequence[Floats]) -> SamplingDesign:
        """Return the design of a table with these columns. Together they show dependence that one alone can hide."""
        if self.block_ids is None or not scores:
            return self
        factors = sorted(self.estimate_design_effect(score).factor for score in scores)
        factor = factors[int(len(factors) * (1 - MIN_SLOW_FRACTION))]
        if factor > max(self.sample_sizes[0] / MAX_SLOW_SAMPLE_SIZE, HIDDEN_SLOW_FACTOR):
            return replace(self, slow_factor=factor, hidden_factor=HIDDEN_SLOW_FACTOR)
        all_series = (
            BlockSeries.from_residuals(self.block_ids[mask], residuals[mask])
            for residuals in map(self.center_within_samples, scores)
            for mask in (~self.is_current, self.is_current)
        )
        z_scores = [
            min(series.compute_ratio_z_scores()[-1], MAX_COLUMN_Z_SCORE) for series in all_series if series.has_variance
        ]
        is_dependent = sum(z_scores) > MIN_TIME_ORDER_Z_SCORE * len(z_scores) ** 0.5
        return replace(self, hidden_factor=HIDDEN_FACTOR) if is_dependent else self

    def without_blocks(self) -> SamplingDesign:
        """Return the design in which only groups make rows dependent."""
        return replace(self, block_ids=None, slow_factor=1, hidden_factor=1)

    def with_autocorrelation_from(self, *factors: Floats) -> SamplingDesign:
        """Return the design for a product of `factors`, which can inherit undetectable autocorrelation from one."""
        if not self.is_time_ordered or self.block_ids is None:
            return self
        is_reference = ~self.is_current
        factor_series = (
            BlockSeries.from_residuals(self.block_ids[is_reference], self.center_within_samples(factor)[is_reference])
            for factor in factors
        )
        is_assumed = any(series.is_autocorrelated(STRONG_AUTOCORRELATION_Z_SCORE) for series in factor_series)
        return replace(self, is_autocorrelation_assumed=is_assumed)

    def split_in_half(self, block_count: int = HALF_SPLIT_BLOCK_COUNT) -> Bools:
        """Return the mask of one of two halves that share no group, or without groups, few adjacent rows."""
        if self.groupings:
            return hash_uniform(self.groupings[0], 0) < 0.5
        block_ids = [np.arange(size) * block_count // max(size, 1) for size in self.sample_sizes]
        is_first_half: Bools = np.concatenate(block_ids) % 2 == 0
        return is_first_half

    def center_within_samples(self, score: Floats) -> Floats:
        """Return `score` minus its mean in each row's sample."""
        means = np.bincount(self.is_current, score, 2) / np.maximum(self.sample_sizes, 1)
        centered: Floats = score - means[self.is_current.astype(np.intp)]
        return centered

    def estimate_design_effect(self, *scores: Floats) -> DesignEffect:
        """Return the largest factor and the fewest degrees of freedom among the estimates for `scores`."""
        effects = [self._estimate_score_effect(score) for score in scores]
        return DesignEffect(
            max(self.hidden_factor, *(effect.factor for effect in effects)),
            min(effect.degrees_of_freedom for effect in effects),
        )

    def _estimate_score_effect(self, score: Floats) -> DesignEffect:
        residuals = self.center_within_samples(score)
        if self.phase_ids is not None:
            phase_means = np.bincount(self.phase_ids, residuals) / np.bincount(self.phase_ids).clip(min=1)
            residuals = self.center_within_samples(residuals - phase_means[self.phase_ids])
        if residuals.var() <= 1e-12 * score.var():
            residuals = np.zeros(len(score))
        effects = [self._estimate_group_effect(group_ids, residuals) for group_ids in self.groupings]
        if self.block_ids is not None:
            effects.append(self._estimate_serial_effect(self.block_ids, residuals))
        factor = 1 + sum(max(effect.factor - 1, 0) for effect in effects)
        return DesignEffect(factor, min((effect.degrees_of_freedom for effect in effects), default=np.inf))

    def _compute_max_factor(self, cluster_ids: Ints) -> float:
        """Return the design effect if the rows of each cluster were identical."""
        return float((np.bincount(cluster_ids, self.contrast_weights) ** 2).sum() / (self.contrast_weights**2).sum())

    def _estimate_group_effect(self, group_ids: Ints, residuals: Floats) -> DesignEffect:
        """Return Kish's design effect, from the intraclass correlation of `residuals`."""
        sizes, max_factor = np.bincount(group_ids).astype(float), self._compute_max_factor(group_ids)
        if max_factor <= 1:
            return DesignEffect()
        effective_count = sizes.sum() ** 2 / (sizes**2).sum()
        row_squares = (residuals**2).sum()
        if effective_count <= 2.5 or not row_squares:
            return DesignEffect(max_factor)
        group_squares = (np.bincount(group_ids, residuals) ** 2).sum() * effective_count / (effective_count - 2)
        correlation = (group_squares / row_squares - 1) * sizes.sum() / (sizes * (sizes - 1)).sum()
        return DesignEffect(1 + float(np.clip(correlation, 0, 1)) * (max_factor - 1), effective_count - 2)

    def _estimate_serial_effect(self, block_ids: Ints, residuals: Floats) -> DesignEffect:
        """Return the design effect of autocorrelation, whose presence is tested on the reference sample only.

        Without a shift, the current sample has the same dependence. With one, a run of shifted rows would be
        mistaken for autocorrelation, and mask the shift.
        """
        reference, current = (
            BlockSeries.from_residuals(block_ids[mask], residuals[mask]) for mask in (~self.is_current, self.is_current)
        )
        if not reference.has_variance:
            return DesignEffect()
        effect = (
            _estimate_time_effect(reference, current, self.is_autocorrelation_assumed, self.slow_factor > 1)
            if self.is_time_ordered
            else estimate_row_order_effect(reference)
        )
        # The samples may have different sampling rates, and so different block sizes.
        size_ratio = self._compute_max_factor(2 * block_ids + self.is_current) / reference.weighted_block_size
        return DesignEffect(float(scale_factors(*np.array([*effect, size_ratio]))), effect.degrees_of_freedom)


def _estimate_time_effect(
    reference: BlockSeries, current: BlockSeries, is_assumed: bool, is_slow: bool
) -> DesignEffect:
    # A linear drift is a shift, and must not be counted as noise.
    detrended = reference.remove_trend()
    if not (is_assumed or any(series.is_autocorrelated(MIN_TIME_ORDER_Z_SCORE) for series in (reference, detrended))):
        return DesignEffect()
    spectrum = detrended.fit_spectrum()
    factor, degrees_of_freedom = (spectrum.favor_long_memory() if is_slow else spectrum).long_run_effect
    if current.has_variance:
        # The current sample may contain a longer correlated run than the reference sample does.
        excess = current.estimate_design_effect(SHORT_MEMORY_FRACTION).factor - 1
        current_factor = excess * reference.weighted_block_size / current.weighted_block_size + 1
        weights = [reference.sum_of_squares, current.sum_of_squares]
        factor = max(factor, float(np.average([factor, current_factor], weights=weights)))
    return DesignEffect(factor, degrees_of_freedom)


def estimate_row_order_effect(reference: BlockSeries) -> DesignEffect:
    """Return the design effect of short-range correlation between rows that have no declared time."""
    if (
        reference.is_autocorrelated(MIN_ROW_ORDER_Z_SCORE)
        and reference.block_sizes.sum() / reference.estimate_design_effect().factor > MIN_EFFECTIVE_SAMPLE_SIZE
    ):
        return reference.estimate_design_effect(SHORT_MEMORY_FRACTION)
    return DesignEffect()


def assign_blocks(sample_sizes: tuple[int, int], population_sizes: tuple[int, int], rate_ratio: float = 1) -> Ints:
    """Return block ids for the ordered reference rows, then the current ones. Blocks span equal durations.

    The current population has `rate_ratio` times as many rows per unit of time.
    """
    block_size = -(-population_sizes[0] // BLOCK_COUNT)
    reference, current = (
        np.arange(size) * total // size for size, total in zip(sample_sizes, population_sizes, strict=True)
    )
    return np.concatenate([reference // block_size, current // max(round(block_size * rate_ratio), 1)])
