"""Uses the other columns to decide whether a column's shift is a change of population or of its feed.

If the population changes, the columns that correlate with the shifted one follow it. If its feed breaks, they do not.
"""

from collections.abc import Collection, Mapping
from copy import replace
from functools import partial
from typing import Literal

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.data_faults import DataFault, find_fault_candidate
from leakcheck.analysis.shift.sample_pairs import SamplePair
from leakcheck.models.encoding import fit_feature_encoder
from leakcheck.stats.arrays import Bools, Floats, Ints, subsample_evenly
from leakcheck.stats.bins import bin_categories, bin_numbers
from leakcheck.stats.dependence import SamplingDesign
from leakcheck.stats.learner import fit_regressor

# The score is fitted on at most this many rows.
MAX_FIT_ROWS = 3_000
# The reweighted reference rows need this effective sample size.
MIN_EFFECTIVE_ROWS = 15
# A verdict rejects the other explanation by this many standard errors.
MIN_Z_SCORE = 4.0
# The other columns follow if they move by this fraction of what the shift implies.
MIN_FOLLOWED_FRACTION = 0.4
# Noise with half of a column's variance leaves about this fraction of its rank covariance with the others.
MIN_RETAINED_COVARIANCE = 0.75
# The scores are standardized, so a smaller variance is rounding error.
MIN_VARIANCE = 1e-12

type ShiftCause = Literal["population", "feed"]


def find_data_faults(sample_pairs: Mapping[str, SamplePair]) -> dict[str, DataFault]:
    """Return the faults of the shifted columns in `sample_pairs`, confirmed or refuted by the other columns."""
    return {name: fault for name, fault in review_fault_candidates(sample_pairs).items() if fault.is_conclusive}


def review_fault_candidates(sample_pairs: Mapping[str, SamplePair]) -> dict[str, DataFault]:
    """Like `find_data_faults`, but keep the inconclusive faults that the other columns do not refute."""
    candidates = {}
    for name, pair in sample_pairs.items():
        values, reference_size = pair.sample.columns[name], pair.design.sample_sizes[0]
        reference, current = (
            values.take(pair.row_indices[:reference_size]),
            values.take(pair.row_indices[reference_size:]),
        )
        if fault := find_fault_candidate(name, reference, current):
            candidates[name] = fault
    faults = {}
    for name, fault in candidates.items():
        # No reference row is a precedent for a value that is new.
        is_proven = fault.is_conclusive and not fault.reference_fraction
        cause = None if is_proven else infer_shift_cause(name, sample_pairs[name], candidates)
        if cause != "population":
            faults[name] = replace(fault, is_conclusive=fault.is_conclusive or cause == "feed")
    return faults


def infer_shift_cause(name: str, sample_pair: SamplePair, excluded_names: Collection[str] = ()) -> ShiftCause | None:
    """Return why the column `name` shifted, or None if the columns outside `excluded_names` do not show it.

    A model that predicts the density ratio and the rank of `name` from those columns is fitted on half of the
    reference rows. If only the population changed, the other half, weighted by that ratio, resembles the current rows.
    """
    features = [column for column in sample_pair.model_features if column.name not in (name, *excluded_names)]
    design, codes = sample_pair.design, assign_value_bins(name, sample_pair)
    reference_fractions, current_fractions = compute_bin_fractions(codes, design.is_current)
    ratios = (current_fractions / np.where(reference_fractions > 0, reference_fractions, np.inf))[codes]
    is_fit = ~design.is_current & sample_pair.is_classifier_fit
    is_reference = ~design.is_current & ~is_fit
    if not features or min(map(_count_effective_rows, (ratios[is_fit], ratios[is_reference]))) < MIN_EFFECTIVE_ROWS:
        return None
    rows = sample_pair.sample.select_columns(column.name for column in features).take(sample_pair.row_indices)
    encoder = fit_feature_encoder(features, rows)
    matrix, fit_indices = encoder.encode_rows(rows), subsample_evenly(np.flatnonzero(is_fit), MAX_FIT_ROWS)
    ranks = (np.cumsum(current_fractions) - current_fractions / 2 - 0.5)[codes]
    targets = np.column_stack([ratios / (ratios[is_fit].std() or 1), ranks / (ranks[is_fit].std() or 1)])
    regressor = fit_regressor(matrix[fit_indices], encoder.is_categorical, targets[fit_indices], 0)
    predicted_ratios, predicted_ranks = regressor.predict(matrix).T
    compare = partial(_compare_means, design=design, is_reference=is_reference, weights=ratios[is_reference])
    mean_change = compare(predicted_ratios - predicted_ratios[is_reference].mean())
    if mean_change.is_reached(MIN_FOLLOWED_FRACTION):
        return "population"
    # Noise in the column weakens its covariance with the others, but hardly moves their means.
    covariance = compare((predicted_ranks - predicted_ranks[design.is_current].mean()) * ranks)
    is_broken = mean_change.is_missed(MIN_FOLLOWED_FRACTION) or covariance.is_missed(MIN_RETAINED_COVARIANCE)
    return "feed" if is_broken else None


class _MeanComparison(Struct, frozen=True):
    """A score's mean in the weighted reference rows and in the current rows, with standard errors."""

    expected: float
    observed: float
    # Of `observed` minus the unweighted reference mean, and of `observed` minus `expected`.
    observed_error: float
    difference_error: float

    def is_reached(self, fraction: float) -> bool:
        """Return whether `observed` is significantly positive, and at least `fraction` of a positive `expected`."""
        return self.expected > self.observed_error and self.observed > max(
            fraction * self.expected, MIN_Z_SCORE * self.observed_error
        )

    def is_missed(self, fraction: float) -> bool:
        """Return whether `observed` is significantly below a positive `expected`, and below `fraction` of it."""
        shortfall = self.expected - self.observed
        return self.expected > self.difference_error and shortfall > max(
            (1 - fraction) * self.expected, MIN_Z_SCORE * self.difference_error
        )


def _compare_means(scores: Floats, design: SamplingDesign, is_reference: Bools, weights: Floats) -> _MeanComparison:
    reference, current = scores[is_reference], scores[design.is_current]
    expected = float(np.average(reference, weights=weights))
    current_variance = max(current.var(), reference.var()) / len(current)
    weighted_variance = ((weights * (reference - expected)) ** 2).sum() / weights.sum() ** 2
    variances = current_variance + np.array([reference.var() / len(reference), weighted_variance])
    errors = np.sqrt(design.estimate_design_effect(scores).factor * variances + MIN_VARIANCE)
    return _MeanComparison(expected, float(current.mean()), *errors.tolist())


def _count_effective_rows(weights: Floats) -> float:
    return float(weights.sum() ** 2 / max(weights @ weights, 1e-300))


def compute_bin_fractions(codes: Ints, is_current: Bools) -> tuple[Floats, Floats]:
    """Return the fraction of the reference rows in each bin of `codes`, and that of the current rows."""
    reference, current = (np.bincount(codes[mask], minlength=codes.max() + 1) for mask in (~is_current, is_current))
    return reference / reference.sum(), current / current.sum()


def assign_value_bins(name: str, sample_pair: SamplePair) -> Ints:
    """Return each row's bin of the column `name`, with 0 for a missing value. Text and vectors have one other bin."""
    kind = next(column.kind for column in sample_pair.features if column.name == name)
    if kind == "number":
        codes = bin_numbers(sample_pair.get_numbers(name), sample_pair.design.is_current).codes
    elif kind == "category":
        codes = bin_categories(sample_pair.get_codes(name), sample_pair.design.is_current).codes
    else:
        codes = -sample_pair.sample.is_missing(name)[sample_pair.row_indices].astype(np.int8)
    return codes.astype(np.int64) + 1
