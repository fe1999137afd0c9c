"""Detects concept shift: a change in P(y | x) that neither covariate shift nor target shift explains.

Covariate shift preserves P(y | x), and target shift preserves P(x | y). Under either or both, the odds that a
row is in the current sample factor into a function of x times a function of y. A change is reported only if
neither explanation fits.
"""

from collections.abc import Iterator
from copy import replace
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.basis import Basis, build_basis
from leakcheck.analysis.shift.drift_terms import TermType
from leakcheck.analysis.shift.drift_test import DriftEvidence, DriftTest, ModeledResponse, standardize_target
from leakcheck.analysis.shift.expansions import BasisExpansion, build_expansion
from leakcheck.analysis.shift.marginals import iter_comparable_marginals
from leakcheck.analysis.shift.sample_pairs import SamplePair
from leakcheck.models.encoding import fit_feature_encoder
from leakcheck.models.reference import MAX_FIT_ROWS
from leakcheck.stats.arrays import Floats, Ints, Matrix, argsort_descending
from leakcheck.stats.bins import BinnedColumn, bin_categories, bin_numbers
from leakcheck.stats.dependence import SamplingDesign
from leakcheck.stats.hashing import sample_indices
from leakcheck.stats.histogram_tests import run_shift_test
from leakcheck.stats.learner import fit_regressor
from leakcheck.stats.ridge import compute_ridge_residuals
from leakcheck.stats.two_sample import compute_mean_difference
from leakcheck.tables.target import Target
lazy from leakcheck.analysis.shift.propensity import (
    estimate_propensities,
    select_informative_products,
    select_propensity_inputs,
)

# Models are fitted only if a linear screening test reaches this p-value, and this fraction of `min_effect`.
SCREENING_P_VALUE = 0.02
SCREENING_EFFECT_FRACTION = 0.7
# Each of the most frequent classes is tested one-vs-rest.
MAX_CLASSES = 6
# A numeric target allocates this fraction of alpha to its intercept, and as much to its noise.
INTERCEPT_ALPHA_FRACTION = 0.1
# The propensity model gets one indicator of a target range per this many rows of the smaller sample.
ROWS_PER_TARGET_BIN = 30
# At this distance the predictions have shifted, and the target may have shifted with them.
MIN_PREDICTION_SHIFT = 0.1


class ConceptDrift(Struct, frozen=True):
    """A significant change in one term, in the intercept ("level") or in the size of the residuals ("noise")."""

    drift_type: TermType | Literal["level", "noise"]
    function_indices: tuple[int, ...]
    evidence: DriftEvidence


class ConceptDriftDetector(Struct, frozen=True, dict=True):
    """Tests for concept shift on the labeled rows of `expansion`."""

    expansion: BasisExpansion
    target: Target
    # Indices into the rows of the sample pair.
    row_indices: Ints
    design: SamplingDesign
    basis: Basis
    target_values: Floats

    @staticmethod
    def from_expansion(expansion: BasisExpansion, target: Target) -> ConceptDriftDetector:
        """Return a detector for the rows of `expansion` whose target is not missing."""
        values = target.read_values(expansion.sample_pair.sample)[expansion.sample_row_indices]
        is_labeled = ~np.isnan(values)
        basis = expansion.basis if is_labeled.all() else expansion.basis.take_rows(is_labeled)
        row_indices, design = expansion.row_indices[is_labeled], expansion.design.take(is_labeled)
        return ConceptDriftDetector(expansion, target, row_indices, design, basis, values[is_labeled])

    @staticmethod
    def from_sample_pair(sample_pair: SamplePair, target: Target, seed: int) -> ConceptDriftDetector:
        """Like `from_expansion`, for a sample pair that the audit has not expanded."""
        expansion = build_expansion(sample_pair, tuple(iter_comparable_marginals(sample_pair)), seed)
        return ConceptDriftDetector.from_expansion(expansion, target)

    @cached_property
    def response_columns(self) -> list[Floats]:
        """The values of a numeric or binary target, or else one indicator per tested class."""
        if self.target.task != "multiclass":
            return [self.target_values]
        counts = np.bincount(self.target_values.astype(int))
        class_ids = argsort_descending(counts)[:MAX_CLASSES].tolist()
        return [(self.target_values == class_id).astype(float) for class_id in class_ids if counts[class_id]]

    @cached_property
    def standardized_responses(self) -> list[Floats]:
        return list(map(standardize_target, self.response_columns))

    def detect_drifts(self, alpha: float, min_effect: float, seed: int, candidate_count: int = 1) -> list[ConceptDrift]:
        """Return the significant changes. For each response, those of specific features come first.

        If these rows were selected among `candidate_count` subsets, both the screen and the test are corrected for it.
        """
        screening_alpha, alpha = max(SCREENING_P_VALUE, alpha) / candidate_count, alpha / candidate_count
        if not self._has_linear_drift(screening_alpha, min_effect * SCREENING_EFFECT_FRACTION):
            return []
        is_current, responses = self.design.is_current, self._fit_responses(seed)
        binned_predictions = [bin_numbers(response.predictions, is_current) for response in responses]
        inputs = np.hstack([select_propensity_inputs(self.basis, is_current), self._expand_columns(binned_predictions)])
        inputs_with_target = np.hstack([inputs, self._target_inputs])
        estimates = [estimate_propensities(inputs, is_current), estimate_propensities(inputs_with_target, is_current)]
        return [
            drift
            for drift in self._iter_drifts(responses, DriftTest(self.design, estimates, alpha, min_effect))
            if drift.drift_type != "level" or self._has_only_target_shifted(responses[0], binned_predictions[0], alpha)
        ]

    def _has_linear_drift(self, alpha: float, min_effect: float) -> bool:
        """Screen with a linear model of the target, and no adjustment for covariate or target shift."""
        responses = self._build_responses(compute_ridge_residuals(self.basis.matrix, self.standardized_responses))
        constant_propensities = np.full(len(self.target_values), self.design.is_current.mean())
        return any(self._iter_drifts(responses, DriftTest(self.design, [constant_propensities], alpha, min_effect)))

    def _fit_responses(self, seed: int) -> list[ModeledResponse]:
        """Fit the reference model's regressor, then a ridge regression on what its few trees do not explain."""
        targets = np.column_stack(self.standardized_responses)
        residuals = list((targets - self._predict_out_of_fold(targets, seed)).T)
        products = select_informative_products(self.basis, compute_ridge_residuals(self.basis.matrix, residuals)[0])
        return self._build_responses(compute_ridge_residuals(np.hstack([self.basis.matrix, products]), residuals))

    def _build_responses(self, residuals: list[Floats]) -> list[ModeledResponse]:
        return list(map(ModeledResponse, self.standardized_responses, residuals, strict=True))

    def _iter_drifts(self, responses: list[ModeledResponse], test: DriftTest) -> Iterator[ConceptDrift]:
        is_numeric = self.target.task == "numeric"
        alpha_fraction = (1 - 2 * INTERCEPT_ALPHA_FRACTION * is_numeric) / len(responses)
        for response in responses:
            for term, evidence in test.iter_significant_terms(response, self.basis, alpha_fraction):
                yield ConceptDrift(term.term_type, term.function_indices, evidence)
        if is_numeric:
            # Target shift explains any change of intercept, so this test adjusts only for covariate shift.
            intercept_test = replace(test, propensity_estimates=test.propensity_estimates[:1])
            if intercept_evidence := intercept_test.evaluate_term(responses[0], None, INTERCEPT_ALPHA_FRACTION):
                yield ConceptDrift("level", (), intercept_evidence)
            errors = standardize_target(np.abs(responses[0].residuals))
            error_response = ModeledResponse(errors, *compute_ridge_residuals(self.basis.matrix, [errors]))
            if noise_evidence := test.evaluate_term(error_response, None, INTERCEPT_ALPHA_FRACTION):
                yield ConceptDrift("noise", (), noise_evidence)

    def _has_only_target_shifted(self, response: ModeledResponse, predictions: BinnedColumn, alpha: float) -> bool:
        """Return whether the target shifted but `predictions` did not, although pure target shift moves both."""
        is_large = predictions.distance >= MIN_PREDICTION_SHIFT
        if is_large and run_shift_test(predictions, self.design, alpha).p_value < alpha:
            return False
        residuals = compute_ridge_residuals(self._target_inputs, [response.predictions])[0]
        return compute_mean_difference(residuals, self.design).compute_p_value() < alpha

    def _predict_out_of_fold(self, targets: Floats, seed: int) -> Floats:
        """Predict each half of the rows with a model of the other half. Each half has rows of both samples."""
        sample_pair = self.expansion.sample_pair
        if not (features := sample_pair.model_features):
            return np.zeros_like(targets)
        encoder = fit_feature_encoder(features, sample_pair.sample)
        matrix = encoder.encode_rows(sample_pair.sample)[sample_pair.row_indices[self.row_indices]]
        positions = sample_pair.sample.positions[sample_pair.row_indices[self.row_indices]]
        is_first, predictions = self.design.split_in_half(), np.zeros_like(targets)
        for is_train in (is_first, ~is_first) if min(is_first.sum(), (~is_first).sum()) > 2 else ():
            train_indices = np.flatnonzero(is_train)[sample_indices(MAX_FIT_ROWS, positions[is_train], seed)]
            regressor = fit_regressor(matrix[train_indices], encoder.is_categorical, targets[train_indices], seed)
            predictions[~is_train] = regressor.predict(matrix[~is_train])
        return predictions

    @cached_property
    def _target_inputs(self) -> Matrix:
        """Functions of the target, as inputs for the propensity model."""
        if self.target.task != "numeric":
            codes = bin_categories(self.target_values.astype(np.int64), self.design.is_current).codes
            return _build_indicators(codes.astype(np.int64))
        binned = bin_numbers(self.target_values, self.design.is_current)
        range_count = max(min(self.design.sample_sizes) // ROWS_PER_TARGET_BIN, 2)
        indicators = _build_indicators((binned.midranks * range_count).astype(np.int64)[binned.codes])
        return np.hstack([self._expand_columns([binned]), indicators])

    def _expand_columns(self, columns: list[BinnedColumn]) -> Matrix:
        comparable = [column for column in columns if column.is_comparable]
        return build_basis(comparable, range(len(comparable)), np.arange(len(self.target_values))).matrix


def _build_indicators(codes: Ints) -> Matrix:
    """One-hot encode `codes`, with mean 0 and variance about 1, like basis functions."""
    indicators = (codes[:, None] == np.unique(codes)).astype(np.float32)
    fractions = indicators.mean(axis=0)
    scaled: Matrix = (indicators - fractions) / np.sqrt(fractions)
    return scaled
