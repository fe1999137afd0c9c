"""Fits the coefficients of a template, and finds the rows that it matches within the precision of the data."""

from collections.abc import Callable, Collection, Mapping
from copy import replace

import numpy as np
from msgspec import Struct

from leakcheck.analysis.target.formulas.subset_selection import solve_least_squares
from leakcheck.analysis.target.formulas.terms import ColumnArrays, Formula, FormulaTemplate, take_rows
from leakcheck.stats.arrays import Bools, Floats
from leakcheck.stats.precision import FULL_PRECISION, Precision, infer_precision, round_significant

# With fewer residual degrees of freedom, a formula could match by overfitting.
MIN_DEGREES_OF_FREEDOM = 15
# More rows add no useful digits to the weights.
MAX_FIT_ROWS = 1000
# Each refit excludes the rows whose residual exceeds this multiple of the median. A few refits converge.
OUTLIER_RESIDUAL_RATIO = 4
MAX_REFITS = 5
# A residual below this fraction of a row's rounding error is no outlier, even if the median residual is 0.
NEGLIGIBLE_RESIDUAL = 1e-6
# Caps a row's weight relative to the median, however precisely the row was stored.
MAX_WEIGHT_RATIO = 20
# Coefficients are rounded to fewer significant digits than this.
MAX_DIGITS = 7
# With weights of at least this many digits, the intercept may also stay unrounded.
MIN_FITTED_INTERCEPT_DIGITS = 3
# The floating-point error of a formula, relative to the mean magnitude of the target.
RELATIVE_TOLERANCE = 1e-9
# Prevents division by zero.
MIN_DIVISOR = 1e-300
# A formula must match more than this fraction of the rows.
MIN_MATCH_FRACTION = 0.5
# A tolerance for rounding is allowed only if another row's target value would seldom match within it.
MAX_NULL_PROBABILITY = 0.12
# Allows for the estimation error of fitted coefficients.
FIT_TOLERANCE_FACTOR = 1.15
# The simpler of two formulas is preferred, unless its match fraction is lower by more than this.
SIMPLICITY_TOLERANCE = 0.002

type _ErrorFunction = Callable[[Precision, Floats], Floats]
# The error of the target, and that of the other columns.
type _ErrorModel = tuple[_ErrorFunction, _ErrorFunction]
# Nothing was rounded; only the target was; every column was.
_ERROR_MODELS: tuple[_ErrorModel, ...] = (
    (Precision.compute_float_error, Precision.compute_float_error),
    (Precision.compute_error_bound, Precision.compute_float_error),
    (Precision.compute_error_bound, Precision.compute_error_bound),
)


class VerifiedFormula(Struct, frozen=True):
    """A formula, with masks of the rows in which it is defined and in which it matches the target."""

    formula: Formula
    is_defined: Bools
    is_match: Bools
    # The fraction of the rows that would match another row's target value.
    null_probability: float


def verify_formula(
    template: FormulaTemplate, values: ColumnArrays, y: Floats, is_informative: Bools, exact_columns: Collection[str]
) -> VerifiedFormula | None:
    """Fit `template` on the informative rows, and return None unless it matches most of them.

    The rows must be in random order. `exact_columns` get no tolerance for rounding.
    """
    values = {name: values[name] for name in template.columns}
    is_defined = np.isfinite(template.build_design_matrix(values).sum(axis=1) + template.apply_link(y, values))
    fit_indices = np.flatnonzero(is_defined & is_informative)[:MAX_FIT_ROWS]
    if len(fit_indices) < MIN_DEGREES_OF_FREEDOM + len(template.terms):
        return None
    y = np.abs(y) if template.link == "log" else y
    precisions = {name: FULL_PRECISION if name in exact_columns else infer_precision(values[name]) for name in values}
    table = _RoundedTable(values, y, precisions, infer_precision(y))
    fit_table = replace(table, values=take_rows(values, fit_indices), y=y[fit_indices])
    formulas = _list_rounded_formulas(_fit_formula(template, fit_table), fit_table)
    candidates: list[tuple[float, Formula, _ErrorModel, float]] = []
    for error_model in _ERROR_MODELS:
        tolerances = fit_table.compute_tolerances(formulas[-1], *error_model)
        null_probability = float((np.abs(fit_table.y - np.roll(fit_table.y, 1)) <= tolerances).mean())
        if candidates and null_probability > MAX_NULL_PROBABILITY:
            break
        candidates += [
            (fit_table.match_rows(formula, tolerances).mean(), formula, error_model, null_probability)
            for formula in formulas
        ]
    best_fraction = max(fraction for fraction, *_ in candidates)
    if best_fraction <= MIN_MATCH_FRACTION:
        return None
    _, formula, error_model, null_probability = next(
        candidate for candidate in candidates if candidate[0] >= best_fraction - SIMPLICITY_TOLERANCE
    )
    is_match = table.match_rows(formula, table.compute_tolerances(formula, *error_model))
    return VerifiedFormula(formula, is_defined, is_defined & is_match, null_probability)


class _RoundedTable(Struct, frozen=True):
    """Columns and target values, with the precision at which each was stored."""

    values: ColumnArrays
    y: Floats
    precisions: Mapping[str, Precision]
    target_precision: Precision

    def compute_tolerances(
        self, formula: Formula, target_error: _ErrorFunction, column_error: _ErrorFunction
    ) -> Floats:
        """Return the largest acceptable residual of each row, by propagating each column's error through `formula`."""
        predictions = formula.evaluate_on(self.values)
        errors = target_error(self.target_precision, self.y) + RELATIVE_TOLERANCE * np.abs(self.y).mean()
        for name, column in self.values.items():
            perturbed = {**self.values, name: column + column_error(self.precisions[name], column)}
            errors += np.nan_to_num(np.abs(formula.evaluate_on(perturbed) - predictions), posinf=0)
        tolerances: Floats = FIT_TOLERANCE_FACTOR * errors
        return tolerances

    def match_rows(self, formula: Formula, tolerances: Floats) -> Bools:
        """Return the mask of the rows that `formula` reproduces, allowing for a target clipped at either end."""
        clipped = np.clip(formula.evaluate_on(self.values), self.y.min(), self.y.max())
        is_match: Bools = np.abs(clipped - self.y) <= tolerances
        return is_match


def _fit_formula(template: FormulaTemplate, table: _RoundedTable) -> Formula:
    """Fit by iteratively reweighted least squares: inverse rounding error as the row weight, and 0 for outliers."""
    design, response = template.build_design_matrix(table.values), template.apply_link(table.y, table.values)
    centers = np.median(design, axis=0)
    scales = np.abs(design - centers).mean(axis=0) + MIN_DIVISOR
    design = np.column_stack([np.ones(len(design)), (design - centers) / scales])
    row_weights = 1 / np.abs(design).sum(axis=1)
    for _ in range(MAX_REFITS):
        weighted_design, solution = design * row_weights[:, None], np.zeros(design.shape[1])
        for _ in range(2):  # Iterative refinement recovers the digits that the normal equations lose.
            solution += solve_least_squares(weighted_design, (response - design @ solution) * row_weights)
        slopes = solution[1:] / scales
        formula = Formula(template, tuple(slopes.tolist()), float(solution[0] - slopes @ centers))
        tolerances = table.compute_tolerances(formula, Precision.compute_error_bound, Precision.compute_error_bound)
        error_bounds = np.abs(template.apply_link(table.y + tolerances, table.values) - response)
        error_bounds = np.fmax(error_bounds, np.nanmedian(error_bounds) / MAX_WEIGHT_RATIO) + MIN_DIVISOR
        residuals = np.abs(response - design @ solution) / error_bounds
        is_inlier = residuals <= max(OUTLIER_RESIDUAL_RATIO * np.median(residuals), NEGLIGIBLE_RESIDUAL)
        row_weights = np.where(is_inlier, error_bounds.min() / error_bounds, 0)
        if not row_weights.any():
            break
    return formula


def _list_rounded_formulas(formula: Formula, table: _RoundedTable) -> list[Formula]:
    """Return `formula` rounded to an increasing number of significant digits, and last unrounded."""
    template = formula.template
    design, response = template.build_design_matrix(table.values), template.apply_link(table.y, table.values)
    formulas = []
    for digits in range(1, MAX_DIGITS):
        weights = tuple(round_significant(weight, digits) for weight in formula.weights)
        intercept = float(np.median(response - design @ weights))
        # A product is displayed with its factor, so round that and not its log.
        rounded_intercept = (
            np.log(round_significant(np.exp(intercept), digits))
            if template.is_product
            else round_significant(intercept, digits)
        )
        formulas += [Formula(template, weights, 0.0), Formula(template, weights, float(rounded_intercept))]
        if digits >= MIN_FITTED_INTERCEPT_DIGITS:
            formulas.append(Formula(template, weights, intercept))
    return [*dict.fromkeys(formulas), formula]
