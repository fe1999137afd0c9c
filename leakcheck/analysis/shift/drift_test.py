"""A doubly robust score test of whether the target's slope on a term differs between two samples.

The score is the target's residual times the term. It is tested for covariance with the propensity residual,
`is_current - propensity`. That covariance is zero if either the target model or the propensity model is correct,
so the test stays valid under a shift that invalidates one of them.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.basis import Basis
from leakcheck.analysis.shift.drift_terms import DriftTerm, DriftTermSearch, orthogonalize_term
from leakcheck.stats.arrays import Floats, find_run_starts
from leakcheck.stats.dependence import SamplingDesign
from leakcheck.stats.two_sample import MeanDifference

# A floor on the residuals' standard deviation, relative to the target's, since no model is exact.
MIN_RESIDUAL_STD = 0.25
WINSORIZED_FRACTION = 0.002


class DriftEvidence(Struct, frozen=True, order=True):
    """The result of testing one term. `effect` is the change of slope, in standard deviations of the residual."""

    p_value: float
    effect: float


class ModeledResponse(Struct, frozen=True, dict=True):
    """One standardized target column, and its residuals under one model of both samples."""

    target_values: Floats
    residuals: Floats

    @cached_property
    def predictions(self) -> Floats:
        return self.target_values - self.residuals

    def iter_candidate_terms(self, basis: Basis, design: SamplingDesign, propensities: Floats) -> Iterator[DriftTerm]:
        """Yield the terms most likely to have changed, each with an `alpha_fraction` that corrects for selection."""
        scores = (design.is_current - propensities) * self.residuals
        variances = (propensities * (1 - propensities) * self.residuals**2 + scores**2) / 2 + 1e-12
        min_sample_size = min(design.sample_sizes)
        search = DriftTermSearch(basis, scores.astype(np.float32), variances.astype(np.float32), min_sample_size)
        yield from search.iter_function_terms(alpha_fraction=0.4)
        yield from search.iter_binned_terms(alpha_fraction=0.1)
        yield from search.iter_pair_terms(alpha_fraction=0.2)
        yield from search.iter_triple_terms(alpha_fraction=0.05)
        yield from search.iter_multivariate_terms(alpha_fraction=0.1)
        yield DriftTerm("strength", (), self.predictions, alpha_fraction=0.15)

    def compute_evidence(
        self, term: DriftTerm | None, design: SamplingDesign, propensities: Floats, alpha: float
    ) -> DriftEvidence:
        """Test `term`, or the intercept if it is None. The design effect is estimated only below `alpha`."""
        propensity_residuals, weights = design.is_current - propensities, propensities * (1 - propensities)
        term_values = term.values - weights @ term.values / weights.sum() if term else np.ones(len(weights))
        scores, information = term_values * self.residuals, weights @ term_values**2
        variance = max(weights @ scores**2, propensity_residuals**2 @ scores**2)
        if variance < 1e-12:
            return DriftEvidence(1.0, 0.0)
        total = propensity_residuals @ scores
        skewness = (weights * (1 - 2 * propensities)) @ (scores * scores * scores) / variance**1.5
        difference = MeanDifference(total / np.sqrt(variance), float(skewness), term.parameter_count if term else 1)
        if (p_value := difference.compute_p_value()) < alpha:
            design_effect = design.with_autocorrelation_from(self.residuals).estimate_design_effect(scores)
            p_value = difference.compute_p_value(design_effect)
        residual_std = max(self.residuals.std(), MIN_RESIDUAL_STD)
        return DriftEvidence(p_value, float(total / np.sqrt(information * weights.sum()) / residual_std))


class DriftTest(Struct, frozen=True):
    """Accepts a change that reaches `alpha` and `min_effect` under every one of `propensity_estimates`."""

    design: SamplingDesign
    propensity_estimates: Sequence[Floats]
    alpha: float
    min_effect: float

    def evaluate_term(
        self, response: ModeledResponse, term: DriftTerm | None, alpha_fraction: float
    ) -> DriftEvidence | None:
        """Return the evidence with the highest p-value, or None if any estimate gives too little."""
        alpha, results = self.alpha * alpha_fraction * (term.alpha_fraction if term else 1), []
        for propensities in self.propensity_estimates:
            results.append(response.compute_evidence(term, self.design, propensities, alpha))
            if results[-1].p_value >= alpha or abs(results[-1].effect) < self.min_effect:
                return None
        return max(results)

    def iter_significant_terms(
        self, response: ModeledResponse, basis: Basis, alpha_fraction: float
    ) -> Iterator[tuple[DriftTerm, DriftEvidence]]:
        """Yield terms by forward selection, so that a change is not attributed to a merely correlated feature."""
        significant = [
            (term, evidence)
            for term in response.iter_candidate_terms(basis, self.design, self.propensity_estimates[-1])
            if (evidence := self.evaluate_term(response, term, alpha_fraction))
        ]
        significant.sort(key=lambda result: (result[0].term_type in ("many", "strength"), result[1].p_value))
        selected: list[DriftTerm] = []
        for term, evidence in significant:
            if not selected or self.evaluate_term(response, orthogonalize_term(term, selected), alpha_fraction):
                selected.append(term)
                yield term, evidence


def standardize_target(values: Floats) -> Floats:
    """Return `values` with mean 0 and variance 1, winsorized so that a few outliers cannot decide a test."""
    sorted_values = np.sort(values)
    tail_count = int(len(values) * WINSORIZED_FRACTION) + (len(find_run_starts(sorted_values)) > 2)
    low, high = sorted_values[tail_count], sorted_values[-1 - tail_count]
    clipped = np.clip(values, low, high) / max(abs(low), abs(high), 1e-300)
    standardized: Floats = (clipped - clipped.mean()) / (clipped.std() or 1)
    return standardized
