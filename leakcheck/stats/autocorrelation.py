"""The autocorrelation of ordered residuals, estimated from their sums over blocks of consecutive rows."""

from copy import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec import Struct
lazy from scipy.special import polygamma

from leakcheck.stats.arrays import Floats, Ints

# Autocorrelation is tested up to this lag, in blocks.
MAX_LAG = 3
# The grid of candidate spectra: the correlation length (memory) of the autocorrelated component, as a fraction
# of the series, and its power relative to the white noise at frequency 0.
MEMORY_FRACTIONS = np.geomspace(0.0005, 0.25, 16)
SIGNAL_TO_NOISE_RATIOS = np.geomspace(0.1, 10_000, 16)
# The prior weight of a memory decreases as this power of its length. With a flat prior, no series could exclude
# a weak, very long memory, which would then mask real distribution shifts.
MEMORY_PRIOR_EXPONENT = 0.6
# In a slow table, that weight is multiplied by this power, for a column with at least this design effect.
LONG_MEMORY_EXPONENT = 3
MIN_DEPENDENT_FACTOR = 1.8
# Independent rows can give an estimate that exceeds 1 by this many standard errors, up to this amount.
NOISE_STANDARD_ERRORS = 3
MAX_NOISE_EXCESS = 2
# All columns of a comparison share a few grids of spectra, each of up to 3 MB.
CACHED_GRID_COUNT = 8


class DesignEffect(NamedTuple):
    """The number of rows equivalent to one independent row, and the degrees of freedom of that estimate."""

    factor: float = 1.0
    degrees_of_freedom: float = np.inf


def scale_factors(factors: Floats, degrees_of_freedom: Floats, size_ratios: Floats) -> Floats:
    """Return design effects for blocks with `size_ratios` times the rows. Estimation noise is not multiplied."""
    noise = np.minimum(NOISE_STANDARD_ERRORS * np.sqrt(2 / degrees_of_freedom), MAX_NOISE_EXCESS)
    excess = np.maximum(factors - 1, 0)
    proven_excess = np.maximum(excess - noise, 0)
    return 1 + excess * np.minimum(size_ratios, 1) + proven_excess * np.maximum(size_ratios - 1, 0)


class SpectrumPosterior(Struct, frozen=True):
    """A grid of spectra of white noise plus an AR(1) process, of shape (signal-to-noise ratios, memories)."""

    weights: Floats
    # The logarithm of each spectrum at frequency 0, which is its long-run design effect.
    log_factors: Floats
    # In blocks.
    memories: Floats
    frequency_count: int

    @property
    def long_run_effect(self) -> DesignEffect:
        factors, degrees_of_freedom = self.estimate_effects(np.ones(1), np.ones(1))
        return DesignEffect(float(factors[0]), float(degrees_of_freedom[0]))

    def favor_long_memory(self) -> SpectrumPosterior:
        """Return the posterior for a column of a slow table: if it is dependent at all, its memory is probably long."""
        if self.long_run_effect.factor < MIN_DEPENDENT_FACTOR:
            return self
        weights = self.weights * self.memories**LONG_MEMORY_EXPONENT
        return replace(self, weights=weights / weights.sum())

    def estimate_effects(self, lengths: Floats, baseline_weights: Floats) -> tuple[Floats, Floats]:
        """Return the design effect, and its degrees of freedom, of a mean of `lengths` blocks minus a long-run mean.

        For independent rows, the long-run mean would give `baseline_weights` of the variance.
        """
        ratios = lengths[:, None] / self.memories
        # The fraction of its long-run design effect that an AR(1) process reaches within each length.
        reached = 1 + np.expm1(-ratios) / ratios * (1 - baseline_weights[:, None])
        signal_ratios = SIGNAL_TO_NOISE_RATIOS[:, None]
        logs = self.log_factors + np.log((1 + signal_ratios * reached[:, None]) / (1 + signal_ratios))
        logs, weights = logs.reshape(-1, self.weights.size), self.weights.ravel()
        means = logs @ weights
        deviations = logs - means[:, None]
        variances = (deviations * deviations) @ weights + polygamma(1, self.frequency_count / 2)
        return np.exp(means), 2 / variances + 1


class BlockSeries(Struct, frozen=True):
    """Residuals summed over consecutive, non-empty blocks of rows."""

    block_sizes: Ints
    block_sums: Floats
    # The sum over individual rows, not over blocks.
    sum_of_squares: float
    is_detrended: bool = False

    @staticmethod
    def from_residuals(block_ids: Ints, residuals: Floats) -> BlockSeries:
        """Sum `residuals` by block, and drop the empty blocks."""
        sizes, sums = np.bincount(block_ids), np.bincount(block_ids, residuals).astype(float)
        return BlockSeries(sizes[sizes > 0], sums[sizes > 0], float(residuals @ residuals))

    @property
    def weighted_block_size(self) -> float:
        """The mean size of the block that contains a random row."""
        return float(self.block_sizes @ self.block_sizes / self.block_sizes.sum())

    @property
    def has_variance(self) -> bool:
        """Whether there are more than `MAX_LAG` blocks, and their sums are not all 0."""
        return len(self.block_sums) > MAX_LAG and bool(self.block_sums @ self.block_sums > 1e-9 * self.sum_of_squares)

    def remove_trend(self) -> BlockSeries:
        """Return the series minus its least-squares linear trend."""
        indices = np.arange(len(self.block_sizes))
        times = indices - np.average(indices, weights=self.block_sizes)
        trend = self.block_sizes * times * (self.block_sums @ times) / (self.block_sizes @ times**2)
        return replace(self, block_sums=self.block_sums - trend, is_detrended=True)

    def is_autocorrelated(self, min_z_score: float) -> bool:
        """Return whether the variance ratio, up to any lag, exceeds 1 by `min_z_score` standard errors."""
        return self.has_variance and bool(self.compute_ratio_z_scores().max() >= min_z_score)

    def compute_ratio_z_scores(self) -> Floats:
        """Return the z-score of the variance ratio at each lag up to `MAX_LAG`. The series must have variance."""
        lags = np.arange(MAX_LAG + 1)
        products = np.array([self.block_sums[lag:] @ self.block_sums[: len(self.block_sums) - lag] for lag in lags])
        variance_ratios = (2 * np.cumsum(products) - products[0]) / self.sum_of_squares
        null_stds = np.sqrt(2 * np.maximum(2 * lags + 1 - 1 / self.weighted_block_size, 1) / len(self.block_sums))
        z_scores: Floats = (variance_ratios - 1) / null_stds
        return z_scores

    def estimate_design_effect(self, max_memory_fraction: float = 1) -> DesignEffect:
        """Estimate the spectral density at frequency 0, by averaging over `fit_spectrum`.

        That is more precise than a sum of autocorrelations, and its degrees of freedom reflect the uncertainty of a
        short series.
        """
        return self.fit_spectrum(max_memory_fraction).long_run_effect

    def fit_spectrum(self, max_memory_fraction: float = 1) -> SpectrumPosterior:
        """Weigh a grid of models, of white noise plus an AR(1) process, by their Whittle likelihoods."""
        block_count = len(self.block_sums)
        frequencies = np.arange(1 + self.is_detrended, block_count)
        # Mirroring removes the discontinuity between the two ends of the series.
        transform = np.fft.rfft(np.concatenate([self.block_sums, self.block_sums[::-1]]))
        power = np.abs(transform[frequencies]) ** 2 / 2 / self.sum_of_squares + 1e-12
        memories, inverse_spectra, log_determinants = _build_spectra(
            block_count, self.is_detrended, max_memory_fraction
        )
        log_factors = np.log(inverse_spectra @ power / len(power))
        log_likelihoods = -(len(frequencies) * log_factors + log_determinants) / 2
        log_posteriors = log_likelihoods - np.log(memories) * MEMORY_PRIOR_EXPONENT
        weights = np.exp(log_posteriors - log_posteriors.max())
        return SpectrumPosterior(weights / weights.sum(), log_factors, memories * block_count, len(frequencies))


@lru_cache(maxsize=CACHED_GRID_COUNT)
def _build_spectra(block_count: int, is_detrended: bool, max_memory_fraction: float) -> tuple[Floats, Floats, Floats]:
    """Return the memories, the reciprocal of each model's spectrum, and the sum of its logarithms."""
    frequencies = np.arange(1 + is_detrended, block_count)
    memories = MEMORY_FRACTIONS[max_memory_fraction >= MEMORY_FRACTIONS]
    signal = 1 / (1 + np.outer(memories, 2 * block_count * np.sin(np.pi * frequencies / 2 / block_count)) ** 2)
    spectra = (1 + SIGNAL_TO_NOISE_RATIOS[:, None, None] * signal) / (1 + SIGNAL_TO_NOISE_RATIOS[:, None, None])
    return memories, 1 / spectra, np.log(spectra).sum(axis=2)
