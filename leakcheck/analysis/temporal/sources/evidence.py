"""Decides whether a feature equals a definition with later events, or merely predicts it.

A feature that only predicts an aggregate matches it in some rows and misses it in others. So the rows that only later
events reproduce are weighed against the rows that they fail to reproduce, by a binomial test.
"""

from collections.abc import Iterator
from math import ceil, sqrt

import numpy as np
from msgspec import Struct
lazy from scipy.special import bdtrc

from leakcheck.analysis.temporal.sources.definitions import TIME_AGGREGATES, Definition
from leakcheck.analysis.temporal.sources.measures import MeasureCatalog
from leakcheck.analysis.temporal.sources.transforms import TableTransform
from leakcheck.analysis.temporal.sources.verification import LaterCounts
from leakcheck.stats.arrays import Bools, Floats, Hashes, find_first_occurrences
from leakcheck.stats.hashing import hash_numbers, mix_hash
from leakcheck.stats.information import compute_match_probability

# Of the rows that count for or against a definition, the fraction that must count for it.
MIN_SUPPORT = 0.9
# A fractional sum or mean of past and later events cannot be known in advance, so fewer exact matches suffice.
MIN_BLENDED_SUPPORT = 0.5
# That holds if two rows agree by chance at most this often.
MAX_BLENDED_MATCH_PROBABILITY = 0.01
# About the number of distinguishable windows of one measure, for the Bonferroni correction.
WINDOW_COUNT = 1000
# The match probability is a mean over at least this many quantiles of the matched values.
MAX_QUERY_COUNT = 10_000

# These aggregates of a state column repeat its value, which the row's time may already show.
_STATE_AGGREGATES = ("first", "last", "latest", "min", "max", "mean", "median", "any", "fraction", "distinct")


class Evidence(Struct, frozen=True):
    """The Bonferroni-adjusted p-value of a definition, and a mask of its late rows that are leaks."""

    p_value: float
    is_leak: Bools


def evaluate_evidence(
    definition: Definition,
    past: Definition | None,
    counts: LaterCounts,
    compared_count: int,
    catalog: MeasureCatalog,
    keys: Hashes,
    feature: Floats,
    row_times: Floats,
) -> Evidence | None:
    """Return the strongest test that `definition` has the support for.

    `keys`, `feature` and `row_times` are a sample.
    """
    measure, is_present = definition.measure, ~np.isnan(feature)
    reads_time = measure.aggregate in TIME_AGGREGATES or measure.column in catalog.time_columns
    if reads_time and _is_calendar_feature(feature[is_present], row_times[is_present]):
        return None
    is_state = measure.aggregate in _STATE_AGGREGATES and not catalog.state_columns.isdisjoint(measure.columns)
    is_support = ~counts.has_past_match & (counts.has_history if is_state else True)
    if not is_support.any():
        return None
    chance = _estimate_match_probability(definition, counts.values[is_support], feature[is_present], keys[is_present])
    test_count = WINDOW_COUNT * (1 if past and past.measure == measure else catalog.size)

    def iter_tests() -> Iterator[tuple[Bools, int, float, float, Bools]]:
        """Yield the supporting rows, the opposing row count, the minimum support, the chance and the leaking rows."""
        # The definition holds in nearly all rows. A predictor is right more often than chance, hence the roots.
        probability, all_rows = min(sqrt(chance), 0.5), np.full(len(is_support), True)
        if is_state:
            yield is_support, counts.mismatch_count, MIN_SUPPORT, probability, all_rows
            return
        # Events that the source lacks would add a constant, so only varied increments are unlikely to match.
        increments = counts.increments[is_support]
        increment_chance = max(chance, compute_match_probability(increments.astype(np.float32)))
        # Later events can repair a row by chance only if they change it, which is rare if the window ends soon after.
        changed_fraction = (len(is_support) + counts.mismatch_count) / compared_count
        probability = min(probability, sqrt(increment_chance * changed_fraction))
        yield is_support, counts.mismatch_count, MIN_SUPPORT, probability, all_rows
        # It holds in nearly all rows that past events do not reproduce.
        yield is_support, counts.unexplained_count, MIN_SUPPORT, sqrt(increment_chance), is_support
        is_blended = measure.aggregate in ("sum", "mean", "std") and definition.transform.precision.half_step < 0.5
        if (
            is_blended
            and chance <= MAX_BLENDED_MATCH_PROBABILITY
            and not isinstance(definition.transform, TableTransform)
        ):
            blended = is_support & counts.has_window_history
            yield blended, counts.mismatch_count, MIN_BLENDED_SUPPORT, sqrt(chance), is_support

    candidates = []
    for supporting, opposing_count, min_support, probability, is_leak in iter_tests():
        support_count, success_count = int(supporting.sum()), int((supporting & counts.is_new_value).sum())
        if success_count and support_count >= min_support * (support_count + opposing_count):
            trial_count = success_count + ceil(opposing_count * success_count / support_count)
            candidates.append(Evidence(float(bdtrc(success_count - 1, trial_count, probability)) * test_count, is_leak))
            if not candidates[-1].p_value:  # No later test can be stronger.
                break
    return min(candidates, key=lambda evidence: evidence.p_value, default=None)


def _estimate_match_probability(definition: Definition, matched: Floats, feature: Floats, keys: Hashes) -> float:
    """Return the probability that another row's `feature` equals a `matched` value. A key's repeats count once."""
    values = np.sort(feature[find_first_occurrences(keys ^ mix_hash(hash_numbers(feature)))])
    queries = np.sort(matched)[:: max(len(matched) // MAX_QUERY_COUNT, 1)]
    equal_counts = np.searchsorted(values, queries, "right") - np.searchsorted(values, queries)
    if isinstance(definition.transform, TableTransform):
        resolution = 2 / len(definition.transform.knots)
    else:
        spread = float(np.subtract(*np.quantile(values, [0.75, 0.25])))
        resolution = float(np.median(definition.transform.compute_tolerance(values))) / spread if spread else 0
    return min(max(float(np.maximum(equal_counts, 1).mean()) / len(values), resolution), 1)


def _is_calendar_feature(feature: Floats, row_times: Floats) -> bool:
    """Return whether `feature` is a monotone function of the row's time, as the time of a nearby event nearly is."""
    order = np.argsort(row_times)
    steps, is_same_time = np.diff(feature[order]), np.diff(row_times[order]) == 0
    return not steps[is_same_time].any() and bool((steps >= 0).all() or (steps <= 0).all())
