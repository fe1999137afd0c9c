"""Match probabilities and significance in bits, where bits are minus the base-2 logarithm of a probability."""

import math
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from leakcheck.stats.arrays import Bools, Floats, Hashes, Ints, find_run_starts, search_sorted

# The number of top scores that estimate the tail's scale, with a relative error of about 1/8.
TAIL_NEIGHBORS = 64
# A test with this many bits is significant at any row count.
MAX_HISTOGRAM_BITS = 64


def compute_match_probability(values: NDArray[Any]) -> float:
    """Return the fraction of all pairs of `values` that are equal."""
    if len(values) < 2:
        return 1.0
    sorted_values = np.sort(values)
    # The last run is counted apart, since it may be of NaN.
    last_start = int(sorted_values.searchsorted(sorted_values[-1]))
    starts = find_run_starts(sorted_values[: last_start + 1])
    counts, last_count = starts[1:] - starts[:-1], len(values) - last_start
    return float((counts @ counts + last_count**2 - len(values)) / (len(values) * (len(values) - 1)))


class ValueFrequencies(Struct, frozen=True):
    """The estimated probability of each of a column's sorted value hashes."""

    values: Hashes
    counts: Ints
    sample_size: int
    # The Good-Turing adjusted count of a value that was observed once.
    min_count: float

    @staticmethod
    def from_sample(sample: Hashes) -> ValueFrequencies:
        """Count the values in `sample`."""
        values, counts = np.unique(sample, return_counts=True)
        min_count = min((2 * np.sum(counts == 2) + 1) / (np.sum(counts == 1) + 1), 1.0)
        return ValueFrequencies(values, counts, len(sample), float(min_count))

    def get_probabilities(self, values: Hashes) -> Floats:
        """Return, for each of `values`, the probability that another row has it."""
        indices, is_seen = search_sorted(values, self.values)
        return self.convert_counts(self.counts[indices] * is_seen)

    def convert_counts(self, counts: NDArray[np.signedinteger[Any]]) -> Floats:
        """Return the probabilities of values with `counts` in the sample, without the two compared rows."""
        probabilities: Floats = np.maximum(counts - 2, self.min_count) / self.sample_size
        return probabilities


class ScoreTail(Struct, frozen=True):
    """An exponential fit to the upper tail of one row's similarity scores against unrelated rows."""

    count: int
    # The score that the top `count` scores exceed, and its distance above the mean of all scores.
    threshold: float
    height_above_mean: float
    # The mean excess over `threshold`, which is the scale of the exponential tail.
    scale: float

    @staticmethod
    def from_sorted_scores(descending: Floats) -> ScoreTail:
        """Fit the tail of the scores in `descending`. With fewer than 3 scores, `count` is 0."""
        if not (count := min(TAIL_NEIGHBORS, len(descending) // 3)):
            return ScoreTail(0, 0, 0, 0)
        threshold = float(descending[count])
        return ScoreTail(
            count, threshold, threshold - float(descending.mean()), float(descending[:count].mean()) - threshold
        )

    def compute_significance_bits(self, score: float, shuffled: ScoreTail) -> float:
        """Return minus log2 of the expected number of unrelated rows that reach `score`.

        With independent columns, each bit of score halves that number. Dependent columns give a higher or flatter
        tail than `shuffled`, the tail with permuted columns. That increases the scale, up to the observed one.
        The scale is uncertain, which turns the exponential tail into a power law.
        """
        if not self.count:
            return 0.0
        min_scale = 1 / math.log(2)
        scale_factor = max(
            self.scale / max(shuffled.scale, min_scale),
            (self.height_above_mean / max(shuffled.height_above_mean, 1)) ** 2,
        )
        scale = max(min(scale_factor * min_scale, self.scale), min_scale)
        decay_bits = self.count * math.log2(1 + max(score - self.threshold, 0) / scale / self.count)
        return decay_bits - math.log2(self.count)


def apply_benjamini_hochberg(bits: Floats, test_count: int, false_discovery_rate: float) -> Bools:
    """Return the mask of Benjamini-Hochberg discoveries. `bits` holds the most significant of `test_count` tests."""
    descending = np.sort(bits)[::-1]
    significant = descending[
        descending >= np.log2(max(test_count, 1) / (false_discovery_rate * np.arange(1, len(bits) + 1)))
    ]
    return bits >= (significant[-1] if len(significant) else np.inf)


def build_bits_histogram(bits: Floats) -> Ints:
    """Return the count of `bits` that round up to each integer. Histograms of partitions can be summed."""
    return np.bincount(np.ceil(bits).clip(0, MAX_HISTOGRAM_BITS).astype(int), minlength=MAX_HISTOGRAM_BITS + 1)


def compute_min_discovery_bits(histogram: Ints, test_count: int, false_discovery_rate: float) -> float:
    """Return a lower bound on the bits of any Benjamini-Hochberg discovery among the values in `histogram`."""
    tail_counts = np.cumsum(histogram[::-1])[::-1]
    significant = np.flatnonzero(2.0 ** np.arange(len(histogram)) * false_discovery_rate * tail_counts >= test_count)
    return float(significant[0] - 1) if len(significant) else math.inf


def find_max_likelihood_prefix(is_hit: Bools, null_rate: float, alternative_rate: float) -> tuple[int, float]:
    """Return the length and bits of the prefix of `is_hit` that most favors `alternative_rate` over `null_rate`.

    The likelihood ratio is a martingale, so under the null it ever reaches b bits with probability at most 2^-b.
    """
    if not len(is_hit) or not 0 < null_rate < alternative_rate:
        return 0, 0.0
    log_ratios = np.cumsum(
        np.where(is_hit, np.log2(alternative_rate / null_rate), np.log2((1 - alternative_rate) / (1 - null_rate)))
    )
    return int(log_ratios.argmax()) + 1, float(log_ratios.max())


def compute_binomial_tail_bits(count: int, trial_count: int, probability: float) -> float:
    """Return a lower bound on minus log2 of the probability of `count` or more successes in `trial_count` trials."""
    if count <= trial_count * probability:
        return 0.0
    probability, failure_count = max(probability, 2.0**-MAX_HISTOGRAM_BITS), trial_count - count
    log_term = math.lgamma(trial_count + 1) - math.lgamma(count + 1) - math.lgamma(failure_count + 1)
    log_term += count * math.log(probability) + failure_count * math.log1p(-probability)
    # The terms of the tail fall faster than a geometric series.
    log_tail = log_term - math.log1p(-failure_count / (count + 1) * probability / (1 - probability))
    return min(max(-log_tail / math.log(2), 0.0), MAX_HISTOGRAM_BITS)


def bound_sign_test(win_count: int, loss_count: int, chance: float = 0.5) -> float:
    """Return the Chernoff bound on the log probability of at least `win_count` wins, each of probability `chance`."""
    total = win_count + loss_count
    if win_count <= loss_count:
        return 0
    outcomes = ((win_count, chance), (loss_count, 1 - chance))
    return -sum(count * math.log(count / total / probability) for count, probability in outcomes if count)


def compute_poisson_tail_bits(count: int, mean: float) -> float:
    """Return a lower bound on minus log2 of the probability that a Poisson variable reaches `count`."""
    if count <= mean:
        return 0.0
    mean = max(mean, 2.0**-MAX_HISTOGRAM_BITS)
    # The terms of the tail fall faster than a geometric series.
    log_tail = count * math.log(mean) - mean - math.lgamma(count + 1) - math.log1p(-mean / (count + 1))
    return max(-log_tail / math.log(2), 0.0)
